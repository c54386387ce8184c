//! The routes of Slurm's REST API that Muster answers from its own model of jobs.

use std::time::Instant;

use http::Uri;
use serde_json::Value;

use super::route::JobCall;
use crate::error::Kind;
use crate::jobs::rest::{self, Envelope, Version};
use crate::jobs::{Answer, Jobs, Refusal, Selector, Signal};
use crate::words::quoted;

/// The most jobs that `jobs/state` may name.
const MAX_IDS: usize = 1000;

/// If the call changes a job, this returns the kind of its event and the job's id.
pub async fn answer(
    jobs: &Jobs,
    version: Version,
    call: &JobCall,
    uri: &Uri,
    body: &Value,
    envelope: &mut Envelope,
) -> Answer<Option<(&'static str, String)>> {
    let values = |name: &'static str| {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        pairs.filter(move |(key, _)| key == name).map(|(_, value)| value.into_owned())
    };
    let query = |name| values(name).next().unwrap_or_default();
    match call {
        JobCall::Ping => {
            let (started, (hostname, is_up)) = (Instant::now(), jobs.ping().await);
            envelope.pinged(&hostname, is_up, started.elapsed().as_micros() as u64);
        }
        JobCall::List => {
            let since = parse_time(&query("update_time"))?;
            let mut current = jobs.current().await?;
            if current.change_time < since {
                envelope.warn("update_time", format!("No job changes since update_time={since}"));
                current.jobs.clear();
            }
            envelope.list(current.jobs, current.change_time);
        }
        JobCall::ListStates => {
            let selectors = parse_ids(&Vec::from_iter(values("job_id")).join(","))?;
            envelope.list_states(&match selectors.is_empty() {
                true => jobs.current().await?.jobs,
                false => jobs.find_each(&selectors).await?,
            });
        }
        JobCall::Submit => {
            let description = rest::read(body, version, &mut envelope.warnings)?;
            let receipt = jobs.submit(description, "").await?;
            let id = receipt.id.to_string();
            envelope.submitted(receipt);
            return Ok(Some(("submit_job", id)));
        }
        JobCall::Get(id) => {
            let (id, step) = id.split_once('.').unwrap_or((id, ""));
            if !step.is_empty() {
                envelope.warn("job_id", "steps are not shown, so this is the whole job");
            }
            envelope.list(jobs.find(Selector::parse(id)?).await?, chrono::Utc::now().timestamp());
        }
        JobCall::Update(id) => {
            let settings = rest::read_update(body, version, &mut envelope.warnings)?;
            envelope.updated(jobs.update(Selector::parse(id)?, settings).await?);
            return Ok(Some(("update_job", id.clone())));
        }
        JobCall::Signal(id) => {
            let signal = Signal::parse(&query("signal"))
                .map_err(|why| Refusal::bad_request("signal", why))?;
            envelope.signalled(jobs.signal(Selector::parse(id)?, signal).await?);
            return Ok(Some(("cancel_job", id.clone())));
        }
    }
    Ok(None)
}

fn parse_ids(list: &str) -> Answer<Vec<Selector>> {
    // Query decoding turns the `+` of a component's id into a space.
    let ids = list.split(',').map(str::trim).filter(|id| !id.is_empty());
    match ids.map(|id| Selector::parse(&id.replace(' ', "+"))).collect::<Answer<Vec<_>>>()? {
        ids if ids.len() > MAX_IDS => {
            Err(Kind::Invalid.because(format!("`job_id` may name at most {MAX_IDS} jobs")).into())
        }
        ids => Ok(ids),
    }
}

/// Parses seconds since 1970, perhaps with a fraction, or a date and time in RFC 3339.
fn parse_time(text: &str) -> Answer<i64> {
    let seconds = text.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| it as i64);
    // Query decoding turns an unescaped `+` into a space, so turn it back.
    let dated = || {
        chrono::DateTime::parse_from_rfc3339(&text.replace(' ', "+")).ok().map(|it| it.timestamp())
    };
    seconds.or_else(dated).or(text.is_empty().then_some(0)).ok_or_else(|| {
        let why = format!(
            "`update_time` must be seconds since 1970 or like 2026-01-02T15:04:05Z, not {}",
            quoted(text)
        );
        Refusal::bad_request("update_time", why)
    })
}
