//! Saves a set of workflows in one commit, and records the source that they came from.

use std::collections::HashSet;

use copse_core::{Error, Result, Violation, text};
use copse_proto::v1::{self, ErrorReason};

use crate::{
    engine::{Cx, Editor, Engine, SaveCommand},
    graph::list_earlier_authors,
    ids::WorkflowId,
};

/// The maximum number of workflows that one command saves, and that it deletes.
pub const MAX_APPLIED_WORKFLOWS: usize = 1000;
const MAX_SOURCE_CHARS: usize = 1024;
/// The maximum number of sources of a workflow. A further source replaces the oldest.
const MAX_SOURCES: usize = 16;

/// An `ApplyWorkflows` call.
pub struct ApplyCommand {
    /// The result of validating each save. Invalid ones are included, so that one response has the
    /// violations of all.
    pub saves: Vec<Result<SaveCommand>>,
    pub unchanged_ids: Vec<WorkflowId>,
    /// Empty if the workflows have no source.
    pub source: String,
    pub prune: bool,
    pub take_over: bool,
    pub editor: Editor,
}

impl ApplyCommand {
    pub(super) fn iter_saved_workflows(&self) -> impl Iterator<Item = &v1::Workflow> {
        self.saves.iter().flatten().map(|save| &save.workflow)
    }

    /// Iterates over the ids in the request. That of a new workflow may be empty.
    pub(super) fn iter_listed_ids(&self) -> impl Iterator<Item = &str> {
        let saved_ids = self
            .iter_saved_workflows()
            .map(|workflow| workflow.id.as_str());
        saved_ids.chain(self.unchanged_ids.iter().map(|id| id.as_str()))
    }

    fn validate_request(&self) -> Result<()> {
        if self.prune && self.editor != Editor::Owner {
            let message = "only the owner may prune workflows";
            return Err(Error::new(ErrorReason::NotPermitted, message));
        }
        if self.prune || !self.source.is_empty() {
            text::validate_name("source", &self.source, MAX_SOURCE_CHARS)?;
        }
        if self.prune && self.saves.is_empty() && self.unchanged_ids.is_empty() {
            let description = "requires at least one workflow in saves or unchanged";
            return Err(Error::invalid_field("prune", description));
        }
        let mut seen_ids = HashSet::new();
        let mut ids = self.iter_listed_ids().filter(|id| !id.is_empty());
        match ids.find(|id| !seen_ids.insert(*id)) {
            Some(id) => Err(Error::invalid_field(
                "saves",
                format!("the request lists the id {} twice", text::quote_text(id)),
            )),
            None => Ok(()),
        }
    }
}

impl Engine {
    pub fn apply_workflows(
        &mut self,
        cx: &mut Cx,
        command: &ApplyCommand,
    ) -> Result<v1::ApplyWorkflowsResponse> {
        command.validate_request()?;
        if let Some(id) = command
            .unchanged_ids
            .iter()
            .find(|id| !self.workflows().contains_key(id.as_str()))
        {
            let message = format!("no workflow has the id {}", text::quote_text(id.as_str()));
            return Err(Error::new(ErrorReason::WorkflowNotFound, message));
        }
        let old_workflows = self.workflows().clone();
        let mut response = v1::ApplyWorkflowsResponse::default();
        // Pruning precedes the saves, so that a new workflow can take a deleted one's name.
        if command.prune {
            (response.deleted, response.kept) = self.prune_workflows(cx, command)?;
        }
        for workflow in self.save_all_workflows(cx, &command.saves)? {
            let old_graph = old_workflows.get(workflow.id.as_str());
            if old_graph.is_none_or(|graph| graph.version() != workflow.version) {
                response.changed.push(workflow.id.clone());
            }
            response.saved.push(v1::SavedWorkflow {
                earlier_authors: list_earlier_authors(&workflow),
                version: workflow.version,
                id: workflow.id,
            });
        }
        // A source decides what a later prune deletes, so only the owner may set one.
        if command.editor == Editor::Owner && !command.source.is_empty() {
            let saved_ids = response
                .saved
                .iter()
                .map(|saved| WorkflowId::new(&saved.id));
            for id in saved_ids.chain(command.unchanged_ids.iter().cloned()) {
                response.retained_count +=
                    u32::from(self.get_sources(&id).contains(&command.source));
                self.add_source(cx, &id, command);
            }
        }
        Ok(response)
    }

    /// Saves each of `saves`, and then checks their calls. Returns the workflows in request order.
    fn save_all_workflows(
        &mut self,
        cx: &mut Cx,
        saves: &[Result<SaveCommand>],
    ) -> Result<Vec<v1::Workflow>> {
        // New workflows are saved first, because migrating a run can start a step that calls one.
        let mut ordered_saves: Vec<_> = saves.iter().enumerate().collect();
        ordered_saves.sort_by_key(|(_, save)| {
            save.as_ref()
                .is_ok_and(|save| self.workflows().contains_key(save.workflow.id.as_str()))
        });
        let (mut results, mut postponed_saves) = (Vec::new(), Vec::new());
        for (index, save) in ordered_saves {
            match save {
                Err(error) => results.push((index, Err(error.clone()))),
                Ok(save) => match self.save_as_editor(cx, save) {
                    // A later save may release the name.
                    Err(error) if error.reason == ErrorReason::NameTaken => {
                        postponed_saves.push((index, save));
                    }
                    result => results.push((index, result)),
                },
            }
        }
        for (index, save) in postponed_saves {
            results.push((index, self.save_as_editor(cx, save)));
        }
        results.sort_by_key(|(index, _)| *index);
        let workflows = collect_results(results.into_iter().map(|(_, result)| result))?;
        collect_results(
            workflows
                .iter()
                .map(|workflow| self.check_calls(&self.workflows()[workflow.id.as_str()])),
        )?;
        Ok(workflows)
    }

    fn add_source(&mut self, cx: &mut Cx, id: &WorkflowId, command: &ApplyCommand) {
        let mut sources = self.get_sources(id).to_vec();
        if command.take_over {
            sources.clear();
        }
        if !sources.contains(&command.source) {
            sources.push(command.source.clone());
        }
        if sources.len() > MAX_SOURCES {
            sources.remove(0);
        }
        self.put_sources(cx, id, sources);
    }
}

/// Returns the values of `results`, which has one entry for each save. Otherwise fails with the
/// violations of all, or with the first error that has none.
fn collect_results<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut values, mut violations) = (Vec::new(), Vec::new());
    for (index, result) in results.enumerate() {
        let mut add_violation = |field: &str, description: String| {
            violations.push(Violation::new(
                format!("saves[{index}].{field}"),
                description,
            ));
        };
        match result {
            Ok(value) => values.push(value),
            Err(error) if error.reason == ErrorReason::NameTaken => {
                add_violation("workflow.name", error.message);
            }
            Err(error) if error.violations.is_empty() => return Err(error),
            Err(error) => {
                for violation in error.violations {
                    add_violation(&violation.field, violation.description);
                }
            }
        }
    }
    if violations.is_empty() {
        return Ok(values);
    }
    Err(Error::from_violations(
        ErrorReason::InvalidWorkflow,
        violations,
    ))
}
