//! Slurm's REST API, as views of the job model. This module does no I/O: `api/` handles HTTP.

mod envelope;
mod fields;
mod input;
mod joint;
mod number;
mod openapi;
mod request;
mod resources;
mod update;
mod view;

pub use envelope::{Envelope, Meta, Warning};
pub use openapi::document;
pub use request::read;
pub use update::read_update;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V39,
    V40,
    V41,
    V42,
    V43,
    V44,
    V45,
}

impl Version {
    pub const ALL: [Self; 7] =
        [Self::V39, Self::V40, Self::V41, Self::V42, Self::V43, Self::V44, Self::V45];

    pub fn name(self) -> &'static str {
        ["v0.0.39", "v0.0.40", "v0.0.41", "v0.0.42", "v0.0.43", "v0.0.44", "v0.0.45"][self as usize]
    }
}
