//! Updating a `Cluster`: field masks, immutable fields, and differences.

use std::collections::BTreeSet;

use prost_reflect::{DynamicMessage, Kind, SerializeOptions};
use serde_json::{Map, Value};

use super::accounts::Entity;
use super::json::{field_named, suggest_field};
use super::validate::Catalog;
use super::{Capacity, ClusterSpec, NodeTemplate, label, present};
use crate::document::snake_case;
use crate::error::{Error, Result, Violations};
use crate::pb::{self, director::Cluster, muster::SpecExtras};
use crate::words::quoted;

const MAX_PATHS: usize = 1000;

fn to_json(cluster: &Cluster) -> Value {
    pb::to_json(&pb::reflect(cluster), &SerializeOptions::new().use_proto_field_name(true))
        .unwrap_or_default()
}

/// Takes the masked fields from `sent` and all others from `current`.
pub fn apply_mask(current: &Cluster, sent: &Cluster, paths: &[String]) -> Result<Cluster> {
    if paths.len() > MAX_PATHS {
        return Err(Error::invalid("update_mask", format!("has more than {MAX_PATHS} paths")));
    }
    let (mut merged, sent) = (to_json(current), to_json(sent));
    let mut violations = Violations::default();
    for path in paths {
        let Some(parts) = violations.check("update_mask", resolve(path.trim(), [&merged, &sent]))
        else {
            continue;
        };
        let Some((last, parents)) = parts.split_last() else { continue };
        match parts.iter().try_fold(&sent, |json, part| json.get(part)) {
            Some(value) => {
                parents.iter().fold(&mut merged, |json, part| &mut json[part])[last] = value.clone()
            }
            None => {
                let parent = parents.iter().try_fold(&mut merged, |json, part| json.get_mut(part));
                parent.and_then(Value::as_object_mut).map(|fields| fields.remove(last));
            }
        }
    }
    violations.finish()?;
    let refuse = |why: String| Error::invalid("update_mask", why);
    let merged = DynamicMessage::deserialize(pb::descriptor::<Cluster>(), merged)
        .map_err(|e| refuse(e.to_string()))?;
    Ok(present::without_outputs(merged.transcode_to().map_err(|e| refuse(e.to_string()))?))
}

/// Splits a mask's path into parts, spelled as in `.proto` files. Map keys are looked up in
/// `documents`.
fn resolve(path: &str, mut documents: [&Value; 2]) -> Result<Vec<String>, String> {
    if path.contains('*') {
        return Err("cannot hold `*`; name the fields to change".into());
    }
    let (mut parts, mut kind) =
        (Vec::<String>::new(), Some(Kind::Message(pb::descriptor::<Cluster>())));
    for word in path.split('.') {
        let Some(Kind::Message(parent)) = kind else {
            return Err(format!(
                "{} goes inside `{}`, which can only be replaced whole",
                quoted(path),
                parts.join(".")
            ));
        };
        let part = if parent.is_map_entry() {
            kind = Some(parent.map_entry_value_field().kind());
            // Google's REST clients turn the key `my_key` into `myKey`.
            let key = word.trim_matches('`');
            if documents.iter().any(|json| json.get(key).is_some()) {
                key.to_owned()
            } else {
                snake_case(key)
            }
        } else {
            let unknown =
                || format!("there is no field {}{}", quoted(word), suggest_field(&parent, word));
            let field = field_named(&parent, word).ok_or_else(unknown)?;
            kind = (!field.is_list()).then(|| field.kind());
            field.name().to_owned()
        };
        documents = documents.map(|json| &json[&part]);
        parts.push(part);
    }
    match parts[0].as_str() {
        field @ ("name" | "network_resources") => Err(format!("`{field}` is immutable")),
        _ => Ok(parts),
    }
}

