//! The handlers that start, read and control one run.

use std::time::Duration;

use copse_core::{budget::Budget, parse_duration};
use copse_proto::v1::*;
use copse_server::{auth, omission};
use copse_workflow_core::{
    engine::{self, BudgetRequest, Engine},
    ids::RunId,
};
use tonic::{Request, Response};

use super::{
    RpcResult, WorkflowServiceImpl, bot_authorization,
    control::{RELEASE_TIMEOUT, apply_run_command},
    get_acting_bot,
    step_credentials::get_calling_step,
};

const DEFAULT_WAIT_RUN_TIMEOUT: Duration = Duration::from_mins(1);
const MAX_WAIT_RUN_TIMEOUT: Duration = Duration::from_mins(10);

pub async fn pause_run(
    service: &WorkflowServiceImpl,
    request: Request<PauseRunRequest>,
) -> RpcResult<PauseRunResponse> {
    let (call, run_id) = (copse_server::parse_call(&request)?, &request.get_ref().run);
    let (run, revision) = apply_run_command(
        &service.store,
        call,
        run_id,
        Duration::ZERO,
        Engine::pause_run,
    )
    .await?;
    Ok(Response::new(PauseRunResponse {
        run,
        revision,
        omitted: Vec::new(),
    }))
}

pub async fn resume_run(
    service: &WorkflowServiceImpl,
    request: Request<ResumeRunRequest>,
) -> RpcResult<ResumeRunResponse> {
    let (call, run_id) = (copse_server::parse_call(&request)?, &request.get_ref().run);
    let (run, revision) = apply_run_command(
        &service.store,
        call,
        run_id,
        Duration::ZERO,
        Engine::resume_run,
    )
    .await?;
    Ok(Response::new(ResumeRunResponse {
        run,
        revision,
        omitted: Vec::new(),
    }))
}

pub async fn start_run(
    service: &WorkflowServiceImpl,
    request: Request<StartRunRequest>,
) -> RpcResult<StartRunResponse> {
    let call = copse_server::parse_call(&request)?;
    let StartRunRequest {
        workflow,
        task,
        host_id,
        budget,
    } = request.into_inner();
    let reserved_host = super::parse_reserved_host(&call, &host_id)?;
    if let Some(task) = &task {
        omission::reject_markers("task", task)?;
    }
    let task = engine::Task::parse(task.as_ref())?;
    let budget = BudgetRequest {
        overrides: Budget::parse(budget)?,
        is_from_bot: get_acting_bot(&call).is_some(),
    };
    let caller = get_acting_bot(&call).unwrap_or_default();
    let start_command = move |engine: &mut Engine, cx: &mut _| {
        engine.authorize_budget(&workflow, budget)?;
        let mut response = engine.start_run(cx, &workflow, &task, &caller)?;
        if let (Some(run), false) = (&mut response.run, response.already) {
            engine.set_run_budget(cx, run, budget.overrides);
        }
        if let (Some(run), Some(reserved_host), false) =
            (&mut response.run, &reserved_host, response.already)
        {
            engine.reserve_run(cx, run, reserved_host);
        }
        Ok(response)
    };
    let call = call.with_short_commands();
    let mut response = service.store.write(&call, start_command).await?;
    bot_authorization::redact_run(&call, &mut response.run);
    Ok(Response::new(response))
}

pub async fn get_run(
    service: &WorkflowServiceImpl,
    request: Request<GetRunRequest>,
) -> RpcResult<GetRunResponse> {
    let call = copse_server::parse_call(&request)?;
    let (run_reader, request) = (service.create_run_reader(&request)?, request.get_ref());
    bot_authorization::authorize_run_access(&call, &run_reader, &RunId::new(&request.run)).await?;
    let run = run_reader
        .get_run(&RunId::new(&request.run), Duration::ZERO)
        .await?;
    let workflow = if request.with_workflow {
        run_reader.get_run_workflow(&run).await?
    } else {
        None
    };
    let run = Some(run);
    Ok(Response::new(GetRunResponse {
        run,
        workflow,
        omitted: Vec::new(),
    }))
}

