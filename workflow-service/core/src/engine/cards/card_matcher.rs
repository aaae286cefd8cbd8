//! Selects the workflow or bot to which an open card is routed.

use copse_core::{Identity, Result};
use copse_proto::v1::{Card, RouteRule, SavedCard};

use crate::{
    engine::Engine,
    ids::WorkflowId,
    routing::{self, RoutingHints},
};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Workflow(WorkflowId),
    Bot(Identity),
}

/// The results of looking up, in the tree service, the bots that a card refers to. An error fails
/// only a card whose route depends on that result, so a tree outage does not block a card that
/// names a workflow.
#[derive(Clone)]
pub struct CardBotLookups {
    /// The first local bot that a routing token in the card's text refers to.
    pub by_token: Result<Option<Identity>>,
    pub by_assignee: Result<Option<Identity>>,
    /// The bot to which the card was last routed, if it has been removed.
    pub removed_claimant: Result<Option<Identity>>,
}

impl Default for CardBotLookups {
    fn default() -> Self {
        Self {
            by_token: Ok(None),
            by_assignee: Ok(None),
            removed_claimant: Ok(None),
        }
    }
}

impl Engine {
    /// Returns the first rule that matches `card`, and its target. The rules are in the order of
    /// the table in `docs/routing.md`.
    pub(super) fn match_card(
        &self,
        card: &Card,
        hints: &RoutingHints,
        saved_card: &SavedCard,
        bots: &CardBotLookups,
    ) -> Result<Option<(RouteRule, Target)>> {
        if saved_card.assigned
            && let Some(target) = get_saved_target(saved_card, bots)?
        {
            return Ok(Some((RouteRule::Assigned, target)));
        }
        let tokens = hints
            .workflows
            .iter()
            .map(|name| (RouteRule::WorkflowToken, name));
        let fields = [
            (RouteRule::WorkflowField, &card.workflow_id),
            (RouteRule::WorkflowField, &card.workflow),
            (RouteRule::WorkflowAssignee, &card.assignee),
        ];
        for (rule, name) in tokens.chain(fields) {
            if let Some(target) = self.find_workflow_target(name) {
                return Ok(Some((rule, target)));
            }
        }
        for (rule, bot) in [
            (RouteRule::BotToken, &bots.by_token),
            (RouteRule::BotAssignee, &bots.by_assignee),
        ] {
            if let Some(bot) = bot.clone()? {
                return Ok(Some((rule, Target::Bot(bot))));
            }
        }
        if let Some(claim @ Target::Bot(_)) = get_saved_target(saved_card, bots)? {
            return Ok(Some((RouteRule::SavedClaim, claim)));
        }
        let triggered_workflow_id = self.indexes().triggers.find_best_match(hints);
        Ok(triggered_workflow_id.map(|id| (RouteRule::Trigger, Target::Workflow(id.clone()))))
    }

    /// Finds a workflow by id or name. Also tries lower case, because users capitalize ids, as in
    /// `workflow:Weekly`.
    fn find_workflow_target(&self, name: &str) -> Option<Target> {
        let graph = self.find_workflow(name.trim());
        let graph = graph.or_else(|| self.find_workflow(&name.trim().to_lowercase()))?;
        Some(Target::Workflow(graph.id.clone()))
    }
}

/// Returns the target stored in `saved_card`, if it still exists.
fn get_saved_target(saved_card: &SavedCard, bots: &CardBotLookups) -> Result<Option<Target>> {
    if saved_card.bot_id.is_empty() {
        let workflow = Some(saved_card.workflow_id.as_str()).filter(|id| !id.is_empty());
        return Ok(workflow.map(|id| Target::Workflow(id.into())));
    }
    let claimant = routing::get_claimant(saved_card);
    let claimant_exists = bots.removed_claimant.clone()?.as_ref() != Some(&claimant);
    Ok(claimant_exists.then_some(Target::Bot(claimant)))
}
