//! Following an operation: live lines on a terminal, and plain lines in a pipe.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::client::Client;
use super::outage::Outage;
use super::output::{enum_label, id, note};
use crate::error::Error;
use crate::pb::muster::step::State;
use crate::pb::muster::{OperationDetail, Step, WatchOperationRequest};

/// Operations outlive the server, so a watcher waits this long for it to come back.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);

/// Shows the operation until it ends, and fails if it does.
pub async fn follow(client: &Client, name: &str) -> Result<OperationDetail> {
    let display = RefCell::new(Display::new());
    let ended = tokio::select! {
        ended = watch(client, name, &display) => ended,
        _ = tokio::signal::ctrl_c() => Err(anyhow!(
            "stopped watching; the operation goes on\nhint: `muster operation watch {0}`, or `muster operation cancel {0}`", id(name)
        )),
    };
    drop(display);
    let detail = ended?;
    match &detail.error {
        Some(error) => bail!("{}", error.message),
        None => Ok(detail),
    }
}

async fn watch(client: &Client, name: &str, display: &RefCell<Display>) -> Result<OperationDetail> {
    let outage = Outage::with_timeout(OUTAGE_TIMEOUT);
    let attempt = || async {
        let request = WatchOperationRequest { name: name.into() };
        let mut changes = client.operation_details().watch_operation(request).await?.into_inner();
        while let Some(detail) = changes.message().await? {
            outage.end();
            display.borrow_mut().show(&detail);
            if detail.end_time.is_some() {
                return Ok(detail);
            }
        }
        Err(tonic::Status::unavailable("the server stopped"))
    };
    match outage.retry(attempt).await.map_err(Error::from) {
        Err(error) if error.is_transient() => bail!(
            "the server is gone ({error})\nhint: when it is back, `muster operation watch {}`",
            id(name)
        ),
        ended => Ok(ended?),
    }
}

/// Formats the time from `start` to `end`, or to now if `end` is `None`.
pub fn duration(
    start: Option<prost_types::Timestamp>,
    end: Option<prost_types::Timestamp>,
) -> String {
    let Some(start) = start.and_then(crate::pb::time) else { return String::new() };
    let end = end.and_then(crate::pb::time).unwrap_or_else(chrono::Utc::now);
    format!("{:.2}s", (end - start).as_seconds_f64().max(0.0))
}

/// The step's state in words. A step that failed says so even after it has been undone.
pub fn state_of(step: &Step) -> String {
    match (step.state(), &step.error) {
        (State::Undone, Some(_)) => "failed, undone".into(),
        (state, _) => enum_label(state.as_str_name()),
    }
}

enum Display {
    Live(MultiProgress, Vec<ProgressBar>),
    /// The last line printed for each step.
    Plain(HashMap<String, String>),
}

impl Display {
    fn new() -> Self {
        let is_dumb = std::env::var_os("TERM").is_none_or(|term| term == "dumb");
        if std::io::stderr().is_terminal() && !is_dumb {
            Self::Live(MultiProgress::new(), Vec::new())
        } else {
            Self::Plain(HashMap::new())
        }
    }

    fn show(&mut self, detail: &OperationDetail) {
        let width = detail.steps.iter().map(|step| step.id.len()).max().unwrap_or(0);
        for (index, step) in detail.steps.iter().enumerate() {
            let time = if step.end_time.is_some() {
                duration(step.start_time, step.end_time)
            } else {
                String::new()
            };
            let message = step.message.lines().next().unwrap_or_default();
            match self {
                Self::Plain(_) if step.state() == State::Waiting => {}
                Self::Plain(printed) => {
                    let line =
                        format!("{:width$}  {:8} {time:>6}  {message}", step.id, state_of(step));
                    if printed.insert(step.id.clone(), line.clone()).as_ref() != Some(&line) {
                        note(line.trim_end());
                    }
                }
                Self::Live(screen, bars) => {
                    if bars.len() == index {
                        bars.push(screen.add(ProgressBar::new_spinner()));
                        bars[index].enable_steady_tick(Duration::from_millis(80));
                    }
                    bars[index].set_style(style(step));
                    bars[index].set_prefix(format!("{:width$}", step.id));
                    bars[index].set_message(match step.state() {
                        State::Waiting | State::Running | State::Done => message.to_owned(),
                        _ => format!("{} {message}", state_of(step)),
                    });
                }
            }
        }
    }
}

fn style(step: &Step) -> ProgressStyle {
    let (colour, frames): (_, &[&str]) = match step.state() {
        State::Running | State::Undoing => ("cyan", &["⠋", "⠙", "⠸", "⠴", "⠦", "⠇", " "]),
        _ if step.error.is_some() || step.undo_error.is_some() => ("red", &["✗", "✗"]),
        State::Done => ("green", &["✓", "✓"]),
        State::Undone => ("yellow", &["↶", "↶"]),
        _ => ("dim", &["·", "·"]),
    };
    let (start, end) = (step.start_time, step.end_time);
    let time = move |_: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        let _ = out.write_str(&duration(start, end));
    };
    let template = format!("{{spinner:.{colour}}} {{prefix}} {{time:>7}}  {{wide_msg:.dim}}");
    let style = ProgressStyle::with_template(&template)
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    style.tick_strings(frames).with_key("time", time)
}

impl Drop for Display {
    fn drop(&mut self) {
        if let Self::Live(_, bars) = self {
            bars.iter().for_each(ProgressBar::abandon);
            note("");
        }
    }
}
