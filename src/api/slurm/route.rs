//! What a request under a cluster's URL asks for.

use http::{Method, StatusCode};

use crate::cluster::ClusterName;
use crate::jobs::rest::Version;

/// An error found before a route is reached. slurmrestd sends these as plain text, without an
/// envelope.
pub type PlainError = (StatusCode, String);

/// How many segments of a path, with the empty first one, make a cluster's URL.
const CLUSTER_SEGMENTS: usize = 8;

pub enum Route {
    OpenApi,
    Jobs(Version, JobCall),
    Slurmrestd(Passage),
}

pub enum JobCall {
    Ping,
    List,
    ListStates,
    Submit,
    Get(String),
    Update(String),
    Signal(String),
}

/// A route that the cluster's own slurmrestd answers.
pub struct Passage {
    pub is_for_accounting: bool,
    pub version: u8,
    /// The rest of the path, as it was sent.
    pub path: String,
    /// Whether it is known to change nothing. Slurm reconfigures and requeues on a `GET`.
    pub is_read: bool,
}

/// The cluster and the rest of the path, if this is a path of Slurm's REST API.
pub fn split(path: &str) -> Option<(Result<ClusterName, String>, Vec<&str>)> {
    let segments = Vec::from_iter(path.trim_end_matches('/').split('/'));
    let (base, rest) = segments.split_at_checked(CLUSTER_SEGMENTS)?;
    ["slurm", "slurmdb", "openapi", "openapi.json"]
        .contains(rest.first()?)
        .then(|| (ClusterName::parse(&base[2..].join("/")), rest.into()))
}

impl Route {
    pub fn find(method: &Method, path: &[&str]) -> Result<Self, PlainError> {
        let (is_for_accounting, version, rest) = match path {
            [root @ ("slurm" | "slurmdb"), version, rest @ ..] => {
                (*root == "slurmdb", *version, rest)
            }
            ["slurm" | "slurmdb"] => return Err(no_such(StatusCode::NOT_FOUND, "route")),
            _ => return Ok(Self::OpenApi),
        };
        let decoded =
            rest.iter().map(|it| percent_encoding::percent_decode_str(it).decode_utf8_lossy());
        let decoded = Vec::from_iter(decoded);
        let segments = Vec::from_iter(decoded.iter().map(|it| &**it));
        if let Some(known) =
            Version::ALL.into_iter().find(|it| it.name() == version && !is_for_accounting)
            && let Some(call) = JobCall::find(method, &segments)?
        {
            return Ok(Self::Jobs(known, call));
        }
        let number = version.strip_prefix("v0.0.").and_then(|it| it.parse().ok());
        let version = number.ok_or_else(|| no_such(StatusCode::NOT_FOUND, "version"))?;
        // slurmrestd must see the same route as the check of the caller's role.
        if segments.iter().any(|it| ["", ".", ".."].contains(it) || it.contains(['/', '\0'])) {
            return Err(no_such(StatusCode::NOT_FOUND, "route"));
        }
        let is_known_read = matches!(
            segments[..],
            ["diag"
                | "jobs"
                | "licenses"
                | "nodes"
                | "partitions"
                | "ping"
                | "reservations"
                | "shares"]
                | ["job" | "node" | "partition" | "reservation" | "resources", _]
        );
        let is_read = method == Method::GET && (is_for_accounting || is_known_read);
        Ok(Self::Slurmrestd(Passage { is_for_accounting, version, path: rest.join("/"), is_read }))
    }

    /// The call's name in the table of roles, and in metrics.
    pub fn name(&self) -> &'static str {
        match self {
            Self::OpenApi => "GetOpenApi",
            Self::Jobs(_, JobCall::Ping) => "Ping",
            Self::Jobs(_, JobCall::List) => "ListJobs",
            Self::Jobs(_, JobCall::ListStates) => "ListJobStates",
            Self::Jobs(_, JobCall::Submit) => "SubmitJob",
            Self::Jobs(_, JobCall::Get(_)) => "GetJob",
            Self::Jobs(_, JobCall::Update(_)) => "UpdateJob",
            Self::Jobs(_, JobCall::Signal(_)) => "CancelJob",
            Self::Slurmrestd(Passage { is_read: true, .. }) => "Read",
            Self::Slurmrestd(_) => "Change",
        }
    }

    pub fn is_read(&self) -> bool {
        match self {
            Self::Jobs(_, JobCall::Submit | JobCall::Update(_) | JobCall::Signal(_)) => false,
            Self::Slurmrestd(passage) => passage.is_read,
            _ => true,
        }
    }
}

impl JobCall {
    /// `None` if the route is slurmrestd's.
    fn find(method: &Method, route: &[&str]) -> Result<Option<Self>, PlainError> {
        Ok(Some(match (method.as_str(), route) {
            ("GET", ["ping"]) => Self::Ping,
            ("GET", ["jobs"]) => Self::List,
            ("GET", ["jobs", "state"]) => Self::ListStates,
            ("POST", ["job", "submit"]) => Self::Submit,
            ("DELETE", ["jobs"]) | ("POST", ["job", "allocate"]) => return Ok(None),
            ("GET", ["job", id]) if *id != "submit" => Self::Get((*id).into()),
            ("POST", ["job", id]) => Self::Update((*id).into()),
            ("DELETE", ["job", id]) if *id != "submit" => Self::Signal((*id).into()),
            (_, ["ping" | "jobs"] | ["jobs", "state"] | ["job", _]) => {
                return Err(no_such(StatusCode::METHOD_NOT_ALLOWED, "method here"));
            }
            _ => return Ok(None),
        }))
    }
}

fn no_such(status: StatusCode, what: &str) -> PlainError {
    (
        status,
        format!("There is no such {what}; `openapi`, beside `slurm`, lists the routes of jobs"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_routes_that_change_nothing_are_reads() {
        let is_read = |path: &str| {
            Route::find(&Method::GET, &Vec::from_iter(path.split('/'))).is_ok_and(|it| it.is_read())
        };
        for path in [
            "slurm/v0.0.42/nodes",
            "slurm/v0.0.38/job/7",
            "slurm/v0.0.45/node/n-0",
            "slurmdb/v0.0.40/qos",
        ] {
            assert!(is_read(path), "{path}");
        }
        for route in [
            "reconfigure",
            "%72econfigure",
            "job/7/requeue",
            "job/7%2Frequeue",
            "node/..",
            "nodes/../reconfigure",
            "new-route",
        ] {
            assert!(!is_read(&format!("slurm/v0.0.38/{route}")), "{route}");
        }
        assert!(!is_read("slurmdb/v0.0.45/../../slurm/v0.0.45/reconfigure"));
    }
}
