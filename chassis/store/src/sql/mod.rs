//! Connections, transactions and statements.
//!
//! SQL that differs between the databases is in a [`Dialect`](dialect::Dialect), which `sqlite` and
//! `postgres` each define. All other statements serve both.

pub(crate) mod chunks;
mod commit_statements;
mod connection;
mod data_directory;
mod database;
mod dialect;
mod expiry;
mod format;
mod log_rewrite;
mod migrations;
mod pool;
mod postgres;
mod queries;
mod range_scan;
pub(crate) mod replacements;
mod sqlite;
mod statement_span;
#[cfg(test)]
mod tests;
mod write_health;
mod write_probe;
mod write_transaction;

#[cfg(feature = "test-support")]
pub(crate) use self::pool::Transaction;
pub(crate) use self::{
    commit_statements::{CheckpointSlice, CommitStatements, StatementBatch},
    expiry::delete_expired_rows,
    format::check_oldest_reader,
    migrations::{get_current_format, migrate_tables},
    queries::{
        Head, NamespaceTables, ROWS_PER_STATEMENT, check_format_and_get_time, list_head_positions,
        query_heads,
    },
    range_scan::{RangeScan, RowTable, StoredRow},
    write_probe::run_write_probes,
    write_transaction::{CommitFuture, StoreTransaction},
};
pub use self::{
    data_directory::open_data_directory,
    database::{DEFAULT_NAMESPACE_QUOTA_MIB, Database},
    queries::ScanOrder,
};
