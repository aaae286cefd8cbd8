//! Matches a verdict against the values that conditions compare it with. Bots' replies, hosts'
//! structured outputs and approvers' answers all use [`match_verdict`].

use std::{collections::HashSet, ops::RangeInclusive};

use super::{
    approval::is_approval_phrase,
    compare::{Statement, get_content_lines, get_first_line, normalize_line, strip_emoji},
    is_same_name,
    markers::parse_label,
    quotation::withdraws_approval,
    rejection::{is_failure_phrase, is_rejection_phrase},
};
use crate::word_boundary::is_word_character;

/// Words that qualify a verdict or contradict an approval, unless they are negated.
const QUALIFIERS: &str = "but|however|although|though|except|unless|if|once|until|provided|\
    assuming|pending|conditional|conditionally|mostly|partly|partially|barely|almost|probably|\
    maybe|perhaps|unsure|guess|not|cannot|never|fail|fails|failed|failing|failure|failures|red|\
    broken|reject|rejected";
/// The Chinese qualifiers, which are matched as substrings.
const CHINESE_QUALIFIERS: &str = "但|不|未|除非|如果|基本|部分|大概|可能|也许|失败|吗";
/// Words with which a comment or a later line retracts the verdict before it.
const RETRACTIONS: [&str; 5] = ["or", "actually", "wait", "correction", "on second thought"];
const NEGATIONS: [&str; 6] = ["no", "not", "0", "zero", "without", "nothing"];
const UNCERTAINTY_MARKS: [char; 5] = ['?', '？', '❓', '❔', '🤔'];
const NEGATIVE_EMOJI: [char; 10] = ['❌', '❎', '✗', '✘', '✖', '🚫', '⛔', '🛑', '👎', '⚠'];
/// Two words are inflections of the same stem if they differ only by these suffixes.
const SUFFIXES: [&str; 19] = [
    "", "e", "s", "es", "d", "ed", "ped", "ted", "ing", "ping", "al", "ion", "ance", "ure", "ful",
    "ly", "y", "ied", "ies",
];
const MIN_STEM_BYTES: usize = 3;
/// The range of value lengths, in characters, that is checked for typos.
const TYPO_LENGTHS: RangeInclusive<usize> = 3..=64;
/// The maximum word count of a verdict. A longer verdict that matches no value is treated as a
/// sentence.
const MAX_VERDICT_WORDS: usize = 5;
/// The maximum length of line that is analysed. A longer comment makes a matching verdict
/// ambiguous.
const MAX_LINE_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerdictMatch<'a> {
    /// The verdict equals the contained value.
    Equal(&'a str),
    /// The verdict is unambiguously different from every value.
    Other,
    /// The verdict is a qualified, inflected or mistyped form of the contained value, so the match
    /// is ambiguous.
    Near(&'a str),
}

/// Matches the first line of `verdict` against `values`.
pub fn match_verdict<'a>(verdict: &str, values: &[&'a str]) -> VerdictMatch<'a> {
    let line = get_first_line(verdict);
    let find_value = |text: &str, normalize: fn(&str) -> &str| {
        let mut values = values.iter().copied();
        values.find(|value| !text.is_empty() && is_same_name(text, normalize(value)))
    };
    if let Some(value) = find_value(normalize_line(&line), normalize_line) {
        return VerdictMatch::Equal(value);
    }
    let is_too_long = line.len() > MAX_LINE_BYTES;
    let line = &line[..line.floor_char_boundary(MAX_LINE_BYTES)];
    let plain_line = strip_emoji(line);
    let statement = match find_value(plain_line, strip_emoji) {
        Some(_) => Statement {
            head: plain_line,
            comment: "",
        },
        None => Statement::parse(line),
    };
    let matched_value = find_value(statement.head, strip_emoji);
    // The comment on a rejection lists problems, so it may contain `pass` or `but`.
    let is_rejection = is_rejection_phrase(statement.head);
    let comment = TokenizedText::parse(statement.comment);
    let comment_text = statement.get_comment_text();
    let value_in_comment = values.iter().copied().find(|&value| {
        !comment_text.is_empty()
            && Some(value) != matched_value
            && (is_same_name(comment_text, strip_emoji(value))
                || (!is_rejection
                    && comment.asserts_phrase(&TokenizedText::parse(strip_emoji(value)))))
    });
    let is_retracted = starts_with_retraction(comment_text);

    if let Some(value) = matched_value {
        let is_qualified = is_too_long
            || statement.comment.starts_with([',', '，'])
            || line.contains(UNCERTAINTY_MARKS)
            || line.contains(NEGATIVE_EMOJI)
            || comment.has_qualifier();
        return if value_in_comment.is_some() || is_retracted || (is_qualified && !is_rejection) {
            VerdictMatch::Near(value)
        } else {
            VerdictMatch::Equal(value)
        };
    }
    // With `pass` as a value, `approved` must not take the `otherwise` edge.
    let find_synonym = || {
        let mut values = values.iter().copied();
        is_approval_phrase(statement.head)
            .then(|| values.find(|value| is_approval_phrase(strip_emoji(value))))?
    };
    let near_value = value_in_comment
        .or_else(|| find_near_value(statement.head, values))
        .or_else(find_synonym);
    let is_undecided = || {
        is_retracted
            || statement.head.contains(UNCERTAINTY_MARKS)
            || (statement.head.starts_with('<') && statement.head.ends_with('>'))
            || line.contains(['✅', '❌', '👍', '👎']) && statement.head.is_empty()
            // With `reject` as the only value, `denied` must not take the `otherwise` edge.
            || is_failure_phrase(statement.head) && values.iter().all(|value| is_rejection_phrase(strip_emoji(value)))
    };
    near_value
        .or_else(|| values.first().copied().filter(|_| is_undecided()))
        .map_or(VerdictMatch::Other, VerdictMatch::Near)
}

