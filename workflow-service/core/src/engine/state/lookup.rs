//! Read-only look-ups of workflows, graphs and nodes.

use std::{
    borrow::Cow,
    ops::Bound,
    sync::{Arc, LazyLock},
};

use copse_core::{Error, Result, text};
use copse_proto::v1::{self, ErrorReason};

use super::{
    Engine,
    records::{Assignment, IterationState, NodeRun, NodeState, Run, restore_text},
};
use crate::{
    graph::{Graph, Node},
    ids::{NodeId, RunId, StepId, WorkflowId},
    reply::Outputs,
};

impl Engine {
    /// Finds a workflow by id, or else by case-insensitive name.
    pub(crate) fn find_workflow(&self, id_or_name: &str) -> Option<&Arc<Graph>> {
        let find_by_name = || self.indexes.names.first(&id_or_name.trim().to_lowercase());
        self.workflows
            .get(id_or_name)
            .or_else(|| self.workflows.get(find_by_name()?))
    }

    pub fn get_workflow(&self, id_or_name: &str) -> Result<&Arc<Graph>> {
        self.find_workflow(id_or_name).ok_or_else(|| {
            let name = text::quote_text(id_or_name);
            let message = format!("no workflow has the id or name {name}");
            Error::new(ErrorReason::WorkflowNotFound, message)
        })
    }

    /// Resolves the workflow filter of a list request. Returns `None` if `id_or_name` is empty.
    pub fn resolve_workflow_filter(&self, id_or_name: &str) -> Result<Option<&WorkflowId>> {
        match id_or_name {
            "" => Ok(None),
            name => Ok(Some(&self.get_workflow(name)?.id)),
        }
    }

    /// Returns the workflows whose ids sort after `id`, in order.
    pub fn list_workflows_after(&self, id: &str) -> impl Iterator<Item = &Arc<Graph>> {
        let id_range = (Bound::Excluded(WorkflowId::new(id)), Bound::Unbounded);
        self.workflows
            .range::<_, WorkflowId>(id_range)
            .map(|(_, graph)| graph)
    }

    pub(crate) fn get_run_graph(&self, run: &RunId) -> Arc<Graph> {
        let graph = self.find_run_graph(run, &self.runs[run]);
        graph.expect("the workflow of an active run exists").clone()
    }

    pub(crate) fn get_node_run(&self, run: &RunId, node: &NodeId) -> &NodeRun {
        static DEFAULT_NODE_RUN: LazyLock<NodeRun> = LazyLock::new(NodeRun::default);
        self.nodes
            .get(run, node)
            .map_or(&DEFAULT_NODE_RUN, AsRef::as_ref)
    }

    pub(crate) fn get_node_state(&self, step: &StepId) -> &NodeState {
        &self.get_node_run(&step.run, &step.node).state
    }

    /// Returns the graph that `run` follows, unless its workflow was deleted.
    pub(crate) fn find_run_graph(&self, id: &RunId, run: &Run) -> Option<&Arc<Graph>> {
        if let Some(graph_id) = &run.derived_graph {
            return self.child_rows.derived_graphs.get(graph_id);
        }
        match self.migrations.get(&run.workflow) {
            Some(migration)
                if migration.last_migrated_run_id < *id && *id <= migration.final_run_id =>
            {
                Some(&self.previous_workflows.get(&run.workflow)?.graph)
            }
            _ => self.workflows.get(&run.workflow),
        }
    }

    /// Returns the steps of `run` and of its descendants that are `Waiting` or `AwaitingAnswer`.
    pub(crate) fn iter_waiting_steps<'a>(&'a self, run: &'a RunId) -> impl Iterator<Item = StepId> {
        let mut pending_runs = vec![run];
        let runs = std::iter::from_fn(move || {
            let run = pending_runs.pop()?;
            pending_runs.extend(self.list_unfinished_children(run, None));
            Some(run)
        });
        runs.flat_map(|run| {
            self.indexes
                .waiting
                .entries(run)
                .map(move |(node, ())| StepId::new(run, node))
        })
    }

    pub(crate) fn get_iteration_state(&self, step: &StepId) -> &IterationState {
        &self.get_node_run(&step.run, &step.node).iteration
    }

    /// Returns the outputs of `node` in its current pass, if it is done.
    pub(crate) fn get_outputs(&self, run: &RunId, node: &Node) -> Option<&Outputs> {
        match &self.get_node_run(run, &node.id).state {
            NodeState::Done(outputs) => Some(outputs),
            _ => None,
        }
    }

    /// Returns the text that was sent for `assignment`.
    pub(crate) fn get_sent_text<'a>(
        &self,
        run: &RunId,
        assignment: &'a Assignment,
    ) -> Cow<'a, str> {
        let Some(layout) = &assignment.layout else {
            return Cow::Borrowed(&assignment.text);
        };
        let get_passage = |index| {
            let passage = self.shared_texts.get(run, &index);
            passage
                .expect("a run keeps its passages as long as its nodes")
                .as_str()
        };
        restore_text(&assignment.text, &layout.splices, get_passage).into()
    }

    pub fn get_settings(&self) -> v1::WorkflowSettings {
        v1::WorkflowSettings {
            max_concurrent_ceiling: self.settings.max_concurrent_ceiling,
            audit_retention_days: self.settings.audit_retention_days,
        }
    }
}
