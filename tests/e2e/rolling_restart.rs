//! Rolling restarts of replicas: probes, draining, maximum connection age and load balancing.

use std::{net::SocketAddr, process::Stdio};

use copse_proto::v1::{
    ErrorReason, ListBotsRequest, WatchTreeRequest, tree_service_client::TreeServiceClient,
};
use copse_tests::{
    Binary, Deployment, ProcessSpec, Server, Storage, Topology, wait_until, with_timeout,
};
use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::watch,
};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::api::{ApiClient, build_child_request, get_error_reason};

#[derive(Debug, PartialEq)]
pub struct Health {
    is_ready: bool,
    is_live: bool,
}

impl Health {
    pub const READY: Self = Self {
        is_ready: true,
        is_live: true,
    };
    pub const ONLY_LIVE: Self = Self {
        is_ready: false,
        is_live: true,
    };

    pub async fn fetch_from(channel: &Channel) -> Self {
        let is_serving = async |service: &str| {
            let (mut client, service) = (HealthClient::new(channel.clone()), service.into());
            let response = client.check(HealthCheckRequest { service }).await;
            response.unwrap().into_inner().status() == ServingStatus::Serving
        };
        Self {
            is_ready: is_serving("").await,
            is_live: is_serving("liveness").await,
        }
    }

    pub async fn wait_until_reported(self, channel: &Channel) {
        let is_reported = async || (Self::fetch_from(channel).await == self).then_some(());
        wait_until("a health status change", is_reported)
            .await
            .unwrap();
    }
}

pub async fn connect_to_probe_port(server: &mut Server) -> Channel {
    let address_text = server.process.wait_for_output("answering probes on ").await;
    // In a JSON log, a quotation mark ends the address.
    create_lazy_channel(
        address_text
            .unwrap()
            .split('"')
            .next()
            .unwrap()
            .parse()
            .unwrap(),
    )
}

fn create_lazy_channel(address: SocketAddr) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{address}"));
    endpoint.unwrap().connect_lazy()
}

/// Starts a tree service with its own data and one child bot `name`, which identifies the replica
/// that responds.
async fn start_replica(name: &str, flags: &[&str]) -> Server {
    let spec = ProcessSpec::from_binary(Binary::Tree)
        .unwrap()
        .arg("--data=.");
    start_with_marker_bot(spec.args(flags), name).await
}

/// Like [`start_replica`], but the data in `storage` survives a restart.
async fn start_replica_with_storage(storage: &Storage, name: &str) -> Server {
    start_with_marker_bot(
        ProcessSpec::from_binary(Binary::Tree)
            .unwrap()
            .args(storage.to_args()),
        name,
    )
    .await
}

async fn start_with_marker_bot(spec: ProcessSpec, name: &str) -> Server {
    let server = Server::start(spec).await.unwrap();
    let mut tree_client = TreeServiceClient::new(server.create_channel());
    tree_client
        .create_child(build_child_request(name, ""))
        .await
        .unwrap();
    server
}

async fn start_gateway(urls: &str) -> Server {
    let args = ["serve", "--tree-url", urls, "--workflow-url", urls];
    let spec = ProcessSpec::from_binary(Binary::Copse).unwrap().args(args);
    Server::start(spec).await.unwrap()
}

async fn get_responding_replica(channel: &Channel) -> String {
    let mut tree_client = TreeServiceClient::new(channel.clone());
    let list_response = tree_client
        .list_bots(ListBotsRequest::default())
        .await
        .unwrap();
    let mut bots = list_response.into_inner().bots.into_iter();
    bots.find(|bot| bot.depth == 2).unwrap().id
}

async fn wait_for_replica(name: &str, channel: &Channel) {
    let has_responded = async || (get_responding_replica(channel).await == name).then_some(());
    wait_until(name, has_responded).await.unwrap();
}

/// Simulates a Kubernetes Service: forwards each new connection to the latest address in
/// `target_receiver`.
async fn start_tcp_proxy(target_receiver: watch::Receiver<SocketAddr>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let address = *target_receiver.borrow();
            let mut server = TcpStream::connect(address).await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    address
}

#[tokio::test]
async fn a_stream_outlives_the_connection_age_while_a_new_replica_gets_the_calls() {
    let old_replica = start_replica("old", &["--max-connection-age=1"]).await;
    let new_replica = start_replica("new", &[]).await;
    let (address_sender, target_receiver) = watch::channel(old_replica.address);
    let gateway = start_gateway(&start_tcp_proxy(target_receiver).await.to_string()).await;
    let channel = gateway.create_channel();
    let mut tree_client = TreeServiceClient::new(channel.clone());
    let watch = tree_client.watch_tree(WatchTreeRequest::default()).await;
    let mut watch = watch.unwrap().into_inner();
    watch.message().await.unwrap().unwrap();

    address_sender.send_replace(new_replica.address);
    join_all((0..8).map(|_| wait_for_replica("new", &channel))).await;

    let mut direct_client = TreeServiceClient::new(old_replica.create_channel());
    direct_client
        .create_child(build_child_request("latecomer", ""))
        .await
        .unwrap();
    while !format!("{:?}", watch.message().await.unwrap().unwrap()).contains("latecomer") {}
    assert!(!old_replica.process.read_log().contains("panicked"));
}

