//! An in-memory store with a fake clock, which runs a state machine in tests and simulations.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use copse_proto::v1::ErrorReason;
use prost::Message;
use serde::de::DeserializeOwned;

use super::{
    Context, EncodedRow, Key, StateMachine,
    driver::{ApplyOutcome, ArchiveRow, ContextOptions, Driver, IdGenerator},
};
use crate::{
    Result, Timestamp,
    telemetry::{Metric, Span},
};

/// An in-memory store that applies commands like the real store, with one commit per command.
#[derive(Clone)]
pub struct TestStore<C: StateMachine> {
    state: C,
    /// A second replica's state, which is built only from the committed rows.
    follower: C,
    revision: u64,
    now: Timestamp,
    contact_since: Timestamp,
    id_generator: IdGenerator,
    rows: BTreeMap<Key, Bytes>,
    archive: BTreeMap<Key, ArchiveRow>,
    events: Vec<Bytes>,
    log_lines: Vec<String>,
    is_debug_enabled: bool,
    is_tracing: bool,
    allows_contained_panics: bool,
    spans: Vec<Span>,
    counter_values: foldhash::HashMap<Metric, u64>,
}

impl<C: StateMachine> Default for TestStore<C> {
    fn default() -> Self {
        Self {
            state: C::default(),
            follower: C::default(),
            revision: 0,
            now: Timestamp::from_millis(1_800_000_000_000),
            contact_since: Timestamp::EPOCH,
            id_generator: IdGenerator::from_seed(0),
            rows: BTreeMap::new(),
            archive: BTreeMap::new(),
            events: Vec::new(),
            log_lines: Vec::new(),
            is_debug_enabled: false,
            is_tracing: false,
            allows_contained_panics: false,
            spans: Vec::new(),
            counter_values: C::COUNTERS.iter().map(|counter| (*counter, 0)).collect(),
        }
    }
}

