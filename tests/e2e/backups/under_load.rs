//! A backup that is taken under load is restored into another deployment.

use std::cell::RefCell;

use copse_proto::v1::{
    CheckToolRequest, Edge, GetChannelRequest, ListBotsRequest, Node, OpenChannelRequest,
    PollRequest, RegisterBotRequest, RunStatus, Verdict,
    channel_service_client::ChannelServiceClient,
};
use copse_tests::{Deployment, Storage, Topology, wait_until};

use super::Shell;
use crate::{api::ApiClient, command_probe::CommandProbe};

/// The limit on the load's rounds, so that a slow backup does not multiply the work after it.
const MAX_ROUNDS: usize = 12;

/// The ids that one round of acknowledged writes created, one in each core.
#[derive(Clone)]
struct Round {
    bot_id: String,
    channel_id: String,
    run_id: String,
}

async fn write_round(deployment: &Deployment, index: usize) -> Round {
    let (api, bot_id) = (
        ApiClient::from_deployment(deployment),
        format!("bot{index}"),
    );
    let request = RegisterBotRequest {
        id: bot_id.clone(),
        name: Some(bot_id.clone()),
        standalone: true,
        ..Default::default()
    };
    api.get_tree_client().register_bot(request).await.unwrap();
    let mut request = tonic::Request::new(OpenChannelRequest {
        goal: "Plan".into(),
        ..Default::default()
    });
    request
        .metadata_mut()
        .insert("copse-caller", "agent".parse().unwrap());
    let response = ChannelServiceClient::new(deployment.create_channel())
        .open_channel(request)
        .await;
    let channel_id = response.unwrap().into_inner().channel.unwrap().id;
    Round {
        bot_id,
        channel_id,
        run_id: api.start_run("pair", "Outlive a move").await,
    }
}

async fn move_under_load(source: Deployment, target: Deployment) {
    let (shell, api, probe) = (
        Shell::new(),
        ApiClient::from_deployment(&source),
        CommandProbe::new(),
    );
    let nodes = ["first", "second"].map(|id| Node {
        id: id.into(),
        ..Node::default()
    });
    let edge = Edge {
        source: "first".into(),
        target: "second".into(),
        ..Edge::default()
    };
    api.save_workflow("pair", nodes.into(), vec![edge]).await;
    // A host that never reports holds this run's first step.
    let held_run_id = api.start_run("pair", "Held").await;
    let poll = PollRequest {
        host_id: "gone".into(),
        wait: Some(prost_types::Duration {
            seconds: 60,
            nanos: 0,
        }),
        ..Default::default()
    };
    let response = api.get_host_client().poll(poll).await.unwrap();
    assert_eq!(response.get_ref().steps[0].run_id, held_run_id);

    let _source_host = probe.spawn_host(&source, "echo ok");
    let rounds = RefCell::new(Vec::new());
    let write_load = async {
        for index in 0..MAX_ROUNDS {
            let round = write_round(&source, index).await;
            rounds.borrow_mut().push(round);
        }
    };
    let back_up = async {
        let get_rounds = async || Some(rounds.borrow().clone()).filter(|rounds| rounds.len() >= 4);
        let acknowledged_rounds = wait_until("the first rounds", get_rounds).await.unwrap();
        shell
            .run_commands(&source, "copse backup copse.backup")
            .await;
        acknowledged_rounds
    };
    let ((), acknowledged_rounds) = tokio::join!(write_load, back_up);
    drop(source);

    // A host that already polls the target does not make its namespace count as used.
    let _target_host = probe.spawn_host(&target, "wait_at_gate open; echo ok");
    let api = ApiClient::from_deployment(&target);
    let is_listed = async || {
        let output = shell
            .run_commands(&target, "copse call ListNamespaces")
            .await;
        output.contains("default").then_some(())
    };
    wait_until("the host's first poll", is_listed)
        .await
        .unwrap();
    shell
        .run_commands(&target, "copse restore copse.backup")
        .await;

    let request = CheckToolRequest {
        bot: format!("run:{held_run_id}:first"),
        tool: "read_file".into(),
    };
    let is_leased = async || {
        let response = api
            .get_policy_client()
            .check_tool(request.clone())
            .await
            .unwrap();
        (response.get_ref().verdict() != Verdict::Deny).then_some(())
    };
    wait_until("the held run's lease", is_leased).await.unwrap();
    assert_eq!(api.get_run(&held_run_id).await.status(), RunStatus::Running);
    probe.open_gate("open");
    api.wait_until_done(&held_run_id).await;
    let response = api
        .get_tree_client()
        .list_bots(ListBotsRequest::default())
        .await;
    let bots = response.unwrap().into_inner().bots;
    for Round {
        bot_id,
        channel_id,
        run_id,
    } in acknowledged_rounds
    {
        assert!(bots.iter().any(|bot| bot.id == bot_id), "{bot_id}");
        let request = GetChannelRequest {
            channel: channel_id,
        };
        ChannelServiceClient::new(target.create_channel())
            .get_channel(request)
            .await
            .unwrap();
        api.wait_until_done(&run_id).await;
    }
}

async fn start_on_postgres() -> Deployment {
    let storage = Storage::create_postgres().await;
    Deployment::start(Topology::ThreeProcesses, storage)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_backup_moves_between_sqlite_servers() {
    let (source, target) =
        tokio::try_join!(Deployment::start_on_sqlite(), Deployment::start_on_sqlite()).unwrap();
    move_under_load(source, target).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_moves_from_sqlite_to_postgres() {
    move_under_load(
        Deployment::start_on_sqlite().await.unwrap(),
        start_on_postgres().await,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_moves_from_postgres_to_sqlite() {
    move_under_load(
        start_on_postgres().await,
        Deployment::start_on_sqlite().await.unwrap(),
    )
    .await;
}
