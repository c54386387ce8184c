//! References to images in registries, such as `ghcr.io/lab/slurm:25.05`.

use std::fmt::{self, Display};
use std::net::IpAddr;

use reqwest::Url;

use crate::words::quoted;

const DOCKER_HUB: &str = "docker.io";
const MAX_BYTES: usize = 512;

#[derive(Debug, Clone, PartialEq)]
pub struct Reference {
    pub registry: String,
    pub repository: String,
    /// A tag or a digest.
    pub version: String,
}

impl Reference {
    /// Fills in what is left out as Docker does.
    pub fn parse(text: &str) -> Result<Self, String> {
        let given = text.strip_prefix("docker://").unwrap_or(text);
        let (name, digest) =
            given.split_once('@').map_or((given, None), |(name, it)| (name, Some(it)));
        let (registry, path) = match name.split_once('/') {
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let (repository, tag) = path.split_once(':').unwrap_or((path, "latest"));
        let is_word = |word: &str, signs: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || "_[".contains(c))
                && word.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
        };
        let is_valid = text.len() <= MAX_BYTES
            && is_word(registry, ".-:[]")
            && repository.split('/').all(|part| is_word(part, "._-"))
            && is_word(tag, "._-")
            && digest.is_none_or(|it| it.starts_with("sha256:") && is_word(it, ":"))
            && Url::parse(&format!("https://{registry}")).is_ok();
        if !is_valid {
            return Err(format!(
                "{} is not a reference such as `ghcr.io/lab/slurm:25.05`",
                quoted(text)
            ));
        }
        let library =
            if registry == DOCKER_HUB && !repository.contains('/') { "library/" } else { "" };
        Ok(Self {
            registry: registry.into(),
            repository: format!("{library}{repository}"),
            version: digest.unwrap_or(tag).into(),
        })
    }

    /// The URL of a manifest or a blob. Only a registry on this machine is reached without TLS.
    pub(super) fn url(&self, kind: &str, name: &str) -> Url {
        let host =
            if self.registry == DOCKER_HUB { "registry-1.docker.io" } else { &self.registry };
        let url = |scheme: &str| {
            Url::parse(&format!("{scheme}://{host}/v2/{}/{kind}/{name}", self.repository))
        };
        let plain = url("http").ok().filter(is_loopback);
        plain.unwrap_or_else(|| url("https").expect("the registry's name was checked"))
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.version.contains(':') { '@' } else { ':' };
        write!(f, "{}/{}{separator}{}", self.registry, self.repository, self.version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_read_as_docker_reads_them() {
        let url =
            |text| Reference::parse(text).map(|it| it.url("manifests", &it.version).to_string());
        assert_eq!(
            url("debian").unwrap(),
            "https://registry-1.docker.io/v2/library/debian/manifests/latest"
        );
        assert_eq!(url("docker://ghcr.io/a/b:1").unwrap(), "https://ghcr.io/v2/a/b/manifests/1");
        assert_eq!(
            url("[::1]:5000/b:1@sha256:ab").unwrap(),
            "http://[::1]:5000/v2/b/manifests/sha256:ab"
        );
        for text in
            ["", "a b", "h.io/../b", "h.io/b?x", "h.io:x/b", "ann:pw@h.io/b", "/root", "./a.tar"]
        {
            assert!(url(text).is_err(), "{text}");
        }
    }
}
