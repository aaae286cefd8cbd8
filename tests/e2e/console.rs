//! The console's cookie, response headers and CSRF protection. The browser tests are in
//! `tests/console`.

use std::time::Duration;

use copse_proto::v1::{ListBotsRequest, tree_service_client::TreeServiceClient};
use copse_runtime::create_http_client;
use copse_tests::{Binary, Deployment, SIGNING_KEY, Storage, Token, Topology, with_timeout};
use reqwest::{Method, RequestBuilder, Response};
use tonic::{Code, Request};

const LISTED_ORIGIN: &str = "http://localhost:5173";
const NEW_BOT_FORM: &str = "name=Cook&role=plans+meals&parent=";

async fn start_deployment(topology: Topology) -> Deployment {
    let deployment_future = Deployment::start_with(
        topology,
        Storage::create_sqlite().unwrap(),
        |binary, spec| {
            let spec = spec.env("COPSE_KEY", SIGNING_KEY);
            match binary {
                Binary::Copse => spec.env("COPSE_ALLOWED_ORIGINS", LISTED_ORIGIN),
                _ => spec,
            }
        },
    );
    deployment_future.await.unwrap()
}

fn build_request(deployment: &Deployment, method: Method, path: &str) -> RequestBuilder {
    let url = format!("{}{path}", deployment.get_gateway().get_url())
        .parse()
        .unwrap();
    create_http_client(&url).unwrap().request(method, url)
}

/// Builds the request that a plain HTML form on `origin` sends.
fn build_form_request(
    deployment: &Deployment,
    origin: &str,
    path: &str,
    fields: &str,
) -> RequestBuilder {
    build_request(deployment, Method::POST, path)
        .header("origin", origin)
        .header("content-type", "application/x-www-form-urlencoded")
        .body(fields.to_owned())
}

/// Builds the request that a script on `origin` sends.
fn build_script_request(
    deployment: &Deployment,
    origin: &str,
    path: &str,
    fields: &str,
) -> RequestBuilder {
    build_form_request(deployment, origin, path, fields).header("copse-namespace", "default")
}

async fn send_request(request: RequestBuilder) -> Response {
    with_timeout("a response", request.send())
        .await
        .unwrap()
        .unwrap()
}

async fn sign_in(deployment: &Deployment, origin: &str, token: &str) -> Response {
    send_request(build_script_request(
        deployment,
        origin,
        "/sign-in",
        &format!("token={token}"),
    ))
    .await
}

fn get_header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers()[name].to_str().unwrap()
}

/// Signs in as the owner, and returns the `Cookie` value that a browser would send.
async fn get_owner_cookie(deployment: &Deployment) -> String {
    let sign_in_response = sign_in(
        deployment,
        &deployment.get_gateway().get_url(),
        Token::new_owner().as_str(),
    )
    .await;
    let set_cookie = get_header(&sign_in_response, "set-cookie");
    set_cookie.split(';').next().unwrap().into()
}

async fn count_bots(deployment: &Deployment) -> usize {
    let mut tree_client = TreeServiceClient::new(deployment.create_channel_as(&Token::new_owner()));
    let list_response = tree_client
        .list_bots(ListBotsRequest::default())
        .await
        .unwrap();
    list_response.get_ref().bots.len()
}

#[tokio::test]
async fn the_cookie_is_hidden_from_scripts_and_other_sites_and_is_secure_under_tls() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let http_origin = deployment.get_gateway().get_url();
    // The `Origin` header that a browser sends when a proxy terminates TLS.
    let https_origin = http_origin.replace("http:", "https:");
    for (origin, is_secure) in [(http_origin, false), (https_origin, true)] {
        let sign_in_response = sign_in(&deployment, &origin, Token::new_owner().as_str()).await;
        let attributes: Vec<_> = get_header(&sign_in_response, "set-cookie")
            .split("; ")
            .collect();
        assert!(attributes.contains(&"HttpOnly") && attributes.contains(&"SameSite=Lax"));
        assert_eq!(attributes.contains(&"Secure"), is_secure, "{origin}");
    }
}

#[tokio::test]
async fn an_invalid_console_token_gets_an_error_and_no_cookie() {
    let deployment = start_deployment(Topology::ThreeProcesses).await;
    let owner_token = Token::new_owner();
    let (claims, _) = owner_token.as_str().rsplit_once('.').unwrap();
    for (token, reason) in [
        ("", "is not a Copse token"),
        (
            &format!("{};Domain=a", owner_token.as_str()),
            "is not a Copse token",
        ),
        (&format!("{claims}.AAAA"), "is not signed with"),
        (
            owner_token.with_lifetime(Duration::ZERO).as_str(),
            "has expired",
        ),
        (
            Token::new_agent("a").as_str(),
            "must be an owner, host, approver or viewer token",
        ),
    ] {
        let response = sign_in(&deployment, &deployment.get_gateway().get_url(), token).await;
        assert_eq!(response.status(), 400);
        assert!(!response.headers().contains_key("set-cookie"));
        let message = response.text().await.unwrap();
        assert!(message.contains(reason), "{message}");
    }
}

