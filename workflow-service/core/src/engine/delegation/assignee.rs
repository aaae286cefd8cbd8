//! Looks up a step's tree bot before each turn, so that its prompt lists its current children, and
//! a removed bot gets no turn. The lookup is part of the run's lease batch.

use std::sync::Arc;

use copse_core::{Identity, Violation, text};
use copse_proto::v1::{self, FailureCode, ResolvedBot};

use crate::{
    engine::{
        Cx, Engine, ResolvedBots,
        runs::leases::LeaseBatch,
        state::records::{Assignee, Failure, LookupState, Turns},
    },
    graph::{Graph, Node, list_authors},
    ids::{RunId, StepId},
};

/// Returns one violation for each node whose `assignee` cannot be used.
pub(crate) fn check_assignees(workflow: &v1::Workflow, bots: &ResolvedBots) -> Vec<Violation> {
    let authors = list_authors(workflow);
    let nodes = workflow.nodes.iter().enumerate();
    nodes
        .filter(|(_, node)| !node.assignee.is_empty())
        .filter_map(|(index, node)| {
            let error = find_assignee(&node.assignee, &authors, bots).err()?;
            let field = format!("workflow.nodes[{index}].assignee");
            Some(Violation::new(field, error))
        })
        .collect()
}

/// Returns the bot `reference`, if it is not archived, and is a direct child of each of `authors`.
pub(super) fn find_assignee<'a>(
    reference: &str,
    authors: &[Identity],
    bots: &'a ResolvedBots,
) -> Result<(Identity, &'a ResolvedBot), String> {
    let (identity, bot) = bots.get_bot(reference)?;
    let name = text::quote_text(&bot.name);
    if bot.archived {
        return Err(format!("the bot {name} was archived or merged"));
    }
    let parent = bot.ancestors.first().map(Identity::from);
    match authors
        .iter()
        .find(|author| parent.as_ref() != Some(author))
    {
        Some(author) => Err(format!(
            "the workflow's author {} may assign steps only to its direct children, and {name} is \
             not one",
            text::quote_text(author.get_id())
        )),
        None => Ok((identity, bot)),
    }
}

impl Turns {
    /// Returns the id or name to look up. After the first turn that is the bot's id, which a
    /// rename does not change.
    fn get_lookup_reference(&self) -> &str {
        let bot = self.bot.as_ref();
        bot.map_or(&self.reference, |bot| bot.identity.get_id())
    }
}

impl Engine {
    pub(crate) fn get_turns(&self, step: &StepId) -> Option<&Turns> {
        self.get_iteration_state(step).turns.as_deref()
    }

    pub(crate) fn get_assignee(&self, step: &StepId) -> Option<&Assignee> {
        self.get_turns(step)?.bot.as_ref()
    }

    /// Returns the id of the tree bot or run bot that executes `step`.
    pub(crate) fn get_bot_id(&self, step: &StepId) -> String {
        let assignee = self.get_assignee(step);
        assignee.map_or_else(|| step.bot_id(), |bot| bot.identity.get_id().into())
    }

    pub(super) fn update_turns(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        update_fn: impl FnOnce(&mut Turns),
    ) {
        self.update_node(cx, step, |node| {
            update_fn(Arc::make_mut(node.iteration.turns.get_or_insert_default()));
        });
    }

    /// Returns whether the due `step` can be offered. If not, requests a lookup of its assignee,
    /// and the caller must put the run in `Phase::Leasing`.
    pub(crate) fn prepare_assignee(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        node: &Node,
    ) -> bool {
        let reference = &graph.get_spec(node).assignee;
        if self
            .get_turns(step)
            .is_some_and(|turns| turns.reference != *reference)
        {
            // A save has changed the assignee.
            self.close_child_group(cx, step);
            self.update_node(cx, step, |node| node.iteration.turns = None);
        }
        if reference.is_empty() {
            return true;
        }
        let lookup = self.get_turns(step).map(|turns| turns.lookup);
        let is_fresh = lookup == Some(LookupState::Fresh);
        self.update_turns(cx, step, |turns| {
            turns.reference.clone_from(reference);
            turns.lookup = if is_fresh {
                LookupState::Used
            } else {
                LookupState::Requested
            };
        });
        is_fresh
    }

    /// Returns each step of `run` that waits for a lookup, with the id or name to look up.
    pub(crate) fn list_assignee_lookups(&self, run: &RunId) -> Vec<(StepId, String)> {
        let (graph, nodes) = (self.get_run_graph(run), self.nodes().entries(run));
        nodes
            .filter_map(|(id, node)| Some((id, node.iteration.turns.as_ref()?)))
            .filter(|(_, turns)| turns.lookup == LookupState::Requested)
            // A save may have changed the assignee since the request.
            .filter(|(id, turns)| {
                let node = graph.get_node(id.as_str());
                node.is_some_and(|node| graph.get_spec(node).assignee == turns.reference)
            })
            .map(|(id, turns)| (StepId::new(run, id), turns.get_lookup_reference().into()))
            .collect()
    }

    /// Stores the assignees of `run` that `batch` has looked up. Returns the run's `Failure` if one
    /// cannot take its turn.
    pub(crate) fn store_assignees(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        graph: &Graph,
        batch: &LeaseBatch,
    ) -> Result<(), Failure> {
        for (step, reference) in self.list_assignee_lookups(run) {
            if !batch.base_bot_ids.contains(&reference) {
                continue;
            }
            let authors = list_authors(&graph.definition);
            let is_removed = |bot: &&Assignee| {
                let bots = &batch.base_bots;
                bots.get_by_identity(&bot.identity).is_none()
            };
            let result = match self.get_assignee(&step).filter(is_removed) {
                Some(bot) => Err(format!(
                    "the bot {} was removed",
                    text::quote_text(&bot.name)
                )),
                None => find_assignee(&reference, &authors, &batch.base_bots),
            };
            let (identity, bot) = result
                .map_err(|text| Failure::at_node(&step.node, FailureCode::StepFailed, text))?;
            let parts = [bot.prompt.trim(), bot.tree_block.trim()];
            let assignee = Assignee {
                identity,
                name: bot.name.clone(),
                role: bot.role.clone(),
                prompt: parts.join("\n\n").trim().into(),
                model: bot.model.clone(),
            };
            self.update_turns(cx, &step, |turns| {
                (turns.bot, turns.lookup) = (Some(assignee), LookupState::Fresh);
            });
        }
        Ok(())
    }
}
