//! Machine types: the sizes of nodes.

use serde::{Deserialize, Serialize};

use super::shape::{DeviceNeed, Rules, Shape, WHOLE};

const GIB: u64 = 1024;
const MAX_CPUS: u32 = 1024;
const MAX_MEMORY_MIB: u64 = 64 << 20;
const MAX_GPUS: u32 = 64;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub name: String,
    pub cpus: u32,
    pub memory_mib: u64,
    pub gpus: Option<Gpus>,
    /// What the machine needs of its host besides CPUs, memory and GPUs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub extras: Shape,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Rules,
    /// The template of the machine type's pod patch. What the patch needs is already in `extras`
    /// and `rules`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pod: Option<serde_json::Value>,
}

/// Keeps default values out of digests, so that adding a field replaces no node.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gpus {
    /// Such as `h100`.
    // A custom machine type leaves it empty to ask for any model.
    pub model: String,
    /// How many there are.
    pub count: u32,
}

/// The type of controllers, and of the nodes that `muster up` makes by default.
pub const SMALL: &str = "muster-small";

/// Name, CPUs, GiB, GPU model and GPU count.
const ACCELERATED: &[(&str, u32, u64, &str, u32)] = &[
    ("a2-highgpu-1g", 12, 85, "a100", 1),
    ("a2-highgpu-2g", 24, 170, "a100", 2),
    ("a2-highgpu-4g", 48, 340, "a100", 4),
    ("a2-highgpu-8g", 96, 680, "a100", 8),
    ("a2-megagpu-16g", 96, 1360, "a100", 16),
    ("a2-ultragpu-1g", 12, 170, "a100", 1),
    ("a2-ultragpu-2g", 24, 340, "a100", 2),
    ("a2-ultragpu-4g", 48, 680, "a100", 4),
    ("a2-ultragpu-8g", 96, 1360, "a100", 8),
    ("a3-highgpu-1g", 26, 234, "h100", 1),
    ("a3-highgpu-2g", 52, 468, "h100", 2),
    ("a3-highgpu-4g", 104, 936, "h100", 4),
    ("a3-highgpu-8g", 208, 1872, "h100", 8),
    ("a3-megagpu-8g", 208, 1872, "h100", 8),
    ("a3-ultragpu-8g", 224, 2952, "h200", 8),
    ("a4-highgpu-8g", 224, 3968, "b200", 8),
    ("a4x-highgpu-4g", 140, 884, "gb200", 4),
    ("g2-standard-4", 4, 16, "l4", 1),
    ("g2-standard-8", 8, 32, "l4", 1),
    ("g2-standard-12", 12, 48, "l4", 1),
    ("g2-standard-16", 16, 64, "l4", 1),
    ("g2-standard-24", 24, 96, "l4", 2),
    ("g2-standard-32", 32, 128, "l4", 1),
    ("g2-standard-48", 48, 192, "l4", 4),
    ("g2-standard-96", 96, 384, "l4", 8),
];

/// Family, and MiB per CPU of its standard, highmem and highcpu shapes.
const FAMILIES: &[(&str, [u64; 3])] = &[
    ("e2", [4096, 8192, 1024]),
    ("n1", [3840, 6656, 921]),
    ("n2", [4096, 8192, 1024]),
    ("n2d", [4096, 8192, 1024]),
    ("n4", [4096, 8192, 2048]),
    ("c2", [4096, 8192, 2048]),
    ("c2d", [4096, 8192, 2048]),
    ("c3", [4096, 8192, 2048]),
    ("c3d", [4096, 8192, 2048]),
    ("c4", [3840, 7936, 2048]),
    ("h3", [4096, 8192, 2048]),
];

impl Machine {
    pub fn plain(name: &str, cpus: u32, memory_mib: u64) -> Self {
        Self { name: name.into(), cpus, memory_mib, ..Self::default() }
    }

