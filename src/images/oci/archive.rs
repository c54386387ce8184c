//! Finding the layers in a file or folder: an OCI layout, an archive of one, an archive from
//! `docker save`, or a plain tar file of a root.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use super::manifest::{Contents, Descriptor, MAX_DEPTH, Manifest, Platform, parse, too_deep};
use crate::error::{IoContext, Kind, Result};
use crate::images::decompressed;
use crate::images::download::{MAX_DOCUMENT_BYTES, sha256_of};
use crate::words::quoted;

const MAX_MEMBERS: usize = 10_000;

/// The files of an image by their names in it. A name from an archive never becomes a path.
enum Members {
    Folder(PathBuf),
    Extracted(BTreeMap<PathBuf, PathBuf>),
}

/// An entry of the `manifest.json` that `docker save` writes.
#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: PathBuf,
    layers: Vec<PathBuf>,
}

/// Returns the tar files of the layers, the lowest first. An archive's are copied into `scratch`.
pub async fn layers_at(path: &Path, scratch: &Path) -> Result<Vec<PathBuf>> {
    if path.is_dir() {
        return Members::Folder(path.into()).oci_layers().await;
    }
    let (archive, scratch) = (path.to_owned(), scratch.to_owned());
    let extracted = tokio::task::spawn_blocking(move || extract(&archive, &scratch)).await?;
    let members = extracted.map_err(|error| match error.raw_os_error() {
        Some(_) => Kind::Precondition.because(format!("cannot read {}: {error}", path.display())),
        None => {
            Kind::Invalid.because(format!("{} is not a tar file, or is cut short", path.display()))
        }
    })?;
    match members {
        None => Ok(vec![path.into()]),
        Some(members) if members.file("index.json".as_ref()).is_ok() => members.oci_layers().await,
        Some(members) if members.file("manifest.json".as_ref()).is_ok() => members.docker_layers(),
        Some(_) => Err(Kind::Invalid.because(format!(
            "{} holds neither a container image nor a root with `usr` and `etc` at its top",
            path.display()
        ))),
    }
}

/// Returns `None` if the archive turns out to be a root file system.
fn extract(archive: &Path, scratch: &Path) -> io::Result<Option<Members>> {
    let (mut files, mut links) = (BTreeMap::new(), Vec::new());
    let mut archive = tar::Archive::new(decompressed(File::open(archive)?)?);
    for (number, entry) in archive.entries()?.take(MAX_MEMBERS).enumerate() {
        let mut entry = entry?;
        let name = normalized(&entry.path()?);
        if ["usr", "etc", "bin", "var"].iter().any(|top| name.starts_with(top)) {
            return Ok(None);
        }
        // Docker links to a layer that an image has twice.
        if let Some(target) = entry.link_name()? {
            let from = if entry.header().entry_type().is_symlink() {
                name.with_file_name("")
            } else {
                "".into()
            };
            links.push((name, normalized(&from.join(target))));
        } else if entry.header().entry_type().is_file() {
            let file = scratch.join(format!("member-{number}"));
            if io::copy(&mut entry, &mut File::create(&file)?)? < entry.size() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            files.insert(name, file);
        }
    }
    for (name, target) in links {
        files.extend(files.get(&target).map(|file| (name, file.clone())));
    }
    Ok(Some(Members::Extracted(files)))
}

fn normalized(name: &Path) -> PathBuf {
    name.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => _ = path.pop(),
            _ => {}
        }
        path
    })
}

impl Members {
    fn file(&self, name: &Path) -> Result<PathBuf> {
        let found = match self {
            Self::Folder(folder) => Some(folder.join(normalized(name))).filter(|it| it.is_file()),
            Self::Extracted(files) => files.get(&normalized(name)).cloned(),
        };
        found.ok_or_else(|| {
            Kind::Invalid.because(format!("the image lacks {}", quoted(&name.to_string_lossy())))
        })
    }

    async fn blob(&self, descriptor: &Descriptor) -> Result<PathBuf> {
        let digest = descriptor.sha256()?;
        let file = self.file(&Path::new("blobs/sha256").join(digest))?;
        if sha256_of(&file).await? != digest {
            return Err(Kind::Invalid.because(format!("the image's blob {digest} is damaged")));
        }
        Ok(file)
    }

    async fn oci_layers(&self) -> Result<Vec<PathBuf>> {
        let mut file = self.file("index.json".as_ref())?;
        for _ in 0..MAX_DEPTH {
            match parse::<Manifest>(&read(&file)?)?.contents()? {
                Contents::Other(manifest) => file = self.blob(&manifest).await?,
                Contents::Image { config, layers } => {
                    parse::<Platform>(&read(&self.blob(&config).await?)?)?.require_ours()?;
                    return futures::future::try_join_all(layers.iter().map(|it| self.blob(it)))
                        .await;
                }
            }
        }
        Err(too_deep())
    }

    fn docker_layers(&self) -> Result<Vec<PathBuf>> {
        let images: Vec<DockerImage> = parse(&read(&self.file("manifest.json".as_ref())?)?)?;
        let [image] = images.as_slice() else {
            return Err(Kind::Invalid
                .because(format!("the archive has {} images; save just one", images.len())));
        };
        parse::<Platform>(&read(&self.file(&image.config)?)?)?.require_ours()?;
        image.layers.iter().map(|layer| self.file(layer)).collect()
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = fs::File::open(file)
        .and_then(|it| it.take(MAX_DOCUMENT_BYTES as u64).read_to_end(&mut bytes));
    read.doing("read the image's description").map(|_| bytes)
}
