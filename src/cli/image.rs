//! `muster image`, and the images that `muster up` names.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;

use super::client::{Client, all_pages};
use super::output::{id, local_time, note, table, yes_or_no};
use crate::cluster::{SlurmRelease, names};
use crate::images::oci::Reference;
use crate::pb::muster::create_image_request::{Debian, Registry, Source};
use crate::pb::muster::create_image_response::Event;
use crate::pb::muster::{self as pb, Image, Server};
use crate::words::{megabytes, some_of};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build a whole Debian with Slurm, using mmdebstrap
    Build {
        /// The image's name
        name: String,
        /// 22.05, 24.11 or 26.05
        #[arg(long, value_name = "RELEASE", value_parser = SlurmRelease::named, default_value = SlurmRelease::NEWEST.name)]
        slurm: SlurmRelease,
        /// Also install this package; repeatable
        #[arg(long, value_delimiter = ',')]
        package: Vec<String>,
        #[command(flatten)]
        mirror: Mirror,
    },
    /// Store a copy of an image
    Import {
        /// The image's name
        name: String,
        /// A root folder or a tar file of one, an OCI or Docker archive, or a registry's reference
        source: String,
    },
    /// List stored images and fetched releases of Slurm
    List,
    /// Delete an image that no cluster uses
    Delete {
        /// The image's name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Mirror {
    /// The mirror of Debian to fetch from [default: apt's, or deb.debian.org]
    #[arg(long, env = "MUSTER_DEBIAN_MIRROR", hide_env_values = true, value_name = "URL")]
    mirror: Option<String>,
}

impl Mirror {
    /// Whether the flag names one. A server that `up` starts reads the variable for itself.
    pub fn is_named(&self) -> bool {
        self.mirror.is_some() && self.mirror != std::env::var("MUSTER_DEBIAN_MIRROR").ok()
    }

    fn debian(&self, release: SlurmRelease, packages: Vec<String>) -> Debian {
        Debian {
            slurm: release.name.into(),
            packages,
            mirror: self.mirror.clone().unwrap_or_default(),
        }
    }
}

impl Command {
    pub async fn run(self, client: &Client) -> Result<()> {
        let format = client.global.output;
        let (name, source) = match self {
            Self::Build { name, slurm, package, mirror } => {
                (name, Source::Debian(mirror.debian(slurm, package)))
            }
            Self::Import { name, source } => (name, source_of(&source)?),
            Self::List => {
                let list =
                    pb::ListImagesResponse { images: list(client).await?, ..Default::default() };
                let heading = ["IMAGE", "SIZE", "SLURM", "CLUSTERS", "CREATED", "ORIGIN"];
                return format.print(&list, |list| Ok(table(heading, list.images.iter().map(row))));
            }
            Self::Delete { name } => {
                let id = name.strip_prefix("images/").unwrap_or(&name);
                client
                    .images()
                    .delete_image(pb::DeleteImageRequest { name: format!("images/{id}") })
                    .await?;
                note(format!("Image `{id}` is deleted."));
                return Ok(());
            }
        };
        let image = create(client, &name, source).await?;
        note(format!("Image `{name}` is stored. Use it with `muster up --image {name}`."));
        format.print(&image, |image| Ok(image.name.clone()))
    }
}

/// What `up --image` names.
pub struct Choice {
    /// The value of the label `muster-image`.
    pub label: String,
    /// Where to import it from, unless nodes can use it as it is.
    source: Option<Source>,
}

impl Choice {
    pub async fn resolve(client: Option<&Client>, server: &Server, text: &str) -> Result<Self> {
        let as_it_is = |label: &str| Ok(Self { label: label.into(), source: None });
        if server.provider != "local" {
            return as_it_is(text);
        }
        let stored = match client {
            Some(client) => list(client).await?,
            None => Vec::new(),
        };
        let is_stored = |name: &str| stored.iter().any(|image| id(&image.name) == name);
        let is_only_a_name =
            !text.contains(['/', ':']) && !text.contains(".tar") && !Path::new(text).exists();
        if is_stored(text) || is_only_a_name {
            return as_it_is(text);
        }
        let source = source_of(text)?;
        // A file that has changed is another image. A registry's tag is pulled once, as Docker does.
        let (title, identity) = match &source {
            Source::Path(path) if Path::new(path).join("usr").is_dir() => return as_it_is(path),
            Source::Path(path) => {
                let file = std::fs::metadata(Path::new(path).join("index.json"))
                    .or(std::fs::metadata(path))?;
                (path.as_str(), format!("{path} {} {:?}", file.len(), file.modified()?))
            }
            _ => (text, Reference::parse(text).map_err(|why| anyhow!(why))?.to_string()),
        };
        let title = id(title).to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let title: String = title.trim_matches('-').chars().take(40).collect();
        let label =
            format!("{title}-{}", &names::digest(identity)[..8]).trim_start_matches('-').to_owned();
        Ok(Self { source: (!is_stored(&label)).then_some(source), label })
    }

