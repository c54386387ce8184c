//! Accepting a change: check it whole, plan it, store it with its steps, and start it.

use std::collections::BTreeSet;
use std::sync::Arc;

use prost::Message;

use super::host_access::check_settings_access;
use super::{Caller, Control, Role};
use crate::cluster::validate::{Catalog, validate};
use crate::cluster::{ClusterName, ClusterSpec, ResourceName, SlurmRelease, names, present};
use crate::error::{Error, Kind, Result, Violations};
use crate::ids;
use crate::operation::plan::{self, Holdings};
use crate::operation::{Operation, Verb};
use crate::pb::{director, muster::SpecExtras};
use crate::reconcile::{ClusterEvent, ClusterState, Secrets, store_wish};
use crate::storage::Usage;
use crate::store::nodes::NodeRole;
use crate::store::{Db, Epoch, Tx, clusters, nodes, operations, requests, resources, to_json};

pub struct CreateRequest {
    pub request: director::CreateClusterRequest,
    pub extras: SpecExtras,
}

/// What makes two requests the same one.
pub(super) struct Intent {
    pub verb: Verb,
    pub target: ClusterName,
    /// This is empty if the caller gave none.
    pub request_id: String,
    pub user: String,
    /// The digest of the spec that was sent, if there is one.
    pub digest: Option<String>,
    /// The paths of an update's mask.
    pub paths: Vec<String>,
}

pub(super) fn digest_of(sent: &director::Cluster, extras: &SpecExtras) -> Option<String> {
    let spec = present::without_outputs(sent.clone());
    Some(names::digest([spec.encode_to_vec(), extras.encode_to_vec()].concat()))
}

impl Control {
    pub async fn create_cluster(
        self: Arc<Self>,
        caller: Caller,
        create: CreateRequest,
    ) -> Result<Operation> {
        // The work has a task of its own, since a caller who hangs up must not leave an operation stored but not started.
        tokio::spawn(async move { self.create(&caller, create).await }).await?
    }

    pub async fn update_cluster(
        self: Arc<Self>,
        caller: Caller,
        request: director::UpdateClusterRequest,
        extras: SpecExtras,
    ) -> Result<Operation> {
        tokio::spawn(async move { self.update(&caller, request, extras).await }).await?
    }

    pub async fn delete_cluster(
        self: Arc<Self>,
        caller: Caller,
        request: director::DeleteClusterRequest,
    ) -> Result<Operation> {
        tokio::spawn(async move { self.delete(&caller, request).await }).await?
    }

    async fn create(&self, caller: &Caller, create: CreateRequest) -> Result<Operation> {
        let CreateRequest { request, extras } = create;
        let [project, location] = names::parse(&request.parent, names::PARENT)
            .map_err(|why| Error::invalid("parent", why))?;
        let target = ClusterName::new(project, location, &request.cluster_id);
        let sent = present::without_outputs(request.cluster.unwrap_or_default());
        let intent = Intent {
            verb: Verb::Create,
            target,
            digest: digest_of(&sent, &extras),
            paths: Vec::new(),
            request_id: request.request_id,
            user: caller.user.clone(),
        };

        let mut violations = Violations::default();
        violations.check("cluster_id", names::check_label(&request.cluster_id));
        violations.check("request_id", intent.check());
        let secrets = Secrets::generate()?;

        let tx = self.store.begin().await?;
        // A repeat gets its first answer even if the configuration no longer allows the spec.
        if let Some(first) = intent.first_answer(&tx).await? {
            return Ok(first);
        }
        let mut spec = self.validate_new(caller, &intent.target, &sent, &extras, violations)?;
        self.store.require_room()?;
        if let Some(other) = clusters::find(&*tx, &intent.target).await? {
            let busy = other.operation.map(|name| format!(", and `{name}` is working on it"));
            let message =
                format!("cluster `{}` already exists{}", other.name, busy.unwrap_or_default());
            return Err(Kind::AlreadyExists.because(message));
        }
        self.check_resources(&*tx, caller, &intent.target, &mut spec, &[]).await?;

        let uid = ids::random();
        let operation = Operation::new(Verb::Create, &intent.target, &uid, plan::create(&spec));
        let cluster = clusters::Model {
            uid,
            name: intent.target.to_string(),
            project: project.into(),
            location: location.into(),
            create_time: operation.record.create_time,
            update_time: operation.record.create_time,
            spec: sent.encode_to_vec(),
            model: to_json(&spec),
            desired: to_json(&ClusterState::default()),
            secrets: to_json(&secrets),
            epoch: 1,
            ..Default::default()
        };
        let epoch = cluster.epoch();
        clusters::insert(&tx, cluster).await?;
        self.start(tx, &intent, operation, epoch).await
    }

