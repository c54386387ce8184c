//! The state of one validation, and the checks that all parts of a spec share.

use std::collections::BTreeMap;

use super::catalog::Catalog;
use crate::cluster::ClusterName;
use crate::error::Violations;
use crate::pb::muster::SpecExtras;
use crate::words::{quoted, suggest};

/// The limit on each list of compute resources, storage resources, nodesets, partitions, mounts or
/// labels.
pub const MAX_ITEMS: usize = 256;

/// One pass over a spec. Its methods note what is wrong and carry on with what they can use.
pub(super) struct Check<'a> {
    pub(super) name: &'a ClusterName,
    pub(super) catalog: &'a Catalog,
    pub(super) extras: &'a SpecExtras,
    pub(super) violations: Violations,
    /// The first valid zone seen, which all others must equal.
    pub(super) zone: Option<String>,
}

impl Check<'_> {
    pub(super) fn required<T>(&mut self, field: &str, value: Option<T>) -> Option<T> {
        self.violations.check(field, value.ok_or_else(|| "is required".into()))
    }

    pub(super) fn within<T: TryFrom<i64> + Default>(
        &mut self,
        field: &str,
        value: i64,
        range: [i64; 2],
    ) -> T {
        let [low, high] = range;
        if !(low..=high).contains(&value) {
            self.violations.add(field, format!("must be from {low} to {high}, not {value}"));
            return T::default();
        }
        T::try_from(value).unwrap_or_default()
    }

    /// Returns the items, or records a violation and returns none if there are too many, so that a
    /// huge request is refused quickly.
    pub(super) fn at_most<I>(&mut self, field: &str, items: I) -> std::iter::Take<I::IntoIter>
    where
        I: IntoIterator<IntoIter: ExactSizeIterator>,
    {
        let items = items.into_iter();
        if items.len() > MAX_ITEMS {
            let why = format!("has {} entries; the limit is {MAX_ITEMS}", items.len());
            self.violations.add(field, why);
            return items.take(0);
        }
        items.take(MAX_ITEMS)
    }

    /// Looks up an id that another part of the spec defines.
    pub(super) fn refer<'m, T>(
        &mut self,
        field: &str,
        id: &str,
        what: &str,
        defined: &'m BTreeMap<&str, T>,
    ) -> Option<&'m T> {
        let found = defined.get(id).ok_or_else(|| match id {
            "" => "is required".into(),
            _ => format!("there is no {what} {}{}", quoted(id), suggest(id, defined.keys())),
        });
        self.violations.check(field, found)
    }
}
