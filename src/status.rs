//! Converts between [`Error`] and gRPC statuses.

use tonic::{Code, Status};
use tonic_types::pb::{BadRequest, bad_request::FieldViolation};

use crate::error::{Error, Kind};
use crate::words::clip_bytes;

/// Size limits for a status, since clients refuse more than 8 KiB of metadata. Escaping can triple
/// the message, and the details, which repeat it, grow by a third when encoded.
const LONE_MESSAGE_BYTES: usize = 2400;
const MESSAGE_BYTES: usize = 600;
const DETAILS_BYTES: usize = 3600;

const CODES: [(Kind, Code); 14] = [
    (Kind::Invalid, Code::InvalidArgument),
    (Kind::NotFound, Code::NotFound),
    (Kind::AlreadyExists, Code::AlreadyExists),
    (Kind::Unauthenticated, Code::Unauthenticated),
    (Kind::Denied, Code::PermissionDenied),
    (Kind::Precondition, Code::FailedPrecondition),
    (Kind::Exhausted, Code::ResourceExhausted),
    (Kind::Aborted, Code::Aborted),
    (Kind::OutOfRange, Code::OutOfRange),
    (Kind::Cancelled, Code::Cancelled),
    (Kind::Deadline, Code::DeadlineExceeded),
    (Kind::Unavailable, Code::Unavailable),
    (Kind::Damaged, Code::DataLoss),
    (Kind::Internal, Code::Internal),
];

/// Converts an error to the status that is embedded in messages, which needs no truncation.
impl From<&Error> for tonic_types::Status {
    fn from(error: &Error) -> Self {
        let code =
            CODES.iter().find(|pair| pair.0 == error.kind).map_or(Code::Unknown, |pair| pair.1);
        let violation = |violation: &crate::error::Violation| FieldViolation {
            field: violation.field.clone(),
            description: violation.description.clone(),
            ..FieldViolation::default()
        };
        let request =
            BadRequest { field_violations: error.violations.iter().map(violation).collect() };
        let detail = prost_types::Any {
            type_url: "type.googleapis.com/google.rpc.BadRequest".into(),
            value: prost::Message::encode_to_vec(&request),
        };
        let details = if error.violations.is_empty() { Vec::new() } else { vec![detail] };
        Self { code: code as i32, message: error.message.clone(), details }
    }
}

impl From<Error> for Status {
    fn from(mut error: Error) -> Self {
        let room = if error.violations.is_empty() { LONE_MESSAGE_BYTES } else { MESSAGE_BYTES };
        error.message = clip_bytes(&error.message, room);
        let mut used = 0;
        error.violations.retain(|violation| {
            used += violation.field.len() + violation.description.len() + 8;
            used <= DETAILS_BYTES
        });
        let full = tonic_types::Status::from(&error);
        if full.details.is_empty() {
            return Self::new(full.code.into(), error.message);
        }
        Self::with_details(
            full.code.into(),
            error.message,
            prost::Message::encode_to_vec(&full).into(),
        )
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // A status with a source came from the transport, and not from the peer.
        if let Some(source) = std::error::Error::source(&status) {
            let root = std::iter::successors(Some(source), |error| error.source()).last();
            return Kind::Unavailable.because(root.unwrap_or(source).to_string());
        }
        let kind = CODES.iter().find(|pair| pair.1 == status.code()).map(|pair| pair.0);
        kind.unwrap_or(Kind::Internal).because(status.message())
    }
}
