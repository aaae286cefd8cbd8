//! Finds the phrases with which an unmarked reply ends the run or fails its step. A phrase takes
//! effect only if the reply has no other content, because a longer text may only discuss it.

use std::cell::LazyCell;

use super::{
    Context, Defect, EarlyEnd, Outputs, ParsedReply,
    clauses::Clauses,
    compare::get_content_lines,
    early_end,
    lines::{self, EMPHASIS, Line, LineKind},
};
use crate::{node_kind::NodeKind, word_boundary::is_word_character};

/// The error messages that hosts send as a bot's reply when the model call fails. Each has the
/// maximum word count of the bot name that precedes it.
const FAILURE_PHRASES: [(&str, usize); 2] = [
    ("could not answer your message", 3),
    ("model call failed", 0),
];
/// The words other than a bot's name that may precede a failure phrase.
#[rustfmt::skip]
const FAILURE_PREFIX_WORDS: &[&str] = &[
    "the", "a", "my", "error", "sorry", "no", "retries", "left", "and", "错误",
];
/// Remarks that are consistent with an early end.
#[rustfmt::skip]
const END_REMARKS: &[&str] = &[
    "no new commits", "no new commit", "no changes", "nothing new", "nothing to do",
    "nothing to test", "nothing to verify", "did not claim", "did not look far",
    "since the last check",
];
/// The words that add no information to an early-end phrase.
#[rustfmt::skip]
const END_FILLER_WORDS: &[&str] = &[
    "i", "i've", "it", "this", "that", "that's", "there", "the", "a", "an", "is", "has", "and",
    "but", "so", "for", "already", "now", "still", "nearly", "done", "looked", "checked", "found",
    "skipping", "stopping", "issue", "ticket", "task", "branch", "open", "pr", "tip", "unchanged",
];
/// The Chinese equivalent of `END_FILLER_WORDS`, as characters because Chinese has no word
/// boundaries.
const END_FILLER_CHARACTERS: &str = "该此这个任务问题分支已经";

/// Returns the early end or failure that a phrase in `text` states. Fails if `text` has a phrase
/// and other content. Failure phrases are recognized only if `detects_failure` is set.
pub fn find_phrase(
    text: &str,
    context: &Context,
    outputs: &Outputs,
    detects_failure: bool,
) -> Result<Option<ParsedReply>, Defect> {
    let node = context.node;
    let lines = LazyCell::new(|| lines::split_lines(text));
    let clauses = LazyCell::new(|| Clauses::from_lines(&lines));
    // A phrase cannot replace a verdict.
    let is_verdict = |name| !(context.get_allowed_values)(name).is_empty();
    if early_end::get_guidance(node).is_some()
        && !node.outputs.iter().any(|port| is_verdict(&port.name))
        && let Some((early_end_reason, phrase)) = EarlyEnd::find_in_prose(&clauses)
    {
        if !is_only_early_end(&lines, &clauses) {
            return Err(Defect::UnclearEndPhrase(phrase, early_end_reason));
        }
        return Ok(Some(ParsedReply::EarlyEnd(
            early_end_reason,
            outputs.clone(),
        )));
    }
    if !detects_failure {
        return Ok(None);
    }
    // Splitting a long reply into clauses is slow, so a substring check first excludes most
    // replies.
    let lowercase_text = text.to_lowercase();
    let matched_phrase = FAILURE_PHRASES.into_iter().find(|(phrase, _)| {
        phrase.split(' ').all(|word| lowercase_text.contains(word))
            && clauses.contains_phrase(phrase)
    });
    match matched_phrase {
        Some((phrase, max_name_words))
            if is_only_failure(&lowercase_text, phrase, max_name_words) =>
        {
            Ok(Some(ParsedReply::Failed))
        }
        // An approver's comment is never a host's error message.
        Some((phrase, _)) if NodeKind::from(node).has_bot() => {
            Err(Defect::UnclearFailurePhrase(phrase))
        }
        _ => Ok(None),
    }
}

fn is_only_early_end(lines: &[Line], clauses: &Clauses) -> bool {
    let is_unknown_character = |character: char| {
        character.is_alphanumeric()
            && !is_word_character(character)
            && !END_FILLER_CHARACTERS.contains(character)
    };
    // A word with a digit identifies a pull request or a commit.
    let is_filler =
        |word: &str| END_FILLER_WORDS.contains(&word) || word.contains(char::is_numeric);
    let has_only_filler = |clause: &str| {
        let remove_remark = |clause: String, remark: &&str| clause.replace(remark, "");
        let rest = END_REMARKS
            .iter()
            .fold(clause.replace('’', "'"), remove_remark);
        rest.split_whitespace().all(is_filler)
    };
    let is_plain =
        |line: &Line| line.kind == LineKind::Prose && !line.text.contains(is_unknown_character);
    lines.iter().all(is_plain) && clauses.get_clauses().all(has_only_filler)
}

/// Returns whether the lower-case `text` is one line: `phrase`, its subject, and optionally its
/// cause.
fn is_only_failure(text: &str, phrase: &str, max_name_words: usize) -> bool {
    let mut lines = get_content_lines(text);
    let (Some(line), None) = (lines.next(), lines.next()) else {
        return false;
    };
    let Some((prefix, suffix)) = line.split_once(phrase) else {
        return false;
    };
    let name_words = prefix
        .split_whitespace()
        .map(|word| word.trim_matches(|character: char| !character.is_alphanumeric()))
        .filter(|word| !word.is_empty() && !FAILURE_PREFIX_WORDS.contains(word));
    let cause = suffix.trim_start_matches(EMPHASIS).trim_start();
    name_words.count() <= max_name_words
        && (cause.starts_with([':', '：', '(', '[', '-', '–', '—'])
            || !cause.contains(char::is_alphabetic))
}
