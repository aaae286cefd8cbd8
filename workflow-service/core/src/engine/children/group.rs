//! The lifecycle of a step's group of children: opening, results, propagation and closing.

use std::sync::Arc;

use copse_proto::v1::{self, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{
            ChildFailure, ChildGroup, ChildRecord, ChildResult, DispatchConstraint, Failure,
            NodeState, ParentLink, Phase, RunEventKind, Wait, WaitCause,
        },
    },
    ids::{RunId, StepId},
    reply::{Outputs, format_excerpt},
};

/// The limit on the total size of the outputs of one step's children.
pub(crate) const MAX_CHILD_OUTPUT_BYTES: usize = 16 << 20;

impl Engine {
    /// Opens a new generation of the group of `step`, which expects `total_count` children. Each
    /// completed child in the step's records counts as one of them.
    pub(crate) fn open_child_group(&mut self, cx: &mut Cx, step: &StepId, total_count: u32) {
        self.close_child_group(cx, step);
        let records = self.child_rows().records.entries(step);
        let kept_outputs = records.filter_map(|(_, record)| record.get_outputs());
        let kept_sizes: Vec<_> = kept_outputs.map(count_output_bytes).collect();
        let old_group = self.get_child_group(step);
        let group = ChildGroup {
            generation: old_group.map_or(1, |group| group.generation + 1),
            is_open: true,
            needs_update: true,
            opened_at: cx.now(),
            constraint: self.runs()[&step.run].constraint.clone(),
            total_count,
            next_index: 0,
            completed_count: kept_sizes.len() as u32,
            failed_count: 0,
            output_bytes: kept_sizes.iter().sum(),
            failure: None,
        };
        self.put_child_group(cx, step, Some(group));
    }

    /// Makes `step` wait until its open group is settled. The caller then schedules the run, which
    /// releases its slot.
    pub(crate) fn wait_for_children(&mut self, cx: &mut Cx, step: &StepId, text: String) {
        let wait = Wait {
            cause: WaitCause::Children,
            text,
            until: None,
        };
        self.update_child_group(cx, step, |group| group.needs_update = true);
        self.set_node_state(cx, step, NodeState::Waiting(Arc::new(wait)));
        self.append_node_log_entry(cx, step, RunEventKind::ChildrenStarted);
    }

    /// Closes the group of `step`, if it is open. The timer stops the children that are in
    /// progress. The results that have arrived are kept for a retry.
    pub(crate) fn close_child_group(&mut self, cx: &mut Cx, step: &StepId) {
        if let Some(group) = self.get_child_group(step).filter(|group| group.is_open) {
            self.trace_child_group(cx, step, group);
            let has_active_children = self.indexes().active_children.count(step) > 0;
            self.update_child_group(cx, step, |group| {
                (group.is_open, group.needs_update) = (false, has_active_children);
            });
            self.close_delegations(cx, step);
        }
    }

    /// Closes the groups of `run`, which is ending. Their timers delete the results.
    pub(crate) fn close_child_groups(&mut self, cx: &mut Cx, run: &RunId) {
        for node in self.child_rows().groups.clone_keys(run) {
            let step = StepId::new(run, &node);
            self.close_child_group(cx, &step);
            if self.child_rows().records.count(&step) > 0 {
                self.update_child_group(cx, &step, |group| group.needs_update = true);
            }
        }
    }

    fn is_awaited(&self, link: &ParentLink) -> bool {
        self.get_child_group(&link.step)
            .is_some_and(|group| group.is_open && group.generation == link.generation)
    }

    /// Returns whether a timer that is already due will stop the run `id`, because a step above it
    /// no longer needs its children.
    pub(crate) fn is_stop_pending(&self, id: &RunId) -> bool {
        let mut links = self
            .iter_lineage(id)
            .filter_map(|(_, run)| run.parent.as_ref());
        links.any(|link| !self.is_awaited(link))
    }

