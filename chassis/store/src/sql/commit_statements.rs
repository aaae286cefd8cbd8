//! The statements of one commit, combined to minimize round trips.

use anyhow::{Result, anyhow};
use bytes::Bytes;
use copse_core::{
    Namespace, Timestamp,
    state::{Key, driver::ArchiveRow},
};
use sqlx::{Any, Arguments, AssertSqlSafe, any::AnyArguments};

use super::{
    chunks::{ChunkedValues, Owner},
    pool::{PooledConnection, Transaction},
    queries::{Head, format_placeholders, format_row_path},
};
use crate::log_entry::LogEntry;

/// The encoded writes of one commit.
pub(crate) struct CommitStatements {
    /// The large values that are stored in chunks. The statements hold only references to them.
    pub chunked_values: ChunkedValues,
    pub deleted_archive_keys: Vec<Key>,
    pub checkpoint: Option<CheckpointSlice>,
    /// The oldest log segment to keep, if the commit completes a checkpoint.
    pub oldest_segment: Option<u64>,
    /// The archive rows that do not fit in `final_statements`.
    pub archive_chunks: Vec<StatementBatch>,
    /// The head, the log entry and the remaining archive rows.
    pub final_statements: StatementBatch,
}

/// The rows that one commit writes to or deletes from the state table.
pub(crate) struct CheckpointSlice {
    pub puts: Vec<(Key, Bytes)>,
    pub deletes: Vec<Key>,
    /// The first unsaved key that is left for a later commit. `None` completes the checkpoint.
    pub end: Option<Key>,
}

/// Statements that run as one query, with consecutively numbered placeholders.
#[derive(Default)]
pub(crate) struct StatementBatch {
    statements: Vec<String>,
    arguments: AnyArguments,
}

impl StatementBatch {
    /// Creates the statements that update the head and append `entry` to the log in `segment`.
    pub fn from_log_entry(
        table_prefix: &str,
        namespace: &Namespace,
        (head, due_at): (Head, Option<Timestamp>),
        (entry, segment): (&LogEntry, u64),
        chunked_values: &mut ChunkedValues,
    ) -> Result<Self> {
        let statements = vec![
            format!(
                "INSERT INTO {table_prefix}_heads (namespace, revision, last_commit_id, checkpoint, segment, due_at) \
                 VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (namespace) DO UPDATE \
                 SET revision = $2, last_commit_id = $3, checkpoint = $4, segment = $5, due_at = $6"
            ),
            format!(
                "INSERT INTO {table_prefix}_log (namespace, revision, segment, size, entry) \
                 VALUES ($1, $2, $7, $8, $9)"
            ),
        ];
        let (compressed_entry, size) = entry.compress();
        let compressed_entry =
            chunked_values.add_value(compressed_entry.into(), || Owner::LogEntry {
                namespace: namespace.to_string(),
                revision: entry.revision,
            });
        let arguments = AnyArguments::default();
        (Self {
            statements,
            arguments,
        })
        .bind(namespace.to_string())?
        .bind(head.position.revision as i64)?
        .bind(head.position.commit_id)?
        .bind(head.checkpoint_revision as i64)?
        .bind(head.segment_index as i64)?
        .bind(due_at.map(Timestamp::as_millis))?
        .bind(segment as i64)?
        .bind(size as i64)?
        .bind(Vec::from(compressed_entry))
    }

    pub fn with_archive_rows(
        mut self,
        table_prefix: &str,
        namespace: &Namespace,
        rows: &[(Key, ArchiveRow)],
        chunked_values: &mut ChunkedValues,
    ) -> Result<Self> {
        if !rows.is_empty() {
            let values = format_placeholders(self.arguments.len(), rows.len(), 3);
            self.statements.push(format!(
                "INSERT INTO {table_prefix}_archive (row_path, expires_at, body) VALUES {values} \
                 ON CONFLICT (row_path) \
                 DO UPDATE SET expires_at = excluded.expires_at, body = excluded.body"
            ));
        }
        rows.iter().try_fold(self, |batch, (key, row)| {
            batch
                .bind(format_row_path(namespace, key.as_str()))?
                .bind(row.expires_at.map(Timestamp::as_millis))?
                .bind(chunked_values.add_row(namespace, key, &row.body).to_vec())
        })
    }

    fn bind(mut self, value: impl sqlx::Encode<'static, Any> + sqlx::Type<Any>) -> Result<Self> {
        self.arguments.add(value).map_err(|cause| anyhow!(cause))?;
        Ok(self)
    }

    pub(super) async fn execute(self, transaction: &mut Transaction) -> Result<()> {
        let sql = AssertSqlSafe((transaction.get_dialect().combine_writes)(&self.statements));
        sqlx::query_with(sql, self.arguments)
            .execute(&mut **transaction)
            .await?;
        Ok(())
    }

    /// Begins, writes and commits in one query, on a database that is not shared.
    pub(super) async fn execute_and_commit(self, connection: PooledConnection) -> Result<()> {
        let dialect = connection.get_dialect();
        let writes = (dialect.combine_writes)(&self.statements);
        let sql = AssertSqlSafe(format!("{}; {writes}; COMMIT", dialect.begin_write));
        let mut guard = RollbackGuard(connection, true);
        sqlx::query_with(sql, self.arguments)
            .execute(&mut *guard.0)
            .await?;
        guard.1 = false;
        Ok(())
    }
}

/// Closes the connection on drop if the `bool` field is true, because the connection may be in a
/// transaction that the pool does not track.
struct RollbackGuard(PooledConnection, bool);

impl Drop for RollbackGuard {
    fn drop(&mut self) {
        if self.1 {
            // Closing rolls back.
            self.0.close_on_drop();
        }
    }
}
