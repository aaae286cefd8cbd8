//! A workflow's topology, with the columns and groups that a chart arranges its nodes in.

use std::collections::HashMap;

use copse_client::topology::Topology;
use copse_proto::v1::Workflow;

pub struct Graph<'a> {
    pub workflow: &'a Workflow,
    pub topology: Topology,
    /// For each node, the index of the first node in its group. The nodes of a group always start
    /// concurrently.
    pub groups: Vec<usize>,
}

impl<'a> Graph<'a> {
    /// `workflow` need not be valid, because the editor draws drafts.
    pub fn new(workflow: &'a Workflow) -> Self {
        let topology = Topology::new(workflow);
        Self {
            groups: find_groups(workflow, &topology),
            workflow,
            topology,
        }
    }

    /// Returns the node indexes of each rank, in the workflow's order.
    pub fn group_by_rank(&self) -> Vec<Vec<usize>> {
        let ranks = &self.topology.ranks;
        let mut columns = vec![Vec::new(); ranks.iter().max().map_or(0, |max_rank| max_rank + 1)];
        for (node, &rank) in ranks.iter().enumerate() {
            columns[rank].push(node);
        }
        columns
    }
}

/// Returns each node's group. Nodes share a group if their incoming edges have the same sources and
/// conditions.
fn find_groups(workflow: &Workflow, topology: &Topology) -> Vec<usize> {
    let mut incoming_edges = vec![Vec::new(); workflow.nodes.len()];
    for edge in topology.edges.iter().filter(|edge| edge.is_forward()) {
        let when = workflow.edges[edge.index].when.as_ref();
        incoming_edges[edge.target].push((edge.source, when.map(|when| (&when.output, &when.eq))));
    }
    let mut first_nodes = HashMap::new();
    let find_first_node = |(node, mut edges): (usize, Vec<_>)| {
        edges.sort_unstable();
        *first_nodes
            .entry((topology.ranks[node], edges))
            .or_insert(node)
    };
    incoming_edges
        .into_iter()
        .enumerate()
        .map(find_first_node)
        .collect()
}
