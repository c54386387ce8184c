//! The routes of Slurm's REST API that the cluster's own slurmrestd answers.

use super::{Answer, Jobs, Refusal};
use crate::error::Kind;
use crate::slurm::{Code, RestRequest, RestResponse, RestUser};

impl Jobs {
    /// Slurm decides what the caller's user may see and change, as it does for their commands.
    pub async fn ask_slurmrestd(&self, request: &RestRequest) -> Answer<RestResponse> {
        let visitor = &self.visitor;
        if visitor.is_accounted && visitor.is_user && visitor.has_account {
            self.cluster.enrol(&visitor.user, visitor.is_editor).await;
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
