//! `loop` and `on_fail` edges, and the dependencies that a loop adds to the nodes after it.

use copse_proto::v1;

use super::{EdgeGuard, Graph, Node, NodeIndex, NodeSet};

#[derive(Debug)]
pub struct BackEdge {
    pub target: NodeIndex,
    /// The nodes on forward paths from the target to the source.
    pub body: NodeSet,
    /// The maximum iteration count of a loop, or the maximum recovery count of an `on_fail` edge.
    pub max_count: u32,
    pub until: Option<v1::Condition>,
    /// Whether the run fails if `until` is unmet after the last iteration.
    pub fail_at_max: bool,
    /// Whether the definition sets `fail_at_max` explicitly. If so, `fail_at_max` applies before an
    /// outer loop is evaluated.
    pub is_strict: bool,
    /// Whether a loop can end before `max_count`: by `until`, or by a branch that skips its source.
    pub has_exit: bool,
    /// The edge's index in the definition.
    pub(super) index: usize,
}

impl Graph {
    /// Builds each node's `loops` and `recoveries`. Requires `ancestors` and `descendants` to be
    /// set.
    pub(super) fn connect_back_edges(&mut self) {
        for (index, edge) in self.definition.edges.iter().enumerate() {
            let Some((source, target)) = self.get_endpoints(edge).filter(|_| edge.is_back_edge())
            else {
                continue;
            };
            let body = self.nodes[target].get_self_and_descendants()
                & self.nodes[source].get_self_and_ancestors();
            let build_back_edge = |max_count| BackEdge {
                target,
                body,
                max_count,
                until: None,
                fail_at_max: false,
                is_strict: false,
                has_exit: false,
                index,
            };
            if let Some(spec) = &edge.r#loop {
                let has_exit = spec.until.is_some() || self.has_branch(body);
                self.nodes[source].loops.push(BackEdge {
                    until: spec.until.clone(),
                    fail_at_max: self.definition.fails_at_max(edge),
                    is_strict: spec.fail_at_max(),
                    has_exit,
                    ..build_back_edge(spec.max())
                });
            } else if let Some(spec) = &edge.on_fail {
                self.nodes[source]
                    .recoveries
                    .push(build_back_edge(spec.max()));
            }
        }
        for node in &mut self.nodes {
            node.loops.sort_by_key(|edge| edge.body.count_nodes());
        }
        for (body, sources) in self.find_loop_groups() {
            self.add_loop_dependencies(body, sources);
        }
    }

    /// Returns whether `node` starts only after `dependency` is done or skipped.
    pub fn depends_on(&self, node: &Node, dependency: &Node) -> bool {
        let upstream_nodes = node.get_self_and_ancestors();
        dependency
            .dependents
            .iter()
            .any(|&dependent| upstream_nodes.contains(dependent))
    }

    fn has_branch(&self, body: NodeSet) -> bool {
        let mut incoming_edges = body
            .iter()
            .flat_map(|node| &self.nodes[node].incoming_edges);
        incoming_edges
            .any(|edge| edge.guard != EdgeGuard::Unconditional && body.contains(edge.source))
    }

    /// Returns the body and the sources of each group of loops. Loops that overlap without nesting
    /// form one group, because two parallel reviewers would otherwise deadlock.
    fn find_loop_groups(&self) -> Vec<(NodeSet, NodeSet)> {
        let loops = self.nodes.iter().flat_map(|source| {
            let edges = source.loops.iter();
            edges.map(|edge| (edge.body, source.index))
        });
        let mut ungrouped_loops: Vec<_> = loops.collect();
        let mut groups = Vec::new();
        while let Some(first_loop) = ungrouped_loops.pop() {
            let (mut bodies, mut sources) = (NodeSet::default(), NodeSet::default());
            let mut members = vec![first_loop];
            while let Some((body, source)) = members.pop() {
                bodies |= body;
                sources.insert(source);
                members.extend(
                    ungrouped_loops
                        .extract_if(.., |(other_body, _)| body.overlaps_partially(*other_body)),
                );
            }
            groups.push((bodies, sources));
        }
        groups
    }

    /// Makes the nodes after `body` depend on `sources`. A loop has ended exactly when its source
    /// is done or skipped, since a source that requests another iteration is restarted immediately.
    /// The direct successors of `body` therefore wait for `sources`. Later nodes wait transitively,
    /// except on a side branch, which may be in progress when a restart reopens the loop.
    fn add_loop_dependencies(&mut self, body: NodeSet, sources: NodeSet) {
        for index in (0..self.nodes.len()).filter(|&index| !body.contains(index)) {
            let node = &self.nodes[index];
            if (node.ancestors & body).count_nodes() == 0 {
                continue;
            }
            let mut existing_dependencies: NodeSet = node.dependencies.iter().copied().collect();
            if !node
                .incoming_edges
                .iter()
                .any(|edge| body.contains(edge.source))
            {
                existing_dependencies |= node.ancestors;
            }
            for source in sources
                .iter()
                .filter(|&source| !existing_dependencies.contains(source))
            {
                self.nodes[index].dependencies.push(source);
                self.nodes[source].dependents.push(index);
            }
        }
    }
}

impl Node {
    pub fn get_self_and_ancestors(&self) -> NodeSet {
        self.ancestors.with_node(self.index)
    }

    pub fn get_self_and_descendants(&self) -> NodeSet {
        self.descendants.with_node(self.index)
    }
}
