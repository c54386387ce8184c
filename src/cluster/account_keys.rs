//! The settings that an account or a QOS may declare. `sacctmgr` builds SQL from its arguments, so
//! only known keys are taken, each with values of its own form.

pub use super::account_entity::PARENT;
use super::account_entity::{Entity, ROOT_ACCOUNT};
use super::profile::Settings;
use crate::words::{quoted, suggest};

const MAX_VALUE_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Count,
    /// A count, or `parent`.
    Share,
    Factor,
    Time,
    /// Amounts of trackable resources, such as `cpu=8,gres/gpu=2`.
    Resources,
    Name,
    Names,
}

#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub form: Form,
    /// The value that takes the setting away.
    pub reset: &'static str,
    /// What `sacctmgr` shows then, besides nothing.
    pub unset: &'static str,
}

const fn limit(name: &'static str, form: Form) -> Key {
    Key { name, form, reset: "-1", unset: "" }
}

const ACCOUNT: &[Key] = &[
    Key { name: PARENT, form: Form::Name, reset: ROOT_ACCOUNT, unset: ROOT_ACCOUNT },
    Key { name: "Fairshare", form: Form::Share, reset: "1", unset: "1" },
    Key { name: "QOS", form: Form::Names, reset: "", unset: "" },
    limit("DefaultQOS", Form::Name),
    limit("Priority", Form::Count),
    limit("GrpJobs", Form::Count),
    limit("GrpSubmitJobs", Form::Count),
    limit("GrpTRES", Form::Resources),
    limit("GrpTRESMins", Form::Resources),
    limit("GrpTRESRunMins", Form::Resources),
    limit("GrpWall", Form::Time),
    limit("MaxJobs", Form::Count),
    limit("MaxSubmitJobs", Form::Count),
    limit("MaxTRES", Form::Resources),
    limit("MaxTRESMins", Form::Resources),
    limit("MaxWall", Form::Time),
];

const QOS: &[Key] = &[
    Key { name: "Priority", form: Form::Count, reset: "0", unset: "0" },
    Key { name: "Preempt", form: Form::Names, reset: "", unset: "" },
    Key { name: "PreemptMode", form: Form::Names, reset: "cluster", unset: "cluster" },
    Key { name: "GraceTime", form: Form::Count, reset: "0", unset: "00:00:00" },
    Key { name: "UsageFactor", form: Form::Factor, reset: "1", unset: "1.000000" },
    limit("Flags", Form::Names),
    limit("GrpJobs", Form::Count),
    limit("GrpSubmitJobs", Form::Count),
    limit("GrpTRES", Form::Resources),
    limit("GrpTRESMins", Form::Resources),
    limit("GrpWall", Form::Time),
    limit("MaxJobsPerAccount", Form::Count),
    limit("MaxJobsPerUser", Form::Count),
    limit("MaxSubmitJobsPerAccount", Form::Count),
    limit("MaxSubmitJobsPerUser", Form::Count),
    limit("MaxTRES", Form::Resources),
    limit("MaxTRESPerAccount", Form::Resources),
    limit("MaxTRESPerNode", Form::Resources),
    limit("MaxTRESPerUser", Form::Resources),
    limit("MaxWall", Form::Time),
    limit("MinTRES", Form::Resources),
];

impl Key {
    pub fn all_of(entity: &Entity) -> &'static [Self] {
        match entity {
            Entity::Qos(_) => QOS,
            Entity::Account(_) => ACCOUNT,
            Entity::Member { .. } => &ACCOUNT[1..],
        }
    }
}

impl Form {
    fn check(self, value: &str) -> Result<(), &'static str> {
        let is_count =
            |text: &str| text.parse::<u32>().is_ok_and(|it| it < 1 << 31) && !text.starts_with('+');
        let is_amount =
            |text: &str| text.trim_end_matches(['k', 'm', 'g', 't', 'p']).parse::<u64>().is_ok();
        let is_resource = |text: &str| text.split(['/', ':', '.']).all(|part| name(part).is_ok());
        let (is_valid, example) = match self {
            Self::Count => (is_count(value), "a whole number"),
            Self::Share => (is_count(value) || value == "parent", "a whole number, or `parent`"),
            Self::Factor => (value.splitn(2, '.').all(is_count), "a number such as 0.5"),
            Self::Time => {
                let parts = Vec::from_iter(value.splitn(2, '-').flat_map(|it| it.splitn(3, ':')));
                (
                    parts.len() <= 4 && parts.into_iter().all(is_count),
                    "a time such as 90, 12:00:00 or 2-0",
                )
            }
            Self::Resources => {
                let is_pair = |pair: &str| {
                    pair.split_once('=').is_some_and(|it| is_resource(it.0) && is_amount(it.1))
                };
                (value.split(',').all(is_pair), "a list such as cpu=8,mem=64G,gres/gpu=2")
            }
            Self::Name => (name(value).is_ok(), "a name"),
            Self::Names => (value.split(',').all(|it| name(it).is_ok()), "a list of names"),
        };
        if is_valid && value.len() <= MAX_VALUE_BYTES { Ok(()) } else { Err(example) }
    }
}

/// Checks the name of an account or a QOS. Slurm keeps those in lowercase.
pub fn name(given: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if given.len() > 63
        || !given.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !given.chars().all(is_plain)
    {
        return Err(format!(
            "{} must be 1 to 63 letters and digits, with `-` or `_` after the first",
            quoted(given)
        ));
    }
    Ok(given.to_lowercase())
}

/// Returns the settings in one spelling.
pub fn check(entity: &Entity, given: &Settings) -> Result<Settings, String> {
    let keys = Key::all_of(entity);
    let checked = |(typed, value): (&String, &String)| {
        let key =
            keys.iter().find(|key| key.name.eq_ignore_ascii_case(typed)).ok_or_else(|| {
                let known = keys.iter().map(|key| key.name).chain(["Users"]);
                format!("{entity} has no setting {}{}", quoted(typed), suggest(typed, known))
            })?;
        let plain = Vec::from_iter(value.split(',').map(str::trim)).join(",").to_lowercase();
        key.form.check(&plain).map_err(|form| {
            format!("`{}` of {entity} must be {form}, not {}", key.name, quoted(value))
        })?;
        // Slurm's units are capitals.
        let with_unit = |pair: &str| {
            pair.split_once('=')
                .map_or(pair.into(), |(name, amount)| format!("{name}={}", amount.to_uppercase()))
        };
        Ok((key.name.to_owned(), Vec::from_iter(plain.split(',').map(with_unit)).join(",")))
    };
    given.iter().map(checked).collect()
}
