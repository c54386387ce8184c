//! The names of images, and the releases of Slurm that Muster can fetch.

use crate::words::{quoted, some_of};

/// A release of Slurm, and the suite of Debian that packages it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SlurmRelease {
    pub name: &'static str,
    pub suite: &'static str,
}

const LAYER_PREFIX: &str = "slurm-";

impl SlurmRelease {
    pub const ALL: [Self; 3] = [
        Self { name: "22.05", suite: "bookworm" },
        Self { name: "24.11", suite: "trixie" },
        Self { name: "26.05", suite: "forky" },
    ];
    pub const NEWEST: Self = Self::ALL[Self::ALL.len() - 1];

    /// Accepts `26-05` too, since some of Google's tools allow no dot in a label.
    pub fn named(given: &str) -> Result<Self, String> {
        let name = given.replace('-', ".");
        Self::ALL.into_iter().find(|release| release.name == name).ok_or_else(|| {
            format!(
                "{} is not a release that Muster can fetch; the choices are {}, and an image can \
                 bring any other",
                quoted(given),
                some_of(Self::ALL.map(|release| release.name))
            )
        })
    }

    /// The name under which the release is listed among images.
    pub fn layer_name(self) -> String {
        format!("{LAYER_PREFIX}{}", self.name)
    }

    pub fn of_layer(image: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|release| release.layer_name() == image)
    }
}

/// The rule for the name of any stored image, which is also the name of its folder.
pub fn check_image_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_allowed = |c: char| is_plain(c) || "._-".contains(c);
    if name.len() > 63 || !name.starts_with(is_plain) || !name.chars().all(is_allowed) {
        return Err(format!(
            "{} must be 1 to 63 lowercase letters and digits, with `.`, `_` or `-` after the first",
            quoted(name)
        ));
    }
    Ok(())
}

/// The rule for the name of a user's image. It keeps names free for later releases of Slurm.
pub fn check_own_image_name(name: &str) -> Result<(), String> {
    let release = name.strip_prefix(LAYER_PREFIX).and_then(|rest| rest.split_once('.'));
    if release.is_some_and(|parts| <[&str; 2]>::from(parts).iter().all(|n| n.parse::<u8>().is_ok()))
    {
        return Err(format!(
            "{} is the name of a release of Slurm, and not of an image",
            quoted(name)
        ));
    }
    check_image_name(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_release_is_answered_with_the_known_ones() {
        assert_eq!(SlurmRelease::named("26-05"), Ok(SlurmRelease::NEWEST));
        assert!(SlurmRelease::named("23.11").unwrap_err().contains("22.05, 24.11, 26.05"));
    }

    #[test]
    fn a_name_is_one_plain_folder() {
        for name in ["", ".", "..", ".draft", "a/b", "A", "a:b", "a,b", "slurm-27.11"] {
            assert!(check_own_image_name(name).is_err(), "{name}");
        }
        for name in ["rocky-9.4", "slurm-dev", "slurm-25.05-rocky", "9"] {
            assert_eq!(check_own_image_name(name), Ok(()));
        }
    }
}
