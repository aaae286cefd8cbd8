use super::*;

#[test]
fn a_value_equals_a_condition_regardless_of_formatting() {
    for value in [
        "pass",
        "  PASS \r\nAll 12 tests ran.",
        "\u{feff}\n\nPass.",
        "**Pass**.",
        "**Pass.**",
        "`pass`",
        "_pass_",
        "\"pass\"",
        "“Pass”。",
        "- pass",
        "## Pass",
        "```text\npass\n```",
    ] {
        assert!(is_same_value(value, "pass"), "{value:?}");
        assert!(is_same_value("pass", value), "{value:?}");
    }
    assert!(is_same_value("「通过」。", "通过"));
    assert!(is_same_value("ÉCHEC", "échec"));
}

#[test]
fn a_value_with_added_or_missing_text_is_not_equal() {
    for (value, expected) in [
        ("passed", "pass"),
        ("not pass", "pass"),
        ("pass, mostly", "pass"),
        ("pass?", "pass"),
        ("~~pass~~", "pass"),
        ("fail\npass", "pass"),
        ("", "pass"),
        (">5", "5"),
        ("-5", "5"),
        ("#5", "5"),
        ("*", "_"),
    ] {
        assert!(!is_same_value(value, expected), "{value:?}");
    }
}

#[test]
fn a_verdict_with_decoration_or_a_plain_comment_matches() {
    for (verdict, expected) in [
        ("pass\u{1b}[0m", "pass"),
        ("pass ✅", "pass"),
        ("✔️ **PASS**", "pass"),
        ("Pass!", "pass"),
        ("good — it scans well", "good"),
        ("**Pass.** All 12 tests ran.", "pass"),
        ("pass (41 passed, 0 failed)", "pass"),
        ("pass - no tests fail", "pass"),
        ("fail ❌", "fail"),
        ("fail, because 3 tests do not pass", "fail"),
        ("通过！", "通过"),
        ("通过：测试全绿。", "通过"),
        ("bug: ui", "bug: ui"),
        ("bug: ui 🐛", "bug: ui"),
        ("bug: api", "bug"),
        ("1.5", "1.5"),
    ] {
        let values = ["pass", "fail", "good", "通过", "bug", "bug: ui", "1", "1.5"];
        let actual = match_verdict(verdict, &values);
        assert_eq!(actual, VerdictMatch::Equal(expected), "{verdict:?}");
    }
}

#[test]
fn a_qualified_inflected_or_mistyped_verdict_is_ambiguous() {
    for (verdict, value) in [
        ("passed", "pass"),
        ("passing", "pass"),
        ("pas", "pass"),
        ("pass, mostly", "pass"),
        ("pass — but 3 tests fail", "pass"),
        ("pass (3 failures)", "pass"),
        ("Pass. Actually no.", "pass"),
        ("pass ❌", "pass"),
        ("pass/fail", "pass"),
        ("pass-with-nits", "pass"),
        ("~~pass~~", "pass"),
        ("[\"pass\"]", "pass"),
        ("Overall: pass", "pass"),
        ("fail — pass", "pass"),
        ("<your answer>", "pass"),
        ("✅", "pass"),
        ("good?", "good"),
        ("Looks good to me", "good"),
        ("not quite good", "good"),
        ("approve", "approved"),
        ("approval", "approve"),
        ("okay", "ok"),
        ("changes_requested", "changes requested"),
        ("denied", "reject"),
        ("通过，但有问题", "通过"),
        ("基本通过", "通过"),
        ("通过？", "通过"),
    ] {
        let actual = match_verdict(verdict, &[value]);
        assert_eq!(actual, VerdictMatch::Near(value), "{verdict:?}");
    }
    let actual = match_verdict("not approved", &["approved", "rejected"]);
    assert_eq!(actual, VerdictMatch::Near("approved"));
}

#[test]
fn a_clearly_different_verdict_is_not_ambiguous() {
    for (verdict, value) in [
        ("revise", "good"),
        ("revise — a good start, but line 2 is weak", "good"),
        ("not approved", "approved"),
        ("不通过", "通过"),
        ("disapprove", "approve"),
        ("invalid", "valid"),
        ("no-go", "go"),
        ("no", "no changes"),
        ("billing — not a bug", "bug"),
        ("password", "pass"),
        ("review", "revise"),
        ("slow", "low"),
        ("tier 2", "tier 1"),
        ("plan b", "plan a"),
        ("needs-docs", "needs-tests"),
        ("5.5", "5"),
    ] {
        assert_eq!(
            match_verdict(verdict, &[value]),
            VerdictMatch::Other,
            "{verdict:?}"
        );
    }
}

#[test]
fn later_lines_may_comment_on_a_verdict_but_not_contradict_it() {
    let step = StepFixture::new_review();
    step.assert_verdict(
        "OUTPUT verdict: pass\n\nLet me know if anything fails!",
        "pass",
    );
    for later_line in [
        "fail",
        "- Rejected",
        "Wait, 3 tests are red.",
        "Verdict: fail",
    ] {
        let defect = step.get_defect(&format!("OUTPUT verdict: pass\n\n{later_line}"));
        assert!(
            matches!(defect, Defect::ContradictedVerdict { .. }),
            "{later_line:?}"
        );
    }
}

#[test]
fn a_sentence_is_not_a_verdict() {
    let text = "OUTPUT verdict: I was unable to run the tests";
    let defect = StepFixture::new_review().get_defect(text);
    assert_eq!(defect, Defect::SentenceVerdict("verdict".into()));
}

#[test]
fn a_structured_verdict_is_ambiguous_by_the_same_rules() {
    let mut reply = create_reply("OUTPUT notes: Fine.");
    reply.outputs.insert("verdict".into(), "passed".into());
    let ParsedReply::Unusable(defect, outputs) = StepFixture::new_review().parse_reply(&reply)
    else {
        panic!("the verdict was accepted");
    };
    let expected = r#"verdict is "passed", which may or may not mean "pass""#;
    assert_eq!(defect.to_string(), expected);
    assert_eq!(
        ParsedReply::Done(outputs),
        create_done_result(&[("notes", "Fine.")])
    );
}

#[test]
fn a_different_approval_is_ambiguous_if_a_condition_names_one() {
    for verdict in [
        "approved", "LGTM", "ok", "success", "true", "Ship it!", "通过",
    ] {
        assert!(is_approval(verdict), "{verdict:?}");
        let actual = match_verdict(verdict, &["fail", "pass"]);
        assert_eq!(actual, VerdictMatch::Near("pass"), "{verdict:?}");
        assert_eq!(match_verdict(verdict, &["bug"]), VerdictMatch::Other);
    }
    assert_eq!(
        match_verdict("ok", &["pass", "ok"]),
        VerdictMatch::Equal("ok")
    );
    let defect = StepFixture::new(&["verdict"], &["pass"]).get_defect("{\"verdict\": true}");
    assert!(matches!(defect, Defect::NearVerdict { .. }));
}

#[test]
fn only_an_unqualified_approval_is_an_approval() {
    for value in ["**Yes.**", "y", "approve — looks good", "👍", "同意。"] {
        assert!(is_approval(value), "{value:?}");
    }
    for value in ["", "no", "not approved", "ok?", "yes, but later", "go away"] {
        assert!(!is_approval(value), "{value:?}");
    }
}
