//! A network: a namespace with a bridge, which one process holds open, and an uplink.

use super::backend::Machine;
use super::helper::Task;
use super::layout::make_private;
use super::programs::obstacle;
use super::resident::Resident;
use crate::error::Result;

pub const HOLDER: &str = "holder";
pub const UPLINK: &str = "uplink";
pub const UPLINK_PROGRAM: &str = "slirp4netns";
pub const TUN: &str = "/dev/net/tun";

impl Machine {
    pub(super) fn create_network(&self, id: &str) -> Result<Option<String>> {
        make_private(&self.layout.network(id))?;
        self.run_network(id)
    }

    /// Starts whichever of the network's processes is not running.
    pub(super) fn run_network(&self, id: &str) -> Result<Option<String>> {
        let _one_at_a_time = self.networks.lock().unwrap();
        let folder = self.layout.network(id);
        let obstacle = obstacle(UPLINK_PROGRAM, TUN);
        let (identity, subnet) = (self.identity, self.subnet);
        let uplink = Resident::new(&folder, UPLINK);
        Resident::new(&folder, HOLDER).ensure(|| {
            // An uplink that is left serves a namespace that is gone.
            uplink.kill()?;
            Task::Network { folder: folder.clone(), identity, with_tap: obstacle.is_none() }
                .command()
        })?;
        let obstacle = obstacle.or_else(|| {
            let started =
                uplink.ensure(|| Task::Uplink { folder: folder.clone(), subnet }.command());
            started.err().map(|error| error.message.replace('\n', " "))
        });
        Ok(obstacle.map(|why| format!("nodes have no outbound connection: {why}")))
    }

    pub(super) fn remove_network(&self, id: &str) -> Result<()> {
        let folder = self.layout.network(id);
        Resident::new(&folder, UPLINK).kill()?;
        Resident::new(&folder, HOLDER).kill()?;
        self.remove_tree(&folder)
    }
}
