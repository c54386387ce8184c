//! Ids, resource names, and the names derived from them.

use std::fmt::{self, Display, Write};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::words::quoted;

const MAX_ID: usize = 63;
/// Slurm's accounting breaks, silently, on longer cluster names.
const MAX_SLURM_CLUSTER_NAME: usize = 40;
/// The wildcard in a parent's name, which stands for every project or location.
pub const ANY: &str = "-";

/// The rule for cluster ids, locations and zones: one DNS label.
pub fn check_label(id: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if id.is_empty() {
        Err("is required".into())
    } else if id.len() > MAX_ID {
        Err(format!("is longer than {MAX_ID} characters"))
    } else if !id.chars().all(allowed) || id.starts_with('-') || id.ends_with('-') {
        Err(format!(
            "{} must be lowercase letters and digits, with hyphens only inside",
            quoted(id)
        ))
    } else {
        Ok(())
    }
}

/// The rule for other ids: a label that begins with a letter.
pub fn check_id(id: &str) -> Result<(), String> {
    check_label(id)?;
    if id.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(format!("{} must begin with a letter", quoted(id)));
    }
    Ok(())
}

/// A project may be a number, or scoped to a domain as in `example.com:lab`.
pub fn check_project(id: &str) -> Result<(), String> {
    id.splitn(6, ['.', ':']).try_for_each(check_label)
}

pub fn check_request_id(id: &str) -> Result<(), String> {
    const MAX_BYTES: usize = 128;
    if id.len() > MAX_BYTES || id.contains(char::is_control) {
        return Err(format!("must be at most {MAX_BYTES} printable characters"));
    }
    Ok(())
}

/// Matches a name against a pattern such as `projects/{project}/global/networks/{network}`.
pub fn parse<'a, const N: usize>(name: &'a str, pattern: &str) -> Result<[&'a str; N], String> {
    parse_allowing(name, pattern, None)
}

fn parse_allowing<'a, const N: usize>(
    name: &'a str,
    pattern: &str,
    wildcard: Option<&str>,
) -> Result<[&'a str; N], String> {
    if name.is_empty() {
        return Err(format!("is required, in the form {pattern}"));
    }
    let mismatch = || format!("{} is not of the form {pattern}", quoted(name));
    let mut segments = name.split('/');
    let mut values = Vec::with_capacity(N);
    for expected in pattern.split('/') {
        let segment = segments.next().ok_or_else(mismatch)?;
        match expected.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            None if segment == expected => {}
            None => return Err(mismatch()),
            Some(_) if Some(segment) == wildcard => values.push(segment),
            Some(variable) => {
                let check = if variable == "project" { check_project } else { check_label };
                check(segment).map_err(|why| format!("the {variable} {why}"))?;
                values.push(segment);
            }
        }
    }
    if segments.next().is_some() {
        return Err(mismatch());
    }
    values.try_into().map_err(|_| mismatch())
}

/// The project and location that a list call covers. `None` means all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scope {
    pub project: Option<String>,
    pub location: Option<String>,
}

impl Scope {
    pub fn parse(parent: &str) -> Result<Self, String> {
        let [project, location] = parse_allowing(parent, PARENT, Some(ANY))?
            .map(|part| (part != ANY).then(|| part.to_owned()));
        Ok(Self { project, location })
    }
}

/// The clusters that a name with wildcards covers. `None` stands for any.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ClusterPattern {
    pub project: Option<String>,
    pub location: Option<String>,
    pub id: Option<String>,
}

impl ClusterPattern {
    pub fn parse(name: &str) -> Result<Self, String> {
        let [project, location, id] = parse_allowing(name, CLUSTER, Some(ANY))?
            .map(|part| (part != ANY).then(|| part.to_owned()));
        Ok(Self { project, location, id })
    }

    /// The one cluster that is meant, if there is no wildcard.
    pub fn exact(&self) -> Option<ClusterName> {
        Some(ClusterName::new(self.project.as_ref()?, self.location.as_ref()?, self.id.as_ref()?))
    }

    /// An empty part of `name` is covered only by a wildcard.
    pub fn covers(&self, name: &ClusterName) -> bool {
        let parts = [
            (&self.project, &name.project),
            (&self.location, &name.location),
            (&self.id, &name.id),
        ];
        parts.into_iter().all(|(wanted, part)| wanted.as_ref().is_none_or(|wanted| wanted == part))
    }
}

/// Returns the id in `projects/ID`, or `None` for `projects/-`.
pub fn parse_project(parent: &str) -> Result<Option<String>, String> {
    let [project] = parse_allowing(parent, "projects/{project}", Some(ANY))?;
    Ok((project != ANY).then(|| project.into()))
}

