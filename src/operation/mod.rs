//! Long-running operations: pure plans, and an engine that runs any plan durably.

mod action;
mod engine;
pub mod plan;
mod progress;
mod runner;

pub use action::Action;
pub use engine::Engine;
pub use progress::{Progress, Step, StepState};
pub use runner::{StepContext, Steps};

use crate::cluster::ClusterName;
use crate::error::Result;
use crate::store::events::NewEvent;
use crate::store::{Tx, from_json, operations, to_json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    Delete,
}

impl Verb {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

/// A stored operation, with its progress decoded.
#[derive(Debug, Clone)]
pub struct Operation {
    /// Its `progress` column is empty here.
    pub record: operations::Model,
    pub progress: Progress,
}

impl Operation {
    pub fn new(verb: Verb, target: &ClusterName, cluster: &str, steps: Vec<Step>) -> Self {
        let create_time = crate::clock::now();
        let id = format!("operation-{}-{}", create_time / 1000, &crate::ids::random()[..18]);
        let record = operations::Model {
            name: format!("{}/operations/{id}", target.parent()),
            project: target.project.clone(),
            location: target.location.clone(),
            cluster: cluster.into(),
            target: target.to_string(),
            verb: verb.as_str().into(),
            create_time,
            end_time: None,
            progress: Vec::new(),
            response: None,
            caller: None,
            purpose: None,
            api_version: None,
        };
        Self { record, progress: Progress::new(steps) }
    }

    pub fn id(&self) -> &str {
        self.record.name.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_done(&self) -> bool {
        self.record.end_time.is_some()
    }

    pub fn is(&self, verb: Verb) -> bool {
        self.record.verb == verb.as_str()
    }

    pub fn to_record(&self) -> operations::Model {
        operations::Model { progress: to_json(&self.progress), ..self.record.clone() }
    }

    /// Stores the operation's state. Its end is stored together with the event that tells of it.
    pub async fn store(&self, tx: &Tx) -> Result<()> {
        // The end may have been stored by a commit that then reported a failure.
        if self.is_done() && operations::get(&**tx, &self.record.name).await?.end_time.is_none() {
            let event = match &self.progress.error {
                Some(error) => NewEvent::automatic("fail_operation", self.id(), &error.message),
                None => NewEvent::automatic("finish_operation", self.id(), &self.record.verb),
            };
            let cluster = ClusterName::parse(&self.record.target).unwrap_or_default();
            NewEvent::store_all(&[event], tx, &cluster).await;
        }
        operations::update(tx, self.to_record()).await
    }

    /// Ends it where it stands. The operation `by` takes over whatever it made.
    pub fn preempt(&mut self, by: &str) {
        self.progress.on(progress::OperationEvent::Preempted(by.into()), crate::clock::now());
        self.record.end_time = Some(crate::clock::now());
    }
}

/// A damaged record becomes an operation that has failed, and that does nothing more.
impl From<operations::Model> for Operation {
    fn from(mut record: operations::Model) -> Self {
        let progress =
            from_json(&std::mem::take(&mut record.progress), "progress of the operation");
        Self { record, progress: progress.unwrap_or_else(Progress::lost) }
    }
}
