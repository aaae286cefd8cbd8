//! The writer: the only task on this replica that modifies a namespace.

use std::{
    future::ready,
    mem,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use copse_core::{
    Error, Namespace, Result, Timestamp,
    state::{
        StateMachine,
        driver::{ContextOptions, Driver, IdGenerator},
    },
};
use copse_proto::v1::ErrorReason;
use copse_runtime::{run_blocking, telemetry::tracer};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until},
};
use tracing::Instrument;

use super::{
    batch::{Batch, CommandQueue, MAX_BATCH_COMMANDS},
    cache::NamespaceCache,
    command::ParkedCommand,
    commit_telemetry::{CommitSpan, is_debug_enabled},
    environment::Environment,
    inbox::{WriterMessage, WriterSuspension},
    pending_commit::PendingCommit,
    quota::check_namespace_count,
    snapshot::{Snapshot, SnapshotSender},
    timer_suspension::TimerSuspension,
};
use crate::{
    error::create_overloaded_error, log_entry::LogPosition, panics::catch_async_panic,
    sql::StoreTransaction,
};

const MAX_PARKED_COMMANDS: usize = 10_000;
/// The delay before the writer retries after a failure.
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The maximum delay before a reload, after repeated panics.
const MAX_RELOAD_DELAY: Duration = Duration::from_secs(8);
/// The queueing delay that timers ignore. A command that is queued for longer moves `timer_cutoff`
/// back by the excess.
const QUEUE_DELAY_TOLERANCE: Duration = Duration::from_millis(100);

pub(super) struct Writer<C: StateMachine> {
    environment: Arc<Environment>,
    namespace: Namespace,
    snapshot_sender: SnapshotSender<C>,
    cache: Option<NamespaceCache<C>>,
    /// The in-progress commit that follows the cached revision.
    pending_commit: Option<PendingCommit<C>>,
    /// Whether the database may be ahead of the cache.
    is_stale: bool,
    commands: CommandQueue<C>,
    catch_up_waiters: Vec<oneshot::Sender<Result<()>>>,
    suspension_requests: Vec<oneshot::Sender<WriterSuspension>>,
    id_generator: IdGenerator,
    paused_until: Instant,
    timer_suspension: TimerSuspension,
    /// The time until which no computation runs inline. It is copied from each [`StoreTransaction`]
    /// to the next.
    inline_suspended_until: Option<Instant>,
    /// The delay before the reload after the next panic. A commit resets it.
    reload_delay: Duration,
}

impl<C: StateMachine> Writer<C> {
    pub fn new(
        environment: Arc<Environment>,
        namespace: Namespace,
        snapshot_sender: SnapshotSender<C>,
    ) -> Self {
        Self {
            environment,
            namespace,
            snapshot_sender,
            cache: None,
            pending_commit: None,
            is_stale: true,
            commands: CommandQueue::default(),
            catch_up_waiters: Vec::new(),
            suspension_requests: Vec::new(),
            id_generator: IdGenerator::from_seed(crate::random::generate_random_u64()),
            paused_until: Instant::now(),
            timer_suspension: TimerSuspension::new(),
            inline_suspended_until: None,
            reload_delay: RETRY_DELAY,
        }
    }

    /// Runs until the namespace is evicted.
    pub async fn run(mut self, mut inbox: mpsc::Receiver<WriterMessage<C>>) {
        let task_name = format!("the {} writer of namespace {}", C::NAME, self.namespace);
        while let Err(error) = catch_async_panic(&task_name, self.serve_inbox(&mut inbox)).await {
            self.recover_from_panic(&error).await;
        }
    }

    /// Discards the cache, so that it is reloaded. A pending commit sends its own responses, and
    /// the panic rolled back any other transaction, so no remaining command has had an effect.
    async fn recover_from_panic(&mut self, error: &Error) {
        if let Some(mut pending_commit) = self.pending_commit.take() {
            let _ = pending_commit.wait_for_outcome().await;
        }
        self.cache = None;
        self.record_failure(error, Instant::now());
        self.reject_commands(error);
        for result_sender in self.catch_up_waiters.drain(..) {
            let _ = result_sender.send(Err(error.clone()));
        }
        // If a timer's changes caused the panic, the next batch must not repeat them.
        self.timer_suspension.record_panic();
        sleep(self.reload_delay).await;
        self.reload_delay = (self.reload_delay * 2).min(MAX_RELOAD_DELAY);
    }

