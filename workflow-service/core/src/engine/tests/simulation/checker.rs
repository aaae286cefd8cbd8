//! The invariant checker. It receives each client request and response, and panics at the first
//! violation.

use std::{collections::BTreeMap, mem, time::Duration};

use copse_core::Timestamp;
use copse_proto::v1::{self, FailureCode, NodeStatus, RunOutcome, RunStatus};

use super::{
    Coverage,
    graph_model::GraphModel,
    run_checker::{RunChecker, has_stopped_work, is_finished},
    run_model::{ExpectedEnd, NodeState, StepResult},
};

const RELEASE_RETENTION: Duration = Duration::from_hours(24);

pub struct Checker {
    pub graph: GraphModel,
    /// The runs, in creation order.
    pub runs: Vec<RunChecker>,
    pub coverage: Coverage,
    /// The bots that the tree service has leased to each run.
    leases: BTreeMap<String, Vec<String>>,
    /// The replaced versions of the workflow.
    previous_graphs: BTreeMap<u64, GraphModel>,
}

fn find_run_checker<'a>(runs: &'a mut [RunChecker], id: &str) -> &'a mut RunChecker {
    let checker = runs.iter_mut().find(|run| run.view.id == id);
    checker.expect("the run was started")
}

fn holds_slot(run: &v1::Run) -> bool {
    run.status() == RunStatus::Running && !run.parked
}

/// Caller events.
impl Checker {
    pub fn new(workflow: v1::Workflow) -> Self {
        Self {
            graph: GraphModel::new(workflow),
            runs: Vec::new(),
            coverage: Coverage::default(),
            leases: BTreeMap::new(),
            previous_graphs: BTreeMap::new(),
        }
    }

    pub fn on_save(&mut self, workflow: v1::Workflow) {
        let old_graph = mem::replace(&mut self.graph, GraphModel::new(workflow));
        let is_active = |run: &&mut RunChecker| !has_stopped_work(&run.view);
        for run in self.runs.iter_mut().filter(is_active) {
            // A pending approval is withdrawn when a save changes its node's kind.
            for node in &run.view.nodes {
                let has_bot = |spec: &v1::Node| spec.id == node.id && spec.approval.is_none();
                if node.status() == NodeStatus::AwaitingAnswer
                    && self.graph.workflow.nodes.iter().any(has_bot)
                {
                    run.model.node_states.remove(&node.id);
                }
            }
            if run.view.status() == RunStatus::Running {
                let open_approvals: Vec<_> = run
                    .view
                    .iter_awaiting_nodes()
                    .map(|node| &*node.id)
                    .collect();
                run.model.reset_stale_approvals(
                    &self.graph,
                    &old_graph,
                    &open_approvals,
                    &mut self.coverage,
                );
            }
            run.model.apply_edit(&self.graph);
        }
        self.previous_graphs
            .insert(old_graph.workflow.version, old_graph);
    }

    pub fn on_start(&mut self, run: &v1::Run) {
        let mut checker = RunChecker::default();
        checker.view.id.clone_from(&run.id);
        checker.origin_run_id.clone_from(&run.id);
        for node in run
            .nodes
            .iter()
            .filter(|node| node.status() != NodeStatus::Queued)
        {
            let failed_run = &find_run_checker(&mut self.runs, &run.retry_of).view;
            let is_match = |old_node: &v1::RunNode| {
                (&old_node.id, old_node.status, &old_node.outputs)
                    == (&node.id, node.status, &node.outputs)
            };
            assert!(
                failed_run.nodes.iter().any(is_match),
                "the retry has {node:?}, which the failed run lacks"
            );
            let kept_state = match node.status() {
                NodeStatus::Skipped => NodeState::Skipped,
                _ => NodeState::Done(node.outputs.clone()),
            };
            checker
                .model
                .node_states
                .insert(node.id.clone(), kept_state);
            self.coverage.record_event("step kept by a retry");
        }
        for id in checker.model.node_states.keys() {
            let is_kept = |node_id: &str| checker.model.node_states.contains_key(node_id);
            assert!(
                self.graph.get_ancestors(id).all(is_kept),
                "the retry keeps {id} but not all of its ancestors"
            );
        }
        if !run.retry_of.is_empty() {
            let failed_run = &find_run_checker(&mut self.runs, &run.retry_of).view;
            checker.kept_version = Some(failed_run.workflow_version);
            checker.origin_run_id = find_run_checker(&mut self.runs, &run.retry_of)
                .origin_run_id
                .clone();
            for earlier_run in self
                .runs
                .iter()
                .filter(|other_run| other_run.origin_run_id == checker.origin_run_id)
            {
                let is_successful = earlier_run.view.outcome() == RunOutcome::Completed;
                assert!(
                    is_finished(&earlier_run.view) && !is_successful,
                    "a retry started although its chain has an unfinished or successful run"
                );
            }
        }
        self.runs.push(checker);
    }