    /// The type whose name spells out its size: `custom-CPUS-MIB`, and then `-Ng` or `-Ng-MODEL` for GPUs.
    pub fn custom(cpus: u32, memory_mib: u64, gpus: Option<Gpus>) -> Result<Self, String> {
        if !(1..=MAX_CPUS).contains(&cpus) {
            return Err(format!("a node can have from 1 to {MAX_CPUS} CPUs"));
        }
        if !(u64::from(cpus)..=MAX_MEMORY_MIB).contains(&memory_mib) {
            return Err("a node can have from 1 MiB of memory for each CPU to 64 TiB".into());
        }
        let mut name = format!("custom-{cpus}-{memory_mib}");
        if let Some(Gpus { model, count }) = &gpus {
            if !(1..=MAX_GPUS).contains(count) {
                return Err(format!("a node can have up to {MAX_GPUS} GPUs"));
            }
            name += format!("-{count}g-{model}").trim_end_matches('-');
        }
        Ok(Self { gpus, ..Self::plain(&name, cpus, memory_mib) })
    }

    /// The custom type of this name. Returns `None` for a name of another form.
    pub fn parse_custom(name: &str) -> Option<Result<Self, String>> {
        let mut parts = name.strip_prefix("custom-")?.splitn(4, '-');
        let (cpus, memory_mib) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let gpus = match parts.next() {
            Some(count) => Some(Gpus {
                count: count.strip_suffix('g')?.parse().ok()?,
                model: parts.next().unwrap_or_default().into(),
            }),
            None => None,
        };
        Some(Self::custom(cpus, memory_mib, gpus).map(|it| Self { name: name.into(), ..it }))
    }

    /// The built-in types that have GPUs.
    pub fn with_gpus() -> impl Iterator<Item = Self> {
        ACCELERATED.iter().filter_map(|row| Self::built_in(row.0))
    }

    /// Muster's own small type, a custom type, or one of Google's common families.
    pub fn built_in(name: &str) -> Option<Self> {
        if let Some(custom) = Self::parse_custom(name) {
            return custom.ok();
        }
        if name == SMALL {
            return Some(Self::plain(name, 1, GIB));
        }
        if let Some(&(_, cpus, gib, model, count)) = ACCELERATED.iter().find(|row| row.0 == name) {
            let gpus = Some(Gpus { model: model.into(), count });
            return Some(Self { gpus, ..Self::plain(name, cpus, gib * GIB) });
        }
        let [family, shape, cpus] = name.split('-').collect::<Vec<_>>().try_into().ok()?;
        let (_, per_cpu) = FAMILIES.iter().find(|row| row.0 == family)?;
        let shape = ["standard", "highmem", "highcpu"].iter().position(|known| *known == shape)?;
        let cpus: u32 = cpus.parse().ok().filter(|cpus| (1..=512).contains(cpus))?;
        Some(Self::plain(name, cpus, u64::from(cpus) * per_cpu[shape]))
    }

    /// The machine that a rehearsal uses for an unknown machine type or reservation.
    pub fn stand_in(name: &str) -> Self {
        Self::plain(name, 2, 8 * GIB)
    }

    pub fn shape(&self) -> Shape {
        let gpus = self.gpus.iter().map(|gpus| DeviceNeed::gpus(&gpus.model, gpus.count));
        Shape {
            cpu_milli: i64::from(self.cpus) * WHOLE + self.extras.cpu_milli,
            memory_mib: self.memory_mib as i64 + self.extras.memory_mib,
            devices: gpus.chain(self.extras.devices.iter().cloned()).collect(),
            ..self.extras.clone()
        }
    }

    pub fn gpu_count(&self) -> u32 {
        self.gpus.as_ref().map_or(0, |gpus| gpus.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_are_sized_by_their_names() {
        let size = |name| Machine::built_in(name).map(|m| (m.cpus, m.memory_mib, m.gpu_count()));
        assert_eq!(size("n2-standard-16"), Some((16, 65_536, 0)));
        assert_eq!(size("n2-highmem-2"), Some((2, 16_384, 0)));
        assert_eq!(size("a3-megagpu-8g"), Some((208, 1872 * 1024, 8)));
        assert_eq!(size("custom-4-8192"), Some((4, 8192, 0)));
        assert_eq!(size("custom-4-8192-2g"), Some((4, 8192, 2)));
        assert_eq!(
            Machine::built_in("custom-1-64-1g-rtx-4090").unwrap().gpus.unwrap().model,
            "rtx-4090"
        );
        assert_eq!([size("custom-0-1"), size("custom-4-3"), size("custom-1-1-0g")], [None; 3]);
        assert_eq!(size("n2-standard-0"), None);
        assert_eq!(size("z9-standard-2"), None);
    }
}
