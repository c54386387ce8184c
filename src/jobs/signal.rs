//! Cancels jobs and sends them signals.

use super::selector::Part;
use super::{Answer, Jobs, Refusal, Selector};
use crate::error::Kind;
use crate::slurm::Code;
use crate::words::quoted;

/// The signals' names in Linux's order, starting at signal 1.
#[rustfmt::skip]
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal(pub u8);

impl Signal {
    const KILL: Self = Self(9);

    /// Parses a number, or a name with or without `SIG`. An empty string means KILL.
    pub fn parse(text: &str) -> Result<Self, String> {
        let upper = text.to_uppercase();
        let named =
            NAMES.iter().position(|name| *name == upper.strip_prefix("SIG").unwrap_or(&upper));
        match (named, text.parse()) {
            _ if text.is_empty() => Ok(Self::KILL),
            (Some(index), _) => Ok(Self(index as u8 + 1)),
            (_, Ok(number @ 1..=64)) => Ok(Self(number)),
            _ => Err(format!("{} is not a signal, such as TERM, SIGUSR1 or 15", quoted(text))),
        }
    }

    /// The signal's name without `SIG`, or an empty string if it has none.
    pub fn name(self) -> &'static str {
        usize::from(self.0).checked_sub(1).and_then(|index| NAMES.get(index)).unwrap_or(&"")
    }
}

impl Jobs {
    /// Signals the selected jobs; KILL cancels them. Returns false if all had ended or were ending.
    pub async fn signal(&self, selector: Selector, signal: Signal) -> Answer<bool> {
        let mut parts = self.find(selector).await?;
        parts.iter().try_for_each(|job| self.require_owner(job))?;
        parts.retain(|job| !job.has_ended() && job.state != "COMPLETING");
        let Some(first) = parts.first() else { return Ok(false) };

        // Refuse these cases here, because scancel would either report nothing or retry for a
        // minute.
        let refuse = |code, why: &str| {
            Err(Refusal::new(Kind::Precondition, code, format!("job {selector} {why}")))
        };
        let is_one_component =
            first.het_id != 0 && (selector.id != first.het_id || selector.part != Part::All);
        if is_one_component && first.is_pending() {
            return refuse(
                Code::ONE_COMPONENT,
                "is a component, and until it starts only the whole can be cancelled",
            );
        }
        if signal != Signal::KILL
            && parts.iter().all(|job| job.is_pending() || job.state == "CONFIGURING")
        {
            return refuse(Code::NOT_NOW, "has not started, so it can only be cancelled");
        }
        // Signal as the job's owner where possible, since accounting records who cancelled a job.
        let user = if first.user == self.visitor.user { &first.user } else { "" };
        let number = (signal != Signal::KILL).then_some(signal.0);
        self.slurm().await?.signal(user, &selector.to_string(), number).await?;
        Ok(true)
    }
}
