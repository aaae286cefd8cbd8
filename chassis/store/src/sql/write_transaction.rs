//! The transaction of one batch or one catch-up, and the computations that run while it is open.

use std::time::Duration;

use bytes::Bytes;
use copse_core::{Namespace, Result, Timestamp, state::Key};
use copse_runtime::run_blocking;
use futures_util::future::BoxFuture;
use sqlx::Executor;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::{
    commit_statements::CommitStatements, database::Database, dialect::Coordination,
    pool::Transaction, queries::NamespaceTables,
};
use crate::{clock::get_system_time, error, log_entry::LogPosition};

/// The interval between keepalive queries. It must be well below
/// `idle_in_transaction_session_timeout`.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// The duration above which an inline computation counts as having stalled the async worker thread.
const INLINE_OVERRUN_THRESHOLD: Duration = Duration::from_millis(100);
/// The duration for which a namespace runs no computation inline after one exceeds
/// `INLINE_OVERRUN_THRESHOLD`.
const INLINE_SUSPENSION: Duration = Duration::from_mins(1);

pub(crate) type CommitFuture = BoxFuture<'static, anyhow::Result<()>>;

/// A transaction that begins lazily, so that a batch that changes nothing makes no SQLite query.
/// Timeouts apply to each query, but not to computations.
pub(crate) struct StoreTransaction {
    pub database: Database,
    table_prefix: &'static str,
    pub namespace: Namespace,
    transaction: Option<Transaction>,
    is_read_only: bool,
    /// Until this time, even short computations do not run on the runtime's worker thread.
    pub inline_suspended_until: Option<Instant>,
}

impl StoreTransaction {
    pub fn for_writing(
        database: Database,
        table_prefix: &'static str,
        namespace: Namespace,
    ) -> Self {
        Self {
            database,
            table_prefix,
            namespace,
            transaction: None,
            is_read_only: false,
            inline_suspended_until: None,
        }
    }

    /// Creates a transaction whose queries all read one snapshot of the database.
    pub fn for_reading(
        database: Database,
        table_prefix: &'static str,
        namespace: Namespace,
    ) -> Self {
        Self {
            is_read_only: true,
            ..Self::for_writing(database, table_prefix, namespace)
        }
    }

    async fn get_transaction(&mut self) -> anyhow::Result<&mut Transaction> {
        Ok(match &mut self.transaction {
            Some(transaction) => transaction,
            empty_slot if self.is_read_only => empty_slot.insert(self.database.begin_read().await?),
            empty_slot => empty_slot.insert(self.database.begin_write().await?),
        })
    }

