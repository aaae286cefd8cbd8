//! `ReorgNotice`: a summary of the latest reorganization, included in the Main's prompt for a week
//! so that the Main can report the moves.

use std::time::Duration;

use copse_core::Timestamp;

use crate::roster::state::{Action, Bot, BotId, ExpiredNotice, Reorg, Roster, RosterTransaction};

const NOTICE_TTL: Duration = Duration::from_hours(7 * 24);
const MAX_ACTIONS: usize = 12;

pub struct ReorgNotice<'a> {
    pub actions: &'a [Action],
    pub unlisted_count: usize,
    pub is_reversible: bool,
}

/// A prompt omits some fields of an action, so notices are equal if they render the same text.
impl PartialEq for ReorgNotice<'_> {
    fn eq(&self, other: &Self) -> bool {
        (self.unlisted_count, self.is_reversible) == (other.unlisted_count, other.is_reversible)
            && (self.actions == other.actions || self.to_string() == other.to_string())
    }
}

impl Roster {
    pub(super) fn build_reorg_notice(&self) -> Option<ReorgNotice<'_>> {
        let reorg = self.get_notice_reorg()?;
        let actions = &reorg.actions[..reorg.actions.len().min(MAX_ACTIONS)];
        Some(ReorgNotice {
            actions,
            unlisted_count: reorg.count_actions() - actions.len(),
            is_reversible: reorg.is_reversible(),
        })
    }

    pub(super) fn get_notice_reorg_number(&self) -> Option<u64> {
        self.get_notice_reorg().map(|reorg| reorg.number)
    }

    fn get_notice_reorg(&self) -> Option<&Reorg> {
        self.list_reorgs()
            .next()
            .filter(|reorg| !reorg.is_undone && reorg.number > self.expired_notice().0)
    }

    /// Returns the bot whose prompt has the notice: the Main, or the team's root if there is no
    /// Main.
    pub(super) fn get_notice_recipient(&self) -> Option<&BotId> {
        self.index().main_id.as_ref().or(self.get_team_root())
    }

    pub(super) fn is_notice_recipient(&self, bot: &Bot) -> bool {
        self.get_notice_recipient() == Some(&bot.id)
    }

    pub(crate) fn get_notice_expiry(&self) -> Option<Timestamp> {
        self.get_notice_reorg()
            .map(|reorg| reorg.created_at + NOTICE_TTL)
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn expire_reorg_notice(&mut self) {
        if self
            .get_notice_expiry()
            .is_some_and(|expiry| expiry <= self.cx.now())
            && let Some(number) = self.get_notice_reorg_number()
        {
            self.write_expired_notice(ExpiredNotice(number));
        }
    }
}
