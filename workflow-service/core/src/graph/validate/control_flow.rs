//! Validation of conditions, loops, recovery and approvals.

use std::ops::RangeInclusive;

use copse_core::text;
use copse_proto::v1;

use super::{MAX_LABEL_LENGTH, MAX_NAME_LENGTH, Validator, format_edge};
use crate::{
    graph::{Graph, Node},
    reply,
};

const BACK_EDGE_MAX_RANGE: RangeInclusive<u32> = 1..=8;
const DEFAULT_BACK_EDGE_MAX: u32 = 3;
const APPROVAL_DAYS_RANGE: RangeInclusive<u32> = 1..=90;
pub(super) const DEFAULT_APPROVAL_DAYS: u32 = 7;

impl Validator {
    pub(super) fn check_approval(&mut self, path: &str, node: &mut v1::Node) {
        let Some(approval) = &mut node.approval else {
            return;
        };
        let timeout_days = approval.timeout_days.get_or_insert(DEFAULT_APPROVAL_DAYS);
        self.check_range(
            &format!("{path}.approval.timeout_days"),
            *timeout_days,
            APPROVAL_DAYS_RANGE,
        );
        self.check_approvers(
            &format!("{path}.approval.approvers"),
            &mut approval.approvers,
        );
        for (field, is_empty) in [
            ("model", node.model.is_empty()),
            ("tools", node.tools.is_empty()),
            ("bot_id", node.bot_id.is_empty()),
        ] {
            if !is_empty {
                let message = "must be empty, since an approval node has no bot";
                self.add_violation(&format!("{path}.{field}"), message);
            }
        }
    }

    /// Checks the properties of `edge` that do not depend on the rest of the graph.
    pub(super) fn check_edge(&mut self, path: &str, edge: &mut v1::Edge) {
        let kind_flags = [
            edge.when.is_some(),
            edge.r#loop.is_some(),
            edge.on_fail.is_some(),
        ];
        if kind_flags.into_iter().filter(|&is_set| is_set).count() > 1 {
            self.add_violation(
                path,
                "may have only one of when, loop and on_fail; use an edge for each",
            );
        }
        if let Some(when) = &mut edge.when {
            let path = format!("{path}.when");
            if !when.otherwise {
                self.check_condition(&path, &mut when.output, &mut when.eq);
            } else if !(when.output.is_empty() && when.eq.is_empty()) {
                self.add_violation(&path, "takes either otherwise, or output and eq");
            }
        }
        if let Some(spec) = &mut edge.r#loop {
            self.check_back_edge_max(&format!("{path}.loop.max"), &mut spec.max);
            if let Some(until) = &mut spec.until {
                self.check_condition(
                    &format!("{path}.loop.until"),
                    &mut until.output,
                    &mut until.eq,
                );
            }
        }
        if let Some(spec) = &mut edge.on_fail {
            self.check_back_edge_max(&format!("{path}.on_fail.max"), &mut spec.max);
        }
    }

    fn check_condition(&mut self, path: &str, output: &mut String, eq: &mut String) {
        self.check_line(&format!("{path}.output"), output, MAX_NAME_LENGTH);
        self.check_line(&format!("{path}.eq"), eq, MAX_LABEL_LENGTH);
    }

    fn check_back_edge_max(&mut self, field: &str, max: &mut Option<u32>) {
        self.check_range(
            field,
            *max.get_or_insert(DEFAULT_BACK_EDGE_MAX),
            BACK_EDGE_MAX_RANGE,
        );
    }

    /// Checks that each condition reads a declared output, and that each back edge targets an
    /// upstream node.
    pub(super) fn check_edge_endpoints(&mut self, graph: &Graph) {
        for (index, edge) in graph.definition.edges.iter().enumerate() {
            let Some(source) = graph.get_node(&edge.source) else {
                continue;
            };
            let path = format!("edges[{index}]");
            if let Some(when) = &edge.when {
                self.check_output_declared(
                    &format!("{path}.when"),
                    graph.get_spec(source),
                    &when.output,
                );
            }
            if let Some(until) = edge.r#loop.as_ref().and_then(|spec| spec.until.as_ref()) {
                self.check_output_declared(
                    &format!("{path}.loop.until"),
                    graph.get_spec(source),
                    &until.output,
                );
            }
            let is_upstream =
                |target: &Node| source.get_self_and_ancestors().contains(target.index);
            if edge.is_back_edge() && !graph.get_node(&edge.target).is_none_or(is_upstream) {
                let message = format!("{} must lead back to a node upstream", format_edge(edge));
                self.add_violation(&format!("{path}.target"), message);
            }
        }
    }

    fn check_output_declared(&mut self, path: &str, source: &v1::Node, name: &str) {
        let mut outputs = source.outputs.iter();
        if !name.is_empty() && !outputs.any(|output| reply::is_same_name(&output.name, name)) {
            let (id, name) = (text::quote_text(&source.id), text::quote_text(name));
            self.add_violation(
                &format!("{path}.output"),
                format!("{id} declares no output {name}"),
            );
        }
    }

    /// Reports the loops that would always fail or deadlock.
    pub(super) fn check_loops(&mut self, graph: &Graph) {
        for source in graph.nodes().iter().filter(|node| !node.loops.is_empty()) {
            // A forward cycle is a deadlock too, but `check_cycles` has already reported it.
            let has_deadlock = !source.ancestors.contains(source.index)
                && graph
                    .find_reachable(source.index, |node| &node.dependencies)
                    .contains(source.index);
            for edge in &source.loops {
                let path = format!("edges[{}]", edge.index);
                if edge.fail_at_max && !edge.has_exit {
                    let message = "would always fail the run, since the loop has no until";
                    self.add_violation(&format!("{path}.loop.fail_at_max"), message);
                }
                if has_deadlock {
                    let message = format!(
                        "the loop {} would deadlock: it needs a node that waits for it to end; \
                         nest the loops, or put one wholly after the other",
                        format_edge(&graph.definition.edges[edge.index])
                    );
                    self.add_violation(&path, message);
                }
            }
        }
    }
}
