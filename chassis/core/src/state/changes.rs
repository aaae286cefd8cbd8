//! The rows, events and telemetry that a batch of commands produces.

use bytes::Bytes;

use super::Key;
use crate::{
    Timestamp,
    telemetry::{Metric, Span},
};

#[derive(Clone, Debug)]
pub struct ArchiveRow {
    pub body: Bytes,
    pub expires_at: Option<Timestamp>,
}

/// The net row changes and the events of one batch.
pub struct Changes {
    pub rows: Vec<(Key, Option<Bytes>)>,
    pub events: Vec<Bytes>,
    pub archive_rows: Vec<(Key, ArchiveRow)>,
    /// The roots of the archive subtrees to delete, before `archive_rows` is written.
    pub deleted_archive_keys: Vec<Key>,
    /// See [`Context::request_checkpoint`](super::Context::request_checkpoint).
    pub is_checkpoint_requested: bool,
}

/// The level of a log line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Debug,
    Info,
    Warning,
}

/// The telemetry of one batch, which the store publishes only if the batch commits.
#[derive(Default)]
pub struct BatchTelemetry {
    pub log_lines: Vec<(Severity, String)>,
    pub spans: Vec<Span>,
    /// The counters to increment, each with its amount.
    pub counter_increments: Vec<(&'static Metric, u64)>,
}
