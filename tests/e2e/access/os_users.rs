//! A keyless server serves only its own OS user and root.

use std::{net::SocketAddr, thread};

use copse_proto::v1::ErrorReason;
use copse_runtime::create_http_client;
use copse_tests::{Binary, Deployment, Process, ProcessSpec, Server, Storage, Token, Topology};
use rustix::{process::Uid, thread::set_thread_uid};
use serde_json::json;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpSocket},
};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::requests::{Rejection, call_grpc, post_json, read_json};

const NOBODY_UID: u32 = 65534;
const OTHER_UID: u32 = 4001;
const LIST_BOTS: &str = "/copse.v1.TreeService/ListBots";

/// Starts a proxy whose connections to `server` belong to `uid`, and returns its URL.
async fn start_proxy(server: SocketAddr, uid: u32) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            // On Linux each thread has its own uid.
            let socket_thread = thread::spawn(move || {
                set_thread_uid(Uid::from_raw(uid)).expect("this test needs root");
                TcpSocket::new_v4().unwrap()
            });
            let mut upstream = socket_thread.join().unwrap().connect(server).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut upstream).await });
        }
    });
    url
}

fn create_channel(url: &str) -> Channel {
    Endpoint::from_shared(url.to_owned())
        .unwrap()
        .connect_lazy()
}

async fn list_bots_as(server: &Server, uid: u32) -> Result<(), ErrorReason> {
    let channel = create_channel(&start_proxy(server.address, uid).await);
    let result = call_grpc(&channel, LIST_BOTS, "").await;
    result.map_err(|rejection| rejection.reason)
}

#[track_caller]
fn assert_key_is_required<T: std::fmt::Debug>(result: Result<T, Rejection>) {
    let rejection = result.unwrap_err();
    assert_eq!(rejection.reason, ErrorReason::OsUserNotPermitted);
    assert!(rejection.message.contains("--key-file"), "{rejection:?}");
}

#[tokio::test]
#[ignore = "needs root"]
async fn another_user_gets_only_health_from_every_server_and_interface() {
    for topology in [Topology::OneProcess, Topology::ThreeProcesses] {
        let mut deployment = Deployment::start(topology, Storage::create_sqlite().unwrap())
            .await
            .unwrap();
        let mut open_channels = Vec::new();
        for server in deployment.iter_servers() {
            let channel = create_channel(&start_proxy(server.address, NOBODY_UID).await);
            for path in [LIST_BOTS, "/copse.v1.HostService/Poll"] {
                assert_key_is_required(call_grpc(&channel, path, "").await);
            }
            let mut health_client = HealthClient::new(channel.clone());
            health_client
                .check(HealthCheckRequest::default())
                .await
                .unwrap();
            open_channels.push(channel);
        }

        let url = start_proxy(deployment.get_gateway().address, NOBODY_UID).await;
        let start_request = json!({"workflow": "weekly", "task": {"title": "From another user"}});
        let start_run_url = format!("{url}/copse.v1.WorkflowService/StartRun");
        assert_key_is_required(post_json(&start_run_url, "", start_request).await);
        let list_tools_request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
        assert_key_is_required(post_json(&format!("{url}/mcp"), "", list_tools_request).await);
        let console_response = create_http_client(&url.parse().unwrap())
            .unwrap()
            .get(&url)
            .send()
            .await
            .unwrap();
        assert_eq!(console_response.status(), 403);
        assert_key_is_required(read_json(console_response).await);

        for args in [&["tree"][..], &["mcp"], &["host", "--exec", "true"]] {
            let spec = ProcessSpec::from_binary(Binary::Copse)
                .unwrap()
                .args(args)
                .args(["--address", &url]);
            let mut process = Process::spawn(&spec).unwrap();
            assert!(
                !process.wait_for_exit().await.unwrap().success(),
                "{process}"
            );
            assert!(process.read_log().contains("--key-file"), "{process}");
        }

        let list_runs_url = format!(
            "{}/copse.v1.WorkflowService/ListRuns",
            deployment.get_gateway().get_url()
        );
        assert_eq!(
            post_json(&list_runs_url, "", json!({})).await.unwrap()["runs"],
            json!([])
        );
        // Another user's connections must not delay a shutdown.
        deployment.terminate().await.unwrap();
        assert!(
            deployment
                .iter_servers()
                .all(|server| !server.process.read_log().contains("drain time"))
        );
    }
}

#[tokio::test]
#[ignore = "needs root and setpriv"]
async fn an_unprivileged_server_serves_its_own_user_and_root() {
    let directory = tempfile::tempdir().unwrap();
    // The capability lets the unprivileged user run the executable, regardless of the checkout's
    // directory permissions.
    let spec = ProcessSpec::from_binary(Binary::Copse)
        .unwrap()
        .args(["serve", "--data"])
        .arg(directory.path().join("data"))
        .with_wrapper([
            "setpriv",
            &format!("--reuid={NOBODY_UID}"),
            "--inh-caps=+dac_override",
            "--ambient-caps=+dac_override",
        ]);
    std::os::unix::fs::chown(directory.path(), Some(NOBODY_UID), None).unwrap();
    let server = Server::start(spec).await.unwrap();
    assert_eq!(list_bots_as(&server, NOBODY_UID).await, Ok(()));
    assert_eq!(list_bots_as(&server, 0).await, Ok(()));
    assert_eq!(
        list_bots_as(&server, OTHER_UID).await,
        Err(ErrorReason::OsUserNotPermitted)
    );
}

#[tokio::test]
#[ignore = "needs root and unshare"]
async fn a_user_namespace_does_not_make_other_users_look_like_the_server() {
    let storage = Storage::create_sqlite().unwrap();
    let spec = ProcessSpec::from_binary(Binary::Copse)
        .unwrap()
        .arg("serve")
        .args(storage.to_args());
    let server = Server::start(spec.clone().with_wrapper(["unshare", "--map-root-user"]))
        .await
        .unwrap();
    assert_eq!(list_bots_as(&server, 0).await, Ok(()));
    assert_eq!(
        list_bots_as(&server, OTHER_UID).await,
        Err(ErrorReason::OsUserNotPermitted)
    );
    drop(server);

    // Without a uid map, the kernel reports one uid for every user.
    let error = Server::start(spec.with_wrapper(["unshare", "--user"]))
        .await
        .unwrap_err();
    let message = format!("{error:#}");
    assert!(
        message.contains("--key-file") && message.contains("unmapped"),
        "{message}"
    );
}

#[tokio::test]
#[ignore = "needs root"]
async fn with_a_key_another_user_is_served() {
    let deployment = super::start_deployment(Topology::OneProcess).await;
    let channel = create_channel(&start_proxy(deployment.get_gateway().address, NOBODY_UID).await);
    let mut tree_client = super::TreeServiceClient::new(Token::new_host().attach_to(channel));
    let request = copse_proto::v1::ListBotsRequest::default();
    assert_eq!(
        tree_client
            .list_bots(request)
            .await
            .unwrap()
            .into_inner()
            .bots,
        []
    );
}
