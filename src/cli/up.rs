//! `muster up`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::json;

use super::client::Client;
use super::global::Global;
use super::input::key_value;
use super::output::note;
use super::spec::Spec;
use super::{background, cluster, output};
use crate::cluster::validate::{MOUNT_LABEL, READ_ONLY_MOUNT_LABEL};
use crate::cluster::{ClusterName, machine, names};
use crate::pb::director::{Cluster, orchestrator};

const DEFAULT_CLUSTER: &str = "dev";

#[derive(clap::Args)]
pub struct Up {
    /// An id, or a full resource name [default: the spec's name, or dev]
    cluster: Option<String>,
    /// A Cluster as JSON or YAML, or - [default: two nodes and a shared /home]
    #[arg(short, long, value_name = "SPEC")]
    file: Option<PathBuf>,
    /// How many compute nodes
    #[arg(long, value_name = "N")]
    nodes: Option<u32>,
    /// Add a label; repeatable
    #[arg(long, value_name = "K=V", value_parser = key_value)]
    label: Vec<(String, String)>,
    /// Show a folder of this machine at the same path on every node; repeatable
    #[arg(long, value_name = "DIR")]
    mount: Vec<PathBuf>,
}

impl Up {
    pub async fn run(self, global: &Global) -> Result<()> {
        // Validate the local input before starting a server.
        let given = self.file.as_deref().map(Spec::read).transpose()?;
        let mounts = mount_labels(&self.mount)?;
        let client = background::connect_or_start(global).await?;

        let in_spec =
            given.as_ref().map(|spec| output::id(&spec.cluster.name)).filter(|id| !id.is_empty());
        let id = self.cluster.as_deref().or(in_spec).unwrap_or(DEFAULT_CLUSTER);
        let name = cluster::new_name(
            &client,
            id,
            given.as_ref().map_or(&Cluster::default(), |spec| &spec.cluster),
        )
        .await?;
        let mut spec = match given {
            Some(spec) => spec,
            None => default_spec(&client, &name).await?,
        };
        spec.cluster.labels.extend(mounts.into_iter().chain(self.label));
        if let Some(nodes) = self.nodes {
            set_node_count(&mut spec.cluster, nodes)?;
        }
        cluster::create(&client, &name, spec, Default::default()).await.map_err(|error| {
            match error.downcast_ref::<tonic::Status>().map(tonic::Status::message) {
                Some(said) if said.starts_with(&format!("cluster `{name}` already exists")) => anyhow::anyhow!(
                    "{said}\nhint: use it as it is, change it with `muster cluster update`, or delete it first"
                ),
                _ => error,
            }
        })
    }
}

async fn default_spec(client: &Client, name: &ClusterName) -> Result<Spec> {
    let ClusterName { project, location, id } = name;
    // Check the id first: the cluster's resources are named after it, and their errors would bury
    // this one.
    names::check_label(id).map_err(|why| anyhow::anyhow!("the cluster id {why}"))?;
    let server = client.server().await?;
    let zone = if names::zone_is_in(&server.default_zone, location) {
        server.default_zone
    } else {
        format!("{location}-a")
    };
    let machine_type = if server.rehearsal { "n2-standard-2" } else { machine::SMALL };
    let mounts = json!([{"id": "home", "localMount": "/home"}]);
    Spec::from_json(json!({
        "networkResources": {"network": {"config": {"newNetwork": {
            "network": format!("projects/{project}/global/networks/{id}"),
        }}}},
        "storageResources": {"home": {"config": {"newFilestore": {
            "filestore": format!("projects/{project}/locations/{zone}/instances/{id}"),
            "tier": "ZONAL",
            "fileShares": [{"fileShare": "home", "capacityGb": 1024}],
        }}}},
        "computeResources": {"compute": {"config": {
            "newOnDemandInstances": {"zone": zone, "machineType": machine_type},
        }}},
        "orchestrator": {"slurm": {
            "loginNodes": {"count": 1, "zone": zone, "machineType": machine_type, "storageConfigs": mounts},
            "nodeSets": [{"id": "compute", "computeId": "compute", "staticNodeCount": 2, "storageConfigs": mounts}],
            "partitions": [{"id": "batch", "nodeSetIds": ["compute"]}],
        }},
    }))
}

