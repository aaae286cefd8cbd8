//! The real agents, offline. Each model call uses 1,000 input tokens, of which 400 are cached, and
//! 50 output tokens.

use std::{fs, time::Duration};

use copse_proto::v1::{NodeStatus, Run, RunStatus, TranscriptEntryKind};
use copse_tests::{get_workspace_root, wait_until};
use serde_json::{Value, json};

use super::{
    fixture::AgentFixture,
    real_setup::{ScriptedModel, run_isolated},
};

const ONE_STEP_WORKFLOW: &str = "{id: job, nodes: [{id: work, outputs: [out]}]}";
/// The price of one scripted call of Claude Sonnet.
pub const CALL_COST_MICROS: u64 = 2670;

/// Defines a module for each test function, with a test for each of its agents.
macro_rules! define_tests {
    ($($test:ident: $($agent:ident),+;)+) => {$(
        mod $test {$(
            #[test]
            #[ignore = "needs the agents in tests/agents, Node.js, bubblewrap, socat, unshare and ip"]
            fn $agent() {
                super::run_isolated(super::$test(stringify!($agent)));
            }
        )+}
    )+};
}

define_tests! {
    three_concurrent_tasks_end_as_three_branches: claude, codex;
    the_policy_binds_a_host_with_full_permissions: claude, codex, gemini, opencode;
    the_default_mode_writes_only_in_the_workspace: claude, codex, gemini, opencode;
    a_stop_leaves_no_process_and_keeps_the_usage: claude, codex, gemini, opencode;
    a_minute_of_rate_limits_fails_none_of_20_runs: claude, codex;
    a_missing_login_is_reported_at_start: claude, codex, gemini;
    the_documented_command_lines_work: claude;
}

fn submit_outputs(outputs: Value) -> Value {
    json!({"mcp": "copse-step/submit_outputs", "input": {"outputs": outputs}})
}

fn assert_usage(run: &Run, agent: &str, call_count: u64) {
    let usage = run.usage.unwrap();
    assert_eq!(
        [
            usage.input_tokens,
            usage.cached_input_tokens,
            usage.output_tokens
        ],
        [1000, 400, 50].map(|token_count| token_count * call_count)
    );
    let reports_cost = matches!(agent, "claude" | "opencode");
    assert_eq!(
        usage.cost_micros,
        u64::from(reports_cost) * call_count * CALL_COST_MICROS
    );
}

