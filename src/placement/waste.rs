//! How many GPU thousandths of a host are likely to go unused, given the workload mix.
//!
//! They are of two kinds: those that the next request could not use, and those that lack the CPUs or
//! memory that GPUs need on average.

use smallvec::SmallVec;

use crate::cluster::shape::DeviceNeed;

/// CPU thousandths, and MiB of memory.
type Size = [i64; 2];

#[derive(Debug, Clone)]
pub struct WasteTable {
    classes: Vec<Class>,
    total_weight: f64,
    /// The CPU thousandths and MiB that a GPU thousandth needs on average.
    per_gpu: [f64; 2],
}

/// The demands that need the same of GPUs, and differ in CPUs or memory.
#[derive(Debug, Clone)]
struct Class {
    need: DeviceNeed,
    /// The distinct amounts of CPU, and of memory, in ascending order.
    steps: [Vec<i64>; 2],
    /// By how many steps of each a host reaches, the weight of the demands that it has room for.
    weights: Vec<Vec<f64>>,
}

/// The table for a host with so much CPU and memory free.
pub struct Outlook {
    /// For each class that could run, its count of GPUs, the thousandths of each, and its weight.
    runnable: SmallVec<[(u32, i64, f64); 8]>,
    total_weight: f64,
    /// The GPU thousandths that the CPUs and memory suffice for.
    fed: f64,
}

impl WasteTable {
    pub fn new<'a>(
        demands: impl Iterator<Item = (&'a DeviceNeed, Size, f64)>,
        per_gpu: [f64; 2],
    ) -> Self {
        let (mut by_need, mut total_weight) = (Vec::<(&DeviceNeed, Vec<_>)>::new(), 0.0);
        for (need, size, weight) in demands {
            total_weight += weight;
            match by_need.iter_mut().find(|(known, _)| *known == need) {
                Some((_, members)) => members.push((size, weight)),
                None => by_need.push((need, vec![(size, weight)])),
            }
        }
        let classes = by_need.iter().map(|(need, members)| Class::new(need, members)).collect();
        Self { classes, total_weight, per_gpu }
    }

    pub fn outlook(&self, gpu_model: &str, free: Size) -> Outlook {
        let mut runnable = SmallVec::new();
        for Class { need, steps, weights } in
            self.classes.iter().filter(|it| it.need.takes_model(gpu_model))
        {
            let [cpu, memory] =
                [0, 1].map(|at| steps[at].partition_point(|step| *step <= free[at]));
            if weights[cpu][memory] > 0.0 {
                runnable.push((need.count, need.milli, weights[cpu][memory]));
            }
        }
        let feeds = |at: usize| match self.per_gpu[at] {
            per_gpu if per_gpu > 0.0 => free[at].max(0) as f64 / per_gpu,
            _ => f64::INFINITY,
        };
        Outlook { runnable, total_weight: self.total_weight, fed: feeds(0).min(feeds(1)) }
    }
}

impl Class {
    fn new(need: &DeviceNeed, members: &[(Size, f64)]) -> Self {
        let steps = [0, 1].map(|at| {
            let mut steps = Vec::from_iter(members.iter().map(|(size, _)| size[at]));
            steps.sort_unstable();
            steps.dedup();
            steps
        });
        let mut weights = vec![vec![0.0; steps[1].len() + 1]; steps[0].len() + 1];
        for (size, weight) in members {
            let [cpu, memory] =
                [0, 1].map(|at| steps[at].partition_point(|step| *step <= size[at]));
            weights[cpu..]
                .iter_mut()
                .flat_map(|row| &mut row[memory..])
                .for_each(|sum| *sum += weight);
        }
        Self { need: need.clone(), steps, weights }
    }
}

impl Outlook {
    /// `gpus` has the free thousandths of each GPU.
    pub fn waste(&self, gpus: &[i64]) -> f64 {
        let free = gpus.iter().sum::<i64>() as f64;
        if free <= 0.0 {
            return 0.0;
        }
        let usable = |&(count, milli, weight): &(u32, i64, f64)| {
            let add = |(found, sum), left: &i64| {
                (found + u32::from(*left >= milli), sum + left * i64::from(*left >= milli))
            };
            let (found, sum) = gpus.iter().fold((0, 0), add);
            if found >= count { weight * sum as f64 } else { 0.0 }
        };
        free * self.total_weight - self.runnable.iter().map(usable).sum::<f64>()
            + (free - self.fed).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn the_table_agrees_with_asking_each_demand(
            demands in vec((1..3u32, 1..5i64, any::<bool>(), [0..5i64, 0..5i64], 0.01..1.0), 0..30),
            free in [-1..6i64, -1..6i64],
            gpus in vec(1..5i64, 1..9),
        ) {
            let need = |count, milli, is_picky: bool| DeviceNeed { count, milli, models: is_picky.then(|| "t4".into()).into_iter().collect(), ..DeviceNeed::default() };
            let demands = Vec::from_iter(demands.into_iter().map(|(count, milli, is_picky, size, weight)| (need(count, milli, is_picky), size, weight)));
            let unusable = |(need, size, weight): &(DeviceNeed, Size, f64)| {
                let large = gpus.iter().filter(|left| **left >= need.milli).count();
                let can_run = size[0] <= free[0] && size[1] <= free[1] && large >= need.count as usize && need.models.is_empty();
                weight * gpus.iter().filter(|left| !can_run || **left < need.milli).sum::<i64>() as f64
            };
            let table = WasteTable::new(demands.iter().map(|(need, size, weight)| (need, *size, *weight)), [0.0; 2]);
            let difference = table.outlook("h100", free).waste(&gpus) - demands.iter().map(unusable).sum::<f64>();
            prop_assert!(difference.abs() < 1e-9);
        }
    }
}
