//! Ends a run in which a verdict rejects the work and the graph has no path for that verdict.

use std::sync::Arc;

use copse_core::text;
use copse_proto::v1::{self, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Failure, NodeState, RunResult},
    },
    graph::{self, BackEdge, Graph, Node},
    ids::{RunId, StepId},
    reply::{self, Outputs, format_outputs},
};

impl Engine {
    /// Ends the run if an earlier verdict forbids `node` to start, and returns whether it did.
    ///
    /// A verdict is first checked when its step completes. This second check covers a graph that
    /// has changed since then, by a save, a retry or an upgrade.
    pub(super) fn end_if_rejected_upstream(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &Graph,
        node: &Node,
    ) -> bool {
        let unmet_loop = graph.get_blocking_loop_sources(node).find_map(|source| {
            let NodeState::Done(outputs) = &self.get_node_run(run, &source.id).state else {
                return None;
            };
            let edge = source.find_unmet_blocking_loop(outputs)?;
            Some((source, edge, Arc::clone(outputs)))
        });
        if let Some((source, edge, outputs)) = unmet_loop {
            let step = StepId::new(run, &source.id);
            if let Some(name) = source.find_missing_verdict(&outputs) {
                self.fail_run_at(cx, &step, Failure::for_new_condition(&source.id, name));
            } else {
                self.fail_loop(cx, &step, graph, edge, &outputs, &format_outputs(&outputs));
            }
            return true;
        }
        let halt = node.incoming_edges.iter().find_map(|edge| {
            let source = &graph.nodes()[edge.source];
            graph.find_unread_rejection(source, self.get_outputs(run, source)?)
        });
        halt.map(|halt| self.halt_run(cx, run, halt)).is_some()
    }

    /// Fails the run because the loop `edge` of `step` is unmet and can make no further pass.
    /// `feedback` is stored for a retry.
    pub(super) fn fail_loop(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        edge: &BackEdge,
        outputs: &Outputs,
        feedback: &str,
    ) {
        let target = &graph.nodes()[edge.target].id;
        let pass_number = self
            .get_iteration_state(step)
            .repeat_counts
            .get(target)
            .unwrap_or(&0)
            + 1;
        let mut message =
            format!("the loop back to {target} is still unmet after pass {pass_number}");
        if let Some(until) = &edge.until
            && let Some(value) = graph::find_output(outputs, &until.output)
        {
            let verdict = text::quote_text(&graph::get_verdict_excerpt(value));
            let expected = text::quote_text(&until.eq);
            message.push_str(&format!(": {} is {verdict}, not {expected}", until.output));
        }
        self.update_node(cx, step, |node| {
            node.iteration.unmet_loops.insert(target.clone());
            node.iteration.feedback = Some(feedback.into());
        });
        let failure = Failure::at_node(&step.node, FailureCode::LoopExhausted, message);
        self.fail_run_at(cx, step, failure);
    }

    /// Skips every node that is not done, and ends the run as halted.
    pub(crate) fn halt_run(&mut self, cx: &mut Cx, run: &RunId, halt: v1::RunHalt) {
        self.skip_unfinished_nodes(cx, run, &format!("{} halted the run", halt.node_id));
        self.end_run(cx, run, RunResult::Halted(halt));
    }
}

/// Returns the halt for a rejection in the reply that completed `node`, if no edge handles it.
pub(super) fn find_rejection(
    graph: &Graph,
    node: &Node,
    outputs: &Outputs,
    reply: &v1::StepReply,
) -> Option<v1::RunHalt> {
    let spec = graph.get_spec(node);
    // At an approval without outputs, `reply.text` is the only field in which the approver can
    // decline.
    if node.kind.is_approval() && spec.outputs.is_empty() && reply::is_rejection(&reply.text) {
        return Some(graph::describe_halt(node, "", &reply.text));
    }
    graph.find_unread_rejection(node, outputs)
}
