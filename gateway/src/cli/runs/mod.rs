//! `copse runs`: starts, follows and controls runs.

mod approval;
mod attempts;
mod children;
mod delegation_tree;
mod descendants;
mod details;
pub mod progress;
mod retry;
mod signal;
mod transcript;
pub mod view;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand, ValueEnum};
use copse_client::{format, pages, run_state::describe_existing_run};
use copse_proto::v1::*;
use tonic::Code;

use self::{
    approval::{Answer, ApprovalArgs},
    progress::ProgressOutput,
};
use super::{
    budget::BudgetArgs,
    connection::{Clients, Limit},
    error::ExitStatus,
    examples, input,
    name_resolution::{self, Candidate, MAX_SEARCHED_ITEMS},
    output::{BOLD, Page, Text, apply_style},
    params::ParamArgs,
};

#[derive(Args)]
pub struct RunsArgs {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Give a workflow a task, for its hosts to carry out
    #[command(after_help = examples![
        "copse runs start delivery 'Add a dark theme' --follow",
        "copse runs start delivery 'Fix the login' --brief-file issue.md --task-id issue-12",
    ])]
    Start(StartArgs),
    /// List runs, newest first
    #[command(after_help = examples!["copse runs list", "copse runs list delivery --status failed"])]
    List {
        /// Only this workflow's: a name or an id
        workflow: Option<String>,
        /// Only those with this status. `done` includes halted runs and early ends
        #[arg(long, value_enum, ignore_case = true)]
        status: Option<StatusFilter>,
        /// Only the child runs of this run: its id, either end of its id, or words from its title
        #[arg(long, value_name = "RUN", value_parser = input::parse_non_empty)]
        parent: Option<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Show a run's steps, its result, and what it waits for
    #[command(after_help = examples!["copse runs show 'dark theme'", "copse runs show 'dark theme' --step coder"])]
    Show {
        #[command(flatten)]
        run: RunSelector,
        /// Show each attempt at this step: the bot's prompt, the text sent, the transcript and the reply
        #[arg(long)]
        step: Option<String>,
    },
    /// Print a run's log so far
    #[command(after_help = examples!["copse runs log 'dark theme'"])]
    Log(RunSelector),
    /// Watch a run until it ends, and exit with 8 if it fails, 9 if it halts, 10 if it needs a person
    #[command(after_help = examples!["copse runs follow 'dark theme'"])]
    Follow(RunSelector),
    /// Offer no more of a run's steps until it is resumed
    #[command(after_help = examples!["copse runs pause 'dark theme'"])]
    Pause(RunSelector),
    /// Carry on with a paused run
    #[command(after_help = examples!["copse runs resume 'dark theme'"])]
    Resume(RunSelector),
    /// End a run now, as failed
    #[command(after_help = examples!["copse runs stop 'dark theme'"])]
    Stop(RunSelector),
    /// Run a failed run's task again, keeping its finished steps
    #[command(after_help = examples!["copse runs retry 'dark theme' --follow", "copse runs retry --failed --since 2h"])]
    Retry(retry::RetryArgs),
    /// Approve a step that waits for a person
    #[command(after_help = examples!["copse runs approve 'dark theme'"])]
    Approve(ApprovalArgs),
    /// Reject a step that waits for a person
    #[command(after_help = examples!["copse runs reject 'dark theme' -m 'Not before the audit'"])]
    Reject(ApprovalArgs),
    /// Give the outputs of a step that waits for a person
    #[command(after_help = examples!["copse runs answer 'dark theme' decision=revise -m 'Too little contrast'"])]
    Answer {
        #[command(flatten)]
        question: ApprovalArgs,
        /// The outputs that the step declares
        #[arg(required = true, value_name = "OUTPUT=VALUE", value_parser = approval::parse_output)]
        outputs: Vec<(String, String)>,
    },
    /// Send a signal to a run's `wait` step. An early signal is stored until the step starts
    #[command(after_help = examples!["copse runs signal issue-12 ci status=success"])]
    Signal(signal::SignalArgs),
}

#[derive(Args)]
struct RunSelector {
    /// Its id, either end of its id, or words from its title
    run: String,
}

