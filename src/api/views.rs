//! Converts operations to Google's messages and to Muster's more detailed ones, and other records that several services show.

use prost::Message;

use super::v1beta;
use crate::cluster::{Machine, ResourceKind};
use crate::error::Kind;
use crate::operation::{Action, Operation, Step, StepState, Verb};
use crate::pb::director::{self as pb, operation_step};
use crate::pb::{any, longrunning, muster, timestamp};
use crate::store;

pub fn time(micros: i64) -> prost_types::Timestamp {
    timestamp(store::time(micros))
}

/// The operation as Google's message. It has no Muster fields, since Google's REST clients reject
/// unknown fields.
pub fn operation(operation: &Operation) -> longrunning::Operation {
    use longrunning::operation::Result::{Error, Response};
    let Operation { record, progress } = operation;
    let is_beta = record.api_version.as_deref() == Some(v1beta::VERSION);
    let in_version = |packed| if is_beta { v1beta::rename(packed) } else { packed };
    let metadata = pb::OperationMetadata {
        create_time: Some(time(record.create_time)),
        end_time: record.end_time.map(time),
        target: record.target.clone(),
        verb: record.verb.clone(),
        requested_cancellation: progress.cancel_requested,
        api_version: record.api_version.clone().unwrap_or("v1".into()),
        progress: (!is_beta).then(|| pb::OperationProgress {
            steps: progress.steps.iter().map(google_step).collect(),
        }),
    };
    let result = operation.is_done().then(|| match &progress.error {
        Some(error) => Error(error.into()),
        None if operation.is(Verb::Delete) => Response(any(&())),
        None => Response(in_version(any(&pb::Cluster::decode(
            record.response.as_deref().unwrap_or_default(),
        )
        .unwrap_or_default()))),
    });
    longrunning::Operation {
        name: record.name.clone(),
        metadata: Some(in_version(any(&metadata))),
        done: operation.is_done(),
        result,
    }
}

