//! Requests compressed with gzip, over gRPC, gRPC-Web, JSON and MCP.

use std::io::Write;

use copse_proto::v1::GetBotRequest;
use copse_runtime::{MAX_MESSAGE_BYTES, create_http_client};
use copse_tests::{
    Deployment, RawClient, Storage, Topology, encode_message, encode_prefix, wait_until,
};
use flate2::{Compression, write::GzEncoder};
use prost::Message;
use serde_json::json;
use tonic::Code;

use crate::api::build_send_request;

const GET_BOT: &str = "/copse.v1.TreeService/GetBot";
const CHECK_STREAM: &str = "/copse.v1.PolicyService/StreamCheckSend";
const GZIP: (&str, &str) = ("grpc-encoding", "gzip");

fn compress_gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn add_compressed_prefix(compressed_bytes: &[u8]) -> Vec<u8> {
    [
        &encode_prefix(true, compressed_bytes.len()),
        compressed_bytes,
    ]
    .concat()
}

/// Returns a compressed `GetBot` for the bot `absent`, with `padding_bytes` of an unknown field.
fn compress_get_bot(padding_bytes: usize) -> Vec<u8> {
    let bot = "absent".into();
    let mut message_request = GetBotRequest { bot }.encode_to_vec();
    prost::encoding::bytes::encode(1000, &vec![0_u8; padding_bytes], &mut message_request);
    compress_gzip(&message_request)
}

/// Posts the gzip-compressed `body` to `path`. Returns the HTTP status code and the response body.
async fn post_gzip(deployment: &Deployment, path: &str, body: Vec<u8>) -> (u16, String) {
    let url = format!("{}{path}", deployment.get_gateway().get_url())
        .parse()
        .unwrap();
    let request = create_http_client(&url)
        .unwrap()
        .post(url)
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .header("content-encoding", "GZIP");
    let response = request.body(body).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn gzip_requests_are_served_and_invalid_ones_are_rejected() {
    let valid_body = compress_get_bot(200_000);
    let oversized_body = compress_gzip(&vec![b' '; MAX_MESSAGE_BYTES + 1]);
    for topology in [Topology::OneProcess, Topology::ThreeProcesses] {
        let deployment = Deployment::start(topology, Storage::create_sqlite().unwrap());
        let deployment = deployment.await.unwrap();
        let client = RawClient::connect(deployment.get_gateway().address)
            .await
            .unwrap();
        for (compressed_bytes, expected_code, expected_text) in [
            (&valid_body[..], Code::NotFound, "absent"),
            (
                &valid_body[..valid_body.len() - 1],
                Code::InvalidArgument,
                "gzip",
            ),
            (&valid_body.repeat(2), Code::InvalidArgument, "first member"),
            (b"plain text, not gzip", Code::InvalidArgument, "gzip"),
            (&oversized_body, Code::OutOfRange, "16 MiB"),
        ] {
            for content_type in ["application/grpc", "application/grpc-web"] {
                let headers = [GZIP, ("content-type", content_type)];
                let call = client.call(GET_BOT, &headers, add_compressed_prefix(compressed_bytes));
                let (_, status) = call.await.unwrap();
                assert_eq!(status.code(), expected_code, "{content_type}: {status}");
                assert!(status.message().contains(expected_text), "{status}");
            }
        }

        // Each message of a stream has its own compression flag.
        let uncompressed_message = encode_message(&build_send_request("a", "b"));
        let compressed_bytes = add_compressed_prefix(&compress_gzip(&uncompressed_message[5..]));
        let mixed_messages = [
            &compressed_bytes[..],
            &uncompressed_message,
            &compressed_bytes,
        ]
        .concat();
        let (expected, _) = client
            .call(CHECK_STREAM, &[], uncompressed_message.repeat(3))
            .await
            .unwrap();
        let (responses, status) = client
            .call(CHECK_STREAM, &[GZIP], mixed_messages)
            .await
            .unwrap();
        assert_eq!((status.code(), responses), (Code::Ok, expected));

        let zstd_headers = [("grpc-encoding", "zstd")];
        let (_, status) = client
            .call(GET_BOT, &zstd_headers, uncompressed_message)
            .await
            .unwrap();
        assert_eq!(status.code(), Code::Unimplemented);
        let supported_encodings = status.metadata().get("grpc-accept-encoding");
        assert_eq!(supported_encodings.unwrap(), "gzip,identity");

        let list_tools_request =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string();
        for (path, body, expected_code, expected_text) in [
            (
                GET_BOT,
                compress_gzip(br#"{"bot": "absent"}"#),
                404,
                "absent",
            ),
            (GET_BOT, b"{}".to_vec(), 400, "gzip"),
            (GET_BOT, oversized_body.clone(), 413, "16 MiB"),
            (
                "/mcp",
                compress_gzip(list_tools_request.as_bytes()),
                200,
                "inputSchema",
            ),
        ] {
            let (code, text) = post_gzip(&deployment, path, body).await;
            assert_eq!(code, expected_code, "{text}");
            assert!(text.contains(expected_text), "{text}");
        }
    }
}

#[tokio::test]
async fn decompressed_bytes_count_against_the_namespaces_share() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let client = RawClient::connect(deployment.get_gateway().address)
        .await
        .unwrap();
    let message = add_compressed_prefix(&compress_get_bot(2 << 20));
    let call_in_namespace = async |namespace| {
        let headers = [GZIP, ("copse-namespace", namespace)];
        let response = client.call(GET_BOT, &headers, message.clone()).await;
        response.unwrap().1.code()
    };
    let mut stalled_calls = Vec::new();
    let is_exhausted = async || {
        let prefix = encode_prefix(false, MAX_MESSAGE_BYTES);
        stalled_calls.push(client.start_call(GET_BOT, &[], prefix).await.unwrap());
        (call_in_namespace("default").await == Code::ResourceExhausted).then_some(())
    };
    wait_until("an exhausted share", is_exhausted)
        .await
        .unwrap();
    let (code, _) = post_gzip(&deployment, GET_BOT, compress_gzip(&vec![b' '; 2 << 20])).await;
    assert_eq!(code, 429);
    assert_eq!(call_in_namespace("quiet").await, Code::NotFound);
}
