//! Rows that clients ask for again and again, kept until the next commit.

use std::collections::HashMap;
use std::sync::Mutex;

use super::{Store, clusters, nodes, operations};
use crate::cluster::ClusterName;
use crate::error::Result;
use crate::pb::director::Cluster;
use crate::pb::longrunning::Operation;

const MOST_OF_A_KIND: usize = 256;

#[derive(Default)]
pub(super) struct Memo(Mutex<Rows>);

#[derive(Default)]
struct Rows {
    /// Rises as a commit begins and as it ends, so it is odd meanwhile.
    version: u64,
    clusters: HashMap<String, clusters::Model>,
    nodes: HashMap<String, Vec<nodes::Model>>,
    presented: HashMap<String, Cluster>,
    operations: HashMap<String, Operation>,
}

impl Memo {
    pub(super) async fn forget_around<T>(&self, commit: impl Future<Output = T>) -> T {
        self.forget();
        let outcome = commit.await;
        self.forget();
        outcome
    }

    fn forget(&self) {
        let mut rows = self.0.lock().unwrap();
        *rows = Rows { version: rows.version + 1, ..Rows::default() };
    }

    async fn recall<T: Clone>(
        &self,
        table: fn(&mut Rows) -> &mut HashMap<String, T>,
        key: String,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let version = {
            let mut rows = self.0.lock().unwrap();
            if let Some(known) = table(&mut rows).get(&key) {
                return Ok(known.clone());
            }
            rows.version
        };
        let fresh = read.await?;
        let mut rows = self.0.lock().unwrap();
        if rows.version == version
            && version.is_multiple_of(2)
            && table(&mut rows).len() < MOST_OF_A_KIND
        {
            table(&mut rows).insert(key, fresh.clone());
        }
        Ok(fresh)
    }
}

impl Store {
    /// A replica does not see others' commits, so it always reads.
    async fn recall<T: Clone>(
        &self,
        table: fn(&mut Rows) -> &mut HashMap<String, T>,
        key: String,
        read: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if self.replica.is_some() { read.await } else { self.memo.recall(table, key, read).await }
    }

    pub async fn cluster_named(&self, name: &ClusterName) -> Result<clusters::Model> {
        self.recall(|rows| &mut rows.clusters, name.to_string(), clusters::named(self.read(), name))
            .await
    }

    pub async fn nodes_of(&self, cluster: &str) -> Result<Vec<nodes::Model>> {
        self.recall(|rows| &mut rows.nodes, cluster.into(), nodes::of_cluster(self.read(), cluster))
            .await
    }

    pub async fn present(&self, name: &ClusterName) -> Result<Cluster> {
        let read = async {
            Box::pin(async { clusters::named(self.read(), name).await?.present(self.read()).await })
                .await
        };
        self.recall(|rows| &mut rows.presented, name.to_string(), read).await
    }

    /// `present` must depend on the row alone.
    pub async fn present_operation(
        &self,
        name: &str,
        present: fn(operations::Model) -> Operation,
    ) -> Result<Operation> {
        let read = async { Box::pin(operations::get(self.read(), name)).await.map(present) };
        self.recall(|rows| &mut rows.operations, name.into(), read).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it had to read, which it does by running `meanwhile`.
    async fn reads(memo: &Memo, meanwhile: impl Future<Output = ()>) -> bool {
        let mut has_read = false;
        let read = async {
            meanwhile.await;
            has_read = true;
            Ok(Vec::new())
        };
        memo.recall(|rows| &mut rows.nodes, "c".into(), read).await.unwrap();
        has_read
    }

    #[tokio::test]
    async fn nothing_is_kept_that_a_commit_may_have_changed() {
        let memo = Memo::default();
        let twice = async || [reads(&memo, async {}).await, reads(&memo, async {}).await];
        assert_eq!(twice().await, [true, false]);
        assert_eq!(memo.forget_around(twice()).await, [true, true]);
        assert!(reads(&memo, memo.forget_around(async {})).await);
        assert_eq!(twice().await, [true, false]);
    }
}
