//! Calls every RPC in the descriptors with every kind of token.

use std::time::Duration;

use copse_core::Error;
use copse_proto::v1::{AccessLevel, ErrorReason, ErrorReason::*, TokenKind};
use copse_runtime::auth::{Rule, get_rules, get_unix_time};
use copse_tests::{Deployment, RawClient, SIGNING_KEY, Storage, Token, Topology};
use futures_util::future::join_all;
use serde_json::json;

use super::{
    issuer::{Issuer, IssuerKey, build_legacy_claims, sign_with_hmac},
    read_workflows, register_bot, revoke_holder, wait_for_reason,
};

/// Each RPC is called with one in this many of the invalid tokens.
const INVALID_STRIDE: usize = 9;

/// Returns the reason for which authorization rejects a call to `path` with `token`, or `None` if
/// the call is authorized. The request is undecodable, so an authorized call fails before its
/// handler runs.
async fn get_rejection_reason(
    client: &RawClient,
    path: &str,
    token: Option<&Token>,
) -> Option<ErrorReason> {
    let mut headers = vec![("copse-namespace", "default")];
    headers.extend(token.map(|token| ("authorization", token.as_header_value())));
    let (_, status) = client
        .call(path, &headers, vec![0, 0, 0, 0, 1, 0xff])
        .await
        .unwrap();
    let reason = Error::get_reason(&status);
    assert!(
        reason.is_some() || status.message().contains("decode"),
        "{path}: {status}"
    );
    reason
}

/// Returns the tokens that every RPC must reject, each with a description and the reason.
async fn create_invalid_tokens(
    deployment: &Deployment,
    issuer: &Issuer,
) -> Vec<(&'static str, Token, ErrorReason)> {
    let sign_local =
        |key: &str, header, fields| sign_with_hmac(key, header, &build_legacy_claims("a", fields));
    let build_claims = |fields| issuer.build_claims("a", "owner", fields);
    let sign_outside = |fields| issuer.key.sign_token(&build_claims(fields));
    let valid_claims = build_claims(json!({}));
    let not_before = json!({"nbf": get_unix_time().as_secs() + 3600});
    let critical_header = json!({"crit": ["extension"], "extension": true});
    let invalid_tokens = [
        (
            "another key",
            sign_local(&"k".repeat(32), json!({}), json!({})),
        ),
        (
            "a local nbf",
            sign_local(SIGNING_KEY, json!({}), not_before.clone()),
        ),
        (
            "a local aud",
            sign_local(SIGNING_KEY, json!({}), json!({"aud": "other"})),
        ),
        (
            "a local crit",
            sign_local(SIGNING_KEY, critical_header.clone(), json!({})),
        ),
        ("an outside nbf", sign_outside(not_before)),
        ("another audience", sign_outside(json!({"aud": "other"}))),
        (
            "another issuer",
            sign_outside(json!({"iss": "https://other.example"})),
        ),
        (
            "an outside crit",
            issuer.key.sign_with_header(critical_header, &valid_claims),
        ),
        (
            "another issuer's key",
            IssuerKey::generate("first").sign_token(&valid_claims),
        ),
    ];
    let revoked_tokens = [
        (
            "a revoked token",
            Token::from_holder(TokenKind::Owner, "revoked"),
        ),
        ("a revoked identity", issuer.issue_token("revoked", "owner")),
    ];
    revoke_holder(deployment, "revoked").await;
    revoke_holder(deployment, "sso:revoked").await;
    for (_, token) in &revoked_tokens {
        let read = async || read_workflows(deployment.create_channel(), token).await;
        wait_for_reason(Some(TokenRevoked), read).await;
    }
    let mut tokens = vec![("no rule", issuer.issue_token("a", "guest"), NotPermitted)];
    tokens.extend(invalid_tokens.map(|(name, token)| (name, token, TokenInvalid)));
    tokens.extend(revoked_tokens.map(|(name, token)| (name, token, TokenRevoked)));
    tokens
}

