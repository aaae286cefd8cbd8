//! `copse run`: starts one run, executes its steps, and prints its result.
//!
//! ```text
//! ask               `copse ask`, which does the same for a delegated task
//! backend           the server, in this process or shared, and the workflow on it
//! approval_prompt   prompts for the answers to a run's questions
//! result            which outputs are the result, and how they are printed
//! ```

mod approval_prompt;
pub mod ask;
mod backend;
mod result;

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use clap::Args;
use copse_client::workflow_file::{self, WorkflowFile};
use copse_host::{self, RunHost, WorkArgs};
use copse_proto::v1::{Run, StartRunRequest, StopRunRequest, Task, Workflow};
use copse_runtime::logging::{self, LogArgs};
use futures_util::{Stream, StreamExt};
use serde_json::json;
use tokio::{signal::unix::SignalKind, time::timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use self::{approval_prompt::ApprovalPrompt, backend::Backend, result::OutputSelection};
use super::{
    budget::BudgetArgs,
    connection::{Clients, SharedArgs},
    error::ExitStatus,
    input, output,
    params::ParamArgs,
    runs::progress::{self, ProgressOutput},
    team,
    with_connection::WithConnection,
    workflow,
};

/// The maximum length of a task's `title`. Longer task text is sent as `brief` instead.
const MAX_TITLE_CHARS: usize = 200;
/// The timeout of `StopRun`. It bounds the delay in terminating the step commands if the server is
/// unresponsive.
const STOP_TIMEOUT: Duration = Duration::from_secs(4);

// Only errors are logged by default, because log lines would corrupt the progress display.
#[derive(Args)]
#[command(mut_arg("log", |flag| flag.default_value("error")))]
pub struct RunArgs {
    /// A workflow file, or a workflow's id or name. Without --address, the names are `delivery` and
    /// `weekly`, and the run is on a server of its own
    #[arg(value_name = "FILE|NAME")]
    workflow: String,

    /// What to do, or - to read that from standard input
    task: String,

    #[command(flatten)]
    params: ParamArgs,

    /// Apply this team file first, for the nodes that have an `assignee`
    #[arg(long, value_name = "FILE")]
    team: Option<PathBuf>,

    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    budget: BudgetArgs,

    /// Print what this step gave, or one output of it [default: the workflow's outputs, or what the
    /// last steps gave]
    #[arg(long, value_name = "STEP[.OUTPUT]")]
    print: Option<String>,

    #[command(flatten)]
    logs: LogArgs,
}

pub async fn run_command(
    WithConnection {
        args,
        shared: shared_args,
    }: WithConnection<RunArgs>,
) -> ExitStatus {
    workflow::report_result(prepare_and_run(args, &shared_args).await, &shared_args)
}

async fn prepare_and_run(args: RunArgs, shared_args: &SharedArgs) -> Result<ExitStatus> {
    logging::init(&args.logs)?;
    let files = if workflow_file::is_file_argument(&args.workflow) {
        workflow::calls::load_with_callees(Path::new(&args.workflow))?
    } else {
        Vec::new()
    };
    let task = Task {
        params: args.params.to_params()?,
        ..parse_task(&args.task)?
    };

    let mut signals = create_stop_signals()?;

    let backend = Backend::open(shared_args).await?;
    let run_future = async {
        let prepared_run = tokio::select! {
            result = PreparedRun::new(args, files, &backend) => result?,
            _ = signals.next() => return Ok(ExitStatus::Interrupted),
        };
        prepared_run.run(task, &mut signals).await
    };
    let result = run_future.await;
    backend.close().await;
    result
}

fn create_stop_signals() -> Result<impl Stream + Unpin> {
    let mut signal_kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    // Under `nohup` there is no terminal, and SIGHUP must remain ignored.
    signal_kinds.extend(io::stderr().is_terminal().then(SignalKind::hangup));
    copse_host::create_signal_stream(&signal_kinds)
}

pub fn parse_task(argument: &str) -> Result<Task> {
    let text = match argument {
        "-" => input::read_text(Path::new(argument))?,
        _ => argument.into(),
    };
    let text = text.trim().to_owned();
    if text.is_empty() {
        return Err(Status::invalid_argument("the task is empty; say what to do").into());
    }
    let mut task = Task::default();
    if text.contains('\n') || text.chars().count() > MAX_TITLE_CHARS {
        task.brief = text
    } else {
        task.title = text
    }
    Ok(task)
}

/// The inputs of a run, validated before any step executes and incurs cost.
struct PreparedRun<'a> {
    clients: &'a Clients,
    workflow: Workflow,
    selection: OutputSelection,
    approval_prompt: ApprovalPrompt,
    host: RunHost,
    budget: BudgetArgs,
}

