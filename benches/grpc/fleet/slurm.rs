//! A stand-in for one cluster's Slurm, with no jobs. It answers the commands of a create and a healing.

use std::collections::BTreeMap;

#[derive(Default)]
pub struct StandInSlurm {
    /// By hostname, the reason for which the node is down, if it is.
    nodes: BTreeMap<String, Option<String>>,
    /// By id, the partition's list of nodes.
    partitions: BTreeMap<String, String>,
}

impl StandInSlurm {
    pub fn register(&mut self, hostname: &str) {
        self.nodes.insert(hostname.into(), None);
    }

    /// Returns the command's output. One that it does not know succeeds, and prints nothing.
    pub fn run(&mut self, words: &[&str]) -> String {
        let setting = |key: &str| words.iter().find_map(|word| word.strip_prefix(key));
        match words {
            [_, "-V" | "--version"] => return "slurm 24.11.5\n".into(),
            ["sinfo", ..] => return self.sinfo(),
            ["srun", ..] => return self.nodes.keys().map(|name| format!("{name} ok\n")).collect(),
            ["scontrol", "create" | "update", ..] => {
                if let Some((id, nodes)) = setting("PartitionName=").zip(setting("Nodes=")) {
                    self.partitions.insert(id.into(), nodes.into());
                }
                if let (Some(name), Some("DOWN")) = (setting("NodeName="), setting("State=")) {
                    self.nodes.insert(name.into(), setting("Reason=").map(String::from));
                }
            }
            _ => {}
        }
        String::new()
    }

    /// The server takes a node's state from the first line that has the node.
    fn sinfo(&self) -> String {
        let down = self.nodes.iter().filter_map(|(name, why)| {
            Some(format!("muster-health|up|{name}|down|root|{}|\n", why.as_ref()?))
        });
        let all = Vec::from_iter(self.nodes.keys().map(String::as_str)).join(",");
        let partitions = self.partitions.iter().map(|(id, nodes)| (format!("{id}*"), nodes));
        let idle = [("muster-health".into(), &all)].into_iter().chain(partitions);
        down.chain(idle.map(|(id, nodes)| format!("{id}|up|{nodes}|idle|Unknown|none|\n")))
            .collect()
    }
}
