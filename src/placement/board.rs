//! The fleet and its holds, in memory.
//!
//! Hosts with the same traits and the same free resources form a cohort, which is evaluated once.
//! So the cost of a choice grows with the variety in the fleet, and not with its size.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::hold::{Hold, HoldState, Shared};
use super::room::{Kind, Room, Take};
use super::{Amounts, Closure, Host, Settings};
use crate::store::fences::Model as Fence;

const MAX_UNUSED_KINDS: usize = 64;

/// The fleet's hosts and topology, which change only when the provider is asked again. Other types
/// refer to a host by its index here.
#[derive(Debug, Clone, Default)]
pub struct Map {
    /// The hosts, sorted by name. This order breaks ties in placement.
    pub hosts: Vec<Host>,
    pub kinds: Vec<Kind>,
    kind_of: Vec<usize>,
    /// Each host's rack index and block index. The hosts of a zone that name no rack or block share
    /// one.
    pub racks: Vec<[usize; 2]>,
    pub rack_count: usize,
}

#[derive(Debug, Clone, Default)]
pub struct Cohort {
    pub room: Room,
    /// The hosts' indexes. Empty if this entry of the cohort list is vacant.
    pub members: BTreeSet<usize>,
}

/// The little of a cohort that every request reads.
#[derive(Debug, Clone, Copy, Default)]
pub struct CohortSummary {
    /// A number above that of every earlier cohort, which lets a cache detect a reused entry.
    pub serial: u64,
    pub kind: u32,
    pub hosts: u32,
}

#[derive(Clone, Default)]
pub struct Board {
    pub map: Arc<Map>,
    pub cohorts: Vec<Cohort>,
    pub summaries: Vec<CohortSummary>,
    pub cohort_of: Vec<usize>,
    by_room: HashMap<Room, usize>,
    vacant: Vec<usize>,
    pub last_serial: u64,

    pub holds: BTreeMap<String, Hold>,
    on_host: HashMap<usize, BTreeSet<String>>,
    /// How many holds use each CPU, by host and CPU id.
    cpu_users: HashMap<(usize, u32), i64>,
    /// Each project's usage: holds, CPU thousandths, MiB and GPU thousandths.
    pub usage: HashMap<String, [i64; 4]>,
    /// The part of that which is spot holds'.
    pub spot_usage: HashMap<String, [i64; 4]>,
    pub shared: BTreeMap<Shared, i64>,
    /// By project and group, how many members each host has.
    pub groups: HashMap<(String, String), BTreeMap<usize, i64>>,
    /// The ids of holds, indexed by what may happen to them: expiry, eviction, removal after an
    /// eviction, and use of a reservation.
    pub ending: BTreeSet<(i64, String)>,
    pub spot: BTreeSet<String>,
    pub evicted: BTreeSet<String>,
    pub slots: BTreeMap<String, BTreeSet<String>>,
}

/// A host's capacity and use. `free`, `held`, `used`, `reserved` and `fenced` add up to `total`.
#[derive(Debug, Clone, Default)]
pub struct HostReport {
    pub host: Host,
    pub enabled: bool,
    pub holds: usize,
    pub total: Amounts,
    pub free: Amounts,
    pub held: Amounts,
    pub used: Amounts,
    pub reserved: Amounts,
    pub fenced: Amounts,
    pub fences: Vec<Fence>,
    pub is_in_maintenance: bool,
    /// The free thousandths of each device.
    pub devices: Vec<i64>,
}

impl Map {
    pub fn new(mut hosts: Vec<Host>) -> Self {
        hosts.sort_by(|a, b| a.name.cmp(&b.name));
        let mut map = Self::default();
        let (mut kinds, mut racks, mut blocks) = (HashMap::new(), HashMap::new(), HashMap::new());
        for Host { traits, block, rack, .. } in &hosts {
            map.kind_of.push(*kinds.entry(traits).or_insert_with(|| {
                map.kinds.push(Kind::new(map.kinds.len(), traits.clone()));
                map.kinds.len() - 1
            }));
            let next = [racks.len(), blocks.len()];
            map.racks.push([
                *racks.entry((&traits.zone, block, rack)).or_insert(next[0]),
                *blocks.entry((&traits.zone, block)).or_insert(next[1]),
            ]);
        }
        map.rack_count = racks.len();
        Self { hosts, ..map }
    }

