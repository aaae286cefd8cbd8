//! Tests of a server that receives more requests than its memory limits allow.

mod isolation;

use bytes::Bytes;
use copse_core::Error;
use copse_proto::v1::{ErrorReason, GetSettingsRequest, tree_service_client::TreeServiceClient};
use copse_tests::{Binary, Deployment, RawCall, RawClient, encode_prefix, with_timeout};
use futures_util::{StreamExt, future::try_join_all, stream::FuturesUnordered};
use h2::{SendStream, client::ResponseFuture};
use rustix::process::Signal;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Status;

use crate::api::ApiClient;

const CALL_COUNT: usize = 1000;
/// The number of 16 MiB messages that a namespace may send concurrently.
const ADMITTED_COUNT: usize = 12;
const MEBIBYTE: usize = 1 << 20;

#[tokio::test]
async fn requests_over_the_limit_are_rejected_and_hold_no_memory() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let client = connect_raw_client(&deployment).await;
    // Each call sends an incomplete message, so no call releases its memory.
    let partial_message = Bytes::from(vec![0; 15 * MEBIBYTE]);
    let (mut open_bodies, mut responses) = (Vec::new(), FuturesUnordered::new());
    for _ in 0..CALL_COUNT {
        let (response, mut body) = start_large_call(&client, "RegisterBot").await;
        drop(body.send_data(partial_message.clone(), false));
        open_bodies.push(body);
        responses.push(response);
    }

    let rejections = responses
        .by_ref()
        .take(CALL_COUNT - ADMITTED_COUNT)
        .collect::<Vec<_>>();
    for rejection in with_timeout("the rejections", rejections).await.unwrap() {
        assert_eq!(rejection.unwrap().headers()["grpc-status"], "8");
    }
    ApiClient::from_deployment(&deployment)
        .create_child("engineering", "")
        .await;

    // The server reads the admitted calls to the end, and responds to them.
    for body in &mut open_bodies {
        drop(body.send_data(partial_message.slice(..MEBIBYTE), true));
    }
    for response in with_timeout("the responses", responses.collect::<Vec<_>>())
        .await
        .unwrap()
    {
        assert_ne!(response.unwrap().headers()["grpc-status"], "8");
    }
    assert_peak_memory_below(&deployment, 400);
}

#[tokio::test]
async fn millions_of_empty_items_are_rejected_before_they_are_decoded() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let client = connect_raw_client(&deployment).await;
    let (response, mut body) = start_large_call(&client, "BatchCreateChildren").await;
    let items = [0x0a, 0].repeat(8 * MEBIBYTE);
    body.send_data(items.into(), true).unwrap();
    let response = with_timeout("the rejection", response)
        .await
        .unwrap()
        .unwrap();
    let status = Status::from_header_map(response.headers()).unwrap();
    assert_eq!(
        Error::get_reason(&status),
        Some(ErrorReason::InvalidRequest)
    );
    assert!(status.message().contains("200000 items"), "{status}");
    assert_peak_memory_below(&deployment, 150);
}

async fn connect_raw_client(deployment: &Deployment) -> RawClient {
    RawClient::connect(deployment.get_gateway().address)
        .await
        .unwrap()
}

/// Starts a call to the tree service, and sends the prefix of a 16 MiB message.
async fn start_large_call(client: &RawClient, method: &str) -> (ResponseFuture, SendStream<Bytes>) {
    let path = format!("/copse.v1.TreeService/{method}");
    let call = client.start_call(&path, &[], encode_prefix(false, 16 * MEBIBYTE));
    let RawCall { request, response } = call.await.unwrap();
    (response, request)
}

/// Asserts that the gateway's peak memory is below `max_mebibytes`. Only Linux reports it, so
/// elsewhere this does nothing.
fn assert_peak_memory_below(deployment: &Deployment, max_mebibytes: usize) {
    if cfg!(target_os = "linux") {
        let status_path = format!(
            "/proc/{}/status",
            deployment.get_gateway().process.get_pid()
        );
        let status = std::fs::read_to_string(status_path).unwrap();
        let mut fields = status.split_once("VmHWM:").unwrap().1.split_whitespace();
        let peak_mebibytes = fields.next().unwrap().parse::<usize>().unwrap() >> 10;
        println!("peak memory: {peak_mebibytes} MiB");
        assert!(peak_mebibytes < max_mebibytes);
    }
}

#[tokio::test]
async fn simultaneous_connections_queue_while_the_server_is_busy() {
    let mut deployment = Deployment::start_on_sqlite().await.unwrap();
    // A response to `GetSettings` confirms that the server is accepting connections.
    let mut tree_client = TreeServiceClient::new(deployment.create_channel());
    tree_client
        .get_settings(GetSettingsRequest {})
        .await
        .unwrap();
    let server = deployment.get_server_mut(Binary::Copse);
    server.process.send_signal(Signal::STOP).unwrap();
    let connect_future = try_join_all((0..300).map(|_| TcpStream::connect(server.address)));
    let sockets = with_timeout("the kernel to queue the connections", connect_future).await;
    server.process.send_signal(Signal::CONT).unwrap();
    for mut socket in sockets.unwrap().unwrap() {
        let request = "POST /copse.v1.TreeService/GetSettings HTTP/1.1\r\nhost: localhost\r\n\r\n";
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
    }
}
