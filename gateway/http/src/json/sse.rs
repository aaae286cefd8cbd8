//! Encodes the responses of a server-streaming RPC as server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use copse_client::transcode::write_json;
use copse_core::Error;
use copse_runtime::Shutdown;
use copse_server::{Permit, json_status};
use futures_util::stream;
use prost_reflect::MethodDescriptor;
use tokio::time::timeout;
use tonic::{Status, Streaming};

pub const EVENT_STREAM: &str = "text/event-stream";
pub const EVENT_HEADERS: [(&str, &str); 3] = [
    ("content-type", EVENT_STREAM),
    ("cache-control", "no-cache"),
    // Disables nginx's response buffering, which would delay events.
    ("x-accel-buffering", "no"),
];
/// The interval of keep-alive comments, which stop proxies from closing an idle stream and detect a
/// disconnected client.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// Builds a response with one unnamed event per message in `responses`. An error becomes a final
/// event named `error`. `permit` is held until the stream ends.
pub fn build_response(
    method: &'static MethodDescriptor,
    responses: Streaming<Bytes>,
    shutdown: &Shutdown,
    permit: Option<Permit>,
) -> Response {
    let state = (responses, Box::pin(shutdown.wait_for_drain()), permit);
    let events = stream::unfold(Some(state), move |state| async move {
        let (mut responses, mut drain_signal, permit) = state?;
        let next = tokio::select! {
            biased;
            () = &mut drain_signal => Ok(Err(Error::shutting_down().into())),
            next = timeout(KEEP_ALIVE_INTERVAL, responses.message()) => next,
        };
        let event = match next {
            Ok(response) => response
                .transpose()?
                .and_then(|response| format_data_event(method, &response)),
            Err(_) => Ok(": keep-alive\n\n".into()),
        };
        let (event, state) = match event {
            Ok(event) => (event, Some((responses, drain_signal, permit))),
            Err(status) => (format_error_event(&status).into(), None),
        };
        Some((Ok::<_, Infallible>(event), state))
    });
    (EVENT_HEADERS, Body::from_stream(events)).into_response()
}

fn format_data_event(method: &MethodDescriptor, response: &[u8]) -> Result<Vec<u8>, Status> {
    let mut event = b"data: ".to_vec();
    write_json(&method.output(), response, &mut event).map_err(Error::internal)?;
    event.extend(b"\n\n");
    Ok(event)
}

fn format_error_event(status: &Status) -> String {
    format!("event: error\ndata: {}\n\n", json_status::to_json(status))
}
