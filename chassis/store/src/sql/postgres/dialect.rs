//! The PostgreSQL implementation of [`Dialect`].

use crate::sql::dialect::{Coordination, Dialect};

const NOW_MILLIS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";
/// The migration's timeout for each table lock. It is short, because serving replicas queue behind
/// a waiting migration. All the waits of an attempt end within PostgreSQL's default
/// `deadlock_timeout` of 1 second, so a deadlock aborts the migration, never a backup or a commit.
const TABLE_LOCK_TIMEOUT: &str = "200ms";

pub(crate) static DIALECT: Dialect = Dialect {
    system_name: "postgresql",
    writer_pool_size: 8,
    reader_pool_size: 4,
    // The idle timeout releases the head row lock of a replica that was suspended while holding it.
    // `LOCAL` sets no session state, which a connection pooler would leak between clients. Plans
    // are cached, so a sequential scan chosen for a small table would persist as it grows.
    begin_write: "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '8s'; \
        SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL enable_seqscan = off",
    // A suspended replica would otherwise block vacuuming, and occupy a pooler's session.
    begin_read: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; \
        SET LOCAL idle_in_transaction_session_timeout = '30s'",
    text_type: "TEXT COLLATE \"C\"",
    bytes_type: "BYTEA",
    find_formats_table: "SELECT 1 WHERE to_regclass('copse_formats') IS NOT NULL",
    combine_writes,
    build_expiry_deletion,
    coordination: Some(Coordination {
        // Every release must use this key, which is "copse" in ASCII.
        lock_migrations: "SELECT 1 FROM pg_advisory_xact_lock(x'636f707365'::bigint)",
        build_migration_lock,
        build_expiry_lock,
        build_head_lock,
        build_stalled_holder_termination,
        build_checked_select,
        build_time_query,
        select_is_read_only: "SELECT current_setting('transaction_read_only')::boolean \
            AS is_read_only",
        is_listed_namespace: "namespace IN (SELECT unnest(string_to_array($2, ',')))",
    }),
};

/// Joins `statements` into one. A prepared query has only one statement, so `leading_statements`
/// become common table expressions.
fn combine_writes(statements: &[String]) -> String {
    match statements {
        [leading_statements @ .., last_statement] if !leading_statements.is_empty() => {
            let expressions: Vec<_> = leading_statements
                .iter()
                .enumerate()
                .map(|(index, sql)| format!("write{index} AS ({sql})"))
                .collect();
            format!("WITH {} {last_statement}", expressions.join(", "))
        }
        _ => statements.concat(),
    }
}

/// `LATERAL` with `OFFSET 0` makes the plan start from the expired rows. The planner would
/// otherwise compare every row of the table with each of them.
fn build_expiry_deletion(
    table_prefix: &str,
    expired_rows_sql: &str,
    condition: &str,
    limit_clause: &str,
) -> String {
    format!(
        "DELETE FROM {table_prefix}_archive WHERE ctid = ANY(ARRAY(SELECT DISTINCT found.ctid \
         FROM {expired_rows_sql}, LATERAL (SELECT ctid FROM {table_prefix}_archive AS descendant \
         WHERE {condition} {limit_clause} OFFSET 0) AS found {limit_clause}))"
    )
}

/// Returns the SQL that locks the heads table for a migration. Every write transaction locks that
/// table before it reads `oldest_reader`, so it either commits before the migration, or reads the
/// migration's `oldest_reader`.
fn build_migration_lock(table_prefix: &str) -> String {
    format!(
        "SET LOCAL lock_timeout = '{TABLE_LOCK_TIMEOUT}'; \
         LOCK TABLE {table_prefix}_heads IN EXCLUSIVE MODE"
    )
}

/// Returns the SQL that locks the heads table for an expiry. It also disables JIT, since compiling
/// the deletion would take longer than running it.
fn build_expiry_lock(table_prefix: &str) -> String {
    format!("SET LOCAL jit = off; LOCK TABLE {table_prefix}_heads IN ROW SHARE MODE")
}

/// PostgreSQL takes the statement's snapshot after its table lock, so `oldest_reader` includes any
/// migration that the statement waited for.
fn build_head_lock(table_prefix: &str) -> String {
    let oldest_reader = build_oldest_reader_column(table_prefix);
    format!(
        "SELECT revision, last_commit_id, {NOW_MILLIS} AS now, {oldest_reader} \
         FROM {table_prefix}_heads WHERE namespace = $1 FOR UPDATE"
    )
}

/// Returns the SQL that terminates a stalled holder of the head lock.
/// `idle_in_transaction_session_timeout` covers only a stall between statements, not within a
/// statement.
fn build_stalled_holder_termination(table_prefix: &str) -> String {
    format!(
        "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity \
         JOIN {table_prefix}_heads AS head ON head.xmax = backend_xid \
         WHERE head.namespace = $1 AND wait_event_type = 'Client' \
         AND state_change < clock_timestamp() - interval '5 seconds'"
    )
}

fn build_checked_select(table_prefix: &str, select_sql: &str, read_only_column: &str) -> String {
    format!(
        "SELECT found.*, oldest_reader, {read_only_column} FROM copse_formats \
         LEFT JOIN ({select_sql}) AS found ON TRUE WHERE core = '{table_prefix}'"
    )
}

fn build_time_query(table_prefix: &str, read_only_column: &str) -> String {
    let oldest_reader = build_oldest_reader_column(table_prefix);
    format!("SELECT {NOW_MILLIS}, {oldest_reader}, {read_only_column}")
}

/// Returns an SQL column named `oldest_reader`, with the value for `table_prefix`.
fn build_oldest_reader_column(table_prefix: &str) -> String {
    format!(
        "(SELECT oldest_reader FROM copse_formats WHERE core = '{table_prefix}') AS oldest_reader"
    )
}
