//! One command's changes to a roster.

use std::{collections::BTreeMap, sync::Arc};

use copse_core::Result;

use super::{
    Context, Roster, RosterTransaction,
    bot::Bot,
    ids::BotId,
    keys,
    recording::Recording,
    settings::Settings,
    work_meter::{WRITE_COST, WorkMeter},
};

/// The number of bytes of a bot's prompt and memory that cost one work unit to write.
const BYTES_PER_WORK_UNIT: usize = 50;

/// The pre-command record of each bot that a command has written. `None` for a new bot.
pub type Originals = BTreeMap<BotId, Option<Arc<Bot>>>;

impl<'a> RosterTransaction<'a> {
    pub(crate) fn new(roster: &'a mut Roster, cx: &'a mut Context) -> Self {
        Self {
            roster,
            cx,
            originals: Originals::new(),
            explicitly_moved_bot: None,
            recording: Recording::default(),
            work: WorkMeter::default(),
        }
    }

    pub(crate) fn originals(&self) -> &Originals {
        &self.originals
    }

    pub(crate) fn into_originals(self) -> Originals {
        self.originals
    }
}

impl Roster {
    /// Inserts, replaces or removes the bot `id`, updates every index, and returns the former
    /// record. No other method mutates the bot records.
    pub(super) fn put_bot(&mut self, id: &BotId, bot: Option<Arc<Bot>>) -> Option<Arc<Bot>> {
        let former_parent = self
            .bots
            .get(id)
            .and_then(|former_bot| former_bot.get_parent());
        let parent = bot.as_ref().and_then(|bot| bot.get_parent());
        let resized_levels = if former_parent == parent {
            [None, None]
        } else {
            [former_parent, parent].map(|parent| parent.map(|id| (id.clone(), self.get_timer(id))))
        };
        let (former_timer, former_membership) = (self.get_timer(id), self.get_membership(id));

        let former_bot = match &bot {
            Some(bot) => self.bots.insert(id.clone(), bot.clone()),
            None => self.bots.remove(id),
        };
        self.index
            .replace_bot(former_bot.as_deref(), bot.as_deref());
        self.roles
            .replace_bot(former_bot.as_deref(), bot.as_deref());
        self.changes
            .replace_bot(former_bot.as_deref(), bot.as_deref());
        self.update_timer(id, former_timer);
        self.update_membership(id, former_membership);
        for (parent, former_timer) in resized_levels.into_iter().flatten() {
            self.update_timer(&parent, former_timer);
            self.update_level_width(&parent);
        }
        former_bot
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn write_bot(&mut self, id: &BotId, mut bot: Option<Bot>) {
        let former_bot = self.get_bot(id.as_str());
        let affects_tidy =
            former_bot.map(Bot::get_tidy_inputs) != bot.as_ref().map(Bot::get_tidy_inputs);
        let mut dependents = [None, None];
        if affects_tidy {
            dependents = [former_bot, bot.as_ref()].map(|bot| bot?.get_dependent().cloned());
            if let Some(bot) = &mut bot {
                bot.tidy_state.epoch = self.get_epoch();
            }
        }
        let former_bot = self.replace_bot(id, bot);
        self.recording.record_write(id, former_bot.as_ref());
        for dependent in dependents.iter().flatten() {
            self.mark_changed(dependent);
        }
    }

    /// Writes the bot `id` without journaling it or marking it as changed. Returns its former
    /// record.
    pub(super) fn replace_bot(&mut self, id: &BotId, bot: Option<Bot>) -> Option<Arc<Bot>> {
        let text_bytes = bot.as_ref().map_or(0, |bot| {
            bot.profile.prompt.len() + bot.profile.memory.count_bytes()
        });
        self.work
            .charge(WRITE_COST + text_bytes / BYTES_PER_WORK_UNIT);
        let former_bot = self.roster.put_bot(id, bot.map(Arc::new));
        self.originals
            .entry(id.clone())
            .or_insert(former_bot.clone());
        former_bot
    }

    pub(crate) fn can_create_bot(&self) -> bool {
        self.bots.len() < self.settings.max_bots as usize
    }

    /// Returns the bots that this command has written, and that still exist.
    pub(crate) fn list_written_bots(&self) -> impl Iterator<Item = &Bot> {
        self.originals
            .keys()
            .filter_map(|id| Some(self.bots.get(id)?.as_ref()))
    }

    /// Returns whether this command created the bot `id`.
    pub(crate) fn is_new(&self, id: &BotId) -> bool {
        matches!(self.originals.get(id), Some(None))
    }

    /// Returns the bot `id`, or its original record if this command deleted it.
    pub(super) fn get_current_or_deleted_bot(&self, id: &BotId) -> &Bot {
        let bot = self.bots.get(id).or_else(|| self.originals[id].as_ref());
        bot.expect("the bot existed when the command began")
    }

    pub(crate) fn update_bot(&mut self, id: &BotId, update_fn: impl FnOnce(&mut Bot)) {
        let mut bot = self.expect_bot(id).clone();
        update_fn(&mut bot);
        self.write_bot(id, Some(bot));
    }

    /// Runs `operation`, and rolls back its changes if it fails. `operation` must write only bots.
    pub(crate) fn run_with_rollback<T, E>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let roster_snapshot = self.roster.clone();
        operation(self).inspect_err(|_| *self.roster = roster_snapshot)
    }

    pub(crate) fn write_settings(&mut self, settings: Settings) {
        if settings != *self.settings {
            self.roster.settings = Arc::new(settings);
            self.cx
                .save_row(keys::build_settings_key(), &self.roster.settings);
            self.cx.emit_event(self.roster.build_settings_event());
        }
    }

    /// Writes the rows of the command's net changes. Returns the changed bots, parents first, and
    /// the ids of the removed bots.
    pub(crate) fn save_bots(&mut self) -> (Vec<Arc<Bot>>, Vec<BotId>) {
        let mut changed_bots = Vec::new();
        let mut removed_ids = Vec::new();
        for (id, original) in &self.originals {
            match self.roster.bots.get(id) {
                bot if bot == original.as_ref() => {}
                Some(bot) => changed_bots.push(bot.clone()),
                None => removed_ids.push(id.clone()),
            }
        }
        changed_bots.sort_by_key(|bot| (bot.get_level(), bot.serial));
        for bot in &changed_bots {
            self.cx.save_row(keys::build_bot_key(&bot.id), bot);
        }
        for id in &removed_ids {
            self.cx.delete_row(keys::build_bot_key(id));
        }
        (changed_bots, removed_ids)
    }
}
