//! Bounds the chains in which each run causes the webhook delivery that starts the next.
//!
//! A delivery that arrives through another system does not name its cause, so the chain's length is
//! an upper bound that is derived from timing: the workflow must have executed a step in between.

use std::time::Duration;

use copse_core::{Error, Result, Timestamp};
use copse_proto::v1::ErrorReason;

use crate::{
    engine::{
        Engine,
        state::records::{NodeState, TimedCount, WaitCause},
    },
    ids::WorkflowId,
};

const DEFAULT_MAX_CHAIN_LENGTH: u32 = 100;
/// How long after a workflow's last activity a delivery may still be a result of it.
const MAX_DELIVERY_LATENCY: Duration = Duration::from_mins(1);

impl Engine {
    /// Returns the chain of workflow `id` after a delivery at `now`, or an error if it is too long.
    /// `sender_length` is the length that the delivery declares.
    pub(super) fn extend_chain(
        &self,
        now: Timestamp,
        id: &WorkflowId,
        sender_length: u32,
    ) -> Result<TimedCount> {
        let chain = self.triggers().webhooks[id].chain;
        let (is_active, last_activity_at) = self.get_activity(id);
        let is_recent = last_activity_at.is_some_and(|time| now < time + MAX_DELIVERY_LATENCY);
        let mut chain = if !is_active && !is_recent {
            TimedCount {
                count: 1,
                since: now,
            }
        } else if last_activity_at >= Some(chain.since) {
            TimedCount {
                count: chain.count.saturating_add(1),
                since: now,
            }
        } else {
            chain
        };
        chain.count = chain.count.max(sender_length.saturating_add(1));
        let webhook = self.workflows()[id].definition.webhook.as_ref();
        let max_length = webhook.and_then(|webhook| webhook.max_chain_length);
        let max_length = max_length.unwrap_or(DEFAULT_MAX_CHAIN_LENGTH);
        if chain.count > max_length {
            let message = format!(
                "{id} may be triggering its own webhook: {max_length} consecutive runs each started \
                 while the previous one was active; filter out the events that its runs cause, or \
                 raise webhook.max_chain_length"
            );
            return Err(Error::new(ErrorReason::LimitReached, message));
        }
        Ok(chain)
    }

    /// Returns whether a run of workflow `id` may be executing a step, and when one last did or
    /// ended.
    fn get_activity(&self, id: &WorkflowId) -> (bool, Option<Timestamp>) {
        let indexes = self.indexes();
        let has_children = indexes.parked.entries(id).any(|(run, ())| {
            indexes.waiting.entries(run).any(|(node, ())| {
                matches!(&self.get_node_run(run, node).state,
                    NodeState::Waiting(wait) if wait.cause == WaitCause::Children)
            })
        });
        // A child run may belong to any workflow.
        let served_at = if has_children {
            self.served_times().values().max()
        } else {
            self.served_times().get(id)
        };
        let ended_at = self.last_runs().get(id).map(|run| run.ended_at);
        let is_active = has_children || indexes.started.count(id) > indexes.parked.count(id);
        (is_active, served_at.copied().max(ended_at))
    }
}
