//! The immutable state that readers see.

use std::{collections::VecDeque, ops::Deref, sync::Arc};

use copse_core::state::{EncodedRow, Key, driver::ArchiveRow};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::log_entry::{LogEntry, LogPosition};

/// Receives a namespace's latest snapshot, which is `None` until it is loaded.
pub(crate) type SnapshotReceiver<C> = watch::Receiver<Option<Arc<Snapshot<C>>>>;
pub(super) type SnapshotSender<C> = watch::Sender<Option<Arc<Snapshot<C>>>>;

/// A namespace's immutable state at one revision. Holding a snapshot blocks no write.
#[derive(Clone, Default)]
pub struct Snapshot<C> {
    pub state: C,
    pub(crate) position: LogPosition,
    /// The latest log entries, oldest first and without their rows.
    pub(super) recent_entries: VecDeque<Arc<LogEntry>>,
    /// The archive rows of the last commit, in key order. Empty if another replica made the commit,
    /// or if the rows exceed `MAX_CACHED_ARCHIVE_BYTES`.
    pub(super) cached_archive_rows: Vec<(Key, ArchiveRow)>,
}

impl<C> Snapshot<C> {
    pub fn get_revision(&self) -> u64 {
        self.position.revision
    }

    /// Returns the cursor from which a watch receives every change after this snapshot.
    pub fn get_cursor(&self) -> String {
        self.position.to_string()
    }

    /// Returns the archive row at `key`, if it is in `cached_archive_rows`. This saves a query for
    /// a caller that waited for the record to be archived.
    pub fn get_cached_archive_row<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let index = self
            .cached_archive_rows
            .binary_search_by_key(&key, |(key, _)| key);
        EncodedRow(&self.cached_archive_rows[index.ok()?].1.body)
            .decode()
            .ok()
    }

    /// Whether this snapshot is known to be at or after `position`.
    pub(super) fn includes_position(&self, position: LogPosition) -> bool {
        self.position == position
            || self
                .recent_entries
                .iter()
                .any(|entry| entry.is_successor_of(position))
    }
}

impl<C> Deref for Snapshot<C> {
    type Target = C;

    fn deref(&self) -> &C {
        &self.state
    }
}
