//! Builds the API views of lanes and leases.

use copse_core::Timestamp;
use copse_proto::v1::{self, LeaseState, RunStatus};
use prost::Message;

use crate::{
    engine::{
        Engine,
        state::{archive::RETENTION, records::Phase},
    },
    graph::Graph,
    ids::{HostId, NodeId, RunId, StepId, WorkflowId},
};

const MAX_LISTED_QUEUED_RUNS: usize = 20;
const MAX_RUNNING_BYTES: usize = 1 << 20;

impl Engine {
    pub fn build_lane_view(&self, graph: &Graph, now: Timestamp) -> v1::Lane {
        let ids: Vec<_> = self
            .list_runs_before(&graph.id, RunStatus::Running, None)
            .collect();
        let mut total_bytes = 0;
        let running_runs = ids.iter().rev().map(|id| self.build_run_summary(id));
        let running_runs = running_runs.take_while(|run| {
            total_bytes += run.encoded_len();
            total_bytes <= MAX_RUNNING_BYTES
        });
        let queue = self
            .indexes()
            .queue
            .entries(&graph.id)
            .take(MAX_LISTED_QUEUED_RUNS);
        let last_run = self.last_runs().get(&graph.id);
        let last_run = last_run.filter(|last_run| now < last_run.ended_at + RETENTION);
        let last_run = last_run.map(|last_run| last_run.summary.clone());
        let needs_attention = |last_run: &v1::Run| {
            last_run.status() == RunStatus::Failed
                && !ids.iter().any(|id| self.is_rerun_of(id, last_run))
        };
        v1::Lane {
            workflow_id: graph.definition.id.clone(),
            workflow_name: graph.definition.name.clone(),
            max_concurrent: graph.definition.max_concurrent(),
            running_count: ids.len() as u32,
            queued_count: self.indexes().queued.count(&graph.id) as u32,
            running: running_runs.collect(),
            queued: queue
                .map(|((_, id), ())| self.build_run_summary(id))
                .collect(),
            last_needs_attention: last_run.as_ref().is_some_and(needs_attention),
            last: last_run,
        }
    }

    /// Returns whether run `id` has the same task id as `earlier_run`, or is a retry of it.
    fn is_rerun_of(&self, id: &RunId, earlier_run: &v1::Run) -> bool {
        let run = &self.runs()[id];
        let tasks = run.task.id.as_ref().zip(earlier_run.task.as_ref());
        tasks.is_some_and(|(id, earlier_run)| id.as_str() == earlier_run.id)
            || run
                .retry_of
                .as_ref()
                .is_some_and(|failed_run_id| failed_run_id.as_str() == earlier_run.id)
    }

    /// Returns the leases of the runs that are older than `before`, newest first.
    pub fn list_leases<'a>(
        &'a self,
        workflow: Option<&'a WorkflowId>,
        before: Option<&RunId>,
    ) -> impl Iterator<Item = v1::Lease> + use<'a> {
        // The runs of a deleted workflow are indexed only in `awaiting_tree`.
        let releasing_ids = self.indexes().awaiting_tree.iter();
        let workflow_ids = self.workflows().keys();
        let started_ids =
            workflow_ids.flat_map(|id| self.list_runs_before(id, RunStatus::Running, None));
        let derived_ids = self
            .child_rows()
            .derived_graphs
            .keys()
            .flat_map(|graph_id| self.indexes().derived_runs.iter_ascending(graph_id, ..));
        let mut ids: Vec<_> = started_ids
            .chain(derived_ids)
            .chain(releasing_ids)
            .filter(|&id| before.is_none_or(|before| id < before))
            .filter(|&id| {
                workflow.is_none_or(|requested_id| self.runs()[id].workflow == *requested_id)
            })
            .collect();
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().rev().map(|id| self.build_lease_view(id))
    }

    fn build_lease_view(&self, id: &RunId) -> v1::Lease {
        let run = &self.runs()[id];
        let (state, nodes) = match &run.phase {
            Phase::Releasing(final_state) => {
                (LeaseState::Releasing, final_state.leased_nodes.clone())
            }
            Phase::Leasing { .. } => (LeaseState::Requested, self.list_leased_nodes(id)),
            _ => (LeaseState::Held, self.list_leased_nodes(id)),
        };
        let build_bot = |node: &NodeId| {
            let bot = StepId::new(id, node).bot_id();
            let host_ids = match &run.phase {
                Phase::Releasing(final_state) => final_state
                    .bots_by_host
                    .iter()
                    .filter(|(_, bots)| bots.contains(&bot))
                    .map(|(host, _)| host.to_string())
                    .collect(),
                _ => self
                    .get_node_run(id, node)
                    .hosts
                    .iter()
                    .map(HostId::to_string)
                    .collect(),
            };
            v1::RunBot {
                id: bot,
                node_id: node.to_string(),
                host_ids,
                connectors: self.list_connectors(id, node),
            }
        };
        v1::Lease {
            run_id: id.to_string(),
            workflow_id: run.workflow.to_string(),
            state: state.into(),
            bots: nodes.iter().map(build_bot).collect(),
        }
    }

    pub(super) fn list_leased_nodes(&self, run: &RunId) -> Vec<NodeId> {
        let bots = self.get_run_graph(run).list_leased_bots();
        bots.iter().map(|bot| NodeId::new(&bot.node_id)).collect()
    }
}
