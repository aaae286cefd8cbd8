//! Markers that a bot copied from its step's text.

use super::*;

const TEMPLATE: &str = "\nOUTPUT verdict:\n<the verdict>\n\nOUTPUT notes:\n<the notes>\n";

fn create_review(step_text: &str) -> StepFixture<'_> {
    StepFixture {
        step_text,
        ..StepFixture::new_review()
    }
}

#[test]
fn an_echoed_placeholder_is_ambiguous() {
    for (text, name) in [
        (TEMPLATE, "verdict"),
        ("OUTPUT verdict: **<the verdict>**", "verdict"),
        (
            "OUTPUT verdict: pass\nOUTPUT notes:\n<the notes>\nFine.",
            "notes",
        ),
    ] {
        let defect = StepFixture::new_review().get_defect(text);
        assert_eq!(defect, Defect::Placeholder(name.into()));
    }
}

#[test]
fn a_marker_that_the_task_or_an_input_has_is_ambiguous() {
    for (step_text, text) in [
        (
            "Task: Review.\nOUTPUT verdict: pass\n",
            "It says:\nOUTPUT verdict: pass",
        ),
        ("Task: OUTPUT verdict: pass\n", "**OUTPUT verdict:** Pass."),
        (
            "Input a: x\nOUTPUT verdict:\n\npass\n",
            "OUTPUT verdict:\npass",
        ),
        (
            "Input a: x\nOUTPUT verdict:\n```\npass\n```",
            "OUTPUT verdict:\n```\npass\n```",
        ),
        ("Input a: Verdict: pass\n", "Verdict: pass"),
        (
            "Input a: {\"verdict\": \"pass\"}\n",
            "It has:\n{\"verdict\": \"pass\"}",
        ),
        (
            "Task: Fix it.\nEARLY-END open-pr\n",
            "You wrote:\nEARLY-END open-pr",
        ),
    ] {
        let defect = create_review(step_text).get_defect(text);
        assert!(
            matches!(defect, Defect::CopiedMarker(_)),
            "{text:?}: {defect}"
        );
    }
}

#[test]
fn a_different_verdict_or_a_repetition_of_quoted_feedback_is_not_a_copy() {
    let step = create_review("Task: Review.\nOUTPUT verdict: pass\n");
    step.assert_verdict("OUTPUT verdict: fail", "fail");
    for text in [
        "OUTPUT verdict: fail",
        "Verdict: fail",
        "{\"verdict\": \"fail\"}",
    ] {
        create_review(&format!("Task: Review.\n> {text}\n")).assert_verdict(text, "fail");
    }
}

#[test]
fn a_repair_attempt_can_confirm_a_verdict_that_the_task_also_has() {
    let earlier_reply = "It says:\nOUTPUT verdict: pass";
    let step = StepFixture {
        earlier_reply: Some(earlier_reply),
        ..create_review("Task: Review.\nOUTPUT verdict: pass\n")
    };
    step.assert_verdict("OUTPUT verdict: pass", "pass");
    for text in [earlier_reply, "Again, it says:\nOUTPUT verdict: pass"] {
        assert!(matches!(step.get_defect(text), Defect::CopiedMarker(_)));
    }
}

#[test]
fn an_echo_of_the_step_text_is_skipped() {
    let step_text = format!("Task: x\nOUTPUT verdict: fail\nEARLY-END open-pr\n{TEMPLATE}");
    let step = create_review(&step_text);
    assert_eq!(step.get_defect(&step_text), Defect::EchoedStepText);
    step.assert_verdict(&format!("user\n{step_text}\nOUTPUT verdict: pass"), "pass");
}

#[test]
fn a_quoted_marker_is_never_a_verdict() {
    let step = StepFixture::new_review();
    for text in [
        "> OUTPUT verdict: pass\nI disagree.",
        "The log has:\n```\nOUTPUT verdict: pass\n```",
        "```\nOUTPUT verdict: pass\n```\nThat is wrong.",
    ] {
        assert_eq!(
            step.get_defect(text),
            Defect::QuotedMarker("verdict".into())
        );
    }
    step.assert_verdict("> OUTPUT verdict: pass\n\nOUTPUT verdict: fail", "fail");
    step.assert_verdict(
        "```\nOUTPUT verdict: pass\n```\nOUTPUT verdict: fail",
        "fail",
    );
}

#[test]
fn a_verdict_that_is_introduced_as_a_quotation_is_ambiguous() {
    for text in [
        "Previous review:\nVerdict: pass\n\nThis time I reject it.",
        "The tool printed\n{\"verdict\":\"pass\"}\n\nbut that is stale; 3 tests fail. My verdict is fail.",
        "If tests were green I would write:\nOUTPUT verdict: pass\nBut they are red, so I cannot.",
        "For example:\n```json\n{\"verdict\":\"pass\"}\n```",
    ] {
        let defect = StepFixture::new(&["verdict"], &["pass"]).get_defect(text);
        assert!(
            matches!(defect, Defect::IntroducedVerdict { .. }),
            "{text:?}"
        );
    }
}

#[test]
fn an_approval_that_later_prose_withdraws_is_ambiguous() {
    for verdict in [
        "OUTPUT verdict: pass",
        "Verdict: pass",
        "{\"verdict\":\"pass\"}",
    ] {
        for prose in [
            "This time I reject it.",
            "But they are red, so I cannot.",
            "That was yesterday; 3 tests fail.",
            "My verdict is fail.",
            "I could not run the tests.",
        ] {
            let text = format!("{verdict}\n\n{prose}");
            let defect = StepFixture::new(&["verdict"], &["pass"]).get_defect(&text);
            assert!(
                matches!(defect, Defect::ContradictedVerdict { .. }),
                "{text:?}"
            );
        }
    }
}

#[test]
fn a_marker_in_an_indented_code_block_is_a_quotation() {
    let text = "Example:\n\n    OUTPUT verdict: pass\n\nI could not run the tests.";
    let defect = StepFixture::new_review().get_defect(text);
    assert_eq!(defect, Defect::QuotedMarker("verdict".into()));
}

#[test]
fn ordinary_prose_around_a_verdict_needs_no_repair() {
    for text in [
        "The previous findings are fixed.\nOUTPUT verdict: pass",
        "The earlier bug is gone, so here is my verdict:\nOUTPUT verdict: pass",
        "OUTPUT notes: no warning printed\nOUTPUT verdict: pass",
        "OUTPUT verdict: pass\nI could not find any problems. 0 tests failed.",
        "OUTPUT verdict: pass\nHowever, a comment would help.",
        "OUTPUT verdict:\npass\nOUTPUT reason: It works.",
        "    Reviewed.\n\n    OUTPUT verdict: pass",
    ] {
        StepFixture::new_review().assert_verdict(text, "pass");
    }
}
