//! Implements `WatchRuns`.

use std::iter;

use copse_core::{Namespace, Result, pagination};
use copse_proto::v1::{RunChange, WatchRunsRequest, WatchRunsResponse};
use copse_store::WatchUpdate;
use copse_workflow_core::{
    engine::Engine,
    ids::{RunId, WorkflowId},
};
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tonic::Status;

use super::Store;

pub type ResponseStream = BoxStream<'static, Result<WatchRunsResponse, Status>>;
type Changes = Box<dyn Iterator<Item = RunChange> + Send>;

pub async fn watch_runs(
    store: &Store,
    namespace: &Namespace,
    request: &WatchRunsRequest,
) -> Result<ResponseStream> {
    let engine = store.read(namespace).await?;
    let workflow_id = engine.resolve_workflow_filter(&request.workflow)?.cloned();
    let cursor = &request.cursor;
    let updates = match workflow_id.clone() {
        None => store.watch(namespace, cursor).await?.boxed(),
        Some(id) => {
            let matches_workflow = move |change: &RunChange| change.workflow_id == id.as_str();
            store
                .watch_filtered(namespace, cursor, matches_workflow)
                .await?
                .boxed()
        }
    };
    let responses = updates
        .map_ok(move |update| stream::iter(split_update(update, workflow_id.clone()).map(Ok)));
    Ok(responses.map_err(Status::from).try_flatten().boxed())
}

/// Splits `update` into responses, which are built lazily as the client reads them.
fn split_update(
    update: WatchUpdate<Engine>,
    workflow_id: Option<WorkflowId>,
) -> impl Iterator<Item = WatchRunsResponse> {
    let (snapshot, revision, cursor, changes): (_, _, _, Changes) = match update {
        WatchUpdate::Snapshot(engine) => {
            let (revision, cursor) = (engine.get_revision(), engine.get_cursor());
            let first_change =
                engine.get_snapshot_event_after(&RunId::new(""), workflow_id.as_ref());
            let get_next_change = move |previous_change: &RunChange| {
                engine.get_snapshot_event_after(
                    &RunId::new(&previous_change.run_id),
                    workflow_id.as_ref(),
                )
            };
            (
                true,
                revision,
                cursor,
                Box::new(iter::successors(first_change, get_next_change)),
            )
        }
        WatchUpdate::Commit {
            revision,
            cursor,
            events,
        } => (false, revision, cursor, Box::new(events.into_iter())),
    };
    pagination::split_into_pages(changes, cursor).map(move |(changes, cursor)| WatchRunsResponse {
        snapshot,
        changes,
        cursor,
        revision,
    })
}
