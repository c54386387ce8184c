//! An operator's pod-template patch: checking it, and what it means for placement.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde_json::Value;

use super::names::{ARCHITECTURE, CONTAINER, GPU_RESOURCE};
use super::quantity::{self, CPU, DISK, MEMORY, MIB};
use crate::cluster::PodPatch;
use crate::cluster::shape::{DeviceNeed, Strategy, Toleration, WHOLE};

/// Fields that a patch may not set, each with a reason where the name does not make it plain.
const OWNED: [(&str, &str); 11] = [
    ("/metadata/name", ""),
    ("/metadata/namespace", ""),
    ("/spec/affinity/nodeAffinity", "; use `nodeSelector`"),
    ("/spec/hostNetwork", "; each node needs its own address"),
    ("/spec/hostPID", "; the agent must be the first process"),
    ("/spec/hostname", ""),
    ("/spec/nodeName", "; use `nodeSelector`"),
    ("/spec/resources", "; a node has its machine type's size"),
    ("/spec/restartPolicy", ""),
    ("/spec/schedulingGates", ""),
    ("/spec/shareProcessNamespace", "; the agent must be the first process"),
];

pub fn parse(given: &Value) -> Result<PodPatch, String> {
    let mut given = given.clone();
    spell_out_amounts(&mut given);
    let template: PodTemplateSpec =
        serde_path_to_error::deserialize(&given).map_err(|it| it.to_string())?;
    let known = serde_json::to_value(&template).map_err(|it| it.to_string())?;
    if let Some(path) = first_unknown(&given, &known) {
        return Err(format!("a pod's template has no `{}`", path.trim_start_matches('.')));
    }
    if let Some((path, why)) = OWNED.iter().find(|(path, _)| known.pointer(path).is_some()) {
        return Err(format!("Muster owns `{}`{why}", path[1..].replace('/', ".")));
    }
    let spec = template.spec.unwrap_or_default();
    for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
        let resources = container.resources.iter().flat_map(|it| [&it.requests, &it.limits]);
        for (name, amount) in resources.flatten().flatten() {
            if quantity::parse(&amount.0).is_none() {
                return Err(format!("`{}` is no amount of `{name}`", amount.0));
            }
            if name == GPU_RESOURCE
                || (container.name == CONTAINER && [CPU, MEMORY, DISK].contains(&&**name))
            {
                return Err(format!("a node's `{name}` comes from its machine type and boot disk"));
            }
        }
        let starts_otherwise =
            container.image.is_some() || container.command.is_some() || container.args.is_some();
        match container.name == CONTAINER {
            true if starts_otherwise => {
                return Err(format!("Muster owns the image and command of `{CONTAINER}`"));
            }
            false if container.image.is_none() => {
                return Err(format!(
                    "container `{}` needs an image; the node's own is named `{CONTAINER}`",
                    container.name
                ));
            }
            _ => {}
        }
    }

    let (needs, mut patch) =
        (quantity::requests(&spec), PodPatch { template: known, ..PodPatch::default() });
    patch.shape.cpu_milli = needs.get(CPU).map_or(0, |cpus| (cpus * WHOLE as f64).round() as i64);
    patch.shape.memory_mib = needs.get(MEMORY).map_or(0, |bytes| (bytes / MIB).ceil() as i64);
    for (kind, count) in
        needs.into_iter().filter(|(name, count)| quantity::is_extended(name) && *count > 0.0)
    {
        patch.shape.devices.push(DeviceNeed {
            kind,
            count: count as u32,
            milli: WHOLE,
            ..DeviceNeed::default()
        });
    }
    let selector = spec.node_selector.iter().flatten();
    patch.rules.tags =
        selector.map(|(key, value)| (super::hosts::tag(key, value), Strategy::Require)).collect();
    // A patch that asks for an architecture needs no toleration for it too.
    if spec.node_selector.as_ref().is_some_and(|it| it.contains_key(ARCHITECTURE)) {
        patch
            .rules
            .tolerations
            .push(Toleration { key: ARCHITECTURE.into(), ..Toleration::default() });
    }
    for toleration in spec.tolerations.into_iter().flatten() {
        let takes_any = toleration.operator.as_deref() == Some("Exists");
        patch.rules.tolerations.push(Toleration {
            key: toleration.key.unwrap_or_default(),
            value: (!takes_any).then(|| toleration.value.unwrap_or_default()),
            effect: toleration.effect.unwrap_or_default(),
        });
    }
    Ok(patch)
}

