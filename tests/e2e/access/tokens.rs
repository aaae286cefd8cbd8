//! Token expiry, key rotation, token holders, and redaction of secrets.

use std::{fs, time::Duration};

use copse_proto::v1::{
    ErrorReason::{NoKey, TokenExpired, TokenInvalid},
    host_service_client::HostServiceClient,
    workflow_service_client::WorkflowServiceClient,
    *,
};
use copse_tests::{
    Binary, Deployment, Process, ProcessSpec, SIGNING_KEY, Storage, Token, Topology, wait_until,
    with_timeout,
};
use tonic::Request;

use super::{create_tree_client, get_error_reason, start_deployment};

#[tokio::test]
async fn a_stream_and_a_pending_poll_end_when_their_token_expires() {
    let deployment = start_deployment(Topology::ThreeProcesses).await;
    let short_lived_token = Token::new_host().with_lifetime(Duration::from_secs(4));
    let watch = create_tree_client(&deployment, &short_lived_token)
        .watch_tree(WatchTreeRequest::default())
        .await;
    let mut watch = watch.unwrap().into_inner();
    assert!(watch.message().await.unwrap().unwrap().snapshot);

    let poll_request = PollRequest {
        host_id: "host".into(),
        ..Default::default()
    };
    let poll_result = HostServiceClient::new(deployment.create_channel_as(&short_lived_token))
        .poll(poll_request)
        .await;
    assert_eq!(get_error_reason(poll_result), Some(TokenExpired));
    let watch_result = with_timeout("the watch to end", watch.message())
        .await
        .unwrap();
    assert_eq!(get_error_reason(watch_result), Some(TokenExpired));
}

#[tokio::test]
async fn removing_a_key_from_the_file_invalidates_its_tokens_and_ends_their_streams() {
    let (file, new_key) = (tempfile::NamedTempFile::new().unwrap(), "n".repeat(32));
    fs::write(&file, format!("{new_key}\n{SIGNING_KEY}\n")).unwrap();
    let set_key_file = |_, spec: ProcessSpec| spec.env("COPSE_KEY_FILE", file.path());
    let deployment = Deployment::start_with(
        Topology::OneProcess,
        Storage::create_sqlite().unwrap(),
        set_key_file,
    );
    let deployment = deployment.await.unwrap();
    let mut old_client = create_tree_client(&deployment, &Token::new_owner());
    let request = IssueTokenRequest {
        kind: TokenKind::Host.into(),
        ..Default::default()
    };
    let new_token = Token::from_text(
        &old_client
            .issue_token(request)
            .await
            .unwrap()
            .into_inner()
            .token,
    );
    let mut watch = old_client
        .watch_tree(WatchTreeRequest::default())
        .await
        .unwrap()
        .into_inner();
    watch.message().await.unwrap();

    fs::write(&file, new_key).unwrap();
    let watch_result = with_timeout("the watch to end", watch.message())
        .await
        .unwrap();
    assert_eq!(get_error_reason(watch_result), Some(TokenInvalid));
    assert_eq!(
        get_error_reason(old_client.ensure_root(EnsureRootRequest {}).await),
        Some(TokenInvalid)
    );
    assert_eq!(
        get_error_reason(
            create_tree_client(&deployment, &new_token)
                .ensure_root(EnsureRootRequest {})
                .await
        ),
        None
    );
}

#[tokio::test]
async fn an_idempotency_key_is_scoped_to_its_holder_and_survives_token_renewal() {
    let deployment = start_deployment(Topology::OneProcess).await;
    let start_run = async |token: &Token| {
        let task = Some(Task {
            title: "A task".into(),
            ..Default::default()
        });
        let mut request = Request::new(StartRunRequest {
            workflow: "weekly".into(),
            task,
            ..Default::default()
        });
        request
            .metadata_mut()
            .insert("idempotency-key", "one".parse().unwrap());
        let start_result = WorkflowServiceClient::new(deployment.create_channel_as(token))
            .start_run(request)
            .await;
        start_result.unwrap().into_inner().run.unwrap().id
    };
    let host_token = Token::new_host();
    let first_run_id = start_run(&host_token).await;
    assert_eq!(
        start_run(&host_token.with_lifetime(Duration::from_hours(1))).await,
        first_run_id
    );
    assert_ne!(start_run(&Token::new_host()).await, first_run_id);
}

