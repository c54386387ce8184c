//! A stand-in for every kubelet. It gives each scheduled pod an address, and starts an agent there.
//! The network namespace must take all of 10.128.0.0/9 for its own.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::agent::StandInAgent;
use super::slurm::StandInSlurm;

const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 1);
const CALLS_AT_ONCE: usize = 32;

pub struct Kubelets {
    client: Client,
    state: Arc<Mutex<State>>,
    _watch: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    /// By hostname, its newest pod and that pod's agent.
    nodes: HashMap<String, (Pod, Arc<StandInAgent>)>,
    /// By Namespace.
    slurms: HashMap<String, Arc<Mutex<StandInSlurm>>>,
    started_pods: u32,
}

impl Kubelets {
    pub async fn start(kubeconfig: &Path) -> Result<Self> {
        let (kubeconfig, options) =
            (Kubeconfig::read_from(kubeconfig)?, KubeConfigOptions::default());
        let client = Client::try_from(Config::from_custom_kubeconfig(kubeconfig, &options).await?)?;
        let state = Arc::<Mutex<State>>::default();
        let scheduled = watcher::Config::default().fields("spec.nodeName!=");
        let pods = watcher(Api::<Pod>::all(client.clone()), scheduled).applied_objects();
        let shared = (client.clone(), state.clone());
        let watch = tokio::spawn(pods.for_each_concurrent(CALLS_AT_ONCE, move |pod| {
            let (client, state) = shared.clone();
            async move {
                if let Err(error) = async { follow(client, &state, pod?).await }.await {
                    eprintln!("a kubelet failed: {error:#}");
                }
            }
        }));
        Ok(Self { client, state, _watch: AbortOnDropHandle::new(watch) })
    }

    pub async fn kill(&self, hostname: &str) -> Result<()> {
        let (pod, agent) =
            self.state.lock().unwrap().nodes.remove(hostname).context("no such node")?;
        set_status(self.client.clone(), &pod, json!({"phase": "Failed"})).await?;
        agent.kill();
        Ok(())
    }

    pub fn runs_slurmd(&self, hostname: &str) -> bool {
        self.state
            .lock()
            .unwrap()
            .nodes
            .get(hostname)
            .is_some_and(|(_, agent)| agent.runs("slurmd"))
    }

    /// How many agents a server has begun to watch since then.
    pub fn watched_since(&self, time: Instant) -> usize {
        let state = self.state.lock().unwrap();
        state.nodes.values().filter(|(_, agent)| agent.watch_time() > Some(time)).count()
    }

    /// The size of all requests to write files since the last call.
    pub fn take_applied_bytes(&self) -> usize {
        self.state.lock().unwrap().nodes.values().map(|(_, agent)| agent.take_applied_bytes()).sum()
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.state.lock().unwrap().nodes.values().for_each(|(_, agent)| agent.kill());
    }
}

async fn follow(client: Client, state: &Mutex<State>, pod: Pod) -> Result<()> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    if pod.metadata.deletion_timestamp.is_some() {
        // The server may have forced it already.
        let _ = Api::<Pod>::namespaced(client, &namespace)
            .delete(&name, &DeleteParams::default().grace_period(0))
            .await;
        return Ok(());
    }
    let hostname =
        pod.spec.as_ref().and_then(|it| it.hostname.clone()).context("a pod of no node")?;
    let (agent, address) = {
        let state = &mut *state.lock().unwrap();
        let is_known =
            state.nodes.get(&hostname).is_some_and(|(known, _)| known.uid() == pod.uid());
        if is_known || pod.status.as_ref().is_some_and(|it| it.pod_ip.is_some()) {
            return Ok(());
        }
        let slurm = state.slurms.entry(namespace.clone()).or_default().clone();
        let agent = Arc::new(StandInAgent::new(hostname.clone(), slurm));
        state.nodes.insert(hostname, (pod.clone(), agent.clone()));
        state.started_pods += 1;
        (agent, Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + state.started_pods))
    };
    let secret = Api::<Secret>::namespaced(client.clone(), &namespace).get(&name).await?;
    let spec =
        secret.data.and_then(|mut it| it.remove("orders.json")).context("no spec for the agent")?;
    agent.serve(address, &serde_json::from_slice::<Value>(&spec.0)?["credentials"])?;
    set_status(client, &pod, json!({"phase": "Running", "podIP": address})).await
}

async fn set_status(client: Client, pod: &Pod, status: Value) -> Result<()> {
    let (pods, patch) = (
        Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default()),
        Patch::Merge(json!({"status": status})),
    );
    Ok(pods.patch_status(&pod.name_any(), &PatchParams::default(), &patch).await.map(drop)?)
}
