//! Finding this machine's NVIDIA GPUs.

use std::fs;
use std::path::{Path, PathBuf};

use super::paths::entries;
use crate::provider::gpus::short_model;

/// The device files that CUDA needs besides those of the GPUs.
pub const NVIDIA_CONTROLS: [&str; 3] =
    ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"];

#[derive(Debug, Clone, PartialEq)]
pub struct Gpu {
    pub minor: u32,
    pub model: String,
}

impl Gpu {
    /// The name of the GPU's device file. Its UUID would not do, because the driver does not know
    /// that until the GPU has been used.
    pub fn id(&self) -> String {
        format!("nvidia{}", self.minor)
    }

    pub fn file(&self) -> PathBuf {
        Path::new("/dev").join(self.id())
    }
}

/// Lists the GPUs by bus address, which is how the driver numbers them. In a container the driver
/// lists all the host's GPUs, so only those with a device file count.
pub fn detect() -> Vec<Gpu> {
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
