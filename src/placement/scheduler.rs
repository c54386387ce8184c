//! Decides requests and changes holds, in memory. The ledger stores what changed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::board::{Board, Map};
use super::choose::{Assignment, Search};
use super::filters::Filters;
use super::hold::{Claim, Hold, HoldState, new_id};
use super::mix::Mix;
use super::restrictions::Restrictions;
use super::verdicts::VerdictCache;
use super::{Filter, Ignored, Request, Settings, Terms, explain, limits};
use crate::cluster::shape::Policy;
use crate::error::{Kind, Result};

/// The filters that a rehearsal ignores if a request does not really fit.
const IGNORED_IN_REHEARSAL: [Filter; 10] = {
    use Filter::*;
    [Zone, Pool, Tags, Groups, Network, Occupancy, Device, Cpu, Memory, Disk]
};
const MAX_LOGGED_ASSIGNMENTS: usize = 100;

#[derive(Clone)]
pub struct Scheduler {
    pub board: Board,
    pub restrictions: Arc<Restrictions>,
    pub(super) settings: Arc<Settings>,
    pub(super) mix: Mix,
    pub(super) cache: VerdictCache,
    /// The ids of the holds that were created, changed or removed since the last save.
    pub(super) changed: BTreeSet<String>,
}

/// The result of one request, as the history stores it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Decision {
    pub id: String,
    pub request: Request,
    pub create_time: i64,
    pub duration: Duration,
    pub holds: Vec<Hold>,
    /// The ids of the spot holds that were evicted for this request.
    pub evicted: Vec<String>,
    /// Whether evicted nodes, this request's victims or others, may still have been using the
    /// resources.
    pub follows_evictions: bool,
    /// Why there are fewer holds than were asked for.
    pub refusal: String,
    pub log: Vec<String>,
}

/// What a request would get, before any hold is created.
#[derive(Default)]
pub(super) struct Outcome {
    pub assignments: Vec<Assignment>,
    pub victims: Vec<String>,
    pub refusal: String,
    pub log: Vec<String>,
}

impl Decision {
    /// The holds, or an `Exhausted` error with the refusal if there are none.
    pub fn granted(&self) -> Result<&[Hold]> {
        if self.holds.is_empty() {
            Err(Kind::Exhausted.because(&self.refusal))
        } else {
            Ok(&self.holds)
        }
    }
}

impl Scheduler {
    pub(super) fn new(map: Arc<Map>, settings: Arc<Settings>, mix: Mix) -> Self {
        Self {
            board: Board::new(map),
            restrictions: Arc::default(),
            settings,
            mix,
            cache: VerdictCache::default(),
            changed: BTreeSet::new(),
        }
    }

    /// Creates holds for all the requested copies or for none. A best-effort request gets as many
    /// as fit.
    pub fn schedule(&mut self, request: Request, now: i64) -> Decision {
        let started = Instant::now();
        self.expire(now);
        self.learn(&request);
        let Outcome { assignments, victims, refusal, log } = self.decide(&request);
        let mut decision = Decision {
            id: new_id(),
            request,
            create_time: now,
            refusal,
            log,
            ..Decision::default()
        };
        if decision.refusal.is_empty() || decision.request.best_effort {
            victims
                .iter()
                .for_each(|id| self.evict(id, "it is a spot node, and other work needs its room"));
            decision.evicted = victims;
            decision.holds =
                assignments.iter().map(|assignment| self.hold(&decision, assignment)).collect();
            if decision.holds.iter().any(|hold| hold.slot.is_some()) {
                let hosts = BTreeSet::from_iter(assignments.iter().map(|it| it.host));
                decision.evicted.extend(hosts.into_iter().flat_map(|host| self.reclaim(host)));
            }
        }
        let follows_evictions = !self.board.evicted.is_empty();
        Decision { duration: started.elapsed(), follows_evictions, ..decision }
    }

    /// Adds the request to the mix. Skips a size that no host has: it is a mistake, and would
    /// distort the averages for a long time.
    pub(super) fn learn(&mut self, Request { shape, count, .. }: &Request) {
        let mut rooms = self.board.map.kinds.iter().map(|kind| &kind.empty);
        if rooms
            .any(|room| room.cpu_milli >= shape.cpu_milli && room.memory_mib >= shape.memory_mib)
            && self.mix.learn(shape, *count)
        {
            self.cache.forget_costs();
        }
    }

