//! Computes the leases and releases to send to the tree service. They are derived from the runs'
//! phases, so any replica can send them, any number of times.

use std::{collections::BTreeSet, time::Duration};

use copse_core::{Identity, Timestamp};
use copse_proto::v1::{self, FailureCode};

use crate::{
    engine::{
        Cx, Engine, ResolvedBots,
        state::{
            records::{Failure, Phase},
            turn_events::TurnEventKey,
        },
    },
    graph::Graph,
    ids::RunId,
};

const LEASE_TIMEOUT: Duration = Duration::from_mins(1);
/// The maximum number of runs in a `LeaseBatch`. With [`MAX_BATCH_BYTES`], keeps a tree service
/// request well under gRPC's default limit of 4 MiB.
const MAX_BATCH_RUNS: usize = 512;
/// The size limit of a `LeaseBatch`. It allows at most half of `MAX_REQUEST_ITEMS`, which leaves
/// capacity for the last lease of the batch.
const MAX_BATCH_BYTES: usize = copse_proto::MAX_REQUEST_ITEMS / 2 * copse_proto::MIN_ITEM_BYTES;

/// One batch of lease and release requests for the tree service.
#[derive(Debug, Default, PartialEq)]
pub struct LeaseBatch {
    pub leases: Vec<v1::RunLease>,
    pub releases: Vec<String>,
    /// The tree service's response to `leases`.
    pub withheld: Vec<v1::WithheldConnectors>,
    /// The runs in `leases` and `releases` that are delegated tasks. They have no run bots, so
    /// those entries are confirmed without being sent.
    pub unleased_run_ids: BTreeSet<String>,
    /// The turn events to record.
    pub activity: Vec<(TurnEventKey, v1::Activity)>,
    /// Each `bot_id` in the workflows of `leases`, and each assignee whose turn is due.
    pub base_bot_ids: BTreeSet<String>,
    /// The tree service's response to `base_bot_ids`.
    pub base_bots: ResolvedBots,
}

impl LeaseBatch {
    pub fn is_empty(&self) -> bool {
        self.leases.is_empty() && self.releases.is_empty() && self.activity.is_empty()
    }
}

impl Phase {
    pub(crate) fn new_leasing(graph: &Graph, now: Timestamp) -> Self {
        Self::Leasing {
            version: graph.version(),
            deadline: Some(now + LEASE_TIMEOUT),
        }
    }
}

impl Engine {
    pub fn build_lease_batch(&self) -> LeaseBatch {
        let mut batch = LeaseBatch {
            activity: self.list_pending_activity(),
            ..LeaseBatch::default()
        };
        let mut lease_bytes = 0;
        for id in self.indexes().awaiting_tree.iter().take(MAX_BATCH_RUNS) {
            let run = &self.runs()[id];
            if run.workflow.is_delegation() {
                batch.unleased_run_ids.insert(id.into());
            }
            match run.phase {
                Phase::Leasing { version, .. } if lease_bytes < MAX_BATCH_BYTES => {
                    let graph = self.get_run_graph(id);
                    let limiting_bots = self.list_limiting_bots(run, &graph);
                    let incarnations = limiting_bots.iter().map(|bot| bot.get_incarnation().into());
                    let lease = v1::RunLease {
                        run_id: id.as_str().into(),
                        version,
                        bots: graph.list_leased_bots(),
                        capped_by: limiting_bots.iter().map(Identity::to_string).collect(),
                        capped_by_incarnations: incarnations.collect(),
                    };
                    let references = graph
                        .list_base_bots()
                        .map(|(_, reference)| reference.into());
                    batch.base_bot_ids.extend(references);
                    let lookups = self.list_assignee_lookups(id).into_iter();
                    batch
                        .base_bot_ids
                        .extend(lookups.map(|(_, reference)| reference));
                    lease_bytes += prost::Message::encoded_len(&lease);
                    batch.leases.push(lease);
                }
                Phase::Releasing(_) => batch.releases.push(id.as_str().into()),
                _ => {}
            }
        }
        batch
    }

    /// Applies the leases and releases in `confirmed_batch`. Ignores runs whose phase has since
    /// changed.
    pub fn confirm_lease_batch(&mut self, cx: &mut Cx, confirmed_batch: &LeaseBatch) {
        for (key, _) in &confirmed_batch.activity {
            self.put_turn_event(cx, key, None);
        }
        for lease in &confirmed_batch.leases {
            let id = RunId::from(lease.run_id.as_str());
            if let Some(run) = self.runs().get(&id)
                && matches!(run.phase, Phase::Leasing { version, .. } if version == lease.version)
            {
                let graph = self.get_run_graph(&id);
                if let Err(failure) = self
                    .store_base_prompts(cx, &id, &graph, &confirmed_batch.base_bots)
                    .and_then(|()| self.store_assignees(cx, &id, &graph, confirmed_batch))
                {
                    self.end_run(cx, &id, failure);
                    continue;
                }
                self.set_withheld_connectors(cx, &id, &confirmed_batch.withheld);
                self.set_phase(cx, &id, Phase::Running);
                self.advance_all_nodes(cx, &id);
            }
        }
        for id in &confirmed_batch.releases {
            let id = RunId::from(id.as_str());
            if let Some(run) = self.runs().get(&id).cloned()
                && let Phase::Releasing(final_state) = &run.phase
            {
                self.finalize_run(cx, &id, &run, final_state);
            }
        }
    }

    /// Sets the deadline of a run in `Phase::Leasing` if `is_step_waiting`, and clears it
    /// otherwise: a run that waits for an approval or for a dispatched step does not need the lease
    /// yet.
    pub(crate) fn update_lease_deadline(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        is_step_waiting: bool,
    ) {
        if let Phase::Leasing { version, deadline } = self.runs()[run].phase
            && deadline.is_some() != is_step_waiting
        {
            let deadline = is_step_waiting.then(|| cx.now() + LEASE_TIMEOUT);
            self.set_phase(cx, run, Phase::Leasing { version, deadline });
        }
    }

    pub(crate) fn handle_lease_timeout(&mut self, cx: &mut Cx, run: &RunId) {
        cx.increment_counter(&crate::engine::telemetry::LEASE_TIMEOUTS);
        let text = "the tree service did not confirm the run's bots in time";
        self.end_run(cx, run, Failure::for_run(FailureCode::LeaseFailed, text));
    }
}
