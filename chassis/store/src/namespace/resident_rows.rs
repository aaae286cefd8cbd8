//! Tracks the sizes of a namespace's resident rows, and which of them are not in the state table
//! yet.

use std::{collections::BTreeMap, mem};

use bytes::Bytes;
use copse_core::state::Key;
use foldhash::HashMap;

use crate::sql::CheckpointSlice;

/// The checkpoint bytes that one commit writes, in addition to the size of its own rows.
const CHECKPOINT_SLICE_BYTES: usize = 2 << 20;
/// The fixed cost of writing a row, in bytes. It limits a checkpoint slice to under 4,096 rows.
const ROW_OVERHEAD_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct ResidentRows {
    /// The size of each row in the state table.
    saved_sizes: HashMap<Key, usize>,
    /// The rows that changed since they were written to the state table. `None` is a deletion.
    unsaved_rows: BTreeMap<Key, Option<Bytes>>,
    total_bytes: usize,
}

/// Returns a row's size for the quota: the length of `key` plus `body`, or 0 if `body` is `None`.
pub(super) fn get_row_size(key: &Key, body: Option<&[u8]>) -> usize {
    body.map_or(0, |body| key.as_str().len() + body.len())
}

impl ResidentRows {
    pub fn from_state_table(rows: &BTreeMap<Key, Bytes>) -> Self {
        let saved_sizes: HashMap<_, _> = rows
            .iter()
            .map(|(key, body)| (key.clone(), get_row_size(key, Some(body))))
            .collect();
        Self {
            total_bytes: saved_sizes.values().sum(),
            saved_sizes,
            unsaved_rows: BTreeMap::new(),
        }
    }

    pub fn get_total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub fn get_saved_count(&self) -> usize {
        self.saved_sizes.len()
    }

    pub fn get_unsaved_rows(&self) -> &BTreeMap<Key, Option<Bytes>> {
        &self.unsaved_rows
    }

    /// The current size of the row at `key`, or 0 if there is none.
    pub fn get_size(&self, key: &Key) -> usize {
        match self.unsaved_rows.get(key) {
            Some(body) => get_row_size(key, body.as_deref()),
            None => self.saved_sizes.get(key).copied().unwrap_or(0),
        }
    }

    pub fn set_row(&mut self, key: Key, body: Option<Bytes>) {
        let (key_bytes, saved_size) = (key.as_str().len(), self.saved_sizes.get(&key).copied());
        self.total_bytes += get_row_size(&key, body.as_deref());
        let previous_body = if body.is_some() || saved_size.is_some() {
            self.unsaved_rows.insert(key, body)
        } else {
            self.unsaved_rows.remove(&key)
        };
        self.total_bytes -= match previous_body {
            Some(body) => body.map_or(0, |body| key_bytes + body.len()),
            None => saved_size.unwrap_or(0),
        };
    }

    /// Marks the `unsaved_rows` before `end` as written to the state table. `None` marks all rows.
    pub fn mark_saved(&mut self, end: Option<&Key>) {
        let remaining_rows = end.map_or_else(BTreeMap::new, |end| self.unsaved_rows.split_off(end));
        for (key, body) in mem::replace(&mut self.unsaved_rows, remaining_rows) {
            match get_row_size(&key, body.as_deref()) {
                0 => self.saved_sizes.remove(&key),
                size => self.saved_sizes.insert(key, size),
            };
        }
    }

    /// Returns the next checkpoint slice, for a commit whose own rows are `commit_rows`. The slice
    /// is larger than `commit_rows`, so a checkpoint completes under any load. Only the last slice
    /// includes `commit_rows`.
    pub fn plan_checkpoint(&self, commit_rows: &[(Key, Option<Bytes>)]) -> CheckpointSlice {
        let get_cost = |key: &Key, body: &Option<Bytes>| {
            ROW_OVERHEAD_BYTES + get_row_size(key, body.as_deref())
        };
        let commit_cost: usize = commit_rows
            .iter()
            .map(|(key, body)| get_cost(key, body))
            .sum();
        let (mut rows, mut cost, mut end) = (BTreeMap::new(), 0, None);
        for (key, body) in &self.unsaved_rows {
            if cost >= CHECKPOINT_SLICE_BYTES + commit_cost {
                end = Some(key.clone());
                break;
            }
            cost += get_cost(key, body);
            rows.insert(key, body);
        }
        if end.is_none() {
            rows.extend(commit_rows.iter().map(|(key, body)| (key, body)));
        }
        let (mut puts, mut deletes) = (Vec::new(), Vec::new());
        for (key, body) in rows {
            match body {
                Some(body) => puts.push((key.clone(), body.clone())),
                None if self.saved_sizes.contains_key(key) => deletes.push(key.clone()),
                None => {}
            }
        }
        CheckpointSlice { puts, deletes, end }
    }
}
