//! Channel queries. Open channels come from one snapshot, and closed ones from the archive.

use std::{pin::pin, sync::Arc};

use copse_core::{Error, Namespace, Result, pagination, state::StoredMessage};
use copse_proto::v1::*;
use copse_store::{ScanOrder, Snapshot, Store};
use copse_tree_core::channels::{
    Actor, ChannelId, Channels, ConceptLink, archive, summarize_channel,
};
use foldhash::HashMap;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use prost::Message;

/// The number of archive rows per query. Rows can be large, so a small batch limits overfetching
/// beyond the end of a page.
const ROWS_PER_QUERY: usize = 32;

pub struct ChannelReader {
    pub store: Store<Channels>,
    pub namespace: Namespace,
    pub actor: Actor,
    pub snapshot: Arc<Snapshot<Channels>>,
}

impl ChannelReader {
    pub async fn get_channel(&self, request: &GetChannelRequest) -> Result<GetChannelResponse> {
        let id = self.authorize_read(&request.channel).await?;
        let channel = Some(self.fetch_channel(&id).await?);
        Ok(GetChannelResponse { channel })
    }

    pub async fn get_concept(&self, request: &GetConceptRequest) -> Result<GetConceptResponse> {
        let link = &ConceptLink::parse(&request.channel, &request.concept)?;
        let channel = &self.authorize_read(&request.channel).await?;
        let mut concept = if self.snapshot.is_open(channel) {
            self.snapshot.get_concept_view(link)
        } else {
            archive::find_concept(self.fetch_channel(channel).await?, link)
        };
        if concept.as_ref().is_some_and(|concept| concept.text_omitted) {
            let key = archive::get_concept_key(link);
            concept = self
                .store
                .get_archived(&self.namespace, &key)
                .await?
                .map(StoredMessage::into_inner);
        }
        let concept = Some(concept.ok_or_else(|| link.create_not_found_error())?);
        Ok(GetConceptResponse { concept })
    }

    pub async fn get_lineage(&self, request: &GetLineageRequest) -> Result<GetLineageResponse> {
        let page_size = match request.page_size {
            0 => pagination::MAX_PAGE_SIZE,
            page_size => pagination::parse_page_size(page_size)?,
        };
        let first_number: u32 = parse_page_token(&request.page_token)?;
        let tree = self.authorize_read(&request.channel).await?.get_tree_id();
        let channel_count = self.fetch_channel(&tree).await?.channel_count;
        let ids = (first_number..channel_count).map(|number| tree.with_number(number));
        let (channels, has_more) = collect_page(self.stream_channels(ids), page_size).await?;
        Ok(GetLineageResponse {
            next_page_token: format_page_token(
                has_more.then(|| first_number as usize + channels.len()),
            ),
            channels,
        })
    }

