//! The size limits of a transcript, which both the engine and `copse host` apply.

use copse_core::text::MAX_ID_CHARS;
use copse_proto::v1::TranscriptEntry;

/// The size that is kept from the start of a transcript, and the minimum kept from its end.
pub const RETAINED_BYTES_PER_END: usize = 1 << 20;
/// The maximum size of an entry's `text`.
pub const MAX_ENTRY_TEXT_BYTES: usize = 32 << 10;
/// The size of an entry apart from its strings. It bounds the entry count of a transcript.
const ENTRY_OVERHEAD_BYTES: usize = 64;
/// The upper bound on the size of the notice that replaces the middle of a long text.
const MAX_NOTICE_BYTES: usize = 64;

/// Returns the size with which `entry` counts against the limits.
pub fn get_entry_size(entry: &TranscriptEntry) -> usize {
    ENTRY_OVERHEAD_BYTES + entry.text.len() + entry.tool.len() + entry.tool_call_id.len()
}

/// Truncates the strings of `entry` to their limits. A long `text` keeps its start and its end.
pub fn truncate_entry(entry: &mut TranscriptEntry) {
    for name in [&mut entry.tool, &mut entry.tool_call_id] {
        if let Some((end, _)) = name.char_indices().nth(MAX_ID_CHARS) {
            *name = name[..end].to_owned();
        }
    }
    let text = &entry.text;
    if text.len() > MAX_ENTRY_TEXT_BYTES {
        let retained_bytes = (MAX_ENTRY_TEXT_BYTES - MAX_NOTICE_BYTES) / 2;
        let head_end = text.floor_char_boundary(retained_bytes);
        let tail_start = text.ceil_char_boundary(text.len() - retained_bytes);
        entry.text = format!(
            "{}\n[{} bytes omitted]\n{}",
            &text[..head_end],
            tail_start - head_end,
            &text[tail_start..]
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_is_truncated_only_once() {
        let mut entry = TranscriptEntry {
            text: format!("start{}end", "语".repeat(20_000)),
            tool: "语".repeat(200),
            ..TranscriptEntry::default()
        };
        truncate_entry(&mut entry);
        assert!(entry.text.starts_with("start语") && entry.text.ends_with("语end"));
        assert!(entry.text.contains("\n[27306 bytes omitted]\n"));
        assert_eq!(entry.tool.chars().count(), MAX_ID_CHARS);

        let expected_entry = entry.clone();
        truncate_entry(&mut entry);
        assert_eq!(entry, expected_entry);
    }
}
