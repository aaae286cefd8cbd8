//! A compiled workflow definition. Everything that the engine queries is computed once, at save.

mod authors;
mod back_edges;
mod branches;
mod choices;
mod composition;
mod delegation;
mod diff;
mod inputs;
mod node_set;
mod outcome;
mod outputs;
mod retry_policy;
mod schedule;
pub mod templates;
#[cfg(test)]
pub mod test_builder;
#[cfg(test)]
mod tests;
mod validate;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use authors::{list_authors, list_earlier_authors};
pub use back_edges::BackEdge;
pub use branches::{EdgeGuard, IncomingEdge, find_output};
pub use composition::ITEM_INPUT;
use copse_proto::v1;
pub use delegation::{DELEGATION_OUTPUT, DELEGATION_WORKFLOW_ID};
pub use diff::{EditImpact, PreviousVersion, StaleApproval};
pub use inputs::{Input, InputSource, TaskPart, join_values};
pub use node_set::NodeSet;
pub use outcome::{describe_halt, get_verdict_excerpt};
pub use retry_policy::RetryPolicy;
pub use schedule::Recurrence;
pub use templates::list_definitions as template_definitions;
pub use validate::{
    APPROVER_GROUP_PREFIX, DEFAULT_CEILING, MAX_CEILING, MAX_PARAMS, MAX_PROMPT_LENGTH,
    get_approvers, strip_defaults, validate_settings, validate_with_ceiling, validate_workflow,
};

use crate::{
    ids::{NodeId, WorkflowId},
    node_kind::NodeKind,
    reply::OutputConstraint,
    requirements::Requirements,
};

pub const MAX_NODES: usize = 256;

/// A node's index in its workflow's node list. An edit can change it, so it is never stored.
pub type NodeIndex = usize;

#[derive(Debug)]
pub struct Graph {
    pub id: WorkflowId,
    pub definition: v1::Workflow,
    nodes: Vec<Node>,
    index_by_id: HashMap<NodeId, NodeIndex>,
    /// Source and target of each forward edge, in the definition's order.
    edges: Vec<(NodeIndex, NodeIndex)>,
}

#[derive(Debug)]
pub struct Node {
    pub id: NodeId,
    pub index: NodeIndex,
    pub kind: NodeKind,
    /// What a host must have to take the step. `None` if it needs only a default agent.
    pub requirements: Option<Arc<Requirements>>,
    pub retry_policy: Option<RetryPolicy>,
    pub inputs: Vec<Input>,
    /// The forward edges whose target is this node.
    pub incoming_edges: Vec<IncomingEdge>,
    /// The loops whose source is this node, innermost first.
    pub loops: Vec<BackEdge>,
    /// The `on_fail` edges whose source is this node.
    pub recoveries: Vec<BackEdge>,
    /// The `when` condition of each outgoing edge.
    branches: Vec<v1::Condition>,
    /// One entry for each output that has a `schema` or `choices`.
    constraints: Vec<OutputConstraint>,
    /// The declared outputs that conditions read.
    verdicts: Vec<String>,
    /// The declared outputs that could contain a rejection, and that no condition or input reads.
    unread_outputs: Vec<String>,
    /// The sources of the earlier loops whose `until` must be met before this node starts.
    blocking_loop_sources: Vec<NodeIndex>,
    /// The nodes that must be done or skipped first: the predecessors, and the sources of earlier
    /// loops.
    dependencies: Vec<NodeIndex>,
    /// The nodes that have this node in `dependencies`, successors first.
    dependents: Vec<NodeIndex>,
    ancestors: NodeSet,
    descendants: NodeSet,
}

impl Graph {
    /// Compiles a definition of at most [`MAX_NODES`] nodes. It need not be valid, so that
    /// validation can report all of a graph's errors at once.
    pub fn compile(mut definition: v1::Workflow) -> Self {
        templates::clear_legacy_label(&mut definition);
        let mut graph = Self {
            id: definition.id.as_str().into(),
            nodes: definition.nodes.iter().enumerate().map(Node::new).collect(),
            index_by_id: HashMap::new(),
            edges: Vec::new(),
            definition,
        };
        for node in &graph.nodes {
            graph
                .index_by_id
                .entry(node.id.clone())
                .or_insert(node.index);
        }
        graph.connect_forward_edges();
        // `dependencies` has no loop sources yet, so this traversal follows only forward edges.
        for index in 0..graph.nodes.len() {
            graph.nodes[index].ancestors = graph.find_reachable(index, |node| &node.dependencies);
            graph.nodes[index].descendants = graph.find_reachable(index, |node| &node.dependents);
        }
        graph.connect_back_edges();
        for index in 0..graph.nodes.len() {
            graph.nodes[index].inputs = graph.find_inputs(index);
            graph.nodes[index].verdicts = graph.find_verdicts(&graph.nodes[index]);
        }
        for index in 0..graph.nodes.len() {
            graph.nodes[index].unread_outputs = graph.find_unread_outputs(&graph.nodes[index]);
        }
        graph.connect_blocking_loops();
        graph
    }

