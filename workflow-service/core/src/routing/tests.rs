use std::cmp::Reverse;

use copse_proto::v1::Card;

use super::*;
use crate::{ids::WorkflowId, word_boundary::is_word_character};

impl RoutingHints {
    fn contains_trigger(&self, trigger: &str) -> bool {
        let triggers = build_triggers([(trigger, &"flow".into())]);
        triggers.find_best_match(self).is_some()
    }
}

fn build_triggers<'a>(
    entries: impl IntoIterator<Item = (&'a str, &'a WorkflowId)>,
) -> TriggerIndex {
    let mut triggers = TriggerIndex::default();
    for (trigger, workflow) in entries {
        triggers.set_trigger(trigger, workflow, true);
    }
    triggers
}

fn parse_note(note: &str) -> RoutingHints {
    RoutingHints::from_card(&Card {
        note: note.into(),
        ..Card::default()
    })
}

#[test]
fn an_ascii_trigger_matches_a_whole_word_and_any_other_matches_a_substring() {
    for (trigger, text, expected) in [
        ("notice", "Post a NOTICE.", true),
        ("notice", "\u{feff}_notice_\r\n", true),
        ("notice", "发布notice给用户", true),
        ("notice", "ｎｏｔｉｃｅ", true),
        ("notice", "noticeable, so a notice", true),
        ("notice", "noticeable lag", false),
        ("notice", "notice_board", false),
        ("pr", "Improve", false),
        ("pr", "après le pré", false),
        ("c++", "port to C++20", true),
        ("go go", "ago go go", true),
        ("release note", "a release\r\n  note", true),
        ("周报", "本周周报", true),
        ("周报", "周 报", false),
        ("café", "two cafe\u{301}s", true),
    ] {
        assert_eq!(
            parse_note(text).contains_trigger(trigger),
            expected,
            "{trigger} in {text:?}"
        );
    }
}

#[test]
fn a_trigger_does_not_span_two_fields() {
    let hints = RoutingHints::from_card(&Card {
        title: "release".into(),
        note: "note".into(),
        ..Card::default()
    });
    assert!(
        hints.contains_trigger("release")
            && hints.contains_trigger("note")
            && !hints.contains_trigger("release note")
    );
}

#[test]
fn a_token_ends_where_its_name_does() {
    for text in [
        "notice workflow:weekly, thanks",
        "Use Workflow:weekly.",
        "**workflow:weekly**\r\n",
        "(`workflow:weekly`)",
        "请用workflow：weekly处理",
    ] {
        assert_eq!(
            parse_note(text).workflows.last().unwrap(),
            "weekly",
            "{text:?}"
        );
    }
    assert_eq!(parse_note("bot:dev-2.1 bot:小王").bots, ["dev-2.1", "小王"]);
}

#[test]
fn prose_with_a_colon_is_not_a_token() {
    let hints =
        parse_note("Fix the workflow: weekly fails. chatbot:dev my-workflow:weekly bot:@ann");
    assert!(hints.workflows.is_empty() && hints.bots.is_empty());
}

#[test]
fn arbitrary_text_is_parsed_and_yields_only_its_substrings() {
    let fragments = [
        "workflow", "BOT", ":", "：", "a", "İ", "周", "_", "-", ".", " ", "\u{301}",
    ];
    for seed in 0..3_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut build_text = |length| {
            (0..length)
                .filter_map(|_| rng.choice(fragments))
                .collect::<String>()
        };
        let (note, trigger) = (build_text(30), build_text(2));
        let check_properties = || {
            let hints = parse_note(&note);
            hints.contains_trigger(&trigger);
            let mut names = hints.workflows.iter().chain(&hints.bots);
            names.all(|name| note.contains(name))
                && parse_note(&format!("{note} , {trigger} ,")).contains_trigger(&trigger)
                    // A save rejects a blank trigger.
                    != trigger.trim().is_empty()
        };
        assert!(
            matches!(std::panic::catch_unwind(check_properties), Ok(true)),
            "seed {seed}"
        );
    }
}

/// On 1 MiB of input, a matcher that rescanned the text for each repetition would run for hours.
#[test]
fn a_large_pathological_input_is_parsed_completely() {
    for pattern in ["bot:", ":", "_", "noticenotice", "\u{301}", "bot:周"] {
        let hints =
            parse_note(&(pattern.repeat((256 << 10) / pattern.len()) + " workflow:last notice"));
        assert_eq!(hints.workflows, ["last"], "{pattern}");
        assert!(
            hints.contains_trigger("notice") && !hints.contains_trigger("not"),
            "{pattern}"
        );
    }
}

/// Each of these triggers is a substring of the card's text, so a separate search for each would
/// examine a billion candidate matches.
#[test]
fn the_longest_card_is_scanned_once_for_any_number_of_triggers() {
    let ids: Vec<_> = (0..4_000)
        .map(|index| WorkflowId::new(format!("w{index:04}")))
        .collect();
    let words: Vec<_> = (0..ids.len())
        .map(|index| "a".repeat(1 + index % 4))
        .collect();
    let triggers = build_triggers(words.iter().map(String::as_str).zip(&ids));
    let note = "a".repeat(320_000);
    assert_eq!(triggers.find_best_match(&parse_note(&note)), None);
    assert_eq!(
        triggers.find_best_match(&parse_note(&(note + " a aaa"))),
        Some(&ids[2])
    );
}

/// Returns the best match by trying every trigger at every position.
fn find_best_by_brute_force<'a>(
    entries: &'a [(String, WorkflowId)],
    text: &str,
) -> Option<&'a WorkflowId> {
    let is_in_text = |trigger: &str| {
        text.char_indices().any(|(start, _)| {
            let Some(suffix) = text[start..].strip_prefix(trigger) else {
                return false;
            };
            let joins_before = trigger.starts_with(is_word_character)
                && text[..start]
                    .trim_end_matches('_')
                    .ends_with(is_word_character);
            let joins_after = trigger.ends_with(is_word_character)
                && suffix
                    .trim_start_matches('_')
                    .starts_with(is_word_character);
            !trigger.is_ascii() || !(joins_before || joins_after)
        })
    };
    let matching_entries = entries
        .iter()
        .filter(|(trigger, _)| is_in_text(&copse_core::case_fold::fold_case(trigger)));
    matching_entries
        .min_by_key(|(trigger, id)| (Reverse(trigger.chars().count()), id))
        .map(|(_, id)| id)
}

#[test]
fn the_index_matches_a_brute_force_search_as_triggers_are_removed() {
    let mut match_count = 0;
    for seed in 0..2_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut build_text = |max_length| -> String {
            let length = rng.usize(1..=max_length);
            (0..length)
                .filter_map(|_| rng.choice(['a', 'a', 'b', '_', '-', '周', '周', '呩']))
                .collect()
        };
        let mut entries: Vec<_> = (0..12)
            .map(|index| (build_text(4), WorkflowId::new(format!("w{index}"))))
            .collect();
        let hints = parse_note(&build_text(16));
        let mut triggers =
            build_triggers(entries.iter().map(|(trigger, id)| (trigger.as_str(), id)));
        while let Some((trigger, id)) = entries.pop() {
            triggers.set_trigger(&trigger, &id, false);
            let expected = find_best_by_brute_force(&entries, &hints.text);
            assert_eq!(triggers.find_best_match(&hints), expected, "seed {seed}");
            match_count += usize::from(expected.is_some());
        }
        assert_eq!(triggers, TriggerIndex::default());
    }
    assert!(match_count > 5_000, "{match_count}");
}
