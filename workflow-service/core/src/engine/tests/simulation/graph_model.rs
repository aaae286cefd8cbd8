//! A reference model of a workflow's graph, which the checker queries.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use copse_proto::v1::{Edge, Node, Workflow};

pub type NodeIds<'a> = BTreeSet<&'a str>;

pub struct GraphModel {
    pub workflow: Workflow,
    dependencies: OnceCell<BTreeMap<String, Vec<String>>>,
}

pub fn is_forward(edge: &Edge) -> bool {
    edge.r#loop.is_none() && edge.on_fail.is_none()
}

impl GraphModel {
    pub fn new(workflow: Workflow) -> Self {
        let dependencies = OnceCell::new();
        Self {
            workflow,
            dependencies,
        }
    }

    pub fn list_node_ids(&self) -> impl Iterator<Item = &str> {
        self.workflow.nodes.iter().map(|node| &*node.id)
    }

    pub fn get_node(&self, id: &str) -> &Node {
        let node_spec = self.workflow.nodes.iter().find(|node| node.id == id);
        node_spec.unwrap_or_else(|| panic!("{id} is not in the workflow"))
    }

    pub fn get_incoming_edges(&self, id: &str) -> impl Iterator<Item = &Edge> {
        self.workflow
            .edges
            .iter()
            .filter(move |edge| edge.target == id && is_forward(edge))
    }

    pub fn get_outgoing_edges(&self, id: &str) -> impl Iterator<Item = &Edge> {
        self.workflow
            .edges
            .iter()
            .filter(move |edge| edge.source == id)
    }

    pub fn get_loops(&self) -> impl Iterator<Item = &Edge> {
        self.workflow
            .edges
            .iter()
            .filter(|edge| edge.r#loop.is_some())
    }

    /// Returns whether there is a forward path, possibly empty, from `source_id` to `target_id`.
    pub fn has_path(&self, source_id: &str, target_id: &str) -> bool {
        source_id == target_id
            || self
                .get_incoming_edges(target_id)
                .any(|edge| self.has_path(source_id, &edge.source))
    }

    pub fn get_ancestors(&self, id: &str) -> impl Iterator<Item = &str> {
        self.list_node_ids()
            .filter(move |other_id| *other_id != id && self.has_path(other_id, id))
    }

    pub fn get_loop_body(&self, back_edge: &Edge) -> NodeIds<'_> {
        let is_between = |id: &&str| {
            self.has_path(&back_edge.target, id) && self.has_path(id, &back_edge.source)
        };
        self.list_node_ids().filter(is_between).collect()
    }

    /// Returns the nodes that must be done or skipped before `id` starts or is skipped: its
    /// predecessors, and the source of each loop that it follows.
    pub fn get_dependencies(&self, id: &str) -> &[String] {
        &self.dependencies.get_or_init(|| self.find_dependencies())[id]
    }

    /// Returns whether `dependent_id` depends on `dependency_id`, directly or transitively.
    pub fn depends_on(&self, dependent_id: &str, dependency_id: &str) -> bool {
        let mut dependencies = self.get_dependencies(dependent_id).iter();
        dependencies.any(|id| id == dependency_id || self.depends_on(id, dependency_id))
    }

    /// Returns whether the definition lets the run continue when the loop `edge` ends unmet.
    pub fn continues_at_max(&self, edge: &Edge) -> bool {
        let spec = edge.r#loop.as_ref().unwrap();
        match spec.fail_at_max {
            Some(fails_at_max) => !fails_at_max,
            None => spec.until.is_none() || self.has_when(&edge.source),
        }
    }

    /// Returns whether a `when` reads the verdict of node `id`.
    pub fn has_when(&self, id: &str) -> bool {
        let mut conditions = self.get_outgoing_edges(id).flat_map(|edge| &edge.when);
        conditions.any(|when| !when.otherwise)
    }

