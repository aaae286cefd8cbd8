//! `ChannelService`: races, restarts, pagination and watches. The core crate tests the domain
//! rules.

use std::time::Duration;

use copse_core::Error;
use copse_proto::v1::{channel_service_client::ChannelServiceClient, *};
use copse_runtime::Routes;
use futures_util::{
    FutureExt, TryStreamExt,
    future::{BoxFuture, join_all},
};
use tokio::time::timeout;
use tonic::{Code, Status, Streaming};

use crate::service::{TestService, create_request_as, get_error_reason};

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A `ChannelService` test client whose writes are made as `boss`.
#[derive(Clone)]
pub struct ChannelTestClient(pub Routes);

impl ChannelTestClient {
    fn create_client(&self) -> ChannelServiceClient<Routes> {
        ChannelServiceClient::new(self.0.clone())
    }

    async fn open_channel(&self, spec: ChannelSpec) -> String {
        let request = OpenChannelRequest {
            goal: "Ship it".into(),
            spec: Some(spec),
            ..Default::default()
        };
        let response = self
            .create_client()
            .open_channel(create_request_as("boss", request))
            .await;
        response.unwrap().into_inner().channel.unwrap().id
    }

    async fn add_concept(&self, channel: &str, id: &str, owner: &str) {
        let request = AddConceptRequest {
            channel: channel.into(),
            id: id.into(),
            goal: "Help".into(),
            owner: owner.into(),
        };
        self.create_client()
            .add_concept(create_request_as("boss", request))
            .await
            .unwrap();
    }

    async fn delegate_concept(&self, channel: &str, concept: &str) -> Result<String, Status> {
        self.add_concept(channel, concept, "").await;
        let request = SpawnChannelRequest {
            channel: channel.into(),
            concept: concept.into(),
            ..Default::default()
        };
        let response = self
            .create_client()
            .spawn_channel(create_request_as("boss", request))
            .await?;
        Ok(response.into_inner().channel.unwrap().id)
    }

    async fn finish_concept(&self, channel: &str, concept: &str, result: &str) -> Concept {
        let request = FinishConceptRequest {
            channel: channel.into(),
            concept: concept.into(),
            status: ConceptStatus::Done.into(),
            result: result.into(),
            ..Default::default()
        };
        let response = self
            .create_client()
            .finish_concept(create_request_as("boss", request))
            .await;
        response.unwrap().into_inner().concept.unwrap()
    }

    async fn get_channel(&self, reader: &str, channel: &str) -> Result<Channel, Status> {
        let request = create_request_as(
            reader,
            GetChannelRequest {
                channel: channel.into(),
            },
        );
        Ok(self
            .create_client()
            .get_channel(request)
            .await?
            .into_inner()
            .channel
            .unwrap())
    }

    async fn get_lineage(&self, channel: &str, page_size: i32) -> Vec<Channel> {
        collect_pages(async |page_token| {
            let channel = channel.into();
            let request = GetLineageRequest {
                channel,
                page_size,
                page_token,
            };
            let page = self
                .create_client()
                .get_lineage(request)
                .await
                .unwrap()
                .into_inner();
            (page.channels, page.next_page_token)
        })
        .await
    }

    async fn list_events(&self, channel: &str, after: u64, page_size: i32) -> Vec<ChannelEvent> {
        collect_pages(async |page_token| {
            let channel = channel.into();
            let request = ListEventsRequest {
                channel,
                after,
                page_size,
                page_token,
            };
            let page = self
                .create_client()
                .list_events(request)
                .await
                .unwrap()
                .into_inner();
            (page.events, page.next_page_token)
        })
        .await
    }

    async fn list_channel_ids(&self, reader: &str, closed: bool, roots_only: bool) -> Vec<String> {
        collect_pages(async |page_token| {
            let request = ListChannelsRequest {
                closed,
                roots_only,
                page_size: 1,
                page_token,
            };
            let page = self
                .create_client()
                .list_channels(create_request_as(reader, request))
                .await;
            let page = page.unwrap().into_inner();
            (
                page.channels
                    .into_iter()
                    .map(|channel| channel.id)
                    .collect(),
                page.next_page_token,
            )
        })
        .await
    }