    /// Processes batches until `inbox` closes. A batch contains the commands that the previous
    /// batch left queued, and the commands that arrived while it ran.
    async fn serve_inbox(&mut self, inbox: &mut mpsc::Receiver<WriterMessage<C>>) {
        let mut messages = Vec::new();
        let mut drain_future = std::pin::pin!(self.environment.shutdown.wait_for_drain());
        let mut is_draining = false;
        let database = self.environment.database.clone();
        let mut format_error = std::pin::pin!(database.wait_for_format_error());
        let mut is_too_new = false;
        loop {
            let (wake_at, has_backlog) = (self.get_wake_time(), self.commands.has_backlog());
            let capacity = MAX_BATCH_COMMANDS.saturating_sub(self.commands.queued_commands.len());
            tokio::select! {
                biased;
                count = inbox.recv_many(&mut messages, capacity), if capacity > 0 => {
                    if count == 0 {
                        return;
                    }
                }
                // `wait_for_commit` has handled any failure, which affects no later command.
                _ = self.wait_for_commit(), if self.pending_commit.is_some() => continue,
                () = &mut drain_future, if !is_draining => is_draining = true,
                // After a format error every catch-up fails, which also fails the parked commands.
                _ = &mut format_error, if !is_too_new => (is_too_new, self.is_stale) = (true, true),
                () = ready(()), if has_backlog || !self.suspension_requests.is_empty() => {}
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
            self.enqueue_messages(&mut messages);
            while let Some(suspension_sender) = self.suspension_requests.pop() {
                Box::pin(self.suspend_until_released(suspension_sender)).await;
            }
            self.process_batch(inbox).await;
        }
    }

    async fn suspend_until_released(&mut self, sender: oneshot::Sender<WriterSuspension>) {
        let _ = self.wait_for_commit().await;
        self.discard_cache();
        let (suspension, release) = oneshot::channel();
        drop(sender.send(suspension));
        let _ = release.await;
        // A transaction of the suspension's holder may still commit after its timeout.
        let database = self.environment.database.clone();
        while !database.is_shared() && database.wait_for_write_lock().await.is_err() {
            sleep(RETRY_DELAY).await;
        }
    }

    fn discard_cache(&mut self) {
        self.is_stale = true;
        if let Some(cache) = self.cache.take() {
            run_blocking(|| drop(cache));
        }
        self.snapshot_sender.send_replace(None);
    }

    fn enqueue_messages(&mut self, messages: &mut Vec<WriterMessage<C>>) {
        let parked_commands = &mut self.commands.parked_commands;
        parked_commands.retain(|parked_command| !parked_command.command.is_cancelled());
        for message in messages.drain(..) {
            match message {
                WriterMessage::Command(command) => self.commands.queued_commands.push_back(command),
                WriterMessage::Parked(parked_command)
                    if self.commands.parked_commands.len() < MAX_PARKED_COMMANDS =>
                {
                    self.commands.parked_commands.push(parked_command);
                }
                WriterMessage::Parked(parked_command) => {
                    parked_command
                        .command
                        .send_response(Err(create_overloaded_error(
                            &self.namespace,
                            "pending polls",
                            MAX_PARKED_COMMANDS,
                        )))
                }
                WriterMessage::CatchUp {
                    observed_head,
                    result_sender,
                } => {
                    self.is_stale |=
                        observed_head.is_some() && observed_head != self.get_position();
                    self.catch_up_waiters.extend(result_sender);
                }
                WriterMessage::Suspend(sender) => self.suspension_requests.push(sender),
            }
        }
        if self.environment.shutdown.is_draining() {
            let now = Instant::now();
            for parked_command in &mut self.commands.parked_commands {
                parked_command.deadline = now;
            }
        }
    }

    async fn process_batch(&mut self, inbox: &mut mpsc::Receiver<WriterMessage<C>>) {
        let started_at = Instant::now();
        let is_finished = self
            .pending_commit
            .as_ref()
            .is_some_and(PendingCommit::is_finished);
        // Only a writer with exclusive database access can build a batch on a pending commit. Above
        // the quota, commands are compared with the cached rows, which must be current.
        if is_finished
            || self.is_stale
            || self.environment.database.is_shared()
            || self.exceeds_quota()
        {
            let _ = self.wait_for_commit().await;
        }
        let mut outcome = self.catch_up().await;
        for result_sender in self.catch_up_waiters.drain(..) {
            let _ = result_sender.send(outcome.clone());
        }
        if outcome.is_ok() && (self.commands.has_backlog() || self.has_due_work()) {
            let database = self.environment.database.clone();
            let mut transaction =
                StoreTransaction::for_writing(database, C::NAME, self.namespace.clone());
            transaction.inline_suspended_until = self.inline_suspended_until;
            let spans = self
                .commands
                .queued_commands
                .iter()
                .map(|command| command.get_span());
            let commit_span = CommitSpan::new::<C>(&self.namespace, spans);
            outcome = self
                .start_commit(&mut transaction, inbox, started_at, &commit_span)
                .instrument(commit_span.span.clone())
                .await;
            self.inline_suspended_until = transaction.inline_suspended_until;
        }
        if let Err(error) = &outcome {
            if error.reason == ErrorReason::NamespaceLocked {
                self.discard_cache();
            }
            self.record_failure(error, started_at);
            return self.reject_commands(error);
        }
        let clock = &self.environment.database.clock;
        self.timer_suspension
            .record_batch(started_at.elapsed(), clock);
        for (command, result) in self.commands.applied_commands.drain(..) {
            command.send_response(result);
        }
    }

    async fn catch_up(&mut self) -> Result<()> {
        if !self.is_stale {
            return Ok(());
        }
        let database = &self.environment.database;
        if !database.is_shared() && self.snapshot_sender.borrow().is_some() {
            // A commit that timed out may still complete, and on SQLite reads do not query the
            // head. Wait for the write lock, which that commit holds until it ends.
            database.wait_for_write_lock().await?;
        }
        let mut transaction =
            StoreTransaction::for_reading(database.clone(), C::NAME, self.namespace.clone());
        match &mut self.cache {
            Some(cache) => {
                let read_head = async { transaction.get_tables().await?.read_head().await };
                let head = database.run_with_timeout(read_head).await?.position;
                cache.catch_up(&mut transaction, head).await?;
            }
            None => self.cache = Some(NamespaceCache::load(&mut transaction).await?),
        }
        self.is_stale = false;
        self.publish_snapshot();
        Ok(())
    }

    /// Builds a batch and starts its commit. If the batch changes nothing, its commands stay in
    /// `self.commands.applied_commands`.
    async fn start_commit(
        &mut self,
        transaction: &mut StoreTransaction,
        inbox: &mut mpsc::Receiver<WriterMessage<C>>,
        started_at: Instant,
        commit_span: &CommitSpan,
    ) -> Result<()> {
        let (batch_started_at, initial_position) = (Instant::now(), self.get_position());
        let (head, now) = transaction.lock_namespace().await?;
        if let Some(head) = head {
            let cache = self.cache.as_mut().expect("caught up before a commit");
            cache.catch_up(transaction, head).await?;
            // Publish now, so that reads waiting for this head do not also wait for the batch.
            self.publish_snapshot();
        }
        // Freeing the previous snapshot is slow, so it is deferred until this commit has started.
        let _previous_snapshot = self.get_cache().snapshot.clone();

        let mut batch = self.create_batch(now, batch_started_at, started_at);
        let has_fired_timers = self.fire_timers(&mut batch, transaction).await?;
        self.fill_batch(&mut batch, transaction, inbox).await?;
        self.id_generator = batch.get_id_generator().clone();

        let Some((statements, prepared_batch)) =
            batch.encode_changes(transaction, self.get_cache()).await?
        else {
            // A deadline that fires without effect must not cause a busy loop.
            if self.commands.applied_commands.is_empty() && self.get_position() == initial_position
            {
                self.paused_until = Instant::now() + RETRY_DELAY / 10;
            }
            return Ok(());
        };
        if has_fired_timers {
            self.timer_suspension.reset_panic_backoff();
        }
        if self.get_cache().is_unused()
            && let Err(error) = check_namespace_count(transaction).await?
        {
            for (_, result) in &mut self.commands.applied_commands {
                *result = Err(error.clone());
            }
            return Ok(());
        }
        let revision = prepared_batch.cache_update.snapshot.get_revision();
        let span =
            commit_span.link_commands(&self.namespace, revision, &self.commands.applied_commands);
        let commit = transaction
            .prepare_commit(statements)
            .instrument(span.clone())
            .await?;
        let pending_commit = PendingCommit::start(
            &self.environment,
            self.namespace.clone(),
            commit,
            prepared_batch,
            self.snapshot_sender.clone(),
            mem::take(&mut self.commands.applied_commands),
            span,
        );
        self.pending_commit = Some(pending_commit.await);
        Ok(())
    }

    fn create_batch(
        &self,
        now: Timestamp,
        batch_started_at: Instant,
        processing_started_at: Instant,
    ) -> Batch<C> {
        let database = &self.environment.database;
        let base_snapshot = self
            .get_latest_snapshot()
            .expect("caught up before a commit");
        let contact_since = self.timer_suspension.get_contact_since(&database.clock);
        // A heartbeat or a report that arrived before its deadline may still be queued or unread.
        let oldest_command = self.commands.queued_commands.front();
        let queued_since = oldest_command.map_or(processing_started_at, |command| {
            command.get_metadata().arrived_at.min(processing_started_at)
        });
        let options = ContextOptions {
            now,
            contact_since,
            timer_cutoff: now - queued_since.elapsed().saturating_sub(QUEUE_DELAY_TOLERANCE),
            committed_revision: base_snapshot.get_revision(),
            id_generator: self.id_generator.clone(),
            is_debug_enabled: is_debug_enabled(),
            is_tracing: tracer::is_enabled(),
            is_sampled: tracer::is_sampled,
        };
        let driver = Driver::new(base_snapshot.state.clone(), options);
        Batch::new(
            driver,
            self.namespace.clone(),
            database.get_namespace_quota(),
            batch_started_at,
        )
    }

    /// Returns whether timers fired. A panic suspends them, and does not fail the batch.
    async fn fire_timers(
        &mut self,
        batch: &mut Batch<C>,
        transaction: &mut StoreTransaction,
    ) -> Result<bool> {
        if self.timer_suspension.get_end_time() > Instant::now() || !batch.has_due_timer() {
            return Ok(false);
        }
        let has_fired = batch.fire_deadlines(transaction).await?.is_ok();
        let namespace = &self.namespace;
        if has_fired {
            tracing::debug!(core = C::NAME, %namespace, "timers fired");
        } else {
            let seconds = self.timer_suspension.record_panic().as_secs();
            tracing::error!(%namespace, "{} timers failed; retrying in {seconds} s", C::NAME);
        }
        Ok(has_fired)
    }

    /// Applies commands until the previous batch has committed or `batch` is full. Their results
    /// depend on the previous batch, so this returns only once the previous batch is durable.
    async fn fill_batch(
        &mut self,
        batch: &mut Batch<C>,
        transaction: &mut StoreTransaction,
        inbox: &mut mpsc::Receiver<WriterMessage<C>>,
    ) -> Result<()> {
        let mut messages = Vec::new();
        loop {
            let rows = &self.cache.as_ref().expect("caught up before a commit").rows;
            batch
                .apply_commands(transaction, &mut self.commands, rows)
                .await?;
            tokio::select! {
                biased;
                result = self.wait_for_commit() => return result,
                1.. = inbox.recv_many(&mut messages, MAX_BATCH_COMMANDS), if !batch.is_full() => {
                    self.enqueue_messages(&mut messages);
                }
            }
        }
    }

    /// Waits for the pending commit, if there is one. It is cancel safe.
    async fn wait_for_commit(&mut self) -> Result<()> {
        let Some(pending_commit) = &mut self.pending_commit else {
            return Ok(());
        };
        let outcome = pending_commit.wait_for_outcome().await;
        let pending_commit = self.pending_commit.take().expect("the commit is pending");
        match &outcome {
            Ok(()) => {
                let cache = self
                    .cache
                    .as_mut()
                    .expect("the cache is loaded before a commit");
                cache.apply_update(pending_commit.cache_update);
                self.timer_suspension.record_commit();
                self.reload_delay = RETRY_DELAY;
            }
            Err(error) => self.record_failure(error, pending_commit.started_at),
        }
        outcome
    }

    /// Records `error` for the operation that began at `started_at`. Its commit may or may not be
    /// durable, so the next batch starts with a catch-up.
    fn record_failure(&mut self, error: &Error, started_at: Instant) {
        tracing::debug!(
            core = C::NAME,
            namespace = %self.namespace,
            reason = error.reason.as_str_name(),
            "batch or catch-up failed"
        );
        self.environment
            .has_failed_write
            .store(true, Ordering::Relaxed);
        self.timer_suspension
            .record_failure(started_at, &self.environment.database.clock);
        self.is_stale = true;
        self.paused_until = Instant::now() + RETRY_DELAY;
        self.commands.has_unchecked_parked = false;
        for parked_command in self.commands.parked_commands.drain(..) {
            parked_command.command.send_response(Err(error.clone()));
        }
    }

    fn reject_commands(&mut self, error: &Error) {
        let applied_commands = self
            .commands
            .applied_commands
            .drain(..)
            .map(|(command, _)| command);
        for command in applied_commands.chain(self.commands.queued_commands.drain(..)) {
            command.send_response(Err(error.clone()));
        }
    }

    fn publish_snapshot(&self) {
        let Some(NamespaceCache { snapshot, .. }) = &self.cache else {
            return;
        };
        let published_position = self
            .snapshot_sender
            .borrow()
            .as_ref()
            .map(|latest_snapshot| latest_snapshot.position);
        if published_position != Some(snapshot.position) {
            self.snapshot_sender.send_replace(Some(snapshot.clone()));
        }
    }

    fn exceeds_quota(&self) -> bool {
        let row_bytes = self
            .cache
            .as_ref()
            .map_or(0, |cache| cache.rows.get_total_bytes());
        let derived_bytes = self
            .get_latest_snapshot()
            .map_or(0, |latest_snapshot| latest_snapshot.get_derived_bytes());
        row_bytes + derived_bytes > self.environment.database.get_namespace_quota()
    }

    fn get_cache(&self) -> &NamespaceCache<C> {
        self.cache.as_ref().expect("caught up before a commit")
    }

    /// Returns the snapshot that the next batch builds on, which includes any pending commit.
    fn get_latest_snapshot(&self) -> Option<&Snapshot<C>> {
        let pending_snapshot = self
            .pending_commit
            .as_ref()
            .map(|pending_commit| &*pending_commit.cache_update.snapshot);
        pending_snapshot.or(self.cache.as_ref().map(|cache| &*cache.snapshot))
    }

    fn get_position(&self) -> Option<LogPosition> {
        self.get_latest_snapshot()
            .map(|latest_snapshot| latest_snapshot.position)
    }

    fn has_due_work(&self) -> bool {
        let Some(latest_snapshot) = self.get_latest_snapshot() else {
            return false;
        };
        let now = self.environment.database.clock.now();
        let is_ready = |parked_command: &ParkedCommand<C>| {
            parked_command.may_be_retry || (parked_command.is_ready)(latest_snapshot, now)
        };
        self.get_wake_time()
            .is_some_and(|wake_at| wake_at <= Instant::now())
            || self.commands.parked_commands.iter().any(is_ready)
    }

    /// Returns the earliest of the next timer, the next parked command's deadline and the next
    /// catch-up retry.
    fn get_wake_time(&self) -> Option<Instant> {
        let clock = &self.environment.database.clock;
        let deadline = self
            .get_latest_snapshot()
            .and_then(|latest_snapshot| {
                latest_snapshot.get_next_deadline(self.timer_suspension.get_contact_since(clock))
            })
            .map(|due_at| match due_at.duration_since(clock.now()) {
                Duration::ZERO => self.paused_until,
                delay => Instant::now() + delay.min(Duration::from_hours(1)),
            })
            .map(|due_at| due_at.max(self.timer_suspension.get_end_time()));
        let has_waiters = !self.catch_up_waiters.is_empty();
        let is_stale = self.is_stale && self.snapshot_sender.borrow().is_some();
        let retry_at = (has_waiters || is_stale).then_some(self.paused_until);
        let parked_deadlines = self
            .commands
            .parked_commands
            .iter()
            .map(|parked_command| parked_command.deadline);
        parked_deadlines.chain(deadline).chain(retry_at).min()
    }
}
