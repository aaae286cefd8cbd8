//! `copse runs retry`: retries one run, or every failed run.

use std::{
    collections::HashSet,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use clap::Args;
use copse_client::{format::format_count, pages};
use copse_core::{Error, budget::Budget, usage::Usage};
use copse_proto::v1::{
    ErrorReason, GetWorkflowRequest, ListRunsRequest, ListRunsResponse, RetryRunRequest, Run,
    RunStatus,
};
use tonic::Code;

use super::{RunSelector, details, progress, report_started_run};
use crate::cli::{
    budget::BudgetArgs, connection::Clients, error::ExitStatus, name_resolution, output,
    token::parse_lifetime,
};

#[derive(Args)]
pub struct RetryArgs {
    /// Its id, either end of its id, or words from its title
    #[arg(required_unless_present = "failed")]
    run: Option<String>,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Watch the new run until it ends
    #[arg(long, short)]
    follow: bool,
    /// Retry every failed run, oldest first, except stopped runs, child runs, and tasks that have
    /// run again since
    #[arg(long, conflicts_with_all = ["run", "follow"])]
    failed: bool,
    /// With --failed: only this workflow's, by name or id
    #[arg(long, conflicts_with = "run")]
    workflow: Option<String>,
    /// With --failed: only those that failed within this time, such as 30m or 2h
    #[arg(long, conflicts_with = "run", value_name = "DURATION", value_parser = parse_lifetime)]
    since: Option<Duration>,
    /// With --failed: list the runs, and retry none
    #[arg(long, conflicts_with = "run")]
    dry_run: bool,
}

pub async fn run_command(args: RetryArgs, clients: &Clients) -> Result<ExitStatus> {
    let Some(run) = args.run else {
        return retry_failed_runs(&args, clients).await;
    };
    let run = RunSelector { run }.resolve_id(clients).await?;
    let response = clients
        .get_workflow_client()
        .retry_run(RetryRunRequest {
            run,
            budget: args.budget.to_budget(),
        })
        .await?
        .into_inner();
    report_started_run(
        clients,
        &response,
        &response.run,
        response.already,
        args.follow,
    )
    .await
}

async fn retry_failed_runs(args: &RetryArgs, clients: &Clients) -> Result<ExitStatus> {
    let mut runs = list_retryable_runs(args, clients).await?;
    let mut result = Ok(ExitStatus::Success);
    if args.dry_run {
        for failed_run in std::mem::take(&mut runs) {
            if is_budget_spent(&failed_run, args.budget.to_budget().into(), clients).await? {
                output::print_stderr(format!(
                    "Would skip {}: its budget is spent; set a higher --max-cost or --max-tokens",
                    failed_run.id
                ));
            } else {
                runs.push(failed_run);
            }
        }
    } else {
        for failed_run in std::mem::take(&mut runs) {
            let request = RetryRunRequest {
                run: failed_run.id.clone(),
                budget: args.budget.to_budget(),
            };
            match clients.get_workflow_client().retry_run(request).await {
                Ok(response) => {
                    let response = response.into_inner();
                    runs.extend(response.run.filter(|_| !response.already));
                }
                // The run expired, its workflow was deleted, or its budget is spent.
                Err(status)
                    if status.code() == Code::NotFound
                        || Error::get_reason(&status) == Some(ErrorReason::BudgetExhausted) =>
                {
                    output::print_stderr(format!(
                        "Skipped {}: {}",
                        failed_run.id,
                        status.message()
                    ));
                }
                // The runs that were started before the error are still printed.
                Err(status) => {
                    result = Err(status.into());
                    break;
                }
            }
        }
    }
    let verb = if args.dry_run {
        "Would retry"
    } else {
        "Retried"
    };
    let summary = format!("{verb} {}.", format_count(runs.len(), "run"));
    let response = ListRunsResponse {
        runs,
        ..ListRunsResponse::default()
    };
    clients.print_response(&response, |response| {
        details::render_table(&response.runs).with_hint(&summary)
    })?;
    result
}

/// Returns whether the server would reject a retry of `run` with `overrides` for its budget. A retry
/// has the workflow's current budget, with the limits that the run's request replaced.
async fn is_budget_spent(run: &Run, overrides: Budget, clients: &Clients) -> Result<bool> {
    let usage = Usage::from(run.usage.unwrap_or_default())
        + Usage::from(run.retried_usage.unwrap_or_default());
    if usage == Usage::default() {
        return Ok(false);
    }
    let mut budget = Budget::from(run.budget);
    let request = GetWorkflowRequest {
        workflow: run.workflow_id.clone(),
    };
    let result = clients.get_workflow_client().get_workflow(request).await;
    let workflow = match result {
        // A delegated task has no workflow.
        Err(status) if status.code() == Code::NotFound => None,
        result => result?.into_inner().workflow,
    };
    if let Some(workflow) = workflow.filter(|workflow| workflow.version != run.workflow_version) {
        let old_budget = Budget::from(progress::fetch_run_workflow(clients, run).await?.budget);
        budget
            .max_tokens
            .take_if(|limit| Some(*limit) == old_budget.max_tokens);
        budget
            .max_cost_micros
            .take_if(|limit| Some(*limit) == old_budget.max_cost_micros);
        budget = Budget::from(workflow.budget).with_overrides(budget);
    }
    Ok(budget
        .with_overrides(overrides)
        .find_reached_limit(usage)
        .is_some())
}

/// Returns the failed runs that `args` selects, oldest first.
async fn list_retryable_runs(args: &RetryArgs, clients: &Clients) -> Result<Vec<Run>> {
    let workflow = match &args.workflow {
        Some(query) => name_resolution::resolve_workflow(clients, query).await?.id,
        None => String::new(),
    };
    let list_runs = async |status: RunStatus| {
        let request = ListRunsRequest {
            workflow: workflow.clone(),
            status: status.into(),
            ..ListRunsRequest::default()
        };
        anyhow::Ok(
            pages!(clients.get_workflow_client(), list_runs, request, runs)
                .await?
                .runs,
        )
    };
    let get_task_key = |run: &Run| {
        let task = run.task.as_ref().filter(|task| !task.id.is_empty())?;
        Some((run.workflow_id.clone(), task.id.clone()))
    };
    let mut runs = list_runs(RunStatus::Failed).await?;
    if runs.iter().any(|run| get_task_key(run).is_some()) {
        runs.extend(list_runs(RunStatus::Done).await?);
    }
    // Ids sort by time, so only the newest run of each task id is kept.
    runs.sort_unstable_by(|first, second| second.id.cmp(&first.id));
    let mut seen_tasks = HashSet::new();
    runs.retain(|run| get_task_key(run).is_none_or(|key| seen_tasks.insert(key)));
    runs.retain(|run| {
        let ended_at = run
            .ended_at
            .and_then(|time| SystemTime::try_from(time).ok());
        let age = ended_at
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default();
        run.status() == RunStatus::Failed
            && !run.was_stopped()
            && run.retried_by.is_empty()
            && run.parent_run_id.is_empty()
            && args.since.is_none_or(|max_age| age <= max_age)
    });
    runs.reverse();
    Ok(runs)
}
