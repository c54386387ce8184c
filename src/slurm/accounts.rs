//! Reading and changing accounts, QOS and memberships with `sacctmgr`.

use super::Slurm;
use crate::cluster::account_keys::{Key, PARENT};
use crate::cluster::accounts::{Accounts, Entity};
use crate::cluster::profile::Settings;
use crate::error::Result;

/// This key marks the membership that a user's jobs have unless they name another.
pub const IS_DEFAULT: &str = "IsDefault";

/// Each may be repeated.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AccountChange {
    Add(Entity),
    Set(Entity, Settings),
    SetDefault {
        user: String,
        account: String,
    },
    /// Slurm refuses this while a job runs that uses it.
    Remove(Entity),
}

impl Slurm {
    /// All that slurmdbd has, each with the settings that are its own and not inherited.
    pub async fn accounts(&self) -> Result<Accounts> {
        let format = |first: &str, entity: Entity| {
            let keys =
                Key::all_of(&entity).iter().map(|key| key.name.replace(PARENT, "ParentName"));
            format!("format={first},{}", Vec::from_iter(keys).join(","))
        };
        let of_qos = format("Name", Entity::Qos(String::new()));
        let of_associations = format("Account,User,Partition", Entity::Account(String::new()));
        let words =
            (["show", "qos", &of_qos], ["show", "associations", "WOPLimits", &of_associations]);
        let (qos, associations, users) = tokio::try_join!(
            self.sacctmgr(&words.0),
            self.sacctmgr(&words.1),
            self.sacctmgr(&["show", "users", "format=User,DefaultAccount"]),
        )?;
        Ok(parse(&qos, &associations, &users))
    }

    pub async fn change_account(&self, change: &AccountChange) -> Result<()> {
        let words: Vec<String> = match change {
            AccountChange::Add(entity) => [vec!["add".into()], naming(entity, None)].concat(),
            AccountChange::Set(entity, settings) => {
                let pairs = settings.iter().map(|(key, value)| format!("{key}={value}"));
                [
                    vec!["modify".into()],
                    naming(entity, Some("where")),
                    vec!["set".into()],
                    pairs.collect(),
                ]
                .concat()
            }
            AccountChange::SetDefault { user, account } => {
                let (user, account) = (format!("Name={user}"), format!("DefaultAccount={account}"));
                ["modify", "user", "where", &user, "set", &account].map(String::from).into()
            }
            AccountChange::Remove(entity) => {
                [vec!["remove".into()], naming(entity, Some("where"))].concat()
            }
        };
        let is_done = |said: &str| {
            [
                "Nothing new added",
                "Nothing added",
                "Already existing",
                "Nothing modified",
                "Nothing deleted",
                "Data has not changed",
            ]
            .iter()
            .any(|words| said.contains(words))
        };
        match self.sacctmgr(&Vec::from_iter(words.iter().map(String::as_str))).await {
            Err(error) if is_done(&error.message) => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}

fn naming(entity: &Entity, between: Option<&str>) -> Vec<String> {
    let (kind, name, account) = match entity {
        Entity::Qos(name) => ("qos", name, None),
        Entity::Account(name) => ("account", name, None),
        Entity::Member { account, user } => ("user", user, Some(format!("Account={account}"))),
    };
    let start = [kind].into_iter().chain(between).map(String::from);
    start.chain([format!("Name={name}")]).chain(account).collect()
}

fn parse(qos: &str, associations: &str, users: &str) -> Accounts {
    let with_settings = |entity: Entity, values: &[&str]| {
        let pairs = Key::all_of(&entity).iter().zip(values);
        let set = pairs.filter(|(key, value)| !["", key.unset].contains(value));
        let settings =
            Settings::from_iter(set.map(|(key, value)| (key.name.into(), value.to_string())));
        (entity, settings)
    };
    let member =
        |account: &str, user: &str| Entity::Member { account: account.into(), user: user.into() };
    let mut found = Accounts::new();
    for line in qos.lines() {
        if let [name, values @ ..] = &Vec::from_iter(line.split('|'))[..] {
            found.extend([with_settings(Entity::Qos(name.to_string()), values)]);
        }
    }
    for line in associations.lines() {
        found.extend(match &Vec::from_iter(line.split('|'))[..] {
            [account, "", "", values @ ..] => {
                Some(with_settings(Entity::Account(account.to_string()), values))
            }
            [account, user, "", _parent, values @ ..] => {
                Some(with_settings(member(account, user), values))
            }
            _ => None,
        });
    }
    for (user, account) in users.lines().filter_map(|line| line.split_once('|')) {
        found
            .entry(member(account, user))
            .and_modify(|it| _ = it.insert(IS_DEFAULT.into(), "yes".into()));
    }
    found
}
