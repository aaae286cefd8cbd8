//! Ends `workflow` and `for_each` steps with their children's results, and keeps the results of an
//! unfinished step for a retry.

use std::{collections::BTreeMap, sync::Arc};

use copse_core::text;
use copse_proto::v1::{self, AttemptEnd, FailureCode, NodeStatus};
use serde::de::IgnoredAny;

use crate::{
    engine::{
        Cx, Engine,
        state::records::{
            ChildFailure, ChildPlan, ChildRecord, Failure, NodeState, ParentLink, RetainedChildren,
            RunEventKind,
        },
    },
    graph::{self, Graph, Node},
    ids::{NodeId, RunId, StepId},
    node_kind::NodeKind,
    reply::{Defect, OutputConstraint, Outputs, ParsedReply},
};

impl Engine {
    /// Returns the failure of the step whose child `link` ended with `failure`. A step with no plan
    /// does not fail with its children, and waits for all of them.
    pub(super) fn get_plan_failure(
        &self,
        link: &ParentLink,
        failure: &ChildFailure,
    ) -> Option<ChildFailure> {
        let subject = match &self.get_child_plan(&link.step)?.items {
            Some(items) => {
                let item = text::quote_text(&items[link.index as usize]);
                format!("item {} ({item}):", link.index)
            }
            None => "the child".into(),
        };
        let text = format!("{subject} {}", failure.text);
        Some(ChildFailure::new(failure.get_code(), text))
    }

    /// Ends the wait of `step`, whose group is settled.
    pub(super) fn end_child_wait(&mut self, cx: &mut Cx, step: &StepId) {
        if self
            .get_turns(step)
            .is_some_and(|turns| !turns.pending.is_empty())
        {
            return self.start_next_turn(cx, step);
        }
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let node = node.expect("a save that removes a waiting node ends its run");
        let group = self.get_child_group(step);
        let failure = group.and_then(|group| group.failure.clone());
        self.close_child_group(cx, step);
        let outputs = match failure {
            Some(failure) => Err(failure),
            None if node.kind == NodeKind::ForEach => Ok(self.join_outputs(step, &graph, node)),
            None => self.get_call_outputs(cx, step, &graph, node),
        };
        let outputs = match outputs {
            Ok(outputs) => outputs,
            Err(failure) => return self.fail_child_step(cx, step, node, failure),
        };
        // An array is never a rejection, so each item's verdict is checked.
        let halt = self
            .iter_child_outputs(step)
            .find_map(|item_outputs| graph.find_unread_rejection(node, item_outputs));
        self.delete_child_results(cx, step);
        self.append_node_log_entry(cx, step, RunEventKind::ChildrenDone);
        if let Some(halt) = halt {
            self.set_node_state(cx, step, NodeState::Done(Arc::new(outputs)));
            return self.halt_run(cx, &step.run, halt);
        }
        let reply = v1::StepReply {
            outputs: outputs.clone(),
            ..v1::StepReply::default()
        };
        self.complete_step(cx, step, &graph, node, outputs, &reply);
    }

    fn iter_child_outputs(&self, step: &StepId) -> impl Iterator<Item = &Outputs> {
        let records = self.child_rows().records.entries(step);
        records.filter_map(|(_, record)| record.get_outputs())
    }

    /// Returns each output of `node` as a JSON array in item order, with `null` for an item that
    /// omitted it.
    fn join_outputs(&self, step: &StepId, graph: &Graph, node: &Node) -> Outputs {
        let join_output = |output: &v1::NodeOutput| {
            let constraint = node.get_constraint(&output.name);
            let elements: Vec<_> = self
                .iter_child_outputs(step)
                .map(|outputs| {
                    encode_element(constraint, graph::find_output(outputs, &output.name))
                })
                .collect();
            (output.name.clone(), format!("[{}]", elements.join(",")))
        };
        let declared_outputs = graph.get_spec(node).outputs.iter();
        declared_outputs.map(join_output).collect()
    }

    /// Returns the outputs of a `workflow` step, which are checked like those of a reply.
    fn get_call_outputs(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        node: &Node,
    ) -> Result<Outputs, ChildFailure> {
        let child_outputs = self.iter_child_outputs(step).next().cloned();
        let reply = v1::StepReply {
            outputs: child_outputs.unwrap_or_default(),
            failed: Some(false),
            ..v1::StepReply::default()
        };
        let (code, cause) = match self.parse_reply(step, graph, node, &reply) {
            ParsedReply::Done(outputs) => return Ok(outputs),
            ParsedReply::Unusable(Defect::InvalidOutput(cause), _) => {
                (FailureCode::InvalidOutput, cause)
            }
            ParsedReply::Unusable(defect, _) => (FailureCode::StepFailed, defect.to_string()),
            ParsedReply::EarlyEnd(..) | ParsedReply::Failed => {
                (FailureCode::StepFailed, "they report no result".into())
            }
        };
        // A retry must run the child again, since the same outputs would fail in the same way.
        self.delete_child_results(cx, step);
        let text = format!("the outputs of the child run are unusable: {cause}");
        Err(ChildFailure::new(code, text))
    }

