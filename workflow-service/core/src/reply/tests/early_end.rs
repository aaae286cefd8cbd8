//! Early ends and failure phrases.

use super::{EarlyEnd::*, *};
use crate::reply::early_end::get_guidance;

fn get_early_end(parsed_reply: ParsedReply) -> Option<EarlyEnd> {
    match parsed_reply {
        ParsedReply::EarlyEnd(early_end, _) => Some(early_end),
        _ => None,
    }
}

#[track_caller]
fn assert_early_end(node_name: &str, texts: &[&str], expected: Option<EarlyEnd>) {
    for text in texts {
        assert_eq!(
            get_early_end(parse_for_node(node_name, create_reply(text))),
            expected,
            "{text:?}"
        );
    }
}

#[test]
fn each_reason_ends_the_run_from_a_line_or_a_declared_output_of_any_node() {
    for early_end in EarlyEnd::ALL {
        let name = early_end.as_str();
        let line = format!("Sorry.\nEARLY-END {name}\nBye.");
        let output = format!("See the thread.\n\nOUTPUT verdict: {name}");
        let fenced_text = format!("```\n{name}\n```\n");
        assert_early_end(
            "Coder",
            &[&line, &output, &fenced_text, name],
            Some(early_end),
        );
        let mut reply = create_reply("");
        reply.outputs.insert("Verdict".into(), name.into());
        assert_eq!(
            get_early_end(parse_for_node("Coder", reply)),
            Some(early_end)
        );
    }
}

#[test]
fn an_early_end_line_is_parsed_regardless_of_formatting() {
    let texts = [
        "\u{feff}early-end NEEDS-HUMAN\r\n",
        "Unclear.\r\n\r\n**EARLY-END needs-human**\r\n",
        "**EARLY-END:** needs-human.",
        "EARLY-END：needs-human",
        "- `EARLY-END needs-human`",
        "### EARLY-END needs-human",
        "\n```text\nUnclear.\nEARLY-END needs-human\n```\n",
        "EARLY-END needs-human — the spec is unclear",
    ];
    assert_early_end("Coder", &texts, Some(NeedsHuman));
}

#[test]
fn a_quoted_negated_or_absent_label_does_not_end_the_run() {
    let texts = [
        "The needs-human label is not set",
        "The title is \"Add a needs-human label\".",
        "Not already-claimed.",
        "OUTPUT verdict: not needs-human",
        "OUTPUT verdict: go\nOUTPUT undeclared: needs-human",
        "OUTPUT verdict:\n- needs-human\n- bug",
        "No EARLY-END needs-human here",
        "EARLY-END needs-human does not apply",
        "EARLY-END tired",
        "EARLY-END: none",
        "EARLY-ENDneeds-human",
        "> EARLY-END needs-human",
        "The log says:\n```\nEARLY-END needs-human\n```",
        "```\nEARLY-END needs-human\n```\n```\nok\n```",
    ];
    assert_early_end("Triage", &texts, None);
}

#[test]
fn an_output_that_only_begins_with_a_reason_does_not_end_the_run() {
    let texts = [
        "## Needs-human\nNone this week. Going on.",
        "OUTPUT verdict:\nneeds-human\nbug\ndocs",
        "OUTPUT verdict: open-pr\nwas checked: there is none",
    ];
    assert_early_end("Coder", &texts, None);
}

#[test]
fn phrases_end_the_run_on_a_guided_node() {
    let open_pr_texts = [
        "There is an open PR already.",
        "The ticket already has an open PR (#12).",
        "It HAS AN **OPEN PR**, so I did not claim it.",
        "I did not look far, but found an open PR.",
        "I've looked and found an\r\nopen PR that's nearly done.",
        "该任务has an open PR。",
    ];
    assert_early_end("Claim", &open_pr_texts, Some(OpenPr));
    let tip_unchanged_texts = [
        "No new commits, tip unchanged.",
        "Tip unchanged: no new commits",
        "- no new commits\n- _tip unchanged_",
        "Nothing to test - unchanged tip",
    ];
    assert_early_end("verify", &tip_unchanged_texts, Some(TipUnchanged));
}

