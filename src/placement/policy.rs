//! Placement policies, which rank the hosts that can take a copy.

use smallvec::SmallVec;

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
    let Some(first) = kind.gpu_indexes.first() else { return 0 };
    let outlook = |cpu_milli, memory_mib| {
        let free = [room.cpu_milli - cpu_milli, room.memory_mib - memory_mib];
        mix.waste_table().outlook(&kind.traits.devices[*first].model, free)
    };
    let gpus_after = |taken: &[(usize, i64)]| -> SmallVec<[i64; 8]> {
        let taken_of = |at: usize| taken.iter().find(|it| it.0 == at).map_or(0, |it| it.1);
        kind.gpu_indexes.iter().map(|at| room.devices[*at] - taken_of(*at)).collect()
    };
    let (before, after) =
        (outlook(0, 0).waste(&gpus_after(&[])), outlook(take.cpu_milli, take.memory_mib));
    let added = |taken: &[(usize, i64)]| (after.waste(&gpus_after(taken)) - before).round() as i64;
    let mut least = added(&take.devices);
    if let ([need], &[(tightest, milli)]) = (&filters.request.shape.devices[..], &take.devices[..])
        && milli < WHOLE
        && need.id.is_empty()
    {
        let mut others = kind.devices_for(need);
        others.retain(|at| room.devices[*at] > room.devices[tightest]);
        others.sort_unstable_by_key(|at| (room.devices[*at], *at));
        others.dedup_by_key(|at| room.devices[*at]);
        for at in others {
            let waste = added(&[(at, milli)]);
            if waste < least {
                (least, take.devices[0]) = (waste, (at, milli));
            }
        }
    }
    least
}
