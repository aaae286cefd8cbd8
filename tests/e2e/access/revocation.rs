//! Revoking tokens and holders.

use copse_proto::v1::{
    ErrorReason::{InvalidRequest, NotPermitted, ServiceUnavailable, TokenRevoked},
    workflow_service_client::WorkflowServiceClient,
    *,
};
use copse_tests::{Binary, Deployment, SIGNING_KEY, Storage, Token, Topology, with_timeout};
use serde_json::json;

use super::{
    create_tree_client, get_error_reason,
    issuer::{Issuer, build_legacy_claims, sign_with_hmac},
    read_tree, read_workflows, register_bot, revoke_holder, start_deployment, wait_for_reason,
};

async fn issue_token(deployment: &Deployment, issuer: &Token, request: IssueTokenRequest) -> Token {
    let response = create_tree_client(deployment, issuer)
        .issue_token(request)
        .await;
    Token::from_text(&response.unwrap().into_inner().token)
}

fn build_issue_request(kind: TokenKind, holder: &str) -> IssueTokenRequest {
    IssueTokenRequest {
        kind: kind.into(),
        holder: holder.into(),
        ..Default::default()
    }
}

fn build_revoke_request(token: &Token) -> RevokeTokenRequest {
    RevokeTokenRequest {
        token: token.as_str().into(),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_holders_revocation_covers_its_descendants_and_streams_on_every_server() {
    let issuer = Issuer::start().await;
    let storage = Storage::create_sqlite().unwrap();
    let deployment = issuer
        .start_deployment(Topology::ThreeProcesses, storage)
        .await;
    register_bot(&deployment, "chief").await;
    let get_channel = |binary| deployment.get_server(binary).create_channel();
    let root_tokens = [
        (
            "ada",
            Token::from_holder(TokenKind::Owner, "ada").with_namespace(None),
        ),
        (
            "old",
            sign_with_hmac(
                SIGNING_KEY,
                json!({}),
                &build_legacy_claims("old", json!({})),
            ),
        ),
        ("sso:org/repo", issuer.issue_token("org/repo", "owner")),
    ];
    let (mut tokens, mut watches) = (Vec::new(), Vec::new());
    for (_, root_token) in &root_tokens {
        let host_request = build_issue_request(TokenKind::Host, "ci");
        let host_token = issue_token(&deployment, root_token, host_request).await;
        let bot_request = IssueTokenRequest {
            bot: "chief".into(),
            ..build_issue_request(TokenKind::Bot, "")
        };
        let bot_token = issue_token(&deployment, &host_token, bot_request).await;
        let mut client = WorkflowServiceClient::new(deployment.create_channel_as(&host_token));
        let mut watch = client
            .watch_runs(WatchRunsRequest::default())
            .await
            .unwrap()
            .into_inner();
        watch.message().await.unwrap();
        watches.push(watch);
        tokens.extend([root_token.clone(), host_token, bot_token]);
    }
    for token in &tokens {
        assert_eq!(
            read_workflows(get_channel(Binary::Copse), token).await,
            None
        );
    }

    for (holder, _) in &root_tokens {
        revoke_holder(&deployment, holder).await;
    }
    for token in &tokens {
        assert_eq!(
            read_tree(get_channel(Binary::Tree), token).await,
            Some(TokenRevoked)
        );
        let read = async || read_workflows(get_channel(Binary::Workflow), token).await;
        wait_for_reason(Some(TokenRevoked), read).await;
    }
    for mut watch in watches {
        let result = with_timeout("the watch to end", watch.message())
            .await
            .unwrap();
        assert_eq!(get_error_reason(result), Some(TokenRevoked));
    }
    for token in [
        Token::from_holder(TokenKind::Owner, "ada"),
        issuer.issue_token("org/repo", "owner"),
    ] {
        let new_token = issue_token(
            &deployment,
            &token,
            build_issue_request(TokenKind::Host, "ci"),
        )
        .await;
        assert_eq!(
            read_workflows(get_channel(Binary::Copse), &new_token).await,
            None
        );
    }
}

#[tokio::test]
async fn a_server_that_starts_without_the_tree_service_accepts_no_token_until_it_is_back() {
    let mut deployment = start_deployment(Topology::ThreeProcesses).await;
    let [revoked_token, valid_token] =
        ["a", "b"].map(|holder| Token::from_holder(TokenKind::Host, holder));
    revoke_holder(&deployment, "a").await;
    let channel = deployment.get_server(Binary::Workflow).create_channel();
    wait_for_reason(Some(TokenRevoked), async || {
        read_workflows(channel.clone(), &revoked_token).await
    })
    .await;

    deployment
        .get_server_mut(Binary::Tree)
        .process
        .kill()
        .unwrap();
    assert_eq!(
        read_workflows(channel.clone(), &revoked_token).await,
        Some(TokenRevoked)
    );
    assert_eq!(read_workflows(channel, &valid_token).await, None);

    deployment
        .get_server_mut(Binary::Workflow)
        .restart()
        .await
        .unwrap();
    let channel = deployment.get_server(Binary::Workflow).create_channel();
    assert_eq!(
        read_workflows(channel.clone(), &revoked_token).await,
        Some(ServiceUnavailable)
    );

    deployment
        .get_server_mut(Binary::Tree)
        .restart()
        .await
        .unwrap();
    wait_for_reason(None, async || {
        read_workflows(channel.clone(), &valid_token).await
    })
    .await;
    assert_eq!(
        read_workflows(channel, &revoked_token).await,
        Some(TokenRevoked)
    );
}

#[tokio::test]
async fn a_namespaces_owner_revokes_and_lists_only_within_it() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let owner_token = Token::from_holder(TokenKind::Owner, "ada").with_namespace(Some("acme"));
    let mut client = create_tree_client(&deployment, &owner_token);
    let create_token =
        |namespace| Token::from_holder(TokenKind::Host, "ci").with_namespace(namespace);
    let tokens = [Some("acme"), Some("other"), None].map(create_token);
    let request = RevokeTokenRequest {
        holder: "ci".into(),
        ..Default::default()
    };
    client.revoke_token(request).await.unwrap();
    revoke_holder(&deployment, "unrelated").await;
    assert_eq!(
        read_tree(deployment.create_channel(), &tokens[0]).await,
        Some(TokenRevoked)
    );
    for token in &tokens[1..] {
        let result = client.revoke_token(build_revoke_request(token)).await;
        assert_eq!(get_error_reason(result), Some(NotPermitted));
        assert_eq!(read_tree(deployment.create_channel(), token).await, None);
    }

    let response = client
        .list_revocations(ListRevocationsRequest::default())
        .await;
    let [revocation] = &response.unwrap().into_inner().revocations[..] else {
        panic!("expected one revocation");
    };
    assert_eq!(
        (&*revocation.holder, &*revocation.revoked_by),
        ("ci", "ada")
    );
    let mut workflow_client =
        WorkflowServiceClient::new(deployment.create_channel_as(&owner_token));
    let response = workflow_client
        .list_audit_events(ListAuditEventsRequest::default())
        .await;
    let [event] = &response.unwrap().into_inner().events[..] else {
        panic!("expected one audit event");
    };
    assert_eq!(
        [&event.action, &event.holder, &event.target],
        ["RevokeToken", "ada", "ci"]
    );
}

#[tokio::test]
async fn one_token_is_revoked_by_its_text_or_its_id_and_a_malformed_target_is_rejected() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let mut client = create_tree_client(&deployment, &Token::new_owner().with_namespace(None));
    let request = build_issue_request(TokenKind::Host, "ci");
    let first_response = client
        .issue_token(request.clone())
        .await
        .unwrap()
        .into_inner();
    let first_token = Token::from_text(&first_response.token);
    let child_token = issue_token(&deployment, &first_token, request).await;
    let second_token = Token::from_holder(TokenKind::Viewer, "ci");
    let id_request = RevokeTokenRequest {
        token_id: first_response.token_id,
        ..Default::default()
    };
    client.revoke_token(id_request).await.unwrap();
    assert_eq!(
        read_tree(deployment.create_channel(), &second_token).await,
        None
    );
    client
        .revoke_token(build_revoke_request(&second_token))
        .await
        .unwrap();
    for token in [&first_token, &child_token, &second_token] {
        assert_eq!(
            read_tree(deployment.create_channel(), token).await,
            Some(TokenRevoked)
        );
    }

    let truncated_token = &first_response.token[..first_response.token.len() - 4];
    for (holder, token, token_id) in [
        ("", "", ""),
        ("ci", first_token.as_str(), ""),
        ("", truncated_token, ""),
        ("", "", "ci"),
        ("ada@example.com", "", ""),
        ("system:serviceaccount:a:b", "", ""),
    ] {
        let request = RevokeTokenRequest {
            holder: holder.into(),
            token: token.into(),
            token_id: token_id.into(),
            namespace_only: false,
        };
        assert_eq!(
            get_error_reason(client.revoke_token(request).await),
            Some(InvalidRequest)
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_revocation_reaches_a_running_and_a_new_replica() {
    let storage = Storage::create_postgres().await;
    let deployment = Deployment::start_with_key(Topology::OneProcess, storage)
        .await
        .unwrap();
    let running_replica = deployment.get_gateway().start_replica().await.unwrap();
    let token = Token::from_holder(TokenKind::Host, "ci");
    let read = async || read_workflows(running_replica.create_channel(), &token).await;
    assert_eq!(read().await, None);
    revoke_holder(&deployment, "ci").await;
    let new_replica = deployment.get_gateway().start_replica().await.unwrap();
    assert_eq!(
        read_workflows(new_replica.create_channel(), &token).await,
        Some(TokenRevoked)
    );
    wait_for_reason(Some(TokenRevoked), read).await;
}
