//! Containers in jobs, through Apptainer and through Slurm's own `--container`.

use serde_json::{Value, json};

use crate::harness::{Runner, World, is_root, need, specs, tool};
use crate::strict_host;

pub const TOOLS: &str = "Apptainer and its image, which `scripts/test` makes";
const SHARE: &str = "projects/default/locations/lab-a/instances/containers";
const APPTAINER: &str = "env PATH=/opt/containers/apptainer/bin:$PATH apptainer --silent exec";

/// The configuration that offers the tests' containers as a share.
pub fn existing_resources() -> Option<Value> {
    Some(json!([{"kind": "filestore", "name": SHARE, "path": tool("containers")?}]))
}

fn with_containers(spec: Value) -> Value {
    let mut spec = specs::with_mount(spec, "containers", "/opt/containers");
    spec["storageResources"]["containers"] =
        json!({"config": {"existingFilestore": {"filestore": SHARE}}});
    spec
}

pub fn jobs_run_containers_and_gain_nothing_by_them(world: &World, is_enforced: bool) {
    let mut spec = with_containers(specs::basic("c", 1));
    spec["labels"] = json!({"muster-enforce": is_enforced.to_string()});
    world.muster(&["user", "add", "ann"]).ok();
    world.create("c", &spec).ok();
    let as_ann =
        |script: &str| world.muster(&["exec", "c", "--user", "ann", "--", "bash", "-ec", script]);

    let plain = as_ann(&format!("srun {APPTAINER} /opt/containers/image.sif cat /greeting"));
    assert_eq!(plain.ok(), "in the image");
    for option in ["--pid", "--containall"] {
        let inside = as_ann(&format!(
            "srun {APPTAINER} {option} /opt/containers/image.sif sh -c 'cat /proc/[0-9]*/comm'"
        ))
        .ok();
        assert!(
            inside.lines().any(|name| name == "cat") && !inside.contains("slurmd"),
            "{option}: {inside}"
        );
    }
    let bundle = "cp -r /opt/containers/bundle .; srun --container ~/bundle /bin/cat /greeting";
    assert_eq!(as_ann(bundle).ok(), "in the image");
    let batch = "sbatch -QW -o out --container ~/bundle --wrap 'cat /greeting'; cat out";
    assert_eq!(as_ann(batch).ok(), "in the image");

    let as_namespaces_root = "srun unshare --map-root-user --mount --pid --fork --mount-proc sh -c";
    assert_eq!(as_ann(&format!("{as_namespaces_root} 'id -u'")).ok(), "0");
    for forbidden in [
        "cat /etc/munge/munge.key",
        "ls /run/muster-whole-proc",
        "exec 3>>/proc/sys/kernel/core_pattern",
    ] {
        as_ann(&format!("{as_namespaces_root} '{forbidden}'")).fails_with(&["Permission denied"]);
    }
    world.delete("c");
    world.assert_nothing_left();
}

fn on_this_machine(slurm: Option<&str>, is_enforced: bool) {
    let resources = need!(existing_resources(), TOOLS);
    let mut world = World::with_config(
        &json!({"rehearsal": true, "existing_resources": resources}).to_string(),
    );
    world.slurm_layer = slurm.map(String::from);
    need!(
        (world.has_many_users() && world.has_cgroups()).then_some(()),
        "subordinate uids and cgroups"
    );
    jobs_run_containers_and_gain_nothing_by_them(&world, is_enforced);
}

#[test]
fn on_the_hosts_slurm() {
    on_this_machine(None, false);
}

#[test]
fn on_slurm_26_05_with_jobs_contained() {
    on_this_machine(Some("26.05"), true);
}

#[test]
fn apptainer_passes_on_the_jobs_own_gpu() {
    need!(is_root().then_some(()), "root, to make device files");
    let mut config = strict_host::config();
    config["existing_resources"] = need!(existing_resources(), TOOLS);
    let world = World::unstarted(Runner::WithGpus).configured(config);
    need!(world.has_cgroups().then_some(()), "cgroups");
    let spec = specs::with_startup(strict_host::spec("c", "gpu-2", 1), strict_host::NVIDIA_SMI);
    world.create("c", &with_containers(spec)).ok();
    let look = "sh -c 'ls /usr/bin/nvidia-smi; cat /dev/nvidia0 /dev/nvidia1 2>&1; true'";
    let seen = world
        .sh(
            "c",
            &format!(
                "srun --gpus 1 {APPTAINER} --nv --containall /opt/containers/image.sif {look}"
            ),
        )
        .ok();
    let ends = Vec::from_iter(seen.lines().filter_map(|line| line.rsplit(": ").next()));
    assert_eq!(
        ends,
        ["/usr/bin/nvidia-smi", "No such device or address", "Operation not permitted"]
    );
}
