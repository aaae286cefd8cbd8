//! Cross-origin requests to a server without a key.

use serde_json::json;

use super::*;

const ALLOWED_ORIGIN: &str = "http://localhost:5173";
const ALLOW_ORIGIN_HEADER: &str = "access-control-allow-origin";

async fn start_with_allowed_origin() -> Deployment {
    let storage = Storage::create_sqlite().unwrap();
    let deployment = Deployment::start_with(Topology::OneProcess, storage, |_, spec| {
        spec.env("COPSE_ALLOWED_ORIGINS", ALLOWED_ORIGIN)
    });
    deployment.await.unwrap()
}

fn build_register_request(
    deployment: &Deployment,
    origin: &str,
    content_type: &str,
) -> RequestBuilder {
    build_post(deployment, "TreeService/RegisterBot", r#"{"name": "Page"}"#)
        .header("origin", origin)
        .header("content-type", content_type)
}

fn build_preflight_request(deployment: &Deployment, origin: &str) -> RequestBuilder {
    build_request(
        deployment,
        Method::OPTIONS,
        "/copse.v1.TreeService/RegisterBot",
    )
    .header("origin", origin)
    .header("access-control-request-method", "POST")
    .header("access-control-request-headers", "content-type")
}

#[tokio::test]
async fn an_unlisted_origin_can_neither_write_nor_read() {
    let deployment = start_with_allowed_origin().await;
    for origin in ["https://other.example", "http://127.0.0.1:3000", "null"] {
        for request in [
            build_register_request(&deployment, origin, "text/plain"),
            build_register_request(&deployment, origin, "application/json"),
            build_preflight_request(&deployment, origin),
        ] {
            let response = send_request(request).await;
            assert_eq!(response.status(), 403, "{origin}");
            assert!(!response.headers().contains_key(ALLOW_ORIGIN_HEADER));
        }
        let response = send_request(build_register_request(
            &deployment,
            origin,
            "application/grpc-web",
        ))
        .await;
        assert_eq!(response.headers()["grpc-status"], "7");
    }
    let rebinding_request =
        build_register_request(&deployment, "http://other.example", "application/json");
    assert_eq!(
        fetch_status_and_json(rebinding_request.header("host", "other.example"))
            .await
            .0,
        403
    );

    let list_response = fetch_json(build_post(&deployment, "TreeService/ListBots", "")).await;
    assert_eq!(list_response["bots"], json!([]));
}

#[tokio::test]
async fn an_allowed_origin_and_the_same_origin_may_call() {
    let deployment = start_with_allowed_origin().await;
    let preflight_response =
        send_request(build_preflight_request(&deployment, ALLOWED_ORIGIN)).await;
    assert_eq!(preflight_response.status(), 204);
    assert_eq!(
        preflight_response.headers()[ALLOW_ORIGIN_HEADER],
        ALLOWED_ORIGIN
    );
    assert_eq!(
        preflight_response.headers()["access-control-allow-headers"],
        "content-type"
    );

    for (content_type, code) in [("application/json", 200), ("text/plain", 415)] {
        let response = send_request(build_register_request(
            &deployment,
            ALLOWED_ORIGIN,
            content_type,
        ))
        .await;
        assert_eq!(response.status(), code);
        assert_eq!(response.headers()[ALLOW_ORIGIN_HEADER], ALLOWED_ORIGIN);
    }
    let same_origin_request = build_post(&deployment, "TreeService/ListBots", "")
        .header("origin", deployment.get_gateway().get_url())
        .header("content-type", "application/json");
    assert_eq!(
        fetch_json(same_origin_request).await["bots"][0]["name"],
        "Page"
    );
}