#[tokio::test]
async fn the_cookie_authenticates_only_console_requests() {
    for topology in [Topology::OneProcess, Topology::ThreeProcesses] {
        let deployment = start_deployment(topology).await;
        let cookie = get_owner_cookie(&deployment).await;
        let build_page_request =
            || build_request(&deployment, Method::GET, "/").header("copse-namespace", "default");
        assert_eq!(send_request(build_page_request()).await.status(), 401);
        let cookies = format!("theme=dark; {cookie}; other=1");
        assert_eq!(
            send_request(build_page_request().header("cookie", cookies))
                .await
                .status(),
            200
        );

        for path in ["/copse.v1.TreeService/ListBots", "/mcp"] {
            let request = build_request(&deployment, Method::POST, path)
                .header("cookie", &cookie)
                .header("content-type", "application/json")
                .header("accept", "application/json, text/event-stream")
                .body("{}");
            assert_eq!(send_request(request).await.status(), 401, "{path}");
        }
        let mut request = Request::new(ListBotsRequest::default());
        request
            .metadata_mut()
            .insert("cookie", cookie.parse().unwrap());
        let response = TreeServiceClient::new(deployment.create_channel())
            .list_bots(request)
            .await;
        assert_eq!(response.unwrap_err().code(), Code::Unauthenticated);
    }
}

#[tokio::test]
async fn only_the_consoles_own_script_may_write() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let (cookie, console_origin) = (
        get_owner_cookie(&deployment).await,
        deployment.get_gateway().get_url(),
    );
    for path in [
        "/bot/create",
        "/@default/bot/create",
        "/sign-in",
        "/sign-out",
    ] {
        for write_request in [
            build_form_request(&deployment, "https://elsewhere.example", path, NEW_BOT_FORM),
            build_script_request(&deployment, "https://elsewhere.example", path, NEW_BOT_FORM),
            build_script_request(&deployment, "null", path, NEW_BOT_FORM),
            build_script_request(&deployment, "http://127.0.0.1:1", path, NEW_BOT_FORM),
            build_form_request(&deployment, LISTED_ORIGIN, path, NEW_BOT_FORM),
            build_script_request(&deployment, LISTED_ORIGIN, path, NEW_BOT_FORM)
                .header("sec-fetch-site", "same-site"),
            build_form_request(&deployment, &console_origin, path, NEW_BOT_FORM),
        ] {
            let response = send_request(write_request.header("cookie", &cookie)).await;
            assert_eq!(response.status(), 403, "{path}");
        }
    }
    let link_request = build_request(
        &deployment,
        Method::GET,
        &format!("/bot/create?{NEW_BOT_FORM}"),
    );
    assert_eq!(
        send_request(link_request.header("cookie", &cookie))
            .await
            .status(),
        405
    );
    assert_eq!(count_bots(&deployment).await, 0);

    // Without this header, a browser does not let the other origin read a page that was fetched
    // with the cookie.
    let read_request = build_request(&deployment, Method::GET, "/").header("origin", LISTED_ORIGIN);
    let read_response = send_request(read_request.header("cookie", &cookie)).await;
    assert!(
        !read_response
            .headers()
            .contains_key("access-control-allow-credentials")
    );

    let write_request =
        build_script_request(&deployment, &console_origin, "/bot/create", NEW_BOT_FORM)
            .header("cookie", &cookie);
    assert_eq!(send_request(write_request).await.status(), 200);
    assert_eq!(
        count_bots(&deployment).await,
        2,
        "the bot, and a root for it"
    );
}

#[tokio::test]
async fn every_response_has_the_security_headers_and_only_assets_are_cached() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let cookie = get_owner_cookie(&deployment).await;
    let build_get_request =
        |path: &str| build_request(&deployment, Method::GET, path).header("cookie", &cookie);
    let page = send_request(build_get_request("/"))
        .await
        .text()
        .await
        .unwrap();
    let script_path = page
        .split('"')
        .find(|url| url.ends_with("/shell.js"))
        .unwrap();
    for (path, code, cache_control) in [
        ("/", 200, "no-store"),
        ("/sign-in", 200, "no-store"),
        ("/@default/", 200, "no-store"),
        ("/@another/", 403, "no-store"),
        ("/@default/nothing", 404, "no-store"),
        ("/bot?id=nobody", 404, "no-store"),
        ("/bot", 400, "no-store"),
        (script_path, 200, "max-age=31536000, immutable"),
        ("/assets/another-release/shell.js", 200, "no-store"),
    ] {
        let response = send_request(build_get_request(path)).await;
        assert_eq!(response.status(), code, "{path}");
        let policy = get_header(&response, "content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert!(policy.contains("frame-ancestors 'none'"));
        assert_eq!(get_header(&response, "x-content-type-options"), "nosniff");
        assert_eq!(get_header(&response, "referrer-policy"), "same-origin");
        assert_eq!(
            get_header(&response, "cache-control"),
            cache_control,
            "{path}"
        );
    }
}

#[tokio::test]
async fn an_open_page_does_not_block_shutdown() {
    for topology in [Topology::OneProcess, Topology::ThreeProcesses] {
        let mut deployment = start_deployment(topology).await;
        let stream_request = build_request(&deployment, Method::GET, "/live?topic=lane");
        let mut stream_response =
            send_request(stream_request.header("cookie", get_owner_cookie(&deployment).await))
                .await;
        assert_eq!(
            stream_response.chunk().await.unwrap().unwrap(),
            "data: changed\n\n"
        );
        deployment.terminate().await.unwrap();
        stream_response
            .bytes()
            .await
            .expect("the stream ends cleanly");
    }
}
