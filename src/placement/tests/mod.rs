mod evictions;
mod lending;
mod properties;
mod restrictions;

use std::sync::Arc;

use serde_json::{Value, json};

use super::board::Map;
use super::*;
use crate::config::Config;

fn config(yaml: &str) -> Config {
    Config::parse(yaml.as_bytes()).unwrap()
}

/// Builds a scheduler. Each of `hosts` is the inside of a YAML map, and is in zone `a` unless it
/// says otherwise.
fn fleet(hosts: &[&str], rest: &str) -> Scheduler {
    let host = |host: &&str| {
        let mut host = crate::document::parse(format!("{{{host}}}").as_bytes()).unwrap();
        for (key, default) in [("zone", json!("a")), ("cpus", json!(8)), ("memory", json!("64GiB"))]
        {
            host.as_object_mut().unwrap().entry(key).or_insert(default);
        }
        host
    };
    let config =
        config(&format!("rehearsed_hosts: {}\n{rest}", Value::from_iter(hosts.iter().map(host))));
    let mut scheduler = Scheduler::new(
        Arc::new(Map::new(config.rehearsed_hosts())),
        Arc::new(config.placement_settings()),
        Default::default(),
    );
    scheduler.tend_reservations(0);
    scheduler
}

fn request(yaml: &str) -> Request {
    let mut request: Request =
        serde_json::from_value(crate::document::parse(format!("{{{yaml}}}").as_bytes()).unwrap())
            .unwrap();
    (request.project, request.count, request.commit) = ("p".into(), request.count.max(1), true);
    request
}

/// Schedules a request, and returns the chosen hosts or else the refusal.
fn place(scheduler: &mut Scheduler, yaml: &str) -> String {
    let decision = scheduler.schedule(request(yaml), 0);
    decision.granted().map_or_else(
        |refusal| refusal.message,
        |holds| holds.iter().map(|hold| &*hold.host).collect::<Vec<_>>().join(" "),
    )
}

fn gpus(count: u32, milli: u32) -> String {
    format!("devices: [{{kind: gpu, count: {count}, milli: {milli}}}]")
}

const H100: &str = "gpus: {model: h100, count: 8}";

#[test]
fn a_refusal_counts_hosts_by_reason_and_says_how_many_would_fit() {
    let mut scheduler = fleet(
        &[
            &format!("name: far, zone: b, {H100}"),
            "name: 'plain[1-40]'",
            &format!("name: tiny, cpus: 2, {H100}"),
            &format!("name: 'good[1-16]', {H100}"),
            "name: few, gpus: {model: h100, count: 2}",
        ],
        "machine_types: {big: {cpus: 8, memory: 8GiB, gpus: {model: h100, count: 8}}}
reservations: {genomics: {project: q, zone: a, machine_type: big, count: 4}}",
    );
    let shape =
        "shape: {cpu_milli: 8000, devices: [{kind: gpu, models: [h100], count: 8, milli: 1000}]}";
    insta::assert_snapshot!(place(
        &mut scheduler,
        &format!("count: 16, zone: a, cluster: c, machine_type: big, {shape}")
    ));
    assert_eq!(scheduler.board.holds.len(), 4, "all or nothing");
}

#[test]
fn a_zone_that_has_no_host_is_answered_with_one_that_has() {
    let mut scheduler = fleet(&["name: h1, zone: lab-a"], "");
    let refusal = place(&mut scheduler, "zone: lab-b, shape: {cpu_milli: 1}");
    assert!(refusal.ends_with("no host is in that zone; did you mean `lab-a`?"), "{refusal}");
}