    fn fail_child_step(&mut self, cx: &mut Cx, step: &StepId, node: &Node, failure: ChildFailure) {
        use FailureCode::{
            BudgetExhausted, ChildLimitReached, Deleted, Reset, StepFailed, Stopped,
            UsageNotReported,
        };
        self.append_node_log_entry(cx, step, RunEventKind::ChildrenFailed);
        let (code, text) = (failure.get_code(), failure.text);
        let code = match code {
            // Starting the child again would override the user, or reach the same limit.
            Stopped | Reset | Deleted => StepFailed,
            ChildLimitReached | BudgetExhausted | UsageNotReported => code,
            // Each item has already used the node's `retry`.
            _ if node.kind == NodeKind::ForEach => {
                if self.try_recover(cx, step, &text) {
                    return;
                }
                code
            }
            _ => return self.fail_step(cx, step, code, text.clone(), &text),
        };
        self.fail_run_at(cx, step, Failure::at_node(&step.node, code, text));
    }

    /// Adapts the steps of `run` that wait for children to `graph`, which has replaced `old_graph`.
    /// A step starts again if its children would be different ones. Returns whether any does; the
    /// caller then schedules the run.
    pub(crate) fn migrate_child_steps(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &Graph,
        old_graph: &Graph,
    ) -> bool {
        let mut has_reset = false;
        for node in self.child_rows().plans.clone_keys(run) {
            let step = StepId::new(run, &node);
            if graph.has_same_children(old_graph, &node) {
                continue;
            }
            self.delete_child_results(cx, &step);
            if self.get_node_state(&step).is_waiting_for_children() {
                self.withdraw_step(cx, &step, AttemptEnd::Withdrawn, "a save changed the node");
                self.set_node_state(cx, &step, NodeState::Pending);
                has_reset = true;
            }
        }
        // The save may have raised `max_parallel`.
        self.request_child_updates(cx, run);
        has_reset
    }

    /// Returns the plan and the records of each unfinished step of `run`.
    pub(crate) fn collect_retained_children(
        &self,
        run: &RunId,
    ) -> BTreeMap<NodeId, RetainedChildren> {
        let retain_children = |(node, plan): (&NodeId, &Arc<ChildPlan>)| {
            let step = StepId::new(run, node);
            let records = self.child_rows().records.entries(&step);
            let children = RetainedChildren {
                plan: plan.clone(),
                records: records
                    .map(|(index, record)| (*index, record.clone()))
                    .collect(),
            };
            (node.clone(), children)
        };
        let plans = self.child_rows().plans.entries(run);
        plans.map(retain_children).collect()
    }

    /// Copies the `retained_children` of `failed_run` to its retry `run`, except for each node that
    /// has an ancestor to rerun.
    pub(crate) fn restore_retained_children(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        failed_run: &v1::Run,
        retained_children: BTreeMap<NodeId, RetainedChildren>,
    ) {
        let graph = self.get_run_graph(run);
        for (node_id, children) in retained_children {
            let Some(node) = graph.get_node(node_id.as_str()) else {
                continue;
            };
            let has_ancestor_to_rerun = failed_run
                .nodes
                .iter()
                .filter(|old_node| old_node.status() == NodeStatus::Done)
                .filter_map(|old_node| graph.get_node(&old_node.id))
                .filter(|done_node| node.get_self_and_ancestors().contains(done_node.index))
                .any(|ancestor| self.get_outputs(run, ancestor).is_none());
            if has_ancestor_to_rerun {
                continue;
            }
            let step = StepId::new(run, &node_id);
            self.put_child_plan(cx, &step, Arc::unwrap_or_clone(children.plan));
            for (index, record) in children.records {
                self.put_child_record(cx, &step, index, Some(ChildRecord::clone(&record)));
            }
        }
    }
}

/// Returns one item's `value` of `output` as JSON. A value is embedded as it is if a schema
/// describes it, and is otherwise a string.
fn encode_element(constraint: Option<&OutputConstraint>, value: Option<&str>) -> String {
    let Some(value) = value else {
        return "null".into();
    };
    let is_json = constraint.is_some_and(OutputConstraint::stores_json);
    if is_json && serde_json::from_str::<IgnoredAny>(value).is_ok() {
        value.trim().into()
    } else {
        serde_json::Value::from(value).to_string()
    }
}
