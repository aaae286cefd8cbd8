//! Conditions, skipping, missing verdicts and early ends.

use super::prelude::*;

fn build_fork() -> WorkflowBuilder {
    let builder = WorkflowBuilder::new("a, l>j, r>j, j>k");
    builder.with_when("a>l", "left").with_otherwise("a>r")
}

#[test]
fn the_branch_not_taken_is_skipped_and_blocks_no_join() {
    for (script, expected_order, skipped_node) in
        [("a=left", "a l j k", "r"), ("a=up", "a r j k", "l")]
    {
        let mut fixture = EngineFixture::with_started_run(build_fork());
        assert_eq!(fixture.run_with_replies(script), expected_order);
        assert_eq!(
            fixture.get_node(skipped_node).status(),
            v1::NodeStatus::Skipped
        );
        assert_eq!(fixture.get_status(), RunStatus::Done);
    }
}

#[test]
fn a_skip_propagates_to_otherwise_unreachable_nodes() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a, b>c>d").with_when("a>b", "go"));
    fixture.run_with_replies("a=stay");
    assert_eq!(
        fixture.format_nodes(),
        "a:done b:skipped c:skipped d:skipped"
    );
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn every_matching_or_unconditional_edge_is_taken() {
    let builder = WorkflowBuilder::new("a>always")
        .with_when("a>x", "go")
        .with_when("a>y", "GO");
    let builder = builder.with_when("a>y", "run").with_otherwise("a>z");
    for (script, expected_order) in [
        ("a=go", "a always x y"),
        ("a=run", "a always y"),
        ("a=no", "a always z"),
    ] {
        assert_eq!(
            EngineFixture::with_started_run(builder.clone()).run_with_replies(script),
            expected_order
        );
    }
}

#[test]
fn a_verdict_is_parsed_from_common_model_formats() {
    for reply in [
        "**OUTPUT verdict:** Left.",
        "OUTPUT Verdict:\r\n\"left\"\r\nas…",
        "*Left*",
    ] {
        let mut fixture = EngineFixture::with_started_run(build_fork());
        fixture.reply_with_text("a", reply);
        assert_eq!(fixture.take_steps(), "l", "{reply}");
    }
}

#[test]
fn a_missing_verdict_is_a_failure_even_with_an_otherwise_edge() {
    for reply in ["Sorry, I cannot tell.", "", "OUTPUT verdict:"] {
        let mut fixture = EngineFixture::with_started_run(build_fork().with_fail_once("a"));
        assert_eq!(fixture.run_with_bot(|_| build_reply(reply)), "a a a a");
        assert_eq!(
            fixture.get_failure_code(),
            FailureCode::MissingVerdict,
            "{reply}"
        );
        assert_eq!(fixture.list_attempts()[0].end(), AttemptEnd::Failed);
    }
}

#[test]
fn a_structured_verdict_is_accepted_with_any_value() {
    let mut fixture = EngineFixture::with_started_run(build_fork());
    let mut reply = build_reply("up");
    reply.outputs.insert("verdict".into(), "up".into());
    fixture.send_reply("a", reply);
    assert_eq!(fixture.take_steps(), "r");
}

#[test]
fn a_steps_text_lists_the_condition_values() {
    let mut fixture =
        EngineFixture::with_started_run(build_fork().with_loop("a>a", 2).with_until("sure"));
    assert!(
        fixture
            .take_step("a")
            .text
            .contains(r#"compared with: "left", "sure"."#)
    );
}

#[test]
fn a_skipped_producer_provides_no_input() {
    let mut fixture = EngineFixture::with_started_run(
        build_fork()
            .with_output("l", "x")
            .with_required_input("j", "x"),
    );
    assert_eq!(fixture.run_with_replies("a=up"), "a r");
    assert_eq!(fixture.get_failure_code(), FailureCode::MissingInput);
}

#[test]
fn an_early_end_takes_precedence_over_successors_loops_verdicts_and_recovery() {
    let builder = WorkflowBuilder::new("a>b>c, side")
        .with_loop("b>a", 3)
        .with_until("ok");
    for create_reply in [build_reply, build_failed_reply] {
        let mut fixture = EngineFixture::with_started_run(
            builder.clone().with_on_fail("b>a", 3).with_fail_once("b"),
        );
        fixture.complete_steps("a");
        fixture.send_reply("b", create_reply("EARLY-END needs-human"));
        assert_eq!(fixture.get_status(), RunStatus::Done);
        assert_eq!(fixture.get_run().early_end, "needs-human");
        assert_eq!(
            fixture.format_nodes(),
            "a:done b:done c:skipped side:skipped"
        );
        assert_eq!(fixture.take_steps(), "");
        assert_eq!(fixture.withdrawals[0].node_id, "side");
        assert!(fixture.tree.leases.is_empty());
    }
}

#[test]
fn only_a_guided_step_gets_early_end_instructions_and_phrase_matching() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("code>verify>merge"));
    assert!(!fixture.take_step("code").text.contains("EARLY-END"));
    fixture.reply_with_text("code", "It now has an open PR.");
    assert!(
        fixture
            .take_step("verify")
            .text
            .contains("EARLY-END tip-unchanged")
    );
    fixture.reply_with_text("verify", "No new commits, tip unchanged.");
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(fixture.get_run().early_end, "tip-unchanged");
}
