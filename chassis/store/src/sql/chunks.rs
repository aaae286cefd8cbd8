//! Stores large values in chunks, on a database that has one write connection.
//!
//! Writing a 16 MB value in its commit would hold that connection, and block every namespace's
//! writes, for hundreds of milliseconds. The chunks are written first, each in its own transaction,
//! and the commit stores only a reference to them. Unreferenced chunks are deleted later.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use copse_core::{Namespace, Timestamp, state::Key};
use sqlx::AssertSqlSafe;

use super::{connection::Connection, database::Database, dialect::Dialect};
use crate::random::generate_random_u64;

/// The size of a chunk. A value of at most this size is stored inline in its row.
pub const CHUNK_BYTES: usize = 512 << 10;
/// The first byte of a chunk reference, which a random `u64` follows. MessagePack never uses this
/// byte, and an LZ4 block that starts with it has at least 13 bytes, so no row body or log entry
/// equals a reference.
pub(crate) const REFERENCE_TAG: u8 = 0xc1;
pub(super) const REFERENCE_BYTES: usize = 9;
/// The minimum age of a deleted chunk. The commit of a newer chunk may still be in progress.
const MIN_DELETION_AGE: Duration = Duration::from_mins(1);

/// The row that holds a chunk reference.
pub(crate) enum Owner {
    /// A row of the state table or the archive, by its path.
    Row(String),
    LogEntry {
        namespace: String,
        revision: u64,
    },
}

struct ChunkedValue {
    reference: Bytes,
    owner: Owner,
    value: Bytes,
}

/// The large values of one commit.
pub(crate) struct ChunkedValues {
    is_enabled: bool,
    values: Vec<ChunkedValue>,
}

impl ChunkedValues {
    pub fn new(database: &Database) -> Self {
        Self {
            is_enabled: !database.is_shared(),
            values: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Returns the bytes to store in the owner's row: `value`, or a chunk reference if `value`
    /// exceeds `CHUNK_BYTES`.
    pub fn add_value(&mut self, value: Bytes, get_owner: impl FnOnce() -> Owner) -> Bytes {
        if !self.is_enabled || value.len() <= CHUNK_BYTES {
            return value;
        }
        let id = generate_random_u64().to_be_bytes();
        let reference = Bytes::from([&[REFERENCE_TAG][..], &id].concat());
        self.values.push(ChunkedValue {
            reference: reference.clone(),
            owner: get_owner(),
            value,
        });
        reference
    }

    /// [`add_value`](Self::add_value) for the `body` of a resident or archive row.
    pub fn add_row(&mut self, namespace: &Namespace, key: &Key, body: &Bytes) -> Bytes {
        self.add_value(body.clone(), || Owner::Row(format!("{namespace}/{key}")))
    }

    /// Commits each chunk, and releases the write connection between them.
    pub async fn write_chunks(
        &self,
        database: &Database,
        table_prefix: &str,
    ) -> copse_core::Result<()> {
        let created_at = database.clock.now().as_millis();
        for ChunkedValue {
            reference,
            owner,
            value,
        } in &self.values
        {
            let (owner_name, owner_revision) = match owner {
                Owner::Row(path) => (path, 0),
                Owner::LogEntry {
                    namespace,
                    revision,
                } => (namespace, *revision as i64),
            };
            for (chunk_index, chunk) in (0_i64..).zip(value.chunks(CHUNK_BYTES)) {
                let sql =
                    format!("INSERT INTO {table_prefix}_chunks VALUES ($1, $2, $3, $4, $5, $6)");
                let insert_query = sqlx::query(AssertSqlSafe(sql))
                    .bind(reference.to_vec())
                    .bind(chunk_index)
                    .bind(owner_name.clone())
                    .bind(owner_revision)
                    .bind(created_at)
                    .bind(chunk.to_vec());
                let execute_future = async {
                    Ok(insert_query
                        .execute(&mut *database.acquire_writer().await?)
                        .await?)
                };
                database.run_with_timeout(execute_future).await?;
            }
        }
        Ok(())
    }

    /// Fails if any chunk has been deleted, which is possible after a process suspension or a clock
    /// jump. The commit calls it in the `transaction` that stores the references.
    pub async fn verify_chunks(
        &self,
        transaction: &mut Connection,
        table_prefix: &str,
    ) -> Result<()> {
        for ChunkedValue {
            reference, value, ..
        } in &self.values
        {
            let sql = format!("SELECT count(*) FROM {table_prefix}_chunks WHERE reference = $1");
            let select_query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(reference.to_vec());
            let chunk_count: i64 = select_query.fetch_one(&mut *transaction).await?;
            let expected_count = value.len().div_ceil(CHUNK_BYTES) as i64;
            ensure!(
                chunk_count == expected_count,
                "a value had {chunk_count} chunks at its commit, expected {expected_count}"
            );
        }
        Ok(())
    }
}

/// Returns the SQL expression for the whole value of `column`, which may hold a reference.
pub(super) fn build_value_expression(
    dialect: &Dialect,
    table_prefix: &str,
    column: &str,
) -> String {
    if dialect.coordination.is_some() {
        return column.to_owned();
    }
    // SQLite keeps a subquery's order for `group_concat`.
    format!(
        "CASE WHEN length({column}) = {REFERENCE_BYTES} THEN coalesce((\
           SELECT CAST(group_concat(chunk, '') AS BLOB) FROM \
           (SELECT chunk FROM {table_prefix}_chunks WHERE reference = {column} ORDER BY chunk_index)\
         ), {column}) ELSE {column} END"
    )
}

/// Deletes the chunks that no row refers to as of `now`, each in its own transaction.
pub(crate) async fn delete_unreferenced_chunks(
    database: &Database,
    table_prefix: &str,
    now: Timestamp,
) -> copse_core::Result<()> {
    if database.is_shared() {
        return Ok(());
    }
    let unreferenced_condition = format!(
        "created_at <= $1 \
         AND NOT EXISTS (SELECT 1 FROM {table_prefix}_state WHERE row_path = owner_name AND body = reference) \
         AND NOT EXISTS (SELECT 1 FROM {table_prefix}_archive WHERE row_path = owner_name AND body = reference) \
         AND NOT EXISTS (SELECT 1 FROM {table_prefix}_log \
           WHERE namespace = owner_name AND revision = owner_revision AND entry = reference)"
    );
    let created_before = (now - MIN_DELETION_AGE).as_millis();
    let sql = format!("SELECT rowid FROM {table_prefix}_chunks WHERE {unreferenced_condition}");
    let select_query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(created_before);
    let fetch_future = async {
        Ok(select_query
            .fetch_all(&mut *database.acquire_reader().await?)
            .await?)
    };
    let row_ids: Vec<i64> = database.run_with_timeout(fetch_future).await?;
    for row_id in row_ids {
        // A commit may have stored the reference since the query above.
        let sql = format!(
            "DELETE FROM {table_prefix}_chunks WHERE rowid = $2 AND {unreferenced_condition}"
        );
        let delete_query = sqlx::query(AssertSqlSafe(sql))
            .bind(created_before)
            .bind(row_id);
        let execute_future = async {
            Ok(delete_query
                .execute(&mut *database.acquire_writer().await?)
                .await?)
        };
        database.run_with_timeout(execute_future).await?;
    }
    Ok(())
}
