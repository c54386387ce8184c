//! Running Slurm's commands on a node, and reading what they print. No shell is involved.

use std::collections::BTreeMap;
use std::time::Duration;

use super::PartitionConf;
use super::files::environment;
use super::hostlist::{fold, unfold};
use crate::agent::Agent;
use crate::cluster::validate::HEALTH_PARTITION;
use crate::error::{Kind, Result};
use crate::pb::agent::{ApplyRequest, Command, File, Outcome};
use crate::wait::Poll;
use crate::words::last_lines;

/// Begins the reason for each drain of Muster's. Any other is left as it is.
pub const OWN_REASON: &str = "Muster";
pub(super) const COMMAND_LIMIT: Duration = Duration::from_secs(60);

/// How commands say that slurmctld or slurmdbd is away, which may pass.
const UNREACHABLE: [&str; 4] =
    ["Unable to contact slurm controller", "Connection refused", "Socket timed out", "Zero Bytes"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeState {
    /// A base state and flags, such as `idle+drain`.
    pub state: String,
    pub reason: String,
}

impl NodeState {
    fn has(&self, words: &[&str]) -> bool {
        self.state.split('+').any(|word| words.contains(&word.trim_end_matches('*')))
    }

    pub fn is_registered(&self) -> bool {
        self.has(&["idle", "mixed", "allocated"])
            && !self.has(&["not_responding"])
            && self.is_awake()
    }

    pub fn is_awake(&self) -> bool {
        !self.has(&["powered_down", "powering_down", "powering_up"])
    }

    /// Whether Slurm is waiting for it to start.
    pub fn is_wanted(&self) -> bool {
        self.is_powering_up() || (self.has(&["powered_down"]) && self.has(&["allocated", "mixed"]))
    }

    pub fn is_powering_up(&self) -> bool {
        self.has(&["powering_up"])
    }

    pub fn is_drained_by_operator(&self) -> bool {
        self.is_drained() && !self.reason.starts_with(OWN_REASON) && self.reason != "none"
    }

    pub fn is_drained(&self) -> bool {
        self.has(&["drain"])
    }

    pub fn is_idle(&self) -> bool {
        ["idle", "idle+cloud"].contains(&&*self.state)
    }

    /// Whether Slurm has taken it out of service.
    pub fn is_refused(&self) -> bool {
        self.has(&["down", "drain", "fail", "invalid_reg"])
    }
}

pub struct Slurm(pub Agent);

impl Slurm {
    /// Leaves out spare slots.
    pub async fn nodes(&self) -> Result<BTreeMap<String, NodeState>> {
        let format = "--Format=NodeList:|,StateComplete:|,Reason:|";
        // Nodes that are alike share a line. With `--Node`, its time grows with the square of their number.
        let words = ["sinfo", "--noheader", "--partition", HEALTH_PARTITION, format];
        let listed = self.output(words).await?;
        let each = |(list, state): (String, NodeState)| {
            unfold(&list).into_iter().map(move |name| (name, state.clone()))
        };
        Ok(listed.lines().filter_map(parse_nodes).flat_map(each).collect())
    }

    pub async fn drain(&self, nodes: &[String], reason: &str) -> Result<()> {
        self.update_nodes(nodes, &["State=DRAIN", &format!("Reason={reason}")]).await
    }

    /// Slurm gives them no job until they have answered its next ping, which a dead one never will.
    pub async fn resume(&self, nodes: &[String]) -> Result<()> {
        self.update_nodes(nodes, &["State=UNDRAIN"]).await?;
        let poll = Poll::up_to(Duration::from_secs(10));
        let is_silent =
            |(name, state): (&String, &NodeState)| nodes.contains(name) && !state.is_registered();
        while !nodes.is_empty() && self.nodes().await?.iter().any(is_silent) && poll.again().await {
        }
        Ok(())
    }

    /// Ends the jobs that are still on them.
    pub async fn fail(&self, nodes: &[String], reason: &str) -> Result<()> {
        self.update_nodes(nodes, &["State=DOWN", &format!("Reason={reason}")]).await
    }

    /// For dynamic nodes that do not exist.
    pub async fn reopen(&self, nodes: &[String]) -> Result<()> {
        self.update_nodes(nodes, &["State=RESUME"]).await
    }

    /// Tells Slurm that dynamic nodes are gone. It requeues or ends the jobs that they had.
    pub async fn put_to_sleep(&self, nodes: &[String]) -> Result<()> {
        self.update_nodes(nodes, &["State=POWER_DOWN_FORCE"]).await
    }

    /// Makes the slots of static nodes that are gone spare again.
    pub async fn vacate(&self, nodes: &[String]) -> Result<()> {
        let vacate = || self.update_nodes(nodes, &["State=FUTURE"]);
        match vacate().await {
            // A restarted slurmctld has a node that never registered as UNKNOWN, which must go down first.
            Err(error) if error.message.contains("Invalid node state") => {
                self.fail(nodes, OWN_REASON).await?;
                vacate().await
            }
            other => other,
        }
    }

    async fn update_nodes(&self, nodes: &[String], settings: &[&str]) -> Result<()> {
        if nodes.is_empty() {
            return Ok(());
        }
        let nodes = format!("NodeName={}", fold(nodes));
        self.output(["scontrol", "update", &nodes].iter().chain(settings).copied()).await.map(drop)
    }

    pub async fn reconfigure(&self) -> Result<()> {
        self.output(["scontrol", "reconfigure"]).await.map(drop)
    }

    /// Has Slurm's own parser read a `slurm.conf` that is not in use.
    pub async fn check_syntax(&self, conf: &str) -> Result<()> {
        let path = "/run/muster-candidate.conf";
        self.0
            .apply(ApplyRequest {
                files: vec![File::text(path, 0o644, conf)],
                ..ApplyRequest::default()
            })
            .await?;
        let command = Command {
            env: [("SLURM_CONF".into(), path.into())].into(),
            ..Command::new(["scontrol", "show", "hostnames", "n"])
        };
        let outcome = self.0.run(command, COMMAND_LIMIT).await?;
        match outcome.succeeded() {
            true => Ok(()),
            false => Err(Kind::Precondition.because(format!(
                "Slurm refuses the new settings{}",
                last_lines("it said", &outcome.stderr_text())
            ))),
        }
    }

    /// Says of each whether it starts jobs.
    pub async fn partitions(&self) -> Result<BTreeMap<String, bool>> {
        let listed = self.output(["sinfo", "--noheader", "--all", "--format=%R %a"]).await?;
        let rows = listed
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(id, _)| *id != HEALTH_PARTITION);
        Ok(rows.map(|(id, state)| (id.into(), ["up", "drain"].contains(&state))).collect())
    }

    pub async fn set_partition(&self, id: &str, conf: &PartitionConf, exists: bool) -> Result<()> {
        let verb = if exists { "update" } else { "create" };
        let start = ["scontrol".to_owned(), verb.into(), format!("PartitionName={id}")];
        let settings = conf.iter().map(|(key, value)| format!("{key}={value}"));
        self.output(start.into_iter().chain(settings)).await.map(drop)
    }

    /// Fails while the partition has jobs.
    pub async fn delete_partition(&self, id: &str) -> Result<()> {
        self.output(["scontrol", "delete", &format!("PartitionName={id}")]).await.map(drop)
    }

    pub async fn cancel_jobs_in(&self, partition: &str) -> Result<()> {
        self.output(["scancel", "--partition", partition]).await.map(drop)
    }

    /// Runs one task on each node, in the partition that users cannot reach.
    pub async fn run_on_each(
        &self,
        nodes: &[String],
        task: Vec<String>,
        limit: Duration,
    ) -> Result<Outcome> {
        let options = [
            "srun".to_owned(),
            format!("--job-name={HEALTH_PARTITION}"),
            format!("--partition={HEALTH_PARTITION}"),
            format!("--nodelist={}", fold(nodes)),
            format!("--nodes={}", nodes.len()),
            "--ntasks-per-node=1".into(),
            "--mem=0".into(),
            "--mpi=none".into(),
        ];
        self.run(options.into_iter().chain(task), limit).await
    }

    /// The same on one node, or nothing if the job cannot start at once.
    pub async fn run_if_idle(
        &self,
        node: &str,
        task: Vec<String>,
        limit: Duration,
    ) -> Result<Option<Outcome>> {
        let outcome = self
            .run_on_each(&[node.into()], [vec!["--immediate=1".into()], task].concat(), limit)
            .await?;
        Ok(Some(outcome)
            .filter(|outcome| !outcome.stderr_text().contains("Unable to allocate resources")))
    }

    /// Has the scheduler consider a job without running it.
    pub async fn test_submission(&self) -> Result<()> {
        let words = ["sbatch", "--test-only", "--partition", HEALTH_PARTITION, "--wrap", "true"];
        match self.output(words).await {
            // That is the scheduler's own answer when no node is up.
            Err(error) if error.message.contains("node configuration is not available") => Ok(()),
            other => other.map(drop),
        }
    }

    pub(super) async fn run(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
        limit: Duration,
    ) -> Result<Outcome> {
        self.0.run(Command { env: environment(), ..Command::new(words) }, limit).await
    }

    pub(super) async fn output(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<String> {
        self.output_with(words, &[]).await
    }

    pub(super) async fn output_with(
        &self,
        words: impl IntoIterator<Item = impl Into<String>>,
        variables: &[(&str, &str)],
    ) -> Result<String> {
        let mut env = environment();
        env.extend(variables.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self.checked(Command { env, ..Command::new(words) }).await
    }

    pub(super) async fn checked(&self, command: Command) -> Result<String> {
        let shown = crate::words::clip(&command.command.join(" "), 120);
        let outcome = self.0.run(command, COMMAND_LIMIT).await?;
        if outcome.succeeded() {
            let lossy = |error: std::string::FromUtf8Error| {
                String::from_utf8_lossy(error.as_bytes()).into()
            };
            return Ok(String::from_utf8(outcome.stdout).unwrap_or_else(lossy));
        }
        let kind = if is_transient(&outcome) { Kind::Unavailable } else { Kind::Precondition };
        let said = last_lines("it said", &(outcome.stderr_text() + outcome.stdout_text()));
        Err(kind.because(format!("`{shown}` exited with code {}{said}", outcome.exit_code)))
    }
}

pub(super) fn is_transient(outcome: &Outcome) -> bool {
    let said = outcome.stderr_text() + outcome.stdout_text();
    outcome.timed_out || UNREACHABLE.iter().any(|sign| said.contains(sign))
}

fn parse_nodes(line: &str) -> Option<(String, NodeState)> {
    let mut fields = line.strip_suffix('|').unwrap_or(line).splitn(3, '|').map(String::from);
    Some((fields.next()?, NodeState { state: fields.next()?, reason: fields.next()? }))
}

#[cfg(test)]
mod tests {
    use super::parse_nodes;

    #[test]
    fn states_are_read_with_their_flags() {
        let (name, node) = parse_nodes("c-a-0|idle+drain|disk | fan|").unwrap();
        assert_eq!((name.as_str(), node.reason.as_str()), ("c-a-0", "disk | fan"));
        assert!(node.is_registered() && node.is_refused() && !node.is_idle());
        assert!(!parse_nodes("n|unknown+not_responding|none|").unwrap().1.is_registered());
    }
}
