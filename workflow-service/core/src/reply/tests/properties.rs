//! Properties that hold for every reply.

use super::*;

/// The fragments that random replies are built from, separated by `|`.
const FRAGMENTS: &str = "OUTPUT verdict:|output b：|OUTPUT notes: |EARLY-END |open-pr|has an open PR|\
    not |no|pass|fail|model call failed|**|`|```|~~~|> |- |1. |# |\n|\n|\n| |周|İ|_|\"|'|“|’|,|.|?|:|\
    {\"verdict\":|}|Verdict: |✅|—";
/// Fragments that sanitizing removes, or that depend on the line ending.
const CONTROL_FRAGMENTS: &str = "<think>|</think>|\n<think>\n|\u{1b}[0m|\u{1b}]|\u{1b}|\r|\r\n|\t|\
    \u{feff}|<the notes>|\n...done thinking.\n|\n```markdown\n|\n````\n";

fn generate_text(seed: u64) -> String {
    join_random_fragments(seed, &[FRAGMENTS])
}

fn join_random_fragments(seed: u64, lists: &[&str]) -> String {
    let fragments: Vec<_> = lists.iter().flat_map(|list| list.split('|')).collect();
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..rng.usize(1..40))
        .filter_map(|_| rng.choice(&fragments).copied())
        .collect()
}

/// Formats `value` as a fenced output, as a step's text instructs.
fn delimit_value(name: &str, value: &str) -> String {
    let backtick_sequences = value.split(|character| character != '`');
    let fence = "`".repeat(
        backtick_sequences
            .map(|sequence| sequence.len() + 1)
            .fold(3, usize::max),
    );
    format!("OUTPUT {name}:\n{fence}\n{value}\n{fence}\n")
}

#[test]
fn any_delimited_value_round_trips() {
    for seed in 0..5_000 {
        let [notes, other_value] =
            [seed, !seed].map(|seed| join_random_fragments(seed, &[FRAGMENTS, CONTROL_FRAGMENTS]));
        // A blank value is treated as missing, and an early-end reason ends the run.
        let is_data =
            |value: &String| !value.trim().is_empty() && EarlyEnd::parse_value(value).is_none();
        let [notes, other_value] = [notes, other_value].map(|value| {
            if is_data(&value) {
                value
            } else {
                value + "\nx\ny"
            }
        });
        let text = format!(
            "<think>\nOUTPUT verdict: fail\n</think>\nDone.\n\n{}OUTPUT verdict: pass\n{}",
            delimit_value("notes", &notes),
            delimit_value("b", &other_value)
        );
        let parsed_reply =
            StepFixture::new(&["verdict", "notes", "b"], &["pass"]).parse_text(&text);
        let expected =
            create_done_result(&[("verdict", "pass"), ("notes", &notes), ("b", &other_value)]);
        assert_eq!(parsed_reply, expected, "seed {seed}");
    }
}

#[test]
fn an_accepted_verdict_is_never_ambiguous_and_no_text_causes_a_panic() {
    let mut accepted_count = 0;
    for seed in 0..5_000 {
        let [text, step_text] =
            [seed, !seed].map(|seed| join_random_fragments(seed, &[FRAGMENTS, CONTROL_FRAGMENTS]));
        let step = StepFixture {
            step_text: &step_text,
            ..StepFixture::new_review()
        };
        for text in [format!("OUTPUT verdict: pass{text}"), text] {
            let parsed_reply = std::panic::catch_unwind(|| step.parse_text(&text));
            if let ParsedReply::Done(outputs) =
                parsed_reply.unwrap_or_else(|_| panic!("seed {seed}"))
            {
                let actual = match_verdict(&outputs["verdict"], step.allowed_values);
                assert!(!matches!(actual, VerdictMatch::Near(_)), "seed {seed}");
                accepted_count += 1;
            }
        }
    }
    assert!(accepted_count > 500, "{accepted_count}");
}

#[test]
fn any_text_parses_and_yields_only_its_own_substrings() {
    for seed in 0..3_000 {
        let text = generate_text(seed);
        let parse_and_compare = || {
            (
                parse_for_node("Verify", create_reply(&text)),
                is_same_value(&text, &text),
            )
        };
        let (parsed_reply, equals_itself) =
            std::panic::catch_unwind(parse_and_compare).unwrap_or_else(|_| panic!("seed {seed}"));
        assert!(equals_itself, "seed {seed}");
        if let ParsedReply::Done(outputs) | ParsedReply::EarlyEnd(_, outputs) = parsed_reply {
            // The emphasis that closes a marker's line is removed from within a value.
            let is_substring = |value: &String| value.lines().all(|line| text.contains(line));
            assert!(outputs.values().all(is_substring), "seed {seed}");
        }
    }
}

#[test]
fn a_byte_order_mark_and_crlf_do_not_change_the_result() {
    for seed in 0..3_000 {
        let lf_text = generate_text(seed);
        let crlf_text = format!("\u{feff}{}", lf_text.replace('\n', "\r\n"));
        let mut parsed_reply = parse_for_node("Verify", create_reply(&crlf_text));
        if let ParsedReply::Done(outputs)
        | ParsedReply::EarlyEnd(_, outputs)
        | ParsedReply::Unusable(_, outputs) = &mut parsed_reply
        {
            outputs
                .values_mut()
                .for_each(|value| value.retain(|c| c != '\r'));
        }
        assert_eq!(
            parsed_reply,
            parse_for_node("Verify", create_reply(&lf_text)),
            "seed {seed}"
        );
    }
}

/// At this size, a parser that takes quadratic time does not finish.
const LARGE_REPLY_BYTES: usize = 256 << 10;

/// On 1 MiB of input, a parser with quadratic complexity would run for hours.
#[test]
fn a_large_reply_of_any_pathological_pattern_is_parsed_completely() {
    for pattern in [
        "OUTPUT a:\n",
        "```\n```\n",
        "“",
        " 'a",
        "*",
        "\n",
        "not has an open PR ",
        "no,",
        "<",
        "<think></think>",
        "a</think>",
        "a<think>",
        "\u{1b}[0m",
        "{\"a\":",
        "{\"a\":1}",
        "{ ",
    ] {
        let text = pattern.repeat(LARGE_REPLY_BYTES / pattern.len())
            + "\n\nThe log says model call failed.";
        let ParsedReply::Unusable(defect, _) = parse_for_node("Verify", create_reply(&text)) else {
            panic!("{pattern:?} is accepted");
        };
        assert_eq!(
            defect,
            Defect::UnclearFailurePhrase("model call failed"),
            "{pattern:?}"
        );
    }
}

/// Checks the complexity of the stages that only a marked reply or a verdict reaches.
#[test]
fn a_large_reply_of_markers_or_comments_is_parsed_completely() {
    for pattern in [
        "OUTPUT verdict: pass\n",
        "OUTPUT x: 1\n",
        "pass\n",
        "\n",
        "ok ",
    ] {
        let filler = pattern.repeat(LARGE_REPLY_BYTES / pattern.len());
        let step_text = format!("Task: {}", filler.replace("pass", "fail"));
        let step = StepFixture {
            step_text: &step_text,
            ..StepFixture::new_review()
        };
        step.assert_verdict(&format!("OUTPUT verdict: pass\n{filler}"), "pass");
    }
}
