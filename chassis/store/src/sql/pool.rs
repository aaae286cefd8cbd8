//! A connection pool. sqlx's pool pings each returned connection with no timeout, so an
//! unresponsive server exhausts it. This pool makes no round trip to return a connection that needs
//! no reset.

use std::{
    ops::{Deref, DerefMut},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{
    connection::Connection,
    dialect::Dialect,
    postgres::{self, ServerSession},
    sqlite,
};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);

/// The connector that opens a pool's connections.
#[derive(Clone)]
pub(crate) enum ConnectionSource {
    Sqlite(Arc<sqlite::Connector>),
    Postgres(Arc<postgres::Connector>),
}

impl ConnectionSource {
    pub fn get_dialect(&self) -> &'static Dialect {
        match self {
            Self::Sqlite(_) => &sqlite::DIALECT,
            Self::Postgres(_) => &postgres::DIALECT,
        }
    }

    async fn open_connection(&self, deadline: Instant) -> sqlx::Result<Connection> {
        let (driver, session) = match self {
            Self::Sqlite(connector) => (connector.connect().await?, None),
            Self::Postgres(connector) => {
                let (driver, session) = ServerSession::connect(connector, deadline).await?;
                (driver, Some(session))
            }
        };
        Ok(Connection::new(driver, self.get_dialect(), session))
    }
}

pub(crate) struct Pool {
    source: ConnectionSource,
    size: u32,
    /// One permit for each connection that is in use, being opened or being reset.
    permits: Arc<Semaphore>,
    /// The idle connections and the times at which they were returned, oldest first.
    idle_connections: Mutex<Vec<(Connection, Instant)>>,
}

/// A connection that returns to `pool` when dropped, after the rollback of any open transaction.
pub(crate) struct PooledConnection {
    /// The connection and its pool permit. `None` only during `drop`.
    checkout: Option<(Connection, OwnedSemaphorePermit)>,
    pool: Arc<Pool>,
    is_reusable: bool,
}

/// A transaction that rolls back when dropped.
pub(crate) struct Transaction(PooledConnection);

impl Pool {
    pub fn new(source: ConnectionSource, size: u32) -> Arc<Self> {
        Arc::new(Self {
            source,
            size,
            permits: Arc::new(Semaphore::new(size as usize)),
            idle_connections: Mutex::default(),
        })
    }

    /// Acquires a connection within `ACQUIRE_TIMEOUT`. Callers are served in FIFO order.
    pub async fn acquire_connection(self: &Arc<Self>) -> sqlx::Result<PooledConnection> {
        let deadline = Instant::now() + ACQUIRE_TIMEOUT;
        let permit = timeout_at(deadline, self.permits.clone().acquire_owned())
            .await
            .map_err(|_| sqlx::Error::PoolTimedOut)?
            .map_err(|_| sqlx::Error::PoolClosed)?;
        let connection = loop {
            let Some((mut connection, returned_at)) = self.pop_idle_connection() else {
                break Box::pin(self.source.open_connection(deadline)).await?;
            };
            if connection.check_after_idle(returned_at.elapsed()).await {
                break connection;
            }
        };
        Ok(PooledConnection {
            checkout: Some((connection, permit)),
            pool: self.clone(),
            is_reusable: true,
        })
    }

    /// Acquires a connection and runs `statements`, which must begin a transaction.
    pub async fn begin_with(
        self: &Arc<Self>,
        statements: &'static str,
    ) -> sqlx::Result<Transaction> {
        let mut connection = self.acquire_connection().await?;
        connection.begin_transaction(statements).await?;
        Ok(Transaction(connection))
    }

    /// Waits until no connection is in use, and then closes all connections.
    pub async fn close(&self) {
        let _all_permits = self.permits.acquire_many(self.size).await;
        self.permits.close();
        let connections = std::mem::take(&mut *self.lock_idle_connections());
        for (connection, _) in connections {
            connection.close().await;
        }
    }

    fn pop_idle_connection(&self) -> Option<(Connection, Instant)> {
        let mut connections = self.lock_idle_connections();
        connections.retain(|(connection, _)| !connection.is_expired());
        connections.pop()
    }

    fn push_idle_connection(&self, connection: Connection) {
        self.lock_idle_connections()
            .push((connection, Instant::now()));
    }

    fn lock_idle_connections(&self) -> MutexGuard<'_, Vec<(Connection, Instant)>> {
        self.idle_connections
            .lock()
            .expect("the lock is not poisoned")
    }
}

impl PooledConnection {
    pub fn close_on_drop(&mut self) {
        self.is_reusable = false;
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        let Some((mut connection, permit)) = self.checkout.take() else {
            return;
        };
        let is_reusable = self.is_reusable && !connection.is_expired();
        if is_reusable && !connection.needs_reset() {
            self.pool.push_idle_connection(connection);
        } else if let Ok(runtime) = Handle::try_current() {
            let pool = self.pool.clone();
            runtime.spawn(async move {
                if is_reusable && connection.reset_state().await {
                    pool.push_idle_connection(connection);
                } else {
                    connection.close().await;
                }
                drop(permit);
            });
        }
    }
}

impl Deref for PooledConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self
            .checkout
            .as_ref()
            .expect("`checkout` is set until drop")
            .0
    }
}

impl DerefMut for PooledConnection {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self
            .checkout
            .as_mut()
            .expect("`checkout` is set until drop")
            .0
    }
}

impl Transaction {
    pub async fn commit(mut self) -> sqlx::Result<()> {
        self.0.commit_transaction().await
    }

    /// Returns the underlying connection. The transaction stays open until the connection is
    /// dropped.
    pub fn into_connection(self) -> PooledConnection {
        self.0
    }
}

impl Deref for Transaction {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}
