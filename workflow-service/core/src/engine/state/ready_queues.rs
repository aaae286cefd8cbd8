//! The index of ready steps. Steps that the same polls may take share a FIFO queue, so a poll
//! tests each queue once, whatever its length.

use std::sync::Arc;

use copse_core::set::set_membership;
use imbl::OrdSet;

use super::{
    multimap::OrdMultiMap,
    records::{Binding, DispatchConstraint},
};
use crate::{
    ids::{StepId, WorkflowId},
    requirements::Requirements,
};

/// A ready step and its sequence number. The lowest entry is dispatched first.
pub type QueueEntry = (u64, StepId);

/// A step is in one queue for the workflow of its run and of each ancestor, and in one with `None`
/// for polls of all workflows.
type QueueKey = (Binding, Option<WorkflowId>, Option<Arc<Requirements>>);

/// The queue of the steps that have no constraint and no requirements.
static DEFAULT_QUEUE: QueueKey = (Binding::AnyHost, None, None);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadyQueues {
    /// The steps of paused runs are in no queue.
    queues: OrdMultiMap<QueueKey, QueueEntry>,
    /// The ready steps that are not in `DEFAULT_QUEUE`.
    restricted_steps: OrdSet<QueueEntry>,
}

impl ReadyQueues {
    pub fn count_steps(&self) -> usize {
        self.queues.count(&DEFAULT_QUEUE) + self.restricted_steps.len()
    }

    /// Returns each ready step once.
    pub fn iter_steps(&self) -> impl Iterator<Item = &StepId> {
        let default_entries = self.queues.entries(&DEFAULT_QUEUE).map(|(entry, ())| entry);
        let entries = default_entries.chain(&self.restricted_steps);
        entries.map(|(_, step)| step)
    }

    /// Returns a sequence number greater than that of every ready step.
    pub fn get_next_sequence_number(&self) -> u64 {
        let last_entry = self.queues.last(&DEFAULT_QUEUE);
        let last_entry = last_entry.max(self.restricted_steps.get_max());
        last_entry.map_or(0, |(sequence_number, _)| sequence_number + 1)
    }

    /// Returns the requirements and the entries of each queue of `binding` in `workflow`, or in all
    /// workflows if that is `None`.
    pub fn list_queues(
        &self,
        binding: Binding,
        workflow: Option<WorkflowId>,
    ) -> impl Iterator<Item = (Option<&Requirements>, impl Iterator<Item = &QueueEntry>)> {
        let first_key = (binding, workflow, None);
        self.queues
            .iter_groups_from(first_key.clone())
            .take_while(move |(key, _)| key.0 == first_key.0 && key.1 == first_key.1)
            .map(|(key, entries)| (key.2.as_deref(), entries.keys()))
    }

    pub(super) fn toggle_step<'a>(
        &mut self,
        entry: QueueEntry,
        workflows: impl Iterator<Item = &'a WorkflowId>,
        requirements: Option<&Arc<Requirements>>,
        constraint: &DispatchConstraint,
        is_present: bool,
    ) {
        let mut key = (constraint.get_binding(), None, requirements.cloned());
        if constraint.is_paused || key != DEFAULT_QUEUE {
            set_membership(&mut self.restricted_steps, entry.clone(), is_present);
        }
        if !constraint.is_paused {
            self.queues.toggle(&key, entry.clone(), is_present);
            for workflow in workflows {
                key.1 = Some(workflow.clone());
                self.queues.toggle(&key, entry.clone(), is_present);
            }
        }
    }
}
