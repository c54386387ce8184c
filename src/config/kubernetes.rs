//! The configuration's `kubernetes` section, and what else differs between providers.

use std::time::Duration;

use super::schema::{Config, KubernetesSection, ProviderKind};
use super::storage::{NEEDS_KUBERNETES, locate};
use crate::cluster::names;
use crate::error::Violations;
use crate::provider::Location;
use crate::provider::kubernetes::{GPU_RESOURCE, Settings};

impl Config {
    pub(super) fn is_on_kubernetes(&self) -> bool {
        self.provider == ProviderKind::Kubernetes
    }

    pub(super) fn check_image(&self, image: &str) -> Result<(), String> {
        let is_reference =
            !image.is_empty() && !image.starts_with('/') && !image.contains(char::is_whitespace);
        match self.provider {
            ProviderKind::Local if !image.starts_with('/') => {
                Err("must be an absolute path".into())
            }
            ProviderKind::Kubernetes if !is_reference => Err("must name a container image".into()),
            _ => Ok(()),
        }
    }

    pub(super) fn check_provider(&self, violations: &mut Violations) {
        if !self.is_on_kubernetes() {
            let profiles = self
                .profiles
                .iter()
                .filter(|(_, it)| it.pod.is_some())
                .map(|(name, _)| format!("profiles.{name}.pod"));
            let machines = self
                .machine_types
                .iter()
                .filter(|(_, it)| it.pod.is_some())
                .map(|(name, _)| format!("machine_types.{name}.pod"));
            for key in
                profiles.chain(machines).chain(self.kubernetes.iter().map(|_| "kubernetes".into()))
            {
                violations.add(key, NEEDS_KUBERNETES);
            }
            return;
        }
        let plain = Config::default();
        for (key, is_set) in [
            ("rehearsed_hosts", !self.rehearsed_hosts.is_empty()),
            ("node_addresses", self.node_addresses != plain.node_addresses),
            ("publish_address", self.publish_address != plain.publish_address),
        ] {
            if is_set {
                violations.add(key, "needs `provider: local`");
            }
        }
        let section = self.kubernetes.clone().unwrap_or_default();
        if section.node_image.is_none() {
            violations.add("kubernetes.node_image", "is required");
        }
        for (key, image) in
            [("node_image", &section.node_image), ("agent_image", &section.agent_image)]
        {
            violations.check(
                format!("kubernetes.{key}"),
                image.iter().try_for_each(|it| self.check_image(it)),
            );
        }
        for (key, name) in
            [("namespace", &section.namespace), ("default_zone", &section.default_zone)]
        {
            violations.check(
                format!("kubernetes.{key}"),
                name.iter().try_for_each(|it| names::check_label(it)),
            );
        }
        for (key, period) in
            [("host_timeout", section.host_timeout), ("start_timeout", section.start_timeout)]
        {
            if period.is_some_and(|period| !(1..=86_400).contains(&period.0.as_secs())) {
                violations.add(format!("kubernetes.{key}"), "must be from 1s to 1d");
            }
        }
        if section.gpu_resource.as_ref().is_some_and(|it| !it.contains('/') || it.len() > 317) {
            violations.add(
                "kubernetes.gpu_resource",
                "must name an extended resource, such as amd.com/gpu",
            );
        }
        let patches = self
            .profiles
            .values()
            .map(|it| &it.pod)
            .chain(self.machine_types.values().map(|it| &it.pod));
        let mut asked = patches.flatten().flat_map(|patch| &patch.0.shape.devices);
        if asked.any(|device| Some(&device.kind) == section.gpu_resource.as_ref()) {
            violations.add(
                "kubernetes.gpu_resource",
                "comes from a machine type's `gpus`, so no patch may ask for it",
            );
        }
        violations.check("kubernetes.storage", section.storage());
    }

    pub fn kubernetes_settings(&self) -> Settings {
        let section = self.kubernetes.clone().unwrap_or_default();
        Settings {
            storage: section.storage().unwrap_or(DEFAULT_STORAGE),
            namespace: section.namespace,
            agent_image: section.agent_image,
            node_selector: section.node_selector,
            default_zone: section.default_zone.unwrap_or("local-a".into()),
            block_label: section.block_label.unwrap_or("muster/block".into()),
            rack_label: section.rack_label.unwrap_or("muster/rack".into()),
            host_timeout: section.host_timeout.map_or(Duration::from_secs(60), |it| it.0),
            start_timeout: section.start_timeout.map_or(Duration::from_secs(600), |it| it.0),
            port_forward: section.port_forward,
            gpu_resource: section.gpu_resource.unwrap_or(GPU_RESOURCE.into()),
            nested_containers: section.nested_containers,
            allowance: self.allowance(None, None),
            rehearsal: self.rehearsal,
        }
    }
}

const DEFAULT_STORAGE: Location = Location::Class { storage_class: None };

impl KubernetesSection {
    fn storage(&self) -> Result<Location, String> {
        self.storage.as_ref().map_or(Ok(DEFAULT_STORAGE), |it| {
            locate(it.path.as_deref(), it.storage_class.as_deref(), true)
        })
    }
}