    async fn delete(
        &self,
        caller: &Caller,
        request: director::DeleteClusterRequest,
    ) -> Result<Operation> {
        let target =
            ClusterName::parse(&request.name).map_err(|why| Error::invalid("name", why))?;
        let intent = Intent {
            verb: Verb::Delete,
            target,
            digest: None,
            paths: Vec::new(),
            request_id: request.request_id,
            user: caller.user.clone(),
        };
        intent.check().map_err(|why| Error::invalid("request_id", why))?;

        let tx = self.store.begin().await?;
        if let Some(first) = intent.first_answer(&tx).await? {
            return Ok(first);
        }
        let cluster = clusters::named(&*tx, &intent.target).await?;
        let steps = plan::delete(&holdings(&*tx, &cluster).await?);
        let operation = Operation::new(Verb::Delete, &intent.target, &cluster.uid, steps);
        if let Some(name) = &cluster.operation
            && let Ok(record) = operations::get(&*tx, name).await
        {
            let mut running = Operation::from(record);
            if running.is(Verb::Delete)
                && (self.engine.is_running(name) || self.store.replica().is_some())
            {
                intent.remember(&tx, &running).await?;
                return tx.commit().await.map(|()| running);
            }
            running.preempt(&operation.record.name);
            operations::update(&tx, running.to_record()).await?;
        }
        clusters::set_kept(&tx, &cluster.uid, false).await?;
        match store_wish(&tx, &cluster.uid, |state| state.targets.clear()).await {
            Err(error) if error.kind != Kind::Damaged => return Err(error),
            _ => {}
        }
        let epoch = clusters::next_epoch(&tx, &cluster.uid).await?;
        self.start(tx, &intent, operation, epoch).await
    }

    pub(super) async fn start(
        &self,
        tx: Tx,
        intent: &Intent,
        operation: Operation,
        epoch: Epoch,
    ) -> Result<Operation> {
        operations::insert(&tx, operation.to_record()).await?;
        clusters::set_operation(&tx, &epoch.cluster, Some(operation.record.name.clone())).await?;
        intent.remember(&tx, &operation).await?;
        let event = ClusterEvent::by_user(&intent.user, intent.verb.as_str(), operation.id(), "");
        ClusterEvent::store_all(&[event], &tx, &epoch.cluster, &intent.target).await;
        let committed = tx.commit().await;
        // A commit can take effect and still report a failure. The operation must then run too.
        if committed.is_ok()
            || self
                .store
                .persist(|| operations::get(self.store.read(), &operation.record.name))
                .await
                .is_ok()
        {
            let uid = epoch.cluster.clone();
            self.engine.start(operation.clone(), epoch).await;
            self.reconcilers.wake(&uid).await;
        } else {
            committed?;
        }
        Ok(operation)
    }

    /// Checks the spec of a cluster that does not exist yet. If its image has no Slurm and it names
    /// no release, it gets the newest.
    pub(super) fn validate_new(
        &self,
        caller: &Caller,
        name: &ClusterName,
        sent: &director::Cluster,
        extras: &SpecExtras,
        mut violations: Violations,
    ) -> Result<ClusterSpec> {
        self.check_host_access(caller, &Default::default(), sent, &mut violations)?;
        let catalog = Catalog {
            containment: self.default_containment(),
            inodes: self.inodes(sent, None),
            ..self.catalog.clone()
        };
        let spec = validate(name, sent, extras, &catalog, violations)?;
        check_settings_access(caller, None, &spec)?;
        let images = self.ports().provider.images.as_ref();
        if images.is_none_or(|images| images.has_slurm(spec.controller.image.as_deref())) {
            return Ok(spec);
        }
        let catalog = Catalog { slurm: Some(SlurmRelease::NEWEST.name.into()), ..catalog };
        validate(name, sent, extras, &catalog, Violations::default())
    }

