//! Passing one request to the cluster's own slurmrestd.
//!
//! slurmrestd runs as the user for that one request, and authenticates to Slurm as any command does.
//! So it needs no key, listens on no socket, and leaves no daemon to look after.

use std::collections::BTreeSet;

use super::Slurm;
use super::batch::SCRIPT_FOLDER;
use super::client::COMMAND_LIMIT;
use super::paths::environment;
use crate::error::{Error, Kind, Result};
use crate::pb::agent::{Command, File, Outcome};
use crate::words::last_lines;

/// From this version on, a data parser is chosen apart from the routes.
const FIRST_WITH_PARSER: u8 = 40;
const NOT_FOUND: i32 = 127;

pub struct RestRequest {
    pub method: http::Method,
    /// Whether the route is known to change nothing.
    pub is_read: bool,
    /// Whether the route is under `slurmdb`, and not `slurm`.
    pub is_for_accounting: bool,
    /// 42 stands for v0.0.42.
    pub version: u8,
    /// What follows the version in the URL, with the query, as it was sent.
    pub route: String,
    pub headers: http::HeaderMap,
    pub body: String,
}

pub struct RestResponse {
    pub status: u16,
    pub content_type: Option<http::HeaderValue>,
    pub body: Vec<u8>,
}

/// Whom slurmrestd runs as. It refuses to run as root, and as the user of Slurm's daemons.
pub enum RestUser<'a> {
    Named(&'a str),
    Nobody,
    /// The node has only the daemons' uid, which a user namespace can show as another.
    OnlyOne,
}

impl RestRequest {
    fn version_name(&self) -> String {
        format!("v0.0.{}", self.version)
    }

    /// Loading only the plugins that the route needs takes a fraction of the time.
    fn options(&self) -> Vec<String> {
        let version = self.version_name();
        match (self.version >= FIRST_WITH_PARSER, self.is_for_accounting) {
            (true, true) => vec!["-sslurmdbd".into(), format!("-d{version}")],
            (true, false) => vec!["-sslurmctld".into(), format!("-d{version}")],
            (false, true) => vec![format!("-sdb{version}")],
            (false, false) => vec![format!("-s{version}")],
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        let Self { method, route, body, .. } = self;
        // Some clients send this with every request, and Slurm 22.05 takes a body only with `POST`.
        let body = if body == "{}" && method != http::Method::POST { "" } else { body };
        let (root, version) =
            (if self.is_for_accounting { "slurmdb" } else { "slurm" }, self.version_name());
        let mut bytes = Vec::from(format!("{method} /{root}/{version}/{route} HTTP/1.1\r\n"));
        for (name, value) in &self.headers {
            bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        bytes.extend(
            format!("Connection: Close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).bytes(),
        );
        bytes
    }
}

impl Slurm {
    pub async fn ask_slurmrestd(
        &self,
        user: RestUser<'_>,
        request: &RestRequest,
    ) -> Result<RestResponse> {
        let (user, disguise): (&str, &[&str]) = match user {
            RestUser::Named(name) => (name, &[]),
            RestUser::Nobody => {
                ("", &["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])
            }
            RestUser::OnlyOne => ("", &["unshare", "--map-user=65534", "--map-group=65534"]),
        };
        // The shell opens the file before the user changes, so nobody else need be able to read it.
        let path = format!("{SCRIPT_FOLDER}/{}/request", crate::ids::random());
        let words =
            ["sh", "-c", r#"exec "$@" <"$0""#, &path].into_iter().chain(disguise.iter().copied());
        let words = words
            .chain(["sh", "-c", include_str!("slurmrestd.sh"), "slurmrestd"])
            .map(String::from);
        let command = Command {
            user: user.into(),
            env: environment(),
            workdir: "/".into(),
            ..Command::new(words.chain(request.options()))
        };
        let file = File::bytes(&path, 0o400, &request.to_bytes());
        let outcome = self.0.run_with(command, vec![file], COMMAND_LIMIT).await?;
        parse(&outcome.stdout).ok_or_else(|| failure(request, &outcome))
    }
}

/// `None` unless this is a whole response.
fn parse(output: &[u8]) -> Option<RestResponse> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(output).ok()? else { return None };
    let header = |name: &str| {
        head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
    };
    let body = match header("content-length") {
        Some(size) => output[length..].get(..str::from_utf8(size).ok()?.parse().ok()?)?,
        None => &output[length..],
    };
    let content_type = header("content-type").and_then(|it| it.try_into().ok());
    Some(RestResponse { status: head.code?, content_type, body: body.into() })
}

fn failure(request: &RestRequest, outcome: &Outcome) -> Error {
    let (said, wanted) = (outcome.stderr_text(), request.version_name());
    let (errors, plugins) = said.split_once("Plugins:\n").unwrap_or((&said, ""));
    let versions = plugins
        .lines()
        .filter_map(|line| line.rsplit('/').next().filter(|it| it.starts_with("v0.0.")));
    let versions = Vec::from_iter(BTreeSet::from_iter(versions));
    if outcome.exit_code == NOT_FOUND {
        Kind::Precondition.because(
            "the cluster's image has no slurmrestd, which answers every route but those of jobs\n\
             hint: add the package `slurmrestd` to the image, or give the cluster the label `muster-slurm`",
        )
    } else if !versions.is_empty() && !versions.contains(&&*wanted) {
        Kind::NotFound.because(format!(
            "the cluster's slurmrestd has {}, and not {wanted}; only the routes of jobs are served in other versions, from v0.0.39 to v0.0.45",
            versions.join(", ")
        ))
    } else if outcome.timed_out {
        Kind::Unavailable.because("slurmrestd did not answer in time")
    } else {
        Kind::Internal
            .because(format!("slurmrestd gave no whole answer{}", last_lines("it said", errors)))
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn an_answer_that_was_cut_short_is_not_passed_on() {
        let whole =
            b"HTTP/1.1 404 NOT FOUND\r\nContent-Length: 2\r\nContent-Type: text/plain\r\n\r\nno";
        let response = parse(whole).unwrap();
        assert_eq!((response.status, &*response.body), (404, &b"no"[..]));
        assert!((0..whole.len()).all(|length| parse(&whole[..length]).is_none()));
    }
}
