//! The handlers that read a workflow's history.

use copse_core::{Error, state::Key};
use copse_proto::v1::{
    ErrorReason, GetWorkflowVersionRequest, GetWorkflowVersionResponse,
    ListWorkflowVersionsRequest, ListWorkflowVersionsResponse, WorkflowVersion,
};
use copse_store::ScanOrder;
use copse_workflow_core::engine::state::{
    archive::StoredMessage,
    version_history::{self, MAX_VERSIONS},
};
use tonic::{Request, Response};

use super::{RpcResult, WorkflowServiceImpl};

pub async fn list_workflow_versions(
    service: &WorkflowServiceImpl,
    request: Request<ListWorkflowVersionsRequest>,
) -> RpcResult<ListWorkflowVersionsResponse> {
    let reader = service.create_run_reader(&request)?;
    let engine = reader.store.read(&reader.namespace).await?;
    let graph = engine.get_workflow(&request.get_ref().workflow)?;
    let prefix = version_history::get_entries_prefix(&graph.id);
    let rows: Vec<(Key, StoredMessage<WorkflowVersion>)> = reader
        .store
        .scan_archive(
            &reader.namespace,
            &prefix,
            None,
            ScanOrder::Descending,
            MAX_VERSIONS,
        )
        .await?;
    let mut versions: Vec<_> = rows
        .into_iter()
        .map(|(_, StoredMessage(entry))| entry)
        .collect();
    // The oldest version has no entry if it is built in, or if release 0.1.0 saved it.
    let unlisted_entry = match versions.last() {
        None => Some(version_history::build_entry(&graph.definition)),
        Some(oldest_entry) => {
            let key = version_history::get_definition_key(&graph.id, oldest_entry.version - 1);
            let workflow = reader.get_archived(&key).await?;
            workflow.as_ref().map(version_history::build_entry)
        }
    };
    versions.extend(unlisted_entry);
    Ok(Response::new(ListWorkflowVersionsResponse { versions }))
}

pub async fn get_workflow_version(
    service: &WorkflowServiceImpl,
    request: Request<GetWorkflowVersionRequest>,
) -> RpcResult<GetWorkflowVersionResponse> {
    let reader = service.create_run_reader(&request)?;
    let engine = reader.store.read(&reader.namespace).await?;
    let GetWorkflowVersionRequest { workflow, version } = request.into_inner();
    let graph = engine.get_workflow(&workflow)?;
    let (id, current_version) = (&graph.id, graph.version());
    let workflow = if version == current_version {
        Some(graph.definition.clone())
    } else {
        let key = version_history::get_definition_key(id, version);
        reader.get_archived(&key).await?
    };
    if workflow.is_none() {
        let message = format!(
            "the history of {id} has no version {version}; the current version is \
             {current_version}, and a history has at most {MAX_VERSIONS} versions"
        );
        return Err(Error::new(ErrorReason::WorkflowNotFound, message).into());
    }
    Ok(Response::new(GetWorkflowVersionResponse {
        workflow,
        omitted: Vec::new(),
    }))
}
