//! Fixture methods for child runs.

use copse_core::Result;

use super::prelude::*;
use crate::{
    engine::{
        Editor, SaveCommand,
        state::archive::{self, StoredMessage},
    },
    graph,
    ids::RunId,
};

impl EngineFixture {
    /// Saves a workflow as `editor`, with the checks against the workflows that it calls.
    pub fn submit_as(&mut self, editor: Editor, builder: WorkflowBuilder) -> Result<v1::Workflow> {
        let command = SaveCommand {
            workflow: graph::validate_workflow(builder.0)?,
            expected_version: None,
            take_over: false,
            editor,
            bots: self.tree.bots.clone(),
        };
        self.apply_command(|engine, cx| engine.submit_workflow(cx, &command))
    }

    pub fn start_with_params(&mut self, params: &[(&str, &str)]) -> Result<v1::StartRunResponse> {
        let params = params
            .iter()
            .map(|&(name, value)| (name.into(), value.into()));
        let task = v1::Task {
            id: String::new(),
            params: params.collect(),
            ..build_task("task")
        };
        self.start_task("flow", task)
    }

    /// Returns the children of the current run, finished or not, oldest first.
    pub fn list_children(&self) -> Vec<v1::Run> {
        let engine = self.store.state();
        let rows = self
            .store
            .scan_archive(&archive::get_children_prefix(&self.run_id));
        let unfinished_ids = engine.list_unfinished_children(&self.run_id, None);
        let mut children: Vec<v1::Run> = rows
            .into_iter()
            .map(|(_, StoredMessage(run))| run)
            .chain(unfinished_ids.filter_map(|id| engine.build_run_view(id)))
            .collect();
        children.sort_by(|first, second| first.id.cmp(&second.id));
        children
    }

    /// Selects the newest child of the current run, and returns the id of its parent.
    pub fn select_child(&mut self) -> RunId {
        let child = self.list_children().pop().expect("the run has a child");
        std::mem::replace(&mut self.run_id, RunId::new(child.id))
    }

    /// Polls every ready step, and returns them.
    pub fn poll_steps(&mut self) -> Vec<v1::Step> {
        self.send_poll(build_poll(HOST)).unwrap().steps
    }

    pub fn reply_to_step(&mut self, step: &v1::Step, reply: v1::StepReply) {
        assert_eq!(
            self.report_step(step, Kind::Reply(reply)),
            ReportStatus::Recorded
        );
    }

    /// Asserts that no run is unfinished, and that no row about child runs is left.
    pub fn assert_no_runs_remain(&self) {
        let engine = self.store.state();
        assert_eq!(engine.runs().len(), 0);
        assert_eq!(*engine.child_rows(), Default::default());
    }
}
