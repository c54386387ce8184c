//! Users' ways into a cluster: a login node and its agent, with no power over the cluster.

mod access;

pub use access::{ClusterAccess, Gateway, is_open_to_users};
