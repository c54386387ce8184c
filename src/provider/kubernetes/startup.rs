//! Reads from a pod's status how far it has started, with Kubernetes' own messages. Nothing here
//! does I/O.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use crate::words::last_lines;

/// How long a pod may be stuck before its start fails: long enough for the kubelet to retry once.
pub const STUCK_TIMEOUT: Duration = Duration::from_secs(15);
const FATAL_REASONS: [&str; 2] = ["ErrImageNeverPull", "InvalidImageName"];
/// Parts of the messages from an image registry that is only busy.
const BUSY_MESSAGES: [&str; 6] =
    ["QPS exceeded", "429 Too Many", "toomanyrequests", "502 Bad", "503 Service", "timeout"];
const NORMAL_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, PartialEq)]
pub enum StartupState {
    Starting,
    Running,
    Unschedulable(String),
    /// The kubelet did not admit the pod.
    Refused(String),
    /// The pod is held up by a fault that is probably transient.
    Delayed(String),
    /// A container cannot start, and the kubelet keeps retrying.
    Stuck(String),
    Failed(String),
}

fn words(reason: &Option<String>, message: &Option<String>) -> String {
    [reason, message].into_iter().flatten().map(|it| it.trim()).collect::<Vec<_>>().join(": ")
}

pub fn of(pod: &Pod) -> StartupState {
    let Some(status) = &pod.status else { return StartupState::Starting };
    let containers = || {
        [&status.init_container_statuses, &status.container_statuses]
            .into_iter()
            .flatten()
            .flatten()
    };
    if super::cache::has_ended(pod) {
        return match containers().find_map(failure) {
            None if status.reason.is_some() && status.pod_ip.is_none() => {
                StartupState::Refused(words(&status.reason, &status.message))
            }
            _ if status.reason.is_some() => {
                StartupState::Failed(words(&status.reason, &status.message))
            }
            why => StartupState::Failed(why.unwrap_or("its pod has ended".into())),
        };
    }
    let mut conditions = status.conditions.iter().flatten();
    if let Some(it) = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False") {
        return StartupState::Unschedulable(words(&it.reason, &it.message));
    }
    for container in containers() {
        let Some(waiting) = container.state.as_ref().and_then(|state| state.waiting.as_ref())
        else {
            continue;
        };
        let why = words(&waiting.reason, &waiting.message);
        match waiting.reason.as_deref() {
            Some(reason) if FATAL_REASONS.contains(&reason) => return StartupState::Failed(why),
            Some(_) if BUSY_MESSAGES.iter().any(|message| why.contains(message)) => {
                return StartupState::Delayed(why);
            }
            Some(reason) if !NORMAL_REASONS.contains(&reason) => {
                return StartupState::Stuck(failure(container).unwrap_or(why));
            }
            _ => {}
        }
    }
    if status.phase.as_deref() == Some("Running") {
        StartupState::Running
    } else {
        StartupState::Starting
    }
}

fn failure(container: &ContainerStatus) -> Option<String> {
    let mut endings = [&container.state, &container.last_state]
        .into_iter()
        .flatten()
        .filter_map(|it| it.terminated.as_ref());
    let ending = endings
        .find(|it| it.exit_code != 0 && it.reason.as_deref() != Some("ContainerStatusUnknown"))?;
    Some(format!(
        "container `{}` exited with code {} ({}){}",
        container.name,
        ending.exit_code,
        ending.reason.as_deref().unwrap_or("Error"),
        last_lines("it said", ending.message.as_deref().unwrap_or_default())
    ))
}

/// Whether a bucket's mounter has died since the node started. The node then keeps running, with a
/// mount that no longer answers.
pub fn has_lost_a_bucket(pod: &Pod) -> bool {
    let Some(status) = &pod.status else { return false };
    let node_began = status
        .container_statuses
        .iter()
        .flatten()
        .find_map(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    let mounters = status
        .init_container_statuses
        .iter()
        .flatten()
        .filter(|it| it.name.starts_with(super::pod::MOUNTER));
    let mut deaths = mounters
        .flat_map(|it| [&it.state, &it.last_state])
        .filter_map(|it| it.as_ref()?.terminated.as_ref()?.finished_at.as_ref());
    node_began.is_some_and(|began| deaths.any(|death| death >= began))
}
