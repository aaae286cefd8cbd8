//! Stores transcripts in the archive, and reassembles them.
//!
//! The new entries of a report become a **chunk**, an archive row that is written once. Chunks are
//! grouped under the keys of **segments** of about `SEGMENT_BYTES`. A long transcript keeps its
//! first and last segments, so a reader sees a gap in the offsets, as it does for entries that the
//! host dropped.

use copse_core::{Timestamp, state::Key};
use copse_proto::v1::{self, TranscriptEntry, TranscriptEntryKind};

use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive::{self, StoredMessage},
            records::{ChunkId, TranscriptIndex},
            step_token::Token,
        },
    },
    transcript::{RETAINED_BYTES_PER_END, get_entry_size, truncate_entry},
};

/// The maximum number of entries in one report.
const MAX_REPORTED_ENTRIES: usize = 10_000;
const SEGMENT_BYTES: usize = 256 << 10;
const HEAD_SEGMENT_COUNT: usize = RETAINED_BYTES_PER_END / SEGMENT_BYTES;
/// The full segments at both ends, and the segment that is being filled.
const MAX_SEGMENTS: usize = 2 * HEAD_SEGMENT_COUNT + 1;

/// Consecutive entries of a transcript. `usage` is unset.
pub type Chunk = v1::StepProgress;

pub fn check_progress(progress: &v1::StepProgress) -> Result<(), String> {
    let entry_count = progress.transcript.len();
    if entry_count > MAX_REPORTED_ENTRIES {
        return Err(format!(
            "transcript has {entry_count} entries, and the limit is {MAX_REPORTED_ENTRIES}; send \
             the rest in another report"
        ));
    }
    match progress.transcript_offset.checked_add(entry_count as u32) {
        Some(_) => Ok(()),
        None => Err(format!("a transcript has at most {} entries", u32::MAX)),
    }
}

impl Engine {
    /// Appends the entries of `progress` that are after the end of the transcript `index`.
    pub(super) fn append_entries(
        &self,
        cx: &mut Cx,
        token: &Token,
        index: &mut TranscriptIndex,
        progress: &v1::StepProgress,
        attempt_started_at: Timestamp,
    ) {
        let repeated_count = index.end_offset.saturating_sub(progress.transcript_offset);
        let mut entries = progress
            .transcript
            .iter()
            .skip(repeated_count as usize)
            .peekable();
        while entries.peek().is_some() {
            let start_offset = index.end_offset.max(progress.transcript_offset);
            let segment_offset = index.open_segment(cx, token, start_offset);
            let mut chunk = Chunk {
                transcript_offset: start_offset,
                ..Chunk::default()
            };
            while index.last_segment_bytes < SEGMENT_BYTES
                && let Some(entry) = entries.next()
            {
                let entry = normalize_entry(entry, attempt_started_at, cx.now());
                index.last_segment_bytes += get_entry_size(&entry);
                chunk.transcript.push(entry);
            }
            index.end_offset = start_offset + chunk.transcript.len() as u32;
            let chunk_id = ChunkId {
                segment_offset,
                end_offset: index.end_offset,
            };
            self.track_tool_calls(cx, token, index, chunk_id, &chunk);
            cx.save_archive_row(
                archive::get_chunk_key(token, chunk_id),
                &StoredMessage(chunk),
                None,
            );
        }
    }
}

/// Returns `entry` within the size limits, and with a time from `started_at` to `now`, because the
/// host's clock may differ from the server's.
fn normalize_entry(
    entry: &TranscriptEntry,
    started_at: Timestamp,
    now: Timestamp,
) -> TranscriptEntry {
    let time = entry.at.map_or(now, Timestamp::from);
    let mut entry = TranscriptEntry {
        at: Some(time.max(started_at).min(now).into()),
        ..entry.clone()
    };
    truncate_entry(&mut entry);
    entry
}

impl TranscriptIndex {
    /// Returns the offset of a segment with capacity for the entry at `offset`. If that starts a
    /// segment beyond `MAX_SEGMENTS`, the oldest segment after the head is deleted.
    fn open_segment(&mut self, cx: &mut Cx, token: &Token, offset: u32) -> u32 {
        if let Some(&segment_offset) = self.segment_offsets.last()
            && self.last_segment_bytes < SEGMENT_BYTES
        {
            return segment_offset;
        }
        if self.segment_offsets.len() >= MAX_SEGMENTS {
            let segment_offset = self.segment_offsets.remove(HEAD_SEGMENT_COUNT);
            cx.delete_archive_subtree(archive::get_segment_key(token, segment_offset));
        }
        self.segment_offsets.push(offset);
        self.last_segment_bytes = 0;
        offset
    }

    /// Returns the key after which a scan finds the chunks with the entries from `offset`, or `None`
    /// to scan all chunks.
    pub fn get_scan_start(&self, token: &Token, offset: u32) -> Option<Key> {
        let segment_offset = *self
            .segment_offsets
            .iter()
            .rfind(|start| **start <= offset)?;
        let chunk_id = ChunkId {
            segment_offset,
            end_offset: offset,
        };
        Some(archive::get_chunk_key(token, chunk_id))
    }
}

/// Returns the entries of `chunks` from `offset`, with a notice in place of each gap, and the offset
/// after them.
pub fn join_chunks(
    chunks: impl IntoIterator<Item = Chunk>,
    mut offset: u32,
) -> (Vec<TranscriptEntry>, u32) {
    let mut entries = Vec::new();
    for chunk in chunks {
        let start_offset = chunk.transcript_offset;
        if start_offset > offset {
            entries.push(TranscriptEntry {
                kind: TranscriptEntryKind::Log.into(),
                text: format!(
                    "[entries {} to {start_offset} omitted: a long transcript keeps only its start and its end]",
                    offset + 1
                ),
                at: chunk.transcript.first().and_then(|entry| entry.at),
                ..TranscriptEntry::default()
            });
        }
        let end_offset = start_offset + chunk.transcript.len() as u32;
        let skipped_count = offset.saturating_sub(start_offset) as usize;
        entries.extend(chunk.transcript.into_iter().skip(skipped_count));
        offset = offset.max(end_offset);
    }
    (entries, offset)
}