    async fn list_concept_ids(&self, reader: &str, owner: &str, reclaimable: bool) -> Vec<String> {
        collect_pages(async |page_token| {
            let owner = owner.into();
            let request = ListConceptsRequest {
                owner,
                reclaimable,
                page_size: 1,
                page_token,
            };
            let page = self
                .create_client()
                .list_concepts(create_request_as(reader, request))
                .await;
            let page = page.unwrap().into_inner();
            (
                page.concepts
                    .into_iter()
                    .map(|concept| concept.id)
                    .collect(),
                page.next_page_token,
            )
        })
        .await
    }

    async fn watch_channel(
        &self,
        channel: &str,
        subtree: bool,
        cursor: &str,
    ) -> Streaming<WatchChannelResponse> {
        let (channel, cursor) = (channel.into(), cursor.into());
        let request = WatchChannelRequest {
            channel,
            subtree,
            cursor,
        };
        self.create_client()
            .watch_channel(request)
            .await
            .unwrap()
            .into_inner()
    }
}

async fn collect_pages<T>(fetch_page: impl AsyncFn(String) -> (Vec<T>, String)) -> Vec<T> {
    let (mut all_items, mut token) = fetch_page(String::new()).await;
    while !token.is_empty() {
        let (items, next_token) = fetch_page(token).await;
        all_items.extend(items);
        token = next_token;
    }
    all_items
}

async fn receive_message(watch: &mut Streaming<WatchChannelResponse>) -> WatchChannelResponse {
    timeout(WAIT_TIMEOUT, watch.message())
        .await
        .unwrap()
        .unwrap()
        .unwrap()
}

async fn collect_events(watch: Streaming<WatchChannelResponse>) -> Vec<ChannelEvent> {
    let messages: Vec<_> = timeout(WAIT_TIMEOUT, watch.try_collect())
        .await
        .unwrap()
        .unwrap();
    messages
        .into_iter()
        .flat_map(|message| message.events)
        .collect()
}

/// Recursively spawns 5 concurrent children per channel, round-robin over `replicas`. Returns the
/// errors.
fn run_fork_bomb(replicas: &[ChannelTestClient], channel: String) -> BoxFuture<'_, Vec<Status>> {
    let spawn_branch = move |(index, channel): (usize, String)| async move {
        let replica = &replicas[index % replicas.len()];
        match replica.delegate_concept(&channel, &index.to_string()).await {
            Ok(child) => run_fork_bomb(replicas, child).await,
            Err(status) => vec![status],
        }
    };
    let branches = join_all(vec![channel; 5].into_iter().enumerate().map(spawn_branch));
    branches.map(|errors| errors.concat()).boxed()
}

pub async fn assert_a_fork_bomb_stops_at_its_budget(replicas: &[ChannelTestClient]) {
    let spec = ChannelSpec {
        max_depth: Some(8),
        max_channels: Some(50),
        ..Default::default()
    };
    let root = replicas[0].open_channel(spec).await;
    let errors = run_fork_bomb(replicas, root.clone()).await;
    assert_eq!(errors.len(), 50 * 5 - 49);
    for status in errors {
        assert_eq!(status.code(), Code::FailedPrecondition);
        assert_eq!(
            Error::get_reason(&status),
            Some(ErrorReason::BudgetExhausted)
        );
        assert!(status.message().contains("do this work yourself"));
    }
    for replica in replicas {
        assert_eq!(replica.get_lineage(&root, 0).await.len(), 50);
    }
}

pub async fn assert_timeout_fires_and_one_reclaim_succeeds(replicas: &[ChannelTestClient]) {
    let spec = ChannelSpec {
        status_cadence: Duration::from_secs(1).try_into().ok(),
        ..Default::default()
    };
    let (first_replica, last_replica) = (&replicas[0], replicas.last().unwrap());
    let root = first_replica.open_channel(spec).await;
    let mut watch = last_replica.watch_channel(&root, false, "").await;
    let is_marked_event = |event: &ChannelEvent| event.change() == ChannelChange::Marked;
    while !receive_message(&mut watch)
        .await
        .events
        .iter()
        .any(is_marked_event)
    {}
    assert_eq!(
        first_replica.list_concept_ids("boss", "", true).await,
        ["root"]
    );

    let send_reclaim = async |index: usize| {
        let request = ReclaimRequest {
            channel: root.clone(),
            concept: "root".into(),
            new_owner: format!("heir {index}"),
        };
        replicas[index % replicas.len()]
            .create_client()
            .reclaim(request)
            .await
    };
    let (successes, failures): (Vec<_>, Vec<_>) = join_all((0..8).map(send_reclaim))
        .await
        .into_iter()
        .partition(Result::is_ok);
    assert_eq!(successes.len(), 1);
    assert!(
        failures
            .into_iter()
            .all(|result| get_error_reason(result) == ErrorReason::NotReclaimable)
    );
    let heartbeat_request = create_request_as(
        "boss",
        HeartbeatRequest {
            channel: root,
            usage: None,
        },
    );
    assert_eq!(
        get_error_reason(
            last_replica
                .create_client()
                .heartbeat(heartbeat_request)
                .await
        ),
        ErrorReason::Fenced
    );
}

