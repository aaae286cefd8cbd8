//! The memory entries that a host attaches to a bot, so that a merge can copy them to its target.

use copse_core::{Error, Result};
use copse_proto::v1;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::ids::BotId;

const MAX_MERGED_ENTRIES: usize = 20;

/// A bot's memory entries, oldest first, without duplicate texts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory(Vec<Entry>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Entry {
    #[serde(rename = "text")]
    text: SmolStr,
    #[serde(rename = "merged_from")]
    merged_from: Option<BotId>,
}

impl Memory {
    pub const MAX_ENTRIES: usize = 200;
    pub const MAX_ENTRY_CHARS: usize = 1_000;

    pub(super) fn count_bytes(&self) -> usize {
        self.0.iter().map(|entry| entry.text.len()).sum()
    }

    /// Appends `texts`. For a text that is already present, only clears `merged_from`, so the call
    /// is idempotent.
    pub(crate) fn add_entries(&mut self, texts: &[SmolStr]) -> Result<()> {
        for text in texts {
            match self.0.iter_mut().find(|entry| entry.text == *text) {
                Some(entry) => entry.merged_from = None,
                None => self.0.push(Entry {
                    text: text.clone(),
                    merged_from: None,
                }),
            }
            if self.0.len() > Self::MAX_ENTRIES {
                let max_entries = Self::MAX_ENTRIES;
                let message =
                    format!("a bot may have at most {max_entries} entries; clear the old ones");
                return Err(Error::invalid_field("memory", message));
            }
        }
        Ok(())
    }

    /// Copies the newest entries of `source` that are not in `self`, up to the remaining capacity.
    pub(crate) fn merge_from(&mut self, source_id: &BotId, source: &Self) {
        let max_count = MAX_MERGED_ENTRIES.min(Self::MAX_ENTRIES - self.0.len());
        let is_new = |entry: &&Entry| {
            self.0
                .iter()
                .all(|existing_entry| existing_entry.text != entry.text)
        };
        let new_entries = source.0.iter().rev().filter(is_new);
        let copied_entries: Vec<_> = new_entries.take(max_count).collect();
        self.0
            .extend(copied_entries.into_iter().rev().map(|entry| Entry {
                text: entry.text.clone(),
                merged_from: Some(source_id.clone()),
            }));
    }

    pub(crate) fn remove_merged_entries(&mut self, source_id: &BotId) {
        self.0
            .retain(|entry| entry.merged_from.as_ref() != Some(source_id));
    }

    pub(crate) fn to_proto(&self) -> Vec<v1::MemoryEntry> {
        let to_proto = |entry: &Entry| v1::MemoryEntry {
            text: entry.text.as_str().into(),
            merged: entry.merged_from.is_some(),
            merged_from_id: entry
                .merged_from
                .as_ref()
                .map(BotId::to_string)
                .unwrap_or_default(),
        };
        self.0.iter().map(to_proto).collect()
    }
}