    pub fn on_stop(&mut self, run_id: &str, code: FailureCode) {
        find_run_checker(&mut self.runs, run_id).model.expected_end =
            Some(ExpectedEnd::Failure(code));
    }

    /// Checks the current `views` of all unfinished runs, in creation order. `pending_leases` are
    /// the leases that are not yet confirmed.
    pub fn check_runs(
        &mut self,
        views: Vec<v1::Run>,
        pending_leases: &[v1::RunLease],
        allowed_failures: &[FailureCode],
    ) {
        let max_concurrent = self.graph.workflow.max_concurrent() as usize;
        let used_slot_count = views.iter().filter(|run| holds_slot(run)).count();
        let (mut has_queued_run, mut has_resuming_run) = (false, false);
        for view in views {
            let run = find_run_checker(&mut self.runs, &view.id);
            // Lowering `max_concurrent` stops no run, so the limit applies only when a run acquires
            // a slot.
            if holds_slot(&view) && !holds_slot(&run.view) && !view.release_pending {
                assert!(
                    used_slot_count <= max_concurrent,
                    "{used_slot_count} runs hold slots; the limit is {max_concurrent}"
                );
                if run.view.parked {
                    self.coverage.record_event("slot reacquired");
                } else if run.view.status() == RunStatus::Queued {
                    assert!(
                        !has_resuming_run,
                        "a queued run got a slot before an approved run"
                    );
                    self.coverage.record_event("slot taken from the queue");
                }
            }
            if view.status() == RunStatus::Queued {
                assert!(
                    used_slot_count >= max_concurrent,
                    "a run is queued although a slot is free"
                );
                has_queued_run = true;
            } else if view.started_at.is_some() {
                assert!(!has_queued_run, "a run started before an older queued run");
            }
            if view.started_at.is_some()
                && let Some(version) = run.kept_version.take()
                && let Some(old_graph) = self.previous_graphs.get(&version)
            {
                run.model
                    .reset_stale_approvals(&self.graph, old_graph, &[], &mut self.coverage);
            }
            if !has_stopped_work(&view) {
                run.is_leased = pending_leases.iter().all(|lease| lease.run_id != view.id);
            }
            run.check_run(&self.graph, view, allowed_failures, &mut self.coverage);
            has_resuming_run |= run.needs_slot(&self.graph);
        }
        assert!(
            !has_resuming_run || used_slot_count >= max_concurrent,
            "a parked run waits although a slot is free"
        );
    }

    pub fn check_attempts(&mut self, run_id: &str, attempts: Vec<v1::Attempt>) {
        find_run_checker(&mut self.runs, run_id).fail_lost_steps(
            &self.graph,
            attempts,
            &mut self.coverage,
        );
    }

    pub fn finish(self, now: Timestamp) -> Coverage {
        assert!(self.leases.is_empty(), "never released: {:?}", self.leases);
        for RunChecker { view, hosts, .. } in self.runs {
            let ended_at = view.ended_at.expect("every run ends");
            let ended_at = Timestamp::from_millis(ended_at.seconds * 1000);
            let has_expired = ended_at + RELEASE_RETENTION <= now;
            assert!(
                hosts.is_empty() || has_expired,
                "{hosts:?} did not release their bots"
            );
        }
        self.coverage
    }
}

