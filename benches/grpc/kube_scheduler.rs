//! The baseline for placement: a real kube-scheduler.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::control_plane::ControlPlane;
use crate::server::TIME_LIMIT;
use crate::speed::{Figures, HOSTS};

const PODS: usize = 3000;
const METRICS: &str = "https://127.0.0.1:10259/metrics";

pub async fn measure(programs: &Path) -> Result<Figures> {
    let mut plane = ControlPlane::start(programs, HOSTS).await?;
    plane.create_all("namespaces/default/pods", (0..PODS).map(pod)).await?;

    // The clock starts at the first binding, so loading its caches is not held against it.
    plane.start_scheduler()?;
    let (started, mut first) = (Instant::now(), None);
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        ensure!(started.elapsed() < TIME_LIMIT, "kube-scheduler took too long");
        let Ok(response) = plane.http.get(METRICS).send().await else { continue };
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

fn pod(number: usize) -> Value {
    let container = json!({"name": "c", "image": "local.invalid/pause:1", "resources": {"requests": {"cpu": "4", "memory": "8Gi"}}});
    json!({"metadata": {"name": format!("p{number}")}, "spec": {"tolerations": [{"operator": "Exists"}], "containers": [container]}})
}
