//! This replica's in-memory copy of one namespace: loading it, catching up, and preparing commits.
//!
//! A commit writes its resident rows only to the log. A periodic checkpoint merges the log into the
//! state table, so a row that changes many times is written there once, and a row that is created
//! and deleted between checkpoints is never written there. A large checkpoint is spread over
//! several commits.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, anyhow};
use bytes::Bytes;
use copse_core::{
    Namespace, Result, Timestamp,
    state::{
        EncodedRow, Key, StateMachine,
        driver::{ArchiveRow, Changes},
    },
};
use copse_runtime::run_blocking;
use prost::Message;
use tokio::time::Instant;

use super::{resident_rows::ResidentRows, snapshot::Snapshot};
use crate::{
    error::{self, CorruptionError},
    log_entry::{LogEntry, LogPosition, RowImage},
    sql::{
        CommitStatements, Database, Head, ROWS_PER_STATEMENT, StatementBatch, StoreTransaction,
        chunks::ChunkedValues,
    },
};

/// The maximum number of commits between checkpoints. Logging `MAX_SEGMENT_BYTES` also triggers a
/// checkpoint.
pub const MAX_SEGMENT_COMMITS: u64 = 512;
const MAX_SEGMENT_BYTES: usize = 4 << 20;
/// The number of full segments that the log retains for watchers and lagging replicas.
pub const RETAINED_SEGMENT_COUNT: u64 = 16;
/// The maximum length of `Snapshot::recent_entries`. A watcher that lags further reads the log
/// table.
const MAX_RECENT_COMMITS: usize = 32;
const MAX_CACHED_ARCHIVE_BYTES: usize = 128 << 10;
/// The maximum row count of a commit that is applied to the cache inline on the async worker
/// thread.
const MAX_INLINE_ROWS: usize = 8192;

/// The update to apply to a [`NamespaceCache`] once the next commit is durable.
pub(super) struct CacheUpdate<C> {
    pub snapshot: Arc<Snapshot<C>>,
    rows: Vec<RowImage>,
    is_checkpoint: bool,
    checkpoint_slice_end: Option<Key>,
    logged_bytes: usize,
}

/// The committed state of one namespace. Its writer owns and updates it.
#[derive(Default)]
pub(super) struct NamespaceCache<C> {
    pub snapshot: Arc<Snapshot<C>>,
    checkpoint_revision: u64,
    /// The revision at which the namespace was last deleted, or 0.
    deleted_revision: u64,
    segment_index: u64,
    pub rows: ResidentRows,
    logged_bytes: usize,
}

impl<C: StateMachine> NamespaceCache<C> {
    /// Loads the namespace, or fails with `NAMESPACE_LOCKED` during a replacement. `transaction` must
    /// see a consistent snapshot of the tables.
    pub async fn load(transaction: &mut StoreTransaction) -> Result<Self> {
        let database = transaction.database.clone();
        let query = async {
            let mut tables = transaction.get_tables().await?;
            let head = tables.read_head().await?;
            if head.position == LogPosition::default() {
                return Ok((head, (false, 0)));
            }
            Ok((head, tables.read_replacement_status().await?))
        };
        let (head, (is_locked, deleted_revision)) = database.run_with_timeout(query).await?;
        if is_locked {
            return Err(error::create_locked_error(&transaction.namespace));
        }
        Ok(Self {
            deleted_revision,
            ..Self::load_at(transaction, head).await?
        })
    }

    /// Whether the namespace has no commit since it was created or deleted.
    pub fn is_unused(&self) -> bool {
        self.snapshot.get_revision() == self.deleted_revision
    }

    /// Loads the namespace whose head in `transaction` is `head`.
    pub async fn load_at(transaction: &mut StoreTransaction, head: Head) -> Result<Self> {
        let (database, started_at) = (transaction.database.clone(), Instant::now());
        let revision = head.position.revision;
        if revision == 0 {
            return Ok(Self::default());
        }
        let mut tables = database.run_with_timeout(transaction.get_tables()).await?;
        let rows = tables.read_state(&database).await?;
        let entries = database
            .run_with_timeout(tables.read_entries(head.checkpoint_revision, revision))
            .await?;
        transaction.finish_reading();
        if entries.len() as u64 != revision - head.checkpoint_revision {
            let (state_machine_name, namespace) = (C::NAME, &transaction.namespace);
            let cause =
                anyhow!("the {state_machine_name} log of namespace {namespace} has lost entries");
            return Err(error::report_error(cause.context(CorruptionError)));
        }
        let (state_rows, log_entries) = (rows.len(), entries.len());
        let cache = transaction
            .run_computation(false, || Self::from_stored(head, rows, entries))
            .await??;
        tracing::debug!(
            core = C::NAME,
            namespace = %transaction.namespace,
            revision,
            state_rows,
            log_entries,
            duration = ?started_at.elapsed(),
            "namespace loaded"
        );
        Ok(cache)
    }