    /// Returns whether a `when` or an `until` reads the verdict of node `id`.
    pub fn has_condition(&self, id: &str) -> bool {
        let mut loops = self.get_outgoing_edges(id).flat_map(|edge| &edge.r#loop);
        self.has_when(id) || loops.any(|spec| spec.until.is_some())
    }

    /// Returns whether node `id` has no successor, and closes no loop that only a branch can exit.
    pub fn is_final(&self, id: &str) -> bool {
        let is_rework = |edge: &Edge| {
            let body = self.get_loop_body(edge);
            let mut incoming_edges = body
                .iter()
                .flat_map(|member| self.get_incoming_edges(member));
            edge.r#loop
                .as_ref()
                .is_some_and(|spec| spec.until.is_none())
                && incoming_edges.any(|incoming_edge| {
                    incoming_edge.when.is_some() && body.contains(&*incoming_edge.source)
                })
        };
        !self
            .get_outgoing_edges(id)
            .any(|edge| is_forward(edge) || is_rework(edge))
    }

    /// Returns whether node `id`, a node that depends on it, or an edge of those nodes differs in
    /// `old_graph`.
    pub fn has_changed_from(&self, id: &str, old_graph: &Self) -> bool {
        let get_edges = |graph: &Self, id: &str| -> BTreeSet<String> {
            let edges = graph
                .get_incoming_edges(id)
                .chain(graph.get_outgoing_edges(id));
            edges.map(|edge| format!("{edge:?}")).collect()
        };
        self.list_node_ids()
            .filter(|other_id| *other_id == id || self.depends_on(other_id, id))
            .any(|other_id| {
                !old_graph.workflow.nodes.contains(self.get_node(other_id))
                    || get_edges(self, other_id) != get_edges(old_graph, other_id)
            })
    }

    fn find_dependencies(&self) -> BTreeMap<String, Vec<String>> {
        let loops = self.find_loop_groups();
        let get_dependencies = |id| {
            let predecessors = self
                .get_incoming_edges(id)
                .map(|edge| &*edge.source)
                .collect::<NodeIds>();
            let follows_body = |body: &NodeIds| {
                !body.contains(id) && body.iter().any(|member| self.has_path(member, id))
            };
            let followed_loops = loops.iter().filter(|(body, _)| follows_body(body));
            // An upstream source is a transitive dependency, through steps that stay done after an
            // edit.
            let sources = followed_loops.flat_map(|(body, sources)| {
                let is_next = !body.is_disjoint(&predecessors);
                sources
                    .iter()
                    .filter(move |source| is_next || !self.has_path(source, id))
            });
            predecessors
                .iter()
                .chain(sources)
                .map(|&id| id.into())
                .collect()
        };
        self.list_node_ids()
            .map(|id| (id.into(), get_dependencies(id)))
            .collect()
    }

    /// Returns each loop's body and source, merged with those of the loops that overlap it without
    /// nesting.
    fn find_loop_groups(&self) -> Vec<(NodeIds<'_>, NodeIds<'_>)> {
        let loops: Vec<_> = self
            .get_loops()
            .map(|edge| (self.get_loop_body(edge), &*edge.source))
            .collect();
        let has_overlap = |left_body: &NodeIds, right_body: &NodeIds| {
            !(left_body.is_disjoint(right_body)
                || left_body.is_subset(right_body)
                || right_body.is_subset(left_body))
        };
        let build_group = |first_loop| {
            let mut group: Vec<&(NodeIds, &str)> = vec![first_loop];
            while let Some(next_loop) = loops.iter().find(|other_loop| {
                !group.contains(other_loop)
                    && group
                        .iter()
                        .any(|member| has_overlap(&member.0, &other_loop.0))
            }) {
                group.push(next_loop);
            }
            let bodies = group.iter().flat_map(|(body, _)| body).copied();
            (
                bodies.collect(),
                group.iter().map(|member| member.1).collect(),
            )
        };
        loops.iter().map(build_group).collect()
    }
}
