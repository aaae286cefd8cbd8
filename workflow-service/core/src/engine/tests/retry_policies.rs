//! A node's `retry`. `recovery` tests `fail_once`.

use std::{collections::BTreeSet, time::Duration};

use copse_core::Timestamp;

use super::prelude::*;
use crate::graph::RetryPolicy;

fn build_retry(max_attempts: u32, initial_delay: Duration) -> v1::Retry {
    v1::Retry {
        max_attempts: Some(max_attempts),
        initial_delay: initial_delay.try_into().ok(),
        max_delay: None,
    }
}

fn add_retry(builder: WorkflowBuilder, node: &str, retry: v1::Retry) -> WorkflowBuilder {
    builder.modify_node(node, |node| node.retry = Some(retry))
}

fn get_remaining_wait(fixture: &EngineFixture) -> Duration {
    let wait = fixture.get_node("a").wait.unwrap();
    assert_eq!(wait.cause(), v1::WaitCause::Retry);
    Timestamp::from(wait.until.unwrap()).duration_since(fixture.store.now())
}

#[test]
fn a_failure_a_timeout_and_a_lost_host_are_retried_with_backoff() {
    let builder = add_retry(WorkflowBuilder::new("a"), "a", build_retry(4, SECOND * 8));
    let mut fixture = EngineFixture::with_started_run(builder);
    let faults: [fn(&mut EngineFixture); 3] = [
        |fixture| fixture.fail_step("a"),
        |fixture| fixture.advance_time(MINUTE * 45),
        |fixture| fixture.disconnect_host(HOST),
    ];
    for (inject_fault, base_seconds) in faults.into_iter().zip([8, 16, 32]) {
        assert_eq!(fixture.take_steps(), "a");
        inject_fault(&mut fixture);
        let delay = get_remaining_wait(&fixture);
        assert!(
            (SECOND * base_seconds..=SECOND * base_seconds * 5 / 4).contains(&delay),
            "{delay:?}"
        );
        assert_eq!(fixture.take_steps(), "");
        fixture.advance_time(delay);
    }
    let mut failing_fixture = fixture.clone();
    failing_fixture.fail_step("a");
    assert_eq!(failing_fixture.get_failure_code(), FailureCode::StepFailed);
    fixture.complete_steps("a");
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(fixture.get_node("a").attempts, 4);
}

#[test]
fn jitter_differs_between_runs_and_is_reproducible() {
    let builder = add_retry(WorkflowBuilder::new("a"), "a", build_retry(2, MINUTE));
    let mut fixture = EngineFixture::with_workflow(builder);
    let mut delays = BTreeSet::new();
    for index in 0..5 {
        fixture.start_run(&format!("task{index}"));
        let mut replica = fixture.clone();
        fixture.fail_step("a");
        replica.fail_step("a");
        assert_eq!(get_remaining_wait(&fixture), get_remaining_wait(&replica));
        delays.insert(get_remaining_wait(&fixture));
    }
    assert!(delays.len() > 3, "{delays:?}");
}

#[test]
fn every_delay_is_between_the_initial_and_the_maximum_delay() {
    for (initial_delay, max_delay) in [
        (SECOND, MINUTE),
        (MINUTE, MINUTE),
        (DAY, DAY),
        (Duration::ZERO, DAY),
    ] {
        let retry = v1::Retry {
            max_delay: max_delay.try_into().ok(),
            ..build_retry(100, initial_delay)
        };
        let policy = RetryPolicy::from_node(&v1::Node {
            retry: Some(retry),
            ..v1::Node::default()
        })
        .unwrap();
        for retry_count in 0..100 {
            for jitter in [0.0, 0.5, 1.0] {
                assert!(
                    (initial_delay..=max_delay).contains(&policy.get_delay(retry_count, jitter))
                );
            }
        }
    }
}

#[test]
fn retries_precede_on_fail_and_each_pass_has_its_own() {
    let builder = WorkflowBuilder::new("a>b").with_on_fail("b>a", 1);
    let mut fixture =
        EngineFixture::with_started_run(add_retry(builder, "b", build_retry(2, Duration::ZERO)));
    assert_eq!(fixture.run_with_replies("b=! b=! b=!"), "a b b a b b");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_run_can_be_stopped_during_the_backoff() {
    let builder = add_retry(WorkflowBuilder::new("a"), "a", v1::Retry::default());
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.fail_step("a");
    assert_eq!(
        fixture.get_node("a").wait.unwrap().text,
        "attempt 1 of 3 failed: it broke"
    );
    fixture.stop_run();
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.take_steps(), "");
    assert_eq!(fixture.get_failure_code(), FailureCode::Stopped);
}

#[test]
fn an_invalid_policy_is_rejected() {
    let short_max_delay = v1::Retry {
        max_delay: SECOND.try_into().ok(),
        ..build_retry(2, MINUTE)
    };
    for (retry, fail_once, expected_field) in [
        (build_retry(0, SECOND), false, "retry.max_attempts"),
        (build_retry(2, DAY * 2), false, "retry.initial_delay"),
        (short_max_delay, false, "retry.max_delay"),
        (build_retry(2, SECOND), true, "retry"),
    ] {
        let builder = WorkflowBuilder::new("a").modify_node("a", |node| node.fail_once = fail_once);
        let error = EngineFixture::new()
            .save_workflow(add_retry(builder, "a", retry))
            .unwrap_err();
        assert_eq!(
            error.violations[0].field,
            format!("workflow.nodes[0].{expected_field}")
        );
    }
}

#[test]
fn a_failed_child_run_is_retried() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("inner").with_id("child"));
    let builder = WorkflowBuilder::new("a").modify_node("a", |node| node.workflow = "child".into());
    fixture
        .save_workflow(add_retry(builder, "a", build_retry(2, MINUTE)))
        .unwrap();
    fixture.start_run("task");
    fixture.advance_time(SECOND);
    assert_eq!(fixture.run_with_replies("inner=!"), "inner");
    fixture.advance_time(SECOND);
    assert!(get_remaining_wait(&fixture) > SECOND);
    fixture.advance_time(MINUTE * 2);
    assert_eq!(fixture.run_to_completion(), "inner");
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_wait_for_a_signal_is_retried_after_its_timeout() {
    let wait = v1::Wait {
        signal: "ci".into(),
        timeout: MINUTE.try_into().ok(),
        duration: None,
    };
    let builder = WorkflowBuilder::new("a").modify_node("a", |node| node.wait = Some(wait));
    let mut fixture =
        EngineFixture::with_started_run(add_retry(builder, "a", build_retry(2, SECOND)));
    fixture.advance_time(SECOND * 90);
    assert_eq!(
        fixture.get_node("a").wait.unwrap().cause(),
        v1::WaitCause::Signal
    );
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
}
