//! The input that `copse host --exec` passes to a command, and how it handles the result.

use copse_proto::v1::{Edge, FailureCode, Node, NodeInput, NodeOutput, RunStatus};
use copse_tests::{Deployment, Process};

use crate::{api::ApiClient, command_probe::CommandProbe};

/// A run with one step, and a dedicated host.
struct StepFixture {
    host: Process,
    probe: CommandProbe,
    api: ApiClient,
    run_id: String,
    deployment: Deployment,
}

impl StepFixture {
    async fn from_script(script: &str) -> Self {
        Self::with_node(script, Node::default(), "Do it").await
    }

    async fn with_node(script: &str, node: Node, brief: &str) -> Self {
        let deployment = Deployment::start_on_sqlite().await.unwrap();
        let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
        api.save_one_step_workflow("job", node).await;
        Self {
            run_id: api.start_run("job", brief).await,
            host: probe.spawn_host(&deployment, script),
            probe,
            api,
            deployment,
        }
    }

    async fn wait_for_output(&self) -> String {
        self.api.wait_until_done(&self.run_id).await.nodes[0].outputs["out"].clone()
    }

    async fn wait_for_failure(&self) -> String {
        let failure = self.api.wait_until_failed(&self.run_id).await;
        assert_eq!(failure.code(), FailureCode::StepFailed);
        failure.text
    }
}

#[tokio::test]
async fn prompt_and_text_are_passed_on_stdin_without_shell_expansion() {
    let text = r#"It's $(touch "$STAGE/ran") `touch "$STAGE/ran"`; 交付"#;
    let node = Node {
        prompt: format!("Prompt: {text}"),
        model: text.into(),
        ..Node::default()
    };
    let script = r#"cat >"$STAGE/input"; echo "$# $COPSE_MODEL""#;
    let fixture = StepFixture::with_node(script, node, &format!("Brief: {text}")).await;

    assert_eq!(fixture.wait_for_output().await, format!("0 {text}"));
    let sent_text = &fixture.api.list_attempts(&fixture.run_id).await[0].text;
    assert!(sent_text.contains(&format!("Brief: {text}")), "{sent_text}");
    assert_eq!(
        fixture.probe.read_file("input"),
        format!("Prompt: {text}\n\n{sent_text}\n")
    );
    assert!(!fixture.probe.get_path("ran").exists());
}

