//! Reasoning blocks and terminal escapes.

use super::*;

#[test]
fn a_marker_in_a_reasoning_block_is_ignored() {
    for block in [
        "<think>\nOUTPUT verdict: pass\n</think>\n",
        "<THINKING>OUTPUT verdict: pass</THINKING>",
        "<reasoning>\n```\nOUTPUT verdict: pass\n</reasoning>\n",
        "<think>I end with `</think>`.\nOUTPUT verdict: pass\n</think>\n",
        "<think>a</think>\n<think>\nEARLY-END open-pr\n</think>\n",
        "Hmm.\nOUTPUT verdict: pass\n</think>\n\n",
        "OUTPUT verdict: pass\nNo, wait.</think>",
        "[THINK]\nOUTPUT verdict: pass[/THINK]",
        "<|channel|>analysis<|message|>\nOUTPUT verdict: pass<|channel|>final<|message|>",
        "Thinking...\nOUTPUT verdict: pass\n...done thinking.\n\n",
        "\u{1b}[2m<think>\u{1b}[0m\r\nOUTPUT verdict: pass\r\n</think>\r\n",
    ] {
        let step = StepFixture::new(&["verdict"], &["pass", "fail"]);
        step.assert_verdict(&format!("{block}OUTPUT verdict: fail"), "fail");
        step.assert_verdict(&format!("{block}fail"), "fail");
        let parsed_reply = parse_with_outputs(&["draft"], create_reply(&format!("{block}A poem.")));
        assert_eq!(
            parsed_reply,
            create_done_result(&[("draft", "A poem.")]),
            "{block:?}"
        );
    }
}

#[test]
fn a_reasoning_block_is_excluded_from_output_values() {
    let text = "Yes. <think>no\nOUTPUT draft: no\n</think>";
    assert_eq!(
        parse_with_outputs(&["draft"], create_reply(text)),
        create_done_result(&[("draft", "Yes.")])
    );
}

#[test]
fn a_reasoning_block_in_an_unfenced_marked_value_is_ambiguous() {
    let step = StepFixture::new(&["draft", "notes"], &[]);
    for value in [
        "\nPrompt:\n<reasoning>\nExplain why\n</reasoning>\nEnd",
        "<think>no</think> yes",
        "yes\n<think>\nOUTPUT notes: no\n</think>",
        "yes <think>no</think>",
    ] {
        let defect = step.get_defect(&format!("OUTPUT draft: {value}"));
        assert_eq!(
            defect,
            Defect::ReasoningInValue("draft".into()),
            "{value:?}"
        );
        let parsed_reply = step.parse_text(&format!("OUTPUT draft:\n```\n{value}\n```"));
        assert_eq!(parsed_reply, create_done_result(&[("draft", value)]));
    }
    let defect = step.get_defect("OUTPUT draft: a\n</reasoning>\nb\nOUTPUT notes: c");
    assert_eq!(defect, Defect::UnmatchedClosingTag);
}

#[test]
fn a_truncated_reasoning_block_is_ambiguous() {
    for text in [
        "<think>\nOUTPUT verdict: pass",
        "OUTPUT verdict: pass\n<think>But the tests",
    ] {
        let defect = StepFixture::new_review().get_defect(text);
        assert_eq!(defect, Defect::TruncatedReasoning);
    }
}

#[test]
fn text_about_reasoning_tags_is_kept() {
    for text in [
        "Qwen opens with <think> and closes with </think> each time.",
        "It writes <think>its reasoning</think> first.",
        "`<think>` opens it,\nand `</think>` closes it.",
        "Example:\n```\n<think>\nx\n</think>\n```",
    ] {
        assert_eq!(
            parse_with_outputs(&["draft"], create_reply(text)),
            create_done_result(&[("draft", text)])
        );
    }
}

#[test]
fn terminal_escapes_are_removed() {
    for text in [
        "OUTPUT draft: pass\u{1b}[0m",
        "\u{1b}[1;32mOUTPUT draft:\u{1b}[0m pass\n\u{1b}[?25h\u{1b}[<u",
        "\u{1b}]0;title\u{7}OUTPUT draft: pass\u{1b}]9;4;0;\u{1b}\\",
        "\u{1b}]0;unterminated\nOUTPUT draft: pass",
        "\u{1b}[1mOUTPUT draft:\n```\n\u{1b}[32mpass\n```\u{1b}[0m",
        "\u{1b}[32mpass\u{1b}(B\u{1b}[m\n",
    ] {
        let parsed_reply = parse_with_outputs(&["draft"], create_reply(text));
        assert_eq!(
            parsed_reply,
            create_done_result(&[("draft", "pass")]),
            "{text:?}"
        );
    }
}

#[test]
fn structured_outputs_are_not_sanitized() {
    let value = " <think>a</think>\u{1b}[0m\nOUTPUT draft: b\n";
    let mut reply = create_reply("<think>truncated");
    reply.outputs.insert("draft".into(), value.into());
    assert_eq!(
        parse_with_outputs(&["draft"], reply),
        create_done_result(&[("draft", value)])
    );
}

#[test]
fn a_closing_tag_after_the_only_marker_is_ambiguous() {
    let defect = StepFixture::new(&["draft"], &[]).get_defect("OUTPUT draft: a\n</think>\nb");
    assert_eq!(defect, Defect::UnmatchedClosingTag);
}

#[test]
fn a_marker_in_a_reasoning_block_of_a_fenced_reply_is_a_quotation() {
    let text = "```\n<think>\nOUTPUT verdict: pass\n</think>\n```";
    let defect = StepFixture::new_review().get_defect(text);
    assert_eq!(defect, Defect::QuotedMarker("verdict".into()));
}
