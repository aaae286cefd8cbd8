//! The handle to a loaded namespace, and the reads that it serves.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use copse_core::{Error, Namespace, Result, state::StateMachine};
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{self, error::TrySendError},
    oneshot, watch,
};

use super::{
    environment::Environment,
    head_reader::{HeadReader, HeadWaiter},
    inbox::{WriterMessage, WriterSuspension, request_catch_up},
    snapshot::{Snapshot, SnapshotReceiver},
    waiters::WaiterSet,
    writer::Writer,
};
use crate::{error::create_overloaded_error, log_entry::LogPosition};

const MAX_PENDING_COMMANDS: usize = 10_000;
pub const MAX_PENDING_BYTES: usize = 64 << 20;
/// The limit on the combined number of watches and `wait_until` calls in one namespace.
pub const MAX_WAITERS: usize = 10_000;

/// Reference-counted handle to a loaded namespace. The namespace is not evicted while a caller
/// holds the handle.
pub(crate) struct NamespaceHandle<C: StateMachine> {
    pub(super) environment: Arc<Environment>,
    pub(super) namespace: Namespace,
    inbox: mpsc::Sender<WriterMessage<C>>,
    pub snapshot_receiver: SnapshotReceiver<C>,
    /// Queue of reads that wait for the next head query. `None` if no other process can write.
    head_queries: Option<mpsc::UnboundedSender<HeadWaiter>>,
    pub(super) is_recently_used: AtomicBool,
    pending_byte_permits: Arc<Semaphore>,
    pub(super) waiters: WaiterSet<C>,
    waiter_permits: Arc<Semaphore>,
}

/// A semaphore permit against `MAX_PENDING_BYTES` or `MAX_WAITERS`. Its `handle` prevents the
/// namespace's eviction.
pub(super) struct QuotaPermit<C: StateMachine> {
    pub handle: Arc<NamespaceHandle<C>>,
    _permit: OwnedSemaphorePermit,
}

impl<C: StateMachine> NamespaceHandle<C> {
    pub fn start(environment: &Arc<Environment>, namespace: &Namespace) -> Self {
        let shutdown = &environment.shutdown;
        let (inbox, messages) = mpsc::channel(MAX_PENDING_COMMANDS);
        let (snapshot_sender, snapshot_receiver) = watch::channel(None);
        shutdown.spawn(
            Writer::new(environment.clone(), namespace.clone(), snapshot_sender).run(messages),
        );
        let (waiters, waiter_task) = WaiterSet::new(snapshot_receiver.clone());
        shutdown.spawn(waiter_task);
        let head_queries = environment.database.is_shared().then(|| {
            let (sender, receiver) = mpsc::unbounded_channel();
            let reader = HeadReader {
                environment: environment.clone(),
                namespace: namespace.clone(),
                inbox: inbox.clone(),
                snapshot_receiver: snapshot_receiver.clone(),
            };
            shutdown.spawn(reader.run(receiver));
            sender
        });
        Self {
            environment: environment.clone(),
            namespace: namespace.clone(),
            inbox,
            snapshot_receiver,
            head_queries,
            is_recently_used: AtomicBool::new(true),
            pending_byte_permits: Arc::new(Semaphore::new(MAX_PENDING_BYTES)),
            waiters,
            waiter_permits: Arc::new(Semaphore::new(MAX_WAITERS)),
        }
    }

    pub(super) fn acquire_command_permit(self: &Arc<Self>, bytes: usize) -> Result<QuotaPermit<C>> {
        self.acquire_permit(&self.pending_byte_permits, bytes)
            .ok_or_else(|| {
                create_overloaded_error(
                    &self.namespace,
                    "bytes of pending commands",
                    MAX_PENDING_BYTES,
                )
            })
    }

    pub(super) fn acquire_waiter_permit(self: &Arc<Self>) -> Result<QuotaPermit<C>> {
        self.acquire_permit(&self.waiter_permits, 1).ok_or_else(|| {
            create_overloaded_error(&self.namespace, "watches and waiting reads", MAX_WAITERS)
        })
    }

