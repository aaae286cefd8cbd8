//! Prepares one group commit: fires the timers, applies commands within a budget, then encodes the
//! changes.

use std::{collections::VecDeque, time::Duration};

use copse_core::{
    Namespace, Result, Timestamp,
    state::{
        Key, StateMachine,
        driver::{ApplyOutcome, Driver, IdGenerator},
    },
};
use tokio::time::Instant;

use super::{
    cache::NamespaceCache,
    command::{BatchEntry, Command, ParkedCommand},
    commit_telemetry::PostCommitTelemetry,
    pending_commit::PreparedBatch,
    quota::check_quota,
    resident_rows::ResidentRows,
};
use crate::{
    error,
    sql::{CommitStatements, StoreTransaction, chunks::ChunkedValues},
};

/// The delay after a commit before other replicas may run its effects.
const EFFECTS_TAKEOVER_DELAY: Duration = Duration::from_secs(2);

pub(super) const MAX_BATCH_COMMANDS: usize = 1024;
pub const MAX_BATCH_DURATION: Duration = Duration::from_millis(50);
pub const MAX_BATCH_BYTES: usize = 4 << 20;
/// The maximum time for which a batch applies short commands inline on the async worker thread.
const MAX_INLINE_DURATION: Duration = Duration::from_millis(5);
/// The maximum estimated size of a batch that is encoded inline on the async worker thread.
const MAX_INLINE_BYTES: usize = 1 << 20;

/// Returns when any replica must next load a namespace that commits `state` at `now`.
pub(super) fn get_due_time<C: StateMachine>(state: &C, now: Timestamp) -> Option<Timestamp> {
    let takeover_at = state.has_effects().then(|| now + EFFECTS_TAKEOVER_DELAY);
    let deadline = state.get_next_deadline(Timestamp::EPOCH);
    deadline.into_iter().chain(takeover_at).min()
}

/// The commands that a writer has received, and that have no response and are in no commit yet.
#[derive(Default)]
pub(super) struct CommandQueue<C: StateMachine> {
    /// The commands that are not applied yet, oldest first.
    pub queued_commands: VecDeque<Box<dyn Command<C>>>,
    pub parked_commands: Vec<ParkedCommand<C>>,
    /// The commands that the current batch has applied.
    pub applied_commands: Vec<BatchEntry<C>>,
    /// Whether the last batch exhausted its budget before it had checked every parked command.
    pub has_unchecked_parked: bool,
}

impl<C: StateMachine> CommandQueue<C> {
    pub fn has_backlog(&self) -> bool {
        !self.queued_commands.is_empty() || self.has_unchecked_parked
    }
}

/// The resources that queued or parked commands have consumed in a batch. The first command always
/// runs.
#[derive(Default)]
struct Budget {
    command_count: usize,
    duration: Duration,
    bytes: usize,
}

impl Budget {
    fn is_exhausted(&self) -> bool {
        self.command_count >= MAX_BATCH_COMMANDS
            || self.duration >= MAX_BATCH_DURATION
            || self.bytes >= MAX_BATCH_BYTES
    }
}

/// The reason that a batch stopped applying commands before its budget was exhausted.
enum Interruption {
    MissingRows(Vec<Key>),
    /// The next command must not run on the runtime's worker thread.
    BlockingWork,
}

/// The uncommitted state that a batch's commands modify.
struct UncommittedState<C: StateMachine> {
    driver: Driver<C>,
    namespace: Namespace,
    quota_bytes: usize,
    /// The time at which inline execution on the async worker thread must stop, or `None` if the
    /// computation is not inline.
    inline_deadline: Option<Instant>,
}

pub(super) struct Batch<C: StateMachine> {
    uncommitted_state: UncommittedState<C>,
    started_at: Instant,
    /// The budget of queued commands. Timers, queued commands and parked commands have separate
    /// budgets, which prevents starvation.
    queued_budget: Budget,
    parked_budget: Budget,
    has_blocking_work: bool,
}

impl<C: StateMachine> Batch<C> {
    pub fn new(
        driver: Driver<C>,
        namespace: Namespace,
        quota_bytes: usize,
        started_at: Instant,
    ) -> Self {
        Self {
            uncommitted_state: UncommittedState {
                driver,
                namespace,
                quota_bytes,
                inline_deadline: None,
            },
            started_at,
            queued_budget: Budget::default(),
            parked_budget: Budget::default(),
            has_blocking_work: false,
        }
    }

