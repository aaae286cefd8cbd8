//! Formats a reply for a later step, a log entry or a failure.

use copse_core::text;
use copse_proto::v1::StepReply;

use super::{Outputs, sanitize_text};

/// The maximum length of an excerpt. The attempt's record has the whole reply.
const MAX_EXCERPT_CHARS: usize = 500;

/// Returns the text of `reply` without its reasoning, followed by its structured outputs.
pub fn format_feedback(reply: &StepReply) -> String {
    append_outputs(sanitize_text(&reply.text).trim(), &reply.outputs)
}

/// Returns the feedback of a reply that has only `outputs`.
pub fn format_outputs(outputs: &Outputs) -> String {
    append_outputs("", outputs)
}

pub fn format_excerpt(text: &str) -> String {
    text::truncate_with_ellipsis(text.trim(), MAX_EXCERPT_CHARS)
}

fn append_outputs(text: &str, outputs: &Outputs) -> String {
    let mut text = text.to_owned();
    for (name, value) in outputs {
        text.extend(["\n", name, ": ", value]);
    }
    text.trim_start().into()
}
