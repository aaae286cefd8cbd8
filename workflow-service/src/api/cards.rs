//! The card RPCs. They look up bots in the tree service first, because the engine performs no I/O.

use std::collections::HashMap;

use copse_core::{Error, Identity, Namespace, Result, pagination, text};
use copse_proto::v1::{
    AssignCardRequest, AssignCardResponse, ErrorReason, IngestCardRequest, IngestCardResponse,
    ListCardsRequest, ListCardsResponse, SavedCard, assign_card_request,
};
use copse_store::{Call, ScanOrder};
use copse_workflow_core::{
    engine::{
        CardBotLookups, Engine, Target,
        state::archive::{self, StoredMessage},
    },
    routing::{self, RoutingHints},
};

use super::{Store, TreeClient, get_acting_bot, tree::LookupOptions};

pub struct CardHandler<'a> {
    pub store: &'a Store,
    pub tree: &'a TreeClient,
    pub call: Call,
}

impl CardHandler<'_> {
    pub async fn ingest_card(&self, request: IngestCardRequest) -> Result<IngestCardResponse> {
        let card = routing::check_card(request.card)?;
        // Normalizing the largest card takes tens of milliseconds.
        let hints = copse_runtime::run_blocking(|| RoutingHints::from_card(&card));
        let bots = if routing::is_open(&card) {
            self.look_up_bots(&card.id, &hints.bots, &card.assignee)
                .await
        } else {
            CardBotLookups::default()
        };
        let caller = get_acting_bot(&self.call).unwrap_or_default();
        let read_keys = archive::get_card_keys(&card.id).into();
        let ingest_command = move |engine: &mut Engine, cx: &mut _| {
            engine.ingest_card(cx, (&card, &hints), &bots, &caller)
        };
        self.store
            .write_with_prefetch(&self.call, read_keys, ingest_command)
            .await
    }

    pub async fn assign_card(&self, request: AssignCardRequest) -> Result<AssignCardResponse> {
        let card = routing::check_card(request.card)?;
        let target = match request.target {
            Some(assign_card_request::Target::Workflow(workflow)) => {
                Target::Workflow(workflow.as_str().into())
            }
            Some(assign_card_request::Target::Bot(bot)) => {
                Target::Bot(self.resolve_assignee(&bot).await?)
            }
            None => {
                return Err(Error::invalid_field(
                    "workflow",
                    "is needed, unless bot is given",
                ));
            }
        };
        let caller = get_acting_bot(&self.call).unwrap_or_default();
        let read_keys = archive::get_card_keys(&card.id).into();
        let assign_command =
            move |engine: &mut Engine, cx: &mut _| engine.assign_card(cx, &card, &target, &caller);
        self.store
            .write_with_prefetch(&self.call, read_keys, assign_command)
            .await
    }

    pub async fn list_cards(&self, request: &ListCardsRequest) -> Result<ListCardsResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let (prefix, token) = (archive::get_open_cards_prefix(), &request.page_token);
        let after_key = (!token.is_empty()).then(|| prefix.clone().with_part(token));
        let rows = self.store.scan_archive(
            self.get_namespace(),
            &prefix,
            after_key.as_ref(),
            ScanOrder::Ascending,
            page_size + 1,
        );
        let cards = rows
            .await?
            .into_iter()
            .filter_map(|(key, StoredMessage(saved_card))| {
                Some((key.iter_parts().next_back()?.into_owned(), saved_card))
            });
        let (cards, next_page_token) = pagination::take_page::<SavedCard>(cards, page_size);
        let cards = self.clear_invalid_routes(cards).await?;
        let cards = self.clear_stale_claims(cards).await?;
        Ok(ListCardsResponse {
            cards,
            next_page_token,
        })
    }

    async fn clear_invalid_routes(&self, cards: Vec<SavedCard>) -> Result<Vec<SavedCard>> {
        let engine = self.store.read(self.get_namespace()).await?;
        let route_keys: Vec<_> = cards
            .iter()
            .filter_map(|saved_card| engine.get_route_key(saved_card))
            .collect();
        let route_keys: Vec<_> = route_keys.iter().collect();
        let valid_routes = self
            .store
            .get_archived_many(self.get_namespace(), &route_keys)
            .await?;
        let valid_routes: HashMap<_, ()> = valid_routes.into_iter().collect();
        let validated_cards = cards.into_iter().map(|saved_card| {
            let route_key = engine.get_route_key(&saved_card);
            if saved_card.workflow_id.is_empty()
                || route_key.is_some_and(|key| valid_routes.contains_key(&key))
            {
                saved_card
            } else {
                routing::clear_route(saved_card)
            }
        });
        Ok(validated_cards.collect())
    }

    /// Clears each claim of a removed bot. A client would otherwise attribute the claim to a new
    /// bot that reuses the id.
    async fn clear_stale_claims(&self, cards: Vec<SavedCard>) -> Result<Vec<SavedCard>> {
        let bot_ids = cards.iter().map(|saved_card| saved_card.bot_id.clone());
        let bot_ids = bot_ids.filter(|id| !id.is_empty()).collect();
        let bots = self
            .tree
            .resolve_bots(self.get_namespace(), bot_ids, LookupOptions::default())
            .await?;
        let check_claim = |saved_card: SavedCard| {
            let claimant = bots.get_by_identity(&routing::get_claimant(&saved_card));
            if claimant.is_none() && !saved_card.bot_id.is_empty() {
                return routing::clear_route(saved_card);
            }
            saved_card
        };
        Ok(cards.into_iter().map(check_claim).collect())
    }

    async fn look_up_bots(
        &self,
        card_id: &str,
        tokens: &[String],
        assignee: &str,
    ) -> CardBotLookups {
        let by_token = async {
            for name in tokens {
                if let Some(bot) = self.find_local_bot(name).await? {
                    return Ok(Some(bot));
                }
            }
            Ok(None)
        };
        let (by_token, by_assignee, removed_claimant) = tokio::join!(
            by_token,
            self.find_local_bot(assignee),
            self.find_removed_claimant(card_id)
        );
        CardBotLookups {
            by_token,
            by_assignee,
            removed_claimant,
        }
    }

    async fn find_removed_claimant(&self, card_id: &str) -> Result<Option<Identity>> {
        let keys = archive::get_card_keys(card_id);
        let keys = keys.each_ref();
        let mut rows = self
            .store
            .get_archived_many(self.get_namespace(), &keys)
            .await?;
        let Some((_, StoredMessage(saved_card))) = rows.pop() else {
            return Ok(None);
        };
        let claimant = routing::get_claimant(&saved_card);
        let current_bot = self.find_local_bot(claimant.get_id()).await?;
        Ok((current_bot.as_ref() != Some(&claimant)).then_some(claimant))
    }

    async fn resolve_assignee(&self, bot: &str) -> Result<Identity> {
        let bot = text::validate_name("bot", bot, text::MAX_ID_CHARS)?;
        if routing::is_remote(bot) {
            return Err(Error::invalid_field(
                "bot",
                "is a remote bot; only a local bot takes a card",
            ));
        }
        if let Some(identity) = self.find_local_bot(bot).await? {
            return Ok(identity);
        }
        let options = LookupOptions {
            suggestion_scope: Some(get_acting_bot(&self.call).unwrap_or_default().to_string()),
            ..LookupOptions::default()
        };
        let references = [bot.to_owned()].into();
        let resolved_bots = self
            .tree
            .resolve_bots(self.get_namespace(), references, options)
            .await?;
        let mut message = format!("no unarchived local bot has the id or name {bot:?}");
        let suggestion = resolved_bots.0.get(bot).map(|bot| &bot.suggestion);
        if let Some(name) = suggestion.filter(|name| !name.is_empty()) {
            message += &format!(". {}{name:?}?", text::SUGGESTION_PREFIX);
        }
        Err(Error::new(ErrorReason::BotNotFound, message))
    }

    /// Returns the local bot with this id or name, unless it is archived.
    async fn find_local_bot(&self, name: &str) -> Result<Option<Identity>> {
        let name = text::validate_name("bot", name, text::MAX_ID_CHARS).ok();
        let Some(name) = name.filter(|name| !routing::is_remote(name)) else {
            return Ok(None);
        };
        let bot = self.tree.resolve_bot(self.get_namespace(), name).await?;
        Ok(bot.filter(|bot| !bot.is_archived).map(|bot| bot.identity))
    }

    fn get_namespace(&self) -> &Namespace {
        &self.call.namespace
    }
}
