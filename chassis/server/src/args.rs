//! The flags of every server, and the listener and databases that they select.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use copse_runtime::{Shutdown, TlsRoots, logging::LogArgs, telemetry::TelemetryArgs};
use copse_store::{Database, open_data_directory};
use futures_util::future::try_join_all;
use tokio::net::{TcpListener, lookup_host};

use crate::{
    auth::{AccessArgs, OsUserFilter},
    listener::{Listener, ListenerArgs, Protocols},
};

/// The flags that every server takes.
#[derive(clap::Args, Clone, Debug)]
pub struct ServerArgs {
    /// The address to serve on; without a key, a loopback one [default: 127.0.0.1, port 7070 for copse, 7071 for
    /// copse-tree and 7072 for copse-workflow]
    #[arg(long, env = "COPSE_LISTEN", value_name = "HOST:PORT")]
    pub listen: Option<String>,

    /// The folder for the SQLite files [default: `copse` in the platform's data folder]
    #[arg(long, env = "COPSE_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,

    /// Store everything in PostgreSQL instead, so that several replicas can run
    #[arg(
        long,
        env = "COPSE_DATABASE_URL",
        hide_env_values = true,
        value_name = "postgres://…",
        conflicts_with = "data"
    )]
    pub database_url: Option<String>,

    /// The most stored data that a namespace may hold in memory, for each of its roster, its channels
    /// and its workflows
    #[arg(
        long,
        env = "COPSE_NAMESPACE_QUOTA",
        value_name = "MIB",
        default_value_t = copse_store::DEFAULT_NAMESPACE_QUOTA_MIB,
        value_parser = clap::value_parser!(u32).range(1..)
    )]
    pub namespace_quota: u32,

    #[command(flatten)]
    pub access: AccessArgs,

    #[command(flatten)]
    pub listener: ListenerArgs,

    #[command(flatten)]
    pub trust: TlsRoots,

    /// After SIGTERM, go on serving for this long while not ready, so that callers can move away
    #[arg(
        long,
        env = "COPSE_DRAIN_DELAY",
        value_name = "SECONDS",
        default_value_t = 0
    )]
    pub drain_delay: u32,

    #[command(flatten)]
    pub logs: LogArgs,

    #[command(flatten)]
    pub telemetry: TelemetryArgs,
}

impl ServerArgs {
    pub async fn create_listener(
        &self,
        default_port: u16,
        protocols: Protocols,
    ) -> anyhow::Result<Listener> {
        let (socket, hosts) = (
            self.bind_socket(default_port).await?,
            self.access.to_allowed_hosts(),
        );
        let user_filter = if self.access.requires_tokens() {
            None
        } else {
            OsUserFilter::for_listener(socket.local_addr()?)?
        };
        Listener::new(socket, hosts, user_filter, &self.listener, protocols).await
    }

    pub fn create_shutdown(&self) -> std::io::Result<Shutdown> {
        Shutdown::from_signals(Duration::from_secs(self.drain_delay.into()))
    }

    async fn bind_socket(&self, default_port: u16) -> anyhow::Result<TcpListener> {
        let default_address = format!("127.0.0.1:{default_port}");
        let listen_address = self.listen.as_ref().unwrap_or(&default_address);
        let addresses: Vec<SocketAddr> = lookup_host(listen_address)
            .await
            .with_context(|| {
                format!("--listen {listen_address} is not an address such as {default_address}")
            })?
            .collect();
        ensure!(
            self.access.requires_tokens()
                || addresses.iter().all(|address| address.ip().is_loopback()),
            "--listen {listen_address} is not a loopback address. Without a key callers from other \
             machines cannot be identified, so give --key-file, or use {default_address}"
        );
        TcpListener::bind(&addresses[..]).await.with_context(|| {
            format!("cannot listen on {listen_address}; choose another with --listen")
        })
    }

    /// Returns the directory of the SQLite files, or `None` on PostgreSQL.
    pub fn get_data_directory(&self) -> anyhow::Result<Option<PathBuf>> {
        if self.database_url.is_some() {
            return Ok(None);
        }
        let directory = self
            .data
            .clone()
            .or_else(|| Some(dirs::data_dir()?.join("copse")))
            .context("this user has no data folder; name one with --data")?;
        Ok(Some(std::path::absolute(directory)?))
    }

    /// Opens the stores of the services in `names`, and closes them when `shutdown` finishes.
    pub async fn open_databases(
        &self,
        names: &[&str],
        shutdown: &Shutdown,
    ) -> anyhow::Result<Vec<Database>> {
        let mut databases = match self.get_data_directory()? {
            Some(directory) => open_data_directory(&directory, names).await?,
            None => {
                let url = self.database_url.as_deref().unwrap_or_default();
                try_join_all(names.iter().map(|_| Database::connect_postgres(url))).await?
            }
        };
        for database in &mut databases {
            database.set_namespace_quota((self.namespace_quota as usize) << 20);
            let database = database.clone();
            shutdown.defer(async move { database.close().await });
        }
        Ok(databases)
    }
}