#[tokio::test]
async fn a_fork_bomb_stops_at_exactly_its_budget() {
    let service = TestService::start().await;
    assert_a_fork_bomb_stops_at_its_budget(&[service.create_channel_client()]).await;
}

#[tokio::test]
async fn the_liveness_timeout_fires_and_one_concurrent_reclaim_succeeds() {
    let service = TestService::start().await;
    assert_timeout_fires_and_one_reclaim_succeeds(&[service.create_channel_client()]).await;
}

#[tokio::test]
async fn open_and_closed_channels_are_read_by_their_trees_members_after_a_restart() {
    let service = TestService::start().await;
    let client = service.create_channel_client();
    let root = client.open_channel(ChannelSpec::default()).await;
    let closed_channel = client.delegate_concept(&root, "a").await.unwrap();
    let open_channel = client.delegate_concept(&root, "b").await.unwrap();
    client.add_concept(&open_channel, "x/y", "ann").await;
    client.finish_concept(&closed_channel, "root", "42").await;
    let mut closed_roots = Vec::new();
    for _ in 0..2 {
        closed_roots.insert(0, client.open_channel(ChannelSpec::default()).await);
        client.finish_concept(&closed_roots[0], "root", "").await;
    }
    let initial_lineage = client.get_lineage(&root, 0).await;
    drop(client);
    let service = service.restart().await;
    let client = service.create_channel_client();

    assert!(initial_lineage.iter().map(|channel| &channel.id).eq([
        &root,
        &closed_channel,
        &open_channel
    ]));
    assert_eq!(
        client.get_lineage(&closed_channel, 1).await,
        initial_lineage
    );
    assert_eq!(
        client.list_channel_ids("ann", false, false).await,
        [&*root, &open_channel]
    );
    assert_eq!(client.list_channel_ids("ann", false, true).await, [&*root]);
    assert_eq!(
        client.list_channel_ids("boss", true, false).await,
        closed_roots
    );
    assert_eq!(client.list_concept_ids("boss", "ann", false).await, ["x/y"]);
    assert_eq!(
        client.list_concept_ids("ann", "", false).await,
        ["b", "root", "root", "x/y"]
    );
    let numbers = client
        .list_events(&closed_channel, 1, 1)
        .await
        .into_iter()
        .map(|event| event.number);
    assert!(numbers.eq([2, 3]));

    client.get_channel("ann", &closed_channel).await.unwrap();
    client.get_channel("boss", &closed_roots[0]).await.unwrap();
    for (reader, channel) in [
        ("stranger", &root),
        ("stranger", &closed_channel),
        ("ann", &closed_roots[0]),
    ] {
        assert_eq!(
            get_error_reason(client.get_channel(reader, channel).await),
            ErrorReason::NotPermitted
        );
    }
    assert_eq!(
        get_error_reason(client.get_channel("boss", "nowhere").await),
        ErrorReason::ChannelNotFound
    );
    assert!(
        client
            .list_channel_ids("stranger", false, false)
            .await
            .is_empty()
    );
    assert!(client.list_channel_ids("ann", true, false).await.is_empty());
    assert!(
        client
            .list_concept_ids("stranger", "ann", false)
            .await
            .is_empty()
    );
}

