//! Submitting, once for each request id.

use super::description::{Choice, Description, Setting};
use super::values::word;
use super::{Answer, Jobs, Refusal, directives};
use crate::cluster::names::digest;
use crate::cluster::user::User;
use crate::error::{Error, Kind, Result};
use crate::ids;
use crate::slurm::{Batch, Code, SCRIPT_FOLDER, Scope, Slurm, Verdict, first_release_with};
use crate::store::{jobs, users};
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

/// What tells a job that Muster submitted from all others. Slurm keeps a failed record of some that
/// it refused, which must not answer a repeat.
pub fn submission_of(user: &str, command: &str, state: &str, batch_host: &str) -> Option<String> {
    if state == "FAILED" && word(batch_host).is_empty() {
        return None;
    }
    let (key, _) = command.strip_prefix(SCRIPT_FOLDER)?.strip_prefix('/')?.split_once('/')?;
    Some(format!("{user}/{key}"))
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
        // In a task of its own, so that a caller who hangs up does not give up the turn early.
        let once = tokio::spawn(async move {
            let _turn = jobs.queue.submissions.lock(&key).await;
            match jobs.submitted_as(&key).await? {
                Some(id) => Ok(Receipt { id, ..Receipt::default() }),
                None => jobs.submit_as(description, &key).await,
            }
        });
        once.await.map_err(Error::from)?
    }

    async fn submitted_as(&self, key: &str) -> Result<Option<u32>> {
        let (user, columns) =
            (&self.visitor.user, ["ArrayJobId", "HetJobId", "Command", "State", "BatchHost"]);
        let wanted = format!("{user}/{key}");
        let listing = self.slurm().await?.listing(&columns, Scope::User(user)).await?;
        let live = listing
            .rows()?
            .into_iter()
            .find(|row| submission_of(user, row[2], row[3], row[4]).as_ref() == Some(&wanted));
        if let Some(row) = live {
            return Ok(row[1].parse().or(row[0].parse()).ok());
        }
        let archived =
            jobs::submitted_as(self.cluster.store().read(), &self.cluster.uid, &wanted).await?;
        Ok(archived.map(|row| row.leader as u32))
    }

    async fn submit_as(&self, mut description: Description, key: &str) -> Answer<Receipt> {
        let mut warnings = self.prepare(&mut description).await?;
        if self.visitor.is_accounted {
            self.cluster.enrol(&self.visitor.user, self.visitor.is_editor).await;
        }
        let options = |settings: &Vec<Setting>| settings.iter().filter_map(Setting::word).collect();
        let batch = Batch {
            user: &self.visitor.user,
            key,
            script_name: Some(&*description.script_name)
                .filter(|it| !it.is_empty())
                .unwrap_or("script"),
            script: &directives::overrule(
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
            Verdict::Silent => match self.submitted_as(key).await? {
                Some(id) => Ok(Receipt { id, warnings, ..Receipt::default() }),
                None => {
                    Err(Refusal::bad_request("", "an option kept sbatch from submitting a job"))
                }
            },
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
