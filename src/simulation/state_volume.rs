//! A model of what a controller's volume holds besides the queue's jobs, and of the images that read it.

use std::collections::BTreeSet;

use super::world::World;
use crate::cluster::account_keys::{Form, Key};
use crate::cluster::accounts::{Accounts, Entity};
use crate::error::{Kind, Result};
use crate::slurm::{AccountChange, IS_DEFAULT, Version};

/// This image has the usual release, and its nodes fail the probe.
pub const BAD_NODES: &str = "bad-nodes";
/// This image has a newer release, whose slurmdbd works and whose slurmctld does not.
pub const BAD_SLURMCTLD: &str = "newer-bad-slurmctld";

pub fn release_in(image: &str) -> Version {
    match image {
        "ancient" => Version(22, 5),
        _ if image.starts_with("newer") => Version(26, 5),
        _ => Version(24, 11),
    }
}

#[derive(Default)]
pub struct StateVolume {
    /// The release that last wrote the queue.
    pub queue_release: Version,
    pub database: Database,
    /// The copy of an upgrade that has not been committed, and whether MariaDB has started since.
    copy: Option<(Database, bool)>,
}

#[derive(Clone, Default)]
pub struct Database {
    release: Version,
    pub accounts: Accounts,
}

/// Does what the start of this daemon does to the volume. No daemon may meet a later release's data.
pub fn before_starting(world: &mut World, id: &str, daemon: &str) -> Result<()> {
    let machine = &world.machines[id];
    let (release, is_bad) = (release_in(&machine.image), machine.image == BAD_SLURMCTLD);
    let volume = &mut world.slurms.entry(machine.cluster.clone()).or_default().volume;
    let written = match daemon {
        "mariadbd" => {
            if let Some((copy, is_used)) = &mut volume.copy
                && std::mem::replace(is_used, true)
            {
                volume.database = copy.clone();
            }
            return Ok(());
        }
        "slurmdbd" => {
            volume.database.accounts.entry(Entity::Qos("normal".into())).or_default();
            std::mem::replace(&mut volume.database.release, release)
        }
        "slurmctld" if is_bad => {
            return Err(Kind::Precondition.because("slurmctld exited with code 1"));
        }
        "slurmctld" => {
            volume.copy = None;
            std::mem::replace(&mut volume.queue_release, release)
        }
        "slurmd" => {
            let controller = volume.queue_release;
            world.require(controller.supports(release), || {
                format!("slurmd {release} meets slurmctld {controller}")
            });
            return Ok(());
        }
        _ => return Ok(()),
    };
    let can_read = !written.is_known() || release.supports(written);
    world.require(can_read, || format!("{daemon} {release} has started on the data of {written}"));
    Ok(())
}

pub fn copy(world: &mut World, id: &str) -> Result<()> {
    let life = world.life(id).unwrap();
    let is_quiet = !["slurmctld", "slurmdbd", "mariadbd"].iter().any(|it| life.runs(it));
    world.require(is_quiet, || "the state was copied while a daemon ran".into());
    let volume = &mut world.slurms.get_mut(&world.machines[id].cluster).unwrap().volume;
    volume.copy = Some((volume.database.clone(), false));
    Ok(())
}

pub fn try_slurmctld(world: &mut World, id: &str) -> Result<()> {
    let machine = &world.machines[id];
    let (is_bad, has_copy) =
        (machine.image == BAD_SLURMCTLD, world.slurms[&machine.cluster].volume.copy.is_some());
    world.require(has_copy, || "a slurmctld was tried without a copy of the queue".into());
    if is_bad { Err(Kind::Precondition.because("the new slurmctld does not work")) } else { Ok(()) }
}

impl Database {
    pub fn qos_names(&self) -> BTreeSet<String> {
        let name = |entity: &Entity| {
            if let Entity::Qos(name) = entity { Some(name.clone()) } else { None }
        };
        self.accounts.keys().filter_map(name).collect()
    }

    pub fn change(&mut self, change: &AccountChange) -> Result<()> {
        let needs = match change {
            AccountChange::Add(entity) => entity.needs(&Default::default()),
            AccountChange::Set(entity, settings) => entity.needs(settings),
            _ => Vec::new(),
        };
        let is_name = |entity: &&Entity| !["QOS ", "QOS -1"].contains(&&*entity.to_string());
        if let Some(missing) = needs
            .iter()
            .filter(is_name)
            .find(|it| !it.is_built_in() && !self.accounts.contains_key(it))
        {
            return Err(Kind::Precondition.because(format!("there is no {missing}")));
        }
        match change {
            AccountChange::Add(entity) => drop(self.accounts.entry(entity.clone()).or_default()),
            AccountChange::Set(entity, settings) => {
                let Some(known) = self.accounts.get_mut(entity) else { return Ok(()) };
                for key in Key::all_of(entity) {
                    match settings.get(key.name) {
                        Some(value)
                            if value == key.reset
                                || (key.form == Form::Resources && value.ends_with("-1")) =>
                        {
                            known.remove(key.name)
                        }
                        Some(value) => known.insert(key.name.into(), value.clone()),
                        None => None,
                    };
                }
            }
            AccountChange::SetDefault { user, account } => {
                for (entity, settings) in &mut self.accounts {
                    match entity {
                        Entity::Member { account: other, user: name }
                            if name == user && other == account =>
                        {
                            settings.insert(IS_DEFAULT.into(), "yes".into())
                        }
                        Entity::Member { user: name, .. } if name == user => {
                            settings.remove(IS_DEFAULT)
                        }
                        _ => None,
                    };
                }
            }
            AccountChange::Remove(entity) => {
                if self.accounts.get(entity).is_some_and(|it| it.contains_key(IS_DEFAULT)) {
                    return Err(
                        Kind::Precondition.because("a user's default account cannot be removed")
                    );
                }
                self.accounts.remove(entity);
            }
        }
        Ok(())
    }
}
