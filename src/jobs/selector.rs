//! How a request names a job: `12`, `12_3` or `12+1`.

use std::fmt::{self, Display};
use std::sync::Arc;

use super::{Job, Refusal};
use crate::error::Kind;
use crate::slurm::Code;
use crate::words::quoted;

const HIGHEST_ID: u32 = (1 << 26) - 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Selector {
    pub id: u32,
    pub part: Part,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Part {
    All,
    Task(u32),
    Component(u32),
}

impl Selector {
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let refuse = |code| {
            let why = format!("{} is not a job's id, such as 12, 12_3 or 12+1", quoted(text));
            Refusal::new(Kind::Invalid, code, why)
        };
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
        let number = |text: &str| match text.parse() {
            _ if text.strip_prefix('-').is_some_and(is_digits) => Err(refuse(Code::NEGATIVE_ID)),
            _ if !is_digits(text) => Err(refuse(Code::ZERO_ID)),
            Ok(number) if number <= HIGHEST_ID => Ok(number),
            _ => Err(refuse(Code::LARGE_ID)),
        };
        let (id, part) = match (text.split_once('_'), text.split_once('+')) {
            (Some((id, task)), _) => (id, Part::Task(number(task)?)),
            (_, Some((id, offset))) => (id, Part::Component(number(offset)?)),
            _ => (text, Part::All),
        };
        match number(id)? {
            0 => Err(refuse(Code::ZERO_ID)),
            id => Ok(Self { id, part }),
        }
    }

    /// Returns the job if this selector matches it. A pending array task that shares a record with
    /// others gets a record of its own.
    pub fn pick(self, job: Arc<Job>) -> Option<Arc<Job>> {
        let is_meant = match self.part {
            Part::All => job.id == self.id || job.leader() == self.id,
            Part::Component(offset) => (job.het_id, job.het_offset) == (self.id, offset),
            Part::Task(task) if job.array_id == self.id && job.array_task.is_none() => {
                return contains_task(&job.waiting_tasks, task).then(|| Arc::new(job.task(task)));
            }
            Part::Task(task) => (job.array_id, job.array_task) == (self.id, Some(task)),
        };
        is_meant.then_some(job)
    }
}

/// Whether a list such as `1,4-9:2` has this task.
fn contains_task(tasks: &str, task: u32) -> bool {
    let in_run = |run: &str| {
        let (range, step) = run.split_once(':').unwrap_or((run, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let past = task.checked_sub(first.parse().ok()?)?;
        Some(task <= last.parse().ok()? && past.checked_rem(step.parse().ok()?)? == 0)
    };
    tasks.split(',').any(|run| in_run(run) == Some(true))
}

impl Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            Part::All => write!(f, "{}", self.id),
            Part::Task(task) => write!(f, "{}_{task}", self.id),
            Part::Component(offset) => write!(f, "{}+{offset}", self.id),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn what_is_accepted_reaches_slurm_as_digits_and_means_the_same(text in "[-+_0-9a é]{0,10}|[1-9][0-9]{0,6}([_+][0-9]{1,3})?") {
            if let Ok(selector) = Selector::parse(&text) {
                prop_assert!(text.starts_with(|c: char| c.is_ascii_digit()));
                prop_assert_eq!(Selector::parse(&selector.to_string()), Ok(selector));
            }
        }

        #[test]
        fn a_range_holds_what_counting_gives(first in 0..9u32, last in 0..30u32, step in 1..5usize, task in 0..40u32) {
            let counted = (first..=last).step_by(step).chain([35]).any(|it| it == task);
            prop_assert_eq!(contains_task(&format!("{first}-{last}:{step},35"), task), counted);
        }
    }
}
