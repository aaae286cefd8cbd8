//! Compares the client-visible state of one run with its reference model.

use std::collections::{BTreeMap, BTreeSet};

use copse_proto::v1::{self, AttemptEnd, FailureCode, NodeStatus, RunOutcome, RunStatus};

use super::{
    Coverage,
    graph_model::GraphModel,
    run_model::{ExpectedEnd, NodeState, Readiness, RunModel, lacks_verdict},
};

#[derive(Debug, Default)]
pub struct RunChecker {
    /// The last observed state of the run.
    pub view: v1::Run,
    pub model: RunModel,
    /// Whether the tree service has confirmed the run's lease.
    pub is_leased: bool,
    pub is_released: bool,
    /// The hosts that created a bot for the run and have not released it yet.
    pub hosts: BTreeSet<String>,
    /// The expected outcome, once the run's work has ended.
    pub outcome: RunOutcome,
    /// The id of the first run in its chain of retries.
    pub origin_run_id: String,
    /// In a retry that has no slot yet, the workflow version on which its kept steps ran.
    pub kept_version: Option<u64>,
}

pub fn is_finished(run: &v1::Run) -> bool {
    matches!(run.status(), RunStatus::Done | RunStatus::Failed)
}

pub fn has_stopped_work(run: &v1::Run) -> bool {
    run.release_pending || is_finished(run)
}

/// Parses the labelled values at the start of `text`, in the format that the manual specifies.
fn parse_joined_values(text: &str) -> BTreeMap<&str, &str> {
    let (count, _) = text.split_once(' ').unwrap();
    let (mut values, mut remaining_text) = (BTreeMap::new(), text);
    for _ in 0..count.parse().unwrap() {
        let (node, fenced_text) = remaining_text
            .split_once("\n\nFrom ")
            .unwrap()
            .1
            .split_once(":\n")
            .unwrap();
        let (fence, body) = fenced_text.split_once('\n').unwrap();
        let (value, text_after_fence) = body.split_once(&format!("\n{fence}")).unwrap();
        values.insert(node, value);
        remaining_text = text_after_fence;
    }
    values
}

impl RunChecker {
    /// Checks that node `id` may start, and that its step or question `text` has the expected
    /// inputs.
    pub fn check_start(&self, graph: &GraphModel, id: &str, text: &str, coverage: &mut Coverage) {
        let model = &self.model;
        assert_eq!(model.expected_end, None, "{id} started in a finished run");
        let is_new = matches!(
            model.node_states.get(id),
            None | Some(NodeState::Offered { .. })
        );
        assert!(is_new, "{id} started twice in one iteration");
        assert_eq!(
            model.get_readiness(graph, id),
            Readiness::Ready,
            "{id} started"
        );
        assert!(!model.lacks_input(graph, id), "{id} lacks an input");
        for dependency_id in graph
            .list_node_ids()
            .filter(|other_id| graph.depends_on(id, other_id))
        {
            let is_unmet = model.has_unmet_until(graph, dependency_id);
            assert!(
                !is_unmet,
                "{id} started after the unmet until of {dependency_id}"
            );
        }
        for edge in graph.get_incoming_edges(id) {
            let is_rejected = model.has_unread_rejection(graph, &edge.source);
            assert!(
                !is_rejected,
                "{id} started after a rejection by {}",
                edge.source
            );
        }
        for input in &graph.get_node(id).inputs {
            let label = format!("\nInput {}: ", input.name);
            let expected = model.get_expected_values(graph, id, &input.name);
            let actual = text.split_once(&label).map(|(_, actual)| actual);
            match (actual, &expected[..]) {
                (None, []) => {}
                (Some(actual), [(_, value)]) => {
                    let is_unchanged = actual.starts_with(&format!("{value}\n"));
                    assert!(is_unchanged, "{id} got {label}{actual}, not {value:?}");
                    coverage.record_event("input");
                }
                (Some(actual), [_, ..]) => {
                    let expected: BTreeMap<_, _> = expected
                        .iter()
                        .map(|(node, value)| (*node, value.as_str()))
                        .collect();
                    assert_eq!(parse_joined_values(actual), expected, "{label} of {id}");
                    coverage.record_event("joined input");
                }
                _ => panic!("{id} got {label}{actual:?}, not {expected:?}"),
            }
        }
    }

    /// Fails the steps that were assigned to a lost host.
    pub fn fail_lost_steps(
        &mut self,
        graph: &GraphModel,
        mut attempts: Vec<v1::Attempt>,
        coverage: &mut Coverage,
    ) {
        attempts.retain(|attempt| attempt.end() == AttemptEnd::HostLost);
        for v1::Attempt {
            node_id, attempt, ..
        } in attempts
        {
            if self.model.node_states.get(&node_id) == Some(&NodeState::Held { attempt }) {
                coverage.record_event("step of a lost host");
                self.model
                    .fail_step(graph, &node_id, FailureCode::HostLost, coverage);
            }
        }
    }

