//! Timers that are suspended during an outage.
//!
//! While a replica cannot commit, its clients cannot send heartbeats or reports. Each timer
//! therefore has a grace period, and fires only once the replica has been in contact with the
//! database for that long.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};

use crate::{Timestamp, set::set_membership};

/// A persistent set of timers. Cloning takes constant time.
///
/// An outage delays timers by different amounts, so only timers with the same grace period have a
/// fixed order. Finding the next timer takes one lookup per distinct grace period.
#[derive(Clone, Debug, PartialEq)]
pub struct TimerQueue<T: Ord> {
    /// The timers of each grace period, ordered by deadline. Empty sets are removed.
    timers_by_grace_period: OrdMap<Duration, OrdSet<(Timestamp, T)>>,
}

impl<T: Ord> Default for TimerQueue<T> {
    fn default() -> Self {
        Self {
            timers_by_grace_period: OrdMap::new(),
        }
    }
}

impl<T: Ord + Clone> TimerQueue<T> {
    /// Adds `timer` if `is_present`. Otherwise removes the timer with the same `grace_period` and
    /// `deadline`.
    pub fn set_membership(
        &mut self,
        grace_period: Duration,
        deadline: Timestamp,
        timer: T,
        is_present: bool,
    ) {
        let timers = self.timers_by_grace_period.entry(grace_period).or_default();
        set_membership(timers, (deadline, timer), is_present);
        if timers.is_empty() {
            self.timers_by_grace_period.remove(&grace_period);
        }
    }

    /// Returns the next timer and its firing time, `max(deadline, contact_since + grace_period)`.
    pub fn get_next(&self, contact_since: Timestamp) -> Option<(Timestamp, &T)> {
        self.iter_earliest()
            .map(|(grace_period, deadline, timer)| {
                (deadline.max(contact_since + grace_period), timer)
            })
            .min()
    }

    /// Removes a `timer` that [`get_next`](Self::get_next) returned, if it is still the earliest of
    /// its grace period.
    pub fn remove_next(&mut self, timer: &T) {
        let entry = self.iter_earliest().find(|(.., first)| *first == timer);
        if let Some((grace_period, deadline, _)) = entry {
            self.set_membership(grace_period, deadline, timer.clone(), false);
        }
    }

    /// The earliest timer of each grace period.
    fn iter_earliest(&self) -> impl Iterator<Item = (Duration, Timestamp, &T)> {
        self.timers_by_grace_period
            .iter()
            .filter_map(|(grace_period, timers)| {
                let (deadline, timer) = timers.get_min()?;
                Some((*grace_period, *deadline, timer))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_delays_each_timer_by_its_own_grace_period() {
        let to_timestamp = Timestamp::from_millis;
        let mut queue = TimerQueue::default();
        queue.set_membership(Duration::from_millis(50), to_timestamp(100), "long", true);
        queue.set_membership(Duration::from_millis(10), to_timestamp(200), "short", true);
        assert_eq!(
            queue.get_next(to_timestamp(0)),
            Some((to_timestamp(100), &"long"))
        );
        assert_eq!(
            queue.get_next(to_timestamp(70)),
            Some((to_timestamp(120), &"long"))
        );
        assert_eq!(
            queue.get_next(to_timestamp(500)),
            Some((to_timestamp(510), &"short"))
        );

        queue.remove_next(&"short");
        assert_eq!(
            queue.get_next(to_timestamp(500)),
            Some((to_timestamp(550), &"long"))
        );
        queue.set_membership(Duration::from_millis(50), to_timestamp(100), "long", false);
        assert_eq!(queue, TimerQueue::default());
    }
}
