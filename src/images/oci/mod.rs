//! Container images: finding their layers in an archive or a registry.

mod archive;
mod manifest;
mod reference;
mod registry;

pub use archive::layers_at;
pub use reference::Reference;
pub use registry::{Login, pull};