    fn connect_forward_edges(&mut self) {
        for edge in &self.definition.edges {
            let Some((source, target)) = self.get_endpoints(edge).filter(|_| !edge.is_back_edge())
            else {
                continue;
            };
            let guard = EdgeGuard::from_edge(edge);
            if let EdgeGuard::When(condition) = &guard {
                self.nodes[source].branches.push(condition.clone());
            }
            self.edges.push((source, target));
            self.nodes[source].dependents.push(target);
            self.nodes[target].dependencies.push(source);
            self.nodes[target]
                .incoming_edges
                .push(IncomingEdge { source, guard });
        }
    }

    fn get_endpoints(&self, edge: &v1::Edge) -> Option<(NodeIndex, NodeIndex)> {
        Some((
            self.get_node(&edge.source)?.index,
            self.get_node(&edge.target)?.index,
        ))
    }

    /// Returns the nodes that are reachable from `start_index` by one or more edges of
    /// `get_neighbours`.
    fn find_reachable(
        &self,
        start_index: NodeIndex,
        get_neighbours: fn(&Node) -> &Vec<NodeIndex>,
    ) -> NodeSet {
        let mut reachable_nodes = NodeSet::default();
        let mut stack = vec![start_index];
        while let Some(node) = stack.pop() {
            let neighbours = get_neighbours(&self.nodes[node]).iter();
            stack.extend(neighbours.filter(|&&neighbour| reachable_nodes.insert(neighbour)));
        }
        reachable_nodes
    }

    pub fn version(&self) -> u64 {
        self.definition.version
    }

    pub fn max_concurrent(&self) -> usize {
        self.definition.max_concurrent() as usize
    }

    pub fn step_timeout(&self) -> Duration {
        Duration::from_mins(self.definition.step_timeout_minutes().into())
    }

    pub fn get_node(&self, id: &str) -> Option<&Node> {
        self.index_by_id.get(id).map(|&index| &self.nodes[index])
    }

    /// Returns every node, in definition order.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// Returns the definition of `node`.
    pub fn get_spec(&self, node: &Node) -> &v1::Node {
        &self.definition.nodes[node.index]
    }

    /// Returns every node in order of first appearance in the edges, followed by the unconnected
    /// nodes.
    pub fn iter_nodes_in_edge_order(&self) -> impl Iterator<Item = &Node> {
        let mut visited_nodes = NodeSet::default();
        let endpoints = self
            .edges
            .iter()
            .flat_map(|&endpoints| <[_; 2]>::from(endpoints));
        endpoints
            .chain(0..self.nodes.len())
            .filter(move |&index| visited_nodes.insert(index))
            .map(|index| &self.nodes[index])
    }

    pub fn get_dependencies<'a>(
        &'a self,
        node: &'a Node,
    ) -> impl DoubleEndedIterator<Item = &'a Node> {
        self.resolve_indexes(&node.dependencies)
    }

    pub fn get_dependents<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        self.resolve_indexes(&node.dependents)
    }

    /// Returns the bots that a run of this graph leases from the tree service.
    pub fn list_leased_bots(&self) -> Vec<v1::LeasedBot> {
        let to_leased_bot = |spec: &v1::Node| v1::LeasedBot {
            node_id: spec.id.clone(),
            connectors: spec.tools.clone(),
        };
        let nodes = self.nodes.iter();
        nodes
            .filter(|node| node.kind.has_bot() && self.get_spec(node).assignee.is_empty())
            .map(|node| to_leased_bot(self.get_spec(node)))
            .collect()
    }

    /// Returns each node that has a `bot_id`, with that id or name.
    pub fn list_base_bots(&self) -> impl Iterator<Item = (&NodeId, &str)> {
        let nodes = self.nodes.iter();
        nodes
            .map(|node| (&node.id, self.get_spec(node).bot_id.as_str()))
            .filter(|(_, reference)| !reference.is_empty())
    }

    fn resolve_indexes<'a>(
        &'a self,
        indexes: &'a [NodeIndex],
    ) -> impl DoubleEndedIterator<Item = &'a Node> {
        indexes.iter().map(|&index| &self.nodes[index])
    }
}

impl Node {
    pub fn is_dependency_of(&self, other: &Self) -> bool {
        self.dependents.contains(&other.index)
    }

    fn new((index, spec): (NodeIndex, &v1::Node)) -> Self {
        Self {
            id: spec.id.as_str().into(),
            index,
            kind: match spec.for_each {
                Some(_) => NodeKind::ForEach,
                None => spec.into(),
            },
            requirements: Requirements::from_node(spec),
            retry_policy: RetryPolicy::from_node(spec),
            inputs: Vec::new(),
            incoming_edges: Vec::new(),
            loops: Vec::new(),
            recoveries: Vec::new(),
            branches: Vec::new(),
            constraints: spec
                .outputs
                .iter()
                .filter_map(OutputConstraint::from_output)
                .collect(),
            verdicts: Vec::new(),
            unread_outputs: Vec::new(),
            blocking_loop_sources: Vec::new(),
            dependencies: Vec::new(),
            dependents: Vec::new(),
            ancestors: NodeSet::default(),
            descendants: NodeSet::default(),
        }
    }
}

impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.definition == other.definition
    }
}
