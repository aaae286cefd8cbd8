//! Stores the purges of deleted workflows, and indexes the runs that a purge must find.

use copse_core::{
    Timestamp,
    state::{
        EncodedRow, Key,
        rows::{decode_row, set_or_remove_entry, store_row},
    },
};
use copse_proto::v1::{self, RunStatus};
use serde::{Deserialize, Serialize};

use super::{
    archive::{HISTORY, StoredMessage, build_workflow_prefix},
    records::{Phase, Run},
};
use crate::{
    engine::{Cx, Engine},
    ids::{RunId, WorkflowId},
};

pub(super) const PURGE: &str = "purge";
const DERIVED_RUNS: &str = "derived";

/// The pending removal of a deleted workflow's runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Purge {
    #[serde(rename = "workflow")]
    pub workflow: WorkflowId,
    #[serde(rename = "last_version")]
    pub last_version: u64,
    /// The last version of an earlier workflow with the same id, which is part of this one's keys.
    #[serde(rename = "predecessor_version")]
    pub predecessor_version: Option<u64>,
}

impl Purge {
    /// Returns the prefix of the summaries of the workflow's runs.
    pub fn get_history_prefix(&self) -> Key {
        build_workflow_prefix(HISTORY, &self.workflow, self.predecessor_version)
    }

    /// Returns the prefix of the index of its runs' items and delegated tasks.
    pub fn get_derived_runs_prefix(&self) -> Key {
        build_workflow_prefix(DERIVED_RUNS, &self.workflow, self.predecessor_version)
    }

    fn get_map_key(&self) -> (WorkflowId, u64) {
        (self.workflow.clone(), self.last_version)
    }
}

impl Engine {
    pub fn iter_purges(&self) -> impl Iterator<Item = &Purge> {
        self.purges.values().map(AsRef::as_ref)
    }

    pub fn has_purge(&self, purge: &Purge) -> bool {
        self.purges.contains_key(&purge.get_map_key())
    }

    /// Whether every run of the deleted workflow has been archived.
    pub fn is_purge_ready(&self, purge: &Purge) -> bool {
        let mut runs = self.list_runs_before(&purge.workflow, RunStatus::Running, None);
        runs.all(|id| {
            get_final_version(&self.runs[id]).is_none_or(|version| version > purge.last_version)
        })
    }

    pub fn iter_ready_purges(&self) -> impl Iterator<Item = &Purge> {
        self.iter_purges()
            .filter(|purge| self.is_purge_ready(purge))
    }

    /// Returns the purge of the workflow that had `version`, if it is pending.
    fn find_purge(&self, workflow: &WorkflowId, version: u64) -> Option<&Purge> {
        let (_, purge) = self.purges.range((workflow.clone(), version)..).next()?;
        (purge.workflow == *workflow).then_some(purge.as_ref())
    }

    pub(crate) fn put_purge(&mut self, cx: &mut Cx, purge: &Purge, is_pending: bool) {
        let key = Key::new(PURGE)
            .with_part(&purge.workflow)
            .with_part(purge.last_version.to_string());
        let row = store_row(cx, key, is_pending.then(|| purge.clone()));
        set_or_remove_entry(&mut self.purges, &purge.get_map_key(), row);
    }

    pub(super) fn restore_purge(
        &mut self,
        workflow: &str,
        last_version: &str,
        row: Option<EncodedRow>,
    ) -> anyhow::Result<()> {
        let map_key = (workflow.into(), last_version.parse()?);
        set_or_remove_entry(&mut self.purges, &map_key, decode_row(row)?);
        Ok(())
    }

    /// Indexes the finished run `id` for a purge, unless its workflow's history will list it.
    pub(crate) fn index_for_purge(
        &self,
        cx: &mut Cx,
        (id, run): (&RunId, &Run),
        summary: &StoredMessage<v1::Run>,
        expires_at: Option<Timestamp>,
    ) {
        if run.derived_graph.is_none() {
            if let Some(purge) = self.find_purge(&run.workflow, summary.0.workflow_version) {
                cx.save_archive_row(
                    purge.get_history_prefix().with_part(id),
                    summary,
                    expires_at,
                );
            }
            return;
        }
        let mut ancestors = run
            .parent
            .iter()
            .flat_map(|parent| self.iter_lineage(&parent.step.run));
        let Some((_, owner)) = ancestors.find(|(_, ancestor)| ancestor.derived_graph.is_none())
        else {
            return;
        };
        let purge =
            get_final_version(owner).and_then(|version| self.find_purge(&owner.workflow, version));
        let prefix = match purge {
            Some(purge) => purge.get_derived_runs_prefix(),
            None => self.get_workflow_prefix(DERIVED_RUNS, &owner.workflow),
        };
        cx.save_archive_row(prefix.with_part(id), &run.workflow, expires_at);
    }
}

/// Returns the workflow version on which `run` ended, or `None` if it is in progress.
fn get_final_version(run: &Run) -> Option<u64> {
    match &run.phase {
        Phase::Releasing(final_state) => Some(final_state.progress.workflow_version),
        _ => None,
    }
}
