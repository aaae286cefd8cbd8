//! Resetting, deleting and updating a workflow.

use super::prelude::*;
use crate::{
    engine::{ClearMode, MAX_ENDED_RUNS_PER_COMMIT, Task},
    graph::{self, templates},
};

#[test]
fn a_reset_ends_every_run_and_records_each() {
    let mut fixture =
        EngineFixture::with_workflow(WorkflowBuilder::new("a>b").with_max_concurrent(1));
    let [first_run, ..] = ["1", "2", "3"].map(|task| fixture.start_run(task));
    fixture.take_steps();
    let ended_runs = fixture.clear_lane("flow", ClearMode::Reset);
    assert_eq!(
        (ended_runs.stopped_run_ids, ended_runs.dequeued),
        (vec![first_run.to_string()], 2)
    );
    assert_eq!(
        fixture.select_run(&first_run).format_nodes(),
        "a:failed b:queued"
    );

    let get_code = |run: &v1::Run| run.failure.as_ref().unwrap().code();
    assert_eq!(
        fixture
            .list_history()
            .iter()
            .map(get_code)
            .collect::<Vec<_>>(),
        [FailureCode::Reset; 3]
    );
    assert_eq!(
        fixture.tree.released_run_ids.iter().collect::<Vec<_>>(),
        [&first_run],
        "only the first run started"
    );
    assert_eq!(fixture.take_steps(), "");
    assert_eq!(fixture.withdrawals[0].reason, "the workflow was reset");
    fixture.start_run("1");
    assert_eq!(fixture.run_to_completion(), "a b");
}

#[test]
fn a_reset_without_the_tree_freezes_every_run() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let runs = ["1", "2"].map(|task| fixture.start_run(task));
    fixture.stop_tree();
    fixture.clear_lane("flow", ClearMode::Reset);
    fixture.advance_time(DAY);
    for run in &runs {
        let run = fixture.select_run(run).get_run();
        assert!(run.paused && run.release_pending);
    }
    assert_eq!(fixture.take_steps(), "");
    fixture.start_tree();
    assert_eq!(
        runs.map(|run| fixture.select_run(&run).get_failure_code()),
        [FailureCode::Reset; 2]
    );
}

#[test]
fn a_long_queue_is_cleared_in_batches_before_any_slot_is_freed() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_max_concurrent(1));
    fixture.apply_infallible_command(|engine, cx| {
        for number in 0..=MAX_ENDED_RUNS_PER_COMMIT {
            let task = Task::parse(Some(&build_task(&number.to_string()))).unwrap();
            engine.start_run(cx, "flow", &task, "").unwrap();
        }
    });
    let mut clear_batch = || {
        let ended_runs = fixture.clear_lane("flow", ClearMode::Delete);
        (
            ended_runs.dequeued as usize,
            ended_runs.stopped_run_ids.len(),
        )
    };
    assert_eq!(
        [clear_batch(), clear_batch()],
        [(MAX_ENDED_RUNS_PER_COMMIT, 0), (1, 1)]
    );
    assert_eq!(fixture.tree.released_run_ids.len(), 1);
}

#[test]
fn a_delete_releases_the_bots_even_if_the_tree_responds_later() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.complete_steps("a");
    let run_id = fixture.start_run("again");
    let step = fixture.take_step("a");
    fixture.stop_tree();
    fixture.clear_lane("flow", ClearMode::Delete);
    fixture.restart_service(SECOND);
    assert_eq!(fixture.store.state().list_leases(None, None).count(), 1);
    assert_eq!(
        fixture.report_step(&step, Kind::Reply(build_reply("ok"))),
        ReportStatus::Withdrawn
    );

    fixture.start_tree();
    assert_eq!(fixture.get_failure_code(), FailureCode::Deleted);
    assert!(fixture.tree.released_run_ids.contains(&run_id));
    fixture.run_purges();
    assert_eq!(count_history_rows(&fixture), 0);
    fixture.advance_time(31 * DAY);
    assert_eq!(fixture.store.iter_resident_keys().count(), 0);
}

