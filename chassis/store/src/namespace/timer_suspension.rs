//! Suspends one namespace's timers after a failed commit or a panic. [`Clock`] does the same for a
//! replica that lost contact with the database.

use std::time::Duration;

use copse_core::Timestamp;
use tokio::time::Instant;

use crate::clock::Clock;

/// The time that callers have to retry a write after a failure or a stall, before timers fire.
const RETRY_WINDOW: Duration = Duration::from_secs(5);
/// The duration of commit failures that counts as an outage, which restarts every grace period. It
/// exceeds one lock timeout and one pool timeout.
pub const MIN_OUTAGE_DURATION: Duration = Duration::from_secs(15);
const MIN_PANIC_BACKOFF: Duration = Duration::from_secs(1);
const MAX_PANIC_BACKOFF: Duration = Duration::from_mins(10);

pub(super) struct TimerSuspension {
    /// The start of the first failed batch since the last commit.
    failing_since: Option<Instant>,
    outage_ended_at: Timestamp,
    suspended_until: Instant,
    panic_backoff: Duration,
}

impl TimerSuspension {
    pub fn new() -> Self {
        Self {
            failing_since: None,
            outage_ended_at: Timestamp::EPOCH,
            suspended_until: Instant::now(),
            panic_backoff: MIN_PANIC_BACKOFF,
        }
    }

    pub fn get_end_time(&self) -> Instant {
        self.suspended_until
    }

    /// Returns the start of the period in which the replica has had database contact and this
    /// namespace has had no outage.
    pub fn get_contact_since(&self, clock: &Clock) -> Timestamp {
        clock.get_contact_since().max(self.outage_ended_at)
    }

    pub fn record_commit(&mut self) {
        self.failing_since = None;
    }

    pub fn record_failure(&mut self, started_at: Instant, clock: &Clock) {
        let failing_since = *self.failing_since.get_or_insert(started_at);
        self.suspend_after_stall(failing_since.elapsed(), clock);
    }

    /// Records a successful batch. A `duration` of at least `RETRY_WINDOW` suspends the timers,
    /// because callers may have timed out during the batch.
    pub fn record_batch(&mut self, duration: Duration, clock: &Clock) {
        if duration >= RETRY_WINDOW {
            self.suspend_after_stall(duration, clock);
        }
    }

    /// Suspends the timers for `panic_backoff`, and doubles it up to `MAX_PANIC_BACKOFF`. Returns
    /// the duration of this suspension.
    pub fn record_panic(&mut self) -> Duration {
        let backoff = self.panic_backoff;
        self.panic_backoff = (backoff * 2).min(MAX_PANIC_BACKOFF);
        self.suspend_for(backoff);
        backoff
    }

    pub fn reset_panic_backoff(&mut self) {
        self.panic_backoff = MIN_PANIC_BACKOFF;
    }

    fn suspend_after_stall(&mut self, duration: Duration, clock: &Clock) {
        self.suspend_for(RETRY_WINDOW);
        if duration >= MIN_OUTAGE_DURATION {
            self.outage_ended_at = clock.now();
        }
    }

    fn suspend_for(&mut self, duration: Duration) {
        self.suspended_until = self.suspended_until.max(Instant::now() + duration);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sustained_failure_restarts_the_grace_periods() {
        let (clock, mut suspension) = (Clock::default(), TimerSuspension::new());
        let connected_at = clock.record_contact(Timestamp::from_millis(1000));
        clock.record_contact(Timestamp::from_millis(2000));
        let lock_timeout = Duration::from_secs(8);
        for _ in 0..3 {
            let failed_at = Instant::now();
            suspension.record_failure(failed_at - lock_timeout, &clock);
            assert!(suspension.get_end_time() >= failed_at + RETRY_WINDOW);
            assert_eq!(suspension.get_contact_since(&clock), connected_at);
            suspension.record_commit();
        }
        suspension.record_failure(Instant::now() - MIN_OUTAGE_DURATION, &clock);
        assert!(suspension.get_contact_since(&clock) > connected_at);
        assert_eq!(clock.get_contact_since(), connected_at);
    }

    #[test]
    fn panic_backoff_doubles_up_to_a_limit() {
        let mut suspension = TimerSuspension::new();
        let seconds: Vec<_> = (0..12)
            .map(|_| suspension.record_panic().as_secs())
            .collect();
        assert_eq!(seconds, [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]);
    }
}
