//! Saves a workflow, after checking its version, id and name.

use std::{collections::BTreeMap, sync::Arc};

use copse_core::{Error, Result, limit};
use copse_proto::v1::{self, ErrorReason};

use crate::{
    engine::{
        Cx, Engine,
        state::{archive, version_history},
    },
    graph::{Graph, get_approvers},
};

pub(crate) const MAX_WORKFLOWS: usize = 10_000;

impl Engine {
    /// Saves a validated definition, and returns it as stored.
    pub fn save_workflow(
        &mut self,
        cx: &mut Cx,
        definition: &v1::Workflow,
        expected_version: Option<u64>,
    ) -> Result<v1::Workflow> {
        let mut definition = definition.clone();
        if definition.id.is_empty() {
            definition.id = cx.generate_id().to_string();
        }
        let old_graph = self.workflows().get(definition.id.as_str()).cloned();
        definition.version = old_graph
            .as_ref()
            .map_or(0, |old_graph| old_graph.version());
        definition.saved_by = old_graph
            .as_ref()
            .map(|old_graph| old_graph.definition.saved_by.clone())
            .unwrap_or_default();
        check_version(&definition, expected_version)?;
        self.check_names(&definition)?;
        self.check_ceiling(&definition)?;
        if old_graph
            .as_ref()
            .is_some_and(|old_graph| old_graph.definition == definition)
        {
            return Ok(definition);
        }

        if old_graph.is_none() {
            let workflow_count = self.workflows().len() + 1;
            limit::check_stored_count(
                "workflows in a namespace",
                workflow_count,
                MAX_WORKFLOWS,
                "delete one first",
            )?;
            let id = definition.id.as_str().into();
            let deleted_version = cx.get_archived(&archive::get_deleted_workflow_key(&id));
            self.put_deleted_version(cx, &id, deleted_version);
            definition.version = deleted_version.unwrap_or_default();
        }
        definition.version += 1;
        definition.saved_by = cx.get_actor_name().unwrap_or_default().into();
        add_audit_notes(cx, old_graph.as_deref(), &definition);
        let graph = Arc::new(Graph::compile(definition.clone()));
        self.check_not_migrating(&graph.id)?;
        self.put_workflow(cx, &graph);
        version_history::append_version(cx, &graph, old_graph.as_ref());
        self.update_triggers(cx, &graph.id, old_graph.as_deref());
        if let Some(old_graph) = old_graph {
            self.start_migration(cx, &old_graph);
        }
        Ok(definition)
    }

    /// Rejects an id or name that resolves to another workflow, because callers may use either.
    fn check_names(&self, definition: &v1::Workflow) -> Result<()> {
        let stored_workflow = self.workflows().get(definition.id.as_str());
        for name in [&definition.id, &definition.name] {
            let lowercase_name = name.to_lowercase();
            let get_id = |id: &str| self.workflows().get(id).map(|graph| &graph.id);
            // Card routing resolves `Weekly` to `weekly`, so a new id or name must not shadow that
            // spelling.
            let is_new = stored_workflow.is_none_or(|old_graph| {
                *name != old_graph.definition.id && *name != old_graph.definition.name
            });
            let id_match = get_id(&lowercase_name).filter(|_| is_new);
            let name_match = self.indexes().names.first(&lowercase_name);
            let mut matching_ids = [get_id(name), id_match, name_match].into_iter().flatten();
            if let Some(other_id) = matching_ids.find(|id| id.as_str() != definition.id) {
                let message = format!(
                    "{name:?} already names the workflow {other_id}; choose another name, or save \
                     with the id {other_id} to replace that workflow"
                );
                return Err(Error::new(ErrorReason::NameTaken, message));
            }
        }
        Ok(())
    }
}

/// Names the saved workflow and its version in the audit event, and whether its approvers changed.
fn add_audit_notes(cx: &mut Cx, old_graph: Option<&Graph>, definition: &v1::Workflow) {
    fn list_approvers(workflow: &v1::Workflow) -> BTreeMap<&str, &[String]> {
        let nodes = workflow.nodes.iter();
        let approvers = nodes.map(|node| (node.id.as_str(), get_approvers(node)));
        approvers.filter(|(_, names)| !names.is_empty()).collect()
    }
    let mut details = format!("version={}", definition.version);
    let old_approvers = old_graph.map(|graph| list_approvers(&graph.definition));
    if old_approvers.is_some_and(|approvers| approvers != list_approvers(definition)) {
        details += " approvers_changed=true";
    }
    cx.get_audit_notes()
        .changes
        .push((definition.id.clone(), details));
}

pub(super) fn check_version(
    stored_workflow: &v1::Workflow,
    expected_version: Option<u64>,
) -> Result<()> {
    let Some(expected) = expected_version.filter(|&expected| expected != stored_workflow.version)
    else {
        return Ok(());
    };
    let message = match (&stored_workflow.id, stored_workflow.version) {
        (id, 0) => format!("there is no workflow {id} to be at version {expected}; expect 0"),
        (id, version) => format!(
            "{id} is at version {version}, not {expected}; read it again, and redo the edit on that"
        ),
    };
    Err(Error::new(ErrorReason::VersionConflict, message))
}
