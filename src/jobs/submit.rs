//! Submitting a job.

use super::description::{Choice, Description, Setting};
use super::request_ids::{self, ClaimOutcome};
use super::{Answer, Job, Jobs, Refusal, directives, losses};
use crate::cluster::names::digest;
use crate::cluster::user::User;
use crate::error::{Error, Kind};
use crate::ids;
use crate::slurm::{Batch, Code, Slurm, Verdict, first_release_with, script_path};
use crate::store::users;
use crate::words::quoted;

/// They would keep `sbatch` from reaching this cluster, or from returning the job's id.
const DROPPED_VARIABLES: [&str; 5] =
    ["SBATCH_CLUSTERS", "SBATCH_WAIT", "SLURM_CLUSTERS", "SLURM_CONF", "SLURM_JWT"];

#[derive(Debug, Default)]
pub struct Receipt {
    pub id: u32,
    pub is_held: bool,
    /// The part of the request that each is about, if that is known, and the words.
    pub warnings: Vec<(String, String)>,
    /// What Slurm and its plugins had to say.
    pub notes: Vec<String>,
}

impl Jobs {
    /// The request id becomes part of the job's command. So Slurm's own record says whether it was
    /// submitted, whenever a server died.
    pub async fn submit(&self, description: Description, request_id: &str) -> Answer<Receipt> {
        description.check()?;
        if request_id.is_empty() {
            return self.submit_as(description, &digest(ids::random())).await;
        }
        let (jobs, key) = (self.clone(), digest(format!("{}/{request_id}", self.visitor.user)));
        // In a task of its own, so that a caller who hangs up does not give up the lock early.
        let once = tokio::spawn(async move {
            let _guard = jobs.queue.submissions.lock(&key).await;
            match request_ids::claim(&jobs, &key, description.digest()).await? {
                // The server that submitted it may have died before it had stored it.
                ClaimOutcome::Answered(id) => {
                    let warnings = Vec::from_iter(jobs.acknowledge(id, &description, &key).await);
                    Ok(Receipt { id, warnings, ..Receipt::default() })
                }
                ClaimOutcome::Ours(claim) => claim.during(jobs.submit_as(description, &key)).await,
            }
        });
        once.await.map_err(Error::from)?
    }

    /// Stores the job, so that it cannot vanish in a crash of slurmctld. It has been submitted, so
    /// a failure here is only a warning.
    async fn acknowledge(
        &self,
        id: u32,
        description: &Description,
        key: &str,
    ) -> Option<(String, String)> {
        let named = description.settings().find_map(|it| match &it.choice {
            Choice::Is(name) if it.option == "job-name" => Some(name),
            _ => None,
        });
        let job = Job {
            id,
            name: crate::words::clip(named.unwrap_or(&description.script_name), 256),
            user: self.visitor.user.clone(),
            state: "PENDING".into(),
            submit_time: chrono::Utc::now().timestamp(),
            is_batch: true,
            stdout: "slurm-%j.out".into(),
            command: script_path(key, description.file_name()),
            ..Job::default()
        };
        let error = losses::acknowledge(&self.cluster, &job).await.err()?;
        tracing::warn!(cluster = %self.cluster.name, id, %error, "a submitted job was not stored");
        let warning = "Muster could not store the job, so a crash of slurmctld in the next seconds would lose it";
        Some((String::new(), warning.into()))
    }

