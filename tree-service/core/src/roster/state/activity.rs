//! The stored activity of bots: open turns, last activity time, and usage.
//!
//! Hosts report activity on every turn, so it is stored in separate rows and emits no watch events.

use std::{ops::Add, sync::Arc};

use copse_core::{Timestamp, usage::Usage};
use imbl::OrdSet;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{FastMap, Roster, RosterTransaction, bot::Bot, ids::BotId, keys};

/// The stored record of one bot's activity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    #[serde(rename = "last_active")]
    pub last_active_at: Timestamp,
    /// The turns that have not ended, oldest first.
    #[serde(rename = "open")]
    pub open_turns: Vec<Turn>,
    #[serde(rename = "usage")]
    pub usage: TurnUsage,
    /// The last-use timestamp of each entry of `Bot::recent_tools`, in the same order.
    #[serde(rename = "tools_used_at")]
    pub tools_used_at: Vec<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    #[serde(rename = "id")]
    pub id: Option<SmolStr>,
    #[serde(rename = "started_at")]
    pub started_at: Timestamp,
    /// The parents that Copse moved the bot away from during this turn.
    #[serde(rename = "former_parents")]
    pub former_parents: Vec<BotId>,
}

/// The `usage` summed over `turn_count` turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TurnUsage {
    #[serde(rename = "turns")]
    pub turn_count: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Add for TurnUsage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            turn_count: self.turn_count.saturating_add(other.turn_count),
            usage: self.usage + other.usage,
        }
    }
}

impl Activity {
    pub(crate) fn get_oldest_turn_start(&self) -> Option<Timestamp> {
        self.open_turns.first().map(|turn| turn.started_at)
    }

    pub(crate) fn list_former_parents(&self) -> impl Iterator<Item = &BotId> {
        self.open_turns.iter().flat_map(|turn| &turn.former_parents)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ActivityTable {
    pub by_bot: FastMap<BotId, Arc<Activity>>,
    /// The bots with an open turn, ordered by the start time of their oldest turn.
    pub busy_bots: OrdSet<(Timestamp, BotId)>,
    /// The bots that have a former parent.
    pub moved_bots: OrdSet<BotId>,
}

impl ActivityTable {
    /// Inserts, replaces or removes the record of `id` and updates the indexes. No other method
    /// mutates the records.
    fn put(&mut self, id: &BotId, activity: Option<Arc<Activity>>) {
        if let Some(former_activity) = self.by_bot.remove(id)
            && let Some(started_at) = former_activity.get_oldest_turn_start()
        {
            self.busy_bots.remove(&(started_at, id.clone()));
            self.moved_bots.remove(id);
        }
        let Some(activity) = activity else { return };
        if let Some(started_at) = activity.get_oldest_turn_start() {
            self.busy_bots.insert((started_at, id.clone()));
        }
        if activity.list_former_parents().next().is_some() {
            self.moved_bots.insert(id.clone());
        }
        self.by_bot.insert(id.clone(), activity);
    }

    pub(crate) fn get(&self, id: &BotId) -> Option<&Activity> {
        self.by_bot.get(id).map(Arc::as_ref)
    }
}

impl Roster {
    pub(super) fn put_activity(&mut self, id: &BotId, activity: Option<Arc<Activity>>) {
        let former_timer = self.get_timer(id);
        self.activities.put(id, activity);
        self.update_timer(id, former_timer);
    }

    /// Returns when `bot` last started or ended a turn or called a tool. Defaults to its creation
    /// time.
    pub(crate) fn get_last_active_time(&self, bot: &Bot) -> Timestamp {
        self.activities
            .get(&bot.id)
            .map_or(bot.created_at, |activity| activity.last_active_at)
    }

    pub(crate) fn has_open_turn(&self, bot: &Bot) -> bool {
        self.activities
            .get(&bot.id)
            .is_some_and(|activity| !activity.open_turns.is_empty())
    }

    /// Returns whether any activity has been reported in this namespace. If not, inactivity does
    /// not imply that a bot is idle.
    pub(crate) fn has_reported_activity(&self) -> bool {
        !self.activities.by_bot.is_empty()
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn update_activity(&mut self, id: &BotId, update_fn: impl FnOnce(&mut Activity)) {
        let mut activity = self.activities.get(id).cloned().unwrap_or_default();
        update_fn(&mut activity);
        self.write_activity(id, activity);
    }

    pub(crate) fn write_activity(&mut self, id: &BotId, activity: Activity) {
        let activity = Arc::new(activity);
        self.cx.save_row(keys::build_activity_key(id), &activity);
        self.roster.put_activity(id, Some(activity));
    }

    pub(crate) fn delete_activity(&mut self, id: &BotId) {
        if self.activities.get(id).is_some() {
            self.cx.delete_row(keys::build_activity_key(id));
            self.cx
                .delete_archive_subtree(keys::build_ended_turns_key(id));
            self.roster.put_activity(id, None);
        }
    }
}