/// What each of the patches says about the node's own container.
pub(super) fn node_containers(patches: &[Value]) -> impl Iterator<Item = &Value> {
    let containers = patches.iter().filter_map(|it| it["spec"]["containers"].as_array()).flatten();
    containers.filter(|it| it["name"] == CONTAINER)
}

/// The names of the variables that patches take from Secrets, or `None` if those could be any.
pub(super) fn secret_variables(patches: &[Value]) -> Option<Vec<String>> {
    let all = |key: &'static str| {
        node_containers(patches).filter_map(move |it| it[key].as_array()).flatten()
    };
    let secret = all("env").filter(|it| it["valueFrom"]["secretKeyRef"].is_object());
    let names = secret.filter_map(|it| it["name"].as_str()).map(String::from).collect();
    all("envFrom").all(|it| it["secretRef"].is_null()).then_some(names)
}

/// Turns numeric requests and limits into strings. Kubernetes accepts bare numbers, but its Rust
/// types do not.
fn spell_out_amounts(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(spell_out_amounts),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, value)| match value {
            Value::Object(amounts) if ["limits", "requests"].contains(&key.as_str()) => {
                let numbers = amounts.values_mut().filter(|amount| amount.is_number());
                numbers.for_each(|amount| *amount = amount.to_string().into());
            }
            _ => spell_out_amounts(value),
        }),
        _ => {}
    }
}

/// The path of the first field that parsing dropped. The Rust types ignore unknown fields, which
/// would hide a misspelling.
fn first_unknown(given: &Value, known: &Value) -> Option<String> {
    match given {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).find_map(|(key, value)| {
                let rest =
                    known.get(key).map_or(Some(String::new()), |known| first_unknown(value, known));
                Some(format!(".{key}{}", rest?))
            })
        }
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            Some(format!("[{index}]{}", first_unknown(item, &known[index])?))
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn placement_learns_what_a_patch_needs() {
        let patch = parse(&json!({"spec": {
            "nodeSelector": {"fabric": "ib"},
            "tolerations": [{"key": "team", "operator": "Exists"}],
            "containers": [
                {"name": "node", "resources": {"limits": {"rdma/hca": 2}}},
                {"name": "logs", "image": "x", "resources": {"requests": {"cpu": 0.25, "memory": "64Mi"}}},
            ],
        }}))
        .unwrap();
        let device = &patch.shape.devices[0];
        assert_eq!(
            (patch.shape.cpu_milli, patch.shape.memory_mib, &*device.kind, device.count),
            (250, 64, "rdma/hca", 2)
        );
        assert_eq!(patch.rules.tags, [("fabric=ib".into(), Strategy::Require)].into());
        assert_eq!(
            patch.rules.tolerations,
            [Toleration { key: "team".into(), ..Toleration::default() }]
        );
    }

    #[test]
    fn mistakes_are_named() {
        let specs = [
            json!({"toleration": []}),
            json!({"containers": [{"name": "node", "resource": {}}]}),
            json!({"nodeName": "a"}),
            json!({"containers": [{"name": "main"}]}),
            json!({"containers": [{"name": "node", "command": ["sh"]}]}),
            json!({"containers": [{"name": "node", "resources": {"limits": {"cpu": 4}}}]}),
            json!({"containers": [{"name": "node", "resources": {"limits": {"rdma/hca": "two"}}}]}),
            json!({"tolerations": "all"}),
        ];
        insta::assert_snapshot!(
            specs.map(|spec| parse(&json!({"spec": spec})).unwrap_err()).join("\n")
        );
    }
}
