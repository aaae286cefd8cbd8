//! The services inside a command that needs no server, such as `copse run`.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use copse_client::Api;
use copse_http::{json, mcp};
use copse_runtime::{
    Routes, Shutdown,
    auth::{Claims, Holder, MAX_LIFETIME, Role, with_token},
};
use copse_server::{Listener, auth::Access};
use copse_store::Database;
use tempfile::TempDir;

use super::services::open_services;

/// Both services, on temporary databases, with a loopback port for the steps.
///
/// The port accepts only step credentials: the key is random, and the one other token that it signs
/// never leaves this process.
pub struct EmbeddedServer {
    owner_routes: Routes,
    step_address: SocketAddr,
    shutdown: Shutdown,
    _data_directory: TempDir,
}

impl EmbeddedServer {
    pub async fn start() -> Result<Self> {
        let data_directory =
            TempDir::with_prefix("copse-run-").context("cannot create a temporary folder")?;
        let (access, shutdown) = (Access::with_random_key()?, Shutdown::default());
        // Uses a subdirectory, because the store creates it with owner-only permissions.
        let directory = data_directory.path().join("data");
        let tree_database = Database::open_sqlite(&directory.join("tree.db")).await?;
        let workflow_database = Database::open_sqlite(&directory.join("workflow.db")).await?;
        let databases = [&tree_database, &workflow_database];
        let routes = open_services(databases, None, &access, &shutdown).await;
        shutdown.defer(async move {
            tokio::join!(tree_database.close(), workflow_database.close());
        });
        let routes = routes?;

        let holder = Holder::parse_or_generate("local")?;
        let owner_claims = Claims::new(Role::Owner { holder }, None, MAX_LIFETIME);
        Ok(Self {
            owner_routes: with_token(routes.clone(), &access.sign_token(&owner_claims)?)?,
            step_address: serve_steps(routes, access, &shutdown).await?,
            shutdown,
            _data_directory: data_directory,
        })
    }

    /// Returns in-process routes whose calls are the owner's.
    pub fn get_owner_routes(&self) -> Routes {
        self.owner_routes.clone()
    }

    /// Returns the address to pass to steps as `COPSE_ADDRESS`.
    pub fn get_step_address(&self) -> SocketAddr {
        self.step_address
    }

    pub async fn close(self) {
        self.shutdown.finish().await;
    }
}

/// Serves gRPC, MCP and JSON on a free loopback port until `shutdown` finishes, and returns its
/// address.
async fn serve_steps(routes: Routes, access: Access, shutdown: &Shutdown) -> Result<SocketAddr> {
    let listener = match Listener::bind_loopback().await {
        Ok(listener) => listener,
        // A sandbox may have no network. No server has port 0, so steps still reach no other one.
        Err(error) => {
            tracing::error!("cannot listen on loopback, so steps cannot call Copse: {error}");
            return Ok((Ipv4Addr::LOCALHOST, 0).into());
        }
    };
    let address = listener.local_addr()?;
    // `serve` finishes its own `Shutdown`, so it cannot be a task of that one.
    let port_shutdown = Shutdown::default();
    let (http_access, http_shutdown) = (access.clone(), port_shutdown.clone());
    let router_factory = Box::new(move |routes| {
        let api = Api::new(routes);
        mcp::http::create_router(api.clone(), http_access.clone()).merge(json::create_router(
            api,
            http_access,
            &http_shutdown,
        ))
    });
    let server = copse_server::serve(
        listener,
        routes,
        &access,
        Vec::new(),
        port_shutdown,
        Some(router_factory),
    );
    shutdown.spawn(async move {
        if let Err(error) = server.await {
            tracing::error!("the port for steps failed: {error:#}");
        }
    });
    Ok(address)
}
