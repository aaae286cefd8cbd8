//! The SQLite implementation of [`Dialect`].

use crate::sql::dialect::Dialect;

pub(crate) static DIALECT: Dialect = Dialect {
    system_name: "sqlite",
    writer_pool_size: 1,
    reader_pool_size: 4,
    begin_write: "BEGIN IMMEDIATE",
    begin_read: "BEGIN",
    text_type: "TEXT",
    bytes_type: "BLOB",
    find_formats_table: "SELECT 1 FROM sqlite_schema WHERE name = 'copse_formats'",
    combine_writes: |statements| statements.join("; "),
    build_expiry_deletion,
    // The file lock excludes other processes.
    coordination: None,
};

/// `CROSS JOIN` makes the plan start from the expired rows.
fn build_expiry_deletion(
    table_prefix: &str,
    expired_rows_sql: &str,
    condition: &str,
    limit_clause: &str,
) -> String {
    format!(
        "DELETE FROM {table_prefix}_archive WHERE rowid IN (SELECT DISTINCT descendant.rowid \
         FROM {expired_rows_sql} CROSS JOIN {table_prefix}_archive AS descendant WHERE {condition} {limit_clause})"
    )
}