pub const PARENT: &str = "projects/{project}/locations/{location}";
pub const OPERATION: &str = "projects/{project}/locations/{location}/operations/{operation}";
const CLUSTER: &str = "projects/{project}/locations/{location}/clusters/{cluster}";
const NODE: &str = "projects/{project}/locations/{location}/clusters/{cluster}/nodes/{node}";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterName {
    pub project: String,
    pub location: String,
    pub id: String,
}

impl ClusterName {
    pub fn new(project: &str, location: &str, id: &str) -> Self {
        Self { project: project.into(), location: location.into(), id: id.into() }
    }

    pub fn parse(name: &str) -> Result<Self, String> {
        parse(name, CLUSTER).map(|[project, location, id]| Self::new(project, location, id))
    }

    /// Splits a node's resource name into its cluster and its hostname.
    pub fn parse_node(name: &str) -> Result<(Self, &str), String> {
        let [project, location, id, node] = parse(name, NODE)?;
        Ok((Self::new(project, location, id), node))
    }

    pub fn parent(&self) -> String {
        format!("projects/{}/locations/{}", self.project, self.location)
    }

    pub fn slurm_name(&self) -> String {
        shorten(&self.id, MAX_SLURM_CLUSTER_NAME)
    }

    pub fn controller(&self) -> String {
        format!("{}-controller", shorten(&self.id, MAX_ID - "-controller".len()))
    }

    /// A login node's hostname. Login nodes count from one.
    pub fn login_node(&self, number: u32) -> String {
        format!("{}-login-{number:03}", shorten(&self.id, MAX_ID - "-login-001".len()))
    }

    /// A compute node's hostname. Compute nodes count from zero.
    pub fn compute_node(&self, nodeset: &str, slot: u32) -> String {
        const LONGEST_PREFIX: usize = MAX_ID - "-99999".len();
        // Each rendering names thousands of nodes, so this allocates once.
        let mut name = String::with_capacity(MAX_ID);
        name.extend([&self.id, "-", nodeset]);
        if name.len() > LONGEST_PREFIX {
            name = shorten(&name, LONGEST_PREFIX);
        }
        write!(name, "-{slot}").expect("a string takes any text");
        name
    }
}

impl Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/clusters/{}", self.parent(), self.id)
    }
}

/// The location that a zone's name begins with: `us-central1` for `us-central1-a`.
pub fn location_of(zone: &str) -> &str {
    zone.rsplit_once('-').map_or(zone, |(location, _)| location)
}

pub fn zone_is_in(zone: &str, location: &str) -> bool {
    zone.strip_prefix(location).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
}

/// A short, stable fingerprint in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    Sha256::digest(bytes)[..12].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Cuts an ASCII name to `limit`, ending it with a fingerprint so that cut names stay distinct.
fn shorten(name: &str, limit: usize) -> String {
    const FINGERPRINT: usize = 10;
    if name.len() <= limit {
        return name.to_owned();
    }
    format!("{}-{}", &name[..limit - FINGERPRINT - 1], &digest(name)[..FINGERPRINT])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_are_kept() {
        let name = ClusterName::parse("projects/p/locations/l/clusters/c").unwrap();
        assert_eq!(name.controller(), "c-controller");
        assert_eq!(name.login_node(1), "c-login-001");
        assert_eq!(name.compute_node("gpu", 0), "c-gpu-0");
    }

    #[test]
    fn the_longest_ids_give_distinct_names_that_fit() {
        let name = ClusterName::new("p", "l", &"c".repeat(63));
        let [a, b] = ["a", "b"].map(|last| name.compute_node(&("n".repeat(62) + last), 99_999));
        assert_ne!(a, b);
        for hostname in [a, b, name.controller(), name.login_node(99)] {
            assert_eq!(check_label(&hostname), Ok(()));
        }
        assert_eq!(name.slurm_name().len(), 40);
    }

    #[test]
    fn wildcards_are_for_lists_only() {
        let scope = Scope::parse("projects/p/locations/-").unwrap();
        assert_eq!(scope, Scope { project: Some("p".into()), location: None });
        assert!(ClusterName::parse("projects/p/locations/-/clusters/c").is_err());
    }

    #[test]
    fn a_zone_belongs_to_whole_words_of_its_name() {
        assert!(zone_is_in("us-central1-a", "us-central1"));
        assert!(!zone_is_in("us-central12-a", "us-central1"));
    }
}
