//! This machine as a host for placement.

use std::sync::Arc;

use super::gpus::{self, Gpu};
use crate::cluster::shape::{GPU, WHOLE};
use crate::placement::{Allowance, Device, Host, Traits};

pub const ZONE: &str = "local-a";

/// Describes this machine's CPUs, memory and GPUs. The system reserve takes the first CPUs.
pub fn detect(allowance: Allowance) -> Host {
    let allowed =
        rustix::thread::sched_getaffinity(Some(rustix::process::getpid())).unwrap_or_default();
    let cpus: Vec<u32> = (0..rustix::thread::CpuSet::MAX_CPU)
        .filter(|cpu| allowed.is_set(*cpu))
        .map(|cpu| cpu as u32)
        .collect();
    let memory = rustix::system::sysinfo();
    let memory_bytes = (memory.totalram as u64 * u64::from(memory.mem_unit))
        .min(super::cgroups::own_memory_limit());
    let device = |gpu: Gpu| {
        (gpu.id(), Device { kind: GPU.into(), vendor: "nvidia".into(), model: gpu.model })
    };
    let (device_ids, devices): (Vec<_>, Vec<_>) = gpus::detect().into_iter().map(device).unzip();
    let reserved =
        ((allowance.reserve.cpu_milli / WHOLE) as usize).min(cpus.len().saturating_sub(1));
    let traits = Traits {
        zone: ZONE.into(),
        cpus: cpus.len() as u32,
        memory_mib: (memory_bytes >> 20) as i64,
        devices,
        allowance,
        ..Traits::default()
    };
    Host {
        name: rustix::system::uname().nodename().to_string_lossy().into(),
        device_ids: device_ids.into(),
        cpu_ids: cpus[reserved..].into(),
        traits: Arc::new(traits),
        ..Host::default()
    }
}