    pub fn get_id_generator(&self) -> &IdGenerator {
        self.uncommitted_state.driver.get_id_generator()
    }

    pub fn is_full(&self) -> bool {
        self.queued_budget.is_exhausted()
    }

    pub fn has_due_timer(&self) -> bool {
        let driver = &self.uncommitted_state.driver;
        let cx = driver.get_context();
        let deadline = driver.get_state().get_next_deadline(cx.get_contact_since());
        deadline.is_some_and(|deadline| cx.is_due(deadline))
    }

    /// Fires the due timers. The inner error is a panic in the state machine, which is logged and
    /// rolled back.
    pub async fn fire_deadlines(
        &mut self,
        transaction: &mut StoreTransaction,
    ) -> Result<Result<()>> {
        self.has_blocking_work = true;
        loop {
            let fire_timers = || {
                self.uncommitted_state.driver.apply(|state, cx| {
                    state.fire_deadlines(cx);
                    Ok(())
                })
            };
            match transaction.run_computation(false, fire_timers).await? {
                ApplyOutcome::Completed(result) => return Ok(result),
                ApplyOutcome::MissingRows(keys) => self.fetch_rows(transaction, keys).await?,
            }
        }
    }

    /// Reads the archive rows at `keys` that this batch has not read yet.
    async fn fetch_rows(
        &mut self,
        transaction: &mut StoreTransaction,
        mut keys: Vec<Key>,
    ) -> Result<()> {
        let driver = &mut self.uncommitted_state.driver;
        keys.retain(|key| driver.get_fetched_row(key).is_none());
        if keys.is_empty() {
            return Ok(());
        }
        let fetched_rows = transaction.fetch_archive_rows(&keys).await?;
        driver.add_fetched_rows(keys.into_iter().map(|key| (key, None)));
        driver.add_fetched_rows(
            fetched_rows
                .into_iter()
                .map(|(key, body)| (key, Some(body))),
        );
        Ok(())
    }

    /// Applies queued commands, then the parked commands that are ready, and moves them to
    /// `commands.applied_commands` until the budgets are exhausted. `rows` has the row sizes as of
    /// the last durable commit.
    pub async fn apply_commands(
        &mut self,
        transaction: &mut StoreTransaction,
        commands: &mut CommandQueue<C>,
        rows: &ResidentRows,
    ) -> Result<()> {
        let newly_parked_commands = commands
            .parked_commands
            .iter()
            .filter(|parked_command| parked_command.may_be_retry);
        let unapplied_commands = commands
            .queued_commands
            .iter()
            .chain(newly_parked_commands.map(|parked_command| &parked_command.command));
        let prefetch_keys = unapplied_commands
            .flat_map(|command| command.get_prefetch_keys())
            .cloned()
            .collect();
        self.fetch_rows(transaction, prefetch_keys).await?;

        let (mut is_short, mut parked_index) = (true, 0);
        loop {
            self.uncommitted_state.inline_deadline =
                is_short.then(|| Instant::now() + MAX_INLINE_DURATION);
            let work = || {
                self.apply_queued(commands, rows)?;
                self.apply_parked(commands, rows, &mut parked_index)
            };
            match transaction.run_computation(is_short, work).await? {
                Ok(()) => return Ok(()),
                Err(Interruption::MissingRows(keys)) => {
                    self.fetch_rows(transaction, keys).await?;
                }
                Err(Interruption::BlockingWork) => {
                    (is_short, self.has_blocking_work) = (false, true)
                }
            }
        }
    }

    fn apply_queued(
        &mut self,
        commands: &mut CommandQueue<C>,
        rows: &ResidentRows,
    ) -> Result<(), Interruption> {
        while !self.queued_budget.is_exhausted()
            && let Some(command) = commands.queued_commands.front_mut()
        {
            let result = self.uncommitted_state.apply_command(
                &mut **command,
                rows,
                &mut self.queued_budget,
            )?;
            commands
                .applied_commands
                .extend(commands.queued_commands.pop_front().zip(result));
        }
        Ok(())
    }

