//! What a node's container may do beyond Kubernetes' baseline, and how much of that outlasts its start.

use serde_json::{Value, json};

use super::patch::node_containers;
use super::state::Settings;
use crate::provider::Launch;

#[derive(Default)]
pub struct Privileges {
    /// The capabilities that the agent needs in order to set the node up. It drops them before it
    /// runs anything.
    pub temporary: Vec<&'static str>,
    lasting: Vec<&'static str>,
    mounts: bool,
    pub nests_containers: bool,
}

impl Privileges {
    pub fn of(launch: &Launch, settings: &Settings) -> Self {
        let (has_cgroups, nests_containers) =
            (launch.job_cgroups.is_some(), launch.runs_jobs && settings.nested_containers);
        let mut privileges =
            Self { mounts: has_cgroups || nests_containers, nests_containers, ..Self::default() };
        privileges.temporary.extend(privileges.mounts.then_some("SYS_ADMIN"));
        privileges.temporary.retain(|name| !is_patched_in(launch, name));
        // Slurm counts nothing for a process whose `/proc/PID/io` it cannot read.
        privileges.lasting.extend(has_cgroups.then_some("SYS_PTRACE"));
        if has_cgroups && launch.limits.declared_gpus > 0 && !settings.rehearsal {
            // On version 2, Slurm keeps a job from other jobs' GPUs with an eBPF program.
            privileges.lasting.extend(["BPF", "NET_ADMIN"]);
        }
        privileges
    }

    pub fn exceed_baseline(&self) -> bool {
        self.mounts
    }

    pub fn security_context(&self) -> Value {
        // sshd needs the first two, which not every runtime grants.
        let added = [&["AUDIT_WRITE", "SYS_CHROOT"][..], &self.temporary, &self.lasting].concat();
        let mut context = json!({"runAsUser": 0, "runAsGroup": 0, "capabilities": {"add": added}});
        if self.mounts {
            // The runtimes' own profiles forbid every mount.
            context["appArmorProfile"] = json!({"type": "Unconfined"});
        }
        if self.nests_containers {
            // They also forbid `pivot_root`.
            context["seccompProfile"] = json!({"type": "Unconfined"});
        }
        context
    }
}

fn is_patched_in(launch: &Launch, capability: &str) -> bool {
    node_containers(&launch.patches).map(|it| &it["securityContext"]).any(|context| {
        let mut added = context["capabilities"]["add"].as_array().into_iter().flatten();
        context["privileged"] == true || added.any(|it| it == capability || it == "ALL")
    })
}
