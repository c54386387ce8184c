//! Fleet-wide limits: quotas, fabrics' addresses, shared disks, and a rehearsal's size.

use super::board::Board;
use super::choose::Assignment;
use super::filters::Filters;
use super::hold::Shared;
use super::{Filter, Terms};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    /// How many copies the limit allows, capped at the requested count.
    pub copies: usize,
    /// The limit in words, for error messages.
    pub rule: String,
}

/// Finds the limit that allows the fewest copies. A whole-host copy takes all that its host has, so
/// if there are `assignments`, the quota counts each copy as the largest of them.
pub fn tightest(board: &Board, filters: &Filters, assignments: &[Assignment]) -> Limit {
    let Filters { request, settings, ignored, .. } = filters;
    let mut limits = vec![(request.count as i64, String::new())];
    if let Some(limit) = settings.rehearsal_limit {
        let rule = format!(
            "a rehearsal runs at most {limit} (`rehearsal_node_limit`), and has {} already",
            board.holds.len()
        );
        limits.push((limit as i64 - board.holds.len() as i64, rule));
    }
    for (what, need) in filters.shared_needs().into_iter().filter(|(_, need)| *need > 0) {
        let (filter, total, thing, name, unit) = match &what {
            Shared::Addresses(name) => {
                (Filter::Network, settings.fabrics.get(name).copied(), "fabric", name, "addresses")
            }
            Shared::DiskMib(name) => (
                Filter::Disk,
                settings.shared_disks.get(name).map(|it| it.size_mib),
                "shared disk",
                name,
                "MiB",
            ),
        };
        if let Some(total) = total.filter(|_| ignored.enforces(filter)) {
            let free = total - board.shared.get(&what).unwrap_or(&0);
            limits
                .push((free / need, format!("{thing} `{name}` has {free} of {total} {unit} free")));
        }
    }
    let is_spot = request.terms == Terms::Spot;
    let spot_quota = settings.spot_quotas.get(&request.project).filter(|_| is_spot);
    let kind = if spot_quota.is_some() { "spot quota" } else { "quota" };
    if let Some(quota) = spot_quota
        .or(settings.quotas.get(&request.project))
        .filter(|_| ignored.enforces(Filter::Quota))
    {
        let mut needs =
            [1, request.shape.cpu_milli, request.shape.memory_mib, request.shape.gpu_milli()];
        for Assignment { host, take, .. } in assignments {
            let has = board.map.kind(*host).claim(&board.map.hosts[*host], take).amounts();
            needs = [
                1,
                needs[1].max(has.cpu_milli),
                needs[2].max(has.memory_mib),
                needs[3].max(has.gpu_milli),
            ];
        }
        let used = board.usage_of(&request.project, is_spot, settings);
        for (at, (unit, scale)) in
            [("nodes", 1.0), ("CPUs", 1e3), ("MiB", 1.0), ("GPUs", 1e3)].into_iter().enumerate()
        {
            if let Some(most) = quota.0[at].filter(|_| needs[at] > 0) {
                let [shown_used, shown_most] = [used[at], most].map(|amount| amount as f64 / scale);
                let rule = format!(
                    "project `{}` uses {shown_used} of its {kind} of {shown_most} {unit}",
                    request.project
                );
                limits.push(((most - used[at]) / needs[at], rule));
            }
        }
    }
    let (copies, rule) = limits.into_iter().min().unwrap_or_default();
    Limit { copies: copies.max(0) as usize, rule }
}