    fn from_stored(head: Head, rows: Vec<(Key, Bytes)>, entries: Vec<LogEntry>) -> Result<Self> {
        let mut rows: BTreeMap<Key, Bytes> = rows.into_iter().collect();
        let mut cache = Self {
            checkpoint_revision: head.checkpoint_revision,
            segment_index: head.segment_index,
            rows: ResidentRows::from_state_table(&rows),
            ..Self::default()
        };
        for entry in entries {
            cache.apply_update(cache.create_update(C::default(), entry, Vec::new()));
        }
        for (key, body) in cache.rows.get_unsaved_rows() {
            match body {
                Some(body) => rows.insert(key.clone(), body.clone()),
                None => rows.remove(key),
            };
        }
        let rows = rows.into_iter().map(|(key, body)| (key, Some(body)));
        let snapshot = Arc::make_mut(&mut cache.snapshot);
        snapshot.position = head.position;
        restore_rows(&mut snapshot.state, rows)?;
        Ok(cache)
    }

    /// Advances to `head` by applying log entries, or reloads if the log has no contiguous entries
    /// up to `head`. `transaction` must see a consistent snapshot of the tables.
    pub async fn catch_up(
        &mut self,
        transaction: &mut StoreTransaction,
        head: LogPosition,
    ) -> Result<()> {
        let current_position = self.snapshot.position;
        if current_position == head {
            return Ok(());
        }
        // A reload is slower in a larger namespace, so `max_commit_count` grows with the row count.
        let max_commit_count = MAX_SEGMENT_COMMITS.max(self.rows.get_saved_count() as u64);
        if head.revision <= current_position.revision + max_commit_count {
            let database = transaction.database.clone();
            let query = async {
                transaction
                    .get_tables()
                    .await?
                    .read_entries(current_position.revision, head.revision)
                    .await
            };
            let entries = database.run_with_timeout(query).await?;
            // `is_short` is false, because even a small row can be slow to restore.
            transaction
                .run_computation(false, || self.apply_entries(entries))
                .await??;
        }
        if self.snapshot.position != head {
            let loaded_cache = Self::load(transaction).await?;
            // The assignment drops the previous state, which can be slow.
            transaction
                .run_computation(false, || *self = loaded_cache)
                .await?;
        }
        tracing::debug!(
            core = C::NAME,
            namespace = %transaction.namespace,
            from_revision = current_position.revision,
            revision = self.snapshot.get_revision(),
            "caught up with the database"
        );
        Ok(())
    }

    /// Applies `entries`, stopping at the first entry that is not the successor of
    /// `snapshot.position`, or that lacks its rows.
    fn apply_entries(&mut self, entries: Vec<LogEntry>) -> Result<()> {
        for entry in entries {
            if !entry.is_successor_of(self.snapshot.position) || entry.has_redacted_rows {
                break;
            }
            let mut state = self.snapshot.state.clone();
            let rows = entry
                .rows
                .iter()
                .map(|row| (Key::from_stored(row.key.clone()), row.body.clone()));
            restore_rows(&mut state, rows)?;
            self.apply_update(self.create_update(state, entry, Vec::new()));
        }
        Ok(())
    }

