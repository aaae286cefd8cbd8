//! Watches: streams of a namespace's changes, each delivered once, in order and with backpressure.

use std::{collections::VecDeque, sync::Arc};

use copse_core::{
    Error, Result,
    state::{StateMachine, driver::create_corrupt_row_error},
};
use copse_proto::v1::ErrorReason;
use futures_util::{Stream, StreamExt, stream};
use prost::Message;

use super::{
    environment::Environment,
    handle::{NamespaceHandle, QuotaPermit},
    snapshot::{Snapshot, SnapshotReceiver},
};
use crate::{
    log_entry::{LogEntry, LogPosition},
    sql::NamespaceTables,
};

const MAX_ENTRIES_PER_READ: u64 = 64;
/// The size limit of one log read. The read ends with the entry that reaches it.
const MAX_BYTES_PER_READ: i64 = 1 << 20;
/// The number of commits without an event after which a watcher receives a new cursor, so that its
/// cursor does not expire in a busy namespace.
pub const MAX_SKIPPED_COMMITS: u64 = 256;

type EventFilter<C> = Arc<dyn Fn(&<C as StateMachine>::Event) -> bool + Send + Sync>;

pub enum WatchUpdate<C: StateMachine> {
    /// The first update of a watch without a cursor.
    Snapshot(Arc<Snapshot<C>>),
    Commit {
        revision: u64,
        cursor: String,
        /// The commit's events. Empty if the update only advances the cursor.
        events: Vec<C::Event>,
    },
}

/// Streams the updates after `cursor`. If `cursor` is empty, the first update is a snapshot. If
/// `filter` is set, only the events that it accepts are included.
pub(crate) async fn start_watch<C: StateMachine>(
    handle: Arc<NamespaceHandle<C>>,
    cursor: &str,
    filter: Option<EventFilter<C>>,
) -> Result<impl Stream<Item = Result<WatchUpdate<C>>> + Send + use<C>> {
    let permit = handle.acquire_waiter_permit()?;
    let snapshot = handle.read_linearizable().await?;
    let (position, first_update) = match cursor {
        "" => (snapshot.position, Some(Ok(WatchUpdate::Snapshot(snapshot)))),
        cursor => (LogPosition::from_cursor(cursor)?, None),
    };
    let watcher = Watcher {
        environment: handle.environment.clone(),
        snapshot_receiver: handle.snapshot_receiver.clone(),
        permit,
        filter,
        position,
        backlog: VecDeque::new(),
    };
    let commits = stream::try_unfold(watcher, |mut watcher| async move {
        let environment = watcher.environment.clone();
        let update = tokio::select! {
            biased;
            update = watcher.wait_for_update() => update?,
            error = environment.database.wait_for_format_error() => return Err(error),
        };
        Ok(Some((update, watcher)))
    });
    Ok(stream::iter(first_update).chain(commits))
}

struct Watcher<C: StateMachine> {
    environment: Arc<Environment>,
    permit: QuotaPermit<C>,
    filter: Option<EventFilter<C>>,
    snapshot_receiver: SnapshotReceiver<C>,
    position: LogPosition,
    backlog: VecDeque<Arc<LogEntry>>,
}

impl<C: StateMachine> Watcher<C> {
    async fn wait_for_update(&mut self) -> Result<WatchUpdate<C>> {
        let last_sent_revision = self.position.revision;
        loop {
            if self.backlog.is_empty() {
                self.position = self.skip_filtered_commits(last_sent_revision).await?;
                self.backlog = self.read_next_entries().await?;
            }
            let entry = self
                .backlog
                .pop_front()
                .filter(|entry| entry.is_successor_of(self.position))
                .ok_or_else(create_cursor_expired_error)?;
            self.position = entry.get_position();
            let events = entry.events.iter().cloned().map(C::Event::decode);
            let events: Result<Vec<_>, _> = events.collect();
            let mut events =
                events.map_err(|cause| create_corrupt_row_error("a logged event", cause))?;
            events.retain(|event| {
                self.filter
                    .as_ref()
                    .is_none_or(|matches_filter| matches_filter(event))
            });
            if !events.is_empty() || entry.revision - last_sent_revision >= MAX_SKIPPED_COMMITS {
                return Ok(WatchUpdate::Commit {
                    revision: entry.revision,
                    cursor: self.position.to_string(),
                    events,
                });
            }
        }
    }

