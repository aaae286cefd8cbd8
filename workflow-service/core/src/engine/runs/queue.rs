//! Each workflow's lane: `max_concurrent` slots for started runs, and a FIFO queue.

use copse_core::{Error, Identity, Result, SmolStr, limit, text};
use copse_proto::v1::{self, ErrorReason};

use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive,
            records::{Phase, Run, Task},
        },
    },
    graph::MAX_PARAMS,
    ids::{RunId, TaskId, WorkflowId},
};

pub(crate) const MAX_TITLE_CHARS: usize = 500;
const MAX_BRIEF_CHARS: usize = 1 << 20;
/// The limit on the total length of a task's param names and values.
const MAX_PARAM_CHARS: usize = 1 << 20;
const MAX_QUEUED_RUNS: usize = 1_000_000;
/// The parked run count at which a lane stops starting queued runs, because each parked run keeps
/// its bots leased and is migrated at each save.
pub(crate) const MAX_PARKED_RUNS: usize = 1000;
/// The maximum size of a queued run's in-memory brief. A longer brief is stored in the archive.
const MAX_RESIDENT_BRIEF_BYTES: usize = 128;

impl Task {
    pub fn parse(task: Option<&v1::Task>) -> Result<Self> {
        let has_content =
            |task: &&v1::Task| !(task.title.trim().is_empty() && task.brief.trim().is_empty());
        let task = task.filter(has_content);
        let task = task.ok_or_else(|| Error::invalid_field("task", "needs a title or a brief"))?;
        let id = (!task.id.is_empty()).then(|| text::validate_id("task.id", &task.id));
        limit::check_entry_count("task.params", task.params.len(), MAX_PARAMS)?;
        let param_texts = task.params.iter().flat_map(|(name, value)| [name, value]);
        let char_count: usize = param_texts.map(|text| text.chars().count()).sum();
        if char_count > MAX_PARAM_CHARS {
            let description =
                format!("has {char_count} characters; the limit is {MAX_PARAM_CHARS}");
            return Err(Error::invalid_field("task.params", description));
        }
        Ok(Self {
            params: task.params.clone(),
            id: id.transpose()?.map(TaskId::from),
            title: text::check_length("task.title", &task.title, MAX_TITLE_CHARS)?.into(),
            brief: Some(text::check_length("task.brief", &task.brief, MAX_BRIEF_CHARS)?.into()),
        })
    }
}

impl Engine {
    pub fn start_run(
        &mut self,
        cx: &mut Cx,
        workflow: &str,
        task: &Task,
        caller: impl Into<Identity>,
    ) -> Result<v1::StartRunResponse> {
        let workflow = self.get_workflow(workflow)?.id.clone();
        let existing_run_id = task
            .id
            .as_ref()
            .and_then(|id| self.find_task_run(&workflow, id));
        let is_existing_run = existing_run_id.is_some();
        let id = match existing_run_id {
            Some(id) => id,
            None => self.create_run(cx, workflow, task, caller.into())?,
        };
        let mut run = self
            .build_run_view(&id)
            .expect("a newly started run is unfinished");
        if let Some(task_view) = &mut run.task
            && self.runs()[&id].task.brief.is_none()
        {
            task_view.brief = if is_existing_run {
                cx.get_archived(&archive::get_brief_key(&id))
                    .unwrap_or_default()
            } else {
                task.brief.as_deref().unwrap_or_default().into()
            };
        }
        Ok(v1::StartRunResponse {
            run: Some(run),
            already: is_existing_run,
            revision: cx.get_revision(),
            omitted: Vec::new(),
        })
    }

    pub(crate) fn find_task_run(&self, workflow: &WorkflowId, task: &TaskId) -> Option<RunId> {
        let first_entry = self.list_task_runs(task, workflow).next();
        first_entry
            .filter(|(run_workflow, _)| *run_workflow == workflow)
            .map(|(_, run)| run.clone())
    }