fn is_admitted(rule: &Rule, kind: &str) -> bool {
    let admitted_kinds: &[&str] = match rule.level {
        AccessLevel::Unspecified => panic!("{} needs `option (rule).level`", rule.path),
        AccessLevel::Owner => &["owner"],
        AccessLevel::Host => &["owner", "host"],
        AccessLevel::Bot => &["owner", "host", "bot"],
        AccessLevel::Agent => &["owner", "host", "bot", "agent"],
        AccessLevel::Service => &["owner", "service"],
        AccessLevel::Step => &[],
    };
    admitted_kinds.contains(&kind)
        || (kind == "service" && rule.allows_service_token)
        || (matches!(kind, "viewer" | "approver") && rule.allows_viewer_token)
        || (kind == "approver" && rule.path.ends_with("/AnswerStep"))
}

#[tokio::test]
async fn each_rpc_admits_only_the_tokens_that_its_level_names() {
    let issuer = Issuer::start().await;
    for topology in [Topology::OneProcess, Topology::ThreeProcesses] {
        let deployment = issuer
            .start_deployment(topology, Storage::create_sqlite().unwrap())
            .await;
        let mut valid_tokens = vec![
            ("owner", Token::new_owner().with_namespace(None)),
            ("host", Token::new_host()),
            ("approver", Token::from_holder(TokenKind::Approver, "")),
            ("viewer", Token::from_holder(TokenKind::Viewer, "")),
            ("bot", register_bot(&deployment, "chief").await),
            ("agent", Token::new_agent("scout")),
            ("service", Token::new_service()),
        ];
        let mut invalid_tokens = create_invalid_tokens(&deployment, &issuer).await;
        for (kind, token) in &valid_tokens {
            invalid_tokens.push((kind, token.with_lifetime(Duration::ZERO), TokenExpired));
            invalid_tokens.push((kind, token.with_namespace(Some("other")), NotPermitted));
        }
        valid_tokens.extend(["host", "approver"].map(|kind| (kind, issuer.issue_token("a", kind))));

        // A call costs milliseconds in a debug build, so only the valid tokens meet every RPC, in
        // one process. The other cases, whose handling does not depend on the RPC, rotate.
        let valid_stride = match topology {
            Topology::OneProcess => 1,
            Topology::ThreeProcesses => 4,
        };
        let client = RawClient::connect(deployment.get_gateway().address)
            .await
            .unwrap();
        let mut rules: Vec<_> = get_rules().values().collect();
        rules.sort_by_key(|rule| &rule.path);
        assert!(rules.len() > 70);
        for (index, rule) in rules.into_iter().enumerate() {
            let mut cases = vec![("no token", None, Some(TokenInvalid))];
            for (kind, token) in valid_tokens
                .iter()
                .skip(index % valid_stride)
                .step_by(valid_stride)
            {
                cases.push((
                    *kind,
                    Some(token),
                    (!is_admitted(rule, kind)).then_some(NotPermitted),
                ));
            }
            for (name, token, reason) in invalid_tokens
                .iter()
                .skip(index % INVALID_STRIDE)
                .step_by(INVALID_STRIDE)
            {
                cases.push((*name, Some(token), Some(*reason)));
            }
            let calls = cases
                .iter()
                .map(|(_, token, _)| get_rejection_reason(&client, &rule.path, *token));
            for (actual, (name, _, expected)) in join_all(calls).await.iter().zip(&cases) {
                assert_eq!(actual, expected, "{} with {name}", rule.path);
            }
        }
    }
}

#[test]
fn a_viewer_calls_only_reads_that_a_host_may_call() {
    let read_prefixes = [
        "Get",
        "List",
        "Find",
        "Watch",
        "Wait",
        "Check",
        "BatchCheck",
        "StreamCheck",
    ];
    for rule in get_rules().values().filter(|rule| rule.allows_viewer_token) {
        let name = rule.path.rsplit('/').next().unwrap();
        assert!(
            read_prefixes.iter().any(|prefix| name.starts_with(prefix)),
            "{name}"
        );
        // A host may issue a viewer token.
        assert!(is_admitted(rule, "host"), "{name}");
    }
}

#[test]
fn settings_deletions_resets_and_approvals_require_the_owner_level() {
    for rule in get_rules().values() {
        let name = rule.path.rsplit('/').next().unwrap();
        let is_owner_only = ["Delete", "Remove", "Reset", "AnswerStep"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
            || (name.starts_with("Update") && name.ends_with("Settings"));
        assert!(!is_owner_only || rule.level == AccessLevel::Owner, "{name}");
    }
}