#[test]
fn prefer_and_avoid_change_the_hosts() {
    let scheduler = fleet(
        &["name: h1", "name: h2, tags: [ib]", "name: h3, tags: [old]", "name: h4, tags: [private]"],
        "placement: {tags: {private: exclude}}",
    );
    for (rules, hosts) in [
        ("{}", "h1 h1 h2 h2 h3"),
        ("{ib: prefer}", "h2 h2 h1 h1 h3"),
        ("{ib: avoid}", "h1 h1 h3 h3 h2"),
        ("{old: prefer, ib: avoid}", "h3 h3 h1 h1 h2"),
        ("{ib: exclude, private: allow}", "h1 h1 h3 h3 h4"),
    ] {
        let request = format!("count: 5, shape: {{cpu_milli: 4000}}, rules: {{tags: {rules}}}");
        assert_eq!(place(&mut scheduler.clone(), &request), hosts, "{rules}");
    }
    assert_eq!(place(&mut scheduler.clone(), "rules: {tags: {private: require}}"), "h4");
}

#[test]
fn zones_pools_candidates_and_ignored_filters() {
    let scheduler =
        fleet(&["name: h1", "name: h2", "name: h3, zone: b", "name: h4, pool: x, tags: [t]"], "");
    let place = |yaml: &str| place(&mut scheduler.clone(), yaml);
    assert_eq!(
        [
            place("zone: b"),
            place("rules: {pool: x}"),
            place("candidates: [h4]"),
            place("avoid_hosts: [h1]")
        ],
        ["h3", "h4", "h4", "h2"]
    );
    assert!(
        place("candidates: [h4], rules: {tags: {t: exclude}}")
            .contains("1 host has excluded tag `t`")
    );
    let too_big = "shape: {cpu_milli: 9000}";
    assert!(place(too_big).contains("3 hosts have fewer than 9 CPUs"));
    assert_eq!(
        place(&format!("{too_big}, ignored: {}", json!(Ignored::default().and([Filter::Cpu])))),
        "h1"
    );
    assert_eq!(place("count: 9, zone: a, best_effort: true, shape: {cpu_milli: 8000}"), "h1 h2");
}

fn racked() -> Scheduler {
    fleet(
        &[
            "name: 'a[1-2]', topology: {block: x, rack: a}",
            "name: 'b[1-3]', topology: {block: x, rack: b}",
            "name: 'c[1-4]', topology: {block: y, rack: c}",
        ],
        "",
    )
}

#[test]
fn gangs_take_the_fewest_racks_and_grow_where_they_are() {
    let gang = |count| format!("count: {count}, group: g, shape: {{cpu_milli: 8000}}");
    assert_eq!(
        [2, 3, 4, 5].map(|count| place(&mut racked(), &gang(count))),
        ["a1 a2", "b1 b2 b3", "c1 c2 c3 c4", "b1 b2 b3 a1 a2"]
    );
    let mut scheduler = racked();
    assert_eq!([3, 1].map(|count| place(&mut scheduler, &gang(count))), ["b1 b2 b3", "a1"]);
}

#[test]
fn groups_keep_together_or_apart_at_each_scope() {
    let with = |scheduler: &mut Scheduler, count: u32, affinity: &str| {
        place(
            scheduler,
            &format!(
                "count: {count}, shape: {{cpu_milli: 2000}}, rules: {{affinities: [{{{affinity}}}]}}"
            ),
        )
    };
    assert_eq!(with(&mut racked(), 3, "strategy: exclude"), "b1 b2 b3");
    assert_eq!(with(&mut racked(), 3, "strategy: exclude, scope: rack"), "a1 b1 c1");
    assert_eq!(with(&mut racked(), 4, "strategy: exclude, scope: block, limit: 2"), "a1 a1 c1 c1");
    assert_eq!(with(&mut racked(), 4, "strategy: avoid, scope: block"), "a1 c1 a1 c1");
    assert!(
        with(&mut racked(), 3, "strategy: exclude, scope: block")
            .contains("9 hosts have 1 member of its group in the same block")
    );
    assert!(
        with(&mut racked(), 13, "strategy: require, scope: rack")
            .split(' ')
            .all(|host| host.starts_with('c'))
    );
    assert!(with(&mut racked(), 17, "strategy: require, scope: rack").contains("16 would fit"));

    let mut scheduler = racked();
    place(&mut scheduler, "group: db, candidates: [b2], shape: {cpu_milli: 8000}");
    for (affinity, host) in [
        ("require, scope: rack", "b1"),
        ("prefer, scope: rack", "b1"),
        ("exclude, scope: block", "c1"),
        ("avoid, scope: block", "c1"),
    ] {
        assert_eq!(
            with(&mut scheduler.clone(), 1, &format!("group: db, strategy: {affinity}")),
            host
        );
    }
    assert!(
        with(&mut scheduler, 1, "group: nobody, strategy: require")
            .contains("lack a member of group `nobody`")
    );
}

