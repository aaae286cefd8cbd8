//! Whether a database accepts writes, according to its write probes.

use std::{
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::Instant;

/// The duration of failed or hung write probes after which the replica is not ready.
pub(super) const MAX_FAILURE_DURATION: Duration = Duration::from_secs(10);

/// For each table prefix, the start time of the first probe since the last successful probe.
#[derive(Default)]
pub(super) struct WriteHealth(Mutex<HashMap<&'static str, Instant>>);

impl WriteHealth {
    pub fn is_writable(&self) -> bool {
        let is_recent = |started_at: &Instant| started_at.elapsed() < MAX_FAILURE_DURATION;
        self.lock().values().all(is_recent)
    }

    /// Records a probe that began at `started_at`. Returns the start time of the first probe since
    /// the last successful probe.
    pub fn record_probe_start(&self, table_prefix: &'static str, started_at: Instant) -> Instant {
        *self.lock().entry(table_prefix).or_insert(started_at)
    }

    pub fn record_probe_success(&self, table_prefix: &str) {
        self.lock().remove(table_prefix);
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<&'static str, Instant>> {
        self.0.lock().expect("the lock is not poisoned")
    }
}
