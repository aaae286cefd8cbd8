//! Stores and looks up the rows about child runs, and the graphs that are derived for runs.

use std::{
    iter,
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
    time::Duration,
};

use copse_core::{
    Timestamp,
    set::set_membership,
    state::{
        EncodedRow, Key,
        rows::{decode_row, set_or_remove_entry, store_row},
    },
};
use imbl::OrdMap;

use super::{
    archive::{StoredDefinition, StoredMessage},
    indexes::Timer,
    multimap::OrdMultiMap,
    records::{ChildGroup, ChildPlan, ChildRecord, Phase, Run},
};
use crate::{
    engine::{Cx, Engine},
    graph::Graph,
    ids::{DerivedGraphId, NodeId, RunId, StepId, WorkflowId},
};

/// The first part of every key of this module.
pub(super) const CHILDREN: &str = "children";
const GROUP: &str = "group";
const PLAN: &str = "plan";
const RECORD: &str = "record";
const DESCENDANT_COUNT: &str = "count";
const DERIVED_GRAPH: &str = "graph";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChildRows {
    pub groups: OrdMultiMap<RunId, NodeId, Arc<ChildGroup>>,
    pub plans: OrdMultiMap<RunId, NodeId, Arc<ChildPlan>>,
    pub records: OrdMultiMap<StepId, u32, Arc<ChildRecord>>,
    /// The number of runs that have been started below each top-level run.
    pub descendant_counts: OrdMap<RunId, u32>,
    /// The graphs that are not saved workflows. Each is stored while a run follows it.
    pub derived_graphs: OrdMap<DerivedGraphId, Arc<Graph>>,
}

/// Look-ups.
impl Engine {
    pub(crate) fn get_child_group(&self, step: &StepId) -> Option<&ChildGroup> {
        let group = self.child_rows.groups.get(&step.run, &step.node);
        group.map(AsRef::as_ref)
    }

    pub(crate) fn get_child_plan(&self, step: &StepId) -> Option<&Arc<ChildPlan>> {
        self.child_rows.plans.get(&step.run, &step.node)
    }

    /// Returns the unfinished run `id`, followed by its ancestors, nearest first. A run stays in
    /// memory until all of its descendants have finished, so no ancestor is missing.
    pub(crate) fn iter_lineage(&self, id: &RunId) -> impl Iterator<Item = (&RunId, &Arc<Run>)> {
        iter::successors(self.runs.get_key_value(id), |(_, run)| {
            self.runs.get_key_value(&run.parent.as_ref()?.step.run)
        })
    }

    /// Returns the top-level ancestor of the unfinished run `id`, or `id` if it has no parent.
    pub(crate) fn get_root_run_id<'a>(&'a self, id: &'a RunId) -> &'a RunId {
        let parent = self.runs.get(id).and_then(|run| run.parent.as_ref());
        parent.map_or(id, |parent| &parent.root)
    }

    /// Returns the workflows of the ancestors of run `id`, other than its own.
    pub(crate) fn list_calling_workflows(&self, id: &RunId) -> Vec<WorkflowId> {
        let mut workflows = Vec::new();
        for (_, ancestor) in self.iter_lineage(id).skip(1) {
            if ancestor.workflow != self.runs[id].workflow
                && !workflows.contains(&ancestor.workflow)
            {
                workflows.push(ancestor.workflow.clone());
            }
        }
        workflows
    }

    /// Returns when a host last served the workflow of run `id` or of an ancestor.
    pub(crate) fn get_served_time(&self, id: &RunId) -> Option<Timestamp> {
        self.iter_lineage(id)
            .filter_map(|(_, run)| self.served_times().get(&run.workflow).copied())
            .max()
    }

    /// Returns the ids of the unfinished children of `parent` that are older than `before`, newest
    /// first.
    pub fn list_unfinished_children(
        &self,
        parent: &RunId,
        before: Option<&RunId>,
    ) -> impl Iterator<Item = &RunId> {
        let end = before.cloned().map_or(Unbounded, Excluded);
        self.indexes
            .children
            .iter_descending(parent, (Unbounded, end))
    }
}

/// Mutations.
impl Engine {
    /// Loads the row whose key is [`CHILDREN`] followed by `parts`.
    pub(super) fn restore_child_row(
        &mut self,
        parts: &[&str],
        row: Option<EncodedRow>,
    ) -> anyhow::Result<()> {
        let to_step = |run: &str, node: &str| StepId::new(&run.into(), &node.into());
        let rows = &mut self.child_rows;
        match *parts {
            [GROUP, run, node] => self.index_child_group(&to_step(run, node), decode_row(row)?),
            [PLAN, run, node] => _ = rows.plans.set(&run.into(), node.into(), decode_row(row)?),
            [RECORD, run, node, index] => {
                rows.records
                    .set(&to_step(run, node), index.parse()?, decode_row(row)?);
            }
            [DESCENDANT_COUNT, run] => {
                set_or_remove_entry(&mut rows.descendant_counts, &run.into(), decode_row(row)?);
            }
            [DERIVED_GRAPH, id] => {
                let graph = decode_row(row)?
                    .map(|StoredMessage(definition)| Arc::new(Graph::compile_derived(definition)));
                set_or_remove_entry(&mut rows.derived_graphs, &id.into(), graph);
            }
            _ => anyhow::bail!("{CHILDREN}/{parts:?} is not a row of the workflow service"),
        }
        Ok(())
    }

