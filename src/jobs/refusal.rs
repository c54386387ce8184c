//! The error type of job calls, which carries the error code that Slurm would return.

use crate::error::{Error, Kind};
use crate::slurm::Code;

pub type Answer<T> = Result<T, Refusal>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub error: Error,
    /// Slurm's error code, or `None` if the cause lies outside Slurm.
    pub code: Option<Code>,
    /// The part of the request that is to blame, if that is known.
    pub source: String,
}

impl Refusal {
    pub fn new(kind: Kind, code: Code, why: impl Into<String>) -> Self {
        Self { error: kind.because(why), code: Some(code), source: String::new() }
    }

    pub fn bad_request(source: impl Into<String>, why: impl Into<String>) -> Self {
        Self::invalid(Code::BAD_REQUEST, source, why)
    }

    pub fn invalid(code: Code, source: impl Into<String>, why: impl Into<String>) -> Self {
        Self { source: source.into(), ..Self::new(Kind::Invalid, code, why) }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { error, code: None, source: String::new() }
    }
}
