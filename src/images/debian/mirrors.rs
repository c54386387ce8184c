//! Which mirrors of Debian to try.

use reqwest::Url;

use crate::error::{Kind, Result};

const DEFAULT: &str = "http://deb.debian.org/debian/";
const VARIABLE: &str = "MUSTER_DEBIAN_MIRROR";
const MAX_URL_BYTES: usize = 2048;
#[rustfmt::skip]
const SUITES: [&str; 10] = [
    "bullseye", "bookworm", "trixie", "forky", "duke", "sid", "oldstable", "stable", "testing", "unstable",
];

/// The URL is not repeated in the error, since it may hold a password.
pub fn parse_mirror(text: &str) -> Result<Url, String> {
    let url = Url::parse(&format!("{}/", text.trim().trim_end_matches('/'))).ok();
    url.filter(|url| url.scheme().starts_with("http") && text.len() <= MAX_URL_BYTES)
        .ok_or_else(|| format!("must be an http:// or https:// URL such as {DEFAULT}"))
}

/// The mirror that the user names. Or else those that apt uses, and then Debian's own.
pub async fn candidates(named: Option<&str>) -> Result<Vec<Url>> {
    let in_environment = std::env::var(VARIABLE).ok().filter(|it| !it.is_empty());
    if let Some(named) = named.or(in_environment.as_deref()) {
        let mirror = parse_mirror(named)
            .map_err(|why| Kind::Invalid.because(format!("{VARIABLE} {why}")))?;
        return Ok(vec![mirror]);
    }
    let mut apt = tokio::process::Command::new("apt-get");
    apt.args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI) $(RELEASE) $(COMPONENT)",
    ]);
    let sources = apt.output().await.map(|output| output.stdout).unwrap_or_default();
    Ok(among(&String::from_utf8_lossy(&sources)))
}

fn among(sources: &str) -> Vec<Url> {
    let debians = sources.lines().filter_map(|line| match *Vec::from_iter(line.split(' ')) {
        [url, suite, "main"] if SUITES.contains(&suite) => Some(url),
        _ => None,
    });
    let mut mirrors = Vec::new();
    for mirror in debians.chain([DEFAULT]).flat_map(parse_mirror) {
        if !mirrors.contains(&mirror) {
            mirrors.push(mirror);
        }
    }
    mirrors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_apts_sources_of_debian_itself_are_tried() {
        let sources = "http://near.example/debian/ trixie main\nhttp://near.example/debian/ trixie main\n\
                       http://security.example/ trixie-security main\nhttp://ubuntu.example/ noble main\n\
                       mirror+file:/etc/apt/mirrors/debian.list/ trixie main\n";
        let mirrors = among(sources);
        assert_eq!(
            Vec::from_iter(mirrors.iter().map(Url::as_str)),
            ["http://near.example/debian/", DEFAULT]
        );
    }
}
