//! The one-time repair of bots that were "archived" by renaming them.

use crate::roster::state::{ArchiveReason, RosterTransaction, Serial};

const ARCHIVE_PREFIXES: [&str; 2] = ["Archive-", "归档-"];

impl RosterTransaction<'_> {
    /// Repairs the first bot whose serial is at least `start_serial`, if its name has an archive
    /// prefix, and returns its serial. Returns `None` if no bot remains, or an earlier tidy
    /// completed the repair.
    pub(super) fn repair_next_prefix(&mut self, start_serial: Serial) -> Option<Serial> {
        if self.schedule()?.has_repaired_prefixes {
            return None;
        }
        self.work.charge(3);
        let id = self
            .index()
            .all_bots
            .iter_from(start_serial)
            .next()?
            .clone();
        let bot = self.expect_bot(&id);
        let serial = bot.serial;
        if let Some(stripped_name) = strip_archive_prefix(bot.get_name()).map(str::to_owned)
            && !bot.is_archived()
            && !self.is_pinned(bot)
        {
            match self
                .find_by_name(&stripped_name)
                .map(|existing_bot| existing_bot.id.clone())
            {
                None => self.update_bot(&id, |bot| bot.profile.name = stripped_name.into()),
                Some(existing_id) if !self.is_in_use(bot) => {
                    self.archive_and_reparent(&id, &existing_id, ArchiveReason::Replaced);
                }
                Some(_) => {}
            }
        }
        Some(serial)
    }
}

fn strip_archive_prefix(name: &str) -> Option<&str> {
    let stripped_name = ARCHIVE_PREFIXES.iter().find_map(|prefix| {
        let (name_prefix, name_suffix) = name.split_at_checked(prefix.len())?;
        name_prefix
            .eq_ignore_ascii_case(prefix)
            .then_some(name_suffix.trim())
    })?;
    strip_archive_prefix(stripped_name)
        .or(Some(stripped_name).filter(|stripped_name| !stripped_name.is_empty()))
}
