//! The flags that add to `slurm.conf`.

use anyhow::{Context, Result, anyhow, bail};

use super::mounts::unused_key;
use crate::cluster::overrides::{parse_partition, parse_setting};
use crate::cluster::present::slurm_of_mut;
use crate::cluster::profile::{
    self, EVERY, check_cluster_setting, check_partition_setting, replace,
};
use crate::cluster::{label, names};
use crate::pb::director::{Cluster, SlurmPartition};

#[derive(clap::Args)]
pub struct SettingFlags {
    /// Set a key of slurm.conf, or unset it with KEY=; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// Add a partition of all nodes, or change one's settings; repeatable
    #[arg(long, value_name = "NAME[:KEY=VALUE,...]", value_parser = partition)]
    partition: Vec<(String, profile::Settings)>,
}

fn setting(text: &str) -> Result<(String, String), String> {
    let (key, value) = parse_setting(text)?;
    if !value.is_empty() {
        check_cluster_setting(&key, &value)?;
    }
    Ok((key, value))
}

fn partition(text: &str) -> Result<(String, profile::Settings), String> {
    let (id, settings) = parse_partition(text)?;
    if id != EVERY {
        names::check_id(&id).map_err(|why| format!("the name {why}"))?;
    }
    let mut sent = settings.iter().filter(|(key, value)| !value.is_empty() && !is_default_key(key));
    sent.try_for_each(|(key, value)| check_partition_setting(key, value))?;
    Ok((id, settings))
}

/// The spec has a field for this setting.
fn is_default_key(key: &str) -> bool {
    key.eq_ignore_ascii_case("Default")
}

impl SettingFlags {
    pub fn apply(&self, cluster: &mut Cluster) -> Result<()> {
        for (key, value) in &self.set {
            let is_same =
                |text: &str| parse_setting(text).is_ok_and(|it| it.0.eq_ignore_ascii_case(key));
            let text = (!value.is_empty()).then(|| format!("{key}={value}"));
            edit_label(cluster, label::SET, key, is_same, |_| text);
        }
        for (id, settings) in &self.partition {
            let mut settings = settings.clone();
            let default = settings
                .extract_if(.., |key, _| is_default_key(key))
                .last()
                .map(|(_, value)| value);
            if id != EVERY {
                add_partition(cluster, id, default.as_deref())?;
            }
            let is_same = |text: &str| parse_partition(text).is_ok_and(|it| it.0 == *id);
            edit_label(cluster, label::PARTITION, id, is_same, |earlier| {
                let (_, mut all) = parse_partition(earlier).unwrap_or_default();
                settings.into_iter().for_each(|(key, value)| _ = replace(&mut all, key, value));
                all.retain(|_, value| !value.is_empty());
                let list = Vec::from_iter(all.iter().map(|(key, value)| format!("{key}={value}")));
                (!list.is_empty()).then(|| format!("{id}:{}", list.join(",")))
            });
        }
        Ok(())
    }
}

/// Changes, adds or removes the label of this prefix whose value `is_same` picks.
fn edit_label(
    cluster: &mut Cluster,
    prefix: &str,
    name: &str,
    is_same: impl Fn(&str) -> bool,
    edit: impl FnOnce(&str) -> Option<String>,
) {
    let labels = &mut cluster.labels;
    let found =
        labels.extract_if(.., |key, value| key.starts_with(prefix) && is_same(value)).last();
    let (key, earlier) = found.unwrap_or_else(|| {
        let named = format!("{prefix}{}", name.to_lowercase());
        let is_usable = names::check_label(&named).is_ok() && !labels.contains_key(&named);
        (if is_usable { named } else { unused_key(labels, prefix) }, String::new())
    });
    labels.extend(edit(&earlier).map(|value| (key, value)));
}

fn add_partition(cluster: &mut Cluster, id: &str, default: Option<&str>) -> Result<()> {
    let slurm = slurm_of_mut(cluster).context("the spec has no `orchestrator.slurm`")?;
    if slurm.partitions.iter().all(|partition| partition.id != id) {
        // A lone partition is the default without being named.
        if let ([only], "") = (slurm.partitions.as_slice(), slurm.default_partition.as_str()) {
            slurm.default_partition = only.id.clone();
        }
        let node_set_ids = slurm.node_sets.iter().map(|nodeset| nodeset.id.clone()).collect();
        slurm.partitions.push(SlurmPartition { id: id.into(), node_set_ids });
    }
    match default.map(str::to_uppercase).as_deref() {
        Some("YES") => slurm.default_partition = id.into(),
        Some("NO") if slurm.default_partition == id || slurm.partitions.len() == 1 => {
            bail!("`{id}` stays the default partition until another gets `Default=YES`")
        }
        Some("NO") | None => {}
        Some(other) => return Err(anyhow!("`Default` must be YES or NO, not `{other}`")),
    }
    Ok(())
}
