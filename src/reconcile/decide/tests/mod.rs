//! One test for each known trap of Slurm's, and for each rule that is easy to get wrong.

mod scene;

use scene::{DYNAMIC, STATIC, Scene, job, only};

use crate::error::Kind;
use crate::reconcile::action::{Action, Task};
use crate::reconcile::observed::{AgentFact, Boot, Restart, Room};
use crate::reconcile::state::{NodeOrder, Requeue, Vacancy};
use crate::reconcile::target::Group;
use crate::slurm::{PartitionState, QueuedJob, SlurmChange};
use crate::store::nodes::Phase;

const SECOND: i64 = 1_000_000;

fn nodeset() -> Group {
    Group::Nodeset("n".into())
}

/// The static node has been lost and released, and Slurm has yet to be told.
fn after_a_loss() -> Scene {
    let mut scene = Scene::ready();
    scene.nodes.retain(|node| node.name != STATIC);
    scene
        .state
        .vacancies
        .insert(STATIC.into(), Vacancy { group: nodeset(), slot: 0, keeps_drain: true });
    scene.state.removed_names.insert(STATIC.into());
    scene
}

#[test]
fn a_sound_cluster_needs_nothing() {
    let decision = Scene::ready().decide(|_, _| {});
    assert!(
        decision.changes.is_empty() && decision.actions.is_empty() && decision.report.is_in_sync
    );
}

#[test]
fn a_node_that_dies_during_a_drain_is_evicted_and_not_restarted() {
    for (phase, next) in [(Phase::Serving, Phase::Down), (Phase::Draining, Phase::Evicted)] {
        let mut scene = Scene::ready();
        scene.node(STATIC).phase = phase;
        let decision =
            scene.decide(|facts, _| facts.get_mut(STATIC).unwrap().agent = AgentFact::Dead);
        assert_eq!(decision.changes.phases, [(STATIC.into(), next)]);
    }
}

#[test]
fn a_silent_node_is_neither_dead_nor_a_reason_to_wait() {
    let decision = Scene::ready().decide(|facts, _| {
        let facts = facts.get_mut(STATIC).unwrap();
        (facts.agent, facts.files) = (AgentFact::Silent, Default::default());
    });
    assert!(
        decision.changes.is_empty() && decision.actions.is_empty() && decision.report.is_in_sync
    );
}

#[test]
fn a_node_that_missed_a_write_gets_it_once_it_answers() {
    let decision = Scene::ready().decide(|facts, _| facts.get_mut(STATIC).unwrap().files.clear());
    assert!(matches!(
        decision.action(&Task::Files(STATIC.into())),
        Some(Action::WriteFiles { .. })
    ));
}

#[test]
fn a_dead_node_is_stopped_before_slurm_is_told_since_a_live_slurmd_would_undo_the_down() {
    let mut scene = Scene::ready();
    scene.node(STATIC).phase = Phase::Down;
    let decision = scene.decide(|_, _| {});
    assert!(matches!(decision.action(&Task::Node(STATIC.into())), Some(Action::Stop(_))));
    assert_eq!(decision.slurm_changes(), []);
    let decision = scene.decide(|facts, _| facts.get_mut(STATIC).unwrap().is_stopped = true);
    assert!(matches!(decision.slurm_changes(), [SlurmChange::Fail { .. }]));
}

#[test]
fn restarts_go_on_after_any_number_of_failures() {
    let mut scene = Scene::ready();
    scene.node(STATIC).phase = Phase::Down;
    scene.fail(STATIC, 1000);
    scene.show(STATIC, "down", "Muster keeps trying: it died");
    for (seconds, phases) in [(59, vec![]), (1, vec![(STATIC.into(), Phase::Restarting)])] {
        scene.now += seconds * SECOND;
        assert_eq!(
            scene
                .decide(|facts, _| facts.get_mut(STATIC).unwrap().is_stopped = true)
                .changes
                .phases,
            phases
        );
    }
}

