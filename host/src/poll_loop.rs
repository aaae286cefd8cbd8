//! The host's main loop: polls for steps while it has capacity, and runs each in a separate task.

use std::{
    collections::HashMap,
    future::pending,
    pin::{Pin, pin},
    sync::Arc,
};

use anyhow::{Context, Result};
use copse_proto::v1::{PollRequest, PollResponse, Release, Step};
use futures_util::{Stream, StreamExt};
use tokio::{
    task::{self, JoinSet},
    time::Instant,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::Status;
use tracing::Instrument;

use super::{
    Host, client::PollScope, step::StepExecution, undelivered, workspace::get_origin_run_id,
};

type PollFuture = Pin<Box<dyn Future<Output = Result<PollResponse, Status>> + Send>>;

pub struct PollLoop {
    host: Arc<Host>,
    scope: Arc<PollScope>,
    concurrency: u32,
    /// Whether a shutdown signal was received. The host then accepts no new steps, but finishes its
    /// active steps.
    is_shutdown_requested: bool,
    /// The error with which Copse rejected a poll. The host then drains, and exits with this error.
    poll_error: Option<Status>,
    /// Whether Copse also rejected the zero-capacity poll. After `poll_error` is set, the host uses
    /// that poll to receive notices and to keep its steps from timing out.
    is_polling_disabled: bool,
    unknown_workflows: Vec<String>,
    tasks: JoinSet<()>,
    steps: HashMap<task::Id, ActiveStep>,
    /// The ids of the runs being released, by task id. Each poll response repeats a release until
    /// the host confirms it.
    releases: HashMap<task::Id, String>,
}

/// The steps that a poll requests.
struct Demand {
    capacity: u32,
    excluded_agents: Vec<String>,
}

impl Demand {
    /// Returns whether this demand includes a step that a poll for `other` would not return.
    fn exceeds(&self, other: &Self) -> bool {
        let is_resumed = |agent| !self.excluded_agents.contains(agent);
        self.capacity > 0 && (other.capacity == 0 || other.excluded_agents.iter().any(is_resumed))
    }
}

struct ActiveStep {
    step: Arc<Step>,
    withdrawal_token: CancellationToken,
    /// Cancelled when the step's task has finished, and therefore its processes have exited.
    completion_token: CancellationToken,
}

impl PollLoop {
    pub fn new(host: Arc<Host>, scope: PollScope, concurrency: u32) -> Self {
        Self {
            host,
            scope: Arc::new(scope),
            concurrency,
            is_shutdown_requested: false,
            poll_error: None,
            is_polling_disabled: false,
            unknown_workflows: Vec::new(),
            tasks: JoinSet::new(),
            steps: HashMap::new(),
            releases: HashMap::new(),
        }
    }

    /// Executes steps until `signals` yields, then drains and deregisters the host.
    pub async fn run_until_signal(mut self, signals: impl Stream<Item = ()>) -> Result<()> {
        let mut signals = pin!(signals.fuse());
        let _sweeps =
            AbortOnDropHandle::new(task::spawn(self.host.workspaces.clone().run_sweeps()));
        let host = self.host.clone();
        let _delivery = AbortOnDropHandle::new(task::spawn(async move {
            undelivered::deliver_saved_replies(host.workspaces.root(), &host.client).await;
        }));
        let mut checked_at = Instant::now();
        let mut demand = self.get_demand(checked_at);
        let mut poll_future = self.start_poll(&demand);
        while !self.is_draining() || !self.steps.is_empty() {
            let mut has_response = false;
            tokio::select! {
                result = &mut poll_future => {
                    has_response = true;
                    self.handle_poll_result(result);
                }
                Some(result) = self.tasks.join_next_with_id() => {
                    self.remove_task(result.map_or_else(|panic| panic.id(), |(id, ())| id));
                }
                Some(()) = signals.next() => self.handle_signal(),
                () = self.host.throttle.wait_for_change(checked_at) => {}
            }
            checked_at = Instant::now();
            let new_demand = self.get_demand(checked_at);
            // Cancelling a poll can lose an offer. So a poll continues when an agent is paused, and
            // the steps that it returns for that agent are handed back.
            if has_response
                || new_demand.exceeds(&demand)
                || self.is_draining() && demand.capacity > 0
            {
                demand = new_demand;
                poll_future = self.start_poll(&demand);
            }
        }
        drop(poll_future);
        self.deregister_host().await
    }

    fn is_draining(&self) -> bool {
        self.is_shutdown_requested || self.poll_error.is_some()
    }

    fn get_demand(&self, now: Instant) -> Demand {
        let excluded_agents = self.host.throttle.list_excluded_agents(now);
        // Copse fails a reserved run if a poll for it cannot take one of its ready steps.
        let is_run_paused = matches!(*self.scope, PollScope::Run(_)) && !excluded_agents.is_empty();
        let max_capacity = if self.is_draining() || is_run_paused {
            0
        } else if self.host.throttle.has_failing_agent() {
            1
        } else {
            self.concurrency
        };
        let free_capacity = self.concurrency.saturating_sub(self.steps.len() as u32);
        Demand {
            capacity: free_capacity.min(max_capacity),
            excluded_agents,
        }
    }

    fn start_poll(&self, demand: &Demand) -> PollFuture {
        if self.is_polling_disabled {
            return Box::pin(pending());
        }
        let (host, scope, capacity) = (self.host.clone(), self.scope.clone(), demand.capacity);
        let filter = match capacity {
            // This loop restarts the poll when a slot frees, so it need not return for ready steps.
            0 => PollRequest {
                no_default_agent: true,
                ..PollRequest::default()
            },
            _ => host.capabilities.build_poll(&demand.excluded_agents),
        };
        let filter = PollRequest {
            workspace_root_id: host.workspaces.get_root_id(),
            ..filter
        };
        Box::pin(async move { host.client.poll_steps(&scope, filter, capacity).await })
    }

    fn handle_poll_result(&mut self, result: Result<PollResponse, Status>) {
        let response = match result {
            Ok(response) => response,
            Err(status) => {
                if !self.steps.is_empty() {
                    tracing::warn!(
                        "draining because Copse rejected a poll: {}",
                        status.message()
                    );
                }
                self.is_polling_disabled = self.poll_error.is_some();
                self.poll_error.get_or_insert(status);
                return;
            }
        };
        for name in &response.unknown_workflows {
            if !self.unknown_workflows.contains(name) {
                tracing::warn!("no workflow has the id or name {name:?}");
            }
        }
        self.unknown_workflows = response.unknown_workflows;
        for notice in response.withdrawn {
            let (run, node) = (&notice.run_id, &notice.node_id);
            tracing::info!(%run, %node, "withdrawn: {}", notice.reason);
            self.withdraw_steps(|step| step.token == notice.token);
        }
        for release in response.releases {
            self.start_release(release);
        }
        for step in response.steps {
            self.start_step(Arc::new(step));
        }
    }

    fn start_step(&mut self, step: Arc<Step>) {
        // A bot runs one step at a time, so an earlier step of this node is withdrawn even if its
        // notice was lost.
        let mut earlier_steps = self.withdraw_steps(|other_step| {
            other_step.run_id == step.run_id && other_step.node_id == step.node_id
        });
        // A retry shares its directory with the failed run, whose commands may still be exiting.
        let exiting_steps = self.steps.values().filter(|other_step| {
            other_step.withdrawal_token.is_cancelled()
                && other_step.step.run_id != step.run_id
                && get_origin_run_id(&other_step.step) == get_origin_run_id(&step)
        });
        earlier_steps
            .0
            .extend(exiting_steps.map(|other_step| other_step.completion_token.clone()));
        let active_step = ActiveStep {
            step: step.clone(),
            withdrawal_token: CancellationToken::new(),
            completion_token: CancellationToken::new(),
        };
        let (host, withdrawal_token) = (self.host.clone(), active_step.withdrawal_token.clone());
        let completion_guard = active_step.completion_token.clone().drop_guard();
        let span = tracing::info_span!("step", run = %step.run_id, node = %step.node_id, attempt = step.attempt);
        // The step is admitted here, so that the next poll reflects the throttle's new state.
        let admitted_at = Instant::now();
        let agent = host.capabilities.get_step_agent(&step);
        let admission = agent.map_or(Ok(()), |agent| host.throttle.admit_step(agent, admitted_at));
        let task = async move {
            let execution = StepExecution {
                admitted_at,
                host: &host,
                step: &step,
                withdrawal_token: &withdrawal_token,
            };
            let result = match admission {
                Ok(()) => execution.execute_step(earlier_steps.wait_for_all()).await,
                Err(report) => execution.hand_back_step(report, None).await,
            };
            if let Err(error) = result {
                tracing::warn!("{error:#}");
            }
            drop(completion_guard);
        };
        let id = self.tasks.spawn(task.instrument(span)).id();
        self.steps.insert(id, active_step);
    }

    fn start_release(&mut self, release: Release) {
        let run_id = release.run_id.clone();
        if self.releases.values().any(|id| *id == run_id) {
            return;
        }
        let step_completions = self.withdraw_steps(|step| step.run_id == run_id);
        let host = self.host.clone();
        let task = async move {
            step_completions.wait_for_all().await;
            host.workspaces.release_run(&release.run_id).await;
            match host.client.confirm_release(&release.run_id).await {
                Ok(()) => tracing::info!("released"),
                Err(status) => tracing::warn!("cannot confirm the release: {}", status.message()),
            }
        };
        let span = tracing::info_span!("release", run = %run_id);
        let id = self.tasks.spawn(task.instrument(span)).id();
        self.releases.insert(id, run_id);
    }

    /// Cancels the steps that match `predicate`. Returns `StepCompletions`, to wait for their
    /// processes to exit.
    fn withdraw_steps(&self, predicate: impl Fn(&Step) -> bool) -> StepCompletions {
        let mut completion_tokens = Vec::new();
        for active_step in self
            .steps
            .values()
            .filter(|active_step| predicate(&active_step.step))
        {
            active_step.withdrawal_token.cancel();
            completion_tokens.push(active_step.completion_token.clone());
        }
        StepCompletions(completion_tokens)
    }

    fn remove_task(&mut self, task_id: task::Id) {
        self.steps.remove(&task_id);
        self.releases.remove(&task_id);
    }

    /// Starts draining on the first signal, and cancels the active steps on the second.
    fn handle_signal(&mut self) {
        if self.is_shutdown_requested {
            self.withdraw_steps(|_| true);
        } else {
            let steps = self.steps.len();
            tracing::info!(steps, "draining; a second signal ends the commands");
            self.is_shutdown_requested = true;
        }
    }

    async fn deregister_host(self) -> Result<()> {
        let leave_result = self.host.client.leave().await;
        if let Some(status) = self.poll_error {
            return Err(status).context("Copse refuses this host");
        }
        if let Err(status) = leave_result {
            tracing::warn!("the Leave call failed: {}", status.message());
        }
        Ok(())
    }
}

/// One token per step, cancelled when that step's task has finished.
struct StepCompletions(Vec<CancellationToken>);

impl StepCompletions {
    async fn wait_for_all(self) {
        for token in self.0 {
            token.cancelled().await;
        }
    }
}
