//! Builds the watch events for the bots whose prompt a command changed.

use std::collections::BTreeSet;

use copse_proto::v1::{TreeEvent, tree_event::Change};

use crate::roster::state::{BotId, Roster};

impl Roster {
    /// Returns one event for each bot whose prompt differs from that in `previous_roster`.
    /// `written_ids` lists the bots that the command wrote. A removed bot gets no event.
    pub(crate) fn build_prompt_events<'a>(
        &'a self,
        previous_roster: &'a Self,
        written_ids: impl Iterator<Item = &'a BotId>,
    ) -> impl Iterator<Item = TreeEvent> {
        let candidates = self
            .list_affected_bots(previous_roster, written_ids)
            .into_iter();
        let changed_ids = candidates.filter(|id| {
            let get_former_inputs = || {
                previous_roster
                    .bots()
                    .get(*id)
                    .and_then(|bot| previous_roster.collect_prompt_inputs(bot))
            };
            self.bots()
                .get(*id)
                .is_some_and(|bot| self.collect_prompt_inputs(bot) != get_former_inputs())
        });
        changed_ids.map(|id| TreeEvent {
            change: Some(Change::PromptChangedBotId(id.to_string())),
        })
    }

    /// Returns a superset of the bots whose prompt inputs have changed.
    fn list_affected_bots<'a>(
        &'a self,
        previous_roster: &'a Self,
        written_ids: impl Iterator<Item = &'a BotId>,
    ) -> BTreeSet<&'a BotId> {
        let get_limits =
            |roster: &Self| (roster.settings().max_depth, roster.settings().max_children);
        let mut candidates = BTreeSet::new();
        if get_limits(self) != get_limits(previous_roster) {
            let bots = self.bots().values();
            let affected_bots = bots.filter(|bot| {
                self.get_create_capability(bot) != previous_roster.get_create_capability(bot)
            });
            candidates.extend(affected_bots.map(|bot| &bot.id));
        }
        let mut branches = Vec::new();
        for id in written_ids {
            let (old_bot, new_bot) = (previous_roster.bots().get(id), self.bots().get(id));
            candidates.insert(id);
            candidates.extend(
                old_bot
                    .into_iter()
                    .chain(new_bot)
                    .filter_map(|bot| bot.get_parent()),
            );
            // A bot's name and parent affect the path of every descendant.
            if let (Some(old_bot), Some(new_bot)) = (old_bot, new_bot)
                && (old_bot.get_name(), old_bot.get_parent())
                    != (new_bot.get_name(), new_bot.get_parent())
            {
                branches.push(id);
            }
        }
        let mut descendants = BTreeSet::new();
        while let Some(id) = branches.pop() {
            branches.extend(
                self.index()
                    .list_children(id)
                    .filter(|child| descendants.insert(*child)),
            );
        }
        candidates.append(&mut descendants);
        if self.get_notice_reorg_number() != previous_roster.get_notice_reorg_number()
            || self.get_notice_recipient() != previous_roster.get_notice_recipient()
        {
            candidates.extend(
                self.get_notice_recipient()
                    .into_iter()
                    .chain(previous_roster.get_notice_recipient()),
            );
        }
        candidates
    }
}
