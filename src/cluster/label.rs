//! The keys of the labels that carry a cluster's options.

pub const ACCOUNTING: &str = "muster-accounting";
pub const DELETION_PROTECTION: &str = "muster-deletion-protection";
pub const DRAIN_TIMEOUT: &str = "muster-drain-timeout";
pub const ENFORCE: &str = "muster-enforce";
pub const HOST_PORTS: &str = "muster-host-ports";
pub const IDLE_TIMEOUT: &str = "muster-idle-timeout";
pub const IMAGE: &str = "muster-image";
pub const PROFILE: &str = "muster-profile";
pub const SLURM: &str = "muster-slurm";

// The rest are prefixes. Any suffix may follow, to keep the keys distinct.
pub const MOUNT: &str = "muster-mount-";
/// Says where nodes have the folder of the [`MOUNT`] label with the same suffix.
pub const MOUNT_POINT: &str = "muster-mountpoint-";
pub const PARTITION: &str = "muster-partition-";
pub const READ_ONLY_MOUNT: &str = "muster-read-only-mount-";
pub const SET: &str = "muster-set-";

// The suffix of these two is the name of what they declare.
pub const ACCOUNT: &str = "muster-account-";
pub const QOS: &str = "muster-qos-";

pub fn is_protected(labels: &std::collections::BTreeMap<String, String>) -> bool {
    labels.get(DELETION_PROTECTION).is_some_and(|value| value == "true")
}
