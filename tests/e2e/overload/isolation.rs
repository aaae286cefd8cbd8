//! Stalled requests consume only their own namespace's quota, and only until they time out.

use bytes::Bytes;
use copse_proto::v1::{CheckSendRequest, GetBotRequest};
use copse_runtime::MAX_MESSAGE_BYTES;
use copse_tests::{
    Deployment, RawCall, RawClient, Storage, Token, Topology, encode_message, encode_prefix,
    wait_until, with_timeout,
};
use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::Code;

use super::MEBIBYTE;
use crate::api::build_send_request;

const CHECK_PATH: &str = "/copse.v1.PolicyService/CheckSend";
const CHECK_STREAM_PATH: &str = "/copse.v1.PolicyService/StreamCheckSend";
const GET_BOT_PATH: &str = "/copse.v1.TreeService/GetBot";
const TOPOLOGIES: [Topology; 2] = [Topology::OneProcess, Topology::ThreeProcesses];

async fn start_deployment(topology: Topology) -> (Deployment, RawClient) {
    let deployment = Deployment::start_with_key(topology, Storage::create_sqlite().unwrap());
    let deployment = deployment.await.unwrap();
    let client = RawClient::connect(deployment.get_gateway().address)
        .await
        .unwrap();
    (deployment, client)
}

fn encode_check() -> Vec<u8> {
    let check: CheckSendRequest = build_send_request("a", "b");
    encode_message(&check)
}

/// Encodes a `CheckSend` or `GetBot` request, depending on `path`, with an unknown field of
/// `padding_bytes`.
fn encode_padded(path: &str, padding_bytes: usize) -> Vec<u8> {
    let mut message = match path {
        CHECK_PATH => encode_check(),
        _ => encode_message(&GetBotRequest { bot: "a".into() }),
    }
    .split_off(5);
    prost::encoding::bytes::encode(1000, &vec![0_u8; padding_bytes], &mut message);
    [encode_prefix(false, message.len()), message].concat()
}

async fn call_padded(client: &RawClient, token: &Token, path: &str, padding_bytes: usize) -> Code {
    let data = encode_padded(path, padding_bytes);
    let headers = [("authorization", token.as_header_value())];
    client.call(path, &headers, data).await.unwrap().1.code()
}

/// Starts calls to `path` whose declared body sizes exceed every byte quota. The sizes decrease, so
/// that the small calls consume the remaining capacity.
async fn start_stalled_calls(
    client: &RawClient,
    token: Option<&Token>,
    path: &str,
    content_type: &str,
) -> Vec<RawCall> {
    let mut calls = Vec::new();
    for (count, size) in [(20, MAX_MESSAGE_BYTES), (130, MEBIBYTE), (140, 8 << 10)] {
        let length = size.to_string();
        let mut headers = vec![
            ("content-type", content_type),
            ("copse-namespace", "default"),
        ];
        headers.extend(token.map(|token| ("authorization", token.as_header_value())));
        let mut data = Vec::new();
        if content_type.starts_with("application/grpc") {
            data = encode_prefix(false, size);
        } else {
            headers.push(("content-length", &length));
        }
        for _ in 0..count {
            calls.push(
                client
                    .start_call(path, &headers, data.clone())
                    .await
                    .unwrap(),
            );
        }
    }
    calls
}

/// Starts stalled calls until a padded call to `probe_path` is rejected. One round may not suffice,
/// because the probe itself can displace a stalled call.
async fn exhaust_quota(
    client: &RawClient,
    token: &Token,
    (path, content_type): (&str, &str),
    (probe_path, padding_bytes): (&str, usize),
) -> Vec<RawCall> {
    let mut stalled_calls = Vec::new();
    let is_exhausted = async || {
        stalled_calls.extend(start_stalled_calls(client, Some(token), path, content_type).await);
        let code = call_padded(client, token, probe_path, padding_bytes).await;
        (code == Code::ResourceExhausted).then_some(())
    };
    let description = format!("{content_type} at {path} to exhaust the quota");
    wait_until(&description, is_exhausted).await.unwrap();
    stalled_calls
}