    /// Checks `run` against the model. `allowed_failures` are the failures that the last event
    /// could cause and that the model does not predict.
    pub fn check_run(
        &mut self,
        graph: &GraphModel,
        run: v1::Run,
        allowed_failures: &[FailureCode],
        coverage: &mut Coverage,
    ) {
        if has_stopped_work(&self.view) {
            assert_eq!(
                run.failure, self.view.failure,
                "the failure changed after the run ended"
            );
            assert_eq!(
                run.nodes, self.view.nodes,
                "a node changed after the run ended"
            );
        } else if has_stopped_work(&run) {
            self.check_outcome(graph, &run, allowed_failures, coverage);
        } else {
            assert_eq!(
                self.model.expected_end, None,
                "the run should have ended: {run:?}"
            );
            if run.status() == RunStatus::Running {
                self.check_nodes(graph, &run, coverage);
            }
        }
        if is_finished(&run) {
            assert_eq!(
                self.is_released,
                run.started_at.is_some(),
                "exactly the started runs are released"
            );
            assert_eq!(run.status() == RunStatus::Failed, run.failure.is_some());
            assert_eq!(
                run.outcome(),
                self.outcome,
                "{run:?} after {:?}",
                self.model
            );
            assert_eq!(run.halt.is_some(), self.outcome == RunOutcome::Halted);
            assert!(
                !run.paused && !run.release_pending && !run.parked,
                "{run:?}"
            );
        }
        self.view = run;
    }

    /// Returns whether the run released its slot, and now has a step for a bot.
    pub fn needs_slot(&self, graph: &GraphModel) -> bool {
        let is_due = |id| {
            !self.model.node_states.contains_key(id)
                && self.model.get_readiness(graph, id) == Readiness::Ready
        };
        let is_idle = self.view.parked && self.is_leased && !self.view.release_pending;
        is_idle && graph.list_node_ids().any(is_due)
    }

    /// Resets the nodes whose offer expired unobserved, since they are scheduled again.
    fn clear_expired_offers(&mut self, run: &v1::Run, open_statuses: &[NodeStatus]) {
        for node in &run.nodes {
            let was_offered = matches!(
                self.model.node_states.get(&node.id),
                Some(NodeState::Offered { .. })
            );
            let is_reopened =
                self.model.tentative_skips.remove(&node.id) && node.status() != NodeStatus::Skipped;
            if is_reopened || (was_offered && !open_statuses.contains(&node.status())) {
                self.model.node_states.remove(&node.id);
            }
        }
    }

    fn check_nodes(&mut self, graph: &GraphModel, run: &v1::Run, coverage: &mut Coverage) {
        self.clear_expired_offers(run, &[NodeStatus::Ready]);
        for node in &run.nodes {
            let (id, attempt) = (&node.id, node.attempts);
            match (self.model.node_states.get(id), node.status()) {
                (None, NodeStatus::AwaitingAnswer) => {
                    self.check_start(graph, id, &node.question, coverage);
                    self.model
                        .node_states
                        .insert(id.clone(), NodeState::Held { attempt });
                }
                (None, NodeStatus::Skipped) => {
                    assert_eq!(
                        self.model.get_readiness(graph, id),
                        Readiness::Skipped,
                        "{id} was skipped"
                    );
                    self.model
                        .node_states
                        .insert(id.clone(), NodeState::Skipped);
                    coverage.record_event("skip");
                }
                _ => {}
            }
            let get_readiness = || self.model.get_readiness(graph, id);
            let is_consistent = match (self.model.node_states.get(id), node.status()) {
                (Some(NodeState::Done(outputs)), NodeStatus::Done) => *outputs == node.outputs,
                (Some(state), NodeStatus::AwaitingAnswer) => *state == NodeState::Held { attempt },
                (Some(state), NodeStatus::Running) => {
                    *state == NodeState::Held { attempt } && !run.parked
                }
                (Some(NodeState::Offered { .. }), NodeStatus::Ready) => !run.parked,
                (None, NodeStatus::Ready) => get_readiness() == Readiness::Ready && !run.parked,
                (Some(NodeState::Skipped), NodeStatus::Skipped) => true,
                (None, NodeStatus::Queued) => {
                    !self.is_leased || run.parked || get_readiness() == Readiness::Blocked
                }
                _ => false,
            };
            assert!(
                is_consistent,
                "{node:?} is {:?} in {:?}",
                get_readiness(),
                self.model
            );
        }
        let is_for_bot = |candidate: &v1::RunNode| {
            matches!(candidate.status(), NodeStatus::Ready | NodeStatus::Running)
        };
        let is_idle = self.is_leased && !run.nodes.iter().any(is_for_bot);
        assert!(run.parked || !is_idle, "an idle run holds a slot");
    }

