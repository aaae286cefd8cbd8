//! Runs a call with a large request off the runtime's worker threads.
//!
//! Decoding, validating and copying a message take time in proportion to its size, and other calls
//! on the same worker thread would wait for all of it.

use std::{future::poll_fn, pin::Pin};

use copse_runtime::{routes::ResponseFuture, run_blocking};
use futures_util::stream;
use http_body::Body as _;
use http_body_util::StreamBody;
use tonic::body::Body;

use super::metering::CallUsage;

/// The maximum size of a request that is handled on the async worker thread. Handling it takes
/// about a millisecond.
const MAX_INLINE_REQUEST_BYTES: usize = 256 << 10;

/// Awaits `response`. Once the request size in `usage` exceeds `MAX_INLINE_REQUEST_BYTES`, the
/// handler and the response body are polled within `run_blocking`.
pub(super) async fn run_handler(
    mut response: ResponseFuture,
    usage: &CallUsage,
) -> <ResponseFuture as Future>::Output {
    let is_large = || usage.get_held_bytes() > MAX_INLINE_REQUEST_BYTES;
    let Ok(response) = poll_fn(|cx| {
        if is_large() {
            run_blocking(|| response.as_mut().poll(cx))
        } else {
            response.as_mut().poll(cx)
        }
    })
    .await;
    if !is_large() || response.body().is_end_stream() {
        return Ok(response);
    }
    Ok(response.map(|mut body| {
        let frames = stream::poll_fn(move |cx| run_blocking(|| Pin::new(&mut body).poll_frame(cx)));
        Body::new(StreamBody::new(frames))
    }))
}
