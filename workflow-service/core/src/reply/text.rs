//! Extracts the output values and the early end from a reply's sanitized text.

use super::{
    Context, Defect, EarlyEnd, copies, json,
    lines::{self, Line, LineKind, trim_blank_lines},
    outputs::{self, AdjacentText, Candidate, Origin, find_marked_index},
    sanitize::{has_closing_tag, sanitize_reply, strip_escapes},
};

#[derive(Default)]
pub struct ParsedText<'a> {
    pub candidates: Vec<Candidate<'a>>,
    pub early_end: Option<EarlyEnd>,
}

/// Finds an `EARLY-END` line and, if `needs_outputs`, the values in the first of these forms that
/// the text has: markers, JSON and labels, or the whole text.
pub fn parse_text<'a>(
    text: &'a str,
    needs_outputs: bool,
    context: &Context,
) -> Result<ParsedText<'a>, Defect> {
    let after_echo = copies::strip_echo(text, context);
    let full_text = after_echo.unwrap_or(text);
    let mut lines = lines::split_lines(full_text);
    let mut text = full_text;
    // Sanitizing skips fenced blocks, so a block that contains reasoning is not unwrapped.
    if let Some(content) = lines::unwrap_fenced_reply(text, &lines)
        && sanitize_reply(content).text.len() == content.len()
    {
        (text, lines) = (content, lines::split_lines(content));
    }
    let (lines, early_end) = split_early_end(&lines, context)?;
    let mut candidates = Vec::new();
    if needs_outputs {
        check_last_fence(lines, context)?;
        candidates = outputs::find_marked_values(text, lines, context)?;
    }
    if needs_outputs && candidates.is_empty() {
        if early_end.is_none() {
            check_quoted_markers(lines, context)?;
        }
        let text = &text[..lines.last().map_or(0, Line::get_end_offset)];
        candidates = find_unmarked(text, lines, context)?;
        if candidates.is_empty() && after_echo.is_some() && early_end.is_none() {
            return Err(Defect::EchoedStepText);
        }
        if candidates.is_empty() && context.node.outputs.len() == 1 {
            let value = early_end.map_or(full_text, |_| text);
            candidates.push(Candidate {
                output_index: 0,
                value: strip_escapes(value).trim().to_owned().into(),
                origin: Origin::WholeText,
                adjacent_text: AdjacentText::default(),
            });
        }
    }
    if needs_outputs && early_end.is_none() {
        outputs::check_marker_names(lines, &candidates, context.node)?;
    }
    Ok(ParsedText {
        candidates,
        early_end,
    })
}

/// Returns the lines that may contain values, and the early end. The `EARLY-END` line is excluded.
fn split_early_end<'l, 'a>(
    lines: &'l [Line<'a>],
    context: &Context,
) -> Result<(&'l [Line<'a>], Option<EarlyEnd>), Defect> {
    let Some((index, early_end_reason)) = EarlyEnd::find_in_lines(lines)? else {
        return Ok((lines, None));
    };
    let (preceding_lines, following_lines) =
        (&lines[..index], trim_blank_lines(&lines[index + 1..]));
    let is_marker = |line: &Line| {
        line.kind == LineKind::Prose && find_marked_index(line.text, context.node).is_some()
    };
    match (
        preceding_lines.iter().any(is_marker),
        following_lines.iter().any(is_marker),
    ) {
        (true, _) if !following_lines.is_empty() => {
            Err(Defect::UnclearEarlyEnd(lines[index].text.into()))
        }
        (false, true) => Ok((following_lines, Some(early_end_reason))),
        _ => Ok((preceding_lines, Some(early_end_reason))),
    }
}

/// Fails if an unclosed fence hides markers or reasoning delimiters that follow it.
fn check_last_fence(lines: &[Line], context: &Context) -> Result<(), Defect> {
    let reversed_lines = lines.iter().rev();
    let mut unclosed_lines = reversed_lines.take_while(|line| line.kind == LineKind::Fenced);
    let is_delimiter =
        |text| find_marked_index(text, context.node).is_some() || has_closing_tag(text);
    if unclosed_lines.any(|line| is_delimiter(line.text)) {
        return Err(Defect::UnclosedFence);
    }
    Ok(())
}

fn check_quoted_markers(lines: &[Line], context: &Context) -> Result<(), Defect> {
    let find_index = |line: &Line| find_marked_index(line.text, context.node);
    match lines.iter().find_map(find_index) {
        Some(index) => Err(Defect::QuotedMarker(
            context.node.outputs[index].name.clone(),
        )),
        None => Ok(()),
    }
}

/// Returns the values in JSON objects and after labels. If the full text can be the value, they are
/// used only if the reply has no other content, so that no part of a document is lost.
fn find_unmarked<'a>(
    text: &'a str,
    lines: &[Line<'a>],
    context: &Context,
) -> Result<Vec<Candidate<'a>>, Defect> {
    let node = context.node;
    if let [output] = &node.outputs[..]
        && (context.get_allowed_values)(&output.name).is_empty()
    {
        return match json::find_only_member(text, node) {
            Some(member) => Ok(vec![member]),
            None if trim_blank_lines(lines).len() == 1 => {
                outputs::find_labelled_values(text, lines, context)
            }
            None => Ok(Vec::new()),
        };
    }
    let mut candidates = outputs::find_labelled_values(text, lines, context)?;
    candidates.extend(json::find_members(text, node));
    Ok(candidates)
}
