//! Splits a reply into the values that its markers delimit.

use std::borrow::Cow;

use copse_proto::v1::Node;

use super::{
    Context, Defect, find_output_index,
    lines::{self, Line, LineKind, trim_blank_lines},
    markers::{KEYWORD, Marker, parse_label, parse_marker},
};

const MIN_SIMILAR_NAME_BYTES: usize = 3;
/// The minimum name length at which `is_similar_name` allows an edit distance of 2 instead of 1.
const LONG_NAME_BYTES: usize = 7;

/// A candidate value of a declared output, parsed from a reply.
pub struct Candidate<'a> {
    /// The index in the node's outputs.
    pub output_index: usize,
    pub value: Cow<'a, str>,
    pub origin: Origin<'a>,
    pub adjacent_text: AdjacentText<'a>,
}

/// The text adjacent to a `Candidate`, used to detect quoted values.
#[derive(Clone, Copy, Default)]
pub struct AdjacentText<'a> {
    pub preceding_text: &'a str,
    /// The text after a JSON candidate. Empty for other origins, whose value includes that text.
    pub following_text: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin<'a> {
    Structured,
    Marker(Layout),
    Label(Layout),
    /// A member of the JSON object with this source text.
    Json(&'a str),
    WholeText,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Whether the value starts on the marker's line.
    pub is_inline: bool,
    /// Whether the value starts with a fence.
    pub is_fenced: bool,
}

impl Layout {
    /// Returns the layout of `marker`. `first_line` is the first non-blank line of its value.
    pub fn detect(marker: &Marker, first_line: &str) -> Self {
        Self {
            is_inline: !marker.rest.is_empty(),
            is_fenced: lines::parse_fence(first_line).is_some(),
        }
    }
}

/// Returns the value of each `OUTPUT name:` marker outside fences and block quotes, in order.
pub fn find_marked_values<'a>(
    reply: &'a str,
    lines: &[Line<'a>],
    context: &Context,
) -> Result<Vec<Candidate<'a>>, Defect> {
    find_candidates(reply, lines, context, parse_marker, Origin::Marker)
}

/// Like [`find_marked_values`], but for each `Name:` label.
pub fn find_labelled_values<'a>(
    reply: &'a str,
    lines: &[Line<'a>],
    context: &Context,
) -> Result<Vec<Candidate<'a>>, Defect> {
    find_candidates(reply, lines, context, parse_label, Origin::Label)
}

/// Returns the index of the declared output that `line` marks.
pub fn find_marked_index(line: &str, node: &Node) -> Option<usize> {
    find_output_index(node, parse_marker(line)?.name)
}

fn find_candidates<'a>(
    reply: &'a str,
    lines: &[Line<'a>],
    context: &Context,
    parse: fn(&'a str) -> Option<Marker<'a>>,
    to_origin: fn(Layout) -> Origin<'a>,
) -> Result<Vec<Candidate<'a>>, Defect> {
    let node = context.node;
    let indexed_lines = lines.iter().enumerate();
    let mut markers = indexed_lines
        .filter(|(_, line)| line.kind == LineKind::Prose)
        .filter_map(|(line_index, line)| {
            let marker = parse(line.text)?;
            Some((line_index, find_output_index(node, marker.name)?, marker))
        })
        .peekable();
    let mut candidates = Vec::new();
    while let Some((start, output_index, marker)) = markers.next() {
        let end = markers.peek().map_or(lines.len(), |&(end, ..)| end);
        let value_lines = trim_blank_lines(&lines[start..end]);
        let (trimmed_lines, undeclared_line) = split_undeclared_outputs(value_lines);
        let (value, layout) = read_value(reply, trimmed_lines, &marker)?;
        let is_delimited = (layout.is_inline && trimmed_lines.len() == 1)
            || (layout.is_fenced
                && trimmed_lines[trimmed_lines.len() - 1].kind == LineKind::FenceEnd);
        if let Some(line) = undeclared_line
            && !is_delimited
            && (context.get_allowed_values)(&node.outputs[output_index].name).is_empty()
        {
            return Err(Defect::UndeclaredMarker(line.into()));
        }
        candidates.push(Candidate {
            output_index,
            value,
            origin: to_origin(layout),
            adjacent_text: AdjacentText {
                preceding_text: &reply[..lines[start].start],
                following_text: "",
            },
        });
    }
    Ok(candidates)
}

