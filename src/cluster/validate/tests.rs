use serde_json::{Value, json};

use crate::cluster::fixtures::{self, check};

fn refused_fields(json: Value) -> Vec<String> {
    check(json).unwrap_err().violations.into_iter().map(|violation| violation.field).collect()
}

#[test]
fn one_answer_lists_every_violation() {
    let mut spec = fixtures::json();
    spec["labels"] = json!({"Team": "x", "muster-profil": "y", "muster-mount-1": "/etc/ssl"});
    spec["computeResources"]["gpu"]["config"]["newOnDemandInstances"] =
        json!({"zone": "lab-b", "machineType": "huge"});
    spec["storageResources"]["home"]["config"]["newFilestore"]["fileShares"][0]["capacityGb"] =
        json!(1);
    let slurm = &mut spec["orchestrator"]["slurm"];
    slurm["loginNodes"]["count"] = json!(0);
    slurm["loginNodes"]["zone"] = json!("elsewhere-a");
    slurm["loginNodes"]["storageConfigs"][1]["localMount"] = json!("//home/");
    slurm["nodeSets"][0]["computeId"] = json!("cpus");
    slurm["nodeSets"][0]["staticNodeCount"] = json!(-1);
    slurm["nodeSets"][1]["storageConfigs"] = json!([]);
    slurm["partitions"][1] = json!({"id": "x\nNodeName=evil", "nodeSetIds": ["gpus"]});
    slurm["defaultPartition"] = json!("");
    slurm["prologBashScripts"] = json!([" "]);
    insta::assert_snapshot!(check(spec).unwrap_err());
}

#[test]
fn an_empty_cluster_needs_an_orchestrator() {
    assert_eq!(refused_fields(json!({})), ["cluster.orchestrator.slurm"]);
}

#[test]
fn the_more_lenient_source_wins() {
    let mut spec = fixtures::json();
    spec["networkResources"] = json!({});
    let slurm = &mut spec["orchestrator"]["slurm"];
    slurm["loginNodes"]["bootDisk"] = json!({"type": "pd-ssd", "sizeGb": 10});
    slurm["nodeSets"][0]["computeInstance"] =
        json!({"bootDisk": {"type": "projects/p/zones/lab-a/diskTypes/pd-ssd", "sizeGb": 10}});
    slurm["partitions"] = json!([{"id": "only-one", "nodeSetIds": ["cpu"]}]);
    slurm["defaultPartition"] = json!("");
    let spec = check(spec).unwrap();
    assert_eq!(spec.login.template.boot_disk, spec.nodesets["cpu"].template.boot_disk);
    assert!(spec.partitions["only-one"].default);
}

#[test]
fn a_list_past_its_limit_is_refused_unread() {
    let mut spec = fixtures::json();
    spec["orchestrator"]["slurm"]["prologBashScripts"] = json!(vec!["true"; 256]);
    assert_eq!(check(spec.clone()).unwrap().prologs.len(), 256);
    spec["orchestrator"]["slurm"]["prologBashScripts"] = json!(vec![""; 257]);
    assert_eq!(refused_fields(spec), ["cluster.orchestrator.slurm.prolog_bash_scripts"]);
}

#[test]
fn mounts_stay_clear_of_what_a_node_needs() {
    let allowed = |path| super::slurm::check_mount_point(path).is_ok();
    for path in ["/", "data", "/usr", "/etc/slurm", "/var", "/data/../etc", "/a\nb"] {
        assert!(!allowed(path), "{path}");
    }
    for path in ["/home", "/usr/local", "/opt/apps", "/var/data", "/etcetera", "/my data"] {
        assert!(allowed(path), "{path}");
    }
}
