//! The tokens of the issuers in `--issuers-file`.

use std::{fs, os::unix::fs::PermissionsExt, time::Instant};

use copse_core::Namespace;
use copse_proto::v1::{
    ErrorReason::{NotPermitted, ServiceUnavailable, TokenExpired, TokenInvalid},
    *,
};
use copse_runtime::{create_http_client, create_request};
use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, Server, Storage, Topology, get_workspace_root,
    with_timeout,
};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::{
    create_tree_client, get_error_reason,
    issuer::{Issuer, IssuerKey, encode_token, sign_with_hmac},
    read_tree, revoke_holder,
};

async fn start_servers() -> (Issuer, Deployment) {
    let issuer = Issuer::start().await;
    let storage = Storage::create_sqlite().unwrap();
    let deployment = issuer.start_deployment(Topology::OneProcess, storage).await;
    (issuer, deployment)
}

#[tokio::test]
async fn an_identity_has_its_rules_kind_in_each_namespace_while_the_rule_exists() {
    let (issuer, deployment) = start_servers().await;
    let mut client = create_tree_client(&deployment, &issuer.issue_token("ada", "owner"));
    for (name, read_reason, write_reason) in [
        ("default", None, None),
        ("staging", None, Some(NotPermitted)),
        ("other", Some(NotPermitted), Some(NotPermitted)),
    ] {
        let namespace = Namespace::new(name);
        let result = client
            .get_settings(create_request(&namespace, GetSettingsRequest {}))
            .await;
        assert_eq!(get_error_reason(result), read_reason, "{name}");
        let result = client
            .ensure_root(create_request(&namespace, EnsureRootRequest {}))
            .await;
        assert_eq!(get_error_reason(result), write_reason, "{name}");
    }
    let request = IssueTokenRequest {
        kind: TokenKind::Viewer.into(),
        all_namespaces: true,
        ..Default::default()
    };
    assert_eq!(
        get_error_reason(client.issue_token(request).await),
        Some(NotPermitted)
    );

    let watch = client.watch_tree(create_request(
        &Namespace::default(),
        WatchTreeRequest::default(),
    ));
    let mut watch = watch.await.unwrap().into_inner();
    watch.message().await.unwrap();
    issuer.write_file(&["viewer"]);
    let result = with_timeout("the watch to end", watch.message())
        .await
        .unwrap();
    assert_eq!(get_error_reason(result), Some(NotPermitted));
}

#[tokio::test]
async fn a_token_needs_its_issuers_signature_an_audience_and_an_expiry() {
    let (issuer, deployment) = start_servers().await;
    let sign_token = |fields| {
        issuer
            .key
            .sign_token(&issuer.build_claims("ada", "owner", fields))
    };
    let claims = issuer.build_claims("ada", "owner", json!({}));
    let public_key = issuer.key.get_public_bytes();
    let many_groups: Vec<_> = (0..200)
        .map(|index| format!("{index:036}"))
        .chain(["owner".into()])
        .collect();
    for (index, (token, expected)) in [
        (
            sign_token(json!({"aud": "copse", "iat": null, "groups": many_groups})),
            None,
        ),
        (sign_token(json!({"exp": 1})), Some(TokenExpired)),
        (sign_token(json!({"exp": null})), Some(TokenInvalid)),
        (sign_token(json!({"aud": null})), Some(TokenInvalid)),
        (sign_token(json!({"sub": null})), Some(TokenInvalid)),
        (
            sign_token(json!({"groups": null, "kind": "owner", "ns": "default"})),
            Some(NotPermitted),
        ),
        (
            encode_token(&json!({"alg": "none"}), &claims, |_| Vec::new()),
            Some(TokenInvalid),
        ),
        (
            sign_with_hmac(public_key, json!({"kid": "first"}), &claims),
            Some(TokenInvalid),
        ),
        (
            sign_with_hmac("published", json!({"kid": "symmetric"}), &claims),
            Some(TokenInvalid),
        ),
        (
            issuer
                .key
                .sign_with_header(json!({"alg": "RS256"}), &claims),
            Some(TokenInvalid),
        ),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(
            read_tree(deployment.create_channel(), &token).await,
            expected,
            "case {index}"
        );
    }
}

#[tokio::test]
async fn a_new_key_is_accepted_at_first_use_and_unknown_keys_cause_few_fetches() {
    let start = Instant::now();
    let (issuer, deployment) = start_servers().await;
    let (channel, old_token) = (
        deployment.create_channel(),
        issuer.issue_token("ada", "owner"),
    );
    assert_eq!(read_tree(channel.clone(), &old_token).await, None);

    let [new_key, unknown_key] = ["second", "unknown"].map(IssuerKey::generate);
    issuer.publish_key(&new_key);
    let claims = issuer.build_claims("ada", "owner", json!({}));
    let mut tokens = vec![new_key.sign_token(&claims)];
    tokens.resize_with(50, || unknown_key.sign_token(&claims));
    let reasons = join_all(tokens.iter().map(|token| read_tree(channel.clone(), token))).await;
    assert_eq!(reasons[0], None);
    assert_eq!(reasons[1..], [Some(TokenInvalid); 49]);
    assert_eq!(read_tree(channel, &old_token).await, Some(TokenInvalid));
    assert!(issuer.get_fetch_count() as u64 <= 1 + start.elapsed().as_secs() / 5);
}

