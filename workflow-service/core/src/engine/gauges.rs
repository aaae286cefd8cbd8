//! The gauges of one namespace's runs, steps and hosts.

use copse_core::{
    Timestamp,
    state::{AgeGauge, Gauge},
    telemetry::Metric,
};

use super::{
    Engine,
    state::records::{NodeState, WaitCause},
};
use crate::ids::StepId;

const RUNS: Metric = Metric::new("copse_runs", "Unfinished runs");
const READY_STEPS: Metric = Metric::new("copse_ready_steps", "Steps that wait for a host");
const STEPS_WITHOUT_HOST: Metric = Metric::new(
    "copse_steps_without_host",
    "Ready steps that no live host can take",
);
const DEFERRED_STEPS: Metric = Metric::new(
    "copse_deferred_steps",
    "Steps that wait for the delay of a retry_later report",
);
const WAITING_APPROVALS: Metric = Metric::new(
    "copse_waiting_approvals",
    "Approvals that wait for an answer",
);
const OLDEST_APPROVAL_AGE: Metric = Metric::new(
    "copse_oldest_approval_age_seconds",
    "Time for which the oldest unanswered approval has waited",
);
const LIVE_HOSTS: Metric = Metric::new("copse_live_hosts", "Hosts that are live");
const UNCONFIRMED_LEASES: Metric = Metric::new(
    "copse_unconfirmed_leases",
    "Leases and releases that the tree has yet to confirm",
);

pub const GAUGES: &[Gauge<Engine>] = &[
    (
        RUNS.with_label("status", "queued"),
        Engine::count_queued_runs,
    ),
    (RUNS.with_label("status", "running"), |engine| {
        engine.runs().len() - engine.count_queued_runs()
    }),
    (READY_STEPS, |engine| engine.indexes().ready.count_steps()),
    (STEPS_WITHOUT_HOST, Engine::count_steps_without_host),
    (DEFERRED_STEPS, Engine::count_deferred_steps),
    (WAITING_APPROVALS, |engine| {
        engine.iter_approval_start_times().count()
    }),
    (LIVE_HOSTS, Engine::count_live_hosts),
    (UNCONFIRMED_LEASES, |engine| {
        engine.indexes().awaiting_tree.len()
    }),
];

pub const AGE_GAUGES: &[AgeGauge<Engine>] = &[(OLDEST_APPROVAL_AGE, |engine| {
    engine.iter_approval_start_times().min()
})];

impl Engine {
    fn count_queued_runs(&self) -> usize {
        let lanes = self.indexes().queued.iter_groups();
        lanes.map(|(_, runs)| runs.len()).sum()
    }

    /// Counts the ready steps, outside paused runs, for which no live host is known to poll.
    fn count_steps_without_host(&self) -> usize {
        // A host without a profile has the default capabilities, and its workflows are unknown.
        let mut busy_hosts = self.indexes().assigned_steps.iter_groups();
        let has_default_host = busy_hosts.any(|(host, _)| !self.host_profiles().contains_key(host));
        let lacks_host = |step: &&StepId| {
            let node = self.get_node_run(&step.run, &step.node);
            let NodeState::Ready { requirements, .. } = &node.state else {
                return false;
            };
            !(node.constraint.is_paused
                || (has_default_host && requirements.is_none())
                || self.has_capable_host(&step.run, requirements.as_deref()))
        };
        self.indexes().ready.iter_steps().filter(lacks_host).count()
    }

    fn count_deferred_steps(&self) -> usize {
        let is_deferred = |state: &&NodeState| match state {
            NodeState::Waiting(wait) => wait.cause == WaitCause::RetryLater,
            _ => false,
        };
        self.iter_waiting_states().filter(is_deferred).count()
    }

    fn iter_approval_start_times(&self) -> impl Iterator<Item = Timestamp> {
        self.iter_waiting_states().filter_map(|state| match state {
            NodeState::AwaitingAnswer(question) => Some(question.started_at),
            _ => None,
        })
    }

    fn iter_waiting_states(&self) -> impl Iterator<Item = &NodeState> {
        let runs = self.indexes().waiting.iter_groups();
        runs.flat_map(move |(run, nodes)| {
            let node_ids = nodes.keys();
            node_ids.map(move |node| &self.get_node_run(run, node).state)
        })
    }

    /// Counts the hosts that have a heartbeat, a profile or a step.
    fn count_live_hosts(&self) -> usize {
        let busy_hosts = self.indexes().assigned_steps.iter_groups();
        let unprofiled_hosts = busy_hosts
            .map(|(host, _)| host)
            .filter(|host| !self.host_profiles().contains_key(*host));
        let hosts_without_heartbeat = self
            .host_profiles()
            .keys()
            .chain(unprofiled_hosts)
            .filter(|host| !self.heartbeats().contains_key(*host));
        self.heartbeats().len() + hosts_without_heartbeat.count()
    }
}
