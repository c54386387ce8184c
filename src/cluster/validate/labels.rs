//! Labels, and the options that those beginning `muster-` carry.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::check::Check;
use super::slurm::{check_absolute_path, check_mount_point, image};
use crate::cluster::accounts::{self, Accounts};
use crate::cluster::overrides::{parse_partition, parse_setting, parse_settings};
use crate::cluster::profile::{Settings, check_cluster_setting, check_partition_setting, replace};
use crate::cluster::{HostFolder, Profile, SlurmRelease, label};
use crate::words::{quoted, suggest};

const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
const MAX_HOST_PORTS: usize = 32;
/// sshd, slurmctld, slurmd and slurmdbd listen on these.
const NODES_OWN_PORTS: [u16; 4] = [2222, 6817, 6818, 6819];
pub const DEFAULT_PROFILE: &str = "default";

#[derive(Default)]
pub struct Options {
    pub profile: Profile,
    pub settings: Settings,
    /// The key of the label and its settings, by partition.
    pub partition_settings: BTreeMap<String, (String, Settings)>,
    pub image: Option<String>,
    pub slurm: Option<String>,
    pub host_folders: Vec<HostFolder>,
    pub host_ports: BTreeSet<u16>,
    pub drain_timeout: Duration,
    pub idle_timeout: Duration,
    pub accounting: bool,
    pub accounts: Accounts,
    pub enforce: bool,
}

impl Options {
    pub fn profile_with_settings(&self) -> Profile {
        let mut profile = self.profile.clone();
        let lay_over = |base: &mut Settings, top: &Settings| {
            top.clone().into_iter().for_each(|(key, value)| _ = replace(base, key, value));
        };
        lay_over(&mut profile.cluster, &self.settings);
        for (id, (_, settings)) in self.partition_settings.iter().filter(|it| !it.1.1.is_empty()) {
            lay_over(profile.partitions.entry(id.clone()).or_default(), settings);
        }
        profile
    }

    fn add_setting(&mut self, text: &str) -> Result<(), String> {
        let (key, value) = parse_setting(text)?;
        check_cluster_setting(&key, &value)?;
        match replace(&mut self.settings, key.clone(), value) {
            Some(_) => Err(format!("another label sets `{key}` too")),
            None => Ok(()),
        }
    }

    fn add_partition_settings(&mut self, key: &str, text: &str) -> Result<(), String> {
        let (id, settings) = parse_partition(text)?;
        for (key, value) in &settings {
            check_partition_setting(key, value).map_err(|why| format!("{}: {why}", quoted(key)))?;
        }
        match self.partition_settings.insert(id, (key.into(), settings)) {
            Some((other, _)) => Err(format!("`{other}` is for the same partition")),
            None => Ok(()),
        }
    }

    fn add_host_folder(
        &mut self,
        path: &str,
        at: Option<&String>,
        writable: bool,
    ) -> Result<(), String> {
        let mount_point = check_mount_point(at.map_or(path, |at| at))?;
        let path = check_absolute_path(path)?;
        if self.host_folders.iter().any(|folder| *folder.at() == *mount_point) {
            return Err(format!("{} is mounted twice", quoted(&mount_point)));
        }
        let mount_point = (mount_point != path).then(|| mount_point.into());
        self.host_folders.push(HostFolder {
            path: path.into(),
            writable,
            mount_point,
            inode: None,
        });
        Ok(())
    }
}