#[tokio::test]
async fn declared_body_sizes_over_any_protocol_exhaust_only_their_own_namespace() {
    let (heavy_token, idle_token) = (
        Token::new_host(),
        Token::new_host().with_namespace(Some("quiet")),
    );
    for topology in TOPOLOGIES {
        let (_deployment, client) = start_deployment(topology).await;
        for (path, content_type) in [
            (GET_BOT_PATH, "application/grpc"),
            (GET_BOT_PATH, "application/grpc-web"),
            (GET_BOT_PATH, "application/json"),
            ("/mcp", "application/json"),
        ] {
            let stalled_calls = exhaust_quota(
                &client,
                &heavy_token,
                (path, content_type),
                (GET_BOT_PATH, 2 * MEBIBYTE),
            )
            .await;
            for padding_bytes in [0, 100_000, 2 * MEBIBYTE] {
                let code = call_padded(&client, &idle_token, GET_BOT_PATH, padding_bytes).await;
                assert_eq!(code, Code::NotFound, "{content_type} at {path}");
            }
            assert_eq!(
                call_padded(&client, &heavy_token, CHECK_PATH, 100_000).await,
                Code::Ok
            );
            drop(stalled_calls);
            let is_released = async || {
                let code = call_padded(&client, &heavy_token, GET_BOT_PATH, 2 * MEBIBYTE).await;
                (code == Code::NotFound).then_some(())
            };
            wait_until("the quota to be released", is_released)
                .await
                .unwrap();
        }
    }
}

#[tokio::test]
async fn stalled_checks_do_not_block_other_checks() {
    let (heavy_token, idle_token) = (
        Token::new_host(),
        Token::new_host().with_namespace(Some("quiet")),
    );
    let (_deployment, client) = start_deployment(Topology::OneProcess).await;
    let _stalled = exhaust_quota(
        &client,
        &heavy_token,
        (CHECK_PATH, "application/grpc"),
        (CHECK_PATH, 100_000),
    )
    .await;
    assert_eq!(
        call_padded(&client, &heavy_token, CHECK_PATH, 0).await,
        Code::Ok
    );
    assert_eq!(
        call_padded(&client, &idle_token, CHECK_PATH, 100_000).await,
        Code::Ok
    );
}

#[tokio::test]
async fn idle_streams_count_the_buffers_that_they_keep() {
    let token = Token::new_host();
    let (_deployment, client) = start_deployment(Topology::OneProcess).await;
    let headers = [("authorization", token.as_header_value())];
    let check = Bytes::from(encode_padded(CHECK_PATH, MAX_MESSAGE_BYTES - 100));
    let mut streams = Vec::new();
    for _ in 0..super::ADMITTED_COUNT {
        let call = client.start_call(CHECK_STREAM_PATH, &headers, check.clone());
        let RawCall { request, response } = call.await.unwrap();
        let mut responses = response.await.unwrap().into_body();
        let verdict = with_timeout("a verdict", responses.data()).await.unwrap();
        assert!(!verdict.unwrap().unwrap().is_empty());
        streams.push((request, responses));
    }
    let code = call_padded(&client, &token, GET_BOT_PATH, 2 * MEBIBYTE).await;
    assert_eq!(code, Code::ResourceExhausted);
}

#[tokio::test]
async fn unauthenticated_calls_consume_no_namespace_quota() {
    let token = Token::new_host();
    for topology in TOPOLOGIES {
        let (_deployment, client) = start_deployment(topology).await;
        let mut stalled_calls = Vec::new();
        for (path, content_type) in [
            ("/grpc.health.v1.Health/Watch", "application/grpc"),
            ("/workflow/save", "application/x-www-form-urlencoded"),
            ("/mcp", "application/json"),
            (GET_BOT_PATH, "application/json"),
        ] {
            stalled_calls.push(start_stalled_calls(&client, None, path, content_type).await);
        }
        for call in start_stalled_calls(&client, None, GET_BOT_PATH, "application/grpc").await {
            let (_, status) = call.read_response().await.unwrap();
            assert_eq!(status.code(), Code::Unauthenticated);
        }
        for padding_bytes in [100_000, 15 * MEBIBYTE] {
            let code = call_padded(&client, &token, GET_BOT_PATH, padding_bytes).await;
            assert_eq!(code, Code::NotFound);
        }
    }
}

#[tokio::test]
async fn open_calls_exhaust_only_their_own_namespace_and_not_its_checks() {
    let (heavy_token, idle_token) = (
        Token::new_host(),
        Token::new_host().with_namespace(Some("quiet")),
    );
    let (_deployment, client) = start_deployment(Topology::OneProcess).await;
    let headers = [("authorization", heavy_token.as_header_value())];
    // Loads the namespace, so that the check with a 5-second timeout below needs no query.
    let code = call_padded(&client, &heavy_token, CHECK_PATH, 0).await;
    assert_eq!(code, Code::Ok);
    let mut streams = Vec::new();
    // Opens 37,500 streams, which is three quarters of the limit. Idle streams do not time out.
    for _ in 0..75 {
        let first_index = streams.len();
        for _ in 0..500 {
            streams.push(
                client
                    .start_call(CHECK_STREAM_PATH, &headers, "")
                    .await
                    .unwrap(),
            );
        }
        for stream in &mut streams[first_index..] {
            let response = with_timeout("a stream", &mut stream.response)
                .await
                .unwrap();
            assert_eq!(response.unwrap().headers().get("grpc-status"), None);
        }
    }
    let code = call_padded(&client, &heavy_token, GET_BOT_PATH, 0).await;
    assert_eq!(code, Code::ResourceExhausted);
    assert_eq!(
        call_padded(&client, &heavy_token, CHECK_PATH, 0).await,
        Code::Ok
    );
    assert_eq!(
        call_padded(&client, &idle_token, GET_BOT_PATH, 0).await,
        Code::NotFound
    );

    let over_limit_call = client.start_call(CHECK_PATH, &headers, "").await.unwrap();
    let (_, status) = over_limit_call.read_response().await.unwrap();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert!(status.message().contains("timeout of 5s"), "{status}");
}

