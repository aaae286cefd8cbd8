//! Finds the writable primary among the addresses of the URL's hosts, and connects to it.

use std::{
    collections::HashMap,
    env, io,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, bail};
use futures_util::future::join_all;
use sqlx::{
    AnyConnection, AssertSqlSafe, ConnectOptions, Connection as _, Executor, Row,
    any::{AnyConnectOptions, AnyRow},
};
use tokio::{
    net::lookup_host,
    time::{Instant, sleep, timeout},
};

use super::{
    pooler,
    probe::Probe,
    settings::{Host, Settings},
    tls_tunnel::{self, Tunnel},
};

/// The duration for which timed-out connection attempts are retried at startup, since a suspended
/// database may be resuming.
const START_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY_INTERVAL: Duration = Duration::from_millis(50);
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Appended to a process id to make a session id unique, since another server or a restart can
/// reuse the process id.
pub(super) const SESSION_ID_SUFFIX: &str = "'@' || extract(epoch FROM pg_postmaster_start_time())";
pub(super) const READ_ONLY_MESSAGE: &str =
    "the server is a standby or read-only, and Copse needs a writable primary";

/// Opens PostgreSQL connections. All pools of one database share it.
pub(crate) struct Connector {
    settings: Settings,
    is_behind_pooler: bool,
    /// The time of each address's last failure. Addresses are tried in this order, starting with
    /// the addresses that have not failed.
    failure_times: Mutex<HashMap<Host, Instant>>,
    /// The current connection generation. Connections of an earlier generation are expired.
    generation: AtomicU64,
    /// The latest probe. The mutex is held during a probe, so that stalled statements share one
    /// probe connection.
    pub(super) last_probe: tokio::sync::Mutex<Option<Probe>>,
}

/// A connection whose server is not yet verified to be a writable primary.
pub(super) struct Transport {
    pub driver: AnyConnection,
    pub tunnel: Option<Tunnel>,
}

/// The error for each address that failed.
type ConnectFailures = Vec<(Host, sqlx::Error)>;

impl Connector {
    /// Parses `url`, and connects once to check it and to detect a pooler.
    pub async fn start(url: &str) -> anyhow::Result<Arc<Self>> {
        let settings = Settings::parse(url, |name| env::var(name).ok(), env::home_dir().as_deref())
            .context("--database-url is invalid")?;
        let hosts: Vec<_> = settings.hosts.iter().map(Host::to_string).collect();
        tracing::info!("connecting to PostgreSQL at {}", hosts.join(", "));
        let mut connector = Self {
            settings,
            is_behind_pooler: false,
            failure_times: Mutex::default(),
            generation: AtomicU64::new(0),
            last_probe: tokio::sync::Mutex::default(),
        };
        let deadline = Instant::now() + START_TIMEOUT;
        let (_, transport, row) = loop {
            let failures = match connector
                .find_primary(pooler::IS_BEHIND_POOLER_COLUMN)
                .await
            {
                Ok(primary) => break primary,
                Err(failures) => failures,
            };
            let description = describe_failures(&failures);
            if Instant::now() >= deadline || !failures.iter().any(|(_, error)| is_timeout(error)) {
                bail!("cannot connect to PostgreSQL; check --database-url: {description}");
            }
            tracing::warn!("still waiting for PostgreSQL: {description}");
            sleep(FIRST_RETRY_INTERVAL).await;
        };
        connector.close_transport(transport).await;
        connector.is_behind_pooler = row.try_get("is_behind_pooler")?;
        if connector.is_behind_pooler {
            tracing::info!("PostgreSQL is behind a pooler, so no statement will stay prepared");
        }
        Ok(Arc::new(connector))
    }

    pub fn is_behind_pooler(&self) -> bool {
        self.is_behind_pooler
    }

