//! Slurm's REST API, as views of the job model. This module does no I/O: `api/` handles HTTP.

mod envelope;
mod fields;
mod input;
mod joint;
mod openapi;
mod request;
mod view;

pub use envelope::{Envelope, Meta, Warning};
pub use openapi::document;
pub use request::read;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V39,
    V45,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::V39, Self::V45];

    pub fn name(self) -> &'static str {
        match self {
            Self::V39 => "v0.0.39",
            Self::V45 => "v0.0.45",
        }
    }
}