    /// The map of `hosts`, in which each host and kind keeps its index, and the hosts that differ.
    /// `None` if hosts have come, gone or moved, or if too many kinds have no host left.
    pub fn following(&self, hosts: &[Host]) -> Option<(Self, Vec<usize>)> {
        let is_in_place = |(old, new): (&Host, &Host)| {
            (&old.name, &old.traits.zone, &old.block, &old.rack)
                == (&new.name, &new.traits.zone, &new.block, &new.rack)
        };
        if hosts.len() != self.hosts.len() || !self.hosts.iter().zip(hosts).all(is_in_place) {
            return None;
        }
        let changed = Vec::from_iter((0..hosts.len()).filter(|at| hosts[*at] != self.hosts[*at]));
        let mut map = self.clone();
        let mut kinds =
            HashMap::<_, _>::from_iter(self.kinds.iter().map(|it| (&it.traits, it.empty.kind)));
        for at in changed.iter().copied() {
            map.kind_of[at] = *kinds.entry(&hosts[at].traits).or_insert_with(|| {
                map.kinds.push(Kind::new(map.kinds.len(), hosts[at].traits.clone()));
                map.kinds.len() - 1
            });
            map.hosts[at] = hosts[at].clone();
        }
        let in_use = BTreeSet::from_iter(&map.kind_of).len();
        (map.kinds.len() <= 2 * in_use + MAX_UNUSED_KINDS).then_some((map, changed))
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.hosts.binary_search_by(|host| host.name.as_str().cmp(name)).ok()
    }

    /// Why the host takes no new nodes, or `None` if it takes them. A host that has left the fleet
    /// counts as lost.
    pub fn closure(&self, name: &str) -> Option<Closure> {
        self.find(name).map_or(Some(Closure::Lost), |host| self.hosts[host].traits.closed)
    }

    pub fn kind(&self, host: usize) -> &Kind {
        &self.kinds[self.kind_of[host]]
    }
}

impl Board {
    pub fn new(map: Arc<Map>) -> Self {
        let mut board = Self { map: map.clone(), ..Self::default() };
        for host in 0..map.hosts.len() {
            let cohort = board.join(host, map.kind(host).empty.clone());
            board.cohort_of.push(cohort);
        }
        board
    }

    pub fn room(&self, host: usize) -> &Room {
        &self.cohorts[self.cohort_of[host]].room
    }

    /// Changes the host's free resources, and moves it to the matching cohort. Does not update any
    /// hold.
    pub fn change(&mut self, host: usize, change: impl FnOnce(&mut Room)) {
        let old = self.cohort_of[host];
        let mut room = self.cohorts[old].room.clone();
        change(&mut room);
        self.cohorts[old].members.remove(&host);
        self.summaries[old].hosts -= 1;
        if self.cohorts[old].members.is_empty() {
            self.by_room.remove(&self.cohorts[old].room);
            self.vacant.push(old);
        }
        self.cohort_of[host] = self.join(host, room);
    }

    fn join(&mut self, host: usize, room: Room) -> usize {
        let index = *self.by_room.entry(room).or_insert_with_key(|room| {
            let index = self.vacant.pop().unwrap_or(self.cohorts.len());
            self.cohorts.resize_with(self.cohorts.len().max(index + 1), Cohort::default);
            self.summaries.resize(self.cohorts.len(), CohortSummary::default());
            self.last_serial += 1;
            self.cohorts[index] = Cohort { room: room.clone(), members: BTreeSet::new() };
            self.summaries[index] =
                CohortSummary { serial: self.last_serial, kind: room.kind as u32, hosts: 0 };
            index
        });
        self.cohorts[index].members.insert(host);
        self.summaries[index].hosts += 1;
        index
    }

    /// The hold's host and what the hold takes there, or `None` if the host has left the fleet.
    pub fn locate(&self, hold: &Hold) -> Option<(usize, Take)> {
        let host = self.map.find(&hold.host)?;
        Some((host, self.map.kind(host).take(&self.map.hosts[host], &hold.claim)))
    }

    /// What counts against one of the project's two quotas.
    pub fn usage_of(&self, project: &str, is_spot: bool, settings: &Settings) -> [i64; 4] {
        let [all, spot] =
            [&self.usage, &self.spot_usage].map(|it| it.get(project).copied().unwrap_or_default());
        match settings.spot_quotas.contains_key(project) {
            true if is_spot => spot,
            true => std::array::from_fn(|at| all[at] - spot[at]),
            false => all,
        }
    }

