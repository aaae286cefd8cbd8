//! A bot that is registered with a removed bot's id inherits none of that bot's access.

use copse_proto::v1::{
    ErrorReason::NotPermitted, channel_service_client::ChannelServiceClient,
    workflow_service_client::WorkflowServiceClient, *,
};
use copse_tests::{Deployment, Token, Topology};
use tonic::Request;

use super::{
    build_save_request, connect_as_bot, create_tree_client, get_error_reason, register_bot,
    start_deployment,
};
use crate::api::build_start_request;

async fn start_deployment_with_bots(topology: Topology) -> Deployment {
    let deployment = start_deployment(topology).await;
    register_bot(&deployment, "chief").await;
    register_bot(&deployment, "dev").await;
    deployment
}

async fn reregister_dev_bot(deployment: &Deployment) {
    let remove_request = RemoveBotRequest { bot: "dev".into() };
    create_tree_client(deployment, &Token::new_owner())
        .remove_bot(remove_request)
        .await
        .unwrap();
    register_bot(deployment, "dev").await;
}

#[tokio::test]
async fn a_new_bot_has_none_of_the_removed_bots_runs_workflows_or_stored_responses() {
    let deployment = start_deployment_with_bots(Topology::ThreeProcesses).await;
    let connect_clients = async || {
        connect_as_bot(&deployment, "dev")
            .await
            .map(WorkflowServiceClient::new)
    };
    let start_run = async |client: &mut WorkflowServiceClient<_>| {
        let mut request = Request::new(build_start_request("weekly", "Report"));
        request
            .metadata_mut()
            .insert("idempotency-key", "1".parse().unwrap());
        client
            .start_run(request)
            .await
            .unwrap()
            .into_inner()
            .run
            .unwrap()
            .id
    };
    let build_get_request = |run_id: &str| GetRunRequest {
        run: run_id.into(),
        ..Default::default()
    };
    let [mut token_client, mut host_client] = connect_clients().await;
    host_client
        .save_workflow(build_save_request("devs", "original"))
        .await
        .unwrap();
    let (live_run_id, stopped_run_id) = (
        start_run(&mut token_client).await,
        start_run(&mut host_client).await,
    );
    assert_eq!(start_run(&mut host_client).await, stopped_run_id);
    host_client
        .stop_run(StopRunRequest {
            run: stopped_run_id.clone(),
        })
        .await
        .unwrap();
    // `RegisterBot` for an existing bot keeps its identity, so its token stays valid.
    register_bot(&deployment, "dev").await;
    token_client
        .get_run(build_get_request(&stopped_run_id))
        .await
        .unwrap();

    reregister_dev_bot(&deployment).await;
    let [mut token_client, host_client] = connect_clients().await;
    for run in [&live_run_id, &stopped_run_id] {
        assert_eq!(
            get_error_reason(token_client.get_run(build_get_request(run)).await),
            Some(NotPermitted)
        );
        let wait_request = WaitRunRequest {
            run: run.clone(),
            wait: None,
        };
        assert_eq!(
            get_error_reason(token_client.wait_run(wait_request).await),
            Some(NotPermitted)
        );
        let retry_request = RetryRunRequest {
            run: run.clone(),
            budget: None,
        };
        assert_eq!(
            get_error_reason(token_client.retry_run(retry_request).await),
            Some(NotPermitted)
        );
    }
    for mut client in [token_client.clone(), host_client] {
        let result = client
            .save_workflow(build_save_request("devs", "replaced"))
            .await;
        assert_eq!(get_error_reason(result), Some(NotPermitted));
        let new_run_id = start_run(&mut client).await;
        assert!(new_run_id != live_run_id && new_run_id != stopped_run_id);
        token_client
            .get_run(build_get_request(&new_run_id))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn a_new_bot_has_none_of_the_removed_bots_channels_until_it_is_admitted() {
    let mut deployment = start_deployment_with_bots(Topology::OneProcess).await;
    let [mut old_client, _] = connect_as_bot(&deployment, "dev")
        .await
        .map(ChannelServiceClient::new);
    let mut channel_ids = Vec::new();
    for goal in ["Stays open", "Is closed"] {
        let request = OpenChannelRequest {
            goal: goal.into(),
            ..Default::default()
        };
        channel_ids.push(
            old_client
                .open_channel(request)
                .await
                .unwrap()
                .into_inner()
                .channel
                .unwrap()
                .id,
        );
    }
    let build_finish_request = |channel: &str, concept: &str| FinishConceptRequest {
        channel: channel.into(),
        concept: concept.into(),
        status: ConceptStatus::Done.into(),
        result: "Done".into(),
        ..Default::default()
    };
    let build_get_request = |channel: &str| GetChannelRequest {
        channel: channel.into(),
    };
    old_client
        .finish_concept(build_finish_request(&channel_ids[1], "root"))
        .await
        .unwrap();
    old_client
        .get_channel(build_get_request(&channel_ids[1]))
        .await
        .unwrap();

    reregister_dev_bot(&deployment).await;
    deployment.restart().await.unwrap();
    let clients = connect_as_bot(&deployment, "dev")
        .await
        .map(ChannelServiceClient::new);
    for mut new_client in clients.clone() {
        for (id, is_closed) in channel_ids.iter().zip([false, true]) {
            assert_eq!(
                get_error_reason(new_client.get_channel(build_get_request(id)).await),
                Some(NotPermitted)
            );
            let watch_request = WatchChannelRequest {
                channel: id.clone(),
                ..Default::default()
            };
            assert_eq!(
                get_error_reason(new_client.watch_channel(watch_request).await),
                Some(NotPermitted)
            );
            let list_request = ListChannelsRequest {
                closed: is_closed,
                ..Default::default()
            };
            assert_eq!(
                new_client
                    .list_channels(list_request)
                    .await
                    .unwrap()
                    .get_ref()
                    .channels,
                []
            );
        }
        assert_eq!(
            get_error_reason(
                new_client
                    .finish_concept(build_finish_request(&channel_ids[0], "root"))
                    .await
            ),
            Some(NotPermitted)
        );
    }

    let add_request = AddConceptRequest {
        channel: channel_ids[0].clone(),
        id: "docs".into(),
        goal: "Write the docs".into(),
        owner: "dev".into(),
    };
    let mut owner_client =
        ChannelServiceClient::new(deployment.create_channel_as(&Token::new_owner()));
    owner_client.add_concept(add_request).await.unwrap();
    let [mut new_client, _] = clients;
    let list_request = ListConceptsRequest {
        owner: "dev".into(),
        ..Default::default()
    };
    let concepts = new_client
        .list_concepts(list_request)
        .await
        .unwrap()
        .into_inner()
        .concepts;
    let concept_owners: Vec<_> = concepts
        .iter()
        .map(|concept| (&*concept.id, &*concept.owner))
        .collect();
    assert_eq!(concept_owners, [("docs", "dev")]);
    new_client
        .finish_concept(build_finish_request(&channel_ids[0], "docs"))
        .await
        .unwrap();
    assert_eq!(
        get_error_reason(
            new_client
                .finish_concept(build_finish_request(&channel_ids[0], "root"))
                .await
        ),
        Some(NotPermitted)
    );
}

#[tokio::test]
async fn a_new_bot_has_none_of_the_removed_bots_cards() {
    let deployment = start_deployment_with_bots(Topology::OneProcess).await;
    let client = WorkflowServiceClient::new(deployment.create_channel_as(&Token::new_host()));
    let card = Some(Card {
        id: "1".into(),
        title: "A task".into(),
        ..Default::default()
    });
    let assign_request = AssignCardRequest {
        card: card.clone(),
        target: Some(assign_card_request::Target::Bot("dev".into())),
    };
    client.clone().assign_card(assign_request).await.unwrap();
    let get_assigned_bot_ids = async || {
        let list_response = client
            .clone()
            .list_cards(ListCardsRequest::default())
            .await
            .unwrap();
        let ingest_request = IngestCardRequest { card: card.clone() };
        let ingest_response = client.clone().ingest_card(ingest_request).await.unwrap();
        [
            list_response.into_inner().cards.remove(0).bot_id,
            ingest_response.into_inner().bot_id,
        ]
    };
    assert_eq!(get_assigned_bot_ids().await, ["dev", "dev"]);
    reregister_dev_bot(&deployment).await;
    assert_eq!(get_assigned_bot_ids().await, ["", ""]);
}
