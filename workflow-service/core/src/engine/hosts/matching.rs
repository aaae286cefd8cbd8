//! Selects the ready steps that a poll may take.

use copse_proto::v1::FailureCode;

use super::poll::Poll;
use crate::{
    engine::{
        Cx, Engine,
        state::{
            ready_queues::QueueEntry,
            records::{Binding, Failure, StepFilter},
        },
    },
    ids::{StepId, WorkflowId},
    requirements::Requirements,
};

impl Poll {
    /// Returns whether the poll is for notices only, from a host that would otherwise take steps.
    pub fn is_from_full_host(&self) -> bool {
        let capabilities = &self.filter.capabilities;
        let has_executor = !capabilities.lacks_default_agent
            || capabilities.allows_commands
            || !capabilities.agents.is_empty();
        self.max_steps == 0 && has_executor
    }

    /// Returns the bindings whose steps this poll may take.
    fn list_bindings(&self) -> impl Iterator<Item = Binding> {
        let any_host = self.run.is_none().then_some(Binding::AnyHost);
        let root_id = self
            .filter
            .workspace_root_id
            .clone()
            .filter(|_| self.run.is_none());
        any_host
            .into_iter()
            .chain([Binding::Host(self.host.clone())])
            .chain(root_id.map(Binding::WorkspaceRoot))
    }
}

impl Engine {
    /// Returns whether `poll` selects a ready step, whatever its `max_steps`.
    pub fn has_matching_step(&self, poll: &Poll) -> bool {
        self.find_next_step(poll).is_some()
    }

    /// Returns the oldest ready step that `poll` may take.
    pub(super) fn find_next_step(&self, poll: &Poll) -> Option<&StepId> {
        let StepFilter {
            capabilities,
            workflows,
            ..
        } = &poll.filter;
        let is_match = |requirements: Option<&Requirements>| capabilities.satisfies(requirements);
        let oldest_entry = if workflows.is_empty() {
            self.find_oldest_entry(poll, None, is_match)
        } else {
            workflows
                .iter()
                .filter_map(|name| self.find_workflow(name))
                .filter_map(|graph| self.find_oldest_entry(poll, Some(&graph.id), is_match))
                .min()
        };
        oldest_entry.map(|(_, step)| step)
    }

    /// Returns a ready step of `poll.run` whose requirements `poll` does not satisfy, although no
    /// other host may take it.
    pub(super) fn find_unservable_step(&self, poll: &Poll) -> Option<&StepId> {
        if poll.run.is_none() || poll.max_steps == 0 || self.is_host_paused(&poll.host) {
            return None;
        }
        let capabilities = &poll.filter.capabilities;
        let entry = self.find_oldest_entry(poll, None, |requirements| {
            !capabilities.satisfies(requirements)
        });
        entry.map(|(_, step)| step)
    }

    pub(super) fn fail_unservable_steps(&mut self, cx: &mut Cx, poll: &Poll) {
        while let Some(step) = self.find_unservable_step(poll).cloned() {
            let graph = self.get_run_graph(&step.run);
            let node = graph.get_node(step.node.as_str());
            let flags =
                Requirements::format_flags(node.and_then(|node| node.requirements.as_deref()));
            let text = format!(
                "the host that the run is reserved for cannot take the step, which needs {flags}"
            );
            let failure = Failure::at_node(&step.node, FailureCode::DispatchFailed, text);
            self.fail_run_at(cx, &step, failure);
        }
    }

    /// Returns the oldest entry in the scope of `poll` and `workflow`, among the queues whose
    /// requirements satisfy `is_match`.
    fn find_oldest_entry(
        &self,
        poll: &Poll,
        workflow: Option<&WorkflowId>,
        is_match: impl Fn(Option<&Requirements>) -> bool,
    ) -> Option<&QueueEntry> {
        let is_in_scope = |(_, step): &&QueueEntry| {
            poll.run
                .as_ref()
                .is_none_or(|run| self.get_root_run_id(&step.run) == run)
        };
        poll.list_bindings()
            .flat_map(|binding| self.indexes().ready.list_queues(binding, workflow.cloned()))
            .filter(|(requirements, _)| is_match(*requirements))
            .filter_map(|(_, mut entries)| entries.find(is_in_scope))
            .min()
    }
}