/// Returns whether the first line of `verdict` is a sentence rather than a word or a short phrase.
pub fn is_sentence(verdict: &str) -> bool {
    let line = get_first_line(verdict);
    if !line.contains(' ') {
        return false;
    }
    let mut words = Statement::parse(&line).head.split_whitespace();
    words.nth(MAX_VERDICT_WORDS).is_some()
}

/// Returns the first later line of `verdict` or `following_text` that retracts the first line of
/// `verdict` or is a different verdict.
pub fn find_contradiction(verdict: &str, following_text: &str, values: &[&str]) -> Option<String> {
    let mut lines = get_content_lines(verdict)
        .chain(get_content_lines(following_text))
        .peekable();
    let first_line = lines.next()?;
    lines.peek()?;
    let first_verdict = Statement::parse(&first_line).head.to_lowercase();
    let is_rejection = is_rejection_phrase(&first_verdict);
    let is_approval = is_approval_phrase(&first_verdict);
    let values: HashSet<_> = values
        .iter()
        .map(|value| strip_emoji(value).to_lowercase())
        .collect();
    let contradiction = lines.find(|line| {
        let text = strip_emoji(line);
        let verdict_label =
            parse_label(line).filter(|label| label.name.eq_ignore_ascii_case("verdict"));
        let word = verdict_label.map_or(text, |label| strip_emoji(label.rest));
        let word = word.to_lowercase();
        let is_verdict = values.contains(&word) || (!is_rejection && is_failure_phrase(&word));
        (is_verdict && word != first_verdict)
            || (!is_rejection && starts_with_retraction(text))
            || (is_approval && withdraws_approval(text))
    });
    contradiction.map(String::from)
}

fn starts_with_retraction(text: &str) -> bool {
    RETRACTIONS.iter().any(|retraction| {
        text.split_at_checked(retraction.len())
            .is_some_and(|(prefix, rest)| {
                prefix.eq_ignore_ascii_case(retraction) && !rest.starts_with(is_word_character)
            })
    })
}

/// Returns the element of `values` that is similar but not equal to `head`.
fn find_near_value<'a>(head: &str, values: &[&'a str]) -> Option<&'a str> {
    // Fast path for a single word, which can only resemble a value with the same initial.
    let initial = head.bytes().next().map(|byte| byte.to_ascii_lowercase());
    let has_other_initial = |value: &&str| {
        let value_initial = value.bytes().next().filter(u8::is_ascii_alphabetic);
        value_initial
            .is_some_and(|value_initial| Some(value_initial.to_ascii_lowercase()) != initial)
    };
    if head.bytes().all(|byte| byte.is_ascii_alphabetic()) && values.iter().all(has_other_initial) {
        return None;
    }
    let head = TokenizedText::parse(head);
    // An approval with a single value adds `yes` or `no` as its second choice.
    if matches!(head.text.as_str(), "yes" | "no") {
        return None;
    }
    values.iter().copied().find(|value| {
        let expected = TokenizedText::parse(strip_emoji(value));
        let negated_text = ["not ", "不", "未"]
            .iter()
            .find_map(|negation| head.text.strip_prefix(negation));
        // If there are several values, `not approved` may mean one of the other values.
        if negated_text == Some(&expected.text) {
            return values.len() > 1;
        }
        head.find_mentions(&expected).next().is_some()
            || head.is_variant_of(&expected)
            || is_typo(&head.text, &expected.text)
    })
}

