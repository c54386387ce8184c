//! Scripts that tell whether a compute node is fit for jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Script;

/// Shell code that gives a check the paths through which jobs find the GPUs' driver.
pub const ADD_JOBS_PATHS: &str = r#"[ ! -r /run/muster/environment ] || while IFS= read -r line; do
    case $line in PATH=*) PATH=$PATH:${line#*=} ;; LD_LIBRARY_PATH=*) export "$line" ;; esac
done </run/muster/environment"#;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthCheck {
    pub name: String,
    pub script: Script,
    pub when: BTreeSet<Occasion>,
    /// Also how often a check that has failed is run again.
    pub interval: Duration,
    pub timeout: Duration,
    pub on_failure: Remedy,
    /// Empty for every nodeset.
    pub nodesets: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Occasion {
    /// Before the node gets its first job, and again after each restart.
    Join,
    Interval,
    AfterJob,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Remedy {
    #[default]
    Drain,
    /// Fences the node's hardware, which has the node replaced elsewhere.
    Replace,
}

impl Occasion {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Join => "join",
            Self::Interval => "interval",
            Self::AfterJob => "after_job",
        }
    }
}

impl HealthCheck {
    pub fn covers(&self, nodeset: &str) -> bool {
        !self.when.is_empty() && (self.nodesets.is_empty() || self.nodesets.contains(nodeset))
    }

    /// The checks of every node that has real GPUs. A profile's check of the same name takes one's place.
    pub fn for_gpus() -> [Self; 2] {
        let check = |name: &str, script: &str, when: &[Occasion], seconds| Self {
            name: name.into(),
            script: Script::new(script).expect("a built-in script is valid"),
            when: when.iter().copied().collect(),
            interval: Duration::from_secs(60),
            timeout: Duration::from_secs(seconds),
            on_failure: Remedy::Replace,
            nodesets: BTreeSet::new(),
        };
        [
            check(
                "muster-gpu",
                include_str!("check-gpus.sh"),
                &[Occasion::Join, Occasion::Interval],
                60,
            ),
            check("muster-dcgm", include_str!("check-dcgm.sh"), &[Occasion::Join], 120),
        ]
    }
}
