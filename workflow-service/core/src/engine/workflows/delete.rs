//! Ends all runs of a lane, and deletes its workflow.

use copse_core::Result;
use copse_proto::v1::{self, FailureCode, RunStatus};

use crate::{
    engine::{
        Cx, Engine, Purge,
        state::{
            archive::{self, RETENTION, StoredMessage},
            records::{Failure, Phase},
            version_history,
        },
    },
    ids::WorkflowId,
};

/// The maximum number of runs that one `clear_lane` call ends, which bounds the commit's duration.
pub const MAX_ENDED_RUNS_PER_COMMIT: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClearMode {
    Reset,
    Delete,
}

impl ClearMode {
    fn to_failure(self, cx: &Cx) -> Failure {
        let (code, text) = match self {
            Self::Reset => (FailureCode::Reset, "the workflow was reset"),
            Self::Delete => (FailureCode::Deleted, "the workflow was deleted"),
        };
        Failure::for_stop(code, text, cx.get_actor_name())
    }
}

impl Engine {
    /// Ends the runs of `workflow`, queued runs first so that a freed slot starts no run. Stops
    /// after [`MAX_ENDED_RUNS_PER_COMMIT`] runs, and must then be called again.
    pub fn clear_lane(
        &mut self,
        cx: &mut Cx,
        workflow: &str,
        mode: ClearMode,
    ) -> Result<v1::EndedRuns> {
        let workflow = self.get_workflow(workflow)?.id.clone();
        let mut ended_runs = v1::EndedRuns::default();
        let statuses = [RunStatus::Queued, RunStatus::Running].into_iter();
        let runs = statuses.flat_map(|status| self.list_runs_before(&workflow, status, None));
        let runs = runs.filter(|&id| !matches!(self.runs()[id].phase, Phase::Releasing(_)));
        let runs: Vec<_> = runs.take(MAX_ENDED_RUNS_PER_COMMIT).cloned().collect();
        for id in &runs {
            match self.runs()[id].phase {
                Phase::Queued { .. } => ended_runs.dequeued += 1,
                _ => ended_runs.stopped_run_ids.push(id.to_string()),
            }
            let failure = mode.to_failure(cx);
            self.end_run(cx, id, failure);
        }
        let mut details = format!("ended_runs={}", runs.len());
        if mode == ClearMode::Delete && runs.len() < MAX_ENDED_RUNS_PER_COMMIT {
            self.delete_workflow(cx, &workflow);
            details += " deleted=true";
        }
        cx.get_audit_notes()
            .changes
            .push((workflow.to_string(), details));
        Ok(ended_runs)
    }

    /// Deletes a workflow. A [`Purge`] removes its runs afterwards, and tells them from those of a
    /// later workflow with the same id by version. So that one continues from this version number.
    fn delete_workflow(&mut self, cx: &mut Cx, id: &WorkflowId) {
        let graph = self.workflows()[id].clone();
        let expiry = Some(cx.now() + RETENTION);
        cx.save_archive_row(
            archive::get_deleted_workflow_key(id),
            &graph.version(),
            expiry,
        );
        // Expiry deletes the descendants of an expired key, in short transactions.
        cx.save_archive_row(
            self.get_routes_prefix(id),
            &StoredMessage(()),
            Some(cx.now()),
        );
        let purge = Purge {
            workflow: id.clone(),
            last_version: graph.version(),
            predecessor_version: self.deleted_versions().get(id).copied(),
        };
        self.put_purge(cx, &purge, true);
        version_history::delete_versions(cx, id);
        self.end_migration(cx, id);
        cx.delete_archive_subtree(archive::get_replaced_versions_prefix(id));
        self.remove_workflow(cx, id);
        self.update_triggers(cx, id, Some(&graph));
    }
}