#[tokio::test]
async fn environment_variables_identify_the_step() {
    let node = Node {
        name: "Jack".into(),
        model: "small".into(),
        tools: vec!["github".into(), "linear".into()],
        ..Node::default()
    };
    let fixture = StepFixture::with_node(r#"env >"$STAGE/env"; echo ok"#, node, "Do it").await;
    fixture.wait_for_output().await;

    let (run_id, environment) = (&fixture.run_id, fixture.probe.read_file("env"));
    let host_id = &fixture.api.list_attempts(run_id).await[0].host_id;
    for expected in [
        &format!("COPSE_ADDRESS={}", fixture.deployment.get_gateway().address),
        "COPSE_NAMESPACE=default",
        &format!("COPSE_HOST_ID={host_id}"),
        "COPSE_WORKFLOW_ID=job",
        &format!("COPSE_RUN_ID={run_id}"),
        &format!(
            "COPSE_RUN_DIR={}",
            fixture.probe.get_run_directory(run_id).display()
        ),
        "COPSE_NODE_ID=job",
        "COPSE_ATTEMPT=1",
        "COPSE_OUTPUTS=out",
        &format!("COPSE_BOT_ID=run:{run_id}:job"),
        "COPSE_BOT_NAME=Jack",
        "COPSE_MODEL=small",
        "COPSE_TOOLS=github linear",
    ] {
        let is_present = environment.lines().any(|line| line == expected);
        assert!(is_present, "{expected} is missing");
    }
}

#[tokio::test]
async fn a_step_is_confirmed_before_its_command_starts() {
    let fixture = StepFixture::from_script("log_line started; wait_at_gate end; echo ok").await;
    fixture.probe.wait_for_line("started").await;

    let run = fixture.api.get_run(&fixture.run_id).await;
    assert_eq!(
        (run.status(), run.nodes[0].attempts),
        (RunStatus::Running, 1)
    );
}

#[tokio::test]
async fn a_non_zero_exit_fails_the_step_with_its_status_and_stderr() {
    let fixture =
        StepFixture::from_script("echo 'OUTPUT out: half'; echo 'no disk' >&2; exit 3").await;

    let failure = fixture.wait_for_failure().await;
    assert!(failure.contains("exit status: 3"), "{failure}");
    assert!(failure.contains("no disk"), "{failure}");
}

#[tokio::test]
async fn a_command_may_leave_a_large_input_unread() {
    let fixture = StepFixture::with_node("echo ok", Node::default(), &"x".repeat(500_000)).await;
    assert_eq!(fixture.wait_for_output().await, "ok");
}

#[tokio::test]
async fn a_command_may_fill_stdout_and_stderr_before_reading_stdin() {
    let script = "printf '%0300000d' 0 >&2; printf '%0300000d' 0; cat >/dev/null";
    let fixture = StepFixture::with_node(script, Node::default(), &"x".repeat(500_000)).await;
    assert_eq!(fixture.wait_for_output().await.len(), 300_000);
}

#[tokio::test]
async fn a_join_receives_the_maximum_number_of_maximum_size_inputs() {
    let deployment = Deployment::start_on_sqlite().await.unwrap();
    let (api, probe) = (ApiClient::from_deployment(&deployment), CommandProbe::new());
    let (mut nodes, mut edges, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
    for name in ('a'..='h').map(String::from) {
        nodes.push(Node {
            id: name.clone(),
            outputs: vec![NodeOutput {
                name: name.clone(),
                ..NodeOutput::default()
            }],
            ..Node::default()
        });
        let (source, target) = (name.clone(), "join".into());
        edges.push(Edge {
            source,
            target,
            ..Edge::default()
        });
        let required = true;
        inputs.push(NodeInput { name, required });
    }
    nodes.push(Node {
        id: "join".into(),
        inputs,
        ..Node::default()
    });
    api.save_workflow("wide", nodes, edges).await;
    let script = r#"
        if [ "$COPSE_NODE_ID" = join ]; then log_line $(tr -cd 7 | wc -c); exit; fi
        printf '%01048576d' 0 | tr 0 7
    "#;
    let _host = probe.spawn_host(&deployment, script);

    api.start_run("wide", "Do it").await;
    probe.wait_for_line(&(8 << 20).to_string()).await;
}

#[tokio::test]
async fn unbounded_output_terminates_the_command_and_fails_the_step() {
    let fixture = StepFixture::from_script("hold_pipe; yes").await;

    let failure = fixture.wait_for_failure().await;
    assert!(failure.contains("more than 1048576 bytes"), "{failure}");
    fixture.probe.wait_for_process_exit().await;
}

#[tokio::test]
async fn a_rejected_reply_still_ends_the_step() {
    // The output is exactly at the 1 MiB reply limit, and exceeds it once the exit status is
    // prepended.
    let fixture = StepFixture::from_script("printf '%01048576d' 0; exit 1").await;

    let failure = fixture.wait_for_failure().await;
    assert!(failure.contains("reply was refused"), "{failure}");
}

#[tokio::test]
async fn bytes_that_are_not_utf_8_are_replaced() {
    let fixture = StepFixture::from_script(r"printf 'caf\351 ok'").await;
    assert_eq!(fixture.wait_for_output().await, "caf\u{FFFD} ok");
}

#[tokio::test]
async fn an_orphan_that_holds_the_pipe_is_killed_without_delaying_the_step() {
    let fixture =
        StepFixture::from_script("hold_pipe; (trap '' TERM; wait_at_gate never) & echo ok").await;

    assert_eq!(fixture.wait_for_output().await, "ok");
    fixture.probe.wait_for_process_exit().await;
}

#[tokio::test]
async fn the_run_directory_is_shared_by_its_steps() {
    let script = r#"
        cd "$COPSE_RUN_DIR"
        if [ "$COPSE_ATTEMPT" = 1 ]; then echo kept >draft; exit 1; fi
        cat draft
    "#;
    let node = Node {
        fail_once: true,
        ..Node::default()
    };
    let fixture = StepFixture::with_node(script, node, "Do it").await;

    assert_eq!(fixture.wait_for_output().await, "kept");
}

#[tokio::test]
async fn the_run_directory_is_kept_when_the_run_fails() {
    let mut fixture = StepFixture::from_script(r#"touch "$COPSE_RUN_DIR/clue"; exit 1"#).await;

    fixture.wait_for_failure().await;
    fixture.host.wait_for_output("released").await.unwrap();
    assert!(
        fixture
            .probe
            .get_run_directory(&fixture.run_id)
            .join("clue")
            .exists()
    );
}
