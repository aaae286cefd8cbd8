//! The trait that a pure state machine implements for the store.

use super::{Context, EncodedRow, Key, RowClass};
use crate::{Timestamp, telemetry::Metric};

/// A metric, and the function that reads its value from one namespace's state.
pub type Gauge<C> = (Metric, fn(&C) -> usize);

/// A metric of an age in seconds, and the function that reads the start time from one namespace's
/// state.
pub type AgeGauge<C> = (Metric, fn(&C) -> Option<Timestamp>);

/// One namespace's resident state.
///
/// The store clones it before every command and keeps the clone only on success, so cloning must
/// take constant time: build it from persistent maps of `Arc` records. The whole state must be
/// derivable from the saved rows, because other replicas receive only rows.
pub trait StateMachine: Clone + Default + Send + Sync + 'static {
    /// The prefix of this state machine's tables.
    const NAME: &'static str;

    /// Every counter that commands [increment](Context::increment_counter), so that each series
    /// starts at zero.
    const COUNTERS: &'static [Metric] = &[];

    /// The gauges, which are summed over all stored namespaces. A scrape reads them from each
    /// namespace that has changed, so they may take linear time.
    const GAUGES: &'static [Gauge<Self>] = &[];

    /// Like [`GAUGES`](Self::GAUGES), but each is the maximum over the namespaces, or else zero.
    const AGE_GAUGES: &'static [AgeGauge<Self>] = &[];

    /// The event that watchers receive.
    type Event: prost::Message + Default + 'static;

    /// Loads the resident row at `key` into memory, or removes it if `encoded_row` is `None`, and
    /// updates the indexes.
    ///
    /// Rows arrive in key order, each in its final version for that load or commit. The `key` of a
    /// removal may not exist.
    fn restore_row(&mut self, key: &Key, encoded_row: Option<EncodedRow<'_>>)
    -> anyhow::Result<()>;

    /// Called after all the rows of a load, or of another replica's commit, are restored. Compute
    /// any state that depends on several rows here.
    fn finish_restore(&mut self) {}

    /// Returns when [`fire_deadlines`](Self::fire_deadlines) is next due, on a replica that has had
    /// continuous contact with the database since `contact_since`. Called after every batch.
    fn get_next_deadline(&self, _contact_since: Timestamp) -> Option<Timestamp> {
        None
    }

    /// Processes the deadlines that have passed, before the batch's commands. It should do a
    /// bounded amount of work: if a deadline is still due, the next batch starts immediately. A
    /// panic rolls back the whole call and suspends the namespace's timers, with exponential
    /// backoff; [`Context::contain_panic`] limits the rollback to one timer.
    fn fire_deadlines(&mut self, _cx: &mut Context<Self::Event>) {}

    /// Returns the class of the rows whose keys have the first part `kind`.
    fn classify_rows(_kind: &str) -> RowClass {
        RowClass::Content
    }

    /// Adapts the state of a backup, of any age, to the present. It runs in the commit that ends a
    /// restore, before any timer or command.
    fn resume_from_backup(&mut self, _cx: &mut Context<Self::Event>) {}

    /// An estimate of the memory that is derived from rows and far exceeds their encoded size. It
    /// counts toward the namespace's quota. Called for every command, so it must take constant time.
    fn get_derived_bytes(&self) -> usize {
        0
    }

    /// The number of days for which a new [audit event](crate::audit) is kept.
    fn get_audit_retention_days(&self) -> u32 {
        crate::audit::DEFAULT_RETENTION_DAYS
    }

    /// Whether the state requires work outside the store. Called after every batch.
    fn has_effects(&self) -> bool {
        false
    }
}
