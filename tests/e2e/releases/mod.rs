//! Compatibility with the last release: its stores load without data loss, and its servers can be
//! upgraded.

mod live_work;
mod stores;
mod upgrade;

use copse_runtime::create_http_client;
use copse_tests::{Deployment, Server, wait_until};
use serde_json::{Value, json};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

/// Calls a deployment's gateway in JSON, which is the form of the recorded responses.
struct JsonClient {
    http: reqwest::Client,
    url: String,
}

impl JsonClient {
    fn new(deployment: &Deployment) -> Self {
        let url = deployment.get_gateway().get_url();
        let http = create_http_client(&url.parse().unwrap()).unwrap();
        Self { http, url }
    }

    /// Calls `rpc`, and returns the response or the error's body. Retries while the RPC's service
    /// is unreachable.
    async fn send_request(
        &self,
        rpc: &str,
        headers: &Value,
        request: &Value,
    ) -> Result<Value, Value> {
        let try_send = async || {
            let mut request_builder = self.http.post(format!("{}/copse.v1.{rpc}", self.url));
            for (name, value) in headers.as_object().unwrap() {
                request_builder = request_builder.header(name, value.as_str().unwrap());
            }
            let response = request_builder
                .body(request.to_string())
                .send()
                .await
                .unwrap();
            let is_success = response.status().is_success();
            let body: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
            if is_success {
                Some(Ok(body))
            } else {
                (get_reason(&body) != "ERROR_REASON_SERVICE_UNAVAILABLE").then_some(Err(body))
            }
        };
        wait_until(rpc, try_send).await.unwrap()
    }

    /// Calls `rpc` as the owner of `namespace`, and panics if it fails.
    async fn call_rpc(&self, namespace: &str, rpc: &str, request: Value) -> Value {
        let headers = json!({"copse-namespace": namespace});
        let response = self.send_request(rpc, &headers, &request).await;
        response.unwrap_or_else(|error| panic!("{rpc} {request} in {namespace}: {error}"))
    }
}

fn get_reason(error: &Value) -> &Value {
    &error["details"][0]["reason"]
}

#[track_caller]
fn get_items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

pub async fn wait_until_not_serving(server: &Server) {
    let is_not_serving = async || {
        let mut health_client = HealthClient::new(server.create_channel());
        let response = health_client
            .check(HealthCheckRequest::default())
            .await
            .unwrap();
        (response.into_inner().status() == ServingStatus::NotServing).then_some(())
    };
    wait_until("NOT_SERVING", is_not_serving).await.unwrap();
}