/// Refuses edits to compute and storage resources, which may only be added or removed.
pub fn check_immutable(current: &Cluster, wanted: &Cluster, violations: &mut Violations) {
    let (current, wanted) = (to_json(current), to_json(wanted));
    for group in ["compute_resources", "storage_resources"] {
        for (id, before) in current[group].as_object().into_iter().flatten() {
            let Some(after) = wanted[group].get(id) else { continue };
            let mut found = Vec::new();
            compare(&format!("cluster.{group}[{id:?}]"), before, after, &mut found);
            for difference in found {
                violations.add(
                    difference.field,
                    match group {
"storage_resources" => "is immutable; add storage with another id and name, copy the data, and remove this",
_ => "is immutable; add a resource under another id, and remove this one",
}
                );
            }
        }
    }
}

/// Refuses the changes to immutable fields that show only once the specs are resolved.
pub fn check_compatible(current: &ClusterSpec, wanted: &ClusterSpec) -> Result<()> {
    let mut violations = Violations::default();
    if wanted.controller.zone != current.controller.zone {
        violations.add("cluster.orchestrator.slurm.login_nodes.zone", "is immutable");
    }
    // A running slurmd cannot change to or from these plugins, and jobs then fail to start or to end.
    for (key, plugin) in [
        ("SelectType", "linear"),
        ("ProctrackType", "cgroup"),
        ("TaskPlugin", "cgroup"),
        ("JobAcctGatherType", "cgroup"),
    ] {
        let has =
            |spec: &ClusterSpec| spec.profile.setting(key).is_some_and(|it| it.contains(plugin));
        let is_new = has(wanted) && !current.containment.cgroups;
        if has(wanted) != has(current) && (is_new || key == "SelectType") {
            let why = format!("whether `{key}` has `{plugin}` is chosen when a cluster is created");
            violations.add("cluster.labels[\"muster-profile\"]", why);
        }
    }
    if wanted.containment != current.containment {
        let why =
            "is immutable, since a running Slurm cannot change its plugins; make another cluster";
        violations.add(format!("cluster.labels[{:?}]", label::ENFORCE), why);
    }
    for qos in wanted.partitions_qos().into_iter().map(Entity::Qos).filter(|it| !it.is_built_in()) {
        if current.accounts.contains_key(&qos) && !wanted.accounts.contains_key(&qos) {
            violations.add("cluster.labels", format!("{qos} cannot go while a partition has it"));
        }
    }
    for new in wanted.storage.iter().filter(|new| !new.existing) {
        if current
            .resource(&new.name)
            .is_some_and(|old| old.existing || old.capacity_gb != new.capacity_gb)
        {
            violations.add(
                &new.field,
                format!("the cluster already has {}, which is immutable", new.name),
            );
        }
    }
    violations.finish()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Difference {
    pub field: String,
    pub before: Value,
    pub after: Value,
}

impl Difference {
    /// Hides a profile's passwords, and its files and pod patch, which may hold some.
    pub fn without_secrets(mut self) -> Self {
        let is_secret = self.field.split('.').any(may_hold_secrets);
        [&mut self.before, &mut self.after].into_iter().for_each(|value| hide(value, is_secret));
        self
    }
}

fn may_hold_secrets(key: &str) -> bool {
    ["files", "health_checks", "pod"].contains(&key) || key.to_lowercase().ends_with("pass")
}

fn hide(value: &mut Value, is_secret: bool) {
    match value {
        Value::Null => {}
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(key, value)| hide(value, is_secret || may_hold_secrets(key))),
        _ if is_secret => *value = "(hidden)".into(),
        _ => {}
    }
}

pub fn differences(current: &Cluster, wanted: &Cluster) -> Vec<Difference> {
    json_differences(&to_json(current), &to_json(wanted))
}

/// Specs as sent do not show startup script timeouts. A script that comes or goes is left out.
pub fn timeout_differences(current: &SpecExtras, wanted: &SpecExtras) -> Vec<Difference> {
    let options = SerializeOptions::new().use_proto_field_name(true);
    let [before, after] =
        [current, wanted].map(|it| pb::to_json(&pb::reflect(it), &options).unwrap_or_default());
    let mut found = json_differences(&before, &after);
    found.retain(|it| !it.before.is_null() && !it.after.is_null());
    found
}

