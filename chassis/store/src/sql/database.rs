//! The handle to one database: its connection pools, clock and health.

use std::{
    fs::File,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;
use tokio::sync::{Semaphore, SetOnce};

use super::{
    dialect::Dialect,
    pool::{ConnectionSource, Pool, PooledConnection, Transaction},
    postgres, sqlite,
    write_health::WriteHealth,
};
use crate::{clock::Clock, error};

pub const DEFAULT_NAMESPACE_QUOTA_MIB: u32 = 512;

/// The timeout of one database operation.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(30);
/// The time without a database response after which the replica is not ready. The database is
/// queried every second.
const READINESS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Database {
    pub(super) dialect: &'static Dialect,
    pub(crate) clock: Arc<Clock>,
    pub(super) write_health: Arc<WriteHealth>,
    pub(super) truncation_schedule: Arc<sqlite::wal::TruncationSchedule>,
    /// One permit for each backup that may hold a connection of `reader_pool`.
    pub(crate) backup_permits: Arc<Semaphore>,
    /// The quota of each namespace in each store that is opened on this handle.
    namespace_quota_bytes: usize,
    writer_pool: Arc<Pool>,
    /// The pool for reads. It is separate from `writer_pool`, so that a write waiting for a lock
    /// never blocks a read.
    reader_pool: Arc<Pool>,
    file_lock: Option<Arc<File>>,
    is_behind_pooler: bool,
    opened_at: Instant,
    /// The `STORE_TOO_NEW` error, set permanently once a newer release has migrated any store in
    /// this database.
    format_error: Arc<SetOnce<Error>>,
}

impl Database {
    /// Opens or creates a SQLite file, which belongs to this process until it is closed.
    pub async fn open_sqlite(path: &Path) -> anyhow::Result<Self> {
        let path = &std::path::absolute(path)?;
        let file_lock = sqlite::files::lock_and_restrict(path)?;
        sqlx::any::install_default_drivers();
        let connector = sqlite::Connector::new(path)?;
        connector
            .check_file()
            .await
            .map_err(error::add_operator_hint)
            .with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self {
            file_lock: Some(Arc::new(file_lock)),
            ..Self::new(ConnectionSource::Sqlite(Arc::new(connector)))
        })
    }

    /// Connects to PostgreSQL. `url` is a libpq connection URL, and the `PG*` variables supply
    /// missing parameters.
    pub async fn connect_postgres(url: &str) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        let connector = postgres::Connector::start(url).await?;
        Ok(Self {
            is_behind_pooler: connector.is_behind_pooler(),
            ..Self::new(ConnectionSource::Postgres(connector))
        })
    }

    fn new(source: ConnectionSource) -> Self {
        let dialect = source.get_dialect();
        Self {
            dialect,
            clock: Arc::default(),
            write_health: Arc::default(),
            truncation_schedule: Arc::default(),
            backup_permits: Arc::new(Semaphore::new(dialect.reader_pool_size as usize / 2)),
            namespace_quota_bytes: (DEFAULT_NAMESPACE_QUOTA_MIB as usize) << 20,
            writer_pool: Pool::new(source.clone(), dialect.writer_pool_size),
            reader_pool: Pool::new(source, dialect.reader_pool_size),
            file_lock: None,
            is_behind_pooler: false,
            opened_at: Instant::now(),
            format_error: Arc::default(),
        }
    }

    /// Sets the quota of each namespace, in the stores that are opened on this handle afterwards.
    pub fn set_namespace_quota(&mut self, quota_bytes: usize) {
        self.namespace_quota_bytes = quota_bytes;
    }

    pub(crate) fn get_namespace_quota(&self) -> usize {
        self.namespace_quota_bytes
    }

    pub async fn close(&self) {
        self.reader_pool.close().await;
        self.writer_pool.close().await;
        if let Some(Err(error)) = self.file_lock.as_ref().map(|file| file.unlock()) {
            tracing::warn!(%error, "cannot unlock the data file");
        }
    }

    /// Whether the database responds, accepts writes, and has a format that this release may use.
    pub fn is_serving(&self) -> bool {
        let is_responding = self.opened_at.elapsed() < READINESS_TIMEOUT
            || self.clock.has_contact_within(READINESS_TIMEOUT);
        is_responding && self.write_health.is_writable() && self.check_format().is_ok()
    }

    /// Fails with `STORE_TOO_NEW` once any query has found a newer format. It makes no query.
    pub(crate) fn check_format(&self) -> Result<()> {
        self.format_error.get().cloned().map_or(Ok(()), Err)
    }

    /// Waits until `format_error` is set, and returns it. See [`check_format`](Self::check_format).
    pub(crate) async fn wait_for_format_error(&self) -> Error {
        self.format_error.wait().await.clone()
    }

    /// Whether other processes may also write to this database.
    pub(crate) fn is_shared(&self) -> bool {
        self.dialect.coordination.is_some()
    }

    pub(crate) async fn begin_write(&self) -> sqlx::Result<Transaction> {
        self.writer_pool.begin_with(self.dialect.begin_write).await
    }

    /// Waits until no earlier write transaction is open on a database that is not shared.
    pub(crate) async fn wait_for_write_lock(&self) -> Result<()> {
        let acquire_lock = async { Ok(self.begin_write().await?.commit().await?) };
        self.run_with_timeout(acquire_lock).await
    }

    pub(super) async fn acquire_writer(&self) -> sqlx::Result<PooledConnection> {
        self.writer_pool.acquire_connection().await
    }

    /// Begins a transaction whose reads all see one snapshot.
    pub(super) async fn begin_read(&self) -> sqlx::Result<Transaction> {
        self.reader_pool.begin_with(self.dialect.begin_read).await
    }

    /// Returns a connection for queries that do not need a consistent snapshot.
    pub(crate) async fn acquire_reader(&self) -> sqlx::Result<PooledConnection> {
        if self.is_behind_pooler {
            self.begin_read().await.map(Transaction::into_connection)
        } else {
            self.reader_pool.acquire_connection().await
        }
    }

    /// Runs `work` with `OPERATION_TIMEOUT`, and converts its failure to an error that is safe to
    /// send to the client.
    pub(crate) async fn run_with_timeout<T>(
        &self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> Result<T> {
        self.check_format()?;
        let cause = match tokio::time::timeout(OPERATION_TIMEOUT, work).await {
            Ok(Ok(output)) => return Ok(output),
            Ok(Err(cause)) if !cause.is::<sqlx::Error>() => {
                let error = error::report_error(cause);
                if error.reason == ErrorReason::StoreTooNew
                    && self.format_error.set(error.clone()).is_ok()
                {
                    tracing::error!("{}", error.message);
                }
                return Err(error);
            }
            Ok(Err(cause)) => cause,
            Err(elapsed) => elapsed.into(),
        };
        Err(error::report_error(cause))
    }
}