#[test]
fn policies_pack_spread_and_learn() {
    let hosts = [&*format!("name: 'g[1-2]', {H100}"), "name: plain, cpus: 64"];
    let small = |policy| {
        place(
            &mut fleet(&hosts, ""),
            &format!("count: 3, shape: {{cpu_milli: 2000}}, rules: {{policy: {policy}}}"),
        )
    };
    assert_eq!(
        ["least_fragmentation", "best_fit", "spread"].map(small),
        ["plain plain plain", "plain plain plain", "g1 g2 plain"]
    );

    // Once GPUs are known to need CPUs, a task that needs many goes where that strands none.
    let mut scheduler = fleet(
        &[
            "name: lean, cpus: 16, gpus: {model: t4, count: 2}",
            "name: rich, cpus: 64, gpus: {model: t4, count: 4}",
        ],
        "",
    );
    let hungry = format!("shape: {{cpu_milli: 14000, {}}}", gpus(1, 1000));
    place(&mut scheduler, &format!("count: 50, shape: {{cpu_milli: 4000, {}}}", gpus(1, 1000)));
    assert_eq!(
        place(&mut scheduler.clone(), &format!("{hungry}, rules: {{policy: best_fit}}")),
        "lean"
    );
    assert_eq!(place(&mut scheduler, &hungry), "rich");
}

#[test]
fn devices_are_matched_by_type_vendor_model_and_id_and_shared_by_thousandths() {
    let mut scheduler = fleet(
        &[
            "name: h1, gpus: {model: t4, count: 2}",
            "name: h2, devices: [{type: gpu, vendor: amd, model: mi300}, {type: nic, id: mlx0}]",
        ],
        "",
    );
    let device = |need: &str| format!("shape: {{devices: [{{count: 1, milli: 1000, {need}}}]}}");
    for need in ["kind: gpu, vendor: AMD", "kind: gpu, models: [x, mi300]", "kind: nic", "id: mlx0"]
    {
        assert_eq!(place(&mut scheduler.clone(), &device(need)), "h2", "{need}");
    }
    assert_eq!(
        place(&mut scheduler, &format!("count: 4, candidates: [h1], shape: {{{}}}", gpus(1, 400))),
        "h1 h1 h1 h1"
    );
    assert_eq!(scheduler.board.report(0).devices, [200, 200]);
    assert!(
        place(&mut scheduler, &format!("candidates: [h1], shape: {{{}}}", gpus(1, 400)))
            .contains("full: too few GPUs left")
    );
}

#[test]
fn disks_fabrics_and_quotas_are_counted_where_they_belong() {
    let scheduler = fleet(
        &[
            "name: h1, disks: [{size: 1TiB, medium: hdd}]",
            "name: 'h[2-3]', fabrics: [ib], disks: [{size: 100GiB, medium: ssd, count: 2}]",
        ],
        "placement: {fabrics: {ib: {addresses: 3}}, shared_disks: {ceph: {size: 1000MiB, fabric: ib}}, quotas: {p: {cpus: 10}}}",
    );
    let place = |yaml: &str| place(&mut scheduler.clone(), yaml);
    assert_eq!(place("count: 2, shape: {disks: [{size_mib: 150000, medium: ssd}]}"), "h2 h3");
    assert!(
        place("shape: {disks: [{size_mib: 1, backend: lvm}]}")
            .contains("3 hosts lack 1 MiB of `lvm` disk")
    );
    assert!(
        place("count: 3, shape: {disks: [{size_mib: 400, backend: ceph}]}")
            .contains("2 would fit\n  shared disk `ceph` has 1000 of 1000 MiB free")
    );
    assert!(
        place("count: 4, shape: {networks: [{fabric: ib}]}")
            .contains("3 would fit\n  fabric `ib` has 3 of 3 addresses free")
    );
    assert!(
        place("count: 3, shape: {cpu_milli: 4000}")
            .contains("2 would fit\n  project `p` uses 0 of its quota of 10 CPUs")
    );
}

