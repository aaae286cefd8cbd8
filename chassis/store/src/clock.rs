//! Tracks the database's time, and how long this replica has had continuous contact with it.

use std::{
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant, SystemTime},
};

use copse_core::Timestamp;

/// The longest interval between database responses that counts as continuous contact. The database
/// is queried at least once a second, so a longer gap means an outage or a suspended process.
const MAX_CONTACT_GAP: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Clock(Mutex<ContactState>);

#[derive(Default)]
struct ContactState {
    /// The database's time in its last response, and the monotonic time of that response.
    last_contact: Option<(Timestamp, Instant)>,
    /// The latest time that the database has reported. A query that waited for a lock may report an
    /// earlier time.
    latest_time: Timestamp,
    continuous_since: Option<Timestamp>,
}

impl Clock {
    /// Records a response from the database at its time `now`. Returns the start of the current
    /// period of continuous contact.
    pub fn record_contact(&self, now: Timestamp) -> Timestamp {
        let mut contact = self.lock_state();
        let previous_contact = contact.last_contact.replace((now, Instant::now()));
        let gap = previous_contact.map_or(Duration::ZERO, |(_, received_at)| received_at.elapsed());
        // The monotonic clock stops while the machine is suspended, so the gap in database time is
        // checked too.
        if gap.max(now.duration_since(contact.latest_time)) > MAX_CONTACT_GAP {
            contact.continuous_since = None;
        }
        contact.latest_time = contact.latest_time.max(now);
        *contact.continuous_since.get_or_insert(now)
    }

    pub fn record_contact_loss(&self) {
        self.lock_state().continuous_since = None;
    }

    pub fn has_contact_within(&self, max_age: Duration) -> bool {
        self.lock_state()
            .last_contact
            .is_some_and(|(_, received_at)| received_at.elapsed() < max_age)
    }

    /// Returns an estimate of the database's time, without a query.
    pub fn now(&self) -> Timestamp {
        self.lock_state()
            .last_contact
            .map_or_else(get_system_time, |(database_time, received_at)| {
                database_time + received_at.elapsed()
            })
    }

    pub fn get_contact_since(&self) -> Timestamp {
        let contact_since = self.lock_state().continuous_since;
        contact_since.unwrap_or_else(|| self.now())
    }

    fn lock_state(&self) -> MutexGuard<'_, ContactState> {
        self.0.lock().expect("the lock is not poisoned")
    }
}

pub(crate) fn get_system_time() -> Timestamp {
    Timestamp::EPOCH + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_or_a_long_gap_restarts_the_contact_period() {
        let to_timestamp = |seconds: i64| Timestamp::from_millis(seconds * 1000);
        let clock = Clock::default();
        assert_eq!(clock.record_contact(to_timestamp(10)), to_timestamp(10));
        assert_eq!(clock.record_contact(to_timestamp(14)), to_timestamp(10));
        assert_eq!(
            clock.record_contact(to_timestamp(7)),
            to_timestamp(10),
            "a query that waited for a lock"
        );
        assert_eq!(clock.record_contact(to_timestamp(14)), to_timestamp(10));
        assert_eq!(clock.record_contact(to_timestamp(20)), to_timestamp(20));
        clock.record_contact_loss();
        assert_eq!(clock.record_contact(to_timestamp(21)), to_timestamp(21));
    }
}