/// Splits trailing one-line values of undeclared outputs off `lines`. Returns the remaining lines
/// and the first removed line. Any other line with an undeclared name, such as `Output format:
/// JSON` or `OUTPUT DIR: /tmp`, is part of the value.
fn split_undeclared_outputs<'l, 'a>(
    mut lines: &'l [Line<'a>],
) -> (&'l [Line<'a>], Option<&'a str>) {
    let mut undeclared_line = None;
    while let [rest @ .., last_line] = lines
        && !rest.is_empty()
        && last_line.kind == LineKind::Prose
        && last_line.text.starts_with(KEYWORD)
        && parse_marker(last_line.text).is_some_and(|marker| !is_upper_case(marker.name))
    {
        (lines, undeclared_line) = (trim_blank_lines(rest), Some(last_line.text));
    }
    (lines, undeclared_line)
}

fn is_upper_case(name: &str) -> bool {
    name.contains(char::is_uppercase) && !name.contains(char::is_lowercase)
}

/// Returns `Defect::MisspelledMarker` if the name of an undeclared marker in `lines` is similar to
/// the name of an output with no entry in `candidates`.
pub fn check_marker_names(
    lines: &[Line],
    candidates: &[Candidate],
    node: &Node,
) -> Result<(), Defect> {
    for (index, output) in node.outputs.iter().enumerate() {
        if candidates.iter().any(|candidate| {
            candidate.output_index == index && candidate.origin != Origin::WholeText
        }) {
            continue;
        }
        let misspelled_marker = lines
            .iter()
            .filter(|line| line.kind == LineKind::Prose && line.text.contains(KEYWORD))
            .filter_map(|line| parse_marker(line.text))
            .filter(|marker| find_output_index(node, marker.name).is_none())
            .find(|marker| is_similar_name(marker.name, &output.name));
        if let Some(marker) = misspelled_marker {
            return Err(Defect::MisspelledMarker {
                actual: marker.name.into(),
                expected: output.name.clone(),
            });
        }
    }
    Ok(())
}

/// Returns whether `actual` is a prefix or suffix of `expected` or vice versa, or their edit
/// distance is at most 1 (2 from `LONG_NAME_BYTES`).
fn is_similar_name(actual: &str, expected: &str) -> bool {
    let mut names = [actual, expected].map(|name| name.to_lowercase().replace(['-', '_'], ""));
    names.sort_by_key(String::len);
    let [shorter_name, longer_name] = &names;
    let max_distance = if shorter_name.len() < LONG_NAME_BYTES {
        1
    } else {
        2
    };
    shorter_name.len() >= MIN_SIMILAR_NAME_BYTES
        && (longer_name.starts_with(shorter_name)
            || longer_name.ends_with(shorter_name)
            || (longer_name.len() - shorter_name.len() <= max_distance
                && strsim::osa_distance(shorter_name, longer_name) <= max_distance))
}

/// Returns whether `lines` end inside a block that backticks opened. Tildes are ignored, because
/// compilers underline source code with them.
fn ends_in_open_fence(lines: &[Line]) -> bool {
    let opening_index = lines.iter().rposition(|line| line.kind != LineKind::Fenced);
    opening_index.is_some_and(|index| {
        let is_open = lines[index].kind == LineKind::FenceStart || index + 1 < lines.len();
        is_open && lines[index].text.contains("```")
    })
}

/// Returns the value of `marker` and its layout. `lines` span from the marker to the last line of
/// the value.
fn read_value<'a>(
    reply: &'a str,
    lines: &[Line<'a>],
    marker: &Marker<'a>,
) -> Result<(Cow<'a, str>, Layout), Defect> {
    let (lines, first_line) = match marker.rest {
        "" => {
            let value_lines = trim_blank_lines(&lines[1..]);
            (
                value_lines,
                value_lines.first().map_or("", |line| line.text),
            )
        }
        rest => (lines, rest),
    };
    let layout = Layout::detect(marker, first_line);
    let (Some(start_line), Some(last_line)) = (lines.first(), lines.last()) else {
        return Ok(("".into(), layout));
    };
    if let Some((_, info_string)) = lines::parse_fence(first_line) {
        if let Some(content) = lines::get_fenced_content(reply, lines, info_string) {
            return Ok((content.into(), layout));
        }
        if lines[1..].iter().all(|line| line.kind == LineKind::Fenced) {
            return Err(Defect::UnclosedFence);
        }
    }
    if ends_in_open_fence(lines) {
        return Err(Defect::UnclosedFence);
    }
    let value = reply[start_line.get_end_offset() - first_line.len()..last_line.get_end_offset()]
        .trim_end();
    let value = match first_line.trim_end().strip_suffix(marker.open_emphasis) {
        _ if marker.open_emphasis.is_empty() => value.into(),
        Some(plain_text) => {
            let suffix = &value[plain_text.len() + marker.open_emphasis.len()..];
            [plain_text, suffix].concat().into()
        }
        None => value
            .strip_suffix(marker.open_emphasis)
            .unwrap_or(value)
            .into(),
    };
    Ok((value, layout))
}
