//! Renders a run's attempts: the text sent to each bot, and its reply.

use copse_proto::v1::{Attempt, AttemptEnd, StepReply, Workflow};
use maud::{Markup, html};

use super::status;
use crate::{
    components::{self, StatusColor},
    format,
};

/// Renders `attempts` in order of start time.
pub fn render_attempts(mut attempts: Vec<Attempt>, workflow: &Workflow) -> Markup {
    attempts.sort_by_key(|attempt| attempt.started_at.map(|time| (time.seconds, time.nanos)));
    html! { @for attempt in &attempts { (render_attempt(attempt, workflow)) } }
}

fn render_attempt(attempt: &Attempt, workflow: &Workflow) -> Markup {
    let color = match attempt.end() {
        AttemptEnd::Done => StatusColor::Success,
        AttemptEnd::Failed | AttemptEnd::TimedOut | AttemptEnd::HostLost => StatusColor::Danger,
        AttemptEnd::Refused | AttemptEnd::Lapsed | AttemptEnd::Deferred => StatusColor::Warning,
        AttemptEnd::Withdrawn | AttemptEnd::Unspecified => StatusColor::Neutral,
    };
    // The element id includes the start time, because a missed offer has the same attempt number as
    // the next attempt.
    let started_at = attempt.started_at.unwrap_or_default();
    let usage = status::format_usage(attempt.get_usage());
    html! {
        details.fold id={"attempt-" (attempt.node_id) "-" (attempt.attempt) "-" (started_at.to_string())} {
            summary {
                span { (status::get_step_name(workflow, &attempt.node_id)) }
                " "
                @if attempt.attempt > 1 { small.muted { "attempt " (attempt.attempt) } " " }
                (components::render_tag(color, format::format_variant(attempt.end())))
                " "
                small.muted.last {
                    @if !usage.is_empty() { (usage) " · " }
                    (format::format_elapsed(attempt.started_at, attempt.ended_at))
                }
            }
            .stack {
                @if !attempt.reason.is_empty() {
                    p.note.reason.(color.to_css_class()) { (format::to_sentence(&attempt.reason)) }
                }
                @if let Some(reply) = &attempt.reply { (render_reply(reply)) }
                @for (name, value) in &attempt.submitted_outputs {
                    (render_text_section(&format!("Submitted {name}"), value))
                }
                (render_text_section("Sent", &attempt.text))
                small.muted {
                    @match attempt.host_id.as_str() {
                        "" => "Put to a person ",
                        host => { "Given to " code { (host) } " " },
                    }
                    (format::render_time(attempt.started_at))
                    @if !attempt.answered_by.is_empty() { ", answered by " (attempt.answered_by) }
                }
            }
        }
    }
}

fn render_reply(reply: &StepReply) -> Markup {
    html! {
        (render_text_section("Reply", &reply.text))
        @for (name, value) in &reply.outputs { (render_text_section(&format!("Output {name}"), value)) }
    }
}

/// Renders `text` under the heading `name`, or nothing if `text` is empty.
pub fn render_text_section(name: &str, text: &str) -> Markup {
    html! { @if !text.is_empty() { .passage { h3 { (name) } (components::render_text_block(name, text)) } } }
}
