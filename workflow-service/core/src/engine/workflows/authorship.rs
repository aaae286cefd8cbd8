//! Authorizes changes to a workflow, and records which bots are its authors.
//!
//! A save only adds to `authors`, since an edit may keep any part of an earlier author's
//! definition. Only the owner's explicit `take_over` clears `authors`.

use copse_core::{Error, Identity, Result, limit, text};
use copse_proto::v1::{self, ErrorReason};

use super::save::check_version;
use crate::{
    engine::{
        Cx, Engine, ResolvedBots, progress::budget, steps::system_prompt,
        triggers::check_trigger_editor,
    },
    graph::{get_approvers, list_authors},
    node_kind::NodeKind,
};

/// The maximum length of `authors`. Each author is checked on every `CheckTool` of a connector.
const MAX_AUTHORS: usize = 64;

/// The caller of a command that changes a workflow.
#[derive(Clone, Debug, PartialEq)]
pub enum Editor {
    Owner,
    /// A host token with no `copse-caller`.
    Host,
    /// A bot, identified by its token or by `copse-caller`.
    Bot(Identity),
}

/// A `SaveWorkflow` call.
pub struct SaveCommand {
    /// The validated definition.
    pub workflow: v1::Workflow,
    pub expected_version: Option<u64>,
    pub take_over: bool,
    pub editor: Editor,
    /// The look-up results for each node's `bot_id`, and for [`Engine::list_bots_to_authorize`].
    pub bots: ResolvedBots,
}

/// Returns the bot that last changed the graph, or `None` if the owner did.
fn get_last_author(workflow: &v1::Workflow) -> Option<Identity> {
    list_authors(workflow)
        .pop()
        .filter(|_| !workflow.authored_by.is_empty())
}

impl Engine {
    /// Saves one workflow, and checks its calls.
    pub fn submit_workflow(&mut self, cx: &mut Cx, command: &SaveCommand) -> Result<v1::Workflow> {
        let workflow = self.save_as_editor(cx, command)?;
        self.check_calls(&self.workflows()[workflow.id.as_str()])?;
        Ok(workflow)
    }

    /// Checks the editor's permissions and each `bot_id`, sets the authors, and saves the workflow.
    pub(super) fn save_as_editor(
        &mut self,
        cx: &mut Cx,
        command: &SaveCommand,
    ) -> Result<v1::Workflow> {
        let stored_workflow = self.workflows().get(command.workflow.id.as_str());
        let stored_workflow = stored_workflow.map(|graph| &graph.definition);
        if let Some(stored_workflow) = stored_workflow {
            // The version is checked first, so that an attempt to create a workflow reports that
            // its id is in use.
            check_version(stored_workflow, command.expected_version)?;
            check_ownership(stored_workflow, &command.editor, &command.bots)?;
            check_approvals(stored_workflow, &command.editor)?;
            if let Editor::Bot(_) = command.editor {
                budget::check_not_raised(
                    stored_workflow.budget.into(),
                    command.workflow.budget.into(),
                )?;
            }
        }
        check_commands(stored_workflow, command)?;
        check_trigger_editor(stored_workflow, &command.workflow, &command.editor)?;
        let (authored_by, authors) = assign_authors(stored_workflow, command)?;
        let workflow = v1::Workflow {
            authored_by,
            authors,
            ..command.workflow.clone()
        };
        system_prompt::check_base_bots(&workflow, &command.bots)?;
        self.save_workflow(cx, &workflow, command.expected_version)
    }

    /// Returns the bot ids that must be resolved before `editor` may change `workflow`, an id or
    /// name.
    pub fn list_bots_to_authorize(&self, workflow: &str, editor: &Editor) -> Vec<String> {
        let (Editor::Bot(bot), Some(graph)) = (editor, self.find_workflow(workflow)) else {
            return Vec::new();
        };
        match get_last_author(&graph.definition) {
            Some(author) if author == *bot => Vec::new(),
            author => author
                .iter()
                .chain([bot])
                .map(Identity::to_string)
                .collect(),
        }
    }

    /// Fails unless `editor` may update, reset or delete the workflow with this id or name.
    pub fn authorize_change(
        &self,
        workflow: &str,
        editor: &Editor,
        bots: &ResolvedBots,
    ) -> Result<()> {
        check_ownership(&self.get_workflow(workflow)?.definition, editor, bots)
    }
}

