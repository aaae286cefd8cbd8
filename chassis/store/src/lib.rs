//! The store driver: runs one pure [`StateMachine`](copse_core::state::StateMachine) per namespace,
//! on SQLite or PostgreSQL.
//!
//! ```text
//!  write ──▶ writer ──▶ batch: lock head ▸ catch up ▸ apply ▸ log
//!                                                              │
//!              ┌── pending commit: commit ▸ publish ▸ respond ◀┘
//!              ▼
//!  read ───▶ Snapshot ──▶ watchers, effects
//! ```
//!
//! The database is the source of truth, and replicas coordinate only through it.
//!
//! There are four layers, and each imports only those after it:
//!
//! - `store`: the public [`Store`] and its background tasks.
//! - `admin`: backups, restores and deletions of whole namespaces.
//! - `namespace`: one loaded namespace, with its writer, cache, waiters and watches.
//! - `sql`: connections, transactions and statements, with one module per dialect.

mod admin;
mod call;
mod clock;
mod error;
pub mod idempotency;
mod log_entry;
mod namespace;
mod panics;
mod random;
mod sql;
mod store;
#[cfg(feature = "test-support")]
pub mod testing;

pub use self::{
    admin::{MAX_BLOCK_BYTES, NamespaceAdmin, NamespaceLocks, Replacement, ReplacementMode},
    call::{AuditDescriber, Call},
    namespace::{Snapshot, WatchUpdate},
    sql::{DEFAULT_NAMESPACE_QUOTA_MIB, Database, ScanOrder, open_data_directory},
    store::Store,
};
