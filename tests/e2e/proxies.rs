//! Tests the behavior that proxies and load balancers require: short error headers, HTTP probes and
//! long idle timeouts.

use std::{fs, net::SocketAddr, time::Duration};

use copse_core::Error;
use copse_proto::v1::{workflow_service_client::WorkflowServiceClient, *};
use copse_runtime::create_http_client;
use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, RawClient, Server, Storage, Topology, encode_message,
    find_free_addresses, wait_until, with_timeout,
};
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::sleep,
};
use tonic::Code;

const TOPOLOGIES: [Topology; 2] = [Topology::OneProcess, Topology::ThreeProcesses];

/// Starts nginx with default buffers, as a gRPC proxy to `upstream`. `listen_options` may be `http2`.
async fn start_nginx(upstream: SocketAddr, listen_options: &str) -> (Server, tempfile::TempDir) {
    let (directory, [address]) = (tempfile::tempdir().unwrap(), find_free_addresses());
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr;
         events {{}}
         http {{
             access_log off;
             client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
             uwsgi_temp_path uwsgi; scgi_temp_path scgi;
             server {{
                 listen {address} {listen_options};
                 location / {{ grpc_set_header Host $http_host; grpc_pass {upstream}; }}
             }}
         }}"
    );
    fs::write(directory.path().join("nginx.conf"), config).unwrap();
    let spec = ProcessSpec::from_program("nginx")
        .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
        .arg(directory.path());
    let server = Server::start_preconfigured(spec, address).await.unwrap();
    (server, directory)
}

#[tokio::test]
#[ignore = "needs nginx"]
async fn long_errors_pass_through_default_nginx_and_apply_shows_every_problem() {
    for topology in TOPOLOGIES {
        let deployment = Deployment::start(topology, Storage::create_sqlite().unwrap());
        let deployment = deployment.await.unwrap();
        let (nginx, directory) = start_nginx(deployment.get_gateway().address, "http2").await;
        let mut workflow_client = WorkflowServiceClient::new(nginx.create_channel());
        for (edge_count, name) in [
            (30, "missing".into()),
            (200, "節".repeat(60)),
            (3, "\\".repeat(120)),
        ] {
            let edges = (0..edge_count).map(|index| Edge {
                source: format!("{name}{index}"),
                target: format!("{index}{name}"),
                ..Default::default()
            });
            let workflow = Workflow {
                id: "broken".into(),
                edges: edges.collect(),
                ..Default::default()
            };
            let request = SaveWorkflowRequest {
                workflow: Some(workflow),
                ..Default::default()
            };
            let status = workflow_client.save_workflow(request).await.unwrap_err();
            let reason = Error::get_reason(&status);
            assert_eq!(reason, Some(ErrorReason::InvalidWorkflow), "{status}");
            assert!(!Error::get_violations(&status).is_empty());
        }

        // Only the server can detect that these bots do not exist.
        let bot_ids: Vec<_> = (100..180).map(|index| format!("absent-{index}")).collect();
        let nodes = bot_ids
            .iter()
            .map(|id| json!({"id": id, "bot_id": id, "prompt": "Go."}));
        let file = json!({"id": "wide", "nodes": nodes.collect::<Vec<_>>()});
        let path = directory.path().join("wide.json");
        fs::write(&path, format!("{file:#}")).unwrap();
        let apply_spec = ProcessSpec::from_binary(Binary::Copse)
            .unwrap()
            .args(["workflow", "apply"])
            .arg(path)
            .env("COPSE_ADDRESS", nginx.address.to_string());
        let mut apply_process = Process::spawn(&apply_spec).unwrap();
        assert!(!apply_process.wait_for_exit().await.unwrap().success());
        let log = apply_process.read_log();
        for id in bot_ids {
            let lines = log.lines().filter(|line| line.contains(&id));
            assert_eq!(lines.count(), 1, "{id}: {log}");
        }
    }
}

/// The chart's Ingress routes every request as gRPC.
#[tokio::test]
#[ignore = "needs nginx"]
async fn the_console_and_json_streams_pass_through_a_grpc_proxy() {
    const PUBLIC_HOST: &str = "bots.example.test";
    let storage = Storage::create_sqlite().unwrap();
    let deployment = Deployment::start_with(Topology::OneProcess, storage, |_, spec| {
        spec.env("COPSE_ALLOWED_HOSTS", PUBLIC_HOST)
    });
    let deployment = deployment.await.unwrap();
    let (nginx, _directory) = start_nginx(deployment.get_gateway().address, "").await;
    let url = nginx.get_url();
    let client = create_http_client(&url.parse().unwrap()).unwrap();
    for (host, status, text) in [
        (PUBLIC_HOST, 200, "<html"),
        ("other.example.test", 403, "--allowed-hosts"),
    ] {
        let request = client.get(format!("{url}/@default/stage"));
        let response = request.header("host", host).send().await.unwrap();
        assert_eq!(response.status(), status);
        assert!(response.text().await.unwrap().contains(text));
    }
    let request = client
        .post(format!("{url}/copse.v1.TreeService/WatchTree"))
        .header("host", PUBLIC_HOST)
        .header("origin", format!("https://{PUBLIC_HOST}"))
        .header("content-type", "application/json")
        .body("{}");
    let mut response = request.send().await.unwrap();
    let chunk = with_timeout("the first event", response.chunk()).await;
    let chunk = chunk.unwrap().unwrap().unwrap();
    assert!(chunk.starts_with(b"data: "), "{chunk:?}");
}