/// Fails if `editor` is a bot other than the last author of `stored_workflow`, an ancestor of that
/// author, or the Main. A bot that is missing from `bots` grants no permission, so a concurrent
/// change of author fails closed.
fn check_ownership(
    stored_workflow: &v1::Workflow,
    editor: &Editor,
    bots: &ResolvedBots,
) -> Result<()> {
    let Editor::Bot(bot) = editor else {
        return Ok(());
    };
    let author = get_last_author(stored_workflow);
    let resolved_author = author
        .as_ref()
        .and_then(|author| bots.get_by_identity(author));
    let is_ancestor = resolved_author.is_some_and(|author| author.ancestors.contains(&bot.into()));
    let is_main = bots.get_by_identity(bot).is_some_and(|bot| bot.main);
    if author.as_ref() == Some(bot) || is_ancestor || is_main {
        return Ok(());
    }
    let author = match author {
        None => "the owner".to_owned(),
        Some(author) if author.get_id() == bot.get_id() => {
            "a removed bot with the same id".to_owned()
        }
        Some(author) => format!("the bot {}", text::quote_text(author.get_id())),
    };
    let message = format!(
        "the workflow {} was written by {author}, and {} may change only a workflow that it, or a \
         bot below it, wrote; save yours under a new id",
        text::quote_text(&stored_workflow.id),
        text::quote_text(bot.get_id()),
    );
    Err(Error::new(ErrorReason::NotPermitted, message))
}

/// Restricts who may replace a workflow that has an approval. Started runs follow a save, so
/// removing the approval would bypass it.
fn check_approvals(stored_workflow: &v1::Workflow, editor: &Editor) -> Result<()> {
    let has_approvers = |node| !get_approvers(node).is_empty();
    if *editor != Editor::Owner && stored_workflow.nodes.iter().any(has_approvers) {
        let message = "only the owner may replace a workflow that has an approval with approvers; \
                       save yours under a new id";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    let is_allowed = match editor {
        Editor::Owner => true,
        Editor::Host => false,
        Editor::Bot(bot) => get_last_author(stored_workflow).as_ref() == Some(bot),
    };
    if !is_allowed
        && stored_workflow
            .nodes
            .iter()
            .any(|node| NodeKind::from(node).is_approval())
    {
        let message = "only the owner, or the bot that wrote it, may replace a workflow that has \
                       an approval; save yours under a new id";
        return Err(Error::new(ErrorReason::NotPermitted, message));
    }
    Ok(())
}

/// Lets only the owner save or replace a workflow that has a command. Even an edit that keeps the
/// command could change its inputs, or remove the checks around it.
fn check_commands(stored_workflow: Option<&v1::Workflow>, command: &SaveCommand) -> Result<()> {
    let workflows = [&command.workflow].into_iter().chain(stored_workflow);
    let mut nodes = workflows.flat_map(|workflow| &workflow.nodes);
    match nodes.find(|node| !node.command.is_empty()) {
        Some(node) if command.editor != Editor::Owner => {
            let message = format!(
                "only the owner may save or replace a workflow that has a command, as the node {} does",
                text::quote_text(&node.id)
            );
            Err(Error::new(ErrorReason::NotPermitted, message))
        }
        _ => Ok(()),
    }
}

/// Returns the `authored_by` and `authors` values to store for `command`.
fn assign_authors(
    stored_workflow: Option<&v1::Workflow>,
    command: &SaveCommand,
) -> Result<(String, Vec<v1::BotIdentity>)> {
    let mut authors = match (stored_workflow, &command.editor) {
        (Some(stored_workflow), _)
            if !command.take_over && has_same_graph(stored_workflow, &command.workflow) =>
        {
            return Ok((
                stored_workflow.authored_by.clone(),
                stored_workflow.authors.clone(),
            ));
        }
        (_, Editor::Owner | Editor::Host) if command.take_over => Vec::new(),
        (Some(stored_workflow), _) => list_authors(stored_workflow),
        (None, Editor::Owner | Editor::Host) => parse_authors(&command.workflow.authors)?,
        (None, Editor::Bot(_)) => Vec::new(),
    };
    let mut authored_by = String::new();
    if let Editor::Bot(bot) = &command.editor {
        authors.retain(|author| author != bot);
        authors.push(bot.clone());
        authored_by = bot.to_string();
    }
    let hint = "save it under a new id, or have the owner take it over";
    limit::check_stored_count("authors of a workflow", authors.len(), MAX_AUTHORS, hint)?;
    Ok((authored_by, authors.iter().map(Into::into).collect()))
}

/// Validates the `authors` that a copy carries over from its original.
fn parse_authors(authors: &[v1::BotIdentity]) -> Result<Vec<Identity>> {
    let parse_author = |(index, author): (usize, &v1::BotIdentity)| {
        let field = format!("workflow.authors[{index}]");
        text::validate_id(&format!("{field}.id"), &author.id)?;
        text::check_length(
            &format!("{field}.incarnation"),
            &author.incarnation,
            text::MAX_ID_CHARS,
        )?;
        Ok(author.into())
    };
    authors.iter().enumerate().map(parse_author).collect()
}

/// Returns whether the nodes and edges of `old` and `new` are equal, ignoring node positions.
fn has_same_graph(old: &v1::Workflow, new: &v1::Workflow) -> bool {
    let clear_position = |node: &v1::Node| v1::Node {
        position: None,
        ..node.clone()
    };
    let [old_nodes, new_nodes] =
        [old, new].map(|workflow| workflow.nodes.iter().map(clear_position));
    old.edges == new.edges && old_nodes.eq(new_nodes)
}
