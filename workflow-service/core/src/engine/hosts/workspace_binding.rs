//! Binds a run and its descendants to the workspace root that holds, or may hold, their files.
//!
//! A delivery binds the run before the step can write a file, so neither a parallel step nor the
//! host's death can split the files. The run is unbound when every delivered step is known to have
//! left no work.
//!
//! The top-level run's `RunWorkspace` is the authority. `DispatchConstraint::workspace_root_id` is a
//! cache that selects a run's ready queue, and is set only when a poll from another root finds the
//! run's step. So binding costs the same for any number of descendants.

use copse_proto::v1::{self, AttemptEnd, FailureCode, step_report::Report as Kind};

use super::poll::Poll;
use crate::{
    engine::{
        Cx, Engine,
        state::records::{Failure, NodeState, RunWorkspace},
    },
    ids::{HostId, RunId, StepId, WorkspaceRootId},
};

/// The maximum length of `Workspace.path` and `Workspace.branch`.
const MAX_LOCATION_CHARS: usize = 4096;

pub(super) fn check_workspace(workspace: &v1::Workspace) -> Result<(), String> {
    copse_core::text::validate_id("workspace.root_id", &workspace.root_id)
        .map_err(|error| error.to_string())?;
    for (field, text) in [("path", &workspace.path), ("branch", &workspace.branch)] {
        if text.chars().count() > MAX_LOCATION_CHARS {
            return Err(format!(
                "workspace.{field} may have at most {MAX_LOCATION_CHARS} characters"
            ));
        }
    }
    Ok(())
}

impl Engine {
    /// If `run` is bound to a workspace root other than that of `poll`, moves its ready steps out of
    /// the queues of `poll`, and returns `true`.
    pub(super) fn requeue_for_workspace(&mut self, cx: &mut Cx, run: &RunId, poll: &Poll) -> bool {
        let root_id = self.get_bound_workspace(run).map(|(root_id, _)| root_id);
        if root_id.is_none() || root_id == poll.filter.workspace_root_id.as_ref() {
            return false;
        }
        let root_id = root_id.cloned();
        self.update_constraint(cx, run, |run| {
            // The workspace takes precedence over `same_host`.
            (run.constraint.workspace_root_id, run.constraint.host) = (root_id, None);
        });
        true
    }

    /// Records the delivery of a step of `run` to `host`, whose workspaces are in `root_id`.
    pub(crate) fn bind_workspace(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        host: &HostId,
        root_id: &WorkspaceRootId,
    ) {
        let top_run = self.get_root_run_id(run).clone();
        self.update_workspace(cx, &top_run, |workspace| {
            if !workspace.has_work {
                workspace.root_id = Some(root_id.clone());
                workspace.unreported_count += 1;
            }
        });
        let owner = self.get_workspace_owner(run).clone();
        if owner != *run {
            self.update_workspace(cx, &owner, |workspace| {
                workspace.child_hosts.insert(host.clone());
            });
        }
    }

    /// Applies the workspace state in a report of `kind` on the active attempt of `step`. If the
    /// report shows that the run's work is gone, fails the run and returns the cause.
    pub(super) fn record_workspace(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        kind: &Kind,
        state: Option<&v1::Workspace>,
    ) -> Option<String> {
        let assignment = self.get_node_state(step).get_host_assignment();
        if !assignment?.has_workspace {
            return None;
        }
        let Some(state) = state else {
            if let Kind::RetryLater(_) = kind {
                self.cancel_offer_binding(cx, step);
            }
            return None;
        };
        let owner = self.get_workspace_owner(&step.run).clone();
        if let Some(text) = self.find_workspace_loss(step, &owner, kind, state) {
            self.withdraw_step(cx, step, AttemptEnd::Withdrawn, &text);
            let failure = Failure::at_node(&step.node, FailureCode::WorkspaceLost, text.clone());
            self.fail_run_at(cx, step, failure);
            return Some(text);
        }

        let top_run = self.get_root_run_id(&step.run).clone();
        let root_id = Some(WorkspaceRootId::new(&state.root_id));
        // The host's root has changed since its poll, and the old root is not known to hold work.
        if self
            .get_workspace(&top_run)
            .is_some_and(|workspace| !workspace.has_work && workspace.root_id != root_id)
        {
            self.update_workspace(cx, &top_run, |workspace| {
                workspace.root_id = root_id.clone();
            });
            self.clear_workspace_constraints(cx, &top_run);
        }
        let old = self.get_workspace(&owner).cloned().unwrap_or_default();
        if state.has_work || (owner == top_run && !old.has_work) {
            self.update_workspace(cx, &owner, |workspace| {
                (workspace.root_id, workspace.has_work) = (root_id, state.has_work);
                (workspace.path, workspace.branch) = (state.path.clone(), state.branch.clone());
            });
        }
        if state.has_work && !(old.has_work && old.path == state.path && old.branch == state.branch)
        {
            self.emit_run_change(cx, &owner);
        }
        if !state.has_work && matches!(kind, Kind::Reply(_) | Kind::RetryLater(_)) {
            self.record_step_without_work(cx, &top_run);
        }
        None
    }

