//! Implements `WorkflowService`, by passing each RPC to the module that handles it.

use copse_core::{Error, Result};
use copse_proto::v1::{workflow_service_server::WorkflowService, *};
use copse_server::auth::{Access, StepLookup};
use copse_workflow_core::{engine::ClearMode, graph::templates};
use tonic::{Request, Response};

use super::{
    RpcResult, Store, TreeClient, cards::CardHandler, control::clear_lane, definitions,
    edits::EditHandler, run_handlers, runs::RunReader, step_credentials::StoredSteps, versions,
    watch, whole_response,
};

/// The `WorkflowService` handlers, with the store and a client of the tree service.
pub struct WorkflowServiceImpl {
    pub store: Store,
    pub tree_client: TreeClient,
    pub access: Access,
}

#[tonic::async_trait]
impl WorkflowService for WorkflowServiceImpl {
    async fn save_workflow(
        &self,
        request: Request<SaveWorkflowRequest>,
    ) -> RpcResult<SaveWorkflowResponse> {
        let edit_handler = EditHandler::new(&self.store, &self.tree_client, &request)?;
        Ok(Response::new(
            edit_handler.save_workflow(request.into_inner()).await?,
        ))
    }

    async fn apply_workflows(
        &self,
        request: Request<ApplyWorkflowsRequest>,
    ) -> RpcResult<ApplyWorkflowsResponse> {
        let edit_handler = EditHandler::new(&self.store, &self.tree_client, &request)?;
        Ok(Response::new(
            edit_handler.apply_workflows(request.into_inner()).await?,
        ))
    }

    async fn list_workflow_versions(
        &self,
        request: Request<ListWorkflowVersionsRequest>,
    ) -> RpcResult<ListWorkflowVersionsResponse> {
        versions::list_workflow_versions(self, request).await
    }

    async fn get_workflow_version(
        &self,
        request: Request<GetWorkflowVersionRequest>,
    ) -> RpcResult<GetWorkflowVersionResponse> {
        versions::get_workflow_version(self, request).await
    }

    async fn get_workflow(
        &self,
        request: Request<GetWorkflowRequest>,
    ) -> RpcResult<GetWorkflowResponse> {
        definitions::get_workflow(self, request).await
    }

    async fn list_workflows(
        &self,
        request: Request<ListWorkflowsRequest>,
    ) -> RpcResult<ListWorkflowsResponse> {
        definitions::list_workflows(self, request).await
    }

    async fn list_templates(
        &self,
        _: Request<ListTemplatesRequest>,
    ) -> RpcResult<ListTemplatesResponse> {
        let templates = templates::list_definitions();
        Ok(Response::new(ListTemplatesResponse { templates }))
    }

    async fn update_workflow(
        &self,
        request: Request<UpdateWorkflowRequest>,
    ) -> RpcResult<UpdateWorkflowResponse> {
        definitions::update_workflow(self, request).await
    }

    async fn reset_workflow(
        &self,
        request: Request<ResetWorkflowRequest>,
    ) -> RpcResult<ResetWorkflowResponse> {
        let edit_handler = EditHandler::new(&self.store, &self.tree_client, &request)?;
        let (ended, revision) =
            clear_lane(&edit_handler, &request.get_ref().workflow, ClearMode::Reset).await?;
        Ok(Response::new(ResetWorkflowResponse { ended, revision }))
    }

    async fn delete_workflow(
        &self,
        request: Request<DeleteWorkflowRequest>,
    ) -> RpcResult<DeleteWorkflowResponse> {
        let edit_handler = EditHandler::new(&self.store, &self.tree_client, &request)?;
        let (ended, revision) = clear_lane(
            &edit_handler,
            &request.get_ref().workflow,
            ClearMode::Delete,
        )
        .await?;
        Ok(Response::new(DeleteWorkflowResponse { ended, revision }))
    }

    async fn get_workflow_settings(
        &self,
        request: Request<GetWorkflowSettingsRequest>,
    ) -> RpcResult<GetWorkflowSettingsResponse> {
        definitions::get_workflow_settings(self, request).await
    }

    async fn update_workflow_settings(
        &self,
        request: Request<UpdateWorkflowSettingsRequest>,
    ) -> RpcResult<UpdateWorkflowSettingsResponse> {
        definitions::update_workflow_settings(self, request).await
    }

    async fn list_audit_events(
        &self,
        request: Request<ListAuditEventsRequest>,
    ) -> RpcResult<ListAuditEventsResponse> {
        super::audit::list_events(self, request).await
    }

    async fn pause_run(&self, request: Request<PauseRunRequest>) -> RpcResult<PauseRunResponse> {
        run_handlers::pause_run(self, request).await
    }

    async fn resume_run(&self, request: Request<ResumeRunRequest>) -> RpcResult<ResumeRunResponse> {
        run_handlers::resume_run(self, request).await
    }

    async fn list_lanes(&self, request: Request<ListLanesRequest>) -> RpcResult<ListLanesResponse> {
        let run_reader = self.create_run_reader(&request)?;
        Ok(Response::new(
            run_reader.list_lanes(request.get_ref()).await?,
        ))
    }

    async fn list_run_events(
        &self,
        request: Request<ListRunEventsRequest>,
    ) -> RpcResult<ListRunEventsResponse> {
        let run_reader = self.create_run_reader(&request)?;
        Ok(Response::new(
            run_reader.list_events(request.get_ref()).await?,
        ))
    }

