//! Fixture methods that control runs and inspect their state.

use copse_core::Result;

use super::prelude::*;
use crate::{
    engine::{
        Answer, ClearMode, RunLog, RunLogFormatter,
        state::archive::{self, StoredMessage},
    },
    graph::Graph,
};

impl EngineFixture {
    pub fn pause_run(&mut self) -> Result<()> {
        let run_id = self.run_id.clone();
        self.apply_command(|engine, cx| engine.pause_run(cx, &run_id))
    }

    pub fn resume_run(&mut self) -> Result<()> {
        let run_id = self.run_id.clone();
        self.apply_command(|engine, cx| engine.resume_run(cx, &run_id))
    }

    /// Retries the current run, and selects the run in the response as the current run.
    pub fn retry_run(&mut self) -> Result<v1::RetryRunResponse> {
        let failed_run = self.run_id.clone();
        let response = self.apply_command(|engine, cx| {
            engine.retry_run(cx, &failed_run, None, Default::default())
        })?;
        self.run_id = response.run.as_ref().unwrap().id.as_str().into();
        Ok(response)
    }

    /// Builds an answer to the pending approval at `node`. With an empty `output`, `value` is the
    /// comment.
    pub fn build_answer(&self, node: &str, output: &str, value: &str) -> v1::AnswerStepRequest {
        let mut request = v1::AnswerStepRequest {
            run: self.run_id.to_string(),
            node: node.into(),
            attempt: self.get_node(node).attempts,
            ..v1::AnswerStepRequest::default()
        };
        match output {
            "" => request.text = value.into(),
            name => request.outputs = [(name.into(), value.into())].into(),
        }
        request
    }

    pub fn send_answer(&mut self, request: v1::AnswerStepRequest) -> Result<()> {
        let answer = Answer::parse(request, None)?;
        self.apply_command(|engine, cx| engine.answer_step(cx, &answer))
    }

    pub fn answer_approval(&mut self, node: &str, output: &str, value: &str) -> Result<()> {
        self.send_answer(self.build_answer(node, output, value))
    }

    pub fn clear_lane(&mut self, workflow: &str, mode: ClearMode) -> v1::EndedRuns {
        let clear_result = self.apply_command(|engine, cx| engine.clear_lane(cx, workflow, mode));
        clear_result.unwrap()
    }

    pub fn update_workflow(
        &mut self,
        modify_fn: impl FnOnce(&mut v1::UpdateWorkflowRequest),
    ) -> Result<v1::Workflow> {
        let mut update_request = v1::UpdateWorkflowRequest {
            workflow: "flow".into(),
            ..Default::default()
        };
        modify_fn(&mut update_request);
        self.apply_command(|engine, cx| engine.update_workflow(cx, &update_request))
    }

    /// Polls every step that `host` is eligible for, and returns their node ids.
    pub fn take_steps_as(&mut self, host: &str) -> String {
        format_node_ids(&self.send_poll(build_poll(host)).unwrap().steps)
    }

    /// Offers the oldest step to `host`, which does not accept it yet.
    pub fn offer_step_to(&mut self, host: &str) -> v1::Step {
        let request = v1::PollRequest {
            confirm: true,
            max_steps: 1,
            ..build_poll(host)
        };
        self.send_poll(request).unwrap().steps.pop().unwrap()
    }

    pub fn get_lane(&self) -> v1::Lane {
        let engine = self.store.state();
        engine.build_lane_view(engine.get_workflow("flow").unwrap(), self.store.now())
    }

    /// Returns the workflow's finished runs, oldest first.
    pub fn list_history(&self) -> Vec<v1::Run> {
        let Ok(graph) = self.store.state().get_workflow("flow") else {
            return Vec::new();
        };
        let rows = self
            .store
            .scan_archive(&self.store.state().get_history_prefix(&graph.id));
        rows.into_iter()
            .map(|(_, StoredMessage(run))| run)
            .collect()
    }

    pub fn list_events(&self) -> Vec<v1::RunEvent> {
        let (engine, run) = (self.store.state(), self.get_run());
        let load_archived_log = || {
            self.store
                .get_archived::<RunLog>(&archive::get_log_key(&self.run_id))
        };
        let graph: &Graph = engine.get_workflow(&run.workflow_id).unwrap();
        let formatter = RunLogFormatter {
            run: &run,
            graph,
            log: &engine
                .collect_log(&self.run_id)
                .or_else(load_archived_log)
                .unwrap(),
        };
        let format_event = |event_number| {
            let attempt = formatter
                .get_attempt_key(event_number)
                .map(|key| self.store.get_archived(&key).unwrap());
            formatter.format_event(
                event_number,
                attempt.map(|StoredMessage(attempt)| attempt).as_ref(),
            )
        };
        (1..=formatter.count_events()).map(format_event).collect()
    }

    /// Returns the text of each event after the run started.
    pub fn list_event_texts(&self) -> Vec<String> {
        self.list_events()
            .into_iter()
            .skip(2)
            .map(|event| event.text)
            .collect()
    }
}
