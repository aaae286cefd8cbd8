//! Decides which verdicts halt a run, and whether a run with no remaining steps completed or
//! halted.

use copse_core::text;
use copse_proto::v1;

use super::{BackEdge, Graph, InputSource, Node, NodeSet, find_output};
use crate::{
    command::{EXIT_CODE_OUTPUT, STDOUT_OUTPUT},
    node_kind::NodeKind,
    reply::{self, Outputs},
};

const MAX_VERDICT_CHARS: usize = 500;
/// Output names for which a bot's plain `no` is a rejection. For any other name, `no` is ordinary
/// data.
const DECISION_NAMES: [&str; 9] = [
    "verdict", "decision", "approve", "approved", "approval", "accepted", "passed", "proceed", "ok",
];
/// Output names that, like [`DECISION_NAMES`], can halt the run even if a condition reads another
/// output of the same bot.
const RESULT_NAMES: [&str; 3] = ["result", "status", "outcome"];

/// Compile-time analysis.
impl Graph {
    /// Returns the declared outputs of `node` that could contain a rejection, and that no condition
    /// and no later input reads.
    pub(super) fn find_unread_outputs(&self, node: &Node) -> Vec<String> {
        let names = self.get_spec(node).outputs.iter().map(|port| &port.name);
        let has_bot_verdict = !node.verdicts.is_empty() && node.kind.has_bot();
        names
            .filter(|name| !node.is_command_output(name, &[STDOUT_OUTPUT, EXIT_CODE_OUTPUT]))
            .filter(|name| {
                !has_bot_verdict || is_decision_name(name) || is_name_in(name, &RESULT_NAMES)
            })
            .filter(|name| !node.verdicts.contains(name) && !self.is_read_by_input(node, name))
            .cloned()
            .collect()
    }

    /// Returns whether a downstream input reads the output `name` of `node`. An input does not read
    /// it if a nearer provider overrides the value.
    fn is_read_by_input(&self, node: &Node, name: &str) -> bool {
        let readers = node.descendants.iter().map(|index| &self.nodes[index]);
        readers.flat_map(|reader| &reader.inputs).any(|input| {
            matches!(&input.source, InputSource::Ancestors(providers)
                if reply::is_same_name(&input.name, name)
                    && !providers.iter().any(|&provider| node.descendants.contains(provider)))
        })
    }

    /// Records on each node the sources of the earlier loops whose `until` must be met before it
    /// starts.
    pub(super) fn connect_blocking_loops(&mut self) {
        for source in 0..self.nodes.len() {
            if self.nodes[source].loops.iter().any(BackEdge::is_blocking) {
                for dependent in self.find_reachable(source, |node| &node.dependents).iter() {
                    self.nodes[dependent].blocking_loop_sources.push(source);
                }
            }
        }
    }
}