    async fn submit_as(&self, mut description: Description, key: &str) -> Answer<Receipt> {
        let mut warnings = self.prepare(&mut description).await?;
        self.enrol().await;
        let options = |settings: &Vec<Setting>| settings.iter().filter_map(Setting::word).collect();
        let batch = Batch {
            user: &self.visitor.user,
            key,
            script_name: description.file_name(),
            script: &directives::overrule_bytes(
                &description.script,
                &description.components,
                !description.environment.is_empty(),
            ),
            arguments: &description.arguments,
            environment: &description.environment,
            workdir: description.settings().find_map(|it| match &it.choice {
                Choice::Is(path) if it.option == "chdir" && path.starts_with('/') => Some(&**path),
                _ => None,
            }),
            components: description.components.iter().map(options).collect(),
        };
        let (login, _guard) = self.cluster.pick_login_node().await?;
        let verdict = Slurm(self.cluster.agent(&login)?).submit(batch).await?;
        match verdict {
            Verdict::Accepted(id, notes) => {
                warnings.extend(self.acknowledge(id, &description, key).await);
                let is_held =
                    description.settings().any(|it| it.option == "hold" && it.choice == Choice::On);
                warnings.extend(
                    notes
                        .iter()
                        .filter_map(|note| Some((blamed(&description, note)?, note.clone()))),
                );
                Ok(Receipt { id, is_held, warnings, notes })
            }
            // An option may have kept it quiet.
            Verdict::Silent => {
                match request_ids::job_of(&self.cluster, &self.visitor.user, key).await? {
                    Some(id) => {
                        warnings.extend(self.acknowledge(id, &description, key).await);
                        Ok(Receipt { id, warnings, ..Receipt::default() })
                    }
                    None => {
                        Err(Refusal::bad_request("", "an option kept sbatch from submitting a job"))
                    }
                }
            }
            Verdict::Refused(code, notes) => {
                let said = crate::words::clip(&notes.join("\n"), 2000);
                let source = blamed(&description, &said).unwrap_or_default();
                let kind = if code == Some(Code::DENIED) { Kind::Denied } else { Kind::Invalid };
                let why = if said.is_empty() {
                    "sbatch failed, and did not say why".into()
                } else {
                    said
                };
                Err(Refusal {
                    source,
                    ..Refusal::new(kind, code.unwrap_or(Code::BAD_REQUEST), why)
                })
            }
        }
    }

    /// Checks whom it is for, and says what will not work as sent.
    async fn prepare(&self, description: &mut Description) -> Answer<Vec<(String, String)>> {
        if !description.users.is_empty() || !description.groups.is_empty() {
            let user = users::get(self.cluster.store().read(), &self.visitor.user).await?;
            let user =
                user.ok_or_else(|| Kind::Unauthenticated.because("the token's user was deleted"))?;
            check_identity(description, &user)?;
        }
        let (mut warnings, release) = (Vec::new(), self.release().await);
        for settings in &mut description.components {
            settings.retain(|Setting { option, source, .. }| {
                let needed = first_release_with(option).filter(|first| *release < **first);
                let words = needed.map(|first| format!("`{option}` is ignored: it needs Slurm {first}, and the cluster has {release}"));
                warnings.extend(words.map(|words| (source.clone(), words)));
                needed.is_none()
            });
        }
        for name in DROPPED_VARIABLES {
            if description.environment.remove(name).is_some() {
                warnings.push((
                    "environment".into(),
                    format!("`{name}` is left out: it would change how the job is submitted"),
                ));
            }
        }
        if let Some(qos) = description.settings().find(|it| it.option == "qos")
            && !self.visitor.is_accounted
        {
            warnings.push((
                qos.source.clone(),
                "`qos` needs a cluster with the label `muster-accounting`".into(),
            ));
        }
        Ok(warnings)
    }
}

fn check_identity(description: &Description, user: &User) -> Answer<()> {
    let own_group =
        user.groups.iter().find(|group| group.gid == user.gid).map_or(&user.name, |it| &it.name);
    for (source, given, name, number) in [
        ("user_id", &description.users, &user.name, user.uid),
        ("group_id", &description.groups, own_group, user.gid),
    ] {
        if let Some(other) = given.iter().find(|it| *it != name && **it != number.to_string()) {
            let why = format!(
                "a job runs as the token's user, whose `{source}` is {number} and not {}",
                quoted(other)
            );
            return Err(Refusal {
                source: source.into(),
                ..Refusal::new(Kind::Denied, Code::DENIED, why)
            });
        }
    }
    Ok(())
}

/// The part of the request whose option `sbatch` names in these words.
fn blamed(description: &Description, said: &str) -> Option<String> {
    let words = || said.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let is_named = |it: &&Setting| words().any(|word| word.strip_prefix("--") == Some(&it.option));
    description.settings().find(is_named).map(|it| it.source.clone())
}
