//! Timeouts: every wait is bounded, and an outage does not cause a timeout.

use super::prelude::*;
use crate::{
    engine::state::{indexes::Timer, records::Settings},
    ids::StepId,
};

#[test]
fn an_attempt_has_the_full_timeout_from_its_dispatch() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_fail_once("a"));
    fixture.advance_time(30 * MINUTE);
    let step = fixture.take_step("a");
    fixture.advance_time(45 * MINUTE - SECOND);
    assert_eq!(fixture.format_nodes(), "a:running");
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
    let status = fixture.report_step(&step, Kind::Reply(build_reply("ok")));
    assert_eq!(status, ReportStatus::TimedOut);
    assert_eq!(fixture.list_attempts()[0].end(), AttemptEnd::TimedOut);
}

#[test]
fn a_step_that_no_host_takes_times_out() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a")
            .modify_workflow(|workflow| workflow.step_timeout_minutes = Some(5)),
    );
    fixture.advance_time(5 * MINUTE);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
}

#[test]
fn a_step_may_wait_as_long_as_hosts_serve_its_workflow() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a, b, c, d"));
    let single_step_poll = v1::PollRequest {
        max_steps: 1,
        ..build_poll(HOST)
    };
    while let Some(step) = fixture
        .send_poll(single_step_poll.clone())
        .unwrap()
        .steps
        .pop()
    {
        fixture.advance_time(40 * MINUTE);
        fixture.report_step(&step, Kind::Reply(build_reply("ok")));
    }
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_host_has_a_minute_after_an_outage_to_reply() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.take_steps();
    fixture.restart_service(DAY);
    fixture.advance_time(MINUTE - SECOND);
    let mut unresponsive_fixture = fixture.clone();
    unresponsive_fixture.advance_time(SECOND);
    assert_eq!(
        unresponsive_fixture.get_failure_code(),
        FailureCode::StepTimedOut
    );
    fixture.complete_steps("a");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

/// Corrupts the index with a timer for `step`, which has no active node, so that firing it panics.
fn add_invalid_timer(fixture: &mut EngineFixture, step: StepId) {
    let deadline = fixture.store.now() + 45 * MINUTE;
    let write_result = fixture.store.write(|engine, cx| {
        engine.insert_timer(SECOND, deadline, Timer::Step(step.clone()));
        engine.put_settings(cx, Settings::default());
        Ok(())
    });
    write_result.unwrap();
}

#[test]
fn a_panic_in_a_timer_fails_only_its_run_and_is_not_retried() {
    let mut fixture = EngineFixture::with_workflow(
        WorkflowBuilder::new("a").modify_workflow(|workflow| workflow.max_concurrent = Some(2)),
    );
    let (corrupted_run, healthy_run) = (fixture.start_run("broken"), fixture.start_run("healthy"));
    // The node id "0" sorts before "a", so this timer fires first among timers with the same
    // deadline.
    add_invalid_timer(&mut fixture, StepId::new(&corrupted_run, &"0".into()));
    add_invalid_timer(&mut fixture, StepId::new(&"absent".into(), &"a".into()));
    fixture.store.allow_contained_panics();
    fixture.store.advance_clock(DAY);
    assert_eq!(fixture.store.get_next_deadline(), None);
    fixture.start_tree();
    assert_eq!(
        fixture.select_run(&corrupted_run).get_failure_code(),
        FailureCode::Internal
    );
    assert_eq!(
        fixture.select_run(&healthy_run).get_failure_code(),
        FailureCode::StepTimedOut
    );
    let log = fixture.store.get_log_lines().join("\n");
    assert!(
        log.contains(&format!("run {corrupted_run} panicked")),
        "{log}"
    );
}

#[test]
fn a_finished_run_leaves_no_timer_and_its_records_expire() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.complete_steps("a");
    fixture.disconnect_host(HOST);
    assert_eq!(fixture.store.get_next_deadline(), None);
    fixture.advance_time(29 * DAY);
    assert_eq!(fixture.list_attempts().len(), 1);
    fixture.advance_time(DAY);
    assert_eq!(fixture.list_attempts(), []);
}

#[test]
fn a_timeout_and_its_late_reply_each_warn_once() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    fixture.advance_time(DAY);
    for text in ["late", "later"] {
        fixture.report_step(&step, Kind::Reply(build_reply(text)));
    }
    let prefix = format!("step a of run {}", fixture.run_id);
    let expected = [
        format!("{prefix} timed out: host host did not answer in time"),
        format!("{prefix} replied after its attempt was over"),
    ];
    assert_eq!(fixture.store.get_log_lines(), expected);
}
