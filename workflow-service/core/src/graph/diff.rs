//! The differences between two versions of a graph that affect the runs in progress.

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock},
};

use copse_proto::v1;

use super::{Graph, Node, NodeIndex, NodeSet, list_authors};

/// A version that a save has replaced. It caches its differences from the new version, so
/// `new_graph` must be the same in every call.
#[derive(Debug)]
pub struct PreviousVersion {
    pub graph: Arc<Graph>,
    edit_impact: OnceLock<EditImpact>,
    stale_approvals: OnceLock<Vec<StaleApproval>>,
}

impl PreviousVersion {
    pub fn new(graph: Arc<Graph>) -> Self {
        Self {
            graph,
            edit_impact: OnceLock::new(),
            stale_approvals: OnceLock::new(),
        }
    }

    pub fn get_edit_impact(&self, new_graph: &Graph) -> EditImpact {
        *self
            .edit_impact
            .get_or_init(|| EditImpact::from_graphs(&self.graph, new_graph))
    }

    pub fn get_stale_approvals(&self, new_graph: &Graph) -> &[StaleApproval] {
        self.stale_approvals.get_or_init(|| {
            new_graph.find_stale_approvals(new_graph.find_changed_nodes(&self.graph))
        })
    }
}

impl PartialEq for PreviousVersion {
    fn eq(&self, other: &Self) -> bool {
        self.graph == other.graph
    }
}

/// The effect of a save on the runs in progress.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EditImpact {
    /// The set of ready steps is unchanged, so they keep their positions in the queue.
    Details,
    /// The ready steps must be computed again.
    Flow,
    /// The ready steps must be computed again, and the run needs a new lease.
    Bots,
}

impl EditImpact {
    fn from_graphs(old_graph: &Graph, new_graph: &Graph) -> Self {
        fn get_ports(node: &v1::Node) -> (&str, &[v1::NodeInput], &[v1::NodeOutput]) {
            (&node.id, &node.inputs, &node.outputs)
        }
        let (old_definition, new_definition) = (&old_graph.definition, &new_graph.definition);
        let [old_ports, new_ports] =
            [old_definition, new_definition].map(|workflow| workflow.nodes.iter().map(get_ports));
        let [old_requirements, new_requirements] =
            [old_graph, new_graph].map(|graph| graph.nodes.iter().map(|node| &node.requirements));
        let [old_kinds, new_kinds] =
            [old_graph, new_graph].map(|graph| graph.nodes.iter().map(|node| node.kind));
        if needs_new_lease(old_graph, new_graph) {
            Self::Bots
        } else if old_definition.edges == new_definition.edges
            && old_graph.step_timeout() == new_graph.step_timeout()
            && old_ports.eq(new_ports)
            && iter_waits(old_graph).eq(iter_waits(new_graph))
            && iter_assignees(old_graph).eq(iter_assignees(new_graph))
            && old_kinds.eq(new_kinds)
            && old_requirements.eq(new_requirements)
        {
            Self::Details
        } else {
            Self::Flow
        }
    }
}

fn iter_waits(graph: &Graph) -> impl Iterator<Item = &Option<v1::Wait>> {
    graph.definition.nodes.iter().map(|node| &node.wait)
}

fn iter_assignees(graph: &Graph) -> impl Iterator<Item = &String> {
    graph.definition.nodes.iter().map(|node| &node.assignee)
}

/// Returns whether a save changes a run's lease, or the bots that a run reads from the tree
/// service.
fn needs_new_lease(old_graph: &Graph, new_graph: &Graph) -> bool {
    old_graph.list_leased_bots() != new_graph.list_leased_bots()
        || list_authors(&old_graph.definition) != list_authors(&new_graph.definition)
        || old_graph.list_base_bots().ne(new_graph.list_base_bots())
}

/// An approval whose answer would authorize different work than it did before a save.
#[derive(Debug)]
pub struct StaleApproval {
    pub node_index: NodeIndex,
    /// The nodes that depend on the approval, directly or transitively.
    pub dependents: NodeSet,
    /// The new or changed nodes among the approval and its dependents.
    pub changed_nodes: NodeSet,
}

impl Graph {
    /// Returns the approvals that are in `changed_nodes`, or that have a dependent in it.
    pub fn find_stale_approvals(&self, changed_nodes: NodeSet) -> Vec<StaleApproval> {
        self.nodes
            .iter()
            .filter(|node| node.kind.is_approval())
            .map(|node| {
                let dependents = self.find_reachable(node.index, |node| &node.dependents);
                StaleApproval {
                    node_index: node.index,
                    dependents,
                    changed_nodes: changed_nodes & dependents.with_node(node.index),
                }
            })
            .filter(|approval| approval.changed_nodes.count_nodes() > 0)
            .collect()
    }

    /// Returns the `wait` of the node `id`, if it exists and has one.
    pub fn get_wait_spec(&self, id: &str) -> Option<&v1::Wait> {
        self.get_spec(self.get_node(id)?).wait.as_ref()
    }

    /// Returns the nodes whose definition or edges differ from those in `old_graph`, ignoring
    /// positions.
    pub fn find_changed_nodes(&self, old_graph: &Self) -> NodeSet {
        let strip_position = |spec: &v1::Node| v1::Node {
            position: None,
            ..spec.clone()
        };
        let is_changed = |node: &&Node| {
            old_graph.get_node(node.id.as_str()).is_none_or(|old_node| {
                strip_position(old_graph.get_spec(old_node)) != strip_position(self.get_spec(node))
            })
        };
        let edited_nodes = self.nodes.iter().filter(is_changed);

        let old_edges: HashSet<_> = old_graph.definition.edges.iter().collect();
        let new_edges: HashSet<_> = self.definition.edges.iter().collect();
        let reconnected_nodes = old_edges
            .symmetric_difference(&new_edges)
            .flat_map(|edge| {
                [
                    Some(&edge.source),
                    (!edge.is_back_edge()).then_some(&edge.target),
                ]
            })
            .filter_map(|id| self.get_node(id?));
        edited_nodes
            .chain(reconnected_nodes)
            .map(|node| node.index)
            .collect()
    }
}
