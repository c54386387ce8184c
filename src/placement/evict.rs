//! Chooses which spot holds to evict to make room for a request.

use std::collections::BTreeSet;

use super::choose::Search;
use super::filters::Filters;
use super::hold::{Hold, HoldState};
use super::scheduler::{Outcome, Scheduler};
use super::{Request, limits};
use crate::words::count;

/// Whether `request` may evict `hold`. A cluster never evicts its own nodes, and a node that is
/// still booting is left to finish.
fn may_evict(request: &Request, hold: &Hold) -> bool {
    let is_anothers_node = hold.state == HoldState::Committed && hold.cluster != request.cluster;
    hold.spot && (hold.cluster.is_empty() || is_anothers_node)
}

impl Scheduler {
    /// Searches again with evictions allowed, and returns `unaided` if no eviction helps. The final
    /// search runs with exactly the victims removed from the board. Leaves the board as it was.
    pub(super) fn search_evicting(&mut self, request: &Request, unaided: Outcome) -> Outcome {
        let mut removed = self.remove_victims_by_host(request);
        let reached = self.search(request, request.ignored, None);
        let (mut goal, hosts) = (reached.assignments.len(), &self.board.map.hosts);
        let used: BTreeSet<&String> =
            reached.assignments.iter().map(|assignment| &hosts[assignment.host].name).collect();
        let mut doubtful: Vec<Hold> =
            removed.extract_if(.., |hold| !used.contains(&hold.host)).collect();

        // The shortage may not be on any one host: it may be addresses, a quota, or a rack that
        // fits a whole group. So try again without any evictable hold.
        if goal < request.count {
            let spot =
                self.board.spot.iter().filter(|id| may_evict(request, &self.board.holds[*id]));
            let others: Vec<Hold> = Vec::from_iter(spot.cloned())
                .iter()
                .filter_map(|id| self.board.remove(id))
                .collect();
            goal = goal.max(self.search(request, request.ignored, None).assignments.len());
            if goal > reached.assignments.len() {
                doubtful.extend(removed.drain(..).chain(others));
            } else {
                others.into_iter().for_each(|hold| self.board.insert(hold));
            }
        }
        doubtful.sort_by(|a, b| a.id.cmp(&b.id));
        self.minimize_victims(request, goal, &doubtful, &mut removed);
        if removed.is_empty() {
            return unaided;
        }
        let mut outcome = self.search(request, request.ignored, None);
        outcome.victims = removed.iter().map(|hold| hold.id.clone()).collect();
        outcome.log.push(format!("{} must make way", count(removed.len(), "spot hold")));
        removed.into_iter().for_each(|hold| self.board.insert(hold));
        outcome
    }

    /// Removes spot holds from the board, a few at a time, until the request fits or no removal
    /// would help. Returns the removed holds.
    fn remove_victims_by_host(&mut self, request: &Request) -> Vec<Hold> {
        let mut removed = Vec::new();
        loop {
            let filters = Filters::new(request, &self.settings, request.ignored);
            let wanted = limits::tightest(&self.board, &filters, &[]).copies;
            let mut search =
                Search::new(&mut self.board, &self.mix, &mut self.cache, filters, None);
            search.place(wanted);
            let missing = wanted - search.assignments.len();
            let victims = if missing > 0 { victims(&mut search, missing) } else { Vec::new() };
            drop(search);
            if victims.is_empty() {
                return removed;
            }
            removed.extend(victims.iter().filter_map(|id| self.board.remove(id)));
        }
    }

    /// Puts back on the board those of `holds` with which `goal` copies still fit, and adds the
    /// rest to `victims`. Bisects, and favours the earlier holds.
    fn minimize_victims(
        &mut self,
        request: &Request,
        goal: usize,
        holds: &[Hold],
        victims: &mut Vec<Hold>,
    ) {
        holds.iter().for_each(|hold| self.board.insert(hold.clone()));
        if holds.is_empty() || self.search(request, request.ignored, None).assignments.len() >= goal
        {
            return;
        }
        holds.iter().for_each(|hold| drop(self.board.remove(&hold.id)));
        if let [only] = holds {
            return victims.push(only.clone());
        }
        let (older, newer) = holds.split_at(holds.len() / 2);
        self.minimize_victims(request, goal, older, victims);
        self.minimize_victims(request, goal, newer, victims);
    }
}

/// Picks spot holds whose eviction makes room for `wanted` more copies. Prefers the hosts that gain
/// the most copies for each eviction, and within a host the newest holds.
fn victims(search: &mut Search, wanted: usize) -> Vec<String> {
    let (board, request) = (&search.board, search.filters.request);
    let may_go = |hold: &&Hold| may_evict(request, hold);
    let spot = board.spot.iter().map(|id| &board.holds[id]).filter(may_go);
    let mut hosts: BTreeSet<usize> = spot.filter_map(|hold| board.map.find(&hold.host)).collect();
    hosts.retain(|host| search.admit(*host).is_ok());

    let (board, filters) = (&search.board, &search.filters);
    let on_host = |host: usize| {
        let fits = |room: &_| {
            filters.fit(board.map.kind(host), room, &board.map.hosts[host].device_ids).is_ok()
        };
        let mut spot: Vec<_> = board
            .holds_on(host)
            .filter(may_go)
            .filter_map(|hold| Some((&hold.id, board.locate(hold)?.1)))
            .collect();
        let mut room = board.room(host).clone();
        spot.iter().for_each(|(_, take)| room.give(take));
        if !fits(&room) {
            return None;
        }
        // Put each hold back, the oldest first, if the copy still fits beside it.
        spot.retain(|(_, take)| {
            room.take(take);
            let must_go = !fits(&room);
            if must_go {
                room.give(take);
            }
            must_go
        });
        let gain = filters.capacity(
            board.map.kind(host),
            &room,
            &board.map.hosts[host].device_ids,
            wanted,
        );
        Some((gain, spot.into_iter().map(|(id, _)| id.clone()).collect()))
    };
    let mut choices: Vec<(usize, Vec<String>)> = hosts.into_iter().filter_map(on_host).collect();
    choices.retain(|(_, ids)| !ids.is_empty());
    choices.sort_by(|a, b| (a.1.len() * b.0).cmp(&(b.1.len() * a.0)));
    let mut gained = 0;
    let is_needed = |(gain, _): &(usize, _)| {
        gained += gain;
        gained - gain < wanted
    };
    choices.into_iter().take_while(is_needed).flat_map(|(_, ids)| ids).collect()
}
