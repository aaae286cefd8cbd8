//! Tests the addresses that a server listens on, and the `Host` and `Origin` values that it
//! accepts.

use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, SIGNING_KEY, Server, Storage, Topology,
};
use http::{Request, StatusCode};
use tonic::{Code, Status, body::Body};
use tower::ServiceExt;

#[tokio::test]
#[ignore = "needs unshare"]
async fn with_a_key_every_server_listens_beyond_loopback() {
    for binary in Binary::ALL {
        let (spec, storage) = (
            ProcessSpec::from_binary(binary).unwrap(),
            Storage::create_sqlite().unwrap(),
        );
        let spec = match binary {
            Binary::Copse => spec.arg("serve"),
            Binary::Tree => spec,
            Binary::Workflow => spec.args(["--tree-url", "http://127.0.0.1:7071"]),
        };
        // The server runs in a private network namespace, so it is unreachable.
        let spec = spec
            .with_wrapper(["unshare", "--net", "--map-root-user"])
            .args(storage.to_args())
            .args(["--listen", "0.0.0.0:0"])
            .env("COPSE_KEY", SIGNING_KEY);
        let mut process = Process::spawn(&spec).unwrap();
        process
            .wait_for_output("listening on 0.0.0.0:")
            .await
            .unwrap();
    }
}

/// Returns whether `server` rejects a request with `host` and `origin`. The connection goes to the
/// server's real address.
async fn is_rejected(
    server: &Server,
    content_type: &str,
    host: &str,
    origin: Option<&str>,
) -> bool {
    let mut request =
        Request::post("/copse.v1.TreeService/GetSettings").header("content-type", content_type);
    if let Some(origin) = origin {
        request = request.header("origin", origin);
    }
    let endpoint = tonic::transport::Endpoint::from_shared(server.get_url()).unwrap();
    let endpoint = endpoint.origin(format!("http://{host}").parse().unwrap());
    let request = request.body(Body::empty()).unwrap();
    let response = endpoint.connect_lazy().oneshot(request).await.unwrap();
    let status = Status::from_header_map(response.headers());
    response.status() == StatusCode::FORBIDDEN
        || status.is_some_and(|status| status.code() == Code::PermissionDenied)
}

#[tokio::test]
async fn every_server_rejects_browser_requests_for_an_unlisted_host_or_origin() {
    const JSON: &str = "application/json";
    const GRPC: &str = "application/grpc";
    let allow_host = |_, spec: ProcessSpec| spec.env("COPSE_ALLOWED_HOSTS", "copse.example");
    let storage = Storage::create_sqlite().unwrap();
    let deployment = Deployment::start_with(Topology::ThreeProcesses, storage, allow_host).await;
    for server in deployment.unwrap().iter_servers() {
        for (content_type, host, origin, expected) in [
            (JSON, "localhost:7070", None, false),
            (JSON, "copse.example", Some("https://copse.example"), false),
            (JSON, "other.example", None, true),
            (JSON, "localhost", Some("https://other.example"), true),
            (GRPC, "other.example", None, false),
            (GRPC, "other.example", Some("http://other.example"), true),
            (GRPC, "localhost", Some("null"), true),
        ] {
            let is_actually_rejected = is_rejected(server, content_type, host, origin).await;
            assert_eq!(
                is_actually_rejected, expected,
                "{content_type} {host} {origin:?}"
            );
        }
    }
}
