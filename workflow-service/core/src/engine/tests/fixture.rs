//! The fixture for engine tests.
//!
//! ```ignore
//! let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b>j, a>c>j"));
//! fixture.complete_steps("a");
//! assert_eq!(fixture.take_steps(), "b c");
//! fixture.fail_step("b");
//! assert_eq!(fixture.format_nodes(), "a:done b:failed j:queued c:failed");
//! ```
//!
//! After every command it checks that the state reloaded from storage equals the state in memory,
//! and the fake tree service confirms all pending work unless it is down.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use copse_core::{Result, Timestamp, state::TestStore};
use copse_proto::v1::{self, FailureCode, ReportStatus, RunStatus, step_report::Report as Kind};

use crate::{
    engine::{
        Cx, Engine, Poll, Report, ResolvedBots, Task,
        state::{
            archive::{self, StoredMessage},
            indexes::Timer,
        },
    },
    graph,
    graph::test_builder::WorkflowBuilder,
    ids::RunId,
};

pub const HOST: &str = "host";
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_mins(1);
pub const DAY: Duration = Duration::from_hours(24);

#[derive(Clone)]
pub struct EngineFixture {
    pub store: TestStore<Engine>,
    pub tree: FakeTree,
    /// The default run for methods without a run id: the run last started, or selected by
    /// [`EngineFixture::select_run`].
    pub run_id: RunId,
    /// All steps that polls have delivered, oldest first.
    pub steps: Vec<v1::Step>,
    pub withdrawals: Vec<v1::Withdrawal>,
}

/// A fake tree service, which records the leases and releases that it receives.
#[derive(Clone, Default)]
pub struct FakeTree {
    is_down: bool,
    pub leases: BTreeMap<RunId, v1::RunLease>,
    pub released_run_ids: BTreeSet<RunId>,
    /// The registered bots.
    pub bots: ResolvedBots,
    pub activity: Vec<v1::Activity>,
}

/// Setup and time control.
impl EngineFixture {
    /// Creates a namespace with only the built-in workflows.
    pub fn new() -> Self {
        Self {
            store: TestStore::new(),
            tree: FakeTree::default(),
            run_id: "".into(),
            steps: Vec::new(),
            withdrawals: Vec::new(),
        }
    }

    pub fn with_workflow(builder: WorkflowBuilder) -> Self {
        let mut fixture = Self::new();
        fixture
            .save_workflow(builder)
            .expect("the workflow is valid");
        fixture
    }

    /// Saves the workflow and starts one run of it.
    pub fn with_started_run(builder: WorkflowBuilder) -> Self {
        let mut fixture = Self::with_workflow(builder);
        fixture.start_run("task");
        fixture
    }

    /// Makes `run_id` the current run.
    pub fn select_run(&mut self, run_id: &RunId) -> &mut Self {
        self.run_id = run_id.clone();
        self
    }

    /// Applies `command`, checks the stored state, and returns the command's result.
    pub fn apply_command<R>(
        &mut self,
        command: impl Fn(&mut Engine, &mut Cx) -> Result<R>,
    ) -> Result<R> {
        let result = self.store.write(command);
        self.check_state_and_sync_tree();
        result
    }

    /// Applies an infallible command.
    pub fn apply_infallible_command<R>(
        &mut self,
        command: impl Fn(&mut Engine, &mut Cx) -> R,
    ) -> R {
        self.apply_command(|engine, cx| Ok(command(engine, cx)))
            .unwrap()
    }

    /// Advances the clock by `duration`. The tree service responds after each deadline.
    pub fn advance_time(&mut self, duration: Duration) {
        let end_time = self.store.now() + duration;
        loop {
            let deadline = self
                .store
                .get_next_deadline()
                .filter(|&deadline| deadline < end_time);
            self.store.advance_clock(
                deadline
                    .unwrap_or(end_time)
                    .duration_since(self.store.now()),
            );
            self.check_state_and_sync_tree();
            if deadline.is_none() {
                return;
            }
        }
    }

    /// Simulates a crash, and a restart from storage after `downtime`.
    pub fn restart_service(&mut self, downtime: Duration) {
        self.store.simulate_outage(downtime);
        self.check_state_and_sync_tree();
    }

    pub fn stop_tree(&mut self) {
        self.tree.is_down = true;
    }

    pub fn start_tree(&mut self) {
        self.tree.is_down = false;
        self.check_state_and_sync_tree();
    }

    /// Returns whether a timer of child runs is due. A server fires it immediately.
    fn has_child_timer(&self) -> bool {
        let next_timer = self
            .store
            .state()
            .indexes()
            .timers
            .get_next(Timestamp::EPOCH);
        matches!(next_timer, Some((_, Timer::Children(_))))
    }

