//! Starts runs on schedules and webhooks, and sends notifications about runs.
//!
//! ```text
//!  schedule ─────────────────────┐
//!  webhook_payload ─▶ webhook ───┴─▶ run ─▶ notifications ─▶ outbox ─▶ the service's sender
//!                      └ chain                └ endpoints
//! ```

mod chain;
pub(super) mod endpoints;
mod notifications;
pub(super) mod outbox;
mod schedule;
mod webhook;
pub(super) mod webhook_payload;

use copse_core::{Error, Result};
use copse_proto::v1::{self, ErrorReason};

use super::{Cx, Editor, Engine};
use crate::{graph::Graph, ids::WorkflowId};

/// Fails unless `editor` may replace `old` with `new`. A schedule or webhook starts runs that
/// nobody supervises, so only the owner may define one, or change what it executes.
pub(super) fn check_trigger_editor(
    old: Option<&v1::Workflow>,
    new: &v1::Workflow,
    editor: &Editor,
) -> Result<()> {
    let has_trigger =
        |workflow: &v1::Workflow| workflow.schedule.is_some() || workflow.webhook.is_some();
    if *editor != Editor::Owner && (has_trigger(new) || old.is_some_and(has_trigger)) {
        let message = "only the owner may save or replace a workflow that has a schedule or a \
                       webhook; save yours under a new id, without them";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    Ok(())
}

impl Engine {
    /// Updates the trigger rows of the workflow `id`, which was just saved or deleted. `old_graph`
    /// is its previous version.
    pub(crate) fn update_triggers(
        &mut self,
        cx: &mut Cx,
        id: &WorkflowId,
        old_graph: Option<&Graph>,
    ) {
        let new_graph = self.workflows().get(id).cloned();
        let graphs = [old_graph, new_graph.as_deref()];
        let [old_times, new_times] = graphs.map(|graph| {
            let schedule = graph?.definition.schedule.as_ref()?;
            Some((&schedule.cron, &schedule.time_zone))
        });
        if old_times != new_times {
            self.schedule_next_run(cx, id, 0);
        }
        // A secret is valid for one signature scheme.
        let [old_scheme, new_scheme] =
            graphs.map(|graph| Some(graph?.definition.webhook.as_ref()?.signature));
        if old_scheme != new_scheme {
            self.put_webhook(cx, id, None);
        }
    }

    /// Returns `workflow` with the fields of its schedule and webhook that Copse sets.
    pub fn with_trigger_status(&self, mut workflow: v1::Workflow) -> v1::Workflow {
        let (id, rows) = (workflow.id.as_str(), self.triggers());
        if let (Some(schedule), Some(state)) = (&mut workflow.schedule, rows.schedules.get(id)) {
            schedule.next_run_at = Some(state.next_run_at.into());
            schedule.skipped_count = state.skipped_count;
        }
        if let Some(webhook) = &mut workflow.webhook {
            webhook.enabled = rows.webhooks.contains_key(id);
        }
        workflow
    }
}
