//! Load-balances calls to a remote service across its replicas, forwarding them as bytes.
//!
//! A call is retried only when it is certain that no replica processed it.

mod replay_body;
mod replicas;

use std::{error::Error as StdError, iter, sync::Arc};

use copse_core::Error;
use copse_proto::v1::ErrorReason;
use futures_util::{FutureExt, StreamExt};
use http::{Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyStream, StreamBody};
use tonic::{Code, ConnectError, Status, TimeoutExpired, body::Body, transport};
use tower::ServiceExt;

use self::{
    replay_body::ReplayBody,
    replicas::{Replicas, resolve_with_system_dns},
};
use crate::{Routes, TlsRoots, target::Target, telemetry};

const MAX_ATTEMPTS: usize = 8;

impl Routes {
    /// Forwards calls to `services` as bytes, round-robin across the addresses of the
    /// comma-separated `urls`. Connects on first use.
    pub fn from_urls(
        urls: &str,
        tls_roots: &TlsRoots,
        services: &[&'static str],
    ) -> anyhow::Result<Self> {
        let balancer = Balancer::new(urls, tls_roots)?;
        Ok(services.iter().fold(Self::default(), |routes, &name| {
            let balancer = balancer.clone();
            let handler =
                move |request| balancer.clone().forward_call(name, request).map(Ok).boxed();
            routes.with_handler(name, Arc::new(handler))
        }))
    }
}

#[derive(Clone)]
struct Balancer(Arc<Replicas>);

impl Balancer {
    /// `urls` is a comma-separated list of one or more URLs.
    fn new(urls: &str, tls_roots: &TlsRoots) -> anyhow::Result<Self> {
        let targets = urls
            .split(',')
            .map(|url| Target::parse(url.trim(), tls_roots));
        let targets = targets.collect::<anyhow::Result<_>>()?;
        Ok(Self(Replicas::new(targets, resolve_with_system_dns)))
    }

    async fn forward_call(self, name: &'static str, mut request: Request<Body>) -> Response<Body> {
        telemetry::inject_headers(request.headers_mut());
        match self.send_with_retries(request).await {
            Ok(response) if response.body().is_end_stream() => response,
            // Convert a transport error in the response body to a retryable status.
            Ok(response) => response.map(|body| {
                let frames = BodyStream::new(body).map(move |frame| {
                    frame.or_else(|cause| {
                        let mut trailers = http::HeaderMap::new();
                        build_unreachable_error(name, cause).add_header(&mut trailers)?;
                        Ok::<_, Status>(Frame::trailers(trailers))
                    })
                });
                Body::new(StreamBody::new(frames))
            }),
            Err(cause) => build_unreachable_error(name, cause).into_http(),
        }
    }

    async fn send_with_retries(&self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (head, body) = request.into_parts();
        let body = ReplayBody::new(body);
        let (mut unreachable_addresses, mut last_error) = (Vec::new(), None);
        for attempt in (0..MAX_ATTEMPTS).map_while(|_| body.start_attempt()) {
            let mut replica = self.0.select_next(&unreachable_addresses);
            if replica.is_none() {
                let dns_error = self.0.resolve_targets().await.err();
                last_error = last_error.or(dns_error.map(Status::unavailable));
                replica = self.0.select_next(&unreachable_addresses);
            }
            let Some((address, channel)) = replica else {
                tracing::debug!(
                    unreachable_count = unreachable_addresses.len(),
                    "no replica is available"
                );
                break;
            };
            tracing::debug!(%address, "forwarding to a replica");
            let request = Request::from_parts(head.clone(), attempt);
            let error = match channel.oneshot(request).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            if find_cause::<ConnectError>(&error).is_some() {
                self.0.deprioritize_address(address);
                unreachable_addresses.push(address);
            }
            let may_retry = find_cause::<TimeoutExpired>(&error).is_none()
                && (!body.is_started() || find_cause(&error).is_some_and(is_unprocessed));
            let status = Status::from_error(error.into());
            let cause = status.message();
            tracing::debug!(%address, cause, may_retry, "forwarding failed");
            last_error = Some(status);
            if !may_retry {
                break;
            }
        }
        Err(last_error.unwrap_or_else(|| Status::unavailable("its name has no address")))
    }
}

/// Whether `error` is a graceful `GOAWAY` or a `REFUSED_STREAM`, by which HTTP/2 guarantees that
/// the request was not processed (RFC 9113, 8.7).
fn is_unprocessed(error: &h2::Error) -> bool {
    let expected_reason = if error.is_go_away() {
        h2::Reason::NO_ERROR
    } else {
        h2::Reason::REFUSED_STREAM
    };
    error.is_remote() && error.reason() == Some(expected_reason)
}

fn find_cause<E: StdError + 'static>(error: &transport::Error) -> Option<&E> {
    iter::successors(error.source(), |&cause| cause.source()).find_map(|cause| cause.downcast_ref())
}

fn build_unreachable_error(name: &str, cause: Status) -> Status {
    if cause.code() == Code::Cancelled && cause.message() == TimeoutExpired(()).to_string() {
        return Error::timed_out(format!("{name} did not answer in time"));
    }
    let message = format!("{name} cannot be reached ({}); retry", cause.message());
    Error::new(ErrorReason::ServiceUnavailable, message).into()
}
