//! Runs `examples/pipeline.yaml` unmodified. The test acts as its bots and its approver, and a
//! real host runs its command.

use std::{env, fs, os::unix::fs::PermissionsExt, time::Duration};

use copse_proto::v1::*;
use copse_tests::{Binary, Deployment, Process, ProcessSpec, get_workspace_root, wait_until};

use crate::{api::ApiClient, command_probe::CommandProbe};

const HOST_ID: &str = "test-host";
const APPROVE_REPLY: &str = "**OUTPUT verdict:** Approve.\n\nOUTPUT findings: Read every line.";
const REVISE_REPLY: &str = "OUTPUT verdict: revise\n\nOUTPUT findings: theme.rs:7 divides by zero.";
/// A mock `make`, which runs the script that the test writes for its attempt.
const MOCK_MAKE_SCRIPT: &str = r#"#!/bin/sh
[ "$*" = test ] || exit 64
until [ -e "$STAGE/attempt-$COPSE_RUN_ID-$COPSE_ATTEMPT" ]; do [ -d "$STAGE" ] || exit 1; sleep 0.02; done
. "$STAGE/attempt-$COPSE_RUN_ID-$COPSE_ATTEMPT"
"#;
const PASSING_TESTS: &str = "echo 41 tests passed.";
const FAILING_TESTS: &str = "echo dark_mode panicked. >&2; exit 2";
const MERGED_REPLY: &str = "OUTPUT outcome: merged\n\nOUTPUT detail: 9f8e7d";

struct PipelineFixture {
    api: ApiClient,
    run_id: String,
    probe: CommandProbe,
    _command_host: Process,
    _deployment: Deployment,
}

impl PipelineFixture {
    async fn start() -> Self {
        let deployment = Deployment::start_on_sqlite().await.unwrap();
        let api = ApiClient::from_deployment(&deployment);
        let apply_spec = ProcessSpec::from_binary(Binary::Copse)
            .unwrap()
            .args([
                "workflow",
                "apply",
                "--address",
                &deployment.get_gateway().get_url(),
            ])
            .arg(get_workspace_root().join("examples/pipeline.yaml"));
        Process::run(&apply_spec).await.unwrap();
        let run_id = api.start_run("pipeline", "Fix acme/app#12").await;
        let probe = CommandProbe::new();
        fs::write(probe.get_path("make"), MOCK_MAKE_SCRIPT).unwrap();
        fs::set_permissions(probe.get_path("make"), PermissionsExt::from_mode(0o755)).unwrap();
        let search_path = format!(
            "{}:{}",
            probe.get_path("").display(),
            env::var("PATH").unwrap()
        );
        let host_spec = probe
            .build_host_spec(&deployment)
            .arg("--allow-commands")
            .env("PATH", search_path);
        Self {
            api,
            run_id,
            probe,
            _command_host: Process::spawn(&host_spec).unwrap(),
            _deployment: deployment,
        }
    }

    async fn start_and_claim() -> Self {
        let pipeline = Self::start().await;
        pipeline
            .complete_step("triage", "OUTPUT plan: Add a dark theme.")
            .await;
        pipeline
            .complete_step("claim", "OUTPUT branch: dark-theme")
            .await;
        pipeline
    }

