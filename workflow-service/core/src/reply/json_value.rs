//! Finds the one JSON value in the text of an output, which may have a fence or prose around it.

use serde_json::Value;

use super::compare::{get_content_lines, normalize_line};

/// A JSON value, and its source text.
pub struct JsonValue<'a> {
    pub value: Value,
    source: &'a str,
}

impl<'a> JsonValue<'a> {
    /// Parses `text` if all of it is one JSON value.
    pub fn parse(text: &'a str) -> Option<Self> {
        let source = text.trim_start_matches('\u{feff}').trim();
        let value = serde_json::from_str(source).ok()?;
        Some(Self { value, source })
    }

    /// Returns the source without whitespace. Serializing `value` instead would round large numbers.
    pub fn format_compact(&self) -> String {
        let (mut is_in_string, mut is_escaped) = (false, false);
        let is_significant = |character: &char| {
            is_in_string ^= *character == '"' && !is_escaped;
            is_escaped = *character == '\\' && !is_escaped;
            is_in_string || !character.is_ascii_whitespace()
        };
        self.source.chars().filter(is_significant).collect()
    }
}

/// Returns the arrays and objects in `text` that start a line or follow a colon, and end their
/// line. One in mid-sentence is a quotation, and `- [ ] task` is not an empty array.
///
/// Fails at JSON that is malformed or truncated, because a valid value may be nested in it.
pub fn find_containers(text: &str) -> Result<Vec<JsonValue<'_>>, serde_json::Error> {
    let (mut containers, mut offset) = (Vec::new(), 0);
    while let Some(relative_offset) = text[offset..].find(['{', '[']) {
        let (prefix, rest) = text.split_at(offset + relative_offset);
        let prefix_end = prefix.trim_end_matches([' ', '\t', '`', '*', '\u{feff}']);
        let starts_line = prefix_end.is_empty()
            || prefix_end.ends_with(['\n', ':', '：'])
            || prefix_end.ends_with("```json");
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        match stream.next() {
            Some(Ok(value)) => {
                let (source, suffix) = rest.split_at(stream.byte_offset());
                offset = prefix.len() + source.len();
                let suffix = suffix.trim_start_matches([' ', '\t', '`', '*', '.']);
                if starts_line && (suffix.is_empty() || suffix.starts_with(['\n', '\r'])) {
                    containers.push(JsonValue { value, source });
                }
            }
            Some(Err(error)) if resembles_json(&rest[1..], starts_line) => return Err(error),
            _ => offset = prefix.len() + 1,
        }
    }
    Ok(containers)
}

/// Whether the `content` after an opening bracket is meant as JSON, unlike that of a Markdown link.
fn resembles_json(content: &str, starts_line: bool) -> bool {
    let first_character = content.trim_start().chars().next();
    starts_line && content.starts_with(['\n', '\r'])
        || first_character.is_some_and(|character| {
            character == '"' || starts_line && matches!(character, '\'' | '{' | '[' | '0'..='9')
        })
}

/// Returns the number, boolean or null that is the first line of `text`, without its Markdown.
/// Returns `None` if a later line is one too.
pub fn find_scalar(text: &str) -> Option<String> {
    let mut scalars = get_content_lines(text).map(|line| {
        let word = normalize_line(&line).to_ascii_lowercase();
        let value = serde_json::from_str::<Value>(&word).ok()?;
        (value.is_number() || value.is_boolean() || value.is_null()).then_some(word)
    });
    let scalar = scalars.next()??;
    scalars.all(|later| later.is_none()).then_some(scalar)
}
