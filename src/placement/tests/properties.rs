use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::{any, proptest};
use proptest::test_runner::{Config as Cases, RngSeed};

use super::*;
use crate::store::{Store, holds};

const MIXED: &str = "
rehearsed_hosts:
  - {name: 'g[1-3]', zone: a, cpus: 16, memory: 64GiB, disk: 100GiB, gpus: {model: t4, count: 4}, topology: {rack: r1}}
  - {name: 'p[1-2]', zone: a, cpus: 8, memory: 32GiB, topology: {rack: r2}}
machine_types: {gpu: {cpus: 2, memory: 8GiB, gpus: {model: t4, count: 1}}}
reservations: {r: {project: p, zone: a, machine_type: gpu, count: 2}}";

fn random_request(dice: [u8; 4]) -> Request {
    let [size, gpu, terms, count] = dice.map(usize::from);
    let devices =
        ["devices: []".into(), gpus(1, 300), gpus(1, 1000), gpus(2, 1000)][gpu % 4].clone();
    let shape = format!(
        "cpu_milli: {}, memory_mib: {}, whole_host: {}, disks: [{{size_mib: 9000}}]",
        500 << (size % 4),
        2048 << (size % 3),
        size % 13 == 0
    );
    let terms = ["on_demand", "on_demand", "spot", "{reserved: projects/p/zones/a/reservations/r}"]
        [terms % 4];
    let mut request = request(&format!(
        "count: {}, best_effort: {}, terms: {terms}, shape: {{{shape}, {devices}}}",
        1 + count % 4,
        count % 3 == 0
    ));
    (request.commit, request.ttl) =
        (count % 5 == 0, (count % 7 == 0).then_some(Duration::from_micros(1)));
    request
}

/// Two servers share one store. Each step is taken by either, and some are rolled back.
async fn interleave(steps: Vec<(u8, bool, [u8; 4])>) {
    let (config, folder) = (config(MIXED), tempfile::tempdir_in("/dev/shm").unwrap());
    let store =
        Store::open(&crate::store::Database::Sqlite(folder.path().join("db")), Default::default())
            .await
            .unwrap();
    let start = async || {
        Placement::start(store.clone(), config.rehearsed_hosts(), config.placement_settings())
            .await
            .unwrap()
    };
    let mut servers = [start().await, start().await];
    // The holds that callers were granted, each with whether it may have expired since.
    let mut promised: BTreeMap<String, bool> = BTreeMap::new();
    for (action, second, dice) in steps {
        let server = &mut servers[usize::from(second)];
        let id = promised
            .keys()
            .nth(usize::from(dice[0]) % promised.len().max(1))
            .cloned()
            .unwrap_or_default();
        match action % 8 {
            0 => *server = start().await,
            1 => {
                let tx = store.begin().await.unwrap();
                let mut ledger = server.open(&tx).await.unwrap();
                ledger.decide(random_request(dice)).unwrap();
                ledger.release(&id);
                if dice[1] % 2 == 0 {
                    ledger.save(&tx).await.unwrap();
                }
            }
            2 => {
                server.release(vec![id.clone()]).await.unwrap();
                promised.remove(&id);
            }
            3 => {
                let commit = server.apply(move |ledger| {
                    ledger.commit(&id, None);
                    Ok(())
                });
                commit.await.unwrap();
            }
            _ => {
                let decision = server.schedule(random_request(dice), "a".into()).await.unwrap();
                promised.retain(|id, _| !decision.evicted.contains(id));
                promised.extend(
                    decision
                        .holds
                        .iter()
                        .map(|hold| (hold.id.clone(), decision.request.ttl.is_some())),
                );
            }
        }

        let stored: Vec<Hold> = holds::all(store.read())
            .await
            .unwrap()
            .iter()
            .map(|row| serde_json::from_slice(&row.hold).unwrap())
            .collect();
        let direct: BTreeSet<&String> =
            stored.iter().filter(|hold| hold.is_direct()).map(|hold| &hold.id).collect();
        assert!(
            direct.iter().all(|id| promised.contains_key(*id))
                && promised.iter().all(|(id, may_lapse)| *may_lapse || direct.contains(id))
        );
        assert_eq!(stored.iter().filter(|hold| hold.slot.is_some()).count(), 2);
        for server in &servers {
            let board = server.sketch().await.unwrap().board;
            assert_eq!(Vec::from_iter(board.holds.values().cloned()), stored);
            // Only spot holds may have what is reserved, and nobody has what another uses.
            let without = |is_left_out: fn(&Hold) -> bool| {
                let mut rest = board.clone();
                stored.iter().filter(|it| is_left_out(it)).for_each(|it| drop(rest.remove(&it.id)));
                rest
            };
            let boards = [without(|it| it.spot), without(|it| it.state == HoldState::Reserved)];
            for HostReport { total, free, held, used, reserved, devices, .. } in
                boards.iter().flat_map(|board| (0..5).map(|host| board.report(host)))
            {
                let mut sum = free;
                [held, used, reserved].into_iter().for_each(|part| sum += part);
                assert_eq!(sum, total);
                assert!(
                    [free.cpu_milli, free.memory_mib, free.disk_mib]
                        .iter()
                        .chain(&devices)
                        .all(|left| *left >= 0),
                    "{free:?} {devices:?}"
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(Cases { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::with_cases(24) })]

    #[test]
    fn nothing_is_counted_twice_or_oversold(steps in proptest::collection::vec(any::<(u8, bool, [u8; 4])>(), 60)) {
        tokio::runtime::Runtime::new().unwrap().block_on(interleave(steps));
    }

    /// The two schedulers differ in their caches, cohorts and hash tables, and their answers must
    /// not.
    #[test]
    fn a_forecast_and_a_reloaded_fleet_give_the_same_answer(requests in proptest::collection::vec(any::<[u8; 4]>(), 40)) {
        let config = config(MIXED);
        let fresh = |mix| Scheduler::new(Arc::new(Map::new(config.rehearsed_hosts())), Arc::new(config.placement_settings()), mix);
        let mut scheduler = fresh(Default::default());
        scheduler.tend_reservations(0);
        for request in requests.into_iter().map(random_request) {
            let mut reloaded = fresh(serde_json::from_slice(&crate::store::to_json(&scheduler.mix)).unwrap());
            scheduler.board.holds.values().rev().for_each(|hold| reloaded.board.insert(hold.clone()));
            let (forecast, request) = (scheduler.forecast(&request, 0, false), Request { best_effort: true, ..request });
            let [ours, theirs] = [&mut scheduler, &mut reloaded].map(|it| {
                it.schedule(request.clone(), 0).holds.into_iter().map(|hold| (hold.host, hold.claim)).collect::<Vec<_>>()
            });
            assert_eq!(ours, theirs);
            assert_eq!(forecast.hosts, Vec::from_iter(ours.into_iter().map(|it| it.0)));
        }
    }
}