impl<C: StateMachine> TestStore<C> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn state(&self) -> &C {
        &self.state
    }

    /// The state of a replica that has caught up after every commit.
    pub fn follower(&self) -> &C {
        &self.follower
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Applies and commits `command`. Panics if `command` panics.
    pub fn write<R>(
        &mut self,
        command: impl Fn(&mut C, &mut Context<C::Event>) -> Result<R>,
    ) -> Result<R> {
        let options = ContextOptions {
            now: self.now,
            contact_since: self.contact_since,
            timer_cutoff: self.now,
            committed_revision: self.revision,
            id_generator: self.id_generator.clone(),
            is_debug_enabled: self.is_debug_enabled,
            is_tracing: self.is_tracing,
            is_sampled: |_| true,
        };
        let mut driver = Driver::new(self.state.clone(), options);
        let outcome = loop {
            match driver.apply(&command) {
                ApplyOutcome::Completed(outcome) => break outcome,
                ApplyOutcome::MissingRows(keys) => {
                    driver.add_fetched_rows(keys.into_iter().map(|key| {
                        let body = self.archive.get(&key).map(|row| row.body.clone());
                        (key, body)
                    }))
                }
            }
        };
        if let Err(error) = &outcome {
            assert_ne!(error.reason, ErrorReason::Internal, "the command failed");
        }
        let is_unexpected = driver.has_contained_panic() && !self.allows_contained_panics;
        assert!(!is_unexpected, "a timer panicked");
        self.id_generator = driver.get_id_generator().clone();
        if driver.has_changes() {
            self.commit(driver);
        }
        outcome
    }

    fn commit(&mut self, driver: Driver<C>) {
        let (state, changes, telemetry) = driver.finish_batch();
        self.state = state;
        self.log_lines
            .extend(telemetry.log_lines.into_iter().map(|(_, line)| line));
        self.spans.extend(telemetry.spans);
        for (counter, amount) in telemetry.counter_increments {
            *self
                .counter_values
                .get_mut(counter)
                .expect("counters are listed in COUNTERS") += amount;
        }
        self.revision += 1;
        for (key, body) in changes.rows {
            self.follower
                .restore_row(&key, body.as_deref().map(EncodedRow))
                .expect("rows decode");
            match body {
                Some(body) => self.rows.insert(key, body),
                None => self.rows.remove(&key),
            };
        }
        self.follower.finish_restore();
        for deleted_key in changes.deleted_archive_keys {
            self.archive.retain(|key, _| !key.is_within(&deleted_key));
        }
        self.archive.extend(changes.archive_rows);
        self.events.extend(changes.events);
    }

    pub fn get_next_deadline(&self) -> Option<Timestamp> {
        self.state.get_next_deadline(self.contact_since)
    }

    /// Advances the clock by `duration`, fires each deadline at its time, and deletes expired
    /// archive rows.
    pub fn advance_clock(&mut self, duration: Duration) {
        let end_time = self.now + duration;
        while let Some(due_at) = self.get_next_deadline().filter(|time| *time <= end_time) {
            self.now = self.now.max(due_at);
            let previous_revision = self.revision;
            let result = self.write(|state, cx| {
                state.fire_deadlines(cx);
                Ok(())
            });
            let has_committed = result.is_ok() && self.revision > previous_revision;
            assert!(
                has_committed,
                "a deadline was due, and firing it changed nothing"
            );
        }
        self.now = end_time;
        let is_expired = |row: &ArchiveRow| row.expires_at.is_some_and(|time| time <= end_time);
        let mut deleted_key: Option<Key> = None;
        self.archive.retain(|key, row| {
            if !deleted_key
                .as_ref()
                .is_some_and(|deleted_key| key.is_within(deleted_key))
            {
                deleted_key = is_expired(row).then(|| key.clone());
            }
            deleted_key.is_none()
        });
    }

    /// Simulates an outage of `duration`, after which the state is reloaded from its rows.
    pub fn simulate_outage(&mut self, duration: Duration) {
        self.now = self.now + duration;
        self.contact_since = self.now;
        self.state = self.load_state();
    }

    /// Returns the state that a new replica would load.
    pub fn load_state(&self) -> C {
        let mut state = C::default();
        for (key, body) in &self.rows {
            state
                .restore_row(key, Some(EncodedRow(body)))
                .expect("rows decode");
        }
        state.finish_restore();
        state
    }

    /// Returns the events emitted since the previous call.
    pub fn take_events(&mut self) -> Vec<C::Event> {
        let decode_event = |event| C::Event::decode(event).expect("events decode");
        self.events.drain(..).map(decode_event).collect()
    }

    /// Returns every line that commands have logged.
    pub fn get_log_lines(&self) -> &[String] {
        &self.log_lines
    }

    /// Includes the lines of [`Context::log_debug`] in the [log](Self::get_log_lines).
    pub fn enable_debug_log(&mut self) {
        self.is_debug_enabled = true;
    }

    /// Prevents a panic within [`Context::contain_panic`] from failing the test.
    pub fn allow_contained_panics(&mut self) {
        self.allows_contained_panics = true;
    }

    /// Enables tracing, so that exported spans are recorded.
    pub fn enable_tracing(&mut self) {
        self.is_tracing = true;
    }

    /// Every span that was exported, in order.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    pub fn get_counter_value(&self, counter: &Metric) -> u64 {
        self.counter_values[counter]
    }

    pub fn get_archived<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let row = self.archive.get(key)?;
        Some(EncodedRow(&row.body).decode().expect("rows decode"))
    }

    /// Returns the archive rows at `prefix` and its descendants, in key order.
    pub fn scan_archive<T: DeserializeOwned>(&self, prefix: &Key) -> Vec<(Key, T)> {
        let keys = self.archive.range(prefix..).map(|(key, _)| key);
        keys.take_while(|key| key.is_within(prefix))
            .filter_map(|key| Some((key.clone(), self.get_archived(key)?)))
            .collect()
    }

    /// The keys of the archive rows.
    pub fn list_archive_keys(&self) -> Vec<&Key> {
        self.archive.keys().collect()
    }

    /// The keys of the resident rows.
    pub fn iter_resident_keys(&self) -> impl Iterator<Item = &Key> {
        self.rows.keys()
    }
}
