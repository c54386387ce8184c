//! Lending idle reservations to spot requests, and taking them back.
//!
//! A reservation's idle holds stay on the board while they are lent, so nobody else can have their
//! room. A host's free resources are then below zero by what is lent.

use super::Request;
use super::hold::{Hold, HoldState};
use super::room::{Room, Take};
use super::scheduler::{Outcome, Scheduler};

impl Scheduler {
    /// Runs `search` with these holds off the board.
    pub(super) fn without<T>(&mut self, ids: &[String], search: impl FnOnce(&mut Self) -> T) -> T {
        let removed = Vec::from_iter(ids.iter().filter_map(|id| self.board.remove(id)));
        let found = search(self);
        removed.into_iter().for_each(|hold| self.board.insert(hold));
        found
    }

    /// Searches again with the idle reservations, and returns `unaided` if they do not help.
    pub(super) fn search_borrowing(&mut self, request: &Request, unaided: Outcome) -> Outcome {
        let lenders = self.settings.reservations.iter().filter(|(_, it)| it.lends);
        let slots = lenders.flat_map(|(name, _)| self.slots(name));
        let idle = slots.filter(|hold| hold.state == HoldState::Reserved);
        let idle = Vec::from_iter(idle.map(|hold| hold.id.clone()));
        if idle.is_empty() {
            return unaided;
        }
        let mut outcome = self.without(&idle, |it| it.search(request, request.ignored, None));
        outcome.log.push("it borrows from idle reservations".into());
        if outcome.assignments.len() > unaided.assignments.len() { outcome } else { unaided }
    }

    /// Evicts the newest spot holds that have what a reservation's owner now holds on this host.
    pub(super) fn reclaim(&mut self, host: usize) -> Vec<String> {
        let takes = |is_wanted: fn(&Hold) -> bool| {
            let holds = self.board.holds_on(host).rev().filter(move |hold| is_wanted(hold));
            holds.filter_map(|hold| Some((hold.id.clone(), self.board.locate(hold)?.1)))
        };
        let mut room = self.room_without_fences(host);
        takes(|hold| hold.state == HoldState::Reserved).for_each(|(_, take)| room.give(&take));
        let mut victims = Vec::new();
        // Devices go first, since only one hold can give each back, and that frees the rest too.
        for is_in_the_way in [has_a_short_device, has_anything_short] {
            for (id, take) in takes(|hold| hold.spot) {
                if !victims.contains(&id) && is_in_the_way(&room, &take) {
                    room.give(&take);
                    victims.push(id);
                }
            }
        }
        victims
            .iter()
            .for_each(|id| self.evict(id, "it borrowed from a reservation, whose owner needs it"));
        victims
    }
}

pub(super) fn has_a_short_device(room: &Room, take: &Take) -> bool {
    take.devices.iter().any(|(at, _)| room.devices[*at] < 0)
}

fn has_anything_short(room: &Room, take: &Take) -> bool {
    (room.cpu_milli < 0 && take.cpu_milli > 0)
        || (room.memory_mib < 0 && take.memory_mib > 0)
        || (room.whole_holds > 0 && room.holds > 1)
        || take.stores.iter().any(|(at, _)| room.stores[*at] < 0)
}