    pub async fn store(self, client: &Client) -> Result<()> {
        let Some(source) = self.source else { return Ok(()) };
        let has_lost_race = |error: &anyhow::Error| {
            error
                .downcast_ref::<tonic::Status>()
                .is_some_and(|it| it.code() == tonic::Code::AlreadyExists)
        };
        match create(client, &self.label, source).await {
            Err(error) if !has_lost_race(&error) => return Err(error),
            _ => note(format!("Stored the image as `{}`.", self.label)),
        }
        Ok(())
    }
}

pub async fn fetch_slurm(client: &Client, release: SlurmRelease, mirror: &Mirror) -> Result<()> {
    create(client, "", Source::SlurmLayer(mirror.debian(release, Vec::new()))).await.map(drop)
}

async fn create(client: &Client, name: &str, source: Source) -> Result<Image> {
    let request = pb::CreateImageRequest { image_id: name.into(), source: Some(source) };
    let mut responses = client.images().create_image(request).await?.into_inner();
    let spinner =
        indicatif::ProgressBar::new_spinner().with_finish(indicatif::ProgressFinish::AndClear);
    while let Some(response) = responses.message().await? {
        match response.event {
            Some(Event::Image(image)) => return Ok(image),
            Some(Event::Progress(text)) if std::io::stderr().is_terminal() => {
                spinner.set_message(text);
                spinner.enable_steady_tick(Duration::from_millis(100));
            }
            Some(Event::Progress(text)) => note(text),
            None => {}
        }
    }
    bail!("the server stopped before the image was stored")
}

async fn list(client: &Client) -> Result<Vec<Image>> {
    all_pages(async |page_token| {
        let request = pb::ListImagesRequest { page_token, ..Default::default() };
        let page = client.images().list_images(request).await?.into_inner();
        Ok((page.images, page.next_page_token))
    })
    .await
}

fn source_of(text: &str) -> Result<Source> {
    let is_path =
        text.starts_with(['/', '.', '~']) || (text.contains(".tar") && !text.contains(':'));
    if is_path || Path::new(text).exists() {
        let path = Path::new(text).canonicalize().with_context(|| format!("cannot read {text}"))?;
        return Ok(Source::Path(path.to_str().context("the path is not UTF-8")?.into()));
    }
    let registry =
        Reference::parse(text).map_err(|why| anyhow!("there is no such file, and {why}"))?.registry;
    let (username, password) = saved_login(&registry).unwrap_or_default();
    Ok(Source::Registry(Registry { reference: text.into(), username, password }))
}

/// The login that `docker login` or `podman login` has saved in a file.
fn saved_login(registry: &str) -> Option<(String, String)> {
    let path = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let docker = path("DOCKER_CONFIG").or(std::env::home_dir().map(|home| home.join(".docker")));
    let files = [
        path("REGISTRY_AUTH_FILE"),
        path("XDG_RUNTIME_DIR").map(|it| it.join("containers/auth.json")),
        docker.map(|it| it.join("config.json")),
    ];
    let long_name = if registry == "docker.io" {
        "https://index.docker.io/v1/".into()
    } else {
        format!("https://{registry}")
    };
    files.into_iter().flatten().find_map(|file| {
        let saved: serde_json::Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        let encoded = [registry, &long_name]
            .into_iter()
            .find_map(|key| saved["auths"][key]["auth"].as_str())?;
        let login =
            String::from_utf8(base64::prelude::BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        login.split_once(':').map(|(user, password)| (user.into(), password.into()))
    })
}

fn row(image: &Image) -> [String; 6] {
    [
        id(&image.name).into(),
        megabytes(image.size_bytes as u64),
        yes_or_no(image.has_slurm),
        some_of(image.clusters.iter().map(|name| id(name))),
        local_time(image.create_time),
        image.origin.clone(),
    ]
}
