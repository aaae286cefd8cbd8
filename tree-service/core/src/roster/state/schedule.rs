//! The stored schedule of the daily tidy.

use std::{sync::Arc, time::Duration};

use copse_core::Timestamp;
use serde::{Deserialize, Serialize};

use super::{RosterTransaction, keys};

pub type Epoch = u64;

pub const DAY: Duration = Duration::from_hours(24);

/// The per-namespace state of the tidy. It is created with the first bot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule {
    #[serde(rename = "day_began")]
    pub period_started_at: Timestamp,
    #[serde(rename = "repaired_prefixes")]
    pub has_repaired_prefixes: bool,
    /// The current epoch, which is stored in each changed bot. See
    /// [`ChangeIndex`](super::ChangeIndex).
    #[serde(rename = "epoch", default)]
    pub epoch: Epoch,
    /// The oldest epoch with changes that no tidy round has processed.
    #[serde(rename = "changed_since", default)]
    pub oldest_unvisited_epoch: Epoch,
}

impl RosterTransaction<'_> {
    pub(crate) fn update_schedule(&mut self, update_fn: impl FnOnce(&mut Schedule)) {
        if let Some(mut schedule) = self.schedule {
            update_fn(&mut schedule);
            self.write_schedule(schedule);
        }
    }

    pub(crate) fn write_schedule(&mut self, schedule: Schedule) {
        if self.roster.schedule.replace(schedule) != Some(schedule) {
            self.cx
                .save_row(keys::build_schedule_key(), &Arc::new(schedule));
        }
    }
}