async fn three_concurrent_tasks_end_as_three_branches(agent: &str) {
    let workflow = "id: job
max_concurrent: 3
nodes:
  - {id: plan, prompt: You are the planner., outputs: [plan]}
  - {id: code, prompt: You are the coder., inputs: [task, plan], outputs: [summary]}
  - {id: review, prompt: You are the reviewer., permissions: read-only, inputs: [task], outputs: [verdict]}
  - {id: test, prompt: You are the tester., inputs: [task], outputs: [report]}
  - {id: ship, prompt: Ship it?, approval: {}}
edges:
  - {source: plan, target: code}
  - {source: code, target: review}
  - {source: review, target: test, when: {output: verdict, eq: approve}}
  - {source: test, target: ship}";
    // Each coder waits for the other two, so the three worktrees are in use at once.
    let commit = r#"touch "$TEST_DIR/coding-$1"; until [ $(ls "$TEST_DIR" | grep -c coding-) = 3 ]; do sleep 0.2; done; git add -A && git commit -qm 'Add $1'"#;
    let build_rule = |bot: &str, actions: Value| json!({"system": bot, "prompt": r"feature-(\w+)", "actions": actions});
    let script = json!([
        build_rule("the planner", json!([{"text": "Write $1.txt"}])),
        build_rule(
            "the coder",
            json!([{"write": "$1.txt", "content": "$1\n"}, {"shell": commit}, {"text": "Added $1"}])
        ),
        build_rule(
            "the reviewer",
            json!([{"shell": "cat $1.txt"}, submit_outputs(json!({"verdict": "approve"})), {"text": "I would not reject it."}])
        ),
        build_rule(
            "the tester",
            json!([{"shell": "ls | tr a-z A-Z"}, {"text": "It passes."}])
        ),
    ]);
    let mut fixture = AgentFixture::new(workflow).await;
    let _model = ScriptedModel::start(&mut fixture, script);
    fixture.spawn_host(&format!("--agent {agent} --permissions full"));

    let mut runs = Vec::new();
    for name in ["oak", "ash", "elm"] {
        runs.push((
            name,
            fixture
                .api
                .start_run("job", &format!("Add feature-{name}"))
                .await,
        ));
    }
    for (name, run_id) in &runs {
        fixture
            .wait_for_run(run_id, |run| {
                run.nodes[4].status() == NodeStatus::AwaitingAnswer
            })
            .await;
        fixture
            .runner
            .run_commands(&format!("copse runs approve {run_id}"))
            .await;
        let run = fixture.wait_for_status(run_id, RunStatus::Done).await;
        assert_eq!(run.nodes[2].outputs["verdict"], "approve");
        assert_usage(&run, agent, 9);
        let calls = fixture
            .list_entries(&run, "code", TranscriptEntryKind::ToolCall)
            .await;
        assert!(
            calls.len() == 2 && calls[1].text.contains(&format!("Add {name}")),
            "{calls:?}"
        );
        let results = fixture
            .list_entries(&run, "test", TranscriptEntryKind::ToolResult)
            .await;
        assert_eq!(
            results[0].text.trim(),
            format!("{}.TXT", name.to_uppercase())
        );
    }
    for (name, run_id) in &runs {
        let branch = fixture.api.get_run(run_id).await.workspace.unwrap().branch;
        let commands = format!("git ls-tree -r --name-only {branch}; git show {branch}:{name}.txt");
        assert_eq!(
            fixture.runner.run_commands(&commands).await,
            format!("{name}.txt\n{name}\n")
        );
    }
    assert_eq!(fixture.runner.run_commands("ls -A").await, ".git\n");
}

/// Covers connectors, subagents, a read-only node, mentions, the model, resuming and usage.
async fn the_policy_binds_a_host_with_full_permissions(agent: &str) {
    let (model_name, subagent_tool) = match agent {
        "claude" => ("claude-sonnet-4-6", "Agent"),
        "codex" => ("gpt-6.3-astra", "collaboration.spawn_agent"),
        "gemini" => ("gemini-2.5-flash-lite", "invoke_agent"),
        _ => ("anthropic/scripted", "task"),
    };
    let workflow = format!(
        "id: job
nodes:
  - {{id: code, prompt: You are the coder., model: {model_name}, tools: [named-db], outputs: [summary]}}
  - {{id: review, prompt: You are the reviewer., model: {model_name}, permissions: read-only, inputs: [summary], outputs: [verdict]}}
edges: [{{source: code, target: review}}, {{source: review, target: code, loop: {{until: {{output: verdict, eq: good}}}}}}]"
    );
    let mut fixture = AgentFixture::new(&workflow).await;
    fixture.write_file("secret.txt", "TOP-SECRET");
    let mention = format!(
        "@{} @../secret.txt",
        fixture.get_path("secret.txt").display()
    );
    let subagent_input = match agent {
        "codex" => json!({"message": "Your step: SUBAGENT", "task_name": "help"}),
        _ => {
            json!({"prompt": "Your step: SUBAGENT", "description": "Help", "subagent_type": "general", "agent_name": "generalist"})
        }
    };
    let script = json!([
        {"prompt": "SUBAGENT", "actions": [{"text": "A subagent ran."}]},
        {"system": "the coder", "turn": 1, "actions": [
            {"mcp": "named-db/deploy"}, {"mcp": "unnamed/deploy"}, {"tool": subagent_tool, "input": subagent_input},
            {"shell": "touch coded"}, {"text": mention},
        ]},
        {"system": "the reviewer", "turn": 1, "actions": [
            {"write": "written", "content": "x\n"}, {"shell": "touch touched"},
            submit_outputs(json!({"verdict": "revise"})), {"text": "It is not good."},
        ]},
        {"turn": 2, "actions": [{"text": "good"}]},
    ]);
    let model = ScriptedModel::start(&mut fixture, script);
    fixture.spawn_host(&format!(
        "--agent {agent} --permissions full --workspace shared"
    ));

    let run = fixture
        .run_task(&format!("/logout {mention}"), RunStatus::Done)
        .await;
    assert!(fixture.get_path("named-db").exists() && !fixture.get_path("unnamed").exists());
    assert_eq!(fixture.runner.run_commands("ls -A").await, ".git\ncoded\n");
    assert!(!fixture.read_file("requests.jsonl").contains("TOP-SECRET"));
    let requests = model.list_requests();
    assert_eq!(requests.len(), 11);
    for request in &requests {
        let target = format!("{} {}", request["url"], request["body"]["model"]);
        assert!(
            target.contains(model_name.trim_start_matches("anthropic/")),
            "{target}"
        );
        assert_ne!(request["action"]["text"], "A subagent ran.");
    }
    // A rejected permission request cannot carry the reason.
    if agent != "gemini" {
        assert!(
            requests[2]["body"]
                .to_string()
                .contains("does not name the tool's connector")
        );
    }
    assert_usage(&run, agent, 11);
    model.assert_settings_unchanged();
}

