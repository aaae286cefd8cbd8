//! Reads transcripts, and formats them as lines that are safe for a terminal.

use std::collections::BTreeMap;

use console::{Style, strip_ansi_codes};
use copse_client::format;
use copse_core::text::truncate_with_ellipsis;
use copse_proto::v1::{
    GetTranscriptRequest, GetTranscriptResponse, TranscriptEntry, TranscriptEntryKind,
};
use tonic::{Code, Status};

use crate::cli::{
    connection::Clients,
    output::{ACTIVE, DIM, FAILURE, Text, apply_style},
};

/// The maximum number of lines of a thought, a tool call or a tool result in the live output.
const MAX_EXCERPT_LINES: usize = 3;
const MAX_EXCERPT_LINE_CHARS: usize = 200;

/// How much of an entry is shown. Messages and log lines are always complete.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Complete,
    Excerpt,
}

/// Returns the lines of `entry`. Terminal escape sequences are removed, and other control
/// characters are escaped.
pub fn format_entry(entry: &TranscriptEntry, detail: Detail) -> Vec<Text> {
    let (prefix, style) = match entry.kind() {
        TranscriptEntryKind::Thought => ("thinking: ".into(), DIM),
        TranscriptEntryKind::ToolCall => (format!("→ {} ", entry.tool), ACTIVE),
        TranscriptEntryKind::ToolResult if entry.failed => ("← failed: ".into(), FAILURE),
        TranscriptEntryKind::ToolResult => ("← ".into(), DIM),
        _ => (String::new(), Style::new()),
    };
    // A carriage return starts a line, so that a progress bar cannot overwrite earlier text.
    let lines = entry
        .text
        .trim_end()
        .lines()
        .flat_map(|line| line.split('\r'));
    let mut lines: Vec<_> = lines
        .map(|line| strip_ansi_codes(line).replace('\t', "    "))
        .collect();
    if lines.is_empty() {
        lines.push(String::new());
    }
    if detail == Detail::Excerpt && !prefix.is_empty() {
        if lines.len() > MAX_EXCERPT_LINES {
            let omitted_count = lines.drain(MAX_EXCERPT_LINES - 1..).count();
            lines.push(format!(
                "… {}",
                format::format_count(omitted_count, "more line")
            ));
        }
        for line in &mut lines {
            *line = truncate_with_ellipsis(line, MAX_EXCERPT_LINE_CHARS);
        }
    }
    let indent = if prefix.is_empty() { "" } else { "  " };
    let format_line = |(index, line): (usize, &String)| {
        let start = if index == 0 { &prefix } else { indent };
        apply_style(format!("{start}{line}").trim_end(), style.clone())
    };
    lines.iter().enumerate().map(format_line).collect()
}

/// Returns the response to `request`, with all the entries that are stored now.
pub async fn fetch_transcript(
    clients: &Clients,
    mut request: GetTranscriptRequest,
) -> Result<GetTranscriptResponse, Status> {
    let mut entries = Vec::new();
    loop {
        let mut client = clients.get_workflow_client();
        let mut response = client.get_transcript(request.clone()).await?.into_inner();
        let is_last_page = response.complete || response.entries.is_empty();
        entries.append(&mut response.entries);
        if is_last_page {
            return Ok(GetTranscriptResponse {
                entries,
                ..response
            });
        }
        (request.delivery, request.offset) = (response.delivery, response.next_offset);
    }
}

/// Follows the transcripts of steps in any number of runs, through all their attempts.
#[derive(Default)]
pub struct TranscriptFollower {
    /// The read position of each step, by run id and node id.
    cursors: BTreeMap<(String, String), Cursor>,
    /// The entries that were read and not yet returned.
    entries: Vec<LabeledEntry>,
}

struct Cursor {
    label: String,
    delivery: u32,
    offset: u32,
    /// Whether the step may have entries after this position.
    is_active: bool,
}

/// A transcript entry, with the label of its step.
pub struct LabeledEntry {
    pub label: String,
    pub entry: TranscriptEntry,
}

