//! Checks the runs that clients see: their bounds, their usage, and the source of each output.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
};

use copse_proto::v1::{self, NodeStatus, RunStatus, activity::Kind as ActivityKind};

use super::{super::Coverage, generator::OUTPUT, step_checker::StepHistory};
use crate::{engine::runs::leases::LeaseBatch, ids::RunId};

const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub struct Checker {
    pub coverage: Coverage,
    /// The latest view of each run.
    pub runs: BTreeMap<String, v1::Run>,
    pub unfinished_ids: BTreeSet<String>,
    /// The number of times that a view has changed.
    pub change_count: usize,
    /// The values of the signals that no step has as its output.
    pub unused_signals: BTreeSet<String>,
    /// Every saved version of each workflow, oldest first.
    workflows: BTreeMap<String, Vec<v1::Workflow>>,
    /// The children of each step, oldest first, by [`Self::get_step_key`].
    children: BTreeMap<StepKey, Vec<String>>,
    pub(super) steps: BTreeMap<StepKey, StepHistory>,
    /// The last reported cost of each attempt, by run id and token.
    costs: BTreeMap<(String, String), u64>,
    leased_run_ids: BTreeSet<String>,
    open_turn_ids: BTreeSet<String>,
    is_verbose: bool,
}

/// The id of the first run in a chain of retries, and a node id.
pub type StepKey = (String, String);

impl Checker {
    pub fn new(is_verbose: bool) -> Self {
        Self {
            is_verbose,
            ..Self::default()
        }
    }

    pub fn log_trace(&self, format_line: impl FnOnce() -> String) {
        if self.is_verbose {
            println!("{}", format_line());
        }
    }

    pub fn record_save(&mut self, workflow: v1::Workflow) {
        self.log_trace(|| format!("save {workflow:?}"));
        let versions = self.workflows.entry(workflow.id.clone()).or_default();
        if !versions.is_empty() {
            self.coverage.record_event("edit");
        }
        versions.push(workflow);
    }

    pub fn record_cost(&mut self, step: &v1::Step, cost: u64) {
        let key = (step.run_id.clone(), step.token.clone());
        self.costs.insert(key, cost);
    }

    pub fn record_tree_call(&mut self, batch: &LeaseBatch) {
        let run_ids = batch.leases.iter().map(|lease| lease.run_id.clone());
        self.leased_run_ids.extend(run_ids);
        self.leased_run_ids
            .retain(|id| !batch.releases.contains(id));
        for (_, activity) in &batch.activity {
            let is_expected = match &activity.kind {
                Some(ActivityKind::TurnStart(turn)) => {
                    self.open_turn_ids.insert(turn.turn_id.clone())
                }
                Some(ActivityKind::TurnEnd(turn)) => self.open_turn_ids.remove(&turn.turn_id),
                _ => false,
            };
            assert!(is_expected, "unexpected {activity:?}");
        }
    }

    /// Checks the current views of the runs that were or are unfinished.
    pub fn check_runs(&mut self, runs: Vec<v1::Run>) {
        let mut changes = Vec::new();
        for run in runs {
            if self.runs.get(&run.id) == Some(&run) {
                continue;
            }
            if run.ended_at.is_none() {
                self.unfinished_ids.insert(run.id.clone());
            } else {
                self.unfinished_ids.remove(&run.id);
                self.record_run_end(&run);
            }
            changes.push((run.id.clone(), self.runs.insert(run.id.clone(), run)));
        }
        self.change_count += changes.len();
        for (id, old_run) in &changes {
            self.log_trace(|| format!("    {}", self.format_run(id)));
            if old_run.is_none() {
                self.check_new_run(id);
            }
        }
        for (id, old_run) in &changes {
            let run = self.runs[id].clone();
            let old_nodes = old_run.as_ref().map_or(&[][..], |run| &run.nodes);
            for node in &run.nodes {
                let is_same = |old_node: &v1::RunNode| {
                    (&old_node.id, old_node.status, &old_node.outputs)
                        == (&node.id, node.status, &node.outputs)
                };
                if node.status() == NodeStatus::Done && !old_nodes.iter().any(is_same) {
                    let source = self.find_output_source(&run, node);
                    self.coverage.record_event(&format!("done: {source}"));
                }
            }
            self.check_concurrency(&run);
        }
    }

    fn record_run_end(&mut self, run: &v1::Run) {
        let event = match &run.failure {
            Some(failure) if failure.text.contains("bot \"") => "failed: removed bot".into(),
            Some(failure) => format!("failed: {:?}", failure.code()),
            None if !run.parent_run_id.is_empty() => "completed child".into(),
            None if run.assignee_id.is_empty() => "completed run".into(),
            None => "completed goal".into(),
        };
        self.coverage.record_event(&event);
    }