    fn acquire_permit(
        self: &Arc<Self>,
        semaphore: &Arc<Semaphore>,
        amount: usize,
    ) -> Option<QuotaPermit<C>> {
        let permit_count = u32::try_from(amount).unwrap_or(u32::MAX);
        let permit = semaphore.clone().try_acquire_many_owned(permit_count);
        Some(QuotaPermit {
            _permit: permit.ok()?,
            handle: self.clone(),
        })
    }

    /// Whether the namespace is loaded and has no commit.
    pub(super) fn is_unwritten(&self) -> bool {
        self.snapshot_receiver
            .borrow()
            .as_ref()
            .is_some_and(|latest_snapshot| latest_snapshot.get_revision() == 0)
    }

    pub(super) fn mark_used(&self) {
        // Skipping a redundant store keeps the cache line shared between CPU cores.
        if !self.is_recently_used.load(Ordering::Relaxed) {
            self.is_recently_used.store(true, Ordering::Relaxed);
        }
    }

    pub(super) fn send_message(&self, message: WriterMessage<C>) -> Result<()> {
        self.inbox.try_send(message).map_err(|error| match error {
            TrySendError::Full(_) => {
                create_overloaded_error(&self.namespace, "pending commands", MAX_PENDING_COMMANDS)
            }
            TrySendError::Closed(_) => Error::shutting_down(),
        })
    }

    /// Requests a catch-up from the writer, unless the latest snapshot is at `head`.
    pub fn notify_head(&self, head: LogPosition) {
        if self
            .get_cached_snapshot()
            .is_none_or(|latest_snapshot| latest_snapshot.position != head)
        {
            // A writer whose inbox is full catches up in its next batch.
            let _ = self.send_message(WriterMessage::CatchUp {
                observed_head: Some(head),
                result_sender: None,
            });
        }
    }

    /// Suspends the writer, so that the caller can change the namespace's head. On SQLite the
    /// writer would not detect that.
    pub async fn suspend_writer(&self) -> Result<WriterSuspension> {
        let (suspension_sender, suspension) = oneshot::channel();
        self.send_message(WriterMessage::Suspend(suspension_sender))?;
        suspension.await.map_err(|_| Error::shutting_down())
    }

    pub fn get_pending_count(&self) -> usize {
        self.inbox.max_capacity() - self.inbox.capacity()
    }

    /// Returns the cached snapshot, which may be stale on a shared database.
    pub fn get_cached_snapshot(&self) -> Option<Arc<Snapshot<C>>> {
        self.snapshot_receiver.borrow().clone()
    }

    /// Returns a snapshot that includes every write that any replica acknowledged before this call.
    pub async fn read_linearizable(&self) -> Result<Arc<Snapshot<C>>> {
        if let Some(head_queries) = &self.head_queries {
            let (waiter, response) = oneshot::channel();
            head_queries
                .send(waiter)
                .map_err(|_| Error::shutting_down())?;
            response.await.map_err(|_| Error::shutting_down())??;
        }
        loop {
            match self.get_cached_snapshot() {
                Some(snapshot) => return Ok(snapshot),
                None => Box::pin(request_catch_up(&self.inbox, None)).await?,
            }
        }
    }

    /// Returns the first snapshot for which `is_done` is true, or the latest after `timeout` or once
    /// the server drains.
    pub async fn wait_until(
        self: Arc<Self>,
        timeout: Duration,
        is_done: impl Fn(&C) -> bool + Send + 'static,
    ) -> Result<Arc<Snapshot<C>>> {
        let current_snapshot = self.read_linearizable().await?;
        if is_done(&current_snapshot) {
            return Ok(current_snapshot);
        }
        drop(current_snapshot);
        let _permit = self.acquire_waiter_permit()?;
        let matching_snapshot = self
            .waiters
            .wait_until(move |snapshot, _| is_done(snapshot).then(|| snapshot.clone()));
        let snapshot = tokio::select! {
            biased;
            result = matching_snapshot => Some(result?),
            () = tokio::time::sleep(timeout) => self.get_cached_snapshot(),
            () = self.environment.shutdown.wait_for_drain() => self.get_cached_snapshot(),
            error = self.environment.database.wait_for_format_error() => return Err(error),
        };
        snapshot.ok_or_else(Error::shutting_down)
    }
}
