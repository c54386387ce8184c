//! Explains in words why hosts refuse a request.

use std::collections::{BTreeMap, BTreeSet};

use super::Closure;
use super::choose::Search;
use super::filters::{Filters, Refusal};
use super::hold::HoldState;
use crate::cluster::shape::{DeviceNeed, DiskNeed, GPU, Strategy, WHOLE};
use crate::words::{count, quoted, suggest};

/// Describes a refusal, in the singular and the plural: "is disabled" and "are disabled".
pub fn reason(filters: &Filters, refusal: Refusal) -> [String; 2] {
    let (request, shape) = (filters.request, &filters.request.shape);
    let [is, lacks, has] = [["is", "are"], ["lacks", "lack"], ["has", "have"]];
    let (tag, device) = (
        |at: u16| quoted(filters.tags[at as usize].0),
        |at: u16| devices(&shape.devices[at as usize]),
    );
    let (verb, rest) = match refusal {
        Refusal::Disabled => (is, "disabled".into()),
        Refusal::Restricted => (is, "fenced or in maintenance".into()),
        Refusal::Closed(Closure::Cordoned) => (is, "cordoned".into()),
        Refusal::Closed(Closure::Lost) => (has, "stopped answering".into()),
        Refusal::Closed(Closure::Refusing) => (has, "just refused a node".into()),
        Refusal::Tainted => (has, "a taint that is not tolerated".into()),
        Refusal::OtherZone => (is, format!("outside zone {}", quoted(&request.zone))),
        Refusal::OtherPool if request.rules.pool.is_empty() => {
            (is, "in a pool, and the request names none".into())
        }
        Refusal::OtherPool => (is, format!("outside pool {}", quoted(&request.rules.pool))),
        Refusal::NotNamed => (is, "not among the candidates".into()),
        Refusal::Avoided => (is, "to be avoided".into()),
        Refusal::LacksTag(at) => (lacks, format!("tag {}", tag(at))),
        Refusal::HasTag(at) => (has, format!("excluded tag {}", tag(at))),
        Refusal::Group(at) => {
            let affinity = &request.rules.affinities[at as usize];
            let group = if affinity.group.is_empty() {
                "its group".into()
            } else {
                format!("group {}", quoted(&affinity.group))
            };
            let scope = format!("{:?}", affinity.scope).to_lowercase();
            match affinity.strategy {
                Strategy::Require => (lacks, format!("a member of {group} in the same {scope}")),
                _ => (
                    has,
                    format!(
                        "{} of {group} in the same {scope}",
                        count(affinity.limit.max(1) as usize, "member")
                    ),
                ),
            }
        }
        Refusal::LacksFabric(at) => {
            (lacks, format!("fabric {}", quoted(&shape.networks[at as usize].fabric)))
        }
        Refusal::LacksSharedDisk(at) => {
            (lacks, format!("a way to shared disk {}", quoted(&shape.disks[at as usize].backend)))
        }
        Refusal::LacksDevice(at) => (lacks, device(at)),
        Refusal::TooFewDevices(at) => {
            (has, format!("fewer than {} {}", shape.devices[at as usize].count, device(at)))
        }
        Refusal::TooFewCpus => {
            (has, format!("fewer than {} CPUs to give", shape.cpu_milli as f64 / WHOLE as f64))
        }
        Refusal::TooLittleMemory => {
            (has, format!("less than {} MiB of memory to give", shape.memory_mib))
        }
        Refusal::LacksDisk(at) => (lacks, disk(&shape.disks[at as usize], shape.disks.len())),
        Refusal::NoRaid => (lacks, "the disks for the RAID layout".into()),
        Refusal::OutsideReservation => (has, "nothing free of the reservation".into()),
        Refusal::Occupied if shape.whole_host => {
            (is, "full: in use, and a whole host is needed".into())
        }
        Refusal::Occupied => (is, "full: taken whole".into()),
        Refusal::DevicesTaken(at) => (is, format!("full: too few {} left", device(at))),
        Refusal::CpusTaken => (is, "full: too few CPUs left".into()),
        Refusal::MemoryTaken => (is, "full: too little memory left".into()),
        Refusal::DiskTaken => (is, "full: too little disk left".into()),
        Refusal::Earmarked => (is, "full: the rest is earmarked for its GPUs".into()),
    };
    verb.map(|verb| format!("{verb} {rest}"))
}

