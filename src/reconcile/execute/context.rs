//! What an action works from.

use std::sync::Arc;

use crate::cluster::NodeTemplate;
use crate::error::{Error, Kind, Result};
use crate::reconcile::ports::{AgentPort, Ports, SlurmPort};
use crate::reconcile::records::Records;
use crate::reconcile::render::Rendering;
use crate::reconcile::watch::log_tails;
use crate::store::nodes::Model as Node;

/// The records and the rendering of the pass that started the action.
pub struct Context {
    pub ports: Arc<Ports>,
    pub records: Arc<Records>,
    pub rendering: Arc<Rendering>,
}

impl Context {
    pub fn agent(&self, node: &Node) -> Result<Arc<dyn AgentPort>> {
        self.ports.agent(&self.records, node)
    }

    pub fn slurm(&self) -> Result<Arc<dyn SlurmPort>> {
        self.ports.slurm(&self.records)
    }

    pub fn template(&self, node: &Node) -> Result<&NodeTemplate> {
        self.records.state.template_of(node).ok_or_else(|| lacks("its template"))
    }

    /// Adds the ends of the node's logs to the error, since removing the node will destroy them.
    /// If the node does not answer, the error may be due to its death, and so counts as transient.
    pub async fn blame(&self, node: &Node, error: Error) -> Error {
        let Ok(agent) = self.agent(node) else { return node.in_errors()(error) };
        node.in_errors()(match log_tails(&*agent, &["prolog", "epilog", "slurmd"]).await {
            Some(logs) => error.kind.because(error.message + &logs),
            None => Kind::Unavailable.because(error.message),
        })
    }
}

pub fn lacks(what: impl std::fmt::Display) -> Error {
    Kind::Damaged.because(format!("the cluster has no record of {what}"))
}