/// Returns whether `text` is at edit distance 1 from `expected`. Excludes numbers, labels such as
/// `plan b` and words with another initial, where such a difference is intentional.
fn is_typo(text: &str, expected: &str) -> bool {
    let length = expected.chars().count();
    let is_label = |text: &str| text.rsplit([' ', '-', '_']).next().map(str::len) == Some(1);
    TYPO_LENGTHS.contains(&length)
        && text.chars().count().abs_diff(length) <= 1
        && text.chars().next() == expected.chars().next()
        && expected.contains(is_word_character)
        && !expected.contains(char::is_numeric)
        && !is_label(expected)
        && strsim::osa_distance(text, expected) == 1
}

fn is_inflection(word: &str, other: &str) -> bool {
    let has_stem = |stem: &str| {
        let suffix = other.strip_prefix(stem);
        stem.len() >= MIN_STEM_BYTES && suffix.is_some_and(|suffix| SUFFIXES.contains(&suffix))
    };
    let mut stems = SUFFIXES
        .iter()
        .filter_map(|suffix| word.strip_suffix(suffix));
    word == other || matches!((word, other), ("ok", "okay") | ("okay", "ok")) || stems.any(has_stem)
}

/// Text in lower case, and its words. A compound such as `no-go` is one word.
struct TokenizedText {
    text: String,
    words: Vec<String>,
}

impl TokenizedText {
    fn parse(text: &str) -> Self {
        let text = text.to_lowercase();
        let is_word_part = |c: char| is_word_character(c) || "-_+#.'’".contains(c);
        let words = text
            .split(|character| !is_word_part(character))
            .map(|word| word.trim_matches(['.', '_', '\'', '’']))
            .filter(|word| word.contains(is_word_character))
            .map(String::from)
            .collect();
        Self { text, words }
    }

    /// Returns, for each occurrence of `phrase` in any inflection, whether it is negated.
    fn find_mentions(&self, phrase: &Self) -> impl Iterator<Item = bool> {
        let windows = self.words.windows(phrase.words.len().max(1)).enumerate();
        let word_matches = windows
            .filter(|(_, window)| {
                let mut pairs = window.iter().zip(&phrase.words);
                !phrase.words.is_empty() && pairs.all(|(word, other)| is_inflection(word, other))
            })
            .map(|(index, _)| self.is_negated(index));
        // Scripts without spaces have no words to compare.
        let is_substring =
            phrase.words.is_empty() && !phrase.text.is_empty() && self.text.contains(&phrase.text);
        word_matches.chain(is_substring.then_some(false))
    }

    fn asserts_phrase(&self, phrase: &Self) -> bool {
        self.find_mentions(phrase).any(|is_negated| !is_negated)
    }

    /// Returns whether one of the two words before `index` is a negation, as in `no tests fail`.
    fn is_negated(&self, index: usize) -> bool {
        let preceding_words = &self.words[index.saturating_sub(2)..index];
        preceding_words
            .iter()
            .any(|word| NEGATIONS.contains(&word.as_str()))
    }

    fn has_qualifier(&self) -> bool {
        let is_qualifier = |(index, word): (usize, &String)| {
            let is_listed = QUALIFIERS.split('|').any(|qualifier| qualifier == word);
            let is_negatable = word.starts_with("fail") || word == "broken";
            (is_listed && !(is_negatable && self.is_negated(index)))
                || word.ends_with("n't")
                || word.ends_with("n’t")
        };
        let mut chinese_qualifiers = CHINESE_QUALIFIERS.split('|');
        self.words.iter().enumerate().any(is_qualifier)
            || chinese_qualifiers.any(|qualifier| self.text.contains(qualifier))
    }

    /// Returns whether `self` is a prefix of `other` or vice versa, ignoring word separators:
    /// `pass-with-nits` and `pass`, or `changes` and `changes_requested`.
    fn is_variant_of(&self, other: &Self) -> bool {
        let mut pairs = self
            .split_compounds()
            .zip(other.split_compounds())
            .peekable();
        pairs.peek().is_some() && pairs.all(|(part, other)| is_inflection(part, other))
    }

    fn split_compounds(&self) -> impl Iterator<Item = &str> {
        self.text.split_terminator([' ', '-', '_'])
    }
}
