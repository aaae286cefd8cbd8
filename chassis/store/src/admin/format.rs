//! The encoding of one state machine's rows in a backup. Later releases must read it.
//!
//! ```text
//! stream = record(Header) record(Row)* record(empty) SHA-256 of the preceding bytes
//! record = 32-bit big-endian length, protobuf message
//! ```
//!
//! Resident rows precede archive rows, and each kind is in key order. The stream is cut into blocks
//! at arbitrary offsets, so a row may be larger than a block.

use bytes::{BufMut, Bytes, BytesMut};
use copse_core::{Timestamp, state::Key};
use prost::Message;
use ring::digest::{self, SHA256};

use crate::sql::{RowTable, StoredRow, chunks::REFERENCE_TAG};

pub const MAX_BLOCK_BYTES: usize = 1 << 20;
/// The size limit of one row. It exceeds the record of a run whose every output has the maximum size.
pub(super) const MAX_RECORD_BYTES: usize = 512 << 20;
/// PostgreSQL cannot index a row path of more than about 2,700 bytes.
const MAX_KEY_BYTES: usize = 2600;

#[derive(Message)]
pub(super) struct Header {
    /// The `StateMachine::NAME` of the rows.
    #[prost(string, tag = 1)]
    pub core_name: String,
    /// The store's format version, as in `copse_formats`.
    #[prost(uint64, tag = 2)]
    pub store_format: u64,
    /// The oldest release that can read rows of `store_format`.
    #[prost(string, tag = 3)]
    pub oldest_reader: String,
    /// The revision of the snapshot.
    #[prost(uint64, tag = 4)]
    pub revision: u64,
}

#[derive(Message)]
pub(super) struct Row {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(bytes = "bytes", tag = 2)]
    body: Bytes,
    #[prost(bool, tag = 3)]
    is_archived: bool,
    #[prost(int64, optional, tag = 4)]
    expires_at_millis: Option<i64>,
}

impl From<StoredRow> for Row {
    fn from(row: StoredRow) -> Self {
        Self {
            key: row.key.into_stored(),
            body: row.body,
            is_archived: row.table == RowTable::Archive,
            expires_at_millis: row.expires_at.map(Timestamp::as_millis),
        }
    }
}

impl Row {
    /// Fails with a description if either database could reject or misread the row.
    pub fn into_stored(self) -> Result<StoredRow, String> {
        let key = &self.key;
        if key.len() > MAX_KEY_BYTES || !key.ends_with('/') || key.contains('\0') {
            return Err(format!("a row has a malformed key of {} bytes", key.len()));
        }
        if self.body.first().is_none_or(|byte| *byte == REFERENCE_TAG) {
            return Err(format!("the body of row {key:?} is not MessagePack"));
        }
        Ok(StoredRow {
            table: if self.is_archived {
                RowTable::Archive
            } else {
                RowTable::State
            },
            key: Key::from_stored(self.key),
            body: self.body,
            expires_at: self.expires_at_millis.map(Timestamp::from_millis),
        })
    }
}

/// Encodes records, and cuts them into blocks.
pub(super) struct StreamEncoder {
    buffer: BytesMut,
    digest: digest::Context,
}

impl StreamEncoder {
    pub fn new(header: &Header) -> Self {
        let mut encoder = Self {
            buffer: BytesMut::new(),
            digest: digest::Context::new(&SHA256),
        };
        encoder.append_record(header);
        encoder
    }

    pub fn append_record(&mut self, record: &impl Message) {
        let (start, length) = (self.buffer.len(), record.encoded_len());
        self.buffer.reserve(size_of::<u32>() + length);
        self.buffer.put_u32(length as u32);
        record.encode_raw(&mut self.buffer);
        self.digest.update(&self.buffer[start..]);
    }

    pub fn append_trailer(&mut self) {
        self.append_record(&());
        self.buffer.put_slice(self.digest.clone().finish().as_ref());
    }

    /// Removes and returns the next block, if at least `min_bytes` are buffered.
    pub fn take_block(&mut self, min_bytes: usize) -> Option<Bytes> {
        let length = self.buffer.len().min(MAX_BLOCK_BYTES);
        (length >= min_bytes).then(|| self.buffer.split_to(length).freeze())
    }
}
