//! Builds a run bot's system prompt from its base bot's prompt and its node's role and prompt.
//!
//! Base prompts are read from the tree service with a run's lease and stored in a separate row, so
//! dispatching a step makes no RPC. A run keeps the prompts that it first read: a later change to a
//! bot must not alter work that a user has approved.

use copse_core::{Error, Identity, Result, Violation, text};
use copse_proto::v1::{self, ErrorReason, FailureCode};

use crate::{
    engine::{
        Cx, Engine, ResolvedBots,
        delegation::assignee::check_assignees,
        state::records::{BasePrompts, Failure},
    },
    graph::{Graph, list_authors},
    ids::{RunId, StepId},
};

/// Fails with one violation for each node whose `bot_id` or `assignee` cannot be used.
pub(crate) fn check_base_bots(workflow: &v1::Workflow, bots: &ResolvedBots) -> Result<()> {
    let authors = list_authors(workflow);
    let mut violations = check_assignees(workflow, bots);
    for (index, node) in workflow.nodes.iter().enumerate() {
        if !node.bot_id.is_empty()
            && let Err(error) = get_base_prompt(&node.bot_id, &authors, bots)
        {
            violations.push(Violation::new(
                format!("workflow.nodes[{index}].bot_id"),
                error,
            ));
        }
    }
    if violations.is_empty() {
        return Ok(());
    }
    Err(Error::from_violations(
        ErrorReason::InvalidWorkflow,
        violations,
    ))
}

/// Returns the prompt of the bot `reference`, if `authors` is empty or contains only that bot. An
/// author can make a node output its system prompt, and a bot may read only its own prompt.
fn get_base_prompt<'a>(
    reference: &str,
    authors: &[Identity],
    bots: &'a ResolvedBots,
) -> Result<&'a str, String> {
    let quoted_reference = text::quote_text(reference);
    let (identity, bot) = bots.get_bot(reference)?;
    match authors.iter().find(|author| **author != identity) {
        Some(author) if !bot.prompt.is_empty() => Err(format!(
            "the workflow's author {} may not read the prompt of {quoted_reference}; remove bot_id, or have \
             the owner take the workflow over with `copse workflow apply --force`",
            text::quote_text(author.get_id())
        )),
        _ => Ok(&bot.prompt),
    }
}

impl Engine {
    /// Stores the base prompts for the lease of `run`. Returns the run's `Failure` if a prompt is
    /// unavailable.
    pub(crate) fn store_base_prompts(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &Graph,
        bots: &ResolvedBots,
    ) -> Result<(), Failure> {
        let mut prompts = BasePrompts::new();
        for (node, reference) in graph.list_base_bots() {
            if !prompts.contains_key(reference) {
                let prompt = get_base_prompt(reference, &list_authors(&graph.definition), bots);
                let prompt = prompt.map_err(|error| {
                    Failure::at_node(node, FailureCode::LeaseFailed, format!("bot_id: {error}"))
                })?;
                let pinned_prompt = self.get_pinned_prompt(run, reference);
                prompts.insert(reference.into(), pinned_prompt.unwrap_or(prompt).into());
            }
        }
        self.put_base_prompts(cx, run, (!prompts.is_empty()).then_some(prompts));
        Ok(())
    }

    fn get_pinned_prompt(&self, run: &RunId, reference: &str) -> Option<&str> {
        Some(self.base_prompts().get(run)?.get(reference)?)
    }

    pub fn build_system_prompt(&self, run: &RunId, spec: &v1::Node) -> String {
        let base_prompt = match spec.assignee.as_str() {
            "" => self.get_pinned_prompt(run, &spec.bot_id),
            _ => self
                .get_assignee(&StepId::new(run, &spec.id.as_str().into()))
                .map(|bot| bot.prompt.as_str()),
        };
        let base_prompt = base_prompt.unwrap_or_default();
        let mut prompt = String::new();
        for (label, part) in [
            ("", base_prompt),
            ("Your role: ", &spec.role),
            ("", &spec.prompt),
        ] {
            if !part.trim().is_empty() {
                let separator = if prompt.is_empty() { "" } else { "\n\n" };
                prompt.extend([separator, label, part]);
            }
        }
        prompt
    }
}
