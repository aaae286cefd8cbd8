//! Parses a bot's reply. Structured fields take precedence over the text, and a reply that has more
//! than one plausible meaning is reported as a [`Defect`].
//!
//! The text is sanitized (`sanitize`) and split into candidate values (`text`). Each candidate is
//! then checked for being a copy (`copies`) or an ambiguous verdict (`verdict`). Every stage is
//! linear in the size of the reply.

mod approval;
mod clauses;
mod compare;
mod constraint;
mod copies;
mod defect;
pub mod early_end;
mod failure_sentence;
mod feedback;
mod json;
mod json_value;
mod lines;
mod list;
mod markers;
mod outputs;
mod phrases;
mod quotation;
mod rejection;
mod sanitize;
mod schema;
mod selection;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use copse_proto::v1::{Node, StepReply};

pub use self::{
    approval::is_approval,
    compare::is_same_value,
    constraint::{MAX_CHOICES, OutputConstraint, get_choice_key},
    copies::format_placeholder,
    defect::Defect,
    early_end::EarlyEnd,
    feedback::{format_excerpt, format_feedback, format_outputs},
    list::{ListFormat, append_list_items},
    rejection::{is_failure_verdict, is_rejection},
    verdict::{VerdictMatch, match_verdict},
};
use self::{
    lines::LineKind,
    outputs::{AdjacentText, Candidate, Origin},
    sanitize::SanitizedReply,
    text::ParsedText,
};
use crate::node_kind::NodeKind;

/// Output values, keyed by the name that the node declares.
pub type Outputs = BTreeMap<String, String>;

/// The step that a reply belongs to.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub node: &'a Node,
    /// Returns the named output's choices, or else the values that conditions compare it with.
    /// Empty if it is not a verdict.
    pub get_allowed_values: &'a dyn Fn(&str) -> Vec<&'a str>,
    /// The step text that was sent to the bot. Empty for an approval.
    pub step_text: &'a str,
    /// In a repair attempt, the text of the reply that it replaces.
    pub earlier_reply: Option<&'a str>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ParsedReply {
    Done(Outputs),
    /// The run ends, whether or not the step failed.
    EarlyEnd(EarlyEnd, Outputs),
    Failed,
    /// The reply is ambiguous or incomplete. `Outputs` has its unambiguous values, excluding
    /// verdicts.
    Unusable(Defect, Outputs),
}

/// Parses `reply`. Omits the outputs that the node does not declare, which remain in the attempt's
/// record.
pub fn parse_reply(reply: &StepReply, context: &Context) -> ParsedReply {
    let mut outputs = Outputs::new();
    match interpret_reply(reply, context, &mut outputs) {
        Ok(parsed_reply) => parsed_reply,
        Err(_) if reply.failed() => ParsedReply::Failed,
        Err(defect) => {
            outputs.retain(|name, _| (context.get_allowed_values)(name).is_empty());
            ParsedReply::Unusable(defect, outputs)
        }
    }
}

/// Returns `text` without reasoning blocks and terminal escapes.
pub fn sanitize_text(text: &str) -> Cow<'_, str> {
    sanitize::sanitize_reply(text).text
}

/// Implements [`parse_reply`]. On failure, `outputs` holds the unambiguous values.
/// Parses `reply` to a delegated task, whose node has one output. The bot was given no format, and
/// may repeat a child's result, so a reply with no marker is that output as a whole.
pub fn parse_free_reply(reply: &StepReply, context: &Context) -> ParsedReply {
    let parsed_reply = parse_reply(reply, context);
    let name = &context.node.outputs[0].name;
    let sanitized_reply = sanitize::sanitize_reply(&reply.text);
    let text = sanitized_reply.text.trim();
    if matches!(parsed_reply, ParsedReply::Failed)
        || !reply.outputs.is_empty()
        || sanitized_reply.is_truncated
        || text.is_empty()
        || text.contains(&format!("OUTPUT {name}:"))
    {
        return parsed_reply;
    }
    ParsedReply::Done(Outputs::from([(name.clone(), text.into())]))
}

