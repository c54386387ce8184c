//! Amounts of resources, as Kubernetes writes and counts them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const DISK: &str = "ephemeral-storage";
pub const MIB: f64 = (1 << 20) as f64;

/// Amounts by resource name, in CPUs, bytes or devices.
pub type Resources = BTreeMap<String, f64>;

pub fn parse(text: &str) -> Option<f64> {
    let (digits, base, letters) = match text.strip_suffix('i') {
        Some(rest) => (rest, 1024_f64, "KMGTPE"),
        None => (text, 1000_f64, "kMGTPE"),
    };
    let (start, last) = digits.split_at(digits.char_indices().last()?.0);
    let (number, factor) = match (letters.find(last), "mun".find(last)) {
        (Some(power), _) => (start, base.powi(power as i32 + 1)),
        _ if digits != text => return None,
        (_, Some(power)) => (start, base.powi(-(power as i32) - 1)),
        _ => (text, 1.0),
    };
    number
        .parse::<f64>()
        .ok()
        .map(|number| number * factor)
        .filter(|it| it.is_finite() && *it >= 0.0)
}

pub fn read(amounts: Option<&BTreeMap<String, Quantity>>) -> Resources {
    let amounts = amounts.into_iter().flatten();
    amounts.filter_map(|(name, amount)| Some((name.clone(), parse(&amount.0)?))).collect()
}

pub fn add(sum: &mut Resources, more: &Resources) {
    more.iter().for_each(|(name, amount)| *sum.entry(name.clone()).or_default() += amount);
}

/// A pod's requests as the scheduler counts them: sidecars run beside the containers, and other
/// init containers before them.
pub fn requests(pod: &PodSpec) -> Resources {
    let (mut running, mut peak) = (Resources::new(), Resources::new());
    for container in pod.init_containers.iter().flatten() {
        let mut now = running.clone();
        add(&mut now, &of(container));
        raise(&mut peak, &now);
        if container.restart_policy.as_deref() == Some("Always") {
            running = now;
        }
    }
    pod.containers.iter().for_each(|container| add(&mut running, &of(container)));
    raise(&mut peak, &running);
    peak.extend(read(pod.resources.as_ref().and_then(|whole| whole.requests.as_ref())));
    add(&mut peak, &read(pod.overhead.as_ref()));
    peak
}

/// A container's requests. A limit without a request counts as a request.
fn of(container: &Container) -> Resources {
    let Some(resources) = &container.resources else { return Resources::new() };
    let mut amounts = read(resources.limits.as_ref());
    amounts.extend(read(resources.requests.as_ref()));
    amounts
}

fn raise(peak: &mut Resources, to: &Resources) {
    for (name, amount) in to {
        let known = peak.entry(name.clone()).or_default();
        *known = known.max(*amount);
    }
}

/// Whether this is an extended resource, which is counted in whole devices.
pub fn is_extended(resource: &str) -> bool {
    resource.contains('/') && !resource.contains("kubernetes.io/")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_notation_is_read() {
        let read =
            ["2", "1500m", "1Ki", "1k", "2Gi", "1e3", "1E", ".5"].map(|it| parse(it).unwrap());
        assert_eq!(read, [2.0, 1.5, 1024.0, 1000.0, 2048.0 * MIB, 1000.0, 1e18, 0.5]);
        assert_eq!(["", "i", "1i", "Gi", "1mi", "-1", "1é", "inf", "1K"].map(parse), [None; 9]);
    }

    #[test]
    fn a_pod_needs_its_peak() {
        let cpus = |cpus: &str| json!({"requests": {"cpu": cpus}});
        let pod = json!({
            "initContainers": [
                {"name": "sidecar", "restartPolicy": "Always", "resources": cpus("1")},
                {"name": "first", "resources": cpus("4")},
            ],
            "containers": [{"name": "a", "resources": cpus("2")}, {"name": "b", "resources": {"limits": {"x.org/y": "3"}}}],
            "overhead": {"cpu": "250m"},
        });
        let needs = requests(&serde_json::from_value(pod).unwrap());
        assert_eq!(needs, [("cpu".into(), 5.25), ("x.org/y".into(), 3.0)].into());
    }
}