#[test]
fn a_graph_counts_toward_the_quota_until_it_is_replaced_or_deleted() {
    let get_bytes = |fixture: &EngineFixture| {
        copse_core::state::StateMachine::get_derived_bytes(fixture.store.state())
    };
    let mut fixture = EngineFixture::new();
    let initial_bytes = get_bytes(&fixture);
    fixture
        .save_workflow(WorkflowBuilder::new("a, b, c"))
        .unwrap();
    assert_eq!(get_bytes(&fixture), initial_bytes + 3 * 768);
    fixture.save_workflow(WorkflowBuilder::new("a")).unwrap();
    fixture.restart_service(SECOND);
    assert_eq!(get_bytes(&fixture), initial_bytes + 768);
    fixture.clear_lane("flow", ClearMode::Delete);
    assert_eq!(get_bytes(&fixture), initial_bytes);
}

fn count_history_rows(fixture: &EngineFixture) -> usize {
    let keys = fixture.store.list_archive_keys().into_iter();
    keys.filter(|key| key.as_str().starts_with("history"))
        .count()
}

#[test]
fn a_workflow_that_reuses_a_deleted_id_inherits_no_history() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    for _ in 0..3 {
        let finished_run = fixture.start_run("finished");
        fixture.complete_steps("a");
        fixture.start_run("unreleased");
        let dequeued_run = fixture.start_run("dequeued");
        fixture.stop_run();
        let ids: Vec<_> = fixture
            .list_history()
            .into_iter()
            .map(|run| run.id)
            .collect();
        assert_eq!(ids, [finished_run.as_str(), dequeued_run.as_str()]);

        fixture.stop_tree();
        fixture.clear_lane("flow", ClearMode::Delete);
        fixture.save_workflow(WorkflowBuilder::new("a")).unwrap();
        fixture.start_tree();
        assert_eq!(
            (fixture.list_history(), fixture.get_lane().last),
            (Vec::new(), None)
        );
        assert!(
            count_history_rows(&fixture) >= 2,
            "the deletion is deferred"
        );
    }
    fixture.start_run("kept");
    fixture.complete_steps("a");
    fixture.restart_service(SECOND);
    fixture.run_purges();
    assert_eq!(
        (fixture.list_history().len(), count_history_rows(&fixture)),
        (1, 1)
    );
}

#[test]
fn a_workflow_that_reuses_a_deleted_id_repeats_no_version() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.clear_lane("flow", ClearMode::Delete);
    assert_eq!(
        fixture
            .save_workflow(WorkflowBuilder::new("b"))
            .unwrap()
            .version,
        2
    );
    assert_eq!(fixture.get_lane().last, None);
}

#[test]
fn a_deleted_built_in_workflow_stays_deleted_until_it_is_saved_again() {
    let mut fixture = EngineFixture::new();
    let template = templates::get_graphs()
        .iter()
        .find(|graph| graph.id.as_str() == "weekly");
    for _ in 0..2 {
        fixture.clear_lane("weekly", ClearMode::Delete);
        fixture.restart_service(40 * DAY);
        let error = fixture.start_task("weekly", build_task("t")).unwrap_err();
        assert_eq!(error.reason, ErrorReason::WorkflowNotFound);
        fixture
            .save_workflow(WorkflowBuilder(template.unwrap().definition.clone()))
            .unwrap();
        fixture.restart_service(SECOND);
        fixture.start_task("weekly", build_task("t")).unwrap();
    }
}

#[test]
fn an_update_changes_only_what_it_names_and_clear_restores_defaults() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.take_steps();
    let update_result = fixture.update_workflow(|request| {
        request.name = Some(" Nightly ".into());
        request.description = Some("Every night".into());
        request.step_timeout_minutes = Some(5);
    });
    assert_eq!(update_result.unwrap().name, "Nightly");
    assert!(fixture.store.state().get_workflow("nightly").is_ok());
    assert_eq!(fixture.format_nodes(), "a:running");

    let fields_to_clear = ["name", "stepTimeoutMinutes"].map(String::from);
    let cleared_workflow = fixture
        .update_workflow(|request| request.clear = fields_to_clear.into())
        .unwrap();
    assert_eq!(
        (
            cleared_workflow.name.as_str(),
            cleared_workflow.step_timeout_minutes()
        ),
        ("flow", 45)
    );
    assert_eq!(cleared_workflow.description, "Every night");
    assert!(fixture.store.state().get_workflow("nightly").is_err());
}

