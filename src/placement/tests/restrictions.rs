use super::*;
use crate::placement::restrictions::Restrictions;
use crate::store::fences::Model as Fence;

fn fenced(fences: &[(&str, &str)]) -> Scheduler {
    let mut scheduler = fleet(&["name: 'h[1-2]', gpus: {model: h100, count: 2}"], "");
    let fence = |(host, device): &(&str, &str)| Fence {
        host: host.to_string(),
        device: device.to_string(),
        reason: "it smokes".into(),
        actor: crate::store::events::AUTOMATIC.into(),
        create_time: 0,
    };
    scheduler
        .restrict(Restrictions { fences: fences.iter().map(fence).collect(), windows: Vec::new() });
    scheduler
}

/// The host and the GPU of each copy, as long as there is room.
fn fill(scheduler: &mut Scheduler, avoided_hardware: Vec<Hardware>) -> Vec<String> {
    let one = Request { avoided_hardware, ..request(&format!("shape: {{{}}}", gpus(1, 1000))) };
    let next = || scheduler.schedule(one.clone(), 0).holds.pop();
    std::iter::from_fn(next)
        .map(|hold| format!("{} {}", hold.host, hold.claim.devices[0].id))
        .collect()
}

#[test]
fn a_fence_takes_out_a_host_or_only_its_device() {
    assert_eq!(fill(&mut fenced(&[("h1", ""), ("h2", "gpu0")]), Vec::new()), ["h2 gpu1"]);
}

#[test]
fn a_successor_prefers_another_host_and_never_gets_the_same_device() {
    let avoided_hardware = vec![Hardware { host: "h1".into(), devices: vec!["gpu0".into()] }];
    let mut scheduler = fenced(&[]);
    assert_eq!(fill(&mut scheduler, avoided_hardware), ["h2 gpu0", "h2 gpu1", "h1 gpu1"]);
    assert_eq!(fill(&mut scheduler, Vec::new()), ["h1 gpu0"]);
}

#[test]
fn health_checks_fence_no_more_hosts_than_the_limit() {
    let scheduler = fenced(&[("h1", "gpu0")]);
    assert!(
        scheduler.may_fence_automatically("h1", true)
            && !scheduler.may_fence_automatically("h2", false)
    );
}

#[test]
fn changing_some_hosts_gives_the_board_that_loading_all_again_would() {
    let fences = [("h1", "gpu1"), ("h2", "")];
    let mut scheduler = fenced(&fences);
    assert_eq!(
        place(&mut scheduler, &format!("shape: {{cpu_milli: 3000, {}}}", gpus(1, 500))),
        "h1"
    );
    for (cpus, disabled) in [(2, Vec::new()), (16, vec!["h1".to_owned()]), (8, Vec::new())] {
        let mut hosts = scheduler.board.map.hosts.clone();
        hosts.iter_mut().for_each(|host| Arc::make_mut(&mut host.traits).cpus = cpus);
        let mut loaded = Scheduler::new(
            Map::new(hosts.clone()).into(),
            scheduler.settings.clone(),
            Default::default(),
        );
        loaded.restrict(Restrictions {
            fences: scheduler.restrictions.fences.clone(),
            windows: Vec::new(),
        });
        loaded.set_enabled(0, disabled.is_empty());
        scheduler.board.holds.values().for_each(|hold| loaded.board.insert(hold.clone()));

        let (map, changed) = scheduler.board.map.following(&hosts).unwrap();
        scheduler.change_hosts(map, &changed, &disabled);
        for host in 0..2 {
            let [ours, theirs] = [&scheduler, &loaded]
                .map(|it| room::Room { kind: 0, ..it.board.room(host).clone() });
            assert_eq!(ours, theirs);
        }
        let next = |it: &Scheduler| place(&mut it.clone(), "shape: {cpu_milli: 4000}");
        assert_eq!(
            (next(&scheduler), &scheduler.board.usage),
            (next(&loaded), &loaded.board.usage)
        );
    }
}
