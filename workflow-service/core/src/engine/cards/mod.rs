//! Routes a card to a workflow or a bot, and stores the route.

pub(super) mod card_matcher;
mod ingest;
