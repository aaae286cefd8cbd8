//! Helpers that send a request over gRPC, JSON or MCP, and return its error as a `Rejection`.

use bytes::Bytes;
use copse_core::Error;
use copse_proto::v1::ErrorReason;
use copse_runtime::create_http_client;
use http_body_util::Full;
use serde_json::Value;
use tonic::{Status, body::Body, transport::Channel};
use tower::ServiceExt;

#[derive(Debug, PartialEq)]
pub struct Rejection {
    pub reason: ErrorReason,
    pub message: String,
}

/// Sends an empty message to the RPC at `path`. An empty `caller` is the owner.
pub async fn call_grpc(channel: &Channel, path: &str, caller: &str) -> Result<(), Rejection> {
    let mut request = http::Request::post(path).header("content-type", "application/grpc");
    if !caller.is_empty() {
        request = request.header("copse-caller", caller);
    }
    let body = Body::new(Full::new(Bytes::from_static(&[0; 5])));
    let response = channel.clone().oneshot(request.body(body).unwrap()).await;
    match Status::from_header_map(response.unwrap().headers()) {
        None => Ok(()),
        Some(status) => Err(Rejection {
            reason: Error::get_reason(&status).unwrap_or_else(|| panic!("{path}: {status}")),
            message: status.message().into(),
        }),
    }
}

/// Posts `body` to `url`, which is an RPC's URL or the `/mcp` URL. An empty `caller` is the owner.
pub async fn post_json(url: &str, caller: &str, body: Value) -> Result<Value, Rejection> {
    let url = url.parse().unwrap();
    let mut request = create_http_client(&url)
        .unwrap()
        .post(url)
        .header("content-type", "application/json")
        .header("accept", "application/json, text/event-stream")
        .body(body.to_string());
    if !caller.is_empty() {
        request = request.header("copse-caller", caller);
    }
    read_json(request.send().await.unwrap()).await
}

pub async fn read_json(response: reqwest::Response) -> Result<Value, Rejection> {
    let is_success = response.status().is_success();
    let body: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
    if is_success {
        return Ok(body);
    }
    let reason = body["details"][0]["reason"].as_str();
    Err(Rejection {
        reason: reason.and_then(ErrorReason::from_str_name).unwrap(),
        message: body["message"].as_str().unwrap().into(),
    })
}
