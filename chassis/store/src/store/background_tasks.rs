//! The periodic tasks of one store: polling for other replicas' commits and due namespaces,
//! deleting expired archive rows, evicting unused namespaces, and probing writes.

use std::time::Duration;

use copse_core::{Namespace, state::StateMachine};
use tokio::time::{Instant, sleep};

use super::Store;
use crate::sql;

/// Bounds the delay until a watch or a parked poll detects another replica's commit.
const SHARED_POLL_INTERVAL: Duration = Duration::from_millis(50);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) fn spawn_background_tasks<C: StateMachine>(store: &Store<C>) {
    store.spawn_supervised("head poll", run_head_poll_loop);
    store.spawn_supervised("eviction", run_eviction_loop);
    store.spawn_supervised("expiry", run_expiry_loop);
    store.spawn_supervised("write probe", probe_writes);
}

async fn run_head_poll_loop<C: StateMachine>(store: Store<C>) {
    let database = store.get_database();
    let (mut next_full_poll_at, mut has_failed) = (Instant::now(), false);
    loop {
        let is_full_poll = next_full_poll_at <= Instant::now();
        if is_full_poll {
            next_full_poll_at = Instant::now() + IDLE_POLL_INTERVAL;
        }
        let watched_namespaces = list_watched_namespaces(&store, is_full_poll);
        if is_full_poll || !watched_namespaces.is_empty() {
            let is_failure = database
                .run_with_timeout(poll_heads(&store, &watched_namespaces))
                .await
                .is_err();
            // A single failure may be a broken connection. Two consecutive failures count as a loss
            // of contact.
            if is_failure && has_failed {
                database.clock.record_contact_loss();
            }
            has_failed = is_failure;
            if is_failure {
                sleep(IDLE_POLL_INTERVAL).await;
            }
        }
        sleep(if database.is_shared() {
            SHARED_POLL_INTERVAL
        } else {
            IDLE_POLL_INTERVAL
        })
        .await;
    }
}

async fn poll_heads<C: StateMachine>(
    store: &Store<C>,
    watched_namespaces: &[Namespace],
) -> anyhow::Result<()> {
    let database = store.get_database();
    let mut connection = database.acquire_reader().await?;
    let now = sql::check_format_and_get_time(&mut connection, C::NAME).await?;
    // Load a namespace up to `IDLE_POLL_INTERVAL` before its deadline, so that the writer's timer
    // fires on time.
    let due_by = now + IDLE_POLL_INTERVAL;
    let heads = sql::query_heads(&mut connection, C::NAME, due_by, watched_namespaces).await?;
    database.clock.record_contact(now);
    for head in heads {
        let handle = if head.is_due {
            store.get_handle(&head.namespace).ok()
        } else {
            // Polling does not count as use, or no namespace would ever be evicted.
            store.get_registry().get(&head.namespace)
        };
        if let Some(handle) = handle {
            handle.notify_head(head.position);
        }
    }
    Ok(())
}

async fn run_eviction_loop<C: StateMachine>(store: Store<C>) {
    loop {
        sleep(MAINTENANCE_INTERVAL).await;
        store.get_registry().evict_unused();
    }
}

/// Deletes expired rows periodically. It is a separate task, so that a long backlog does not delay
/// eviction.
async fn run_expiry_loop<C: StateMachine>(store: Store<C>) {
    loop {
        sleep(MAINTENANCE_INTERVAL).await;
        let database = store.get_database();
        sql::delete_expired_rows(database, C::NAME).await;
        // A failure is logged, and the next iteration retries the deletion.
        let _ =
            sql::chunks::delete_unreferenced_chunks(database, C::NAME, database.clock.now()).await;
        database.truncate_wal_if_due().await;
    }
}

async fn probe_writes<C: StateMachine>(store: Store<C>) {
    let has_failed_write = &store.shared.environment.has_failed_write;
    sql::run_write_probes(store.get_database(), C::NAME, has_failed_write).await;
}

/// Returns the namespaces in which a call is waiting for another replica's commit. With
/// `is_full_poll`, returns all loaded namespaces, since `read_at_least` serves them without a
/// query.
fn list_watched_namespaces<C: StateMachine>(
    store: &Store<C>,
    is_full_poll: bool,
) -> Vec<Namespace> {
    if !store.get_database().is_shared() {
        Vec::new()
    } else if is_full_poll {
        store.get_registry().list_namespaces()
    } else {
        store.get_registry().list_held_namespaces()
    }
}
