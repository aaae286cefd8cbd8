//! Clears idle marks. The tidy marks an inactive leaf as idle, and later archives it.

use crate::roster::state::{BotId, RosterTransaction};

impl RosterTransaction<'_> {
    pub(crate) fn clear_idle_mark(&mut self, id: &BotId) {
        if self.expect_bot(id).tidy_state.idle_since.is_some() {
            self.update_bot(id, |bot| bot.tidy_state.idle_since = None);
        }
    }

    /// Clears `idle_since` for each bot that no longer qualifies as idle, for example because it
    /// now has a child or a grant. Runs at the end of every command.
    pub(crate) fn clear_stale_idle_marks(&mut self) {
        let written_bots = self.list_written_bots();
        let affected_bots = written_bots
            .flat_map(|bot| [Some(bot), bot.get_parent().map(|id| self.expect_bot(id))]);
        let stale_idle_bots = affected_bots
            .flatten()
            .filter(|bot| bot.tidy_state.idle_since.is_some() && !self.may_be_idle(bot));
        for id in stale_idle_bots
            .map(|bot| bot.id.clone())
            .collect::<Vec<_>>()
        {
            self.clear_idle_mark(&id);
        }
    }
}
