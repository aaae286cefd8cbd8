//! Schema migrations. Every state machine has the same tables, prefixed with its name.

use std::time::Duration;

use anyhow::Context;
use sqlx::{AssertSqlSafe, Executor};

use super::{database::Database, format::check_oldest_reader, pool::Transaction};
use crate::error;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

struct Migration {
    /// The oldest release that can use the store after this migration.
    oldest_reader: &'static str,
    sql: &'static str,
    /// Additional statements, which run only on a database that is not shared between processes.
    unshared_sql: &'static str,
}

const CREATE_FORMATS_TABLE: &str = "CREATE TABLE IF NOT EXISTS copse_formats (
    core TEXT PRIMARY KEY, version BIGINT NOT NULL, oldest_reader TEXT NOT NULL)";

const MIGRATIONS: &[Migration] = &[
    Migration {
        oldest_reader: "0.1.0",
        sql: "
    CREATE TABLE {table_prefix}_heads (
        namespace {text} PRIMARY KEY,
        revision BIGINT NOT NULL DEFAULT 0,
        commit_id BIGINT NOT NULL DEFAULT 0,
        checkpoint BIGINT NOT NULL DEFAULT 0,
        segment BIGINT NOT NULL DEFAULT 0,
        due_at BIGINT
    );
    CREATE TABLE {table_prefix}_log (
        namespace {text} NOT NULL,
        revision BIGINT NOT NULL,
        segment BIGINT NOT NULL,
        size BIGINT NOT NULL,
        entry {bytes} NOT NULL,
        PRIMARY KEY (namespace, revision)
    );
    CREATE TABLE {table_prefix}_state (
        path {text} PRIMARY KEY,
        body {bytes} NOT NULL
    );
    CREATE TABLE {table_prefix}_archive (
        path {text} PRIMARY KEY,
        expires_at BIGINT,
        body {bytes} NOT NULL
    );
    CREATE INDEX {table_prefix}_archive_expiry ON {table_prefix}_archive (expires_at)
        WHERE expires_at IS NOT NULL;",
        unshared_sql: "",
    },
    Migration {
        // Release 0.1.0 reads `oldest_reader` only at startup. Each of its reads and commits uses a
        // column that is renamed here, so a running 0.1.0 replica fails instead of using newer
        // rows.
        oldest_reader: "0.2.0",
        sql: "
    ALTER TABLE {table_prefix}_heads RENAME COLUMN commit_id TO last_commit_id;
    ALTER TABLE {table_prefix}_state RENAME COLUMN path TO row_path;
    ALTER TABLE {table_prefix}_archive RENAME COLUMN path TO row_path;
    ALTER TABLE {table_prefix}_heads ADD COLUMN deleted_revision BIGINT NOT NULL DEFAULT 0;
    CREATE TABLE {table_prefix}_replacements (
        namespace {text} NOT NULL,
        operation_id {text} NOT NULL,
        phase BIGINT NOT NULL,
        block_index BIGINT NOT NULL,
        block_offset BIGINT NOT NULL,
        updated_at BIGINT NOT NULL,
        request {bytes} NOT NULL,
        PRIMARY KEY (namespace, operation_id)
    );
    CREATE TABLE {table_prefix}_uploads (
        namespace {text} NOT NULL,
        operation_id {text} NOT NULL,
        block_index BIGINT NOT NULL,
        created_at BIGINT NOT NULL,
        block {bytes} NOT NULL,
        PRIMARY KEY (namespace, operation_id, block_index)
    );",
        unshared_sql: "
    CREATE TABLE {table_prefix}_chunks (
        reference {bytes} NOT NULL,
        chunk_index BIGINT NOT NULL,
        owner_name {text} NOT NULL,
        owner_revision BIGINT NOT NULL,
        created_at BIGINT NOT NULL,
        chunk {bytes} NOT NULL,
        PRIMARY KEY (reference, chunk_index)
    );",
    },
];

/// Returns the format version that this release writes, and the oldest release that can read it.
pub(crate) fn get_current_format() -> (u64, &'static str) {
    let last_migration = MIGRATIONS.last().expect("there is a migration");
    (MIGRATIONS.len() as u64, last_migration.oldest_reader)
}