#[tokio::test]
async fn a_passed_deadline_is_deadline_exceeded_on_every_port() {
    let poll_request = encode_message(&PollRequest {
        host_id: "host".into(),
        ..Default::default()
    });
    for topology in TOPOLOGIES {
        let deployment = Deployment::start(topology, Storage::create_sqlite().unwrap());
        let deployment = deployment.await.unwrap();
        for binary in [Binary::Copse, Binary::Workflow] {
            let client = RawClient::connect(deployment.get_server(binary).address)
                .await
                .unwrap();
            for timeout in ["1n", "1m", "20m", "100m"] {
                let headers = [("grpc-timeout", timeout)];
                let call =
                    client.call("/copse.v1.HostService/Poll", &headers, poll_request.clone());
                let (_, status) = call.await.unwrap();
                assert_eq!(status.code(), Code::DeadlineExceeded, "{status}");
                assert_eq!(Error::get_reason(&status), Some(ErrorReason::TimedOut));
            }
        }
    }
}

async fn get_status_code(address: &str, path: &str) -> u16 {
    let url = format!("http://{address}{path}").parse().unwrap();
    let request = create_http_client(&url).unwrap().get(url);
    let response = request.header("host", "balancer.example").send().await;
    response.unwrap().status().as_u16()
}

#[tokio::test]
async fn http_probes_need_no_token_or_allowed_host_and_follow_readiness() {
    for binary in [Binary::Copse, Binary::Tree] {
        let spec = ProcessSpec::from_binary(binary)
            .unwrap()
            .args((binary == Binary::Copse).then_some("serve"))
            .args([
                "--data=.",
                "--probe-listen=127.0.0.1:0",
                "--drain-delay=600",
            ])
            .env("COPSE_KEY", copse_tests::SIGNING_KEY);
        let mut server = Server::start(spec).await.unwrap();
        let probe_address = server.process.wait_for_output("answering probes on ").await;
        let mut addresses = vec![probe_address.unwrap().trim().to_owned()];
        addresses.extend((binary == Binary::Copse).then(|| server.address.to_string()));
        for address in &addresses {
            assert_eq!(get_status_code(address, "/healthz").await, 200);
            assert_eq!(get_status_code(address, "/readyz?full=1").await, 200);
            assert!(get_status_code(address, "/openapi.json").await >= 400);
        }
        server.process.send_sigterm().unwrap();
        for address in &addresses {
            let is_unready =
                async || (get_status_code(address, "/readyz").await == 503).then_some(());
            wait_until("503 from /readyz", is_unready).await.unwrap();
            assert_eq!(get_status_code(address, "/healthz").await, 200);
        }
    }
}

#[tokio::test]
async fn an_idle_connection_survives_sixty_seconds_and_slow_headers_time_out() {
    const REQUEST_START: &[u8] = b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n";
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let connect_socket = async || {
        TcpStream::connect(deployment.get_gateway().address)
            .await
            .unwrap()
    };
    let (mut idle_socket, mut slow_socket) = (connect_socket().await, connect_socket().await);
    let mut send_request = async || {
        idle_socket
            .write_all(&[REQUEST_START, b"\r\n"].concat())
            .await
            .unwrap();
        let mut response = Vec::new();
        while !response.ends_with(b"ok\n") {
            response.push(idle_socket.read_u8().await.expect("the connection is open"));
        }
    };
    slow_socket.write_all(REQUEST_START).await.unwrap();
    send_request().await;
    // The server is a separate process, so its idle timeout needs real elapsed time.
    sleep(Duration::from_secs(62)).await;
    send_request().await;

    // Sending the request headers one byte at a time does not extend their timeout.
    let slow_write_future = async {
        while slow_socket.write_all(b"x").await.is_ok() {
            sleep(Duration::from_millis(200)).await;
        }
    };
    with_timeout("the slow connection to close", slow_write_future)
        .await
        .unwrap();
}