#[derive(Args)]
struct StartArgs {
    /// A name or an id
    workflow: String,
    /// The task, in a line
    title: String,
    /// The task at length
    #[arg(long, allow_hyphen_values = true)]
    brief: Option<String>,
    /// The same from a file, or with - from standard input
    #[arg(long, value_name = "FILE", conflicts_with = "brief")]
    brief_file: Option<PathBuf>,
    /// Your own id for the task. While a run of it is unfinished, no other starts
    #[arg(long, value_name = "ID", value_parser = input::parse_non_empty)]
    task_id: Option<String>,
    #[command(flatten)]
    params: ParamArgs,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Watch the run until it ends
    #[arg(long, short)]
    follow: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum StatusFilter {
    Queued,
    Running,
    Done,
    Failed,
}

pub async fn run_command(args: RunsArgs, clients: &Clients) -> Result<ExitStatus> {
    let mut client = clients.get_workflow_client();
    match args.command {
        Command::Start(args) => return start_run(args, clients).await,
        Command::List {
            workflow,
            status,
            parent,
            limit,
        } => list_runs(clients, workflow, status, parent, limit).await,
        Command::Show {
            run: selector,
            step,
        } => {
            let response = selector.fetch_run(clients).await?;
            match step {
                Some(step) => attempts::show_step(clients, &response, &step).await,
                None => {
                    let run = response.run.clone().unwrap_or_default();
                    let descendants = children::find_descendant_waits(clients, &run).await?;
                    let tree = delegation_tree::DelegationTree::fetch_below(clients, &run).await?;
                    clients.print_response(&response, |response| {
                        details::render_details(response, &descendants, &tree)
                    })
                }
            }
        }
        Command::Log(selector) => {
            let request = ListRunEventsRequest {
                run: selector.resolve_id(clients).await?,
                ..Default::default()
            };
            let response = pages!(client.clone(), list_run_events, request, events).await?;
            clients.print_response(&response, |response| {
                response
                    .events
                    .iter()
                    .map(progress::format_log_line)
                    .fold(Page::default(), Page::with_line)
            })
        }
        Command::Follow(selector) => {
            return follow_and_print_outcome(clients, &selector.resolve_id(clients).await?).await;
        }
        Command::Pause(selector) => {
            let run_id = selector.resolve_id(clients).await?;
            let response = client.pause_run(PauseRunRequest { run: run_id }).await?;
            clients.print_response(response.get_ref(), |response| {
                Page::from_line(format_summary(&response.run))
            })
        }
        Command::Resume(selector) => {
            let run_id = selector.resolve_id(clients).await?;
            let response = client.resume_run(ResumeRunRequest { run: run_id }).await?;
            clients.print_response(response.get_ref(), |response| {
                Page::from_line(format_summary(&response.run))
            })
        }
        Command::Stop(selector) => {
            let run_id = selector.resolve_id(clients).await?;
            let response = client.stop_run(StopRunRequest { run: run_id }).await?;
            clients.print_response(response.get_ref(), |response| {
                Page::from_line(format_summary(&response.run))
            })
        }
        Command::Retry(args) => return retry::run_command(args, clients).await,
        Command::Signal(args) => signal::send_signal(args, clients).await,
        Command::Approve(question) => question.submit_answer(Answer::Approve, clients).await,
        Command::Reject(question) => question.submit_answer(Answer::Reject, clients).await,
        Command::Answer { question, outputs } => {
            input::check_unique_names(outputs.iter().map(|(name, _)| name.as_str()))?;
            question
                .submit_answer(Answer::Outputs(outputs), clients)
                .await
        }
    }
    .map(ExitStatus::from)
}

impl RunSelector {
    async fn resolve_id(&self, clients: &Clients) -> Result<String> {
        Ok(self.fetch_run(clients).await?.run.unwrap_or_default().id)
    }

