//! The workload: clients that call continuously, and record every response in a `History`.

mod bots;
mod channels;
mod fan_outs;
mod recovery;
mod runs;
mod watches;

use std::{
    cell::{Cell, RefCell, RefMut},
    time::{Duration, Instant},
};

use copse_tests::wait_until;
use futures_util::future::join_all;

pub use self::{
    bots::MAX_CHILDREN,
    channels::MAX_CHANNELS,
    fan_outs::FAN_OUT_WORKFLOW_ID,
    runs::{MAX_CONCURRENT, NODE_IDS},
};
use super::{
    history::{History, WorkKind},
    retrying_client::RetryingClient,
};

/// The number of operations of each kind to wait for in a phase. The first operation to complete
/// may have started before the phase, but the second started within it.
const MIN_OPERATION_COUNT: usize = 2;

pub struct Load {
    tree_client: RetryingClient,
    workflow_client: RetryingClient,
    history: RefCell<History>,
    started_at: Instant,
    is_stopping: Cell<bool>,
}

impl Load {
    pub async fn prepare((tree_client, workflow_client): (RetryingClient, RetryingClient)) -> Self {
        let load = Self {
            tree_client,
            workflow_client,
            history: RefCell::default(),
            started_at: Instant::now(),
            is_stopping: Cell::new(false),
        };
        load.prepare_bots().await;
        load.prepare_workflow().await;
        load.prepare_fan_out().await;
        load
    }

    /// Runs the clients until `request_stop` is called and each has finished its current operation.
    pub async fn run(&self) {
        let watches = self.open_watches().await;
        let workload = async {
            // There are more clients than concurrency slots, so that runs queue.
            let run_clients =
                (0..MAX_CONCURRENT + 2).map(|_| self.repeat_until_stopped(Self::complete_run));
            tokio::join!(
                self.repeat_until_stopped(Self::move_bot_and_check_sends),
                self.repeat_until_stopped(Self::race_for_capacity),
                self.repeat_until_stopped(Self::race_for_channel_budget),
                self.repeat_until_stopped(Self::save_draft),
                self.repeat_until_stopped(Self::complete_fan_out),
                join_all(run_clients),
            );
            let (bots, channels) = (self.read_bots().await, self.read_channels().await);
            let final_state = self.read_runs().await;
            self.borrow_history().final_state = super::history::FinalState {
                bots,
                channels,
                ..final_state
            };
            self.wait_for_watchers().await;
        };
        let hosts = join_all((0..MAX_CONCURRENT).map(|host_index| self.run_host(host_index)));
        tokio::select! {
            () = workload => {}
            _ = hosts => unreachable!("hosts never stop"),
            () = watches => unreachable!("watches never stop"),
        }
    }

    pub fn request_stop(&self) {
        self.is_stopping.set(true);
    }

    /// Waits until each of `kinds` has completed an operation that started after this call.
    pub async fn wait_for_progress(&self, kinds: &[WorkKind]) {
        let get_min_count = |kind| match kind {
            WorkKind::Runs => MAX_CONCURRENT as usize + MIN_OPERATION_COUNT,
            // A fan-out takes several runs' time, and one that spans the fault is the case to test.
            WorkKind::FanOuts => 1,
            _ => MIN_OPERATION_COUNT,
        };
        let get_target = |&kind| {
            (
                kind,
                self.borrow_history().count_completed(kind) + get_min_count(kind),
            )
        };
        for (kind, target_count) in kinds.iter().map(get_target).collect::<Vec<_>>() {
            let has_reached_target = async || {
                (self.borrow_history().count_completed(kind) >= target_count).then_some(())
            };
            wait_until(&format!("more {kind:?}"), has_reached_target)
                .await
                .unwrap();
        }
    }

    /// Waits until a call to each service has been retried.
    pub async fn wait_for_retries(&self) {
        for client in [&self.tree_client, &self.workflow_client] {
            let initial_retry_count = client.retry_count.get();
            let has_retried =
                async || (client.retry_count.get() > initial_retry_count).then_some(());
            wait_until("a failed call", has_retried).await.unwrap();
        }
    }

    pub fn get_elapsed_time(&self) -> Duration {
        self.started_at.elapsed()
    }

    pub fn borrow_history(&self) -> RefMut<'_, History> {
        self.history.borrow_mut()
    }

    pub fn into_history(self) -> History {
        History {
            retry_count: self.tree_client.retry_count.get()
                + self.workflow_client.retry_count.get(),
            ..self.history.into_inner()
        }
    }

    async fn repeat_until_stopped(&self, operation: impl AsyncFn(&Self)) {
        while !self.is_stopping.get() {
            operation(self).await;
        }
    }
}