#[test]
fn a_negated_questioned_quoted_or_partial_phrase_does_not_end_the_run() {
    let texts = [
        "I have not found an open PR",
        "I haven’t found an open PR.",
        "I have not\nfound an open PR.",
        "I have not, so far, found an open PR.",
        "There is no open PR already.",
        "I checked whether it has an open PR.",
        "**Has an open PR:** No",
        "| tip unchanged | false |",
        "Tip unchanged? It moved.",
        "It has an open PRD.",
        "The tooltip unchanged is fine.",
        "The tip-unchanged case is ruled out.",
        "I looked at the tip. Unchanged files were skipped.",
        "The title is \"Warn when an issue has an open PR\".",
        "The title is 'Stop if it's seen, tip unchanged'.",
        "> It already has an open PR",
        "Log:\n```\ntip unchanged\n```",
    ];
    assert_early_end("Verify", &texts, None);
}

#[test]
fn phrases_are_recognized_only_on_a_guided_node() {
    let reply = create_reply("Done; it now has an open PR.");
    for (name, is_guidance_enabled, expected) in [
        ("Coder", None, None),
        ("Coder", Some(true), Some(OpenPr)),
        ("TRIAGE", None, Some(OpenPr)),
        ("Triage", Some(false), None),
    ] {
        let node = Node {
            name: name.into(),
            early_end_guidance: is_guidance_enabled,
            ..Node::default()
        };
        assert_eq!(get_guidance(&node).is_some(), expected.is_some());
        let step = StepFixture {
            node,
            ..StepFixture::default()
        };
        assert_eq!(
            get_early_end(step.parse_reply(&reply)),
            expected,
            "{name} {is_guidance_enabled:?}"
        );
    }
}

#[test]
fn the_guidance_lists_every_marker_and_echoing_it_does_not_end_the_run() {
    let node = Node {
        early_end_guidance: Some(true),
        ..Node::default()
    };
    let guidance = get_guidance(&node).unwrap();
    for early_end in EarlyEnd::ALL {
        assert!(guidance.contains(&format!("EARLY-END {}", early_end.as_str())));
    }
    assert_early_end("Verify", &[guidance], None);
}

#[test]
fn an_early_end_takes_precedence_over_a_failure() {
    let mut reply = create_reply("The model call failed.\nEARLY-END needs-human");
    assert_eq!(
        get_early_end(parse_for_node("Coder", reply.clone())),
        Some(NeedsHuman)
    );
    reply.failed = Some(true);
    assert_eq!(
        get_early_end(parse_for_node("Coder", reply)),
        Some(NeedsHuman)
    );
}

#[test]
fn the_failure_phrases_fail_a_step() {
    for text in [
        "Coder could not answer your message: 429",
        "\u{feff}**Model call failed** (timeout)\r\n",
        "No retries left and the model call failed",
        "错误：model call failed",
    ] {
        assert_eq!(
            parse_for_node("Coder", create_reply(text)),
            ParsedReply::Failed,
            "{text:?}"
        );
    }
}

#[test]
fn a_rate_limit_or_a_quoted_failure_does_not_fail_a_step() {
    for text in [
        "Saw a 429 once",
        "We hit the rate limit, then went on.",
        "Fixed the \"model call failed\" message.",
        "Fixed `model call failed`.",
        "> model call failed\n\nThat is fixed.",
        "```\nmodel call failed\n```",
        "The remodel call failed.",
    ] {
        let parsed_reply = parse_for_node("Coder", create_reply(text));
        assert_eq!(parsed_reply, create_done_result(&[("verdict", text)]));
    }
}

