//! Debian's packages: finding a mirror, checking its signature, and downloading from it.

mod bootstrap;
mod contents;
mod index;
mod mirrors;
mod signature;
mod suite;

pub use bootstrap::{bootstrap, check_package_name};
pub use contents::{Package, for_each_entry};
pub use mirrors::parse_mirror;
pub use suite::Suite;
