//! The layer before every gRPC route: it acquires the call's [`Permit`], decompresses its request,
//! and enforces its deadline.

mod framing;
mod gzip;
mod metering;
mod offload;
mod permit;
mod pool;

use std::{sync::Arc, time::Duration};

use copse_core::Error;
use copse_runtime::{
    Routes,
    auth::get_rules,
    routes::{Handler, ResponseFuture},
};
use futures_util::{FutureExt, future::ready};
use http::{HeaderMap, HeaderName, HeaderValue, Request, header::CONTENT_LENGTH};
use tokio::time::timeout;
use tonic::{Status, body::Body};

pub(crate) use self::permit::MAX_OPEN_CALLS;
pub use self::{
    gzip::decompress_gzip,
    metering::build_body_timeout_error,
    permit::{BODY_PROGRESS_BYTES, BODY_TIMEOUT, Permit},
};
use self::{
    gzip::decompress_messages,
    metering::{CallUsage, RequestBody, meter_response_body},
    permit::may_be_verifiable_later,
};
use crate::auth::Access;

/// The request size limit of the unauthenticated health and reflection services, whose requests
/// contain only a name.
pub(crate) const MAX_OPEN_REQUEST_BYTES: usize = 1024;

const HEALTH_CHECK_PATH: &str = "/grpc.health.v1.Health/Check";
const REFLECTION_PATH_PREFIX: &str = "/grpc.reflection.";

static GRPC_ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");
static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

pub(super) fn wrap_routes(routes: &Routes, access: &Access) -> Routes {
    let access = access.clone();
    routes.with_layer(
        move |request, next| match try_acquire_permit(&access, &request) {
            Err(error) if may_be_verifiable_later(&error) => {
                let (access, next) = (access.clone(), next.clone());
                Box::pin(async move {
                    let (head, body) = request.into_parts();
                    access.wait_until_verifiable(&head.headers).await;
                    let request = Request::from_parts(head, body);
                    let admission = try_acquire_permit(&access, &request);
                    admit_call(admission, request, &next).await
                })
            }
            admission => admit_call(admission, request, next),
        },
    )
}

/// Returns the call's permit, and whether the call is a client stream.
fn try_acquire_permit(access: &Access, request: &Request<Body>) -> Result<(Permit, bool), Error> {
    let path = request.uri().path();
    Ok(match get_rules().get(path) {
        Some(rule) => (
            Permit::try_acquire(access, request.headers(), Some(rule))?,
            rule.is_client_streaming,
        ),
        None if path == HEALTH_CHECK_PATH => (Permit::acquire_for_health_check()?, false),
        None => (
            Permit::acquire_anonymous()?,
            path.starts_with(REFLECTION_PATH_PREFIX),
        ),
    })
}

fn admit_call(
    admission: Result<(Permit, bool), Error>,
    request: Request<Body>,
    next: &Handler,
) -> ResponseFuture {
    admission
        .map_err(Status::from)
        .and_then(|(permit, is_client_stream)| start_call(permit, is_client_stream, request, next))
        .unwrap_or_else(|status| ready(Ok(status.into_http())).boxed())
}

fn start_call(
    permit: Permit,
    is_client_stream: bool,
    mut request: Request<Body>,
    next: &Handler,
) -> Result<ResponseFuture, Status> {
    let is_gzip = take_gzip_encoding(request.headers_mut())?;
    let time_limits = [parse_timeout(request.headers()), permit.max_duration()];
    let time_limit = time_limits.into_iter().flatten().min();

    let usage = Arc::new(CallUsage::new(permit, is_client_stream));
    let response = next(request.map(|body| {
        let body = Body::new(RequestBody::new(body, usage.clone()));
        if is_gzip {
            decompress_messages(body, usage.clone())
        } else {
            body
        }
    }));
    Ok(Box::pin(async move {
        let response = offload::run_handler(response, &usage);
        let Ok(response) = match time_limit {
            Some(time_limit) => timeout(time_limit, response)
                .await
                .unwrap_or_else(|_| Ok(build_deadline_error(time_limit).into_http())),
            None => response.await,
        };
        Ok(match usage.failure() {
            Some(status) => status.clone().into_http(),
            None => response.map(|body| meter_response_body(body, usage)),
        })
    }))
}

/// Returns whether `grpc-encoding` is `gzip`. If so, rewrites `headers` for the decompressed
/// request.
fn take_gzip_encoding(headers: &mut HeaderMap) -> Result<bool, Status> {
    match headers.get(&GRPC_ENCODING).map(HeaderValue::as_bytes) {
        None | Some(b"identity") => Ok(false),
        Some(b"gzip") => {
            headers.remove(&GRPC_ENCODING);
            headers.remove(CONTENT_LENGTH);
            Ok(true)
        }
        Some(_) => {
            let mut status = Error::no_such_method("grpc-encoding must be gzip or identity");
            let supported_encodings = "gzip,identity".parse().expect("the encoding list is ASCII");
            let metadata = status.metadata_mut();
            metadata.insert("grpc-accept-encoding", supported_encodings);
            Err(status)
        }
    }
}

/// Parses `grpc-timeout`: up to eight digits, then a unit.
pub(super) fn parse_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(&GRPC_TIMEOUT)?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * count.parse().ok()?)
}

pub(super) fn build_deadline_error(time_limit: Duration) -> Status {
    Error::timed_out(format!(
        "the call did not complete within its timeout of {time_limit:?}"
    ))
}