    pub fn holds_on(&self, host: usize) -> impl DoubleEndedIterator<Item = &Hold> {
        self.on_host.get(&host).into_iter().flatten().map(|id| &self.holds[id])
    }

    pub fn insert(&mut self, hold: Hold) {
        self.account(&hold, 1);
        self.holds.insert(hold.id.clone(), hold);
    }

    pub fn remove(&mut self, id: &str) -> Option<Hold> {
        let hold = self.holds.remove(id)?;
        self.account(&hold, -1);
        Some(hold)
    }

    /// Adds a hold to every index and total (`sign` is 1), or removes it (`sign` is -1). No other
    /// code does either.
    fn account(&mut self, hold: &Hold, sign: i64) {
        fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, sign: i64) {
            if sign > 0 {
                set.insert(item)
            } else {
                set.remove(&item)
            };
        }
        let id = || hold.id.clone();
        if hold.state == HoldState::Evicted {
            return mark(&mut self.evicted, id(), sign);
        }
        if let Some(time) = hold.end_time {
            mark(&mut self.ending, (time, id()), sign);
        }
        if hold.spot {
            mark(&mut self.spot, id(), sign);
        }
        if let Some(slot) = &hold.slot {
            mark(self.slots.entry(slot.reservation.clone()).or_default(), id(), sign);
        }
        for (what, amount) in &hold.claim.shared {
            *self.shared.entry(what.clone()).or_default() += sign * amount;
        }
        if hold.state != HoldState::Reserved {
            let has = hold.claim.amounts();
            for usage in [Some(&mut self.usage), hold.spot.then_some(&mut self.spot_usage)]
                .into_iter()
                .flatten()
            {
                let sums = usage.entry(hold.project.clone()).or_default().iter_mut();
                sums.zip([1, has.cpu_milli, has.memory_mib, has.gpu_milli])
                    .for_each(|(sum, amount)| *sum += sign * amount);
            }
        }
        let Some((host, take)) = self.locate(hold) else { return };
        self.change(host, |room| if sign > 0 { room.take(&take) } else { room.give(&take) });
        mark(self.on_host.entry(host).or_default(), id(), sign);
        for cpu in &hold.claim.cpu_ids {
            *self.cpu_users.entry((host, *cpu)).or_default() += sign;
        }
        if !hold.group.is_empty() {
            let key = (hold.project.clone(), hold.group.clone());
            let members = self.groups.entry(key.clone()).or_default();
            *members.entry(host).or_default() += sign;
            if members[&host] == 0 {
                members.remove(&host);
            }
            if members.is_empty() {
                self.groups.remove(&key);
            }
        }
    }

    /// Picks the host's least used CPUs. These are unused CPUs unless the host is overcommitted.
    pub fn pick_cpus(&self, host: usize, cpu_milli: i64) -> Vec<u32> {
        let mut ids = self.map.hosts[host].cpu_ids.clone();
        ids.sort_by_cached_key(|id| self.cpu_users.get(&(host, *id)).copied().unwrap_or(0));
        ids.truncate((cpu_milli as usize).div_ceil(1000));
        ids.sort();
        ids
    }

    pub(super) fn report(&self, host: usize) -> HostReport {
        let (kind, room) = (self.map.kind(host), self.room(host));
        let mut report = HostReport {
            host: self.map.hosts[host].clone(),
            enabled: !room.disabled,
            holds: room.holds as usize,
            total: kind.amounts(&kind.empty),
            free: kind.amounts(room),
            devices: room.devices.clone(),
            ..HostReport::default()
        };
        for hold in self.holds_on(host) {
            *match hold.state {
                HoldState::Committed => &mut report.used,
                HoldState::Reserved => &mut report.reserved,
                HoldState::Held | HoldState::Evicted => &mut report.held,
            } += hold.claim.amounts();
        }
        // What is lent counts as used, and not as reserved.
        let HostReport { free, reserved, .. } = &mut report;
        for (free, reserved) in [
            (&mut free.cpu_milli, &mut reserved.cpu_milli),
            (&mut free.memory_mib, &mut reserved.memory_mib),
            (&mut free.disk_mib, &mut reserved.disk_mib),
            (&mut free.gpu_milli, &mut reserved.gpu_milli),
        ] {
            let lent = (-*free).clamp(0, *reserved);
            (*free, *reserved) = (*free + lent, *reserved - lent);
        }
        report
    }
}