impl Check<'_> {
    pub(super) fn cluster_labels(&mut self, labels: &BTreeMap<String, String>) -> Options {
        let profile = self.catalog.profiles.get(DEFAULT_PROFILE).cloned();
        let mut options = Options {
            profile: profile.unwrap_or(Profile::empty()),
            drain_timeout: Duration::from_secs(3600),
            idle_timeout: Duration::from_secs(300),
            ..Options::default()
        };
        for (key, value) in self.at_most("cluster.labels", labels) {
            let outcome = check_key(key).and_then(|()| match key.starts_with("muster-") {
                true => self.option(key, labels, &mut options),
                false => check_value(value),
            });
            self.violations.check(format!("cluster.labels[{key:?}]"), outcome);
        }
        let is_contained = options.enforce || self.catalog.containment.cgroups;
        for (key, value) in
            labels.iter().filter(|(key, _)| is_contained && key.starts_with(label::SET))
        {
            if parse_setting(value).is_ok_and(|(key, value)| undoes_containment(&key, &value)) {
                let why =
                    format!("{} cannot be had in a cluster that contains its jobs", quoted(value));
                self.violations.add(format!("cluster.labels[{key:?}]"), why);
            }
        }
        self.resolve_accounts(&mut options);
        options.host_folders.sort();
        for folder in &mut options.host_folders {
            folder.inode = self.catalog.inodes.get(&folder.path).copied();
        }
        options
    }

    /// A profile's accounts are left out without accounting, since one profile serves many clusters.
    fn resolve_accounts(&mut self, options: &mut Options) {
        let own = std::mem::take(&mut options.accounts);
        if options.accounting {
            options.accounts = accounts::lay_over(options.profile.accounts.clone(), own);
            // A label that was refused would be missed here too.
            if self.violations.is_empty() {
                self.violations
                    .check("cluster.labels", accounts::check_references(&options.accounts));
            }
        } else if let Some(entity) = own.keys().next() {
            let field = format!("cluster.labels[{:?}]", label::ACCOUNTING);
            self.violations.add(field, format!("must be `true` for the cluster to have {entity}"));
        }
    }

    pub(super) fn plain_labels(&mut self, path: &str, labels: &BTreeMap<String, String>) {
        for (key, value) in self.at_most(path, labels) {
            self.violations
                .check(format!("{path}[{key:?}]"), check_key(key).and(check_value(value)));
        }
    }

    fn option(
        &self,
        key: &str,
        labels: &BTreeMap<String, String>,
        options: &mut Options,
    ) -> Result<(), String> {
        let value = &labels[key];
        match key {
            label::PROFILE => {
                let profiles = &self.catalog.profiles;
                options.profile = profiles.get(value).cloned().ok_or_else(|| {
                    let nearest = suggest(value, profiles.keys());
                    format!("the configuration has no profile {}{nearest}", quoted(value))
                })?;
            }
            label::ACCOUNTING => options.accounting = switch(value)?,
            label::DELETION_PROTECTION => _ = switch(value)?,
            label::ENFORCE => options.enforce = switch(value)?,
            label::DRAIN_TIMEOUT => options.drain_timeout = timeout(value)?,
            // Slurm counts whole seconds, and takes zero for never.
            label::IDLE_TIMEOUT => {
                options.idle_timeout = timeout(value)?.max(Duration::from_secs(1))
            }
            label::SLURM => options.slurm = Some(SlurmRelease::named(value)?.name.into()),
            label::IMAGE => options.image = Some(image(value)?),
            label::HOST_PORTS => options.host_ports = host_ports(value)?,
            _ if key.starts_with(label::ACCOUNT) => {
                let name = &key[label::ACCOUNT.len()..];
                options.accounts.extend(accounts::declare_account(name, &parse_settings(value)?)?);
            }
            _ if key.starts_with(label::QOS) => {
                let name = &key[label::QOS.len()..];
                options.accounts.extend(accounts::declare_qos(name, &parse_settings(value)?)?);
            }
            _ if key.starts_with(label::SET) => options.add_setting(value)?,
            _ if key.starts_with(label::PARTITION) => options.add_partition_settings(key, value)?,
            _ if key.starts_with(label::READ_ONLY_MOUNT) => {
                options.add_host_folder(value, None, false)?
            }
            _ if key.starts_with(label::MOUNT) => {
                let at = labels.get(&key.replacen(label::MOUNT, label::MOUNT_POINT, 1));
                options.add_host_folder(value, at, true)?;
            }
            _ if key.starts_with(label::MOUNT_POINT) => {
                let source = key.replacen(label::MOUNT_POINT, label::MOUNT, 1);
                labels
                    .get(&source)
                    .ok_or(format!("there is no label `{source}` to name the folder"))?;
            }
            _ => {
                #[rustfmt::skip]
                let known = [
                    label::PROFILE, label::ACCOUNTING, label::DRAIN_TIMEOUT, label::IDLE_TIMEOUT,
                    label::SLURM, label::IMAGE, label::HOST_PORTS, label::ENFORCE, label::DELETION_PROTECTION,
                    "muster-mount-1", "muster-set-1", "muster-partition-1", "muster-account-NAME", "muster-qos-NAME",
                ];
                return Err(format!("is not one of Muster's options{}", suggest(key, known)));
            }
        }
        Ok(())
    }
}

/// Such a setting in a profile is overridden, since one profile serves many clusters.
fn undoes_containment(key: &str, value: &str) -> bool {
    let value = value.to_lowercase();
    match &*key.to_lowercase() {
        "jobacctgatherparams" => value.contains("overmemorykill"),
        "proctracktype" => !value.contains("cgroup"),
        "taskplugin" => value.contains("none"),
        _ => false,
    }
}

fn switch(value: &str) -> Result<bool, String> {
    value.parse().map_err(|_| format!("{} is neither `true` nor `false`", quoted(value)))
}

fn host_ports(value: &str) -> Result<BTreeSet<u16>, String> {
    let port = |text: &str| match text.trim().parse() {
        Ok(0) | Err(_) => Err(format!("{} is not a port from 1 to 65535", quoted(text))),
        Ok(port) if NODES_OWN_PORTS.contains(&port) => {
            Err(format!("nodes need port {port} for themselves"))
        }
        Ok(port) => Ok(port),
    };
    let ports = value.split(',').map(port).collect::<Result<BTreeSet<u16>, String>>()?;
    if ports.len() > MAX_HOST_PORTS {
        return Err(format!("has more than {MAX_HOST_PORTS} ports"));
    }
    Ok(ports)
}

fn timeout(value: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(value).ok().filter(|it| *it <= MAX_TIMEOUT);
    timeout.ok_or_else(|| {
        format!("{} is not a time of up to a year, such as 90s, 30m or 2h", quoted(value))
    })
}

fn check_key(key: &str) -> Result<(), String> {
    if !key.starts_with(|c: char| c.is_alphabetic()) {
        return Err("the key must begin with a lowercase letter".into());
    }
    check_text(key).map_err(|why| format!("the key {why}"))
}

fn check_value(value: &str) -> Result<(), String> {
    check_text(value).map_err(|why| format!("the value {why}"))
}

fn check_text(text: &str) -> Result<(), &'static str> {
    let allowed = |c: char| (c.is_alphanumeric() && !c.is_uppercase()) || c == '-' || c == '_';
    if text.chars().nth(63).is_some() {
        Err("is longer than 63 characters")
    } else if !text.chars().all(allowed) {
        Err("may hold only lowercase letters, digits, `-` and `_`")
    } else {
        Ok(())
    }
}
