//! The library's entry point: a host whose steps run in an [`Executor`] in this process.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use copse_client::{ClientArgs, TREE_SERVICES, WORKFLOW_SERVICES};
use futures_util::{FutureExt, Stream};
use tokio::signal::unix::SignalKind;

use crate::{
    DEFAULT_CONCURRENCY, DEFAULT_HEARTBEAT_SECONDS, Host, MAX_CONCURRENCY, MAX_HEARTBEAT_SECONDS,
    capabilities::Capabilities,
    client::HostClient,
    create_signal_stream,
    executor::{Executor, Executors},
    throttle::Throttle,
    workspace::{RunServer, WorkspaceMode, WorkspaceOptions, Workspaces},
};

/// The settings of a host with its own [`Executor`]. Each corresponds to a flag of `copse host`.
#[must_use]
pub struct HostBuilder {
    client_args: ClientArgs,
    name: String,
    workflows: Vec<String>,
    labels: Vec<String>,
    concurrency: u32,
    heartbeat_timeout: Duration,
    workspace_mode: WorkspaceMode,
    work_directory: Option<PathBuf>,
}

impl HostBuilder {
    pub fn new(client_args: ClientArgs) -> Self {
        Self {
            client_args,
            name: "rust".into(),
            workflows: Vec::new(),
            labels: Vec::new(),
            concurrency: DEFAULT_CONCURRENCY,
            heartbeat_timeout: Duration::from_secs(DEFAULT_HEARTBEAT_SECONDS),
            workspace_mode: WorkspaceMode::Directory,
            work_directory: std::env::var_os("COPSE_WORK_DIR")
                .filter(|path| !path.is_empty())
                .map(PathBuf::from),
        }
    }

    /// Sets the prefix of the host's id. Default: `rust`.
    pub fn with_name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Takes steps only from `workflows`, by id or name. Default: all.
    pub fn with_workflows(mut self, workflows: impl IntoIterator<Item: Into<String>>) -> Self {
        self.workflows = workflows.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the labels that a node's `runs_on` may require. Default: none.
    pub fn with_labels(mut self, labels: impl IntoIterator<Item: Into<String>>) -> Self {
        self.labels = labels.into_iter().map(Into::into).collect();
        self
    }

    /// Sets the maximum number of concurrent steps, from 1 to 256. Default: 4.
    pub fn with_concurrency(mut self, concurrency: u32) -> Self {
        self.concurrency = concurrency;
        self
    }

    /// Sets the time without a call after which Copse fails the host's steps, from 1 second to 1
    /// hour. Default: 60 seconds.
    pub fn with_heartbeat_timeout(mut self, timeout: Duration) -> Self {
        self.heartbeat_timeout = timeout;
        self
    }

    /// Selects each step's `workspace_directory`. Default: [`WorkspaceMode::Directory`].
    pub fn with_workspace_mode(mut self, mode: WorkspaceMode) -> Self {
        self.workspace_mode = mode;
        self
    }

    /// Sets the parent of the run directories. Default: `COPSE_WORK_DIR`, or `copse/runs` in the
    /// platform's data directory.
    pub fn with_work_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.work_directory = Some(directory.into());
        self
    }

    /// Executes steps until SIGTERM or SIGINT, and then finishes the active steps. A second signal
    /// cancels them. Fails if a setting is invalid, or if Copse rejects the host.
    pub async fn run(self, executor: impl Executor) -> Result<()> {
        let signals = create_signal_stream(&[SignalKind::terminate(), SignalKind::interrupt()])?;
        self.run_until_signal(executor, signals).await
    }

    /// Like [`Self::run`], but installs no signal handler, and drains when `shutdown` resolves.
    pub async fn run_until(
        self,
        executor: impl Executor,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        self.run_until_signal(executor, shutdown.into_stream())
            .await
    }

    async fn run_until_signal(
        self,
        executor: impl Executor,
        signals: impl Stream<Item = ()>,
    ) -> Result<()> {
        self.validate_ranges()?;
        let client_args = self.client_args;
        let routes = client_args.create_routes(&[TREE_SERVICES, WORKFLOW_SERVICES].concat())?;
        let options = WorkspaceOptions {
            mode: Some(self.workspace_mode),
            work_directory: self.work_directory,
            host_directory: std::env::current_dir().context("cannot read the current directory")?,
            is_single_run: false,
        };
        let server = RunServer::new(routes.clone(), client_args.clone(), true);
        let host = Host {
            executor: Executors::from_custom(executor),
            capabilities: Capabilities::for_custom_executor(self.labels),
            throttle: Throttle::default(),
            connection_variables: client_args.get_environment_variables(),
            client: HostClient::new(routes, client_args, &self.name, self.heartbeat_timeout),
            workspaces: Arc::new(Workspaces::new(options, server)?),
        };
        host.serve_workflows(self.workflows, self.concurrency, signals)
            .await
    }

    fn validate_ranges(&self) -> Result<()> {
        ensure!(
            (1..=MAX_CONCURRENCY).contains(&i64::from(self.concurrency)),
            "concurrency is {}, expected 1 to {MAX_CONCURRENCY}",
            self.concurrency
        );
        ensure!(
            (Duration::from_secs(1)..=Duration::from_secs(MAX_HEARTBEAT_SECONDS))
                .contains(&self.heartbeat_timeout),
            "heartbeat_timeout is {:?}, expected 1 to {MAX_HEARTBEAT_SECONDS} seconds",
            self.heartbeat_timeout
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::StepReply;

    use super::*;
    use crate::StepContext;

    struct EmptyExecutor;

    impl Executor for EmptyExecutor {
        async fn execute_step(&self, _: &StepContext<'_>) -> Result<StepReply> {
            Ok(StepReply::default())
        }
    }

    #[tokio::test]
    async fn a_setting_out_of_range_is_rejected_before_any_call() {
        let create_builder = || HostBuilder::new(ClientArgs::default());
        for (builder, expected) in [
            (
                create_builder().with_concurrency(0),
                "concurrency is 0, expected 1 to 256",
            ),
            (
                create_builder().with_heartbeat_timeout(Duration::ZERO),
                "heartbeat_timeout is 0ns, expected 1 to 3600 seconds",
            ),
        ] {
            // Spawning also verifies that the future is `Send`.
            let host = tokio::spawn(builder.run_until(EmptyExecutor, async {}));
            assert_eq!(host.await.unwrap().unwrap_err().to_string(), expected);
        }
    }
}
