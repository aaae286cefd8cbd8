//! Behavior common to every server: health, reflection, address and data directory checks, and
//! shutdown.

use std::time::Duration;

use clap::Parser;
use copse_proto::v1::{ErrorReason, GetBotRequest, PollRequest, WatchTreeRequest};
use copse_server::{self, Protocols, ServerArgs};
use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, Server, Storage, Topology, with_timeout,
};
use futures_util::stream;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::{
    api::{ApiClient, get_error_reason},
    gateway::start_both_topologies,
};

const TREE_SERVICES: [&str; 5] = [
    "ChannelService",
    "LeaseService",
    "NamespaceService",
    "PolicyService",
    "TreeService",
];
const WORKFLOW_SERVICES: [&str; 4] = [
    "HostService",
    "NamespaceService",
    "TriggerService",
    "WorkflowService",
];

/// Returns the Copse services that reflection API `$version` lists on `$server`, sorted by name.
macro_rules! reflected_services {
    ($version:ident, $server:expr) => {{
        use tonic_reflection::pb::$version::{
            ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
            server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
        };
        let request = ServerReflectionRequest {
            host: String::new(),
            message_request: Some(MessageRequest::ListServices(String::new())),
        };
        let mut client = ServerReflectionClient::new($server.create_channel());
        let responses = client.server_reflection_info(stream::iter([request])).await;
        let response = responses.unwrap().into_inner().message().await.unwrap();
        let Some(MessageResponse::ListServicesResponse(list)) = response.unwrap().message_response
        else {
            panic!("reflection listed no services");
        };
        let names = list.service.into_iter().map(|service| service.name);
        let mut names: Vec<_> = names
            .filter_map(|name| Some(name.strip_prefix("copse.v1.")?.to_owned()))
            .collect();
        names.sort();
        names
    }};
}

async fn assert_serves(server: &Server, services: &[&str]) {
    let mut health_client = HealthClient::new(server.create_channel());
    let response = health_client
        .check(HealthCheckRequest::default())
        .await
        .unwrap();
    assert_eq!(response.into_inner().status(), ServingStatus::Serving);
    assert_eq!(reflected_services!(v1, server), services);
    assert_eq!(reflected_services!(v1alpha, server), services);
}

#[tokio::test]
async fn every_port_serves_health_and_lists_its_own_services() {
    let [one_process, three_processes] = start_both_topologies().await;
    let mut all_services = [&TREE_SERVICES[..], &WORKFLOW_SERVICES].concat();
    all_services.sort();
    all_services.dedup();

    assert_serves(one_process.get_gateway(), &all_services).await;
    assert_serves(three_processes.get_gateway(), &all_services).await;
    assert_serves(three_processes.get_server(Binary::Tree), &TREE_SERVICES).await;
    assert_serves(
        three_processes.get_server(Binary::Workflow),
        &WORKFLOW_SERVICES,
    )
    .await;
}

/// Starts another `binary` alongside a deployment, asserts that startup fails, and returns its log.
async fn assert_startup_fails(
    deployment: &Deployment,
    binary: Binary,
    storage: &Storage,
    listen_address: &str,
) -> String {
    let spec = ProcessSpec::from_binary(binary).unwrap();
    let spec = match binary {
        Binary::Copse => spec.arg("serve"),
        Binary::Tree => spec,
        Binary::Workflow => {
            spec.args(["--tree-url", &deployment.get_server(Binary::Tree).get_url()])
        }
    };
    let spec = spec
        .args(storage.to_args())
        .args(["--listen", listen_address]);
    let mut process = Process::spawn(&spec).unwrap();
    assert!(
        !process.wait_for_exit().await.unwrap().success(),
        "{process}"
    );
    assert!(!process.read_log().contains("listening on"), "{process}");
    process.read_log()
}

#[tokio::test]
async fn a_non_loopback_address_is_rejected() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    for binary in Binary::ALL {
        for listen_address in ["0.0.0.0:0", "[::]:0"] {
            let log = assert_startup_fails(
                &deployment,
                binary,
                &Storage::create_sqlite().unwrap(),
                listen_address,
            )
            .await;
            assert!(log.contains("loopback"), "{log}");
        }
    }
}

#[tokio::test]
async fn the_error_names_a_port_in_use() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let used_address = deployment.get_gateway().address.to_string();
    let log = assert_startup_fails(
        &deployment,
        Binary::Copse,
        &Storage::create_sqlite().unwrap(),
        &used_address,
    )
    .await;
    assert!(log.contains(&used_address), "{log}");
}

