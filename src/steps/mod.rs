//! What each kind of step does, and how it is undone.
//!
//! Steps make and release networks and storage themselves. For nodes and for Slurm, a step only
//! stores a target and waits for the cluster's reconciler.

mod accounts;
mod canary;
mod context;
mod dispatch;
mod group;
mod network;
mod orchestrator;
mod partition;
mod settings;
mod storage;
mod upgrade;

pub use dispatch::ClusterSteps;
pub use group::awaited_jobs;
pub use orchestrator::layout_for;