pub fn json_differences(before: &Value, after: &Value) -> Vec<Difference> {
    let mut found = Vec::new();
    compare("", before, after, &mut found);
    found
}

impl From<Difference> for pb::muster::plan::Difference {
    fn from(Difference { field, before, after }: Difference) -> Self {
        let shown = |json: Value| if json.is_null() { String::new() } else { json.to_string() };
        Self { field, before: shown(before), after: shown(after) }
    }
}

/// The differences in the profile and the machine types. A refresh changes these, and the specs as
/// sent do not show them.
pub fn refreshed(current: &ClusterSpec, wanted: &ClusterSpec) -> Vec<Difference> {
    let resolved = |spec: &ClusterSpec| {
        let templates =
            spec.nodesets.values().map(|set| &set.template).chain([&spec.login.template]);
        let machines: std::collections::BTreeMap<_, _> =
            templates.map(|it| (&it.machine.name, &it.machine)).collect();
        serde_json::json!({"profile": spec.profile, "machine_types": machines})
    };
    json_differences(&resolved(current), &resolved(wanted))
}

/// The mask that turns `current` into `wanted`, and that covers any timeouts in `extras`.
pub fn mask_between(current: &Cluster, wanted: &Cluster, extras: &SpecExtras) -> Vec<String> {
    let top =
        |difference: Difference| difference.field.split('.').next().unwrap_or_default().to_owned();
    let mut paths = BTreeSet::from_iter(differences(current, wanted).into_iter().map(top));
    if (SpecExtras { refresh: false, ..extras.clone() }) != SpecExtras::default() {
        paths.insert("orchestrator".into());
    }
    paths.into_iter().collect()
}

fn compare(path: &str, before: &Value, after: &Value, found: &mut Vec<Difference>) {
    if before == after {
        return;
    }
    let (Some(old), Some(new)) = (parts_of(before, path), parts_of(after, path)) else {
        return found.push(Difference {
            field: path.into(),
            before: before.clone(),
            after: after.clone(),
        });
    };
    let known = found.len();
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
        compare(
            &path,
            old.get(key).unwrap_or(&Value::Null),
            new.get(key).unwrap_or(&Value::Null),
            found,
        );
    }
    if found.len() == known {
        found.push(Difference {
            field: path.into(),
            before: "one order".into(),
            after: "another".into(),
        });
    }
}

/// An object's fields, or a list's items by their ids.
fn parts_of(json: &Value, path: &str) -> Option<Map<String, Value>> {
    match json {
        Value::Object(fields) => Some(fields.clone()),
        Value::Array(items) => {
            let key = if path.ends_with(".storage_configs") { "local_mount" } else { "id" };
            let keyed = |item: &Value| Some((item.get(key)?.as_str()?.to_owned(), item.clone()));
            items.iter().map(keyed).collect()
        }
        _ => None,
    }
}

impl ClusterSpec {
    /// Overrides `catalog` with the machine types and the profile that this cluster already has, so
    /// that editing the configuration changes no cluster.
    pub fn pin(&self, mut catalog: Catalog) -> Catalog {
        for template in
            self.nodesets.values().map(|set| &set.template).chain([&self.login.template])
        {
            let machine = template.machine.clone();
            match &template.capacity {
                Capacity::Reserved(name) => catalog.reservations.insert(name.clone(), machine),
                _ => catalog.machine_types.insert(machine.name.clone(), machine),
            };
        }
        let name = if self.profile.name.is_empty() {
            super::validate::DEFAULT_PROFILE
        } else {
            &self.profile.name
        };
        catalog
            .profiles
            .insert(name.into(), self.base_profile.as_ref().unwrap_or(&self.profile).clone());
        catalog
    }

