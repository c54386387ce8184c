//! Finds and connects to the server, and resolves cluster ids to resource names.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Request, Status};

use super::global::Global;
use super::retry::Retrying;
use super::saved_login::Login;
use crate::cluster::{ClusterName, names};
use crate::pb::director::{self, hypercompute_cluster_client::HypercomputeClusterClient};
use crate::pb::longrunning::operations_client::OperationsClient;
use crate::pb::muster::operation_details_client::OperationDetailsClient;
use crate::pb::muster::{self, admin_client::AdminClient, nodes_client::NodesClient};

type Transport = InterceptedService<Retrying, Bearer>;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoSuchCluster(String);

pub struct Client {
    pub global: Global,
    pub url: String,
    pub token: String,
    transport: Transport,
}

#[derive(Clone)]
pub struct Bearer(AsciiMetadataValue);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// `MUSTER_CA_FILE` as an absolute path, which can be passed to programs that run in other folders.
pub fn authority_file() -> Option<String> {
    Some(std::path::absolute(variable("MUSTER_CA_FILE")?).ok()?.display().to_string())
}

/// How the environment says to reach the server. The type has no `Debug`, since it holds a token.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Connection {
    server: Option<String>,
    token: Option<String>,
    authority_file: Option<String>,
}

impl Connection {
    pub fn from_environment() -> Self {
        Self {
            server: named_server(),
            token: variable("MUSTER_TOKEN"),
            authority_file: authority_file(),
        }
    }

    pub fn with_token(token: &str) -> Self {
        Self { token: Some(token.into()), ..Self::from_environment() }
    }
}

fn client_tls_config(authority_file: Option<&str>) -> Result<ClientTlsConfig> {
    let Some(file) = authority_file else {
        return Ok(ClientTlsConfig::new().with_native_roots());
    };
    let pem = std::fs::read(file).with_context(|| format!("cannot read MUSTER_CA_FILE, {file}"))?;
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
}

/// `MUSTER_SERVER`, with a scheme and without a final slash.
pub fn named_server() -> Option<String> {
    let given = variable("MUSTER_SERVER")?;
    let given = given.trim_end_matches('/');
    // Over TLS, keep `localhost`: the certificate may list that name and not the address.
    let given = if given.starts_with("https:") {
        given.into()
    } else {
        given.replace("localhost:", "127.0.0.1:")
    };
    Some(if given.contains("://") { given } else { format!("http://{given}") })
}

/// Collects every page of a list. `fetch` takes a page token, and returns that page's items and the
/// next token.
pub async fn all_pages<T>(
    mut fetch: impl AsyncFnMut(String) -> Result<(Vec<T>, String)>,
) -> Result<Vec<T>> {
    let (mut all, mut token) = fetch(String::new()).await?;
    while !token.is_empty() {
        let (page, next) = fetch(token).await?;
        all.extend(page);
        token = next;
    }
    Ok(all)
}

impl Client {
    pub async fn connect(global: &Global) -> Result<Self> {
        Self::connect_by(global, &Connection::from_environment()).await
    }

    pub async fn connect_by(global: &Global, connection: &Connection) -> Result<Self> {
        match Self::find_by(global, connection).await? {
            Some(client) => Ok(client),
            None => bail!(
                "no server answers {}\nhint: start one with `muster up` or `muster serve`",
                match &connection.server {
                    Some(url) => format!("at {url}"),
                    None => format!("for the data folder {}", global.data_dir()?.path().display()),
                }
            ),
        }
    }

    /// Connects to the server, or returns `None` if no server answers.
    pub async fn find(global: &Global) -> Result<Option<Self>> {
        Self::find_by(global, &Connection::from_environment()).await
    }

    async fn find_by(global: &Global, connection: &Connection) -> Result<Option<Self>> {
        let data_dir = global.data_dir();
        let local_url = data_dir.as_ref().ok().and_then(|dir| dir.server_url());
        let Some(url) = connection.server.clone().or(local_url.clone()) else { return Ok(None) };
        let is_secure = url.starts_with("https://");
        if !is_secure && !url.starts_with("http://") {
            bail!("MUSTER_SERVER must be an http:// or https:// URL");
        }
        let mut endpoint =
            Endpoint::from_shared(url.clone()).context("MUSTER_SERVER is not a URL")?;
        if is_secure {
            endpoint = endpoint
                .tls_config(client_tls_config(connection.authority_file.as_deref())?)
                .context("cannot set up TLS; is MUSTER_CA_FILE a certificate in PEM?")?;
        }
        let channel = match endpoint.connect_timeout(Duration::from_secs(10)).connect().await {
            Ok(channel) => channel,
            Err(error) if is_secure => {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                let hint = if cause.contains("CaUsedAsEndEntity") {
                    "\nhint: the server's certificate is an authority's; make it with `-addext basicConstraints=CA:FALSE`"
                } else {
                    "\nhint: MUSTER_CA_FILE names the authority to trust, and MUSTER_SERVER must have a name that the certificate has"
                };
                bail!(
                    "cannot connect to {url}: {cause}{}",
                    if cause.contains("certificate") { hint } else { "" }
                )
            }
            Err(_) => return Ok(None),
        };
        let token = match &connection.token {
            Some(token) => Some(token.clone()),
            None => Login::token_for(&url).await?,
        };
        let token = match token {
            Some(token) => token,
            // The administrator's token goes only to the server that wrote it.
            None if local_url.as_ref() == Some(&url) => {
                let file = data_dir?.admin_token();
                let token = std::fs::read_to_string(&file);
                token.with_context(|| format!("cannot read {}", file.display()))?.trim().into()
            }
            None => {
                bail!(
                    "{url} needs a token: set MUSTER_TOKEN, run `muster login`, or give that server's --data-dir"
                )
            }
        };
        let mut header: AsciiMetadataValue =
            format!("Bearer {token}").parse().context("the token is malformed")?;
        header.set_sensitive(true);
        let transport = InterceptedService::new(Retrying(channel), Bearer(header));
        Ok(Some(Self { global: global.clone(), url, token, transport }))
    }

