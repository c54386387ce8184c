//! The Slurm settings that a cluster's labels lay over its profile, and who may give them.

use std::collections::BTreeSet;

use super::ClusterSpec;
use super::profile::{Settings, replace};
use crate::words::quoted;

const MAX_SETTING_BYTES: usize = 4096;

/// The beginnings of the cluster-wide keys that an editor may set. They decide which job runs when
/// and how large it may be. None names a program, or changes how a job is contained.
#[rustfmt::skip]
const EDITORS_CLUSTER_KEYS: &[&str] = &[
    "AccountingStorageEnforce", "AccountingStoreFlags", "BatchStartTimeout", "CompleteWait",
    "DefCpuPer", "DefMemPer", "DependencyParameters", "EnforcePartLimits", "FairShare",
    "InactiveLimit", "JobFileAppend", "JobRequeue", "KillOnBadExit", "KillWait", "Licenses",
    "MaxArraySize", "MaxJobCount", "MaxMemPer", "MaxStepCount", "MaxTasksPerNode",
    "MessageTimeout", "MinJobAge", "MpiDefault", "OverTimeLimit", "PreemptExemptTime",
    "PreemptMode", "PreemptType", "PriorityCalcPeriod", "PriorityDecayHalfLife",
    "PriorityFavorSmall", "PriorityFlags", "PriorityMaxAge", "PriorityType",
    "PriorityUsageResetPeriod", "PriorityWeight", "RequeueExit", "SchedulerParameters",
    "SchedulerType", "SlurmctldDebug", "SlurmdDebug", "WaitTime",
];
/// The same for a partition.
#[rustfmt::skip]
const EDITORS_PARTITION_KEYS: &[&str] = &[
    "Allow", "Alternate", "DefCpuPer", "DefMemPer", "DefaultTime", "Deny", "Exclusive", "GraceTime",
    "Hidden", "LLN", "MaxCPUsPer", "MaxMemPer", "MaxNodes", "MaxTime", "MinNodes", "OverTimeLimit",
    "PreemptMode", "Priority", "QOS", "ReqResv", "TRESBillingWeights",
];
/// Keys with one of these in their names replace each other, as `AllowQos` does `DenyQos`.
const RIVALS: [&str; 4] = ["accounts", "defmemper", "maxmemper", "qos"];
/// Trackable resources, which are keys inside a value such as `TRESBillingWeights=CPU=1,Mem=2G`.
const RESOURCES: [&str; 6] = ["billing", "cpu", "energy", "mem", "node", "vmem"];

/// Reads `KEY=VALUE`.
pub fn parse_setting(text: &str) -> Result<(String, String), String> {
    if text.len() > MAX_SETTING_BYTES {
        return Err(format!("is longer than {MAX_SETTING_BYTES} bytes"));
    }
    let (key, value) =
        text.split_once('=').ok_or_else(|| format!("{} is not KEY=VALUE", quoted(text)))?;
    Ok((key.trim().into(), value.trim().into()))
}

/// Reads `NAME[:KEY=VALUE,…]`.
pub fn parse_partition(text: &str) -> Result<(String, Settings), String> {
    let (name, list) = text.split_once(':').unwrap_or((text, ""));
    Ok((name.trim().into(), parse_settings(list)?))
}

/// Reads `KEY=VALUE,…`. A value may itself be a list, as in `AllowGroups=a,b`.
pub fn parse_settings(list: &str) -> Result<Settings, String> {
    let mut texts: Vec<String> = Vec::new();
    for piece in list.split(',').map(str::trim).filter(|piece| !piece.is_empty()) {
        let is_key = |key: &str| !key.contains('/') && !RESOURCES.contains(&&*key.to_lowercase());
        match texts.last_mut() {
            Some(last) if !piece.split_once('=').is_some_and(|(key, _)| is_key(key)) => {
                *last += &format!(",{piece}");
            }
            _ => texts.push(piece.into()),
        }
    }
    let mut settings = Settings::new();
    for text in texts {
        let (key, value) = parse_setting(&text)?;
        replace(&mut settings, key, value);
    }
    Ok(settings)
}

impl ClusterSpec {
    /// The settings from labels that only an administrator may add, change or remove: those that
    /// override the profile, and those that could run code or loosen a limit.
    pub fn administrators_settings(&self) -> BTreeSet<String> {
        let Some(base) = &self.base_profile else { return BTreeSet::new() };
        let has_any = |key: &str, names: &[&str]| {
            names.iter().any(|name| key.to_lowercase().starts_with(&name.to_lowercase()))
        };
        let is_in = |settings: &Settings, key: &str| {
            let (key, mut known) =
                (key.to_lowercase(), settings.keys().map(|it| it.to_lowercase()));
            known.any(|known| {
                known == key || RIVALS.iter().any(|it| known.contains(it) && key.contains(it))
            })
        };
        let mut found = BTreeSet::new();
        for (key, value) in &self.profile.cluster {
            let is_free = has_any(key, EDITORS_CLUSTER_KEYS) && !is_in(&base.cluster, key);
            if !is_free && base.cluster.get(key) != Some(value) {
                found.insert(format!("{key}={value}"));
            }
        }
        for id in self.profile.partitions.keys() {
            let inherited = base.for_partition(id);
            for (key, value) in self.profile.for_partition(id) {
                // A partition's own `MaxMemPerCPU`, for one, replaces the cluster's.
                let is_free = has_any(&key, EDITORS_PARTITION_KEYS)
                    && !is_in(&inherited, &key)
                    && !is_in(&base.cluster, &key);
                if !is_free && inherited.get(&key) != Some(&value) {
                    found.insert(format!("{id}:{key}={value}"));
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_ends_a_setting_only_before_another_key() {
        let text = "p:AllowGroups=a,b, MaxTime=1:00,TRESBillingWeights=CPU=1,Mem=2G,GRES/gpu=3";
        let (name, settings) = parse_partition(text).unwrap();
        let shown = Vec::from_iter(settings.iter().map(|(key, value)| format!("{key} {value}")));
        assert_eq!(name, "p");
        assert_eq!(
            shown,
            ["AllowGroups a,b", "MaxTime 1:00", "TRESBillingWeights CPU=1,Mem=2G,GRES/gpu=3"]
        );
        assert_eq!(parse_partition("p:5").unwrap_err(), "`5` is not KEY=VALUE");
    }
}
