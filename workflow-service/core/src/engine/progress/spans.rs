//! The spans of an attempt's tool calls, and of usage that is reported after the attempt's end.

use copse_core::{
    Timestamp,
    telemetry::{SpanKind, SpanStatus},
    usage::Usage,
};
use copse_proto::v1::{TranscriptEntry, TranscriptEntryKind};

use super::transcript::Chunk;
use crate::engine::{
    Cx, Engine,
    state::{
        archive::{self, StoredMessage},
        records::{ChunkId, OpenToolCall, TranscriptIndex},
        step_token::Token,
    },
};

/// The maximum number of tool calls that wait for a result. Beyond it, the oldest call's span is
/// exported without one.
const MAX_OPEN_TOOL_CALLS: usize = 64;

impl Engine {
    /// Updates `index.open_calls` for the entries of `chunk`, and exports a span for each call that
    /// ends.
    pub(super) fn track_tool_calls(
        &self,
        cx: &mut Cx,
        token: &Token,
        index: &mut TranscriptIndex,
        chunk_id: ChunkId,
        chunk: &Chunk,
    ) {
        let open_calls = &mut index.open_calls;
        for (entry, offset) in chunk
            .transcript
            .iter()
            .zip(chunk.transcript_offset..chunk_id.end_offset)
        {
            let (call_index, result) = match entry.kind() {
                TranscriptEntryKind::ToolCall => {
                    open_calls.push(OpenToolCall {
                        id: entry.tool_call_id.clone(),
                        tool: entry.tool.clone(),
                        started_at: get_time(entry),
                        offset,
                        chunk_id,
                    });
                    ((open_calls.len() > MAX_OPEN_TOOL_CALLS).then_some(0), None)
                }
                TranscriptEntryKind::ToolResult => (
                    open_calls
                        .iter()
                        .position(|call| call.id == entry.tool_call_id),
                    Some(entry),
                ),
                _ => continue,
            };
            if let Some(call_index) = call_index {
                let call = open_calls.remove(call_index);
                let call_chunk = (call.chunk_id == chunk_id).then_some(chunk);
                self.trace_tool_call(cx, token, &call, call_chunk, result);
            }
        }
    }

    /// Exports the spans of the calls in `index` that have no result.
    pub(super) fn close_tool_calls(&self, cx: &mut Cx, token: &Token, index: &mut TranscriptIndex) {
        for call in index.open_calls.drain(..) {
            self.trace_tool_call(cx, token, &call, None, None);
        }
    }

    /// Exports the span of `call`. Its input is read from `call_chunk`, or else from the archive.
    fn trace_tool_call(
        &self,
        cx: &mut Cx,
        token: &Token,
        call: &OpenToolCall,
        call_chunk: Option<&Chunk>,
        result: Option<&TranscriptEntry>,
    ) {
        if !cx.is_tracing() {
            return;
        }
        let archived_chunk: Option<StoredMessage<Chunk>> = match call_chunk {
            None => cx.get_archived(&archive::get_chunk_key(token, call.chunk_id)),
            Some(_) => None,
        };
        let input = call_chunk
            .or(archived_chunk.as_ref().map(|row| &row.0))
            .map_or("", |chunk| {
                &chunk.transcript[(call.offset - chunk.transcript_offset) as usize].text
            });
        let name = if call.tool.is_empty() {
            "tool"
        } else {
            &call.tool
        };
        let span = self
            .build_attempt_child_span(
                cx,
                token,
                SpanKind::Tool,
                name,
                &format!("tool {}", call.offset),
            )
            .with_start(call.started_at)
            .with_attribute("tool.name", name)
            .with_attribute("tool.id", call.id.as_str())
            .with_input(input);
        let span = match result {
            None => span.with_outcome(SpanStatus::Unset),
            Some(result) if result.failed => span.with_outcome(SpanStatus::Error("failed".into())),
            Some(_) => span,
        };
        cx.export_span(|| match result {
            Some(result) => span.with_end(get_time(result)).with_output(&result.text),
            None => span,
        });
    }

    /// Exports the `increment` that raised an ended attempt's usage to `total`. Trace viewers add
    /// it to the span that was exported when the attempt ended.
    pub(super) fn trace_late_usage(
        &self,
        cx: &mut Cx,
        token: &Token,
        total: Usage,
        increment: Usage,
    ) {
        if cx.is_tracing() {
            let span = self
                .build_attempt_child_span(
                    cx,
                    token,
                    SpanKind::Llm,
                    "late usage",
                    &format!("{total:?}"),
                )
                .with_usage("", increment);
            cx.export_span(|| span);
        }
    }
}

fn get_time(entry: &TranscriptEntry) -> Timestamp {
    entry.at.unwrap_or_default().into()
}
