//! `copse ask`: gives a goal to a tree bot, follows its delegations, and prints the answer.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use copse_core::Error;
use copse_host::{RunHost, WorkArgs};
use copse_proto::v1::{DelegateTaskRequest, ErrorReason, RegisterBotRequest};
use copse_runtime::logging::{self, LogArgs};
use futures_util::StreamExt;
use tonic::Status;

use super::{
    RunExecution, approval_prompt::ApprovalPrompt, backend::Backend, create_stop_signals,
    parse_task, result::OutputSelection,
};
use crate::cli::{
    budget::BudgetArgs,
    connection::{Clients, SharedArgs},
    error::ExitStatus,
    team,
    with_connection::WithConnection,
    workflow,
};

const ROOT_NAME: &str = "Root";
const ROOT_PROMPT: &str = "\
    You lead a team that you build as you go. If a goal has separable parts, create a child for \
    each kind of work, and delegate the parts. Do a small goal yourself.";

// Only errors are logged by default, because log lines would corrupt the progress display.
#[derive(Args)]
#[command(mut_arg("log", |flag| flag.default_value("error")))]
pub struct AskArgs {
    /// What to achieve, or - to read that from standard input
    goal: String,

    /// The bot that gets the goal, by id or name [default: the root]
    #[arg(long)]
    bot: Option<String>,

    /// Apply this team file first. Without a team, a new root builds its own
    #[arg(long, value_name = "FILE")]
    team: Option<PathBuf>,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    budget: BudgetArgs,

    #[command(flatten)]
    logs: LogArgs,
}

pub async fn run_command(command: WithConnection<AskArgs>) -> ExitStatus {
    let WithConnection { args, shared } = command;
    workflow::report_result(ask_bot(args, &shared).await, &shared)
}

async fn ask_bot(args: AskArgs, shared_args: &SharedArgs) -> Result<ExitStatus> {
    logging::init(&args.logs)?;
    let task = parse_task(&args.goal)?;
    if args.bot.is_some() && args.team.is_none() && !shared_args.client.has_address() {
        let message = "--bot needs --team or --address, because without them there are no bots";
        return Err(Status::invalid_argument(message).into());
    }
    let team_file = args.team.as_deref().map(team::load_file).transpose()?;
    let mut signals = create_stop_signals()?;
    let backend = Backend::open(shared_args).await?;
    let clients = &backend.clients;
    let start_future = async {
        let embedded_routes = backend.get_embedded_routes();
        // Without an executor, the hosts of the server carry out the turns.
        let host = if args.work.has_executor() || embedded_routes.is_some() {
            let client_args = backend.get_host_client_args();
            Some(RunHost::new(args.work, &client_args, embedded_routes, Vec::new()).await?)
        } else {
            None
        };
        if let Some(file) = &team_file {
            team::apply_file(clients, file, false).await?;
        }
        let request = DelegateTaskRequest {
            bot: args.bot.unwrap_or_default(),
            task: Some(task),
            host_id: host.as_ref().map_or("", RunHost::id).into(),
            budget: args.budget.to_budget(),
        };
        anyhow::Ok((host, delegate_goal(clients, request).await?))
    };
    let run_future = async {
        let (host, run_id) = tokio::select! {
            result = start_future => result?,
            _ = signals.next() => return Ok(ExitStatus::Interrupted),
        };
        let execution = RunExecution {
            clients,
            selection: OutputSelection::LastSteps,
            approval_prompt: ApprovalPrompt::new(true, true),
            host,
        };
        execution.execute_run(&run_id, &mut signals).await
    };
    let result = run_future.await;
    backend.close().await;
    result
}

/// Sends `request`, after registering a root if the tree has none. Returns the run's id.
async fn delegate_goal(clients: &Clients, request: DelegateTaskRequest) -> Result<String, Status> {
    let mut client = clients.get_workflow_client();
    let response = match client.delegate_task(request.clone()).await {
        Err(status) if Error::get_reason(&status) == Some(ErrorReason::NoRoot) => {
            let root = RegisterBotRequest {
                name: Some(ROOT_NAME.into()),
                prompt: Some(ROOT_PROMPT.into()),
                main: true,
                ..RegisterBotRequest::default()
            };
            clients.get_tree_client().register_bot(root).await?;
            client.delegate_task(request).await?
        }
        result => result?,
    };
    Ok(response.into_inner().run.unwrap_or_default().id)
}
