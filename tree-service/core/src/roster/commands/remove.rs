//! `RemoveBot`: deletes a bot and reparents its children, in one commit.

use copse_core::Result;

use crate::roster::state::{Bot, RootKind, RosterTransaction, TreePosition, Trigger};

/// The minimum number of children for which regrouping is attempted when the new parent is full,
/// even if the work budget is exhausted.
const MIN_REGROUPS: usize = 8;

impl RosterTransaction<'_> {
    pub fn remove_bot(&mut self, bot: &str) -> Result<()> {
        let bot = self.find_bot(bot)?.clone();
        let child_count = self.index().count_children(&bot.id);
        let sibling_count = bot
            .get_parent()
            .map(|id| self.count_used_slots(self.expect_bot(id)) - 1);
        // If all children fit under the deleted bot's parent, no reorganization is journaled,
        // because there is nothing to undo.
        if sibling_count.is_none_or(|sibling_count| {
            sibling_count + child_count <= self.settings().max_children as usize
        }) {
            self.delete_and_repair(&bot)?;
        } else {
            self.record_reorg(Trigger::Repair, |transaction| {
                transaction.delete_and_repair(&bot)
            })?;
        }
        self.admit_waiting_bots()
    }

    /// Deletes `bot` and places its children, which take precedence over the bots that were already
    /// waiting.
    fn delete_and_repair(&mut self, bot: &Bot) -> Result<()> {
        let children = self.delete_bot(&bot.id);
        // The team needs a new root; otherwise its bots would be placed under a separate root.
        let was_team_root =
            bot.position == TreePosition::Root(RootKind::Team) && !children.is_empty();
        let parent = match bot.get_parent() {
            None if was_team_root && self.settings().auto_root => Some(self.create_team_root()?),
            parent => parent.cloned(),
        };
        let mut regroup_count = 0;
        for child in &children {
            if parent
                .as_ref()
                .is_some_and(|parent| self.move_under_parent(child, parent).is_ok())
            {
                continue;
            }
            // The child is left waiting, and is retried with the other waiting branches.
            if regroup_count >= MIN_REGROUPS && self.work.is_exhausted() {
                continue;
            }
            regroup_count += 1;
            let is_reparented = match &parent {
                Some(parent) => self.join_level(child, parent)?,
                None => false,
            };
            if !is_reparented {
                self.place_bot(child)?;
            }
        }
        Ok(())
    }
}
