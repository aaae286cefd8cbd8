//! Builds and emits the events of `WatchRuns`.

use copse_core::usage::Usage;
use copse_proto::v1::{self, RunStatus, run_change::Change};

use super::{
    records::{ChildGroup, Phase},
    view,
};
use crate::{
    engine::{Cx, Engine},
    ids::{RunId, StepId, WorkflowId},
};

impl Engine {
    /// Returns an unfinished run without its long texts. A queued run's nodes are omitted too,
    /// because they have no state yet and a queue can be long.
    pub fn build_run_summary(&self, id: &RunId) -> v1::Run {
        let run = &self.runs[id];
        view::summarize_run(match run.phase {
            Phase::Queued { .. } => view::build_run(id, run, RunStatus::Queued, v1::Run::default()),
            _ => self.build_run_view(id).expect("the run is unfinished"),
        })
    }

    /// Returns the snapshot event of the first unfinished run after `id`, in `workflow` if that is
    /// set.
    pub fn get_snapshot_event_after(
        &self,
        id: &RunId,
        workflow: Option<&WorkflowId>,
    ) -> Option<v1::RunChange> {
        let mut later_runs = self
            .runs
            .range(id.clone()..)
            .skip_while(|(run_id, _)| *run_id == id);
        let (id, _) = later_runs.find(|(_, run)| workflow.is_none_or(|id| run.workflow == *id))?;
        Some(build_run_change(self.build_run_summary(id)))
    }

    pub(crate) fn emit_run_change(&self, cx: &mut Cx, id: &RunId) {
        cx.emit_event(build_run_change(self.build_run_summary(id)));
    }

    pub(crate) fn emit_usage_change(&self, cx: &mut Cx, id: &RunId, usage: Usage) {
        cx.emit_event(v1::RunChange {
            workflow_id: self.runs[id].workflow.as_str().into(),
            run_id: id.as_str().into(),
            change: Some(Change::Usage(usage.into())),
        });
    }

    pub(super) fn emit_node_change(&self, cx: &mut Cx, step: &StepId) {
        let mut node = self.build_node_view(
            &step.run,
            &step.node,
            self.get_node_run(&step.run, &step.node),
        );
        node.children = self.get_child_group(step).map(ChildGroup::get_counts);
        view::clear_node_texts(&mut node);
        cx.emit_event(v1::RunChange {
            workflow_id: self.runs[&step.run].workflow.as_str().into(),
            run_id: step.run.as_str().into(),
            change: Some(Change::Node(node)),
        });
    }
}

pub fn build_run_change(summary: v1::Run) -> v1::RunChange {
    v1::RunChange {
        workflow_id: summary.workflow_id.clone(),
        run_id: summary.id.clone(),
        change: Some(Change::Run(summary)),
    }
}

pub fn build_workflow_change(workflow: &WorkflowId, change: Change) -> v1::RunChange {
    v1::RunChange {
        workflow_id: workflow.as_str().into(),
        run_id: String::new(),
        change: Some(change),
    }
}