    fn find_workspace_loss(
        &self,
        step: &StepId,
        owner: &RunId,
        kind: &Kind,
        state: &v1::Workspace,
    ) -> Option<String> {
        let workspace = self
            .get_workspace(owner)
            .filter(|workspace| workspace.has_work)?;
        let is_offered = matches!(self.get_node_state(step), NodeState::Offered(_));
        let cause = match kind {
            _ if workspace.root_id.as_ref()?.as_str() != state.root_id => {
                format!("its host now has the workspace root {}", state.root_id)
            }
            Kind::Refused(report) if is_offered && !state.has_work => report.reason.trim().into(),
            _ => return None,
        };
        let location = workspace.format_location();
        Some(format!(
            "the run's workspace in {location} is lost: {cause}"
        ))
    }

    /// Undoes `bind_workspace` if `step` has an offer, which is ending without an attempt.
    pub(crate) fn cancel_offer_binding(&mut self, cx: &mut Cx, step: &StepId) {
        if matches!(self.get_node_state(step), NodeState::Offered(offer) if offer.has_workspace) {
            let top_run = self.get_root_run_id(&step.run).clone();
            self.record_step_without_work(cx, &top_run);
        }
    }

    /// Records that a delivered step left no work, and unbinds `top_run` if no other step may have.
    fn record_step_without_work(&mut self, cx: &mut Cx, top_run: &RunId) {
        self.update_workspace(cx, top_run, |workspace| {
            if workspace.has_work {
                return;
            }
            workspace.unreported_count = workspace.unreported_count.saturating_sub(1);
            if workspace.unreported_count == 0 {
                *workspace = RunWorkspace {
                    child_hosts: std::mem::take(&mut workspace.child_hosts),
                    ..RunWorkspace::default()
                };
            }
        });
        if self
            .get_workspace(top_run)
            .is_none_or(|workspace| workspace.root_id.is_none())
        {
            self.clear_workspace_constraints(cx, top_run);
        }
    }

    /// Invalidates the cached root of `top_run` and of its descendants.
    fn clear_workspace_constraints(&mut self, cx: &mut Cx, top_run: &RunId) {
        for run in self.indexes().workspace_queued_runs.clone_keys(top_run) {
            self.update_constraint(cx, &run, |run| run.constraint.workspace_root_id = None);
        }
    }

    /// Binds the new retry `run` to the workspace of `failed_run`.
    pub(crate) fn inherit_workspace(&mut self, cx: &mut Cx, run: &RunId, failed_run: &v1::Run) {
        if let Some(state) = &failed_run.workspace {
            self.update_workspace(cx, run, |workspace| {
                (workspace.root_id, workspace.has_work) =
                    (Some(WorkspaceRootId::new(&state.root_id)), true);
                (workspace.path, workspace.branch) = (state.path.clone(), state.branch.clone());
            });
        }
    }

    /// Gives the workspaces of the lost `host` a full step timeout in which to return.
    pub(super) fn record_workspace_host_loss(&mut self, cx: &mut Cx, root_id: &WorkspaceRootId) {
        let now = cx.now();
        for run in self.indexes().workspaces_by_root.clone_keys(root_id) {
            self.update_workspace(cx, &run, |workspace| workspace.host_lost_at = Some(now));
            self.emit_run_change(cx, &run);
        }
    }
}
