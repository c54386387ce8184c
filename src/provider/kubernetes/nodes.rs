//! A node's pod, from its launch to its removal.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Pod, Secret, Service};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::cache::has_ended;
use super::inside::{AGENT_PORT, AGENT_SPEC_FILE, AgentSpec};
use super::names::{self, GUARDED, NODE, label};
use super::pod::{self, Contents};
use super::privileges::Privileges;
use super::startup::{self, STUCK_TIMEOUT, StartupState};
use super::state::Kubernetes;
use crate::agent::{self, Stream};
use crate::error::{IoContext, Kind, Result};
use crate::provider::{Addresses, Launch, Place, Writers};
use crate::wait::{Poll, ProgressReporter};

/// The address of a hostname that has no pod. A connection to a multicast address fails at once.
const NOWHERE: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 0));
/// How long a TCP connection to a pod may take. The kernel accepts it however busy the agent is.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a pod may be unschedulable before its host counts as refusing it. A pod that was just
/// deleted may still take up room there.
const UNSCHEDULABLE_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(180);

fn address_of(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref().filter(|_| !has_ended(pod))?.pod_ip.as_ref()?.parse().ok()
}

fn host_of(pod: &Pod) -> &str {
    pod.metadata.annotations.as_ref().and_then(|all| all.get(pod::HOST)).map_or("", String::as_str)
}

impl Kubernetes {
    pub(super) fn addresses(&self, cluster: &str, names: Vec<String>) -> Addresses {
        let mut addresses: Addresses = names.into_iter().map(|name| (name, NOWHERE)).collect();
        let pods = self.cache.pods.borrow();
        let pods = pods.of_cluster(cluster);
        addresses.extend(
            pods.filter_map(|pod| Some((pod.spec.as_ref()?.hostname.clone()?, address_of(pod)?))),
        );
        addresses
    }

    /// Gets a node's pod from the API server. Unlike the watch cache, this is never out of date.
    pub(super) async fn find_pod(&self, id: &str) -> Result<Option<Pod>> {
        if let Some(seen) = self.cache.pod(id) {
            let (namespace, name) = names::address(&seen.metadata);
            return self.api.within(namespace).get(name).await;
        }
        Ok(self.api.everywhere::<Pod>().labelled(NODE, id).await?.pop())
    }

