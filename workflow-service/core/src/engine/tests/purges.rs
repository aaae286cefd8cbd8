//! The removal of a deleted workflow's runs.

use copse_core::state::Key;
use prost::Message;

use super::prelude::*;
use crate::{
    engine::{ClearMode, DeletedIds},
    ids::WorkflowId,
};

impl EngineFixture {
    /// Completes every ready purge, as the service does.
    pub fn run_purges(&mut self) {
        let purges: Vec<_> = self.store.state().iter_ready_purges().cloned().collect();
        for purge in purges {
            let index_rows = self
                .store
                .scan_archive::<WorkflowId>(&purge.get_derived_runs_prefix());
            let index_keys: Vec<Key> = index_rows.into_iter().map(|(key, _)| key).collect();
            let history_rows = self.store.scan_archive(&purge.get_history_prefix());
            self.apply_infallible_command(|engine, cx| {
                engine.purge_derived_runs(cx, &purge, &index_keys);
                engine.purge_runs(cx, &purge, &history_rows);
                engine.finish_purge(cx, &purge);
            });
        }
    }
}

/// Returns the archive keys of runs and of workflow definitions.
fn list_content_keys(fixture: &EngineFixture) -> Vec<String> {
    let kinds = ["run/", "history", "derived", "workflow/", "versions/"];
    let keys = fixture.store.list_archive_keys().into_iter();
    keys.map(Key::to_string)
        .filter(|key| kinds.iter().any(|kind| key.starts_with(kind)))
        .collect()
}

#[test]
fn a_purge_removes_runs_with_their_items_and_keeps_only_the_status_of_a_stopped_run() {
    let workflow = WorkflowBuilder::new("each")
        .with_param("list", Some("p\nq"))
        .with_for_each("each", 2);
    let mut fixture = EngineFixture::with_started_run(workflow.clone());
    fixture.run_to_completion();
    assert_eq!(fixture.get_status(), RunStatus::Done);
    fixture
        .save_workflow(workflow.with_max_concurrent(3))
        .unwrap();
    let stopped_run = fixture.start_run("confidential");
    let steps = fixture.poll_steps();
    fixture.reply_to_step(&steps[0], build_reply("confidential"));

    fixture.stop_tree();
    fixture.clear_lane("flow", ClearMode::Delete);
    assert_eq!(fixture.store.state().iter_ready_purges().count(), 0);
    fixture.start_tree();
    fixture.run_purges();
    assert_eq!(list_content_keys(&fixture), [format!("run/{stopped_run}/")]);
    assert_eq!(fixture.get_failure_code(), FailureCode::Deleted);
    assert!(!format!("{:?}", fixture.get_run()).contains("confidential"));
    assert_eq!(fixture.store.state().iter_purges().count(), 0);
}

#[test]
fn a_purge_removes_delegated_tasks_and_spares_a_new_workflow_with_the_same_id() {
    let workflow = WorkflowBuilder::new("a").with_assignee("a", "lead");
    let mut fixture = EngineFixture::with_workflow(workflow);
    fixture.register_bots("lead/dev");
    let stopped_run = fixture.start_run("task");
    let turn = fixture.take_turn("lead");
    fixture.delegate_in_step(&turn, "dev", "code").unwrap();
    fixture.take_turn("dev");

    fixture.clear_lane("flow", ClearMode::Delete);
    fixture.save_workflow(WorkflowBuilder::new("b")).unwrap();
    let new_run = fixture.start_run("new");
    fixture.complete_steps("b");
    fixture.run_purges();
    assert_eq!(fixture.list_attempts().len(), 1);
    assert_eq!(fixture.list_history().len(), 1);
    let mut keys = list_content_keys(&fixture);
    keys.retain(|key| !key.contains(new_run.as_str()) && !key.starts_with("versions/"));
    assert_eq!(keys, [format!("run/{stopped_run}/")]);
}

#[test]
fn deleted_ids_redact_only_their_own_events_and_responses() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let response = fixture
        .start_task("flow", build_task("confidential"))
        .unwrap();
    fixture.complete_steps("a");
    let other_response = fixture
        .start_task("weekly", build_task("flow chart"))
        .unwrap();
    let long_id = "é".repeat(100);
    let mut deleted_ids = DeletedIds::default();
    deleted_ids.add_workflow("flow");
    deleted_ids.add_workflow(&long_id);

    assert!(deleted_ids.is_in_response(&response.encode_to_vec()));
    assert!(deleted_ids.is_in_response(&long_id.encode_to_vec()));
    assert!(!deleted_ids.is_in_response(&other_response.encode_to_vec()));
    let prune_response = v1::ApplyWorkflowsResponse {
        deleted: vec!["flow".into()],
        ..Default::default()
    };
    assert!(!deleted_ids.is_in_response(&prune_response.encode_to_vec()));

    let events = fixture.store.take_events().into_iter();
    let events: Vec<_> = events
        .filter_map(|event| deleted_ids.redact_event(event))
        .collect();
    let text = format!("{events:?}");
    assert!(
        text.contains("flow chart") && text.contains("status: Done"),
        "{text}"
    );
    assert!(!text.contains("confidential"), "{text}");
}
