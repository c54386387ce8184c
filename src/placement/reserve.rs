//! Reservations. Each keeps its capacity as idle holds, which its project's requests take over.

use std::collections::HashMap;

use super::hold::{Hold, HoldState, Slot, new_id};
use super::lend::has_a_short_device;
use super::scheduler::{Outcome, Scheduler};
use super::{Filter, Request, Reservation, Terms};
use crate::cluster::names::digest;

impl Reservation {
    fn request(&self, count: usize) -> Request {
        Request {
            project: self.project.clone(),
            ..Request::of_machine(&self.machine, &self.zone, count)
        }
    }

    fn version(&self) -> String {
        digest(crate::store::to_json(&(&self.zone, &self.machine)))
    }
}

fn is_idle_for(request: &Request, hold: &Hold) -> bool {
    hold.state == HoldState::Reserved
        && !request.avoided_hardware.iter().any(|it| it.shares_a_device_with(hold))
}

impl Scheduler {
    pub(super) fn slots(&self, name: &str) -> impl Iterator<Item = &Hold> {
        self.board.slots.get(name).into_iter().flatten().map(|id| &self.board.holds[id])
    }

    /// Searches within a reservation, by removing its idle holds from the board for the search and
    /// allowing only their hosts.
    pub(super) fn search_reservation(&mut self, request: &Request, name: &str) -> Outcome {
        let settings = self.settings.clone();
        let reservation = &settings.reservations[name];
        if reservation.project != request.project {
            return Outcome {
                refusal: format!("reservation `{name}` is not project `{}`'s", request.project),
                ..Outcome::default()
            };
        }
        let idle: Vec<String> = self
            .slots(name)
            .filter(|hold| is_idle_for(request, hold))
            .map(|hold| hold.id.clone())
            .collect();
        let idle: Vec<Hold> = idle.iter().filter_map(|id| self.board.remove(id)).collect();
        let mut allowed = HashMap::new();
        idle.iter()
            .filter_map(|hold| self.board.map.find(&hold.host))
            .for_each(|host| *allowed.entry(host).or_default() += 1);

        let mut sized = Request { shape: reservation.machine.shape(), ..request.clone() };
        // Inherit the machine type's tags, which may be needed to get onto the reserved hosts. The
        // caller's own rules win.
        for (tag, strategy) in &reservation.machine.rules.tags {
            sized.rules.tags.entry(tag.clone()).or_insert(*strategy);
        }
        sized.rules.tolerations.extend(reservation.machine.rules.tolerations.iter().cloned());
        if sized.rules.pool.is_empty() {
            sized.rules.pool.clone_from(&reservation.machine.rules.pool);
        }
        let mut outcome = self.search(&sized, request.ignored, Some(allowed.clone()));
        // `reclaim` evicts the borrowers that turn out to be in the way.
        let on_hosts = allowed.keys().flat_map(|host| self.board.holds_on(*host));
        let mut spot =
            Vec::from_iter(on_hosts.filter(|hold| hold.spot).map(|hold| hold.id.clone()));
        spot.sort();
        if !outcome.refusal.is_empty() && !spot.is_empty() {
            outcome = self.without(&spot, |it| it.search(&sized, request.ignored, Some(allowed)));
        }
        if !outcome.refusal.is_empty() && outcome.assignments.len() == idle.len() {
            let (first_line, id) = (
                outcome.refusal.lines().next().unwrap_or_default(),
                name.rsplit('/').next().unwrap_or(name),
            );
            let unplaced =
                match reservation.count.saturating_sub(self.slots(name).count() + idle.len()) {
                    0 => String::new(),
                    short => format!(", and the fleet has no room for {short} of them"),
                };
            outcome.refusal = format!(
                "{first_line}\n  reservation `{id}` has {} of {} free{unplaced}\n\nhint: ask for fewer, or enlarge it in the configuration",
                idle.len(),
                reservation.count
            );
        }
        idle.into_iter().for_each(|hold| self.board.insert(hold));
        outcome
    }

    pub(super) fn take_slot(&mut self, request: &Request, host: usize) -> Option<Hold> {
        let Terms::Reserved(name) = &request.terms else { return None };
        let is_idle = |hold: &&Hold| {
            is_idle_for(request, hold)
                && hold.slot.as_ref().is_some_and(|slot| slot.reservation == *name)
        };
        let is_lent = |hold: &&Hold| {
            self.board
                .locate(hold)
                .is_some_and(|(_, take)| has_a_short_device(self.board.room(host), &take))
        };
        let id = self.board.holds_on(host).filter(is_idle).min_by_key(is_lent)?.id.clone();
        self.remove(&id)
    }

    pub(super) fn return_slot(&mut self, hold: &Hold) {
        if hold.slot.is_some() && hold.state != HoldState::Reserved {
            let Hold { host, project, slot, claim, create_time, .. } = hold.clone();
            self.put(Hold {
                id: new_id(),
                host,
                project,
                state: HoldState::Reserved,
                slot,
                claim,
                create_time,
                ..Hold::default()
            });
        }
    }

    /// Drops the idle holds that the configuration no longer asks for, and adds the missing ones as
    /// far as there is room.
    pub(super) fn tend_reservations(&mut self, now: i64) {
        let settings = self.settings.clone();
        for name in Vec::from_iter(self.board.slots.keys().cloned()) {
            let (version, count) = settings
                .reservations
                .get(&name)
                .map(|it| (it.version(), it.count))
                .unwrap_or_default();
            let (idle, drawn): (Vec<&Hold>, Vec<&Hold>) =
                self.slots(&name).partition(|hold| hold.state == HoldState::Reserved);
            let is_good = |hold: &&Hold| {
                let is_usable = self
                    .board
                    .map
                    .find(&hold.host)
                    .is_some_and(|host| !self.board.room(host).disabled);
                is_usable
                    && self.restrictions.fence_of(hold).is_none()
                    && hold.slot.as_ref().is_some_and(|slot| slot.version == version)
            };
            let (good, stale): (Vec<&Hold>, Vec<&Hold>) = idle.into_iter().partition(is_good);
            let surplus = good.into_iter().skip(count.saturating_sub(drawn.len())).chain(stale);
            surplus
                .map(|hold| hold.id.clone())
                .collect::<Vec<_>>()
                .iter()
                .for_each(|id| drop(self.remove(id)));
        }
        for (name, reservation) in &settings.reservations {
            let missing = reservation.count.saturating_sub(self.slots(name).count());
            if missing == 0 {
                continue;
            }
            let request = reservation.request(missing);
            for assignment in
                self.search(&request, request.ignored.and([Filter::Quota]), None).assignments
            {
                self.put(Hold {
                    id: new_id(),
                    host: self.board.map.hosts[assignment.host].name.clone(),
                    project: reservation.project.clone(),
                    state: HoldState::Reserved,
                    slot: Some(Slot { reservation: name.clone(), version: reservation.version() }),
                    claim: self.claim(&request, &assignment),
                    create_time: now,
                    ..Hold::default()
                });
            }
        }
    }

    /// The reservations that have fewer holds than configured, each with the number missing.
    pub fn short_reservations(&self) -> Vec<(String, usize)> {
        let all =
            self.settings.reservations.iter().map(|(name, it)| {
                (name.clone(), it.count.saturating_sub(self.slots(name).count()))
            });
        all.filter(|(_, missing)| *missing > 0).collect()
    }
}
