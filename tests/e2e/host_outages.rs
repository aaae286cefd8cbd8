//! How `copse host` survives rate limits, a broken command and an expired token.

use std::{fs, time::Duration};

use copse_proto::v1::{
    AttemptEnd, GetRunRequest, Node, PollRequest, Run, RunStatus, WaitCause,
    workflow_service_client::WorkflowServiceClient,
};
use copse_tests::{Binary, Deployment, Process, ProcessSpec, Storage, Token, Topology, wait_until};

use crate::{
    api::{ApiClient, build_start_request},
    command_probe::CommandProbe,
};

async fn start_runs(run_count: usize) -> (Deployment, ApiClient, Vec<String>) {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let api = ApiClient::from_deployment(&deployment);
    api.save_one_step_workflow("job", Node::default()).await;
    let mut run_ids = Vec::new();
    for _ in 0..run_count {
        run_ids.push(api.start_run("job", "Do it").await);
    }
    (deployment, api, run_ids)
}

#[tokio::test]
async fn a_rate_limit_fails_no_run_and_uses_no_attempt() {
    let (deployment, api, run_ids) = start_runs(4).await;
    let probe = CommandProbe::new();
    let script = r#"log_line "$COPSE_ATTEMPT"
        if [ -e "$STAGE/gate-api" ]; then
          echo '{"usage": {"input_tokens": 7}, "outputs": {"out": [1]}}' >"$COPSE_RESULT_FILE"
        else
          echo '{"retry_later": {"delay": 1, "reason": "busy"}, "usage": {"input_tokens": 2}}' >"$COPSE_RESULT_FILE"
          touch "$STAGE/gate-api"
        fi"#;
    let _host = probe.spawn_host_with_flags(&deployment, script, &["--concurrency", "1"]);
    let mut input_tokens = 0;
    for run_id in &run_ids {
        let run = api.wait_until_done(run_id).await;
        assert_eq!(
            (run.nodes[0].attempts, run.nodes[0].outputs["out"].as_str()),
            (1, "[1]")
        );
        input_tokens += run.usage.unwrap().input_tokens;
    }
    assert_eq!(
        (input_tokens, probe.read_journal().concat().as_str()),
        (4 * 7 + 2, "11111")
    );
}

#[tokio::test]
async fn exit_code_75_and_a_bare_provider_error_defer_the_step() {
    for (script, expected_reason) in [
        ("echo Busy >&2; exit 75", "the command exited with 75: Busy"),
        (
            "echo 'API Error: 429 Slow down'",
            "API Error: 429 Slow down",
        ),
    ] {
        let (deployment, api, run_ids) = start_runs(1).await;
        let probe = CommandProbe::new();
        let _host = probe.spawn_host(&deployment, script);
        let get_wait = async || api.get_run(&run_ids[0]).await.nodes.remove(0).wait;
        let wait = wait_until("the step to wait", get_wait).await.unwrap();
        assert_eq!(
            (wait.cause(), wait.text.as_str()),
            (WaitCause::RetryLater, expected_reason)
        );
        assert_eq!(
            api.list_attempts(&run_ids[0]).await[0].end(),
            AttemptEnd::Deferred
        );
    }
}

#[tokio::test]
async fn a_command_that_keeps_failing_at_once_does_not_empty_the_queue() {
    let (deployment, api, run_ids) = start_runs(20).await;
    let probe = CommandProbe::new();
    let _host = probe.spawn_host_with_flags(
        &deployment,
        "echo No key >&2; exit 1",
        &["--concurrency", "1"],
    );
    let find_wait = async || {
        for run_id in &run_ids {
            if let Some(wait) = api.get_run(run_id).await.nodes.pop()?.wait {
                return Some(wait);
            }
        }
        None
    };
    let wait = wait_until("the host to pause", find_wait).await.unwrap();
    assert!(
        wait.text.contains("keep failing") && wait.text.contains("No key"),
        "{wait:?}"
    );
    assert_eq!(api.get_run(&run_ids[0]).await.status(), RunStatus::Failed);
    assert_eq!(api.get_run(&run_ids[19]).await.status(), RunStatus::Queued);
}

#[tokio::test]
async fn a_full_hosts_poll_returns_when_a_step_is_ready_for_it() {
    let (_deployment, api, _) = start_runs(1).await;
    let request = PollRequest {
        host_id: "full".into(),
        notices_only: true,
        wait: Duration::from_mins(1).try_into().ok(),
        ..PollRequest::default()
    };
    let mut client = api.get_host_client();
    let response = tokio::time::timeout(Duration::from_secs(50), client.poll(request)).await;
    assert_eq!(response.unwrap().unwrap().into_inner().steps, []);
}