#[test]
fn a_whole_host_is_had_alone_and_counts_whole_against_a_quota() {
    let hosts = [
        "name: h1, disks: [{size: 100MiB, count: 2, adapter: 0}]",
        "name: 'h[2-3]', disks: [{size: 100MiB, count: 4, adapter: 0}]",
    ];
    let mut scheduler = fleet(&hosts, "");
    let raid = |level, mib| {
        format!(
            "shape: {{whole_host: true, raid: [{{level: {level}}}], disks: [{{size_mib: {mib}}}, {{}}]}}"
        )
    };
    assert!(place(&mut scheduler, &raid("raid5", 299)).contains(
        "2 hosts lack 299 MiB of disk, beside the others\n  1 host lacks the disks for the RAID"
    ));
    assert_eq!(
        [place(&mut scheduler, &raid("raid5", 290)), place(&mut scheduler, "candidates: [h1]")],
        ["h2", "h1"]
    );
    assert!(place(&mut scheduler, "candidates: [h2]").contains("taken whole"));
    assert!(place(&mut scheduler, "count: 2, shape: {whole_host: true}").contains("1 would fit"));
    let mut limited = fleet(&hosts, "placement: {quotas: {p: {cpus: 20}}}");
    assert!(
        place(&mut limited, "count: 3, shape: {whole_host: true}")
            .contains("2 would fit\n  project `p`")
    );
}

#[test]
fn ratios_reserves_and_earmarks_set_what_a_host_gives() {
    let capacity = |host: &str, rest, shape: &str| {
        fleet(&[host], rest).forecast(&request(&format!("shape: {{{shape}}}")), 1, true).rows[0]
            .capacity
    };
    assert_eq!(
        capacity(
            "name: h, system_reserve: {cpus: 2}",
            "placement: {overcommit: {cpus: 1.5}}",
            "cpu_milli: 1000"
        ),
        10
    );
    assert_eq!(capacity("name: h, overcommit: {cpus: 4}", "", "cpu_milli: 9000"), 0);
    let (host, earmark) =
        ("name: h, gpus: {model: t4, count: 2}", "placement: {gpu_earmark: {cpus: 3}}");
    assert_eq!(capacity(host, earmark, "cpu_milli: 1000"), 2);
    assert_eq!(capacity(host, earmark, &format!("cpu_milli: 4000, {}", gpus(1, 1000))), 2);
}

#[test]
fn a_callers_rules_hold_within_a_reservation() {
    let mut scheduler = fleet(
        &["name: h"],
        "machine_types: {m: {cpus: 1, memory: 1GiB}}\nreservations: {r: {project: p, zone: a, machine_type: m, count: 2}}",
    );
    let mut request =
        request("count: 2, group: g, rules: {affinities: [{strategy: exclude, scope: host}]}");
    request.terms = Terms::Reserved(scheduler.settings.reservations.keys().next().unwrap().clone());
    assert!(scheduler.schedule(request, 0).refusal.contains("1 would fit"));
}

#[test]
fn a_size_that_no_host_has_is_not_learnt() {
    let mut scheduler = fleet(&[&format!("name: h, {H100}")], "");
    place(&mut scheduler, &format!("shape: {{memory_mib: 34359738368, {}}}", gpus(1, 1000)));
    assert_eq!(
        crate::store::to_json(&scheduler.mix),
        crate::store::to_json(&super::mix::Mix::default())
    );
}

#[test]
fn a_whole_host_has_no_more_gpus_than_it_must() {
    let mut scheduler = fleet(&[&format!("name: a, {H100}"), "name: b"], "");
    scheduler.learn(&request(&format!("shape: {{cpu_milli: 4000, {}}}", gpus(1, 1000))));
    assert_eq!(place(&mut scheduler, "shape: {cpu_milli: 2000, whole_host: true}"), "b");
}