/// Run-time queries.
impl Graph {
    /// Returns the sources of the loops whose `until` must be met before `node` starts.
    pub fn get_blocking_loop_sources<'a>(
        &'a self,
        node: &'a Node,
    ) -> impl Iterator<Item = &'a Node> {
        self.resolve_indexes(&node.blocking_loop_sources)
    }

    /// Returns a rejection in an output of `node` that nothing reads, and that would otherwise be
    /// ignored.
    pub fn find_unread_rejection(&self, node: &Node, outputs: &Outputs) -> Option<v1::RunHalt> {
        node.unread_outputs.iter().find_map(|name| {
            let value = find_output(outputs, name)?;
            self.is_rejection(node, name, value)
                .then(|| describe_halt(node, name, value))
        })
    }

    /// Returns the name of an unread decision output whose value neither approves nor rejects. The
    /// steps after `node` would otherwise treat the approver's value as an approval.
    pub fn find_ambiguous_decision<'a>(
        &self,
        node: &'a Node,
        outputs: &Outputs,
    ) -> Option<&'a str> {
        let is_ambiguous = |name: &&str| {
            find_output(outputs, name)
                .is_some_and(|value| !reply::is_approval(value) && !reply::is_rejection(value))
        };
        let names = node.unread_outputs.iter().map(String::as_str);
        names
            .filter(|name| is_decision_name(name) && node.descendants.count_nodes() > 0)
            .find(is_ambiguous)
    }

    /// Returns whether an upstream rejection blocked every path from its node to `join`. Another
    /// incoming edge must not then start `join`, since that would bypass the condition.
    ///
    /// A plain `no` often only declines an optional step, so it applies only to direct successors.
    pub fn is_vetoed<'a>(
        &self,
        join: &Node,
        get_outputs: impl Fn(&Node) -> Option<&'a Outputs>,
    ) -> bool {
        let is_veto_source = |source: &Node| {
            let Some(outputs) = get_outputs(source) else {
                return false;
            };
            let is_predecessor = join
                .incoming_edges
                .iter()
                .any(|edge| edge.source == source.index);
            let has_rejection = source.branches.iter().any(|branch| {
                find_output(outputs, &branch.output).is_some_and(|value| {
                    source.is_failure_verdict(&branch.output, value)
                        || is_predecessor && self.is_rejection(source, &branch.output, value)
                })
            });
            let mut incoming_edges = self
                .get_dependents(source)
                .filter(|dependent| join.get_self_and_ancestors().contains(dependent.index))
                .flat_map(|dependent| &dependent.incoming_edges);
            has_rejection
                && !incoming_edges
                    .any(|edge| edge.source == source.index && self.is_edge_taken(edge, outputs))
        };
        // A node with one incoming edge is vetoed only if its predecessor is.
        join.incoming_edges.len() > 1
            && join
                .ancestors
                .iter()
                .map(|index| &self.nodes[index])
                .any(|source| !source.branches.is_empty() && is_veto_source(source))
    }

    fn is_rejection(&self, node: &Node, name: &str, value: &str) -> bool {
        if node.kind.is_approval() || is_decision_name(name) {
            reply::is_rejection(value)
        } else {
            reply::is_failure_verdict(value)
        }
    }

    /// Returns the verdict that halted a run with no remaining steps, if any. `get_outputs` returns
    /// the outputs of a node that is done, and `None` for a skipped one.
    ///
    /// A run is halted if no final node ran. It is also halted if a failure verdict blocked every
    /// path from its node to a final node, even though an unrelated branch reached one.
    pub fn find_halt<'a>(
        &self,
        get_outputs: impl Fn(&Node) -> Option<&'a Outputs>,
    ) -> Option<v1::RunHalt> {
        let iter_final_nodes = || self.nodes.iter().filter(|node| node.is_final());
        let completed_nodes: NodeSet = iter_final_nodes()
            .filter(|node| get_outputs(node).is_some())
            .map(|node| node.index)
            .collect();
        let mut blocked_branches: Vec<_> = self
            .nodes
            .iter()
            .filter(|node| !node.branches.is_empty())
            .filter(|node| (node.descendants & completed_nodes).count_nodes() == 0)
            .filter_map(|node| Some((node, get_outputs(node)?)))
            .collect();
        // Sorts the most downstream node first, because the branches upstream of it were taken.
        blocked_branches.sort_by_key(|(node, _)| std::cmp::Reverse(node.ancestors.count_nodes()));
        let mut verdicts = blocked_branches.into_iter().flat_map(|(node, outputs)| {
            let names = node.branches.iter().map(|branch| &branch.output);
            names.filter_map(move |name| Some((node, name, find_output(outputs, name)?)))
        });
        let failure = verdicts
            .clone()
            .find(|(node, name, value)| node.is_failure_verdict(name, value));
        let has_no_completion =
            completed_nodes.count_nodes() == 0 && iter_final_nodes().next().is_some();
        let (node, name, value) = failure.or(verdicts.next().filter(|_| has_no_completion))?;
        Some(describe_halt(node, name, value))
    }
}

impl Node {
    /// Returns whether `value`, of this node's output `name`, reports a failure.
    fn is_failure_verdict(&self, name: &str, value: &str) -> bool {
        if self.is_command_output(name, &[EXIT_CODE_OUTPUT]) {
            value != "0"
        } else {
            reply::is_failure_verdict(value)
        }
    }

    fn is_command_output(&self, name: &str, names: &[&str]) -> bool {
        self.kind == NodeKind::Command && is_name_in(name, names)
    }

    /// Whether `edge`, a loop of this node, has an `until`, and `outputs` satisfy it.
    pub fn meets_until(&self, edge: &BackEdge, outputs: &Outputs) -> bool {
        let until = edge.until.as_ref();
        until.is_some_and(|until| self.meets_condition(until, outputs))
    }

    /// Returns a blocking loop of this node whose `until` is not met by `outputs`.
    pub fn find_unmet_blocking_loop(&self, outputs: &Outputs) -> Option<&BackEdge> {
        self.loops
            .iter()
            .find(|edge| edge.is_blocking() && !self.meets_until(edge, outputs))
    }

    /// Returns whether executing this node can complete a run. The source of a loop that only a
    /// branch can exit is rework, such as the `fix` after a failed `check`, and is not final.
    pub(super) fn is_final(&self) -> bool {
        let is_rework = |edge: &BackEdge| edge.has_exit && edge.until.is_none();
        self.descendants.count_nodes() == 0 && !self.loops.iter().any(is_rework)
    }
}

impl BackEdge {
    /// Returns whether the nodes after the loop are blocked while its `until` is unmet.
    pub fn is_blocking(&self) -> bool {
        self.fail_at_max && self.until.is_some()
    }
}

fn is_decision_name(name: &str) -> bool {
    is_name_in(name, &DECISION_NAMES)
}

fn is_name_in(name: &str, names: &[&str]) -> bool {
    names
        .iter()
        .any(|candidate| name.eq_ignore_ascii_case(candidate))
}

/// Returns the first non-blank line of `value`, truncated for messages.
pub fn get_verdict_excerpt(value: &str) -> String {
    let line = value.trim().lines().next().unwrap_or_default();
    text::truncate_with_ellipsis(line.trim_end(), MAX_VERDICT_CHARS - 1)
}

pub fn describe_halt(node: &Node, output: &str, value: &str) -> v1::RunHalt {
    v1::RunHalt {
        node_id: node.id.to_string(),
        output: output.into(),
        verdict: get_verdict_excerpt(value),
    }
}
