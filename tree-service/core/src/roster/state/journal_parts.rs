//! The actions of a tidy that takes several commits are stored in parts, one row for each slice
//! that has actions. The last slice writes the journal entry.

use std::sync::Arc;

use copse_core::Timestamp;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use super::{
    Roster, RosterTransaction,
    ids::ReorgId,
    journal::{Action, Reorg},
    keys,
};

/// Keyed by reorganization id and part index.
pub type JournalParts = OrdMap<(ReorgId, u32), Arc<JournalPart>>;

/// The net change of one slice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalPart {
    #[serde(rename = "at")]
    pub created_at: Timestamp,
    #[serde(rename = "actions")]
    pub actions: Vec<Action>,
    /// The actions that an undo could not reverse, by index.
    #[serde(rename = "kept")]
    pub kept_actions: Vec<(usize, UndoConflict)>,
}

/// The reason why an undo could not reverse an action.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum UndoConflict {
    #[serde(rename = "Removed")]
    Removed,
    #[serde(rename = "ChangedSince")]
    ChangedSince,
    #[serde(rename = "NameTaken")]
    NameTaken,
    #[serde(rename = "ParentGone")]
    ParentNotInTree,
    #[serde(rename = "NoRoom")]
    NoCapacity,
    #[serde(rename = "WasOutside")]
    WasWaiting,
    #[serde(rename = "FollowsMain")]
    RootIsMain,
    #[serde(rename = "StillLeads")]
    HasChildren,
    #[serde(rename = "InUse")]
    InUse,
}

impl Roster {
    pub(crate) fn list_parts(&self, id: &ReorgId) -> impl Iterator<Item = &JournalPart> + use<'_> {
        let parts = self.parts.range((id.clone(), 0)..=(id.clone(), u32::MAX));
        parts.map(|(_, part)| part.as_ref())
    }

    pub(crate) fn list_actions<'a>(&'a self, reorg: &'a Reorg) -> impl Iterator<Item = &'a Action> {
        let inline_actions = reorg.parts.is_none().then_some(&reorg.actions);
        let part_actions = self.list_parts(&reorg.id).map(|part| &part.actions);
        inline_actions.into_iter().chain(part_actions).flatten()
    }

    pub(crate) fn count_parts(&self, id: &ReorgId) -> u32 {
        match self.parts.get_prev(&(id.clone(), u32::MAX)) {
            Some(((last_id, index), _)) if last_id == id => index + 1,
            _ => 0,
        }
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn write_part(&mut self, id: &ReorgId, index: u32, part: JournalPart) {
        let part = Arc::new(part);
        self.cx.save_row(keys::build_part_key(id, index), &part);
        self.roster.parts.insert((id.clone(), index), part);
    }

    pub(super) fn delete_parts(&mut self, reorg: &Reorg) {
        for index in 0..self.count_parts(&reorg.id) {
            self.cx.delete_row(keys::build_part_key(&reorg.id, index));
            self.roster.parts.remove(&(reorg.id.clone(), index));
        }
    }
}
