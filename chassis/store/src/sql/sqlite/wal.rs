//! Truncates the write-ahead log after a deletion. Its frames otherwise keep deleted content until
//! later commits overwrite them.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use sqlx::{Executor, Row};

use crate::sql::Database;

/// The period after a deletion in which truncation is repeated. It covers the delayed deletion of
/// unreferenced chunks.
const REPEAT_PERIOD: Duration = Duration::from_mins(3);

/// The time after which one more truncation must succeed, or `None` if none is due.
pub(crate) struct TruncationSchedule(Mutex<Option<Instant>>);

/// One truncation is due at first, in case the previous process stopped after a deletion.
impl Default for TruncationSchedule {
    fn default() -> Self {
        Self(Mutex::new(Some(Instant::now())))
    }
}

impl TruncationSchedule {
    fn lock_deadline(&self) -> std::sync::MutexGuard<'_, Option<Instant>> {
        self.0.lock().expect("the lock is not poisoned")
    }
}

impl Database {
    /// Removes deleted content from the write-ahead log, now and for `REPEAT_PERIOD`.
    pub(crate) async fn erase_deleted_content(&self) {
        *self.truncation_schedule.lock_deadline() = Some(Instant::now() + REPEAT_PERIOD);
        self.truncate_wal_if_due().await;
    }

    /// A failure is logged, and leaves the truncation due.
    pub(crate) async fn truncate_wal_if_due(&self) {
        if self.is_shared() || self.truncation_schedule.lock_deadline().is_none() {
            return;
        }
        let started_at = Instant::now();
        let truncate_wal = async {
            let mut connection = self.acquire_writer().await?;
            // The checkpoint blocks every write while it waits for a reader, such as a backup.
            connection.execute("PRAGMA busy_timeout = 50").await?;
            let rows = connection
                .fetch_all("PRAGMA wal_checkpoint(TRUNCATE)")
                .await;
            connection.execute("PRAGMA busy_timeout = 5000").await?;
            let is_busy = |row: &sqlx::any::AnyRow| row.try_get::<i64, _>(0).ok() != Some(0);
            Ok(!rows?.iter().any(is_busy))
        };
        if self.run_with_timeout(truncate_wal).await == Ok(true) {
            let mut deadline = self.truncation_schedule.lock_deadline();
            deadline.take_if(|deadline| *deadline <= started_at);
        }
    }
}
