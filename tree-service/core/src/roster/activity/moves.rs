//! Tracks former parents. A bot that Copse moves during a turn may still reply to the parent that
//! sent the request.

use crate::roster::state::{Bot, BotId, Roster, RosterTransaction};

impl Roster {
    /// Returns whether `target` was the parent of `bot` during an open turn. `moved_bots` is
    /// checked first, because it is usually empty and every send check calls this.
    #[inline]
    pub(crate) fn may_reply_to_former_parent(&self, bot: &Bot, target: &Bot) -> bool {
        self.activities().moved_bots.contains(&bot.id)
            && self.has_former_parent(&bot.id, &target.id)
    }

    fn has_former_parent(&self, bot_id: &BotId, parent_id: &BotId) -> bool {
        self.activities()
            .get(bot_id)
            .is_some_and(|activity| activity.list_former_parents().any(|id| id == parent_id))
    }
}

impl RosterTransaction<'_> {
    /// Updates the activity records after a command has moved or deleted a bot. `original` is the
    /// bot's record before the command.
    pub(crate) fn reconcile_activity(&mut self, original: &Bot) {
        let id = &original.id;
        let Some(bot) = self.bots().get(id) else {
            return self.purge_activity(id);
        };
        if let Some(former_parent) = original.get_parent()
            && bot.get_parent() != Some(former_parent)
            && self.explicitly_moved_bot.as_ref() != Some(id)
            && self.bots().contains_key(former_parent)
            && self.has_open_turn(bot)
        {
            self.update_activity(id, |activity| {
                for turn in &mut activity.open_turns {
                    if !turn.former_parents.contains(former_parent) {
                        turn.former_parents.push(former_parent.clone());
                    }
                }
            });
        }
    }

    fn remove_former_parent(&mut self, parent_id: &BotId) {
        for id in &self.activities().moved_bots.clone() {
            if self.has_former_parent(id, parent_id) {
                self.update_activity(id, |activity| {
                    for turn in &mut activity.open_turns {
                        turn.former_parents
                            .retain(|former_parent| former_parent != parent_id);
                    }
                });
            }
        }
    }

    /// Deletes the activity of `id` and all references to it, so that a later bot with the same id
    /// inherits nothing.
    fn purge_activity(&mut self, id: &BotId) {
        self.delete_activity(id);
        self.remove_former_parent(id);
    }
}
