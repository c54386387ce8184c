//! The accounts, QOS and memberships that a cluster declares for Slurm's accounting.

use std::collections::BTreeSet;

pub use super::account_entity::{Accounts, DEFAULT_ACCOUNT, Entity, ROOT_ACCOUNT};
use super::account_keys;
use super::profile::Settings;
use super::user::{self, User};
use crate::words::some_of;

const MAX_ENTITIES: usize = 5000;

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
