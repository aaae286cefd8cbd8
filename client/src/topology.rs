//! The structure of a workflow definition: its resolved edges and a topological order.
//!
//! Unlike the workflow core's compiled `Graph`, a [`Topology`] has no size limit and does not
//! interpret conditions, so views can use it for an unsaved draft.

use std::collections::HashMap;

use copse_proto::v1::{Edge, Workflow};
use copse_workflow_core::graph::NodeIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    Plain,
    When,
    Loop,
    Recovery,
}

impl From<&Edge> for EdgeKind {
    fn from(edge: &Edge) -> Self {
        match (&edge.when, &edge.r#loop, &edge.on_fail) {
            (_, Some(_), _) => Self::Loop,
            (_, _, Some(_)) => Self::Recovery,
            (Some(_), _, _) => Self::When,
            _ => Self::Plain,
        }
    }
}

/// An edge whose source and target both exist.
#[derive(Clone, Copy, Debug)]
pub struct ResolvedEdge {
    /// The index in `Workflow::edges`.
    pub index: usize,
    pub source: NodeIndex,
    pub target: NodeIndex,
    pub kind: EdgeKind,
}

impl ResolvedEdge {
    /// Whether this is a forward edge, whose `target` depends on its `source`.
    pub fn is_forward(&self) -> bool {
        matches!(self.kind, EdgeKind::Plain | EdgeKind::When)
    }
}

/// Resolves the edges of `workflow` in order, skipping those with an unknown node id. A duplicate
/// id resolves to its first node.
pub(crate) fn resolve_edges(workflow: &Workflow) -> Vec<ResolvedEdge> {
    let nodes = workflow.nodes.iter().enumerate().rev();
    let index_by_id: HashMap<_, _> = nodes.map(|(index, node)| (&node.id, index)).collect();
    let resolve_edge = |(index, edge): (usize, &Edge)| {
        Some(ResolvedEdge {
            index,
            source: *index_by_id.get(&edge.source)?,
            target: *index_by_id.get(&edge.target)?,
            kind: edge.into(),
        })
    };
    workflow
        .edges
        .iter()
        .enumerate()
        .filter_map(resolve_edge)
        .collect()
}

pub struct Topology {
    pub edges: Vec<ResolvedEdge>,
    /// For each node, the sources of its forward edges.
    pub predecessors: Vec<Vec<NodeIndex>>,
    /// For each node, the targets of its forward edges.
    pub successors: Vec<Vec<NodeIndex>>,
    /// The node indexes in topological order, with ties in definition order.
    pub order: Vec<NodeIndex>,
    /// For each node, the length of the longest forward path to it.
    pub ranks: Vec<usize>,
}

impl Topology {
    /// `workflow` need not be valid. A cycle is broken at the first node that is not yet ordered.
    pub fn new(workflow: &Workflow) -> Self {
        let node_count = workflow.nodes.len();
        let edges = resolve_edges(workflow);
        let mut predecessors = vec![Vec::new(); node_count];
        let mut successors = vec![Vec::new(); node_count];
        for edge in edges.iter().filter(|edge| edge.is_forward()) {
            predecessors[edge.target].push(edge.source);
            successors[edge.source].push(edge.target);
        }

        let mut in_degrees: Vec<_> = predecessors.iter().map(Vec::len).collect();
        let mut remaining_nodes: Vec<_> = (0..node_count).collect();
        let mut order = Vec::with_capacity(node_count);
        let mut ranks = vec![0; node_count];
        while !remaining_nodes.is_empty() {
            let ready_index = remaining_nodes
                .iter()
                .position(|&node| in_degrees[node] == 0);
            let node = remaining_nodes.remove(ready_index.unwrap_or(0));
            in_degrees[node] = 0;
            order.push(node);
            for &successor in &successors[node] {
                if in_degrees[successor] > 0 {
                    in_degrees[successor] -= 1;
                    ranks[successor] = ranks[successor].max(ranks[node] + 1);
                }
            }
        }
        Self {
            edges,
            predecessors,
            successors,
            order,
            ranks,
        }
    }
}
