//! Databases for tests, access to their raw rows, and manual triggers for background tasks.

use std::collections::BTreeSet;

use bytes::Bytes;
use copse_core::{
    Namespace,
    state::{EncodedRow, Key, StateMachine},
};
use sqlx::{
    AnyConnection, AssertSqlSafe, Connection, Executor, PgConnection, any::AnyConnectOptions,
};

use crate::{
    log_entry::LogEntry,
    sql::{self, Database, Transaction},
    store::Store,
};
pub use crate::{namespace::limits, sql::chunks::CHUNK_BYTES};

const ADMIN_URL_VARIABLE: &str = "COPSE_TEST_DATABASE_URL";

/// Creates an empty database on the server at `COPSE_TEST_DATABASE_URL`, and returns its URL.
/// Panics if that server is unavailable, so that a PostgreSQL test cannot pass without it.
pub async fn create_postgres_database() -> String {
    let name = format!("copse_test_{:x}", crate::random::generate_random_u64());
    let create_result = execute_as_admin(format!("CREATE DATABASE {name}")).await;
    create_result.expect("PostgreSQL is running, and the user may create databases");
    let options: AnyConnectOptions = get_admin_url().parse().expect("the admin URL is valid");
    let mut url = options.database_url;
    url.set_path(&name);
    url.into()
}

/// Drops a database that [`create_postgres_database`] created.
pub async fn drop_postgres_database(url: &str) -> anyhow::Result<()> {
    let options: AnyConnectOptions = url.parse()?;
    let name = options.database_url.path().trim_start_matches('/');
    anyhow::ensure!(
        name.starts_with("copse_test_"),
        "{name} is not a test database"
    );
    Ok(execute_as_admin(format!("DROP DATABASE {name} WITH (FORCE)")).await?)
}

/// Returns every distinct version of a resident row in `C`'s log, over all namespaces and
/// revisions.
pub async fn read_logged_rows<C: StateMachine>(
    connection: &mut AnyConnection,
) -> anyhow::Result<BTreeSet<(Key, Bytes)>> {
    let select_sql = format!("SELECT entry, size FROM {}_log", C::NAME);
    let entries: Vec<(Vec<u8>, i64)> = sqlx::query_as(AssertSqlSafe(select_sql))
        .fetch_all(connection)
        .await?;
    let mut rows = BTreeSet::new();
    for (compressed_entry, size) in entries {
        for row in LogEntry::decompress(&compressed_entry, size as usize)?.rows {
            rows.extend(row.body.map(|body| (Key::from_stored(row.key), body)));
        }
    }
    Ok(rows)
}

/// Loads one resident row into an empty `C`.
pub fn restore_row<C: StateMachine>(key: &Key, body: &[u8]) -> anyhow::Result<()> {
    C::default().restore_row(key, Some(EncodedRow(body)))
}

/// A write transaction on one of a [`Database`]'s own connections. It rolls back when dropped.
pub struct RawTransaction(Transaction);

impl RawTransaction {
    pub async fn begin(database: &Database) -> anyhow::Result<Self> {
        Ok(Self(database.begin_write().await?))
    }

    pub async fn execute_sql(&mut self, statements: &'static str) -> anyhow::Result<()> {
        self.0.execute(statements).await?;
        Ok(())
    }

    pub async fn commit(self) -> anyhow::Result<()> {
        Ok(self.0.commit().await?)
    }
}

/// Returns the integer that `query` selects.
pub async fn query_count(database: &Database, query: &'static str) -> anyhow::Result<i64> {
    let mut connection = database.acquire_reader().await?;
    Ok(sqlx::query_scalar(query)
        .fetch_one(&mut *connection)
        .await?)
}

pub fn list_loaded_namespaces<C: StateMachine>(store: &Store<C>) -> Vec<Namespace> {
    store.get_registry().list_namespaces()
}

/// Runs one iteration of the eviction task.
pub fn evict_unused_namespaces<C: StateMachine>(store: &Store<C>) {
    store.get_registry().evict_unused();
}

/// Runs one iteration of the expiry task.
pub async fn delete_expired_rows<C: StateMachine>(store: &Store<C>) {
    sql::delete_expired_rows(store.get_database(), C::NAME).await;
}

/// Deletes unreferenced chunks as if the clock had advanced by `delay`.
pub async fn delete_unreferenced_chunks<C: StateMachine>(
    store: &Store<C>,
    delay: std::time::Duration,
) {
    let database = store.get_database();
    sql::chunks::delete_unreferenced_chunks(database, C::NAME, database.clock.now() + delay)
        .await
        .expect("the database is available");
}

fn get_admin_url() -> String {
    std::env::var(ADMIN_URL_VARIABLE)
        .unwrap_or_else(|_| panic!("set {ADMIN_URL_VARIABLE} to a PostgreSQL server for tests"))
}

async fn execute_as_admin(statement: String) -> sqlx::Result<()> {
    let mut admin_connection = PgConnection::connect(&get_admin_url()).await?;
    admin_connection
        .execute(AssertSqlSafe(statement))
        .await
        .map(drop)
}
