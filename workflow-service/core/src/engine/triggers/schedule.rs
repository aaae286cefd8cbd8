//! Starts scheduled runs. The timer's commit both starts the run and stores the next time, so a
//! time fires once on any number of replicas.

use copse_core::{Identity, Result};
use copse_proto::v1;

use crate::{
    engine::{
        Cx, Engine, Task,
        state::records::ScheduleState,
        telemetry::{SCHEDULES_SKIPPED, SCHEDULES_STARTED},
    },
    graph::Recurrence,
    ids::WorkflowId,
};

impl Engine {
    /// Stores the first time of workflow `id` after now, or deletes the row if it has no schedule.
    pub(super) fn schedule_next_run(&mut self, cx: &mut Cx, id: &WorkflowId, skipped_count: u32) {
        let graph = self.workflows().get(id);
        let schedule = graph.and_then(|graph| graph.definition.schedule.as_ref());
        let recurrence = schedule.and_then(|schedule| Recurrence::parse(schedule).ok());
        let next_run_at = recurrence.and_then(|recurrence| recurrence.find_next_time(cx.now()));
        let state = next_run_at.map(|next_run_at| ScheduleState {
            next_run_at,
            skipped_count,
        });
        self.put_schedule(cx, id, state);
    }

    pub(crate) fn fire_schedule(&mut self, cx: &mut Cx, id: &WorkflowId) {
        let skip_reason =
            match cx.run_atomically(self, |engine, cx| engine.start_scheduled_run(cx, id)) {
                Ok(response) if response.already => {
                    format!("run {} is unfinished", response.run.unwrap_or_default().id)
                }
                Ok(_) => {
                    cx.increment_counter(&SCHEDULES_STARTED);
                    return self.schedule_next_run(cx, id, 0);
                }
                Err(error) => error.message,
            };
        cx.increment_counter(&SCHEDULES_SKIPPED);
        cx.log_warning(format!(
            "the schedule of {id} started no run: {skip_reason}"
        ));
        let skipped_count = self.triggers().schedules[id]
            .skipped_count
            .saturating_add(1);
        self.schedule_next_run(cx, id, skipped_count);
    }

    fn start_scheduled_run(
        &mut self,
        cx: &mut Cx,
        id: &WorkflowId,
    ) -> Result<v1::StartRunResponse> {
        let schedule = self.workflows()[id].definition.schedule.as_ref();
        let mut task = Task::parse(schedule.and_then(|schedule| schedule.task.as_ref()))?;
        // A workflow has one unfinished run for each task id, which prevents overlap.
        task.id
            .get_or_insert_with(|| format!("schedule:{id}").as_str().into());
        self.start_run(cx, id.as_str(), &task, Identity::default())
    }
}