    pub fn clusters(&self) -> HypercomputeClusterClient<Transport> {
        HypercomputeClusterClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn operations(&self) -> OperationsClient<Transport> {
        OperationsClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn operation_details(&self) -> OperationDetailsClient<Transport> {
        OperationDetailsClient::new(self.transport.clone())
    }

    pub fn nodes(&self) -> NodesClient<Transport> {
        NodesClient::new(self.transport.clone())
    }

    pub fn changes(&self) -> muster::changes_client::ChangesClient<Transport> {
        muster::changes_client::ChangesClient::new(self.transport.clone())
            .max_decoding_message_size(usize::MAX)
    }

    pub fn storage(&self) -> muster::storage_client::StorageClient<Transport> {
        muster::storage_client::StorageClient::new(self.transport.clone())
    }

    pub fn users(&self) -> muster::users_client::UsersClient<Transport> {
        muster::users_client::UsersClient::new(self.transport.clone())
            .max_decoding_message_size(usize::MAX)
    }

    pub fn placement(&self) -> muster::placement_client::PlacementClient<Transport> {
        muster::placement_client::PlacementClient::new(self.transport.clone())
            .max_decoding_message_size(usize::MAX)
    }

    pub fn care(&self) -> muster::care_client::CareClient<Transport> {
        muster::care_client::CareClient::new(self.transport.clone())
    }

    pub fn maintenance(&self) -> muster::maintenance_client::MaintenanceClient<Transport> {
        muster::maintenance_client::MaintenanceClient::new(self.transport.clone())
            .max_decoding_message_size(usize::MAX)
    }

    pub fn jobs(&self) -> muster::jobs_client::JobsClient<Transport> {
        muster::jobs_client::JobsClient::new(self.transport.clone())
    }

    pub fn images(&self) -> muster::images_client::ImagesClient<Transport> {
        muster::images_client::ImagesClient::new(self.transport.clone())
    }

    pub fn history(&self) -> muster::history_client::HistoryClient<Transport> {
        muster::history_client::HistoryClient::new(self.transport.clone())
            .max_decoding_message_size(usize::MAX)
    }

    pub fn fleet(&self) -> muster::fleet_client::FleetClient<Transport> {
        muster::fleet_client::FleetClient::new(self.transport.clone())
            .max_decoding_message_size(usize::MAX)
    }

    pub fn admin(&self) -> AdminClient<Transport> {
        AdminClient::new(self.transport.clone())
    }

    pub async fn server(&self) -> Result<muster::Server> {
        Ok(self.admin().get_server(muster::GetServerRequest {}).await?.into_inner())
    }

    pub async fn list_clusters(
        &self,
        request: director::ListClustersRequest,
    ) -> Result<Vec<director::Cluster>> {
        all_pages(async |page_token| {
            let request = director::ListClustersRequest { page_token, ..request.clone() };
            let page = self.clusters().list_clusters(request).await?.into_inner();
            Ok((page.clusters, page.next_page_token))
        })
        .await
    }

    /// Like [`Self::existing_cluster`], for a list that also takes `-` for all clusters.
    pub async fn cluster_or_all(&self, given: &str) -> Result<String> {
        if given == "-" {
            Ok(self.global.pattern(given))
        } else {
            self.existing_cluster(given).await
        }
    }

    /// Expands a cluster id to a resource name. Without `--location`, the id must match exactly one
    /// cluster of the project. A match in another project is suggested, and never assumed.
    pub async fn existing_cluster(&self, given: &str) -> Result<String> {
        if given.contains('/') {
            return Ok(given.into());
        }
        names::check_label(given).map_err(|why| anyhow::anyhow!("the cluster id {why}"))?;
        let project = self.global.project();
        if let Some(location) = &self.global.location {
            return Ok(ClusterName::new(project, location, given).to_string());
        }
        let request = director::ListClustersRequest {
            parent: "projects/-/locations/-".into(),
            filter: format!("name = \"*/{given}\""),
            ..Default::default()
        };
        let names = self.list_clusters(request).await?.into_iter().map(|cluster| cluster.name);
        let (ours, others): (Vec<_>, Vec<_>) =
            names.partition(|name| name.starts_with(&format!("projects/{project}/")));
        let absence = format!("there is no cluster `{given}` in project `{project}`");
        match (ours.as_slice(), others.first()) {
            ([only], _) => Ok(only.clone()),
            ([], None) => bail!(NoSuchCluster(absence)),
            ([], Some(other)) => {
                bail!(NoSuchCluster(format!("{absence}\nhint: use --project, or `{other}`")))
            }
            (several, _) => {
                bail!("`{given}` could be {}\nhint: add --location", several.join(" or "))
            }
        }
    }
}
