//! The accounts, QOS and memberships that a cluster declares for Slurm's accounting.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::account_keys::{self, PARENT};
use super::profile::Settings;
use super::user::{self, User};
use crate::words::{quoted, some_of};

/// Every user is in this account.
pub const DEFAULT_ACCOUNT: &str = "default";
pub const ROOT_ACCOUNT: &str = "root";
const MAX_ENTITIES: usize = 5000;

/// Something that slurmdbd keeps settings for. The order is one in which they can be added.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum Entity {
    Qos(String),
    Account(String),
    /// Slurm calls this a user's association.
    Member {
        account: String,
        user: String,
    },
}

/// Settings go by the names that `sacctmgr` has for them.
pub type Accounts = BTreeMap<Entity, Settings>;

impl Entity {
    /// Whether a cluster has it without declaring it, so that it never goes.
    pub fn is_built_in(&self) -> bool {
        match self {
            Self::Qos(name) => name == "normal",
            Self::Account(name) | Self::Member { account: name, .. } => {
                [DEFAULT_ACCOUNT, ROOT_ACCOUNT].contains(&&**name)
            }
        }
    }

    /// The accounts and QOS that must exist for it to have these settings.
    pub fn needs(&self, settings: &Settings) -> Vec<Self> {
        let named = |key: &str| {
            settings.get(key).into_iter().flat_map(|list| list.split(',').map(String::from))
        };
        let qos = ["QOS", "DefaultQOS", "Preempt"].into_iter().flat_map(named).map(Self::Qos);
        let own = match self {
            Self::Member { account, .. } => Some(account.clone()),
            _ => None,
        };
        named(PARENT).chain(own).map(Self::Account).chain(qos).collect()
    }

    /// How many parents it has among `accounts`. This is their number if the parents form a circle.
    pub fn depth_in(&self, accounts: &Accounts) -> usize {
        let parent = |it: &Self| Some(Self::Account(accounts.get(it)?.get(PARENT)?.clone()));
        std::iter::successors(parent(self), parent).take(accounts.len() + 1).count()
    }
}

impl Display for Entity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Qos(name) => write!(f, "QOS {name}"),
            Self::Account(name) => write!(f, "account {name}"),
            Self::Member { account, user } => write!(f, "user {user} of account {account}"),
        }
    }
}

impl From<Entity> for String {
    fn from(entity: Entity) -> Self {
        entity.to_string()
    }
}

impl TryFrom<String> for Entity {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match Vec::from_iter(text.split(' '))[..] {
            ["QOS", name] => Ok(Self::Qos(name.into())),
            ["account", name] => Ok(Self::Account(name.into())),
            ["user", user, "of", "account", account] => {
                Ok(Self::Member { account: account.into(), user: user.into() })
            }
            _ => Err(format!("{} is no account, QOS or user", quoted(&text))),
        }
    }
}

/// Checks one QOS as it was typed.
pub fn declare_qos(name: &str, given: &Settings) -> Result<Accounts, String> {
    let entity = Entity::Qos(account_keys::name(name)?);
    Ok([(entity.clone(), account_keys::check(&entity, given)?)].into())
}

/// Checks one account as it was typed. Its `Users` are a list of `NAME` or `NAME:FAIRSHARE`.
pub fn declare_account(name: &str, given: &Settings) -> Result<Accounts, String> {
    let account = account_keys::name(name)?;
    if account == ROOT_ACCOUNT {
        return Err("`root` is Slurm's own account".into());
    }
    let (users, own): (Settings, Settings) =
        given.clone().into_iter().partition(|(key, _)| key.eq_ignore_ascii_case("Users"));
    let entity = Entity::Account(account.clone());
    let mut declared = Accounts::from([(entity.clone(), account_keys::check(&entity, &own)?)]);
    for text in
        users.values().flat_map(|list| list.split(',')).map(str::trim).filter(|it| !it.is_empty())
    {
        let (name, share) =
            text.split_once(':').map_or((text, None), |(name, share)| (name, Some(share)));
        user::check_name(name).map_err(|why| format!("`Users`: {why}"))?;
        let member = Entity::Member { account: account.clone(), user: name.into() };
        let share = Settings::from_iter(share.map(|share| ("Fairshare".into(), share.into())));
        declared.insert(member.clone(), account_keys::check(&member, &share)?);
    }
    Ok(declared)
}

/// Lays `top` over `base`. An account of `top` replaces the one of its name, with all its users.
pub fn lay_over(mut base: Accounts, top: Accounts) -> Accounts {
    base.retain(|entity, _| match entity {
        Entity::Member { account, .. } => !top.contains_key(&Entity::Account(account.clone())),
        _ => true,
    });
    base.extend(top);
    base
}

pub fn check_references(accounts: &Accounts) -> Result<(), String> {
    if accounts.len() > MAX_ENTITIES {
        return Err(format!("there are more than {MAX_ENTITIES} accounts, QOS and memberships"));
    }
    for (entity, settings) in accounts {
        let mut needed = entity.needs(settings).into_iter();
        if let Some(missing) = needed.find(|it| !it.is_built_in() && !accounts.contains_key(it)) {
            return Err(format!("{entity} names {missing}, which is not declared"));
        }
        if entity.depth_in(accounts) > accounts.len() {
            return Err(format!("the parents of {entity} form a circle"));
        }
    }
    Ok(())
}

/// A warning about the members who are not users of the server, if there are any.
pub fn unknown_members(accounts: &Accounts, users: &[User]) -> Option<String> {
    let unknown = BTreeSet::from_iter(accounts.keys().filter_map(|entity| match entity {
        Entity::Member { user, .. } if users.iter().all(|it| it.name != *user) => Some(user),
        _ => None,
    }));
    (!unknown.is_empty()).then(|| {
        format!(
            "these are not users yet, and join their accounts when they are: {}",
            some_of(unknown)
        )
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::cluster::overrides::parse_settings;

    /// Takes lines such as `account vision Fairshare=3`.
    pub fn declared(text: &str) -> Result<Accounts, String> {
        let mut all = Accounts::new();
        for line in text.lines() {
            let mut words = line.trim().splitn(3, ' ').chain([""]);
            let [kind, name, settings] = std::array::from_fn(|_| words.next().unwrap());
            let declare = if kind == "qos" { declare_qos } else { declare_account };
            all.extend(declare(name, &parse_settings(settings)?)?);
        }
        check_references(&all).map(|()| all)
    }

    #[test]
    fn keys_match_in_any_case_and_users_may_have_shares() {
        let accounts =
            declared("account a fairshare=3, users=ann:5, bob,grptres=cpu=4, gres/gpu=2").unwrap();
        assert_eq!(
            serde_json::to_string(&accounts).unwrap(),
            r#"{"account a":{"Fairshare":"3","GrpTRES":"cpu=4,gres/gpu=2"},"user ann of account a":{"Fairshare":"5"},"user bob of account a":{}}"#
        );
    }

    #[test]
    fn what_slurmdbd_would_misread_is_refused_with_its_cause() {
        let cases = [
            "account root",
            "account a'b",
            "account a Fairshar=1",
            "account a Fairshare=many",
            "account a MaxWall=2h",
            "account a GrpTRES=cpu",
            "account a Users=ann'--",
            "account a Users=ann:x",
            "account a Parent=b",
            "account a Parent=b\naccount b Parent=a",
            "account a QOS=normal,high",
            "qos q Parent=root",
            "qos q Flags=Deny OnLimit",
        ];
        insta::assert_snapshot!(cases.map(|text| declared(text).unwrap_err()).join("\n"));
    }
}
