//! Converts the store's updates into `WatchTree` responses that fit the message size limit.

use copse_core::{Result, pagination::split_into_pages};
use copse_proto::v1::{TreeEvent, WatchTreeResponse};
use copse_store::WatchUpdate;
use copse_tree_core::roster::Roster;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tonic::Status;

use super::ResponseStream;

pub fn to_response_stream(
    updates: impl Stream<Item = Result<WatchUpdate<Roster>>> + Send + 'static,
) -> ResponseStream<WatchTreeResponse> {
    let responses = updates.err_into::<Status>().map_ok(|update| match update {
        WatchUpdate::Snapshot(roster) => split_into_responses(
            roster.build_snapshot_events(),
            true,
            roster.get_revision(),
            roster.get_cursor(),
        ),
        WatchUpdate::Commit {
            revision,
            cursor,
            events,
        } => split_into_responses(events.into_iter(), false, revision, cursor),
    });
    responses.try_flatten().boxed()
}

fn split_into_responses(
    events: impl Iterator<Item = TreeEvent> + Send + 'static,
    is_snapshot: bool,
    revision: u64,
    cursor: String,
) -> ResponseStream<WatchTreeResponse> {
    let to_response = move |(events, cursor)| WatchTreeResponse {
        events,
        snapshot: is_snapshot,
        cursor,
        revision,
    };
    stream::iter(split_into_pages(events, cursor).map(to_response).map(Ok)).boxed()
}