/// A keyed server with one run, and a host whose token is replaced while its command runs.
struct TokenFixture {
    probe: CommandProbe,
    run_id: String,
    deployment: Deployment,
}

impl TokenFixture {
    const SCRIPT: &str = r#"log_line "started$COPSE_TOKEN_FILE"; wait_at_gate end; echo finished"#;

    async fn start() -> Self {
        let deployment =
            Deployment::start_with_key(Topology::OneProcess, Storage::create_sqlite().unwrap());
        let (deployment, probe) = (deployment.await.unwrap(), CommandProbe::new());
        fs::write(
            probe.get_path("job.yaml"),
            "{id: job, nodes: [{id: job, outputs: [out]}]}",
        )
        .unwrap();
        let apply_spec = ProcessSpec::from_binary(Binary::Copse)
            .unwrap()
            .args([
                "workflow",
                "apply",
                "--address",
                &deployment.get_gateway().get_url(),
            ])
            .arg(probe.get_path("job.yaml"))
            .env("COPSE_TOKEN", Token::new_owner().as_str());
        Process::run(&apply_spec).await.unwrap();
        let mut client =
            WorkflowServiceClient::new(deployment.create_channel_as(&Token::new_owner()));
        let response = client.start_run(build_start_request("job", "Do it")).await;
        let run_id = response.unwrap().into_inner().run.unwrap().id;
        Self {
            probe,
            run_id,
            deployment,
        }
    }

    /// Starts a host with `token` in the token file. Its heartbeat timeout is 1 second.
    fn spawn_host(&self, token: &Token) -> Process {
        self.write_token(token);
        let path = self.probe.get_path("token");
        let flags = [
            "--token-file",
            path.to_str().unwrap(),
            "--heartbeat-timeout",
            "1",
        ];
        self.probe
            .spawn_host_with_flags(&self.deployment, Self::SCRIPT, &flags)
    }

    /// Starts a host with an expiring token, and finishes its command once Copse rejects the token.
    async fn finish_command_without_a_valid_token(&self) -> Process {
        let mut host = self.spawn_host(&Token::new_host().with_lifetime(Duration::from_secs(50)));
        self.probe.wait_for_line("started").await;
        self.write_token(&Token::new_host().with_lifetime(Duration::ZERO));
        host.wait_for_output("waiting for a new token")
            .await
            .unwrap();
        self.probe.open_gate("end");
        host
    }

    fn write_token(&self, token: &Token) {
        fs::write(
            self.probe.get_path("token"),
            format!("{}\r\n", token.as_str()),
        )
        .unwrap();
    }

    async fn assert_done_in_one_attempt(&self) {
        let get_finished_run = async || {
            let request = GetRunRequest {
                run: self.run_id.clone(),
                ..GetRunRequest::default()
            };
            let mut client =
                WorkflowServiceClient::new(self.deployment.create_channel_as(&Token::new_owner()));
            client
                .get_run(request)
                .await
                .unwrap()
                .into_inner()
                .run
                .filter(Run::is_finished)
        };
        let run = wait_until("the run to end", get_finished_run)
            .await
            .unwrap();
        assert_eq!(run.failure, None);
        assert_eq!(run.nodes[0].outputs["out"], "finished");
        assert_eq!(self.probe.read_journal(), ["started"]);
    }
}

#[tokio::test]
async fn a_reply_is_delivered_once_the_token_file_is_renewed() {
    let fixture = TokenFixture::start().await;
    let _host = fixture.finish_command_without_a_valid_token().await;
    fixture.write_token(&Token::new_host());
    fixture.assert_done_in_one_attempt().await;
}

#[tokio::test]
async fn a_reply_that_outlives_its_hosts_token_is_delivered_by_the_next_host() {
    let fixture = TokenFixture::start().await;
    let token = Token::new_host().with_lifetime(Duration::from_secs(6));
    let flags = ["--token", token.as_str(), "--heartbeat-timeout", "1"];
    let mut host =
        fixture
            .probe
            .spawn_host_with_flags(&fixture.deployment, TokenFixture::SCRIPT, &flags);
    host.wait_for_output("Copse rejected a poll").await.unwrap();
    fixture.probe.open_gate("end");
    assert!(!host.wait_for_exit().await.unwrap().success());
    assert!(host.read_log().contains("the reply is saved in"));

    let _next_host = fixture.spawn_host(&Token::new_host());
    fixture.assert_done_in_one_attempt().await;
}