    /// Returns the unfinished runs of `task`, ordered by workflow id, starting at
    /// `first_workflow_id`.
    pub(crate) fn list_task_runs(
        &self,
        task: &TaskId,
        first_workflow_id: &WorkflowId,
    ) -> impl Iterator<Item = (&WorkflowId, &RunId)> + use<'_> {
        let task = task.clone();
        let entries = self
            .indexes()
            .tasks
            .range((task.clone(), first_workflow_id.clone(), RunId::from(""))..);
        entries
            .take_while(move |(run_task, ..)| *run_task == task)
            .map(|(_, workflow, run)| (workflow, run))
    }

    fn create_run(
        &mut self,
        cx: &mut Cx,
        workflow: WorkflowId,
        task: &Task,
        caller: Identity,
    ) -> Result<RunId> {
        if self.indexes().queued.count(&workflow) >= MAX_QUEUED_RUNS {
            let message =
                format!("{workflow} has {MAX_QUEUED_RUNS} queued runs; let some finish first");
            return Err(Error::new(ErrorReason::Overloaded, message));
        }
        let id = RunId::from(cx.generate_id());
        let last_entry = self.indexes().queue.iter_descending(&workflow, ..).next();
        let sequence_number = last_entry.map_or(0, |(sequence_number, _)| sequence_number + 1);
        let params = self.workflows()[&workflow].resolve_params(&task.params)?;
        let task = Task {
            params,
            ..task.clone()
        };
        let phase = Phase::Queued { sequence_number };
        let mut run = Run {
            chain_depth: self.get_next_chain_depth(cx, &caller)?,
            requested_by: cx.get_actor_name(),
            ..Run::new(workflow, task, caller, phase, cx.now())
        };
        // A lane with capacity has an empty queue, so this preserves FIFO order.
        if self.has_capacity(&run.workflow) {
            self.start_in_slot(cx, &id, run);
            return Ok(id);
        }
        let is_long = |brief: &mut SmolStr| brief.len() > MAX_RESIDENT_BRIEF_BYTES;
        if let Some(brief) = run.task.brief.take_if(is_long) {
            cx.save_archive_row(archive::get_brief_key(&id), &brief, None);
        }
        self.put_run(cx, &id, Some(run));
        Ok(id)
    }

    /// Starts queued runs, oldest first, while the lane has capacity.
    pub(crate) fn fill_slots(&mut self, cx: &mut Cx, workflow: &WorkflowId) {
        // A run with a derived graph can outlive its workflow.
        if !self.workflows().contains_key(workflow) {
            return;
        }
        self.grant_requested_slots(cx, workflow);
        while self.has_capacity(workflow)
            && let Some((_, id)) = self.indexes().queue.first(workflow).cloned()
        {
            let run = self.unarchive_brief(cx, &id);
            self.start_in_slot(cx, &id, run);
        }
    }

    fn has_capacity(&self, workflow: &WorkflowId) -> bool {
        self.has_free_slot(workflow) && self.indexes().parked.count(workflow) < MAX_PARKED_RUNS
    }

    pub(super) fn has_free_slot(&self, workflow: &WorkflowId) -> bool {
        let used_slot_count =
            self.indexes().started.count(workflow) - self.indexes().parked.count(workflow);
        used_slot_count < self.workflows()[workflow].max_concurrent()
    }

    fn start_in_slot(&mut self, cx: &mut Cx, id: &RunId, mut run: Run) {
        run.started_at = Some(cx.now());
        let graph = self.find_run_graph(id, &run);
        run.phase = Phase::new_leasing(graph.expect("a lane has a workflow"), cx.now());
        let is_retry = run.retry_of.is_some();
        self.put_run(cx, id, Some(run));
        self.trace_run_start(cx, id);
        if is_retry {
            self.revalidate_kept_steps(cx, id);
        }
    }

    /// Returns a copy of run `id`, which is being dequeued, with its brief restored from the
    /// archive.
    pub(super) fn unarchive_brief(&self, cx: &mut Cx, id: &RunId) -> Run {
        let mut run = Run::clone(&self.runs()[id]);
        if run.task.brief.is_none() {
            let key = archive::get_brief_key(id);
            run.task.brief = Some(cx.get_archived(&key).unwrap_or_default());
            cx.delete_archive_subtree(key);
        }
        run
    }
}