    pub(super) async fn launch(&self, launch: Launch) -> Result<Option<String>> {
        let (namespace, name) = (names::of(&launch.cluster), pod::name(&launch));
        let pods = self.api.within::<Pod>(&namespace);
        match pods.get(&name).await? {
            Some(old) if has_ended(&old) || old.metadata.deletion_timestamp.is_some() => {
                self.remove_pod(&launch.id).await?
            }
            Some(_) => return self.publish(&launch).await,
            None => {}
        }
        let (mut contents, mut secret, mut lock) = (BTreeMap::new(), json!({}), None);
        for mount in &launch.volumes {
            let id = &mount.volume.id;
            if let Place::Bucket(bucket) = &mount.volume.place {
                secret[pod::bucket_key(id)] = bucket.password_file().into();
                continue;
            }
            let found = self.attach(&launch.cluster, &mount.volume).await?;
            if matches!(found, Contents::Made { writers: Writers::Daemons, .. }) {
                lock = Some(mount.at.join(".muster-lock"));
            }
            contents.insert(id.clone(), found);
        }
        let privileges = Privileges::of(&launch, &self.settings);
        if secret != json!({}) || !launch.patches.is_empty() || privileges.exceed_baseline() {
            self.allow_privileges(&launch.cluster).await?;
        }
        let agent_spec = AgentSpec {
            secret: launch.secret.clone(),
            credentials: self.authority.credentials(&launch.id)?,
            gpus: launch.limits.declared_gpus,
            lock,
            has_cgroups: launch.job_cgroups.is_some(),
            nests_containers: privileges.nests_containers,
            shares_environment: launch.shares_environment,
            secret_variables: super::patch::secret_variables(&launch.patches),
            temporary_capabilities: privileges.temporary.into_iter().map(String::from).collect(),
        };
        secret[AGENT_SPEC_FILE] = json!(agent_spec).to_string().into();
        let manifest = pod::node(self, &launch, &contents)?;
        self.copy_pull_secrets(&namespace, &manifest).await?;
        // Create the Secret first, or the pod would wait for it. Then make the pod its owner, so
        // that both are deleted together.
        let (secrets, mut secret) = (
            self.api.within::<Secret>(&namespace),
            json!({"metadata": {"name": name}, "stringData": secret}),
        );
        secrets.delete(&name).await?;
        secrets.create_if_absent(secret.clone()).await?;
        let uid = pods.ensure(manifest).await?.metadata.uid;
        secret["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid}]);
        secrets.replace(secret).await?;
        self.publish(&launch).await
    }

    /// Copies the pod's image pull secrets, since a pod can use only those in its own Namespace.
    async fn copy_pull_secrets(&self, namespace: &str, manifest: &Value) -> Result<()> {
        let wanted = manifest["spec"]["imagePullSecrets"].as_array().into_iter().flatten();
        for name in wanted.filter_map(|it| it["name"].as_str()) {
            let original =
                self.api.within::<Secret>(&self.server_namespace).get(name).await?.ok_or_else(
                    || {
                        Kind::Precondition.because(format!(
                            "Namespace `{}` has no pull secret `{name}`",
                            self.server_namespace
                        ))
                    },
                )?;
            let copy =
                json!({"metadata": {"name": name}, "type": original.type_, "data": original.data});
            self.api.within::<Secret>(namespace).replace(copy).await?;
        }
        Ok(())
    }

    pub(super) async fn await_agent(&self, id: &str, report: ProgressReporter<'_>) -> Result<()> {
        let (started, mut last_report, mut failing_since) = (Instant::now(), Instant::now(), None);
        let mut dials = None;
        loop {
            let seen = self.cache.pod(id);
            let is_slow = last_report.elapsed() > 3 * POLL_INTERVAL;
            let pod = match &seen {
                Some(pod) if !is_slow && pod.metadata.deletion_timestamp.is_none() => pod.clone(),
                None if !is_slow => {
                    self.cache.await_change(id, None, POLL_INTERVAL).await;
                    continue;
                }
                _ => Arc::new(
                    self.find_pod(id)
                        .await?
                        .ok_or_else(|| Kind::Unavailable.because("its pod is gone"))?,
                ),
            };
            let (host, (namespace, name)) = (host_of(&pod), names::address(&pod.metadata));
            let mut has_lasted =
                |time| failing_since.get_or_insert_with(Instant::now).elapsed() > time;
            let refusal = match startup::of(&pod) {
                StartupState::Failed(why) => return Err(Kind::Precondition.because(why)),
                StartupState::Stuck(why) if has_lasted(STUCK_TIMEOUT) => {
                    return Err(Kind::Precondition.because(why));
                }
                StartupState::Refused(why) => Some(why),
                _ if self.is_lost(host) => Some("it has stopped answering".into()),
                StartupState::Unschedulable(why) if !self.is_in_doubt(host) => {
                    has_lasted(UNSCHEDULABLE_TIMEOUT).then_some(why)
                }
                StartupState::Stuck(_) => None,
                _ => failing_since.take().and(None),
            };
            if let Some(why) = refusal {
                self.refusals.lock().unwrap().insert(host.into(), Instant::now());
                return Err(
                    Kind::Exhausted.because(format!("host `{host}` did not take it: {why}"))
                );
            }
            // The pod's status reports a start up to a second late, so try the agent directly.
            let is_placed = seen.as_deref().and_then(address_of).is_some();
            if is_placed && self.dial(id).await.is_ok() {
                return Ok(());
            }
            let is_late = started.elapsed() > self.settings.start_timeout;
            if is_slow || is_late {
                let status = match startup::of(&pod) {
                    StartupState::Running => "it runs, but its agent cannot be reached, or waits for an earlier controller to let go of its state".into(),
                    StartupState::Delayed(why) | StartupState::Stuck(why) => why,
                    _ => self.api.last_event(namespace, name).await.unwrap_or("no word yet".into()),
                };
                if is_late {
                    let limit = humantime::format_duration(self.settings.start_timeout);
                    return Err(Kind::Deadline.because(format!(
                        "pod {namespace}/{name} did not start within {limit}: {status}"
                    )));
                }
                report(format!("waiting for pod {name}: {status}"));
                last_report = Instant::now();
            }
            let pause = match is_placed {
                true => (dials.get_or_insert_with(Instant::now).elapsed() / 8)
                    .clamp(POLL_INTERVAL / 50, POLL_INTERVAL),
                false => POLL_INTERVAL,
            };
            self.cache.await_change(id, seen.as_ref(), pause).await;
        }
    }

    pub(super) async fn dial(&self, id: &str) -> Result<Box<dyn Stream>> {
        let down = |why: String| Kind::Unavailable.because(format!("the node is down: {why}"));
        let pod = self.cache.pod(id).ok_or_else(|| down("it has no pod".into()))?;
        let address = address_of(&pod).ok_or_else(|| down("its pod has no address".into()))?;
        let connect = async {
            let stream: Box<dyn Stream> = if self.forwards_ports {
                let (namespace, name) = names::address(&pod.metadata);
                let tunnel =
                    self.api.within::<Pod>(namespace).raw.portforward(name, &[AGENT_PORT]).await;
                let tunnel = tunnel
                    .map_err(|error| down(super::api::error_message(&error)))?
                    .take_stream(AGENT_PORT);
                Box::new(tunnel.ok_or_else(|| down("its port was not forwarded".into()))?)
            } else {
                let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect((address, AGENT_PORT)))
                    .await
                    .map_err(|_| down("its pod cannot be reached".into()))?;
                let stream = stream.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
                Box::new(stream.doing("reach its agent").map_err(|error| down(error.message))?)
            };
            self.authority.secure(id, stream).await
        };
        // A tunnel and a handshake take long on a slow link or a busy host, but a lost host must
        // not hold up its callers.
        let limit = if self.is_lost(host_of(&pod)) { CONNECT_TIMEOUT } else { agent::CALL_TIMEOUT };
        timeout(limit, connect)
            .await
            .unwrap_or_else(|_| Err(Kind::Unavailable.because("the node's agent does not answer")))
    }

