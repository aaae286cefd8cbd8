//! The context through which a command reads its inputs and records its side effects.

use std::{
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytes::Bytes;
use foldhash::HashMap;
use imbl::OrdMap;
use serde::{Serialize, de::DeserializeOwned};
use smol_str::SmolStr;

use super::{
    EncodedRow, Key,
    changes::{ArchiveRow, BatchTelemetry, Changes, Severity},
    codec::{self, Record},
    corruption::create_corrupt_row_error,
    id_generator::IdGenerator,
    panic_message::get_panic_message,
};
use crate::{
    Actor, Result, Timestamp,
    audit::AuditNotes,
    telemetry::{Metric, Span, SpanId},
};

/// The amount that saving a resident row or deleting a row adds to `estimated_bytes`. The exact
/// size is unknown, because rows are encoded only when the batch ends.
const ESTIMATED_ROW_BYTES: usize = 256;

/// The inputs of one batch, other than the state.
pub struct ContextOptions {
    pub now: Timestamp,
    /// See [`Context::get_contact_since`].
    pub contact_since: Timestamp,
    /// The latest deadline that may fire in this batch.
    pub timer_cutoff: Timestamp,
    pub committed_revision: u64,
    pub id_generator: IdGenerator,
    pub is_debug_enabled: bool,
    pub is_tracing: bool,
    /// Whether the sampler keeps the trace of a span.
    pub is_sampled: fn(SpanId) -> bool,
}

/// Collects the changes of one batch of commands. `E` is the state machine's event type.
///
/// A [`Driver`](super::driver::Driver) owns it, and passes it to each command.
pub struct Context<E> {
    pub(super) options: ContextOptions,
    pub(super) rows: Vec<PendingRow>,
    events: Vec<Bytes>,
    telemetry: BatchTelemetry,
    archive_rows: OrdMap<Key, ArchiveRow>,
    deleted_archive_keys: Vec<Key>,
    /// The archive rows read from the database. A `None` value means that the row does not exist.
    pub(super) fetched_rows: HashMap<Key, Option<Bytes>>,
    /// The archive rows that the current command requested, and that are not fetched yet.
    pub(super) missing_keys: Vec<Key>,
    pub(super) is_discarded: bool,
    is_checkpoint_requested: bool,
    /// The estimated size of the batch's rows and events, including rolled-back changes.
    pub(super) estimated_bytes: usize,
    pub(super) has_contained_panic: bool,
    /// Who made the call of the current command, if the call identifies them.
    actor: Option<Arc<Actor>>,
    audit_notes: AuditNotes,
    event: PhantomData<fn(E)>,
}

/// A resident row that is not encoded yet. `None` is a deletion.
pub(super) type PendingRow = (Key, Option<Arc<dyn Record>>);

/// A point in the batch to which the context can roll back.
pub(super) struct Savepoint {
    row_count: usize,
    event_count: usize,
    log_line_count: usize,
    span_count: usize,
    increment_count: usize,
    archive_rows: OrdMap<Key, ArchiveRow>,
    deleted_key_count: usize,
    has_contained_panic: bool,
}

impl<E: prost::Message> Context<E> {
    pub(super) fn new(options: ContextOptions) -> Self {
        Self {
            options,
            rows: Vec::new(),
            events: Vec::new(),
            telemetry: BatchTelemetry::default(),
            archive_rows: OrdMap::new(),
            deleted_archive_keys: Vec::new(),
            fetched_rows: HashMap::default(),
            missing_keys: Vec::new(),
            is_discarded: false,
            is_checkpoint_requested: false,
            estimated_bytes: 0,
            has_contained_panic: false,
            actor: None,
            audit_notes: AuditNotes::default(),
            event: PhantomData,
        }
    }

    pub fn now(&self) -> Timestamp {
        self.options.now
    }

    /// Attributes the current command to `actor`.
    pub fn set_actor(&mut self, actor: Arc<Actor>) {
        self.actor = Some(actor);
    }

    /// Returns who made the current call. `None` for a timer, and for routine work such as a report.
    pub fn get_actor(&self) -> Option<&Actor> {
        self.actor.as_deref()
    }

    /// Returns the name of [the actor](Self::get_actor), unless there is none or it has no name.
    pub fn get_actor_name(&self) -> Option<SmolStr> {
        Some(self.get_actor()?.format_name()).filter(|name| !name.is_empty())
    }

    /// Returns the additions to the current command's audit event, which are dropped if it has none.
    pub fn get_audit_notes(&mut self) -> &mut AuditNotes {
        &mut self.audit_notes
    }

    pub(super) fn clear_call(&mut self) {
        (self.actor, self.audit_notes) = Default::default();
    }

    /// Whether a timer for `deadline` may fire. False while a command that arrived before
    /// `deadline` is still queued, since that command may be the heartbeat or report that cancels
    /// the timer.
    pub fn is_due(&self, deadline: Timestamp) -> bool {
        deadline <= self.options.timer_cutoff
    }

    /// Returns the start of the period in which this replica has had continuous contact with the
    /// database, and this namespace has had no sustained commit failure.
    pub fn get_contact_since(&self) -> Timestamp {
        self.options.contact_since
    }

    /// Returns a new id of 20 lower-case letters and digits. Later ids sort after earlier ones.
    pub fn generate_id(&mut self) -> SmolStr {
        self.options.id_generator.generate_id(self.options.now)
    }

    /// Returns the revision that includes all changes recorded in this context. Call it after
    /// making the command's changes.
    pub fn get_revision(&self) -> u64 {
        self.options.committed_revision + u64::from(self.has_changes() && !self.is_discarded)
    }

    /// Sends `event` to the watchers, once the batch has committed.
    pub fn emit_event(&mut self, event: E) {
        let encoded_event = event.encode_to_vec();
        self.estimated_bytes += encoded_event.len();
        self.events.push(encoded_event.into());
    }

    /// Logs `line` at info level, once the batch has committed.
    pub fn log_info(&mut self, line: String) {
        self.telemetry.log_lines.push((Severity::Info, line));
    }

    /// Like [`log_info`](Self::log_info), at warning level.
    pub fn log_warning(&mut self, line: String) {
        self.telemetry.log_lines.push((Severity::Warning, line));
    }

    /// Logs the result of `describe` at debug level, once the batch has committed. `describe` is
    /// called only if debug logging is enabled.
    pub fn log_debug(&mut self, describe: impl FnOnce() -> String) {
        if self.options.is_debug_enabled {
            self.telemetry.log_lines.push((Severity::Debug, describe()));
        }
    }

    /// Whether spans are exported. The rows that a command stores must not depend on it.
    pub fn is_tracing(&self) -> bool {
        self.options.is_tracing
    }

    /// Exports the span that `describe` returns, once the batch has committed. The span ends at the
    /// batch's time. `describe` is called only if tracing is enabled.
    pub fn export_span(&mut self, describe: impl FnOnce() -> Span) {
        if self.options.is_tracing {
            self.telemetry.spans.push(describe());
        }
    }

    /// Returns the W3C `traceparent` header that makes a client's spans children of `id`, or an
    /// empty string if tracing is disabled.
    pub fn format_traceparent(&self, id: SpanId) -> String {
        if self.options.is_tracing {
            id.format_traceparent((self.options.is_sampled)(id))
        } else {
            String::new()
        }
    }

    /// Increments `counter`, which must be in [`COUNTERS`](super::StateMachine::COUNTERS), once the
    /// batch has committed.
    pub fn increment_counter(&mut self, counter: &'static Metric) {
        self.add_to_counter(counter, 1);
    }

    /// Like [`increment_counter`](Self::increment_counter), by `amount`.
    pub fn add_to_counter(&mut self, counter: &'static Metric, amount: u64) {
        self.telemetry.counter_increments.push((counter, amount));
    }

    /// Stores `record` at `key` as a resident row, which every replica keeps in memory.
    pub fn save_row<T: Serialize + Send + Sync + 'static>(&mut self, key: Key, record: &Arc<T>) {
        self.estimated_bytes += ESTIMATED_ROW_BYTES;
        self.rows.push((key, Some(record.clone())));
    }

    /// Deletes the resident row at `key`, but not its descendants.
    pub fn delete_row(&mut self, key: Key) {
        self.estimated_bytes += ESTIMATED_ROW_BYTES;
        self.rows.push((key, None));
    }

    /// Stores `record` at `key` as an archive row, which is not kept in memory. After `expires_at`,
    /// the row and its descendants are deleted.
    pub fn save_archive_row(
        &mut self,
        key: Key,
        record: &impl Serialize,
        expires_at: Option<Timestamp>,
    ) {
        let body = Bytes::from(codec::encode_record(record));
        self.estimated_bytes += key.as_str().len() + body.len();
        self.archive_rows
            .insert(key, ArchiveRow { body, expires_at });
    }

    /// Deletes the archive row at `key` and its descendants, in this commit. For an unbounded
    /// number of rows, stop using `key` and [save](Self::save_archive_row) an expired row at it
    /// instead.
    pub fn delete_archive_subtree(&mut self, key: Key) {
        self.estimated_bytes += ESTIMATED_ROW_BYTES;
        let pending_keys = self.archive_rows.range(key.clone()..).map(|(key, _)| key);
        let subtree_keys: Vec<_> = pending_keys
            .take_while(|pending_key| pending_key.is_within(&key))
            .cloned()
            .collect();
        for key in subtree_keys {
            self.archive_rows.remove(&key);
        }
        self.deleted_archive_keys.push(key);
    }

    /// Returns the archive row at `key`.
    ///
    /// Returns `None` for a row that has not been fetched yet. The store then rolls the command
    /// back, fetches all the rows that it requested in one query, and runs it again.
    pub fn get_archived<T: DeserializeOwned>(&mut self, key: &Key) -> Option<T> {
        let body = match self.archive_rows.get(key) {
            Some(row) => &row.body,
            None if self
                .deleted_archive_keys
                .iter()
                .any(|deleted_key| key.is_within(deleted_key)) =>
            {
                return None;
            }
            None => match self.fetched_rows.get(key) {
                Some(body) => body.as_ref()?,
                None => {
                    self.missing_keys.push(key.clone());
                    return None;
                }
            },
        };
        // Unwinding fails the command. Returning `None` would treat the corrupt row as absent.
        let record = EncodedRow(body).decode();
        Some(record.unwrap_or_else(|cause| {
            let error = create_corrupt_row_error(format!("archive row {key}"), cause);
            std::panic::resume_unwind(Box::new(error))
        }))
    }

    /// Runs `operation` as part of a command, and rolls its changes back if it fails.
    pub fn run_atomically<S: Clone, T, X>(
        &mut self,
        state: &mut S,
        operation: impl FnOnce(&mut S, &mut Self) -> Result<T, X>,
    ) -> Result<T, X> {
        let (previous_state, savepoint) = (state.clone(), self.create_savepoint());
        operation(state, self).inspect_err(|_| {
            *state = previous_state;
            self.roll_back_to(savepoint);
        })
    }

    /// Runs one timer. If `operation` panics, its changes are rolled back and the panic's message is
    /// returned. The caller must then resolve that timer, or remove it from its in-memory index:
    /// the batch commits even if no row changes, so the timer stays removed until the next load.
    pub fn contain_panic<S: Clone>(
        &mut self,
        state: &mut S,
        operation: impl FnOnce(&mut S, &mut Self),
    ) -> Result<(), String> {
        let result = self.run_atomically(state, |state, cx| {
            catch_unwind(AssertUnwindSafe(|| operation(state, cx)))
        });
        self.has_contained_panic |= result.is_err();
        result.map_err(|payload| get_panic_message(&*payload).to_owned())
    }

    /// Makes the batch commit with a checkpoint slice, so that the log can be redacted. The request
    /// is not rolled back with its command.
    pub fn request_checkpoint(&mut self) {
        self.is_checkpoint_requested = true;
    }

    /// Makes this command a dry run: its response is returned, and its changes are rolled back.
    pub fn discard_changes(&mut self) {
        self.is_discarded = true;
    }

    /// Returns the result of `operation`, and whether it recorded a change.
    pub(crate) fn detect_changes<T>(
        &mut self,
        operation: impl FnOnce(&mut Self) -> T,
    ) -> (T, bool) {
        let savepoint = self.create_savepoint();
        let result = operation(self);
        let has_changed = self.rows.len() > savepoint.row_count
            || self.events.len() > savepoint.event_count
            || self.deleted_archive_keys.len() > savepoint.deleted_key_count
            || !self.archive_rows.ptr_eq(&savepoint.archive_rows);
        (result, has_changed)
    }

    pub(super) fn has_changes(&self) -> bool {
        !(self.rows.is_empty()
            && self.events.is_empty()
            && self.archive_rows.is_empty()
            && self.deleted_archive_keys.is_empty())
            || self.has_contained_panic
            || self.is_checkpoint_requested
    }

    pub(super) fn create_savepoint(&self) -> Savepoint {
        Savepoint {
            row_count: self.rows.len(),
            event_count: self.events.len(),
            log_line_count: self.telemetry.log_lines.len(),
            span_count: self.telemetry.spans.len(),
            increment_count: self.telemetry.counter_increments.len(),
            archive_rows: self.archive_rows.clone(),
            deleted_key_count: self.deleted_archive_keys.len(),
            has_contained_panic: self.has_contained_panic,
        }
    }

    pub(super) fn roll_back_to(&mut self, savepoint: Savepoint) {
        self.rows.truncate(savepoint.row_count);
        self.events.truncate(savepoint.event_count);
        self.telemetry.log_lines.truncate(savepoint.log_line_count);
        self.telemetry.spans.truncate(savepoint.span_count);
        self.telemetry
            .counter_increments
            .truncate(savepoint.increment_count);
        self.archive_rows = savepoint.archive_rows;
        self.deleted_archive_keys
            .truncate(savepoint.deleted_key_count);
        self.has_contained_panic = savepoint.has_contained_panic;
    }

    /// Returns the batch's net effect: the last version of each row, in key order.
    pub(super) fn into_changes(mut self) -> (Changes, BatchTelemetry) {
        self.rows.reverse();
        self.rows.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.rows.dedup_by(|(a, _), (b, _)| a == b);
        let encode_row =
            |(key, record): PendingRow| (key, record.map(|record| record.encode().into()));
        let changes = Changes {
            rows: self.rows.into_iter().map(encode_row).collect(),
            events: self.events,
            archive_rows: self.archive_rows.into_iter().collect(),
            deleted_archive_keys: self.deleted_archive_keys,
            is_checkpoint_requested: self.is_checkpoint_requested,
        };
        (changes, self.telemetry)
    }
}
