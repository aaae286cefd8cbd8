//! Formats reorganizations for API responses, prompts and the log.

use std::fmt;

use copse_proto::{
    v1,
    v1::{ReorgActionKind as Kind, ReorgTrigger},
};
use prost::Message;

use crate::roster::{
    state::{Action, BotRef, Change, RecordedPosition, Reorg, Roster, Trigger, UndoConflict},
    tidy::UndoResult,
};

const MAX_SUMMARY_ACTIONS: usize = 6;
/// The maximum size of one action list. It keeps a response with five reorganizations under gRPC's
/// default 4 MiB limit.
const MAX_LIST_BYTES: usize = 512 << 10;

impl Reorg {
    /// Returns a single-line summary of bounded length, with every bot name quoted.
    pub(crate) fn format_summary(&self) -> String {
        let listed_actions = self.actions.iter().take(MAX_SUMMARY_ACTIONS);
        let mut parts: Vec<_> = listed_actions.map(Action::to_string).collect();
        if self.count_actions() > parts.len() {
            parts.push(format!("and {} more", self.count_actions() - parts.len()));
        }
        parts.join("; ")
    }
}

impl Roster {
    pub fn build_reorg_view(&self, reorg: &Reorg) -> v1::Reorg {
        let trigger = match reorg.trigger {
            Trigger::Placement => ReorgTrigger::Placement,
            Trigger::Repair => ReorgTrigger::Repair,
            Trigger::Team => ReorgTrigger::Team,
            Trigger::NewMain => ReorgTrigger::NewMain,
            Trigger::Move => ReorgTrigger::Move,
            Trigger::Tidy => ReorgTrigger::Tidy,
            Trigger::DailyTidy => ReorgTrigger::DailyTidy,
        };
        v1::Reorg {
            id: reorg.id.to_string(),
            created_at: Some(reorg.created_at.into()),
            trigger: trigger.into(),
            summary: reorg.format_summary(),
            actions: collect_within_byte_limit(self.list_actions(reorg).map(Action::to_proto)),
            action_count: reorg.count_actions() as u32,
            undone: reorg.is_undone,
            dismissed: reorg.is_dismissed,
        }
    }

    pub fn build_tidy_response(&self, reorg: Option<&Reorg>, revision: u64) -> v1::TidyResponse {
        v1::TidyResponse {
            reorg: reorg.map(|reorg| self.build_reorg_view(reorg)),
            revision,
        }
    }

    pub fn build_undo_response(&self, undo: &UndoResult, revision: u64) -> v1::UndoReorgResponse {
        let kept_actions = undo
            .kept_actions
            .iter()
            .map(|(action, conflict)| v1::KeptAction {
                action: Some(action.to_proto()),
                reason: conflict.get_reason().into(),
            });
        v1::UndoReorgResponse {
            reorg: Some(self.build_reorg_view(&undo.reorg)),
            kept: collect_within_byte_limit(kept_actions),
            kept_count: undo.kept_count as u32,
            revision,
        }
    }
}

fn collect_within_byte_limit<M: Message>(items: impl Iterator<Item = M>) -> Vec<M> {
    let mut byte_count = 0;
    let is_within_limit = |item: &M| {
        byte_count += item.encoded_len();
        byte_count <= MAX_LIST_BYTES
    };
    items.take_while(is_within_limit).collect()
}

impl Action {
    fn to_proto(&self) -> v1::ReorgAction {
        let (kind, new_parent) = match &self.change {
            Change::CreatedLead { under } => (Kind::CreatedLead, under.get_parent()),
            Change::MarkedLead { .. } => (Kind::MarkedLead, None),
            Change::MarkedIdle => (Kind::MarkedIdle, None),
            Change::Renamed { .. } => (Kind::Renamed, None),
            Change::Moved { to, .. } => (Kind::Moved, to.get_parent()),
            Change::Merged { into, .. } => (Kind::Merged, Some(into)),
            Change::Archived { .. } => (Kind::Archived, None),
        };
        let format_id =
            |bot: Option<&BotRef>| bot.map(|bot| bot.id.to_string()).unwrap_or_default();
        v1::ReorgAction {
            kind: kind.into(),
            bot_id: self.bot.id.to_string(),
            bot_name: self.bot.name.as_str().into(),
            from_id: format_id(
                self.change
                    .get_former_position()
                    .and_then(RecordedPosition::get_parent),
            ),
            to_id: format_id(new_parent),
            description: self.to_string(),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bot_name = &self.bot.name;
        match &self.change {
            Change::CreatedLead { under } => write!(f, "created {bot_name:?} {under}"),
            Change::MarkedLead { label } => write!(f, "made {bot_name:?} the lead of {label:?}"),
            Change::MarkedIdle => write!(f, "marked {bot_name:?} idle"),
            Change::Renamed { from } => write!(f, "renamed {from:?} to {bot_name:?}"),
            Change::Moved { to, .. } => write!(f, "moved {bot_name:?} {to}"),
            Change::Merged { into, .. } => write!(f, "merged {bot_name:?} into {:?}", into.name),
            Change::Archived { .. } => write!(f, "archived {bot_name:?}"),
        }
    }
}

impl fmt::Display for RecordedPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Under(parent) => write!(f, "under {:?}", parent.name),
            Self::Root => f.write_str("to the top"),
            Self::Waiting | Self::Standalone => f.write_str("outside the tree"),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Placement => "placement",
            Self::Repair => "repair",
            Self::Team => "team",
            Self::NewMain => "new Main",
            Self::Move => "move",
            Self::Tidy => "tidy",
            Self::DailyTidy => "daily tidy",
        })
    }
}

impl UndoConflict {
    fn get_reason(self) -> &'static str {
        match self {
            Self::Removed => "the bot has been removed",
            Self::ChangedSince => "the bot has been moved or changed since",
            Self::NameTaken => "another bot has taken its name",
            Self::ParentNotInTree => "its former parent is no longer in a tree",
            Self::NoCapacity => "it no longer fits under its former parent",
            Self::WasWaiting => "it was waiting outside the tree",
            Self::RootIsMain => "the root follows the Main; make another bot the Main to change it",
            Self::HasChildren => "the lead still has children",
            Self::InUse => "the lead is in use",
        }
    }
}
