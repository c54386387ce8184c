//! Comparing the settings that a running Slurm shows with those that Muster gave it. Pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cluster::profile::Settings;

/// How Slurm reads a setting. It often shows a value in another spelling than it was given.
#[derive(Clone, Copy)]
enum Form {
    List,
    Switch,
    Minutes,
    Number,
}

struct Rule {
    key: &'static str,
    form: Form,
    /// What Slurm shows if the setting is absent. `None` if that depends on other settings.
    default: Option<&'static str>,
    /// Whether an operator's value may go into `slurm.conf`. Others could keep slurmctld from starting.
    is_kept: bool,
}

const fn kept(key: &'static str, form: Form, default: &'static str) -> Rule {
    Rule { key, form, default: Some(default), is_kept: true }
}

const fn reported(key: &'static str, form: Form, default: Option<&'static str>) -> Rule {
    Rule { key, form, default, is_kept: false }
}

const PARTITION_RULES: &[Rule] = &[
    kept("AllowAccounts", Form::List, "ALL"),
    kept("AllowGroups", Form::List, "ALL"),
    kept("DefaultTime", Form::Minutes, "NONE"),
    kept("DenyAccounts", Form::List, ""),
    kept("ExclusiveUser", Form::Switch, "NO"),
    kept("GraceTime", Form::Number, "0"),
    kept("Hidden", Form::Switch, "NO"),
    kept("LLN", Form::Switch, "NO"),
    kept("MaxCPUsPerNode", Form::Number, "UNLIMITED"),
    kept("MaxNodes", Form::Number, "UNLIMITED"),
    kept("MaxTime", Form::Minutes, "UNLIMITED"),
    kept("MinNodes", Form::Number, "0"),
    kept("OverSubscribe", Form::List, "NO"),
    kept("OverTimeLimit", Form::Number, "NONE"),
    kept("PriorityJobFactor", Form::Number, "1"),
    kept("PriorityTier", Form::Number, "1"),
    kept("ReqResv", Form::Switch, "NO"),
    kept("RootOnly", Form::Switch, "NO"),
    reported("AllowQos", Form::List, Some("ALL")),
    reported("Alternate", Form::List, Some("")),
    reported("Default", Form::Switch, Some("NO")),
    reported("DefMemPerCPU", Form::Number, None),
    reported("DefMemPerNode", Form::Number, Some("UNLIMITED")),
    reported("DenyQos", Form::List, Some("")),
    reported("DisableRootJobs", Form::Switch, None),
    reported("MaxMemPerCPU", Form::Number, Some("UNLIMITED")),
    reported("MaxMemPerNode", Form::Number, Some("UNLIMITED")),
    reported("PreemptMode", Form::List, None),
    reported("QoS", Form::List, Some("N/A")),
];
const NODE_RULES: &[Rule] =
    &[reported("Features", Form::List, None), reported("Weight", Form::Number, Some("1"))];
/// The first key of each pair also sets the second.
const ALIASES: [(&str, &str); 6] = [
    ("Exclusive", "ExclusiveUser"),
    ("Exclusive", "OverSubscribe"),
    ("Feature", "Features"),
    ("Priority", "PriorityJobFactor"),
    ("Priority", "PriorityTier"),
    ("Shared", "OverSubscribe"),
];

/// A setting that Slurm has otherwise than Muster gave it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ChangedSetting {
    pub key: String,
    /// What Muster gave, or else Slurm's default.
    pub expected: String,
    pub found: String,
}

pub fn changes_to_partition(given: &Settings, shown: &Settings) -> Vec<ChangedSetting> {
    PARTITION_RULES.iter().filter_map(|rule| rule.compare(given, shown)).collect()
}

pub fn changes_to_node(given: &Settings, shown: &Settings) -> Vec<ChangedSetting> {
    NODE_RULES.iter().filter_map(|rule| rule.compare(given, shown)).collect()
}

impl ChangedSetting {
    /// Whether `slurm.conf` can repeat the change, so that it outlasts a restart of slurmctld.
    pub fn can_be_kept(&self) -> bool {
        PARTITION_RULES.iter().any(|rule| rule.is_kept && rule.key == self.key)
            && self.found.chars().all(|c| c.is_ascii_alphanumeric() || "_,:.-".contains(c))
    }
}

/// Lays operators' changes over the partitions. One is dropped if Muster has since changed that setting.
pub fn with_changes(
    mut partitions: BTreeMap<String, Settings>,
    changes: &BTreeMap<String, Vec<ChangedSetting>>,
) -> BTreeMap<String, Settings> {
    for (id, settings) in &mut partitions {
        for change in changes.get(id).into_iter().flatten() {
            let rule = PARTITION_RULES.iter().find(|rule| rule.key == change.key);
            if let Some(rule) =
                rule.filter(|rule| rule.expected(settings) == Some(&change.expected))
            {
                settings.retain(|key, _| !key.eq_ignore_ascii_case(rule.key));
                if rule.default != Some(&change.found) {
                    settings.insert(change.key.clone(), change.found.clone());
                }
            }
        }
    }
    partitions
}

