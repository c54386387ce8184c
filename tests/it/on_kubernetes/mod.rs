//! The `kubernetes` provider, on a real Kubernetes. `scripts/test kubernetes` starts one.

mod deployed;
mod pods;
mod solo;

const OURS: &str = "the Kubernetes that `scripts/test kubernetes` starts";

mod conformance {
    use serde_json::json;

    use crate::harness::kubernetes::Kubernetes;
    use crate::harness::{Runner, World, need};

    fn run(scenario: fn(&World, &str), slurm: &str) {
        let kubernetes = need!(Kubernetes::any(), "a Kubernetes");
        // So that both ways of reaching agents are tried.
        let more = if slurm == "24.11" {
            json!({"kubernetes": {"port_forward": true}})
        } else {
            json!({})
        };
        scenario(
            &World::unstarted(Runner::OnKubernetes).configured(kubernetes.config(slurm, more)),
            slurm,
        );
    }

    crate::conformance::suite!(run);

    #[test]
    fn no_command_fails_while_slurmctld_restarts() {
        run(crate::conformance::no_command_fails_while_slurmctld_restarts, "24.11");
    }

    #[test]
    fn a_published_ssh_port_outlives_its_login_node() {
        run(
            |world, _| crate::conformance::a_published_ssh_port_outlives_its_login_node(world),
            "22.05",
        );
    }
}

/// The name lets this be left out where the image of that release is not built.
mod slurm_26_05 {
    use serde_json::json;

    use crate::harness::kubernetes::Kubernetes;
    use crate::harness::{Runner, World, need, specs};

    #[test]
    fn takes_over_from_24_11_while_jobs_run_and_arrive() {
        let kubernetes = need!(Kubernetes::any(), "a Kubernetes");
        let world = World::unstarted(Runner::OnKubernetes)
            .configured(kubernetes.config("24.11", json!({})));
        let image = kubernetes.config("26.05", json!({}))["kubernetes"]["node_image"].take();
        crate::new_images::slurm_is_upgraded_while_jobs_run_and_arrive(
            &world,
            specs::basic("c", 2),
            "muster-image",
            image.as_str().unwrap(),
        );
    }
}

#[test]
fn a_host_that_fails_a_check_or_has_a_window_loses_its_nodes_and_gets_them_again() {
    use crate::harness::kubernetes::Kubernetes;
    use crate::harness::{Runner, World, need};
    use crate::maintenance;

    let kubernetes = need!(Kubernetes::ours(), OURS);
    let world = World::unstarted(Runner::OnKubernetes)
        .configured(kubernetes.config("24.11", maintenance::checked()));
    maintenance::nodes_leave_a_bad_host_and_one_in_maintenance(&world);
}

#[test]
fn jobs_run_containers_where_the_configuration_allows_it() {
    use crate::containers;
    use crate::harness::kubernetes::Kubernetes;
    use crate::harness::{Runner, World, need};

    let kubernetes = need!(Kubernetes::ours(), OURS);
    let resources = need!(containers::existing_resources(), containers::TOOLS);
    let more = serde_json::json!({"kubernetes": {"nested_containers": true}, "existing_resources": resources});
    let world = World::unstarted(Runner::OnKubernetes).configured(kubernetes.config("24.11", more));
    containers::jobs_run_containers_and_gain_nothing_by_them(&world, true);
}

#[test]
fn a_live_installation_stays_whole_with_old_agents_beside_new_ones() {
    use crate::harness::kubernetes::Kubernetes;
    use crate::harness::{Runner, World, need};
    use crate::upgrade::{self, RELEASE};

    let kubernetes = need!(Kubernetes::ours(), OURS);
    let release = need!(upgrade::released_program(), RELEASE);
    let old_agents =
        serde_json::json!({"kubernetes": {"agent_image": "local.invalid/muster:release-1"}});
    let world = upgrade::on_release(World::unstarted(Runner::OnKubernetes), &release);
    upgrade::a_live_installation_stays_whole(
        world.configured(kubernetes.config("22.05", old_agents)),
        |world| {
            let config = kubernetes.config("22.05", serde_json::json!({}));
            std::fs::write(world.root.join("config.yaml"), config.to_string()).unwrap();
        },
    );
}