    fn check_state_and_sync_tree(&mut self) {
        loop {
            if self.has_child_timer() {
                self.store.advance_clock(Duration::ZERO);
            }
            let state = self.store.state();
            assert_eq!(
                state,
                self.store.follower(),
                "the follower's state differs from the writer's"
            );
            assert_eq!(
                state,
                &self.store.load_state(),
                "the reloaded state differs from memory"
            );
            let mut batch = state.build_lease_batch();
            batch.base_bots = self.tree.bots.clone();
            if self.tree.is_down || batch.is_empty() {
                return;
            }
            let events = batch.activity.iter().map(|(_, event)| event.clone());
            self.tree.activity.extend(events);
            for lease in &batch.leases {
                let run_id = RunId::new(&lease.run_id);
                assert!(
                    !self.tree.released_run_ids.contains(&run_id),
                    "run {run_id} was leased after its release"
                );
                self.tree.leases.insert(run_id, lease.clone());
            }
            for run_id in batch.releases.iter().map(RunId::new) {
                self.tree.leases.remove(&run_id);
                assert!(
                    self.tree.released_run_ids.insert(run_id),
                    "a run was released twice"
                );
            }
            let confirm_result = self.store.write(|engine, cx| {
                engine.confirm_lease_batch(cx, &batch);
                Ok(())
            });
            confirm_result.unwrap();
        }
    }
}

/// Caller operations.
impl EngineFixture {
    pub fn save_workflow(&mut self, builder: WorkflowBuilder) -> Result<v1::Workflow> {
        let workflow = graph::validate_workflow(builder.0)?;
        self.apply_command(|engine, cx| engine.save_workflow(cx, &workflow, None))
    }

    /// Starts the workflow `flow` on a task with this id and title.
    pub fn start_run(&mut self, task: &str) -> RunId {
        self.start_task("flow", build_task(task)).unwrap();
        self.run_id.clone()
    }

    pub fn start_task(&mut self, workflow: &str, task: v1::Task) -> Result<v1::StartRunResponse> {
        let task = Task::parse(Some(&task))?;
        let start_response =
            self.apply_command(|engine, cx| engine.start_run(cx, workflow, &task, ""))?;
        self.run_id = RunId::new(&start_response.run.as_ref().unwrap().id);
        Ok(start_response)
    }

    pub fn stop_run(&mut self) {
        let run_id = self.run_id.clone();
        self.apply_infallible_command(|engine, cx| engine.stop_run(cx, &run_id));
    }
}

/// Host operations.
impl EngineFixture {
    pub fn send_poll(&mut self, request: v1::PollRequest) -> Result<v1::PollResponse> {
        let poll = Poll::parse(request)?;
        let response = self.apply_command(|engine, cx| engine.handle_poll(cx, &poll))?;
        self.record_poll_response(&response);
        Ok(response)
    }

    pub fn send_report(&mut self, request: v1::ReportRequest) -> Result<v1::ReportResponse> {
        let report = Report::parse(request)?;
        let response = self.apply_command(|engine, cx| engine.handle_report(cx, &report))?;
        response
            .poll
            .iter()
            .for_each(|poll| self.record_poll_response(poll));
        Ok(response)
    }

    fn record_poll_response(&mut self, response: &v1::PollResponse) {
        self.steps.extend_from_slice(&response.steps);
        self.withdrawals.extend_from_slice(&response.withdrawn);
    }

    /// Polls every ready step of every run, and returns their node ids: `"b c"`.
    pub fn take_steps(&mut self) -> String {
        format_node_ids(&self.send_poll(build_poll(HOST)).unwrap().steps)
    }

    /// Polls every ready step, and returns the latest step of `node` in the current run.
    pub fn take_step(&mut self, node: &str) -> v1::Step {
        self.take_steps();
        let is_match =
            |step: &&v1::Step| step.run_id == self.run_id.as_str() && step.node_id == node;
        let step = self.steps.iter().rfind(is_match).cloned();
        step.unwrap_or_else(|| panic!("{node} was never offered: {}", self.format_nodes()))
    }

    pub fn report_step(&mut self, step: &v1::Step, kind: Kind) -> ReportStatus {
        self.send_report(build_report(step, kind)).unwrap().outcomes[0].status()
    }

    /// Takes the step of `node` and reports `reply` for it.
    pub fn send_reply(&mut self, node: &str, reply: v1::StepReply) {
        let step = self.take_step(node);
        let status = self.report_step(&step, Kind::Reply(reply));
        assert_eq!(
            status,
            ReportStatus::Recorded,
            "{node}: {}",
            self.format_nodes()
        );
    }

    pub fn reply_with_text(&mut self, node: &str, text: &str) {
        self.send_reply(node, build_reply(text));
    }

    /// Replies "ok" to each of the space-separated `nodes`, in order.
    pub fn complete_steps(&mut self, nodes: &str) {
        nodes
            .split(' ')
            .for_each(|node| self.reply_with_text(node, "ok"));
    }

    pub fn fail_step(&mut self, node: &str) {
        self.send_reply(node, build_failed_reply("it broke"));
    }

