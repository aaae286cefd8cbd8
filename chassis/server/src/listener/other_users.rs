//! Handles connections from OS users that a keyless server does not permit.
//!
//! A separate HTTP server serves them. It has no route to the API, so API requests need no OS user
//! check.

use std::future::pending;

use copse_core::Error;
use copse_runtime::{Routes, Shutdown};
use futures_util::{FutureExt, Stream, StreamExt, future::ready, stream};
use http::Request;
use tokio::sync::mpsc;
use tonic::body::Body;

use super::{connections::Connection, dispatch, http_server::HttpServer};

const HEALTH_PATH_PREFIX: &str = "/grpc.health.v1.Health/";

/// Returns the connections of `incoming` that have `is_permitted` set. On the remaining
/// connections, `server` serves `health` and fails every other request with `error`.
pub(super) fn divert_connections<S>(
    incoming: S,
    server: HttpServer,
    health: Routes,
    error: Error,
    shutdown: &Shutdown,
) -> impl Stream<Item = S::Item> + use<S>
where
    S: Stream<Item = Connection>,
{
    let handler = move |request: Request<Body>| {
        if dispatch::is_grpc(&request) && request.uri().path().starts_with(HEALTH_PATH_PREFIX) {
            return health.dispatch(request);
        }
        tracing::debug!("rejected: the client's OS user is not permitted");
        let grpc_type = dispatch::get_grpc_content_type(request.headers());
        ready(Ok(dispatch::build_error_response(
            error.clone().into(),
            grpc_type,
        )))
        .boxed()
    };
    // The listener's connection limit bounds the queue.
    let (sender, mut receiver) = mpsc::unbounded_channel::<S::Item>();
    let diverted_connections = stream::poll_fn(move |cx| receiver.poll_recv(cx));
    shutdown.spawn(server.serve(diverted_connections, pending(), handler));
    incoming.filter_map(move |connection| {
        if connection.is_permitted {
            return ready(Some(connection));
        }
        // If the receiver has stopped, this closes the connection.
        drop(sender.send(connection));
        ready(None)
    })
}