/// Host and approver events.
impl Checker {
    pub fn on_delivery(&mut self, host: &str, step: &v1::Step, is_offer: bool) {
        let (run, id) = (
            find_run_checker(&mut self.runs, &step.run_id),
            &step.node_id,
        );
        assert!(holds_slot(&run.view) && !run.view.paused, "{:?}", run.view);
        assert!(
            ["", host].contains(&&*run.view.host_id),
            "the run is bound to another host"
        );
        assert!(
            self.graph.get_node(id).approval.is_none(),
            "{id} has no bot"
        );
        assert_eq!(step.origin_run_id, run.origin_run_id);
        let bot = &step.bot.as_ref().unwrap().id;
        assert!(
            self.leases[&step.run_id].contains(bot),
            "{bot} has no lease"
        );
        run.check_start(&self.graph, id, &step.text, &mut self.coverage);
        for (name, value) in &step.inputs {
            assert!(step.text.contains(&format!("Input {name}: {value}")));
        }
        let (token, attempt) = (step.token.clone(), step.attempt);
        let state = if is_offer {
            NodeState::Offered { token }
        } else {
            NodeState::Held { attempt }
        };
        run.model.node_states.insert(id.clone(), state);
        run.hosts.insert(host.into());
    }

    pub fn on_accept(&mut self, step: &v1::Step) {
        let (token, attempt) = (step.token.clone(), step.attempt);
        let states = &mut find_run_checker(&mut self.runs, &step.run_id)
            .model
            .node_states;
        let previous_state = states.insert(step.node_id.clone(), NodeState::Held { attempt });
        assert_eq!(
            previous_state,
            Some(NodeState::Offered { token }),
            "a stale offer was accepted"
        );
    }

    /// A reply must be recorded exactly when its attempt is the one in progress.
    pub fn on_reply(
        &mut self,
        run: &str,
        id: &str,
        attempt: u32,
        recorded_result: Option<StepResult>,
    ) {
        let run = find_run_checker(&mut self.runs, run);
        let is_held = run.model.node_states.get(id) == Some(&NodeState::Held { attempt });
        let is_expected = is_held && !has_stopped_work(&run.view);
        assert_eq!(
            recorded_result.is_some(),
            is_expected,
            "attempt {attempt} of {id}"
        );
        match recorded_result {
            Some(step_result) => {
                run.model
                    .end_attempt(&self.graph, id, step_result, &mut self.coverage)
            }
            None => self.coverage.record_event("late reply"),
        }
    }

    pub fn on_host_release(&mut self, host: &str, release: &v1::Release) {
        let run = find_run_checker(&mut self.runs, &release.run_id);
        assert!(
            run.is_released,
            "a host was notified of a release before the tree"
        );
        assert!(
            run.hosts.remove(host),
            "{host} was notified twice, or had no bot"
        );
        self.coverage.record_event("release at a host");
    }

    pub fn on_host_leave(&mut self, host: &str) {
        for run in self.runs.iter_mut().filter(|run| is_finished(&run.view)) {
            run.hosts.remove(host);
        }
    }
}

/// Tree service events.
impl Checker {
    pub fn on_lease(&mut self, lease: &v1::RunLease) {
        let run = find_run_checker(&mut self.runs, &lease.run_id);
        assert!(!run.is_released, "a run was leased after its release");
        let format_bot_id = |bot: &v1::LeasedBot| format!("run:{}:{}", lease.run_id, bot.node_id);
        let bots = lease.bots.iter().map(format_bot_id).collect();
        self.leases.insert(lease.run_id.clone(), bots);
    }

    pub fn on_release(&mut self, id: &str) {
        let run = find_run_checker(&mut self.runs, id);
        assert!(run.view.release_pending, "an active run was released");
        assert!(!run.is_released, "run {id} was released twice");
        run.is_released = true;
        self.leases.remove(id);
        self.coverage.record_event("release at the tree");
    }
}