    fn check_new_run(&mut self, id: &str) {
        let run = &self.runs[id];
        let depth = self.iter_lineage(id).count() - 1;
        assert!(depth <= MAX_DEPTH, "run {id} has depth {depth}");
        if run.parent_run_id.is_empty() || !run.assignee_id.is_empty() {
            return;
        }
        if let Some(index) = run.item_index {
            assert_eq!(get_param(run, "item"), format!("i{index}"), "run {id}");
        }
        let key = self.get_step_key(&run.parent_run_id, &run.parent_node_id);
        if !self.can_repeat_steps(&self.runs[&run.parent_run_id]) {
            let result = self.find_child_result(&key, run.item_index);
            assert_eq!(result, None, "{} is a repeat", self.format_run(id));
        }
        self.children.entry(key).or_default().push(id.into());
    }

    /// Checks `max_concurrent` in the lane of `run`, or `max_parallel` among its sibling items. A
    /// save that lowers a limit stops no run, so the highest saved value applies.
    fn check_concurrency(&self, run: &v1::Run) {
        let Some(versions) = self.workflows.get(&run.workflow_id) else {
            return;
        };
        let runs = self.unfinished_ids.iter().map(|id| &self.runs[id]);
        let runs = runs.filter(|other| other.workflow_id == run.workflow_id);
        let (count, limit) = if run.item_index.is_some() {
            let siblings = runs.filter(|other| {
                (&other.parent_run_id, &other.parent_node_id)
                    == (&run.parent_run_id, &run.parent_node_id)
            });
            let nodes = versions.iter().flat_map(|workflow| &workflow.nodes);
            let limits = nodes
                .filter(|node| node.id == run.parent_node_id)
                .filter_map(|node| node.for_each.as_ref()?.max_parallel);
            let count = siblings.filter(|other| is_in_progress(other)).count();
            (count, limits.max())
        } else {
            let has_slot = |other: &&v1::Run| {
                other.item_index.is_none() && other.status() == RunStatus::Running && !other.parked
            };
            let limits = versions.iter().map(|workflow| workflow.max_concurrent());
            (runs.filter(has_slot).count(), limits.max())
        };
        assert!(
            Some(count as u32) <= limit,
            "{count} concurrent runs exceed {limit:?}: {}",
            self.format_run(&run.id)
        );
    }

