//! The queries on the `replacements` and `uploads` tables, and the head updates of a replacement.

use anyhow::{Context, Result};
use bytes::Bytes;
use copse_core::{Namespace, Timestamp};
use sqlx::{Row, any::AnyRow};

use super::{
    connection::Connection,
    queries::{NamespaceTables, Query, create_query},
};

/// The conditions on `phase` that select unfinished replacements, and finished ones.
const IS_ACTIVE: &str = "phase < 3";
const IS_FINISHED: &str = "phase >= 3";
const RECORD_COLUMNS: &str = "namespace, operation_id, phase, block_index, block_offset, request";

/// The phases of a replacement, in order. The discriminants are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The namespace rejects calls, and its rows are unchanged.
    Locked = 0,
    Deleting = 1,
    Inserting = 2,
    Done = 3,
    /// The replacement changed nothing, and its `operation_id` cannot be used again.
    Rejected = 4,
}

/// A position in the blocks of an upload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct UploadPosition {
    pub block_index: u32,
    pub block_offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Progress {
    pub phase: Phase,
    /// In `Phase::Inserting`, the start of the first row that is not inserted yet.
    pub position: UploadPosition,
}

impl From<Phase> for Progress {
    fn from(phase: Phase) -> Self {
        let position = UploadPosition::default();
        Self { phase, position }
    }
}

/// One row of the `replacements` table.
pub(crate) struct ReplacementRecord {
    pub namespace: Namespace,
    pub operation_id: String,
    pub progress: Progress,
    pub encoded_request: Vec<u8>,
}

fn decode_record(row: AnyRow) -> Result<ReplacementRecord> {
    use Phase::{Deleting, Done, Inserting, Locked, Rejected};
    let phase_number: i64 = row.try_get(2)?;
    let mut phases = [Locked, Deleting, Inserting, Done, Rejected].into_iter();
    let phase = phases.find(|phase| *phase as i64 == phase_number);
    Ok(ReplacementRecord {
        namespace: Namespace::new(row.try_get::<&str, _>(0)?),
        operation_id: row.try_get(1)?,
        progress: Progress {
            phase: phase.with_context(|| format!("unknown replacement phase {phase_number}"))?,
            position: UploadPosition {
                block_index: row.try_get::<i64, _>(3)? as u32,
                block_offset: row.try_get::<i64, _>(4)? as usize,
            },
        },
        encoded_request: row.try_get(5)?,
    })
}

