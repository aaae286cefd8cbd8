//! The `tracing` span of one SQL query, in OpenTelemetry's database conventions. It records the
//! operation and the table, never parameters or rows.

use tracing::{Span, field::Empty};

use super::dialect::Dialect;

const TARGET: &str = "copse_store::sql";
const TABLE_SUFFIXES: [&str; 4] = ["_heads", "_log", "_state", "_archive"];

/// Returns a child of the current span, or a disabled span if there is no current span, as in a
/// background poll.
pub(super) fn create_statement_span(dialect: &Dialect, sql: &str) -> Span {
    if Span::current().is_disabled() {
        return Span::none();
    }
    tracing::debug_span!(
        target: TARGET,
        "sql",
        otel.name = format_span_name(sql),
        otel.kind = "client",
        otel.status_code = Empty,
        db.system.name = dialect.system_name,
        db.operation.name = get_operation_name(sql),
        db.collection.name = find_table_name(sql),
    )
}

/// Marks the query of `span` as failed.
pub(super) fn record_failure(span: &Span) {
    span.record("otel.status_code", "error");
}

fn format_span_name(sql: &str) -> String {
    let operation = get_operation_name(sql);
    match find_table_name(sql) {
        Some(table) => format!("{operation} {table}"),
        None => operation.to_owned(),
    }
}

/// Returns the first keyword of `sql`, or `BATCH` if `sql` has several inserts.
fn get_operation_name(sql: &str) -> &str {
    if sql.matches("INSERT INTO").count() > 1 {
        return "BATCH";
    }
    sql.split([' ', ';']).next().unwrap_or_default()
}

/// The state machine's table in `sql`, if there is exactly one.
fn find_table_name(sql: &str) -> Option<&str> {
    let is_table = |word: &&str| TABLE_SUFFIXES.iter().any(|suffix| word.ends_with(suffix));
    let mut tables = sql.split(' ').filter(is_table);
    let first_table = tables.next()?;
    tables
        .all(|table| table == first_table)
        .then_some(first_table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn span_name_has_the_operation_and_the_table() {
        for (sql, expected) in [
            ("COMMIT", "COMMIT"),
            (
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL a = 1",
                "BEGIN",
            ),
            (
                "SELECT body FROM tree_archive WHERE row_path IN ($1)",
                "SELECT tree_archive",
            ),
            (
                "BEGIN; INSERT INTO tree_heads (a); INSERT INTO tree_log (b)",
                "BATCH",
            ),
        ] {
            assert_eq!(format_span_name(sql), expected);
        }
    }
}
