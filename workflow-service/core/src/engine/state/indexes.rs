//! Indexes derived from the rows. One function for each row type both adds and removes its entries.

use std::{sync::Arc, time::Duration};

use copse_core::{Timestamp, set::set_membership, timer_queue::TimerQueue};
use imbl::{OrdMap, OrdSet};

use super::{
    multimap::OrdMultiMap,
    ready_queues::ReadyQueues,
    records::{
        Heartbeat, HostProfile, NodeRun, NodeState, Notice, NoticeSubject, Phase, Run, SlotState,
        StepFilter, WaitCause,
    },
};
use crate::{
    graph::Graph,
    ids::{
        DerivedGraphId, EndpointId, HostId, NodeId, RunId, StepId, TaskId, WorkflowId,
        WorkspaceRootId,
    },
    routing::TriggerIndex,
};

/// The time that hosts and the tree service have to reconnect after an outage, before a run fails.
const OUTAGE_GRACE: Duration = Duration::from_mins(1);
/// The time in which a host must accept an offered step. It is also that timer's grace period.
pub const CONFIRM_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Heartbeat(HostId),
    HostProfile(HostId),
    Step(StepId),
    /// Always due: updates the children of a step.
    Children(StepId),
    Lease(RunId),
    Notice(Box<(HostId, NoticeSubject)>),
    /// Always due: migrates the next batch of runs after a save.
    Migration(WorkflowId),
    Schedule(WorkflowId),
    /// The `DeliveryState::deadline` of a notification endpoint.
    Delivery(EndpointId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Indexes {
    /// Workflows by lower-cased name.
    pub names: OrdMultiMap<String, WorkflowId>,
    pub triggers: TriggerIndex,
    /// Each lane's queued runs: by sequence number in `queue`, and by id in `queued`.
    pub queue: OrdMultiMap<WorkflowId, (u64, RunId)>,
    pub queued: OrdMultiMap<WorkflowId, RunId>,
    /// Each lane's started runs. Each holds a slot unless it is in `parked`.
    pub started: OrdMultiMap<WorkflowId, RunId>,
    pub parked: OrdMultiMap<WorkflowId, RunId>,
    /// The parked runs that have requested a slot, by sequence number.
    pub slot_requests: OrdMultiMap<WorkflowId, (u64, RunId)>,
    pub tasks: OrdSet<(TaskId, WorkflowId, RunId)>,
    /// Each run's unfinished children, and those of each step whose work has not ended.
    pub children: OrdMultiMap<RunId, RunId>,
    pub active_children: OrdMultiMap<StepId, RunId>,
    /// The runs that follow each derived graph. They are in none of the lanes' indexes.
    pub derived_runs: OrdMultiMap<DerivedGraphId, RunId>,
    /// The runs that wait for the tree service to confirm a lease or a release.
    pub awaiting_tree: OrdSet<RunId>,
    /// The nodes that are scheduled and have not ended. A run with no active node is done.
    pub active: OrdMultiMap<RunId, NodeId>,
    /// The active nodes that need no concurrency slot: `AwaitingAnswer` and `Waiting`.
    pub waiting: OrdMultiMap<RunId, NodeId>,
    /// The number of attempts in each run, including steps that are not yet dispatched.
    pub step_counts: OrdMap<RunId, u32>,
    /// The source and target of each loop that reached its maximum pass count.
    pub unmet_loops: OrdMultiMap<RunId, (NodeId, NodeId)>,
    pub ready: ReadyQueues,
    /// The hosts that have a profile, by its filter.
    pub hosts_by_filter: OrdMultiMap<Arc<StepFilter>, HostId>,
    /// The hosts that have reported `retry_later`, by filter and by `HostProfile::paused_until`.
    pub host_pauses: OrdMultiMap<Arc<StepFilter>, (Timestamp, HostId)>,
    /// The runs that are bound to each host.
    pub bound_runs: OrdMultiMap<HostId, RunId>,
    /// The runs whose `RunWorkspace` is in each root.
    pub workspaces_by_root: OrdMultiMap<WorkspaceRootId, RunId>,
    /// The runs with a `DispatchConstraint::workspace_root_id`, by their top-level run.
    pub workspace_queued_runs: OrdMultiMap<RunId, RunId>,
    /// The number of log entries in each run's rows.
    pub log_entry_counts: OrdMap<RunId, u32>,
    /// The steps that each tree bot is executing, by bot id.
    pub open_turns: OrdMultiMap<String, StepId>,
    pub assigned_steps: OrdMultiMap<HostId, StepId>,
    pub undelivered_notices: OrdMultiMap<HostId, NoticeSubject>,
    pub timers: TimerQueue<Timer>,
    /// The total number of nodes and edges in all workflows.
    pub graph_element_count: usize,
}

impl Indexes {
    /// Records that the log entry count of one of `run`'s rows changed from `old` to `new`.
    pub(super) fn update_log_entry_count(&mut self, run: &RunId, old: usize, new: usize) {
        update_total(&mut self.log_entry_counts, run, old as u32, new as u32);
    }

    pub(super) fn toggle_workflow(&mut self, graph: &Graph, is_present: bool) {
        let element_count = graph.nodes().len() + graph.definition.edges.len();
        if is_present {
            self.graph_element_count += element_count;
        } else {
            self.graph_element_count -= element_count;
        }
        let name = graph.definition.name.to_lowercase();
        self.names.toggle(&name, graph.id.clone(), is_present);
        for trigger in &graph.definition.triggers {
            self.triggers.set_trigger(trigger, &graph.id, is_present);
        }
    }

    pub(super) fn toggle_run(&mut self, id: &RunId, run: &Run, is_present: bool) {
        if let Some(parent) = &run.parent {
            self.children
                .toggle(&parent.step.run, id.clone(), is_present);
            if !matches!(run.phase, Phase::Releasing(_)) {
                self.active_children
                    .toggle(&parent.step, id.clone(), is_present);
            }
        }
        if let Some(graph_id) = &run.derived_graph {
            self.derived_runs.toggle(graph_id, id.clone(), is_present);
            // Top-level delegated runs have no lane, but are listed with the other runs.
            if run.parent.is_none() {
                self.started.toggle(&run.workflow, id.clone(), is_present);
            }
        } else if let Phase::Queued { sequence_number } = run.phase {
            self.queue
                .toggle(&run.workflow, (sequence_number, id.clone()), is_present);
            self.queued.toggle(&run.workflow, id.clone(), is_present);
        } else {
            self.started.toggle(&run.workflow, id.clone(), is_present);
        }
        if run.slot != SlotState::Held && run.derived_graph.is_none() {
            self.parked.toggle(&run.workflow, id.clone(), is_present);
        }
        if let SlotState::Requested { sequence_number } = run.slot
            && !matches!(run.phase, Phase::Releasing(_))
        {
            self.slot_requests
                .toggle(&run.workflow, (sequence_number, id.clone()), is_present);
        }
        if let Some(task) = &run.task.id {
            let entry = (task.clone(), run.workflow.clone(), id.clone());
            set_membership(&mut self.tasks, entry, is_present);
        }
        if let Phase::Leasing { .. } | Phase::Releasing(_) = run.phase {
            set_membership(&mut self.awaiting_tree, id.clone(), is_present);
        }
        if run.constraint.workspace_root_id.is_some() {
            let top_run = run.parent.as_ref().map_or(id, |parent| &parent.root);
            self.workspace_queued_runs
                .toggle(top_run, id.clone(), is_present);
        }
        if let Some(host) = &run.constraint.host {
            self.bound_runs.toggle(host, id.clone(), is_present);
        }
        if let Phase::Leasing {
            deadline: Some(deadline),
            ..
        } = run.phase
            && !run.constraint.is_paused
        {
            let timer = Timer::Lease(id.clone());
            self.timers
                .set_membership(OUTAGE_GRACE, deadline, timer, is_present);
        }
    }

    pub(super) fn toggle_node(&mut self, step: &StepId, node: &NodeRun, is_present: bool) {
        for target in &node.iteration.unmet_loops {
            self.unmet_loops
                .toggle(&step.run, (step.node.clone(), target.clone()), is_present);
        }
        if let NodeState::AwaitingAnswer(_) | NodeState::Waiting(_) = node.state {
            self.waiting
                .toggle(&step.run, step.node.clone(), is_present);
        }
        let (grace, deadline) = match &node.state {
            NodeState::Ready { deadline, .. } => (OUTAGE_GRACE, *deadline),
            NodeState::Offered(offer) => (CONFIRM_TIMEOUT, offer.deadline),
            NodeState::BackingOff { until } => (Duration::ZERO, *until),
            NodeState::Waiting(wait) => match wait.until {
                Some(until) if wait.cause == WaitCause::Signal => (OUTAGE_GRACE, until),
                Some(until) => (Duration::ZERO, until),
                None => return,
            },
            NodeState::Dispatched(attempt) | NodeState::AwaitingAnswer(attempt) => {
                (OUTAGE_GRACE, attempt.deadline)
            }
            NodeState::Pending | NodeState::Done(_) | NodeState::Skipped | NodeState::Failed => {
                return;
            }
        };
        if !node.constraint.is_paused {
            let timer = Timer::Step(step.clone());
            self.timers
                .set_membership(grace, deadline, timer, is_present);
        }
        if let Some(assignment) = node.state.get_host_assignment() {
            self.assigned_steps
                .toggle(&assignment.host, step.clone(), is_present);
            if let Some(bot) = node
                .iteration
                .turns
                .as_ref()
                .and_then(|turns| turns.bot.as_ref())
            {
                let bot_id = bot.identity.get_id().to_owned();
                self.open_turns.toggle(&bot_id, step.clone(), is_present);
            }
        }
        if let NodeState::Ready {
            workflow,
            callers,
            sequence_number,
            requirements,
            ..
        } = &node.state
        {
            let entry = (*sequence_number, step.clone());
            self.ready.toggle_step(
                entry,
                callers.iter().chain([workflow]),
                requirements.as_ref(),
                &node.constraint,
                is_present,
            );
        }
    }

    /// Updates the per-run counts and `active`. Most node changes affect neither, so only the
    /// differences between `old` and `new` are applied.
    pub(super) fn update_progress(
        &mut self,
        step: &StepId,
        old: Option<&NodeRun>,
        new: Option<&NodeRun>,
    ) {
        use NodeState::{BackingOff, Done, Failed, Offered, Pending, Ready, Skipped};
        let count_steps = |node: &NodeRun| {
            let is_undispatched =
                matches!(node.state, Ready { .. } | Offered(_) | BackingOff { .. });
            node.attempt_count + u32::from(is_undispatched)
        };
        let count_entries = |node: &NodeRun| node.log_entries.len();
        let is_active =
            |node: &NodeRun| !matches!(node.state, Pending | Done(_) | Skipped | Failed);
        update_total(
            &mut self.step_counts,
            &step.run,
            old.map_or(0, count_steps),
            new.map_or(0, count_steps),
        );
        self.update_log_entry_count(
            &step.run,
            old.map_or(0, count_entries),
            new.map_or(0, count_entries),
        );
        let is_present = new.is_some_and(is_active);
        if old.is_some_and(is_active) != is_present {
            self.active.toggle(&step.run, step.node.clone(), is_present);
        }
    }

    pub(super) fn toggle_heartbeat(
        &mut self,
        host: &HostId,
        heartbeat: &Heartbeat,
        is_present: bool,
    ) {
        let deadline = heartbeat.last_contact_at + heartbeat.timeout;
        let timer = Timer::Heartbeat(host.clone());
        self.timers
            .set_membership(heartbeat.timeout, deadline, timer, is_present);
    }

    pub(super) fn toggle_host_profile(
        &mut self,
        host: &HostId,
        profile: &HostProfile,
        is_present: bool,
    ) {
        self.hosts_by_filter
            .toggle(&profile.filter, host.clone(), is_present);
        if let Some(until) = profile.paused_until {
            self.host_pauses
                .toggle(&profile.filter, (until, host.clone()), is_present);
        }
        if let Some(deadline) = profile.get_next_deadline() {
            let timer = Timer::HostProfile(host.clone());
            self.timers
                .set_membership(Duration::ZERO, deadline, timer, is_present);
        }
    }

    pub(super) fn toggle_notice(
        &mut self,
        host: &HostId,
        subject: &NoticeSubject,
        notice: &Notice,
        is_present: bool,
    ) {
        let expiry = Timer::Notice(Box::new((host.clone(), subject.clone())));
        self.timers
            .set_membership(Duration::ZERO, notice.expires_at, expiry, is_present);
        if !notice.is_delivered {
            self.undelivered_notices
                .toggle(host, subject.clone(), is_present);
        }
    }
}

/// Replaces one row's contribution `old` to the total of `run` with `new`.
fn update_total(totals: &mut OrdMap<RunId, u32>, run: &RunId, old: u32, new: u32) {
    if old != new {
        match totals.get(run).unwrap_or(&0) + new - old {
            0 => totals.remove(run),
            total => totals.insert(run.clone(), total),
        };
    }
}
