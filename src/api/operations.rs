//! The `google.longrunning.Operations` and `muster.v1.OperationDetails` services.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response};

use super::audit::EventDetails;
use super::handler::{Api, Replies, Reply, field};
use super::listing::{Item, ListRequest, Listing};
use super::views;
use crate::cluster::names::{self, Scope};
use crate::control::{LeaderCommand, Role};
use crate::error::{Error, Kind, Result};
use crate::pb::longrunning::{self as pb, operations_server::Operations};
use crate::pb::muster::{self, OperationDetail, operation_details_server::OperationDetails};
use crate::store::operations;

const MAX_WAIT: Duration = Duration::from_secs(3600);

pub fn check_name(name: &str) -> Result<()> {
    names::parse::<3>(name, names::OPERATION).map(drop).map_err(field("name"))
}

#[tonic::async_trait]
impl Operations for Api {
    async fn list_operations(
        &self,
        request: Request<pb::ListOperationsRequest>,
    ) -> Reply<pb::ListOperationsResponse> {
        let (caller, request) = self.open(request)?;
        let pb::ListOperationsRequest { name, filter, page_size, page_token, .. } = request;
        let scope = Scope::parse(name.strip_suffix("/operations").unwrap_or(&name))
            .map_err(field("name"))?;
        let order_by = "create_time desc".into();
        let listing =
            Listing::new(ListRequest { parent: name, page_size, page_token, filter, order_by })?;

        let item = |row: operations::Model| Item {
            create_time: row.create_time,
            name: row.name.clone(),
            message: caller.has(Role::Viewer, &row.project).then(|| views::operation(&row.into())),
        };
        let (db, scope, item) = (self.control.store.read(), &scope, &item);
        let fetch = |page| async move {
            Ok(operations::list(db, scope, &page).await?.into_iter().map(item).collect())
        };
        let (operations, next_page_token) = listing.collect(fetch).await?;
        Ok(Response::new(pb::ListOperationsResponse {
            operations,
            next_page_token,
            unreachable: Vec::new(),
        }))
    }

    async fn get_operation(
        &self,
        request: Request<pb::GetOperationRequest>,
    ) -> Reply<pb::Operation> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        Ok(Response::new(match self.control.engine.live(&request.name) {
            Some(operation) => views::operation(&operation),
            None => {
                self.control
                    .store
                    .present_operation(&request.name, |row| views::operation(&row.into()))
                    .await?
            }
        }))
    }

    async fn delete_operation(&self, request: Request<pb::DeleteOperationRequest>) -> Reply<()> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        let tx = self.control.store.begin().await?;
        let record = operations::get(&*tx, &request.name).await?;
        if record.end_time.is_none() {
            return Err(Kind::Precondition
                .because("the operation is still running; cancel it, or wait")
                .into());
        }
        operations::remove(&tx, &request.name).await?;
        Ok(EventDetails::in_cluster(record.target, tx.commit().await?))
    }

    async fn cancel_operation(&self, request: Request<pb::CancelOperationRequest>) -> Reply<()> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        let cluster = self.control.engine.get(&request.name).await?.record.target.clone();
        self.control.ask_leader(LeaderCommand::Cancel { operation: request.name }).await?;
        Ok(EventDetails::in_cluster(cluster, ()))
    }

    async fn wait_operation(
        &self,
        request: Request<pb::WaitOperationRequest>,
    ) -> Reply<pb::Operation> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        let limit = request.timeout.map_or(Ok(MAX_WAIT), Duration::try_from);
        let limit = limit.map_err(|_| Error::invalid("timeout", "cannot be negative"))?;
        let to_the_end = self.control.engine.watch(request.name.clone()).count();
        let _ = tokio::time::timeout(limit.min(MAX_WAIT), to_the_end).await;
        Ok(Response::new(views::operation(&*self.control.engine.get(&request.name).await?)))
    }
}

#[tonic::async_trait]
impl OperationDetails for Api {
    async fn describe_operation(
        &self,
        request: Request<muster::DescribeOperationRequest>,
    ) -> Reply<OperationDetail> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        Ok(Response::new(views::detail(&*self.control.engine.get(&request.name).await?)))
    }

    type WatchOperationStream = Replies<OperationDetail>;

    async fn watch_operation(
        &self,
        request: Request<muster::WatchOperationRequest>,
    ) -> Reply<Self::WatchOperationStream> {
        let (_, request) = self.open(request)?;
        check_name(&request.name)?;
        let changes = self.control.engine.watch(request.name);
        Ok(Response::new(changes.map_ok(|operation| views::detail(&operation)).err_into().boxed()))
    }
}
