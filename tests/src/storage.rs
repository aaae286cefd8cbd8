//! Temporary storage for a test's servers.

use std::{ffi::OsString, thread};

use anyhow::Result;
use copse_store::testing::{create_postgres_database, drop_postgres_database};
use tempfile::TempDir;
use tokio::runtime;

/// An initially empty data directory or database. Dropping it deletes the data.
#[derive(Debug)]
pub enum Storage {
    Sqlite(TempDir),
    /// The URL of a database.
    Postgres(String),
}

impl Storage {
    pub fn create_sqlite() -> Result<Self> {
        Ok(Self::Sqlite(tempfile::tempdir()?))
    }

    /// Creates a database on the server that `COPSE_TEST_DATABASE_URL` names. Panics if the
    /// variable is unset.
    pub async fn create_postgres() -> Self {
        Self::Postgres(create_postgres_database().await)
    }

    /// Returns the flag and value that make a server use this storage.
    pub fn to_args(&self) -> [OsString; 2] {
        match self {
            Self::Sqlite(directory) => ["--data".into(), directory.path().into()],
            Self::Postgres(url) => ["--database-url".into(), url.into()],
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let Self::Postgres(url) = self else { return };
        let drop_database = || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            runtime?.block_on(drop_postgres_database(url))
        };
        // Uses a new thread, because the current one may be inside a Tokio runtime.
        if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(drop_database).join()) {
            eprintln!("cannot delete a test's database: {error:#}");
        }
    }
}
