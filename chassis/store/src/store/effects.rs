//! Runs the work that a committed state requests outside the store.

use std::{sync::Arc, time::Duration};

use copse_core::{Namespace, state::StateMachine};
use tokio::time::{sleep, timeout};

use super::Store;
use crate::namespace::{Snapshot, SnapshotReceiver};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Calls the store's effects handler sequentially while the state's `has_effects` is true.
pub(super) async fn run_effects<C: StateMachine>(
    store: Store<C>,
    namespace: Namespace,
    mut snapshot_receiver: SnapshotReceiver<C>,
) {
    let Some(effects) = &store.shared.effects else {
        return;
    };
    let has_effects = |latest_snapshot: &Option<Arc<Snapshot<C>>>| {
        latest_snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.has_effects())
    };
    let mut retry_delay = MIN_RETRY_DELAY;
    loop {
        let Ok(Some(snapshot)) = snapshot_receiver
            .wait_for(has_effects)
            .await
            .map(|snapshot| snapshot.clone())
        else {
            return;
        };
        if store.get_database().check_format().is_err() {
            return;
        }
        let outcome = effects(store.clone(), namespace.clone(), snapshot).await;
        // Effects that succeed without a commit must not cause a busy loop.
        if let Err(cause) = outcome {
            if retry_delay == MIN_RETRY_DELAY {
                tracing::warn!(%namespace, "{} effects failed; retrying: {cause:#}", C::NAME);
            }
            sleep(retry_delay).await;
        } else if let Ok(change) = timeout(retry_delay, snapshot_receiver.changed()).await {
            if change.is_err() {
                return;
            }
            retry_delay = MIN_RETRY_DELAY;
            continue;
        }
        retry_delay = (retry_delay * 2).min(MAX_RETRY_DELAY);
    }
}
