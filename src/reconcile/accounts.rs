//! The record of a cluster's declared accounts, and the changes and the drift that follow from it. Pure.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cluster::account_keys::{Form, Key, PARENT};
use crate::cluster::accounts::{Accounts, DEFAULT_ACCOUNT, Entity};
use crate::cluster::profile::Settings;
use crate::pb::muster::Drift;
use crate::slurm::{AccountChange, IS_DEFAULT};

/// Stands for a value that slurmdbd may or may not have. Nobody can declare it.
const UNKNOWN: &str = "?";
/// The key that is unknown while its whole entity is being added or removed.
const EXISTS: &str = "exists";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeclaredAccounts {
    pub wanted: Accounts,
    /// What slurmdbd has been told. Only the differences from this are sent, so operators' changes stay.
    pub given: Accounts,
    /// How slurmdbd showed each given value, which may be in other units or another order.
    shown: Accounts,
    /// What slurmdbd had before an update declared it, with its settings at that time.
    adopted: Accounts,
}

impl DeclaredAccounts {
    /// Adds `declared` to what is wanted, and records which of it is in `live` already.
    pub fn add(&mut self, declared: &Accounts, live: &Accounts) {
        self.adopted.retain(|entity, _| self.given.contains_key(entity));
        for (entity, settings) in live {
            if declared.contains_key(entity) && !self.given.contains_key(entity) {
                let mut settings = settings.clone();
                settings.remove(IS_DEFAULT);
                self.adopted.insert(entity.clone(), settings);
            }
        }
        self.wanted.extend(declared.clone());
    }

    /// Wants `old` again, and what has been adopted since as it was.
    pub fn go_back(&mut self, old: &Accounts) {
        self.wanted = self.adopted.clone().into_iter().chain(old.clone()).collect();
    }

    /// Leaves what has been adopted since `old` to the operators again, without removing it.
    pub fn forget_adopted(&mut self, old: &Accounts) {
        for entity in std::mem::take(&mut self.adopted).keys().filter(|it| !old.contains_key(it)) {
            for record in [&mut self.wanted, &mut self.given, &mut self.shown] {
                record.remove(entity);
            }
        }
    }

    /// What `given` must say before slurmdbd is told of `target`, so that a crash halfway loses nothing.
    pub fn before_giving(&self, target: &Accounts) -> Accounts {
        let mut marked = self.given.clone();
        for entity in BTreeSet::from_iter(self.given.keys().chain(target.keys())) {
            let unknown: Vec<&str> = match (self.given.get(entity), target.get(entity)) {
                (Some(old), Some(new)) => {
                    let keys =
                        old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
                    keys.map(String::as_str).collect()
                }
                (_, new) => new
                    .into_iter()
                    .flat_map(Settings::keys)
                    .map(String::as_str)
                    .chain([EXISTS])
                    .collect(),
            };
            let settings = marked.entry(entity.clone()).or_default();
            settings.extend(unknown.into_iter().map(|key| (key.into(), UNKNOWN.into())));
        }
        marked
    }

    /// Records that slurmdbd has taken `target`, and then showed `live`.
    pub fn after_giving(&mut self, target: &Accounts, live: &Accounts) {
        let shown = |(entity, settings): (&Entity, &Settings)| {
            let value = |(key, value): (&String, &String)| {
                let was_sent = self.given.get(entity).and_then(|it| it.get(key)) != Some(value);
                let source = if was_sent { live } else { &self.shown };
                Some((key.clone(), source.get(entity)?.get(key)?.clone()))
            };
            (entity.clone(), Settings::from_iter(settings.iter().filter_map(value)))
        };
        (self.shown, self.given) = (target.iter().map(shown).collect(), target.clone());
    }

    pub fn is_changing(&self) -> bool {
        self.given.values().flatten().any(|(_, value)| value == UNKNOWN)
    }

