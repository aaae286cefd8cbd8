//! Recognizes short sentences that reject work or report its failure. Every word must be in this
//! module's word lists, so a document that only starts with such words does not match.

use super::compare::Statement;

const MAX_SENTENCE_BYTES: usize = 120;
/// The words allowed in a subject, an auxiliary verb or an object. A positive number is also
/// allowed.
#[rustfmt::skip]
const NEUTRAL_WORDS: &[&str] = &[
    "i", "i'm", "we", "it", "it's", "they", "this", "that", "these", "the", "your", "all", "some",
    "one", "two", "three", "several", "of", "to", "is", "are", "am", "was", "were", "has", "have",
    "been", "still", "yet", "time", "change", "changes", "patch", "pr", "pull", "request", "code",
    "branch", "plan", "draft", "proposal", "review", "test", "tests", "unit", "integration",
    "check", "checks", "ci", "build", "job", "task", "pipeline", "deploy", "deployment", "release",
    "rollout", "merge", "migration", "push", "upload", "validation", "verification", "production",
    "staging", "main",
];
/// Predicates that state a failure when they follow a subject and end the sentence.
#[rustfmt::skip]
const FAILURE_PREDICATES: &[&str] = &[
    "fail", "fails", "failed", "failing", "rejected", "denied", "declined", "refused", "blocked",
    "aborted", "is red", "are red", "not approved", "not ready", "not safe", "unsafe",
    "did not pass", "do not pass", "does not pass", "needs changes", "needs work",
];
const REJECTION_VERBS: [&str; 4] = ["reject", "decline", "refuse", "veto"];
/// Phrases that negate one of [`ACTION_VERBS`].
#[rustfmt::skip]
const NEGATED_MODALS: &[&str] = &[
    "cannot", "can't", "could not", "couldn't", "should not", "shouldn't", "must not", "will not",
    "won't", "do not", "don't", "unable to", "failed to", "not safe to", "unsafe to",
    "not ready to",
];
#[rustfmt::skip]
const ACTION_VERBS: &[&str] = &[
    "merge", "merged", "release", "released", "deploy", "deployed", "ship", "shipped", "publish",
    "published", "approve", "approved", "accept", "accepted", "complete", "completed", "finish",
    "build", "run", "push", "apply", "verify", "proceed",
];
/// Words in a comment that indicate that the failure is resolved.
const RECOVERY_WORDS: [&str; 4] = ["fixed", "resolved", "succeeded", "expected"];

/// Returns whether `statement` is a sentence such as `3 tests failed` or `I could not release it`.
pub fn is_failure_sentence(statement: &Statement) -> bool {
    if statement.head.len() > MAX_SENTENCE_BYTES {
        return false;
    }
    let head = statement.head.to_lowercase().replace('’', "'");
    let words: Vec<_> = head.split_whitespace().collect();
    let max_subject_length = words.iter().take_while(|word| is_neutral(word)).count();
    let has_recovered = || {
        let mut words = statement
            .comment
            .split(|character: char| !character.is_alphabetic());
        words.any(|word| RECOVERY_WORDS.contains(&word))
    };
    (0..=max_subject_length).any(|length| is_failure_predicate(&words[..length], &words[length..]))
        && !has_recovered()
}

fn is_failure_predicate(subject: &[&str], predicate: &[&str]) -> bool {
    let is_action = |words: &[&str], verbs: &[&str]| {
        words.split_first().is_some_and(|(verb, object)| {
            verbs.contains(verb) && object.iter().all(|word| is_neutral(word))
        })
    };
    let is_negated_action = |modal: &&str| {
        strip_words(predicate, modal)
            .is_some_and(|rest| is_action(strip_words(rest, "be").unwrap_or(rest), ACTION_VERBS))
    };
    let is_predicate = |phrase: &&str| strip_words(predicate, phrase).is_some_and(<[_]>::is_empty);
    predicate == ["unsafe"]
        || (!subject.is_empty() && FAILURE_PREDICATES.iter().any(is_predicate))
        || (matches!(subject.last(), Some(&("i" | "we"))) && is_action(predicate, &REJECTION_VERBS))
        || NEGATED_MODALS.iter().any(is_negated_action)
}

/// Returns `words` without the leading `phrase`, or `None` if they do not start with it.
fn strip_words<'w, 'a>(words: &'w [&'a str], phrase: &str) -> Option<&'w [&'a str]> {
    phrase.split(' ').try_fold(words, |words, expected| {
        let (first_word, rest) = words.split_first()?;
        (*first_word == expected).then_some(rest)
    })
}

fn is_neutral(word: &str) -> bool {
    NEUTRAL_WORDS.contains(&word) || word.parse::<u32>().is_ok_and(|count| count > 0)
}
