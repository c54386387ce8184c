//! Labels, and the options that those beginning `muster-` carry.

use std::collections::BTreeMap;
use std::time::Duration;

use super::check::Check;
use super::slurm::check_mount_point;
use crate::cluster::{HostFolder, Profile};
use crate::words::{quoted, suggest};

const PROFILE_LABEL: &str = "muster-profile";

/// The prefix of labels that mount a host folder. Any suffix may follow, to keep the keys distinct.
pub const MOUNT_LABEL: &str = "muster-mount-";
pub const READ_ONLY_MOUNT_LABEL: &str = "muster-read-only-mount-";
const DRAIN_TIMEOUT_LABEL: &str = "muster-drain-timeout";
const IDLE_TIMEOUT_LABEL: &str = "muster-idle-timeout";
const ACCOUNTING_LABEL: &str = "muster-accounting";
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);
pub const DEFAULT_PROFILE: &str = "default";

pub struct Options {
    pub profile: Profile,
    pub host_folders: Vec<HostFolder>,
    pub drain_timeout: Duration,
    pub idle_timeout: Duration,
    pub accounting: bool,
}

impl Check<'_> {
    pub(super) fn cluster_labels(&mut self, labels: &BTreeMap<String, String>) -> Options {
        let mut options = Options {
            profile: self
                .catalog
                .profiles
                .get(DEFAULT_PROFILE)
                .cloned()
                .unwrap_or(Profile::empty()),
            host_folders: Vec::new(),
            drain_timeout: Duration::from_secs(3600),
            idle_timeout: Duration::from_secs(300),
            accounting: false,
        };
        for (key, value) in self.at_most("cluster.labels", labels) {
            let outcome = check_key(key).and_then(|()| match key.starts_with("muster-") {
                true => self.option(key, value, &mut options),
                false => check_value(value),
            });
            self.violations.check(format!("cluster.labels[{key:?}]"), outcome);
        }
        options.host_folders.sort();
        options
    }

    pub(super) fn plain_labels(&mut self, path: &str, labels: &BTreeMap<String, String>) {
        for (key, value) in self.at_most(path, labels) {
            self.violations
                .check(format!("{path}[{key:?}]"), check_key(key).and(check_value(value)));
        }
    }

    fn option(&self, key: &str, value: &str, options: &mut Options) -> Result<(), String> {
        if key == PROFILE_LABEL {
            let profiles = &self.catalog.profiles;
            options.profile = profiles.get(value).cloned().ok_or_else(|| {
                let nearest = suggest(value, profiles.keys());
                format!("the configuration has no profile {}{nearest}", quoted(value))
            })?;
        } else if key == ACCOUNTING_LABEL {
            let complain = |_| format!("{} is neither `true` nor `false`", quoted(value));
            options.accounting = value.parse().map_err(complain)?;
        } else if key == DRAIN_TIMEOUT_LABEL {
            options.drain_timeout = timeout(value)?;
        } else if key == IDLE_TIMEOUT_LABEL {
            // Slurm counts whole seconds, and takes zero for never.
            options.idle_timeout = timeout(value)?.max(Duration::from_secs(1));
        } else if key.starts_with(MOUNT_LABEL) || key.starts_with(READ_ONLY_MOUNT_LABEL) {
            let path = check_mount_point(value)?.into();
            if options.host_folders.iter().any(|folder| folder.path == path) {
                return Err(format!("{} is mounted twice", quoted(value)));
            }
            options.host_folders.push(HostFolder { path, writable: key.starts_with(MOUNT_LABEL) });
        } else {
            let known = [
                PROFILE_LABEL,
                ACCOUNTING_LABEL,
                DRAIN_TIMEOUT_LABEL,
                IDLE_TIMEOUT_LABEL,
                "muster-mount-1",
            ];
            return Err(format!("is not one of Muster's options{}", suggest(key, known)));
        }
        Ok(())
    }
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
