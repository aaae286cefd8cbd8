//! The stream of server-sent events for a page. Each event only triggers a page refresh.
//!
//! The stream ends when its watch RPC ends. The page then refreshes, which reports the error.

use std::{convert::Infallible, time::Duration};

use axum::{Router, body::Body, extract::Query, response::IntoResponse, routing::get};
use copse_proto::v1::{
    RunChange, WatchChannelRequest, WatchRunsRequest, WatchRunsResponse, WatchTreeRequest,
};
use futures_util::{
    Stream, StreamExt, TryFutureExt,
    future::ready,
    stream::{self, BoxStream},
};
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tonic::{Response, Status, Streaming};

use super::{RequestContext, format};

/// The interval after a change in which further changes are coalesced into the same event.
const COALESCE_WINDOW: Duration = Duration::from_millis(100);
/// The idle time after which a keepalive message is sent, so that a page can detect a lost
/// connection.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const CHANGED_EVENT: &str = "data: changed\n\n";
const KEEPALIVE_COMMENT: &str = ":\n\n";

/// The resource that a page subscribes to. Each change refreshes the page, so use the most specific
/// topic. An empty `id` matches every workflow or channel.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "topic", rename_all = "lowercase")]
pub enum Topic {
    Tree,
    /// A workflow, without its runs.
    Workflow {
        #[serde(default)]
        id: String,
    },
    /// A workflow and its runs.
    Lane {
        #[serde(default)]
        id: String,
    },
    Run {
        workflow: String,
        id: String,
    },
    /// A channel and its descendants.
    Channel {
        #[serde(default)]
        id: String,
    },
}

impl Topic {
    /// Returns the URL of this topic's event stream.
    pub fn to_url(&self) -> String {
        let (topic, workflow, id) = match self {
            Self::Tree => ("tree", "", ""),
            Self::Workflow { id } => ("workflow", "", &**id),
            Self::Lane { id } => ("lane", "", &**id),
            Self::Run { workflow, id } => ("run", &**workflow, &**id),
            Self::Channel { id } => ("channel", "", &**id),
        };
        let query = [("topic", topic), ("workflow", workflow), ("id", id)];
        format::build_url("/live", &query)
    }

    /// Returns the message to send when the stream is idle. Relative times, bot loads and liveness
    /// change without a watch event, so every topic except `Workflow` triggers a refresh.
    fn get_idle_message(&self) -> &'static str {
        match self {
            Self::Workflow { .. } => KEEPALIVE_COMMENT,
            _ => CHANGED_EVENT,
        }
    }
}

#[derive(PartialEq)]
enum WatchEvent {
    Changed,
    Ended,
}

pub fn build_router() -> Router {
    Router::new().route("/live", get(serve_events))
}

async fn serve_events(context: RequestContext, Query(topic): Query<Topic>) -> impl IntoResponse {
    let idle_message = topic.get_idle_message();
    let events = coalesce_events(watch_topic(context.without_timeout(), topic), idle_message)
        .map(Ok::<_, Infallible>);
    (copse_http::EVENT_HEADERS, Body::from_stream(events))
}

/// Starts the watch for `topic`. Its initial snapshot counts as a change, because the page was
/// rendered earlier. Only the last message of a snapshot or a commit has a cursor.
fn watch_topic(context: RequestContext, topic: Topic) -> BoxStream<'static, WatchEvent> {
    match topic {
        Topic::Tree => to_watch_events(
            async move {
                context
                    .get_tree_client()
                    .watch_tree(WatchTreeRequest::default())
                    .await
            },
            |update| !update.cursor.is_empty(),
        ),
        // A change to the workflow itself has an empty `run_id`.
        Topic::Workflow { id } => watch_run_changes(context, id, |change| change.run_id.is_empty()),
        Topic::Lane { id } => watch_run_changes(context, id, |_| true),
        Topic::Run { workflow, id } => watch_run_changes(context, workflow, move |change| {
            change.run_id.is_empty() || change.run_id == id
        }),
        Topic::Channel { id } => {
            let request = WatchChannelRequest {
                subtree: !id.is_empty(),
                channel: id,
                ..Default::default()
            };
            to_watch_events(
                async move { context.get_channel_client().watch_channel(request).await },
                |update| !update.cursor.is_empty(),
            )
        }
    }
}

fn watch_run_changes(
    context: RequestContext,
    workflow: String,
    is_relevant: impl Fn(&RunChange) -> bool + Send + 'static,
) -> BoxStream<'static, WatchEvent> {
    let request = WatchRunsRequest {
        workflow,
        ..Default::default()
    };
    to_watch_events(
        async move { context.get_workflow_client().watch_runs(request).await },
        move |update: &WatchRunsResponse| {
            if update.snapshot {
                !update.cursor.is_empty()
            } else {
                update.changes.iter().any(&is_relevant)
            }
        },
    )
}

fn to_watch_events<M: Send + 'static>(
    watch_call: impl Future<Output = Result<Response<Streaming<M>>, Status>> + Send + 'static,
    is_change: impl Fn(&M) -> bool + Send + 'static,
) -> BoxStream<'static, WatchEvent> {
    let updates = watch_call.map_ok(Response::into_inner).try_flatten_stream();
    let watch_events = updates.filter_map(move |update| match update {
        Ok(update) => ready(is_change(&update).then_some(WatchEvent::Changed)),
        Err(_) => ready(Some(WatchEvent::Ended)),
    });
    watch_events
        .chain(stream::iter([WatchEvent::Ended]))
        .boxed()
}

fn coalesce_events(
    watch_events: impl Stream<Item = WatchEvent> + Unpin,
    idle_message: &'static str,
) -> impl Stream<Item = &'static str> {
    stream::unfold(watch_events, move |mut watch_events| async move {
        match timeout(KEEPALIVE_INTERVAL, watch_events.next()).await {
            Err(_) => return Some((idle_message, watch_events)),
            Ok(None | Some(WatchEvent::Ended)) => return None,
            Ok(Some(WatchEvent::Changed)) => {}
        }
        let window_events = watch_events.by_ref().take_until(sleep(COALESCE_WINDOW));
        let has_ended = window_events
            .any(|event| ready(event == WatchEvent::Ended))
            .await;
        (!has_ended).then_some((CHANGED_EVENT, watch_events))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn changes_are_coalesced_and_the_stream_ends_with_the_watch() {
        let create_changes = || {
            stream::iter([
                WatchEvent::Changed,
                WatchEvent::Changed,
                WatchEvent::Changed,
            ])
        };
        assert_eq!(
            coalesce_events(create_changes(), CHANGED_EVENT)
                .count()
                .await,
            1
        );
        let ended_stream = stream::iter([WatchEvent::Ended]).chain(create_changes());
        assert_eq!(
            coalesce_events(ended_stream, CHANGED_EVENT).count().await,
            0
        );
    }
}
