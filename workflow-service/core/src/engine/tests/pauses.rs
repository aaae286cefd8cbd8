//! Pausing and resuming.

use super::prelude::*;

#[test]
fn a_pause_clears_the_deadline_and_a_resume_resets_it() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.take_steps();
    fixture.advance_time(44 * MINUTE);
    fixture.pause_run().unwrap();
    assert_eq!(fixture.store.get_next_deadline(), None);
    assert_eq!(fixture.get_node("a").deadline, None);
    fixture.advance_time(90 * MINUTE);
    fixture.restart_service(SECOND);
    assert!(fixture.get_run().paused);

    fixture.resume_run().unwrap();
    fixture.advance_time(45 * MINUTE - SECOND);
    assert_eq!(fixture.format_nodes(), "a:running");
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
}

#[test]
fn replies_are_kept_and_nothing_new_is_offered() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a>z, a>b")
            .with_output("a", "x")
            .with_required_input("b", "x"),
    );
    fixture.take_steps();
    fixture.pause_run().unwrap();
    fixture.reply_with_text("a", "kept");
    assert_eq!(fixture.take_steps(), "");
    assert_eq!(fixture.store.get_next_deadline(), None);
    fixture.advance_time(DAY);

    fixture.resume_run().unwrap();
    fixture.advance_time(44 * MINUTE);
    assert_eq!(fixture.take_steps(), "z b", "still in edge order");
    assert_eq!(fixture.take_step("b").inputs["x"], "kept");
}

#[test]
fn a_paused_run_keeps_its_slot_and_blocks_no_other_run() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let [first_run, second_run, third_run] = ["1", "2", "3"].map(|task| fixture.start_run(task));
    fixture.select_run(&first_run).pause_run().unwrap();
    assert_eq!(
        fixture.select_run(&third_run).get_status(),
        RunStatus::Queued
    );
    assert_eq!(fixture.take_steps(), "a");
    assert_eq!(fixture.steps[0].run_id, second_run.as_str());
}

#[test]
fn a_reply_can_end_a_paused_run() {
    for (reply, status) in [
        (build_reply("ok"), RunStatus::Done),
        (build_failed_reply("no"), RunStatus::Failed),
    ] {
        let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
        fixture.take_steps();
        fixture.pause_run().unwrap();
        fixture.send_reply("a", reply);
        assert_eq!(
            (fixture.get_status(), fixture.get_run().paused),
            (status, false)
        );
    }
}

#[test]
fn a_second_attempt_and_an_edit_wait_for_the_resume() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_fail_once("a"));
    fixture.take_steps();
    fixture.pause_run().unwrap();
    fixture.fail_step("a");
    fixture.save_workflow(WorkflowBuilder::new("a, b")).unwrap();
    assert_eq!(fixture.take_steps(), "");
    fixture.resume_run().unwrap();
    assert_eq!(fixture.take_steps(), "a b");
}

#[test]
fn an_offer_made_before_the_pause_stays_valid() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.offer_step_to(HOST);
    fixture.pause_run().unwrap();
    fixture.advance_time(DAY);
    fixture.resume_run().unwrap();
    fixture.advance_time(9 * SECOND);
    let status = fixture.report_step(&step, Kind::Reply(build_reply("ok")));
    assert_eq!(
        (status, fixture.get_status()),
        (ReportStatus::Recorded, RunStatus::Done)
    );
}

#[test]
fn the_wait_for_a_lease_is_paused_too() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    fixture.stop_tree();
    fixture.start_run("task");
    fixture.pause_run().unwrap();
    fixture.advance_time(DAY);
    fixture.resume_run().unwrap();
    fixture.advance_time(59 * SECOND);
    fixture.start_tree();
    assert_eq!(fixture.take_steps(), "a");
}

#[test]
fn a_repeated_pause_or_resume_changes_nothing() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    for command in [EngineFixture::pause_run, EngineFixture::resume_run] {
        command(&mut fixture).unwrap();
        fixture.advance_time(MINUTE);
        let revision = fixture.store.revision();
        command(&mut fixture).unwrap();
        assert_eq!(fixture.store.revision(), revision);
    }
}

#[test]
fn only_a_run_in_progress_can_be_paused_or_resumed() {
    let assert_rejected = |fixture: &mut EngineFixture, reason, expected_message| {
        for error in [
            fixture.pause_run().unwrap_err(),
            fixture.resume_run().unwrap_err(),
        ] {
            assert_eq!(error.reason, reason);
            assert!(error.message.contains(expected_message), "{error}");
        }
    };
    let mut fixture =
        EngineFixture::with_workflow(WorkflowBuilder::new("a").with_max_concurrent(1));
    let [first_run, _] = ["1", "2"].map(|task| fixture.start_run(task));
    assert_rejected(&mut fixture, ErrorReason::WrongRunState, "has not started");
    fixture.stop_tree();
    fixture.select_run(&first_run).stop_run();
    assert_rejected(&mut fixture, ErrorReason::WrongRunState, "ends by itself");
    fixture.start_tree();
    assert_rejected(&mut fixture, ErrorReason::WrongRunState, "has finished");
    assert_rejected(
        fixture.select_run(&"nope".into()),
        ErrorReason::RunNotFound,
        "nope",
    );
}

#[test]
fn a_paused_run_can_be_stopped() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a, b"));
    fixture.offer_step_to(HOST);
    fixture.pause_run().unwrap();
    fixture.stop_run();
    assert_eq!(fixture.get_failure_code(), FailureCode::Stopped);
    assert_eq!(fixture.format_nodes(), "a:failed b:failed");
    assert!(!fixture.get_run().paused);
}
