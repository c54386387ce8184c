//! The envelope of every Slurm REST reply: its `meta`, `errors` and `warnings`.

use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::Version::{self, V39, V40, V41, V42, V45};
use super::number::Number;
use super::view::{self, JobInfo};
use crate::error::Kind;
use crate::jobs::values::Amount;
use crate::jobs::{Job, Receipt, Refusal};
use crate::slurm::Code;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub description: String,
    pub source: String,
}

#[derive(Debug, Default)]
pub struct Meta {
    /// The caller's address.
    pub source: String,
    pub user: String,
    pub cluster: String,
    /// The release of Slurm that the cluster runs.
    pub release: String,
}

#[derive(Serialize)]
pub struct Envelope {
    #[serde(skip)]
    version: Version,
    #[serde(skip)]
    pub status: u16,
    meta: Value,
    errors: Vec<Value>,
    pub warnings: Vec<Warning>,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jobs: Option<Vec<JobInfo>>,
}

impl Envelope {
    pub fn new(version: Version) -> Self {
        let (meta, rest) = Default::default();
        Self {
            version,
            status: 200,
            meta,
            errors: Vec::new(),
            warnings: Vec::new(),
            rest,
            jobs: None,
        }
    }

    pub fn warn(&mut self, source: impl Into<String>, description: impl Into<String>) {
        self.warnings.push(Warning { description: description.into(), source: source.into() });
    }

    /// Adds an error and sets the HTTP status. slurmrestd answers nearly every refusal with 500,
    /// and clients expect that.
    pub fn refuse(&mut self, refusal: Refusal) {
        let (status, code) = match (refusal.code, refusal.error.kind) {
            (Some(code @ Code::UNKNOWN_JOB), _) => (404, code),
            (Some(code @ Code::BAD_REQUEST), _) => (422, code),
            (Some(code), _) => (500, code),
            (None, Kind::Unauthenticated) => (401, Code::AUTHENTICATION),
            (None, Kind::Denied) => (403, Code::DENIED),
            (None, Kind::NotFound) => (404, Code::BAD_REQUEST),
            (None, Kind::Invalid) => (422, Code::BAD_REQUEST),
            (None, Kind::Unavailable) => (503, Code::UNREACHABLE),
            (None, _) => (500, Code::INTERNAL),
        };
        let source = if refusal.source.is_empty() { "muster" } else { &refusal.source };
        self.status = status;
        self.errors.push(json!({
            "description": refusal.error.message, "error_number": code.number, "error": code.text, "source": source,
        }));
    }

    pub fn list(&mut self, jobs: Vec<Arc<Job>>, change_time: i64) {
        if jobs.is_empty() {
            self.warn("jobs", "Zero jobs to dump");
        }
        if self.version >= V40 {
            let [backfill, update] = [Amount::Unset, Amount::Is(change_time)].map(Number::from);
            self.add(json!({"last_backfill": backfill, "last_update": update}));
        }
        self.jobs = Some(jobs.into_iter().map(|job| JobInfo(job, self.version)).collect());
    }

    pub fn list_states(&mut self, jobs: &[Arc<Job>]) {
        self.rest.insert("jobs".into(), jobs.iter().map(|job| view::state(job)).collect());
    }

    /// `results` lists only the parts of a job that could not be changed.
    pub fn updated(&mut self, warnings: Vec<(String, String)>) {
        warnings.into_iter().for_each(|(source, description)| self.warn(source, description));
        self.add(json!({"results": []}));
        if (V40..=V41).contains(&self.version) {
            self.add(json!({"job_id": "", "step_id": "", "job_submit_user_msg": ""}));
        }
    }

    pub fn submitted(&mut self, receipt: Receipt) {
        let Receipt { id, is_held, warnings, notes } = receipt;
        warnings.into_iter().for_each(|(source, description)| self.warn(source, description));
        let code = if is_held { Code::HELD } else { Code { number: 0, text: "No error" } };
        if is_held {
            self.warn("slurm_submit_batch_job()", code.text);
        }
        let mut result =
            json!({"job_id": id, "step_id": "batch", "job_submit_user_msg": notes.join("\n")});
        self.add(result.clone());
        if self.version <= V41 {
            (result["error_code"], result["error"]) = (code.number.into(), code.text.into());
            self.add(json!({"result": result}));
        }
    }

    pub fn signalled(&mut self, was_live: bool) {
        if !was_live {
            self.warn("job_id", "the job has ended already, or is ending");
        }
        // `status` lists only the jobs that could not be signalled.
        if self.version >= V42 {
            self.add(json!({"status": []}));
        }
    }

    pub fn pinged(&mut self, hostname: &str, is_up: bool, latency_micros: u64) {
        let mut ping = json!({"hostname": hostname, "latency": latency_micros});
        if self.version < V45 {
            (ping["pinged"], ping["mode"]) =
                (if is_up { "UP" } else { "DOWN" }.into(), "primary".into());
        } else {
            ping["status"] = if is_up { "No error" } else { Code::UNREACHABLE.text }.into();
        }
        if self.version >= V42 {
            (ping["responding"], ping["primary"]) = (is_up.into(), true.into());
        }
        self.add(json!({"pings": [ping]}));
    }

    fn add(&mut self, fields: Value) {
        self.rest.extend(fields.as_object().cloned().unwrap_or_default());
    }

    pub fn finish(mut self, meta: Meta) -> Vec<u8> {
        let Meta { source, user, cluster, release } = meta;
        let name = self.version.name();
        let mut parts = release.split(['.', '-']).map(|part| part.parse::<u32>().unwrap_or(0));
        let [major, minor, micro] = [(); 3].map(|()| parts.next().unwrap_or(0));
        self.meta = match self.version {
            V39 => json!({
                "plugin": {"type": format!("openapi/{name}"), "name": format!("Slurm OpenAPI {name}"), "data_parser": name},
                "client": {"source": source},
                "Slurm": {"version": {"major": major, "micro": micro, "minor": minor}, "release": release},
            }),
            _ => json!({
                "plugin": {"type": "openapi/slurmctld", "name": "Slurm OpenAPI slurmctld", "data_parser": format!("data_parser/{name}")},
                "client": {"source": source, "user": user},
                "command": [],
                "slurm": {
                    "version": {"major": major.to_string(), "micro": micro.to_string(), "minor": format!("{minor:02}")},
                    "release": release,
                    "cluster": cluster,
                },
            }),
        };
        serde_json::to_vec(&self).expect("a reply is plain data")
    }
}
