//! Run outcomes, and the rejections that halt a run.

use copse_proto::v1::RunOutcome;

use super::prelude::*;

#[track_caller]
fn assert_halted(fixture: &EngineFixture, node: &str, output: &str, verdict: &str) {
    let run = fixture.get_run();
    assert_eq!(
        run.outcome(),
        RunOutcome::Halted,
        "{}",
        fixture.format_nodes()
    );
    assert_eq!(run.status(), RunStatus::Done);
    let halt = run.halt.unwrap();
    assert_eq!(
        [halt.node_id, halt.output, halt.verdict],
        [node, output, verdict]
    );
}

#[track_caller]
fn assert_completed(fixture: &EngineFixture) {
    let run = fixture.get_run();
    assert_eq!((run.outcome(), run.halt), (RunOutcome::Completed, None));
}

fn build_review() -> WorkflowBuilder {
    WorkflowBuilder::new("code>review>ship")
        .with_loop("review>code", 2)
        .with_until("ok")
}

#[test]
fn an_unmet_until_fails_the_run_by_default() {
    let mut fixture = EngineFixture::with_started_run(build_review());
    assert_eq!(
        fixture.run_with_replies("review=revise review=revise"),
        "code review code review"
    );
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
    let run = fixture.get_run();
    assert_eq!(run.outcome(), RunOutcome::Unspecified);
    assert_eq!(
        run.failure.unwrap().text,
        "the loop back to code is still unmet after pass 2: verdict is \"revise\", not \"ok\""
    );
}

#[test]
fn three_rejections_by_a_person_do_not_reach_the_next_step() {
    let builder = WorkflowBuilder::new("code>gate>deploy").with_approval("gate");
    let mut fixture =
        EngineFixture::with_started_run(builder.with_loop("gate>code", 3).with_until("approve"));
    for _ in 0..3 {
        assert_eq!(fixture.run_to_completion(), "code");
        fixture
            .answer_approval("gate", "verdict", "reject")
            .unwrap();
    }
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
    assert_eq!(
        fixture.format_nodes(),
        "code:done gate:failed deploy:queued"
    );
}

#[test]
fn a_when_on_the_same_output_decides_where_an_unmet_loop_leads() {
    let builder = WorkflowBuilder::new("code>review")
        .with_loop("review>code", 1)
        .with_until("ok");
    let builder = builder.with_when("review>ship", "ok");
    let mut fixture =
        EngineFixture::with_started_run(builder.clone().with_otherwise("review>escalate"));
    assert_eq!(
        fixture.run_with_replies("review=revise"),
        "code review escalate"
    );
    assert_completed(&fixture);

    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.run_with_replies("review=revise");
    assert_halted(&fixture, "review", "verdict", "revise");
}

#[test]
fn a_when_on_another_output_does_not_override_an_unmet_until() {
    let builder = build_review()
        .with_when("review>notify", "high")
        .with_output("review", "risk");
    let builder =
        builder.modify_last_edge(|edge| edge.when.as_mut().unwrap().output = "risk".into());
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.run_with_bot(|_| build_reply("OUTPUT verdict: revise\nOUTPUT risk: high"));
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
}

#[test]
fn an_unmet_until_fails_the_run_if_its_target_was_skipped() {
    let builder = WorkflowBuilder::new("pick>review>ship, fix>review").with_when("pick>fix", "go");
    let mut fixture =
        EngineFixture::with_started_run(builder.with_loop("review>fix", 3).with_until("ok"));
    assert_eq!(
        fixture.run_with_replies("pick=stay review=revise"),
        "pick review"
    );
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
}

#[test]
fn a_reviewer_of_two_branches_restarts_the_one_that_ran() {
    let builder = WorkflowBuilder::new("pick, a>review, b>review>ship");
    let builder = builder.with_when("pick>a", "left").with_otherwise("pick>b");
    let builder = builder
        .with_loop("review>a", 2)
        .with_until("ok")
        .with_loop("review>b", 2)
        .with_until("ok");
    let mut fixture = EngineFixture::with_started_run(builder);
    assert_eq!(
        fixture.run_with_replies("pick=right review=revise"),
        "pick b review b review ship"
    );
    assert_completed(&fixture);
}

#[test]
fn an_exhausted_inner_loop_escalates_to_the_outer_loop_unless_it_sets_fail_at_max() {
    let inner_loop_builder = WorkflowBuilder::new("plan>code>review>ship")
        .with_loop("review>code", 1)
        .with_until("ok");
    let mut fixture = EngineFixture::with_started_run(
        inner_loop_builder
            .clone()
            .with_loop("review>plan", 2)
            .with_until("ok"),
    );
    let order = fixture.run_with_replies("review=revise review=revise");
    assert_eq!(order, "plan code review plan code review");
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);

    let mut fixture = EngineFixture::with_started_run(
        inner_loop_builder
            .with_fail_at_max()
            .with_loop("review>plan", 2)
            .with_until("ok"),
    );
    assert_eq!(
        fixture.run_with_replies("review=revise"),
        "plan code review"
    );
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
}

