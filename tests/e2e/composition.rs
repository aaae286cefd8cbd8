//! Params, `workflow` nodes and `for_each`, through the CLI.

use std::fs;

use copse_proto::v1::RunStatus;
use copse_tests::{get_workspace_root, wait_until};
use serde_json::{Value, json};

use crate::{agents::AgentFixture, workflow_files::set_up_workspace};

const CALLER: &str = "id: caller
params: [{name: list, required: true}]
nodes: [{id: each, for_each: {input: list, max_parallel: 1}, workflow: gate, outputs: [stdout]}]
";
const CALLEE: &str = r#"id: gate
params: [{name: item}]
nodes:
  - {id: ask, approval: {}, inputs: [item]}
  - {id: say, command: 'printf "%s!" "$COPSE_INPUT_ITEM"', inputs: [item], outputs: [stdout]}
edges: [{source: ask, target: say}]
"#;

#[tokio::test]
async fn the_page_examples_print_their_documented_output() {
    let (mut runner, _directory) = set_up_workspace().await;
    let page = fs::read_to_string(get_workspace_root().join("docs/composition.md")).unwrap();
    assert!(runner.run_markdown(&page).await.contains("b.py strict"));
}

#[tokio::test]
async fn copse_run_answers_and_executes_the_steps_of_descendants() {
    let (runner, directory) = set_up_workspace().await;
    fs::write(directory.path().join("caller.yaml"), CALLER).unwrap();
    fs::write(directory.path().join("other-name.yaml"), CALLEE).unwrap();
    let run_json = async |commands: &str| -> Value {
        let output = runner
            .run_commands(&format!("{{ {commands}; }} 2>/dev/null"))
            .await;
        serde_json::from_str(&output).unwrap()
    };
    runner
        .run_commands("copse workflow apply caller.yaml other-name.yaml")
        .await;

    let result =
        run_json("yes | copse run caller.yaml Go --param 'list=[a, b]' --exec cat --json").await;
    assert_eq!(result["outputs"], json!({"stdout": r#"["a!","b!"]"#}));
    let top_level_runs = run_json("copse runs list --json").await;
    assert_eq!(top_level_runs["runs"].as_array().unwrap().len(), 1);
    let children = run_json("copse runs list --parent Go --json").await;
    let children = children["runs"].as_array().unwrap().iter();
    assert_eq!(
        children.map(|run| &run["itemIndex"]).collect::<Vec<_>>(),
        [1, 0]
    );
}

#[tokio::test]
async fn the_audit_example_runs_to_its_summary() {
    let mut fixture = AgentFixture::new("{id: job, nodes: [{id: work}]}").await;
    fixture
        .runner
        .export_variable("EXAMPLES", get_workspace_root().join("examples"));
    fixture.write_file(
        "bot.sh",
        r#"echo '{"usage": {"input_tokens": 10, "cost_micros": 1000}}' > "$COPSE_RESULT_FILE"
case $COPSE_NODE_ID in
  review) echo "[\"flaw in $(grep -o '[a-z]*\.py' | head -n 1)\"]" ;;
  fix) echo fixed $(grep -o '[a-z]*\.py') ;;
  check) echo approve ;;
  report) echo $(grep -o 'fixed .*\|green') ;;
esac"#,
    );
    let commands = r#"touch a.py b.py c.txt && git add . && git -c user.name=Test -c user.email=test@localhost commit -qm Files
        copse workflow apply "$EXAMPLES/audit.yaml" "$EXAMPLES/fix-and-review.yaml" >/dev/null
        copse workflow draw audit"#;
    let drawing = fixture.runner.run_commands(commands).await;
    for expected in [
        "list, runs `git ls-files '*.py'`",
        "review, for each item of stdout",
        "fix, runs the workflow fix-and-review",
        "ci, waits for the signal ci",
    ] {
        assert!(drawing.contains(expected), "{drawing}");
    }
    fixture.spawn_host(r#"--exec 'sh "$TEST_DIR/bot.sh"' --exec-enforces-permissions --allow-commands --label gpu"#);
    let commands = r#"run=$(copse runs start audit Audit --param repo=app --json | grep -o '"id": *"[^"]*"' | head -n 1 | cut -d'"' -f4)
        copse runs signal "$run" ci status=green >/dev/null && echo "$run""#;
    let run_id = fixture.runner.run_commands(commands).await;
    let run = fixture
        .wait_for_status(run_id.trim(), RunStatus::Done)
        .await;
    assert_eq!(run.outputs["summary"], "fixed a.py b.py green");
    assert_eq!(run.usage.unwrap().cost_micros, 5000);
}

#[tokio::test]
async fn a_parent_shows_the_host_that_its_items_wait_for() {
    let (runner, directory) = set_up_workspace().await;
    let workflow = "{id: fan, params: [{name: list}], nodes: [{id: each, for_each: {input: list}, runs_on: [gpu]}]}";
    fs::write(directory.path().join("fan.yaml"), workflow).unwrap();
    let commands = "copse workflow apply fan.yaml && copse runs start fan Go --param 'list=[a, b]'";
    runner.run_commands(commands).await;
    let get_details = async || {
        let details = runner.run_commands("copse runs show Go").await;
        details.contains("Waiting at each[").then_some(details)
    };
    let details = wait_until("an item to wait", get_details).await.unwrap();
    assert_eq!(details.matches("--label gpu").count(), 1, "{details}");
}

#[tokio::test]
async fn copse_run_rejects_a_callee_s_permissions_before_any_step() {
    let (runner, directory) = set_up_workspace().await;
    for (name, nodes) in [
        (
            "outer",
            "[{id: work}, {id: call, workflow: inner}], edges: [{source: work, target: call}]",
        ),
        ("inner", "[{id: check, permissions: read-only}]"),
    ] {
        let text = format!("{{id: {name}, nodes: {nodes}}}");
        fs::write(directory.path().join(format!("{name}.yaml")), text).unwrap();
    }
    let command = "copse run outer.yaml Go --exec 'touch ran; echo Done.'";
    let output = runner.run_failing_commands(command).await;
    let expected = "the node check has `permissions: read-only`";
    assert!(output.contains(expected), "{output}");
    assert!(!directory.path().join("ran").exists());
}

#[tokio::test]
async fn validate_checks_the_calls_among_its_files() {
    let (runner, directory) = set_up_workspace().await;
    let caller = CALLER.replace("[stdout]", "[stdot]");
    fs::write(directory.path().join("caller.yaml"), caller).unwrap();
    fs::write(directory.path().join("gate.yaml"), CALLEE).unwrap();
    let command = "copse workflow validate caller.yaml gate.yaml";
    let output = runner.run_failing_commands(command).await;
    for expected in ["caller.yaml:3:", "\"stdot\"", "gate.yaml: valid"] {
        assert!(output.contains(expected), "{output}");
    }
}