#[test]
fn give_up_is_raised_at_the_fifth_failure_and_only_then() {
    for (earlier, raised) in [(3, 0), (4, 1), (5, 0)] {
        let mut scene = Scene::ready();
        scene.fail(STATIC, earlier);
        let decision =
            scene.decide(|facts, _| facts.get_mut(STATIC).unwrap().agent = AgentFact::Dead);
        assert_eq!(
            decision.changes.events.iter().filter(|it| it.kind == "give_up").count(),
            raised
        );
    }
}

#[test]
fn a_restarted_node_is_probed_before_its_slurmd_starts() {
    let mut scene = Scene::ready();
    scene.node(STATIC).phase = Phase::Restarting;
    let decision = scene.decide(|facts, _| facts.get_mut(STATIC).unwrap().boot = Boot::Launched);
    assert!(matches!(
        decision.action(&Task::Node(STATIC.into())),
        Some(Action::Prepare { probes: true, .. })
    ));
}

#[test]
fn a_successor_waits_for_the_lost_nodes_name() {
    let mut scene = after_a_loss();
    let slots = |scene: &Scene| {
        let decision = scene.decide(|_, observed| {
            observed.fleet.room.insert(nodeset(), Room { fitting: 1, ..Room::default() });
        });
        decision.changes.placements.first().map(|it| (it.gangs[0].slots.clone(), it.gangs[0].more))
    };
    assert_eq!(slots(&scene), None);
    scene.state.removed_names.clear();
    assert_eq!(slots(&scene), Some((vec![0], 0)));
}

#[test]
fn a_lost_node_stays_in_slurm_conf_until_slurm_is_told_since_a_spare_slot_hides_its_jobs() {
    let mut scene = after_a_loss();
    let is_declared =
        |scene: &Scene| scene.observe().1.rendering.slurm_conf.contains("State=UNKNOWN");
    assert!(is_declared(&scene));
    scene.state.removed_names.clear();
    assert!(!is_declared(&scene));
}

#[test]
fn an_operators_drain_is_ordered_again_since_a_vacated_slot_loses_its_reason() {
    let mut scene = after_a_loss();
    scene.show(STATIC, "idle+drain", "a disk");
    let orders = scene.decide(|_, _| {}).changes.state.unwrap().node_orders;
    assert_eq!(orders[STATIC], NodeOrder::Drain { reason: "a disk".into() });
}

#[test]
fn an_operators_drain_is_ordered_again_since_a_forced_sleep_forgets_it() {
    let mut scene = Scene::ready();
    scene.show(DYNAMIC, "idle+drain", "a disk");
    let orders = scene.decide(|_, _| {}).changes.state.unwrap().node_orders;
    assert_eq!(orders[DYNAMIC], NodeOrder::Drain { reason: "a disk".into() });
}

#[test]
fn only_musters_own_drains_are_undone() {
    for (reason, is_undone) in [("Muster is removing this node", true), ("", true), ("none", false)]
    {
        let mut scene = Scene::ready();
        scene.show(STATIC, "idle+drain", reason);
        let changes = scene.decide(|_, _| {}).slurm_changes().to_vec();
        assert_eq!(changes == [SlurmChange::Undrain(only(STATIC))], is_undone, "{reason}");
    }
}

#[test]
fn an_operators_down_gets_a_drain_since_the_next_registration_would_end_it() {
    let mut scene = Scene::ready();
    scene.show(STATIC, "down", "a disk");
    let drain = SlurmChange::Drain { nodes: only(STATIC), reason: "a disk".into() };
    assert_eq!(scene.decide(|_, _| {}).slurm_changes(), [drain]);
}

#[test]
fn a_partition_that_an_operator_closed_goes_into_slurm_conf_since_a_restart_reads_it_there() {
    let mut scene = Scene::ready();
    let decision = scene.decide(|_, observed| {
        let partitions = &mut observed.slurm.view.as_mut().unwrap().states.partitions;
        partitions.get_mut("n").unwrap().state = PartitionState::Down;
    });
    scene.state = decision.changes.state.unwrap();
    assert_eq!(scene.observe().1.rendering.partitions["n"]["State"], "DOWN");
}

