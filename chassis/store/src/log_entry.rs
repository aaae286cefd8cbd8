//! The log entry that each commit writes, and its stored encoding.

use std::fmt;

use anyhow::ensure;
use bytes::Bytes;
use copse_core::{Error, Result};
use prost::Message;

/// A position in one namespace's log. The random `commit_id` distinguishes two histories that
/// reached the same `revision`, for example after a restore or a failover.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LogPosition {
    pub revision: u64,
    pub commit_id: i64,
}

impl LogPosition {
    pub fn from_cursor(cursor: &str) -> Result<Self> {
        let parse_position = || {
            let (revision, commit_id) = cursor.split_once('-')?;
            Some(Self {
                revision: revision.parse::<i64>().ok()? as u64,
                commit_id: u64::from_str_radix(commit_id, 16).ok()? as i64,
            })
        };
        parse_position()
            .ok_or_else(|| Error::invalid_field("cursor", "is not one that a watch gave out"))
    }
}

/// Formats the position as a watch cursor.
impl fmt::Display for LogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.revision, self.commit_id)
    }
}

/// One row of the log table. It holds row images rather than commands, so no command is replayed.
#[derive(Clone, Message)]
pub(crate) struct LogEntry {
    #[prost(uint64, tag = 1)]
    pub revision: u64,
    #[prost(sfixed64, tag = 2)]
    pub commit_id: i64,
    #[prost(sfixed64, tag = 3)]
    pub parent_id: i64,
    /// Whether the same commit updated the state table to this revision.
    #[prost(bool, tag = 4)]
    pub is_checkpoint: bool,
    #[prost(message, repeated, tag = 5)]
    pub rows: Vec<RowImage>,
    #[prost(bytes = "bytes", repeated, tag = 6)]
    pub events: Vec<Bytes>,
    /// The exclusive end key of the checkpoint slice that this commit wrote, if any. The state
    /// table has every row before this key, as of the previous revision.
    #[prost(string, optional, tag = 7)]
    pub checkpoint_slice_end: Option<String>,
    /// Whether earlier entries are about to be redacted, so that replicas must not cache them.
    #[prost(bool, tag = 8)]
    pub precedes_redaction: bool,
    /// Whether a redaction removed `rows`. A replica that needs them reloads the namespace.
    #[prost(bool, tag = 9)]
    pub has_redacted_rows: bool,
}

#[derive(Clone, Message)]
pub(crate) struct RowImage {
    #[prost(string, tag = 1)]
    pub key: String,
    /// The encoded row, or `None` for a deletion.
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub body: Option<Bytes>,
}

impl LogEntry {
    /// Returns the compressed encoding and the uncompressed size. A batch's rows and events
    /// compress well, and commit latency grows with the number of pages written.
    pub fn compress(&self) -> (Vec<u8>, usize) {
        let encoded_entry = self.encode_to_vec();
        (
            lz4_flex::block::compress(&encoded_entry),
            encoded_entry.len(),
        )
    }

    pub fn decompress(compressed_entry: &[u8], size: usize) -> anyhow::Result<Self> {
        // LZ4's compression ratio is at most 255, so a corrupt `size` cannot exhaust memory.
        ensure!(
            size / 255 <= compressed_entry.len(),
            "uncompressed size {size} is too large for the compressed data"
        );
        let encoded_entry = lz4_flex::block::decompress(compressed_entry, size)?;
        ensure!(
            encoded_entry.len() == size,
            "decompressed size is {} bytes, expected {size}",
            encoded_entry.len()
        );
        Ok(Self::decode(&encoded_entry[..])?)
    }

    pub fn get_position(&self) -> LogPosition {
        LogPosition {
            revision: self.revision,
            commit_id: self.commit_id,
        }
    }

    pub fn is_successor_of(&self, position: LogPosition) -> bool {
        self.revision == position.revision + 1 && self.parent_id == position.commit_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_round_trips_and_truncation_or_a_wrong_size_is_rejected() {
        for length in [0, 1, 300, 1 << 22] {
            let entry = LogEntry {
                revision: 7,
                events: vec![vec![0; length].into()],
                ..Default::default()
            };
            let (compressed_entry, size) = entry.compress();
            assert_eq!(
                LogEntry::decompress(&compressed_entry, size)
                    .unwrap()
                    .events,
                entry.events
            );
            assert!(
                LogEntry::decompress(&compressed_entry[..compressed_entry.len() - 1], size)
                    .is_err()
            );
            for invalid_size in [size - 1, size + 1, usize::MAX] {
                assert!(LogEntry::decompress(&compressed_entry, invalid_size).is_err());
            }
        }
    }
}
