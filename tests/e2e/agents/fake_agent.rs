//! The agent executor's rules, with an agent that is a shell script.

use std::fs;

use copse_proto::v1::{AttemptEnd, RunStatus, TranscriptEntryKind};
use copse_tests::wait_until;

use super::fixture::{AgentFixture, install_fake_agent};

const ONE_STEP_WORKFLOW: &str = "{id: job, nodes: [{id: work, outputs: [out]}]}";

#[tokio::test]
async fn a_later_pass_resumes_the_session_and_its_cost_is_counted_once() {
    let workflow = "id: job
nodes: [{id: write, prompt: Be brief., model: small, outputs: [draft]}, {id: check, outputs: [verdict]}]
edges: [{source: write, target: check}, {source: check, target: write, loop: {until: {output: verdict, eq: good}}}]";
    let turn = r#"
        send_update '"sessionUpdate":"usage_update","used":1,"size":9,"cost":{"amount":'$COPSE_ATTEMPT',"currency":"USD"}'
        send_update '"sessionUpdate":"token_usage","usage":{"totalTokens":30,"inputTokens":20,"outputTokens":10}'
        echo 'not JSON'
        send_text 'Let me see.'
        send_update '"sessionUpdate":"agent_thought_chunk","content":{"type":"text","text":"Hm."}'
        case $COPSE_NODE_ID.$COPSE_ATTEMPT in
          check.1) send_text revise ;;
          check.2) send_text good ;;
          *) send_text 'Draft '; send_text "$COPSE_ATTEMPT" ;;
        esac"#;
    let mut fixture = AgentFixture::new(workflow).await;
    let agent = install_fake_agent(&fixture.runner, turn).await;
    fixture.spawn_host("--agent claude");

    let run = fixture.run_task("/logout", RunStatus::Done).await;
    assert_eq!(run.nodes[0].outputs["draft"], "Draft 2");
    let usage = run.usage.unwrap();
    assert_eq!((usage.cost_micros, usage.input_tokens), (4_000_000, 80));
    let messages = fixture
        .list_entries(&run, "write", TranscriptEntryKind::Message)
        .await;
    let texts: Vec<_> = messages.iter().map(|entry| &entry.text).collect();
    assert_eq!(texts, ["Let me see.", "Draft 2"]);
    let requests = fs::read_to_string(agent.path().join("turn.log")).unwrap();
    assert_eq!(requests.matches("session/resume").count(), 2, "{requests}");
    for expected in [
        r#""text":"Be brief."#,
        r#""model":"small""#,
        r#""text":"Your step:"#,
    ] {
        assert!(requests.contains(expected), "{expected} in {requests}");
    }
}

