//! The things that Slurm's accounting keeps settings for.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::words::quoted;

/// Every user is in this account.
pub const DEFAULT_ACCOUNT: &str = "default";
pub const ROOT_ACCOUNT: &str = "root";
/// The setting that names an account's parent.
pub const PARENT: &str = "Parent";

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
pub type Accounts = BTreeMap<Entity, BTreeMap<String, String>>;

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
    pub fn needs(&self, settings: &BTreeMap<String, String>) -> Vec<Self> {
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
