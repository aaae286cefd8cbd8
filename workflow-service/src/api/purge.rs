//! Removes what deleted workflows leave: their runs, their events in the log, and stored responses.
//! Every step is idempotent, so any replica can repeat an interrupted purge.

use std::{sync::Arc, time::Duration};

use copse_core::{Error, Namespace, Result, state::Key};
use copse_proto::v1::{ErrorReason, Run};
use copse_runtime::Shutdown;
use copse_store::{Call, NamespaceLocks, ScanOrder};
use copse_workflow_core::{
    engine::{DeletedIds, Engine, Purge, state::archive::StoredMessage},
    ids::WorkflowId,
};

use super::Store;

/// The number of runs that one commit deletes.
const RUNS_PER_COMMIT: usize = 32;
const INDEX_ROWS_PER_SCAN: usize = 1000;
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The maximum time for which a call waits for its purge.
const PURGE_TIMEOUT: Duration = Duration::from_mins(10);

/// Runs purges in tasks of their own, so that they delay no lease.
#[derive(Clone)]
pub struct Purger {
    shutdown: Shutdown,
    locks: Arc<NamespaceLocks>,
}

impl Purger {
    pub fn new(shutdown: Shutdown) -> Self {
        let locks = Arc::default();
        Self { shutdown, locks }
    }

    /// Starts the ready purges of `engine`, unless this process is running one in `namespace`.
    pub fn start_purge(&self, store: &Store, namespace: &Namespace, engine: &Engine) {
        if engine.iter_ready_purges().next().is_none() {
            return;
        }
        let Ok(guard) = self.locks.get_mutex(namespace).try_lock_owned() else {
            return;
        };
        let (store, namespace) = (store.clone(), namespace.clone());
        self.shutdown.spawn(async move {
            if let Err(error) = run_purges(&store, &namespace).await {
                tracing::warn!(%namespace, "cannot purge a deleted workflow; retrying: {error}");
                tokio::time::sleep(RETRY_DELAY).await;
            }
            drop(guard);
        });
    }
}

/// Runs all ready purges together, so that the log and the stored responses are read once.
async fn run_purges(store: &Store, namespace: &Namespace) -> Result<()> {
    let purges: Vec<Purge> = store
        .read(namespace)
        .await?
        .iter_ready_purges()
        .cloned()
        .collect();
    if purges.is_empty() {
        return Ok(());
    }
    let mut deleted_ids = DeletedIds::default();
    for purge in &purges {
        collect_ids(store, namespace, purge, &mut deleted_ids).await?;
    }
    store
        .redact_responses(namespace, |response| deleted_ids.is_in_response(response))
        .await?;
    store
        .redact_log(namespace, |event| deleted_ids.redact_event(event))
        .await?;
    let call = Call::new_internal(namespace.clone());
    for purge in &purges {
        delete_runs(store, &call, purge).await?;
    }
    store.erase_deleted_content().await;
    let write_future = store.write(&call, move |engine, cx| {
        purges
            .iter()
            .for_each(|purge| engine.finish_purge(cx, purge));
        Ok(())
    });
    write_future.await
}

async fn collect_ids(
    store: &Store,
    namespace: &Namespace,
    purge: &Purge,
    deleted_ids: &mut DeletedIds,
) -> Result<()> {
    deleted_ids.add_workflow(purge.workflow.as_str());
    let (prefix, mut after_key) = (purge.get_derived_runs_prefix(), None);
    loop {
        let order = ScanOrder::Ascending;
        let mut rows: Vec<(Key, WorkflowId)> = store
            .scan_archive(
                namespace,
                &prefix,
                after_key.as_ref(),
                order,
                INDEX_ROWS_PER_SCAN,
            )
            .await?;
        for (key, _) in rows.iter().filter(|(_, workflow)| workflow.is_delegation()) {
            deleted_ids.add_run(&key.iter_parts().next_back().unwrap_or_default());
        }
        after_key = rows.pop().map(|(key, _)| key);
        if after_key.is_none() {
            return Ok(());
        }
    }
}

async fn delete_runs(store: &Store, call: &Call, purge: &Purge) -> Result<()> {
    let (namespace, order) = (&call.namespace, ScanOrder::Ascending);
    let (prefix, mut after_key) = (purge.get_derived_runs_prefix(), None);
    loop {
        let rows: Vec<(Key, WorkflowId)> = store
            .scan_archive(
                namespace,
                &prefix,
                after_key.as_ref(),
                order,
                RUNS_PER_COMMIT,
            )
            .await?;
        let (keys, purge): (Vec<_>, _) = (
            rows.into_iter().map(|(key, _)| key).collect(),
            purge.clone(),
        );
        after_key = keys.last().cloned();
        if after_key.is_none() {
            break;
        }
        let write_future = store.write(call, move |engine, cx| {
            engine.purge_derived_runs(cx, &purge, &keys);
            Ok(())
        });
        write_future.await?;
    }
    let prefix = purge.get_history_prefix();
    // Starting after `prefix` skips the expired row that release 0.1.0 stores at it.
    let mut after_key = prefix.clone();
    loop {
        let rows: Vec<(Key, StoredMessage<Run>)> = store
            .scan_archive(namespace, &prefix, Some(&after_key), order, RUNS_PER_COMMIT)
            .await?;
        let Some((last_key, _)) = rows.last() else {
            return Ok(());
        };
        after_key = last_key.clone();
        let purge = purge.clone();
        let write_future = store.write(call, move |engine, cx| {
            engine.purge_runs(cx, &purge, &rows);
            Ok(())
        });
        write_future.await?;
    }
}

/// Waits for the purges that are pending in `namespace`. Returns `false` if one cannot start, because
/// the tree service has not confirmed a release within `release_timeout`.
pub async fn wait_for_purges(
    store: &Store,
    namespace: &Namespace,
    release_timeout: Duration,
) -> Result<bool> {
    let purges: Arc<[Purge]> = store
        .read(namespace)
        .await?
        .iter_purges()
        .cloned()
        .collect();
    let pending_purges = purges.clone();
    let are_ready = move |engine: &Engine| {
        pending_purges
            .iter()
            .all(|purge| engine.is_purge_ready(purge))
    };
    if !are_ready(
        &store
            .wait_until(namespace, release_timeout, are_ready.clone())
            .await?
            .state,
    ) {
        return Ok(false);
    }
    let are_finished = move |engine: &Engine| !purges.iter().any(|purge| engine.has_purge(purge));
    if !are_finished(
        &store
            .wait_until(namespace, PURGE_TIMEOUT, are_finished.clone())
            .await?
            .state,
    ) {
        let message = "the workflow is deleted, and its runs are still being removed; retry with \
                       the same idempotency-key to wait for that";
        return Err(Error::new(ErrorReason::ServiceUnavailable, message));
    }
    Ok(true)
}
