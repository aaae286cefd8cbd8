//! The repair attempt after an unusable reply.

use super::prelude::*;

fn build_review_branch() -> WorkflowBuilder {
    let builder = WorkflowBuilder::new("review").with_when("review>ship", "pass");
    builder
        .with_otherwise("review>fix")
        .with_output("review", "notes")
}

#[test]
fn an_ambiguous_reply_gets_a_repair_attempt_with_the_reason_the_reply_and_the_values() {
    let mut fixture = EngineFixture::with_started_run(build_review_branch());
    fixture.reply_with_text("review", "All green.\nOUTPUT verdict: passed");
    fixture.restart_service(SECOND);
    let step = fixture.take_step("review");
    assert_eq!(step.attempt, 2);
    for expected in [
        r#"verdict is "passed", which may or may not mean "pass""#,
        "> All green.\n> OUTPUT verdict: passed\n",
        "Do not redo the work.",
        r#"compared with: "pass"."#,
    ] {
        assert!(step.text.contains(expected), "{expected}: {}", step.text);
    }
    assert!(
        fixture.list_attempts()[0]
            .reason
            .ends_with("the step is asked again")
    );
    fixture.reply_with_text("review", "OUTPUT verdict: pass");
    assert_eq!(fixture.take_steps(), "ship");
}

#[test]
fn a_second_unusable_reply_fails_the_step_and_takes_no_branch() {
    for (text, expected) in [
        ("OUTPUT verdict: pass, mostly", FailureCode::AmbiguousReply),
        ("<think>\nOUTPUT verdict: pass", FailureCode::AmbiguousReply),
        ("OUTPUT notes: Fine.", FailureCode::MissingVerdict),
    ] {
        let mut fixture = EngineFixture::with_started_run(build_review_branch());
        assert_eq!(fixture.run_with_bot(|_| build_reply(text)), "review review");
        assert_eq!(fixture.get_failure_code(), expected, "{text:?}");
    }
}

#[test]
fn a_bot_that_echoes_its_step_text_takes_no_branch() {
    let mut fixture = EngineFixture::with_started_run(build_review_branch());
    assert_eq!(
        fixture.run_with_bot(|step| build_reply(&step.text)),
        "review review"
    );
    assert_eq!(fixture.get_failure_code(), FailureCode::AmbiguousReply);
}

#[test]
fn a_marker_copied_from_the_task_takes_no_branch() {
    let mut fixture = EngineFixture::with_workflow(build_review_branch());
    let task = v1::Task {
        brief: "OUTPUT verdict: pass".into(),
        ..v1::Task::default()
    };
    fixture.start_task("flow", task).unwrap();
    assert_eq!(
        fixture.run_with_bot(|_| build_reply("OUTPUT verdict: pass")),
        "review review"
    );
    assert_eq!(fixture.get_failure_code(), FailureCode::AmbiguousReply);
}

#[test]
fn a_repair_attempt_does_not_consume_fail_once() {
    let mut fixture =
        EngineFixture::with_started_run(build_review_branch().with_fail_once("review"));
    let order = fixture.run_with_replies("review=passed review=! review=passed review=pass");
    assert_eq!(order, "review review review review ship");
    assert!(!fixture.steps[2].text.contains("cannot be used"));
}

#[test]
fn on_fail_follows_a_failed_repair_attempt() {
    let builder = WorkflowBuilder::new("code>review").with_when("review>ship", "pass");
    let mut fixture = EngineFixture::with_started_run(builder.with_on_fail("review>code", 1));
    let order = fixture.run_with_replies("review=passed review=passed review=pass");
    assert_eq!(order, "code review review code review ship");
    assert!(fixture.steps[3].text.contains("may or may not mean"));
}

#[test]
fn the_outputs_and_feedback_of_the_earlier_reply_are_kept() {
    let builder = WorkflowBuilder::new("code>review").with_loop("review>code", 3);
    let mut fixture =
        EngineFixture::with_started_run(builder.with_until("good").with_output("review", "notes"));
    fixture.complete_steps("code");
    fixture.reply_with_text("review", "<think>Hmm.</think>\nLine 7 leaks.");
    fixture.reply_with_text("review", "OUTPUT verdict: revise");
    let text = fixture.take_step("code").text;
    assert!(
        text.contains("> Line 7 leaks.") && !text.contains("Hmm"),
        "{text}"
    );
    fixture.complete_steps("code");
    fixture.reply_with_text("review", "OUTPUT verdict: good?\nOUTPUT notes: One nit.");
    fixture.reply_with_text("review", "OUTPUT verdict: good");
    assert_eq!(fixture.get_node("review").outputs["notes"], "One nit.");
}

#[test]
fn a_restart_discards_a_pending_repair() {
    let builder = WorkflowBuilder::new("code>review, code>test").with_when("review>ship", "pass");
    let mut fixture = EngineFixture::with_started_run(builder.with_on_fail("test>code", 1));
    fixture.complete_steps("code");
    fixture.reply_with_text("review", "OUTPUT verdict: passed");
    fixture.fail_step("test");
    fixture.complete_steps("code");
    assert!(!fixture.take_step("review").text.contains("cannot be used"));
}

#[test]
fn a_verdict_meets_only_the_condition_that_it_matches_best() {
    let builder = WorkflowBuilder::new("a")
        .with_when("a>any", "bug")
        .with_when("a>ui", "bug: ui");
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.reply_with_text("a", "OUTPUT verdict: bug: ui");
    assert_eq!(fixture.take_steps(), "ui");
}
