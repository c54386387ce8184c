//! The jobs that Slurm has, as far as changes to a cluster care.

use super::Slurm;
use super::hostlist::unfold;
use crate::error::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub id: String,
    pub user: String,
    pub state: String,
    pub partitions: Vec<String>,
    pub nodes: Vec<String>,
    pub required_nodes: Vec<String>,
    /// The node of the `srun` or `salloc` that it would die with.
    pub anchor: Option<String>,
}

impl Job {
    pub fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    pub fn needs(&self, node: &str) -> bool {
        self.nodes.iter().chain(&self.anchor).any(|name| name == node)
    }

    pub fn is_in(&self, partition: &str) -> bool {
        self.partitions.iter().any(|name| name == partition)
    }
}

impl Slurm {
    /// Those that have not finished. No field here is free text, so a job cannot forge a line.
    pub async fn jobs(&self) -> Result<Vec<Job>> {
        let format = "--Format=JobArrayID:|,UserName:|,State:|,Partition:|,NodeList:|,ReqNodes:|,BatchFlag:|,AllocNodes:|";
        Ok(self
            .output(["squeue", "--noheader", "--all", format])
            .await?
            .lines()
            .filter_map(parse)
            .collect())
    }

    pub async fn cancel(&self, ids: &[String]) -> Result<()> {
        // Slurm shows an array's limit as `[1-9%2]`, which `scancel` does not take.
        let bare =
            |id: &String| id.split_once('%').map_or(id.clone(), |(start, _)| format!("{start}]"));
        self.output(
            ["scancel".to_owned(), "--quiet".into()].into_iter().chain(ids.iter().map(bare)),
        )
        .await
        .map(drop)
    }
}

fn parse(line: &str) -> Option<Job> {
    let fields: Vec<&str> = line.split('|').map(str::trim).collect();
    let [id, user, state, partitions, nodes, required, batch, origin, ..] = fields[..] else {
        return None;
    };
    Some(Job {
        id: id.into(),
        user: user.into(),
        state: state.into(),
        partitions: partitions.split(',').map(String::from).collect(),
        nodes: unfold(nodes),
        required_nodes: unfold(required),
        anchor: (batch == "0").then(|| origin.into()),
    })
}