#[tokio::test]
async fn the_hook_applies_the_tool_policy_and_then_the_permissions() {
    let workflow = "id: job
nodes: [{id: review, permissions: read-only, tools: [my-db], outputs: [out]}, {id: code, outputs: [patch]}]
edges: [{source: review, target: code}]";
    let turn = r#"
        for tool in Read Write Agent mcp__my_db__query mcp__github__merge mcp__copse__get_run mcp__copse_step__run_workflow; do
          run_hook $tool '{"file_path":"a"}' && send_text "$tool "
        done
        (COPSE_HOOK_ENDPOINT=${COPSE_HOOK_ENDPOINT%/*}/wrong; run_hook Grep {}) && send_text Grep
        run_hook Edit '{"file_path":"../a"}' && send_text Edit"#;
    let mut fixture = AgentFixture::new(workflow).await;
    let _agent = install_fake_agent(&fixture.runner, turn).await;
    fixture.spawn_host("--agent claude");

    let run = fixture.run_task("Do it", RunStatus::Failed).await;
    let messages = fixture
        .list_entries(&run, "review", TranscriptEntryKind::Message)
        .await;
    let permitted_tools: String = messages.into_iter().map(|entry| entry.text).collect();
    assert_eq!(permitted_tools, "Read mcp__my_db__query ");
    let failure = run.failure.unwrap();
    assert_eq!(failure.node_id, "code");
    assert!(
        failure
            .text
            .contains("--permissions workspace blocked Edit(../a)"),
        "{}",
        failure.text
    );
}

#[tokio::test]
async fn a_turn_that_does_not_end_normally_fails_the_step() {
    let turn = r#"
        send_text 'All done.'
        case $line in
          *crash*) echo 'out of memory' >&2; exit 3 ;;
          *truncate*) response='"result":{"stopReason":"max_tokens"}' ;;
          *unhooked*) send_update '"sessionUpdate":"tool_call","toolCallId":"1","title":"Bash"' ;;
        esac"#;
    let mut fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let _agent = install_fake_agent(&fixture.runner, turn).await;
    fixture.spawn_host("--agent claude --permissions full");

    for (brief, expected) in [
        ("crash", "out of memory"),
        ("truncate", "max_tokens"),
        ("unhooked", "did not run Copse's hook"),
    ] {
        let failure = fixture
            .run_task(brief, RunStatus::Failed)
            .await
            .failure
            .unwrap();
        assert!(failure.text.contains(expected), "{}", failure.text);
        fixture.run_task("Do it", RunStatus::Done).await;
    }
}

#[tokio::test]
async fn a_rate_limit_defers_the_step_and_other_agents_continue() {
    let turn = r#"
        send_text 'API Error'
        case $line in *limited*) response='"error":{"code":429,"message":"Slow down"}' ;; esac"#;
    let mut fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let _agent = install_fake_agent(&fixture.runner, turn).await;
    fixture.write_file(
        "other.yaml",
        "{id: other, nodes: [{id: work, agent: spare, outputs: [out]}]}",
    );
    fixture
        .runner
        .run_commands("copse workflow apply ../other.yaml")
        .await;
    fixture.spawn_host("--agent claude --agent spare=claude-agent-acp --permissions full");

    let run_id = fixture.api.start_run("job", "limited").await;
    let attempt = wait_until("the step to be deferred", async || {
        let attempts = fixture.api.list_attempts(&run_id).await;
        attempts
            .into_iter()
            .find(|attempt| attempt.end() != AttemptEnd::Unspecified)
    });
    let reason = attempt.await.unwrap().reason;
    assert!(
        reason.contains("claude is rate-limited: Slow down"),
        "{reason}"
    );
    let other_run_id = fixture.api.start_run("other", "Do it").await;
    fixture
        .wait_for_status(&other_run_id, RunStatus::Done)
        .await;
    assert_eq!(
        fixture.api.get_run(&run_id).await.status(),
        RunStatus::Running
    );
}

#[tokio::test]
async fn a_host_that_cannot_work_as_requested_exits_at_start() {
    let fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let _agent = install_fake_agent(&fixture.runner, "").await;
    for (command, expected) in [
        ("copse host --agent codex=./missing", "npm install --global"),
        (
            "copse host --agent claude-agent-acp",
            "cannot enforce --permissions workspace",
        ),
        (
            "copse host --agent false --permissions full",
            "the agent exited",
        ),
        (
            "copse host --agent claude --agent claude",
            "two agents are named claude",
        ),
        (
            "copse host --exec cat --permissions read-only",
            "cannot be used with",
        ),
        (
            r#"FAKE_NEW_SESSION='"error":{"code":-32000,"message":"No"}' copse run job Go --agent claude"#,
            "it is not logged in",
        ),
    ] {
        let output = fixture.runner.run_failing_commands(command).await;
        assert!(output.contains(expected), "{command}: {output}");
    }
}

#[tokio::test]
async fn a_node_that_narrows_its_permissions_never_runs_unrestricted() {
    let fixture =
        AgentFixture::new("{id: job, nodes: [{id: work, permissions: read-only, outputs: [out]}]}")
            .await;
    let _agent = install_fake_agent(&fixture.runner, "touch ../ran").await;
    for executor in [
        "--exec 'touch ../ran'",
        "--agent claude-agent-acp --permissions full",
    ] {
        let output = fixture
            .runner
            .run_failing_commands(&format!("copse run job Go {executor}"))
            .await;
        assert!(output.contains("`permissions: read-only`"), "{output}");
    }
    assert!(!fixture.get_path("ran").exists());
    let command = "copse run job Go --exec 'echo $COPSE_NODE_PERMISSIONS' --exec-enforces-permissions 2>/dev/null";
    assert_eq!(fixture.runner.run_commands(command).await, "read-only\n");
}
