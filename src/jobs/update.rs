//! Changes a job that is waiting or running.

use super::description::Choice;
use super::values::Amount;
use super::{Answer, Jobs, Refusal, Selector, Setting};
use crate::error::Kind;
use crate::slurm::{Code, JobChange};
use crate::words::clip;

const MAX_VALUE_BYTES: usize = 16 << 10;

impl Jobs {
    /// Returns a warning for each setting that is left out, with the part of the request that it is about.
    pub async fn update(
        &self,
        selector: Selector,
        settings: Vec<Setting>,
    ) -> Answer<Vec<(String, String)>> {
        let parts = self.find(selector).await?;
        parts.iter().try_for_each(|job| self.require_owner(job))?;
        let is_held = parts.iter().any(|job| job.is_pending() && job.priority == Amount::Is(0));
        let (mut changes, mut warnings) = (Vec::new(), Vec::new());
        for Setting { option, choice, source } in settings {
            let change = match &choice {
                Choice::Is(value) if value.contains('\0') || value.len() > MAX_VALUE_BYTES => {
                    let why = format!(
                        "a value holds a NUL, or is longer than {} KiB",
                        MAX_VALUE_BYTES >> 10
                    );
                    return Err(Refusal::bad_request(source, why));
                }
                Choice::Is(value) => JobChange::of_value(&option, value),
                _ => JobChange::of_switch(&option, choice == Choice::On),
            };
            match change {
                Some(JobChange::Release) if !is_held => {}
                Some(change) => changes.push(change),
                None => warnings.push((
                    source,
                    format!("`--{option}` is ignored: it cannot be changed after submission"),
                )),
            }
        }
        let user = if self.visitor.is_editor { "" } else { &self.visitor.user };
        let (slurm, job) = (self.slurm().await?, selector.to_string());
        let mut refusal = slurm.update_job(user, &job, &changes).await;
        // The hold comes before the other changes, and must not outlast their refusal.
        if matches!(refusal, Ok(Some(_))) && changes.contains(&JobChange::Hold) && !is_held {
            refusal = slurm.update_job(user, &job, &[JobChange::Release]).await.and(refusal);
        }
        self.queue.forget(parts.iter().map(|job| job.id));
        let Some((code, said)) = refusal? else { return Ok(warnings) };
        let kind = if code == Some(Code::DENIED) { Kind::Denied } else { Kind::Invalid };
        Err(Refusal::new(kind, code.unwrap_or(Code::BAD_REQUEST), clip(&said, 2000)))
    }
}
