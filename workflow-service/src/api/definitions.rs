//! The handlers that read workflows, and that read or update their settings.

use copse_core::pagination;
use copse_proto::v1::*;
use tonic::{Request, Response};

use super::{RpcResult, WorkflowServiceImpl, edits::EditHandler};

pub async fn get_workflow(
    service: &WorkflowServiceImpl,
    request: Request<GetWorkflowRequest>,
) -> RpcResult<GetWorkflowResponse> {
    let engine = service
        .store
        .read(&copse_server::parse_namespace(request.metadata())?)
        .await?;
    let graph = engine.get_workflow(&request.get_ref().workflow)?;
    let workflow = Some(engine.with_trigger_status(graph.definition.clone()));
    Ok(Response::new(GetWorkflowResponse {
        workflow,
        omitted: Vec::new(),
    }))
}

pub async fn list_workflows(
    service: &WorkflowServiceImpl,
    request: Request<ListWorkflowsRequest>,
) -> RpcResult<ListWorkflowsResponse> {
    let page_size = pagination::parse_page_size(request.get_ref().page_size)?;
    let engine = service
        .store
        .read(&copse_server::parse_namespace(request.metadata())?)
        .await?;
    let graphs = engine.list_workflows_after(&request.get_ref().page_token);
    let workflows = graphs.map(|graph| {
        (
            graph.id.to_string(),
            engine.with_trigger_status(graph.definition.clone()),
        )
    });
    let (workflows, next_page_token) = pagination::take_page(workflows, page_size);
    Ok(Response::new(ListWorkflowsResponse {
        workflows,
        next_page_token,
        omitted: Vec::new(),
    }))
}

pub async fn update_workflow(
    service: &WorkflowServiceImpl,
    request: Request<UpdateWorkflowRequest>,
) -> RpcResult<UpdateWorkflowResponse> {
    let edit_handler = EditHandler::new(&service.store, &service.tree_client, &request)?;
    let update_request = request.into_inner();
    let authorize = edit_handler
        .prepare_authorization(&update_request.workflow)
        .await?;
    let names = vec![update_request.workflow.clone()];
    let write_future = edit_handler.write_versions(names, move |engine, cx| {
        authorize(engine)?;
        let workflow = engine.update_workflow(cx, &update_request)?;
        let workflow = Some(engine.with_trigger_status(workflow));
        let revision = cx.get_revision();
        Ok(UpdateWorkflowResponse {
            workflow,
            revision,
            omitted: Vec::new(),
        })
    });
    Ok(Response::new(write_future.await?))
}

pub async fn get_workflow_settings(
    service: &WorkflowServiceImpl,
    request: Request<GetWorkflowSettingsRequest>,
) -> RpcResult<GetWorkflowSettingsResponse> {
    let engine = service
        .store
        .read(&copse_server::parse_namespace(request.metadata())?)
        .await?;
    let settings = Some(engine.get_settings());
    Ok(Response::new(GetWorkflowSettingsResponse { settings }))
}

pub async fn update_workflow_settings(
    service: &WorkflowServiceImpl,
    request: Request<UpdateWorkflowSettingsRequest>,
) -> RpcResult<UpdateWorkflowSettingsResponse> {
    let call = copse_server::parse_call(&request)?;
    let update_request = request.into_inner();
    let sets_retention = copse_workflow_core::engine::sets_audit_retention(&update_request);
    if sets_retention {
        copse_server::audit::check_not_bot(&call, "change audit_retention_days")?;
    }
    let write_future = service.store.write(&call, move |engine, cx| {
        let settings = Some(engine.update_settings(cx, &update_request)?);
        let revision = cx.get_revision();
        Ok(UpdateWorkflowSettingsResponse { settings, revision })
    });
    let response = write_future.await?;
    if sets_retention {
        super::audit::send_retention(service, &call.namespace).await?;
    }
    Ok(Response::new(response))
}