#[test]
fn a_save_that_adds_an_until_stops_work_that_does_not_meet_it() {
    let builder = WorkflowBuilder::new("code>review>build>ship").with_output("review", "verdict");
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.complete_steps("code");
    fixture.reply_with_text("review", "OUTPUT verdict: mediocre");
    fixture.take_steps();
    fixture
        .save_workflow(builder.with_loop("review>code", 3).with_until("ok"))
        .unwrap();
    fixture.complete_steps("build");
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
    assert_eq!(fixture.get_node("ship").attempts, 0);
}

#[test]
fn a_persons_rejection_on_an_unconditional_edge_halts_the_run() {
    let builder = WorkflowBuilder::new("code>gate>merge")
        .with_approval("gate")
        .with_output("gate", "decision");
    for rejection in ["reject", "No", "**Denied.**"] {
        let mut fixture = EngineFixture::with_started_run(builder.clone());
        fixture.complete_steps("code");
        fixture
            .answer_approval("gate", "decision", rejection)
            .unwrap();
        assert_halted(&fixture, "gate", "decision", rejection);
        assert_eq!(fixture.format_nodes(), "code:done gate:done merge:skipped");
    }
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.complete_steps("code");
    let error = fixture
        .answer_approval("gate", "decision", "ask legal")
        .unwrap_err();
    assert!(
        error.message.contains("neither approves nor refuses"),
        "{error}"
    );
    fixture
        .answer_approval("gate", "decision", "approve")
        .unwrap();
    assert_eq!(fixture.run_to_completion(), "merge");
    assert_completed(&fixture);
}

#[test]
fn a_rejection_in_the_comment_halts_at_an_approval_without_outputs() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("gate>merge").with_approval("gate"));
    fixture.answer_approval("gate", "", "No").unwrap();
    assert_halted(&fixture, "gate", "", "No");
}

#[test]
fn a_bots_unread_failure_verdict_halts_the_run_and_withdraws_its_other_steps() {
    let builder = WorkflowBuilder::new("test>deploy, docs").with_output("test", "result");
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.reply_with_text("test", "OUTPUT result: fail\nThree tests are red.");
    assert_halted(&fixture, "test", "result", "fail");
    assert_eq!(
        fixture.format_nodes(),
        "test:done deploy:skipped docs:skipped"
    );
    assert_eq!(fixture.take_steps(), "");
    assert_eq!(fixture.withdrawals[0].reason, "test halted the run");
    let last_line = fixture.list_event_texts().pop().unwrap();
    assert_eq!(
        last_line,
        "The run halted at test, whose result is \"fail\"."
    );
}

#[test]
fn a_bots_no_is_a_rejection_only_in_a_decision_output() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a>b").with_output("a", "is_breaking"),
    );
    fixture.reply_with_text("a", "no");
    assert_eq!(fixture.run_to_completion(), "b");
    assert_completed(&fixture);

    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a>b").with_output("a", "approved"));
    fixture.reply_with_text("a", "no");
    assert_halted(&fixture, "a", "approved", "no");
}

#[test]
fn a_rejection_that_a_later_input_reads_does_not_halt_the_run() {
    let builder = WorkflowBuilder::new("test>lint>report").with_output("test", "result");
    let builder = builder.with_required_input("report", "result");
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.reply_with_text("test", "fail");
    assert_eq!(fixture.run_to_completion(), "lint report");
    assert_completed(&fixture);

    // The nearer provider replaces the value, so `report` would never receive the rejection.
    let mut fixture = EngineFixture::with_started_run(builder.with_output("lint", "result"));
    fixture.reply_with_text("test", "fail");
    assert_halted(&fixture, "test", "result", "fail");
}

#[test]
fn a_save_that_removes_the_condition_does_not_unblock_a_rejected_step() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("gate, docs").with_when("gate>merge", "approve"),
    );
    fixture.reply_with_text("gate", "OUTPUT verdict: reject");
    fixture
        .save_workflow(WorkflowBuilder::new("gate>merge, docs").with_output("gate", "verdict"))
        .unwrap();
    assert_halted(&fixture, "gate", "verdict", "reject");
    assert_eq!(fixture.get_node("merge").attempts, 0);
}

#[test]
fn conditions_that_block_every_path_halt_the_run_at_the_last_branch() {
    let builder = WorkflowBuilder::new("a, c>d")
        .with_when("a>b", "go")
        .with_when("b>c", "go");
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.run_with_replies("a=go b=wait");
    assert_halted(&fixture, "b", "verdict", "wait");
    assert_eq!(fixture.list_history()[0].outcome(), RunOutcome::Halted);

    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.run_with_replies("a=go b=go");
    assert_completed(&fixture);
}

