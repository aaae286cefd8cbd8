//! Approval steps, and the concurrency slot that a run releases while it waits for an answer.

use copse_core::Result;

use super::prelude::*;
use crate::engine::{Answer, Task, runs::queue::MAX_PARKED_RUNS};

fn build_approval_workflow() -> WorkflowBuilder {
    let builder = WorkflowBuilder::new("code>gate")
        .with_approval("gate")
        .with_max_concurrent(1);
    let builder = builder
        .with_output("code", "patch")
        .with_required_input("gate", "patch");
    builder
        .with_when("gate>ship", "yes")
        .with_loop("gate>code", 3)
        .with_until("yes")
}

fn build_request(fixture: &EngineFixture, attempt: u32, verdict: &str) -> v1::AnswerStepRequest {
    v1::AnswerStepRequest {
        run: fixture.run_id.to_string(),
        node: "gate".into(),
        attempt,
        outputs: [("verdict".into(), verdict.into())].into(),
        text: "Mind the gap.".into(),
        failed: false,
    }
}

fn send_request(
    fixture: &mut EngineFixture,
    request: v1::AnswerStepRequest,
) -> Result<(), ErrorReason> {
    fixture.send_answer(request).map_err(|error| error.reason)
}

fn send_verdict(
    fixture: &mut EngineFixture,
    attempt: u32,
    verdict: &str,
) -> Result<(), ErrorReason> {
    send_request(fixture, build_request(fixture, attempt, verdict))
}