#[test]
fn a_node_that_a_crashed_slurmctld_has_forgotten_registers_again() {
    let mut scene = Scene::ready();
    scene.states.remove(STATIC);
    let decision =
        scene.decide(|facts, _| facts.get_mut(STATIC).unwrap().phase_time -= 11 * SECOND);
    assert!(matches!(
        decision.action(&Task::Node(STATIC.into())),
        Some(Action::RestartSlurmd { .. })
    ));
}

#[test]
fn a_node_that_a_crashed_slurmctld_has_brought_back_is_vacated_again() {
    let mut scene = Scene::ready();
    scene.show("c-n-1", "unknown", "");
    assert_eq!(scene.decide(|_, _| {}).slurm_changes(), [SlurmChange::Vacate(only("c-n-1"))]);
}

#[test]
fn slurmd_waits_for_slurms_request_since_an_earlier_boot_is_ignored() {
    for (state, starts) in [("allocated+powered_down", false), ("allocated+powering_up", true)] {
        let scene = Scene::waking(state);
        let decision = scene
            .decide(|facts, _| facts.get_mut(DYNAMIC).unwrap().boot = Boot::Prepared(scene.now));
        assert_eq!(decision.action(&Task::Node(DYNAMIC.into())).is_some(), starts);
    }
}

#[test]
fn a_boot_that_slurm_dated_a_second_early_is_repeated_after_that_second_and_only_once() {
    let restarts = |since_start: i64, reported: Option<&str>, ignored: Option<&str>| {
        let scene = Scene::waking("allocated+powering_up");
        let decision = scene.decide(|facts, observed| {
            let facts = facts.get_mut(DYNAMIC).unwrap();
            (facts.boot, facts.slurmd_start) =
                (Boot::Started(scene.now - since_start), ignored.map(String::from));
            let starts = &mut observed.slurm.view.as_mut().unwrap().slurmd_starts;
            starts.extend(reported.map(|start| (DYNAMIC.into(), start.into())));
        });
        matches!(decision.action(&Task::Node(DYNAMIC.into())), Some(Action::RestartSlurmd { .. }))
    };
    assert!(restarts(SECOND, Some("12:00"), None));
    assert!(!restarts(SECOND - 1, Some("12:00"), None));
    assert!(!restarts(SECOND, Some("12:00"), Some("12:00")));
    assert!(!restarts(SECOND, None, None));
}

#[test]
fn a_sleeping_node_that_has_a_job_is_not_drained_since_that_would_end_an_srun() {
    for (state, is_drained) in [("idle+powered_down", true), ("allocated+powering_up", false)] {
        let mut scene = Scene::ready();
        scene.show(DYNAMIC, state, "");
        let decision = scene.decide(|_, observed| {
            observed
                .fleet
                .dynamic_room
                .insert("d".into(), Room { refusal: "full".into(), ..Room::default() });
        });
        assert_eq!(matches!(decision.slurm_changes(), [SlurmChange::Drain { .. }]), is_drained);
    }
}

#[test]
fn a_requeued_job_outwaits_the_kill_order_for_its_last_run_and_longer_if_it_is_wide() {
    for (fewest_nodes, seconds) in [(16, 15), (17, 30)] {
        let mut scene = Scene::ready();
        scene.state.requeues.insert("1".into(), Requeue { lost_time: scene.now, safe_time: None });
        scene.jobs = vec![job("COMPLETING", STATIC)];
        assert!(
            scene.decide(|_, _| {}).changes.is_empty(),
            "the wait begins once the job has left its nodes"
        );
        scene.jobs = vec![QueuedJob { fewest_nodes, nodes: Vec::new(), ..job("PENDING", "") }];
        scene.state = scene.decide(|_, _| {}).changes.state.unwrap();
        scene.now += seconds * SECOND - 1;
        assert_eq!(scene.decide(|_, _| {}).slurm_changes(), []);
        scene.now += 1;
        assert_eq!(
            scene.decide(|_, _| {}).slurm_changes(),
            [SlurmChange::ClearRequeueDelay("1".into())]
        );
    }
}