    /// Retries [`find_primary`](Self::find_primary), but starts no attempt after `deadline`.
    pub(super) async fn connect_until(
        &self,
        deadline: Instant,
    ) -> sqlx::Result<(Host, Transport, AnyRow)> {
        let mut retry_interval = FIRST_RETRY_INTERVAL;
        loop {
            match self.find_primary("1").await {
                Ok(primary) => return Ok(primary),
                Err(failures) if Instant::now() + retry_interval >= deadline => {
                    return Err(io::Error::other(describe_failures(&failures)).into());
                }
                Err(_) => sleep(retry_interval).await,
            }
            retry_interval = MAX_RETRY_INTERVAL.min(retry_interval * 2);
        }
    }

    pub(super) fn get_generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Expires the connections of `generation`. Connections of later generations remain valid.
    pub(super) fn expire_generation(&self, generation: u64) {
        self.generation.fetch_max(generation + 1, Ordering::Relaxed);
    }

    pub(super) fn get_read_only_column(&self) -> &'static str {
        if self.settings.requires_read_write {
            "pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean \
             AS is_read_only"
        } else {
            "pg_is_in_recovery() AS is_read_only"
        }
    }

    /// Returns the query that selects `session_id` and `is_read_only`.
    pub(super) fn build_identity_query(&self) -> String {
        format!(
            "SELECT pg_backend_pid() || {SESSION_ID_SUFFIX} AS session_id, {}",
            self.get_read_only_column()
        )
    }

    /// Returns the first writable primary, with the row of its identity query and `extra_column`.
    async fn find_primary(
        &self,
        extra_column: &str,
    ) -> Result<(Host, Transport, AnyRow), ConnectFailures> {
        let sql = format!("{}, {extra_column}", self.build_identity_query());
        let (addresses, mut failures) = self.resolve_addresses().await;
        for address in addresses {
            let attempt = async {
                let mut transport = self.open_transport(&address).await?;
                let rows = transport.driver.fetch_all(AssertSqlSafe(&*sql)).await?;
                let row = rows.into_iter().next().ok_or(sqlx::Error::RowNotFound)?;
                if row.try_get("is_read_only")? {
                    transport.driver.close().await?;
                    return Err(io::Error::other(READ_ONLY_MESSAGE).into());
                }
                Ok((transport, row))
            };
            match self.apply_connect_timeout(attempt).await {
                Ok((transport, row)) => {
                    self.lock_failure_times().remove(&address);
                    return Ok((address, transport, row));
                }
                Err(error) => {
                    self.record_failure(&address);
                    failures.push((address, error));
                }
            }
        }
        Err(failures)
    }

    /// Returns the addresses in connection order, and the errors of the hosts that could not be
    /// resolved.
    async fn resolve_addresses(&self) -> (Vec<Host>, ConnectFailures) {
        let hosts = &self.settings.hosts;
        let lookups = hosts
            .iter()
            .map(|host| self.apply_connect_timeout(resolve_host(host)));
        let (mut addresses, mut failures) = (Vec::new(), Vec::new());
        for (outcome, host) in join_all(lookups).await.into_iter().zip(hosts) {
            match outcome {
                Ok(resolved_addresses) => addresses.extend(resolved_addresses),
                Err(error) => failures.push((host.clone(), error)),
            }
        }
        let mut failure_times = self.lock_failure_times();
        failure_times.retain(|address, _| addresses.contains(address));
        addresses.sort_by_key(|address| failure_times.get(address).copied());
        (addresses, failures)
    }

    /// Opens a connection to `address`. The caller must apply a timeout.
    pub(super) async fn open_transport(&self, address: &Host) -> sqlx::Result<Transport> {
        let settings = &self.settings;
        let ssl_mode = match (address.ip_address, &settings.root_certificate) {
            // As in libpq, a Unix socket never uses TLS.
            (None, _) => "disable",
            (Some(_), None) => &settings.ssl_mode,
            (Some(ip_address), Some(root_path)) => {
                let connector = tls_tunnel::build_connector(settings, root_path)
                    .map_err(|error| sqlx::Error::Tls(format!("{error:#}").into()))?;
                let socket_address = (ip_address, address.port).into();
                match tls_tunnel::connect_tls(&connector, &address.name, socket_address).await? {
                    Some(stream) => {
                        let options = self.build_options(address, "disable")?;
                        let name = settings.get_application_name().unwrap_or_default();
                        let (driver, tunnel) =
                            tls_tunnel::start_session(stream, options, name).await?;
                        let tunnel = Some(tunnel);
                        return Ok(Transport { driver, tunnel });
                    }
                    None if settings.ssl_mode == "prefer" => "disable",
                    None => return Err(sqlx::Error::Tls("server does not support TLS".into())),
                }
            }
        };
        let options = self.build_options(address, ssl_mode)?;
        Ok(Transport {
            driver: AnyConnection::connect_with(&options).await?,
            tunnel: None,
        })
    }

    /// Closes `transport`. A failure is ignored, because the connection is dropped in any case.
    pub(super) async fn close_transport(&self, transport: Transport) {
        let _ = self.apply_connect_timeout(transport.driver.close()).await;
    }

    fn build_options(&self, address: &Host, ssl_mode: &str) -> sqlx::Result<AnyConnectOptions> {
        let mut options: AnyConnectOptions = "postgres://localhost".parse()?;
        let mut query = options.database_url.query_pairs_mut();
        query
            .append_pair("host", &address.name)
            .append_pair("port", &address.port.to_string())
            .append_pair("sslmode", ssl_mode)
            // Overrides `PGSSLROOTCERT=system`, which sqlx would interpret as a file name.
            .append_pair("sslrootcert", "/dev/null");
        if let Some(ip_address) = address.ip_address {
            query.append_pair("hostaddr", &ip_address.to_string());
        }
        for name in ["user", "password", "dbname", "options", "sslcert", "sslkey"] {
            if let Some(value) = self.settings.parameters.get(name) {
                query.append_pair(name, value);
            }
        }
        if let Some(name) = self.settings.get_application_name() {
            query.append_pair("application_name", name);
        }
        if self.is_behind_pooler {
            query.append_pair("statement-cache-capacity", "0");
        }
        drop(query);
        Ok(options.disable_statement_logging())
    }

    pub(super) async fn apply_connect_timeout<T>(
        &self,
        work: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let connect_timeout = self.settings.connect_timeout;
        timeout(connect_timeout, work).await.unwrap_or_else(|_| {
            let message = format!("no response within the connect_timeout of {connect_timeout:?}");
            Err(io::Error::new(io::ErrorKind::TimedOut, message).into())
        })
    }

    pub(super) fn record_failure(&self, address: &Host) {
        self.lock_failure_times()
            .insert(address.clone(), Instant::now());
    }

    fn lock_failure_times(&self) -> MutexGuard<'_, HashMap<Host, Instant>> {
        self.failure_times.lock().expect("the lock is not poisoned")
    }
}

/// Returns a copy of `host` for each of its IP addresses.
async fn resolve_host(host: &Host) -> sqlx::Result<Vec<Host>> {
    if host.is_unix_socket() || host.ip_address.is_some() {
        return Ok(vec![host.clone()]);
    }
    let addresses = lookup_host((host.name.as_str(), host.port)).await?;
    let resolved_addresses = addresses.map(|address| Host {
        ip_address: Some(address.ip()),
        ..host.clone()
    });
    Ok(resolved_addresses.collect())
}

fn is_timeout(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Io(error) if error.kind() == io::ErrorKind::TimedOut)
}

fn describe_failures(failures: &ConnectFailures) -> String {
    let descriptions: Vec<_> = failures
        .iter()
        .map(|(address, error)| match error {
            sqlx::Error::Io(error) => format!("{address}: {error}"),
            error => format!("{address}: {}", pooler::describe_connect_error(error)),
        })
        .collect();
    descriptions.join("; ")
}
