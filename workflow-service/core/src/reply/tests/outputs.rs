use super::*;

/// Asserts that `text` marks `verdict` as `expected`. Two outputs are declared, so that the full
/// text is not used as a fallback for an undetected marker.
#[track_caller]
fn assert_verdict(text: &str, expected: &str) {
    let parsed_reply = parse_with_outputs(&["verdict", "other"], create_reply(text));
    assert_eq!(
        parsed_reply,
        create_done_result(&[("verdict", expected)]),
        "{text:?}"
    );
}

#[test]
fn a_marker_is_parsed_regardless_of_formatting() {
    for text in [
        "OUTPUT verdict: pass",
        "output Verdict:pass",
        "\u{feff}OUTPUT verdict: pass\r\n",
        "Looks fine.\r\n\r\n**OUTPUT verdict:** pass\r\n\r\n",
        "**OUTPUT verdict**: pass",
        "**OUTPUT verdict: pass**",
        "**OUTPUT** verdict: pass",
        "__OUTPUT verdict__: pass",
        "`OUTPUT verdict: pass`",
        "OUTPUT `verdict`: pass",
        "- OUTPUT verdict: pass",
        "* **OUTPUT verdict:** pass",
        "2. OUTPUT verdict: pass",
        "## OUTPUT verdict: pass",
        "OUTPUT verdict：pass",
        "```text\nOUTPUT verdict: pass\n```",
    ] {
        assert_verdict(text, "pass");
    }
}

#[test]
fn prose_about_outputs_is_not_a_marker() {
    for text in [
        "The OUTPUT verdict: pass",
        "Outputs verdict: pass",
        "Output of the verdict: pass",
    ] {
        let defect = StepFixture::new(&["verdict", "other"], &[]).get_defect(text);
        assert_eq!(defect, Defect::NoOutputs);
    }
}

#[test]
fn a_value_extends_to_the_next_marker() {
    for value in [
        "First paragraph.\n\nSecond paragraph.",
        "see\n```\na\n\nb\n```",
        "```sh\nls\n```\nThat lists the files.",
        "```sh\nls\n```\n\n```sh\npwd\n```",
        "Usage\nOutput format: JSON",
        "Write:\nOUTPUT example: 1\nand stop.",
        "Write:\n```\nOUTPUT other: 1\n```",
    ] {
        for separator in [" ", "\n", "\n\n"] {
            let text = format!("OUTPUT verdict:{separator}{value}\n");
            assert_verdict(&text, value);
            let parsed_reply = parse_with_outputs(
                &["verdict", "other"],
                create_reply(&(text + "OUTPUT other: 2")),
            );
            assert_eq!(
                parsed_reply,
                create_done_result(&[("verdict", value), ("other", "2")])
            );
        }
    }
    assert_verdict("**OUTPUT verdict: one**\n\ntwo", "one\n\ntwo");
    assert_verdict("OUTPUT verdict: one\nOUTPUT undeclared: two", "one");
}

#[test]
fn a_value_that_is_one_fenced_block_is_its_content() {
    for (fence, info_string, content) in [
        ("```", "diff", " a\r\n\n-b "),
        ("```", "diff", " ```\n-a\n+b"),
        ("````", "", "```\na\n```"),
        ("```", "", "# Use\n\n```sh\nls\n```\n\nDone."),
        ("```", "markdown", "# Use\n\n```\nls\n```\n\nDone."),
        ("~~~", "", "```\nOUTPUT other: 1"),
    ] {
        let text = format!("OUTPUT verdict:\n{fence}{info_string}\n{content}\n{fence}\n");
        assert_verdict(&text, content);
    }
}

#[test]
fn a_value_whose_end_is_unknown_is_ambiguous() {
    let step = StepFixture::new(&["a", "b"], &[]);
    for text in [
        "OUTPUT a:\n```\ncut of",
        "OUTPUT a: see\n```\nx\nOUTPUT b: 2",
    ] {
        assert_eq!(step.get_defect(text), Defect::UnclosedFence, "{text:?}");
    }
    let defect = step.get_defect("OUTPUT a: Write this:\nOUTPUT a: 1");
    assert_eq!(defect, Defect::ConflictingValues("a".into()));
}

