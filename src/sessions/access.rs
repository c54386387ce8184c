//! Picking the login node through which a user comes in, and preparing it for them.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::agent::Agent;
use crate::cluster::ClusterName;
use crate::error::{Kind, Result};
use crate::pb::agent::Command;
use crate::reconcile::{
    AccountLevel, ClusterState, Connections, Reconcilers, SURVEY_TIMEOUT, Secrets, SessionGuard,
    TEMPORARY_KEYS, store_wish,
};
use crate::slurm::Slurm;
use crate::store::nodes::{Model as Node, NodeRole, Phase};
use crate::store::{Store, clusters};
use crate::wait::Poll;

/// How long a user is kept waiting by a slurmdbd that does not answer.
const ACCOUNTING_TIMEOUT: Duration = Duration::from_secs(5);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);

/// Adds key `$1` to file `$2` for five minutes by the node's own clock, keeping the newest few.
const AUTHORIZE: &str = r#"set -e; exec 9>>"$2.lock"; flock 9; touch "$2"
{ tail -n 63 "$2"; echo "expiry-time=\"$(date -d '+5 minutes' +%Y%m%d%H%M%S)\" $1"; } >"$2.new"
mv "$2.new" "$2""#;

pub fn is_open_to_users(node: &Node) -> bool {
    node.role == NodeRole::Login && node.phase.is_open()
}

/// What the sessions of all clusters share.
#[derive(Clone)]
pub struct Gateway {
    pub reconcilers: Arc<Reconcilers>,
    pub connections: Arc<Connections>,
}

impl Gateway {
    pub fn to(&self, cluster: &clusters::Model) -> ClusterAccess {
        let (uid, name) = (cluster.uid.clone(), cluster.cluster_name());
        ClusterAccess { gateway: self.clone(), uid, name, secrets: Secrets::of(cluster) }
    }
}

/// One cluster, as users may reach it.
#[derive(Clone)]
pub struct ClusterAccess {
    gateway: Gateway,
    pub uid: String,
    pub name: ClusterName,
    secrets: Result<Secrets>,
}

impl ClusterAccess {
    pub fn store(&self) -> &Store {
        &self.gateway.reconcilers.ports.store
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        self.store().nodes_of(&self.uid).await
    }

    pub async fn state(&self) -> Result<ClusterState> {
        ClusterState::decode(&clusters::desired(self.store().read(), &self.uid).await?)
    }

    pub fn agent(&self, node: &Node) -> Result<Agent> {
        Ok(self
            .gateway
            .connections
            .to(&node.id, &self.secrets.as_ref().map_err(Clone::clone)?.agent))
    }

    /// The controller is away for a moment while it is healed or moved.
    pub async fn controller(&self) -> Result<Node> {
        let is_controller = |node: &Node| node.role == NodeRole::Controller && node.phase.is_up();
        match self.nodes().await?.into_iter().find(is_controller) {
            Some(controller) => Ok(controller),
            None => {
                clusters::get(self.store().read(), &self.uid).await?;
                Err(Kind::Unavailable.because("the controller is not up"))
            }
        }
    }

    /// Slurm's commands, as run on the controller.
    pub async fn slurm(&self) -> Result<Slurm> {
        self.agent(&self.controller().await?).map(Slurm)
    }

    /// Whether Slurm's daemons and all users share one uid.
    pub fn is_single_user(&self) -> bool {
        self.gateway.reconcilers.ports.provider.capabilities.is_single_user
    }

    /// Keeps the node with this id, or every login node, from being taken for idle.
    pub fn guard(&self, node: Option<&str>) -> SessionGuard {
        self.gateway.reconcilers.ports.sessions.enter(node.unwrap_or(&self.uid))
    }

    /// The first login node that answers. This waits while the only one is being restarted, or is
    /// being replaced on a full fleet.
    pub async fn pick_login_node(&self) -> Result<(Node, SessionGuard)> {
        let poll = Poll::up_to(LOGIN_TIMEOUT);
        loop {
            let (choosing, nodes) = (self.guard(None), self.nodes().await?);
            let mut logins = Vec::from_iter(nodes.iter().filter(|node| is_open_to_users(node)));
            logins.sort_by_key(|node| node.phase == Phase::Draining);
            while logins.len() > 1 && !self.answers(logins[0]).await {
                logins.remove(0);
            }
            if let Some(login) = logins.first() {
                return Ok(((*login).clone(), self.guard(Some(&login.id))));
            }
            drop(choosing);
            let cluster = clusters::get(self.store().read(), &self.uid).await?;
            let failures = ClusterState::decode(&cluster.desired)?.failures;
            let is_returning = |node: &Node| {
                let is_first_try = failures.get(&node.name).is_none_or(|failure| failure.tries < 2);
                node.role == NodeRole::Login && node.phase.has_served() && is_first_try
            };
            let is_replacing = cluster.unsettled && cluster.degraded.is_none();
            if !(is_replacing || nodes.iter().any(is_returning)) || !poll.again().await {
                let why = "no login node is ready; `muster cluster health` shows what is going on";
                return Err(Kind::Precondition.because(why));
            }
        }
    }

    async fn answers(&self, node: &Node) -> bool {
        let Ok(agent) = self.agent(node) else { return false };
        matches!(timeout(SURVEY_TIMEOUT, agent.status()).await, Ok(Ok(_)))
    }

    /// Roles are in tokens, so Slurm learns who is an editor when they come in. A failure keeps nobody out.
    pub async fn enrol(&self, user: &str, is_editor: bool) {
        let level = if is_editor { AccountLevel::Editor } else { AccountLevel::User };
        let is_enrolled = |state: &ClusterState| {
            !state.slurm.accounting || state.enrolled.get(user) == Some(&level)
        };
        let enrol = async {
            let state = self.state().await?;
            if is_enrolled(&state) && state.wanted_levels.get(user).is_none_or(|it| *it == level) {
                return Ok(());
            }
            if state.wanted_levels.get(user) != Some(&level) {
                let tx = self.store().begin_for(&self.uid).await?;
                store_wish(&tx, &self.uid, |state| {
                    _ = state.wanted_levels.insert(user.into(), level)
                })
                .await?;
                tx.commit().await?;
                self.gateway.reconcilers.wake(&self.uid).await;
            }
            let poll = Poll::up_to(ACCOUNTING_TIMEOUT);
            while !is_enrolled(&self.state().await?) {
                if !poll.again().await {
                    return Err(Kind::Deadline.because("slurmdbd does not answer"));
                }
            }
            Ok(())
        };
        if let Err(error) = enrol.await {
            tracing::warn!(cluster = %self.name, user, %error, "accounting was not told of a user");
        }
    }

    /// Lets `user` in with `key` for a few minutes, and returns the host key that they will meet.
    pub async fn authorize_ssh(&self, node: &Node, user: &str, key: &str) -> Result<String> {
        let command =
            Command::new(["sh", "-c", AUTHORIZE, "sh", key, &format!("{TEMPORARY_KEYS}/{user}")]);
        let outcome = self.agent(node)?.run(command, Duration::from_secs(10)).await?;
        if !outcome.succeeded() {
            return Err(
                Kind::Internal.because(format!("cannot store the key: {}", outcome.stderr_text()))
            );
        }
        Ok(self.secrets.clone()?.ssh_host.public)
    }
}
