//! The server in Kubernetes, from the manifests in `deploy/`.

use std::fs;

use serde_json::json;

use super::OURS;
use crate::harness::kubernetes::{Kubernetes, apply, kubectl};
use crate::harness::{
    MUSTER, Output, Postgres, Runner, World, eventually, in_checkout, need, run, run_with_input,
    specs,
};

const ADDRESS: &str = "10.77.0.11";
const ACCOUNT: &str = "--as=system:serviceaccount:muster:muster";

/// A client of it.
struct Deployed {
    folder: World,
    token: String,
}

impl Deployed {
    /// As docs/reference/kubernetes.md says.
    fn from(kubernetes: &Kubernetes, manifests: &str) -> Self {
        let folder = World::unstarted(Runner::Us);
        let file = |name: &str| folder.root.join(name).display().to_string();
        let config = kubernetes
            .config("24.11", json!({"kubernetes": {"agent_image": null, "port_forward": null}}));
        let overlay = json!({
            "resources": [format!("deploy/{manifests}")],
            "images": [{"name": "muster", "newName": "local.invalid/muster", "newTag": "test"}],
            "configMapGenerator": [{"name": "muster", "namespace": "muster", "behavior": "replace", "files": ["config.yaml"]}],
        });
        fs::write(file("config.yaml"), config.to_string()).unwrap();
        fs::write(file("kustomization.yaml"), format!("---\n{overlay}")).unwrap();
        run(folder.command("cp").arg("-r").arg(in_checkout("deploy/kubernetes")).arg("deploy"))
            .ok();
        let certificate = format!(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out chain.pem -subj /CN=muster \
             -addext subjectAltName=IP:{ADDRESS} -addext basicConstraints=CA:FALSE"
        );
        run(folder.command("sh").args(["-c", &certificate])).ok();
        kubectl(&["delete", "secret", "-n", "muster", "muster-tls"]);
        kubectl(&[
            "create",
            "secret",
            "tls",
            "-n",
            "muster",
            "muster-tls",
            "--cert",
            &file("chain.pem"),
            "--key",
            &file("key.pem"),
        ])
        .ok();
        kubectl(&["apply", "-k", &file("")]).ok();
        let token = eventually("the server to run", || {
            let read = kubectl(&[
                "exec",
                "-n",
                "muster",
                "muster-0",
                "--",
                "cat",
                "/var/lib/muster/data/admin.token",
            ]);
            (read.code == 0).then(|| read.ok())
        });
        let deployed = Self { folder, token };
        deployed.await_success(&["cluster", "list"]);
        deployed
    }

    fn muster(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = self.folder.command(MUSTER);
        let server = format!("https://{ADDRESS}:30470");
        command.envs([
            ("MUSTER_SERVER", &*server),
            ("MUSTER_TOKEN", &self.token),
            ("MUSTER_CA_FILE", "chain.pem"),
        ]);
        run_with_input(command.args(arguments), input.as_bytes())
    }

    fn await_success(&self, arguments: &[&str]) -> String {
        eventually(&arguments.join(" "), || {
            Some(self.muster(arguments, "")).filter(|it| it.code == 0)
        })
        .ok()
    }

    /// Its servers are killed in the middle of a create.
    fn serves_a_cluster(&self) {
        let mut spec = specs::basic("c", 2);
        specs::slurm(&mut spec)["loginNodes"]["enablePublicIps"] = json!(true);
        let operation = self
            .muster(&["cluster", "create", "c", "--no-wait", "-f", "-"], &spec.to_string())
            .ok();
        kubectl(&[
            "delete",
            "pods",
            "-n",
            "muster",
            "-l",
            "app.kubernetes.io/name=muster",
            "--wait=false",
        ])
        .ok();
        self.await_success(&["operation", "watch", &operation]);
        assert_eq!(
            self.await_success(&["exec", "c", "--", "sh", "-c", "srun -N2 hostname | sort"]),
            "c-n-0\nc-n-1"
        );
        assert_eq!(
            self.await_success(&["orphan", "list", "-o", "json"]).matches("orphans/").count(),
            0
        );
        self.await_success(&["cluster", "delete", "c", "--yes"]);
        let log =
            kubectl(&["logs", "-n", "muster", "-l", "app.kubernetes.io/name=muster", "--tail=-1"])
                .ok();
        assert!(!log.contains("forbidden") && !log.contains("denied"), "{log}");
    }
}

impl Drop for Deployed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", kubectl(&["describe", "pods", "-n", "muster"]).stdout);
            eprintln!("{}", kubectl(&["logs", "-n", "muster", "muster-0"]).stdout);
        }
        kubectl(&["delete", "statefulset", "-n", "muster", "muster", "--cascade=foreground"]);
    }
}

#[test]
fn the_server_runs_from_the_manifests_and_within_their_rights() {
    let kubernetes = need!(Kubernetes::ours(), OURS);
    apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "muster"}}));
    apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "server"}, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "10Gi"},
            "claimRef": {"namespace": "muster", "name": "data-muster-0"},
            "hostPath": {"path": kubernetes.folder()},
        }}),
    );
    let alone = Deployed::from(&kubernetes, "base");
    alone.serves_a_cluster();
    alone.muster(&["down", "--yes"], "").fails_with(&["another machine's server"]);
    kubectl(&[ACCOUNT, "get", "secrets", "-n", "default"]).fails_with(&["forbidden"]);
    kubectl(&[ACCOUNT, "cordon", "host1", "--dry-run=server"]).fails_with(&["forbidden"]);
    for write in [&["run", "x", "--image=x"][..], &["label", "namespace", "default", "a=b"]] {
        kubectl(&[&[ACCOUNT], write].concat()).fails_with(&["only its own Namespaces"]);
    }
    drop(alone);

    let postgres = need!(Postgres::start_at("10.77.0.1"), "PostgreSQL");
    let url = "--from-literal=url=postgres://muster@10.77.0.1/postgres";
    kubectl(&["create", "secret", "generic", "-n", "muster", "muster-database", url]).ok();
    Deployed::from(&kubernetes, "replicas").serves_a_cluster();
    assert_eq!(postgres.sql("select count(*) from operations").ok(), "2");
}
