//! Opens connections to one SQLite file.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{AnyConnection, ConnectOptions, Connection, Executor, any::AnyConnectOptions};

/// Frequently read rows are already in memory, so SQLite's page cache can be small.
/// `secure_delete` overwrites deleted content, which would otherwise stay in free pages.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; \
    PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -512; \
    PRAGMA secure_delete = ON";

pub(crate) struct Connector {
    options: AnyConnectOptions,
}

impl Connector {
    /// Creates a connector for the file at `path`, which must be absolute.
    pub fn new(path: &Path) -> sqlx::Result<Self> {
        let name = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        let options: AnyConnectOptions = format!("sqlite:{name}?mode=rwc").parse()?;
        let options = options.disable_statement_logging();
        Ok(Self { options })
    }

    /// Fails on a corrupt file, before [`connect`](Self::connect) can write its settings to it.
    pub async fn check_file(&self) -> anyhow::Result<()> {
        let mut driver = AnyConnection::connect_with(&self.options).await?;
        driver.execute("SELECT count(*) FROM sqlite_schema").await?;
        Ok(driver.close().await?)
    }

    pub async fn connect(&self) -> sqlx::Result<AnyConnection> {
        let mut driver = AnyConnection::connect_with(&self.options).await?;
        driver.execute(SETTINGS).await?;
        Ok(driver)
    }
}