#[test]
fn a_checked_node_must_be_seen_idle_since_an_epilog_fails_after_its_job_has_returned() {
    let decide = |state, reason| {
        let mut scene = Scene::ready();
        scene.node(STATIC).phase = Phase::Joined;
        scene.show(STATIC, state, reason);
        let check = crate::reconcile::observed::PassedCheck {
            time: scene.now,
            generation: 0,
            why_no_job: None,
        };
        scene.decide(|facts, _| facts.get_mut(STATIC).unwrap().check = Some(check))
    };
    assert_eq!(decide("idle", "").changes.phases, [(STATIC.into(), Phase::Serving)]);
    assert_eq!(decide("idle+completing", "").changes.phases, []);
    let failed = decide("idle+drain", "Epilog error");
    let action = failed.action(&Task::Node(STATIC.into()));
    assert!(
        matches!(action, Some(Action::Diagnose { error, .. }) if error.kind == Kind::Precondition)
    );
}

#[test]
fn a_surplus_node_goes_only_when_one_view_shows_it_drained_and_without_jobs() {
    let phases = |state, jobs| {
        let mut scene = Scene { jobs, ..Scene::ready() };
        scene.spec.nodesets.get_mut("n").unwrap().static_count = 0;
        scene.node(STATIC).phase = Phase::Draining;
        scene.show(STATIC, state, "Muster is removing this node");
        scene.decide(|_, _| {}).changes.phases
    };
    assert_eq!(phases("idle", vec![]), []);
    assert_eq!(phases("idle+drain", vec![job("RUNNING", STATIC)]), []);
    assert_eq!(phases("idle+drain", vec![]), [(STATIC.into(), Phase::Stopping)]);
}

#[test]
fn slurmctld_restarts_only_after_its_settings_are_checked_and_scheduling_is_paused() {
    let mut scene = Scene::ready();
    scene.state.loaded = Some("an older layout".into());
    let checked = Some((scene.state.slurm.restart_digest(), Restart::SettingsChecked));
    let first = scene.decide(|facts, _| facts.values_mut().for_each(|it| it.files.clear()));
    assert!(matches!(first.action(&Task::Slurmctld), Some(Action::CheckSettings)));
    let Some(Action::WriteFiles { parts, .. }) = first.action(&Task::Files(STATIC.into())) else {
        panic!()
    };
    assert!(
        !parts.contains(&crate::reconcile::render::Part::Slurm),
        "no node gets unchecked settings"
    );

    scene.state =
        scene.decide(|_, observed| observed.slurm.restart = checked.clone()).changes.state.unwrap();
    assert_eq!(scene.observe().1.rendering.partitions["n"]["State"], "DOWN");
    let last = scene.decide(|_, observed| observed.slurm.restart = checked);
    assert!(matches!(last.action(&Task::Slurmctld), Some(Action::RestartSlurmctld)));
}

#[test]
fn an_order_is_given_again_only_if_slurmctld_dies_before_it_has_saved() {
    let order = NodeOrder::Drain { reason: "a disk".into() };
    for (seconds, deaths, is_repeated) in [(3, 0, false), (3, 1, true), (7, 1, false)] {
        let mut scene = Scene::ready();
        scene.state.node_orders.insert(STATIC.into(), order.clone());
        scene.show(STATIC, "idle+drain", "a disk");
        for wait in [0, seconds] {
            scene.now += wait * SECOND;
            scene.state = scene.decide(|_, _| {}).changes.state.unwrap_or(scene.state);
        }
        scene.show(STATIC, "idle", "");
        let decision = scene.decide(|facts, _| {
            if let AgentFact::Answers { status, .. } =
                &mut facts.get_mut("c-controller").unwrap().agent
            {
                status.daemons[0].deaths = deaths;
            }
        });
        let orders = decision.changes.state.unwrap_or_default().node_orders;
        assert_eq!(orders.get(STATIC), is_repeated.then_some(&order));
    }
}