    /// Returns the kind of source of the output of `node`, which has just become done. Panics if it
    /// is not the latest result of that step.
    fn find_output_source(&mut self, run: &v1::Run, node: &v1::RunNode) -> &'static str {
        let key = self.get_step_key(&run.id, &node.id);
        let is_kept = |old_node: &v1::RunNode| {
            (&old_node.id, old_node.status, &old_node.outputs)
                == (&node.id, node.status, &node.outputs)
        };
        let retried_run = self.runs.get(&run.retry_of);
        if retried_run.is_some_and(|run| run.nodes.iter().any(is_kept)) {
            return "kept by a retry";
        }
        let Some(value) = get_output(node) else {
            // A save can remove the output of a dispatched step.
            let has_no_output = |spec: &v1::Node| spec.outputs.is_empty();
            let is_expected = self.get_fixed_spec(run, &node.id).is_none_or(has_no_output);
            assert!(is_expected, "{} of {} has no output", node.id, run.id);
            return "duration";
        };
        if let Some((reply_value, source)) =
            self.steps.get(&key).and_then(|step| step.result.as_ref())
            && reply_value == value
        {
            return source;
        }
        if self.find_child_result(&key, None) == Some(value) {
            return "workflow";
        }
        let items: Vec<String> = serde_json::from_str(get_param(run, "list")).unwrap_or_default();
        let results: Vec<_> = (0..items.len() as u32)
            .map(|index| self.find_child_result(&key, Some(index)))
            .collect();
        let expected_array = serde_json::to_string(&results).unwrap();
        if expected_array == value && results.iter().all(Option::is_some) {
            return match items.len() {
                0 => "for_each with no item",
                1 => "for_each with one item",
                _ => "for_each with several items",
            };
        }
        // A retry after a save can keep the items of a wait for a duration, which have no output.
        if self.can_repeat_steps(run) && value == expected_array.replace("\"\"", "null") {
            return "for_each after an edit";
        }
        assert!(
            self.unused_signals.remove(value),
            "{} has the output {value}; its items gave {expected_array}: {}",
            node.id,
            self.format_run(&run.id)
        );
        "signal"
    }

    /// Returns the result of the newest completed child of the step `key` with `item_index`.
    fn find_child_result(&self, key: &StepKey, item_index: Option<u32>) -> Option<&str> {
        let children = self.children.get(key)?.iter().map(|id| &self.runs[id]);
        children
            .rev()
            .filter(|child| child.item_index == item_index)
            .find_map(get_result)
    }

    pub fn finish(self, final_runs: &[v1::Run]) -> Coverage {
        assert_eq!(self.leased_run_ids, [].into(), "leases were not released");
        assert_eq!(self.open_turn_ids, [].into(), "turns did not end");
        let mut expected_costs = BTreeMap::<_, u64>::new();
        for ((run_id, _), cost) in &self.costs {
            for run in self.iter_lineage(run_id) {
                *expected_costs.entry(&run.id).or_default() += cost;
            }
        }
        for run in final_runs {
            let usage = run.usage.unwrap_or_default();
            let expected = expected_costs.get(&run.id).copied().unwrap_or_default();
            let actual = (usage.cost_micros, usage.output_tokens);
            assert_eq!(actual, (expected, expected), "the usage of run {}", run.id);
        }
        self.coverage
    }

    pub fn find_run_awaiting_signal(&self) -> Option<RunId> {
        let mut runs = self.unfinished_ids.iter().map(|id| &self.runs[id]);
        let run = runs.find(|run| {
            let mut waits = run.nodes.iter().filter_map(|node| node.wait.as_ref());
            waits.any(|wait| wait.cause() == v1::WaitCause::Signal)
        });
        run.map(|run| RunId::new(&run.id))
    }

    /// Returns the run `id`, followed by its ancestors.
    pub(super) fn iter_lineage(&self, id: &str) -> impl Iterator<Item = &v1::Run> {
        iter::successors(self.runs.get(id), |run| self.runs.get(&run.parent_run_id))
    }

    pub(super) fn get_step_key(&self, run_id: &str, node_id: &str) -> StepKey {
        let chain = iter::successors(self.runs.get(run_id), |run| self.runs.get(&run.retry_of));
        (chain.last().unwrap().id.clone(), node_id.into())
    }

    /// Returns whether a save or a back edge can make `run` repeat a finished step.
    pub(super) fn can_repeat_steps(&self, run: &v1::Run) -> bool {
        let is_back_edge = |edge: &v1::Edge| edge.r#loop.is_some() || edge.on_fail.is_some();
        self.workflows
            .get(&run.workflow_id)
            .is_some_and(|versions| {
                versions.len() > 1
                    || run.item_index.is_none() && versions[0].edges.iter().any(is_back_edge)
            })
    }

    /// Returns the definition of a node of `run`, if its workflow has only one version.
    pub(super) fn get_fixed_spec(&self, run: &v1::Run, node_id: &str) -> Option<&v1::Node> {
        let [workflow] = &self.workflows.get(&run.workflow_id)?[..] else {
            return None;
        };
        workflow.nodes.iter().find(|node| node.id == node_id)
    }

    pub fn format_run(&self, id: &str) -> String {
        let run = &self.runs[id];
        let nodes = run.nodes.iter().map(|node| {
            let cause = node.wait.as_ref().map(v1::NodeWait::cause);
            format!(
                "{} {:?} {cause:?} {:?}",
                node.id,
                node.status(),
                get_output(node)
            )
        });
        format!(
            "{id} {} v{} parent={}/{}/{:?} retry_of={} {:?} parked={} paused={} releasing={} [{}] {:?}",
            run.workflow_id,
            run.workflow_version,
            run.parent_run_id,
            run.parent_node_id,
            run.item_index,
            run.retry_of,
            run.status(),
            run.parked,
            run.paused,
            run.release_pending,
            nodes.collect::<Vec<_>>().join(", "),
            run.failure.as_ref().map(|failure| &failure.text),
        )
    }
}

pub fn is_in_progress(run: &v1::Run) -> bool {
    run.status() == RunStatus::Running && !run.release_pending
}

/// Returns the output of the final node of `run`, or an empty string, if `run` has completed.
pub fn get_result(run: &v1::Run) -> Option<&str> {
    let is_completed = run.failure.is_none() && (run.release_pending || run.ended_at.is_some());
    is_completed.then(|| run.nodes.last().and_then(get_output).unwrap_or_default())
}

fn get_output(node: &v1::RunNode) -> Option<&str> {
    let value = node.outputs.get(OUTPUT).or(node.outputs.get("result"));
    value.map(String::as_str)
}

fn get_param<'a>(run: &'a v1::Run, name: &str) -> &'a str {
    let value = run.task.as_ref().and_then(|task| task.params.get(name));
    value.map_or("", String::as_str)
}