/// Replacements.
impl NamespaceTables<'_> {
    /// Creates a query with the namespace bound to `$1`, and `operation_id` to `$2`.
    fn create_operation_query(&self, sql: String, operation_id: &str) -> Query {
        self.create_namespace_query(sql)
            .bind(operation_id.to_owned())
    }

    /// Runs `query`, and returns whether it changed a row.
    async fn execute_write(&mut self, query: Query) -> Result<bool> {
        Ok(query.execute(&mut *self.connection).await?.rows_affected() > 0)
    }

    pub async fn read_replacement(
        &mut self,
        operation_id: &str,
    ) -> Result<Option<ReplacementRecord>> {
        let sql = format!(
            "SELECT {RECORD_COLUMNS} FROM {}_replacements WHERE namespace = $1 AND operation_id = $2",
            self.table_prefix
        );
        let select_query = self.create_operation_query(sql, operation_id);
        let row = select_query.fetch_all(&mut *self.connection).await?.pop();
        row.map(decode_record).transpose()
    }

    /// Returns the replacement in progress, or else the last completed one.
    pub async fn read_last_replacement(&mut self) -> Result<Option<ReplacementRecord>> {
        let select_query = self.create_namespace_query(format!(
            "SELECT {RECORD_COLUMNS} FROM {}_replacements WHERE namespace = $1 AND phase <> {} \
             ORDER BY phase, updated_at DESC LIMIT 1",
            self.table_prefix,
            Phase::Rejected as i64
        ));
        let row = select_query.fetch_all(&mut *self.connection).await?.pop();
        row.map(decode_record).transpose()
    }

    /// Returns whether a replacement is in progress, and the revision of the last deletion.
    pub async fn read_replacement_status(&mut self) -> Result<(bool, u64)> {
        let table_prefix = self.table_prefix;
        let select_query = self.create_namespace_query(format!(
            "SELECT (SELECT count(*) FROM {table_prefix}_replacements WHERE namespace = $1 AND {IS_ACTIVE}), \
             deleted_revision FROM {table_prefix}_heads WHERE namespace = $1"
        ));
        match select_query.fetch_all(&mut *self.connection).await?.pop() {
            Some(row) => Ok((
                row.try_get::<i64, _>(0)? > 0,
                row.try_get::<i64, _>(1)? as u64,
            )),
            None => Ok((false, 0)),
        }
    }

    /// Returns `false` if `operation_id` already has a row.
    pub async fn insert_replacement(
        &mut self,
        operation_id: &str,
        phase: Phase,
        encoded_request: Vec<u8>,
        now: Timestamp,
    ) -> Result<bool> {
        let sql = format!(
            "INSERT INTO {}_replacements VALUES ($1, $2, $3, 0, 0, $4, $5) ON CONFLICT DO NOTHING",
            self.table_prefix
        );
        let insert_query = self
            .create_operation_query(sql, operation_id)
            .bind(phase as i64)
            .bind(now.as_millis())
            .bind(encoded_request);
        self.execute_write(insert_query).await
    }

    /// Sets the progress of `operation_id` to `new_progress`. Returns `false`, having changed
    /// nothing, unless it was `old_progress`.
    pub async fn advance_replacement(
        &mut self,
        operation_id: &str,
        (old_progress, new_progress): (Progress, Progress),
        now: Timestamp,
    ) -> Result<bool> {
        let sql = format!(
            "UPDATE {}_replacements SET updated_at = $3, phase = $7, block_index = $8, block_offset = $9 \
             WHERE namespace = $1 AND operation_id = $2 AND phase = $4 AND block_index = $5 AND block_offset = $6",
            self.table_prefix
        );
        let mut update_query = self
            .create_operation_query(sql, operation_id)
            .bind(now.as_millis());
        for Progress { phase, position } in [old_progress, new_progress] {
            update_query = update_query
                .bind(phase as i64)
                .bind(i64::from(position.block_index))
                .bind(position.block_offset as i64);
        }
        self.execute_write(update_query).await
    }
}

/// The head during a replacement.
impl NamespaceTables<'_> {
    /// Inverts the bits of the head's commit id, so that every replica's cache is stale. A second
    /// call restores the id.
    pub async fn invert_commit_id(&mut self) -> Result<()> {
        let table_prefix = self.table_prefix;
        let upsert_query = self.create_namespace_query(format!(
            "INSERT INTO {table_prefix}_heads (namespace, last_commit_id) VALUES ($1, -1) \
             ON CONFLICT (namespace) DO UPDATE SET last_commit_id = -1 - {table_prefix}_heads.last_commit_id"
        ));
        self.execute_write(upsert_query).await.map(drop)
    }

    /// Moves the head past its revision and `min_revision`, to a checkpoint that no log entry leads
    /// to. Every earlier watch cursor expires.
    pub async fn detach_head(&mut self, min_revision: u64) -> Result<()> {
        let revision = self.read_head().await?.position.revision.max(min_revision) + 1;
        let update_query = self.create_namespace_query(format!(
            "UPDATE {}_heads SET revision = $2, checkpoint = $2, last_commit_id = $3, due_at = NULL \
             WHERE namespace = $1",
            self.table_prefix
        ));
        let commit_id = crate::random::generate_random_u64() as i64;
        self.execute_write(update_query.bind(revision as i64).bind(commit_id))
            .await
            .map(drop)
    }

    /// Records that the head's next commit is a deletion of the namespace.
    pub async fn mark_deleted(&mut self) -> Result<()> {
        let update_query = self.create_namespace_query(format!(
            "UPDATE {}_heads SET deleted_revision = revision + 1 WHERE namespace = $1",
            self.table_prefix
        ));
        self.execute_write(update_query).await.map(drop)
    }
}