#[test]
fn an_approval_asks_a_person_and_leases_no_bot() {
    let mut fixture = EngineFixture::with_started_run(
        build_approval_workflow().modify_node("gate", |gate| gate.prompt = "Ship it?".into()),
    );
    assert_eq!(fixture.tree.leases[&fixture.run_id].bots.len(), 2);
    assert_eq!(fixture.run_to_completion(), "code");
    assert_eq!(
        fixture.format_nodes(),
        "code:done gate:awaiting_answer ship:queued"
    );
    for part in ["Ship it?", "Input patch: ok", "\"yes\""] {
        assert!(fixture.get_node("gate").question.contains(part));
    }
    send_verdict(&mut fixture, 1, "Yes").unwrap();
    assert_eq!(fixture.run_to_completion(), "ship");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn an_answer_applies_only_to_its_attempt() {
    let mut fixture = EngineFixture::with_started_run(build_approval_workflow());
    assert_eq!(
        send_verdict(&mut fixture, 1, "yes"),
        Err(ErrorReason::WrongRunState)
    );
    fixture.complete_steps("code");
    send_verdict(&mut fixture, 1, "no").unwrap();
    assert!(fixture.take_step("code").text.contains("> Mind the gap."));
    fixture.complete_steps("code");
    assert_eq!(send_verdict(&mut fixture, 1, "no"), Ok(()));
    assert_eq!(
        send_verdict(&mut fixture, 1, "yes"),
        Err(ErrorReason::WrongRunState)
    );
    assert_eq!(fixture.get_node("gate").attempts, 2);
    send_verdict(&mut fixture, 2, "yes").unwrap();
    assert_eq!(fixture.take_steps(), "ship");
}

#[test]
fn an_invalid_answer_is_rejected_and_the_question_stays_open() {
    let mut fixture = EngineFixture::with_started_run(build_approval_workflow());
    fixture.complete_steps("code");
    assert_eq!(
        send_verdict(&mut fixture, 1, " "),
        Err(ErrorReason::InvalidRequest)
    );
    let mut misspelled_request = build_request(&fixture, 1, "yes");
    misspelled_request
        .outputs
        .insert("verdcit".into(), "no".into());
    assert_eq!(
        send_request(&mut fixture, misspelled_request),
        Err(ErrorReason::InvalidRequest)
    );
    assert_eq!(send_verdict(&mut fixture, 1, "yes"), Ok(()));
    let unknown_run_result = send_verdict(fixture.select_run(&"nope".into()), 1, "yes");
    assert_eq!(unknown_run_result, Err(ErrorReason::RunNotFound));
}

#[test]
fn a_misspelled_or_unhandled_verdict_is_rejected() {
    let build_approval = || WorkflowBuilder::new("gate").with_approval("gate");
    let build_gate = || build_approval().with_when("gate>ship", "approve");
    for (builder, accepted_verdicts, rejected_verdicts) in [
        (
            build_gate(),
            &["Approve.", "no"][..],
            &["aprove", "yes", "reject"][..],
        ),
        (
            build_approval().with_when("gate>fix", "no"),
            &["no", "yes"],
            &["fine"],
        ),
        (
            build_gate().with_when("gate>fix", "revise"),
            &["revise"],
            &["no"],
        ),
        (
            build_gate().with_otherwise("gate>fix"),
            &["later", "disapprove"],
            &["apporve", "approved"],
        ),
        (
            build_approval()
                .with_when("gate>a", "tier 1")
                .with_otherwise("gate>b"),
            &["tier 2"],
            &[],
        ),
        (
            WorkflowBuilder::new("gate>ship, code>gate")
                .with_approval("gate")
                .with_loop("gate>code", 2)
                .with_until("approve"),
            &["revise"],
            &["aprove"],
        ),
    ] {
        let mut fixture = EngineFixture::with_started_run(builder);
        fixture.run_to_completion();
        for verdict in rejected_verdicts {
            let outcome = send_verdict(&mut fixture, 1, verdict);
            assert_eq!(outcome, Err(ErrorReason::InvalidRequest), "{verdict}");
        }
        for verdict in accepted_verdicts {
            assert_eq!(
                send_verdict(&mut fixture.clone(), 1, verdict),
                Ok(()),
                "{verdict}"
            );
        }
    }
}

#[test]
fn a_question_lists_the_choices_of_the_current_graph() {
    let build_choices = |values: &[&str], takes_others| v1::OutputChoices {
        output: "verdict".into(),
        values: values.iter().map(|&value| value.into()).collect(),
        takes_others,
    };
    let build_gate = || {
        WorkflowBuilder::new("gate")
            .with_approval("gate")
            .with_when("gate>ship", "approve")
    };
    let mut fixture = EngineFixture::with_started_run(build_gate());
    assert_eq!(
        fixture.get_node("gate").choices,
        [build_choices(&["approve", "no"], false)]
    );
    fixture
        .save_workflow(build_gate().with_otherwise("gate>fix"))
        .unwrap();
    assert_eq!(
        fixture.get_node("gate").choices,
        [build_choices(&["approve"], true)]
    );
    send_verdict(&mut fixture, 2, "approve").unwrap();
    assert_eq!(fixture.get_node("gate").choices, []);
}

#[test]
fn neither_a_bot_nor_a_hosts_report_can_approve() {
    let mut fixture = EngineFixture::with_started_run(build_approval_workflow());
    let mut step = fixture.take_step("code");
    fixture.complete_steps("code");
    let bot_result = Answer::parse(build_request(&fixture, 1, "yes"), Some("chief"));
    assert_eq!(bot_result.unwrap_err().reason, ErrorReason::NotPermitted);
    step.token = step.token.replace("code", "gate");
    let status = fixture.report_step(&step, Kind::Reply(build_reply("yes")));
    assert_eq!(status, ReportStatus::UnknownToken);
}

#[test]
fn a_person_can_fail_the_step() {
    let mut fixture = EngineFixture::with_started_run(build_approval_workflow());
    fixture.complete_steps("code");
    let mut failed_answer = build_request(&fixture, 1, "");
    failed_answer.failed = true;
    send_request(&mut fixture, failed_answer).unwrap();
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
}

#[test]
fn an_approval_times_out_after_seven_days() {
    let mut fixture = EngineFixture::with_started_run(build_approval_workflow());
    fixture.complete_steps("code");
    fixture.advance_time(7 * DAY - SECOND);
    assert_eq!(fixture.get_status(), RunStatus::Running);
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
    assert_eq!(
        send_verdict(&mut fixture, 1, "yes"),
        Err(ErrorReason::WrongRunState)
    );
}

#[test]
fn a_parked_run_releases_its_slot_and_acquires_the_next_free_one() {
    let mut fixture = EngineFixture::with_workflow(build_approval_workflow());
    let [first_run, second_run, third_run] = ["1", "2", "3"].map(|task| fixture.start_run(task));
    fixture.select_run(&first_run).complete_steps("code");
    assert!(fixture.get_run().parked);
    assert_eq!(
        fixture.select_run(&second_run).format_nodes(),
        "code:ready gate:queued ship:queued"
    );
    send_verdict(fixture.select_run(&first_run), 1, "yes").unwrap();
    assert_eq!(fixture.format_nodes(), "code:done gate:done ship:queued");
    fixture.restart_service(SECOND);
    fixture.select_run(&second_run).complete_steps("code");
    assert_eq!(
        fixture.select_run(&third_run).get_status(),
        RunStatus::Queued
    );
    assert!(!fixture.select_run(&first_run).get_run().parked);
    fixture.complete_steps("ship");
    assert_eq!(
        fixture.select_run(&third_run).get_status(),
        RunStatus::Running
    );
}

#[test]
fn a_run_keeps_its_slot_while_a_bot_step_runs_in_parallel_with_an_approval() {
    let mut fixture = EngineFixture::with_workflow(
        WorkflowBuilder::new("gate, work")
            .with_approval("gate")
            .with_max_concurrent(1),
    );
    let [first_run, second_run] = ["1", "2"].map(|task| fixture.start_run(task));
    assert_eq!(fixture.get_status(), RunStatus::Queued);
    fixture.select_run(&first_run).complete_steps("work");
    assert_eq!(
        fixture.select_run(&second_run).get_status(),
        RunStatus::Running
    );
}

#[test]
fn stopping_a_parked_run_frees_no_slot() {
    let mut fixture = EngineFixture::with_workflow(build_approval_workflow());
    let [first_run, _, third_run] = ["1", "2", "3"].map(|task| fixture.start_run(task));
    fixture.select_run(&first_run).complete_steps("code");
    send_verdict(&mut fixture, 1, "yes").unwrap();
    fixture.stop_run();
    assert_eq!(fixture.get_failure_code(), FailureCode::Stopped);
    assert_eq!(
        fixture.select_run(&third_run).get_status(),
        RunStatus::Queued
    );
}

#[test]
fn a_restart_or_a_save_withdraws_the_question() {
    let builder = WorkflowBuilder::new("a>gate, a>test").with_on_fail("test>a", 1);
    let mut fixture = EngineFixture::with_started_run(builder.clone().with_approval("gate"));
    fixture.run_with_replies("test=!");
    assert_eq!(fixture.get_node("gate").attempts, 2);
    let mut removal_fixture = fixture.clone();
    removal_fixture
        .save_workflow(WorkflowBuilder::new("a>test"))
        .unwrap();
    assert_eq!(removal_fixture.get_failure_code(), FailureCode::NodeRemoved);
    fixture.save_workflow(builder).unwrap();
    assert_eq!(fixture.run_to_completion(), "gate");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_pause_suspends_the_approval_timeout_and_keeps_the_answer() {
    let mut fixture = EngineFixture::with_started_run(build_approval_workflow());
    let run_id = fixture.run_id.clone();
    fixture.complete_steps("code");
    fixture
        .apply_command(|engine, cx| engine.pause_run(cx, &run_id))
        .unwrap();
    fixture.advance_time(10 * DAY);
    let mut resumed_fixture = fixture.clone();
    resumed_fixture
        .apply_command(|engine, cx| engine.resume_run(cx, &run_id))
        .unwrap();
    resumed_fixture.advance_time(7 * DAY - SECOND);
    assert_eq!(resumed_fixture.get_status(), RunStatus::Running);

    send_verdict(&mut fixture, 1, "yes").unwrap();
    assert_eq!(fixture.take_steps(), "");
    fixture
        .apply_command(|engine, cx| engine.resume_run(cx, &run_id))
        .unwrap();
    assert_eq!(fixture.take_steps(), "ship");
}

#[test]
fn the_queue_waits_while_too_many_runs_are_parked() {
    let mut fixture = EngineFixture::with_workflow(
        WorkflowBuilder::new("gate")
            .with_approval("gate")
            .with_when("gate>ship", "yes"),
    );
    let first_run = fixture.start_run("first");
    fixture.apply_infallible_command(|engine, cx| {
        for number in 1..MAX_PARKED_RUNS {
            let task = Task::parse(Some(&build_task(&number.to_string()))).unwrap();
            engine.start_run(cx, "flow", &task, "").unwrap();
            engine.confirm_lease_batch(cx, &engine.build_lease_batch());
        }
    });
    let [next_run, last_run] = ["next", "last"].map(|task| fixture.start_run(task));
    assert_eq!(
        fixture.select_run(&next_run).get_status(),
        RunStatus::Queued
    );
    send_verdict(fixture.select_run(&first_run), 1, "yes").unwrap();
    assert_eq!(fixture.format_nodes(), "gate:done ship:ready");
    assert!(fixture.select_run(&next_run).get_run().parked);
    assert_eq!(
        fixture.select_run(&last_run).get_status(),
        RunStatus::Queued
    );
}

#[test]
fn a_persons_comment_may_be_empty_and_is_not_searched_for_phrases() {
    let builder = WorkflowBuilder::new("gate>ship")
        .with_approval("gate")
        .with_output("gate", "note");
    for comment in ["", "Fine: it has an open PR."] {
        let mut fixture = EngineFixture::with_started_run(
            builder
                .clone()
                .modify_node("gate", |node| node.name = "Verify".into()),
        );
        let mut approval = build_request(&fixture, 1, "");
        (approval.text, approval.outputs) = (comment.into(), [].into());
        send_request(&mut fixture, approval).unwrap();
        assert_eq!(fixture.take_steps(), "ship");
    }
}
