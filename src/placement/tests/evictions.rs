use super::*;

#[test]
fn the_fewest_and_newest_spot_holds_make_way_and_only_if_that_helps() {
    let mut scheduler = fleet(&["name: 'h[1-2]'"], "");
    place(&mut scheduler, "count: 4, terms: spot, candidates: [h1], shape: {cpu_milli: 2000}");
    place(&mut scheduler, "count: 2, terms: spot, shape: {cpu_milli: 4000}");
    let ids: Vec<String> = scheduler.board.holds.keys().cloned().collect();
    for futile in ["count: 5", "terms: spot", "terms: patient"] {
        assert!(
            place(&mut scheduler, &format!("{futile}, shape: {{cpu_milli: 4000}}"))
                .contains("would fit")
        );
    }
    assert_eq!(scheduler.board.holds.len(), 6);
    assert_eq!(
        scheduler.schedule(request("shape: {cpu_milli: 4000}"), 0).evicted,
        [ids[5].clone()]
    );
    assert_eq!(
        scheduler.schedule(request("shape: {cpu_milli: 4000}, avoid_hosts: [h2]"), 0).evicted,
        ids[2..4]
    );
}

fn evictions(scheduler: &mut Scheduler, yaml: &str) -> usize {
    let decision = scheduler.schedule(request(yaml), 0);
    assert_eq!(decision.refusal, "");
    decision.evicted.len()
}

#[test]
fn one_large_spot_hold_makes_way_for_many_small_copies() {
    let mut scheduler = fleet(&["name: 'h[1-8]'"], "");
    place(&mut scheduler, "count: 8, terms: spot, shape: {cpu_milli: 8000}");
    assert_eq!(
        evictions(&mut scheduler, "count: 8, shape: {cpu_milli: 1000}, rules: {policy: spread}"),
        1
    );
}

#[test]
fn spot_holds_on_other_hosts_make_way_for_addresses_and_none_is_given_twice() {
    let mut scheduler =
        fleet(&["name: 'h[1-3]', fabrics: [ib]"], "placement: {fabrics: {ib: {addresses: 5}}}");
    let shape = |cpus: u32| format!("shape: {{cpu_milli: {cpus}000, networks: [{{fabric: ib}}]}}");
    place(&mut scheduler, &format!("count: 3, terms: spot, {}", shape(8)));
    assert_eq!(evictions(&mut scheduler, &format!("count: 4, {}", shape(1))), 2);
    assert_eq!(scheduler.board.shared.values().sum::<i64>(), 5);
}

#[test]
fn a_group_that_must_share_a_rack_gets_one_that_is_full_of_spot_holds() {
    let mut scheduler =
        fleet(&["name: a, topology: {rack: r1}", "name: 'b[1-3]', topology: {rack: r2}"], "");
    place(&mut scheduler, "count: 3, terms: spot, avoid_hosts: [a], shape: {cpu_milli: 8000}");
    let group = "count: 2, group: g, shape: {cpu_milli: 8000}, rules: {affinities: [{strategy: require, scope: rack}]}";
    assert_eq!(evictions(&mut scheduler, group), 2);
}

#[test]
fn a_direct_spot_hold_makes_way_before_it_is_committed() {
    let mut scheduler = fleet(&["name: h"], "");
    scheduler
        .schedule(Request { commit: false, ..request("terms: spot, shape: {cpu_milli: 8000}") }, 0);
    assert_eq!(evictions(&mut scheduler, "shape: {cpu_milli: 1000}"), 1);
}
