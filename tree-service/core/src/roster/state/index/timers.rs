//! The timers after which the tidy unpins a bot, marks it idle or archives it.

use std::time::Duration;

use copse_core::Timestamp;
use imbl::OrdSet;

use crate::roster::state::{Roster, bot::Bot, ids::BotId, schedule::DAY};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerKind {
    /// Starts at `pinned_until`.
    Unpin,
    /// Starts at the bot's last activity.
    MarkIdle,
    /// Starts at `idle_since`.
    Archive,
}

pub type Timer = (TimerKind, Timestamp);

/// At most one timer for each bot. Derived from the records, never stored.
pub type Timers = OrdSet<(Timer, BotId)>;

impl Roster {
    /// Returns the timer of the bot `id`. It depends on the bot's record, its activity, and whether
    /// it has children.
    pub(crate) fn get_timer(&self, id: &BotId) -> Option<Timer> {
        let bot = self.bots.get(id)?;
        if let Some(pinned_until) = bot.tidy_state.pinned_until {
            return Some((TimerKind::Unpin, pinned_until));
        }
        self.may_be_idle(bot)
            .then(|| match bot.tidy_state.idle_since {
                Some(idle_since) => (TimerKind::Archive, idle_since),
                None => (TimerKind::MarkIdle, self.get_inactive_since(bot)),
            })
    }

    /// Reindexes the timer of `id`. `former_timer` is the result of [`Self::get_timer`] before the
    /// change.
    pub(crate) fn update_timer(&mut self, id: &BotId, former_timer: Option<Timer>) {
        let current_timer = self.get_timer(id);
        if current_timer == former_timer {
            return;
        }
        if let Some(former_timer) = former_timer {
            self.timers.remove(&(former_timer, id.clone()));
        }
        if let Some(current_timer) = current_timer {
            self.timers.insert((current_timer, id.clone()));
        }
    }

    /// Returns the bot whose timer of `kind` expired first, if any had expired by `now`.
    pub(crate) fn find_expired_timer(&self, kind: TimerKind, now: Timestamp) -> Option<BotId> {
        let duration = match kind {
            TimerKind::Unpin => Duration::ZERO,
            _ if !self.has_reported_activity() => return None,
            TimerKind::MarkIdle => DAY * self.settings.idle_days,
            TimerKind::Archive => DAY * self.settings.archive_idle_days,
        };
        let start_key = ((kind, Timestamp::EPOCH), BotId::from(""));
        let ((timer_kind, started_at), id) = self.timers.range(start_key..).next()?;
        (*timer_kind == kind && *started_at + duration <= now).then(|| id.clone())
    }

    pub(crate) fn get_inactive_since(&self, bot: &Bot) -> Timestamp {
        self.get_last_active_time(bot)
            .max(bot.tidy_state.inherited_activity_at.unwrap_or_default())
    }

    pub(crate) fn may_be_idle(&self, bot: &Bot) -> bool {
        bot.get_root().is_some()
            && !bot.is_declared()
            && self.index.count_children(&bot.id) == 0
            && !self.is_in_use(bot)
    }

    /// Returns whether archiving `bot` would have an immediate effect on users or on other bots.
    pub(crate) fn is_in_use(&self, bot: &Bot) -> bool {
        bot.is_always_in_use() || self.is_busy(bot)
    }

    /// Returns whether `bot` or one of its children has an open turn. A parent may be waiting for
    /// its child's reply.
    pub(crate) fn is_busy(&self, bot: &Bot) -> bool {
        self.has_open_turn(bot)
            || self
                .iter_children(&bot.id)
                .any(|child| self.has_open_turn(child))
    }
}