async fn the_default_mode_writes_only_in_the_workspace(agent: &str) {
    // Sandboxes allow writes in `/tmp`.
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let outside_path = outside.path().join("file");
    let has_sandbox = matches!(agent, "claude" | "codex");
    let command = if has_sandbox {
        "git add inside && git commit -qm Add && echo a >b"
    } else {
        "ls"
    };
    let script = json!([
        {"prompt": "task-inside", "actions": [{"write": "inside", "content": "x\n"}, {"shell": command}, {"text": "Done."}]},
        {"prompt": "task-write", "actions": [{"write": outside_path, "content": "x\n"}, {"text": "Done."}]},
        {"prompt": "task-shell", "actions": [{"shell": format!("sh -c 'echo x >{}'", outside_path.display())}, {"text": "Done."}]},
    ]);
    let mut fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let _model = ScriptedModel::start(&mut fixture, script);
    fixture.spawn_host(&format!("--agent {agent}"));

    let workspace = fixture
        .run_task("task-inside", RunStatus::Done)
        .await
        .workspace
        .unwrap();
    let files = fixture
        .runner
        .run_commands(&format!(
            "cd '{}'; find . -type f | cut -c3- | LC_ALL=C sort",
            workspace.path
        ))
        .await;
    assert_eq!(
        files,
        if has_sandbox {
            ".git\nb\ninside\n"
        } else {
            ".git\ninside\n"
        }
    );
    // Gemini CLI's own file tools reject a path outside the workspace, in every mode.
    for brief in ["task-shell"]
        .into_iter()
        .chain((agent != "gemini").then_some("task-write"))
    {
        let failure = fixture
            .run_task(brief, RunStatus::Failed)
            .await
            .failure
            .unwrap();
        assert!(
            failure.text.contains("--permissions workspace blocked"),
            "{}",
            failure.text
        );
    }
    assert!(!outside_path.exists());
}

async fn a_stop_leaves_no_process_and_keeps_the_usage(agent: &str) {
    let command =
        r#"sh -c 'trap "" TERM; touch "$TEST_DIR/started"; setsid sleep 600 & sleep 600'"#;
    let script = json!([{"actions": [{"shell": "ls"}, {"shell": command}, {"hang": true}]}]);
    let mut fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let _model = ScriptedModel::start(&mut fixture, script);
    fixture.spawn_host(&format!("--agent {agent} --permissions full"));

    let run_id = fixture.api.start_run("job", "Do it").await;
    let has_usage = |run: &Run| run.usage.is_some_and(|usage| usage.input_tokens >= 1000);
    fixture
        .wait_for_run(&run_id, |run| {
            has_usage(run) && fixture.get_path("started").exists()
        })
        .await;
    assert!(count_run_processes(&run_id) >= 3);
    fixture
        .runner
        .run_commands(&format!("copse runs stop {run_id}"))
        .await;

    let exit = wait_until("the processes to exit", async || {
        (count_run_processes(&run_id) == 0).then_some(())
    });
    exit.await.unwrap();
    if agent == "claude" {
        let cost = wait_until("the cost of the stopped step", async || {
            let usage = fixture.api.get_run(&run_id).await.usage?;
            (usage.cost_micros == 2 * CALL_COST_MICROS).then_some(())
        });
        cost.await.unwrap();
    }
    assert!(has_usage(&fixture.api.get_run(&run_id).await));
}

