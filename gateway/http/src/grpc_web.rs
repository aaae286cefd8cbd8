//! Serves gRPC-Web, binary and text. It uses the same paths as JSON, and is selected by content
//! type.

use axum::{extract::Request, response::Response};
use copse_client::Api;
use http::{
    Method, Uri, Version,
    header::{ACCEPT, CONTENT_TYPE, TE},
};
use tonic::body::Body;
use tonic_web::GrpcWebLayer;
use tower::{Layer, ServiceExt};

const GRPC_ENCODING: &str = "grpc-encoding";
const CONTENT_TYPES: [&str; 4] = [
    "application/grpc-web",
    "application/grpc-web+proto",
    "application/grpc-web-text",
    "application/grpc-web-text+proto",
];

pub fn is_grpc_web_request(request: &Request) -> bool {
    let content_type = request.headers().get(CONTENT_TYPE);
    request.method() == Method::POST
        && content_type.is_some_and(|actual_type| {
            CONTENT_TYPES
                .iter()
                .any(|supported_type| actual_type == supported_type)
        })
}

pub async fn handle_request(api: Api, mut request: Request) -> Response {
    // tonic-web selects the response encoding by `Accept`. Unless that header is overridden, a text
    // request with `Accept: */*` receives a binary response.
    let headers = request.headers_mut();
    let accept_header = headers.get(ACCEPT);
    if !accept_header.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc-web")) {
        headers.insert(ACCEPT, headers[CONTENT_TYPE].clone());
    }
    let services = GrpcWebLayer::new().layer(api.map_request(to_grpc_request));
    let Ok(response) = services.oneshot(request).await;
    response.map(axum::body::Body::new)
}

/// Rebuilds `request` as gRPC, dropping cookies and HTTP/1 headers. `Api` adds the caller's
/// metadata.
fn to_grpc_request(request: http::Request<Body>) -> http::Request<Body> {
    let (head, body) = request.into_parts();
    let path = head.uri.into_parts().path_and_query;
    let mut request = http::Request::post(path.map(Uri::from).unwrap_or_default())
        .version(Version::HTTP_2)
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers");
    if let Some(encoding) = head.headers.get(GRPC_ENCODING) {
        request = request.header(GRPC_ENCODING, encoding);
    }
    request
        .body(body)
        .expect("the URI and headers come from a valid request")
}