/// Google's API has no state for a failed step, so such a step keeps the last state that it
/// reached.
fn google_step(step: &Step) -> pb::OperationStep {
    let state = match step.state {
        StepState::Waiting => operation_step::State::Waiting,
        _ if step.completed => operation_step::State::Done,
        _ => operation_step::State::InProgress,
    };
    pb::OperationStep { state: state.into(), r#type: Some(google_type(step.action.clone())) }
}

fn google_type(action: Action) -> operation_step::Type {
    use ResourceKind::{Filestore, Lustre};
    use operation_step::Type;
    match action {
        Action::CreateNetwork(network) => {
            Type::CreateNetwork(pb::CreateNetwork { network: network.name })
        }
        Action::CreatePrivateServiceAccess => Type::CreatePrivateServiceAccess(Default::default()),
        Action::CreateStorage(it) => match it.kind {
            Filestore => {
                Type::CreateFilestoreInstance(pb::CreateFilestoreInstance { filestore: it.name })
            }
            Lustre => Type::CreateLustreInstance(pb::CreateLustreInstance { lustre: it.name }),
            _ => Type::CreateStorageBucket(pb::CreateStorageBucket { bucket: it.name }),
        },
        Action::CreateOrchestrator => Type::CreateOrchestrator(Default::default()),
        Action::CreateNodeset(id) => Type::CreateNodeset(pb::CreateNodeset { nodesets: vec![id] }),
        Action::CreatePartitions(partitions) => {
            Type::CreatePartition(pb::CreatePartition { partitions })
        }
        Action::CreateLoginNodes => Type::CreateLoginNode(Default::default()),
        Action::CheckHealth => Type::CheckClusterHealth(Default::default()),
        Action::UpdateOrchestrator { .. }
        | Action::TryImage
        | Action::CopyState
        | Action::UpgradeSlurmdbd
        | Action::UpgradeSlurmctld
        | Action::OpenController
        | Action::UpdateAccounts
        | Action::RemoveAccounts => Type::UpdateOrchestrator(Default::default()),
        Action::UpdatePartitions(partitions) => {
            Type::UpdatePartition(pb::UpdatePartition { partitions })
        }
        Action::UpdateLoginNodes => Type::UpdateLoginNode(Default::default()),
        Action::UpdateNodeset(id)
        | Action::TryCanary(id)
        | Action::DrainNodes { nodeset: id, all: false }
        | Action::RemoveNodes { nodeset: id, all: false } => {
            Type::UpdateNodeset(pb::UpdateNodeset { nodesets: vec![id] })
        }
        Action::DeletePartitions(partitions)
        | Action::DrainPartitions(partitions)
        | Action::RemovePartitions(partitions) => {
            Type::DeletePartition(pb::DeletePartition { partitions })
        }
        Action::DeleteLoginNodes | Action::RemoveLoginNodes => {
            Type::DeleteLoginNode(Default::default())
        }
        Action::DeleteNodeset(id)
        | Action::DrainNodes { nodeset: id, .. }
        | Action::RemoveNodes { nodeset: id, .. } => {
            Type::DeleteNodeset(pb::DeleteNodeset { nodesets: vec![id] })
        }
        Action::DeleteOrchestrator => Type::DeleteOrchestrator(Default::default()),
        Action::DeleteStorage(it) => match it.kind {
            Filestore => {
                Type::DeleteFilestoreInstance(pb::DeleteFilestoreInstance { filestore: it.name })
            }
            Lustre => Type::DeleteLustreInstance(pb::DeleteLustreInstance { lustre: it.name }),
            _ => Type::DeleteStorageBucket(pb::DeleteStorageBucket { bucket: it.name }),
        },
        Action::DeletePrivateServiceAccess => Type::DeletePrivateServiceAccess(Default::default()),
        Action::DeleteNetwork(network) => {
            Type::DeleteNetwork(pb::DeleteNetwork { network: network.name })
        }
    }
}

pub fn detail(operation: &Operation) -> muster::OperationDetail {
    use muster::operation_detail::State;
    let Operation { record, progress } = operation;
    let state = match (&progress.error, operation.is_done()) {
        (_, false) if progress.is_undoing() => State::Undoing,
        (_, false) => State::Running,
        (None, true) => State::Succeeded,
        (Some(error), true) if error.kind == Kind::Cancelled => State::Cancelled,
        (Some(_), true) => State::Failed,
    };
    muster::OperationDetail {
        name: record.name.clone(),
        target: record.target.clone(),
        verb: record.verb.clone(),
        caller: record.caller.clone().unwrap_or_default(),
        state: state.into(),
        create_time: Some(time(record.create_time)),
        end_time: record.end_time.map(time),
        committed: progress.committed,
        steps: steps(&progress.steps),
        error: progress.error.as_ref().map(Into::into),
    }
}

pub fn applied(name: String, operation: Option<Operation>) -> muster::ApplyClusterResponse {
    let (verb, operation) =
        operation.map(|it| (it.record.verb, it.record.name)).unwrap_or_default();
    muster::ApplyClusterResponse { name, verb, operation }
}

pub fn machine_type(machine: &Machine) -> muster::MachineType {
    muster::MachineType {
        id: machine.name.clone(),
        cpus: machine.cpus as i32,
        memory_mib: machine.memory_mib as i64,
        gpu_count: machine.gpu_count() as i32,
        gpu_model: machine.gpus.as_ref().map(|gpus| gpus.model.clone()).unwrap_or_default(),
    }
}

pub fn steps(all: &[Step]) -> Vec<muster::Step> {
    all.iter().map(|step| step_detail(step, all)).collect()
}

fn step_detail(step: &Step, all: &[Step]) -> muster::Step {
    use muster::step::State;
    let state = match step.state {
        StepState::Waiting => State::Waiting,
        StepState::Running => State::Running,
        StepState::Done => State::Done,
        StepState::Failed => State::Failed,
        StepState::Interrupted => State::Interrupted,
        StepState::Undoing => State::Undoing,
        StepState::Undone => State::Undone,
        StepState::UndoFailed => State::UndoFailed,
    };
    muster::Step {
        id: step.id.clone(),
        kind: step.action.kind().into(),
        state: state.into(),
        after: step.after.iter().filter_map(|index| Some(all.get(*index)?.id.clone())).collect(),
        irreversible: step.irreversible,
        attempts: step.attempts as i32,
        message: step.message.clone(),
        start_time: step.start_time.map(time),
        end_time: step.end_time.map(time),
        error: step.error.as_ref().map(Into::into),
        undo_error: step.undo_error.as_ref().map(Into::into),
    }
}
