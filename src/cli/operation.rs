//! `muster operation`.

use anyhow::{Result, bail};
use prost::Message;

use super::client::Client;
use super::output::{enum_label, id, local_time, note, table};
use super::progress::{duration, follow, state_of};
use crate::cluster::names;
use crate::pb::director::OperationMetadata;
use crate::pb::longrunning::{self as pb, Operation, operation};
use crate::pb::muster::{DescribeOperationRequest, OperationDetail};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List operations, the newest first
    List {
        /// Such as 'done = false' or 'metadata.verb = create'
        #[arg(long, default_value = "", hide_default_value = true)]
        filter: String,
        /// The most to show
        #[arg(long, default_value_t = 100)]
        limit: usize,
    },
    /// Show an operation's steps, with their times, attempts and errors
    #[command(visible_alias = "describe")]
    Get {
        /// The operation's id, or its full name
        operation: String,
    },
    /// Follow an operation to its end, and fail if it does
    #[command(visible_alias = "wait")]
    Watch {
        /// The operation's id, or its full name
        operation: String,
    },
    /// Ask an operation to stop and undo its work
    Cancel {
        /// The operation's id, or its full name
        operation: String,
    },
    /// Cancel the jobs that an update is waiting for
    EndJobs {
        /// The operation's id, or its full name
        operation: String,
    },
    /// Forget an operation that has ended
    Delete {
        /// The operation's id, or its full name
        operation: String,
    },
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let format = client.global.output;
        match self {
            Self::List { filter, limit } => {
                let list = pb::ListOperationsResponse {
                    operations: list(client, filter, limit).await?,
                    ..Default::default()
                };
                let heading = ["OPERATION", "VERB", "CLUSTER", "STATE", "STARTED", "TIME"];
                format.print(&list, |list| Ok(table(heading, list.operations.iter().map(row))))
            }
            Self::Get { operation } => {
                let request =
                    DescribeOperationRequest { name: full_name(client, operation).await? };
                let detail = client.operation_details().describe_operation(request).await?;
                format.print(detail.get_ref(), |detail| Ok(describe(detail)))
            }
            Self::Watch { operation } => {
                let detail = follow(client, &full_name(client, operation).await?).await?;
                format.print(&detail, |_| Ok(String::new()))
            }
            Self::Cancel { operation } => {
                let name = full_name(client, operation).await?;
                client
                    .operations()
                    .cancel_operation(pb::CancelOperationRequest { name: name.clone() })
                    .await?;
                note(format!(
                    "Cancellation requested; `muster operation watch {}` follows it.",
                    id(&name)
                ));
                Ok(())
            }
            Self::EndJobs { operation } => {
                let request = crate::pb::muster::EndAwaitedJobsRequest {
                    name: full_name(client, operation).await?,
                };
                if !client.global.yes {
                    super::output::confirm("Cancel the jobs that this operation is waiting for?")?;
                }
                let ended = client.changes().end_awaited_jobs(request).await?;
                format.print(ended.get_ref(), |ended| Ok(ended.slurm_ids.join("\n")))
            }
            Self::Delete { operation } => {
                let request =
                    pb::DeleteOperationRequest { name: full_name(client, operation).await? };
                client.operations().delete_operation(request).await?;
                Ok(())
            }
        }
    }
}

async fn list(client: &Client, filter: String, limit: usize) -> Result<Vec<Operation>> {
    let page_size = limit.try_into().unwrap_or(i32::MAX);
    let mut request = pb::ListOperationsRequest {
        name: client.global.scope(),
        filter,
        page_size,
        ..Default::default()
    };
    let mut operations = Vec::new();
    loop {
        let page = client.operations().list_operations(request.clone()).await?.into_inner();
        operations.extend(page.operations);
        if page.next_page_token.is_empty() || operations.len() >= limit {
            operations.truncate(limit);
            return Ok(operations);
        }
        request.page_token = page.next_page_token;
    }
}

/// Expands an operation id to a resource name. Ids are unique across projects, so the first match
/// is the only one.
async fn full_name(client: &Client, given: String) -> Result<String> {
    if given.contains('/') {
        return Ok(given);
    }
    if names::check_label(&given).is_ok()
        && let Some(operation) = list(client, format!("name = \"*/{given}\""), 1).await?.pop()
    {
        return Ok(operation.name);
    }
    bail!("there is no operation `{given}`\nhint: `muster operation list` shows them")
}

fn row(operation: &Operation) -> [String; 6] {
    let metadata =
        operation.metadata.as_ref().and_then(|any| OperationMetadata::decode(&*any.value).ok());
    let OperationMetadata { verb, target, create_time, end_time, .. } =
        metadata.unwrap_or_default();
    let state = match &operation.result {
        None => "running",
        Some(operation::Result::Response(_)) => "succeeded",
        Some(operation::Result::Error(error)) if error.code == tonic::Code::Cancelled as i32 => {
            "cancelled"
        }
        Some(operation::Result::Error(_)) => "failed",
    };
    [
        id(&operation.name).into(),
        verb,
        id(&target).into(),
        state.into(),
        local_time(create_time),
        duration(create_time, end_time),
    ]
}

fn describe(detail: &OperationDetail) -> String {
    let steps = detail.steps.iter().map(|step| {
        let time = duration(step.start_time, step.end_time);
        [step.id.clone(), state_of(step), time, step.attempts.to_string(), step.message.clone()]
    });
    let by = if detail.caller.is_empty() {
        String::new()
    } else {
        format!(" by {}", super::output::actor(&detail.caller))
    };
    format!(
        "{}\n{} {}{by}: {}, {}\n\n{}\n{}",
        detail.name,
        detail.verb,
        detail.target,
        enum_label(detail.state().as_str_name()),
        duration(detail.create_time, detail.end_time),
        table(["STEP", "STATE", "TIME", "ATTEMPTS", "MESSAGE"], steps),
        detail
            .error
            .as_ref()
            .map(|error| format!("\nerror: {}", error.message))
            .unwrap_or_default(),
    )
}