#[tokio::test]
async fn replicas_share_the_calls_and_restart_in_turn_without_failing_one() {
    let storages = [(); 2].map(|()| Storage::create_sqlite().unwrap());
    let mut replicas = [
        (
            "first",
            start_replica_with_storage(&storages[0], "first").await,
        ),
        (
            "second",
            start_replica_with_storage(&storages[1], "second").await,
        ),
    ];
    let urls = replicas.each_ref().map(|(_, server)| server.get_url());
    let gateway = start_gateway(&urls.join(", ")).await;
    let channel = gateway.create_channel();
    let load = join_all((0..8).map(|_| async {
        loop {
            get_responding_replica(&channel).await;
        }
    }));
    let restart_future = async {
        for (name, server) in &mut replicas {
            wait_for_replica(name, &channel).await;
            assert!(server.process.terminate().await.unwrap().success());
            server.restart().await.unwrap();
            wait_for_replica(name, &channel).await;
        }
    };
    tokio::select! {
        _ = load => unreachable!(),
        () = restart_future => {}
    }
}

#[tokio::test]
async fn during_the_drain_delay_a_server_is_not_ready_but_responds() {
    let flags = ["--drain-delay=3600", "--probe-listen=127.0.0.1:0"];
    let mut server = start_replica("leaving", &flags).await;
    let probe_channel = connect_to_probe_port(&mut server).await;
    assert_eq!(Health::fetch_from(&probe_channel).await, Health::READY);

    server.process.send_sigterm().unwrap();
    Health::ONLY_LIVE.wait_until_reported(&probe_channel).await;
    assert_eq!(
        Health::fetch_from(&server.create_channel()).await,
        Health::ONLY_LIVE
    );
    assert_eq!(
        get_responding_replica(&server.create_channel()).await,
        "leaving"
    );

    assert!(server.process.terminate().await.unwrap().success());
}

#[tokio::test]
async fn an_idle_socket_and_a_health_watch_do_not_block_shutdown() {
    let mut server = start_replica("leaving", &[]).await;
    let _idle_socket = TcpStream::connect(server.address).await.unwrap();
    let mut health_client = HealthClient::new(server.create_channel());
    let _watch = health_client
        .watch(HealthCheckRequest::default())
        .await
        .unwrap();

    assert!(server.process.terminate().await.unwrap().success());
    assert!(!server.process.read_log().contains("outlasted"));
}

#[tokio::test]
async fn a_connection_that_sends_no_request_is_closed() {
    let server = start_replica("replica", &[]).await;
    let close_futures = ["", "PRI * "].map(async |sent_text| {
        let mut socket = TcpStream::connect(server.address).await.unwrap();
        socket.write_all(sent_text.as_bytes()).await.unwrap();
        socket.read_to_end(&mut Vec::new()).await.unwrap();
    });
    with_timeout("both connections to close", join_all(close_futures))
        .await
        .unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_watch_resumes_on_the_remaining_replica() {
    let storage = Storage::create_postgres().await;
    let spec = ProcessSpec::from_binary(Binary::Tree)
        .unwrap()
        .args(storage.to_args());
    let mut terminated_replica = Server::start(spec.clone()).await.unwrap();
    let remaining_replica = Server::start(spec).await.unwrap();
    let open_watch = async |server: &Server, cursor| {
        let mut tree_client = TreeServiceClient::new(server.create_channel());
        let watch = tree_client.watch_tree(WatchTreeRequest { cursor }).await;
        watch.unwrap().into_inner()
    };
    let mut first_watch = open_watch(&terminated_replica, String::new()).await;
    let cursor = first_watch.message().await.unwrap().unwrap().cursor;

    assert!(
        terminated_replica
            .process
            .terminate()
            .await
            .unwrap()
            .success()
    );
    let error = first_watch.message().await.unwrap_err();
    assert_eq!(get_error_reason(&error), ErrorReason::ShuttingDown);
    let mut tree_client = TreeServiceClient::new(remaining_replica.create_channel());
    tree_client
        .create_child(build_child_request("meanwhile", ""))
        .await
        .unwrap();

    let missed_message = open_watch(&remaining_replica, cursor)
        .await
        .message()
        .await
        .unwrap();
    assert!(format!("{missed_message:?}").contains("meanwhile"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and pg_dump"]
async fn a_replica_restarts_while_a_backup_holds_its_locks() {
    let storage = Storage::create_postgres().await;
    let [_, url] = storage.to_args();
    let deployment = Deployment::start(Topology::OneProcess, storage).await;
    let mut deployment = deployment.unwrap();
    // `brief` is random, so that log compression cannot shrink it.
    let brief: String = (0..1 << 20).map(|_| fastrand::alphanumeric()).collect();
    ApiClient::from_deployment(&deployment)
        .start_run("weekly", &brief)
        .await;
    // `pg_dump` locks every table before it writes. It then blocks, because the dump exceeds the
    // pipe's buffer.
    let mut backup = Command::new("pg_dump");
    let backup = backup.arg(url).stdout(Stdio::piped()).kill_on_drop(true);
    let mut backup = backup.spawn().unwrap();
    let mut dump = backup.stdout.take().unwrap();
    dump.read_u8().await.unwrap();

    deployment.terminate().await.unwrap();
    deployment.restart().await.unwrap();
    assert_eq!(
        Health::fetch_from(&deployment.create_channel()).await,
        Health::READY
    );
    ApiClient::from_deployment(&deployment)
        .create_child("engineering", "")
        .await;

    assert_eq!(backup.try_wait().unwrap(), None);
    dump.read_to_end(&mut Vec::new()).await.unwrap();
    assert!(backup.wait().await.unwrap().success());
}
