//! Normalizes a value for comparison: its first line, without Markdown, quotes and emoji.

use std::borrow::Cow;

use super::{
    is_same_name,
    lines::{self, EMPHASIS},
    sanitize::strip_escapes,
};

const QUOTES: [char; 12] = [
    '"', '\'', '“', '”', '‘', '’', '「', '」', '«', '»', '【', '】',
];
/// Characters that separate a verdict from its comment at any position.
const SEPARATORS: [char; 8] = ['—', '–', '（', '：', '，', '。', '；', '！'];
/// Characters that are separators only before a space, so that `1.5` and `a:b` are not split.
const PUNCTUATION: [char; 5] = [':', ',', ';', '.', '!'];
const SPACED_SEPARATORS: [&str; 4] = [" - ", " -- ", " (", " because "];

/// Returns whether the first lines of `value` and `expected` are equal, ignoring case, whitespace,
/// Markdown, quotes and final punctuation.
pub fn is_same_value(value: &str, expected: &str) -> bool {
    let (value, expected) = (get_first_line(value), get_first_line(expected));
    is_same_name(normalize_line(&value), normalize_line(&expected))
}

/// Returns the lines of `value` that are neither blank nor a fence, without terminal escapes.
pub fn get_content_lines(value: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let lines = value.trim_start_matches('\u{feff}').lines();
    lines
        .map(strip_escapes)
        .filter(|line| !line.trim().is_empty() && lines::parse_fence(line).is_none())
}

pub fn get_first_line(value: &str) -> Cow<'_, str> {
    get_content_lines(value).next().unwrap_or_default()
}

/// Strips a bullet or heading mark, emphasis, quotes and final punctuation. If nothing would
/// remain, returns the trimmed `line`.
pub fn normalize_line(line: &str) -> &str {
    if is_plain_word(line) {
        return line;
    }
    let line = line.trim();
    // Strips less than `strip_bullet`, because a value may start with `>5`, `#12` or `1.`.
    let is_list_or_heading =
        |mark: &str| matches!(mark, "-" | "*" | "•") || mark.chars().all(|c| c == '#');
    let words = match line.split_once(' ') {
        Some((mark, words)) if is_list_or_heading(mark) => words,
        _ => line,
    };
    let words = words.trim_matches(is_formatting);
    let words = words.strip_suffix(['.', '。']).unwrap_or(words);
    match words
        .trim_end_matches(['!', '！'])
        .trim_matches(is_formatting)
    {
        "" => line,
        words => words,
    }
}

/// Normalizes `line`, and also strips the emoji around it.
pub fn strip_emoji(line: &str) -> &str {
    if is_plain_word(line) {
        return line;
    }
    let is_decoration = |character| is_emoji(character) || is_formatting(character);
    normalize_line(normalize_line(line).trim_matches(is_decoration))
}

/// A line split into a verdict and the comment after it, as in `good — it scans well`.
pub struct Statement<'a> {
    pub head: &'a str,
    /// The comment, including its leading separator. Empty if the line has no comment.
    pub comment: &'a str,
}

impl<'a> Statement<'a> {
    pub fn parse(line: &'a str) -> Self {
        let line = strip_emoji(line);
        let is_separator = |&(index, character): &(usize, char)| {
            let rest = &line[index..];
            let precedes_space = || {
                let suffix = rest[1..].trim_start_matches(|c| is_formatting(c) && c != ' ');
                suffix.starts_with(' ')
            };
            SEPARATORS.contains(&character)
                || is_emoji(character)
                || (PUNCTUATION.contains(&character) && precedes_space())
                || SPACED_SEPARATORS.iter().any(|mark| rest.starts_with(mark))
        };
        let mut characters = line.char_indices();
        let separator =
            characters.find(|item| !item.1.is_ascii_alphanumeric() && is_separator(item));
        let (head, comment) = line.split_at(separator.map_or(line.len(), |(index, _)| index));
        Self {
            head: normalize_line(head),
            comment,
        }
    }

    /// Returns the comment without its separator.
    pub fn get_comment_text(&self) -> &'a str {
        self.comment
            .trim_matches(|character: char| !character.is_alphanumeric())
    }
}

/// Returns whether the normalized `head` is one of the lower-case `phrases`, treating `-` and `_`
/// as spaces.
pub fn is_in_phrase_list(head: &str, phrases: &[&str]) -> bool {
    let normalize_byte = |byte: u8| match byte {
        b'-' | b'_' => b' ',
        _ => byte.to_ascii_lowercase(),
    };
    let is_head = |phrase: &&str| {
        phrase.len() == head.len() && head.bytes().map(normalize_byte).eq(phrase.bytes())
    };
    phrases.iter().any(is_head)
}

/// Returns whether `line` is ASCII alphanumeric. Most verdicts are, and need no normalization.
fn is_plain_word(line: &str) -> bool {
    line.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn is_formatting(character: char) -> bool {
    character.is_whitespace()
        || EMPHASIS.contains(&character)
        || QUOTES.contains(&character)
        || matches!(character, '\u{200b}' | '\u{feff}')
}

/// Matches the Unicode symbol and pictograph blocks, the zero-width joiner and the emoji variation
/// selector.
fn is_emoji(character: char) -> bool {
    matches!(character,
        '\u{2600}'..='\u{27bf}'
        | '\u{2b00}'..='\u{2bff}'
        | '\u{1f000}'..='\u{1faff}'
        | '\u{200d}'
        | '\u{fe0f}')
}
