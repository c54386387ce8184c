//! slurmdbd and its MariaDB, which run beside slurmctld and keep their data with its queue.

use std::collections::BTreeSet;

use super::paths::{CONF_FOLDER, STATE_FOLDER, environment};
use super::{Roster, Slurm};
use crate::cluster::accounts::DEFAULT_ACCOUNT;
use crate::error::Result;
use crate::pb::agent::{Daemon, File, daemon::Ready};

/// The daemons, in the order in which they start.
pub const DAEMONS: [&str; 2] = ["mariadbd", "slurmdbd"];
pub const PORT: u16 = 6819;
/// The database asks for no password, so it has no port, and only the daemons' user can enter this.
const SOCKET_FOLDER: &str = "/run/muster-accounting";

/// The files and daemons that the controller needs. Both are empty for a cluster without accounting.
pub fn files_and_daemons(roster: &Roster) -> (Vec<File>, Vec<Daemon>) {
    if !roster.layout.accounting {
        return Default::default();
    }
    let (data, socket) = (format!("{STATE_FOLDER}/accounting"), format!("{SOCKET_FOLDER}/socket"));
    let (host, user) = (roster.cluster.controller(), roster.daemon_user);
    let conf = format!(
        "DbdHost={host}\nDbdPort={PORT}\nSlurmUser={user}\nPidFile={SOCKET_FOLDER}/slurmdbd.pid\n\
         Parameters=PreserveCaseUser\nStorageType=accounting_storage/mysql\n\
         StorageHost=localhost\nStorageUser=root\n{}",
        if roster.has_ipv6 { "CommunicationParameters=EnableIPv6\n" } else { "" }
    );
    let runner = format!("{SOCKET_FOLDER}/{}", DAEMONS[0]);
    let files = vec![
        File::folder(SOCKET_FOLDER, 0o700),
        File::text(&runner, 0o700, include_str!("mariadb.sh")),
        File::text(format!("{CONF_FOLDER}/slurmdbd.conf"), 0o600, &conf),
    ];
    let options = [
        &*data,
        &format!("--socket={socket}"),
        &format!("--user={user}"),
        "--innodb-buffer-pool-size=64M",
        // The tables are InnoDB's, and the other engines' caches would take time to set up.
        "--aria-pagecache-buffer-size=4M",
        "--key-buffer-size=1M",
        "--innodb-log-file-size=16M",
        "--innodb-lock-wait-timeout=900",
        // Each user of the kernel's asynchronous I/O draws on one small limit for the whole machine.
        "--innodb-use-native-aio=0",
    ];
    let database = Daemon::new(&runner, &options, Some(Ready::PathExists(socket.clone())));
    let mut env = environment();
    env.insert("MYSQL_UNIX_PORT".into(), socket);
    let slurmdbd =
        Daemon { env, ..Daemon::new(DAEMONS[1], &["-D"], Some(Ready::PortListens(PORT.into()))) };
    (files, vec![database, slurmdbd])
}

impl Slurm {
    /// Gives the default account to the users that slurmdbd does not know. The rest stay as they are.
    pub async fn enrol(&self, cluster: &str, users: &[String]) -> Result<()> {
        let listed = self.sacctmgr(&["show", "associations", "format=Account,User"]).await?;
        let pairs: Vec<_> = listed.lines().filter_map(|line| line.split_once('|')).collect();
        let known: BTreeSet<&str> = pairs.iter().map(|(_, user)| *user).collect();
        let new: Vec<&str> =
            users.iter().map(String::as_str).filter(|user| !known.contains(user)).collect();
        // slurmctld adds it too, but in its own time.
        if pairs.is_empty()
            && let Err(error) = self.sacctmgr(&["add", "cluster", &format!("Name={cluster}")]).await
            && !error.message.contains("already")
        {
            return Err(error);
        }
        if !new.is_empty() && !pairs.iter().any(|(account, _)| *account == DEFAULT_ACCOUNT) {
            self.sacctmgr(&["add", "account", &format!("Name={DEFAULT_ACCOUNT}")]).await?;
        }
        for names in new.chunks(500) {
            let (names, account) =
                (format!("Name={}", names.join(",")), format!("Account={DEFAULT_ACCOUNT}"));
            self.sacctmgr(&["add", "user", &names, &account]).await?;
        }
        Ok(())
    }

    /// Lets a user change accounts and limits, or no longer.
    pub async fn set_administrator(&self, user: &str, is_one: bool) -> Result<()> {
        let level = if is_one { "AdminLevel=Administrator" } else { "AdminLevel=None" };
        match self
            .sacctmgr(&["modify", "user", "where", &format!("Name={user}"), "set", level])
            .await
        {
            Err(error) if error.message.contains("Nothing modified") => Ok(()),
            other => other.map(drop),
        }
    }

    pub async fn qos_names(&self) -> Result<Vec<String>> {
        Ok(self
            .sacctmgr(&["show", "qos", "format=Name"])
            .await?
            .lines()
            .map(String::from)
            .collect())
    }

    pub(super) async fn sacctmgr(&self, words: &[&str]) -> Result<String> {
        let start = ["sacctmgr", "--immediate", "--noheader", "--parsable2"];
        self.output(start.iter().chain(words).copied()).await
    }
}
