//! The settings and SQL that differ between databases. A `table_prefix` parameter is a state
//! machine's name.

pub(crate) struct Dialect {
    /// OpenTelemetry's `db.system.name`.
    pub system_name: &'static str,
    pub writer_pool_size: u32,
    pub reader_pool_size: u32,
    /// The SQL that begins a write transaction.
    pub begin_write: &'static str,
    /// The SQL that begins a read transaction with a consistent snapshot.
    pub begin_read: &'static str,
    /// A column type for text that sorts in byte order, which key ranges rely on.
    pub text_type: &'static str,
    pub bytes_type: &'static str,
    /// A query that returns a row only if the table `copse_formats` exists.
    pub find_formats_table: &'static str,
    /// Joins writes to different tables into one query, whose placeholders they share.
    pub combine_writes: fn(statements: &[String]) -> String,
    /// Deletes the archive rows, aliased `descendant`, that satisfy `condition` for some row of the
    /// subquery `expired_rows_sql`. `limit_clause` is a `LIMIT` clause or empty.
    pub build_expiry_deletion: fn(
        table_prefix: &str,
        expired_rows_sql: &str,
        condition: &str,
        limit_clause: &str,
    ) -> String,
    /// The SQL for coordinating replicas, or `None` if one process has exclusive access to the
    /// database.
    pub coordination: Option<Coordination>,
}

/// The SQL that coordinates the replicas that share a database.
pub(crate) struct Coordination {
    /// The SQL that takes the migration lock until the transaction ends.
    pub lock_migrations: &'static str,
    /// Builds the SQL that excludes all write transactions during a migration. It has a short lock
    /// timeout.
    pub build_migration_lock: fn(table_prefix: &str) -> String,
    /// Starts an expiry transaction, and orders it before or after any migration.
    pub build_expiry_lock: fn(table_prefix: &str) -> String,
    /// Locks the head row of namespace `$1`. Selects `revision`, `last_commit_id`, `now` and
    /// `oldest_reader`.
    pub build_head_lock: fn(table_prefix: &str) -> String,
    /// Terminates the session that holds the head row of namespace `$1`, if its client has stalled.
    pub build_stalled_holder_termination: fn(table_prefix: &str) -> String,
    /// Adds `oldest_reader` and `read_only_column` to the rows of `select`. If `select` has no rows,
    /// the result has one, whose other columns are null.
    pub build_checked_select:
        fn(table_prefix: &str, select: &str, read_only_column: &str) -> String,
    /// Selects the time in milliseconds, `oldest_reader` and `read_only_column`.
    pub build_time_query: fn(table_prefix: &str, read_only_column: &str) -> String,
    /// Selects `is_read_only` for the current transaction.
    pub select_is_read_only: &'static str,
    /// An SQL condition that is true if `namespace` is in the comma-separated list `$2`.
    pub is_listed_namespace: &'static str,
}