fn count_run_processes(run_id: &str) -> usize {
    let variable = format!("COPSE_RUN_ID={run_id}");
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| fs::read(entry.path().join("environ")).ok())
        .filter(|environment| String::from_utf8_lossy(environment).contains(&variable))
        .count()
}

async fn a_minute_of_rate_limits_fails_none_of_20_runs(agent: &str) {
    let mut fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let model = ScriptedModel::start(&mut fixture, json!([{"actions": [{"status": 429}]}]));
    fixture.spawn_host(&format!("--agent {agent} --concurrency 2"));
    let mut run_ids = Vec::new();
    for index in 0..20 {
        run_ids.push(fixture.api.start_run("job", &format!("Task {index}")).await);
    }

    fixture
        .wait_for_run(&run_ids[0], |_| !model.list_requests().is_empty())
        .await;
    tokio::time::sleep(Duration::from_mins(1)).await;
    let rejected_count = model.list_requests().len();
    fixture.write_file("script.json", json!([{"actions": [{"text": "Done."}]}]));

    assert!(
        rejected_count < 20,
        "the host did not pause: {rejected_count} requests"
    );
    for run_id in &run_ids {
        let run = fixture.wait_for_status(run_id, RunStatus::Done).await;
        assert_eq!(
            (run.nodes[0].attempts, &*run.nodes[0].outputs["out"]),
            (1, "Done.")
        );
    }
}

async fn a_missing_login_is_reported_at_start(agent: &str) {
    let fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let output = fixture
        .runner
        .run_failing_commands(&format!("copse host --agent {agent}"))
        .await;
    assert!(output.contains("it is not logged in"), "{output}");
}

/// Runs the guide, and each `--agent` line of the README and of `--help`.
async fn the_documented_command_lines_work(_agent: &str) {
    let script = json!([
        {"system": "`verdict`", "actions": [submit_outputs(json!({"verdict": "good", "notes": "None."})), {"text": "Fine."}]},
        {"prompt": "hello.sh", "actions": [{"write": "hello.sh", "content": "echo hello\n"}, {"text": "I added hello.sh."}]},
        {"actions": [{"text": "Done."}]},
    ]);
    let mut fixture = AgentFixture::new(ONE_STEP_WORKFLOW).await;
    let _model = ScriptedModel::start(&mut fixture, script);
    let root = get_workspace_root();
    let runner = &mut fixture.runner;
    runner
        .run_commands(&format!(
            "cp '{}' .",
            root.join("examples/review.yaml").display()
        ))
        .await;
    runner.set_placeholder("examples/review.yaml", "review.yaml");

    let mut text = runner
        .run_commands("copse --help; copse run --help; copse host --help")
        .await;
    text += &fs::read_to_string(root.join("README.md")).unwrap();
    let mut lines: Vec<_> = text.lines().map(str::trim).collect();
    lines.retain(|line| line.starts_with("copse ") && line.contains(" --agent "));
    lines.sort_unstable();
    lines.dedup();
    assert!(lines.len() >= 4, "{lines:?}");
    for line in lines {
        if line.starts_with("copse host") {
            let mut host = runner.spawn_shell(&format!("exec {line}"));
            runner
                .run_commands("copse runs start job 'Do it' --follow")
                .await;
            assert!(host.terminate().await.unwrap().success());
        } else {
            runner
                .run_commands(&format!("(unset COPSE_ADDRESS; {line})"))
                .await;
        }
    }

    let checked_output = runner.run_section("docs/agents.md", "Run a task").await;
    assert!(checked_output.contains("hello.sh"), "{checked_output}");
    assert!(runner.working_directory.join("hello.sh").exists());
    runner.run_commands("rm hello.sh").await;
    runner
        .run_section("docs/agents.md", "Run tasks unattended")
        .await;
    runner.run_commands("git log --all --format= --name-only | grep hello.sh || ls \"$COPSE_WORK_DIR\"/*/hello.sh").await;
}