#[tokio::test]
async fn a_stalled_request_times_out_and_an_idle_stream_does_not() {
    let token = Token::new_host();
    let headers = [("authorization", token.as_header_value())];
    let test_topology = async |topology| {
        let (_deployment, client) = start_deployment(topology).await;
        let start_call = async |path, data| client.start_call(path, &headers, data).await.unwrap();
        let check = encode_check();
        let mut idle_stream = start_call(CHECK_STREAM_PATH, check.clone()).await;
        let mut stalled_calls = Vec::new();
        for (path, data) in [
            (CHECK_PATH, Vec::new()),
            (CHECK_PATH, check[..3].to_vec()),
            (CHECK_PATH, encode_prefix(false, MEBIBYTE)),
            // A complete message, without END_STREAM.
            (CHECK_PATH, check.clone()),
            (CHECK_STREAM_PATH, check[..3].to_vec()),
            (CHECK_STREAM_PATH, [&check[..], &check[..6]].concat()),
            ("/grpc.health.v1.Health/Check", Vec::new()),
        ] {
            stalled_calls.push(start_call(path, data).await);
        }
        for (index, call) in stalled_calls.into_iter().enumerate() {
            let (_, status) = call.read_response().await.unwrap();
            assert_eq!(status.code(), Code::DeadlineExceeded, "{index}: {status}");
        }

        idle_stream
            .request
            .send_data(Bytes::from(check), true)
            .unwrap();
        let (responses, status) = idle_stream.read_response().await.unwrap();
        assert_eq!(status.code(), Code::Ok, "{status}");
        let (first_response, second_response) = responses.split_at(responses.len() / 2);
        assert!(!first_response.is_empty() && first_response == second_response);
    };
    join_all(TOPOLOGIES.map(test_topology)).await;
}

fn encode_frame(frame_type: u8, flags: u8, stream_id: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [
        &length[1..],
        &[frame_type, flags],
        &stream_id.to_be_bytes(),
        payload,
    ]
    .concat()
}

/// A gateway's clients share its connection to a service, so one client's cancellations must not
/// close that connection.
#[tokio::test]
async fn a_burst_of_cancellations_does_not_close_the_connection() {
    const HEADERS: u8 = 1;
    const RST_STREAM: u8 = 3;
    const SETTINGS: u8 = 4;
    const GOAWAY: u8 = 7;
    const END_HEADERS: u8 = 4;
    const END_STREAM: u8 = 1;
    const CANCEL: [u8; 4] = [0, 0, 0, 8];
    /// `POST http:/`, as indexes into HPACK's static table.
    const REQUEST: [u8; 3] = [0x83, 0x86, 0x84];
    const LAST_STREAM_ID: u32 = 2001;

    let mut frames = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec();
    frames.extend(encode_frame(SETTINGS, 0, 0, &[]));
    for stream_id in (1..LAST_STREAM_ID).step_by(2) {
        frames.extend(encode_frame(HEADERS, END_HEADERS, stream_id, &REQUEST));
        frames.extend(encode_frame(RST_STREAM, 0, stream_id, &CANCEL));
    }
    frames.extend(encode_frame(
        HEADERS,
        END_HEADERS | END_STREAM,
        LAST_STREAM_ID,
        &REQUEST,
    ));

    let (deployment, _) = start_deployment(Topology::OneProcess).await;
    let mut socket = TcpStream::connect(deployment.get_gateway().address)
        .await
        .unwrap();
    socket.write_all(&frames).await.unwrap();
    let read_until_response = async {
        loop {
            let [length @ .., frame_type] = socket.read_u32().await.unwrap().to_be_bytes();
            let (_flags, stream_id) = (socket.read_u8().await, socket.read_u32().await.unwrap());
            let mut payload =
                vec![0; u32::from_be_bytes([0, length[0], length[1], length[2]]) as usize];
            socket.read_exact(&mut payload).await.unwrap();
            assert_ne!(frame_type, GOAWAY);
            if (frame_type, stream_id) == (HEADERS, LAST_STREAM_ID) {
                break;
            }
        }
    };
    with_timeout("a response", read_until_response)
        .await
        .unwrap();
}
