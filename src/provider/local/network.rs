//! A network: a namespace with a bridge, which a holder process keeps alive, and an uplink process
//! that carries outbound connections.

use super::backend::Backend;
use super::detached_process::DetachedProcess;
use super::helper::HelperCommand;
use super::paths::make_private;
use super::programs::why_unusable;
use crate::error::Result;

pub const HOLDER: &str = "holder";
pub const UPLINK: &str = "uplink";
pub const UPLINK_PROGRAM: &str = "slirp4netns";
pub const TUN: &str = "/dev/net/tun";

impl Backend {
    pub(super) fn create_network(&self, id: &str) -> Result<Option<String>> {
        make_private(&self.paths.network(id))?;
        self.run_network(id)
    }

    /// Starts whichever of the network's processes is not running. Returns a warning if there is no
    /// uplink.
    pub(super) fn run_network(&self, id: &str) -> Result<Option<String>> {
        let _lock = self.networks.lock().unwrap();
        let folder = self.paths.network(id);
        let no_uplink = why_unusable(UPLINK_PROGRAM, TUN);
        let (identity, subnet) = (self.identity, self.subnet);
        let uplink = DetachedProcess::new(&folder, UPLINK);
        DetachedProcess::new(&folder, HOLDER).ensure(|| {
            // An uplink that has outlived the holder serves a namespace that is gone.
            uplink.kill()?;
            HelperCommand::Network {
                folder: folder.clone(),
                identity,
                subnet,
                with_tap: no_uplink.is_none(),
            }
            .command()
        })?;
        let no_uplink = no_uplink.or_else(|| {
            let started = uplink
                .ensure(|| HelperCommand::Uplink { folder: folder.clone(), subnet }.command());
            started.err().map(|error| error.message.replace('\n', " "))
        });
        Ok(no_uplink.map(|why| format!("nodes have no outbound connection: {why}")))
    }

    pub(super) fn remove_network(&self, id: &str) -> Result<()> {
        let folder = self.paths.network(id);
        DetachedProcess::new(&folder, UPLINK).kill()?;
        DetachedProcess::new(&folder, HOLDER).kill()?;
        self.remove_tree(&folder)
    }
}