    /// Waits while commits have no event that matches the filter. Returns the position of the last
    /// skipped commit.
    async fn skip_filtered_commits(&self, last_sent_revision: u64) -> Result<LogPosition> {
        let Some(matches_filter) = self.filter.clone() else {
            return Ok(self.position);
        };
        let mut position = self.position;
        let skip_commits = self
            .permit
            .handle
            .waiters
            .wait_until(move |latest_snapshot, events| {
                let next_index = latest_snapshot
                    .recent_entries
                    .iter()
                    .rposition(|entry| entry.is_successor_of(position));
                for entry in latest_snapshot
                    .recent_entries
                    .range(next_index.unwrap_or(latest_snapshot.recent_entries.len())..)
                {
                    let is_filtered_out = events
                        .get_events(entry)
                        .is_some_and(|decoded_events| !decoded_events.iter().any(&*matches_filter));
                    if !is_filtered_out
                        || entry.revision - last_sent_revision >= MAX_SKIPPED_COMMITS
                    {
                        break;
                    }
                    position = entry.get_position();
                }
                (position != latest_snapshot.position).then_some(position)
            });
        tokio::select! {
            biased;
            () = self.environment.shutdown.wait_for_drain() => Err(Error::shutting_down()),
            position = skip_commits => position,
        }
    }

    /// Waits until the namespace has advanced past the watcher's position, then reads the next
    /// entries from the snapshot or from the log.
    async fn read_next_entries(&mut self) -> Result<VecDeque<Arc<LogEntry>>> {
        let position = self.position;
        let has_advanced = |latest_snapshot: &Option<Arc<Snapshot<C>>>| {
            latest_snapshot
                .as_ref()
                .is_some_and(|latest_snapshot| latest_snapshot.position != position)
        };
        let latest_snapshot = tokio::select! {
            biased;
            () = self.environment.shutdown.wait_for_drain() => None,
            latest = self.snapshot_receiver.wait_for(has_advanced) => latest.ok().and_then(|snapshot| snapshot.clone()),
        };
        let latest_snapshot = latest_snapshot.ok_or_else(Error::shutting_down)?;
        if let Some(next_index) = latest_snapshot
            .recent_entries
            .iter()
            .position(|entry| entry.is_successor_of(position))
        {
            return Ok(latest_snapshot
                .recent_entries
                .range(next_index..)
                .cloned()
                .collect());
        }
        let last_revision = latest_snapshot
            .get_revision()
            .min(position.revision + MAX_ENTRIES_PER_READ);
        let database = &self.environment.database;
        let read_future = async {
            let mut connection = database.acquire_reader().await?;
            let mut tables =
                NamespaceTables::new(C::NAME, &self.permit.handle.namespace, &mut connection);
            let last_revision = tables
                .find_last_revision_within(position.revision, last_revision, MAX_BYTES_PER_READ)
                .await?;
            tables.read_entries(position.revision, last_revision).await
        };
        let entries = database.run_with_timeout(read_future).await?;
        let strip_rows = |entry| {
            Arc::new(LogEntry {
                rows: Vec::new(),
                ..entry
            })
        };
        Ok(entries.into_iter().map(strip_rows).collect())
    }
}

fn create_cursor_expired_error() -> Error {
    Error::new(
        ErrorReason::CursorExpired,
        "the changes after this cursor are no longer kept; watch again without a cursor",
    )
}