    /// Polls and replies to one step at a time until none is ready. Returns their node ids: `"a b a
    /// b"`.
    pub fn run_with_bot(
        &mut self,
        mut get_reply: impl FnMut(&v1::Step) -> v1::StepReply,
    ) -> String {
        let previous_count = self.steps.len();
        let single_step_poll = v1::PollRequest {
            max_steps: 1,
            ..build_poll(HOST)
        };
        while let Some(step) = self
            .send_poll(single_step_poll.clone())
            .unwrap()
            .steps
            .pop()
        {
            let status = self.report_step(&step, Kind::Reply(get_reply(&step)));
            assert_eq!(status, ReportStatus::Recorded);
        }
        format_node_ids(&self.steps[previous_count..])
    }

    /// Replies "ok" to every step until none is ready.
    pub fn run_to_completion(&mut self) -> String {
        self.run_with_bot(|_| build_reply("ok"))
    }

    /// Replies to steps until none is ready. The nodes in `script` reply with the listed verdicts,
    /// in order, and every other reply is "ok". A `!` fails the step: `"review=no review=!
    /// test=no"`.
    pub fn run_with_replies(&mut self, script: &str) -> String {
        let replies = script
            .split(' ')
            .map(|entry| entry.split_once('=').unwrap());
        let mut replies: Vec<_> = replies.collect();
        let step_order = self.run_with_bot(|step| {
            let reply_index = replies.iter().position(|(node, _)| *node == step.node_id);
            match reply_index.map_or("ok", |index| replies.remove(index).1) {
                "!" => build_failed_reply("it broke"),
                verdict => build_reply(&format!("OUTPUT verdict: {verdict}")),
            }
        });
        assert_eq!(
            replies,
            [],
            "the script has unused replies after {step_order}"
        );
        step_order
    }

    pub fn disconnect_host(&mut self, host: &str) {
        self.apply_infallible_command(|engine, cx| engine.remove_host(cx, &host.into()));
    }
}

/// Queries.
impl EngineFixture {
    pub fn get_run(&self) -> v1::Run {
        let load_archived_run = || {
            Some(
                self.store
                    .get_archived::<StoredMessage<_>>(&archive::get_run_key(&self.run_id))?
                    .0,
            )
        };
        let run = self
            .store
            .state()
            .build_run_view(&self.run_id)
            .or_else(load_archived_run);
        run.expect("the run exists")
    }

    pub fn get_status(&self) -> RunStatus {
        self.get_run().status()
    }

    /// Returns the run's failure code. Panics unless the run has failed.
    pub fn get_failure_code(&self) -> FailureCode {
        assert_eq!(
            self.get_status(),
            RunStatus::Failed,
            "{}",
            self.format_nodes()
        );
        self.get_run().failure.unwrap().code()
    }

    pub fn get_node(&self, id: &str) -> v1::RunNode {
        let mut nodes = self.get_run().nodes.into_iter();
        nodes.find(|node| node.id == id).expect("the node exists")
    }

    /// Formats every node's status, in definition order: `"a:done b:running"`.
    pub fn format_nodes(&self) -> String {
        let format_node = |node: &v1::RunNode| {
            let status = node.status().as_str_name().replace("NODE_STATUS_", "");
            format!("{}:{}", node.id, status.to_lowercase())
        };
        self.get_run()
            .nodes
            .iter()
            .map(format_node)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Returns the run's ended attempts, sorted by node id and attempt number.
    pub fn list_attempts(&self) -> Vec<v1::Attempt> {
        let rows = self
            .store
            .scan_archive(&archive::get_attempts_prefix(&self.run_id))
            .into_iter();
        rows.map(|(_, StoredMessage(attempt))| attempt).collect()
    }
}

pub fn build_task(task: &str) -> v1::Task {
    v1::Task {
        id: task.into(),
        title: task.into(),
        ..v1::Task::default()
    }
}

/// Builds a non-blocking poll request for every ready step.
pub fn build_poll(host: &str) -> v1::PollRequest {
    v1::PollRequest {
        host_id: host.into(),
        max_steps: 256,
        wait: Some(prost_types::Duration::default()),
        ..v1::PollRequest::default()
    }
}

pub fn build_report(step: &v1::Step, kind: Kind) -> v1::ReportRequest {
    v1::ReportRequest {
        host_id: HOST.into(),
        reports: vec![v1::StepReport {
            token: step.token.clone(),
            report: Some(kind),
            ..v1::StepReport::default()
        }],
        ..v1::ReportRequest::default()
    }
}

pub fn build_reply(text: &str) -> v1::StepReply {
    v1::StepReply {
        text: text.into(),
        ..v1::StepReply::default()
    }
}

pub fn build_failed_reply(text: &str) -> v1::StepReply {
    v1::StepReply {
        failed: Some(true),
        ..build_reply(text)
    }
}

pub fn format_node_ids(steps: &[v1::Step]) -> String {
    steps
        .iter()
        .map(|step| step.node_id.as_str())
        .collect::<Vec<_>>()
        .join(" ")
}