#[test]
fn structured_fields_take_precedence_over_phrases() {
    let mut reply = create_reply("One model call failed.");
    reply.failed = Some(false);
    assert!(matches!(
        parse_for_node("Coder", reply),
        ParsedReply::Done(_)
    ));
    let mut reply = create_reply("One model call failed. It has an open PR.");
    reply.outputs.insert("verdict".into(), "go".into());
    assert_eq!(
        parse_for_node("Claim", reply),
        create_done_result(&[("verdict", "go")])
    );
}

#[test]
fn a_reply_that_marks_its_outputs_is_not_searched_for_phrases() {
    let text = "The branch has an open PR, and a model call failed.\nOUTPUT verdict: fail";
    assert_eq!(
        parse_for_node("verify", create_reply(text)),
        create_done_result(&[("verdict", "fail")])
    );
}

#[test]
fn a_phrase_does_not_replace_a_verdict() {
    let mut step = StepFixture::new_review();
    step.node.name = "verify".into();
    let defect = step.get_defect("The branch has an open PR, and 3 tests are red.");
    assert_eq!(defect, Defect::MissingVerdict("verdict".into()));
}

#[test]
fn an_early_end_line_is_excluded_from_output_values() {
    for text in [
        "OUTPUT verdict: Unclear.\n\nEARLY-END needs-human\n",
        "Unclear.\nEARLY-END needs-human",
        "EARLY-END needs-human\nOUTPUT verdict: Unclear.",
    ] {
        let outputs = Outputs::from([("verdict".into(), "Unclear.".into())]);
        let expected = ParsedReply::EarlyEnd(NeedsHuman, outputs);
        assert_eq!(
            parse_for_node("Coder", create_reply(text)),
            expected,
            "{text:?}"
        );
    }
}

#[test]
fn an_early_end_line_without_one_clear_reason_is_ambiguous() {
    for text in [
        "EARLY-END open-pr\nOn second thought:\nEARLY-END needs-human",
        "EARLY-END needs-human does not apply",
        "EARLY-END needs-human?",
        "EARLY-END blocked",
        "OUTPUT draft: To stop, write\nEARLY-END open-pr\nas the last line.",
    ] {
        let defect = StepFixture::new(&["draft"], &[]).get_defect(text);
        assert!(matches!(defect, Defect::UnclearEarlyEnd(_)), "{text:?}");
    }
}

#[test]
fn an_early_end_phrase_with_other_content_is_ambiguous() {
    let mut step = StepFixture::new(&["result"], &[]);
    step.node.name = "verify".into();
    for text in [
        "The branch has an open PR, and 3 tests are red.\nResult: fail",
        "{\"result\":\"fail\",\"why\":\"x\"}\nThe branch has an open PR.",
        "The issue is about the message shown when a user has an open PR. Plan: change ui.rs.",
        "It has an open PR, but it is not for this issue.",
        "It has an open PR.\n```\n3 failed\n```",
        "It has an open PR，测试失败。",
    ] {
        let defect = step.get_defect(text);
        assert_eq!(
            defect,
            Defect::UnclearEndPhrase("has an open pr", OpenPr),
            "{text:?}"
        );
        assert!(defect.to_string().contains("EARLY-END open-pr"));
    }
    assert_early_end(
        "claim",
        &["The issue already has an open PR, #15."],
        Some(OpenPr),
    );
}

#[test]
fn a_failure_phrase_with_other_content_is_ambiguous() {
    let step = StepFixture::new(&["draft"], &[]);
    for text in [
        "When the API is down, the log says model call failed and we retry.",
        "The log says model call failed.",
        "Model call failed: a runbook\n\nFirst, check the key.",
    ] {
        let expected = Defect::UnclearFailurePhrase("model call failed");
        assert_eq!(step.get_defect(text), expected, "{text:?}");
        let parsed_reply = step.parse_text(&format!("OUTPUT draft: {text}"));
        assert_eq!(parsed_reply, create_done_result(&[("draft", text)]));
    }
}
