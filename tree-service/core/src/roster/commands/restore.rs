//! `RestoreBot`: returns an archived bot to the tree.

use copse_core::Result;
use smol_str::SmolStr;

use crate::roster::{
    caller::Caller,
    state::{ArchiveReason, BotId, ParentlessPosition, RosterTransaction},
};

impl RosterTransaction<'_> {
    /// Restores `bot`, optionally under a new `name`. Does nothing if it is not archived, so the
    /// call is idempotent.
    pub fn restore_bot(
        &mut self,
        caller: &Caller,
        bot: &str,
        name: Option<&SmolStr>,
    ) -> Result<BotId> {
        self.check_may_reorganize(caller)?;
        let bot = match self.find_archived_by_name(bot) {
            Some(archived_bot) if !self.bots().contains_key(bot) => archived_bot,
            _ => self
                .find_by_reference(bot)
                .ok_or_else(|| self.build_archived_not_found_error(bot))?,
        };
        let id = bot.id.clone();
        if bot.is_archived() {
            if let Some(name) = name {
                self.update_bot(&id, |bot| bot.profile.name = name.clone());
            }
            self.unarchive_and_place(&id)?;
        }
        Ok(id)
    }

    /// Unarchives `id` under its former parent if that parent has capacity. Otherwise places it
    /// like a new bot.
    pub(crate) fn unarchive_and_place(&mut self, id: &BotId) -> Result<()> {
        let archive_record = self.expect_bot(id).get_archive_record();
        let parent = archive_record.and_then(|archive_record| {
            self.get_bot_as_of(archive_record.parent.as_ref()?, archive_record.archived_at)
        });
        let parent = parent.filter(|parent| parent.get_root().is_some());
        let parent = parent.map(|parent| parent.id.clone());
        self.unarchive_bot(id)?;
        match parent {
            Some(parent) if self.move_under_parent(id, &parent).is_ok() => Ok(()),
            _ => self.place_bot(id).map(drop),
        }
    }

    /// Makes the archived bot `id` waiting and pinned. If it was merged, removes its name and
    /// memory entries from the merge target.
    pub(crate) fn unarchive_bot(&mut self, id: &BotId) -> Result<()> {
        let bot = self.expect_bot(id);
        self.check_name(id, bot.get_name())?;
        if let Some(ArchiveReason::Merged { into: target_id }) = bot
            .get_archive_record()
            .map(|archive_record| archive_record.reason.clone())
            && self.bots().contains_key(&target_id)
        {
            self.update_bot(&target_id, |target| {
                target
                    .tidy_state
                    .merged_from
                    .retain(|merged_bot| merged_bot.id != *id);
                target.profile.memory.remove_merged_entries(id);
            });
        }
        self.detach_bot(id, ParentlessPosition::Waiting);
        self.pin_bot(id);
        Ok(())
    }
}
