//! The debug log lines for the start and end of each request. They never include a token, a query
//! string, a body or an error message, any of which can contain a secret or user text.

use std::{
    borrow::Cow,
    time::{Duration, Instant},
};

use copse_core::{Error, NAMESPACE_HEADER};
use http::{HeaderMap, Request};
use tonic::{Status, body::Body};
use tracing::{Instrument, Level, debug, debug_span};

use super::propagation::{CallIds, RequestId, parse_traceparent};
use crate::{CALLER_HEADER, routes::ResponseFuture};

/// The length at which a logged value is truncated, because values are logged before validation.
const MAX_VALUE_BYTES: usize = 256;

pub(super) fn is_enabled() -> bool {
    tracing::enabled!(Level::DEBUG)
}

pub(super) fn log_rpc_start(headers: &HeaderMap) {
    let get_header = |name| Some(truncate_value(headers.get(name)?.as_bytes()));
    debug!(
        namespace = get_header(NAMESPACE_HEADER).as_deref(),
        caller = get_header(CALLER_HEADER).as_deref(),
        "RPC started"
    );
}

/// Logs the end of an RPC. `response_headers` is `None` if the caller cancelled the call.
pub(super) fn log_rpc_end(status: &str, response_headers: Option<&HeaderMap>, duration: Duration) {
    let parse_reason = || Error::get_reason(&Status::from_header_map(response_headers?)?);
    debug!(
        status,
        reason = parse_reason().map(|reason| reason.as_str_name()),
        ?duration,
        "RPC finished"
    );
}

/// Calls `handler`, and logs the start and end of a request that is not plain gRPC. The RPCs that
/// the handler's task makes inherit the request id.
pub fn log_http_request(
    request: Request<Body>,
    handler: impl FnOnce(Request<Body>) -> ResponseFuture,
) -> ResponseFuture {
    if !is_enabled() {
        return handler(request);
    }
    let request_id = RequestId::inherit_or_generate(request.headers());
    let trace_id = parse_traceparent(request.headers()).map(|(id, _)| format!("{:032x}", id.trace));
    let span = debug_span!("http", %request_id, trace_id = trace_id.map(tracing::field::display));
    let start = Instant::now();
    let response = span.in_scope(|| {
        let path = truncate_value(request.uri().path().as_bytes());
        debug!(method = %request.method(), path = &*path, "HTTP request started");
        handler(request)
    });
    let response = async move {
        let Ok(response) = response.await;
        let (status, duration) = (response.status().as_u16(), start.elapsed());
        debug!(status, ?duration, "HTTP request finished");
        Ok(response)
    };
    let ids = CallIds {
        request_id: Some(request_id),
        ..CallIds::default()
    };
    Box::pin(ids.scope(response.instrument(span)))
}

fn truncate_value(value: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&value[..value.len().min(MAX_VALUE_BYTES)])
}