fn devices(need: &DeviceNeed) -> String {
    if !need.id.is_empty() {
        return format!("device {}", quoted(&need.id));
    }
    let models: Vec<String> = need.models.iter().map(|model| quoted(model)).collect();
    let noun =
        if need.kind == GPU { "GPUs".into() } else { format!("{} devices", quoted(&need.kind)) };
    let vendor = if need.vendor.is_empty() { String::new() } else { quoted(&need.vendor) };
    let words = [vendor, models.join(" or "), noun];
    words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn disk(need: &DiskNeed, needs: usize) -> String {
    let kinds = [&need.backend, &need.medium]
        .into_iter()
        .filter(|text| !text.is_empty())
        .map(|text| quoted(text) + " ");
    let others = if needs > 1 { ", beside the others" } else { "" };
    format!("{} MiB of {}disk{others}", need.size_mib, kinds.collect::<String>())
}

/// One line for each reason for which hosts would refuse one more copy.
pub fn hosts_by_reason(search: &mut Search) -> Vec<String> {
    let mut refusals = search.refusals();
    let mut reserved: BTreeMap<String, usize> = BTreeMap::new();
    for (host, name) in idle_reservations(search) {
        if let Err(refusal) = search.evaluate(host)
            && refusal.is_full()
        {
            refusals.entry(refusal).and_modify(|hosts| *hosts -= 1);
            *reserved.entry(name).or_default() += 1;
        }
    }
    let plain =
        refusals.into_iter().map(|(refusal, hosts)| (hosts, reason(&search.filters, refusal)));
    let reserved = reserved.into_iter().map(|(name, hosts)| {
        (hosts, ["is", "are"].map(|verb| format!("{verb} reserved by `{name}`")))
    });
    let counted: Vec<_> = plain.chain(reserved).filter(|(hosts, _)| *hosts > 0).collect();
    let width = counted.iter().map(|(hosts, _)| hosts.to_string().len()).max().unwrap_or(0);
    let line = |(hosts, [one, several]): (usize, [String; 2])| match hosts {
        1 => format!("{hosts:width$} host {one}"),
        _ => format!("{hosts:width$} hosts {several}"),
    };
    counted.into_iter().map(line).collect()
}

/// Maps each host that has unused reserved capacity to the id of one such reservation.
fn idle_reservations(search: &Search) -> BTreeMap<usize, String> {
    let board = &search.board;
    let slots = board
        .slots
        .iter()
        .flat_map(|(name, ids)| ids.iter().map(move |id| (name, &board.holds[id])));
    let idle = slots.filter(|(_, hold)| hold.state == HoldState::Reserved);
    idle.filter_map(|(name, hold)| {
        Some((board.map.find(&hold.host)?, name.rsplit('/').next()?.to_owned()))
    })
    .collect()
}

pub const REHEARSAL_HINT: &str = "\nhint: a configuration file holds nodes to this machine's real size and zone; \
    with `rehearsal: true` in it, any size fits on paper";

/// The message for a request that does not fit. `limit` describes the fleet-wide limit that stopped
/// it, if the hosts did not.
pub fn refusal(search: &mut Search, limit: Option<&str>) -> String {
    let (request, fitting) = (search.filters.request, search.assignments.len());
    let noun = if request.cluster.is_empty() { "hold" } else { "node" };
    let of_type = if request.machine_type.is_empty() {
        String::new()
    } else {
        format!(" of `{}`", request.machine_type)
    };
    let lines = limit.map_or_else(|| hosts_by_reason(search), |limit| vec![limit.into()]);
    let zones = BTreeSet::from_iter(search.board.map.hosts.iter().map(|host| &host.traits.zone));
    let unknown_zone = (!request.zone.is_empty() && !zones.contains(&request.zone))
        .then(|| format!("no host is in that zone{}", suggest(&request.zone, zones)));
    let refusals = search.refusals();
    let remedy = match &unknown_zone {
        _ if limit.is_some() => "raise that limit in the configuration",
        _ if refusals.keys().any(|refusal| refusal.is_full()) => "free some hosts",
        Some(advice) if refusals.contains_key(&Refusal::OtherZone) => advice,
        _ => "choose another shape or zone",
    };
    let lower = if fitting > 0 {
        // An update asks only for the nodes that it adds, so the whole count is not known here.
        format!("lower the {noun} count by {}, or ", request.count - fitting)
    } else {
        String::new()
    };
    let lines: String = lines.iter().map(|line| format!("\n  {line}")).collect();
    format!(
        "{}{of_type} needed, {fitting} would fit{lines}\n\nhint: {lower}{remedy}",
        count(request.count, noun)
    )
}