fn value_of<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
}

impl Rule {
    fn expected<'a>(&self, given: &'a Settings) -> Option<&'a str> {
        let is_set_by =
            |(alias, key): &(&str, &str)| *key == self.key && value_of(given, alias).is_some();
        value_of(given, self.key).or(self.default).filter(|_| !ALIASES.iter().any(is_set_by))
    }

    /// A value in a spelling that is not known here counts as unchanged.
    fn compare(&self, given: &Settings, shown: &Settings) -> Option<ChangedSetting> {
        let (expected, found) = (self.expected(given)?, value_of(shown, self.key)?);
        (self.normal(expected)? != self.normal(found)?).then(|| ChangedSetting {
            key: self.key.into(),
            expected: expected.into(),
            found: found.into(),
        })
    }

    fn normal(&self, value: &str) -> Option<String> {
        let value = value.trim_matches('"').to_lowercase();
        Some(match (self.key, self.form, &*value) {
            // `scontrol create` gives 1 where the file gives 0, and they mean the same.
            ("MinNodes", _, "0") => "1".into(),
            ("OverSubscribe", _, "yes" | "force") => value + ":4",
            // Some releases show this under another key.
            ("OverSubscribe", _, "exclusive") => return None,
            (key, _, "0") if key.contains("MemPer") => "unlimited".into(),
            (_, Form::Minutes | Form::Number, "infinite" | "unlimited" | "-1") => {
                "unlimited".into()
            }
            (_, Form::Minutes | Form::Number, "none") => value,
            (_, Form::Minutes, time) => minutes(time)?.to_string(),
            (_, Form::Number, number) => number.parse::<u64>().ok()?.to_string(),
            (_, Form::Switch, "yes" | "true" | "up" | "1") => "yes".into(),
            (_, Form::Switch, _) => "no".into(),
            // A partition's `PreemptMode` is shown with the cluster's gang scheduling, or without.
            (key, Form::List, list) => {
                let items = list.split(',').filter(|item| (key, *item) != ("PreemptMode", "gang"));
                Vec::from_iter(BTreeSet::from_iter(items)).join(",")
            }
        })
    }
}

/// Reads `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, and rounds up as Slurm does.
fn minutes(time: &str) -> Option<u64> {
    let parts = time.split(['-', ':']).map(|part| part.parse::<u32>().ok());
    let parts: Vec<u32> = parts.collect::<Option<_>>()?;
    let first_unit = match parts.len() {
        _ if time.contains('-') => 0,
        3 => 1,
        _ => 2,
    };
    let units = [86_400, 3600, 60, 1][first_unit..].iter();
    Some(
        parts
            .iter()
            .zip(units)
            .map(|(part, unit)| u64::from(*part) * unit)
            .sum::<u64>()
            .div_ceil(60),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(line: &str) -> Settings {
        let pairs = line.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.into(), value.into())).collect()
    }

    fn changes(given: &str, shown: &str) -> Vec<ChangedSetting> {
        changes_to_partition(&settings(given), &settings(shown))
    }

    #[test]
    fn another_spelling_of_a_value_is_no_change() {
        for (given, shown) in [
            ("maxtime=90", "MaxTime=01:30:00"),
            ("MaxTime=2-0", "MaxTime=2-00:00:00"),
            ("MaxTime=0:30", "MaxTime=00:01:00"),
            ("MaxTime=INFINITE", "MaxTime=UNLIMITED"),
            ("AllowGroups=b,a", "AllowGroups=a,b"),
            ("OverSubscribe=yes", "OverSubscribe=YES:4"),
            ("Priority=7", "PriorityTier=7 PriorityJobFactor=7"),
            ("MaxMemPerNode=4G", "MaxMemPerNode=4096"),
            ("", "MinNodes=1 DefaultTime=NONE QoS=N/A PreemptMode=REQUEUE"),
        ] {
            assert_eq!(changes(given, shown), [], "{given}");
        }
    }

    #[test]
    fn a_change_is_kept_until_muster_changes_that_setting() {
        let found =
            changes("MaxTime=30 maxnodes=2", "MaxTime=01:00:00 MaxNodes=UNLIMITED RootOnly=YES");
        assert!(found.iter().all(ChangedSetting::can_be_kept));
        let over = |given| {
            let changes = [("p".into(), found.clone())].into();
            with_changes([("p".into(), settings(given))].into(), &changes).remove("p").unwrap()
        };
        assert_eq!(over("MaxTime=30 maxnodes=2"), settings("MaxTime=01:00:00 RootOnly=YES"));
        assert_eq!(over("MaxTime=45 maxnodes=3"), settings("MaxTime=45 maxnodes=3 RootOnly=YES"));
        assert!(!changes("", "QoS=high AllowGroups=a#b").iter().any(ChangedSetting::can_be_kept));
    }
}
