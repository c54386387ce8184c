//! The workload mix: which shapes have been requested, and how often.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::waste::WasteTable;
use crate::cluster::shape::{DeviceNeed, GPU, Shape};

const MAX_SHAPES: usize = 256;
/// Past this many copies all weights are halved, so that the mix follows the workload.
const DECAY_THRESHOLD: f64 = 20_000.0;
/// The most weight that one request adds, so that a huge request does not swamp the rest.
const MAX_WEIGHT: usize = 64;
/// The weight of requests without GPUs when estimating the CPUs and memory needed for each GPU.
const NON_GPU_WEIGHT: f64 = 0.5;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mix {
    seen: Vec<(Demand, f64)>,
    /// How many more copies to see before the model is rebuilt. Scores are cached until then.
    due_in: f64,
    model: Model,
    /// The model in a form that is quick to ask.
    #[serde(skip)]
    waste_table: OnceLock<WasteTable>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Demand {
    cpu_milli: i64,
    memory_mib: i64,
    gpus: Option<DeviceNeed>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Model {
    /// The demands that need GPUs, with weights that sum to one.
    demands: Vec<(Demand, f64)>,
    cpu_per_gpu: f64,
    memory_per_gpu: f64,
}

impl Mix {
    /// Adds a request to the mix. Returns whether the model, and so any score, changed.
    pub fn learn(&mut self, shape: &Shape, count: usize) -> bool {
        let gpus = shape.devices.iter().find(|need| need.kind == GPU);
        let gpus = gpus.map(|need| DeviceNeed {
            id: String::new(),
            vendor: String::new(),
            ..need.clone()
        });
        let demand = Demand { cpu_milli: shape.cpu_milli, memory_mib: shape.memory_mib, gpus };
        let weight = count.min(MAX_WEIGHT) as f64;
        match self.seen.iter_mut().find(|(known, _)| *known == demand) {
            Some((_, total)) => *total += weight,
            None => self.seen.push((demand, weight)),
        }
        self.due_in -= weight;
        if self.due_in > 0.0 && self.seen.len() < 2 * MAX_SHAPES {
            return false;
        }
        self.seen.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.seen.truncate(MAX_SHAPES);
        let total: f64 = self.seen.iter().map(|it| it.1).sum();
        if total > DECAY_THRESHOLD {
            self.seen.iter_mut().for_each(|it| it.1 /= 2.0);
        }
        self.due_in = total / 8.0;
        let model = Model::of(&self.seen);
        self.waste_table.take();
        std::mem::replace(&mut self.model, model) != self.model
    }

    pub fn waste_table(&self) -> &WasteTable {
        self.waste_table.get_or_init(|| {
            let Model { demands, cpu_per_gpu, memory_per_gpu } = &self.model;
            let demands = demands.iter().filter_map(|(demand, weight)| {
                Some((demand.gpus.as_ref()?, [demand.cpu_milli, demand.memory_mib], *weight))
            });
            WasteTable::new(demands, [*cpu_per_gpu, *memory_per_gpu])
        })
    }
}

impl Model {
    fn of(seen: &[(Demand, f64)]) -> Self {
        let mut demands: Vec<_> =
            seen.iter().filter(|(demand, _)| demand.gpus.is_some()).cloned().collect();
        if demands.is_empty() {
            return Self::default();
        }
        let sum = |amount: fn(&Demand) -> i64| -> f64 {
            let share = |demand: &Demand| if demand.gpus.is_some() { 1.0 } else { NON_GPU_WEIGHT };
            seen.iter().map(|(demand, weight)| weight * share(demand) * amount(demand) as f64).sum()
        };
        let gpus =
            sum(|demand| demand.gpus.as_ref().map_or(0, |need| i64::from(need.count) * need.milli));
        let total: f64 = demands.iter().map(|it| it.1).sum();
        demands.iter_mut().for_each(|it| it.1 /= total);
        Self {
            demands,
            cpu_per_gpu: sum(|it| it.cpu_milli) / gpus,
            memory_per_gpu: sum(|it| it.memory_mib) / gpus,
        }
    }
}