#[tokio::test]
async fn long_results_never_make_a_message_too_large_and_are_never_lost() {
    let service = TestService::start().await;
    let client = service.create_channel_client();
    let (root, long_result) = (
        client.open_channel(ChannelSpec::default()).await,
        "🌳".repeat(100_000),
    );
    let mut watch = client.watch_channel(&root, false, "").await;
    let start_cursor = receive_message(&mut watch).await.cursor;
    for index in 0..12 {
        client.add_concept(&root, &index.to_string(), "").await;
    }
    let seal_request = FinishConceptRequest {
        channel: root.clone(),
        concept: "root".into(),
        when_settled: true,
        ..Default::default()
    };
    client
        .create_client()
        .finish_concept(seal_request)
        .await
        .unwrap();
    for index in 0..12 {
        assert!(
            client
                .finish_concept(&root, &index.to_string(), &long_result)
                .await
                .result
                == long_result
        );
    }

    let channel = client.get_channel("boss", &root).await.unwrap();
    assert!(
        channel.concepts[0]
            .result
            .starts_with("0 (done)\n1 (done)\n")
    );
    assert!(channel.concepts[1].result == long_result && channel.concepts[12].text_omitted);
    let request = GetConceptRequest {
        channel: root.clone(),
        concept: "11".into(),
    };
    let full_response = client
        .create_client()
        .get_concept(request)
        .await
        .unwrap()
        .into_inner();
    assert!(full_response.concept.unwrap().result == long_result);
    let events = client.list_events(&root, 1, 0).await;
    assert_eq!(
        events
            .iter()
            .filter(|event| event.text == long_result)
            .count(),
        12
    );
    assert!(
        collect_events(client.watch_channel(&root, false, &start_cursor).await).await == events
    );
}

#[tokio::test]
async fn a_watch_follows_a_channel_or_its_subtree_until_it_closes() {
    let service = TestService::start().await;
    let client = service.create_channel_client();
    let root = client.open_channel(ChannelSpec::default()).await;
    let subtree_root = client.delegate_concept(&root, "top").await.unwrap();
    let sibling = client.delegate_concept(&root, "cousin").await.unwrap();
    let child = client.delegate_concept(&subtree_root, "old").await.unwrap();
    let mut watches = Vec::new();
    let scopes = [
        (&*subtree_root, false, vec![&subtree_root]),
        (&subtree_root, true, vec![&subtree_root, &child]),
        ("", false, vec![&root, &subtree_root, &sibling, &child]),
    ];
    for (channel, subtree, expected_ids) in scopes {
        let mut watch = client.watch_channel(channel, subtree, "").await;
        let first_message = receive_message(&mut watch).await;
        assert!(
            first_message.snapshot
                && first_message
                    .channels
                    .iter()
                    .map(|channel| &channel.id)
                    .eq(expected_ids)
        );
        watches.push(watch);
    }

    let grandchild = client.delegate_concept(&child, "new").await.unwrap();
    for channel in [&sibling, &grandchild, &child, &subtree_root] {
        client.finish_concept(channel, "root", "").await;
    }
    let channel_events = collect_events(watches.remove(0)).await;
    assert_eq!(
        channel_events,
        client.list_events(&subtree_root, 3, 0).await
    );
    let subtree_events = collect_events(watches.remove(0)).await;
    let close_events = subtree_events
        .iter()
        .filter(|event| event.change() == ChannelChange::Closed);
    assert!(
        close_events
            .map(|event| &event.channel)
            .eq([&grandchild, &child, &subtree_root])
    );
    assert!(
        subtree_events
            .iter()
            .all(|event| event.ancestors.first() == Some(&root))
    );

    let mut late_watch = client.watch_channel(&subtree_root, true, "").await;
    assert!(
        receive_message(&mut late_watch).await.channels[0]
            .closed_at
            .is_some()
    );
    assert!(collect_events(late_watch).await.is_empty());
}

#[tokio::test]
async fn an_invalid_page_token_is_rejected_and_not_treated_as_the_last_page() {
    let service = TestService::start().await;
    let client = service.create_channel_client();
    let root = client.open_channel(ChannelSpec::default()).await;
    for page_token in ["zzz".into(), "z/z".into(), format!("{root}-x/a")] {
        for closed in [false, true] {
            let request = ListChannelsRequest {
                page_token: page_token.clone(),
                closed,
                ..Default::default()
            };
            let status = client
                .create_client()
                .list_channels(request)
                .await
                .unwrap_err();
            assert!(status.message().starts_with("page_token: "), "{status}");
        }
        let request = ListConceptsRequest {
            page_token,
            ..Default::default()
        };
        let status = client
            .create_client()
            .list_concepts(request)
            .await
            .unwrap_err();
        assert!(status.message().starts_with("page_token: "), "{status}");
    }
}
