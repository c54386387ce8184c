//! The Kubernetes that the tests are given, and worlds on it.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use serde_json::{Value, json};

use super::{Output, Runner, World, eventually, in_checkout, run, run_with_input, tool};

static USE: RwLock<()> = RwLock::new(());

pub struct Kubernetes {
    _shared: Option<RwLockReadGuard<'static, ()>>,
    alone: Option<RwLockWriteGuard<'static, ()>>,
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if self.alone.is_some() {
            kubectl(&["uncordon", "host1", "host2"]);
            kubectl(&["taint", "nodes", "host2", "team-"]);
            kubectl(&["label", "nodes", "host2", "muster/rack-"]);
        }
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("MUSTER_TEST_{name}")).ok()
}

pub fn kubeconfig() -> Option<String> {
    variable("KUBECONFIG")
}

fn command() -> Command {
    let mut command = Command::new(tool("kubernetes/bin/kubectl").unwrap());
    command.env("KUBECONFIG", kubeconfig().unwrap());
    command.envs(variable("KUBERNETES").map(|state| ("KUBECACHEDIR", state + "/cache")));
    command
}

pub fn kubectl(arguments: &[&str]) -> Output {
    run(command().args(arguments))
}

pub fn apply(manifest: Value) {
    run_with_input(command().args(["apply", "-f", "-"]), manifest.to_string().as_bytes()).ok();
}

/// Adds `more` to `value`, at any depth.
pub fn merge(value: &mut Value, more: Value) {
    match more {
        Value::Object(fields) if value.is_object() => {
            fields.into_iter().for_each(|(key, it)| merge(&mut value[key], it))
        }
        other => *value = other,
    }
}

impl Kubernetes {
    /// It may be the user's own.
    pub fn any() -> Option<Self> {
        kubeconfig()?;
        Some(Self { _shared: Some(USE.read().unwrap_or_else(|it| it.into_inner())), alone: None })
    }

    /// The one of `tests/kubernetes/cluster`.
    pub fn ours() -> Option<Self> {
        variable("KUBERNETES").and_then(|_| Self::any())
    }

    /// The same, for a test that would disturb others.
    pub fn alone() -> Option<Self> {
        variable("KUBERNETES")?;
        Some(Self { _shared: None, alone: Some(USE.write().unwrap_or_else(|it| it.into_inner())) })
    }

    /// A command of `tests/kubernetes/cluster`.
    pub fn order(&self, arguments: &[&str]) {
        let mut command = Command::new(in_checkout("tests/kubernetes/cluster"));
        assert!(command.args(arguments).status().unwrap().success());
    }

    /// A new folder that every host sees.
    pub fn folder(&self) -> PathBuf {
        let folder = tempfile::tempdir_in(variable("STORAGE").unwrap()).unwrap().keep();
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
        folder
    }

    /// The nodes of a nodeset keep apart, and all tests' nodes fit.
    pub fn config(&self, slurm: &str, more: Value) -> Value {
        let mut config = json!({
            "provider": "kubernetes",
            "kubernetes": {
                "node_image": variable(&format!("IMAGE_{}", slurm.replace('.', "_"))).unwrap(),
                "agent_image": variable("IMAGE").unwrap(),
                "default_zone": "lab-a",
                "storage": variable("STORAGE").map(|path| json!({"path": path})),
                "port_forward": variable("KUBERNETES").is_none(),
            },
            "placement": {"overcommit": {"cpus": 32, "memory": 4}},
            "machine_types": {"n2-standard-2": {"cpus": 2, "memory": "1GiB", "affinities": [{"strategy": "avoid"}]}},
        });
        merge(&mut config, more);
        config
    }

    pub fn world(&self, more: Value) -> World {
        World::unstarted(Runner::OnKubernetes).configured(self.config("22.05", more))
    }
}

impl World {
    fn ours(&self) -> String {
        format!("muster/owner={}", self.sql("select value from settings where key = 'owner'"))
    }

    pub fn objects(&self, kinds: &str) -> Vec<Value> {
        kubectl(&["get", kinds, "-A", "-l", &self.ours(), "-o", "json"]).json()["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn pod(&self, node: &str) -> Value {
        self.objects("pods").into_iter().find(|pod| pod["spec"]["hostname"] == node).unwrap()
    }

    /// By name, without the prefix.
    pub fn host_of(&self, cluster: &str, node: &str) -> Option<String> {
        let is_it = |it: &Value| it["name"].as_str().unwrap().ends_with(&format!("/{node}"));
        Some(
            self.nodes(cluster).into_iter().find(is_it)?["host"]
                .as_str()?
                .rsplit('/')
                .next()?
                .into(),
        )
    }

    pub(super) fn kill_pod(&self, node: &str) {
        let pod = self.pod(node);
        let [namespace, name] =
            ["namespace", "name"].map(|field| pod["metadata"][field].as_str().unwrap());
        kubectl(&["delete", "pod", "-n", namespace, name, "--now", "--wait=false"]).ok();
    }

    /// How many volumes it still has, once all else is gone.
    pub(super) fn await_only_volumes(&self) -> usize {
        eventually("Kubernetes to have only volumes left", || {
            let left =
                self.objects("namespaces,pods,services,persistentvolumes,persistentvolumeclaims");
            let lasts = |it: &Value| {
                let meta = &it["metadata"];
                meta["labels"]["muster/volume"].is_string()
                    && meta["labels"]["muster/cluster"].is_null()
                    && meta["deletionTimestamp"].is_null()
            };
            left.iter()
                .all(lasts)
                .then(|| left.iter().filter(|it| it["kind"] == "PersistentVolumeClaim").count())
        })
    }

    pub(super) fn clear_kubernetes(&self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                kubectl(&["get", "pods", "-A", "-l", &self.ours(), "-o", "wide"]).stdout
            );
        }
        kubectl(&["delete", "pods,namespaces,pvc,pv", "-A", "-l", &self.ours(), "--wait=false"]);
    }
}
