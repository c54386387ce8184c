//! The validated model of a cluster. Nothing here does I/O.

mod account_entity;
pub mod account_keys;
pub mod accounts;
pub mod change;
pub mod directory;
pub mod getent;
pub mod google;
pub mod health_check;
pub mod image;
pub mod json;
pub mod label;
pub mod machine;
pub mod names;
pub mod overrides;
mod pod;
pub mod present;
pub mod profile;
pub mod script;
pub mod shape;
pub mod spec;
pub mod user;
pub mod validate;

pub use image::SlurmRelease;
pub use machine::{Gpus, Machine};
pub use names::ClusterName;
pub use pod::PodPatch;
pub use profile::Profile;
pub use script::Script;
pub use spec::*;

#[cfg(test)]
pub mod fixtures;
