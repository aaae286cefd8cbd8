//! One watcher for each state machine: tree, runs and channels. Each resumes from its last cursor,
//! on any replica.

use copse_proto::v1::{
    WatchChannelResponse, WatchRunsResponse, WatchTreeResponse,
    channel_service_client::ChannelServiceClient, tree_service_client::TreeServiceClient,
    workflow_service_client::WorkflowServiceClient,
};
use copse_tests::wait_until;
use tokio::time::timeout;
use tonic::Streaming;

use super::{Load, runs::DRAFT_WORKFLOW_ID};
use crate::faults::{
    history::Commit,
    retrying_client::{INITIAL_TIMEOUT, is_retryable, rpc},
};

/// Splits a watch message into its cursor and a `Commit` with the message's events.
type SplitMessage<M, E> = fn(M) -> (String, Commit<E>);

struct Watcher<M, E, Open> {
    open_stream: Open,
    split_message: SplitMessage<M, E>,
    cursor: String,
}

impl<M, E, Open: AsyncFn(String) -> Streaming<M>> Watcher<M, E, Open> {
    /// Opens the watch, and reads past the snapshot to the first cursor.
    async fn start(open_stream: Open, split_message: SplitMessage<M, E>) -> Self {
        let (mut stream, mut cursor) = (open_stream(String::new()).await, String::new());
        while cursor.is_empty() {
            (cursor, _) = split_message(stream.message().await.unwrap().unwrap());
        }
        Self {
            open_stream,
            split_message,
            cursor,
        }
    }

    async fn follow_commits(mut self, on_commit: impl Fn(Commit<E>)) {
        loop {
            let mut stream = (self.open_stream)(self.cursor.clone()).await;
            let mut events = Vec::new();
            // A timeout may mean that the replica is frozen, so the watcher reconnects.
            while let Ok(message) = timeout(INITIAL_TIMEOUT * 2, stream.message()).await {
                let (cursor, mut commit) = match message {
                    Ok(Some(message)) => (self.split_message)(message),
                    Err(status) if !is_retryable(&status) => panic!("a watch failed: {status}"),
                    _ => break,
                };
                events.append(&mut commit.events);
                if !cursor.is_empty() {
                    self.cursor = cursor;
                    commit.events = std::mem::take(&mut events);
                    on_commit(commit);
                }
            }
        }
    }
}

impl Load {
    /// Reads each watch's first cursor, and returns a future that follows all the watches.
    pub(super) async fn open_watches(&self) -> impl Future<Output = ()> {
        let tree_watcher = Watcher::start(
            async |cursor: String| {
                let watch_call = rpc!(
                    self.tree_client,
                    call,
                    TreeServiceClient::watch_tree,
                    WatchTreeRequest { cursor: cursor }
                );
                watch_call.await.unwrap()
            },
            |response: WatchTreeResponse| {
                (
                    response.cursor,
                    Commit {
                        revision: response.revision,
                        events: response.events,
                    },
                )
            },
        );
        let run_watcher = Watcher::start(
            async |cursor: String| {
                let watch_call = rpc!(
                    self.workflow_client,
                    call,
                    WorkflowServiceClient::watch_runs,
                    WatchRunsRequest { cursor: cursor }
                );
                watch_call.await.unwrap()
            },
            |response: WatchRunsResponse| {
                (
                    response.cursor,
                    Commit {
                        revision: response.revision,
                        events: response.changes,
                    },
                )
            },
        );
        let channel_watcher = Watcher::start(
            async |cursor: String| {
                let watch_call = rpc!(
                    self.tree_client,
                    call,
                    ChannelServiceClient::watch_channel,
                    WatchChannelRequest { cursor: cursor }
                );
                watch_call.await.unwrap()
            },
            |response: WatchChannelResponse| {
                (
                    response.cursor,
                    Commit {
                        revision: response.revision,
                        events: response.events,
                    },
                )
            },
        );
        let (tree_watcher, run_watcher, channel_watcher) =
            tokio::join!(tree_watcher, run_watcher, channel_watcher);
        async {
            tokio::join!(
                tree_watcher
                    .follow_commits(|commit| self.borrow_history().tree_commits.push(commit)),
                run_watcher.follow_commits(|commit| self.borrow_history().run_commits.push(commit)),
                channel_watcher
                    .follow_commits(|commit| self.borrow_history().channel_commits.push(commit)),
            );
        }
    }

    /// Makes a final change in each state machine, and waits until its watcher has received that
    /// change.
    pub(super) async fn wait_for_watchers(&self) {
        let update_call = rpc!(
            self.tree_client,
            write,
            TreeServiceClient::update_bot,
            UpdateBotRequest {
                bot: "top",
                granted: true
            }
        );
        let tree_revision = update_call.await.unwrap().revision;
        let delete_call = rpc!(
            self.workflow_client,
            write,
            WorkflowServiceClient::delete_workflow,
            DeleteWorkflowRequest {
                workflow: DRAFT_WORKFLOW_ID
            }
        );
        let run_revision = delete_call.await.unwrap().revision;
        let open_call = rpc!(
            self.tree_client,
            write,
            ChannelServiceClient::open_channel,
            OpenChannelRequest {
                goal: "Mark the end"
            }
        );
        let channel_revision = open_call.await.unwrap().revision;
        let has_caught_up = async || {
            let history = self.borrow_history();
            (history.tree_commits.last()?.revision >= tree_revision
                && history.channel_commits.last()?.revision >= channel_revision
                && history.run_commits.last()?.revision >= run_revision)
                .then_some(())
        };
        wait_until("the watchers", has_caught_up).await.unwrap();
    }
}
