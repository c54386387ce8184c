//! Working out an update: the spec that results, and the steps that lead to it.

use prost::Message;

use super::changes::holdings;
use super::host_access::check_settings_access;
use super::intent::{ChangeOptions, Intent, digest_of};
use super::{Caller, Control, Role};
use crate::cluster::validate::validate;
use crate::cluster::{
    ClusterName, ClusterSpec, NodeTemplate, ResourceName, SlurmRelease, change, label, present,
};
use crate::error::{Error, Kind, Result, Violations};
use crate::operation::plan::{self, Situation};
use crate::operation::{Operation, Step, Verb};
use crate::pb::director::{Cluster, UpdateClusterRequest};
use crate::pb::muster::SpecExtras;
use crate::reconcile::{ClusterState, Group, Stage, Target, store_wish};
use crate::slurm::{Layout, Version};
use crate::steps::layout_for;
use crate::store::{Db, clusters, nodes, to_json};

/// An update whose spec is valid. Whether its new networks and storage can be had is checked apart.
pub struct Update {
    pub sent: Cluster,
    pub spec: ClusterSpec,
    pub steps: Vec<Step>,
    /// The networks and storage that the cluster has already.
    pub held: Vec<ResourceName>,
    /// What slurmctld would be told exists.
    pub layout: Layout,
    /// Why the cluster is not as its spec says, so that the update looks over every part.
    pub degraded: Option<String>,
}

impl Control {
    /// Returns `None` if the request has the whole spec, and there is nothing to do.
    pub(super) async fn update(
        &self,
        caller: &Caller,
        request: UpdateClusterRequest,
        options: ChangeOptions,
    ) -> Result<Option<Operation>> {
        let (given, extras) = (request.cluster.unwrap_or_default(), options.extras.clone());
        let target =
            ClusterName::parse(&given.name).map_err(|why| Error::invalid("cluster.name", why))?;
        let intent = Intent {
            digest: digest_of(&given, &extras),
            paths: request.update_mask.unwrap_or_default().paths,
            ..Intent::new(Verb::Update, target, request.request_id, caller)
        };
        intent.check().map_err(|why| Error::invalid("request_id", why))?;

        let tx = self.store.begin().await?;
        if let Some(first) = intent.first_answer(&tx).await? {
            return Ok(Some(first));
        }
        let cluster = clusters::named(&*tx, &intent.target).await?;
        options.require_etag(&intent.target, Some(&cluster))?;
        let given = present::without_outputs(given);
        let paths = match intent.paths.is_empty() {
            true if options.is_whole => change::mask_between(&cluster.sent(), &given, &extras),
            true if !extras.refresh => return Err(Error::invalid("update_mask", "is required")),
            _ => intent.paths.clone(),
        };
        let mut update = self.work_out(&*tx, caller, &cluster, &given, &paths, extras).await?;
        self.check_resources(
            &*tx,
            caller,
            Role::Editor,
            &intent.target,
            &mut update.spec,
            &update.held,
        )
        .await?;
        if options.is_whole
            && update.steps.is_empty()
            && update.sent == cluster.sent()
            && !options.extras.refresh
        {
            return Ok(None);
        }
        self.store.require_room()?;
        clusters::set_pending(
            &tx,
            &cluster.uid,
            update.sent.encode_to_vec(),
            to_json(&update.spec),
        )
        .await?;
        // Until a step says otherwise, each group is still held to the spec from before the update.
        let (current, nodes) =
            (cluster.cluster_spec()?, nodes::of_cluster(&*tx, &cluster.uid).await?);
        let is_sound = cluster.kept && cluster.degraded.is_none();
        let hold_to_current = |state: &mut ClusterState| {
            state.targets = state.targets_for(&current, &nodes, Stage::Settle);
            state.targets.retain(|_, _| is_sound);
            state.hook_trial = None;
            state.abandon_upgrade();
        };
        store_wish(&tx, &cluster.uid, hold_to_current).await?;
        let mut operation =
            Operation::new(Verb::Update, &intent.target, &cluster.uid, update.steps);
        operation.record.api_version = options.api_version;
        operation.record.purpose = options.is_rollback.then(|| "rollback".into());
        self.start(tx, &intent, operation, cluster.epoch()).await.map(Some)
    }

