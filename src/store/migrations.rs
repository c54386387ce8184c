//! The schema. A released migration never changes; later ones are added after it.

use sea_orm_migration::prelude::*;
use sea_orm_migration::schema::{
    big_integer, big_integer_null, blob, blob_null, boolean, integer, text, text_null,
};

pub struct Migrator;

impl MigratorTrait for Migrator {
    fn migrations() -> Vec<Box<dyn MigrationTrait>> {
        vec![
            Box::new(Initial),
            Box::new(Reconciler),
            Box::new(Submissions),
            Box::new(History),
            Box::new(Upkeep),
        ]
    }
}

/// An older Muster would take newer records for damaged ones, or drop their fields. So a release
/// that stores anything new adds a migration, even an empty one.
pub async fn require_known(tx: &super::Tx) -> crate::error::Result<()> {
    if Migrator::get_migration_models(&**tx).await?.len() > Migrator::migrations().len() {
        return Err(crate::error::Kind::Precondition.because(
            "a newer Muster has upgraded the database\nhint: run that one, or restore a backup",
        ));
    }
    Ok(())
}

struct Initial;

impl MigrationName for Initial {
    fn name(&self) -> &str {
        "0001_initial"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Initial {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    #[rustfmt::skip]
    async fn up(&self, schema: &SchemaManager) -> Result<(), DbErr> {
        let text_null = |name| sorted_text(schema, name);
        let text = |name| text_null(name).not_null().take();
        let tables = [
            table("tokens", &["id"], [
                text("id"), blob("holder"), big_integer("create_time"), big_integer("expire_time"),
                boolean("revoked"),
            ]),
            table("errands", &["id"], [text("id"), big_integer("create_time"), blob("errand"), blob_null("answer")]),
            table("settings", &["key"], [text("key"), text("value")]),
            table("users", &["uid"], [
                big_integer("uid"), text("name"), boolean("live"), big_integer_null("delete_time"),
                blob("account"),
            ]),
            table("user_groups", &["name"], [text("name"), big_integer("gid")]),
            table("clusters", &["uid"], [
                text("uid"), text("name"), text("project"), text("location"),
                big_integer("create_time"), big_integer("update_time"), blob("spec"), blob("model"),
                blob("desired"), blob("secrets"), big_integer("lease"), text_null("operation"),
                blob_null("pending_spec"), blob_null("pending_model"), text_null("degraded"),
                boolean("unsettled"), boolean("kept"),
            ]),
            table("operations", &["name"], [
                text("name"), text("project"), text("location"), text("cluster"), text("target"),
                text("verb"), big_integer("create_time"), big_integer_null("end_time"),
                blob("progress"), blob_null("response"),
            ]),
            table("requests", &["parent", "id"], [
                text("parent"), text("id"), text("verb"), text("target"), text("operation"),
            ]),
            table("nodes", &["id"], [
                text("id"), text("cluster"), text("name"), text("role"), text("nodeset"),
                integer("slot"), text("template"), text("host"), text("phase"),
                boolean("dynamic"), boolean("retired"), text_null("ssh_endpoint"),
                big_integer("create_time"),
            ]),
            table("events", &["cluster", "id"], [
                text("cluster"), text("id"), big_integer("time"), text("actor"), text("kind"),
                text("subject"), text("reason"),
            ]),
            table("jobs", &["cluster", "id"], [
                text("cluster"), big_integer("id"), big_integer("leader"), text_null("submission"),
                big_integer("end_time"), blob("job"),
            ]),
            table("resources", &["id"], [
                text("id"), text("kind"), text("name"), text_null("live_name"), text("project"),
                big_integer("capacity_gb"), blob("backing"), boolean("mounted"),
                big_integer("create_time"), big_integer_null("purge_time"),
            ]),
            table("resource_references", &["cluster", "resource"], [text("cluster"), text("resource")]),
            table("disabled_hosts", &["name"], [text("name")]),
            table("holds", &["id"], [text("id"), text("project"), text("decision"), blob("hold")]),
            table("decisions", &["id"], [
                text("id"), text("project"), text_null("request_key"), blob("decision"),
            ]),
        ];
        for table in tables {
            schema.create_table(table).await?;
        }
        let indexes = [
            index("users", &["name"]),
            index("tokens", &["revoked"]),
            index("clusters", &["name"]).unique().take(),
            index("clusters", &["create_time", "name"]),
            index("operations", &["create_time", "name"]),
            index("operations", &["end_time"]),
            index("requests", &["operation"]),
            index("jobs", &["cluster", "leader"]),
            index("jobs", &["cluster", "submission"]),
            index("jobs", &["end_time"]),
            index("decisions", &["request_key"]).unique().take(),
            index("nodes", &["cluster", "name"]).unique().take(),
            index("resources", &["kind", "live_name"]).unique().take(),
            index("resource_references", &["resource"]),
        ];
        for index in indexes {
            schema.create_index(index).await?;
        }
        Ok(())
    }
}

/// Nodes can be `down` or `restarting`, and a cluster's state holds targets, orders and deadlines.
/// No table changes: this only keeps an older Muster out.
struct Reconciler;

impl MigrationName for Reconciler {
    fn name(&self) -> &str {
        "0002_reconciler"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Reconciler {
    async fn up(&self, _: &SchemaManager) -> Result<(), DbErr> {
        Ok(())
    }
}

/// Requests remember what they asked for, and the table of jobs also has those that have not ended.
struct Submissions;

impl MigrationName for Submissions {
    fn name(&self) -> &str {
        "0003_submissions"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Submissions {
    async fn up(&self, schema: &SchemaManager) -> Result<(), DbErr> {
        let digest = Table::alter().table("requests").add_column(text_null("digest")).take();
        schema.alter_table(digest).await?;
        let columns =
            [text("cluster"), text("key"), text("digest"), text("holder"), big_integer("time")];
        schema.create_table(table("submissions", &["cluster", "key"], columns)).await
    }
}

/// One log replaces each cluster's events. Specs, deleted clusters, health and usage are kept.
struct History;

impl MigrationName for History {
    fn name(&self) -> &str {
        "0004_history"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for History {
    #[rustfmt::skip]
    async fn up(&self, schema: &SchemaManager) -> Result<(), DbErr> {
        let text = |name| sorted_text(schema, name).not_null().take();
        let tables = [
            table("event_log", &["number"], [
                big_integer("number"), big_integer("time"), text("project"), text("cluster"),
                text("actor"), text("kind"), text("subject"), text("reason"),
            ]),
            table("revisions", &["cluster", "number"], [
                text("cluster"), big_integer("number"), big_integer("create_time"), text("author"),
                text("verb"), text("operation"), blob("spec"), blob("model"),
            ]),
            table("deleted_clusters", &["volume"], [
                text("volume"), text("uid"), text("name"), big_integer("create_time"),
                big_integer("delete_time"), text("deleter"), blob("spec"), blob("model"),
                blob("desired"), blob("secrets"), blob("storage"),
            ]),
            table("observations", &["cluster"], [text("cluster"), blob("observation")]),
            table("usage_spans", &["id"], [
                text("id"), text("cluster"), text("owner"), boolean("is_private"), big_integer("cpus"),
                big_integer("gpus"), big_integer("start_time"), big_integer("end_time"), boolean("is_running"),
            ]),
        ];
        for table in tables {
            schema.create_table(table).await?;
        }
        let indexes = [
            index("event_log", &["project", "number"]),
            index("event_log", &["cluster", "number"]),
            index("event_log", &["kind", "number"]),
            index("deleted_clusters", &["name"]),
            index("usage_spans", &["end_time"]),
        ];
        for index in indexes {
            schema.create_index(index).await?;
        }
        for column in ["caller", "purpose", "api_version"] {
            schema.alter_table(Table::alter().table("operations").add_column(text_null(column)).take()).await?;
        }
        import_ordered_drains(schema.get_connection()).await?;
        let (key, now) = (super::events::IMPORT_TIME, crate::clock::now());
        let imports = [
            "insert into event_log select row_number() over (order by events.id), events.time, project, name, \
             actor, kind, subject, reason from events join clusters on clusters.uid = events.cluster",
            &format!("insert into settings select '{key}', '{now}' from event_log where number = 1"),
            "drop table events",
            "insert into revisions select name, 1, update_time, '', \
             case when update_time = create_time then 'create' else 'update' end, '', spec, model \
             from clusters where kept",
        ];
        for statement in imports {
            schema.get_connection().execute_unprepared(statement).await?;
        }
        Ok(())
    }
}

/// Only its events say which of a cluster's drains were ordered through Muster, and so are not drift.
async fn import_ordered_drains(db: &impl ConnectionTrait) -> Result<(), DbErr> {
    let select = "select uid, desired, subject, reason from events \
                  join clusters on clusters.uid = events.cluster where kind = 'drain_node' order by events.id";
    let select = sea_orm::Statement::from_string(db.get_database_backend(), select);
    let mut states = std::collections::BTreeMap::new();
    for row in db.query_all_raw(select).await? {
        let (uid, desired, node, reason): (String, Vec<u8>, String, String) =
            row.try_get_many_by_index()?;
        // A damaged state must not keep the other clusters from opening.
        if let Ok(state @ serde_json::Value::Object(_)) = serde_json::from_slice(&desired) {
            states.entry(uid).or_insert(state)["ordered_drains"][node] = reason.into();
        }
    }
    for (uid, state) in states {
        let mut update = Query::update();
        update.table("clusters").value("desired", state.to_string().into_bytes());
        db.execute(update.and_where(Expr::col("uid").eq(uid))).await?;
    }
    Ok(())
}

/// Hosts and devices can be fenced, and hosts have maintenance windows.
struct Upkeep;

impl MigrationName for Upkeep {
    fn name(&self) -> &str {
        "0005_upkeep"
    }
}

#[async_trait::async_trait]
impl MigrationTrait for Upkeep {
    async fn up(&self, schema: &SchemaManager) -> Result<(), DbErr> {
        let text = |name| sorted_text(schema, name).not_null().take();
        let fence = [
            text("host"),
            text("device"),
            text("reason"),
            text("actor"),
            big_integer("create_time"),
        ];
        schema.create_table(table("fences", &["host", "device"], fence)).await?;
        schema
            .create_table(table("maintenance_windows", &["id"], [text("id"), blob("details")]))
            .await
    }
}

/// A column whose text sorts by its bytes, as Rust sorts it, whatever the database's locale.
fn sorted_text(schema: &SchemaManager, name: &'static str) -> ColumnDef {
    let is_postgres = schema.get_database_backend() == sea_orm::DbBackend::Postgres;
    ColumnDef::new(name).custom(if is_postgres { r#"text collate "C""# } else { "text" }).take()
}

fn table(
    name: &'static str,
    key: &[&'static str],
    columns: impl IntoIterator<Item = ColumnDef>,
) -> TableCreateStatement {
    let mut table = Table::create();
    for column in columns {
        table.col(column);
    }
    table.table(name).primary_key(&mut over(key)).take()
}

fn index(table: &'static str, columns: &[&'static str]) -> IndexCreateStatement {
    over(columns).name(format!("{table}_by_{}", columns.join("_"))).table(table).take()
}

fn over(columns: &[&'static str]) -> IndexCreateStatement {
    let mut index = Index::create();
    for column in columns {
        index.col(*column);
    }
    index
}

#[cfg(test)]
mod tests {
    use sea_orm::{DbBackend, Statement};

    use super::*;

    /// Users' databases have this, so a change of schema is a later migration.
    #[tokio::test]
    async fn the_first_migration_never_changes() {
        let db = sea_orm::Database::connect("sqlite::memory:").await.unwrap();
        Migrator::up(&db, Some(1)).await.unwrap();
        let query = "select sql from sqlite_schema where sql is not null order by name";
        let rows =
            db.query_all_raw(Statement::from_string(DbBackend::Sqlite, query)).await.unwrap();
        let lines =
            rows.iter().map(|row| row.try_get_by_index::<String>(0).unwrap().replace('"', ""));
        insta::assert_snapshot!(Vec::from_iter(lines).join("\n"));
    }
}
