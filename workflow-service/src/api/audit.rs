//! Merges the audit logs of both services, and passes the retention setting to the tree service.

use copse_core::{Error, Namespace, Result, audit::merge_pages};
use copse_proto::v1::{
    ErrorReason, ListAuditEventsRequest, ListAuditEventsResponse, ListTreeAuditEventsRequest,
    SetTreeAuditRetentionRequest, lease_service_client::LeaseServiceClient,
};
use copse_runtime::create_request;
use tokio::time::timeout;
use tonic::{Request, Response};

use super::{RpcResult, WorkflowServiceImpl, tree::CALL_TIMEOUT};

pub async fn list_events(
    service: &WorkflowServiceImpl,
    request: Request<ListAuditEventsRequest>,
) -> RpcResult<ListAuditEventsResponse> {
    let call = copse_server::parse_call(&request)?;
    let query = copse_server::audit::parse_query(&call, request.get_ref())?;
    let tree_request = ListTreeAuditEventsRequest {
        query: Some(request.into_inner()),
    };
    let mut client = LeaseServiceClient::new(service.tree_client.0.clone())
        .max_decoding_message_size(usize::MAX);
    let tree_future = client.list_tree_audit_events(create_request(&call.namespace, tree_request));
    let (tree_result, workflow_page) = tokio::join!(
        timeout(CALL_TIMEOUT, tree_future),
        service.store.list_audit_events(&call.namespace, &query)
    );
    let Ok(Ok(tree_response)) = tree_result else {
        let message = "the tree service did not return its audit events; retry";
        return Err(Error::new(ErrorReason::ServiceUnavailable, message).into());
    };
    let tree_page = tree_response.into_inner().page.unwrap_or_default();
    let page = merge_pages([tree_page, workflow_page?], query.page_size);
    Ok(Response::new(page))
}

/// Sends the stored `audit_retention_days` to the tree service, and again if a concurrent update
/// has changed it meanwhile, so that the last value sent is the stored one.
pub async fn send_retention(service: &WorkflowServiceImpl, namespace: &Namespace) -> Result<()> {
    let mut sent_days = None;
    loop {
        let settings = service.store.read(namespace).await?.get_settings();
        let audit_retention_days = settings.audit_retention_days;
        if sent_days.replace(audit_retention_days) == Some(audit_retention_days) {
            return Ok(());
        }
        let request = SetTreeAuditRetentionRequest {
            audit_retention_days,
        };
        let mut client = LeaseServiceClient::new(service.tree_client.0.clone());
        let call_future = client.set_tree_audit_retention(create_request(namespace, request));
        if !matches!(timeout(CALL_TIMEOUT, call_future).await, Ok(Ok(_))) {
            let message = "audit_retention_days was stored, but the tree service did not confirm \
                           it for its own events; repeat this call";
            return Err(Error::new(ErrorReason::ServiceUnavailable, message));
        }
    }
}
