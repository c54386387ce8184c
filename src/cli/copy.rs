//! `muster cp`: sends a tar stream to or from the node's own `tar`.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::{Stream, stream};
use tokio::net::unix::pipe;
use tokio_util::io::ReaderStream;

use super::client::Client;
use super::exec;
use crate::agent::STREAM_CHUNK_BYTES;
use crate::pb::muster::exec_request::Start;
use crate::pb::muster::exec_response::Output;
use crate::words::clip;

/// Follows a link at `$1` itself, as `cp` does, and keeps the links below it.
const PACK: &str = r#"path=$(realpath -e -- "$1") && cd -- "$(dirname -- "$path")" && exec tar -cf - "./${path##*/}""#;
const UNPACK: &str = r#"cd -- "$1" && exec tar --no-same-owner --touch -xf -"#;
/// Prints "folder" if `$1` is one, and fails if its parent is none either.
const IS_FOLDER: &str = r#"if [ -d "$1" ]; then echo folder; elif [ ! -d "$2" ]; then echo "there is no folder $2" >&2; exit 1; fi"#;

#[derive(clap::Args)]
pub struct Copy {
    /// A file or folder: PATH on this machine, or CLUSTER:PATH, which begins in your home there
    source: String,
    /// A folder to copy it into, or its new name
    #[arg(value_name = "DEST")]
    destination: String,
    /// Copy as another user (editors only)
    #[arg(long)]
    user: Option<String>,
    /// Use this node's disk (editors only, unless it is a login node)
    #[arg(long)]
    node: Option<String>,
}

/// Splits `CLUSTER:PATH`. As with scp, a local path with a colon is written `./a:b`.
fn remote(text: &str) -> Option<(&str, &str)> {
    let is_cluster = |it: &str| {
        !it.is_empty()
            && (!it.contains('/') || (it.starts_with("projects/") && it.contains("/clusters/")))
    };
    let (cluster, path) = text.split_once(':').filter(|(cluster, _)| is_cluster(cluster))?;
    let path = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
    Some((cluster, if path.is_empty() { "." } else { path }))
}

impl Copy {
    pub async fn run(self, client: &Client) -> Result<()> {
        let ((cluster, path), is_download) = match (remote(&self.source), remote(&self.destination))
        {
            (Some(source), None) => (source, true),
            (None, Some(destination)) => (destination, false),
            _ => bail!(
                "exactly one of SOURCE and DEST must be CLUSTER:PATH\nhint: write a local path with a colon as ./a:b"
            ),
        };
        let start = Start {
            cluster: client.existing_cluster(cluster).await?,
            user: self.user.clone().unwrap_or_default(),
            node: self.node.clone().unwrap_or_default(),
            ..Start::default()
        };
        let node = Node { client, start };
        match is_download {
            true => node.download(path, &self.destination).await,
            false => node.upload(self.source.as_ref(), path).await,
        }
    }
}

struct Node<'a> {
    client: &'a Client,
    start: Start,
}