    /// The settings that an entity keeps while it waits for its jobs.
    pub fn known_settings(&self, entity: &Entity) -> Settings {
        let settings = self.given.get(entity).into_iter().flatten();
        settings
            .filter(|(_, value)| *value != UNKNOWN)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// The changes that take slurmdbd, which has `live`, to `target`, in an order that it accepts.
    pub fn changes(&self, target: &Accounts, live: &Accounts) -> Vec<AccountChange> {
        let absent = target.keys().filter(|entity| !live.contains_key(entity));
        let mut changes = Vec::from_iter(absent.cloned().map(AccountChange::Add));
        let undeclared =
            self.given.keys().filter(|it| !target.contains_key(it) && live.contains_key(it));
        let (staying, mut going): (Vec<_>, Vec<_>) = undeclared.partition(|it| it.is_built_in());
        // Slurm would remove an account's children with it, also those that an operator has made.
        let parent = |it: &Entity| Some(Entity::Account(live.get(it)?.get(PARENT)?.clone()));
        for own in live.keys().filter(|it| !self.given.contains_key(it) && !target.contains_key(it))
        {
            let ancestors = std::iter::successors(parent(own), parent).take(live.len());
            ancestors.for_each(|ancestor| going.retain(|it| **it != ancestor));
        }

        // From the top down, no account is ever put under its own child.
        let mut set = Vec::from_iter(target.keys().chain(staying));
        set.sort_by_key(|entity| {
            (matches!(entity, Entity::Member { .. }), entity.depth_in(target))
        });
        for entity in set {
            let settings = self.settings_to_send(entity, target, live);
            changes.extend(
                (!settings.is_empty()).then(|| AccountChange::Set(entity.clone(), settings)),
            );
        }
        changes.extend(self.moves_of_defaults(target, live, &going));
        going.sort_by_key(|it| {
            Reverse((matches!(it, Entity::Member { .. }), it.depth_in(live), *it))
        });
        changes.extend(going.into_iter().cloned().map(AccountChange::Remove));
        changes
    }

    fn settings_to_send(&self, entity: &Entity, target: &Accounts, live: &Accounts) -> Settings {
        let value = |key: &Key| {
            let [old, new, now] = [&self.given, target, live]
                .map(|it| it.get(entity).and_then(|it| it.get(key.name)));
            if (old == new && live.contains_key(entity)) || (new.is_none() && now.is_none()) {
                return None;
            }
            // A list of resources changes only those that it names.
            let names = |list: Option<&String>| {
                let pairs = list.into_iter().flat_map(|it| it.split(','));
                BTreeSet::from_iter(
                    pairs.filter_map(|pair| Some(pair.split_once('=')?.0.to_owned())),
                )
            };
            let value = match key.form {
                Form::Resources => {
                    let resets = (&names(now) - &names(new))
                        .into_iter()
                        .map(|name| format!("{name}={}", key.reset));
                    Vec::from_iter(new.cloned().into_iter().chain(resets)).join(",")
                }
                _ => new.map_or(key.reset, String::as_str).into(),
            };
            Some((key.name.into(), value))
        };
        Key::all_of(entity).iter().filter_map(value).collect()
    }

    /// A user's first declared account becomes their default, and one that goes stops being it.
    fn moves_of_defaults(
        &self,
        target: &Accounts,
        live: &Accounts,
        going: &[&Entity],
    ) -> Vec<AccountChange> {
        let mut first: BTreeMap<&String, (&String, &Entity)> = BTreeMap::new();
        for entity in target.keys().filter(|it| !it.is_built_in()) {
            if let Entity::Member { account, user } = entity {
                first.entry(user).or_insert((account, entity));
            }
        }
        let mut changes = Vec::new();
        for (entity, _) in live.iter().filter(|(_, settings)| settings.contains_key(IS_DEFAULT)) {
            let Entity::Member { account: old, user } = entity else { continue };
            let is_going =
                going.contains(&entity) || going.contains(&&Entity::Account(old.clone()));
            let is_new = |it: &Entity| self.given.get(it).is_none_or(|it| it.contains_key(EXISTS));
            let account = match first.get(user) {
                Some((account, member))
                    if is_going || (old == DEFAULT_ACCOUNT && is_new(member)) =>
                {
                    account.to_string()
                }
                None if is_going => DEFAULT_ACCOUNT.into(),
                _ => continue,
            };
            let member = Entity::Member { account: account.clone(), user: user.clone() };
            let needed = [Entity::Account(account.clone()), member].into_iter();
            changes.extend(
                needed
                    .filter(|it| !live.contains_key(it) && !target.contains_key(it))
                    .map(AccountChange::Add),
            );
            changes.push(AccountChange::SetDefault { user: user.clone(), account });
        }
        changes
    }

    /// How `live` differs from what was given. What was never declared is left out, apart from the
    /// users of declared accounts.
    pub fn drift(&self, live: &Accounts) -> Vec<Drift> {
        let mut found = Vec::new();
        if self.is_changing() {
            return found;
        }
        let mut add = |entity: &Entity, field: &str, expected: &str, is: &str| {
            let [field, expected, is] = [field, expected, is].map(String::from);
            found.push(Drift { subject: entity.to_string(), field, expected, found: is });
        };
        for (entity, shown) in &self.shown {
            let Some(now) = live.get(entity) else {
                add(entity, EXISTS, "yes", "no");
                continue;
            };
            for key in
                Key::all_of(entity).iter().filter(|key| shown.get(key.name) != now.get(key.name))
            {
                let unset = if key.unset.is_empty() { "not set" } else { key.unset };
                let [expected, is] =
                    [shown, now].map(|it| it.get(key.name).map_or(unset, String::as_str));
                add(entity, key.name, expected, is);
            }
        }
        for entity in live.keys().filter(|it| !it.is_built_in() && !self.given.contains_key(it)) {
            if matches!(entity, Entity::Member { account, .. } if self.given.contains_key(&Entity::Account(account.clone())))
            {
                add(entity, EXISTS, "no", "yes");
            }
        }
        found
    }

    /// Has the reconciler take this drift back. Says whether it is drift of an account.
    pub fn revert(&mut self, drift: &Drift) -> bool {
        let entity = Entity::try_from(drift.subject.clone());
        entity
            .map(|it| self.given.entry(it).or_default().insert(drift.field.clone(), UNKNOWN.into()))
            .is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::accounts::tests::declared;

    #[test]
    fn only_differences_are_sent_and_what_goes_is_last() {
        let before = declared("qos old\naccount a GrpTRES=cpu=4,mem=1G,MaxJobs=2\naccount b Parent=a,Users=ann\naccount c Parent=b").unwrap();
        let after =
            declared("account a Parent=d,GrpTRES=cpu=8,MaxJobs=2\naccount d Users=ann").unwrap();
        let mut live = before.clone();
        let ann = Entity::Member { account: "b".into(), user: "ann".into() };
        live.insert(ann, [(IS_DEFAULT.into(), "yes".into())].into());
        let mut record = DeclaredAccounts { given: before, ..Default::default() };
        record.given = record.before_giving(&after);
        assert_eq!(record.before_giving(&after), record.given);
        insta::assert_snapshot!(String::from_iter(
            record.changes(&after, &live).iter().map(|it| format!("{it:?}\n"))
        ));
    }

    #[test]
    fn a_change_that_may_have_been_made_is_taken_back_when_it_is_no_longer_wanted() {
        let (before, after) =
            (declared("account a").unwrap(), declared("account a MaxJobs=1").unwrap());
        let mut record = DeclaredAccounts { given: before.clone(), ..Default::default() };
        record.given = record.before_giving(&after);
        let reset = AccountChange::Set(
            Entity::Account("a".into()),
            [("MaxJobs".into(), "-1".into())].into(),
        );
        assert_eq!(record.changes(&before, &after), [reset]);
    }
}