#[tokio::test]
async fn a_gateway_with_a_key_does_not_expose_a_service_without_one() {
    let set_gateway_key = |binary, spec: ProcessSpec| match binary {
        Binary::Copse => spec.env("COPSE_KEY", SIGNING_KEY),
        _ => spec,
    };
    let deployment = Deployment::start_with(
        Topology::ThreeProcesses,
        Storage::create_sqlite().unwrap(),
        set_gateway_key,
    );
    let deployment = deployment.await.unwrap();
    let result = create_tree_client(&deployment, &Token::new_owner())
        .ensure_root(EnsureRootRequest {})
        .await;
    assert_eq!(get_error_reason(result), Some(NoKey));
}

#[tokio::test]
async fn a_run_completes_and_no_secret_leaks_to_a_log_a_command_or_the_help() {
    let token = Token::new_host().with_namespace(Some("acme"));
    let with_secrets = |spec: ProcessSpec| {
        spec.env("COPSE_KEY", SIGNING_KEY)
            .env("COPSE_TOKEN", token.as_str())
            .env("COPSE_LOG", "trace")
    };
    let deployment = Deployment::start_with(
        Topology::ThreeProcesses,
        Storage::create_sqlite().unwrap(),
        |_, spec| with_secrets(spec),
    );
    let deployment = deployment.await.unwrap();
    let build_spec = || with_secrets(ProcessSpec::from_binary(Binary::Copse).unwrap());
    let host_spec = build_spec().args([
        "host",
        "--work-dir",
        ".",
        "--address",
        &deployment.get_gateway().get_url(),
    ]);
    let host =
        Process::spawn(&host_spec.args(["--exec", "env | grep ^COPSE_ >&2; echo done"])).unwrap();

    let mut workflow_client = WorkflowServiceClient::new(deployment.create_channel_as(&token));
    let nodes = vec![Node {
        id: "one".into(),
        prompt: "Go".into(),
        ..Default::default()
    }];
    let workflow = Some(Workflow {
        id: "w".into(),
        name: "W".into(),
        nodes,
        ..Default::default()
    });
    workflow_client
        .save_workflow(SaveWorkflowRequest {
            workflow,
            ..Default::default()
        })
        .await
        .unwrap();
    let task = Some(Task {
        title: "A task".into(),
        ..Default::default()
    });
    let start_result = workflow_client
        .start_run(StartRunRequest {
            workflow: "w".into(),
            task,
            ..Default::default()
        })
        .await;
    let wait_request = WaitRunRequest {
        run: start_result.unwrap().into_inner().run.unwrap().id,
        wait: None,
    };
    let run = workflow_client
        .wait_run(wait_request)
        .await
        .unwrap()
        .into_inner()
        .run
        .unwrap();
    assert_eq!(run.status(), RunStatus::Done);

    let find_variables_log =
        async || Some(host.read_log()).filter(|log| log.contains("COPSE_NAMESPACE=acme"));
    let mut outputs = vec![
        wait_until("the command's variables", find_variables_log)
            .await
            .unwrap(),
    ];
    outputs.extend(
        deployment
            .iter_servers()
            .map(|server| server.process.read_log()),
    );
    for command in ["serve", "host", "token"] {
        let mut help_process = Process::spawn(&build_spec().args([command, "--help"])).unwrap();
        assert!(help_process.wait_for_exit().await.unwrap().success());
        outputs.push(help_process.read_log());
    }
    let (_, signature) = token.as_str().rsplit_once('.').unwrap();
    assert!(
        !outputs
            .iter()
            .any(|text| text.contains(SIGNING_KEY) || text.contains(signature))
    );
}
