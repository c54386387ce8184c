//! The server's event log and metrics.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Background, MUSTER, World, eventually, run};

impl World {
    /// The events that this token may see, the oldest first.
    pub fn event_log(&self, token: &str, filter: &str) -> Vec<Value> {
        let arguments = ["event", "list", "--limit", "10000", "--filter", filter, "-o", "json"];
        let list = self.muster_as(token, &arguments).json();
        list["events"].as_array().into_iter().flatten().rev().cloned().collect()
    }

    /// Returns once the watch has begun.
    pub fn watch(&self, token: &str, options: &[&str]) -> Background {
        let mut command = self.command(MUSTER);
        command.args(["event", "watch", "-o", "json"]).args(options).env("MUSTER_TOKEN", token);
        let watcher = Background::start(&mut command);
        watcher.await_line("Watching");
        watcher
    }

    /// Each series that this token may see, as it is written, with its value.
    pub fn metrics(&self, token: &str) -> BTreeMap<String, f64> {
        let mut curl = self.command("curl");
        curl.args(["-sf", "-H", &format!("authorization: Bearer {token}")]);
        let text = run(curl.arg(self.url() + "/metrics")).ok();
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        let samples = samples.map(|line| line.rsplit_once(' ').unwrap());
        samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, is_wanted: impl Fn(f64) -> bool) {
        eventually(series, || {
            self.metrics(&self.token()).remove(series).filter(|it| is_wanted(*it))
        });
    }
}
