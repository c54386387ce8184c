//! The error type that modules share. Its kind tells the caller what to do next, and it can be
//! stored.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Violations beyond this many are counted but not listed.
const MAX_VIOLATIONS: usize = 100;
const MAX_VIOLATION_CHARS: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Invalid,
    NotFound,
    AlreadyExists,
    Unauthenticated,
    Denied,
    /// Something must be put right before the same request can work.
    Precondition,
    /// A capacity, quota or rate limit is used up.
    Exhausted,
    /// Another operation or epoch holder got there first.
    Aborted,
    /// A resume token is from a part of the event log that is gone. This kind is never stored.
    OutOfRange,
    Cancelled,
    Deadline,
    /// A transient fault: trying again may work.
    Unavailable,
    /// A stored record cannot be read.
    Damaged,
    Internal,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub violations: Vec<Violation>,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error { kind: self, message: message.into(), violations: Vec::new() }
    }
}

impl Error {
    /// An `Invalid` error for one field of a request.
    pub fn invalid(field: impl Into<String>, description: impl Into<String>) -> Self {
        let mut violations = Violations::default();
        violations.add(field, description);
        violations.into_error()
    }

    /// Puts `what` in front of the message.
    pub fn within(mut self, what: impl Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    pub fn is_transient(&self) -> bool {
        self.kind == Kind::Unavailable
    }
}

/// Converts an I/O error to an [`Error`] that says what was being attempted.
pub trait IoContext<T> {
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        use std::io::ErrorKind as Io;
        self.map_err(|error| {
            let error = error.into();
            let kind = match error.kind() {
                Io::StorageFull | Io::QuotaExceeded => Kind::Exhausted,
                Io::NotFound | Io::PermissionDenied | Io::ReadOnlyFilesystem => Kind::Precondition,
                _ => Kind::Unavailable,
            };
            kind.because(format!("cannot {what}: {error}"))
        })
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Kind::Internal.because(error.to_string())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub field: String,
    pub description: String,
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.description)
    }
}

/// Collects everything that is wrong with a request, so that one answer can list it all.
#[derive(Debug, Default)]
pub struct Violations {
    listed: Vec<Violation>,
    count: usize,
}

impl Violations {
    pub fn add(&mut self, field: impl Into<String>, description: impl Into<String>) {
        self.count += 1;
        if self.listed.len() < MAX_VIOLATIONS {
            let clip = |text: String| crate::words::clip(&text, MAX_VIOLATION_CHARS);
            self.listed.push(Violation {
                field: clip(field.into()),
                description: clip(description.into()),
            });
        }
    }

    /// Returns the value of `outcome`, or records its error as a violation of `field`.
    pub fn check<T>(&mut self, field: impl Into<String>, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|description| self.add(field, description)).ok()
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn finish(self) -> Result<()> {
        if self.is_empty() { Ok(()) } else { Err(self.into_error()) }
    }

    pub fn into_error(self) -> Error {
        let message = match self.listed.as_slice() {
            [only] => only.to_string(),
            listed => {
                let lines: String = listed.iter().map(|one| format!("\n  {one}")).collect();
                let more = match self.count - listed.len() {
                    0 => String::new(),
                    more => format!("\n  and {more} more"),
                };
                format!("{} problems:{lines}{more}", self.count)
            }
        };
        Error { kind: Kind::Invalid, message, violations: self.listed }
    }
}
