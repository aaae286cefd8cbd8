//! The tidy, which runs on request and once a day.
//!
//! The daily deadline is stored in a row, which the tidy's first commit advances. The replica that
//! locks the namespace first starts the tidy, and the others then find no deadline due.

mod group;
mod idle;
mod job;
mod journal;
mod merge;
mod phases;
mod prefix;
mod undo;

use std::sync::Arc;

use copse_core::{Result, Timestamp};

pub use self::{job::JobProgress, undo::UndoResult};
use super::{
    caller::Caller,
    state::{Bot, BotId, DAY, Reorg, Roster, RosterTransaction, Schedule, TidyState, Trigger},
};

impl TidyState {
    fn is_pinned_at(&self, now: Timestamp) -> bool {
        self.pinned_until
            .is_some_and(|pinned_until| now < pinned_until)
    }
}

impl Roster {
    pub fn get_next_tidy_time(&self) -> Option<Timestamp> {
        let schedule = self.schedule().filter(|_| self.settings().daily_tidy)?;
        Some(schedule.period_started_at + DAY)
    }
}

impl RosterTransaction<'_> {
    /// Starts a tidy and runs its first slice. On a small roster, that slice completes the tidy.
    pub fn request_tidy(&mut self, caller: &Caller) -> Result<JobProgress<Option<Arc<Reorg>>>> {
        self.check_may_reorganize(caller)?;
        self.check_no_job()?;
        Ok(self.start_tidy(Trigger::Tidy))
    }

    pub(super) fn start_tidy_if_due(&mut self) {
        let now = self.cx.now();
        if self
            .get_next_tidy_time()
            .is_some_and(|due_at| due_at <= now)
        {
            self.update_schedule(|schedule| schedule.period_started_at = now);
            self.start_tidy(Trigger::DailyTidy);
        }
    }

    /// Creates the schedule once the roster has a bot. Runs at the end of every command.
    pub(super) fn ensure_schedule(&mut self) {
        if self.schedule().is_none() && !self.bots().is_empty() {
            self.write_schedule(Schedule {
                period_started_at: self.cx.now(),
                has_repaired_prefixes: false,
                epoch: 0,
                oldest_unvisited_epoch: 0,
            });
        }
    }

    /// Exempts `id` from the tidy for `pin_days`, because its position was chosen explicitly.
    pub(super) fn pin_bot(&mut self, id: &BotId) {
        let pinned_until = self.cx.now() + DAY * self.settings().pin_days;
        self.update_bot(id, |bot| {
            bot.tidy_state.pinned_until = Some(pinned_until);
            bot.tidy_state.idle_since = None;
        });
    }

    /// Returns whether the tidy must not change `bot`. A declared bot is pinned indefinitely.
    pub(super) fn is_pinned(&self, bot: &Bot) -> bool {
        bot.is_declared() || bot.tidy_state.is_pinned_at(self.cx.now())
    }

    /// Moves the daily tidy to `due_at`, for a test on a real clock.
    #[cfg(feature = "test-support")]
    pub fn reschedule_tidy(&mut self, due_at: Timestamp) {
        self.ensure_schedule();
        self.update_schedule(|schedule| schedule.period_started_at = due_at - DAY);
    }
}