#[test]
fn the_body_is_the_value_of_a_single_output() {
    let parsed_reply = parse_with_outputs(&["plan"], create_reply("\nFirst.\n\nSecond.\n"));
    assert_eq!(
        parsed_reply,
        create_done_result(&[("plan", "First.\n\nSecond.")])
    );
    assert_eq!(
        StepFixture::new(&["plan"], &[]).get_defect(" \n"),
        Defect::Empty("plan".into())
    );
}

#[test]
fn structured_fields_take_precedence_over_the_text() {
    let mut reply = create_reply("OUTPUT a: text\nOUTPUT b: text");
    reply.outputs.insert("A".into(), "field".into());
    let parsed_reply = parse_with_outputs(&["a", "b"], reply.clone());
    assert_eq!(
        parsed_reply,
        create_done_result(&[("a", "field"), ("b", "text")])
    );
    reply.failed = Some(true);
    assert_eq!(parse_with_outputs(&["a", "b"], reply), ParsedReply::Failed);
}

#[test]
fn a_fence_may_open_on_the_markers_own_line() {
    let text = "**OUTPUT patch:** ```diff\n-a\n\n+b\n```\nOUTPUT verdict: pass";
    let parsed_reply = parse_with_outputs(&["patch", "verdict"], create_reply(text));
    assert_eq!(
        parsed_reply,
        create_done_result(&[("patch", "-a\n\n+b"), ("verdict", "pass")])
    );
}

#[test]
fn a_last_line_that_resembles_a_marker_is_kept_or_ambiguous() {
    let step = StepFixture::new(&["draft"], &[]);
    let value = "Run it.\n\nOUTPUT DIR: /tmp/x";
    for separator in [" ", "\n"] {
        let parsed_reply = step.parse_text(&format!("OUTPUT draft:{separator}{value}"));
        assert_eq!(parsed_reply, create_done_result(&[("draft", value)]));
    }
    let defect = step.get_defect("OUTPUT draft:\nRun it.\n\nOUTPUT dir: /tmp/x");
    assert_eq!(
        defect,
        Defect::UndeclaredMarker("OUTPUT dir: /tmp/x".into())
    );
    let parsed_reply = step.parse_text("OUTPUT draft:\n```\nRun it.\n```\nOUTPUT dir: /tmp/x");
    assert_eq!(parsed_reply, create_done_result(&[("draft", "Run it.")]));
}

#[test]
fn an_undeclared_marker_that_resembles_a_missing_output_is_ambiguous() {
    let step = StepFixture::new(&["draft", "notes"], &[]);
    for name in ["note", "ntoes", "review_notes"] {
        let expected = Defect::MisspelledMarker {
            actual: name.into(),
            expected: "notes".into(),
        };
        assert_eq!(
            step.get_defect(&format!("OUTPUT draft: a\nOUTPUT {name}: b")),
            expected
        );
    }
    let parsed_reply = step.parse_text("OUTPUT draft: a\nOUTPUT notes: b\nOUTPUT note: c");
    assert_eq!(
        parsed_reply,
        create_done_result(&[("draft", "a"), ("notes", "b")])
    );
}

#[test]
fn a_value_that_ends_in_an_open_fence_is_ambiguous() {
    let step = StepFixture::new(&["draft"], &[]);
    for code in ["```rust\nfn main() {", "```", "```\na\n```\nAnd:\n```\nb\n"] {
        let defect = step.get_defect(&format!("OUTPUT draft:\nHere is the code:\n{code}"));
        assert_eq!(defect, Defect::UnclosedFence, "{code:?}");
    }
    assert_verdict("OUTPUT verdict: a / b\n~~~^~\nError", "a / b\n~~~^~\nError");
}
