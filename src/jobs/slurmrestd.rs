//! The routes of Slurm's REST API that the cluster's own slurmrestd answers.

use super::{Answer, Jobs, Refusal};
use crate::error::Kind;
use crate::slurm::{Code, RestRequest, RestResponse, RestUser};

impl Jobs {
    /// Slurm decides what the caller's user may see and change, as it does for their commands.
    pub async fn ask_slurmrestd(&self, request: &RestRequest) -> Answer<RestResponse> {
        let visitor = &self.visitor;
        if visitor.is_user && visitor.has_account {
            self.enrol().await;
        }
        let may_act_for_all = if request.is_read { visitor.sees_all } else { visitor.is_editor };
        if self.cluster.is_single_user() && !may_act_for_all {
            let why =
                "only an editor may use this route, since the cluster has one Unix user for all";
            return Err(Kind::Denied.because(why).into());
        }
        let user = match visitor.has_account {
            _ if self.cluster.is_single_user() => RestUser::OnlyOne,
            true => RestUser::Named(&visitor.user),
            false => RestUser::Nobody,
        };
        let ask = async { self.slurm().await?.ask_slurmrestd(user, request).await };
        self.queue.read_as(&visitor.user, ask).await.map_err(|error| match error.kind {
            Kind::Internal if request.is_for_accounting && !visitor.is_accounted => Kind::NotFound
                .because("`slurmdb` needs a cluster with the label `muster-accounting`")
                .into(),
            Kind::Precondition => Refusal { code: Some(Code::UNSUPPORTED), ..error.into() },
            _ => error.into(),
        })
    }
}