    pub async fn list_channels(
        &self,
        request: &ListChannelsRequest,
    ) -> Result<ListChannelsResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let cursor = parse_channel_token(&request.page_token)?;
        let (channels, has_more) = if request.closed {
            let ids = self
                .list_closed_trees(cursor.as_str(), page_size + 1)
                .await?;
            collect_page(
                self.stream_channels(ids.into_iter())
                    .map_ok(summarize_channel),
                page_size,
            )
            .await?
        } else {
            let open_channels =
                self.snapshot
                    .list_channels(&self.actor, request.roots_only, &cursor);
            collect_page(stream::iter(open_channels).map(Ok).boxed(), page_size).await?
        };
        Ok(ListChannelsResponse {
            next_page_token: format_page_token(
                channels
                    .last()
                    .filter(|_| has_more)
                    .map(|last_item| &last_item.id),
            ),
            channels,
        })
    }

    pub async fn list_concepts(
        &self,
        request: &ListConceptsRequest,
    ) -> Result<ListConceptsResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let owner = self.actor.parse_optional_agent("owner", &request.owner)?;
        let (channel, concept) = match request.page_token.as_str() {
            "" => ("", ""),
            token => token.split_once('/').ok_or_else(create_page_token_error)?,
        };
        let (cursor, is_reclaimable_only) = (
            ConceptLink::new(&parse_channel_token(channel)?, concept),
            request.reclaimable,
        );
        let open_concepts =
            self.snapshot
                .list_concepts(&self.actor, owner.as_ref(), is_reclaimable_only, cursor);
        let (concepts, has_more) =
            collect_page(stream::iter(open_concepts).map(Ok).boxed(), page_size).await?;
        let last_item = concepts.last().filter(|_| has_more);
        Ok(ListConceptsResponse {
            next_page_token: format_page_token(
                last_item.map(|last_item| format!("{}/{}", last_item.channel, last_item.id)),
            ),
            concepts,
        })
    }

    pub async fn list_events(&self, request: &ListEventsRequest) -> Result<ListEventsResponse> {
        let page_size = pagination::parse_page_size(request.page_size)?;
        let cursor = request.after.max(parse_page_token(&request.page_token)?);
        let id = &self.authorize_read(&request.channel).await?;
        let batches = stream::try_unfold(cursor, move |cursor| async move {
            let (prefix, start_key) = (
                archive::get_events_prefix(id),
                archive::get_event_key(id, cursor),
            );
            let (store, order) = (&self.store, ScanOrder::Ascending);
            let scan_future = store.scan_archive(
                &self.namespace,
                &prefix,
                Some(&start_key),
                order,
                ROWS_PER_QUERY,
            );
            let rows: Vec<(_, StoredMessage<ChannelEvent>)> = scan_future.await?;
            let last_number = rows.last().map(|(_, event)| event.0.number);
            let events = rows.into_iter().map(|(_, event)| Ok(event.0));
            Ok::<_, Error>(last_number.map(|number| (stream::iter(events), number)))
        });
        let (events, has_more) = collect_page(batches.try_flatten().boxed(), page_size).await?;
        Ok(ListEventsResponse {
            next_page_token: format_page_token(
                events
                    .last()
                    .filter(|_| has_more)
                    .map(|last_item| last_item.number),
            ),
            events,
        })
    }

    /// Parses `channel`, and checks that it exists in a tree that the caller was admitted to.
    pub async fn authorize_read(&self, channel: &str) -> Result<ChannelId> {
        let id = ChannelId::parse(channel)?;
        if !self.snapshot.is_open(&id) {
            self.fetch_channel(&id).await?;
        }
        let history_key = archive::get_history_prefix(&self.actor).with_part(id.get_tree_id());
        if self.snapshot.can_read(&self.actor, &id)
            || self
                .store
                .get_archived::<()>(&self.namespace, &history_key)
                .await?
                .is_some()
        {
            return Ok(id);
        }
        let rule = "it is in no channel of that tree; ask an orchestrator to admit it";
        Err(self
            .actor
            .create_permission_error(&format!("read channel {id}"), rule))
    }

    pub async fn fetch_channel(&self, id: &ChannelId) -> Result<Channel> {
        let channel = self.fetch_channels(vec![id.clone()]).await?.pop();
        channel.ok_or_else(|| archive::create_not_found_error(id))
    }

    fn stream_channels(
        &self,
        ids: impl Iterator<Item = ChannelId> + Send,
    ) -> impl Stream<Item = Result<Channel>> + Send {
        let batches = stream::iter(ids).chunks(ROWS_PER_QUERY);
        batches
            .then(|ids| self.fetch_channels(ids))
            .map_ok(|channels| stream::iter(channels).map(Ok))
            .try_flatten()
    }

    /// Returns the channels in `ids` that exist, in the same order.
    async fn fetch_channels(&self, ids: Vec<ChannelId>) -> Result<Vec<Channel>> {
        let closed_ids = ids.iter().filter(|id| !self.snapshot.is_open(id));
        let keys: Vec<_> = closed_ids.map(archive::get_channel_key).collect();
        let mut closed_channels: HashMap<_, StoredMessage<Channel>> = HashMap::default();
        if !keys.is_empty() {
            let keys: Vec<_> = keys.iter().collect();
            closed_channels.extend(self.store.get_archived_many(&self.namespace, &keys).await?);
        }
        let find_channel = |id| {
            self.snapshot
                .get_channel_view(id)
                .or_else(|| Some(closed_channels.remove(&archive::get_channel_key(id))?.0))
        };
        Ok(ids.iter().filter_map(find_channel).collect())
    }

    async fn list_closed_trees(&self, cursor: &str, max_count: usize) -> Result<Vec<ChannelId>> {
        let history_prefix = archive::get_history_prefix(&self.actor);
        let cursor = (!cursor.is_empty()).then(|| history_prefix.clone().with_part(cursor));
        let (store, order) = (&self.store, ScanOrder::Descending);
        let rows = store.scan_archive::<()>(
            &self.namespace,
            &history_prefix,
            cursor.as_ref(),
            order,
            max_count,
        );
        let rows = rows.await?;
        let roots = rows
            .iter()
            .filter_map(|(key, ())| key.iter_parts().next_back());
        Ok(roots.map(ChannelId::new).collect())
    }
}

/// Returns the first page of `items`, and whether more items follow.
async fn collect_page<M: Message>(
    items: impl Stream<Item = Result<M>>,
    page_size: usize,
) -> Result<(Vec<M>, bool)> {
    let (mut items, mut page) = (pin!(items), pagination::PageBuilder::new(page_size));
    while let Some(item) = items.try_next().await? {
        if page.is_full() {
            return Ok((page.items, true));
        }
        page.push(item);
    }
    Ok((page.items, false))
}

fn format_page_token(position: Option<impl ToString>) -> String {
    position.map_or_else(String::new, |position| position.to_string())
}

fn parse_page_token<T: std::str::FromStr + Default>(token: &str) -> Result<T> {
    match token {
        "" => Ok(T::default()),
        token => token.parse().map_err(|_| create_page_token_error()),
    }
}

/// Parses the channel id in the page `token`. The first page's id is empty, which sorts before
/// every channel id.
fn parse_channel_token(token: &str) -> Result<ChannelId> {
    let id = Some(ChannelId::new(token)).filter(|id| token.is_empty() || id.is_well_formed());
    id.ok_or_else(create_page_token_error)
}

fn create_page_token_error() -> Error {
    Error::invalid_field("page_token", "is not one that this list gave")
}
