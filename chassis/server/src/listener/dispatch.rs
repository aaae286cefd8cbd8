//! Dispatches a port's requests: gRPC goes directly to the routes, and other requests first pass
//! the `Host` and `Origin` checks.

use copse_runtime::{
    routes::ResponseFuture,
    telemetry::{InstrumentedFuture, InstrumentedRoutes, log_http_request},
};
use futures_util::{
    FutureExt,
    future::{Either, ready},
};
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Version,
    header::{CONTENT_TYPE, ORIGIN, X_CONTENT_TYPE_OPTIONS},
};
use tokio::time::timeout;
use tonic::{Status, body::Body};
use tower::ServiceExt;

use super::cors;
use crate::{
    admission::{build_deadline_error, parse_timeout},
    auth::AllowedHosts,
    json_status,
};

pub(super) struct Dispatcher {
    pub routes: InstrumentedRoutes,
    pub hosts: AllowedHosts,
    pub http_router: Option<axum::Router>,
}

impl Dispatcher {
    pub fn dispatch(&self, request: Request<Body>) -> Either<InstrumentedFuture, ResponseFuture> {
        // A browser sends `Origin` with every POST.
        if is_grpc(&request) && !request.headers().contains_key(ORIGIN) {
            Either::Left(self.routes.dispatch(request))
        } else {
            Either::Right(log_http_request(request, |request| {
                self.dispatch_http(request)
            }))
        }
    }

    fn dispatch_http(&self, request: Request<Body>) -> ResponseFuture {
        let grpc_type = get_grpc_content_type(request.headers());
        let allowed_origin = match self.hosts.check_request(&request) {
            Ok(allowed_origin) => allowed_origin,
            Err(error) => {
                tracing::debug!("rejected: the Host or Origin header is not allowed");
                return ready(Ok(build_error_response(error.into(), grpc_type))).boxed();
            }
        };
        let http_router = match &self.http_router {
            Some(http_router) if !is_grpc(&request) => http_router.clone(),
            _ => return self.routes.dispatch(request).boxed(),
        };
        if let Some(origin) = &allowed_origin
            && request.method() == Method::OPTIONS
        {
            return ready(Ok(cors::build_preflight_response(
                origin.clone(),
                request.headers(),
            )))
            .boxed();
        }
        let time_limit = parse_timeout(request.headers());
        let response = http_router.oneshot(request);
        Box::pin(async move {
            let result = match time_limit {
                Some(time_limit) => timeout(time_limit, response)
                    .await
                    .map_err(|_| build_deadline_error(time_limit)),
                None => Ok(response.await),
            };
            let mut response = match result {
                Ok(Ok(response)) => response.map(Body::new),
                Err(status) => build_error_response(status, grpc_type),
            };
            let headers = response.headers_mut();
            headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            if let Some(origin) = allowed_origin {
                cors::add_cors_headers(origin, headers);
            }
            Ok(response)
        })
    }
}

pub(super) fn is_grpc<B>(request: &Request<B>) -> bool {
    let suffix = request
        .headers()
        .get(CONTENT_TYPE)
        .and_then(get_grpc_suffix);
    request.version() == Version::HTTP_2
        && request.method() == Method::POST
        && suffix.is_some_and(|suffix| !suffix.starts_with(b"-web"))
}

/// Returns the request's content type, if it is gRPC or gRPC-Web.
pub(super) fn get_grpc_content_type(headers: &HeaderMap) -> Option<HeaderValue> {
    let content_type = headers.get(CONTENT_TYPE)?;
    get_grpc_suffix(content_type).map(|_| content_type.clone())
}

fn get_grpc_suffix(content_type: &HeaderValue) -> Option<&[u8]> {
    content_type.as_bytes().strip_prefix(b"application/grpc")
}

/// Encodes `status` in the caller's protocol: gRPC or gRPC-Web if `grpc_type` is set, and otherwise
/// JSON.
pub(super) fn build_error_response(
    status: Status,
    grpc_type: Option<HeaderValue>,
) -> Response<Body> {
    let Some(grpc_type) = grpc_type else {
        return json_status::build_response(&status).map(Body::new);
    };
    let mut response = status.into_http();
    response.headers_mut().insert(CONTENT_TYPE, grpc_type);
    response
}
