//! Derives the actions of a reorganization.
//!
//! A command wraps its changes in [`RosterTransaction::record_reorg`]. The actions are the
//! difference between the previous and the final records of the bots that it wrote.

use std::{collections::BTreeMap, mem, sync::Arc};

use super::{
    RosterTransaction,
    bot::{ArchiveReason, Bot, Origin, TreePosition},
    ids::BotId,
    journal::{Action, Change, RecordedPosition, Trigger},
};

/// The state of the reorganization that a command is recording.
#[derive(Clone, Default)]
pub struct Recording {
    trigger: Option<Trigger>,
    is_open: bool,
    /// The previous record of each bot that was written while `is_open` was true.
    previous_records: BTreeMap<BotId, Option<Arc<Bot>>>,
}

impl Recording {
    pub fn record_write(&mut self, id: &BotId, former_bot: Option<&Arc<Bot>>) {
        if self.is_open {
            self.previous_records
                .entry(id.clone())
                .or_insert(former_bot.cloned());
        }
    }
}

impl RosterTransaction<'_> {
    /// Runs `operation` and journals its changes. Repeated calls in one command share one journal
    /// entry, which keeps the first `trigger` unless the root changes. The initial placement of a
    /// new bot is not an action, and no entry is written if there are no actions.
    pub(crate) fn record_reorg<T>(
        &mut self,
        trigger: Trigger,
        operation: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if self.recording.trigger.is_none() || trigger == Trigger::NewMain {
            self.recording.trigger = Some(trigger);
        }
        let was_open = mem::replace(&mut self.recording.is_open, true);
        let outcome = operation(self);
        self.recording.is_open = was_open;
        outcome
    }

    /// Ends the command's recording, and returns its actions.
    pub(crate) fn take_actions(&mut self) -> Vec<Action> {
        let recording = mem::take(&mut self.recording);
        self.derive_actions(&recording)
    }

    /// Returns the actions of `recording`, sorted by serial, except that new leads are first
    /// because the moves refer to them.
    fn derive_actions(&self, recording: &Recording) -> Vec<Action> {
        let written_bots = recording.previous_records.iter();
        let mut written_bots: Vec<(Option<&Bot>, &Bot)> = written_bots
            .filter_map(|(id, previous_bot)| {
                let previous_bot = previous_bot.as_deref().filter(|_| !self.is_new(id));
                Some((previous_bot, self.bots.get(id)?.as_ref()))
            })
            .collect();
        written_bots.sort_by_key(|(previous_bot, bot)| (previous_bot.is_some(), bot.serial));
        let actions = written_bots.into_iter().flat_map(|(previous_bot, bot)| {
            let changes = self.list_changes(previous_bot, bot).into_iter();
            changes.map(move |change| Action {
                bot: bot.into(),
                change,
            })
        });
        actions.collect()
    }

    fn list_changes(&self, previous_bot: Option<&Bot>, bot: &Bot) -> Vec<Change> {
        let to = self.get_recorded_position(bot);
        let Some(previous_bot) = previous_bot else {
            let is_lead = bot.origin == Origin::Lead;
            return is_lead
                .then_some(Change::CreatedLead { under: to })
                .into_iter()
                .collect::<Vec<_>>();
        };
        let from = self.get_recorded_position(previous_bot);
        let mut changes = Vec::new();
        if previous_bot.get_name() != bot.get_name() {
            let from = previous_bot.profile.name.clone();
            changes.push(Change::Renamed { from });
        }
        if let (None, Some(lead)) = (&previous_bot.lead, &bot.lead) {
            let label = lead.label.clone();
            changes.push(Change::MarkedLead { label });
        }
        if previous_bot.tidy_state.idle_since.is_none() && bot.tidy_state.idle_since.is_some() {
            changes.push(Change::MarkedIdle);
        }
        match bot
            .get_archive_record()
            .map(|archive_record| &archive_record.reason)
        {
            Some(_) if previous_bot.is_archived() => {}
            Some(ArchiveReason::Merged { into }) => {
                let into = self.expect_bot(into).into();
                changes.push(Change::Merged { from, into });
            }
            Some(_) => changes.push(Change::Archived { from }),
            None if from != to => changes.push(Change::Moved { from, to }),
            None => {}
        }
        changes
    }

    fn get_recorded_position(&self, bot: &Bot) -> RecordedPosition {
        match &bot.position {
            TreePosition::Child { parent, .. } => {
                RecordedPosition::Under(self.get_current_or_deleted_bot(parent).into())
            }
            TreePosition::Root(_) => RecordedPosition::Root,
            TreePosition::Waiting => RecordedPosition::Waiting,
            TreePosition::Standalone | TreePosition::Archived(_) => RecordedPosition::Standalone,
        }
    }

    /// Returns the trigger, or `None` unless the command has called [`Self::record_reorg`] since
    /// its recording last ended.
    pub(crate) fn get_trigger(&self) -> Option<Trigger> {
        self.recording.trigger
    }
}
