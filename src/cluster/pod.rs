//! An operator's patch to the pod template of nodes.

use serde::{Deserialize, Serialize};

use super::shape::{Rules, Shape};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodPatch {
    /// The patch itself, which only the provider reads.
    pub template: serde_json::Value,
    /// What the patch needs of a host, beyond the node's own size.
    pub shape: Shape,
    pub rules: Rules,
}

impl PodPatch {
    pub fn constrain(&self, shape: &mut Shape, rules: &mut Rules) {
        shape.cpu_milli += self.shape.cpu_milli;
        shape.memory_mib += self.shape.memory_mib;
        shape.devices.extend(self.shape.devices.iter().cloned());
        rules.tags.extend(self.rules.tags.clone());
        rules.tolerations.extend(self.rules.tolerations.iter().cloned());
    }
}
