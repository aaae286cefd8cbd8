//! The server's session for one connection, and detection of a stalled response.
//!
//! No fixed timeout can distinguish a slow statement from an unresponsive server. While a response
//! is late, a probe on a new connection therefore queries the session's state.

use std::{io, sync::Arc, time::Duration};

use sqlx::{AnyConnection, AssertSqlSafe, Executor, Row, any::AnyRow};
use tokio::time::{Instant, sleep};

use super::{
    connector::{Connector, READ_ONLY_MESSAGE, SESSION_ID_SUFFIX},
    probe::{Probe, ProbeOutcome},
    settings::Host,
    tls_tunnel::Tunnel,
};

const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// The timeout while both the client and the session wait for the network. One large message can
/// take a few seconds.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(8);
/// Bounds the memory that a server process accumulates, and the age of a DNS result in use.
const MAX_CONNECTION_AGE: Duration = Duration::from_mins(30);
const READ_ONLY_SQL_TRANSACTION: &str = "25006";

pub(crate) struct ServerSession {
    connector: Arc<Connector>,
    address: Host,
    /// The session id, or `None` until a pooler assigns a session.
    id: Option<String>,
    generation: u64,
    opened_at: Instant,
    _tunnel: Option<Tunnel>,
}

impl ServerSession {
    /// Connects to the primary. Starts no further pass over the addresses after `deadline`.
    pub async fn connect(
        connector: &Arc<Connector>,
        deadline: Instant,
    ) -> sqlx::Result<(AnyConnection, Self)> {
        let (address, transport, row) = connector.connect_until(deadline).await?;
        let session = Self {
            generation: connector.get_generation(),
            connector: connector.clone(),
            address,
            id: Some(row.try_get("session_id")?),
            opened_at: Instant::now(),
            _tunnel: transport.tunnel,
        };
        Ok((transport.driver, session))
    }

    pub fn is_behind_pooler(&self) -> bool {
        self.connector.is_behind_pooler()
    }

    /// Clears the session's id, and returns the query for `finish_identification`.
    pub fn start_identification(&mut self) -> String {
        self.id = None;
        self.connector.build_identity_query()
    }

    pub fn finish_identification(&mut self, row: &AnyRow) -> sqlx::Result<()> {
        if row.try_get("is_read_only")? {
            return Err(self.reject_read_only());
        }
        self.id = Some(row.try_get("session_id")?);
        Ok(())
    }

    pub fn get_read_only_column(&self) -> &'static str {
        self.connector.get_read_only_column()
    }

    /// Expires all connections, and returns the error for a server that is no longer writable.
    pub fn reject_read_only(&self) -> sqlx::Error {
        self.expire_all_connections();
        io::Error::other(format!("{}: {READ_ONLY_MESSAGE}", self.address)).into()
    }

    pub fn is_expired(&self) -> bool {
        self.generation != self.connector.get_generation()
            || self.opened_at.elapsed() >= MAX_CONNECTION_AGE
    }

    /// Prevents reuse of every existing connection. Statements in progress continue.
    pub fn expire_all_connections(&self) {
        self.connector.expire_generation(self.generation);
    }

    /// Awaits `response`, with no timeout while probes report that the session is active.
    pub async fn await_response<T>(
        &self,
        response: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let outcome = tokio::select! {
            biased;
            outcome = response => outcome,
            cause = self.wait_for_stall() => {
                self.expire_all_connections();
                let message = format!("{} stopped responding: {cause}", self.address);
                return Err(io::Error::new(io::ErrorKind::TimedOut, message).into());
            }
        };
        match outcome {
            Err(sqlx::Error::Database(error))
                if error.code().as_deref() == Some(READ_ONLY_SQL_TRANSACTION) =>
            {
                Err(self.reject_read_only())
            }
            outcome => outcome,
        }
    }

    /// Probes the server every `PROBE_INTERVAL`, and returns the cause once the connection has
    /// stalled.
    async fn wait_for_stall(&self) -> String {
        let mut last_progress = Instant::now();
        loop {
            let interval_start = Instant::now();
            sleep(PROBE_INTERVAL).await;
            let mut last_probe = self.connector.last_probe.lock().await;
            last_probe.take_if(|probe| {
                probe.address != self.address || probe.observed_at < interval_start
            });
            let probe = match &mut *last_probe {
                Some(probe) => probe,
                // Boxed, because every statement would otherwise carry this large future.
                empty_slot => empty_slot.insert(Box::pin(self.probe_server()).await),
            };
            let is_working = match (&probe.outcome, &self.id) {
                (ProbeOutcome::Unreachable(cause), _) => {
                    return format!("a new connection failed too: {cause}");
                }
                (ProbeOutcome::Rejected, _) => true,
                (ProbeOutcome::Sessions(_), None) => false,
                (ProbeOutcome::Sessions(sessions), Some(id)) => match sessions.get(id) {
                    Some(&is_working) => is_working,
                    None => return "the server no longer has this session".into(),
                },
            };
            if is_working {
                last_progress = Instant::now();
            } else if last_progress.elapsed() >= TRANSFER_TIMEOUT {
                return format!("the session has waited for the network for {TRANSFER_TIMEOUT:?}");
            }
        }
    }

    async fn probe_server(&self) -> Probe {
        let connector = &self.connector;
        let started_at = Instant::now();
        let mut is_connected = false;
        let list_sessions = async {
            let mut transport = connector.open_transport(&self.address).await?;
            is_connected = true;
            let sql = format!(
                "SELECT pid || {SESSION_ID_SUFFIX}, wait_event_type IS DISTINCT FROM 'Client' \
                 FROM pg_stat_activity WHERE datname = current_database()"
            );
            let rows = transport.driver.fetch_all(AssertSqlSafe(sql)).await?;
            connector.close_transport(transport).await;
            rows.iter()
                .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
                .collect::<sqlx::Result<_>>()
        };
        let (observed_at, outcome) = match connector.apply_connect_timeout(list_sessions).await {
            Ok(sessions) => (started_at, ProbeOutcome::Sessions(sessions)),
            Err(sqlx::Error::Database(_)) => (started_at, ProbeOutcome::Rejected),
            // A pooler queues the query while all its sessions are in use.
            Err(_) if is_connected && self.is_behind_pooler() => {
                (started_at, ProbeOutcome::Rejected)
            }
            Err(error) => {
                connector.record_failure(&self.address);
                (Instant::now(), ProbeOutcome::Unreachable(error.to_string()))
            }
        };
        Probe {
            address: self.address.clone(),
            observed_at,
            outcome,
        }
    }
}