    pub async fn get_tables(&mut self) -> anyhow::Result<NamespaceTables<'_>> {
        self.get_transaction().await?;
        let transaction = self
            .transaction
            .as_mut()
            .expect("`get_transaction` began a transaction");
        Ok(NamespaceTables::new(
            self.table_prefix,
            &self.namespace,
            transaction,
        ))
    }

    /// Returns a read-only transaction's connection to the pool. A write transaction keeps its
    /// lock.
    pub fn finish_reading(&mut self) {
        if self.is_read_only {
            self.transaction = None;
        }
    }

    /// Runs `work`. Unless `is_short`, this thread's other tasks first move to another thread, and
    /// a keepalive task prevents the transaction from timing out. Suspending the process stops that
    /// task too, so PostgreSQL still releases its locks.
    pub async fn run_computation<T>(
        &mut self,
        is_short: bool,
        work: impl FnOnce() -> T,
    ) -> Result<T> {
        let started_at = Instant::now();
        if is_short && self.inline_suspended_until < Some(started_at) {
            let output = work();
            if started_at.elapsed() > INLINE_OVERRUN_THRESHOLD {
                self.inline_suspended_until = Some(Instant::now() + INLINE_SUSPENSION);
            }
            return Ok(output);
        }
        let Some(transaction) = self.transaction.take_if(|_| self.database.is_shared()) else {
            return Ok(run_blocking(work));
        };
        let (stop_sender, stop_receiver) = oneshot::channel();
        let keepalive = tokio::spawn(keep_alive(transaction, stop_receiver));
        let output = run_blocking(work);
        drop(stop_sender);
        let abort_handle = keepalive.abort_handle();
        let result = self
            .database
            .run_with_timeout(async { keepalive.await? })
            .await;
        abort_handle.abort();
        self.transaction = Some(result?);
        Ok(output)
    }

    /// Excludes other replicas until the transaction ends. Returns the namespace's head (`None` on
    /// SQLite) and the current time.
    pub async fn lock_namespace(&mut self) -> Result<(Option<LogPosition>, Timestamp)> {
        let database = self.database.clone();
        let (head, now) = if let Some(coordination) = &database.dialect.coordination {
            let (head, now) = database
                .run_with_timeout(self.lock_head(coordination))
                .await?;
            (Some(head), now)
        } else {
            (None, get_system_time())
        };
        database.clock.record_contact(now);
        Ok((head, now))
    }

    async fn lock_head(
        &mut self,
        coordination: &Coordination,
    ) -> anyhow::Result<(LogPosition, Timestamp)> {
        let result = self.get_tables().await?.lock_head(coordination).await;
        if result.as_ref().is_err_and(error::is_lock_timeout) {
            // If a suspended replica holds the lock, terminate its session so that the next
            // transaction can acquire it.
            self.transaction = None;
            self.get_tables()
                .await?
                .terminate_stalled_holder(coordination)
                .await?;
        }
        result
    }

    /// Reads the archive rows at `keys` as of the latest commit, omitting missing rows.
    pub async fn fetch_archive_rows(&mut self, keys: &[Key]) -> Result<Vec<(Key, Bytes)>> {
        let (database, requested_keys) = (self.database.clone(), keys.iter().collect::<Vec<_>>());
        let query = async {
            if database.is_shared() {
                return self
                    .get_tables()
                    .await?
                    .read_archive_rows(&requested_keys)
                    .await;
            }
            // SQLite's only write connection is released after the previous batch's commit, so this
            // reads the rows that it archived. The connection is returned immediately, so that
            // other namespaces do not wait.
            let mut connection = database.acquire_writer().await?;
            let mut tables =
                NamespaceTables::new(self.table_prefix, &self.namespace, &mut connection);
            tables.read_archive_rows(&requested_keys).await
        };
        database.run_with_timeout(query).await
    }

    /// Commits the statements that have run on [`get_tables`](Self::get_tables).
    pub async fn commit(mut self) -> anyhow::Result<()> {
        if let Some(transaction) = self.transaction.take() {
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Ends the transaction with `statements`. Awaiting the returned future commits durably. No
    /// later transaction can commit before it.
    pub async fn prepare_commit(&mut self, statements: CommitStatements) -> Result<CommitFuture> {
        let database = self.database.clone();
        let (table_prefix, chunked_values) = (self.table_prefix, &statements.chunked_values);
        if !chunked_values.is_empty() {
            // The chunks need the only write connection. An open transaction has only read so far.
            self.transaction = None;
        }
        chunked_values.write_chunks(&database, table_prefix).await?;
        let write_future = async {
            if !chunked_values.is_empty() {
                chunked_values
                    .verify_chunks(self.get_transaction().await?, table_prefix)
                    .await?;
            }
            for key in &statements.deleted_archive_keys {
                self.get_tables().await?.delete_archive_subtree(key).await?;
            }
            if let Some(slice) = &statements.checkpoint {
                let mut tables = self.get_tables().await?;
                tables.put_state(&slice.puts).await?;
                tables.delete_state(&slice.deletes).await?;
            }
            if let Some(segment) = statements.oldest_segment {
                self.get_tables().await?.trim_log(segment).await?;
            }
            for chunk in statements.archive_chunks {
                chunk.execute(self.get_transaction().await?).await?;
            }
            // On PostgreSQL, `lock_namespace` has already begun a transaction.
            let commit: CommitFuture = match self.transaction.take() {
                Some(mut transaction) => Box::pin(async move {
                    statements
                        .final_statements
                        .execute(&mut transaction)
                        .await?;
                    Ok(transaction.commit().await?)
                }),
                None => Box::pin(
                    statements
                        .final_statements
                        .execute_and_commit(database.acquire_writer().await?),
                ),
            };
            Ok(commit)
        };
        database.run_with_timeout(write_future).await
    }
}

/// Runs keepalive queries on `transaction` until the sender of `stop_receiver` is dropped, and then
/// returns the transaction.
async fn keep_alive(
    mut transaction: Transaction,
    mut stop_receiver: oneshot::Receiver<()>,
) -> anyhow::Result<Transaction> {
    while timeout(KEEPALIVE_INTERVAL, &mut stop_receiver)
        .await
        .is_err()
    {
        transaction.execute("SELECT 1").await?;
    }
    Ok(transaction)
}
