//! Routes cards and stores each route in the archive. No card data is kept in memory.

use std::time::Duration;

use copse_core::{Error, Identity, Result, Timestamp, state::Key, text};
use copse_proto::v1::{self, Card, ErrorReason, RouteRule, SavedCard};

use crate::{
    engine::{
        CardBotLookups, Cx, Engine, Target, Task,
        state::archive::{self, StoredMessage},
    },
    ids::{RunId, WorkflowId},
    routing::{self, RoutingHints},
};

const RETENTION_DAYS: u64 = 180;
const RETENTION: Duration = Duration::from_hours(RETENTION_DAYS * 24);
/// The minimum interval between writes of an unchanged card, so that resending cards is cheap.
const REFRESH_INTERVAL: Duration = Duration::from_hours(24);

impl Engine {
    pub fn ingest_card(
        &mut self,
        cx: &mut Cx,
        (card, hints): (&Card, &RoutingHints),
        bots: &CardBotLookups,
        caller: &Identity,
    ) -> Result<v1::IngestCardResponse> {
        let previous_card = load_card(self, cx, &card.id);
        let mut saved_card = previous_card.clone().unwrap_or_default();
        let mut response = v1::IngestCardResponse::default();
        if routing::is_open(card) {
            let task = Task::parse(Some(&routing::build_task(card)?))?;
            if let Some(matched_route) = self.match_card(card, hints, &saved_card, bots)? {
                response = self.apply_route(cx, &mut saved_card, matched_route, &task, caller)?;
            }
        }
        store_card(self, cx, card, previous_card.as_ref(), saved_card);
        response.revision = cx.get_revision();
        Ok(response)
    }

    fn apply_route(
        &mut self,
        cx: &mut Cx,
        saved_card: &mut SavedCard,
        (rule, target): (RouteRule, Target),
        task: &Task,
        caller: &Identity,
    ) -> Result<v1::IngestCardResponse> {
        // The route is not saved, so the first ingest after the other workflow's run has ended
        // applies the new route.
        if let Some((workflow, run)) = self.find_run_in_other_workflow(task, &target) {
            return Ok(v1::IngestCardResponse {
                workflow_id: workflow.into(),
                run_id: run.to_string(),
                already: true,
                ..v1::IngestCardResponse::default()
            });
        }
        let is_already_routed = is_routed_to(saved_card, &target)
            || self.send_card(cx, saved_card, &target, task, caller)?;
        saved_card.assigned = rule == RouteRule::Assigned;
        Ok(v1::IngestCardResponse {
            workflow_id: saved_card.workflow_id.clone(),
            bot_id: saved_card.bot_id.clone(),
            run_id: saved_card.run_id.clone(),
            already: is_already_routed,
            rule: rule.into(),
            revision: 0,
        })
    }

    /// Routes `card` to `target`, which holds a workflow's id or name, or the identity of a local
    /// bot.
    pub fn assign_card(
        &mut self,
        cx: &mut Cx,
        card: &Card,
        target: &Target,
        caller: &Identity,
    ) -> Result<v1::AssignCardResponse> {
        let previous_card = load_card(self, cx, &card.id);
        let mut saved_card = previous_card.clone().unwrap_or_default();
        let card = &resolve_card_to_assign(card, &saved_card)?;
        let task = Task::parse(Some(&routing::build_task(card)?))?;
        let is_already_routed = self.send_card(cx, &mut saved_card, target, &task, caller)?;
        saved_card.assigned = true;
        store_card(self, cx, card, previous_card.as_ref(), saved_card.clone());
        Ok(v1::AssignCardResponse {
            workflow_id: saved_card.workflow_id,
            bot_id: saved_card.bot_id,
            run_id: saved_card.run_id,
            already: is_already_routed,
            revision: cx.get_revision(),
        })
    }

    /// Starts a run of `task` if `target` is a workflow, or assigns `saved_card` if it is a bot.
    /// Returns whether the card was already routed to `target`.
    fn send_card(
        &mut self,
        cx: &mut Cx,
        saved_card: &mut SavedCard,
        target: &Target,
        task: &Task,
        caller: &Identity,
    ) -> Result<bool> {
        let (is_already_routed, run, bot) = match target {
            Target::Bot(bot) => (
                routing::get_claimant(saved_card) == *bot,
                v1::Run::default(),
                bot.clone(),
            ),
            Target::Workflow(workflow) => {
                let start_response = self.start_run(cx, workflow.as_str(), task, caller)?;
                (
                    start_response.already,
                    start_response.run.unwrap_or_default(),
                    Identity::default(),
                )
            }
        };
        (saved_card.workflow_id, saved_card.run_id) = (run.workflow_id, run.id);
        (saved_card.bot_id, saved_card.bot_incarnation) =
            (bot.get_id().into(), bot.get_incarnation().into());
        Ok(is_already_routed)
    }

