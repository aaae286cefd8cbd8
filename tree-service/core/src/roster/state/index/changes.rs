//! Change tracking, so that a tidy visits only what has changed since the last one.
//!
//! Each round of a tidy starts a new epoch. A write that can affect merging, grouping or placement
//! stores the current epoch in the bot and in its ancestors. A round visits the bots whose epoch is
//! at least `Schedule::oldest_unvisited_epoch`, so no mark has to be cleared.

use imbl::OrdSet;

use crate::roster::state::{
    Roster, RosterTransaction,
    bot::{ArchiveReason, Bot},
    ids::{BotId, Serial},
    schedule::Epoch,
};

/// The sentinel epoch under which bots with a deferred merge are indexed, so that every round
/// visits them.
const DEFERRED_EPOCH: Epoch = Epoch::MAX;

/// Every bot, by the epoch of its last change. Derived from the records, never stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChangeIndex(OrdSet<(Epoch, Serial, BotId)>);

impl ChangeIndex {
    pub fn replace_bot(&mut self, former_bot: Option<&Bot>, bot: Option<&Bot>) {
        let get_key = |bot: &Bot| {
            (
                bot.tidy_state.epoch,
                bot.tidy_state.is_merge_deferred,
                bot.serial,
            )
        };
        if former_bot.map(get_key) == bot.map(get_key) {
            return;
        }
        for entry in former_bot.into_iter().flat_map(list_entries) {
            self.0.remove(&entry);
        }
        self.0.extend(bot.into_iter().flat_map(list_entries));
    }

    /// Returns the first entry at or after the position `(epoch, serial)`.
    pub fn find_next_entry(
        &self,
        (epoch, serial): (Epoch, Serial),
    ) -> Option<&(Epoch, Serial, BotId)> {
        self.0.range((epoch, serial, BotId::from(""))..).next()
    }

    pub fn has_changes_since(&self, epoch: Epoch) -> bool {
        let next_entry = self.find_next_entry((epoch, 0));
        next_entry.is_some_and(|(epoch, ..)| *epoch != DEFERRED_EPOCH)
    }
}

fn list_entries(bot: &Bot) -> impl Iterator<Item = (Epoch, Serial, BotId)> {
    let deferred_epoch = bot.tidy_state.is_merge_deferred.then_some(DEFERRED_EPOCH);
    let epochs = deferred_epoch.into_iter().chain([bot.tidy_state.epoch]);
    epochs.map(|epoch| (epoch, bot.serial, bot.id.clone()))
}

impl Bot {
    /// Returns the fields that merging, grouping and placement read.
    pub(crate) fn get_tidy_inputs(&self) -> impl PartialEq {
        (
            (&self.position, &self.lead, self.is_main, self.remotes.len()),
            (self.profile.is_granted, &self.profile.connectors),
            (&self.profile.model, self.is_declared()),
            (
                self.tidy_state.pinned_until,
                self.tidy_state.merged_from.len(),
            ),
            self.get_role_text(),
        )
    }

    /// Returns this bot's merge target if it was merged, or else its parent.
    pub(crate) fn get_dependent(&self) -> Option<&BotId> {
        match self
            .get_archive_record()
            .map(|archive_record| &archive_record.reason)
        {
            Some(ArchiveReason::Merged { into }) => Some(into),
            _ => self.get_parent(),
        }
    }
}

impl Roster {
    pub(crate) fn get_epoch(&self) -> Epoch {
        self.schedule.map_or(0, |schedule| schedule.epoch)
    }
}

impl RosterTransaction<'_> {
    /// Marks the bot `id` and its ancestors as changed. Invariant: the ancestors of a marked bot
    /// are marked.
    pub(crate) fn mark_changed(&mut self, id: &BotId) {
        let epoch = self.get_epoch();
        let Some(bot) = self.get_bot(id.as_str()) else {
            return;
        };
        if bot.tidy_state.epoch == epoch {
            return;
        }
        let mut bot = bot.clone();
        bot.tidy_state.epoch = epoch;
        let parent = bot.get_parent().cloned();
        self.replace_bot(id, Some(bot));
        if let Some(parent) = parent {
            self.mark_changed(&parent);
        }
    }

    /// Marks every level under `branch_root_id` as changed, because the groups that may form on a
    /// level depend on its ancestor leads.
    pub(crate) fn mark_levels_changed(&mut self, branch_root_id: &BotId) {
        let Some(children) = self.index.get_child_set(branch_root_id).cloned() else {
            return;
        };
        self.mark_changed(branch_root_id);
        self.work.charge(children.len());
        for child in children.iter_ids() {
            self.mark_levels_changed(child);
        }
    }

    /// Makes the next round visit every bot.
    pub(crate) fn mark_all_changed(&mut self) {
        self.update_schedule(|schedule| schedule.oldest_unvisited_epoch = 0);
    }

    /// Starts an epoch for a round, and returns the oldest epoch that the round must visit.
    pub(crate) fn start_epoch(&mut self) -> Epoch {
        let oldest_unvisited_epoch = self
            .schedule
            .map_or(0, |schedule| schedule.oldest_unvisited_epoch);
        if self.changes.has_changes_since(oldest_unvisited_epoch) {
            self.update_schedule(|schedule| {
                schedule.epoch += 1;
                schedule.oldest_unvisited_epoch = schedule.epoch;
            });
        }
        oldest_unvisited_epoch
    }
}