    /// Encodes one commit. The cache changes only when the caller passes the returned update to
    /// [`apply_update`](Self::apply_update).
    pub fn prepare_commit(
        &self,
        namespace: &Namespace,
        state: C,
        changes: Changes,
        due_at: Option<Timestamp>,
        mut chunked_values: ChunkedValues,
    ) -> anyhow::Result<(CommitStatements, CacheUpdate<C>)> {
        let parent = self.snapshot.position;
        let revision = parent.revision + 1;
        let is_checkpoint_due = revision - self.checkpoint_revision >= MAX_SEGMENT_COMMITS
            || self.logged_bytes >= MAX_SEGMENT_BYTES
            || changes.is_checkpoint_requested;
        let mut slice = is_checkpoint_due.then(|| self.rows.plan_checkpoint(&changes.rows));
        let slice_end = slice.as_ref().and_then(|slice| slice.end.clone());
        let is_checkpoint = is_checkpoint_due && slice_end.is_none();
        if let Some(slice) = &slice {
            tracing::debug!(
                core = C::NAME,
                %namespace,
                revision,
                saved_rows = slice.puts.len(),
                deleted_rows = slice.deletes.len(),
                is_last_slice = is_checkpoint,
                "writing a checkpoint slice"
            );
        }
        let to_row_image = |(key, body): (Key, _)| RowImage {
            key: key.into_stored(),
            body,
        };
        let entry = LogEntry {
            revision,
            commit_id: crate::random::generate_random_u64() as i64,
            parent_id: parent.commit_id,
            is_checkpoint,
            rows: changes.rows.into_iter().map(to_row_image).collect(),
            events: changes.events,
            checkpoint_slice_end: slice_end.map(Key::into_stored),
            precedes_redaction: changes.is_checkpoint_requested,
            has_redacted_rows: false,
        };
        let head = Head {
            position: entry.get_position(),
            checkpoint_revision: if is_checkpoint {
                revision
            } else {
                self.checkpoint_revision
            },
            segment_index: self.segment_index + u64::from(is_checkpoint),
        };
        let mut chunks = changes.archive_rows.chunks(ROWS_PER_STATEMENT);
        let final_statements = StatementBatch::from_log_entry(
            C::NAME,
            namespace,
            (head, due_at),
            (&entry, self.segment_index),
            &mut chunked_values,
        )?
        .with_archive_rows(
            C::NAME,
            namespace,
            chunks.next_back().unwrap_or_default(),
            &mut chunked_values,
        )?;
        for (key, body) in slice.iter_mut().flat_map(|slice| &mut slice.puts) {
            *body = chunked_values.add_row(namespace, key, body);
        }
        let statements = CommitStatements {
            deleted_archive_keys: changes.deleted_archive_keys,
            checkpoint: slice,
            oldest_segment: is_checkpoint.then(|| {
                self.segment_index
                    .saturating_sub(RETAINED_SEGMENT_COUNT - 1)
            }),
            archive_chunks: chunks
                .map(|rows| {
                    StatementBatch::default().with_archive_rows(
                        C::NAME,
                        namespace,
                        rows,
                        &mut chunked_values,
                    )
                })
                .collect::<anyhow::Result<_>>()?,
            final_statements,
            chunked_values,
        };
        Ok((
            statements,
            self.create_update(state, entry, changes.archive_rows),
        ))
    }

    fn create_update(
        &self,
        state: C,
        mut entry: LogEntry,
        mut archive_rows: Vec<(Key, ArchiveRow)>,
    ) -> CacheUpdate<C> {
        let (logged_bytes, is_checkpoint) = (entry.encoded_len(), entry.is_checkpoint);
        let (position, rows) = (entry.get_position(), std::mem::take(&mut entry.rows));
        let checkpoint_slice_end = entry.checkpoint_slice_end.take().map(Key::from_stored);
        let get_size = |(key, row): &(Key, ArchiveRow)| key.as_str().len() + row.body.len();
        if archive_rows.iter().map(get_size).sum::<usize>() > MAX_CACHED_ARCHIVE_BYTES {
            archive_rows = Vec::new();
        }
        let previous_entries = &self.snapshot.recent_entries;
        let retained_count = if entry.precedes_redaction {
            0
        } else {
            MAX_RECENT_COMMITS - 1
        };
        let retained_entries =
            previous_entries.range(previous_entries.len().saturating_sub(retained_count)..);
        let snapshot = Snapshot {
            state,
            position,
            recent_entries: retained_entries.cloned().chain([Arc::new(entry)]).collect(),
            cached_archive_rows: archive_rows,
        };
        CacheUpdate {
            snapshot: Arc::new(snapshot),
            rows,
            is_checkpoint,
            checkpoint_slice_end,
            logged_bytes,
        }
    }

    pub fn apply_update(&mut self, update: CacheUpdate<C>) {
        if update.rows.len() > MAX_INLINE_ROWS {
            run_blocking(|| self.advance_to(update));
        } else {
            self.advance_to(update);
        }
    }

    fn advance_to(&mut self, update: CacheUpdate<C>) {
        self.snapshot = update.snapshot;
        self.logged_bytes += update.logged_bytes;
        if let Some(end) = &update.checkpoint_slice_end {
            self.rows.mark_saved(Some(end));
        }
        for RowImage { key, body } in update.rows {
            self.rows.set_row(Key::from_stored(key), body);
        }
        if update.is_checkpoint {
            self.rows.mark_saved(None);
            self.checkpoint_revision = self.snapshot.get_revision();
            self.segment_index += 1;
            self.logged_bytes = 0;
        }
    }
}

/// Loads `namespace` without starting its writer, so no timer fires and no effect runs.
pub(crate) async fn load_snapshot<C: StateMachine>(
    database: &Database,
    namespace: &Namespace,
) -> Result<Arc<Snapshot<C>>> {
    let mut transaction =
        StoreTransaction::for_reading(database.clone(), C::NAME, namespace.clone());
    Ok(NamespaceCache::load(&mut transaction).await?.snapshot)
}

fn restore_rows<C: StateMachine>(
    state: &mut C,
    rows: impl Iterator<Item = (Key, Option<Bytes>)>,
) -> Result<()> {
    for (key, body) in rows {
        state
            .restore_row(&key, body.as_deref().map(EncodedRow))
            .with_context(|| format!("the {} row {key} is unreadable", C::NAME))
            .map_err(|cause| error::report_error(cause.context(CorruptionError)))?;
    }
    state.finish_restore();
    Ok(())
}
