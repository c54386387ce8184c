//! Constants that both ends of the agent protocol share.

/// The protocol's version. Raise it whenever the protocol gains a call or a field.
pub const PROTOCOL: u32 = 5;
pub const SECRET_KEY: &str = "muster-secret";
pub const EPOCH_KEY: &str = "muster-lease";
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// How much unread data one stream can make its receiver hold.
pub const STREAM_WINDOW_BYTES: u32 = 64 << 10;
/// The most that one message of a stream carries. A stream that has stalled holds several.
pub const STREAM_CHUNK_BYTES: usize = 16 << 10;
/// The loopback address at which an agent answers DNS queries, once it has been told to.
pub const RESOLVER_ADDRESS: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 54);
