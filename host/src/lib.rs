//! A host: polls Copse for workflow steps and executes them.
//!
//! To use it as a library, implement [`Executor`] and pass it to [`HostBuilder::run`]. The host
//! confirms offers, sends heartbeats, retries during outages and drains on a signal. `docs/rust.md`
//! is the library's manual, and `examples/hosts/rust` is a complete program.
//!
//! The hidden items implement `copse host` (see `docs/hosts.md`) and `copse run`, and are not part
//! of the library's API.
//!
//! ```text
//! builder             a poll loop for a program's own `Executor`
//! poll_loop           polls for as many steps as the host has capacity for; stops on a signal
//!   step              accepts one step, and reports the reply
//!     executor        produces the reply, and fills the `progress` buffer
//!     progress_reporter  streams that buffer to Copse, as heartbeats
//!   capabilities      the steps that the flags let this host execute
//!   throttle          pauses an agent that is rate-limited or keeps failing
//!   undelivered       keeps the replies that an expired token could not deliver
//!   client            the RPCs to Copse, retried during an outage
//!   workspace         the directories and worktrees in which steps run, and their retention
//!   process_tree      starts a step's processes, and ends them all
//! single_run          a poll loop for the one run of `copse run`
//! ```

mod builder;
mod capabilities;
mod client;
mod executor;
mod poll_loop;
mod process_tree;
mod progress;
mod progress_reporter;
mod single_run;
mod step;
mod throttle;
mod undelivered;
mod workspace;

use std::{ffi::OsString, io, path::PathBuf, sync::Arc, task::Poll, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, value_parser};
use copse_client::{ClientArgs, TREE_SERVICES, WORKFLOW_SERVICES};
use copse_core::text;
use copse_runtime::logging::{self, LogArgs};
use copse_workflow_core::requirements::MAX_HOST_LABEL_CHARS;
use futures_util::{Stream, StreamExt, stream};
use tokio::signal::unix::{SignalKind, signal};

pub use self::{
    builder::HostBuilder,
    executor::{Executor, RetryLater, StepContext},
    progress::ProgressBuffer,
    workspace::WorkspaceMode,
};
use self::{
    capabilities::Capabilities,
    client::{HostClient, PollScope},
    executor::{ExecutorArgs, Executors, ToolChecker},
    poll_loop::PollLoop,
    throttle::Throttle,
    workspace::{RunServer, WorkspaceOptions, Workspaces},
};
#[doc(hidden)]
pub use self::{
    executor::run_tool_hook, process_tree::run_supervisor_if_requested, single_run::RunHost,
    workspace::KeptWork,
};

/// The highest `max_steps` that a poll may request.
const MAX_CONCURRENCY: i64 = 256;
const DEFAULT_CONCURRENCY: u32 = 4;
/// The highest `heartbeat_timeout` that a poll may request.
const MAX_HEARTBEAT_SECONDS: u64 = 3600;
const DEFAULT_HEARTBEAT_SECONDS: u64 = 60;

// The flags for step execution, shared by `copse host` and `copse run`.
#[doc(hidden)]
#[derive(Args)]
pub struct WorkArgs {
    #[command(flatten)]
    executors: ExecutorArgs,

    /// Also run the shell commands of `command` nodes, which only the owner can save
    #[arg(long, env = "COPSE_ALLOW_COMMANDS", value_parser = clap::builder::BoolishValueParser::new())]
    allow_commands: bool,

    /// A label of this machine, such as `gpu`, for the nodes whose `runs_on` lists it. Repeatable
    #[arg(long, env = "COPSE_LABEL", value_delimiter = ',', value_parser = parse_label)]
    label: Vec<String>,

    /// How many steps may run at once
    #[arg(long, env = "COPSE_CONCURRENCY", value_name = "N", default_value_t = DEFAULT_CONCURRENCY)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_CONCURRENCY))]
    concurrency: u32,

    /// Where each run gets its directory [default: `copse/runs` in the platform's data directory]
    #[arg(long, env = "COPSE_WORK_DIR", value_name = "DIR")]
    work_dir: Option<PathBuf>,

    /// Where steps run [default: for `copse host`, worktree in a Git repository and otherwise
    /// directory; for `copse run`, shared]
    #[arg(long, env = "COPSE_WORKSPACE", value_name = "MODE")]
    workspace: Option<WorkspaceMode>,
}

impl WorkArgs {
    /// Whether `--agent` or `--exec` is given.
    pub fn has_executor(&self) -> bool {
        self.executors.has_exec() || !self.executors.list_agent_names().is_empty()
    }
}

