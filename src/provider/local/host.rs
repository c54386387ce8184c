//! What this machine has.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::entries;
use crate::cluster::shape::{GPU, WHOLE};
use crate::placement::{Allowance, Device, Host, Traits};
use crate::provider::gpus::short_model;

const ZONE: &str = "local-a";
/// What CUDA needs besides the GPUs themselves.
pub const NVIDIA_CONTROLS: [&str; 3] =
    ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

#[derive(Debug, Clone, PartialEq)]
pub struct Gpu {
    pub minor: u32,
    pub model: String,
}

impl Gpu {
    /// Not its UUID, which the driver does not know until the GPU has been used.
    pub fn id(&self) -> String {
        format!("nvidia{}", self.minor)
    }

    pub fn file(&self) -> PathBuf {
        Path::new("/dev").join(self.id())
    }
}

/// The reserve's CPUs are the first ones.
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
    let (device_ids, devices): (Vec<_>, Vec<_>) = gpus().into_iter().map(device).unzip();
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

/// In the order of their bus addresses, as the driver numbers them. In a container the driver lists
/// the host's, so only those with a device file count.
pub fn gpus() -> Vec<Gpu> {
    let mut folders: Vec<PathBuf> = entries(Path::new("/proc/driver/nvidia/gpus")).collect();
    folders.sort();
    let described = folders
        .iter()
        .filter_map(|folder| parse_gpu(&fs::read_to_string(folder.join("information")).ok()?));
    described.filter(|gpu| gpu.file().exists()).collect()
}

fn parse_gpu(information: &str) -> Option<Gpu> {
    let value = |key: &str| {
        information
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))
            .map(str::trim)
    };
    if value("GPU Excluded") == Some("Yes") {
        return None;
    }
    Some(Gpu { minor: value("Device Minor")?.parse().ok()?, model: short_model(value("Model")?) })
}