impl<'a> PreparedRun<'a> {
    /// `files` has the called workflows, and then the one to run. It is empty if that is not a file.
    async fn new(args: RunArgs, files: Vec<WorkflowFile>, backend: &'a Backend) -> Result<Self> {
        let is_input_used = args.workflow == "-" || args.task == "-";
        let approval_prompt =
            ApprovalPrompt::new(is_input_used, backend.get_embedded_routes().is_none());
        let file_nodes = files.iter().flat_map(|file| &file.workflow.nodes);
        let file_commands = file_nodes.map(|node| node.command.clone());
        let host = RunHost::new(
            args.work,
            &backend.get_host_client_args(),
            backend.get_embedded_routes(),
            file_commands
                .filter(|command| !command.is_empty())
                .collect(),
        )
        .await?;
        if let Some(path) = &args.team {
            team::apply_file(&backend.clients, &team::load_file(path)?, false).await?;
        }
        let check_workflow = |workflow: &Workflow| {
            approval_prompt.check_workflow(workflow)?;
            host.check_workflow(workflow)
        };
        let parse_selection =
            |workflow: &Workflow| OutputSelection::parse(args.print.as_deref(), workflow);
        let (selection, workflow) = match files.last() {
            Some(last_file) => {
                files
                    .iter()
                    .try_for_each(|file| check_workflow(&file.workflow))?;
                (
                    parse_selection(&last_file.workflow)?,
                    backend.install_workflows(files).await?,
                )
            }
            None => {
                let workflow = backend.find_workflow(&args.workflow).await?;
                check_workflow(&workflow)?;
                (parse_selection(&workflow)?, workflow)
            }
        };
        Ok(Self {
            clients: &backend.clients,
            workflow,
            selection,
            approval_prompt,
            host,
            budget: args.budget,
        })
    }

    async fn run(self, task: Task, signals: &mut (impl Stream + Unpin)) -> Result<ExitStatus> {
        let request = StartRunRequest {
            workflow: self.workflow.id.clone(),
            task: Some(task),
            host_id: self.host.id().into(),
            budget: self.budget.to_budget(),
        };
        let response = self
            .clients
            .get_workflow_client()
            .start_run(request)
            .await?;
        let run_id = response.into_inner().run.unwrap_or_default().id;
        let execution = RunExecution {
            clients: self.clients,
            selection: self.selection,
            approval_prompt: self.approval_prompt,
            host: Some(self.host),
        };
        execution.execute_run(&run_id, signals).await
    }
}

/// Follows a started run to its end, and prints its result.
struct RunExecution<'a> {
    clients: &'a Clients,
    selection: OutputSelection,
    approval_prompt: ApprovalPrompt,
    /// The host that the run is reserved for. `None` if the server's hosts execute it.
    host: Option<RunHost>,
}

impl RunExecution<'_> {
    async fn execute_run(
        mut self,
        run_id: &str,
        signals: &mut (impl Stream + Unpin),
    ) -> Result<ExitStatus> {
        let run_result = self.run_to_completion(run_id, signals).await;
        let kept_works = match &self.host {
            Some(host) => host.release_workspaces(run_id).await,
            None => Vec::new(),
        };
        let directory = kept_works
            .first()
            .and_then(|work| work.run_directory.as_ref());
        let directory = directory.map(|path| path.display().to_string());
        let exit_result = match &run_result {
            Ok(Some(run)) => {
                result::print_result(self.clients, run, &self.selection, directory.as_deref()).await
            }
            _ => Ok(ExitStatus::Interrupted),
        };
        let is_result_printed = matches!((&run_result, &exit_result), (Ok(Some(_)), Ok(_)));
        if !self.clients.is_json {
            for (index, work) in kept_works.iter().enumerate() {
                let subject = if index == 0 {
                    "The run"
                } else {
                    "A delegated run"
                };
                for sentence in work.describe_parts(subject) {
                    output::print_stderr(sentence);
                }
            }
        } else if directory.is_some() && !is_result_printed {
            output::print_json(&json!({"runDir": directory}))?;
        }
        run_result.and(exit_result)
    }

    /// Executes the steps of run `run_id`. Returns the finished run, or `None` if `signals` yields.
    /// All step commands have exited on return.
    async fn run_to_completion(
        &mut self,
        run_id: &str,
        signals: &mut (impl Stream + Unpin),
    ) -> Result<Option<Run>> {
        let (clients, approval_prompt) = (self.clients, &mut self.approval_prompt);
        let (host_stop_token, host_exit_token) =
            (CancellationToken::new(), CancellationToken::new());
        let host_future = async {
            let Some(host) = &self.host else {
                return Ok(());
            };
            let host_result = host.execute_run(run_id, host_stop_token.cancelled()).await;
            host_exit_token.cancel();
            host_result
        };
        let progress_future = async {
            let ask_question = async |run: &_, node: &_, workflow: &_| {
                approval_prompt
                    .ask_question(clients, run, node, workflow)
                    .await
            };
            let run_result = tokio::select! {
                run = progress::follow_run_with_prompts(clients, run_id, ProgressOutput::Stderr, ask_question) => run.map(Some),
                _ = signals.next() => Ok(None),
                () = host_exit_token.cancelled() => Ok(None),
            };
            if !matches!(run_result, Ok(Some(_))) {
                stop_run(clients, run_id).await;
            }
            host_stop_token.cancel();
            run_result
        };
        let (host_result, run_result) = tokio::join!(host_future, progress_future);
        match run_result? {
            None => host_result.map(|()| None),
            finished_run => Ok(finished_run),
        }
    }
}

async fn stop_run(clients: &Clients, run_id: &str) {
    if !clients.is_json {
        output::print_stderr("Stopping the run and its commands.");
    }
    let request = StopRunRequest { run: run_id.into() };
    let stop_result = timeout(
        STOP_TIMEOUT,
        clients.get_workflow_client().stop_run(request),
    )
    .await;
    if !matches!(stop_result, Ok(Ok(_))) && !clients.is_json {
        output::print_stderr(
            "Copse did not confirm the stop. The run fails once Copse misses its host.",
        );
    }
}
