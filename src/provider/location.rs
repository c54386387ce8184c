//! Where the operator's storage is.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A folder, an NFS export or a storage class. The `local` provider supports only folders.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields)]
pub enum Location {
    /// A folder that has the same path and contents on every host.
    Folder(PathBuf),
    Nfs {
        server: String,
        export: PathBuf,
    },
    /// A Kubernetes storage class, or the default class if none is named.
    Class {
        storage_class: Option<String>,
    },
}

impl Location {
    /// Parses an absolute path, or an NFS export as `mount` takes it: `SERVER:/PATH`.
    pub fn parse(text: &str) -> Option<Self> {
        if Path::new(text).is_absolute() {
            return Some(Self::Folder(text.into()));
        }
        let (server, export) = text.split_once(":/")?;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.:[]".contains(c);
        (!server.is_empty() && server.chars().all(is_plain) && !export.starts_with('/'))
            .then(|| Self::Nfs { server: server.into(), export: format!("/{export}").into() })
    }

    pub fn folder(&self) -> Option<&Path> {
        if let Self::Folder(path) = self { Some(path) } else { None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(f, "{}", path.display()),
            Self::Nfs { server, export } => write!(f, "{server}:{}", export.display()),
            Self::Class { storage_class: Some(name) } => write!(f, "storage class `{name}`"),
            Self::Class { storage_class: None } => f.write_str("the default storage class"),
        }
    }
}