    /// Applies the parked commands that are ready, oldest first, starting at `index`.
    fn apply_parked(
        &mut self,
        commands: &mut CommandQueue<C>,
        rows: &ResidentRows,
        index: &mut usize,
    ) -> Result<(), Interruption> {
        let now = Instant::now();
        while !self.parked_budget.is_exhausted()
            && let Some(parked_command) = commands.parked_commands.get_mut(*index)
        {
            let driver = &self.uncommitted_state.driver;
            let (state, cx) = (driver.get_state(), driver.get_context());
            let has_response = |key| driver.get_fetched_row(key).flatten().is_some();
            let is_retry = parked_command.may_be_retry
                && parked_command
                    .command
                    .get_idempotency_row_key()
                    .is_some_and(has_response);
            if is_retry
                || parked_command.deadline <= now
                || (parked_command.is_ready)(state, cx.now())
            {
                let command = &mut *parked_command.command;
                let result =
                    self.uncommitted_state
                        .apply_command(command, rows, &mut self.parked_budget)?;
                let command = commands.parked_commands.remove(*index).command;
                commands
                    .applied_commands
                    .extend(result.map(|result| (command, result)));
            } else {
                parked_command.may_be_retry = false;
                *index += 1;
            }
        }
        commands.has_unchecked_parked = *index < commands.parked_commands.len();
        Ok(())
    }

    /// Encodes the changes since `cache`'s last commit, or returns `None` if there are none. It
    /// makes no query, so on SQLite the write connection stays available.
    pub async fn encode_changes(
        self,
        transaction: &mut StoreTransaction,
        cache: &NamespaceCache<C>,
    ) -> Result<Option<(CommitStatements, PreparedBatch<C>)>> {
        let driver = self.uncommitted_state.driver;
        if !driver.has_changes() {
            return Ok(None);
        }
        let bytes = self.queued_budget.bytes + self.parked_budget.bytes;
        let is_short = !self.has_blocking_work && bytes <= MAX_INLINE_BYTES;
        let namespace = transaction.namespace.clone();
        let chunked_values = ChunkedValues::new(&transaction.database);
        let encode_batch = || {
            let now = driver.get_context().now();
            let (state, changes, telemetry) = driver.finish_batch();
            let due_at = get_due_time(&state, now);
            let post_commit_telemetry = PostCommitTelemetry {
                started_at: self.started_at,
                now,
                row_count: changes.rows.len() + changes.archive_rows.len(),
                event_count: changes.events.len(),
                telemetry,
            };
            let (statements, cache_update) =
                cache.prepare_commit(&namespace, state, changes, due_at, chunked_values)?;
            Ok(Some((
                statements,
                PreparedBatch {
                    cache_update,
                    post_commit_telemetry,
                },
            )))
        };
        let result = transaction.run_computation(is_short, encode_batch).await?;
        result.map_err(error::report_error)
    }
}

impl<C: StateMachine> UncommittedState<C> {
    /// Applies `command` and charges it to `budget`. Returns `None` if its caller has cancelled it.
    fn apply_command(
        &mut self,
        command: &mut dyn Command<C>,
        rows: &ResidentRows,
        budget: &mut Budget,
    ) -> Result<Option<Result<()>>, Interruption> {
        if command.is_cancelled() {
            return Ok(None);
        }
        let (metadata, started_at) = (command.get_metadata(), Instant::now());
        if let Some(deadline) = self.inline_deadline
            && (!metadata.is_short || started_at > deadline)
        {
            return Err(Interruption::BlockingWork);
        }
        let bytes_before = self.driver.get_estimated_bytes();
        let derived_bytes_before = self.driver.get_state().get_derived_bytes();
        let apply_outcome = self.driver.apply_and_check(
            |state, cx| command.apply(state, cx),
            |state, changed_rows| {
                if metadata.is_quota_exempt {
                    return Ok(());
                }
                let derived_bytes = (derived_bytes_before, state.get_derived_bytes());
                check_quota::<C>(rows, self.quota_bytes, changed_rows, derived_bytes)
            },
        );
        match apply_outcome {
            ApplyOutcome::MissingRows(keys) => Err(Interruption::MissingRows(keys)),
            ApplyOutcome::Completed(result) => {
                budget.command_count += 1;
                let duration = started_at.elapsed();
                budget.duration += duration;
                budget.bytes +=
                    metadata.request_bytes + self.driver.get_estimated_bytes() - bytes_before;
                tracing::debug!(
                    core = C::NAME,
                    namespace = %self.namespace,
                    queue_time = ?(started_at - metadata.arrived_at),
                    ?duration,
                    reason = result.as_ref().err().map(|error| error.reason.as_str_name()),
                    "command {}",
                    if result.is_ok() { "applied" } else { "rejected" }
                );
                Ok(Some(result))
            }
        }
    }
}
