//! Converts an agent's updates to transcript entries, and keeps its last message as the reply.

use std::{collections::HashMap, mem};

use agent_client_protocol_schema::v1::{
    ContentBlock, ContentChunk, MessageId, ToolCallContent, ToolCallStatus, ToolCallUpdate,
};
use copse_proto::v1::{TranscriptEntry, TranscriptEntryKind};
use serde_json::{Value, json};

use crate::progress::ProgressBuffer;

/// The maximum size of a reply.
pub const MAX_REPLY_BYTES: usize = 1 << 20;
/// The maximum size of the streamed output that is kept for one tool call: the end of it.
const MAX_TOOL_OUTPUT_BYTES: usize = 64 << 10;

#[derive(Default)]
struct ToolCallState {
    name: String,
    input: String,
    output: String,
    is_recorded: bool,
    is_finished: bool,
}

pub struct FinishedCall {
    pub name: String,
    pub output: String,
    pub has_failed: bool,
}

pub struct TranscriptWriter<'a> {
    progress: &'a ProgressBuffer,
    /// The chunks that are not yet in an entry.
    pending_text: String,
    /// The kind and id of the message that is being streamed.
    current_message: Option<(TranscriptEntryKind, Option<MessageId>)>,
    last_message: String,
    calls: HashMap<String, ToolCallState>,
}

impl<'a> TranscriptWriter<'a> {
    pub fn new(progress: &'a ProgressBuffer) -> Self {
        Self {
            progress,
            pending_text: String::new(),
            current_message: None,
            last_message: String::new(),
            calls: HashMap::new(),
        }
    }

    /// Longer than `MAX_REPLY_BYTES` only if it is incomplete.
    pub fn last_message(&self) -> &str {
        &self.last_message
    }

    pub fn append_chunk(&mut self, kind: TranscriptEntryKind, chunk: ContentChunk) {
        let ContentBlock::Text(content) = chunk.content else {
            return;
        };
        let message = Some((kind, chunk.message_id));
        if self.current_message != message {
            if content.text.trim().is_empty() {
                return;
            }
            self.end_message();
            self.current_message = message;
            if kind == TranscriptEntryKind::Message {
                self.last_message.clear();
            }
        }
        if kind == TranscriptEntryKind::Message && self.last_message.len() <= MAX_REPLY_BYTES {
            self.last_message += &content.text;
        }
        self.pending_text += &content.text;
        if self.pending_text.len() > MAX_REPLY_BYTES {
            self.flush_text(self.pending_text.len());
        }
    }

    /// Records the complete lines of the message that is being streamed.
    pub fn flush_lines(&mut self) {
        if let Some(index) = self.pending_text.rfind('\n') {
            self.flush_text(index + 1);
        }
    }

    pub fn end_message(&mut self) {
        self.flush_text(self.pending_text.len());
        self.current_message = None;
    }

    fn flush_text(&mut self, length: usize) {
        let text: String = self.pending_text.drain(..length).collect();
        if let Some((kind, _)) = &self.current_message
            && !text.trim().is_empty()
        {
            self.progress.push_entry(create_entry(*kind, text));
        }
    }

    /// Does not end the current message, which may continue after a notice.
    pub fn record_log(&mut self, text: String) {
        self.flush_text(self.pending_text.len());
        self.progress.push_log(text);
    }

    pub fn get_tool_name(&self, id: &str) -> &str {
        self.calls.get(id).map_or("", |call| &call.name)
    }

    /// Records a call once. A nonempty `name`, or an `input` that is not null, replaces what the
    /// agent's updates have given.
    pub fn record_call(&mut self, id: &str, name: &str, input: &Value) {
        let call = self.calls.entry(id.into()).or_default();
        if !name.is_empty() {
            call.name = name.into();
        }
        if mem::replace(&mut call.is_recorded, true) {
            return;
        }
        let earlier_input = mem::take(&mut call.input);
        let text = if input.is_null() {
            earlier_input
        } else {
            input.to_string()
        };
        let entry = TranscriptEntry {
            tool_call_id: id.into(),
            tool: call.name.clone(),
            ..create_entry(TranscriptEntryKind::ToolCall, text)
        };
        self.end_message();
        self.progress.push_entry(entry);
    }

    /// Records a call's result once. Returns whether this was the first.
    pub fn record_result(&mut self, id: &str, text: &str, has_failed: bool) -> bool {
        self.record_call(id, "", &Value::Null);
        if mem::replace(
            &mut self.calls.entry(id.into()).or_default().is_finished,
            true,
        ) {
            return false;
        }
        self.progress.push_entry(TranscriptEntry {
            tool_call_id: id.into(),
            failed: has_failed,
            ..create_entry(TranscriptEntryKind::ToolResult, text.into())
        });
        true
    }

    /// Returns the call if `update` finishes it.
    pub fn apply_tool_update(&mut self, update: ToolCallUpdate) -> Option<FinishedCall> {
        let (id, fields) = (update.tool_call_id.to_string(), update.fields);
        if !self.calls.contains_key(&id) {
            self.end_message();
        }
        let call = self.calls.entry(id.clone()).or_default();
        if call.name.is_empty() {
            call.name = fields.name.or(fields.title.clone()).unwrap_or_default();
        }
        if !call.is_recorded {
            match (fields.raw_input, fields.title) {
                (Some(input), _) => call.input = input.to_string(),
                (None, Some(title)) if call.input.is_empty() => call.input = title,
                _ => {}
            }
        }
        // Codex streams a command's output.
        if let Some(text) = json!(update.meta)["terminal_output_delta"]["data"].as_str() {
            call.output += text;
            if call.output.len() > 2 * MAX_TOOL_OUTPUT_BYTES {
                let start = call.output.len() - MAX_TOOL_OUTPUT_BYTES;
                call.output.drain(..call.output.ceil_char_boundary(start));
            }
        }
        let has_failed = match fields.status? {
            ToolCallStatus::Completed => false,
            ToolCallStatus::Failed => true,
            ToolCallStatus::InProgress => {
                self.record_call(&id, "", &Value::Null);
                return None;
            }
            _ => return None,
        };
        let (name, streamed_output) = (call.name.clone(), mem::take(&mut call.output));
        let content = join_text(fields.content.unwrap_or_default());
        let output = match fields.raw_output {
            Some(Value::String(text)) => text,
            _ if !content.is_empty() => content,
            Some(output) if streamed_output.is_empty() => output.to_string(),
            _ => streamed_output,
        };
        self.record_result(&id, &output, has_failed)
            .then_some(FinishedCall {
                name,
                output,
                has_failed,
            })
    }
}

fn create_entry(kind: TranscriptEntryKind, text: String) -> TranscriptEntry {
    TranscriptEntry {
        kind: kind.into(),
        text,
        ..TranscriptEntry::default()
    }
}

fn join_text(contents: Vec<ToolCallContent>) -> String {
    let texts = contents.into_iter().filter_map(|content| match content {
        ToolCallContent::Content(content) => match content.content {
            ContentBlock::Text(content) => Some(content.text),
            _ => None,
        },
        _ => None,
    });
    texts.collect::<Vec<_>>().join("\n")
}
