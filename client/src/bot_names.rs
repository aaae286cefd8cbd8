//! Looks up the names of bots, for views whose responses have only ids.

use std::collections::{BTreeSet, HashMap};

use copse_proto::v1::{Channel, GetBotRequest, tree_service_client::TreeServiceClient};
use futures_util::{StreamExt, stream};

use crate::Api;

/// The maximum number of distinct ids that one view looks up. Further ids are shown unchanged.
const MAX_LOOKUPS: usize = 1_000;
const MAX_CONCURRENT_LOOKUPS: usize = 16;

/// Bot names by id.
#[derive(Default)]
pub struct BotNames(HashMap<String, String>);

impl BotNames {
    /// Looks up `ids`. An id that is not a bot's, or that the caller may not read, gets no name.
    pub async fn fetch(api: Api, mut ids: BTreeSet<String>) -> Self {
        ids.remove("");
        let lookups = stream::iter(ids)
            .take(MAX_LOOKUPS)
            .map(move |id| fetch_name(api.clone(), id));
        let entries: Vec<_> = lookups
            .buffer_unordered(MAX_CONCURRENT_LOOKUPS)
            .collect()
            .await;
        Self(entries.into_iter().flatten().collect())
    }

    /// Returns the ids of the orchestrators, members and concept owners of `channels`.
    pub fn collect_agent_ids<'a>(
        channels: impl IntoIterator<Item = &'a Channel>,
    ) -> BTreeSet<String> {
        let ids = channels.into_iter().flat_map(|channel| {
            let member_ids = channel.members.iter().map(|member| &member.agent);
            let owner_ids = channel.concepts.iter().map(|concept| &concept.owner);
            member_ids.chain(owner_ids).chain([&channel.orchestrator])
        });
        ids.cloned().collect()
    }

    /// Returns the name of the bot `id`, or `id` if it has none.
    pub fn get_name<'a>(&'a self, id: &'a str) -> &'a str {
        self.0.get(id).map_or(id, String::as_str)
    }
}

async fn fetch_name(api: Api, id: String) -> Option<(String, String)> {
    let mut client = TreeServiceClient::new(api);
    let response = client
        .get_bot(GetBotRequest { bot: id.clone() })
        .await
        .ok()?;
    // `GetBot` also matches a name, which an unregistered agent's id may equal.
    let bot = response.into_inner().bot.filter(|bot| bot.id == id)?;
    Some((id, bot.name))
}
