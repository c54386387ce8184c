//! What the reconciler sees and does.

use serde_json::Value;

use super::{World, eventually};

impl World {
    /// As `KIND SUBJECT: REASON`, the oldest first.
    pub fn events(&self, cluster: &str) -> Vec<String> {
        let list =
            self.muster(&["cluster", "events", cluster, "--limit", "1000", "-o", "json"]).json();
        let text = |event: &Value, field: &str| event[field].as_str().unwrap_or("").to_owned();
        let line =
            |it| format!("{} {}: {}", text(it, "kind"), text(it, "subject"), text(it, "reason"));
        list["events"].as_array().into_iter().flatten().rev().map(line).collect()
    }

    pub fn count_events(&self, cluster: &str, start: &str) -> usize {
        self.events(cluster).iter().filter(|event| event.starts_with(start)).count()
    }

    /// Trying goes on after `give_up`, so only the events before it have a fixed number.
    pub fn count_events_before_giving_up(&self, cluster: &str, start: &str) -> usize {
        self.await_event(cluster, "give_up");
        let events = self.events(cluster).into_iter();
        events
            .take_while(|it| !it.starts_with("give_up"))
            .filter(|it| it.starts_with(start))
            .count()
    }

    #[track_caller]
    pub fn await_event(&self, cluster: &str, start: &str) {
        eventually(start, || (self.count_events(cluster, start) > 0).then_some(()));
    }

    /// Waits until a script on a login node prints `expected`.
    #[track_caller]
    pub fn await_output(&self, cluster: &str, script: &str, expected: &str) {
        eventually(&format!("`{script}` to print {expected:?}"), || {
            (self.sh(cluster, script).stdout.trim() == expected).then_some(())
        });
    }

    /// Waits until the cluster's health, as the CLI prints it, holds `words`.
    #[track_caller]
    pub fn await_health(&self, cluster: &str, words: &str) {
        eventually(words, || {
            self.muster(&["cluster", "health", cluster]).stdout.contains(words).then_some(())
        });
    }

    /// slurmctld writes its state up to five seconds late, but in order, so this waits for a marker.
    pub fn await_saved_queue(&self, cluster: &str) {
        let marker = format!("marker-{}", self.sh(cluster, "date +%s%N").ok());
        let script = format!(
            "scontrol update nodename=ALL comment={marker}; scancel $(sbatch --parsable --hold -J {marker} --wrap true)"
        );
        self.sh_as_root(cluster, &script).ok();
        eventually("slurmctld to save its state", || {
            let search = format!("cd /var/spool/slurmctld; grep -lF {marker} job_state node_state");
            let holders = self.sh_as_root_on(cluster, &format!("{cluster}-controller"), &search);
            (holders.stdout.lines().count() == 2).then_some(())
        });
    }

    #[track_caller]
    pub fn await_compute_nodes(&self, cluster: &str, expected: &[&str]) {
        eventually(&format!("the nodes to be {expected:?}"), || {
            (self.compute_nodes(cluster) == expected).then_some(())
        });
    }
}
