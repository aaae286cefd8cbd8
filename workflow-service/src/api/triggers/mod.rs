//! Implements `TriggerService`.

mod sender;
mod signature;
mod webhook;

use copse_core::{Error, Namespace, Result, text};
use copse_proto::v1::{trigger_service_server::TriggerService, *};
use copse_store::Call;
use copse_workflow_core::{engine::EndpointCommand, ids::EndpointId};
use reqwest::Url;
use tonic::{Request, Response};

pub use self::sender::NotificationSender;
use super::{RpcResult, Store, get_acting_bot};

const MAX_URL_CHARS: usize = 2048;
const MAX_CONSOLE_URL_CHARS: usize = 256;

pub struct TriggerServiceImpl(pub Store);

#[tonic::async_trait]
impl TriggerService for TriggerServiceImpl {
    async fn set_webhook_secret(
        &self,
        request: Request<SetWebhookSecretRequest>,
    ) -> RpcResult<SetWebhookSecretResponse> {
        let call = parse_owner_call(&request)?;
        let (request, namespace) = (request.into_inner(), call.namespace.clone());
        let secret = match request.secret.as_str() {
            "" => signature::generate_secret()?,
            secret => secret.trim().into(),
        };
        let write_future = self.0.write(&call, move |engine, cx| {
            let (id, webhook) = engine.get_webhook_spec(&request.workflow)?;
            signature::parse_secret(webhook.signature(), &secret)?;
            let id = id.clone();
            cx.get_audit_notes().target = Some(id.to_string());
            engine.set_webhook_secret(cx, &id, Some(&secret));
            let parts = [namespace.as_str(), id.as_str()].map(encode_path_segment);
            Ok(SetWebhookSecretResponse {
                secret: secret.clone(),
                path: format!("/webhooks/{}", parts.join("/")),
                revision: cx.get_revision(),
            })
        });
        Ok(Response::new(write_future.await?))
    }

    async fn delete_webhook_secret(
        &self,
        request: Request<DeleteWebhookSecretRequest>,
    ) -> RpcResult<DeleteWebhookSecretResponse> {
        let call = parse_owner_call(&request)?.with_quota_exemption();
        let workflow = request.into_inner().workflow;
        let write_future = self.0.write(&call, move |engine, cx| {
            let id = engine.get_workflow(&workflow)?.id.clone();
            cx.get_audit_notes().target = Some(id.to_string());
            engine.set_webhook_secret(cx, &id, None);
            Ok(DeleteWebhookSecretResponse {
                revision: cx.get_revision(),
            })
        });
        Ok(Response::new(write_future.await?))
    }

    async fn deliver_webhook(
        &self,
        request: Request<DeliverWebhookRequest>,
    ) -> RpcResult<DeliverWebhookResponse> {
        let call = parse_owner_call(&request)?;
        Ok(Response::new(
            webhook::deliver_webhook(&self.0, call, request.into_inner()).await?,
        ))
    }

    async fn save_notification_endpoint(
        &self,
        request: Request<SaveNotificationEndpointRequest>,
    ) -> RpcResult<SaveNotificationEndpointResponse> {
        let call = parse_owner_call(&request)?;
        let command = parse_endpoint(request.into_inner(), &call.namespace)?;
        let write_future = self
            .0
            .write(&call, move |engine, cx| engine.save_endpoint(cx, &command));
        Ok(Response::new(write_future.await?))
    }

    async fn list_notification_endpoints(
        &self,
        request: Request<ListNotificationEndpointsRequest>,
    ) -> RpcResult<ListNotificationEndpointsResponse> {
        let call = parse_owner_call(&request)?;
        let endpoints = self.0.read(&call.namespace).await?.list_endpoints();
        Ok(Response::new(ListNotificationEndpointsResponse {
            endpoints,
        }))
    }

    async fn send_test_notification(
        &self,
        request: Request<SendTestNotificationRequest>,
    ) -> RpcResult<SendTestNotificationResponse> {
        let call = parse_owner_call(&request)?;
        let id = EndpointId::new(&request.get_ref().endpoint);
        let write_future = self.0.write(&call, move |engine, cx| {
            let endpoint = Some(engine.send_test_notification(cx, &id)?);
            Ok(SendTestNotificationResponse {
                endpoint,
                revision: cx.get_revision(),
            })
        });
        Ok(Response::new(write_future.await?))
    }

    async fn delete_notification_endpoint(
        &self,
        request: Request<DeleteNotificationEndpointRequest>,
    ) -> RpcResult<DeleteNotificationEndpointResponse> {
        let call = parse_owner_call(&request)?.with_quota_exemption();
        let id = EndpointId::new(&request.get_ref().endpoint);
        let write_future = self.0.write(&call, move |engine, cx| {
            engine.delete_endpoint(cx, &id)?;
            Ok(DeleteNotificationEndpointResponse {
                revision: cx.get_revision(),
            })
        });
        Ok(Response::new(write_future.await?))
    }
}

/// Parses a call, and rejects it if it names a bot. A server without a key checks no access level.
fn parse_owner_call<T: prost::Name>(request: &Request<T>) -> Result<Call> {
    let call = copse_server::parse_call(request)?;
    if get_acting_bot(&call).is_some() {
        let message = "only the owner may manage webhooks and notifications";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    Ok(call)
}

fn parse_endpoint(
    mut request: SaveNotificationEndpointRequest,
    namespace: &Namespace,
) -> Result<EndpointCommand> {
    let url = parse_url("url", &request.url, MAX_URL_CHARS)?;
    let console_url = parse_url("console_url", &request.console_url, MAX_CONSOLE_URL_CHARS)?;
    let console_origin = console_url.origin().ascii_serialization();
    if console_url.as_str().trim_end_matches('/') != console_origin {
        let description =
            "must have only a scheme, a host and a port, such as https://copse.example.com";
        return Err(Error::invalid_field("console_url", description));
    }
    if !request.secret.is_empty() {
        signature::parse_secret(WebhookSignature::Standard, &request.secret)?;
    }
    request.secret = request.secret.trim().into();
    request.url = url.to_string();
    request.console_url = format!(
        "{console_origin}/@{}",
        encode_path_segment(namespace.as_str())
    );
    Ok(EndpointCommand {
        request,
        origin: url.origin().ascii_serialization(),
        generated_secret: signature::generate_secret()?,
    })
}

/// Parses an HTTP URL. The error does not quote `input`, which may be a secret.
fn parse_url(field: &str, input: &str, max_chars: usize) -> Result<Url> {
    let url = Url::parse(text::validate_name(field, input, max_chars)?).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::invalid_field(field, "must be an absolute http or https URL"))
}

fn encode_path_segment(segment: &str) -> String {
    // A form encodes a space as `+`, and a literal `+` as `%2B`.
    let encoded: String = form_urlencoded::byte_serialize(segment.as_bytes()).collect();
    encoded.replace('+', "%20")
}
