//! Stores and looks up the runs' workspace records.

use std::sync::Arc;

use copse_core::{
    Timestamp,
    state::{
        Key,
        rows::{set_or_remove_entry, store_row},
    },
};
use copse_proto::v1;

use super::records::RunWorkspace;
use crate::{
    engine::{Cx, Engine},
    ids::{RunId, WorkspaceRootId},
    requirements::Requirements,
};

pub(super) const WORKSPACE: &str = "workspace";

impl Engine {
    pub(crate) fn get_workspace(&self, run: &RunId) -> Option<&RunWorkspace> {
        self.workspaces.get(run).map(AsRef::as_ref)
    }

    /// Returns the run whose workspace `run` uses: `run` itself, or its farthest ancestor with the
    /// same origin.
    pub(crate) fn get_workspace_owner<'a>(&'a self, run: &'a RunId) -> &'a RunId {
        let Some(origin) = &self.runs[run].origin else {
            return run;
        };
        self.iter_lineage(run)
            .take_while(|(id, ancestor)| ancestor.origin.as_ref().unwrap_or(id) == origin)
            .last()
            .map_or(run, |(id, _)| id)
    }

    /// Returns the workspace root to which the steps of `run` are restricted, and the record that
    /// restricts them. A reserved run is restricted to its host instead.
    pub(crate) fn get_bound_workspace(
        &self,
        run: &RunId,
    ) -> Option<(&WorkspaceRootId, &RunWorkspace)> {
        if self.workspaces.is_empty() || self.runs.get(run)?.constraint.is_reserved {
            return None;
        }
        let workspace = self.get_workspace(self.get_root_run_id(run))?;
        Some((workspace.root_id.as_ref()?, workspace))
    }

    /// Returns the `RunNode.wait` of a ready step of `run` that no live host can take, if `run` is
    /// bound to a workspace.
    pub(super) fn build_workspace_wait(
        &self,
        run: &RunId,
        requirements: Option<&Requirements>,
        deadline: Timestamp,
    ) -> Option<v1::NodeWait> {
        let (_, workspace) = self.get_bound_workspace(run)?;
        let step_timeout = self.get_run_graph(run).step_timeout();
        let extended_deadline = workspace.host_lost_at.map(|time| time + step_timeout);
        let text = format!(
            "the run's files are in {}, and no live host there can take the step; start one with \
             the same directory, --work-dir and --workspace, and with {}",
            workspace.format_location(),
            Requirements::format_flags(requirements)
        );
        Some(v1::NodeWait {
            cause: v1::WaitCause::Workspace.into(),
            text,
            until: extended_deadline.max(Some(deadline)).map(Into::into),
        })
    }

    /// Applies `update_fn` to the workspace record of `run`, and stores it if it changed.
    pub(crate) fn update_workspace(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        update_fn: impl FnOnce(&mut RunWorkspace),
    ) {
        let old = self.get_workspace(run);
        let mut workspace = old.cloned().unwrap_or_default();
        update_fn(&mut workspace);
        let new = Some(workspace).filter(|workspace| *workspace != RunWorkspace::default());
        if new.as_ref() != old {
            let row = store_row(cx, Key::new(WORKSPACE).with_part(run), new);
            self.index_workspace(run, row);
        }
    }

    pub(super) fn index_workspace(&mut self, run: &RunId, new: Option<Arc<RunWorkspace>>) {
        let new_root_id = new.as_ref().and_then(|workspace| workspace.root_id.clone());
        let old = set_or_remove_entry(&mut self.workspaces, run, new);
        let index = &mut self.indexes.workspaces_by_root;
        if let Some(root_id) = old
            .as_ref()
            .and_then(|workspace| workspace.root_id.as_ref())
        {
            index.toggle(root_id, run.clone(), false);
        }
        if let Some(root_id) = &new_root_id {
            index.toggle(root_id, run.clone(), true);
        }
    }
}
