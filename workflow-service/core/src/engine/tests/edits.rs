//! Saves, and their effect on runs in progress.

use super::prelude::*;
use crate::graph::validate_workflow;

#[test]
fn a_version_increases_only_on_a_change_and_a_stale_save_is_rejected() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    assert_eq!(
        fixture
            .save_workflow(WorkflowBuilder::new("a"))
            .unwrap()
            .version,
        1
    );
    let edited_workflow = validate_workflow(WorkflowBuilder::new("a>b").0).unwrap();
    let mut save_with_version = |expected_version| {
        fixture.apply_command(|engine, cx| {
            engine.save_workflow(cx, &edited_workflow, Some(expected_version))
        })
    };
    assert_eq!(
        save_with_version(0).unwrap_err().reason,
        ErrorReason::VersionConflict
    );
    assert_eq!(save_with_version(1).unwrap().version, 2);
    assert_eq!(
        save_with_version(1).unwrap_err().reason,
        ErrorReason::VersionConflict
    );
}

#[test]
fn a_workflow_without_an_id_gets_one() {
    let mut fixture = EngineFixture::new();
    let ids = ["First", "Second"].map(|name| {
        let builder = WorkflowBuilder::new("a").modify_workflow(|workflow| {
            (workflow.id, workflow.name) = (String::new(), name.into())
        });
        fixture.save_workflow(builder).unwrap().id
    });
    assert!(!ids[0].is_empty() && ids[0] != ids[1], "{ids:?}");
}

#[test]
fn a_name_identifies_one_workflow() {
    let duplicate_workflow =
        WorkflowBuilder::new("a").modify_workflow(|workflow| workflow.name = "DELIVERY".into());
    let error = EngineFixture::new()
        .save_workflow(duplicate_workflow)
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::NameTaken);
}

#[test]
fn moving_a_node_affects_no_step_and_keeps_the_queue_order() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b, a>c"));
    fixture.complete_steps("a");
    fixture.start_task("weekly", build_task("later")).unwrap();
    let position = Some(v1::NodePosition { x: 3.0, y: 4.0 });
    fixture.stop_tree();
    let moved_workflow =
        WorkflowBuilder::new("a>b, a>c").modify_node("b", |b| b.position = position);
    assert_eq!(
        fixture.save_workflow(moved_workflow).unwrap().nodes[1].position,
        position
    );
    assert_eq!(fixture.take_steps(), "b c researcher");
}

#[test]
fn a_new_node_is_leased_before_it_runs() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>c"));
    fixture.take_steps();
    fixture.stop_tree();
    fixture
        .save_workflow(WorkflowBuilder::new("a>b>c"))
        .unwrap();
    fixture.complete_steps("a");
    assert_eq!(fixture.take_steps(), "");
    fixture.start_tree();
    assert_eq!(fixture.tree.leases[&fixture.run_id].bots.len(), 3);
    assert_eq!(fixture.run_to_completion(), "b c");
}

#[test]
fn new_edges_block_a_ready_node_but_not_a_running_one() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a, b"));
    let mut dispatched_fixture = fixture.clone();
    fixture.save_workflow(WorkflowBuilder::new("a>b")).unwrap();
    assert_eq!(fixture.format_nodes(), "a:ready b:queued");
    dispatched_fixture.take_steps();
    dispatched_fixture
        .save_workflow(WorkflowBuilder::new("a>b"))
        .unwrap();
    assert_eq!(dispatched_fixture.format_nodes(), "a:running b:running");
}

#[test]
fn removing_a_running_node_fails_the_run_and_drains_the_queue() {
    let mut fixture =
        EngineFixture::with_workflow(WorkflowBuilder::new("a>b").with_max_concurrent(1));
    let [first_run, _] = ["1", "2"].map(|task| fixture.start_run(task));
    fixture.take_steps();
    fixture
        .save_workflow(WorkflowBuilder::new("b").with_max_concurrent(1))
        .unwrap();
    assert_eq!(fixture.run_to_completion(), "b");
    assert_eq!(
        fixture.select_run(&first_run).get_failure_code(),
        FailureCode::NodeRemoved
    );
    assert!(fixture.tree.released_run_ids.contains(&first_run));
    assert_eq!(fixture.format_nodes(), "a:failed b:queued");
}

#[test]
fn removing_the_last_waiting_node_ends_the_run_and_later_saves_do_not_change_it() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    fixture.complete_steps("a");
    fixture.save_workflow(WorkflowBuilder::new("a")).unwrap();
    fixture.save_workflow(WorkflowBuilder::new("x>y")).unwrap();
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(
        (fixture.get_run().workflow_version, fixture.format_nodes()),
        (2, "a:done".into())
    );
}

#[test]
fn a_changed_condition_is_reevaluated_unless_a_later_step_has_started() {
    let build_workflow =
        |expected_value| WorkflowBuilder::new("a>j, b>j").with_when("a>b", expected_value);
    let mut fixture = EngineFixture::with_started_run(build_workflow("go"));
    fixture.reply_with_text("a", "OUTPUT verdict: run");
    let mut started_join_fixture = fixture.clone();
    fixture.save_workflow(build_workflow("run")).unwrap();
    assert_eq!(fixture.run_to_completion(), "b j");
    started_join_fixture.take_steps();
    started_join_fixture
        .save_workflow(build_workflow("run"))
        .unwrap();
    assert_eq!(
        started_join_fixture.format_nodes(),
        "a:done j:running b:skipped"
    );
}

#[test]
fn a_new_condition_on_a_finished_step_without_the_verdict_fails_the_run() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    fixture.complete_steps("a");
    let edited_workflow = WorkflowBuilder::new("a")
        .with_when("a>c", "no")
        .with_otherwise("a>b");
    fixture.save_workflow(edited_workflow).unwrap();
    assert_eq!(fixture.get_failure_code(), FailureCode::MissingVerdict);
}

#[test]
fn a_loop_added_in_mid_run_is_followed() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    fixture.complete_steps("a");
    fixture
        .save_workflow(WorkflowBuilder::new("a>b").with_loop("b>a", 2))
        .unwrap();
    assert_eq!(fixture.run_to_completion(), "b a b");
}
