//! The handler of `WatchChannel`.

use std::{iter, sync::Arc};

use copse_core::{Result, pagination::split_into_pages};
use copse_proto::v1::{ChannelChange, ChannelEvent, WatchChannelRequest, WatchChannelResponse};
use copse_store::{Snapshot, WatchUpdate};
use copse_tree_core::channels::{ChannelId, Channels};
use futures_util::{StreamExt, TryStreamExt, stream};
use tonic::Status;

use super::read::ChannelReader;
use crate::api::ResponseStream;

type ResponseIterator = Box<dyn Iterator<Item = WatchChannelResponse> + Send>;

#[derive(Clone)]
enum WatchScope {
    Namespace,
    Channel(ChannelId),
    Subtree(ChannelId),
}

pub async fn watch_channel(
    mut reader: ChannelReader,
    request: &WatchChannelRequest,
) -> Result<ResponseStream<WatchChannelResponse>> {
    let scope = match request.channel.as_str() {
        "" if reader.actor.is_owner => WatchScope::Namespace,
        id if request.subtree => WatchScope::Subtree(reader.authorize_read(id).await?),
        id => WatchScope::Channel(reader.authorize_read(id).await?),
    };
    let (store, namespace, cursor) = (&reader.store, &reader.namespace, &request.cursor);
    let updates = match scope.clone() {
        WatchScope::Namespace => store.watch(namespace, cursor).await?.boxed(),
        scope => {
            let is_in_scope = move |event: &ChannelEvent| scope.contains_event(event);
            store
                .watch_filtered(namespace, cursor, is_in_scope)
                .await?
                .boxed()
        }
    };
    // Refresh `reader.snapshot`: a channel that is open now was open in the watch's snapshot, so
    // the stream will include its `Closed` event.
    reader.snapshot = reader.store.read(&reader.namespace).await?;
    if let Some(root) = scope.get_root()
        && request.cursor.is_empty()
        && !reader.snapshot.is_open(root)
    {
        let final_response = WatchChannelResponse {
            snapshot: true,
            channels: vec![reader.fetch_channel(root).await?],
            revision: reader.snapshot.get_revision(),
            ..Default::default()
        };
        return Ok(stream::iter([Ok(final_response)]).boxed());
    }
    let messages = stream::try_unfold(Some((updates, scope)), |state| async move {
        let Some((mut updates, scope)) = state else {
            return Ok::<_, Status>(None);
        };
        let (messages, is_finished) = match updates.try_next().await? {
            None => return Ok(None),
            Some(WatchUpdate::Snapshot(snapshot)) => {
                (scope.build_snapshot_messages(snapshot), false)
            }
            Some(WatchUpdate::Commit {
                revision,
                cursor,
                events,
            }) => {
                let is_finished = events.iter().any(|event| scope.is_final_event(event));
                // Omit `cursor` from the final message: a stream resumed from it would receive no
                // events and never end.
                let cursor = if is_finished { String::new() } else { cursor };
                (build_commit_messages(events, revision, cursor), is_finished)
            }
        };
        let state = (!is_finished).then_some((updates, scope));
        Ok(Some((stream::iter(messages).map(Ok), state)))
    });
    Ok(messages.try_flatten().boxed())
}

impl WatchScope {
    fn get_root(&self) -> Option<&ChannelId> {
        match self {
            Self::Namespace => None,
            Self::Channel(root) | Self::Subtree(root) => Some(root),
        }
    }

    fn contains_event(&self, event: &ChannelEvent) -> bool {
        match self {
            Self::Namespace => true,
            Self::Channel(root) => event.channel == root.as_str(),
            Self::Subtree(root) => event
                .ancestors
                .iter()
                .chain([&event.channel])
                .any(|id| id == root.as_str()),
        }
    }

    fn is_final_event(&self, event: &ChannelEvent) -> bool {
        event.change() == ChannelChange::Closed
            && self
                .get_root()
                .is_some_and(|root| root.as_str() == event.channel)
    }

    /// Returns the snapshot's messages. Each channel's view is built lazily, as the watcher reads.
    fn build_snapshot_messages(&self, snapshot: Arc<Snapshot<Channels>>) -> ResponseIterator {
        let ids: Vec<_> = match self {
            Self::Namespace => snapshot.list_ids_after(&"".into()).cloned().collect(),
            Self::Channel(root) => vec![root.clone()],
            Self::Subtree(root) => {
                let following_ids = snapshot
                    .list_ids_after(root)
                    .take_while(|id| id.get_tree_id() == root.get_tree_id());
                let descendants = following_ids.filter(|id| snapshot.is_in_subtree(id, root));
                iter::once(root).chain(descendants).cloned().collect()
            }
        };
        let (revision, cursor) = (snapshot.get_revision(), snapshot.get_cursor());
        let channels = ids
            .into_iter()
            .filter_map(move |id| snapshot.get_channel_view(&id));
        let to_message = move |(channels, cursor)| WatchChannelResponse {
            snapshot: true,
            channels,
            events: Vec::new(),
            cursor,
            revision,
        };
        Box::new(split_into_pages(channels, cursor).map(to_message))
    }
}

fn build_commit_messages(
    events: Vec<ChannelEvent>,
    revision: u64,
    cursor: String,
) -> ResponseIterator {
    let to_message = move |(events, cursor)| WatchChannelResponse {
        snapshot: false,
        channels: Vec::new(),
        events,
        cursor,
        revision,
    };
    Box::new(split_into_pages(events.into_iter(), cursor).map(to_message))
}
