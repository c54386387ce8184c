//! The suite of Debian that has a release of Slurm, on a mirror whose signature has been checked.

use std::io::Read;
use std::path::Path;

use reqwest::Url;

use super::contents::{Package, for_each_entry};
use super::index::{Index, Paragraph};
use super::mirrors;
use super::signature::{KEYRINGS, Trust, verify};
use crate::cluster::SlurmRelease;
use crate::data_dir::write_atomically;
use crate::error::{IoContext, Kind, Result};
use crate::images::download::{Blob, Downloads, document, send, shown};
use crate::images::{architecture, decompressed};
use crate::wait::ProgressReporter;

/// The limits on what a mirror can make the server read before any signature is checked.
const MAX_LIST_BYTES: u64 = 256 << 20;
const MAX_KEYRING_BYTES: u64 = 4 << 20;

pub struct Suite<'a> {
    downloads: &'a Downloads,
    pub(super) release: SlurmRelease,
    pub(super) mirror: Url,
    /// The text of the list of packages.
    list: String,
    /// The version of the suite's Slurm packages.
    pub slurm_version: String,
}

impl<'a> Suite<'a> {
    pub async fn open(
        downloads: &'a Downloads,
        release: SlurmRelease,
        mirror: Option<&str>,
        report: ProgressReporter<'_>,
    ) -> Result<Self> {
        let mut failures = Vec::new();
        for mirror in mirrors::candidates(mirror).await? {
            let name = shown(&mirror);
            report(format!(
                "looking for Slurm {} in Debian {} at {name}",
                release.name, release.suite
            ));
            let mut suite = Self {
                downloads,
                release,
                mirror,
                list: String::new(),
                slurm_version: String::new(),
            };
            match suite.load(report).await {
                Ok(()) => return Ok(suite),
                Err(error) => failures.push(format!("\n  {name}: {error}")),
            }
        }
        Err(Kind::Precondition.because(format!(
            "cannot get Slurm {0} from Debian:{1}\nhint: name another mirror, as in `muster up --slurm {0} --mirror URL`",
            release.name,
            failures.concat()
        )))
    }

    /// Downloads these packages, and the libraries that they need.
    pub async fn download(
        &self,
        names: &[&str],
        report: ProgressReporter<'_>,
    ) -> Result<Vec<Package>> {
        let packages = Index::parse(&self.list).with_libraries(names)?;
        let blobs =
            packages.values().map(|package| self.blob_of(*package)).collect::<Result<Vec<_>>>()?;
        let files =
            self.downloads.fetch(&format!("Slurm {}", self.release.name), &blobs, report).await?;
        Ok(packages
            .into_keys()
            .zip(files)
            .map(|(name, file)| Package { name: name.into(), file })
            .collect())
    }

    async fn load(&mut self, report: ProgressReporter<'_>) -> Result<()> {
        let SlurmRelease { name, suite } = self.release;
        let cached = self.downloads.folder().join(format!("{suite}.InRelease"));
        let url = self.url(&format!("dists/{suite}/InRelease"))?;
        let signed = match send(self.downloads.get(&url)).await {
            Ok(response) => document(response).await?,
            // Without a network, the cache may have all that is needed.
            Err(error) => std::fs::read(&cached).map_err(|_| error)?,
        };
        let text = self.verified(&signed, report).await?;
        let release = Paragraph(&text);
        if release.field("Codename") != suite {
            return Err(
                Kind::Precondition.because(format!("it has another suite in place of {suite}"))
            );
        }
        self.list = self.list_of_packages(&text, report).await?;
        write_atomically(&cached, &signed, 0o644)?;

        let version = Index::parse(&self.list).get("slurmctld")?.field("Version");
        if !version.rsplit(':').next().is_some_and(|it| it.starts_with(name)) {
            let why = format!(
                "{suite} has Slurm {version} there; use an earlier date of snapshot.debian.org"
            );
            return Err(Kind::Precondition.because(why));
        }
        self.slurm_version = version.into();
        Ok(())
    }

    /// Uses this machine's copy of Debian's keys, or else the mirror's.
    async fn verified(&self, signed: &[u8], report: ProgressReporter<'_>) -> Result<String> {
        if let Some(keyring) =
            KEYRINGS.iter().find_map(|path| std::fs::read(Path::new("/").join(path)).ok())
            && let Ok(text) = verify(signed, &keyring, Trust::WholeKeyring).await
        {
            return Ok(text);
        }
        let list = self.list_of_packages(&String::from_utf8_lossy(signed), report).await?;
        let package = self.blob_of(Index::parse(&list).get("debian-archive-keyring")?)?;
        let package = Blob { size: package.size.min(MAX_KEYRING_BYTES), ..package };
        let files = self.downloads.fetch("Debian's keys", &[package], &drop).await?;
        let mut keyring = Vec::new();
        let read = std::fs::File::open(&files[0]).and_then(|file| {
            for_each_entry(file, MAX_KEYRING_BYTES, |path, entry| {
                if keyring.is_empty() && KEYRINGS.iter().any(|it| path == *it) {
                    entry.read_to_end(&mut keyring)?;
                }
                Ok(())
            })
        });
        read.doing("read Debian's keys")?;
        verify(signed, &keyring, Trust::ArchiveKeysOnly).await
    }

    async fn list_of_packages(
        &self,
        release: &str,
        report: ProgressReporter<'_>,
    ) -> Result<String> {
        let folder = format!("main/binary-{}", architecture());
        let path = format!("{folder}/Packages.xz");
        let listed =
            release.lines().find_map(|line| match *Vec::from_iter(line.split_whitespace()) {
                [digest, size, name] if name == path && digest.len() == 64 => {
                    Some((digest, size.parse::<u64>().ok()?))
                }
                _ => None,
            });
        let (digest, size) =
            listed.ok_or_else(|| Kind::Precondition.because(format!("it has no {path}")))?;
        let blob = |path: &str| {
            let url = self.url(&format!("dists/{}/{path}", self.release.suite));
            url.map(|url| [Blob { url, sha256: digest.into(), size: size.min(MAX_LIST_BYTES) }])
        };
        // The name by digest stays right while a mirror is being updated, but not all mirrors have it.
        let (what, by_digest) =
            ("the list of packages", format!("{folder}/by-hash/SHA256/{digest}"));
        let files = match self.downloads.fetch(what, &blob(&by_digest)?, report).await {
            Err(error) if error.kind == Kind::NotFound => {
                self.downloads.fetch(what, &blob(&path)?, report).await?
            }
            files => files?,
        };
        let read = move || {
            std::io::read_to_string(
                decompressed(std::fs::File::open(&files[0])?)?.take(MAX_LIST_BYTES),
            )
        };
        tokio::task::spawn_blocking(read).await?.doing("read the list of packages")
    }

    fn blob_of(&self, package: Paragraph) -> Result<Blob> {
        Ok(Blob {
            url: self.url(package.field("Filename"))?,
            sha256: package.field("SHA256").into(),
            size: package.field("Size").parse().unwrap_or_default(),
        })
    }

    fn url(&self, path: &str) -> Result<Url> {
        let url = Url::parse(&format!("{}{path}", self.mirror));
        url.map_err(|error| Kind::Precondition.because(format!("it names a file badly: {error}")))
    }
}
