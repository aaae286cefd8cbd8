//! A host that executes the steps of one run that is reserved for it. `copse run` uses it.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use copse_client::{ClientArgs, TREE_SERVICES, WORKFLOW_SERVICES};
use copse_proto::v1::Workflow;
use copse_runtime::Routes;
use futures_util::{FutureExt, stream};

use super::{
    DEFAULT_HEARTBEAT_SECONDS, Host, MAX_HEARTBEAT_SECONDS, WorkArgs,
    capabilities::Capabilities,
    client::{HostClient, PollScope},
    executor::{Executors, ToolChecker},
    poll_loop::PollLoop,
    throttle::Throttle,
    workspace::{KeptWork, RunServer},
};

pub struct RunHost {
    host: Arc<Host>,
    concurrency: u32,
}

impl RunHost {
    /// Creates a host for the in-process services in `embedded_routes` or, if that is `None`, for
    /// the server in `client_args`. In both cases, steps call the address in `client_args`.
    ///
    /// The host executes `file_commands` even without `--allow-commands`.
    pub async fn new(
        args: WorkArgs,
        client_args: &ClientArgs,
        embedded_routes: Option<Routes>,
        file_commands: Vec<String>,
    ) -> Result<Self> {
        let capabilities = Capabilities::new(&args, file_commands)?;
        let is_persistent = embedded_routes.is_none();
        let (routes, heartbeat_seconds) = match embedded_routes {
            // In-process services are suspended together with the host's process, so the heartbeat
            // timeout is `MAX_HEARTBEAT_SECONDS`.
            Some(routes) => (routes, MAX_HEARTBEAT_SECONDS),
            None => (
                client_args.create_routes(&[TREE_SERVICES, WORKFLOW_SERVICES].concat())?,
                DEFAULT_HEARTBEAT_SECONDS,
            ),
        };
        let server = RunServer::new(routes.clone(), client_args.clone(), is_persistent);
        let workspaces = args.open_workspaces(server, true)?;
        let tool_checker = ToolChecker::new(routes.clone(), client_args.clone());
        let executor = Executors::new(args.executors, tool_checker).await?;
        let host = Arc::new(Host {
            client: HostClient::new(
                routes,
                client_args.clone(),
                "run",
                Duration::from_secs(heartbeat_seconds),
            ),
            workspaces,
            executor,
            capabilities,
            throttle: Throttle::default(),
            connection_variables: client_args.get_environment_variables(),
        });
        let concurrency = args.concurrency;
        Ok(Self { host, concurrency })
    }

    /// Fails if `workflow` has a node whose step this host cannot take.
    pub fn check_workflow(&self, workflow: &Workflow) -> Result<()> {
        self.host.capabilities.check_workflow(workflow)?;
        self.host.executor.check_workflow(workflow)
    }

    pub fn id(&self) -> &str {
        self.host.client.host_id()
    }

    /// Executes the run's steps until `shutdown` resolves, then kills the remaining commands and
    /// deregisters the host.
    pub async fn execute_run(
        &self,
        run_id: &str,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()> {
        let poll_loop = PollLoop::new(
            self.host.clone(),
            PollScope::Run(run_id.into()),
            self.concurrency,
        );
        let shutdown_signals = shutdown.map(|()| stream::iter([(), ()])).flatten_stream();
        poll_loop.run_until_signal(shutdown_signals).await
    }

    /// Deletes the workspaces that hold no work. Returns the work of `run_id`, which may be empty,
    /// followed by that of its delegated tasks.
    pub async fn release_workspaces(&self, run_id: &str) -> Vec<KeptWork> {
        self.host.workspaces.release_single_run(run_id).await
    }
}
