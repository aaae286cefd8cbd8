//! A server's listening sockets, and the handling of their connections.

mod connections;
mod cors;
mod dispatch;
mod error_headers;
mod http_server;
mod other_users;

use std::{
    future::pending,
    io,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::value_parser;
use copse_core::Error;
use copse_runtime::{Routes, Shutdown, telemetry::InstrumentedRoutes, tls::CertificateArgs};
use futures_util::{FutureExt, StreamExt, future::ready};
use tokio::{net::TcpListener, sync::watch};
use tokio_rustls::TlsAcceptor;

use self::{dispatch::Dispatcher, http_server::HttpServer};
use crate::{
    auth::{AllowedHosts, OsUserFilter},
    health::Readiness,
};

/// Creates the router for non-gRPC requests. Its argument is the routes with admission control,
/// metrics and tracing applied.
pub type HttpRouterFactory = Box<dyn FnOnce(Routes) -> axum::Router + Send>;

#[derive(clap::Args, Clone, Debug)]
pub struct ListenerArgs {
    #[command(flatten)]
    certificate: CertificateArgs,

    /// Also serve gRPC health, /healthz and /readyz alone here, in plaintext
    #[arg(long, env = "COPSE_PROBE_LISTEN", value_name = "HOST:PORT")]
    probe_listen: Option<String>,

    /// Ask clients to connect anew after this long, so that a new replica gets traffic. Calls
    /// under way are not cut short [default: never]
    #[arg(long, env = "COPSE_MAX_CONNECTION_AGE", value_name = "SECONDS")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    max_connection_age: Option<u32>,
}

/// The HTTP versions that a port accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocols {
    Http2,
    Http2AndHttp1,
}

pub struct Listener {
    socket: TcpListener,
    hosts: AllowedHosts,
    user_filter: Option<OsUserFilter>,
    probe_listener: Option<TcpListener>,
    tls: Option<watch::Receiver<TlsAcceptor>>,
    protocols: Protocols,
    max_connection_age: Option<Duration>,
}

impl Listener {
    pub(super) async fn new(
        socket: TcpListener,
        hosts: AllowedHosts,
        user_filter: Option<OsUserFilter>,
        args: &ListenerArgs,
        protocols: Protocols,
    ) -> Result<Self> {
        let tls = args.certificate.watch_acceptor(match protocols {
            Protocols::Http2 => &["h2"],
            Protocols::Http2AndHttp1 => &["h2", "http/1.1"],
        })?;
        let max_connection_age = args.max_connection_age.map(u64::from);
        let mut probe_listener = None;
        if let Some(address) = &args.probe_listen {
            let socket = TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on --probe-listen {address}"))?;
            tracing::info!("answering probes on {}", socket.local_addr()?);
            probe_listener = Some(socket);
        }
        Ok(Self {
            socket,
            hosts,
            user_filter,
            probe_listener,
            tls,
            protocols,
            max_connection_age: max_connection_age.map(Duration::from_secs),
        })
    }

    /// Listens in plaintext on a free loopback port, for a server that has a key.
    pub async fn bind_loopback() -> io::Result<Self> {
        Ok(Self {
            socket: TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
            hosts: AllowedHosts::default(),
            user_filter: None,
            probe_listener: None,
            tls: None,
            protocols: Protocols::Http2AndHttp1,
            max_connection_age: None,
        })
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Serves until `shutdown` drains and the last call ends. Probes are served until the shutdown
    /// finishes.
    pub(super) async fn serve(
        self,
        routes: Routes,
        health_routes: Routes,
        readiness: Readiness,
        router_factory: Option<HttpRouterFactory>,
        shutdown: &Shutdown,
    ) {
        let server = HttpServer {
            protocols: self.protocols,
            max_connection_age: self.max_connection_age,
            readiness,
        };
        if let Some(probe_listener) = self.probe_listener {
            let health_routes = health_routes.clone();
            let handler = move |request| {
                if dispatch::is_grpc(&request) {
                    return health_routes.dispatch(request);
                }
                let message = "this port serves only gRPC health, /healthz and /readyz";
                ready(Ok(dispatch::build_error_response(
                    Error::no_such_method(message),
                    None,
                )))
                .boxed()
            };
            let server = HttpServer {
                protocols: Protocols::Http2AndHttp1,
                max_connection_age: None,
                ..server.clone()
            };
            let incoming = connections::accept_connections(probe_listener, None, None);
            shutdown.spawn(server.serve(incoming, pending(), handler));
        }
        let incoming = connections::accept_connections(self.socket, self.tls, self.user_filter);
        let incoming = match self.user_filter {
            Some(filter) => {
                let (server, error) = (server.clone(), filter.build_error());
                other_users::divert_connections(incoming, server, health_routes, error, shutdown)
                    .left_stream()
            }
            None => incoming.right_stream(),
        };
        let routes = InstrumentedRoutes(routes);
        let dispatcher = Dispatcher {
            http_router: router_factory.map(|create_router| create_router(routes.to_routes())),
            hosts: self.hosts,
            routes,
        };
        let handler = move |request| dispatcher.dispatch(request);
        server
            .serve(incoming, shutdown.wait_for_drain(), handler)
            .await;
    }
}
