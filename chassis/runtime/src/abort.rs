//! Aborts a call from outside its handler, with an error status.

use copse_core::Error;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyStream, StreamBody};
use tonic::{Status, body::Body};

use crate::routes::ResponseFuture;

/// Returns `response` and streams its body until `abort` resolves. The call then fails with that
/// error.
pub async fn abort_call_on(
    response: ResponseFuture,
    abort: impl Future<Output = Error> + Send + 'static,
) -> Response<Body> {
    let mut abort = Box::pin(abort);
    tokio::select! {
        biased;
        Ok(response) = response => response.map(|body| abort_body_on(body, abort)),
        error = &mut abort => Status::from(error).into_http(),
    }
}

fn abort_body_on(body: Body, abort: impl Future<Output = Error> + Send + Unpin + 'static) -> Body {
    // An error response has only headers, and gRPC requires that they end the stream.
    if body.is_end_stream() {
        return body;
    }
    let frames = stream::unfold(Some((BodyStream::new(body), abort)), async |state| {
        let (mut frames, mut abort) = state?;
        tokio::select! {
            biased;
            error = &mut abort => Some((build_error_trailers(error), None)),
            frame = frames.next() => Some((frame?, Some((frames, abort)))),
        }
    });
    Body::new(StreamBody::new(frames))
}

fn build_error_trailers(error: Error) -> Result<Frame<bytes::Bytes>, Status> {
    let mut trailers = HeaderMap::new();
    Status::from(error).add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}
