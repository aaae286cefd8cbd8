//! Implements `GetWholeResponse`, which streams a read RPC's response of any size in chunks.

use copse_core::Error;
use copse_proto::v1::{
    GetWholeResponseRequest, GetWholeResponseResponse, get_whole_response_request::Read,
    workflow_service_server::WorkflowService,
};
use copse_server::auth::authorize_as;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use prost::Message;
use tonic::{Request, Status};

use super::{WorkflowServiceImpl, step_credentials::set_credential};

const CHUNK_BYTES: usize = 1 << 20;

pub type Chunks = BoxStream<'static, Result<GetWholeResponseResponse, Status>>;

pub async fn get_whole_response(
    service: &WorkflowServiceImpl,
    request: Request<GetWholeResponseRequest>,
) -> Result<Chunks, Status> {
    let tree = &service.tree_client;
    let (metadata, extensions, request) = request.into_parts();
    let call = Request::from_parts(metadata, extensions, ());
    let response_bytes = match request.read {
        Some(Read::GetRun(read_request)) => {
            authorize_as("/copse.v1.WorkflowService/GetRun", &call, &tree.0).await?;
            encode_response(
                service
                    .get_run(call.map(|()| read_request))
                    .await?
                    .into_inner(),
            )
        }
        Some(Read::GetWorkflow(read_request)) => {
            authorize_as("/copse.v1.WorkflowService/GetWorkflow", &call, &tree.0).await?;
            encode_response(
                service
                    .get_workflow(call.map(|()| read_request))
                    .await?
                    .into_inner(),
            )
        }
        Some(Read::GetWorkflowVersion(read_request)) => {
            authorize_as(
                "/copse.v1.WorkflowService/GetWorkflowVersion",
                &call,
                &tree.0,
            )
            .await?;
            let response = service.get_workflow_version(call.map(|()| read_request));
            encode_response(response.await?.into_inner())
        }
        Some(Read::ListAttempts(read_request)) => {
            authorize_as("/copse.v1.WorkflowService/ListAttempts", &call, &tree.0).await?;
            encode_response(
                service
                    .list_attempts(call.map(|()| read_request))
                    .await?
                    .into_inner(),
            )
        }
        Some(Read::StepToken(token)) => {
            authorize_as("/copse.v1.HostService/Poll", &call, &tree.0).await?;
            let namespace = copse_server::parse_namespace(call.metadata())?;
            let engine = service.store.read(&namespace).await?;
            let mut step = engine.get_assigned_step(&token)?;
            set_credential(&service.access, &namespace, &mut step);
            encode_response(step)
        }
        None => {
            let description = "set one of get_run, get_workflow, get_workflow_version, list_attempts and step_token";
            return Err(Error::invalid_field("read", description).into());
        }
    };
    let total_bytes = response_bytes.len();
    let chunks = (0..total_bytes.max(1))
        .step_by(CHUNK_BYTES)
        .map(move |offset| {
            Ok(GetWholeResponseResponse {
                chunk: response_bytes[offset..total_bytes.min(offset + CHUNK_BYTES)].into(),
                total_bytes: total_bytes as u64,
            })
        });
    Ok(stream::iter(chunks).boxed())
}

fn encode_response(response: impl Message) -> Vec<u8> {
    copse_runtime::run_blocking(|| response.encode_to_vec())
}
