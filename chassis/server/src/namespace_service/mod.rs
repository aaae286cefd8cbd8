//! Implements `NamespaceService` for any list of state machines. `docs/backup.md` is the manual.
//!
//! ```text
//!   gateway ─▶ workflow service ─────▶ tree service
//!              workflow      upstream  channel ▸ roster
//! ```
//!
//! Each state machine refers only to those after it, so a backup reads them in this order, and a
//! restore completes them in the reverse order.

mod chain;
mod upstream;

use std::sync::Arc;

use copse_core::{Error, Namespace, Result, pagination, text};
use copse_proto::v1::{
    namespace_service_server::{NamespaceService, NamespaceServiceServer},
    *,
};
use copse_runtime::{
    MAX_MESSAGE_BYTES, Routes, Shutdown,
    auth::{Claims, Role},
};
use copse_store::{Call, MAX_BLOCK_BYTES, NamespaceAdmin, Replacement, ReplacementMode};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

use self::{
    chain::Chain,
    upstream::{FORWARDED_HEADER, Upstream},
};
use crate::{audit::check_not_bot, parse_call};

type RpcResult<T> = Result<Response<T>, Status>;

/// Returns the routes of a `NamespaceService` that covers `admins`, and then the service at
/// `upstream_routes`. It also continues interrupted restores and deletions until `shutdown` finishes.
pub fn start_namespace_service(
    admins: Vec<NamespaceAdmin>,
    upstream_routes: Option<Routes>,
    shutdown: &Shutdown,
) -> Routes {
    let chain = Chain::start(admins, upstream_routes.map(Upstream), shutdown);
    let server = NamespaceServiceServer::new(NamespaceApi(chain));
    Routes::default().with_service(server.max_decoding_message_size(MAX_MESSAGE_BYTES))
}

struct NamespaceApi(Arc<Chain>);

fn parse_owner_call<T: prost::Name>(request: &Request<T>) -> Result<Call> {
    let call = parse_call(request)?;
    check_not_bot(&call, "manage namespaces")?;
    Ok(call)
}

/// Whether another service forwarded `request`, and so has recorded its audit event.
fn is_forwarded<T>(request: &Request<T>) -> bool {
    request.metadata().contains_key(FORWARDED_HEADER)
        && Claims::from_request(request).is_none_or(|claims| claims.role == Role::Service)
}

fn parse_replacement<T: prost::Name>(
    request: &Request<T>,
    operation_id: &str,
    mode: ReplacementMode,
) -> Result<Replacement> {
    let operation_id = text::validate_id("operation_id", operation_id)?;
    let mut replacement =
        Replacement::from_call(&parse_owner_call(request)?, operation_id.into(), mode);
    replacement.audit_event.take_if(|_| is_forwarded(request));
    Ok(replacement)
}

fn parse_optional_name(field: &str, name: &str) -> Result<Option<Namespace>> {
    let namespace = (!name.is_empty())
        .then(|| Namespace::parse(name))
        .transpose();
    namespace
        .map_err(|mut error| Error::invalid_field(field, error.violations.remove(0).description))
}

#[tonic::async_trait]
impl NamespaceService for NamespaceApi {
    async fn list_namespaces(
        &self,
        request: Request<ListNamespacesRequest>,
    ) -> RpcResult<ListNamespacesResponse> {
        parse_owner_call(&request)?;
        let scope = Claims::from_request(&request).and_then(|claims| claims.namespace.clone());
        let request = request.into_inner();
        let page_size = pagination::parse_page_size(request.page_size)?;
        parse_optional_name("page_token", &request.page_token)?;
        let namespace = match (scope, parse_optional_name("name", &request.name)?) {
            (Some(scope), Some(namespace)) if scope != namespace => {
                let message = format!("this token is only for namespace {scope}");
                return Err(Error::new(ErrorReason::NotPermitted, message).into());
            }
            (scope, namespace) => scope.or(namespace),
        };
        Ok(Response::new(match namespace {
            None => {
                self.0
                    .list_namespaces(&request.page_token, page_size)
                    .await?
            }
            Some(namespace) => ListNamespacesResponse {
                namespaces: self
                    .0
                    .find_namespace(&namespace)
                    .await?
                    .into_iter()
                    .collect(),
                next_page_token: String::new(),
            },
        }))
    }

    type BackUpNamespaceStream = BoxStream<'static, Result<BackUpNamespaceResponse, Status>>;

    async fn back_up_namespace(
        &self,
        request: Request<BackUpNamespaceRequest>,
    ) -> RpcResult<Self::BackUpNamespaceStream> {
        let call = parse_owner_call(&request)?;
        let namespace = call.namespace.clone();
        let info = self.0.find_namespace(&namespace).await?.unwrap_or_default();
        // An event would make an unused or deleted namespace count toward the limit.
        if info.has_data && !is_forwarded(&request) {
            self.0.record_audit_event(call).await?;
        }
        let (chain, (sender, mut receiver)) = (self.0.clone(), mpsc::channel(1));
        let outcome = self.0.spawn_task(async move {
            chain
                .export_namespace(&namespace, &info.last_operation_id, sender)
                .await
        });
        let blocks = stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok);
        let failure = stream::once(outcome)
            .filter_map(|outcome| std::future::ready(outcome.err().map(|error| Err(error.into()))));
        Ok(Response::new(blocks.chain(failure).boxed()))
    }

    async fn upload_backup_block(
        &self,
        request: Request<UploadBackupBlockRequest>,
    ) -> RpcResult<UploadBackupBlockResponse> {
        let namespace = parse_owner_call(&request)?.namespace;
        let mut request = request.into_inner();
        request.operation_id = text::validate_id("operation_id", &request.operation_id)?.into();
        if !(1..=MAX_BLOCK_BYTES).contains(&request.data.len()) {
            let description = format!("must have 1 to {MAX_BLOCK_BYTES} bytes");
            return Err(Error::invalid_field("data", description).into());
        }
        self.0.upload_block(&namespace, request).await?;
        Ok(Response::new(UploadBackupBlockResponse {}))
    }

    async fn restore_namespace(
        &self,
        request: Request<RestoreNamespaceRequest>,
    ) -> RpcResult<RestoreNamespaceResponse> {
        let mode = if request.get_ref().replace {
            ReplacementMode::Restore
        } else {
            ReplacementMode::RestoreIfEmpty
        };
        let replacement = parse_replacement(&request, &request.get_ref().operation_id, mode)?;
        self.0.replace_namespace(replacement).await?;
        Ok(Response::new(RestoreNamespaceResponse {}))
    }

    async fn delete_namespace(
        &self,
        request: Request<DeleteNamespaceRequest>,
    ) -> RpcResult<DeleteNamespaceResponse> {
        let operation_id = match request.get_ref().operation_id.as_str() {
            "" => format!("{:032x}", fastrand::u128(..)),
            operation_id => operation_id.into(),
        };
        let replacement = parse_replacement(&request, &operation_id, ReplacementMode::Delete)?;
        if request.get_ref().name != replacement.namespace.as_str() {
            let description = format!(
                "must be {}, the namespace of this call",
                replacement.namespace
            );
            return Err(Error::invalid_field("name", description).into());
        }
        self.0.replace_namespace(replacement).await?;
        Ok(Response::new(DeleteNamespaceResponse {}))
    }
}
