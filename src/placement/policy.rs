//! Placement policies, which rank the hosts that can take a copy.

use super::filters::Filters;
use super::mix::Mix;
use super::room::{Kind, Room, Take};
use crate::cluster::shape::{Policy, WHOLE};

/// A host's cost under a policy. The elements are compared in order, and lower is better.
pub type Cost = [i64; 3];

/// One GPU weighs as much as this many CPUs in a best fit, as on a host of 128 CPUs and 8 GPUs.
const CPUS_PER_GPU: i64 = 16;

pub fn policy_of(filters: &Filters) -> Policy {
    filters.request.rules.policy.unwrap_or(filters.settings.policy)
}

/// Returns the cost of `take` on this host. May first move a fractional GPU in `take` to the device
/// where it costs least.
pub fn score(filters: &Filters, mix: &Mix, kind: &Kind, room: &Room, take: &mut Take) -> Cost {
    let gpus: i64 = kind.gpus(room).sum();
    match policy_of(filters) {
        Policy::Spread => [room.holds, -gpus, -room.cpu_milli],
        Policy::BestFit => [room.cpu_milli + CPUS_PER_GPU * gpus, room.memory_mib, 0],
        // A whole-host copy leaves no fragments anywhere, so pick the host where it idles the
        // least.
        Policy::LeastFragmentation if take.whole_host => [0, gpus, room.cpu_milli],
        // Ties go to the fewest free GPUs, which keeps other work off GPU hosts from the start.
        Policy::LeastFragmentation => {
            [added_waste(filters, mix, kind, room, take), gpus, room.cpu_milli]
        }
    }
}

fn added_waste(filters: &Filters, mix: &Mix, kind: &Kind, room: &Room, take: &mut Take) -> i64 {
    let before = mix.waste(kind, room);
    let added = |take: &Take| {
        let mut after = room.clone();
        after.take(take);
        (mix.waste(kind, &after) - before).round() as i64
    };
    let mut least = added(take);
    if let ([need], &[(tightest, milli)]) = (&filters.request.shape.devices[..], &take.devices[..])
        && milli < WHOLE
        && need.id.is_empty()
    {
        let is_looser = |at: &usize| {
            room.devices[*at] > room.devices[tightest] && kind.traits.devices[*at].suits(need)
        };
        let mut others: Vec<usize> = (0..room.devices.len()).filter(is_looser).collect();
        others.sort_by_key(|at| room.devices[*at]);
        others.dedup_by_key(|at| room.devices[*at]);
        for at in others {
            let other = Take { devices: vec![(at, milli)], ..take.clone() };
            let waste = added(&other);
            if waste < least {
                (least, *take) = (waste, other);
            }
        }
    }
    least
}