#[test]
fn a_new_timeout_applies_from_the_next_attempt() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    fixture.take_steps();
    fixture
        .update_workflow(|request| request.step_timeout_minutes = Some(1))
        .unwrap();
    fixture.advance_time(44 * MINUTE);
    fixture.complete_steps("a");
    fixture.take_steps();
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
}

#[test]
fn an_invalid_update_names_its_field_and_changes_nothing() {
    type Change = fn(&mut v1::UpdateWorkflowRequest);
    let cases: [(Change, &str); 8] = [
        (
            |request| request.max_concurrent = Some(0),
            "max_concurrent: is 0",
        ),
        (
            |request| request.max_concurrent = Some(9),
            "max_concurrent: is 9",
        ),
        (
            |request| request.step_timeout_minutes = Some(0),
            "step_timeout_minutes: is 0",
        ),
        (
            |request| request.step_timeout_minutes = Some(121),
            "step_timeout_minutes: is 121",
        ),
        (
            |request| request.name = Some(" ".into()),
            "name: must not be empty",
        ),
        (
            |request| request.name = Some("weekly".into()),
            "\"weekly\" already names",
        ),
        (
            |request| request.clear = vec!["nodes".into()],
            "clear: cannot clear \"nodes\"",
        ),
        (
            |request| request.expected_version = Some(7),
            "flow is at version 1",
        ),
    ];
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    for (modify_fn, expected_prefix) in cases {
        let message = fixture.update_workflow(modify_fn).unwrap_err().message;
        assert!(message.starts_with(expected_prefix), "{message}");
    }
    assert_eq!(fixture.store.revision(), 1);
}

#[test]
fn the_ceiling_can_be_raised_and_is_never_below_a_workflow() {
    let set_ceiling = |fixture: &mut EngineFixture, ceiling| {
        let request = v1::UpdateWorkflowSettingsRequest {
            max_concurrent_ceiling: ceiling,
            clear: vec!["max_concurrent_ceiling".into()],
            ..Default::default()
        };
        let settings = fixture.apply_command(|engine, cx| engine.update_settings(cx, &request));
        settings
            .map(|settings| settings.max_concurrent_ceiling)
            .map_err(|error| error.reason)
    };
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    assert_eq!(
        set_ceiling(&mut fixture, Some(1025)),
        Err(ErrorReason::InvalidRequest)
    );
    assert_eq!(set_ceiling(&mut fixture, Some(10)), Ok(10));
    (0..11).for_each(|task| _ = fixture.start_run(&task.to_string()));
    fixture
        .update_workflow(|request| request.max_concurrent = Some(10))
        .unwrap();
    assert_eq!(
        (
            fixture.get_lane().running_count,
            fixture.get_lane().queued_count
        ),
        (10, 1)
    );
    assert_eq!(
        set_ceiling(&mut fixture, None),
        Err(ErrorReason::LimitAlreadyExceeded)
    );

    fixture
        .update_workflow(|request| request.max_concurrent = Some(8))
        .unwrap();
    assert_eq!(set_ceiling(&mut fixture, None), Ok(8));
    let validated_workflow =
        graph::validate_with_ceiling(WorkflowBuilder::new("a").with_max_concurrent(10).0, 10)
            .unwrap();
    let save_result =
        fixture.apply_command(|engine, cx| engine.save_workflow(cx, &validated_workflow, None));
    assert_eq!(
        save_result.unwrap_err().reason,
        ErrorReason::InvalidWorkflow
    );
}

#[test]
fn a_reset_ends_runs_that_wait_for_an_approval() {
    let mut fixture = EngineFixture::with_workflow(
        WorkflowBuilder::new("gate>a")
            .with_approval("gate")
            .with_max_concurrent(1),
    );
    let runs = ["1", "2"].map(|task| fixture.start_run(task));
    assert_eq!(fixture.get_lane().running_count, 2);
    assert_eq!(
        fixture
            .clear_lane("flow", ClearMode::Delete)
            .stopped_run_ids
            .len(),
        2
    );
    assert_eq!(
        runs.map(|run| fixture.select_run(&run).get_failure_code()),
        [FailureCode::Deleted; 2]
    );
}