fn set_node_count(cluster: &mut Cluster, nodes: u32) -> Result<()> {
    let slurm = cluster.orchestrator.as_mut().and_then(|orchestrator| orchestrator.option.as_mut());
    match slurm.map(|orchestrator::Option::Slurm(slurm)| slurm.node_sets.as_mut_slice()) {
        Some([only]) => only.static_node_count = nodes.into(),
        _ => bail!("--nodes needs a spec with exactly one nodeset"),
    }
    Ok(())
}

fn mount_labels(given: &[PathBuf]) -> Result<Vec<(String, String)>> {
    let mut folders = BTreeSet::new();
    for folder in given {
        let real =
            folder.canonicalize().with_context(|| format!("cannot mount {}", folder.display()))?;
        if rustix::process::geteuid().is_root()
            && std::os::unix::fs::MetadataExt::uid(&real.metadata()?) != 0
        {
            note(format!(
                "warning: {} is not root's, so jobs may be unable to write there; run Muster as its owner",
                real.display()
            ));
        }
        // Behind a symlink, the shell's `$PWD` differs from the real path. Scripts use both, so
        // mount both.
        let pwd = std::env::var_os("PWD").map(PathBuf::from).unwrap_or_default();
        let typed: PathBuf = pwd.join(folder).components().collect();
        let is_plain = typed.is_absolute() && !typed.iter().any(|part| part == "..");
        folders.extend(
            (is_plain && typed.canonicalize().is_ok_and(|path| path == real)).then_some(typed),
        );
        folders.insert(real);
    }
    let is_shown = |path: &Path| {
        path.starts_with("/usr") || folders.iter().any(|folder| path.starts_with(folder))
    };
    let pythons: BTreeSet<PathBuf> = folders
        .iter()
        .flat_map(|folder| linked_pythons(folder))
        .filter(|path| !is_shown(path))
        .collect();
    for python in &pythons {
        note(format!("Also showing {}, read-only, which a virtualenv needs.", python.display()));
    }
    let mut labels = Vec::new();
    for (prefix, paths) in [(MOUNT_LABEL, &folders), (READ_ONLY_MOUNT_LABEL, &pythons)] {
        for (number, path) in (1..).zip(paths) {
            let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
            labels.push((format!("{prefix}{number}"), text.to_owned()));
        }
    }
    Ok(labels)
}

/// The Python installations that the virtualenvs in a folder link to. pyenv, uv and conda install
/// them under home folders, which nodes do not see.
fn linked_pythons(folder: &Path) -> Vec<PathBuf> {
    let children = |folder: &Path| {
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut found = Vec::new();
    for environment in children(folder).chain([folder.to_owned()]) {
        let Ok(settings) = std::fs::read_to_string(environment.join("pyvenv.cfg")) else {
            continue;
        };
        let home =
            settings.lines().find_map(|line| line.strip_prefix("home = ")).map(PathBuf::from);
        let real_home = environment
            .join("bin/python")
            .canonicalize()
            .ok()
            .and_then(|python| python.parent().map(Path::to_owned));
        let prefixes = home.iter().chain(&real_home).filter_map(|bin| bin.parent());
        // A checkout's `pyvenv.cfg` can name any folder, so mount only a real Python installation.
        let is_python = |prefix: &&Path| {
            prefix.parent().is_some()
                && children(&prefix.join("lib")).any(|lib| lib.join("os.py").is_file())
        };
        found.extend(prefixes.filter(is_python).map(Path::to_owned));
    }
    found
}