    /// Returns false only if the node is certainly dead. A host that Kubernetes cannot reach may
    /// still run its nodes.
    pub(super) async fn may_be_alive(&self, id: &str) -> Result<bool> {
        let is_healthy = |pod: &Pod| !has_ended(pod) && !startup::has_lost_a_bucket(pod);
        let host = match self.cache.pod(id).filter(|pod| is_healthy(pod)) {
            Some(pod) => host_of(&pod).to_owned(),
            None => match self.find_pod(id).await?.filter(is_healthy) {
                Some(pod) => host_of(&pod).to_owned(),
                None => return Ok(false),
            },
        };
        if !self.is_lost(&host) {
            return Ok(true);
        }
        // Port forwarding goes through the kubelet, so a failed connection would prove nothing
        // about the node.
        if self.forwards_ports {
            return Ok(!self.is_declared_dead(&host));
        }
        Ok(self.dial(id).await.is_ok() || self.dial(id).await.is_ok())
    }

    pub(super) async fn set_guard(&self, id: &str, is_guarded: bool) -> Result<()> {
        let wanted = is_guarded.to_string();
        let Some(pod) = self
            .cache
            .pod(id)
            .filter(|pod| is_guarded || label(&pod.metadata, GUARDED) != Some(&wanted))
        else {
            return Ok(());
        };
        let (namespace, name) = names::address(&pod.metadata);
        self.api.within::<Pod>(namespace).set_label(name, GUARDED, &wanted).await
    }

    /// Deletes a node's pod and waits until it is gone. Only the kubelet can confirm that the pod
    /// is dead, so deletion is forced only once the pod has ended or its host is lost.
    pub(super) async fn remove_pod(&self, id: &str) -> Result<()> {
        let Some(mut pod) = self.find_pod(id).await? else { return Ok(()) };
        let meta = pod.metadata.clone();
        let (namespace, name) = names::address(&meta);
        let (pods, poll) = (
            self.api.within::<Pod>(namespace),
            Poll::up_to(STOP_TIMEOUT + self.settings.host_timeout),
        );
        pods.delete_within(&pod, 1).await?;
        loop {
            let seen = self.cache.pod(id);
            match pods.get(name).await?.filter(|it| it.metadata.uid == meta.uid) {
                Some(now) => pod = now,
                None if seen.is_none() => return Ok(()),
                None => {}
            }
            if has_ended(&pod) || self.is_lost(host_of(&pod)) {
                pods.delete_within(&pod, 0).await?;
            }
            self.cache.await_change(id, seen.as_ref(), POLL_INTERVAL).await;
            if poll.is_over() {
                let status = self.api.last_event(namespace, name).await.unwrap_or_default();
                let hint = "once nothing of it runs, remove it with `kubectl delete pod --force`";
                return Err(Kind::Deadline.because(format!(
                    "pod {namespace}/{name} does not end: {status}\nhint: {hint}"
                )));
            }
        }
    }

    pub(super) async fn remove_pod_and_service(&self, id: &str) -> Result<()> {
        let is_private = self
            .cache
            .pod(id)
            .is_some_and(|pod| label(&pod.metadata, names::PUBLISHED) == Some("false"));
        if !is_private {
            for service in self.api.everywhere::<Service>().labelled(NODE, id).await? {
                let (namespace, name) = names::address(&service.metadata);
                self.api.within::<Service>(namespace).delete(name).await?;
            }
        }
        self.remove_pod(id).await
    }
}
