//! `muster token` and `muster env`.

use std::time::Duration;

use anyhow::Result;

use super::client::Client;
use super::output::{self, Format};
use crate::pb::muster as pb;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a token for a user, who is added if new; the role holds in --project
    Create {
        /// A Unix user name
        user: String,
        #[arg(long, value_enum, default_value = "user")]
        role: Role,
        /// How long it lasts, such as 12h or 90d
        #[arg(long, default_value = "30d", value_parser = humantime::parse_duration)]
        ttl: Duration,
    },
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Role {
    /// Reads clusters, nodes and operations
    Viewer,
    /// Also logs in and runs jobs
    User,
    /// Also creates and deletes clusters
    Editor,
    /// Everything, in every project
    Admin,
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let Self::Create { user, role, ttl } = self;
        let projects =
            if role == Role::Admin { Vec::new() } else { vec![client.global.project().into()] };
        let role = match role {
            Role::Viewer => pb::Role::Viewer,
            Role::User => pb::Role::User,
            Role::Editor => pb::Role::Editor,
            Role::Admin => pb::Role::Admin,
        };
        let request = pb::CreateTokenRequest {
            user,
            role: role.into(),
            projects,
            ttl: Some(ttl.try_into()?),
        };
        let token = client.admin().create_token(request).await?;
        client.global.output.print(token.get_ref(), |token| Ok(token.token.clone()))
    }
}

pub async fn print_environment(client: &Client) -> Result<()> {
    // Settings with a bad token would only move the error to another tool.
    client.server().await?;
    let (url, token, project) =
        (client.url.as_str(), client.token.as_str(), client.global.project());
    let settings = [
        ("MUSTER_SERVER", url),
        ("MUSTER_TOKEN", token),
        ("MUSTER_ADDRESS", url.trim_start_matches("http://")),
        ("CLOUDSDK_API_ENDPOINT_OVERRIDES_HYPERCOMPUTECLUSTER", &format!("{url}/")),
        ("CLOUDSDK_AUTH_ACCESS_TOKEN", token),
        ("CLOUDSDK_CORE_PROJECT", project),
        ("CLOUDSDK_CORE_CHECK_GCE_METADATA", "false"),
        ("GOOGLE_HYPERCOMPUTECLUSTER_CUSTOM_ENDPOINT", &format!("{url}/v1/")),
        ("GOOGLE_OAUTH_ACCESS_TOKEN", token),
        ("GOOGLE_PROJECT", project),
    ];
    let mut text = String::new();
    if client.global.output == Format::Json {
        text = format!("{:#}\n", serde_json::Value::from_iter(settings));
    } else {
        for (name, value) in settings {
            text += &format!("export {name}={}\n", shlex::try_quote(value)?);
        }
        text += "# Use with: eval \"$(muster env)\"\n";
        text += "# grpcurl -plaintext -expand-headers -H 'authorization: Bearer ${MUSTER_TOKEN}' \"$MUSTER_ADDRESS\" list\n";
    }
    output::write(text.as_bytes());
    Ok(())
}
