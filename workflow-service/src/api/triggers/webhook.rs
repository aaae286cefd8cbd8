//! Verifies and parses webhook deliveries. Only a delivery that starts a run reaches the writer.

use std::borrow::Cow;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use copse_core::{Error, Result, text};
use copse_proto::v1::{DeliverWebhookRequest, DeliverWebhookResponse, WebhookSignature};
use copse_store::Call;
use copse_workflow_core::{engine::WebhookDelivery, ids::WorkflowId};
use ring::digest;
use serde_json::Value;

use super::signature::{self, ID_HEADER, create_signature_error, get_header};
use crate::api::Store;

const MAX_DELIVERY_ID_CHARS: usize = 256;

pub async fn deliver_webhook(
    store: &Store,
    call: Call,
    request: DeliverWebhookRequest,
) -> Result<DeliverWebhookResponse> {
    let id = WorkflowId::new(text::validate_id("workflow", &request.workflow)?);
    let engine = store.read(&call.namespace).await?;
    let (webhook, secret) = engine
        .find_enabled_webhook(id.as_str())
        .ok_or_else(create_signature_error)?;
    signature::verify_request(webhook.signature(), secret, &request, store.now())?;
    let delivery = parse_delivery(webhook.signature(), &request)?;
    if let Some(reason) = delivery.find_mismatch(webhook) {
        return Ok(DeliverWebhookResponse {
            reason,
            ..DeliverWebhookResponse::default()
        });
    }
    let (task, secret) = (delivery.to_task(webhook)?, secret.to_owned());
    let prefetch_keys = vec![engine.get_delivery_key(&id, &delivery.id)];
    drop((engine, delivery, request));
    let write_future = store.write_with_prefetch(&call, prefetch_keys, move |engine, cx| {
        // The owner may have replaced the secret since the signature was verified.
        if engine
            .find_enabled_webhook(id.as_str())
            .is_none_or(|(_, current_secret)| current_secret != secret)
        {
            return Err(create_signature_error());
        }
        engine.accept_delivery(cx, &id, &task)
    });
    write_future.await
}

fn parse_delivery(
    scheme: WebhookSignature,
    request: &DeliverWebhookRequest,
) -> Result<WebhookDelivery> {
    // GitHub's default content type is a form with the one field `payload`. No JSON starts so.
    let json = match form_urlencoded::parse(&request.body).next() {
        Some((name, value)) if name == "payload" => Cow::Owned(value.into_owned().into_bytes()),
        _ => Cow::Borrowed(&request.body[..]),
    };
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json);
    let payload: Value = serde_json::from_slice(json)
        .map_err(|cause| Error::invalid_field("body", format!("is not JSON: {cause}")))?;
    let (id_header, event_type) = if scheme == WebhookSignature::Github {
        ("x-github-delivery", get_header(request, "x-github-event"))
    } else {
        (ID_HEADER, payload["type"].as_str().unwrap_or_default())
    };
    let id = match get_header(request, id_header) {
        "" => BASE64.encode(digest::digest(&digest::SHA256, &request.body)),
        id => text::validate_name(id_header, id, MAX_DELIVERY_ID_CHARS)?.into(),
    };
    Ok(WebhookDelivery {
        id,
        event_type: event_type.into(),
        payload,
    })
}