#[test]
fn a_dynamic_node_that_slurm_does_not_list_is_not_taken_for_asleep() {
    let mut scene = Scene::waking("idle+powered_down");
    scene.node(DYNAMIC).phase = Phase::Serving;
    assert_eq!(scene.decide(|_, _| {}).changes.phases, [(DYNAMIC.into(), Phase::Stopping)]);
    scene.states.remove(DYNAMIC);
    assert_eq!(scene.decide(|_, _| {}).changes.phases, []);
}

#[test]
fn a_lost_flex_start_node_has_a_successor_unless_its_time_was_up() {
    let mut scene = after_a_loss();
    let flex_start = crate::cluster::Capacity::FlexStart(std::time::Duration::from_secs(600));
    scene.spec.nodesets.get_mut("n").unwrap().template.capacity = flex_start;
    let missing = |scene: &Scene| scene.observe().0.targets[&nodeset()].missing(&[]);
    assert_eq!(missing(&scene), 1);
    scene.state.vacancies.clear();
    assert_eq!(missing(&scene), 0);
}

#[test]
fn a_reservation_follows_an_outdated_node_that_dies_in_its_drain() {
    let mut scene = Scene::ready();
    let node = scene.node(STATIC);
    (node.phase, node.retired) = (Phase::Draining, true);
    let decision = scene.decide(|facts, _| facts.get_mut(STATIC).unwrap().agent = AgentFact::Dead);
    assert_eq!(decision.changes.state.unwrap().replaced[STATIC], "n");
}

#[test]
fn a_node_whose_boot_a_crashed_slurmctld_has_forgotten_keeps_its_running_job() {
    let mut scene = Scene::waking("allocated+powering_up");
    scene.node(DYNAMIC).phase = Phase::Serving;
    scene.jobs = vec![job("RUNNING", DYNAMIC)];
    let decision = scene.decide(|_, _| {});
    assert!(decision.changes.is_empty());
    assert!(matches!(
        decision.action(&Task::Node(DYNAMIC.into())),
        Some(Action::RestartSlurmd { .. })
    ));
    scene.jobs = vec![job("CONFIGURING", DYNAMIC)];
    assert_eq!(scene.decide(|_, _| {}).changes.phases, [(DYNAMIC.into(), Phase::Stopping)]);
}

#[test]
fn a_lost_call_ends_no_booting_node_that_may_be_running_jobs_already() {
    for (may_have_work, phases) in [(true, vec![]), (false, vec![(STATIC.into(), Phase::Down)])] {
        let mut scene = Scene::ready();
        scene.node(STATIC).phase = Phase::Restarting;
        let decision = scene.decide(|facts, observed| {
            facts.get_mut(STATIC).unwrap().may_have_work = may_have_work;
            let lost = Kind::Unavailable.because("the reply was lost");
            observed.note_failure(Task::Node(STATIC.into()), lost, 0, scene.now);
        });
        assert_eq!(decision.changes.phases, phases);
    }
}

#[test]
fn one_crash_of_slurmd_ends_no_woken_node_since_it_may_have_its_job_already() {
    for given_up in [false, true] {
        let scene = Scene::waking("allocated+powering_up");
        let decision = scene.decide(|facts, _| {
            let facts = facts.get_mut(DYNAMIC).unwrap();
            facts.boot = Boot::Started(scene.now);
            if let AgentFact::Answers { status, .. } = &mut facts.agent {
                (status.daemons[0].last_exit_code, status.daemons[0].given_up) =
                    (Some(137), given_up);
            }
        });
        assert_eq!(decision.action(&Task::Node(DYNAMIC.into())).is_some(), given_up);
    }
}

#[test]
fn a_controller_that_has_moved_is_restarted_only_if_the_layout_changed_meanwhile() {
    for has_changed in [false, true] {
        let mut scene = Scene::ready();
        scene.state.loaded_before_move = scene.state.loaded.take();
        scene.state.slurm.idle_seconds += u64::from(has_changed);
        let state = scene.decide(|_, _| {}).changes.state.unwrap();
        assert_eq!((state.needs_restart(), state.loaded_before_move), (has_changed, None));
    }
}
