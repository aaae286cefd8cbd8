//! Deletes the workflows that their source no longer has, unless something still depends on them.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use copse_core::{Result, text::quote_text};
use copse_proto::v1::{self, RunStatus};

use crate::{
    engine::{ApplyCommand, ClearMode, Cx, Engine, MAX_APPLIED_WORKFLOWS},
    graph::{list_authors, templates},
    ids::WorkflowId,
};

/// The workflows of a source that a request does not list.
#[derive(Default)]
struct PrunePlan {
    deleted_ids: BTreeSet<WorkflowId>,
    /// Why each of the others is kept.
    reasons: BTreeMap<WorkflowId, String>,
}

impl Engine {
    /// Returns the ids of the deleted workflows, and the unlisted workflows that are kept.
    pub(super) fn prune_workflows(
        &mut self,
        cx: &mut Cx,
        command: &ApplyCommand,
    ) -> Result<(Vec<String>, Vec<v1::KeptWorkflow>)> {
        let listed_ids: HashSet<_> = command.iter_listed_ids().collect();
        let ids = self.workflows().keys();
        let unlisted_ids: Vec<_> = ids
            .filter(|id| !listed_ids.contains(id.as_str()))
            .filter(|id| self.get_sources(id).contains(&command.source))
            .cloned()
            .collect();
        let mut plan = PrunePlan::default();
        for id in unlisted_ids {
            let mut other_sources = self.get_sources(&id).to_vec();
            other_sources.retain(|source| *source != command.source);
            if let Some(reason) = describe_other_origin(&id, &other_sources) {
                // The source is removed, so that the last source to drop a workflow deletes it.
                self.put_sources(cx, &id, other_sources);
                plan.reasons.insert(id, reason);
            } else if let Some(reason) = self.describe_use(&id) {
                plan.reasons.insert(id, reason);
            } else if plan.deleted_ids.len() == MAX_APPLIED_WORKFLOWS {
                let reason = format!("one prune deletes at most {MAX_APPLIED_WORKFLOWS} workflows");
                plan.reasons.insert(id, reason);
            } else {
                plan.deleted_ids.insert(id);
            }
        }
        self.keep_callees(&mut plan, command);
        for id in &plan.deleted_ids {
            self.clear_lane(cx, id.as_str(), ClearMode::Delete)?;
        }
        let deleted_ids = plan.deleted_ids.iter().map(ToString::to_string);
        let kept_workflows = plan
            .reasons
            .into_iter()
            .map(|(id, reason)| v1::KeptWorkflow {
                id: id.to_string(),
                reason,
            });
        Ok((deleted_ids.collect(), kept_workflows.collect()))
    }

    /// Describes the bot's edit or the runs that deleting the workflow `id` would destroy.
    fn describe_use(&self, id: &WorkflowId) -> Option<String> {
        if let Some(author) = list_authors(&self.workflows()[id].definition).pop() {
            return Some(format!("the bot {} edited it", quote_text(author.get_id())));
        }
        [RunStatus::Queued, RunStatus::Running]
            .into_iter()
            .any(|status| self.list_runs_before(id, status, None).next().is_some())
            .then(|| "it has unfinished runs".into())
    }

    /// Keeps each workflow of `plan` that a workflow which exists after `command` calls, directly or
    /// not.
    fn keep_callees(&self, plan: &mut PrunePlan, command: &ApplyCommand) {
        let saved_workflows = || command.iter_saved_workflows();
        let saved_ids: HashSet<_> = saved_workflows().map(|saved| saved.id.as_str()).collect();
        let saved_names: HashSet<_> = saved_workflows()
            .map(|saved| saved.name.to_lowercase())
            .collect();
        let graphs = self.workflows().values();
        let mut callers: Vec<_> = graphs
            .filter(|graph| {
                !plan.deleted_ids.contains(&graph.id) && !saved_ids.contains(graph.id.as_str())
            })
            .map(|graph| &graph.definition)
            .collect();
        for workflow in saved_workflows() {
            callers.push(workflow);
        }
        while !plan.deleted_ids.is_empty()
            && let Some(caller) = callers.pop()
        {
            for name in caller.nodes.iter().map(|node| node.workflow.as_str()) {
                if !name.is_empty()
                    && !saved_ids.contains(name)
                    && !saved_names.contains(&name.to_lowercase())
                    && let Some(callee) = self.find_workflow(name)
                    && plan.deleted_ids.remove(&callee.id)
                {
                    let reason = format!("the workflow {} calls it", quote_text(&caller.name));
                    plan.reasons.insert(callee.id.clone(), reason);
                    callers.push(&callee.definition);
                }
            }
        }
    }
}

/// Describes where the workflow `id` comes from, apart from the source that is being pruned.
fn describe_other_origin(id: &WorkflowId, other_sources: &[String]) -> Option<String> {
    if templates::get_graphs().iter().any(|graph| graph.id == *id) {
        return Some("it is a built-in workflow".into());
    }
    let source = other_sources.last()?;
    Some(format!("it was also applied from {}", quote_text(source)))
}
