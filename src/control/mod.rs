//! What a caller can ask for. The API translates and checks the call's role, and this decides.

mod access;
mod care;
mod changes;
mod holds;
mod host_access;
mod images;
mod issuing;
mod jobs;
mod leader_commands;
mod orphans;
mod preview;
mod service;
mod sessions;
mod tokens;
mod update;
mod users;

pub use access::{Caller, Role};
pub use changes::CreateRequest;
pub use holds::Finding;
pub use leader_commands::Inbox;
pub use service::Control;
pub use sessions::{ExecStart, NodeReport};
pub use tokens::Tokens;
pub use users::no_user;

pub use crate::store::leader_commands::LeaderCommand;
