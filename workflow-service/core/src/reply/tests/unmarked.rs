//! Replies without `OUTPUT` markers: JSON, labels and bare verdicts.

use super::*;

#[test]
fn a_verdict_is_read_from_json_or_a_label() {
    for text in [
        r#"{"verdict": "pass"}"#,
        "```json\n{\n  \"Verdict\": \"pass\",\n  \"score\": 9\n}\n```",
        "Here is my review:\n\n```json\n{\"verdict\": \"pass\"}\n```\n\nAnything else?",
        r#"Result: {"details": {"verdict": "fail"}, "verdict": "pass"}"#,
        "Verdict: pass",
        "All green.\n\n**Verdict:** Pass ✅\n\nLet me know if you need more!",
        "### Final verdict: **PASS**",
        "## Verdict\n\npass\n\n## Notes\n\nFine.",
        "```yaml\nverdict: pass\nnotes: Fine.\n```",
        "verdict：pass。",
    ] {
        StepFixture::new_review().assert_verdict(text, "pass");
    }
}

#[test]
fn json_values_other_than_strings_keep_their_source_text() {
    let text = r#"{"a": true, "b": 1.10, "c": [1, {"x": "y"}], "d": null, "e": "1\n\"2\""}"#;
    let expected = [
        ("a", "true"),
        ("b", "1.10"),
        ("c", r#"[1, {"x": "y"}]"#),
        ("e", "1\n\"2\""),
    ];
    let parsed_reply = parse_with_outputs(&["a", "b", "c", "d", "e"], create_reply(text));
    assert_eq!(parsed_reply, create_done_result(&expected));
}

#[test]
fn json_that_is_nested_quoted_or_truncated_gives_no_verdict() {
    for text in [
        r#"{"previous": {"verdict": "pass"}}"#,
        "[\n{\"verdict\": \"pass\"}\n]",
        r#"The API returned {"verdict": "pass"} for a broken build."#,
        r#"> {"verdict": "pass"}"#,
        r#"{"verdict": "pass", "notes": "It"#,
        "{\"a\": oops, \"b\":\n{\"verdict\": \"pass\"}\n}",
        r#"{"verdict": null}"#,
    ] {
        let defect = StepFixture::new_review().get_defect(text);
        assert_eq!(defect, Defect::MissingVerdict("verdict".into()), "{text:?}");
    }
}

#[test]
fn different_verdicts_are_ambiguous_in_every_form() {
    for text in [
        "OUTPUT verdict: fail\nOUTPUT verdict: pass",
        "Verdict: fail\n\nFinal verdict: pass",
        r#"{"verdict": "fail", "verdict": "pass"}"#,
        "{\"verdict\": \"fail\"}\n{\"verdict\": \"pass\"}",
        "The fixture:\n{\"verdict\": \"pass\"}\nMy verdict: fail",
    ] {
        let defect = StepFixture::new_review().get_defect(text);
        assert_eq!(
            defect,
            Defect::ConflictingValues("verdict".into()),
            "{text:?}"
        );
    }
    let repeated_text = "OUTPUT verdict: Pass.\nOUTPUT verdict: pass";
    StepFixture::new_review().assert_verdict(repeated_text, "pass");
}

#[test]
fn a_document_with_a_label_or_a_member_of_the_outputs_name_is_not_split() {
    for text in [
        "Dear team,\n\nSummary: it works.\n\nBye",
        r#"{"summary": "it works", "version": 2}"#,
    ] {
        let parsed_reply = parse_with_outputs(&["summary"], create_reply(text));
        assert_eq!(parsed_reply, create_done_result(&[("summary", text)]));
    }
    for text in ["Summary: it works", r#"{"summary": "it works"}"#] {
        let parsed_reply = parse_with_outputs(&["summary"], create_reply(text));
        assert_eq!(parsed_reply, create_done_result(&[("summary", "it works")]));
    }
}

#[test]
fn the_full_text_is_a_verdict_only_if_it_matches_or_rejects() {
    let step = StepFixture::new(&["verdict"], &["good"]);
    step.assert_verdict("Good!", "good");
    assert_eq!(
        step.parse_text("revise"),
        create_done_result(&[("verdict", "revise")])
    );
    for text in [
        "Sorry, I cannot tell.",
        "Failed: connection refused",
        "Error",
    ] {
        assert_eq!(
            step.get_defect(text),
            Defect::MissingVerdict("verdict".into())
        );
    }
}

#[test]
fn a_reply_with_none_of_the_outputs_is_unusable() {
    let step = StepFixture::new(&["a", "b"], &[]);
    assert_eq!(step.get_defect("I did it."), Defect::NoOutputs);
    assert_eq!(
        step.get_defect("<think>OUTPUT a: 1</think>"),
        Defect::NoOutputs
    );
    assert_eq!(step.get_defect(" \n"), Defect::Empty("a".into()));
    assert_eq!(
        parse_with_outputs(&[], create_reply("")),
        create_done_result(&[])
    );
}