#[tokio::test]
async fn a_server_with_only_issuers_keeps_a_private_key_and_requires_tokens() {
    let (issuer, directory) = (Issuer::start().await, tempfile::tempdir().unwrap());
    let build_spec = |binary| {
        let spec = ProcessSpec::from_binary(binary).unwrap();
        spec.env("COPSE_ISSUERS_FILE", issuer.get_file_path())
            .env("COPSE_DATA", directory.path())
    };
    let mut server = Server::start(build_spec(Binary::Copse).arg("serve"))
        .await
        .unwrap();
    let key_metadata = fs::metadata(directory.path().join("signing.key")).unwrap();
    assert_eq!(key_metadata.permissions().mode() & 0o777, 0o600);
    let mut anonymous_client = tree_service_client::TreeServiceClient::new(server.create_channel());
    let result = anonymous_client.get_settings(GetSettingsRequest {}).await;
    assert_eq!(get_error_reason(result), Some(TokenInvalid));

    let channel = issuer
        .issue_token("ada", "owner")
        .attach_to(server.create_channel());
    let request = IssueTokenRequest {
        kind: TokenKind::Host.into(),
        holder: "ci".into(),
        ..Default::default()
    };
    let response = tree_service_client::TreeServiceClient::new(channel)
        .issue_token(request)
        .await;
    let response = response.unwrap().into_inner();
    assert_eq!(response.holder, "sso:ada/ci");
    server.restart().await.unwrap();
    let issued_token = copse_tests::Token::from_text(&response.token);
    assert_eq!(
        read_tree(server.create_channel(), &issued_token).await,
        None
    );

    let mut service =
        Process::spawn(&build_spec(Binary::Tree).args(["--listen", "127.0.0.1:0"])).unwrap();
    assert!(!service.wait_for_exit().await.unwrap().success());
    assert!(
        service
            .read_log()
            .contains("--issuers-file needs --key-file")
    );
}

#[tokio::test]
async fn the_documented_file_loads_and_an_unreachable_issuer_is_unavailable() {
    let page = fs::read_to_string(get_workspace_root().join("docs/single-sign-on.md")).unwrap();
    let (_, example) = page.split_once("```yaml\n").unwrap();
    let (example, _) = example.split_once("```").unwrap();
    // The mock issuer has no discovery document under this path.
    let issuer = Issuer::start().await;
    let url = format!("{}/missing", issuer.url);
    fs::write(
        issuer.get_file_path(),
        example.replace("https://login.example.com", &url),
    )
    .unwrap();
    let storage = Storage::create_sqlite().unwrap();
    let deployment = issuer.start_deployment(Topology::OneProcess, storage).await;
    let token = issuer
        .key
        .sign_token(&issuer.build_claims("ada", "platform", json!({"iss": url})));
    assert_eq!(
        read_tree(deployment.create_channel(), &token).await,
        Some(ServiceUnavailable)
    );
    assert!(
        deployment
            .get_gateway()
            .process
            .read_log()
            .contains("responded with 404")
    );
}

#[tokio::test]
async fn the_console_uses_a_proxys_token_only_for_its_own_pages() {
    let (issuer, deployment) = start_servers().await;
    let (url, token) = (
        deployment.get_gateway().get_url(),
        issuer.issue_token("<ada>", "owner"),
    );
    let client = create_http_client(&url.parse().unwrap()).unwrap();
    // What a proxy forwards for any request that has its cookie.
    let build_request = |method, path: &str| {
        let request = client.request(method, format!("{url}{path}"));
        request
            .header("authorization", token.as_header_value())
            .header("cookie", "_proxy=session")
    };
    let get_page = async |path| {
        let response = build_request(Method::GET, path).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    };
    let (status, page) = get_page("/").await;
    assert!(status == 200 && page.contains("sso:&lt;ada&gt;"), "{page}");
    assert!(!page.contains("Sign out") && !page.contains("data-read-only"));
    assert!(get_page("/@staging/").await.1.contains("data-read-only"));
    assert_eq!(get_page("/@other/").await.0, 403);

    let listed_origin = "http://localhost:5173";
    for (origin, path, is_script, expected) in [
        (&*url, "/bot/create", false, 403),
        ("https://other.example", "/bot/create", true, 403),
        (listed_origin, "/bot/create", true, 403),
        (
            "https://other.example",
            "/copse.v1.TreeService/EnsureRoot",
            false,
            403,
        ),
        (
            listed_origin,
            "/copse.v1.TreeService/EnsureRoot",
            false,
            403,
        ),
        (&*url, "/bot/create", true, 200),
    ] {
        let mut request = build_request(Method::POST, path).header("origin", origin);
        if path == "/bot/create" {
            request = request
                .header("content-type", "application/x-www-form-urlencoded")
                .body("name=Cook&role=plans+meals&parent=");
        }
        if is_script {
            request = request.header("copse-namespace", "default");
        }
        assert_eq!(
            request.send().await.unwrap().status(),
            expected,
            "{origin} {path}"
        );
    }

    revoke_holder(&deployment, "sso:<ada>").await;
    assert_eq!(get_page("/").await.0, 303);
    assert!(get_page("/sign-in").await.1.contains("has been revoked"));
}
