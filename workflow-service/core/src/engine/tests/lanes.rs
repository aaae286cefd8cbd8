//! Concurrency slots and the run queue.

use super::prelude::*;

#[test]
fn runs_over_max_concurrent_are_queued_and_start_oldest_first() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let runs = ["1", "2", "3", "4"].map(|task| fixture.start_run(task));
    let get_statuses = |fixture: &mut EngineFixture| {
        runs.each_ref()
            .map(|run| fixture.select_run(run).get_status())
    };
    use RunStatus::{Done, Queued, Running};
    assert_eq!(
        get_statuses(&mut fixture),
        [Running, Running, Queued, Queued]
    );
    fixture.select_run(&runs[1]).complete_steps("a");
    assert_eq!(get_statuses(&mut fixture), [Running, Done, Running, Queued]);
}

#[test]
fn however_a_run_ends_the_next_starts_even_across_a_restart() {
    let end_actions: [fn(&mut EngineFixture); 6] = [
        |fixture| fixture.complete_steps("a"),
        |fixture| fixture.fail_step("a"),
        |fixture| fixture.stop_run(),
        |fixture| fixture.disconnect_host(HOST),
        |fixture| fixture.advance_time(45 * MINUTE),
        |fixture| _ = fixture.save_workflow(WorkflowBuilder::new("b").with_max_concurrent(1)),
    ];
    for end_run in end_actions {
        let mut fixture =
            EngineFixture::with_workflow(WorkflowBuilder::new("a").with_max_concurrent(1));
        let [first_run, second_run, third_run] =
            ["1", "2", "3"].map(|task| fixture.start_run(task));
        fixture.take_steps();
        fixture.stop_tree();
        end_run(fixture.select_run(&first_run));
        fixture.restart_service(SECOND);
        assert_eq!(
            fixture.select_run(&second_run).get_status(),
            RunStatus::Queued
        );
        fixture.start_tree();
        assert_eq!(
            fixture.select_run(&second_run).get_status(),
            RunStatus::Running
        );
        assert_eq!(
            fixture.select_run(&third_run).get_status(),
            RunStatus::Queued
        );
        fixture.run_to_completion();
        let order: Vec<_> = fixture
            .steps
            .iter()
            .map(|step| step.run_id.as_str())
            .collect();
        assert_eq!(
            order,
            [&first_run, &second_run, &third_run].map(|run| run.as_str())
        );
    }
}

#[test]
fn a_task_has_one_unfinished_run() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let first_run = fixture.run_id.clone();
    assert!(
        fixture
            .start_task("flow", build_task("task"))
            .unwrap()
            .already
    );
    assert_eq!(fixture.run_id, first_run);
    fixture.complete_steps("a");
    assert_ne!(fixture.start_run("task"), first_run);
}

#[test]
fn raising_max_concurrent_starts_queued_runs_and_lowering_it_stops_none() {
    let mut fixture =
        EngineFixture::with_workflow(WorkflowBuilder::new("a").with_max_concurrent(1));
    let [first_run, second_run, third_run] = ["1", "2", "3"].map(|task| fixture.start_run(task));
    fixture
        .save_workflow(WorkflowBuilder::new("a").with_max_concurrent(2))
        .unwrap();
    fixture
        .save_workflow(WorkflowBuilder::new("a").with_max_concurrent(1))
        .unwrap();
    fixture.select_run(&first_run).complete_steps("a");
    assert_eq!(
        fixture.select_run(&third_run).get_status(),
        RunStatus::Queued
    );
    fixture.select_run(&second_run).complete_steps("a");
    assert_eq!(
        fixture.select_run(&third_run).get_status(),
        RunStatus::Running
    );
}

#[test]
fn a_long_brief_is_archived_while_queued_and_restored_intact() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a")
            .with_required_input("a", "brief")
            .with_max_concurrent(1),
    );
    let brief = "周报 ".repeat(1000);
    let task = v1::Task {
        brief: brief.clone(),
        ..build_task("long")
    };
    let start_response = fixture.start_task("flow", task).unwrap();
    assert_eq!(start_response.run.unwrap().task.unwrap().brief, brief);
    assert!(fixture.store.state().has_archived_brief(&fixture.run_id));
    fixture.run_to_completion();
    assert_eq!(fixture.take_step("a").inputs["brief"], brief);
}

#[test]
fn stopping_a_queued_run_needs_no_tree() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_max_concurrent(1));
    fixture.start_run("second");
    fixture.stop_tree();
    fixture.stop_run();
    assert_eq!(fixture.get_failure_code(), FailureCode::Stopped);
}

#[test]
fn a_start_is_rejected_without_a_task_or_a_workflow() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let mut get_error_reason =
        |workflow, task| fixture.start_task(workflow, task).unwrap_err().reason;
    assert_eq!(
        get_error_reason("flow", build_task("")),
        ErrorReason::InvalidRequest
    );
    assert_eq!(
        get_error_reason("nope", build_task("t")),
        ErrorReason::WorkflowNotFound
    );
}

#[test]
fn each_workflow_has_a_separate_lane() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_max_concurrent(1));
    fixture
        .save_workflow(
            WorkflowBuilder::new("b")
                .with_id("other")
                .with_max_concurrent(1),
        )
        .unwrap();
    fixture.start_task("other", build_task("task")).unwrap();
    assert_eq!(fixture.take_steps(), "a b");
}
