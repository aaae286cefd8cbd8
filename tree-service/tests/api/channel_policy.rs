//! Tests that the send policy applies to channel writes that have a target agent.

use std::time::Duration;

use copse_proto::v1::{channel_service_client::ChannelServiceClient, *};
use copse_runtime::{Routes, auth::get_tools};
use tokio::time::{sleep, timeout};
use tonic::{Request, Status};

use crate::service::{TestService, create_child_request, create_request_as, get_error_reason};

/// The RPCs that have a target agent, in dependency order.
const TARGETED_RPCS: [&str; 6] = [
    "JoinChannel",
    "AddConcept",
    "PostEvent",
    "Handoff",
    "SpawnChannel",
    "Reclaim",
];
const RUN_BOT: &str = "run:r1:coder";
const NOT_ADJACENT: &str = "Message only your parent or a direct child, who can pass it on.";

struct Fixture {
    service: TestService,
    client: ChannelServiceClient<Routes>,
}

/// Builds a request from `caller`. An empty `caller` means the owner.
fn build_request<T>(caller: &str, message: T) -> Request<T> {
    match caller {
        "" => Request::new(message),
        _ => create_request_as(caller, message),
    }
}

impl Fixture {
    /// Starts a service with `Root{chief{lead{tester}}}`, the archived bot `retired`, and a run
    /// bot.
    async fn start() -> Self {
        let service = TestService::start().await;
        let mut tree_client = service.create_tree_client();
        for (id, parent) in [("chief", ""), ("lead", "chief"), ("tester", "lead")] {
            let request = CreateChildRequest {
                id: id.into(),
                ..create_child_request(id, parent)
            };
            tree_client.create_child(request).await.unwrap();
        }
        // The first tidy archives a bot whose name is `Archive-` followed by another bot's name.
        let request = CreateChildRequest {
            id: "retired".into(),
            role: "Plans trips".into(),
            ..create_child_request("Archive-tester", "chief")
        };
        tree_client.create_child(request).await.unwrap();
        tree_client.tidy(TidyRequest::default()).await.unwrap();
        assert!(service.get_bot("retired").await.archived);

        let lease = RunLease {
            run_id: "r1".into(),
            version: 1,
            bots: vec![LeasedBot {
                node_id: "coder".into(),
                ..Default::default()
            }],
            ..Default::default()
        };
        let request = LeaseBotsRequest {
            leases: vec![lease],
        };
        service
            .create_lease_client()
            .lease_bots(request)
            .await
            .unwrap();
        let client = ChannelServiceClient::new(service.create_channel_client().0);
        Self { service, client }
    }

