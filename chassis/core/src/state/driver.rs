//! Applies commands atomically to a [`Context`], and collects their changes. The store uses this
//! module; state machines do not.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
};

use bytes::Bytes;
use foldhash::HashSet;

use super::{Context, Key, StateMachine, context::PendingRow};
pub use super::{
    changes::{ArchiveRow, BatchTelemetry, Changes, Severity},
    context::ContextOptions,
    corruption::{CORRUPT_STORE_MESSAGE, create_corrupt_row_error, create_corrupt_store_error},
    id_generator::IdGenerator,
    panic_message::get_panic_message,
};
use crate::{Error, Result};

pub enum ApplyOutcome<T> {
    Completed(Result<T>),
    /// The command was rolled back. The caller must fetch the archive rows at these keys, and apply
    /// the command again.
    MissingRows(Vec<Key>),
}

/// Owns the state and the [`Context`] of one batch.
pub struct Driver<C: StateMachine> {
    state: C,
    cx: Context<C::Event>,
}

/// The resident rows that one command saved or deleted.
pub struct ChangedRows<'a>(&'a [PendingRow]);

impl<'a> ChangedRows<'a> {
    /// Returns each changed key once, with the encoding of the row's last version, or `None` if the
    /// row was deleted.
    pub fn encode_rows(self) -> impl Iterator<Item = (&'a Key, Option<Vec<u8>>)> {
        let mut visited_keys = HashSet::default();
        self.0
            .iter()
            .rev()
            .filter(move |(key, _)| visited_keys.insert(key))
            .map(|(key, record)| (key, record.as_deref().map(|record| record.encode())))
    }
}

impl<C: StateMachine> Driver<C> {
    pub fn new(state: C, options: ContextOptions) -> Self {
        let cx = Context::new(options);
        Self { state, cx }
    }

    /// The state after the commands that have succeeded.
    pub fn get_state(&self) -> &C {
        &self.state
    }

    pub fn get_context(&self) -> &Context<C::Event> {
        &self.cx
    }

    /// The id generator for the next batch.
    pub fn get_id_generator(&self) -> &IdGenerator {
        &self.cx.options.id_generator
    }

    /// Returns the estimated size of the batch's rows and events, including rolled-back changes.
    pub fn get_estimated_bytes(&self) -> usize {
        self.cx.estimated_bytes
    }

    /// Whether the batch needs a commit.
    pub fn has_changes(&self) -> bool {
        self.cx.has_changes()
    }

    /// Whether [`Context::contain_panic`] has caught a panic in this batch.
    pub fn has_contained_panic(&self) -> bool {
        self.cx.has_contained_panic
    }

    /// The archive row at `key`: `None` if it is not fetched, `Some(None)` if it does not exist.
    pub fn get_fetched_row(&self, key: &Key) -> Option<Option<&Bytes>> {
        self.cx.fetched_rows.get(key).map(Option::as_ref)
    }

    /// Makes `rows` available to [`Context::get_archived`]. A body of `None` means that the row
    /// does not exist.
    pub fn add_fetched_rows(&mut self, rows: impl IntoIterator<Item = (Key, Option<Bytes>)>) {
        self.cx.fetched_rows.extend(rows);
    }

    /// Runs `command` on a clone of the state, and commits the clone only on success. An error, a
    /// panic, a dry run or an unfetched archive row leaves the state unchanged.
    pub fn apply<T>(
        &mut self,
        command: impl FnOnce(&mut C, &mut Context<C::Event>) -> Result<T>,
    ) -> ApplyOutcome<T> {
        self.apply_and_check(command, |_, _| Ok(()))
    }

    /// Like [`apply`](Self::apply), but `check` may still reject the new state and rows.
    pub fn apply_and_check<T>(
        &mut self,
        command: impl FnOnce(&mut C, &mut Context<C::Event>) -> Result<T>,
        check: impl FnOnce(&C, ChangedRows<'_>) -> Result<()>,
    ) -> ApplyOutcome<T> {
        let cx = &mut self.cx;
        let (mut new_state, savepoint, id_generator) = (
            self.state.clone(),
            cx.create_savepoint(),
            cx.options.id_generator.clone(),
        );
        let first_row_index = cx.rows.len();
        let run_command = || {
            let output = command(&mut new_state, cx)?;
            check(&new_state, ChangedRows(&cx.rows[first_row_index..]))?;
            Ok(output)
        };
        let outcome = catch_unwind(AssertUnwindSafe(run_command)).unwrap_or_else(|payload| {
            Err(match payload.downcast::<Error>() {
                Ok(corruption_error) => *corruption_error,
                Err(payload) => {
                    let message = get_panic_message(&*payload);
                    Error::internal(format!("a {} command panicked: {message}", C::NAME))
                }
            })
        });
        cx.clear_call();
        let is_discarded = mem::take(&mut cx.is_discarded);
        let missing_keys = mem::take(&mut cx.missing_keys);
        if outcome.is_ok() && !is_discarded && missing_keys.is_empty() {
            self.state = new_state;
        } else {
            cx.roll_back_to(savepoint);
        }
        if missing_keys.is_empty() {
            return ApplyOutcome::Completed(outcome);
        }
        // Restore the generator, or a command that looks up a generated id would request a
        // different row on every retry.
        cx.options.id_generator = id_generator;
        ApplyOutcome::MissingRows(missing_keys)
    }

    /// Ends the batch, and encodes its rows.
    pub fn finish_batch(self) -> (C, Changes, BatchTelemetry) {
        let (changes, telemetry) = self.cx.into_changes();
        (self.state, changes, telemetry)
    }
}
