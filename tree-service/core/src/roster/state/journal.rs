//! The stored journal: the most recent reorganizations and their actions.

use std::sync::Arc;

use copse_core::Timestamp;
use copse_proto::v1::{TreeEvent, tree_event};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    Roster, RosterTransaction,
    bot::{Bot, BotRef, TreePosition},
    ids::ReorgId,
    keys,
};

const MAX_JOURNAL_ENTRIES: usize = 5;

/// The cause of a reorganization.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    /// A full level was regrouped to place a bot.
    #[serde(rename = "Placement")]
    Placement,
    /// A bot was deleted, and its children had to be placed.
    #[serde(rename = "Repair")]
    Repair,
    /// `CreateTeam`, `ApplyTeam` or a burst moved or marked existing bots.
    #[serde(rename = "Team")]
    Team,
    /// A new Main became the root.
    #[serde(rename = "NewMain")]
    NewMain,
    /// A `MoveBot` request moved a bot.
    #[serde(rename = "Move")]
    Move,
    /// A `Tidy` request started a tidy.
    #[serde(rename = "Tidy")]
    Tidy,
    #[serde(rename = "DailyTidy")]
    DailyTidy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reorg {
    #[serde(rename = "id")]
    pub id: ReorgId,
    /// The sequence number of the reorganization within the namespace.
    #[serde(rename = "number")]
    pub number: u64,
    #[serde(rename = "at")]
    pub created_at: Timestamp,
    #[serde(rename = "trigger")]
    pub trigger: Trigger,
    /// All actions or, if `parts` is set, a copy of the first `MAX_TRACED_ACTIONS`.
    #[serde(rename = "actions")]
    pub actions: Vec<Action>,
    /// Set for a tidy whose actions are stored in parts.
    #[serde(rename = "parts", default, skip_serializing_if = "Option::is_none")]
    pub parts: Option<PartTotals>,
    #[serde(rename = "undone")]
    pub is_undone: bool,
    #[serde(rename = "dismissed")]
    pub is_dismissed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Action {
    #[serde(rename = "bot")]
    pub bot: BotRef,
    #[serde(rename = "change")]
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Change {
    #[serde(rename = "CreatedLead")]
    CreatedLead {
        #[serde(rename = "under")]
        under: RecordedPosition,
    },
    #[serde(rename = "MarkedLead")]
    MarkedLead {
        #[serde(rename = "label")]
        label: SmolStr,
    },
    #[serde(rename = "MarkedIdle")]
    MarkedIdle,
    #[serde(rename = "Renamed")]
    Renamed {
        #[serde(rename = "from")]
        from: SmolStr,
    },
    #[serde(rename = "Moved")]
    Moved {
        #[serde(rename = "from")]
        from: RecordedPosition,
        #[serde(rename = "to")]
        to: RecordedPosition,
    },
    #[serde(rename = "Merged")]
    Merged {
        #[serde(rename = "from")]
        from: RecordedPosition,
        #[serde(rename = "into")]
        into: BotRef,
    },
    #[serde(rename = "Archived")]
    Archived {
        #[serde(rename = "from")]
        from: RecordedPosition,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RecordedPosition {
    #[serde(rename = "Under")]
    Under(BotRef),
    #[serde(rename = "Root")]
    Root,
    #[serde(rename = "Waiting")]
    Waiting,
    #[serde(rename = "Standalone")]
    Standalone,
}

impl Reorg {
    pub(crate) fn count_actions(&self) -> usize {
        self.parts
            .map_or(self.actions.len(), |parts| parts.action_count)
    }

    /// Returns false for a change of the Main, whose moves cannot be reversed while that bot is the
    /// root.
    pub(crate) fn is_reversible(&self) -> bool {
        self.trigger != Trigger::NewMain
    }
}

impl Change {
    /// Returns the bot's position before the change, if the change moved it.
    pub fn get_former_position(&self) -> Option<&RecordedPosition> {
        match self {
            Self::Moved { from, .. } | Self::Merged { from, .. } | Self::Archived { from } => {
                Some(from)
            }
            _ => None,
        }
    }

    pub fn is_archival(&self) -> bool {
        matches!(self, Self::Merged { .. } | Self::Archived { .. })
    }
}

impl RecordedPosition {
    pub fn get_parent(&self) -> Option<&BotRef> {
        match self {
            Self::Under(parent) => Some(parent),
            _ => None,
        }
    }

    pub fn matches_bot(&self, bot: &Bot) -> bool {
        match (self, &bot.position) {
            (Self::Under(recorded_parent), TreePosition::Child { parent, .. }) => {
                recorded_parent.id == *parent
            }
            (Self::Root, TreePosition::Root(_))
            | (Self::Waiting, TreePosition::Waiting)
            | (Self::Standalone, TreePosition::Standalone) => true,
            _ => false,
        }
    }
}

/// Keyed by `Reorg::number`, so the oldest entry is first.
pub type Journal = OrdMap<u64, Arc<Reorg>>;

/// The number of the last reorganization whose prompt notice has expired. Storing it makes prompts
/// independent of the clock, and makes the expiry a commit that notifies watchers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExpiredNotice(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PartTotals {
    #[serde(rename = "part_count")]
    pub part_count: u32,
    #[serde(rename = "action_count")]
    pub action_count: usize,
}

impl Roster {
    /// Returns the journal's entries, newest first.
    pub fn list_reorgs(&self) -> impl Iterator<Item = &Reorg> {
        self.journal.values().rev().map(Arc::as_ref)
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn write_reorg(&mut self, reorg: Arc<Reorg>) {
        self.cx
            .save_row(keys::build_reorg_key(reorg.number), &reorg);
        let change = Some(tree_event::Change::ReorgId(reorg.id.to_string()));
        self.cx.emit_event(TreeEvent { change });
        self.roster.journal.insert(reorg.number, reorg);
        let is_evictable = |reorg: &&Arc<Reorg>| !self.is_undoing(reorg);
        if self.journal.len() > MAX_JOURNAL_ENTRIES
            && let Some(oldest_reorg) = self.journal.values().find(is_evictable).cloned()
        {
            self.roster.journal.remove(&oldest_reorg.number);
            self.cx
                .delete_row(keys::build_reorg_key(oldest_reorg.number));
            self.delete_parts(&oldest_reorg);
        }
    }

    pub(crate) fn write_expired_notice(&mut self, expired_notice: ExpiredNotice) {
        self.roster.expired_notice = expired_notice;
        self.cx
            .save_row(keys::build_expired_notice_key(), &Arc::new(expired_notice));
    }
}