pub async fn wait_run(
    service: &WorkflowServiceImpl,
    request: Request<WaitRunRequest>,
) -> RpcResult<WaitRunResponse> {
    let call = copse_server::parse_call(&request)?;
    let (run_reader, request) = (service.create_run_reader(&request)?, request.get_ref());
    bot_authorization::authorize_run_access(&call, &run_reader, &RunId::new(&request.run)).await?;
    let timeout = parse_duration("wait", request.wait, Duration::ZERO, MAX_WAIT_RUN_TIMEOUT)?;
    let timeout = timeout.unwrap_or(DEFAULT_WAIT_RUN_TIMEOUT);
    let run = Some(
        run_reader
            .get_run(&RunId::new(&request.run), timeout)
            .await?,
    );
    Ok(Response::new(WaitRunResponse {
        run,
        omitted: Vec::new(),
    }))
}

pub async fn submit_outputs(
    service: &WorkflowServiceImpl,
    request: Request<SubmitOutputsRequest>,
) -> RpcResult<SubmitOutputsResponse> {
    let call = copse_server::parse_call(&request)?.with_quota_exemption();
    let token = get_calling_step(&request).ok_or_else(auth::build_step_ended_error)?;
    let outputs = request.into_inner().outputs;
    let command =
        move |engine: &mut Engine, cx: &mut _| engine.submit_outputs(cx, &token, &outputs);
    Ok(Response::new(service.store.write(&call, command).await?))
}

pub async fn answer_step(
    service: &WorkflowServiceImpl,
    request: Request<AnswerStepRequest>,
) -> RpcResult<AnswerStepResponse> {
    let (call, run_reader) = (
        copse_server::parse_call(&request)?,
        service.create_run_reader(&request)?,
    );
    let answer = engine::Answer::parse(request.into_inner(), call.caller.as_deref())?;
    let run_id = answer.step.run.clone();
    let call = call.with_quota_exemption();
    let write_future = service.store.write(&call, move |engine, cx| {
        engine.answer_step(cx, &answer)?;
        Ok(cx.get_revision())
    });
    let revision = write_future.await?;
    let run = Some(run_reader.get_run(&run_id, Duration::ZERO).await?);
    Ok(Response::new(AnswerStepResponse {
        run,
        revision,
        omitted: Vec::new(),
    }))
}

pub async fn retry_run(
    service: &WorkflowServiceImpl,
    request: Request<RetryRunRequest>,
) -> RpcResult<RetryRunResponse> {
    let call = copse_server::parse_call(&request)?;
    let (run_id, caller) = (RunId::new(&request.get_ref().run), get_acting_bot(&call));
    bot_authorization::authorize_run_access(&call, &service.create_run_reader(&request)?, &run_id)
        .await?;
    let budget = Budget::parse(request.get_ref().budget)?;
    let retry_command = move |engine: &mut Engine, cx: &mut _| {
        engine.retry_run(cx, &run_id, caller.as_ref(), budget)
    };
    let mut response = service.store.write(&call, retry_command).await?;
    bot_authorization::redact_run(&call, &mut response.run);
    Ok(Response::new(response))
}

pub async fn signal_run(
    service: &WorkflowServiceImpl,
    request: Request<SignalRunRequest>,
) -> RpcResult<SignalRunResponse> {
    let call = copse_server::parse_call(&request)?;
    let run_reader = service.create_run_reader(&request)?;
    let command = engine::SignalCommand::parse(request.into_inner())?;
    let write_future = service.store.write(&call, move |engine, cx| {
        // An idempotency key stores this response, so it holds only the run's id.
        let run = Run {
            id: engine.signal_run(cx, &command)?.to_string(),
            ..Run::default()
        };
        Ok(SignalRunResponse {
            run: Some(run),
            revision: cx.get_revision(),
            omitted: Vec::new(),
        })
    });
    let mut response = write_future.await?;
    if let Some(run) = &mut response.run {
        *run = run_reader
            .get_run(&RunId::new(&run.id), Duration::ZERO)
            .await?;
    }
    Ok(Response::new(response))
}

pub async fn stop_run(
    service: &WorkflowServiceImpl,
    request: Request<StopRunRequest>,
) -> RpcResult<StopRunResponse> {
    let (call, run_id) = (copse_server::parse_call(&request)?, &request.get_ref().run);
    let stop_command = |engine: &mut Engine, cx: &mut _, run_id: &_| {
        engine.stop_run(cx, run_id);
        Ok(())
    };
    let (run, revision) =
        apply_run_command(&service.store, call, run_id, RELEASE_TIMEOUT, stop_command).await?;
    Ok(Response::new(StopRunResponse {
        run,
        revision,
        omitted: Vec::new(),
    }))
}
