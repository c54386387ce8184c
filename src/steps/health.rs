//! The health step.

use crate::error::Result;
use crate::nodes::{ProgressReporter, Site};
use crate::words::count;

pub async fn check(site: &Site, say: ProgressReporter<'_>) -> Result<String> {
    Ok(match site.prove(None, say).await? {
        0 => {
            "no job ran, as no compute node is waiting for one; the controller and the logins work"
                .into()
        }
        nodes => format!("a job ran on {}", count(nodes, "node")),
    })
}
