//! Keeping placement off what is fenced, what is in maintenance, and what a request's earlier nodes
//! were replaced for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::board::Map;
use super::hold::Hold;
use super::restrictions::Restrictions;
use super::room::Room;
use super::scheduler::{Outcome, Scheduler};
use super::{Hardware, Host, HostReport, Request};
use crate::cluster::shape::{GPU, WHOLE};
use crate::store::events::AUTOMATIC;

impl Hardware {
    pub(super) fn shares_a_device_with(&self, hold: &Hold) -> bool {
        self.host == hold.host && hold.claim.devices.iter().any(|it| self.devices.contains(&it.id))
    }
}

impl Scheduler {
    /// Call this once, on a board that has none.
    pub(super) fn restrict(&mut self, restrictions: Restrictions) {
        let map = self.board.map.clone();
        let fenced = restrictions.fences.iter().map(|fence| &fence.host);
        let named = fenced.chain(restrictions.windows.iter().flat_map(|window| &window.hosts));
        for host in named.filter(|host| restrictions.closes(host)).filter_map(|it| map.find(it)) {
            self.board.change(host, |room| (room.disabled, room.is_restricted) = (true, true));
        }
        restrictions.fences.iter().for_each(|it| self.shift_device(&it.host, &it.device, -WHOLE));
        self.restrictions = restrictions.into();
    }

    /// Takes a map from [`Map::following`]. Only the holds on the `changed` hosts are counted again.
    pub(super) fn change_hosts(&mut self, map: Map, changed: &[usize], disabled: &[String]) {
        let ids =
            changed.iter().flat_map(|host| self.board.holds_on(*host)).map(|it| it.id.clone());
        let holds =
            Vec::from_iter(Vec::from_iter(ids).iter().filter_map(|id| self.board.remove(id)));
        let (map, restrictions) = (Arc::new(map), self.restrictions.clone());
        self.board.map = map.clone();
        for host in changed.iter().copied() {
            let (name, empty) = (&map.hosts[host].name, &map.kind(host).empty);
            let is_restricted = restrictions.closes(name);
            let disabled = empty.disabled || is_restricted || disabled.contains(name);
            self.board
                .change(host, |room| *room = Room { disabled, is_restricted, ..empty.clone() });
            for fence in restrictions.fences.iter().filter(|it| it.host == *name) {
                self.shift_device(name, &fence.device, -WHOLE);
            }
        }
        holds.into_iter().for_each(|hold| self.board.insert(hold));
    }

    fn shift_device(&mut self, host: &str, id: &str, milli: i64) {
        let Some(host) = self.board.map.find(host) else { return };
        if let Some(at) = self.board.map.hosts[host].device_ids.iter().position(|it| it == id) {
            self.board.change(host, |room| room.devices[at] += milli);
        }
    }

    pub(super) fn room_without_fences(&self, host: usize) -> Room {
        let Host { name, device_ids, .. } = &self.board.map.hosts[host];
        let mut room = self.board.room(host).clone();
        let fences = self.restrictions.fences.iter().filter(|it| it.host == *name);
        for at in fences.filter_map(|fence| device_ids.iter().position(|it| *it == fence.device)) {
            room.devices[at] += WHOLE;
        }
        room
    }

    /// The board's report, with what is fenced apart from what is free.
    pub fn report(&mut self, host: usize) -> HostReport {
        let (restrictions, map) = (self.restrictions.clone(), self.board.map.clone());
        let Host { name, device_ids, traits, .. } = &map.hosts[host];
        let fences = Vec::from_iter(restrictions.fences.iter().filter(|it| it.host == *name));
        fences.iter().for_each(|it| self.shift_device(name, &it.device, WHOLE));
        let mut report = self.board.report(host);
        fences.iter().for_each(|it| self.shift_device(name, &it.device, -WHOLE));
        for at in
            fences.iter().filter_map(|fence| device_ids.iter().position(|it| *it == fence.device))
        {
            let free = std::mem::take(&mut report.devices[at]).max(0);
            let gpu_milli = if traits.devices[at].kind == GPU { free } else { 0 };
            report.free.gpu_milli -= gpu_milli;
            report.fenced.gpu_milli += gpu_milli;
        }
        report.fences = fences.into_iter().cloned().collect();
        report.is_in_maintenance = restrictions.windows.iter().any(|window| window.closes(name));
        report
    }

    /// Whether a health check may fence anything on this host. One that fails everywhere must not
    /// empty the fleet, so there is a limit, and the last open host is never closed.
    pub fn may_fence_automatically(&self, host: &str, is_whole: bool) -> bool {
        let (board, fences) = (&self.board, &self.restrictions.fences);
        let automatic = fences.iter().filter(|fence| fence.actor == AUTOMATIC);
        let mut hosts = BTreeSet::from_iter(automatic.map(|fence| &*fence.host));
        hosts.insert(host);
        let is_other = |at: usize| board.map.hosts[at].name != host && !board.room(at).disabled;
        hosts.len() <= self.settings.failure_limit.of(board.map.hosts.len())
            && (!is_whole || (0..board.map.hosts.len()).any(is_other))
    }

    /// Works out what the request would get, and leaves the board as it was. A successor gets another
    /// host if one has room, and otherwise other devices.
    pub(super) fn decide(&mut self, request: &Request) -> Outcome {
        if request.avoided_hardware.is_empty() && request.needed_until.is_none() {
            return self.decide_anywhere(request);
        }
        let mut request = request.clone();
        let too_soon = self
            .restrictions
            .windows
            .iter()
            .filter(|it| Some(it.start_time) < request.needed_until);
        request
            .avoid_hosts
            .extend(Vec::from_iter(too_soon.flat_map(|window| window.hosts.iter().cloned())));
        let mut elsewhere = request.clone();
        elsewhere.avoid_hosts.extend(request.avoided_hardware.iter().map(|it| it.host.clone()));
        let outcome = self.decide_anywhere(&elsewhere);
        if outcome.refusal.is_empty() || request.avoided_hardware.is_empty() {
            return outcome;
        }
        let devices = request
            .avoided_hardware
            .iter()
            .flat_map(|it| it.devices.iter().map(|id| (&it.host, id)));
        devices.clone().for_each(|(host, id)| self.shift_device(host, id, -WHOLE));
        let mut outcome = self.decide_anywhere(&request);
        devices.clone().for_each(|(host, id)| self.shift_device(host, id, WHOLE));
        if !outcome.refusal.is_empty() && devices.count() > 0 {
            outcome.refusal += "\nhint: a successor keeps off the devices of the node that it replaces, until `muster node resume`";
        }
        outcome
    }
}
