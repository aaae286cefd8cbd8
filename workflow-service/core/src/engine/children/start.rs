//! Starts a child run, within the limits on depth and on descendants.

use std::sync::Arc;

use copse_proto::v1::FailureCode;

use crate::{
    engine::{
        Cx, Engine,
        state::records::{ChildFailure, ChildRecord, ParentLink, Run, SlotState, Task},
    },
    graph::Graph,
    ids::{DerivedGraphId, RunId, StepId},
};

/// The maximum number of ancestors of a run.
pub(crate) const MAX_CHILD_DEPTH: u32 = 8;
/// The maximum number of runs that are started below one top-level run.
pub(crate) const MAX_DESCENDANTS: u32 = 100_000;

/// What distinguishes one child from the other children of its step.
pub(crate) struct ChildSpec {
    /// The child's position in its group. An index that is not below the group's `total_count`
    /// enlarges the group.
    pub index: u32,
    pub is_item: bool,
    pub graph: Arc<Graph>,
    /// The id under which `graph` is stored, if it is not a saved workflow. The run is then in no
    /// lane.
    pub derived_graph: Option<DerivedGraphId>,
    pub task: Task,
    /// Whether the child has its parent's `Step.origin_run_id`.
    pub shares_workspace: bool,
}

impl Engine {
    /// Starts a child in the open group of `step`. If the run that last had `spec.index` failed,
    /// the child keeps that run's finished steps.
    pub(crate) fn start_child(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        spec: ChildSpec,
    ) -> Result<RunId, ChildFailure> {
        let parent = self.runs()[&step.run].clone();
        let root = self.get_root_run_id(&step.run).clone();
        let depth = parent.parent.as_ref().map_or(0, |link| link.depth) + 1;
        let descendant_count = self.child_rows().descendant_counts.get(&root).unwrap_or(&0) + 1;
        check_limits(&root, depth, descendant_count)?;

        let group = self.get_child_group(step);
        let group = group.expect("the step has opened its group");
        let link = ParentLink {
            step: step.clone(),
            generation: group.generation,
            index: spec.index,
            is_item: spec.is_item,
            root: root.clone(),
            depth,
            limiting_bots: self.list_limiting_bots(&parent, &self.get_run_graph(&step.run)),
        };
        let parent_origin = parent.origin.as_ref().unwrap_or(&step.run);
        let run = Run {
            chain_depth: parent.chain_depth,
            // A child bypasses its lane's queue, which the limit on parked runs can block. It
            // starts parked, and requests a slot for its first step.
            slot: match spec.derived_graph {
                Some(_) => SlotState::Held,
                None => SlotState::Released,
            },
            origin: spec.shares_workspace.then(|| parent_origin.clone()),
            constraint: group.constraint.clone(),
            parent: Some(Arc::new(link)),
            derived_graph: spec.derived_graph,
            ..Run::new_started(&spec.graph, spec.task, parent.started_by.clone(), cx.now())
        };
        let id = self.insert_started_run(cx, run, spec.graph);
        self.put_descendant_count(cx, &root, Some(descendant_count));

        if let Some(record) = self.child_rows().records.get(step, &spec.index).cloned() {
            self.continue_failed_child(cx, &id, &record.run);
        }
        let record = ChildRecord {
            run: id.clone(),
            result: None,
            work_path: String::new(),
        };
        self.put_child_record(cx, step, spec.index, Some(record));
        self.update_child_group(cx, step, |group| {
            group.next_index = spec.index + 1;
            group.total_count = group.total_count.max(group.next_index);
        });
        Ok(id)
    }

    /// Makes the new run `id` a retry of `previous_id`, if that is a failed run of the same
    /// workflow.
    fn continue_failed_child(&mut self, cx: &mut Cx, id: &RunId, previous_id: &RunId) {
        let workflow = self.runs()[id].workflow.clone();
        if let Ok(previous_run) = self.find_run(cx, previous_id)
            && previous_run.failure.is_some()
            && previous_run.workflow_id == workflow.as_str()
            && self.deleted_versions().get(&workflow) < Some(&previous_run.workflow_version)
        {
            self.inherit_child_usage(cx, id, &previous_run);
            self.continue_failed_run(cx, id, &previous_run);
        }
    }
}

fn check_limits(root: &RunId, depth: u32, descendant_count: u32) -> Result<(), ChildFailure> {
    let text = if depth > MAX_CHILD_DEPTH {
        format!("a child run would have depth {depth}; the limit is {MAX_CHILD_DEPTH}")
    } else if descendant_count > MAX_DESCENDANTS {
        format!("run {root} has reached the limit of {MAX_DESCENDANTS} descendant runs")
    } else {
        return Ok(());
    };
    Err(ChildFailure::new(FailureCode::ChildLimitReached, text))
}