impl LabeledEntry {
    /// Returns the lines of the live output, each with the step's label.
    pub fn format_lines(&self) -> impl Iterator<Item = Text> {
        let prefix = format!(
            "{}  {} | ",
            format::format_time_of_day(self.entry.at),
            self.label
        );
        let lines = format_entry(&self.entry, Detail::Excerpt).into_iter();
        lines.map(move |line| apply_style(&prefix, DIM) + line)
    }
}

impl TranscriptFollower {
    /// Follows the step `node_id` of `run_id` until its last attempt has ended. Call it again when
    /// another attempt may have started.
    pub fn follow_step(&mut self, run_id: &str, node_id: &str, label: &str) {
        let cursor = self.cursors.entry((run_id.into(), node_id.into()));
        let create_cursor = || Cursor {
            label: label.into(),
            delivery: 1,
            offset: 0,
            is_active: true,
        };
        cursor.or_insert_with(create_cursor).is_active = true;
    }

    /// Returns the new entries of the followed steps, oldest first. After an error, the next call
    /// continues without loss.
    pub async fn fetch_entries(&mut self, clients: &Clients) -> Result<Vec<LabeledEntry>, Status> {
        for ((run_id, node_id), cursor) in &mut self.cursors {
            while cursor.is_active {
                let request = GetTranscriptRequest {
                    run: run_id.clone(),
                    node: node_id.clone(),
                    delivery: cursor.delivery,
                    offset: cursor.offset,
                    ..GetTranscriptRequest::default()
                };
                let response = match clients.get_workflow_client().get_transcript(request).await {
                    Ok(response) => response.into_inner(),
                    // The step was never delivered, or the server is too old to have transcripts.
                    Err(status)
                        if matches!(status.code(), Code::InvalidArgument | Code::Unimplemented) =>
                    {
                        cursor.is_active = false;
                        break;
                    }
                    Err(status) => return Err(status),
                };
                cursor.offset = response.next_offset;
                let is_live = !response.complete && cursor.delivery == response.last_delivery;
                if response.complete && cursor.delivery < response.last_delivery {
                    (cursor.delivery, cursor.offset) = (cursor.delivery + 1, 0);
                } else {
                    cursor.is_active = !response.complete;
                }
                self.entries
                    .extend(response.entries.into_iter().map(|entry| LabeledEntry {
                        label: cursor.label.clone(),
                        entry,
                    }));
                if is_live {
                    break;
                }
            }
        }
        let mut entries = std::mem::take(&mut self.entries);
        entries.sort_by_key(|LabeledEntry { entry, .. }| entry.at.map(copse_core::Timestamp::from));
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_text(kind: TranscriptEntryKind, text: &str, detail: Detail) -> Vec<String> {
        let entry = TranscriptEntry {
            kind: kind.into(),
            text: text.into(),
            tool: "Bash\u{1b}[2J".into(),
            ..TranscriptEntry::default()
        };
        let lines = format_entry(&entry, detail).into_iter();
        lines
            .map(|line| strip_ansi_codes(&line.to_string()).into_owned())
            .collect()
    }

    #[test]
    fn terminal_controls_are_removed_or_escaped() {
        let text = "\u{1b}[31mred\u{1b}[0m\r\n10%\r20%\u{7}\u{202e}";
        assert_eq!(
            format_text(TranscriptEntryKind::Log, text, Detail::Excerpt),
            ["red", "10%", r"20%\u{7}\u{202e}"]
        );
        assert_eq!(
            format_text(TranscriptEntryKind::ToolCall, "ls", Detail::Excerpt),
            [r"→ Bash\u{1b}[2J ls"]
        );
    }

    #[test]
    fn only_the_live_output_shortens_a_tool_result() {
        let (kind, text) = (TranscriptEntryKind::ToolResult, "1\n2\n3\n4\n");
        assert_eq!(
            format_text(kind, text, Detail::Excerpt),
            ["← 1", "  2", "  … 2 more lines"]
        );
        assert_eq!(
            format_text(kind, text, Detail::Complete),
            ["← 1", "  2", "  3", "  4"]
        );
    }
}
