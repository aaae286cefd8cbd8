//! Splits a Markdown file into its front matter fields and its body.
//!
//! Front matter is often not valid YAML: a description has unquoted colons, or `<example>` blocks on
//! unindented lines. So it is split into fields by line, and each field is parsed separately.

use crate::workflow_file::parse_single_field;

/// Words that start a line of a dialogue in a description, and so are not keys.
const SPEAKERS: [&str; 4] = ["user", "assistant", "context", "commentary"];
const EXAMPLE_END: &str = "</example>";

pub struct Field<'a> {
    pub key: &'a str,
    /// The text from after the key's colon to the next key.
    raw_value: &'a str,
}

/// Returns the front matter and the body of `text`, which has `\n` line endings. Returns `Ok(None)`
/// if it has no front matter.
pub fn split_front_matter(text: &str) -> Result<Option<(&str, &str)>, &'static str> {
    let is_delimiter = |line: &str| line.trim_end() == "---";
    let text = text.trim_start();
    let Some((_, text)) = text.split_once('\n').filter(|(line, _)| is_delimiter(line)) else {
        return Ok(None);
    };
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        if is_delimiter(line) {
            return Ok(Some((&text[..offset], &text[offset + line.len()..])));
        }
        offset += line.len();
    }
    Err("the front matter has no closing --- line")
}

pub fn split_fields(front_matter: &str) -> Vec<Field<'_>> {
    let last_example_end = front_matter.rfind(EXAMPLE_END).unwrap_or(0);
    let mut keys: Vec<(usize, &str)> = Vec::new();
    let (mut offset, mut is_in_example) = (0, false);
    for line in front_matter.split_inclusive('\n') {
        let is_in_description = keys
            .last()
            .is_some_and(|(_, key)| key.eq_ignore_ascii_case("description"));
        let is_prose = |key: &str| {
            let is_capitalized = key.starts_with(char::is_uppercase)
                && !["Name", "Model", "Tools", "Color"].contains(&key);
            is_in_example || is_capitalized || SPEAKERS.contains(&key)
        };
        if let Some(key) = parse_key(line).filter(|key| !(is_in_description && is_prose(key))) {
            keys.push((offset, key));
        }
        let (example_start, example_end) = (line.rfind("<example"), line.rfind(EXAMPLE_END));
        if example_start != example_end {
            is_in_example = example_start > example_end && offset < last_example_end;
        }
        offset += line.len();
    }
    let end_offsets = keys.iter().skip(1).map(|(start, _)| *start).chain([offset]);
    let fields = keys
        .iter()
        .zip(end_offsets)
        .map(|(&(start, key), end)| Field {
            key,
            raw_value: &front_matter[start + key.len() + 1..end],
        });
    fields.collect()
}

fn parse_key(line: &str) -> Option<&str> {
    let (key, value) = line.split_once(':')?;
    let is_identifier = key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    (is_identifier && !value.starts_with("//")).then_some(key)
}

impl Field<'_> {
    /// Returns the value as YAML defines it or, if it is not a valid scalar, its literal text.
    pub fn parse_scalar(&self) -> String {
        match parse_single_field(&format!("key: {}", self.raw_value)) {
            Some(value) => value.trim().into(),
            None => self.get_literal_text(),
        }
    }

    /// Like [`Self::parse_scalar`], but keeps all of an unquoted value, in which YAML would treat
    /// ` #` as the start of a comment.
    pub fn parse_prose(&self) -> String {
        if self
            .raw_value
            .trim_start()
            .starts_with(['"', '\'', '|', '>'])
        {
            self.parse_scalar()
        } else {
            self.get_literal_text()
        }
    }

    /// Returns the value without its indentation, block indicator and enclosing quotes.
    fn get_literal_text(&self) -> String {
        let is_block_indicator =
            |line: &&str| matches!(line.trim_end_matches(['-', '+']), "|" | ">");
        let lines = self.raw_value.trim().lines().map(str::trim);
        let text = lines
            .skip_while(is_block_indicator)
            .collect::<Vec<_>>()
            .join("\n");
        let strip_quotes = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
        strip_quotes('"')
            .or_else(|| strip_quotes('\''))
            .unwrap_or(&text)
            .trim()
            .into()
    }
}
