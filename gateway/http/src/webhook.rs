//! Receives webhook deliveries, and forwards them to the workflow service, which verifies them.

use std::sync::Arc;

use axum::{
    Router,
    body::HttpBody,
    extract::{Path, Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use copse_client::Api;
use copse_core::{Namespace, text};
use copse_proto::v1::{DeliverWebhookRequest, trigger_service_client::TriggerServiceClient};
use copse_server::{Permit, auth::WEBHOOK_PATH_PREFIX};
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use serde_json::json;

use crate::{BodyReader, HttpError};

const MAX_BODY_BYTES: usize = 8 << 20;
/// The headers that the signature schemes read. No other header is forwarded, so a sender cannot
/// set metadata such as `copse-caller`.
const FORWARDED_HEADERS: [&str; 6] = [
    "x-hub-signature-256",
    "x-github-delivery",
    "x-github-event",
    "webhook-id",
    "webhook-timestamp",
    "webhook-signature",
];

/// Creates the router for `POST /webhooks/NAMESPACE/WORKFLOW`. A sender has no token, so
/// `service_api` must add a service token.
pub fn create_router(service_api: Api) -> Router {
    let route = post(handle_delivery).fallback(async || HttpError::method_not_allowed("POST"));
    Router::new()
        .route(
            &format!("{WEBHOOK_PATH_PREFIX}{{namespace}}/{{workflow}}"),
            route,
        )
        .with_state(Arc::new(service_api))
}

async fn handle_delivery(
    State(api): State<Arc<Api>>,
    Path(target): Path<(String, String)>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let declared_bytes = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut body_reader = BodyReader::new(&head.headers, body);
    let result = match check_size(declared_bytes) {
        Ok(()) => forward_delivery(&api, target, &head.headers, &mut body_reader).await,
        Err(error) => Err(error),
    };
    match result {
        Ok(response) => response,
        Err(error) => {
            body_reader.discard().await;
            error.into_response()
        }
    }
}

async fn forward_delivery(
    api: &Api,
    (namespace, workflow): (String, String),
    headers: &HeaderMap,
    body_reader: &mut BodyReader,
) -> Result<Response, HttpError> {
    let namespace = Namespace::parse(&namespace)?;
    text::validate_id("workflow", &workflow)?;
    let mut permit = Permit::acquire_for_webhook(&namespace)?;
    let body = body_reader.read(&mut permit).await?;
    check_size(body.len())?;
    let get_header = |name: &str| Some((name.into(), headers.get(name)?.to_str().ok()?.into()));
    let headers = FORWARDED_HEADERS
        .into_iter()
        .filter_map(get_header)
        .collect();
    let request = copse_runtime::create_request(
        &namespace,
        DeliverWebhookRequest {
            workflow,
            headers,
            body,
        },
    );
    let response = TriggerServiceClient::new(api.clone())
        .deliver_webhook(request)
        .await?
        .into_inner();
    let status = if response.started {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    let body =
        json!({"started": response.started, "runId": response.run_id, "reason": response.reason});
    Ok((
        status,
        [(CONTENT_TYPE, "application/json")],
        format!("{body}\n"),
    )
        .into_response())
}

fn check_size(byte_count: usize) -> Result<(), HttpError> {
    if byte_count > MAX_BODY_BYTES {
        let message = format!("the body has {byte_count} bytes, and the limit is {MAX_BODY_BYTES}");
        return Err(HttpError::invalid_request(
            StatusCode::PAYLOAD_TOO_LARGE,
            message,
        ));
    }
    Ok(())
}
