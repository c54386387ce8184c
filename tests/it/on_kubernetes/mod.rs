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
}
