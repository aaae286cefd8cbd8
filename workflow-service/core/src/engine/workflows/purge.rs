//! Removes the runs of a deleted workflow. A command cannot scan the archive, so the service reads
//! each page of a [`Purge`]'s indexes, and passes it to these commands.

use std::collections::BTreeSet;

use copse_core::{Timestamp, state::Key};
use copse_proto::v1::{self, FailureCode, run_change::Change};
use prost::Message;

use crate::{
    engine::{
        Cx, Engine, Purge,
        state::archive::{self, RETENTION, StoredMessage},
    },
    ids::RunId,
};

impl Engine {
    /// Deletes the runs whose summaries are `history_rows`. A run that the deletion stopped keeps
    /// its status, for the clients that wait for it.
    pub fn purge_runs(
        &mut self,
        cx: &mut Cx,
        purge: &Purge,
        history_rows: &[(Key, StoredMessage<v1::Run>)],
    ) {
        // A restore may have brought the workflow back.
        if !self.has_purge(purge) {
            return;
        }
        for (history_key, StoredMessage(summary)) in history_rows {
            let id = RunId::new(&summary.id);
            cx.delete_archive_subtree(history_key.clone());
            cx.delete_archive_subtree(archive::get_run_key(&id));
            if !summary.parent_run_id.is_empty() {
                let siblings_prefix =
                    archive::get_children_prefix(&RunId::new(&summary.parent_run_id));
                cx.delete_archive_subtree(siblings_prefix.with_part(&id));
            }
            if summary
                .failure
                .as_ref()
                .is_some_and(|failure| failure.code() == FailureCode::Deleted)
            {
                let expires_at = summary.ended_at.map_or(cx.now(), Timestamp::from) + RETENTION;
                let record = StoredMessage(redact_run(summary));
                cx.save_archive_row(archive::get_run_key(&id), &record, Some(expires_at));
            }
        }
    }

    /// Deletes the items and delegated tasks whose index rows have `index_keys`.
    pub fn purge_derived_runs(&mut self, cx: &mut Cx, purge: &Purge, index_keys: &[Key]) {
        if !self.has_purge(purge) {
            return;
        }
        for index_key in index_keys {
            let id = RunId::new(index_key.iter_parts().next_back().unwrap_or_default());
            cx.delete_archive_subtree(index_key.clone());
            cx.delete_archive_subtree(archive::get_run_key(&id));
        }
    }

    pub fn finish_purge(&mut self, cx: &mut Cx, purge: &Purge) {
        if self.has_purge(purge) {
            self.put_purge(cx, purge, false);
        }
    }
}

/// Returns `run` without anything that a user, a bot or the workflow's definition supplied.
fn redact_run(run: &v1::Run) -> v1::Run {
    let redact_failure = |failure: &v1::RunFailure| match failure.code() {
        FailureCode::Deleted => failure.clone(),
        _ => v1::RunFailure {
            code: failure.code,
            at: failure.at,
            ..v1::RunFailure::default()
        },
    };
    v1::Run {
        id: run.id.clone(),
        workflow_id: run.workflow_id.clone(),
        workflow_version: run.workflow_version,
        task: Some(v1::Task::default()),
        status: run.status,
        outcome: run.outcome,
        release_pending: run.release_pending,
        failure: run.failure.as_ref().map(redact_failure),
        queued_at: run.queued_at,
        started_at: run.started_at,
        ended_at: run.ended_at,
        started_by: run.started_by.clone(),
        started_by_incarnation: run.started_by_incarnation.clone(),
        stopped_by: run.stopped_by.clone(),
        parent_run_id: run.parent_run_id.clone(),
        ..v1::Run::default()
    }
}

/// The ids by which an event or a stored response can refer to deleted workflows: their own, and
/// those of their delegated tasks, which name no workflow.
#[derive(Default)]
pub struct DeletedIds {
    workflow_ids: BTreeSet<String>,
    run_ids: BTreeSet<String>,
    /// The length of each id, in bytes.
    lengths: BTreeSet<usize>,
}

impl DeletedIds {
    pub fn add_workflow(&mut self, id: &str) {
        self.lengths.insert(id.len());
        self.workflow_ids.insert(id.into());
    }

    pub fn add_run(&mut self, id: &str) {
        self.lengths.insert(id.len());
        self.run_ids.insert(id.into());
    }

    /// Returns `event` without deleted content. A watcher still receives each run's status.
    pub fn redact_event(&self, mut event: v1::RunChange) -> Option<v1::RunChange> {
        if self.workflow_ids.contains(&event.workflow_id) || self.run_ids.contains(&event.run_id) {
            match &mut event.change {
                Some(Change::Run(run)) => *run = redact_run(run),
                Some(Change::WorkflowVersion(_) | Change::WorkflowDeleted(_)) => {}
                _ => return None,
            }
        }
        Some(event)
    }

    /// Whether `encoded_response`, whose type is not stored, may describe a deleted workflow or run.
    /// It does if it has one of the ids after its length, as protobuf encodes a string field.
    pub fn is_in_response(&self, encoded_response: &[u8]) -> bool {
        let starts_with_id = |bytes: &[u8]| {
            // The length of an id is a varint of one or two bytes.
            let (length, value) = match bytes {
                [length @ 0..0x80, value @ ..] => (usize::from(*length), value),
                [low, high, value @ ..] => {
                    (usize::from(low & 0x7f) | (usize::from(*high) << 7), value)
                }
                _ => return false,
            };
            let value = value
                .get(..length)
                .filter(|_| self.lengths.contains(&length));
            let text = value.and_then(|value| str::from_utf8(value).ok());
            text.is_some_and(|text| self.workflow_ids.contains(text) || self.run_ids.contains(text))
        };
        // The response of the call that pruned a workflow has only ids, and must stay repeatable.
        let reports_deletion = || {
            let response = v1::ApplyWorkflowsResponse::decode(encoded_response);
            response.is_ok_and(|response| {
                response
                    .deleted
                    .iter()
                    .any(|id| self.workflow_ids.contains(id))
            })
        };
        (0..encoded_response.len()).any(|offset| starts_with_id(&encoded_response[offset..]))
            && !reports_deletion()
    }
}
