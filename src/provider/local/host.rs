//! What this machine has.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::layout::entries;
use crate::cluster::shape::{GPU, WHOLE};
use crate::placement::{Allowance, Device, Host, Traits};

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

/// The name up to its first word with a digit, without the brand.
fn short_model(name: &str) -> String {
    let name = name.to_lowercase();
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !["nvidia", "tesla", "geforce", "quadro"].contains(word));
    let mut model = String::new();
    for word in words {
        model += word;
        if word.contains(|c: char| c.is_ascii_digit()) {
            break;
        }
    }
    model
}

/// Looks along `PATH`, and in the system folders that an ordinary user's `PATH` lacks.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let system = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"].map(PathBuf::from);
    std::env::split_paths(&path).chain(system).map(|dir| dir.join(name)).find(|file| file.is_file())
}

/// Why a program that needs a device cannot work.
pub fn obstacle(program: &str, device: &str) -> Option<String> {
    if find_program(program).is_none() {
        return Some(format!("{program} is not installed"));
    }
    let opened = fs::File::options().read(true).write(true).open(device);
    opened.err().map(|error| format!("{device}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::short_model;

    #[test]
    fn models_get_the_names_that_machine_types_use() {
        let names = [
            "NVIDIA H100 80GB HBM3",
            "NVIDIA A100-SXM4-80GB",
            "Tesla T4",
            "NVIDIA GeForce RTX 4090",
            "NVIDIA RTX A6000",
            "NVIDIA L40S",
        ];
        assert_eq!(names.map(short_model), ["h100", "a100", "t4", "rtx4090", "rtxa6000", "l40s"]);
    }
}
