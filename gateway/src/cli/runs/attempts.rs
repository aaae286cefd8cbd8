//! `copse runs show --step`: the attempts of one step, with their prompts and transcripts.

use anyhow::Result;
use copse_client::{
    format::{self, format_variant},
    pages,
};
use copse_proto::v1::{
    Attempt, GetRunResponse, GetTranscriptRequest, ListAttemptsRequest, NodeStatus, TranscriptEntry,
};

use super::{
    details::find_step,
    transcript::{Detail, fetch_transcript, format_entry},
};
use crate::cli::{
    connection::Clients,
    output::{self, BOLD, DIM, Page, Text, apply_style},
};

pub async fn show_step(
    clients: &Clients,
    run_response: &GetRunResponse,
    query: &str,
) -> Result<()> {
    let id = &find_step(run_response, query)?.id;
    let run = run_response.run.clone().unwrap_or_default();
    let request = ListAttemptsRequest {
        run: run.id.clone(),
        ..Default::default()
    };
    let mut response = pages!(
        clients.get_workflow_client(),
        list_attempts,
        request,
        attempts
    )
    .await?;
    response.attempts.retain(|attempt| attempt.node_id == *id);
    let build_request = |delivery| GetTranscriptRequest {
        run: run.id.clone(),
        node: id.clone(),
        delivery,
        ..Default::default()
    };
    let mut transcripts = Vec::new();
    for attempt in &response.attempts {
        // A server that is too old to have transcripts sets no `delivery`.
        transcripts.push(match attempt.delivery {
            0 => Vec::new(),
            delivery => {
                fetch_transcript(clients, build_request(delivery))
                    .await?
                    .entries
            }
        });
    }
    if clients.is_json {
        let mut json = output::to_json(&response);
        for (index, entries) in transcripts.iter().enumerate() {
            if !entries.is_empty() {
                json["attempts"][index]["transcript"] =
                    entries.iter().map(output::to_json).collect();
            }
        }
        return output::print_json(&json);
    }

    let (mut page, mut previous_prompt) = (Page::default(), "");
    for (index, (attempt, entries)) in response.attempts.iter().zip(&transcripts).enumerate() {
        page = if index > 0 { page.with_line("") } else { page };
        page = append_attempt(page, attempt, previous_prompt, entries);
        previous_prompt = &attempt.bot_prompt;
    }
    if run
        .nodes
        .iter()
        .any(|node| node.id == *id && node.status() == NodeStatus::Running)
    {
        let transcript = fetch_transcript(clients, build_request(0)).await?;
        if !transcript.entries.is_empty() && !transcript.complete {
            page = if transcripts.is_empty() {
                page
            } else {
                page.with_line("")
            };
            let heading = format!("{id}, attempt {}, in progress", transcript.attempt);
            page = append_transcript(
                page.with_line(apply_style(heading, BOLD)),
                &transcript.entries,
            );
        }
    }
    page.with_hint_if_empty(format!("No attempt at {id} has ended in this run."))
        .print()
}

/// Appends `attempt`. Its prompt is omitted if it equals `previous_prompt`.
fn append_attempt(
    page: Page,
    attempt: &Attempt,
    previous_prompt: &str,
    transcript: &[TranscriptEntry],
) -> Page {
    let reply = attempt.reply.clone().unwrap_or_default();
    let mut outputs = attempt.submitted_outputs.clone();
    outputs.extend(reply.outputs.clone());
    let outputs: Vec<_> = outputs
        .iter()
        .map(|(name, value)| format!("{name}: {value}"))
        .collect();
    let heading = format!("{}, attempt {}", attempt.node_id, attempt.attempt);
    let end_text = format!(
        "{}, {}",
        format_variant(attempt.end()),
        format::format_age(attempt.ended_at)
    );
    let prompt = if attempt.bot_prompt == previous_prompt {
        ""
    } else {
        &attempt.bot_prompt
    };
    let page = page
        .with_line(apply_style(heading, BOLD))
        .with_fields([
            ("ended", end_text.into()),
            ("reason", Text::from(&attempt.reason)),
            ("answered by", Text::from(&attempt.answered_by)),
            ("host", Text::from(&attempt.host_id)),
            (
                "time",
                format::format_elapsed(attempt.started_at, attempt.ended_at).into(),
            ),
            ("used", format::format_usage(attempt.get_usage()).into()),
        ])
        .with_section("Bot's prompt", prompt)
        .with_section("Sent", &attempt.text);
    append_transcript(page, transcript)
        .with_section("Reply", &reply.text)
        .with_section("Outputs", &outputs.join("\n"))
}

fn append_transcript(mut page: Page, entries: &[TranscriptEntry]) -> Page {
    if !entries.is_empty() {
        page = page
            .with_line("")
            .with_line(apply_style("Transcript", BOLD));
    }
    for entry in entries {
        let prefix = apply_style(format!("  {}  ", format::format_time_of_day(entry.at)), DIM);
        for line in format_entry(entry, Detail::Complete) {
            page = page.with_line(prefix.clone() + line);
        }
    }
    page
}
