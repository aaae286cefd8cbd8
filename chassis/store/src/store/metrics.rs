//! Registers a store's counters and gauges.

use std::future::ready;

use copse_core::{state::StateMachine, telemetry::Metric};
use copse_runtime::telemetry::metrics;

use super::{Store, state_gauges::register_state_gauges};

/// The gauges of this replica, in the order of `read_replica_gauges`.
const REPLICA_GAUGES: [Metric; 3] = [
    Metric::new("copse_namespaces", "Namespaces in memory"),
    Metric::new("copse_waiting_commands", "Commands that wait for a commit"),
    Metric::new(
        "copse_store_serving",
        "1 if the database responds, accepts writes and has a usable format",
    ),
];

pub(super) fn register_metrics<C: StateMachine>(store: &Store<C>) {
    if !metrics::is_enabled() {
        return;
    }
    for counter in C::COUNTERS {
        metrics::get_counter(counter);
    }
    register_state_gauges(store);
    let store = store.clone();
    metrics::register_gauges(
        REPLICA_GAUGES.map(|gauge| gauge.with_label("core", C::NAME)),
        move || ready(Some(read_replica_gauges(&store))),
    );
}

fn read_replica_gauges<C: StateMachine>(store: &Store<C>) -> Vec<u64> {
    let handles = store.get_registry().list_handles();
    let pending_counts = handles.iter().map(|handle| handle.get_pending_count());
    vec![
        handles.len() as u64,
        pending_counts.sum::<usize>() as u64,
        store.get_database().is_serving().into(),
    ]
}
