//! Forward edges, and the conditions that decide whether they are taken.

use copse_proto::v1;

use super::{Graph, Node, NodeIndex};
use crate::reply::{self, Outputs, VerdictMatch};

/// A forward edge, stored on its target node.
#[derive(Debug)]
pub struct IncomingEdge {
    pub source: NodeIndex,
    pub guard: EdgeGuard,
}

#[derive(Debug, PartialEq)]
pub enum EdgeGuard {
    Unconditional,
    When(v1::Condition),
    Otherwise,
}

impl EdgeGuard {
    pub(super) fn from_edge(edge: &v1::Edge) -> Self {
        match &edge.when {
            None => Self::Unconditional,
            Some(when) if when.otherwise => Self::Otherwise,
            Some(when) => Self::When(v1::Condition {
                output: when.output.clone(),
                eq: when.eq.clone(),
            }),
        }
    }
}

impl Graph {
    pub(super) fn find_verdicts(&self, node: &Node) -> Vec<String> {
        let output_names = self.get_spec(node).outputs.iter().map(|port| &port.name);
        let is_read = |name: &&String| node.get_compared_values(name).next().is_some();
        output_names.filter(is_read).cloned().collect()
    }

    /// Returns whether `incoming_edge` is taken, given the `outputs` of its source.
    pub fn is_edge_taken(&self, incoming_edge: &IncomingEdge, outputs: &Outputs) -> bool {
        let source = &self.nodes[incoming_edge.source];
        match &incoming_edge.guard {
            EdgeGuard::Unconditional => true,
            EdgeGuard::When(condition) => source.meets_condition(condition, outputs),
            EdgeGuard::Otherwise => {
                let mut sibling_conditions = source.branches.iter();
                !sibling_conditions
                    .any(|sibling_condition| source.meets_condition(sibling_condition, outputs))
            }
        }
    }
}

impl Node {
    /// Returns the values that conditions compare `output` with: each `when`, and then each
    /// `until`.
    pub fn get_compared_values<'a>(&'a self, output: &str) -> impl Iterator<Item = &'a str> {
        let until_conditions = self.loops.iter().filter_map(|edge| edge.until.as_ref());
        self.branches
            .iter()
            .chain(until_conditions)
            .filter(move |condition| reply::is_same_name(&condition.output, output))
            .map(|condition| condition.eq.as_str())
    }

    /// Returns whether `outputs` satisfy `condition`. A verdict matches at most one value, so with
    /// conditions on `bug` and on `bug: ui`, the verdict `bug: ui` satisfies only `bug: ui`.
    pub fn meets_condition(&self, condition: &v1::Condition, outputs: &Outputs) -> bool {
        matches!(
            self.match_output(&condition.output, outputs),
            Some(VerdictMatch::Equal(value)) if reply::is_same_value(value, &condition.eq)
        )
    }

    /// Returns the name of an output that a condition reads and that is missing or ambiguous in
    /// `outputs`.
    pub fn find_missing_verdict(&self, outputs: &Outputs) -> Option<&str> {
        let mut verdicts = self.verdicts.iter().map(String::as_str);
        verdicts.find(|name| {
            matches!(
                self.match_output(name, outputs),
                None | Some(VerdictMatch::Near(_))
            )
        })
    }

    fn match_output(&self, name: &str, outputs: &Outputs) -> Option<VerdictMatch<'_>> {
        let values = self.list_allowed_values(name);
        Some(reply::match_verdict(find_output(outputs, name)?, &values))
    }
}

/// Returns the value of the output `name`, matched case-insensitively.
pub fn find_output<'a>(outputs: &'a Outputs, name: &str) -> Option<&'a str> {
    let entry = outputs
        .iter()
        .find(|(output_name, _)| reply::is_same_name(output_name, name));
    entry.map(|(_, value)| value.as_str())
}