    /// Like [`Self::decide`], without the hosts and devices that only this request must keep off.
    pub(super) fn decide_anywhere(&mut self, request: &Request) -> Outcome {
        let outcome = match &request.terms {
            Terms::Reserved(name) if self.settings.reservations.contains_key(name) => {
                return self.search_reservation(request, name);
            }
            Terms::Reserved(name) if self.settings.rehearsal_limit.is_none() => {
                return Outcome {
                    refusal: format!("the configuration has no reservation `{name}`"),
                    ..Outcome::default()
                };
            }
            _ => self.search(request, request.ignored, None),
        };
        if outcome.refusal.is_empty() {
            outcome
        } else if self.settings.rehearsal_limit.is_some() {
            let mut spread = request.clone();
            spread.rules.policy = Some(Policy::Spread);
            let mut outcome = self.search(&spread, request.ignored.and(IGNORED_IN_REHEARSAL), None);
            outcome.log.insert(
                0,
                "it does not really fit, so the rehearsal turned the filters off".into(),
            );
            outcome
        } else if request.terms == Terms::OnDemand && !self.board.spot.is_empty() {
            self.search_evicting(request, outcome)
        } else if request.terms == Terms::Spot {
            self.search_borrowing(request, outcome)
        } else {
            outcome
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) fn search(
        &mut self,
        request: &Request,
        ignored: Ignored,
        allowed: Option<HashMap<usize, usize>>,
    ) -> Outcome {
        let filters = Filters::new(request, &self.settings, ignored);
        let mut limit = limits::tightest(&self.board, &filters, &[]);
        let mut search = Search::new(&mut self.board, &self.mix, &mut self.cache, filters, allowed);
        let mut log = explain::hosts_by_reason(&mut search);
        search.place(limit.copies);
        if request.shape.whole_host {
            limit = limits::tightest(search.board, &search.filters, &search.assignments);
            search.keep(limit.copies);
        }

        let hosts = &search.board.map.hosts;
        let chose = |Assignment { host, rank, .. }: &Assignment| {
            format!("chose {}: {} points, cost {:?}", hosts[*host].name, -rank.0, rank.1)
        };
        log.extend(search.assignments.iter().take(MAX_LOGGED_ASSIGNMENTS).map(chose));
        let limit = (limit.copies == search.assignments.len()).then_some(limit.rule);
        let refusal = if search.assignments.len() < request.count {
            let suggests_rehearsal = self.settings.is_one_strict_host && limit.is_none();
            explain::refusal(&mut search, limit.as_deref())
                + if suggests_rehearsal { explain::REHEARSAL_HINT } else { "" }
        } else {
            String::new()
        };
        Outcome { assignments: search.assignments.clone(), victims: Vec::new(), refusal, log }
    }

    fn hold(&mut self, decision: &Decision, assignment: &Assignment) -> Hold {
        let Decision { request, create_time, .. } = decision;
        let (slot, claim) = match self.take_slot(request, assignment.host) {
            Some(idle) => (idle.slot, idle.claim),
            None => (None, self.claim(request, assignment)),
        };
        let lapses = request.cluster.is_empty() && !request.commit;
        let hold = Hold {
            id: new_id(),
            host: self.board.map.hosts[assignment.host].name.clone(),
            project: request.project.clone(),
            cluster: request.cluster.clone(),
            owner: request.owner.clone(),
            group: request.group.clone(),
            decision: decision.id.clone(),
            state: if request.commit { HoldState::Committed } else { HoldState::Held },
            reason: String::new(),
            spot: request.terms == Terms::Spot,
            slot,
            claim,
            create_time: *create_time,
            end_time: lapses.then(|| {
                create_time + request.ttl.unwrap_or(self.settings.hold_ttl).as_micros() as i64
            }),
        };
        self.put(hold.clone());
        hold
    }

    pub(super) fn claim(&self, request: &Request, assignment: &Assignment) -> Claim {
        let map = &self.board.map;
        Claim {
            cpu_ids: self.board.pick_cpus(assignment.host, assignment.take.cpu_milli),
            shared: Filters::new(request, &self.settings, request.ignored).shared_needs(),
            ..map.kind(assignment.host).claim(&map.hosts[assignment.host], &assignment.take)
        }
    }

    pub(super) fn put(&mut self, hold: Hold) {
        self.changed.insert(hold.id.clone());
        self.board.insert(hold);
    }

    pub(super) fn remove(&mut self, id: &str) -> Option<Hold> {
        self.changed.insert(id.into());
        self.board.remove(id)
    }

    /// Commits the hold if its state is `Held`, and otherwise does nothing. `end_time` is for a
    /// node with a limited lifetime.
    pub fn commit(&mut self, id: &str, end_time: Option<i64>) {
        if self.board.holds.get(id).is_some_and(|hold| hold.state == HoldState::Held)
            && let Some(hold) = self.remove(id)
        {
            self.put(Hold { state: HoldState::Committed, end_time, ..hold });
        }
    }

    /// Releases the hold, if it still exists. Capacity that came from a reservation returns to the
    /// reservation.
    pub fn release(&mut self, id: &str) {
        if let Some(hold) = self.remove(id) {
            self.return_slot(&hold);
        }
    }

    /// Frees the hold's resources. A node's hold stays on record until the node has been stopped.
    pub fn evict(&mut self, id: &str, reason: &str) {
        let Some(hold) = self.remove(id) else { return };
        self.return_slot(&hold);
        if !hold.cluster.is_empty() {
            self.put(Hold { state: HoldState::Evicted, reason: reason.into(), slot: None, ..hold });
        }
    }

    pub fn is_due(&self, now: i64) -> bool {
        self.board.ending.first().is_some_and(|(time, _)| *time <= now)
    }

    pub fn expire(&mut self, now: i64) {
        while self.is_due(now)
            && let Some((_, id)) = self.board.ending.pop_first()
        {
            self.evict(&id, "its time is up");
        }
    }

    pub fn set_enabled(&mut self, host: usize, enabled: bool) {
        let is_closed = self.board.map.kind(host).empty.disabled
            || self.restrictions.closes(&self.board.map.hosts[host].name);
        self.board.change(host, |room| room.disabled = !enabled || is_closed);
    }
}