    async fn list_leases(
        &self,
        request: Request<ListLeasesRequest>,
    ) -> RpcResult<ListLeasesResponse> {
        let run_reader = self.create_run_reader(&request)?;
        Ok(Response::new(
            run_reader.list_leases(request.get_ref()).await?,
        ))
    }

    type WatchRunsStream = watch::ResponseStream;

    async fn watch_runs(
        &self,
        request: Request<WatchRunsRequest>,
    ) -> RpcResult<watch::ResponseStream> {
        let namespace = copse_server::parse_namespace(request.metadata())?;
        let responses = watch::watch_runs(&self.store, &namespace, request.get_ref()).await?;
        Ok(Response::new(responses))
    }

    async fn delegate_task(
        &self,
        request: Request<DelegateTaskRequest>,
    ) -> RpcResult<DelegateTaskResponse> {
        let response = super::delegation::delegate_task(&self.store, &self.tree_client, request);
        Ok(Response::new(response.await?))
    }

    async fn start_run(&self, request: Request<StartRunRequest>) -> RpcResult<StartRunResponse> {
        run_handlers::start_run(self, request).await
    }

    async fn ingest_card(
        &self,
        request: Request<IngestCardRequest>,
    ) -> RpcResult<IngestCardResponse> {
        let card_handler = self.create_card_handler(&request)?;
        Ok(Response::new(
            card_handler.ingest_card(request.into_inner()).await?,
        ))
    }

    async fn assign_card(
        &self,
        request: Request<AssignCardRequest>,
    ) -> RpcResult<AssignCardResponse> {
        let card_handler = self.create_card_handler(&request)?;
        Ok(Response::new(
            card_handler.assign_card(request.into_inner()).await?,
        ))
    }

    async fn list_cards(&self, request: Request<ListCardsRequest>) -> RpcResult<ListCardsResponse> {
        let card_handler = self.create_card_handler(&request)?;
        Ok(Response::new(
            card_handler.list_cards(request.get_ref()).await?,
        ))
    }

    async fn get_run(&self, request: Request<GetRunRequest>) -> RpcResult<GetRunResponse> {
        run_handlers::get_run(self, request).await
    }

    async fn wait_run(&self, request: Request<WaitRunRequest>) -> RpcResult<WaitRunResponse> {
        run_handlers::wait_run(self, request).await
    }

    async fn list_runs(&self, request: Request<ListRunsRequest>) -> RpcResult<ListRunsResponse> {
        let run_reader = self.create_run_reader(&request)?;
        Ok(Response::new(
            run_reader.list_runs(request.get_ref()).await?,
        ))
    }

    async fn list_attempts(
        &self,
        request: Request<ListAttemptsRequest>,
    ) -> RpcResult<ListAttemptsResponse> {
        let run_reader = self.create_run_reader(&request)?;
        Ok(Response::new(
            run_reader.list_attempts(request.get_ref()).await?,
        ))
    }

    type GetWholeResponseStream = whole_response::Chunks;

    async fn get_transcript(
        &self,
        request: Request<GetTranscriptRequest>,
    ) -> RpcResult<GetTranscriptResponse> {
        let run_reader = self.create_run_reader(&request)?;
        let mut response = run_reader.get_transcript(request.get_ref()).await?;
        super::step_credentials::redact_transcript(&request, &mut response.entries);
        Ok(Response::new(response))
    }

    async fn get_whole_response(
        &self,
        request: Request<GetWholeResponseRequest>,
    ) -> RpcResult<whole_response::Chunks> {
        let chunks = whole_response::get_whole_response(self, request).await?;
        Ok(Response::new(chunks))
    }

    async fn submit_outputs(
        &self,
        request: Request<SubmitOutputsRequest>,
    ) -> RpcResult<SubmitOutputsResponse> {
        run_handlers::submit_outputs(self, request).await
    }

    async fn check_step(&self, request: Request<CheckStepRequest>) -> RpcResult<CheckStepResponse> {
        let namespace = copse_server::parse_namespace(request.metadata())?;
        let in_progress = StoredSteps(self.store.clone())
            .is_step_in_progress(&namespace, &request.get_ref().step_token)
            .await?;
        Ok(Response::new(CheckStepResponse { in_progress }))
    }

    async fn answer_step(
        &self,
        request: Request<AnswerStepRequest>,
    ) -> RpcResult<AnswerStepResponse> {
        run_handlers::answer_step(self, request).await
    }

    async fn retry_run(&self, request: Request<RetryRunRequest>) -> RpcResult<RetryRunResponse> {
        run_handlers::retry_run(self, request).await
    }

    async fn signal_run(&self, request: Request<SignalRunRequest>) -> RpcResult<SignalRunResponse> {
        run_handlers::signal_run(self, request).await
    }

    async fn stop_run(&self, request: Request<StopRunRequest>) -> RpcResult<StopRunResponse> {
        run_handlers::stop_run(self, request).await
    }
}

impl WorkflowServiceImpl {
    fn create_card_handler<T: prost::Name>(
        &self,
        request: &Request<T>,
    ) -> Result<CardHandler<'_>, Error> {
        Ok(CardHandler {
            store: &self.store,
            tree: &self.tree_client,
            // `IngestCard` is not audited, but a run that it starts records its actor.
            call: copse_server::audit::attach_actor(copse_server::parse_call(request)?, request),
        })
    }

    pub(super) fn create_run_reader<T>(
        &self,
        request: &Request<T>,
    ) -> Result<RunReader<'_>, Error> {
        Ok(RunReader {
            store: &self.store,
            namespace: copse_server::parse_namespace(request.metadata())?,
        })
    }
}