    /// Passes the result of the releasing run `id` to its parent step, if that awaits it.
    /// `end_run` calls this once for each run, in the commit that ends it.
    /// `partial_work` is appended to the text of a failure.
    pub(crate) fn record_child_result(&mut self, cx: &mut Cx, id: &RunId, partial_work: &str) {
        let run = self.runs()[id].clone();
        let Some(link) = run.parent.as_ref().filter(|link| self.is_awaited(link)) else {
            return;
        };
        let Phase::Releasing(final_state) = &run.phase else {
            unreachable!("only a run whose work has ended has a result");
        };
        let (step, progress) = (&link.step, &final_state.progress);
        let output_bytes = count_output_bytes(&progress.outputs)
            + self
                .get_child_group(step)
                .map_or(0, |group| group.output_bytes);
        let failure = describe_incompletion(id, &run.early_end, progress).or_else(|| {
            (output_bytes > MAX_CHILD_OUTPUT_BYTES).then(|| {
                let text = format!(
                    "run {id} brings the outputs of the step's child runs to {output_bytes} bytes; \
                     the limit is {MAX_CHILD_OUTPUT_BYTES}, so write large results to files"
                );
                ChildFailure::new(FailureCode::ChildLimitReached, text)
            })
        });
        let step_failure = failure
            .as_ref()
            .and_then(|failure| self.get_plan_failure(link, failure));
        self.update_child_group(cx, step, |group| {
            if failure.is_some() {
                group.failed_count += 1;
            } else {
                group.completed_count += 1;
                group.output_bytes = output_bytes;
            }
            group.failure = group.failure.take().or(step_failure);
            group.needs_update |= group.is_settled();
        });
        let result = match failure {
            Some(mut failure) => {
                failure.text.push_str(partial_work);
                ChildResult::Failed(failure)
            }
            None => ChildResult::Completed(progress.outputs.clone()),
        };
        let record = ChildRecord {
            run: id.clone(),
            result: Some(result),
            work_path: match self.get_turns(step) {
                Some(_) => self.get_work_path(id),
                None => String::new(),
            },
        };
        self.put_child_record(cx, step, link.index, Some(record));
        // Starting the next item here, rather than in the timer, saves a commit for each item.
        let group = self.get_child_group(step);
        if group.is_some_and(|group| !group.needs_update) {
            self.start_planned_children(cx, step);
        }
    }

    /// Fires the timer of the group of `step`.
    pub(crate) fn update_children(&mut self, cx: &mut Cx, step: &StepId) {
        self.update_child_group(cx, step, |group| group.needs_update = false);
        for child in self.indexes().active_children.clone_keys(step) {
            let link = self.runs()[&child].parent.as_ref();
            if link.is_some_and(|link| !self.is_awaited(link)) {
                let text = format!("the parent run {} no longer needs this run", step.run);
                let failure = self.get_inherited_budget_failure(&step.run);
                let failure =
                    failure.unwrap_or_else(|| Failure::for_run(FailureCode::Stopped, text));
                self.end_run(cx, &child, failure);
            }
        }
        if let Phase::Releasing(_) = self.runs()[&step.run].phase {
            return self.delete_child_results(cx, step);
        }
        if self
            .get_child_group(step)
            .is_none_or(|group| !group.is_open)
        {
            return;
        }
        self.propagate_constraint(cx, step);
        if self.get_node_state(step).is_waiting_for_children() {
            self.start_planned_children(cx, step);
            let group = self.get_child_group(step);
            if group.is_some_and(ChildGroup::is_settled) {
                self.end_child_wait(cx, step);
            }
        }
    }

    /// Returns the approximate number of runs or records that [`Self::update_children`] changes.
    pub(crate) fn estimate_child_work(&self, step: &StepId) -> usize {
        let Some(group) = self.get_child_group(step) else {
            return 0;
        };
        let pending_count = if group.is_open && !group.is_settled() {
            self.get_max_parallel(step).min(group.total_count as usize)
        } else {
            self.child_rows().records.count(step)
        };
        pending_count + self.indexes().active_children.count(step)
    }

    /// Copies to the children of `step` the parts of its run's constraint that have changed. A
    /// child's own pause or binding therefore lasts until its parent's changes.
    pub(crate) fn propagate_constraint(&mut self, cx: &mut Cx, step: &StepId) {
        let new = self.runs()[&step.run].constraint.clone();
        let old = self.get_child_group(step).map(|group| &group.constraint);
        let Some(old) = old.filter(|old| **old != new).cloned() else {
            return;
        };
        let with_pause = |is_paused| DispatchConstraint {
            is_paused,
            ..new.clone()
        };
        for child in self.indexes().active_children.clone_keys(step) {
            if with_pause(old.is_paused) != old {
                self.update_constraint(cx, &child, |run| {
                    run.constraint = with_pause(run.constraint.is_paused);
                });
            }
            if old.is_paused != new.is_paused {
                self.apply_pause(cx, &child, new.is_paused);
            }
        }
        self.update_child_group(cx, step, |group| group.constraint = new);
    }
}

fn count_output_bytes(outputs: &Outputs) -> usize {
    outputs.values().map(String::len).sum()
}

/// Returns why the run `id`, whose final state is `progress`, did not complete, or `None` if it
/// did.
fn describe_incompletion(id: &RunId, early_end: &str, progress: &v1::Run) -> Option<ChildFailure> {
    let (code, cause) = match (&progress.failure, &progress.halt) {
        (Some(failure), _) if failure.node_id.is_empty() => {
            (failure.code(), format!("failed: {}", failure.text))
        }
        (Some(failure), _) => (
            failure.code(),
            format!("failed at {}: {}", failure.node_id, failure.text),
        ),
        (None, Some(halt)) => (
            FailureCode::StepFailed,
            format!(
                "halted at {} with the verdict \"{}\"",
                halt.node_id,
                format_excerpt(&halt.verdict)
            ),
        ),
        (None, None) if early_end.is_empty() => return None,
        (None, None) => (FailureCode::StepFailed, format!("ended early: {early_end}")),
    };
    Some(ChildFailure::new(code, format!("run {id} {cause}")))
}
