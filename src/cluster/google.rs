//! Where Google's service is documented to be stricter than Muster, which a rehearsal warns of.

use super::{ClusterName, ClusterSpec};
use crate::pb::director::Cluster;

const MAX_CLUSTER_ID: usize = 10;
const MAX_NODESET_ID: usize = 15;
const MAX_DESCRIPTION_CHARS: usize = 2048;
const MIN_BOOT_DISK_GB: u64 = 40;

/// The limits are those of the API's discovery document, revision 20261130.
pub fn warnings(name: &ClusterName, sent: &Cluster, spec: &ClusterSpec) -> Vec<String> {
    let id = |what: &str, id: &str, most: usize| {
        let is_taken = id.len() <= most && id.starts_with(char::is_alphabetic) && !id.contains('-');
        let rule = format!("up to {most} lowercase letters and digits, with a letter first");
        (!is_taken).then(|| format!("the {what} id `{id}`: it takes {rule}"))
    };
    let mut refused = Vec::from_iter(id("cluster", &name.id, MAX_CLUSTER_ID));
    refused
        .extend(spec.nodesets.keys().filter_map(|nodeset| id("nodeset", nodeset, MAX_NODESET_ID)));
    let groups = spec.nodesets.iter().map(|(id, it)| (format!("nodeset `{id}`"), &it.template));
    for (group, template) in groups.chain([("the login nodes".into(), &spec.login.template)]) {
        let size = template.boot_disk.as_ref().map_or(0, |disk| disk.size_gb);
        if (1..MIN_BOOT_DISK_GB).contains(&size) {
            refused
                .push(format!("the boot disk of {group}: it takes {MIN_BOOT_DISK_GB} GB or more"));
        }
    }
    if sent.description.chars().count() > MAX_DESCRIPTION_CHARS {
        refused.push(format!("the description: it takes up to {MAX_DESCRIPTION_CHARS} characters"));
    }
    refused.into_iter().map(|what| format!("Google's service may refuse {what}")).collect()
}