    /// Returns the unfinished run of `task` in a workflow other than `target`, if `task` has no
    /// unfinished run in `target`.
    fn find_run_in_other_workflow(
        &self,
        task: &Task,
        target: &Target,
    ) -> Option<(&WorkflowId, RunId)> {
        let (Target::Workflow(target), Some(task)) = (target, &task.id) else {
            return None;
        };
        if self.find_task_run(target, task).is_some() {
            return None;
        }
        let mut runs = self.list_task_runs(task, &WorkflowId::new(""));
        let (workflow, run) = runs.find(|(id, _)| self.workflows().contains_key(*id))?;
        Some((workflow, run.clone()))
    }
}

fn is_routed_to(saved_card: &SavedCard, target: &Target) -> bool {
    match target {
        Target::Workflow(workflow) => saved_card.workflow_id == workflow.as_str(),
        Target::Bot(bot) => routing::get_claimant(saved_card) == *bot,
    }
}

fn resolve_card_to_assign(requested_card: &Card, saved_card: &SavedCard) -> Result<Card> {
    let id_only_card = Card {
        id: requested_card.id.clone(),
        ..Card::default()
    };
    let card = if *requested_card == id_only_card {
        saved_card
            .card
            .as_ref()
            .ok_or_else(|| create_card_not_found_error(&requested_card.id))?
    } else {
        requested_card
    };
    if !routing::is_open(card) {
        let description = format!(
            "is {}; only an open card is assigned",
            text::quote_text(&card.status)
        );
        return Err(Error::invalid_field("card.status", description));
    }
    Ok(card.clone())
}

fn create_card_not_found_error(card_id: &str) -> Error {
    let card = text::quote_text(card_id);
    let message =
        format!("no card {card} was ingested in the last {RETENTION_DAYS} days; send all of it");
    Error::new(ErrorReason::CardNotFound, message)
}

fn load_card(engine: &Engine, cx: &mut Cx, card_id: &str) -> Option<SavedCard> {
    // Both keys are requested before either row is used, so that they are fetched in one read.
    let [open_entry, closed_entry] =
        archive::get_card_keys(card_id).map(|key| cx.get_archived(&key));
    let StoredMessage(saved_card) = open_entry.or(closed_entry)?;
    let route = engine.get_route_key(&saved_card);
    if saved_card.workflow_id.is_empty()
        || route.is_some_and(|key| cx.get_archived::<()>(&key).is_some())
    {
        Some(saved_card)
    } else {
        Some(routing::clear_route(saved_card))
    }
}

/// Stores `card`. A closed card is stored without its text but with its route, so that reopening it
/// does not start a second run.
fn store_card(
    engine: &Engine,
    cx: &mut Cx,
    card: &Card,
    previous_card: Option<&SavedCard>,
    mut saved_card: SavedCard,
) {
    saved_card.card = Some(match routing::is_open(card) {
        true => card.clone(),
        false if previous_card.is_none() => return,
        false => Card {
            id: card.id.clone(),
            status: card.status.clone(),
            ..Card::default()
        },
    });
    let seen_at = saved_card
        .seen_at
        .map(|at| Timestamp::from_millis(at.seconds * 1000));
    let is_recent = seen_at.is_some_and(|at| cx.now().duration_since(at) < REFRESH_INTERVAL);
    if is_recent && previous_card == Some(&saved_card) {
        return;
    }
    let key = get_card_key(card);
    let old_key = previous_card
        .and_then(|record| record.card.as_ref())
        .map(get_card_key);
    if let Some(old_key) = old_key.filter(|old| *old != key) {
        cx.delete_archive_subtree(old_key);
    }
    saved_card.seen_at = Some(cx.now().into());
    let expiry = Some(cx.now() + RETENTION + REFRESH_INTERVAL);
    if let Some(route) = engine.get_route_key(&saved_card) {
        cx.save_archive_row(route, &(), expiry);
    }
    cx.save_archive_row(key, &StoredMessage(saved_card), expiry);
}

fn get_card_key(card: &Card) -> Key {
    let [open_entry, closed_entry] = archive::get_card_keys(&card.id);
    if routing::is_open(card) {
        open_entry
    } else {
        closed_entry
    }
}