    /// Polls the next step, asserts that it belongs to `node`, and reports `reply`. Returns the
    /// step's text.
    async fn complete_step(&self, node: &str, reply: &str) -> String {
        // `Poll` is repeated, because the step may not be ready yet.
        let poll_step = async || {
            // While the command runs, the run's steps are offered only in its workspace's root.
            let workspace = self.api.get_run(&self.run_id).await.workspace;
            let poll_request = PollRequest {
                host_id: HOST_ID.into(),
                workspace_root_id: workspace.unwrap_or_default().root_id,
                wait: Duration::ZERO.try_into().ok(),
                ..Default::default()
            };
            let response = self.api.get_host_client().poll(poll_request).await.unwrap();
            response.into_inner().steps.pop()
        };
        let step = wait_until(node, poll_step).await.unwrap();
        assert_eq!(step.node_id, node);
        let reply = StepReply {
            text: reply.into(),
            ..Default::default()
        };
        let request = ReportRequest {
            host_id: HOST_ID.into(),
            reports: vec![StepReport {
                token: step.token,
                report: Some(step_report::Report::Reply(reply)),
                ..StepReport::default()
            }],
            ..Default::default()
        };
        let response = self
            .api
            .get_host_client()
            .report(request)
            .await
            .unwrap()
            .into_inner();
        assert_eq!(response.outcomes[0].status(), ReportStatus::Recorded);
        step.text
    }

    /// Makes the current attempt of the test step run `script`, and waits for it to end.
    async fn finish_tests(&self, script: &str) {
        let get_running_attempt = async || {
            let node = self.get_node("test").await;
            (node.status() == NodeStatus::Running).then_some(node.attempts)
        };
        let attempt = wait_until("the tests to start", &get_running_attempt)
            .await
            .unwrap();
        let (draft_path, name) = (
            self.probe.get_path("draft"),
            format!("attempt-{}-{attempt}", self.run_id),
        );
        fs::write(&draft_path, script).unwrap();
        fs::rename(draft_path, self.probe.get_path(&name)).unwrap();
        let has_ended = async || get_running_attempt().await.is_none().then_some(());
        wait_until("the tests to end", has_ended).await.unwrap();
    }

    /// Completes the code, review and test steps with `commit` accepted. Returns the code step's
    /// text.
    async fn submit_passing_commit(&self, commit: &str) -> String {
        let text = self
            .complete_step("code", &format!("OUTPUT change: {commit}"))
            .await;
        assert!(
            self.complete_step("review", APPROVE_REPLY)
                .await
                .contains(commit)
        );
        self.finish_tests(PASSING_TESTS).await;
        text
    }

    /// Calls `AnswerStep` on the approval node with `decision` and `comment`. Returns the node's
    /// question.
    async fn answer_approval(&self, decision: &str, comment: &str) -> String {
        let node = self.get_node("approval").await;
        assert_eq!(node.status(), NodeStatus::AwaitingAnswer);
        let request = AnswerStepRequest {
            run: self.run_id.clone(),
            node: node.id,
            attempt: node.attempts,
            outputs: [("decision".into(), decision.into())].into(),
            text: comment.into(),
            failed: false,
        };
        self.api
            .get_workflow_client()
            .answer_step(request)
            .await
            .unwrap();
        node.question
    }

    async fn get_node(&self, id: &str) -> RunNode {
        let mut nodes = self.api.get_run(&self.run_id).await.nodes.into_iter();
        nodes.find(|node| node.id == id).unwrap()
    }
}

#[tokio::test]
async fn a_good_change_is_merged_once_a_person_approves() {
    let pipeline = PipelineFixture::start_and_claim().await;
    let coder_text = pipeline.submit_passing_commit("commit a1").await;
    assert!(coder_text.contains("Add a dark theme.") && coder_text.contains("dark-theme"));
    assert_eq!(
        pipeline.get_node("merge").await.status(),
        NodeStatus::Queued
    );

    let question = pipeline.answer_approval("approve", "").await;
    for expected_text in ["commit a1", "Read every line."] {
        assert!(question.contains(expected_text), "{question}");
    }
    assert!(
        pipeline
            .complete_step("merge", MERGED_REPLY)
            .await
            .contains("commit a1")
    );

    let run = pipeline.api.wait_until_done(&pipeline.run_id).await;
    assert!(run.nodes.iter().all(|node| node.attempts == 1));
    assert_eq!(run.early_end, "");
    let attempts = pipeline.api.list_attempts(&run.id).await;
    let test_attempt = attempts
        .into_iter()
        .find(|attempt| attempt.node_id == "test");
    assert_eq!(
        test_attempt.unwrap().reply.unwrap().text,
        "41 tests passed.\n"
    );
}