    /// Keeps each startup script timeout that an update omits, since clients cannot read them back.
    pub fn keep_timeouts(&self, mut extras: SpecExtras) -> SpecExtras {
        let timeout = |template: &NodeTemplate| template.startup.as_ref()?.timeout.try_into().ok();
        for (id, nodeset) in &self.nodesets {
            if let Some(timeout) = timeout(&nodeset.template) {
                extras.nodeset_startup_script_timeouts.entry(id.clone()).or_insert(timeout);
            }
        }
        extras.login_startup_script_timeout =
            extras.login_startup_script_timeout.or(timeout(&self.login.template));
        extras
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cluster::{fixtures, json};

    fn masked(sent: Value, mask: &str) -> Result<Vec<String>> {
        let mut current = json::cluster(fixtures::json()).unwrap().0;
        current.labels = [("my_key".into(), "old".into()), ("other".into(), "kept".into())].into();
        let paths: Vec<String> = mask.split(',').map(String::from).collect();
        let wanted = apply_mask(&current, &json::cluster(sent).unwrap().0, &paths)?;
        let mut violations = Violations::default();
        check_immutable(&current, &wanted, &mut violations);
        violations.finish()?;
        Ok(differences(&current, &wanted)
            .into_iter()
            .map(|it| format!("{}={}", it.field, it.after))
            .collect())
    }

    #[test]
    fn only_the_mask_decides_in_either_spelling_and_at_any_depth() {
        let sent = json!({
            "description": "new", "labels": {"my_key": "new"}, "computeResources": {},
            "orchestrator": {"slurm": {"loginNodes": {"count": 3}}},
        });
        for mask in ["orchestrator.slurm.loginNodes.count", "orchestrator.slurm.login_nodes.count"]
        {
            assert_eq!(
                masked(sent.clone(), mask).unwrap(),
                ["orchestrator.slurm.login_nodes.count=\"3\""]
            );
        }
        assert_eq!(masked(sent.clone(), "labels.myKey").unwrap(), ["labels.my_key=\"new\""]);
        assert_eq!(
            masked(sent, "labels.other,description").unwrap(),
            ["description=\"new\"", "labels.other=null"]
        );
    }

    #[test]
    fn what_cannot_change_is_refused_by_name() {
        let complaint = |mask| masked(json!({}), mask).unwrap_err().message;
        assert_eq!(complaint("networkResources"), "update_mask: `network_resources` is immutable");
        assert!(complaint("*").contains("cannot hold `*`"));
        assert!(complaint("lables").contains("did you mean `labels`"));
        assert!(complaint("orchestrator.slurm.nodeSets.cpu").contains("replaced whole"));
        let edit = complaint("computeResources.cpu.config.newOnDemandInstances.zone");
        assert!(
            edit.contains("[\"cpu\"].config.new_on_demand_instances.zone: is immutable"),
            "{edit}"
        );
    }

    #[test]
    fn fuzzed_masks_are_refused_or_change_nothing_of_a_cluster_sent_as_it_is() {
        let mut current = json::cluster(fixtures::json()).unwrap().0;
        current.labels = [("a.b".into(), "c".into())].into();
        let samples = [
            "labels.`a.b`,description",
            "orchestrator.slurm.loginNodes.count",
            "storage_resources.home.config",
            "*",
        ];
        crate::seeded::fuzz!(&samples, |mask| {
            let paths: Vec<String> = mask.split(',').map(String::from).collect();
            match apply_mask(&current, &current, &paths) {
                Ok(wanted) => assert_eq!(wanted, current),
                Err(error) => assert_eq!(error.kind, crate::error::Kind::Invalid),
            }
        });
    }

    #[test]
    fn fuzzed_specs_are_valid_or_called_invalid() {
        let yaml = include_str!("../../examples/cluster.yaml");
        crate::seeded::fuzz!(&[&fixtures::json().to_string(), yaml], |text| {
            if let Ok(Err(error)) = crate::document::parse(text.as_bytes()).map(fixtures::check) {
                assert_eq!(error.kind, crate::error::Kind::Invalid);
            }
        });
    }
}
