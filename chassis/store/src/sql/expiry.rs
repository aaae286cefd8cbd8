//! Deletes expired archive rows and their descendants.

use std::time::Duration;

use anyhow::Result;
use copse_core::Timestamp;
use sqlx::{AssertSqlSafe, Executor};
use tokio::time::Instant;

use super::{
    connection::Connection, database::Database, dialect::Dialect,
    queries::check_format_and_get_time,
};

/// The lower bound of `row_limit`, the number of rows that one transaction deletes. A row may hold
/// megabytes, and an expired row may have a million descendants, so `row_limit` adapts to the
/// measured duration.
const MIN_ROW_LIMIT: u64 = 256;
const MAX_ROW_LIMIT: u64 = 16_384;
/// The target duration of one deletion. It is short, since on SQLite a deletion blocks every write.
const TARGET_DURATION: Duration = Duration::from_millis(10);
/// A transaction selects `row_limit / ROWS_PER_EXPIRED_ROW` expired rows.
const ROWS_PER_EXPIRED_ROW: u64 = 4;

/// Deletes the expired archive rows of `table_prefix` in short transactions, until no expired row
/// remains or a transaction fails.
pub(crate) async fn delete_expired_rows(database: &Database, table_prefix: &str) {
    let mut row_limit = MIN_ROW_LIMIT;
    loop {
        let run_transaction = async {
            let requested_at = Instant::now();
            let mut transaction = database.begin_write().await?;
            let (wait_time, started_at) = (requested_at.elapsed(), Instant::now());
            let now = database.clock.now();
            let has_deleted =
                delete_expired_chunk(&mut transaction, table_prefix, now, row_limit).await?;
            row_limit = adjust_row_limit(row_limit, started_at.elapsed(), wait_time);
            transaction.commit().await?;
            Ok(has_deleted)
        };
        if database.run_with_timeout(run_transaction).await != Ok(true) {
            return;
        }
    }
}

/// Returns the next `row_limit`, given the previous transaction's `wait_time` before it began and
/// the `duration` of its deletion. The target duration is at least `wait_time`, so that expiry
/// keeps pace with any write load.
fn adjust_row_limit(row_limit: u64, duration: Duration, wait_time: Duration) -> u64 {
    let target_duration = TARGET_DURATION.max(wait_time);
    let adjusted_limit = if duration > target_duration {
        row_limit / 2
    } else if duration < target_duration / 2 {
        row_limit * 2
    } else {
        row_limit
    };
    adjusted_limit.clamp(MIN_ROW_LIMIT, MAX_ROW_LIMIT)
}

/// Deletes about `row_limit` rows. Returns whether it deleted any.
pub(super) async fn delete_expired_chunk(
    transaction: &mut Connection,
    table_prefix: &str,
    now: Timestamp,
    row_limit: u64,
) -> Result<bool> {
    let dialect = transaction.get_dialect();
    if let Some(coordination) = &dialect.coordination {
        let lock_sql = (coordination.build_expiry_lock)(table_prefix);
        transaction.execute(AssertSqlSafe(lock_sql)).await?;
        check_format_and_get_time(transaction, table_prefix).await?;
    }
    // An expired row is deleted last, since its descendants are found only through it.
    let limit_clause = format!("LIMIT {row_limit}");
    let expired_limit = row_limit / ROWS_PER_EXPIRED_ROW;
    let mut deleted_count = 0;
    for (operator, limit_clause) in [(">", &limit_clause[..]), (">=", "")] {
        if deleted_count < row_limit {
            let sql = build_deletion(dialect, table_prefix, operator, expired_limit, limit_clause);
            let delete_query = sqlx::query(AssertSqlSafe(sql));
            let result = delete_query
                .bind(now.as_millis())
                .execute(&mut *transaction)
                .await?;
            deleted_count += result.rows_affected();
        }
    }
    Ok(deleted_count > 0)
}

fn build_deletion(
    dialect: &Dialect,
    table_prefix: &str,
    operator: &str,
    expired_limit: u64,
    limit_clause: &str,
) -> String {
    let expired_rows_sql = format!(
        "(SELECT row_path FROM {table_prefix}_archive WHERE expires_at <= $1 \
         ORDER BY expires_at LIMIT {expired_limit}) AS expired"
    );
    let descendant_condition = format!(
        "descendant.row_path {operator} expired.row_path \
         AND descendant.row_path < substr(expired.row_path, 1, length(expired.row_path) - 1) || '0'"
    );
    (dialect.build_expiry_deletion)(
        table_prefix,
        &expired_rows_sql,
        &descendant_condition,
        limit_clause,
    )
}