/// Uploads.
impl NamespaceTables<'_> {
    /// Stores a block, unless it exists. Blocks are immutable, so a verified upload stays valid.
    pub async fn insert_block(
        &mut self,
        operation_id: &str,
        block_index: u32,
        block: Vec<u8>,
        now: Timestamp,
    ) -> Result<()> {
        let sql = format!(
            "INSERT INTO {}_uploads VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            self.table_prefix
        );
        let insert_query = self
            .create_operation_query(sql, operation_id)
            .bind(i64::from(block_index))
            .bind(now.as_millis())
            .bind(block);
        self.execute_write(insert_query).await.map(drop)
    }

    pub async fn read_block(
        &mut self,
        operation_id: &str,
        block_index: u32,
    ) -> Result<Option<Bytes>> {
        let sql = format!(
            "SELECT block FROM {}_uploads WHERE namespace = $1 AND operation_id = $2 AND block_index = $3",
            self.table_prefix
        );
        let select_query = self
            .create_operation_query(sql, operation_id)
            .bind(i64::from(block_index));
        let row = select_query.fetch_all(&mut *self.connection).await?.pop();
        let block = row.map(|row| row.try_get::<Vec<u8>, _>(0)).transpose()?;
        Ok(block.map(Bytes::from))
    }

    /// Deletes a few blocks of `operation_id`. Returns `false` if it has none.
    pub async fn delete_blocks(&mut self, operation_id: &str) -> Result<bool> {
        let rows = format!(
            "{}_uploads WHERE namespace = $1 AND operation_id = $2",
            self.table_prefix
        );
        let sql = format!(
            "DELETE FROM {rows} AND block_index IN (SELECT block_index FROM {rows} ORDER BY block_index LIMIT 2)"
        );
        self.execute_write(self.create_operation_query(sql, operation_id))
            .await
    }
}

/// Returns the unfinished replacements that last made progress at or before `updated_by`.
pub(crate) async fn list_stalled_replacements(
    connection: &mut Connection,
    table_prefix: &str,
    updated_by: Timestamp,
) -> Result<Vec<ReplacementRecord>> {
    let select_query = create_query(format!(
        "SELECT {RECORD_COLUMNS} FROM {table_prefix}_replacements WHERE {IS_ACTIVE} AND updated_at <= $1"
    ));
    let rows = select_query
        .bind(updated_by.as_millis())
        .fetch_all(connection)
        .await?;
    rows.into_iter().map(decode_record).collect()
}

/// Returns the namespace and operation id of each upload, and when its newest block arrived.
pub(crate) async fn list_uploads(
    connection: &mut Connection,
    table_prefix: &str,
) -> Result<Vec<(Namespace, String, Timestamp)>> {
    let select_query = create_query(format!(
        "SELECT namespace, operation_id, max(created_at) FROM {table_prefix}_uploads \
         GROUP BY namespace, operation_id"
    ));
    let decode_upload = |row: AnyRow| {
        let namespace = Namespace::new(row.try_get::<&str, _>(0)?);
        Ok((
            namespace,
            row.try_get(1)?,
            Timestamp::from_millis(row.try_get(2)?),
        ))
    };
    let rows = select_query.fetch_all(connection).await?;
    rows.into_iter().map(decode_upload).collect()
}

/// Deletes the records of the replacements that finished before `finished_before`.
pub(crate) async fn delete_finished_replacements(
    connection: &mut Connection,
    table_prefix: &str,
    finished_before: Timestamp,
) -> Result<()> {
    let sql =
        format!("DELETE FROM {table_prefix}_replacements WHERE {IS_FINISHED} AND updated_at < $1");
    create_query(sql)
        .bind(finished_before.as_millis())
        .execute(connection)
        .await?;
    Ok(())
}

/// Returns, in order, up to `limit` namespaces from `first_name` on that have been written to.
pub(crate) async fn list_namespaces(
    connection: &mut Connection,
    table_prefix: &str,
    first_name: &str,
    limit: usize,
) -> Result<Vec<Namespace>> {
    let select_query = create_query(format!(
        "SELECT namespace FROM {table_prefix}_heads \
         WHERE namespace >= $1 AND (revision > 0 OR last_commit_id <> 0) ORDER BY namespace LIMIT $2"
    ));
    let select_query = select_query.bind(first_name.to_owned()).bind(limit as i64);
    let rows = select_query.fetch_all(connection).await?;
    let decode_name = |row: AnyRow| Ok(Namespace::new(row.try_get::<&str, _>(0)?));
    rows.into_iter().map(decode_name).collect()
}
