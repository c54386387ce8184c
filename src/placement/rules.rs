//! Hard rules, and the preference among hosts that pass them.

use std::fmt::{self, Display};

use super::{Request, Room};

/// Why a host cannot take a node. The first four would hold even if it were empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    OtherZone,
    OtherGpus,
    TooSmall,
    TooFewGpus,
    GpusTaken,
    CpusTaken,
    MemoryTaken,
}

pub fn check(room: &Room, request: &Request) -> Result<(), Refusal> {
    let (host, machine) = (room.host, request.machine);
    let require = |holds: bool, refusal| if holds { Ok(()) } else { Err(refusal) };
    require(host.zone == request.zone, Refusal::OtherZone)?;
    if let Some(wanted) = &machine.gpus {
        let same_model =
            host.gpus.as_ref().filter(|has| has.model.eq_ignore_ascii_case(&wanted.model));
        require(same_model.ok_or(Refusal::OtherGpus)?.count >= wanted.count, Refusal::TooFewGpus)?;
    }
    require(host.cpus >= machine.cpus && host.memory_mib >= machine.memory_mib, Refusal::TooSmall)?;
    require(room.gpu_mask.count_ones() >= machine.gpu_count(), Refusal::GpusTaken)?;
    require(room.cpus >= machine.cpus.into(), Refusal::CpusTaken)?;
    require(room.memory_mib >= machine.memory_mib, Refusal::MemoryTaken)
}

/// Lower is better: the tightest fit, GPUs first. Nodes without GPUs thus avoid hosts that have
/// some free, and whole hosts stay free for large nodes.
pub fn looseness(room: &Room) -> (u32, u64, u64) {
    (room.gpu_mask.count_ones(), room.cpus, room.memory_mib)
}

/// Completes "3 hosts ...".
pub struct Reason<'a>(pub Refusal, pub &'a Request<'a>);

impl Display for Reason<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Request { zone, machine, .. } = self.1;
        let model = machine.gpus.as_ref().map_or("", |gpus| &gpus.model);
        let (cpus, memory, gpus) = (machine.cpus, machine.memory_mib, machine.gpu_count());
        match self.0 {
            Refusal::OtherZone => write!(f, "outside zone `{zone}`"),
            Refusal::OtherGpus => write!(f, "without `{model}` GPUs"),
            Refusal::TooSmall => write!(f, "smaller than {cpus} CPUs and {memory} MiB"),
            Refusal::TooFewGpus => write!(f, "with fewer than {gpus} GPUs"),
            Refusal::GpusTaken => write!(f, "full: too few GPUs left"),
            Refusal::CpusTaken => write!(f, "full: too few CPUs left"),
            Refusal::MemoryTaken => write!(f, "full: too little memory left"),
        }
    }
}
