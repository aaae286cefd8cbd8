//! Bounded loops.

use super::prelude::*;

fn build_review_loop() -> WorkflowBuilder {
    let builder = WorkflowBuilder::new("code>review>ship");
    builder.with_loop("review>code", 3).with_until("ok")
}

#[test]
fn a_loop_ends_when_until_matches() {
    let mut fixture = EngineFixture::with_started_run(build_review_loop());
    assert_eq!(
        fixture.run_with_replies("review=no"),
        "code review code review ship"
    );
    assert_eq!(fixture.get_run().unmet_loops, []);
}

#[test]
fn without_until_a_loop_runs_max_iterations() {
    for (max_passes, order) in [(1, "a b"), (3, "a a a b")] {
        let mut fixture = EngineFixture::with_started_run(
            WorkflowBuilder::new("a>b").with_loop("a>a", max_passes),
        );
        assert_eq!(fixture.run_to_completion(), order);
        assert_eq!(fixture.get_run().unmet_loops, []);
    }
}

#[test]
fn with_fail_at_max_false_the_run_continues_and_reports_the_unmet_loop() {
    let mut fixture = EngineFixture::with_started_run(build_review_loop().with_continue_at_max());
    fixture.run_with_replies("review=no review=no review=no");
    assert_eq!(fixture.get_node("code").attempts, 3);
    assert!(fixture.take_step("ship").text.contains("ran out of passes"));
    assert_eq!(fixture.get_run().unmet_loops[0].source, "review");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn fail_at_max_fails_the_run_instead() {
    let builder = build_review_loop()
        .with_fail_at_max()
        .with_on_fail("review>code", 3);
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.run_with_replies("review=no review=no review=no");
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
    assert_eq!(
        fixture.format_nodes(),
        "code:done review:failed ship:queued"
    );

    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.run_with_replies("review=no review=no");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn the_next_iteration_can_take_the_other_branch() {
    let builder = WorkflowBuilder::new("pick")
        .with_when("pick>l", "left")
        .with_when("pick>r", "right");
    let mut fixture = EngineFixture::with_started_run(builder.with_loop("l>pick", 3));
    assert_eq!(
        fixture.run_with_replies("pick=left pick=right"),
        "pick l pick r"
    );
    assert_eq!(fixture.format_nodes(), "pick:done l:skipped r:done");
}

#[test]
fn a_loop_ends_when_its_source_is_skipped() {
    let builder = WorkflowBuilder::new("review").with_when("review>ship", "ok");
    let builder = builder
        .with_otherwise("review>fix")
        .with_loop("fix>review", 2);
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    assert_eq!(fixture.run_to_completion(), "review ship");
    assert_eq!(fixture.format_nodes(), "review:done ship:done fix:skipped");

    let mut fixture = EngineFixture::with_started_run(builder.with_fail_at_max());
    fixture.reply_with_text("review", "OUTPUT verdict: no");
    assert_eq!(fixture.format_nodes(), "review:done ship:queued fix:ready");
    fixture.run_with_replies("review=no");
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);
}

#[test]
fn a_side_branch_of_a_loop_body_waits_for_the_last_iteration() {
    let builder = WorkflowBuilder::new("a>docs, a>b").with_loop("b>a", 2);
    assert_eq!(
        EngineFixture::with_started_run(builder).run_to_completion(),
        "a b a b docs"
    );
}

#[test]
fn a_loop_whose_target_was_skipped_is_not_taken() {
    let builder = WorkflowBuilder::new("a>j, b>j")
        .with_when("a>b", "go")
        .with_loop("j>b", 3);
    assert_eq!(
        EngineFixture::with_started_run(builder).run_with_replies("a=stay"),
        "a j"
    );
}

#[test]
fn two_reviewers_run_in_parallel_and_either_restarts_both() {
    let builder = WorkflowBuilder::new("code>r1>merge, code>r2>merge, r1>notes");
    let builder = builder
        .with_loop("r1>code", 3)
        .with_until("ok")
        .with_loop("r2>code", 3)
        .with_until("ok");
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.complete_steps("code");
    assert_eq!(fixture.take_steps(), "r1 r2");
    fixture.complete_steps("r1");
    assert_eq!(fixture.take_steps(), "");
    fixture.reply_with_text("r2", "OUTPUT verdict: no");
    assert_eq!(fixture.run_to_completion(), "code r1 r2 merge notes");
}

#[test]
fn an_inner_loop_resets_its_count_on_each_outer_iteration() {
    let builder = WorkflowBuilder::new("a>b>c")
        .with_loop("b>b", 2)
        .with_loop("c>a", 2);
    assert_eq!(
        EngineFixture::with_started_run(builder).run_to_completion(),
        "a b b c a b b c"
    );
    let single_source_builder = WorkflowBuilder::new("a>b")
        .with_loop("b>a", 2)
        .with_loop("b>b", 2);
    assert_eq!(
        EngineFixture::with_started_run(single_source_builder).run_to_completion(),
        "a b b a b b"
    );
}

#[test]
fn loops_that_only_overlap_keep_their_counts() {
    let builder = WorkflowBuilder::new("a>b>c")
        .with_loop("b>a", 2)
        .with_loop("c>b", 2);
    assert_eq!(
        EngineFixture::with_started_run(builder).run_to_completion(),
        "a b a b c b c"
    );
}

#[test]
fn a_later_iteration_gets_its_previous_outputs_and_the_feedback() {
    let mut fixture = EngineFixture::with_started_run(
        build_review_loop()
            .with_output("code", "patch")
            .with_required_input("review", "patch"),
    );
    assert!(
        !fixture
            .take_step("code")
            .text
            .contains("sent the work back")
    );
    fixture.reply_with_text("code", "first try");
    fixture.reply_with_text("review", "Line 7 leaks.\nOUTPUT verdict: no");
    assert!(fixture.get_node("code").outputs.is_empty());
    let step = fixture.take_step("code");
    assert_eq!(step.attempt, 2);
    for part in [
        "Your previous patch: first try",
        "> Line 7 leaks.\n> OUTPUT",
    ] {
        assert!(step.text.contains(part), "{}", step.text);
    }
    fixture.reply_with_text("code", "second try");
    assert_eq!(fixture.take_step("review").inputs["patch"], "second try");
}

#[test]
fn a_run_fails_when_it_needs_more_than_a_thousand_steps() {
    let builder = WorkflowBuilder::new("a>b>c>d")
        .with_loop("a>a", 8)
        .with_loop("b>a", 8);
    let mut fixture =
        EngineFixture::with_started_run(builder.with_loop("c>a", 8).with_loop("d>a", 8));
    fixture.run_to_completion();
    assert_eq!(fixture.steps.len(), 1000);
    assert_eq!(fixture.get_failure_code(), FailureCode::TooManySteps);
}

#[test]
fn a_side_branch_waits_again_when_a_recovery_reopens_the_preceding_loop() {
    let recovery = v1::Edge {
        source: "c".into(),
        target: "b".into(),
        on_fail: Some(v1::OnFail::default()),
        ..v1::Edge::default()
    };
    let builder = WorkflowBuilder::new("a>b>c, a>side>later").with_loop("b>a", 1);
    let mut fixture = EngineFixture::with_started_run(
        builder.modify_workflow(|workflow| workflow.edges.push(recovery)),
    );
    fixture.complete_steps("a b");

    let mut in_progress_fixture = fixture.clone();
    in_progress_fixture.fail_step("c");
    in_progress_fixture.complete_steps("side");
    assert_eq!(
        in_progress_fixture.get_node("later").status(),
        v1::NodeStatus::Queued
    );
    in_progress_fixture.complete_steps("b");
    assert_eq!(in_progress_fixture.run_to_completion(), "c later");

    let single_step_poll = v1::PollRequest {
        max_steps: 1,
        ..build_poll(HOST)
    };
    let step_c = fixture.send_poll(single_step_poll).unwrap().steps.remove(0);
    fixture.report_step(&step_c, Kind::Reply(build_failed_reply("it broke")));
    assert_eq!(fixture.run_to_completion(), "b c side later");
}
