//! `retry_later`.

use std::time::Duration;

use super::prelude::*;
use crate::engine::MAX_DEFERRAL_TIME;

const HOUR: Duration = Duration::from_hours(1);

fn build_retry_later(delay: Duration) -> Kind {
    Kind::RetryLater(v1::StepRetryLater {
        delay: delay.try_into().ok(),
        reason: "usage limit".into(),
        usage: None,
    })
}

#[test]
fn a_deferred_step_waits_and_uses_neither_an_attempt_nor_its_time() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_fail_once("a"));
    let step = fixture.take_step("a");
    fixture.advance_time(MINUTE * 44);
    assert_eq!(
        fixture.report_step(&step, build_retry_later(HOUR)),
        ReportStatus::Recorded
    );
    let until = fixture.store.now() + HOUR;
    fixture.advance_time(MINUTE);
    assert_eq!(
        fixture.report_step(&step, build_retry_later(HOUR)),
        ReportStatus::Repeated
    );
    let node = fixture.get_node("a");
    assert_eq!((node.status(), node.attempts), (v1::NodeStatus::Waiting, 0));
    let expected_wait = v1::NodeWait {
        cause: v1::WaitCause::RetryLater.into(),
        text: "usage limit".into(),
        until: Some(until.into()),
    };
    assert_eq!(node.wait, Some(expected_wait));
    assert!(fixture.get_run().parked);

    fixture.restart_service(MINUTE);
    fixture.advance_time(MINUTE * 57);
    assert_eq!(fixture.take_steps(), "");
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.take_step("a").attempt, 1);
    fixture.advance_time(MINUTE * 44);
    fixture.fail_step("a");
    fixture.complete_steps("a");
    assert_eq!(fixture.get_status(), RunStatus::Done);
    let ends: Vec<_> = fixture
        .list_attempts()
        .iter()
        .map(v1::Attempt::end)
        .collect();
    assert_eq!(
        ends,
        [AttemptEnd::Deferred, AttemptEnd::Failed, AttemptEnd::Done]
    );
}

#[test]
fn deferred_offers_are_not_missed_offers() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    for _ in 0..5 {
        let poll = v1::PollRequest {
            confirm: true,
            ..build_poll(HOST)
        };
        let step = fixture.send_poll(poll).unwrap().steps.remove(0);
        assert_eq!(step.attempt, 1);
        fixture.report_step(&step, build_retry_later(Duration::ZERO));
        assert_eq!(fixture.take_steps(), "");
        fixture.advance_time(SECOND);
    }
    assert_eq!(fixture.run_to_completion(), "a");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn the_total_wait_is_bounded() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    for expected_wait in [HOUR * 20, HOUR * 4] {
        let step = fixture.take_step("a");
        fixture.report_step(&step, build_retry_later(HOUR * 20));
        let until = fixture.store.now() + expected_wait;
        assert_eq!(
            fixture.get_node("a").wait.unwrap().until,
            Some(until.into())
        );
        fixture.advance_time(expected_wait);
    }
    let step = fixture.take_step("a");
    fixture.report_step(&step, build_retry_later(MAX_DEFERRAL_TIME * 1000));
    assert_eq!(fixture.get_failure_code(), FailureCode::DeferredTooLong);
    assert!(
        fixture
            .get_run()
            .failure
            .unwrap()
            .text
            .ends_with("usage limit")
    );
}

#[test]
fn a_negative_delay_changes_nothing() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    let report = Kind::RetryLater(v1::StepRetryLater {
        delay: Some(prost_types::Duration {
            seconds: -1,
            nanos: 0,
        }),
        ..v1::StepRetryLater::default()
    });
    assert_eq!(fixture.report_step(&step, report), ReportStatus::Invalid);
    assert_eq!(fixture.format_nodes(), "a:running");
}

#[test]
fn no_step_times_out_while_its_only_host_is_paused() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let other_workflow = WorkflowBuilder::new("b")
        .with_id("other")
        .modify_node("b", |node| node.agent = "claude".into());
    fixture.save_workflow(other_workflow).unwrap();
    let mut run_ids: Vec<_> = (0..5)
        .map(|index| fixture.start_run(&format!("task{index}")))
        .collect();
    let single_step_poll = v1::PollRequest {
        max_steps: 1,
        ..build_poll(HOST)
    };
    let step = fixture.send_poll(single_step_poll).unwrap().steps.remove(0);
    fixture.report_step(&step, build_retry_later(HOUR * 5));
    let until = fixture.store.now() + HOUR * 5;
    fixture.start_task("other", build_task("task")).unwrap();
    run_ids.push(fixture.run_id.clone());
    let wait = fixture.get_node("b").wait.unwrap();
    assert_eq!(
        wait.text,
        "every host that can take the step is paused: usage limit"
    );
    assert_eq!(wait.until, Some(until.into()));

    fixture.advance_time(HOUR * 5 + MINUTE);
    let poll = v1::PollRequest {
        agents: vec!["claude".into()],
        ..build_poll(HOST)
    };
    while let steps @ [_, ..] = &fixture.send_poll(poll.clone()).unwrap().steps[..] {
        for step in steps {
            fixture.report_step(step, Kind::Reply(build_reply("ok")));
        }
    }
    for run_id in &run_ids {
        assert_eq!(fixture.select_run(run_id).get_status(), RunStatus::Done);
    }
}

#[test]
fn steps_time_out_if_the_paused_host_does_not_return() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    fixture.report_step(&step, build_retry_later(HOUR * 5));
    fixture.start_run("second");
    fixture.advance_time(HOUR * 6);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
}
