//! Rows that clients ask for again and again, kept until a commit may have changed them.

use std::collections::HashMap;
use std::sync::Mutex;

use super::{Store, clusters, nodes, operations};
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::pb::director::Cluster;
use crate::pb::longrunning::Operation;

const MOST_OF_A_KIND: usize = 256;

/// Each value comes after the uid of the cluster that it is about.
type Table<T> = HashMap<String, (String, T)>;

pub(super) struct Cache {
    /// A replica does not see others' commits, so it keeps nothing.
    is_on: bool,
    rows: Mutex<Rows>,
}

#[derive(Default)]
struct Rows {
    /// Rises as a commit begins and as it ends, so it is odd meanwhile.
    version: u64,
    clusters: Table<clusters::Model>,
    nodes: Table<Vec<nodes::Model>>,
    presented: Table<(Cluster, String)>,
    operations: Table<Operation>,
}

impl Cache {
    pub(super) fn new(is_on: bool) -> Self {
        Self { is_on, rows: Mutex::default() }
    }

    /// `only` is the one cluster whose rows the commit may change, if that is known.
    pub(super) async fn forget_around<T>(
        &self,
        only: Option<&str>,
        commit: impl Future<Output = T>,
    ) -> T {
        self.forget(only);
        let outcome = commit.await;
        self.forget(only);
        outcome
    }

    fn forget(&self, only: Option<&str>) {
        fn purge<T>(table: &mut Table<T>, only: Option<&str>) {
            table.retain(|_, (cluster, _)| only.is_some_and(|changed| changed != cluster));
        }
        let Rows { version, clusters, nodes, presented, operations } =
            &mut *self.rows.lock().unwrap();
        *version += 1;
        purge(clusters, only);
        purge(nodes, only);
        purge(presented, only);
        purge(operations, only);
    }

    async fn recall<T: Clone, F: Future<Output = Result<(String, T)>>>(
        &self,
        table: fn(&mut Rows) -> &mut Table<T>,
        key: &str,
        read: impl FnOnce() -> F,
    ) -> Result<T> {
        let version = {
            let mut rows = self.rows.lock().unwrap();
            if let Some((_, known)) = table(&mut rows).get(key) {
                return Ok(known.clone());
            }
            rows.version
        };
        // A query's future is large, and every call that finds its answer here would carry it.
        let (cluster, fresh) = Box::pin(read()).await?;
        let mut rows = self.rows.lock().unwrap();
        let is_current = rows.version == version && version.is_multiple_of(2);
        if self.is_on && is_current && table(&mut rows).len() < MOST_OF_A_KIND {
            table(&mut rows).insert(key.into(), (cluster, fresh.clone()));
        }
        Ok(fresh)
    }
}

impl Store {
    pub async fn cluster_named(&self, name: &ClusterName) -> Result<clusters::Model> {
        let read =
            || async { clusters::named(self.read(), name).await.map(|row| (row.uid.clone(), row)) };
        self.cache.recall(|rows| &mut rows.clusters, &name.to_string(), read).await
    }

    pub async fn nodes_of(&self, cluster: &str) -> Result<Vec<nodes::Model>> {
        let read =
            || async { Ok((cluster.into(), nodes::of_cluster(self.read(), cluster).await?)) };
        self.cache.recall(|rows| &mut rows.nodes, cluster, read).await
    }

    /// The cluster as clients see it, with its etag.
    pub async fn present(&self, name: &ClusterName) -> Result<(Cluster, String)> {
        let read = || async {
            let row = clusters::named(self.read(), name).await?;
            row.present(self.read()).await.map(|cluster| (row.uid.clone(), (cluster, row.etag())))
        };
        self.cache.recall(|rows| &mut rows.presented, &name.to_string(), read).await
    }

    /// `present` must depend on the row alone.
    pub async fn present_operation(
        &self,
        name: &str,
        present: fn(operations::Model) -> Operation,
    ) -> Result<Operation> {
        let read = || async {
            operations::get(self.read(), name).await.map(|row| (row.cluster.clone(), present(row)))
        };
        self.cache.recall(|rows| &mut rows.operations, name, read).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it had to read cluster `c`, which it does by running `meanwhile`.
    async fn reads(cache: &Cache, meanwhile: impl Future<Output = ()>) -> bool {
        let mut has_read = false;
        let read = || async {
            meanwhile.await;
            has_read = true;
            Ok(("c".into(), Vec::new()))
        };
        cache.recall(|rows| &mut rows.nodes, "key", read).await.unwrap();
        has_read
    }

    async fn twice(cache: &Cache) -> [bool; 2] {
        [reads(cache, async {}).await, reads(cache, async {}).await]
    }

    #[tokio::test]
    async fn nothing_is_kept_that_a_commit_may_have_changed() {
        for only in [None, Some("c")] {
            let cache = Cache::new(true);
            assert_eq!(twice(&cache).await, [true, false]);
            assert_eq!(cache.forget_around(Some("other"), twice(&cache)).await, [false, false]);
            assert_eq!(cache.forget_around(only, twice(&cache)).await, [true, true]);
            assert!(reads(&cache, cache.forget_around(only, async {})).await);
            assert_eq!(twice(&cache).await, [true, false]);
        }
        assert_eq!(twice(&Cache::new(false)).await, [true, true]);
    }
}
