//! Reading the server's event log as it grows, and sending it to webhooks.

mod delivery;
mod feed;
mod recorder;
mod webhook;

pub use delivery::{Cursor, deliver, register};
pub use feed::{Feed, Position, follow_other_replicas, message, parse_filter};
pub use recorder::Recorder;
#[cfg(test)]
pub use webhook::Receiver;
pub use webhook::Webhook;
