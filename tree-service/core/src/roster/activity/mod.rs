//! Records the turns and tool calls of bots, and reports their load and usage.

mod moves;
mod record;
mod tools;
mod usage;

use std::time::Duration;

use copse_core::Timestamp;
use copse_proto::v1;

pub use self::record::{ActivityKind, ActivityReport};
use super::state::{MAX_EXPIRIES_PER_COMMIT, Roster, RosterTransaction};

/// The maximum duration of an open turn, and the retention period of an ended turn's id.
const TURN_TTL: Duration = Duration::from_hours(24);

const STALL_THRESHOLD: Duration = Duration::from_mins(12);

impl Roster {
    /// Sets the `load`, `open_for` and `stalled` fields of `view` from the bot's open turns.
    pub fn fill_load_fields(&self, view: &mut v1::Bot, now: Timestamp) {
        if let Some(activity) = self.activities().by_bot.get(view.id.as_str())
            && let Some(started_at) = activity.get_oldest_turn_start()
        {
            let open_for = now.duration_since(started_at);
            view.load = activity.open_turns.len() as u32;
            view.open_for = open_for.try_into().ok();
            view.stalled = open_for > STALL_THRESHOLD;
        }
    }

    pub(super) fn get_next_turn_expiry(&self) -> Option<Timestamp> {
        let (started_at, _) = self.activities().busy_bots.get_min()?;
        Some(*started_at + TURN_TTL)
    }
}

impl RosterTransaction<'_> {
    /// Removes the open turns that have exceeded [`TURN_TTL`], because a crashed host never
    /// ends its turns.
    pub(super) fn expire_turns(&mut self) {
        let cutoff = self.cx.now() - TURN_TTL;
        let busy_bots = self.activities().busy_bots.clone();
        let expired_entries = busy_bots
            .iter()
            .take_while(|(started_at, _)| *started_at <= cutoff);
        for (_, id) in expired_entries.take(MAX_EXPIRIES_PER_COMMIT) {
            self.update_activity(id, |activity| {
                activity.open_turns.retain(|turn| turn.started_at > cutoff)
            });
        }
    }
}
