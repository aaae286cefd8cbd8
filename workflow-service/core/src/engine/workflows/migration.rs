//! Migrates a workflow's started runs to a newly saved version, a bounded number in each commit.
//!
//! A run follows the previous version until it is migrated. Most saves migrate every run in their
//! own commit, and store no [`Migration`].

use std::{ops::Bound, sync::Arc};

use copse_core::{Error, Result};
use copse_proto::v1::ErrorReason;

use crate::{
    engine::{
        Cx, Engine,
        state::{archive, records::Migration},
    },
    graph::Graph,
    ids::{RunId, WorkflowId},
};

/// The work limit of one commit: the number of runs migrated, times the graph's node and edge
/// count.
pub(crate) const MIGRATION_BUDGET: usize = 4096;

impl Engine {
    /// Returns whether any run of `workflow`, an id or name, still follows its previous version.
    pub fn is_migrating(&self, workflow: &str) -> bool {
        self.find_workflow(workflow)
            .is_some_and(|graph| self.migrations().contains_key(&graph.id))
    }

    pub(super) fn check_not_migrating(&self, workflow: &WorkflowId) -> Result<()> {
        if self.migrations().contains_key(workflow) {
            let message =
                format!("the runs of {workflow} are still moving to its last save; retry");
            return Err(Error::new(ErrorReason::Overloaded, message));
        }
        Ok(())
    }

    /// Starts to migrate the runs from `previous_version` to the version that has just replaced it.
    pub(crate) fn start_migration(&mut self, cx: &mut Cx, previous_version: &Arc<Graph>) {
        let workflow = &previous_version.id;
        let final_run_id = self.indexes().started.iter_descending(workflow, ..).next();
        let Some(final_run_id) = final_run_id.cloned() else {
            archive::store_workflow_version(cx, previous_version);
            return self.fill_slots(cx, workflow);
        };
        let last_migrated_run_id = RunId::new("");
        self.put_previous_workflow(cx, workflow, Some(previous_version.clone()));
        self.put_migration(
            cx,
            workflow,
            Some(Migration {
                last_migrated_run_id,
                final_run_id,
            }),
        );
        self.migrate_next_runs(cx, workflow);
        // If the migration is complete, `end_migration` has archived the previous version.
        // Otherwise it is archived here, because reads of the unmigrated runs need its row.
        if self.migrations().contains_key(workflow) {
            archive::store_workflow_version(cx, previous_version);
        }
        self.fill_slots(cx, workflow);
    }

    pub(crate) fn continue_migration(&mut self, cx: &mut Cx, workflow: &WorkflowId) {
        self.migrate_next_runs(cx, workflow);
        self.fill_slots(cx, workflow);
    }

    /// Migrates as many runs as [`MIGRATION_BUDGET`] allows, and at least one.
    fn migrate_next_runs(&mut self, cx: &mut Cx, workflow: &WorkflowId) {
        let previous_version = self.previous_workflows()[workflow].clone();
        let new_graph = self.workflows()[workflow].clone();
        let Migration {
            last_migrated_run_id,
            final_run_id,
        } = Migration::clone(&self.migrations()[workflow]);
        let get_size = |graph: &Graph| graph.nodes().len() + graph.definition.edges.len();
        let run_count =
            MIGRATION_BUDGET.div_ceil(get_size(&previous_version.graph).max(get_size(&new_graph)));

        let range = (
            Bound::Excluded(last_migrated_run_id),
            Bound::Included(final_run_id.clone()),
        );
        let remaining_runs = self.indexes().started.iter_ascending(workflow, range);
        // Takes `run_count + 1` runs to detect whether the migration needs another commit.
        let runs: Vec<_> = remaining_runs.take(run_count + 1).cloned().collect();
        for run in runs.iter().take(run_count) {
            // This check precedes the migration, so that a failed run ends on the graph that still
            // has the removed node.
            self.fail_if_active_node_removed(cx, run, &new_graph);
            let migration = Migration {
                last_migrated_run_id: run.clone(),
                final_run_id: final_run_id.clone(),
            };
            self.put_migration(cx, workflow, Some(migration));
            self.migrate_run(cx, run, &new_graph, &previous_version);
            self.enforce_budgets(cx, std::slice::from_ref(run));
        }
        if runs.len() <= run_count {
            self.end_migration(cx, workflow);
        }
    }

    /// Archives the previous version with an expiry that covers every run that ended on it.
    pub(super) fn end_migration(&mut self, cx: &mut Cx, workflow: &WorkflowId) {
        if let Some(previous_version) = self.previous_workflows().get(workflow) {
            archive::store_workflow_version(cx, &previous_version.graph);
            self.put_previous_workflow(cx, workflow, None);
            self.put_migration(cx, workflow, None);
        }
    }
}
