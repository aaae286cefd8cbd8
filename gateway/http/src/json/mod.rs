//! JSON over HTTP for every RPC, derived from the descriptors. `docs/json.md` is the manual.
//!
//! ```text
//!   POST /copse.v1.Service/Method ─▶ methods ─▶ request_body ─▶ transcode ─▶ Api ─▶ JSON, or sse
//!                                       └─▶ grpc_web ──────────────────────────┘
//! ```

mod headers;
mod methods;
mod openapi;
pub(crate) mod sse;

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use copse_client::{Api, transcode};
use copse_core::Error;
use copse_runtime::{Shutdown, auth::get_rules};
use copse_server::{Permit, auth::Access};
use futures_util::{FutureExt, stream};
use http::{HeaderValue, header::CONTENT_TYPE, request::Parts};
use prost_reflect::MethodDescriptor;
use tonic::{Status, Streaming};
use tower::service_fn;

use crate::{BodyReader, HttpError, grpc_web};

const JSON: &str = "application/json";

struct JsonHandler {
    api: Api,
    access: Access,
    shutdown: Shutdown,
}

/// Creates the router for JSON, gRPC-Web and `/openapi.json`. It includes the fallback handler, so
/// it also reports paths that no interface serves.
pub fn create_router(api: Api, access: Access, shutdown: &Shutdown) -> Router {
    let handler = Arc::new(JsonHandler {
        api,
        access,
        shutdown: shutdown.clone(),
    });
    let rpc_service = service_fn(move |request| {
        handler
            .clone()
            .handle_request(request)
            .map(Ok::<_, Infallible>)
    });
    let openapi_route =
        get(openapi::serve_document).fallback(async || HttpError::method_not_allowed("GET"));
    Router::new()
        .route("/openapi.json", openapi_route)
        .fallback_service(rpc_service)
}

impl JsonHandler {
    async fn handle_request(self: Arc<Self>, request: Request) -> Response {
        let api = self.api.with_caller_metadata(request.headers());
        if grpc_web::is_grpc_web_request(&request) {
            return grpc_web::handle_request(api, request).await;
        }
        let (head, body) = request.into_parts();
        let mut body_reader = BodyReader::new(&head.headers, body);
        match self.call_method(&api, &head, &mut body_reader).await {
            Ok(response) => response,
            Err(error) => {
                body_reader.discard().await;
                error.into_response()
            }
        }
    }

    async fn call_method(
        &self,
        api: &Api,
        head: &Parts,
        body_reader: &mut BodyReader,
    ) -> Result<Response, HttpError> {
        let method = methods::find_method(head)?;
        headers::check_headers(&head.headers)?;
        let rule = get_rules().get(head.uri.path());
        let mut permit = Permit::acquire(&self.access, &head.headers, rule).await?;
        let text = body_reader.read(&mut permit).await?;
        // The service accounts only for the memory of messages that it has read, so `permit` is
        // held for the duration of a client stream to cover the unread messages.
        let (requests, permit) = if method.is_client_streaming() {
            let requests = transcode::encode_json_list(&method.input(), &text);
            (requests, Some(permit))
        } else {
            let request = transcode::encode_json(&method.input(), &text);
            drop(permit);
            (request.map(|request| vec![request]), None)
        };
        drop(text);
        let requests = stream::iter(requests.map_err(Status::from)?);
        let responses = api.call_streaming(method, requests).await?;
        if method.is_server_streaming() {
            Ok(sse::build_response(
                method,
                responses,
                &self.shutdown,
                permit,
            ))
        } else {
            Ok(build_unary_response(method, responses).await?)
        }
    }
}

async fn build_unary_response(
    method: &MethodDescriptor,
    mut responses: Streaming<Bytes>,
) -> Result<Response, Status> {
    let response = responses
        .message()
        .await?
        .ok_or_else(|| Error::internal("a unary RPC returned no response message"))?;
    responses.trailers().await?;
    let mut text = Vec::with_capacity(256 + 4 * response.len());
    transcode::write_json(&method.output(), &response, &mut text).map_err(Error::internal)?;
    text.push(b'\n');
    Ok(([(CONTENT_TYPE, HeaderValue::from_static(JSON))], text).into_response())
}
