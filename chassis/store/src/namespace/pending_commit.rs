//! Commits a batch, and only then publishes its snapshot and sends its responses. This runs in a
//! separate task, so that the writer can apply the next batch during the disk write.

use copse_core::{Namespace, Result, state::StateMachine};
use tokio::{sync::oneshot, task::yield_now, time::Instant};
use tracing::{Instrument, Span};

use super::{
    cache::CacheUpdate, command::BatchEntry, commit_telemetry::PostCommitTelemetry,
    environment::Environment, snapshot::SnapshotSender,
};
use crate::{
    error,
    panics::{catch_async_panic, catch_panic},
    sql::CommitFuture,
};

/// An encoded batch that is not committed yet.
pub(super) struct PreparedBatch<C> {
    pub cache_update: CacheUpdate<C>,
    pub post_commit_telemetry: PostCommitTelemetry,
}

/// The writer's handle to a commit that is in progress.
pub(super) struct PendingCommit<C> {
    pub cache_update: CacheUpdate<C>,
    pub started_at: Instant,
    outcome_receiver: oneshot::Receiver<Result<()>>,
}

impl<C: StateMachine> PendingCommit<C> {
    pub async fn start(
        environment: &Environment,
        namespace: Namespace,
        commit: CommitFuture,
        batch: PreparedBatch<C>,
        snapshot_sender: SnapshotSender<C>,
        entries: Vec<BatchEntry<C>>,
        span: Span,
    ) -> Self {
        let (database, snapshot) = (
            environment.database.clone(),
            batch.cache_update.snapshot.clone(),
        );
        let (outcome_sender, outcome_receiver) = oneshot::channel();
        let started_at = batch.post_commit_telemetry.started_at;
        environment.shutdown.spawn(async move {
            let commit = database.run_with_timeout(commit).instrument(span);
            let outcome = catch_async_panic("a commit", commit).await;
            let outcome = outcome.unwrap_or_else(|_| Err(error::create_unknown_outcome_error()));
            if outcome.is_ok() {
                let revision = snapshot.get_revision();
                snapshot_sender.send_replace(Some(snapshot));
                // The commit is durable, so a panic here must not fail its commands.
                let _ = catch_panic("a commit's telemetry", || {
                    batch
                        .post_commit_telemetry
                        .publish::<C>(&namespace, revision, entries.len())
                });
            }
            // Notify the writer first, so that a caller's retry is not applied on top of a failed
            // commit.
            let _ = outcome_sender.send(outcome.clone());
            for (command, result) in entries {
                command.send_response(outcome.clone().and(result));
            }
        });
        // Yield, because the spawned commit task may be queued on this worker thread.
        yield_now().await;
        Self {
            cache_update: batch.cache_update,
            started_at,
            outcome_receiver,
        }
    }

    pub fn is_finished(&self) -> bool {
        !self.outcome_receiver.is_empty()
    }

    /// Waits for the commit to finish. After an error, the commit may or may not be durable.
    pub async fn wait_for_outcome(&mut self) -> Result<()> {
        (&mut self.outcome_receiver)
            .await
            .map_err(|_| error::create_unknown_outcome_error())?
    }
}