    fn check_outcome(
        &mut self,
        graph: &GraphModel,
        run: &v1::Run,
        allowed_failures: &[FailureCode],
        coverage: &mut Coverage,
    ) {
        self.clear_expired_offers(run, &[]);
        let model = &self.model;
        for node in &run.nodes {
            use NodeStatus::{AwaitingAnswer, Ready, Running};
            let is_active = matches!(node.status(), Ready | Running | AwaitingAnswer);
            assert!(!is_active, "the run has ended, but has {node:?}");
        }
        for node in run
            .nodes
            .iter()
            .filter(|candidate| candidate.status() == NodeStatus::Done)
        {
            let is_fresh = model.get_outputs(&node.id) == Some(&node.outputs);
            assert!(
                is_fresh || model.expected_end == Some(ExpectedEnd::EarlyEnd),
                "{node:?}"
            );
        }
        // An edit can remove the condition that reads a rejection. The rejection then halts the run
        // when the next step would start.
        let is_rejected = graph.list_node_ids().any(|id| {
            let mut incoming_edges = graph.get_incoming_edges(id);
            !model.node_states.contains_key(id)
                && model.get_readiness(graph, id) == Readiness::Ready
                && incoming_edges.any(|edge| model.has_unread_rejection(graph, &edge.source))
        });
        let is_expected = match (&run.failure, model.expected_end) {
            (Some(failure), Some(expected_end)) => {
                expected_end == ExpectedEnd::Failure(failure.code())
            }
            (Some(failure), None) => self.is_failure_expected(graph, failure, allowed_failures),
            (None, Some(ExpectedEnd::EarlyEnd)) => !run.early_end.is_empty(),
            (None, Some(expected_end)) => {
                expected_end == ExpectedEnd::Halt && run.early_end.is_empty()
            }
            (None, None) => {
                run.early_end.is_empty()
                    && (is_rejected || graph.list_node_ids().all(|id| model.is_settled(graph, id)))
            }
        };
        assert!(is_expected, "{run:?} does not follow from {model:?}");
        let (outcome, event) = match (&run.failure, model.expected_end) {
            (Some(failure), _) => (
                RunOutcome::Unspecified,
                &*format!("failed: {:?}", failure.code()),
            ),
            (None, Some(ExpectedEnd::EarlyEnd)) => (RunOutcome::NeedsHuman, "ended early"),
            (None, expected_end) if expected_end.is_some() || is_rejected => {
                (RunOutcome::Halted, "halted by a rejection")
            }
            _ if graph
                .list_node_ids()
                .any(|id| model.is_halt_source(graph, id)) =>
            {
                (RunOutcome::Halted, "halted by conditions")
            }
            _ => (RunOutcome::Completed, "done"),
        };
        coverage.record_event(event);
        self.outcome = outcome;
    }

    fn is_before_deadline(&self, failure: &v1::RunFailure) -> bool {
        let node = self
            .view
            .nodes
            .iter()
            .find(|candidate| candidate.id == failure.node_id);
        let deadline = node.and_then(|node| node.deadline);
        deadline.is_some_and(|deadline| failure.at.unwrap().seconds < deadline.seconds)
    }

    fn is_failure_expected(
        &self,
        graph: &GraphModel,
        failure: &v1::RunFailure,
        allowed_failures: &[FailureCode],
    ) -> bool {
        let (model, id) = (&self.model, &failure.node_id);
        match failure.code() {
            FailureCode::MissingInput => {
                model.get_readiness(graph, id) == Readiness::Ready && model.lacks_input(graph, id)
            }
            // An edit put a condition on a step that had finished without a verdict.
            FailureCode::MissingVerdict => model
                .get_outputs(id)
                .is_some_and(|outputs| lacks_verdict(graph, id, outputs)),
            // An edit put an `until` on a step whose verdict does not meet it.
            FailureCode::LoopExhausted => model.has_unmet_until(graph, id),
            FailureCode::StepTimedOut | FailureCode::LeaseFailed if self.view.paused => false,
            FailureCode::LeaseFailed if self.is_leased => false,
            FailureCode::StepTimedOut if self.is_before_deadline(failure) => false,
            code => allowed_failures.contains(&code),
        }
    }
}
