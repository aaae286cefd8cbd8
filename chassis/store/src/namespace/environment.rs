//! The resources that all namespaces of one store share.

use std::sync::atomic::AtomicBool;

use copse_runtime::Shutdown;

use crate::sql::Database;

pub(crate) struct Environment {
    pub database: Database,
    pub shutdown: Shutdown,
    /// Whether a write has failed. A writer sets it to trigger a write probe, which clears it.
    pub has_failed_write: AtomicBool,
}

impl Environment {
    pub fn new(database: Database, shutdown: Shutdown) -> Self {
        Self {
            database,
            shutdown,
            has_failed_write: AtomicBool::new(false),
        }
    }
}
