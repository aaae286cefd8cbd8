//! `fail_once` and `on_fail`.

use super::prelude::*;

fn build_pipeline() -> WorkflowBuilder {
    WorkflowBuilder::new("code>test>merge, code>review>merge").with_on_fail("review>code", 3)
}

#[test]
fn fail_once_gives_one_more_attempt_on_the_same_bot() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a>b").with_fail_once("a"));
    assert_eq!(fixture.clone().run_with_replies("a=!"), "a a b");
    assert_eq!(fixture.run_with_replies("a=! a=!"), "a a");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
    assert_eq!(fixture.steps[0].bot, fixture.steps[1].bot);
}

#[test]
fn on_fail_max_limits_the_recovery_count() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a>b").with_on_fail("b>a", 2));
    assert_eq!(fixture.run_with_replies("b=! b=! b=!"), "a b a b a b");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
}

#[test]
fn fail_once_comes_first_and_only_once_in_a_run() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a>b")
            .with_fail_once("b")
            .with_on_fail("b>a", 2),
    );
    assert_eq!(fixture.run_with_replies("b=! b=! b=!"), "a b b a b a b");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_join_never_pairs_a_new_patch_with_an_old_test() {
    let order = EngineFixture::with_started_run(build_pipeline()).run_with_replies("review=!");
    assert_eq!(order, "code test review code test review merge");
}

#[test]
fn a_restart_withdraws_a_running_step_and_rejects_its_late_reply() {
    let mut fixture = EngineFixture::with_started_run(build_pipeline());
    fixture.complete_steps("code");
    let test_step = fixture.take_step("test");
    fixture.fail_step("review");
    assert!(fixture.take_step("code").text.contains("> it broke"));
    assert_eq!(fixture.withdrawals[0].token, test_step.token);
    fixture.complete_steps("code");
    assert_eq!(fixture.take_steps(), "test review");
    let status = fixture.report_step(&test_step, Kind::Reply(build_reply("ok")));
    assert_eq!(status, ReportStatus::Withdrawn);
    fixture.complete_steps("review test merge");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_restart_affects_only_downstream_nodes() {
    let builder = WorkflowBuilder::new("a>b>c, a>side").with_on_fail("c>b", 1);
    assert_eq!(
        EngineFixture::with_started_run(builder).run_with_replies("c=!"),
        "a b side c b c"
    );
}

#[test]
fn a_restart_resets_inner_loop_counts_but_not_recovery_counts() {
    let builder = WorkflowBuilder::new("a>b>c")
        .with_on_fail("b>b", 1)
        .with_loop("c>a", 2);
    let mut fixture = EngineFixture::with_started_run(builder);
    assert_eq!(fixture.run_with_replies("b=! b=ok b=!"), "a b b c a b");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);

    let builder = WorkflowBuilder::new("a>b")
        .with_loop("a>a", 2)
        .with_on_fail("b>a", 1);
    assert_eq!(
        EngineFixture::with_started_run(builder).run_with_replies("b=!"),
        "a a b a a b"
    );
}

#[test]
fn a_recovery_uses_no_iteration_of_a_loop_with_the_same_body() {
    let builder = WorkflowBuilder::new("a>b")
        .with_loop("b>a", 2)
        .with_on_fail("b>a", 1);
    assert_eq!(
        EngineFixture::with_started_run(builder).run_with_replies("b=ok b=!"),
        "a b a b a b"
    );
}

#[test]
fn recoveries_are_tried_in_edge_order_and_never_to_a_skipped_node() {
    let builder = WorkflowBuilder::new("a>j, b>j")
        .with_when("a>b", "ok2")
        .with_on_fail("j>b", 1);
    let mut fixture =
        EngineFixture::with_started_run(builder.with_on_fail("j>j", 1).with_on_fail("j>a", 1));
    assert_eq!(fixture.run_with_replies("j=! j=! j=!"), "a j j a j");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
}

#[test]
fn a_lost_host_is_recovered_from_but_a_timeout_is_not() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a>b").with_on_fail("b>a", 3));
    fixture.complete_steps("a");
    fixture.take_steps();
    fixture.disconnect_host(HOST);
    fixture.complete_steps("a");
    fixture.take_steps();
    fixture.advance_time(45 * MINUTE);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
}
