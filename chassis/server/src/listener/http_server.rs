//! Serves HTTP on accepted connections. tonic's own server is not used because it fixes the HTTP/1
//! idle timeout at 30 seconds, and reports a passed deadline as `CANCELLED`.

use std::{convert::Infallible, future::pending, pin::pin, sync::Arc, time::Duration};

use copse_runtime::routes::CONNECTION_WINDOW;
use futures_util::{FutureExt, Stream, StreamExt, future::ready};
use http::{Request, Response};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto::Builder,
};
use tokio::time::sleep;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::body::Body;

use super::{
    Protocols,
    connections::Connection,
    error_headers::{limit_response, parse_violation_offset},
};
use crate::{admission::MAX_OPEN_CALLS, health::Readiness};

/// The HTTP/2 ping interval. Pings detect dead peers, whose long polls would otherwise be assigned
/// steps.
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// The timeout for an HTTP/1 connection's next request headers, including idle time. It exceeds a
/// cloud load balancer's idle timeout of 60 seconds, so that the balancer never reuses a closing
/// connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);

#[derive(Clone)]
pub(super) struct HttpServer {
    pub protocols: Protocols,
    pub max_connection_age: Option<Duration>,
    pub readiness: Readiness,
}

impl HttpServer {
    /// Serves `/healthz` and `/readyz` itself, and every other request with `handler`. Once `drain`
    /// resolves, it drops `incoming` and waits for the calls in flight.
    pub async fn serve<H, F>(
        self,
        incoming: impl Stream<Item = Connection>,
        drain: impl Future<Output = ()>,
        handler: H,
    ) where
        H: Fn(Request<Body>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<Response<Body>, Infallible>> + Send + 'static,
    {
        let (tasks, drain_token) = (TaskTracker::new(), CancellationToken::new());
        let shared_state = Arc::new((self, handler));
        let spawn_connection = |connection| {
            let (shared_state, drain_token) = (shared_state.clone(), drain_token.child_token());
            tasks.spawn(serve_connection(shared_state, connection, drain_token));
            ready(())
        };
        incoming.take_until(drain).for_each(spawn_connection).await;
        drain_token.cancel();
        tasks.close();
        tasks.wait().await;
    }

    fn create_builder(&self) -> Builder<TokioExecutor> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT);
        // A gateway's clients share its connection, so only admission control limits streams. The
        // stream reset limits would close the shared connection when one client cancels many calls.
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(None)
            .max_pending_accept_reset_streams(MAX_OPEN_CALLS)
            .max_local_error_reset_streams(None);
        match self.protocols {
            Protocols::Http2 => builder.http2_only(),
            Protocols::Http2AndHttp1 => builder,
        }
    }
}

async fn serve_connection<H, F>(
    shared_state: Arc<(HttpServer, H)>,
    connection: Connection,
    drain_token: CancellationToken,
) where
    H: Fn(Request<Body>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Response<Body>, Infallible>> + Send + 'static,
{
    let (builder, max_age) = (
        shared_state.0.create_builder(),
        shared_state.0.max_connection_age,
    );
    let service = service_fn(move |request: Request<Incoming>| {
        let (server, handler) = &*shared_state;
        let violation_offset = parse_violation_offset(request.headers());
        let response = match server.readiness.respond_to_probe(&request) {
            Some(response) => ready(Ok(response)).left_future(),
            None => handler(request.map(Body::new)).right_future(),
        };
        response
            .map(move |result| result.map(|response| limit_response(response, violation_offset)))
    });
    let expiry = match max_age {
        Some(age) => sleep(age).left_future(),
        None => pending().right_future(),
    };
    let mut connection_future = pin!(builder.serve_connection(TokioIo::new(connection), service));
    tokio::select! {
        biased;
        result = connection_future.as_mut() => return log_result(result),
        () = drain_token.cancelled() => {}
        () = expiry => {}
    }
    connection_future.as_mut().graceful_shutdown();
    log_result(connection_future.await);
}

fn log_result(result: Result<(), tower::BoxError>) {
    if let Err(cause) = result {
        tracing::debug!(%cause, "a connection failed");
    }
}