/// Migrates the tables of `table_prefix`, and retries while other sessions hold locks on them. A
/// store that is already up to date is only read, so it needs no privilege to create tables, and
/// takes no table lock that a backup would block.
pub(crate) async fn migrate_tables(database: &Database, table_prefix: &str) -> anyhow::Result<()> {
    let mut has_warned = false;
    loop {
        match apply_migrations(database, table_prefix).await {
            Err(cause) if error::is_lock_timeout(&cause) => {}
            outcome => return outcome,
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(
                "the migration of the {table_prefix} tables is waiting for another session, such as a \
                 backup, to release its locks"
            );
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

async fn apply_migrations(database: &Database, table_prefix: &str) -> anyhow::Result<()> {
    let mut transaction = database.begin_write().await?;
    if let Some(coordination) = &database.dialect.coordination {
        transaction.execute(coordination.lock_migrations).await?;
    }
    let version = read_version(&mut transaction, table_prefix).await;
    let version = explain_permission_error(version, || {
        "the database role needs SELECT, INSERT, UPDATE and DELETE on Copse's tables".into()
    })?;
    if version < MIGRATIONS.len() {
        let migration_result = migrate_from(&mut transaction, table_prefix, version).await;
        explain_permission_error(migration_result, || {
            format!(
                "the {table_prefix} tables need a migration from format {version} to {}, which this \
                 database role may not make; nothing was changed. Start Copse once with a role \
                 that owns the tables and may create tables",
                MIGRATIONS.len()
            )
        })?;
    }
    Ok(transaction.commit().await?)
}

/// Creates `copse_formats`, which distinguishes a new SQLite file from a truncated file.
pub(crate) async fn create_formats_table(database: &Database) -> anyhow::Result<()> {
    database
        .acquire_writer()
        .await?
        .execute(CREATE_FORMATS_TABLE)
        .await?;
    Ok(())
}

fn explain_permission_error<T>(
    outcome: anyhow::Result<T>,
    get_hint: impl FnOnce() -> String,
) -> anyhow::Result<T> {
    match outcome {
        Err(cause) if error::is_permission_denied(&cause) => Err(cause.context(get_hint())),
        outcome => outcome,
    }
}

/// Returns the number of migrations applied to the tables of `table_prefix`. Fails if this release
/// may not read their format.
async fn read_version(transaction: &mut Transaction, table_prefix: &str) -> anyhow::Result<usize> {
    let find_table_sql = transaction.get_dialect().find_formats_table;
    if transaction.fetch_all(find_table_sql).await?.is_empty() {
        return Ok(0);
    }
    let stored_format: Option<(i64, String)> =
        sqlx::query_as("SELECT version, oldest_reader FROM copse_formats WHERE core = $1")
            .bind(table_prefix)
            .fetch_optional(&mut **transaction)
            .await?;
    let (version, oldest_reader) = stored_format.unwrap_or_else(|| (0, "0".to_owned()));
    check_oldest_reader(&oldest_reader).context("nothing was changed")?;
    Ok(version as usize)
}

async fn migrate_from(
    transaction: &mut Transaction,
    table_prefix: &str,
    version: usize,
) -> anyhow::Result<()> {
    if version == 0 {
        transaction.execute(CREATE_FORMATS_TABLE).await?;
    }
    let dialect = transaction.get_dialect();
    if let Some(coordination) = &dialect.coordination
        && version > 0
    {
        let lock_sql = (coordination.build_migration_lock)(table_prefix);
        transaction.execute(AssertSqlSafe(lock_sql)).await?;
    }
    for (new_version, migration) in (1_i64..).zip(MIGRATIONS).skip(version) {
        let mut sql = migration.sql.to_owned();
        if dialect.coordination.is_none() {
            sql += migration.unshared_sql;
        }
        let sql = sql
            .replace("{table_prefix}", table_prefix)
            .replace("{text}", dialect.text_type)
            .replace("{bytes}", dialect.bytes_type);
        transaction.execute(AssertSqlSafe(sql)).await?;
        sqlx::query(
            "INSERT INTO copse_formats (core, version, oldest_reader) VALUES ($1, $2, $3) \
             ON CONFLICT (core) DO UPDATE SET version = $2, oldest_reader = $3",
        )
        .bind(table_prefix)
        .bind(new_version)
        .bind(migration.oldest_reader)
        .execute(&mut **transaction)
        .await?;
    }
    Ok(())
}