impl WorkArgs {
    fn open_workspaces(&self, server: RunServer, is_single_run: bool) -> Result<Arc<Workspaces>> {
        process_tree::protect_host_memory();
        let options = WorkspaceOptions {
            mode: self
                .workspace
                .or(is_single_run.then_some(WorkspaceMode::Shared)),
            work_directory: self.work_dir.clone(),
            host_directory: std::env::current_dir().context("cannot read the current directory")?,
            is_single_run,
        };
        Workspaces::new(options, server).map(Arc::new)
    }
}

// `--as` is hidden because a host does not act as a bot.
#[doc(hidden)]
#[derive(Args)]
#[command(mut_arg("caller", |flag| flag.hide(true)))]
pub struct HostArgs {
    #[command(flatten)]
    work: WorkArgs,

    #[command(flatten)]
    pub client: ClientArgs,

    /// Take steps only from these workflows, by id or name [default: all]
    #[arg(long, env = "COPSE_WORKFLOW", value_delimiter = ',')]
    #[arg(value_parser = |name: &str| anyhow::Ok(name.trim().to_owned()))]
    workflow: Vec<String>,

    /// How long this host may be silent before Copse fails its steps
    #[arg(long, env = "COPSE_HEARTBEAT_TIMEOUT", value_name = "SECONDS")]
    #[arg(default_value_t = DEFAULT_HEARTBEAT_SECONDS, value_parser = value_parser!(u64).range(1..=MAX_HEARTBEAT_SECONDS))]
    heartbeat_timeout: u64,

    /// The start of this host's id, which runs and logs show
    #[arg(long, env = "COPSE_HOST_NAME", default_value = "exec")]
    name: String,

    #[command(flatten)]
    logs: LogArgs,
}

fn parse_label(label: &str) -> Result<String> {
    Ok(text::validate_name("--label", label, MAX_HOST_LABEL_CHARS)?.to_owned())
}

/// The state shared by all steps of this process.
struct Host {
    executor: Executors,
    capabilities: Capabilities,
    throttle: Throttle,
    /// The environment variables with which a step can call Copse.
    connection_variables: Vec<(&'static str, OsString)>,
    client: HostClient,
    workspaces: Arc<Workspaces>,
}

impl Host {
    /// Executes the steps of `workflows` until `signals` yields, and then releases the workspaces.
    async fn serve_workflows(
        self,
        workflows: Vec<String>,
        concurrency: u32,
        signals: impl Stream<Item = ()>,
    ) -> Result<()> {
        let workspaces = self.workspaces.clone();
        let poll_loop = PollLoop::new(Arc::new(self), PollScope::Workflows(workflows), concurrency);
        let result = poll_loop.run_until_signal(signals).await;
        workspaces.release_all().await;
        result
    }
}

#[doc(hidden)]
pub async fn run_host(args: HostArgs) -> Result<()> {
    logging::init(&args.logs)?;
    let mut signals = create_signal_stream(&[SignalKind::terminate(), SignalKind::interrupt()])?;
    let routes = args
        .client
        .create_routes(&[TREE_SERVICES, WORKFLOW_SERVICES].concat())?;
    let capabilities = Capabilities::new(&args.work, Vec::new())?;
    let server = RunServer::new(routes.clone(), args.client.clone(), true);
    let workspaces = args.work.open_workspaces(server, false)?;
    let tool_checker = ToolChecker::new(routes.clone(), args.client.clone());
    let executor = tokio::select! {
        result = Executors::new(args.work.executors, tool_checker) => result?,
        _ = signals.next() => return Ok(()),
    };
    let heartbeat_timeout = Duration::from_secs(args.heartbeat_timeout);
    let host = Host {
        executor,
        capabilities,
        throttle: Throttle::default(),
        connection_variables: args.client.get_environment_variables(),
        client: HostClient::new(routes, args.client, &args.name, heartbeat_timeout),
        workspaces: workspaces.clone(),
    };
    println!(
        "host {} is taking steps from {}, with run directories in {}",
        host.client.host_id(),
        host.client.args(),
        workspaces.root().display(),
    );
    println!("{}", workspaces.describe_location());
    host.serve_workflows(args.workflow, args.work.concurrency, signals)
        .await
}

/// Installs handlers for `kinds` immediately, and returns a stream with one item per signal
/// received.
#[doc(hidden)]
pub fn create_signal_stream(
    kinds: &[SignalKind],
) -> Result<impl Stream<Item = ()> + Unpin + use<>> {
    let results: io::Result<Vec<_>> = kinds.iter().map(|kind| signal(*kind)).collect();
    let mut listeners = results.context("cannot watch for signals")?;
    Ok(stream::poll_fn(move |cx| {
        let mut poll_results = listeners.iter_mut().map(|signal| signal.poll_recv(cx));
        poll_results.find(Poll::is_ready).unwrap_or(Poll::Pending)
    }))
}
