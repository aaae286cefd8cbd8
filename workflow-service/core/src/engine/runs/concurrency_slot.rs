//! Concurrency slots. A run that waits only for approvals is parked: it releases its slot, and
//! requests a slot again when it has a step for a bot.

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Run, SlotState},
    },
    ids::{RunId, WorkflowId},
};

impl Engine {
    /// Returns whether run `id` holds a slot. If no slot is available, enqueues a slot request.
    pub(crate) fn acquire_slot(&mut self, cx: &mut Cx, id: &RunId) -> bool {
        let run = &self.runs()[id];
        if run.slot == SlotState::Released {
            let last_request = self
                .indexes()
                .slot_requests
                .iter_descending(&run.workflow, ..)
                .next();
            let slot = match last_request {
                _ if run.derived_graph.is_some() => SlotState::Held,
                None if self.has_free_slot(&run.workflow) => SlotState::Held,
                _ => SlotState::Requested {
                    sequence_number: last_request
                        .map_or(0, |(sequence_number, _)| sequence_number + 1),
                },
            };
            self.set_slot_state(cx, id, slot);
        }
        self.runs()[id].slot == SlotState::Held
    }

    pub(super) fn grant_requested_slots(&mut self, cx: &mut Cx, workflow: &WorkflowId) {
        while self.has_free_slot(workflow)
            && let Some((_, id)) = self.indexes().slot_requests.first(workflow).cloned()
        {
            self.set_slot_state(cx, &id, SlotState::Held);
            let graph = self.get_run_graph(&id);
            self.schedule_nodes(cx, &id, &graph, graph.iter_nodes_in_edge_order());
        }
    }

    pub(crate) fn set_slot_state(&mut self, cx: &mut Cx, id: &RunId, slot: SlotState) {
        let run = Run::clone(&self.runs()[id]);
        self.put_run(cx, id, Some(Run { slot, ..run }));
    }
}