    pub(crate) fn put_child_group(&mut self, cx: &mut Cx, step: &StepId, new: Option<ChildGroup>) {
        self.index_child_group(step, store_row(cx, get_step_key(GROUP, step), new));
    }

    /// Applies `update_fn` to the group of `step`, which must exist, and emits a change of its
    /// counts.
    pub(crate) fn update_child_group(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        update_fn: impl FnOnce(&mut ChildGroup),
    ) {
        let group = self.get_child_group(step).cloned();
        let mut group = group.expect("the step has a child group");
        let old_counts = group.get_counts();
        update_fn(&mut group);
        let has_new_counts = group.get_counts() != old_counts;
        self.put_child_group(cx, step, Some(group));
        if has_new_counts {
            self.emit_node_change(cx, step);
        }
    }

    /// Makes the timer of each open group of `run` due.
    pub(crate) fn request_child_updates(&mut self, cx: &mut Cx, run: &RunId) {
        for step in self.list_open_child_groups(run) {
            self.update_child_group(cx, &step, |group| group.needs_update = true);
        }
    }

    pub(crate) fn list_open_child_groups(&self, run: &RunId) -> Vec<StepId> {
        let groups = self.child_rows.groups.entries(run);
        groups
            .filter(|(_, group)| group.is_open)
            .map(|(node, _)| StepId::new(run, node))
            .collect()
    }

    fn index_child_group(&mut self, step: &StepId, new: Option<Arc<ChildGroup>>) {
        let is_due = new.as_ref().is_some_and(|group| group.needs_update);
        let groups = &mut self.child_rows.groups;
        let old = groups.set(&step.run, step.node.clone(), new);
        if old.is_some_and(|group| group.needs_update) != is_due {
            let timer = Timer::Children(step.clone());
            self.indexes
                .timers
                .set_membership(Duration::ZERO, Timestamp::EPOCH, timer, is_due);
        }
    }

    pub(crate) fn put_child_plan(&mut self, cx: &mut Cx, step: &StepId, plan: ChildPlan) {
        let plan = store_row(cx, get_step_key(PLAN, step), Some(plan));
        self.child_rows
            .plans
            .set(&step.run, step.node.clone(), plan);
    }

    pub(crate) fn put_child_record(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        index: u32,
        record: Option<ChildRecord>,
    ) {
        let key = get_step_key(RECORD, step).with_part(index.to_string());
        let record = store_row(cx, key, record);
        self.child_rows.records.set(step, index, record);
    }

    /// Deletes the plan and the records of `step`, so that it next starts every child again.
    pub(crate) fn delete_child_results(&mut self, cx: &mut Cx, step: &StepId) {
        for index in self.child_rows.records.clone_keys(step) {
            self.put_child_record(cx, step, index, None);
        }
        let plans = &mut self.child_rows.plans;
        if plans.set(&step.run, step.node.clone(), None).is_some() {
            cx.delete_row(get_step_key(PLAN, step));
        }
    }

    pub(crate) fn put_descendant_count(&mut self, cx: &mut Cx, root: &RunId, count: Option<u32>) {
        if set_or_remove_entry(&mut self.child_rows.descendant_counts, root, count) != count {
            let key = Key::new(CHILDREN).with_part(DESCENDANT_COUNT);
            store_row(cx, key.with_part(root), count);
        }
    }

    pub(crate) fn put_derived_graph(
        &mut self,
        cx: &mut Cx,
        id: &DerivedGraphId,
        graph: Option<Arc<Graph>>,
    ) {
        let key = Key::new(CHILDREN).with_part(DERIVED_GRAPH).with_part(id);
        store_row(cx, key, graph.clone().map(StoredDefinition));
        set_or_remove_entry(&mut self.child_rows.derived_graphs, id, graph);
    }

    /// Deletes the rows of this module that only `run`, which has just been archived, needed.
    pub(crate) fn delete_child_rows(&mut self, cx: &mut Cx, id: &RunId, run: &Run) {
        for node in self.child_rows.plans.clone_keys(id) {
            self.delete_child_results(cx, &StepId::new(id, &node));
        }
        for node in self.child_rows.groups.clone_keys(id) {
            let step = StepId::new(id, &node);
            self.delete_child_results(cx, &step);
            self.put_child_group(cx, &step, None);
        }
        self.put_descendant_count(cx, id, None);
        if let Some(graph_id) = &run.derived_graph
            && self.indexes.derived_runs.count(graph_id) == 0
        {
            self.put_derived_graph(cx, graph_id, None);
        }
    }

    /// Indexes a releasing run in `awaiting_tree` only once it has no unfinished child, so that a
    /// parent never finishes before its children. The result does not depend on the order in which
    /// rows are loaded.
    pub(super) fn index_pending_release(&mut self, id: &RunId) {
        let run = self.runs.get(id);
        if run.is_some_and(|run| matches!(run.phase, Phase::Releasing(_))) {
            let has_children = self.indexes.children.count(id) > 0;
            set_membership(&mut self.indexes.awaiting_tree, id.clone(), !has_children);
        }
    }
}

fn get_step_key(kind: &str, step: &StepId) -> Key {
    Key::new(CHILDREN)
        .with_part(kind)
        .with_part(&step.run)
        .with_part(&step.node)
}
