//! Constants that both ends of the agent protocol share.

/// The protocol's version. Raise it whenever the protocol gains a call or a field.
pub const PROTOCOL: u32 = 2;
pub const SECRET_KEY: &str = "muster-secret";
pub const EPOCH_KEY: &str = "muster-lease";
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