impl Node<'_> {
    async fn upload(&self, source: &Path, destination: &str) -> Result<()> {
        let real =
            source.canonicalize().with_context(|| format!("cannot read {}", source.display()))?;
        let mut answer = Vec::new();
        self.run(IS_FOLDER, &[destination, parent(destination)], stream::empty(), &mut answer)
            .await?;
        let (folder, name) = place(destination, !answer.is_empty(), source)?;
        let (reader, writer) = io::pipe()?;
        let packing = std::thread::spawn(move || {
            let mut archive = tar::Builder::new(writer);
            archive.follow_symlinks(false);
            archive.sparse(false);
            if real.is_dir() {
                archive.append_dir_all(name, real)
            } else {
                archive.append_path_with_name(real, name)
            }?;
            archive.finish()
        });
        let chunks = ReaderStream::with_capacity(
            pipe::Receiver::from_owned_fd(reader.into())?,
            STREAM_CHUNK_BYTES,
        );
        let chunks = tokio_stream::StreamExt::map_while(chunks, |chunk| chunk.ok().map(Vec::from));
        self.run(UNPACK, &[folder], chunks, &mut io::sink()).await?;
        let packed =
            tokio::task::spawn_blocking(|| packing.join().expect("packing does not panic")).await?;
        packed.with_context(|| format!("cannot read all of {}", source.display()))
    }

    /// Unpacks beside the destination first, so that a copy that fails replaces nothing.
    async fn download(&self, source: &str, destination: &str) -> Result<()> {
        let (folder, name) = place(destination, Path::new(destination).is_dir(), source.as_ref())?;
        let draft = tempfile::TempDir::with_prefix_in(".muster-cp-", folder)
            .with_context(|| format!("cannot write in {folder}"))?;
        let ((reader, mut writer), into) = (io::pipe()?, draft.path().to_owned());
        let unpacking = std::thread::spawn(move || unpack(reader, &into));
        let arguments = [source];
        let received = tokio::select! {
            received = self.run(PACK, &arguments, stream::empty(), &mut writer) => received,
            _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted, so nothing was copied")),
        };
        drop(writer);
        let unpacked = unpacking.join().expect("unpacking does not panic");
        match received {
            // The pipe broke because the unpacking failed, which has the better error.
            Err(error) if error.is::<io::Error>() && unpacked.is_err() => {}
            other => other?,
        }
        unpacked.with_context(|| format!("cannot write in {folder}"))?;
        let copied = fs::read_dir(&draft)?.next().context("the node sent nothing")??.path();
        let target = Path::new(folder).join(name);
        merge(&copied, &target).with_context(|| format!("cannot write {}", target.display()))
    }

    async fn run(
        &self,
        script: &str,
        arguments: &[&str],
        stdin: impl Stream<Item = Vec<u8>> + Send + 'static,
        stdout: &mut impl Write,
    ) -> Result<()> {
        let command = ["sh", "-c", script, "cp"]
            .iter()
            .chain(arguments)
            .map(|word| word.to_string())
            .collect();
        let mut responses = exec::begin(
            self.client,
            Start { command, ..self.start.clone() },
            stdin,
            stream::empty(),
        )
        .await?;
        let mut said = String::new();
        while let Some(response) = responses.message().await? {
            match response.output {
                Some(Output::Stdout(bytes)) => stdout.write_all(&bytes)?,
                Some(Output::Stderr(bytes)) => {
                    said = clip(&(said + &String::from_utf8_lossy(&bytes)), 2000)
                }
                Some(Output::ExitCode(0)) => return Ok(()),
                Some(Output::ExitCode(_)) => {
                    bail!("the copy failed on the node: {}", said.trim_end())
                }
                None => {}
            }
        }
        bail!("the copy ended without an exit code")
    }
}

fn parent(path: &str) -> &str {
    Path::new(path).parent().and_then(Path::to_str).filter(|it| !it.is_empty()).unwrap_or(".")
}

/// The folder that the copy goes in, and its name there. A source such as `.` gives its contents.
fn place<'a>(destination: &'a str, is_folder: bool, source: &Path) -> Result<(&'a str, PathBuf)> {
    if is_folder {
        let is_contents = source.as_os_str().as_encoded_bytes().ends_with(b"/.");
        return Ok((
            destination,
            source.file_name().filter(|_| !is_contents).unwrap_or(OsStr::new(".")).into(),
        ));
    }
    let name = Path::new(destination).file_name().filter(|_| !destination.ends_with('/'));
    Ok((
        parent(destination),
        name.with_context(|| format!("there is no folder {destination}"))?.into(),
    ))
}

fn unpack(mut stream: io::PipeReader, into: &Path) -> io::Result<()> {
    tar::Archive::new(&mut stream).unpack(into)?;
    io::copy(&mut stream, &mut io::sink()).map(drop)
}

/// Moves `from` to `to`. A folder that is there already keeps its other files. A link is never
/// followed, since an earlier copy from the node may have made it.
fn merge(from: &Path, to: &Path) -> Result<()> {
    let copied = from.symlink_metadata()?;
    if !copied.is_dir() {
        return Ok(fs::rename(from, to)?);
    }
    // Nothing can be moved out of a read-only folder.
    fs::set_permissions(from, Permissions::from_mode(copied.mode() | 0o700))?;
    let Ok(present) = to.symlink_metadata() else {
        fs::rename(from, to)?;
        return Ok(fs::set_permissions(to, copied.permissions())?);
    };
    ensure!(
        present.is_dir(),
        "{} is a file or a link, which a folder cannot replace",
        to.display()
    );
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        merge(&from.join(&name), &to.join(&name))
    })
}
