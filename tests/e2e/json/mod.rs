//! Tests of the gateway's JSON over HTTP and gRPC-Web interfaces.

mod calls;
mod cors;
mod doc_examples;
mod errors;
mod grpc_web;
mod streams;

use copse_runtime::create_http_client;
use copse_tests::{Deployment, Storage, Topology, with_timeout};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;

const TOPOLOGIES: [Topology; 2] = [Topology::OneProcess, Topology::ThreeProcesses];

async fn start_deployment(topology: Topology) -> Deployment {
    Deployment::start(topology, Storage::create_sqlite().unwrap())
        .await
        .unwrap()
}

/// Builds an HTTP/1.1 request that uses a new connection.
fn build_request(deployment: &Deployment, method: Method, path: &str) -> RequestBuilder {
    let url = format!("{}{path}", deployment.get_gateway().get_url())
        .parse()
        .unwrap();
    create_http_client(&url).unwrap().request(method, url)
}

/// Builds a POST to `rpc`, such as `TreeService/GetBot`, with no content type.
fn build_post(deployment: &Deployment, rpc: &str, body: impl ToString) -> RequestBuilder {
    build_request(deployment, Method::POST, &format!("/copse.v1.{rpc}")).body(body.to_string())
}

async fn send_request(request: RequestBuilder) -> Response {
    with_timeout("a response", request.send())
        .await
        .unwrap()
        .unwrap()
}

/// Sends `request`, and returns the HTTP status code and the JSON body.
async fn fetch_status_and_json(request: RequestBuilder) -> (u16, Value) {
    let response = send_request(request).await;
    assert_eq!(response.headers()["content-type"], "application/json");
    let code = response.status().as_u16();
    let body = response.bytes().await.unwrap();
    (code, serde_json::from_slice(&body).unwrap())
}

async fn fetch_json(request: RequestBuilder) -> Value {
    let (code, body) = fetch_status_and_json(request).await;
    assert_eq!(code, 200, "{body}");
    body
}

/// Registers the root bot `chief` and its child `dev`.
async fn seed_bots(deployment: &Deployment) {
    for bot in [
        r#"{"id": "chief", "name": "Chief", "main": true}"#,
        r#"{"id": "dev", "name": "Developer"}"#,
    ] {
        fetch_json(build_post(deployment, "TreeService/RegisterBot", bot)).await;
    }
}

/// Returns the next chunk of the body, or `None` at its end.
async fn read_chunk(response: &mut Response) -> Option<bytes::Bytes> {
    let chunk = with_timeout("a body chunk", response.chunk()).await;
    chunk.unwrap().unwrap()
}