#[tokio::test]
async fn each_check_can_loop_back_to_the_coder_with_its_findings() {
    let pipeline = PipelineFixture::start_and_claim().await;
    pipeline
        .complete_step("code", "OUTPUT change: commit a1")
        .await;
    pipeline.complete_step("review", REVISE_REPLY).await;

    let coder_text = pipeline
        .complete_step("code", "OUTPUT change: commit b2")
        .await;
    assert!(coder_text.contains("divides by zero") && coder_text.contains("commit a1"));
    pipeline.complete_step("review", APPROVE_REPLY).await;
    pipeline.finish_tests(FAILING_TESTS).await;

    assert!(
        pipeline
            .submit_passing_commit("commit c3")
            .await
            .contains("dark_mode panicked")
    );
    pipeline.answer_approval("revise", "Make it darker.").await;

    assert!(
        pipeline
            .submit_passing_commit("commit d4")
            .await
            .contains("Make it darker.")
    );
    pipeline.answer_approval("approve", "").await;
    let blocked_reply = "OUTPUT outcome: blocked\n\nOUTPUT detail: It conflicts with main.";
    pipeline.complete_step("merge", blocked_reply).await;

    assert!(
        pipeline
            .submit_passing_commit("commit e5")
            .await
            .contains("conflicts with main")
    );
    assert!(
        pipeline
            .answer_approval("approve", "")
            .await
            .contains("commit e5")
    );
    assert!(
        pipeline
            .complete_step("merge", MERGED_REPLY)
            .await
            .contains("commit e5")
    );
    assert_eq!(
        pipeline
            .api
            .wait_until_done(&pipeline.run_id)
            .await
            .unmet_loops,
        []
    );
}

#[tokio::test]
async fn an_issue_with_an_open_pull_request_ends_the_run_before_any_code() {
    let pipeline = PipelineFixture::start().await;
    pipeline
        .complete_step("triage", "OUTPUT plan: Add a dark theme.")
        .await;
    pipeline
        .complete_step("claim", "The issue already has an open PR, #15.")
        .await;

    assert_eq!(
        pipeline
            .api
            .wait_until_done(&pipeline.run_id)
            .await
            .early_end,
        "open-pr"
    );
    assert_eq!(pipeline.get_node("code").await.attempts, 0);
}

#[tokio::test]
async fn a_change_that_never_passes_review_fails_the_run_unmerged_until_a_retry() {
    let mut pipeline = PipelineFixture::start_and_claim().await;
    for _ in 0..3 {
        pipeline
            .complete_step("code", "OUTPUT change: commit a1")
            .await;
        pipeline.complete_step("review", REVISE_REPLY).await;
    }

    let failure = pipeline.api.wait_until_failed(&pipeline.run_id).await;
    assert_eq!(failure.code(), FailureCode::LoopExhausted);
    assert_eq!(failure.node_id, "review");
    assert_eq!(pipeline.get_node("approval").await.attempts, 0);
    assert_eq!(pipeline.get_node("merge").await.attempts, 0);

    let request = RetryRunRequest {
        run: pipeline.run_id,
        budget: None,
    };
    let retry_response = pipeline
        .api
        .get_workflow_client()
        .retry_run(request)
        .await
        .unwrap();
    pipeline.run_id = retry_response.into_inner().run.unwrap().id;
    pipeline
        .complete_step("code", "OUTPUT change: commit b2")
        .await;
    pipeline.complete_step("review", APPROVE_REPLY).await;
    pipeline.finish_tests(PASSING_TESTS).await;
    pipeline.answer_approval("approve", "").await;
    pipeline.complete_step("merge", MERGED_REPLY).await;
    pipeline.api.wait_until_done(&pipeline.run_id).await;
}