#[test]
fn an_unrelated_final_node_does_not_hide_a_rejection() {
    let builder = WorkflowBuilder::new("review, docs").with_when("review>deploy", "approve");
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.run_with_replies("review=reject");
    assert_halted(&fixture, "review", "verdict", "reject");

    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.run_with_replies("review=later");
    assert_completed(&fixture);
}

#[test]
fn the_rework_step_of_a_loop_is_not_a_final_node() {
    let builder = WorkflowBuilder::new("check")
        .with_when("check>fix", "fail")
        .with_loop("fix>check", 2);
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.run_with_replies("check=fail check=pass");
    assert_completed(&fixture);

    for builder in [builder.clone(), builder.with_when("check>ship", "pass")] {
        let mut fixture = EngineFixture::with_started_run(builder);
        assert_eq!(
            fixture.run_with_replies("check=fail check=fail"),
            "check fix check fix"
        );
        assert_halted(&fixture, "check", "verdict", "fail");
    }
}

#[test]
fn an_early_end_has_the_outcome_of_its_reason() {
    for (reason, expected) in [
        ("needs-human", RunOutcome::NeedsHuman),
        ("already-claimed", RunOutcome::NotNeeded),
        ("open-pr", RunOutcome::NotNeeded),
        ("tip-unchanged", RunOutcome::NotNeeded),
    ] {
        let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
        fixture.reply_with_text("a", &format!("EARLY-END {reason}"));
        assert_eq!(fixture.get_run().outcome(), expected);
    }
}

#[test]
fn delivery_starts_its_deployer_only_after_review_and_test_pass() {
    for (review_verdict, test_verdict) in
        [("approve", "pass"), ("revise", "pass"), ("approve", "fail")]
    {
        let mut fixture = EngineFixture::new();
        fixture
            .start_task("delivery", build_task("Add a flag"))
            .unwrap();
        let order = fixture.run_with_bot(|step| match step.node_id.as_str() {
            "reviewer" => build_reply(&format!(
                "OUTPUT verdict: {review_verdict}\nOUTPUT review: Notes."
            )),
            "tester" => build_reply(&format!(
                "OUTPUT verdict: {test_verdict}\nOUTPUT report: Log."
            )),
            _ => build_reply("Work."),
        });
        if (review_verdict, test_verdict) == ("approve", "pass") {
            assert_eq!(order, "planner writer coder reviewer tester deployer");
            assert_completed(&fixture);
        } else {
            assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
            assert_eq!(fixture.get_node("coder").attempts, 3);
            assert_eq!(fixture.get_node("deployer").attempts, 0);
        }
    }
}

#[test]
fn another_edge_into_a_join_does_not_bypass_a_rejection() {
    let direct_builder =
        WorkflowBuilder::new("code>review, code>ship").with_when("review>ship", "approve");
    let indirect_builder = WorkflowBuilder::new("code>review, code>ship, build>ship")
        .with_when("review>build", "approve");
    let second_reviewer = WorkflowBuilder::new("review, other")
        .with_when("review>ship", "approve")
        .with_when("other>ship", "ok");
    for builder in [direct_builder.clone(), indirect_builder, second_reviewer] {
        let mut fixture = EngineFixture::with_started_run(builder.clone());
        fixture.run_with_replies("review=reject");
        assert_halted(&fixture, "review", "verdict", "reject");
        assert_eq!(fixture.get_node("ship").attempts, 0);

        let mut fixture = EngineFixture::with_started_run(builder);
        assert!(fixture.run_with_replies("review=approve").ends_with("ship"));
    }
    let mut fixture =
        EngineFixture::with_started_run(direct_builder.with_when("review>notify", "reject"));
    assert_eq!(
        fixture.run_with_replies("review=reject"),
        "code review notify"
    );
}

#[test]
fn a_join_starts_if_the_rejection_has_a_path_to_it_or_only_declines_an_optional_step() {
    let builder = WorkflowBuilder::new("fix>ship")
        .with_when("test>ship", "pass")
        .with_otherwise("test>fix");
    assert_eq!(
        EngineFixture::with_started_run(builder).run_with_replies("test=fail"),
        "test fix ship"
    );

    let builder =
        WorkflowBuilder::new("build>finish, announce>finish").with_when("ask>announce", "yes");
    assert_eq!(
        EngineFixture::with_started_run(builder).run_with_replies("ask=no"),
        "build ask finish"
    );
}

#[test]
fn a_free_text_output_next_to_a_verdict_does_not_halt_the_run() {
    for (name, expected) in [
        ("notes", RunOutcome::Completed),
        ("result", RunOutcome::Halted),
    ] {
        let mut fixture =
            EngineFixture::with_started_run(build_review().with_output("review", name));
        fixture.complete_steps("code");
        fixture.reply_with_text(
            "review",
            &format!("OUTPUT verdict: ok\nOUTPUT {name}: Rejected: passive voice"),
        );
        fixture.run_to_completion();
        assert_eq!(fixture.get_run().outcome(), expected);
    }
}
