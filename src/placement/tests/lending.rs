use super::*;
use crate::placement::restrictions::Restrictions;

const RESERVED: &str = "terms: {reserved: projects/p/zones/a/reservations/r}";

fn with_reservation(more: &str, placement: &str) -> Scheduler {
    let rest = format!(
        "machine_types: {{gpu: {{cpus: 1, memory: 1GiB, gpus: {{model: h100, count: 4}}}}}}
reservations: {{r: {{project: p, zone: a, machine_type: gpu, count: 2, {more}}}}}
placement: {{{placement}}}"
    );
    fleet(&[&format!("name: h, {H100}")], &rest)
}

#[test]
fn only_spot_holds_borrow_and_only_those_in_the_owners_way_are_evicted() {
    let (mut scheduler, shape) =
        (with_reservation("", ""), format!("shape: {{{}}}", gpus(2, 1000)));
    assert!(place(&mut scheduler, &shape).contains("reserved by `r`"));
    assert_eq!(place(&mut scheduler, &format!("count: 3, terms: spot, {shape}")), "h h h");
    let HostReport { free, reserved, used, .. } = scheduler.board.report(0);
    assert_eq!([free, reserved, used].map(|it| it.gpu_milli), [0, 2000, 6000]);

    let evictions = [(); 2].map(|()| scheduler.schedule(request(RESERVED), 0).evicted.len());
    assert_eq!(evictions.iter().sum::<usize>(), 3);
    assert!(evictions[0] < 3 && scheduler.board.report(0).devices == [0; 8]);
}

#[test]
fn a_reservation_can_refuse_to_lend() {
    let spot = format!("terms: spot, shape: {{{}}}", gpus(1, 1000));
    assert!(place(&mut with_reservation("lend: false", ""), &spot).contains("reserved by `r`"));
}

#[test]
fn spot_holds_count_against_their_own_quota_and_not_the_other() {
    let mut scheduler = with_reservation("", "quotas: {p: {gpus: 4}}, spot_quotas: {p: {gpus: 2}}");
    let spot = format!("terms: spot, shape: {{{}}}", gpus(2, 1000));
    assert_eq!(place(&mut scheduler, &spot), "h");
    assert!(place(&mut scheduler, &spot).contains("spot quota"));
    assert_eq!(place(&mut scheduler, RESERVED), "h");
    assert!(place(&mut scheduler, RESERVED).contains("quota"));
}

#[test]
fn a_spot_hold_on_a_fenced_device_is_in_nobodys_way() {
    let mut scheduler = with_reservation("", "");
    place(&mut scheduler, &format!("terms: spot, shape: {{{}}}", gpus(1, 1000)));
    let spot = scheduler.board.holds.values().find(|hold| hold.spot).unwrap();
    let device = scheduler.board.locate(spot).unwrap().1.devices[0].0;
    let fence = crate::store::fences::Model {
        host: "h".into(),
        device: format!("gpu{device}"),
        reason: "it smokes".into(),
        actor: String::new(),
        create_time: 0,
    };
    scheduler.restrict(Restrictions { fences: vec![fence], windows: Vec::new() });
    let outcome = scheduler.schedule(request(RESERVED), 0);
    assert_eq!((outcome.holds.len(), outcome.evicted.len()), (1, 0));
}