#[tokio::test]
async fn a_second_process_on_the_same_data_is_rejected_and_the_first_continues() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    for binary in Binary::ALL {
        let log =
            assert_startup_fails(&deployment, binary, &deployment.storage, "127.0.0.1:0").await;
        assert!(log.contains("in use by another"), "{log}");
    }
    ApiClient::from_deployment(&deployment)
        .create_child("engineering", "")
        .await;
}

#[tokio::test]
async fn one_process_logs_its_data_directory_and_has_a_file_for_each_service() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let Storage::Sqlite(directory) = &deployment.storage else {
        unreachable!()
    };

    let log = deployment.get_gateway().process.read_log();
    assert!(log.contains(directory.path().to_str().unwrap()), "{log}");
    assert!(directory.path().join("tree.db").is_file());
    assert!(directory.path().join("workflow.db").is_file());
}

#[tokio::test]
async fn sigterm_ends_an_open_watch_and_a_parked_poll_in_one_process() {
    assert_graceful_shutdown(Topology::OneProcess, &[Binary::Copse]).await;
}

#[tokio::test]
async fn sigterm_ends_an_open_watch_and_a_parked_poll_at_a_gateway() {
    assert_graceful_shutdown(Topology::ThreeProcesses, &[Binary::Copse]).await;
}

#[tokio::test]
async fn sigterm_ends_an_open_watch_and_a_parked_poll_behind_a_gateway() {
    assert_graceful_shutdown(Topology::ThreeProcesses, &[Binary::Tree, Binary::Workflow]).await;
}

async fn assert_graceful_shutdown(topology: Topology, stopped_binaries: &[Binary]) {
    let storage = Storage::create_sqlite().unwrap();
    let mut deployment = Deployment::start(topology, storage).await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    let watch = api
        .get_tree_client()
        .watch_tree(WatchTreeRequest::default())
        .await;
    let mut watch = watch.unwrap().into_inner();
    let mut host_client = api.get_host_client();
    let poll_call = host_client.poll(PollRequest {
        host_id: "parked".into(),
        workflows: vec!["delivery".into()],
        wait: Duration::from_secs(60).try_into().ok(),
        ..Default::default()
    });

    let stop_future = async {
        // These calls follow the poll on the same connections, so the poll has arrived once they
        // complete.
        api.create_child("engineering", "").await;
        api.start_run("weekly", "Do it").await;
        for &binary in stopped_binaries {
            let process = &mut deployment.get_server_mut(binary).process;
            assert!(process.terminate().await.unwrap().success(), "{process}");
        }
    };
    let (poll_result, ()) = tokio::join!(biased; poll_call, stop_future);

    match poll_result {
        Ok(response) => assert_eq!(response.into_inner().steps, []),
        Err(status) => assert_eq!(get_error_reason(&status), ErrorReason::ShuttingDown),
    }
    let error = loop {
        match with_timeout("the watch to end", watch.message())
            .await
            .unwrap()
        {
            Ok(message) => assert!(message.is_some(), "the watch ended without a reason"),
            Err(status) => break status,
        }
    };
    assert_eq!(error.code(), Code::Unavailable);
    assert_eq!(get_error_reason(&error), ErrorReason::ShuttingDown);

    deployment.restart().await.unwrap();
    let bot = "engineering".into();
    let response = ApiClient::from_deployment(&deployment)
        .get_tree_client()
        .get_bot(GetBotRequest { bot })
        .await;
    assert_eq!(response.unwrap().into_inner().bot.unwrap().depth, 2);
}

#[tokio::test]
async fn a_port_serves_http1_only_if_configured() {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        server: ServerArgs,
    }
    let flags = Flags::parse_from(["copse", "--listen=127.0.0.1:0"]).server;
    for protocols in [Protocols::Http2, Protocols::Http2AndHttp1] {
        let listener = flags.create_listener(0, protocols).await.unwrap();
        let address = listener.local_addr().unwrap();
        let (routes, access, shutdown) = Default::default();
        tokio::spawn(copse_server::serve(
            listener,
            routes,
            &access,
            Vec::new(),
            shutdown,
            None,
        ));

        let mut socket = TcpStream::connect(address).await.unwrap();
        let request = b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n";
        socket.write_all(request).await.unwrap();
        let mut response_prefix = [0; 8];
        let has_http1_response = socket.read_exact(&mut response_prefix).await.is_ok()
            && &response_prefix == b"HTTP/1.1";
        assert_eq!(has_http1_response, protocols == Protocols::Http2AndHttp1);
    }
}
