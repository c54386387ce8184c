//! The baseline: a real kube-scheduler, with its API server and etcd, on Nodes that are only records.
//! It takes fixed ports, so it runs in a network namespace of its own, with 192.0.2.1 on loopback.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::server::Process;
use crate::speed::{Figures, HOSTS};

const PODS: usize = 3000;
const API: &str = "https://127.0.0.1:6443";
const METRICS: &str = "https://127.0.0.1:10259/metrics";
const TOKEN: &str = "bench";
const PATIENCE: Duration = Duration::from_secs(300);

const API_SERVER: &str = "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1 --advertise-address=192.0.2.1 \
    --cert-dir=. --token-auth-file=tokens --service-cluster-ip-range=10.79.0.0/24 --service-account-issuer=bench \
    --service-account-key-file=key --service-account-signing-key-file=key --disable-admission-plugins=ServiceAccount";
const SCHEDULER: &str =
    "--config=scheduler.yaml --bind-address=127.0.0.1 --authorization-always-allow-paths=/metrics";

pub async fn measure(programs: &Path) -> Result<Figures> {
    let folder = tempfile::tempdir_in("/var/tmp")?;
    write_files(folder.path())?;
    let start = |program: &Path, options: &str| {
        let mut command = Command::new(program);
        command
            .args(options.split_whitespace())
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command.spawn().map(Process).with_context(|| program.display().to_string())
    };
    ensure!(
        start("openssl".as_ref(), "ecparam -name prime256v1 -genkey -noout -out key")?
            .0
            .wait()?
            .success()
    );
    let _etcd = start("etcd".as_ref(), "--data-dir etcd")?;
    let _api = start(&programs.join("kube-apiserver"), API_SERVER)?;

    let http = &reqwest::Client::builder().danger_accept_invalid_certs(true).no_proxy().build()?;
    let started = Instant::now();
    let pause = async || {
        tokio::time::sleep(Duration::from_millis(250)).await;
        ensure!(started.elapsed() < PATIENCE, "Kubernetes took too long");
        Ok(())
    };
    while !http
        .get(format!("{API}/api/v1/namespaces/default"))
        .bearer_auth(TOKEN)
        .send()
        .await
        .is_ok_and(|it| it.status().is_success())
    {
        pause().await?;
    }
    let objects = (0..HOSTS)
        .map(|n| ("nodes", node(n)))
        .chain((0..PODS).map(|n| ("namespaces/default/pods", pod(n))));
    let post = |(path, object): (&str, Value)| {
        let request = http
            .post(format!("{API}/api/v1/{path}"))
            .bearer_auth(TOKEN)
            .header("content-type", "application/json");
        async move { request.body(object.to_string()).send().await?.error_for_status().map(drop) }
    };
    futures::stream::iter(objects).map(post).buffer_unordered(16).try_collect::<()>().await?;

    // The clock starts at the first binding, so loading its caches is not held against it.
    let _scheduler = start(&programs.join("kube-scheduler"), SCHEDULER)?;
    let mut first = None;
    loop {
        pause().await?;
        let Ok(response) = http.get(METRICS).send().await else { continue };
        let metrics = response.text().await?;
        let metric = |name: &str| {
            metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok())
        };
        let Some(bound) = metric(
            r#"scheduler_schedule_attempts_total{profile="default-scheduler",result="scheduled"}"#,
        ) else {
            continue;
        };
        let (since, already) = *first.get_or_insert((Instant::now(), bound));
        if bound >= PODS as f64 {
            let algorithm = |part| {
                metric(&format!("scheduler_scheduling_algorithm_duration_seconds_{part}"))
                    .context("no such metric")
            };
            return Ok(Figures {
                per_second: (bound - already) / since.elapsed().as_secs_f64(),
                decision: Duration::from_secs_f64(algorithm("sum")? / algorithm("count")?),
                resident_mib: metric("process_resident_memory_bytes").context("no such metric")?
                    / f64::from(1 << 20),
            });
        }
    }
}

fn write_files(folder: &Path) -> io::Result<()> {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "x",
        "clusters": [{"name": "c", "cluster": {"server": API, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "u", "user": {"token": TOKEN}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
    });
    let scheduler = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": false},
        "clientConnection": {"kubeconfig": "kubeconfig", "qps": 5000, "burst": 5000},
    });
    fs::write(folder.join("tokens"), format!("{TOKEN},bench,bench,system:masters\n"))?;
    fs::write(folder.join("kubeconfig"), kubeconfig.to_string())?;
    fs::write(folder.join("scheduler.yaml"), scheduler.to_string())
}

fn node(number: usize) -> Value {
    let (name, capacity) =
        (format!("f{number}"), json!({"cpu": "32", "memory": "128Gi", "pods": "110"}));
    json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

fn pod(number: usize) -> Value {
    let container = json!({"name": "c", "image": "local.invalid/pause:1", "resources": {"requests": {"cpu": "4", "memory": "8Gi"}}});
    json!({"metadata": {"name": format!("p{number}")}, "spec": {"tolerations": [{"operator": "Exists"}], "containers": [container]}})
}
