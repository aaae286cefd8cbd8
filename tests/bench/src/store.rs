//! The databases that Copse is measured on.

use std::{env, fmt};

use anyhow::Result;
use copse_tests::{Deployment, ProcessSpec, SIGNING_KEY, Storage, Topology};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Store {
    Sqlite,
    Postgres,
}

impl Store {
    pub fn list_available() -> Vec<Self> {
        if env::var_os("COPSE_TEST_DATABASE_URL").is_some() {
            return vec![Self::Sqlite, Self::Postgres];
        }
        println!("PostgreSQL is not measured: COPSE_TEST_DATABASE_URL is not set.\n");
        vec![Self::Sqlite]
    }

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Sqlite => "SQLite",
            Self::Postgres => "PostgreSQL",
        }
    }

    /// Starts `copse serve` on an empty database, with a signing key, metrics and default settings.
    pub async fn start_server(self) -> Result<Deployment> {
        self.start_server_with(|spec| spec).await
    }

    pub async fn start_server_with(
        self,
        configure: impl Fn(ProcessSpec) -> ProcessSpec,
    ) -> Result<Deployment> {
        let storage = match self {
            Self::Sqlite => Storage::create_sqlite()?,
            Self::Postgres => Storage::create_postgres().await,
        };
        Deployment::start_with(Topology::OneProcess, storage, |_, spec| {
            configure(
                spec.env("COPSE_KEY", SIGNING_KEY)
                    .args(["--metrics-listen", "127.0.0.1:0"]),
            )
        })
        .await
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Copse, {}", self.get_name())
    }
}
