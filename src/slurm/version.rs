//! Which release of Slurm a node has, and which releases work together.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::Slurm;
use crate::error::{Kind, Result};
use crate::words::quoted;

/// A release's year and month, such as 24 and 11.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Version(pub u32, pub u32);

/// Since the last of these, a release comes each May and each November.
const IRREGULAR: [Version; 6] = [
    Version(20, 2),
    Version(20, 11),
    Version(21, 8),
    Version(22, 5),
    Version(23, 2),
    Version(23, 11),
];

impl Version {
    /// Reads `24.11` or `24.11.5`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    pub fn is_known(self) -> bool {
        self != Self::default()
    }

    /// The later releases that read this one's state and talk to its daemons. SchedMD's upgrade guide
    /// has each release do so for the two before it, and since 24.11 for three.
    fn successors(self) -> Vec<Self> {
        let regular = (24..100).flat_map(|year| [Self(year, 5), Self(year, 11)]);
        let later = IRREGULAR.into_iter().chain(regular).filter(|it| *it > self).zip(1..=3);
        later.filter(|(it, steps)| *steps <= 2 || *it >= Self(24, 11)).map(|(it, _)| it).collect()
    }

    /// Whether a slurmctld of this release takes over the state of `older`, and works with its nodes.
    pub fn supports(self, older: Self) -> bool {
        self == older || older.successors().contains(&self)
    }

    pub fn check_upgrade_to(self, wanted: Self) -> Result<()> {
        if wanted.supports(self) {
            return Ok(());
        }
        let what = match wanted < self {
            true => format!("Slurm cannot be downgraded from {self} to {wanted}"),
            false => format!("Slurm cannot be upgraded from {self} to {wanted} in one step"),
        };
        let possible = Vec::from_iter(self.successors().iter().map(Self::to_string)).join(", ");
        Err(Kind::Precondition.because(format!(
            "{what}; the releases that would work are {self}, {possible}\n\
             hint: `muster-image` takes an image with any release"
        )))
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}

impl Slurm {
    /// The release of one of Slurm's programs. This needs no daemon and no files.
    pub async fn version(&self, program: &str) -> Result<Version> {
        let said = self
            .output([program, "-V"])
            .await
            .map_err(|error| error.within("the image has no usable Slurm"))?;
        said.split_whitespace().last().and_then(Version::parse).ok_or_else(|| {
            Kind::Precondition
                .because(format!("`{program} -V` gives no version: {}", quoted(&said)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_followed_by_two_and_from_24_11_on_by_three() {
        let successors = |text| {
            let later = Version::parse(text).unwrap().successors();
            Vec::from_iter(later.iter().map(Version::to_string)).join(" ")
        };
        assert_eq!(successors("22.05.8"), "23.02 23.11");
        assert_eq!(successors("23.02"), "23.11 24.05 24.11");
        assert_eq!(successors("24.11"), "25.05 25.11 26.05");
    }

    #[test]
    fn a_refusal_names_the_releases_that_would_work() {
        let refusal = |from: Version, to| from.check_upgrade_to(to).unwrap_err().message;
        assert!(refusal(Version(22, 5), Version(24, 11)).contains("are 22.05, 23.02, 23.11\n"));
        assert!(refusal(Version(26, 5), Version(24, 11)).contains("cannot be downgraded"));
    }
}
