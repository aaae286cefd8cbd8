//! Calls that wait for a specific state change.
//!
//! Waking a task costs far more than evaluating its predicate. One task per namespace therefore
//! evaluates all predicates on each new snapshot, and wakes only the calls whose predicate matches.

use std::sync::Arc;

use copse_core::{Error, Result, state::StateMachine};
use foldhash::HashMap;
use prost::Message;
use tokio::sync::{mpsc, oneshot};

use super::snapshot::{Snapshot, SnapshotReceiver};
use crate::{log_entry::LogEntry, panics::catch_panic};

/// Evaluates one call's predicate, and returns whether the call is still waiting. If its argument
/// is `None`, it only checks for cancellation.
type Waiter<C> = Box<dyn FnMut(Option<(&Arc<Snapshot<C>>, &mut EventCache<C>)>) -> bool + Send>;

pub(super) struct WaiterSet<C: StateMachine>(mpsc::UnboundedSender<Waiter<C>>);

/// The events of log entries by commit id, decoded once for all waiters.
pub(super) struct EventCache<C: StateMachine>(HashMap<i64, Option<Vec<C::Event>>>);

impl<C: StateMachine> EventCache<C> {
    /// Returns the events of `entry`, or `None` if they cannot be decoded.
    pub fn get_events(&mut self, entry: &LogEntry) -> Option<&[C::Event]> {
        let decode_events = || entry.events.iter().cloned().map(C::Event::decode).collect();
        let decoded_events = self
            .0
            .entry(entry.commit_id)
            .or_insert_with(|| Result::ok(decode_events()));
        decoded_events.as_deref()
    }
}

impl<C: StateMachine> WaiterSet<C> {
    /// Returns the set and the task that serves it. The task ends when the set is dropped.
    pub fn new(
        snapshot_receiver: SnapshotReceiver<C>,
    ) -> (Self, impl Future<Output = ()> + use<C>) {
        let (sender, waiter_receiver) = mpsc::unbounded_channel();
        (
            Self(sender),
            serve_waiters(waiter_receiver, snapshot_receiver),
        )
    }

    /// Calls `find_match` on the latest snapshot and on later snapshots, until it returns `Some`.
    /// `find_match` must be fast. A panic in it fails only this call.
    pub async fn wait_until<T: Send + 'static>(
        &self,
        mut find_match: impl FnMut(&Arc<Snapshot<C>>, &mut EventCache<C>) -> Option<T> + Send + 'static,
    ) -> Result<T> {
        let (response_sender, response) = oneshot::channel();
        let mut response_sender = Some(response_sender);
        let waiter: Waiter<C> = Box::new(move |input| {
            let evaluate_predicate =
                || input.and_then(|(latest_snapshot, events)| find_match(latest_snapshot, events));
            if let Some(match_result) = catch_panic("a waiter", evaluate_predicate).transpose()
                && let Some(response_sender) = response_sender.take()
            {
                let _ = response_sender.send(match_result);
            }
            response_sender
                .as_ref()
                .is_some_and(|response_sender| !response_sender.is_closed())
        });
        self.0.send(waiter).map_err(|_| Error::shutting_down())?;
        response.await.map_err(|_| Error::shutting_down())?
    }
}

async fn serve_waiters<C: StateMachine>(
    mut waiter_receiver: mpsc::UnboundedReceiver<Waiter<C>>,
    mut snapshot_receiver: SnapshotReceiver<C>,
) {
    let (mut active_waiters, mut new_waiters) = (Vec::<Waiter<C>>::new(), Vec::new());
    loop {
        // A new waiter does not mark the snapshot as seen, so existing waiters miss no change.
        tokio::select! {
            changed = snapshot_receiver.changed(), if !active_waiters.is_empty() => match changed {
                Ok(()) => poll_waiters(&snapshot_receiver, &mut active_waiters),
                Err(_) => return,
            },
            count = waiter_receiver.recv_many(&mut new_waiters, usize::MAX) => {
                if count == 0 {
                    return;
                }
                // Remove cancelled waiters before `active_waiters` grows: an idle namespace has no
                // commit that would remove them.
                if active_waiters.len() + count > active_waiters.capacity() {
                    active_waiters.retain_mut(|waiter| waiter(None));
                }
                poll_waiters(&snapshot_receiver, &mut new_waiters);
                active_waiters.append(&mut new_waiters);
            }
        }
    }
}

fn poll_waiters<C: StateMachine>(
    snapshot_receiver: &SnapshotReceiver<C>,
    waiters: &mut Vec<Waiter<C>>,
) {
    let Some(latest_snapshot) = snapshot_receiver.borrow().clone() else {
        return;
    };
    let mut events = EventCache(HashMap::default());
    waiters.retain_mut(|waiter| waiter(Some((&latest_snapshot, &mut events))));
}
