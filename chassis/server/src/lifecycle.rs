//! A server's startup, serving and graceful shutdown.

use std::time::Duration;

use copse_runtime::{
    Routes, Shutdown,
    telemetry::{self, tracer},
};
use copse_store::Database;
use futures_util::future::BoxFuture;
use tokio::time::{sleep, timeout};

use crate::{
    admission,
    args::ServerArgs,
    auth::Access,
    health::{self, Readiness},
    listener::{HttpRouterFactory, Listener, Protocols},
    reflection::with_reflection,
};

/// The timeout for in-flight calls to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs a binary that serves one service, from startup to shutdown.
pub async fn run_service(
    args: &ServerArgs,
    name: &str,
    default_port: u16,
    access: &Access,
    open_service: impl AsyncFnOnce(Database, Shutdown) -> anyhow::Result<Routes>,
) -> anyhow::Result<()> {
    telemetry::start_telemetry(&args.logs, &args.telemetry, &format!("copse-{name}")).await?;
    let listener = args.create_listener(default_port, Protocols::Http2).await?;
    let shutdown = args.create_shutdown()?;
    let startup = async {
        let databases = args.open_databases(&[name], &shutdown).await?;
        let routes = open_service(databases[0].clone(), shutdown.clone()).await?;
        anyhow::Ok((routes, databases))
    };
    let Some((routes, databases)) = shutdown.run_startup(startup).await.transpose()? else {
        return Ok(());
    };
    println!("copse-{name} listening on {}", listener.local_addr()?);
    serve(listener, routes, access, databases, shutdown, None).await
}

/// Serves `routes` until `shutdown` begins, waits for calls in flight, then finishes the shutdown.
/// The server is ready while its `databases` are reachable, once `access` has the revocations.
pub fn serve(
    listener: Listener,
    routes: Routes,
    access: &Access,
    databases: Vec<Database>,
    shutdown: Shutdown,
    router_factory: Option<HttpRouterFactory>,
) -> BoxFuture<'static, anyhow::Result<()>> {
    // Boxed, so that it is compiled once, with this crate's optimization level, instead of in each
    // caller.
    Box::pin(serve_until_shutdown(
        listener,
        routes,
        access.clone(),
        databases,
        shutdown,
        router_factory,
    ))
}

async fn serve_until_shutdown(
    listener: Listener,
    routes: Routes,
    access: Access,
    databases: Vec<Database>,
    shutdown: Shutdown,
    router_factory: Option<HttpRouterFactory>,
) -> anyhow::Result<()> {
    let readiness = Readiness {
        databases,
        access: access.clone(),
        shutdown: shutdown.clone(),
    };
    let health = health::create_health_service(&routes, readiness.clone()).await;
    let routes = with_reflection(routes.merge(&health));
    let [routes, health] = [routes, health].map(|routes| admission::wrap_routes(&routes, &access));
    let drain_timeout = async {
        shutdown.wait_for_drain().await;
        tracing::info!("draining");
        sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        () = drain_timeout => tracing::warn!("closing connections that outlasted the drain time"),
        () = listener.serve(routes, health, readiness, router_factory, &shutdown) => {}
    }
    if timeout(CLOSE_TIMEOUT, shutdown.finish()).await.is_err() {
        tracing::warn!("timed out closing the database");
    }
    tracer::flush().await;
    Ok(())
}
