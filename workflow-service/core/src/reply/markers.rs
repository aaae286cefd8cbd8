//! Parses one line as `OUTPUT name: value` or `Name: value`, in the forms that models write.

use super::{
    is_name_character,
    lines::{EMPHASIS, strip_bullet},
};

pub const KEYWORD: &str = "OUTPUT";
/// The words that may precede the name in a label.
const LABEL_PREFIXES: [&str; 4] = ["my", "final", "my final", "overall"];

pub struct Marker<'a> {
    pub name: &'a str,
    /// The remainder of the marker's line, where the value starts.
    pub rest: &'a str,
    /// Emphasis that opened before the marker and closes after `rest`.
    pub open_emphasis: &'a str,
}

/// Parses `OUTPUT name: value`.
pub fn parse_marker(line: &str) -> Option<Marker<'_>> {
    let (emphasis, text) = split_emphasis(line);
    let (keyword, suffix) = text.split_at_checked(KEYWORD.len())?;
    if !keyword.eq_ignore_ascii_case(KEYWORD) {
        return None;
    }
    let (label, rest) = suffix.split_once([':', '：'])?;
    let name = label.trim_start_matches(EMPHASIS);
    let name = name.strip_prefix(char::is_whitespace)?;
    build_marker(emphasis, label, name, rest)
}

/// Parses `Name: value`, or a heading that is only a name.
pub fn parse_label(line: &str) -> Option<Marker<'_>> {
    let (emphasis, text) = split_emphasis(line);
    let parse_heading = || line.starts_with('#').then_some((text, ""));
    let (label, rest) = text.split_once([':', '：']).or_else(parse_heading)?;
    let is_prefix = |words: &str| {
        let mut prefixes = LABEL_PREFIXES.iter();
        prefixes.any(|prefix| prefix.eq_ignore_ascii_case(words))
    };
    let name = match label.trim_end().rsplit_once(' ') {
        Some((words, name)) if is_prefix(words) => name,
        _ => label,
    };
    build_marker(emphasis, label, name, rest)
}

/// Strips the bullet of `line`, and splits off the emphasis that opens it.
fn split_emphasis(line: &str) -> (&str, &str) {
    let text = strip_bullet(line);
    text.split_at(text.len() - text.trim_start_matches(EMPHASIS).len())
}

/// Builds a marker, or returns `None` if `name` is invalid. `label` is the text before the colon,
/// which ends with `name`, and `rest` is the text after the colon.
fn build_marker<'a>(
    emphasis: &'a str,
    label: &str,
    name: &'a str,
    rest: &'a str,
) -> Option<Marker<'a>> {
    let name = name.trim().trim_matches(['*', '`']);
    let name = name.strip_suffix(emphasis).unwrap_or(name);
    if name.is_empty() || !name.chars().all(is_name_character) {
        return None;
    }
    let is_closed_before_colon = label.starts_with(emphasis) || label.ends_with(emphasis);
    let (rest, open_emphasis) = match rest.strip_prefix(emphasis) {
        _ if is_closed_before_colon => (rest, ""),
        Some(rest) => (rest, ""),
        None => (rest, emphasis),
    };
    Some(Marker {
        name,
        rest: rest.trim_start(),
        open_emphasis,
    })
}