fn interpret_reply(
    reply: &StepReply,
    context: &Context,
    outputs: &mut Outputs,
) -> Result<ParsedReply, Defect> {
    let node = context.node;
    let mut candidates = get_structured_candidates(reply, node);
    let structured_indexes: Vec<_> = candidates
        .iter()
        .map(|candidate| candidate.output_index)
        .collect();
    let needs_outputs = (0..node.outputs.len()).any(|index| !structured_indexes.contains(&index));

    let sanitized_reply = sanitize::sanitize_reply(&reply.text);
    if sanitized_reply.is_truncated && (needs_outputs || reply.outputs.is_empty()) {
        return Err(Defect::TruncatedReasoning);
    }
    let text = &*sanitized_reply.text;
    let ParsedText {
        candidates: mut text_candidates,
        early_end,
    } = text::parse_text(text, needs_outputs, context)?;
    let is_unmarked = reply.outputs.is_empty()
        && text_candidates
            .iter()
            .all(|candidate| candidate.origin == Origin::WholeText);
    if needs_outputs {
        check_removed_reasoning(
            &sanitized_reply,
            &text_candidates,
            &structured_indexes,
            context,
        )?;
    }
    text_candidates.retain(|candidate| !structured_indexes.contains(&candidate.output_index));
    candidates.append(&mut text_candidates);

    let context = Context {
        // An empty step text disables the detection of copied markers.
        step_text: if copies::is_confirmation(text, context) {
            ""
        } else {
            context.step_text
        },
        ..*context
    };
    if let Some(early_end_reason) = early_end
        .filter(|&early_end_reason| copies::is_copied_early_end(early_end_reason, &context))
    {
        return Err(Defect::CopiedMarker(format!(
            "EARLY-END {}",
            early_end_reason.as_str()
        )));
    }
    let selection = selection::select_outputs(candidates, &context, outputs);
    let mut values = outputs.values().map(String::as_str);
    if let Some(early_end_reason) = early_end.or_else(|| values.find_map(EarlyEnd::parse_value)) {
        return Ok(ParsedReply::EarlyEnd(
            early_end_reason,
            std::mem::take(outputs),
        ));
    }
    let unmarked_text = if is_unmarked {
        copies::strip_echo(text, &context).unwrap_or(text)
    } else {
        ""
    };
    let phrase = phrases::find_phrase(unmarked_text, &context, outputs, reply.failed.is_none());
    if let Ok(Some(parsed_reply)) = phrase {
        return Ok(parsed_reply);
    }
    if reply.failed() {
        return Ok(ParsedReply::Failed);
    }
    selection?;
    phrase?;
    // An approver's reply may be empty, but a bot's reply must have at least one output.
    if outputs.is_empty() && !node.outputs.is_empty() && NodeKind::from(node).has_bot() {
        let is_blank = |text: &String| text.trim_start_matches('\u{feff}').trim().is_empty();
        let is_empty = is_blank(&reply.text) && reply.outputs.values().all(is_blank);
        return Err(if is_empty {
            Defect::Empty(node.outputs[0].name.clone())
        } else {
            Defect::NoOutputs
        });
    }
    Ok(ParsedReply::Done(std::mem::take(outputs)))
}

fn get_structured_candidates<'a>(reply: &'a StepReply, node: &Node) -> Vec<Candidate<'a>> {
    let candidates = reply.outputs.iter().filter_map(|(name, value)| {
        Some(Candidate {
            output_index: find_output_index(node, name)?,
            value: value.into(),
            origin: Origin::Structured,
            adjacent_text: AdjacentText::default(),
        })
    });
    candidates.collect()
}

/// Fails if text that was removed as reasoning may be part of a marked value. `structured_indexes`
/// are the outputs that structured fields already supply.
fn check_removed_reasoning(
    sanitized_reply: &SanitizedReply,
    text_candidates: &[Candidate],
    structured_indexes: &[usize],
    context: &Context,
) -> Result<(), Defect> {
    let node = context.node;
    let find_index = |line: &str| {
        outputs::find_marked_index(line, node).filter(|index| !structured_indexes.contains(index))
    };
    // The text is ambiguous: either the marker was in the reasoning, or the closing tag is in the
    // marker's value.
    let implicit_lines = sanitized_reply.implicit_reasoning.lines();
    let removed_indexes: BTreeSet<_> = implicit_lines.filter_map(find_index).collect();
    let is_missing = |index: usize| {
        let is_explicit = |candidate: &Candidate| {
            candidate.output_index == index && candidate.origin != Origin::WholeText
        };
        (context.get_allowed_values)(&node.outputs[index].name).is_empty()
            && !text_candidates.iter().any(is_explicit)
    };
    if removed_indexes.into_iter().any(is_missing) {
        return Err(Defect::UnmatchedClosingTag);
    }
    let text_before_block = &sanitized_reply.text[..sanitized_reply.last_block_offset];
    let lines = lines::split_lines(
        copies::strip_echo(text_before_block, context).unwrap_or(text_before_block),
    );
    let unquoted_lines = lines
        .iter()
        .rev()
        .filter(|line| line.kind == LineKind::Prose);
    match unquoted_lines.map(|line| line.text).find_map(find_index) {
        Some(index) => Err(Defect::ReasoningInValue(node.outputs[index].name.clone())),
        None => Ok(()),
    }
}

fn find_output_index(node: &Node, name: &str) -> Option<usize> {
    let mut outputs = node.outputs.iter();
    outputs.position(|output| is_same_name(&output.name, name))
}

/// Compares `first_name` and `second_name` case-insensitively, because models change the case of
/// output names.
pub fn is_same_name(first_name: &str, second_name: &str) -> bool {
    if first_name.is_ascii() && second_name.is_ascii() {
        return first_name.eq_ignore_ascii_case(second_name);
    }
    let to_lowercase = |name| str::chars(name).flat_map(char::to_lowercase);
    to_lowercase(first_name).eq(to_lowercase(second_name))
}

pub fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-')
}
