//! Detects that this replica cannot write, with a transaction that belongs to no namespace.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use sqlx::{AssertSqlSafe, Executor};
use tokio::time::{Instant, sleep};

use super::{database::Database, write_health::MAX_FAILURE_DURATION};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The interval between probes while no write has failed.
const IDLE_INTERVAL: Duration = Duration::from_secs(5);
/// The size of the probe's payload. It exceeds the page size of both databases, so that the write
/// is likely to fail on a full disk.
const PAYLOAD_BYTES: usize = 32 << 10;

/// Probes the tables of `table_prefix` periodically, and within a second after `has_failed_write`
/// is set.
pub(crate) async fn run_write_probes(
    database: &Database,
    table_prefix: &'static str,
    has_failed_write: &AtomicBool,
) {
    let health = &database.write_health;
    let (mut probed_at, mut is_failing, mut is_reported) = (Instant::now(), false, false);
    loop {
        sleep(CHECK_INTERVAL).await;
        let is_suspect = has_failed_write.swap(false, Ordering::Relaxed) || is_failing;
        if !is_suspect && probed_at.elapsed() < IDLE_INTERVAL {
            continue;
        }
        probed_at = Instant::now();
        let failing_since = health.record_probe_start(table_prefix, probed_at);
        let result = database
            .run_with_timeout(run_write_probe(database, table_prefix, is_suspect))
            .await;
        is_failing = result.is_err();
        if !is_failing {
            health.record_probe_success(table_prefix);
            if std::mem::take(&mut is_reported) {
                tracing::info!("the {table_prefix} tables accept writes again");
            }
        } else if failing_since.elapsed() >= MAX_FAILURE_DURATION {
            database.clock.record_contact_loss();
            if !std::mem::replace(&mut is_reported, true) {
                tracing::error!("the {table_prefix} tables reject writes; reporting NOT_SERVING");
            }
        }
    }
}

/// Runs a write transaction that leaves no row. Without `writes_payload` it causes no disk write,
/// and detects only a read-only database, a missing privilege or a table lock.
async fn run_write_probe(
    database: &Database,
    table_prefix: &str,
    writes_payload: bool,
) -> anyhow::Result<()> {
    let mut transaction = database.begin_write().await?;
    if let Some(coordination) = &database.dialect.coordination {
        // A session stays read-only after the database's default is reset, so this check expires
        // all connections.
        let row = transaction
            .fetch_one(coordination.select_is_read_only)
            .await?;
        transaction.check_writable(&row)?;
    }
    // No namespace has the empty name.
    let update_sql = format!("UPDATE {table_prefix}_heads SET due_at = NULL WHERE namespace = ''");
    transaction.execute(AssertSqlSafe(update_sql)).await?;
    if writes_payload {
        // A random key keeps replicas from waiting for each other's probes.
        let revision = crate::random::generate_random_u64() as i64;
        let mut payload = vec![0; PAYLOAD_BYTES];
        fastrand::fill(&mut payload);
        let insert_sql = format!(
            "INSERT INTO {table_prefix}_log (namespace, revision, segment, size, entry) \
             VALUES ('', $1, 0, 0, $2)"
        );
        let insert_query = sqlx::query(AssertSqlSafe(insert_sql)).bind(revision);
        insert_query
            .bind(payload)
            .execute(&mut *transaction)
            .await?;
        let delete_sql =
            format!("DELETE FROM {table_prefix}_log WHERE namespace = '' AND revision = $1");
        let delete_query = sqlx::query(AssertSqlSafe(delete_sql)).bind(revision);
        delete_query.execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}
