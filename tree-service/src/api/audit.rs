//! The tree service's part of the audit log, which the workflow service merges with its own.

use copse_core::{
    audit::{RETENTION_DAYS_RANGE, get_shared_events_prefix, merge_pages},
    limit,
};
use copse_proto::v1::{
    ListTreeAuditEventsRequest, ListTreeAuditEventsResponse, SetTreeAuditRetentionRequest,
    SetTreeAuditRetentionResponse,
};
use copse_server::audit;
use copse_tree_core::revocations::Revocations;
use tonic::{Request, Response};

use super::{Api, RpcResult};

pub async fn list_events(
    api: &Api,
    request: Request<ListTreeAuditEventsRequest>,
) -> RpcResult<ListTreeAuditEventsResponse> {
    let call = copse_server::parse_call(&request)?;
    let query = audit::parse_query(&call, &request.into_inner().query.unwrap_or_default())?;
    let prefix = get_shared_events_prefix(&call.namespace);
    let pages = [
        api.store.list_audit_events(&call.namespace, &query).await?,
        api.revocation_store
            .list_audit_events_under(&Revocations::get_namespace(), prefix, &query)
            .await?,
    ];
    let page = Some(merge_pages(pages, query.page_size));
    Ok(Response::new(ListTreeAuditEventsResponse { page }))
}

pub async fn set_retention(
    api: &Api,
    request: Request<SetTreeAuditRetentionRequest>,
) -> RpcResult<SetTreeAuditRetentionResponse> {
    let call = copse_server::parse_call(&request)?.with_quota_exemption();
    audit::check_not_bot(&call, "change audit_retention_days")?;
    let day_count = request.get_ref().audit_retention_days;
    limit::check_range(
        "audit_retention_days",
        Some(day_count),
        RETENTION_DAYS_RANGE,
    )?;
    let write_future = api.store.write(&call, move |roster, cx| {
        roster.run_transaction(cx, |transaction| {
            transaction.set_audit_retention(day_count);
            Ok(())
        })?;
        let revision = cx.get_revision();
        Ok(SetTreeAuditRetentionResponse { revision })
    });
    Ok(Response::new(write_future.await?))
}
