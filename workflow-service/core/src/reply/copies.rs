//! Detects the parts of a reply that are copies of the step's text.

use super::{
    Context, Defect, EarlyEnd,
    compare::{get_first_line, normalize_line},
    is_same_name, is_same_value,
    markers::{Marker, parse_label, parse_marker},
    outputs::{Candidate, Layout, Origin, find_marked_index},
};

/// The prefixes of the lines that introduce the task and each input in a step's text.
const DATA_LABELS: [&str; 2] = ["Task:", "Input "];

/// Returns the placeholder for the value of the output `name` in a step's text.
pub fn format_placeholder(name: &str) -> String {
    format!("<the {name}>")
}

/// Returns the text after an echo of the full step text, which some programs print before their
/// reply. Returns `None` if there is no echo, or if it is part of a marked value.
pub fn strip_echo<'a>(reply: &'a str, context: &Context) -> Option<&'a str> {
    let step_text = context.step_text.trim();
    if step_text.is_empty() || reply.len() < step_text.len() {
        return None;
    }
    let (prefix, suffix) = reply.split_once(step_text)?;
    let is_marker = |line| find_marked_index(line, context.node).is_some();
    (!prefix.lines().any(is_marker)).then_some(suffix)
}

/// Fails if the value of `candidate` is the placeholder, or if the task or an input in
/// `context.step_text` has an identical marker.
pub fn check_candidate(candidate: &Candidate, context: &Context) -> Result<(), Defect> {
    let name = &context.node.outputs[candidate.output_index].name;
    let first_line = get_first_line(&candidate.value);
    let is_literal = match candidate.origin {
        Origin::Structured => true,
        Origin::Marker(layout) => layout.is_fenced,
        _ => false,
    };
    if !is_literal
        && first_line.contains('<')
        && is_same_value(&first_line, &format_placeholder(name))
    {
        return Err(Defect::Placeholder(name.clone()));
    }
    let source = context.step_text;
    let value = normalize_line(&first_line);
    let is_copy = match candidate.origin {
        Origin::Marker(layout) => has_marker(source, parse_marker, name, layout, value),
        Origin::Label(layout) => has_marker(source, parse_label, name, layout, value),
        Origin::Json(object) if object.contains('\n') => source.contains(object),
        Origin::Json(object) => {
            let mut lines = source.lines().flat_map(get_line_starts);
            lines.any(|line| line.trim() == object)
        }
        Origin::Structured | Origin::WholeText => false,
    };
    if is_copy {
        return Err(Defect::CopiedMarker(format!("{name}: {value}")));
    }
    Ok(())
}

/// Returns whether the task or an input has an `EARLY-END` line for `early_end`.
pub fn is_copied_early_end(early_end: EarlyEnd, context: &Context) -> bool {
    let mut lines = context.step_text.lines().flat_map(get_line_starts);
    lines.any(|line| EarlyEnd::parse_line(line) == Ok(Some(early_end)))
}

/// Returns whether `reply` confirms its markers in a repair attempt: it differs from the earlier
/// reply, and has no text before its first marker.
pub fn is_confirmation(reply: &str, context: &Context) -> bool {
    context.earlier_reply.is_some_and(|earlier_reply| {
        let first_line = reply.trim_start().lines().next().unwrap_or_default();
        earlier_reply.trim() != reply.trim()
            && (find_marked_index(first_line, context.node).is_some()
                || matches!(EarlyEnd::parse_line(first_line), Ok(Some(_))))
    })
}

fn has_marker<'a>(
    source: &'a str,
    parse: fn(&'a str) -> Option<Marker<'a>>,
    name: &str,
    layout: Layout,
    value: &str,
) -> bool {
    let mut lines = source.lines();
    while let Some(line) = lines.next() {
        if line.len() < name.len() {
            continue;
        }
        let markers = get_line_starts(line).filter_map(parse);
        for marker in markers.filter(|marker| is_same_name(marker.name, name)) {
            // Skips a marker with a different `is_inline`. It is usually the output template, whose
            // placeholder is on the next line.
            if marker.rest.is_empty() == layout.is_inline {
                continue;
            }
            let mut value_lines = std::iter::once(marker.rest)
                .chain(lines.clone())
                .filter(|line| !line.trim().is_empty());
            let mut first_line = value_lines.next().unwrap_or_default();
            if Layout::detect(&marker, first_line) != layout {
                continue;
            }
            if layout.is_fenced {
                first_line = value_lines.next().unwrap_or_default();
            }
            if is_same_name(normalize_line(first_line), value) {
                return true;
            }
        }
    }
    false
}

/// Returns the suffixes of `line` at which a line of the task or an input can start: `line` itself,
/// and the text after a label such as `Task: `. Skips block quotes, because they contain replies,
/// whose markers a step may repeat.
fn get_line_starts(line: &str) -> impl Iterator<Item = &str> {
    let line = Some(line).filter(|line| !line.starts_with('>'));
    let labelled_line = line.filter(|line| DATA_LABELS.iter().any(|label| line.starts_with(label)));
    let label_and_value = labelled_line.and_then(|line| line.split_once(':'));
    line.into_iter()
        .chain(label_and_value.map(|(_, rest)| rest))
}