    /// Checks that each network and storage can be had, and notes in the spec on what terms.
    pub(super) async fn check_resources(
        &self,
        db: &impl Db,
        caller: &Caller,
        cluster: &ClusterName,
        spec: &mut ClusterSpec,
        held: &[ResourceName],
    ) -> Result<()> {
        let catalog = &self.ports().storage.catalog;
        let mut usage = Usage::load(db, catalog).await?;
        for wanted in spec.storage.iter_mut().chain([&mut spec.network]) {
            if held.contains(&wanted.name) {
                continue;
            }
            let alive = resources::alive(db, &wanted.name).await?;
            let imported = alive.as_ref().filter(|_| wanted.existing);
            let owner = imported
                .map_or(catalog.project_of(wanted, cluster), |record| &record.project)
                .to_owned();
            caller.require(Role::Editor, &owner).map_err(|error| error.within(&wanted.name))?;
            wanted.owner = Some(owner);
            catalog.provide(wanted, alive.as_ref(), "", &mut usage)?;
        }
        Ok(())
    }
}

/// What the cluster is recorded to have. This makes do with whatever can be read, since
/// a damaged cluster must be deletable.
pub(super) async fn holdings(db: &impl Db, cluster: &clusters::Model) -> Result<Holdings> {
    let slurm = ClusterState::decode(&cluster.desired).unwrap_or_default().slurm;
    let nodes = nodes::of_cluster(db, &cluster.uid).await.unwrap_or_default();
    let with_nodes =
        nodes.into_iter().filter(|node| node.role == NodeRole::Compute).map(|node| node.nodeset);
    let resources = resources::of_cluster(db, &cluster.uid).await?;
    Ok(Holdings {
        resources: resources.iter().map(resources::Model::resource_name).collect(),
        share_access: cluster.unsettled
            || cluster.degraded.is_some()
            || cluster.cluster_spec().ok().is_none_or(|spec| spec.has_shares()),
        nodesets: slurm.nodesets.into_keys().chain(with_nodes).collect(),
        partitions: slurm.partitions.into_keys().collect(),
    })
}

impl Intent {
    pub fn check(&self) -> Result<(), String> {
        names::check_request_id(&self.request_id)
    }

    pub async fn first_answer(&self, tx: &Tx) -> Result<Option<Operation>> {
        let Some(first) = requests::find(&**tx, &self.target.parent(), &self.request_id).await?
        else {
            return Ok(None);
        };
        if first.verb != self.verb.as_str() || first.target != self.target.to_string() {
            let why = format!("was already used to {} `{}`", first.verb, first.target);
            return Err(Error::invalid("request_id", why));
        }
        if first.digest.is_some_and(|first| !self.repeats(&first)) {
            let why = format!(
                "was already used to {} this cluster with another spec or mask",
                first.verb
            );
            return Err(Error::invalid("request_id", why));
        }
        Ok(Some(operations::get(&**tx, &first.operation).await?.into()))
    }

    /// A command that is repeated masks only what still differs, or else the description.
    fn repeats(&self, first: &str) -> bool {
        let (digest, paths) = first.split_once(' ').unwrap_or((first, ""));
        let paths = BTreeSet::from_iter(paths.split(' ').chain(["description"]));
        self.digest.as_deref() == Some(digest) && self.paths.iter().all(|it| paths.contains(&**it))
    }

    async fn remember(&self, tx: &Tx, answer: &Operation) -> Result<()> {
        if self.request_id.is_empty() {
            return Ok(());
        }
        let request = requests::Model {
            parent: self.target.parent(),
            id: self.request_id.clone(),
            verb: self.verb.as_str().into(),
            target: self.target.to_string(),
            operation: answer.record.name.clone(),
            digest: self.digest.as_ref().map(|it| format!("{it} {}", self.paths.join(" "))),
        };
        requests::insert(tx, request).await
    }
}