    /// Returns the selected run with its workflow.
    async fn fetch_run(&self, clients: &Clients) -> Result<GetRunResponse> {
        let get_run = async |run_id: String| {
            let request = GetRunRequest {
                run: run_id,
                with_workflow: true,
            };
            clients.get_workflow_client().get_run(request).await
        };
        let lookup_error = match get_run(self.run.clone()).await {
            Err(status) if matches!(status.code(), Code::NotFound | Code::InvalidArgument) => {
                status
            }
            result => return Ok(result?.into_inner()),
        };
        let request = ListRunsRequest::default();
        let runs = match pages!(
            clients.get_workflow_client(),
            list_runs,
            request,
            runs,
            MAX_SEARCHED_ITEMS
        )
        .await
        {
            // A bot token may not list runs, so it requires the full id.
            Err(status) if status.code() == Code::PermissionDenied => {
                return Err(lookup_error.into());
            }
            result => result?.runs,
        };
        let candidates: Vec<_> = runs
            .iter()
            .map(|run| Candidate {
                id: &run.id,
                title: view::get_title(run),
                state: format!(
                    "{}, {}",
                    view::describe_state(run).0,
                    format::format_age(run.queued_at)
                ),
                is_open: !run.is_finished(),
            })
            .collect();
        let id =
            name_resolution::resolve_id(&self.run, &candidates, ErrorReason::RunNotFound, "run")?;
        Ok(get_run(id).await?.into_inner())
    }
}

async fn start_run(args: StartArgs, clients: &Clients) -> Result<ExitStatus> {
    let brief = match &args.brief_file {
        Some(file) => input::read_text(file)?.replace("\r\n", "\n"),
        None => args.brief.unwrap_or_default(),
    };
    let request = StartRunRequest {
        workflow: name_resolution::resolve_workflow(clients, &args.workflow)
            .await?
            .id,
        task: Some(Task {
            id: args.task_id.unwrap_or_default(),
            title: args.title,
            brief,
            params: args.params.to_params()?,
        }),
        budget: args.budget.to_budget(),
        ..Default::default()
    };
    let response = clients
        .get_workflow_client()
        .start_run(request)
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

/// Follows `run` if `should_follow` is true. Otherwise prints only its id to standard output, for
/// `RUN=$(copse runs start …)`.
async fn report_started_run(
    clients: &Clients,
    response: &impl prost::Name,
    run: &Option<Run>,
    is_duplicate: bool,
    should_follow: bool,
) -> Result<ExitStatus> {
    let id = run.as_ref().map_or("", |run| &run.id);
    let duplicate_hint = run.as_ref().map_or("", describe_existing_run);
    if should_follow {
        if !clients.is_json {
            Page::default()
                .with_hint(format!("Run {id}"))
                .with_hint_if(is_duplicate, duplicate_hint)
                .print()?;
        }
        return follow_and_print_outcome(clients, id).await;
    }
    let follow_hint = format!("`copse runs follow {id}` watches it.");
    clients.print_response(response, |_| {
        Page::from_line(id)
            .with_hint_if(is_duplicate, duplicate_hint)
            .with_hint(follow_hint)
    })?;
    Ok(ExitStatus::Success)
}

async fn follow_and_print_outcome(clients: &Clients, id: &str) -> Result<ExitStatus> {
    let run = progress::follow_run(clients, id, ProgressOutput::Stdout).await?;
    let exit_status = ExitStatus::from(&run);
    let workflow = progress::fetch_run_workflow(clients, &run).await?;
    let page = details::append_outcome(Page::default(), &run, &workflow);
    clients.print_response(
        &WaitRunResponse {
            run: Some(run),
            omitted: Vec::new(),
        },
        |_| page,
    )?;
    Ok(exit_status)
}

async fn list_runs(
    clients: &Clients,
    workflow: Option<String>,
    status: Option<StatusFilter>,
    parent: Option<String>,
    limit: Limit,
) -> Result<()> {
    let empty_hint = match (&workflow, status, &parent) {
        (None, None, None) => format!(
            "No runs in {}. `copse runs start WORKFLOW TITLE` starts one.",
            clients.client_args
        ),
        _ => "No such runs.".into(),
    };
    let mut request = ListRunsRequest::default();
    if let Some(query) = workflow {
        request.workflow = name_resolution::resolve_workflow(clients, &query).await?.id;
    }
    if let Some(run) = parent {
        request.parent_run = RunSelector { run }.resolve_id(clients).await?;
    }
    request.set_status(match status {
        None => RunStatus::Unspecified,
        Some(StatusFilter::Queued) => RunStatus::Queued,
        Some(StatusFilter::Running) => RunStatus::Running,
        Some(StatusFilter::Done) => RunStatus::Done,
        Some(StatusFilter::Failed) => RunStatus::Failed,
    });
    let response = pages!(
        clients.get_workflow_client(),
        list_runs,
        request,
        runs,
        limit.to_usize()
    )
    .await?;
    clients.print_response(&response, |response| {
        details::render_table(&response.runs)
            .with_hint_if_empty(empty_hint)
            .with_hint_if(!response.next_page_token.is_empty(), Limit::TRUNCATION_HINT)
    })
}

/// Formats the title, id and status of `run` as one line.
fn format_summary(run: &Option<Run>) -> Text {
    let run = run.clone().unwrap_or_default();
    apply_style(view::get_title(&run), BOLD)
        + format!(" ({}): ", run.id)
        + view::format_status(&run)
}
