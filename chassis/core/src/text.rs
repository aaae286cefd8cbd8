//! Validates user-supplied text without truncating it, and formats it for messages. Lengths are in
//! characters.

use crate::{Error, Result};

pub const MAX_ID_CHARS: usize = 128;
/// The similarity, from 0 to 1, that a name must exceed to be suggested as a correction.
const SIMILARITY_THRESHOLD: f64 = 0.5;
const MAX_NAME_CHARS: usize = 100;
const MAX_SUGGESTED_NAMES: usize = 5;
pub const SUGGESTION_PREFIX: &str = "Did you mean ";

/// Returns `text` unchanged, or an error if it has more than `max_chars` characters.
pub fn check_length<'a>(field: &str, text: &'a str, max_chars: usize) -> Result<&'a str> {
    if text.len() > max_chars && text.chars().count() > max_chars {
        let length = text.chars().count();
        let description = format!("is {length} characters long, and the limit is {max_chars}");
        return Err(Error::invalid_field(field, description));
    }
    Ok(text)
}

/// Returns `text` trimmed, or an error unless that is one line of 1 to `max_chars` characters.
pub fn validate_name<'a>(field: &str, text: &'a str, max_chars: usize) -> Result<&'a str> {
    let name = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
    if name.is_empty() {
        return Err(Error::invalid_field(field, "must not be empty"));
    }
    check_length(field, name, max_chars)?;
    if name.chars().all(|c| c.is_whitespace() || is_invisible(c)) {
        return Err(Error::invalid_field(field, "must have a visible character"));
    }
    if name.contains(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}')) {
        let description = "must be one line, without control characters";
        return Err(Error::invalid_field(field, description));
    }
    Ok(name)
}

/// Whether `c` is one of Unicode's default-ignorable code points, which have no glyph, or the blank
/// Braille cell.
pub fn is_invisible(c: char) -> bool {
    matches!(c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
        | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
        | '\u{ffa0}' | '\u{fff0}'..='\u{fff8}' | '\u{1bca0}'..='\u{1bca3}'
        | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Validates an id that a client chose. It is compared byte for byte, so it is never trimmed.
pub fn validate_id<'a>(field: &str, text: &'a str) -> Result<&'a str> {
    if validate_name(field, text, MAX_ID_CHARS)? != text {
        return Err(Error::invalid_field(
            field,
            "must not start or end with a space",
        ));
    }
    Ok(text)
}

/// Quotes user-supplied `text` for a message, truncated to `MAX_ID_CHARS` characters.
pub fn quote_text(text: &str) -> String {
    let (excerpt, ellipsis) = split_excerpt(text, MAX_ID_CHARS);
    format!("{excerpt:?}{ellipsis}")
}

impl Error {
    /// Returns the error for a request whose `clear` list contains a `field` that is not in
    /// `choices`.
    pub fn cannot_clear(field: &str, choices: &str) -> Self {
        let description = format!("cannot clear {}; name {choices}", quote_text(field));
        Self::invalid_field("clear", description)
    }
}

/// Returns the first `max_chars` characters of `text`, followed by an ellipsis if it was truncated.
pub fn truncate_with_ellipsis(text: &str, max_chars: usize) -> String {
    <[_; 2]>::from(split_excerpt(text, max_chars)).concat()
}

fn split_excerpt(text: &str, max_chars: usize) -> (&str, &'static str) {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => (&text[..end], "…"),
        None => (text, ""),
    }
}

/// Formats a protobuf enum value for spans and messages: `ATTEMPT_END_TIMED_OUT` as `timed_out`.
pub fn format_enum_name(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

/// Returns the element of `candidates` most similar to `input`, if its similarity exceeds
/// `SIMILARITY_THRESHOLD`. Case and punctuation are ignored.
pub fn find_closest_match<T: AsRef<str>>(
    input: &str,
    candidates: impl IntoIterator<Item = T>,
) -> Option<T> {
    let normalize_name = |name: &str| -> String {
        let significant_chars = name
            .chars()
            .take(MAX_NAME_CHARS)
            .filter(|c| c.is_alphanumeric());
        significant_chars.flat_map(char::to_lowercase).collect()
    };
    let input = normalize_name(input);
    let scored_candidates = candidates.into_iter().map(|name| {
        let similarity =
            strsim::normalized_damerau_levenshtein(&input, &normalize_name(name.as_ref()));
        (similarity, name)
    });
    let best_match = scored_candidates
        .filter(|(similarity, _)| *similarity > SIMILARITY_THRESHOLD)
        .min_by(|a, b| b.0.total_cmp(&a.0));
    best_match.map(|(_, name)| name)
}

/// Returns a question that suggests the shortest `names` that contain `input`, or else the most
/// similar name. It starts with [`SUGGESTION_PREFIX`].
pub fn format_suggestion<'a>(input: &str, names: impl Iterator<Item = &'a str>) -> Option<String> {
    let (names, lowercase_input) = (names.collect::<Vec<_>>(), input.trim().to_lowercase());
    let contains_input =
        |name: &&str| !lowercase_input.is_empty() && name.to_lowercase().contains(&lowercase_input);
    let mut similar_names: Vec<_> = names.iter().copied().filter(contains_input).collect();
    similar_names.sort_unstable_by_key(|name| (name.len(), *name));
    similar_names.dedup();
    if similar_names.is_empty() {
        similar_names.push(find_closest_match(input, names)?);
    }
    let quoted_names = similar_names
        .into_iter()
        .take(MAX_SUGGESTED_NAMES)
        .map(quote_text);
    Some(format!(
        "{SUGGESTION_PREFIX}{}?",
        quoted_names.collect::<Vec<_>>().join(" or ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lengths_count_characters() {
        assert_eq!(check_length("title", "周报", 2), Ok("周报"));
        let error = check_length("title", "本周报", 2).unwrap_err();
        assert_eq!(
            error.message,
            "title: is 3 characters long, and the limit is 2"
        );
    }

    #[test]
    fn only_truncated_text_ends_in_an_ellipsis() {
        assert_eq!(truncate_with_ellipsis("周报", 2), "周报");
        assert_eq!(truncate_with_ellipsis("本周报", 2), "本周…");
    }

    #[test]
    fn a_name_is_one_trimmed_line() {
        assert_eq!(validate_name("name", "\u{feff} Dev \r\n", 3), Ok("Dev"));
        assert!(validate_name("name", " ", 3).is_err());
        assert!(validate_name("name", "a\nb", 3).is_err());
    }

    #[test]
    fn a_name_has_a_visible_character() {
        for blank_name in ["\u{200b}", "\u{200d} \u{2060}", "\u{3164}", "\u{fe0f}"] {
            let error = validate_name("name", blank_name, 3).unwrap_err();
            assert_eq!(error.message, "name: must have a visible character");
        }
        assert_eq!(validate_name("name", "👩\u{200d}🍳", 3), Ok("👩\u{200d}🍳"));
    }

    #[test]
    fn an_id_is_accepted_verbatim_or_rejected() {
        assert_eq!(validate_id("id", "bot/1"), Ok("bot/1"));
        assert!(validate_id("id", "bot ").is_err());
    }
}