    /// Opens a channel that `orchestrator` orchestrates, with its concept `part` and the member `member`.
    async fn open_channel(&self, orchestrator: &str, member: &str, cadence: Duration) -> String {
        let mut client = self.client.clone();
        let request = OpenChannelRequest {
            goal: "Release".into(),
            spec: Some(ChannelSpec {
                status_cadence: cadence.try_into().ok(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let parent = client
            .open_channel(request)
            .await
            .unwrap()
            .into_inner()
            .channel
            .unwrap();
        let request = SpawnChannelRequest {
            channel: parent.id,
            concept: "root".into(),
            orchestrator: orchestrator.into(),
            spec: None,
        };
        let channel = client
            .spawn_channel(request)
            .await
            .unwrap()
            .into_inner()
            .channel
            .unwrap()
            .id;
        let request = AddConceptRequest {
            channel: channel.clone(),
            id: "part".into(),
            goal: "Build".into(),
            owner: "silent".into(),
        };
        client.add_concept(request).await.unwrap();
        self.call_rpc("JoinChannel", "", &channel, member)
            .await
            .unwrap();
        channel
    }

    async fn get_channel(&self, channel: &str) -> Channel {
        let request = GetChannelRequest {
            channel: channel.into(),
        };
        let response = self.client.clone().get_channel(request).await;
        response.unwrap().into_inner().channel.unwrap()
    }

    async fn call_rpc(
        &self,
        rpc: &str,
        caller: &str,
        channel: &str,
        target: &str,
    ) -> Result<(), Status> {
        let mut client = self.client.clone();
        let (channel, target) = (channel.to_owned(), target.to_owned());
        match rpc {
            "JoinChannel" => {
                let request = JoinChannelRequest {
                    channel,
                    agent: target,
                    role: ChannelRole::Peer.into(),
                };
                client
                    .join_channel(build_request(caller, request))
                    .await
                    .map(drop)
            }
            "AddConcept" => {
                let request = AddConceptRequest {
                    channel,
                    goal: "Test".into(),
                    owner: target,
                    ..Default::default()
                };
                client
                    .add_concept(build_request(caller, request))
                    .await
                    .map(drop)
            }
            "PostEvent" => {
                let request = PostEventRequest {
                    channel,
                    kind: ChannelEventKind::Comms.into(),
                    text: "Start".into(),
                    to: target,
                    ..Default::default()
                };
                client
                    .post_event(build_request(caller, request))
                    .await
                    .map(drop)
            }
            "Handoff" => {
                let request = HandoffRequest {
                    channel,
                    to: target,
                    ..Default::default()
                };
                client
                    .handoff(build_request(caller, request))
                    .await
                    .map(drop)
            }
            "SpawnChannel" => {
                let request = SpawnChannelRequest {
                    channel,
                    concept: "part".into(),
                    orchestrator: target,
                    spec: None,
                };
                client
                    .spawn_channel(build_request(caller, request))
                    .await
                    .map(drop)
            }
            "Reclaim" => {
                let request = ReclaimRequest {
                    channel,
                    concept: "part".into(),
                    new_owner: target,
                };
                client
                    .reclaim(build_request(caller, request))
                    .await
                    .map(drop)
            }
            _ => panic!("no request for {rpc}"),
        }
    }

    async fn open_live_channel(&self, orchestrator: &str, member: &str) -> String {
        self.open_channel(orchestrator, member, Duration::from_hours(1))
            .await
    }
}

#[test]
fn every_tool_that_writes_an_agent_id_is_tested() {
    let mut rpcs: Vec<_> = get_tools()
        .iter()
        .filter(|(_, tool)| tool.effect() != ToolEffect::Reads && tool.arguments.contains('@'))
        .filter_map(|(rule, _)| rule.path.rsplit('/').next())
        .collect();
    let mut expected_rpcs = TARGETED_RPCS;
    rpcs.sort_unstable();
    expected_rpcs.sort_unstable();
    assert_eq!(rpcs, expected_rpcs);
}

#[tokio::test]
async fn a_denied_write_returns_the_explanation_and_changes_nothing() {
    let fixture = Fixture::start().await;
    for (sender, target, explanation) in [
        ("chief", "tester", NOT_ADJACENT),
        ("tester", "chief", NOT_ADJACENT),
        ("chief", "retired", "The target is outside your tree."),
        ("retired", "chief", "The target is inside a tree."),
        (RUN_BOT, "tester", "A run bot works only on its own step."),
    ] {
        let channel = fixture.open_live_channel(sender, target).await;
        let initial_channel = fixture.get_channel(&channel).await;
        for rpc in &TARGETED_RPCS[..5] {
            let result = fixture.call_rpc(rpc, sender, &channel, target).await;
            let message = result.clone().expect_err(rpc).message().to_owned();
            assert!(message.contains(explanation), "{rpc}: {message}");
            assert_eq!(get_error_reason(result), ErrorReason::NotPermitted);
        }
        assert_eq!(fixture.get_channel(&channel).await, initial_channel);
    }
}

#[tokio::test]
async fn adjacent_bots_other_agents_and_the_owner_are_not_restricted() {
    let fixture = Fixture::start().await;
    for (sender, target) in [
        ("chief", "lead"),
        ("lead", "chief"),
        ("chief", "chief"),
        ("chief", "scout"),
        ("chief", "@remote"),
        ("chief", RUN_BOT),
        ("scout", "tester"),
        ("", "tester"),
    ] {
        let channel = fixture.open_live_channel(sender, target).await;
        for rpc in &TARGETED_RPCS[..5] {
            let result = fixture.call_rpc(rpc, sender, &channel, target).await;
            assert!(result.is_ok(), "{rpc}, {sender} to {target}: {result:?}");
        }
    }
}

#[tokio::test]
async fn reclaimed_work_goes_only_to_a_permitted_bot() {
    let fixture = Fixture::start().await;
    let channel = fixture
        .open_channel("scout", "chief", Duration::from_secs(1))
        .await;
    let reclaimable_future = async {
        loop {
            let members = fixture.get_channel(&channel).await.members;
            if members
                .iter()
                .any(|member| member.agent == "silent" && member.presumed_dead)
            {
                break;
            }
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(Duration::from_secs(90), reclaimable_future)
        .await
        .unwrap();
    let status = fixture
        .call_rpc("Reclaim", "chief", &channel, "tester")
        .await
        .unwrap_err();
    assert!(status.message().contains(NOT_ADJACENT), "{status}");
    assert_eq!(
        fixture.get_channel(&channel).await.concepts[1].owner,
        "silent"
    );

    fixture
        .call_rpc("Reclaim", "chief", &channel, "lead")
        .await
        .unwrap();
    assert_eq!(
        fixture.get_channel(&channel).await.concepts[1].owner,
        "lead"
    );
}

#[tokio::test]
async fn a_move_applies_to_the_next_write_and_not_to_a_replayed_one() {
    let fixture = Fixture::start().await;
    let channel = fixture.open_live_channel("lead", "tester").await;
    let add_concept = async |idempotency_key: &str| {
        let request = AddConceptRequest {
            channel: channel.clone(),
            goal: "Test".into(),
            owner: "tester".into(),
            ..Default::default()
        };
        let mut request = create_request_as("lead", request);
        request
            .metadata_mut()
            .insert("idempotency-key", idempotency_key.parse().unwrap());
        let response = fixture.client.clone().add_concept(request).await;
        response.map(|response| response.into_inner())
    };
    let first_response = add_concept("first").await.unwrap();
    let request = MoveBotRequest {
        bot: "tester".into(),
        parent: "chief".into(),
    };
    fixture
        .service
        .create_tree_client()
        .move_bot(request)
        .await
        .unwrap();
    assert_eq!(
        get_error_reason(add_concept("second").await),
        ErrorReason::NotPermitted
    );
    assert_eq!(add_concept("first").await.unwrap(), first_response);
}

#[tokio::test]
async fn an_orchestrator_may_make_any_member_an_observer_but_not_admit_one() {
    let fixture = Fixture::start().await;
    for (member, is_permitted) in [("tester", true), ("lead", false)] {
        let request = JoinChannelRequest {
            channel: fixture.open_live_channel("chief", member).await,
            agent: "tester".into(),
            role: ChannelRole::Observer.into(),
        };
        let result = fixture
            .client
            .clone()
            .join_channel(create_request_as("chief", request))
            .await;
        assert_eq!(result.is_ok(), is_permitted, "{result:?}");
    }
}