    pub(super) async fn work_out(
        &self,
        db: &impl Db,
        caller: &Caller,
        cluster: &clusters::Model,
        given: &Cluster,
        paths: &[String],
        mut extras: SpecExtras,
    ) -> Result<Update> {
        if let Some(other) = &cluster.operation {
            return Err(Kind::Aborted.because(format!(
                "`{other}` is still changing the cluster; wait for it, or cancel it"
            )));
        }
        let (name, current, before) =
            (cluster.cluster_name(), cluster.cluster_spec()?, cluster.sent());
        let sent = change::apply_mask(&before, given, paths)?;
        let mut violations = Violations::default();
        change::check_immutable(&before, &sent, &mut violations);
        self.check_host_access(caller, &before, &sent, &mut violations)?;

        let refresh = extras.refresh;
        let configured = self.configuration().catalog.clone();
        let mut catalog = if refresh { configured } else { current.pin(configured) };
        // A cluster that has a default image or release keeps it when the default changes.
        if !before.labels.contains_key(label::IMAGE) && current.profile.image.is_none() {
            catalog.image = catalog.image.and(current.controller.image.clone());
        }
        if !before.labels.contains_key(label::SLURM) {
            catalog.slurm.clone_from(&current.controller.slurm);
        }
        // Only a strict host binds CPUs. Any other cluster has cgroups only while its label asks.
        let is_from_strict_host = current.containment.affinity;
        catalog.containment =
            if is_from_strict_host { current.containment } else { Default::default() };
        catalog.inodes = self.inodes(&sent, Some(&current));
        let covers = |field: &str| {
            let field = format!("orchestrator.slurm.{field}.");
            let mut masked = paths.iter().map(|path| crate::document::snake_case(path) + ".");
            masked.any(|path| field.starts_with(&path) || path == format!("{field}startup_script."))
        };
        if !covers("node_sets") {
            extras.nodeset_startup_script_timeouts.clear();
        }
        extras.login_startup_script_timeout.take_if(|_| !covers("login_nodes"));
        let extras = current.keep_timeouts(extras);
        let mut spec = validate(&name, &sent, &extras, &catalog, violations)?;
        if !spec.controller.has_same_image(&current.controller) {
            let lacking = || catalog.slurm.clone().unwrap_or(SlurmRelease::NEWEST.name.into());
            catalog.slurm = (!self.has_slurm(spec.controller.image.as_deref())).then(lacking);
            spec = validate(&name, &sent, &extras, &catalog, Violations::default())?;
        }
        check_settings_access(caller, Some(&current), &spec)?;
        change::check_compatible(&current, &spec)?;
        let NodeTemplate { image, slurm, .. } = spec.controller;
        spec.controller = NodeTemplate { image, slurm, ..current.controller.clone() };

        let holdings = holdings(db, cluster).await?;
        let held = holdings.resources.clone();
        let state = ClusterState::decode(&cluster.desired)?;
        let nodes = nodes::of_cluster(db, &cluster.uid).await?;
        if spec.controller != current.controller {
            if !cluster.kept {
                let why = "the cluster was never finished, so its image cannot change; delete it";
                return Err(Kind::Precondition.because(why));
            }
            let release = spec.controller.slurm.as_deref().and_then(Version::parse);
            if let Some(release) = release.filter(|_| state.slurm_version.is_known()) {
                state.check_upgrade(&nodes, state.slurm_version, release)?;
            }
        }
        let layout = layout_for(&state.slurm, &spec, &nodes);
        let has_ended = |id: &String| {
            let target = Target::of(&spec, Group::Nodeset(id.clone()), Stage::Start);
            target.is_flex_start()
                && nodes.iter().filter(|node| target.group.holds(node) && !node.dynamic).count()
                    < target.count
        };
        let failure = state.persistent_group_failure(&current).filter(|_| cluster.unsettled);
        let degraded = cluster.degraded.as_deref().or(failure).map(String::from);
        let situation = Situation {
            restart: state.loaded != Some(layout.restart_digest()),
            // A refresh also asks again for flex-start nodes whose time was up.
            degraded: degraded.is_some() || (refresh && spec.nodesets.keys().any(has_ended)),
            holdings,
        };
        Ok(Update {
            steps: plan::update(&current, &spec, &situation),
            sent,
            spec,
            held,
            layout,
            degraded,
        })
    }
}
