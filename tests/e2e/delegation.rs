//! Delegation through the CLI, with a shell script as every bot.

use std::fs;

use copse_tests::{get_workspace_root, wait_until};
use serde_json::{Value, json};

use crate::{agents::AgentFixture, workflow_files::set_up_workspace};

pub const TEAM: &str = "name: Chief
children: [{name: Lead, children: [{name: Coder}, {name: Tester}]}]";

/// Each turn costs 1,000 micros, and appends itself to `$TEST_DIR/turns`.
const PRELUDE: &str = r#"echo '{"usage": {"input_tokens": 10, "cost_micros": 1000}}' > "$COPSE_RESULT_FILE"
echo "$COPSE_BOT_NAME/$COPSE_TURN" >> "$TEST_DIR/turns"
"#;

async fn create_fixture(bot_script: &str) -> AgentFixture {
    let fixture = AgentFixture::new("{id: job, nodes: [{id: work}]}").await;
    fixture.write_file("team.yaml", TEAM);
    fixture.write_file("bot.sh", format!("{PRELUDE}{bot_script}"));
    fixture
}

/// Runs `copse ask` with `flags`, whatever its exit code, and returns its JSON result.
async fn ask_goal(fixture: &AgentFixture, flags: &str) -> Value {
    let command = format!(
        r#"copse ask Goal --exec 'sh "$TEST_DIR/bot.sh"' --json {flags} 2>"$TEST_DIR/errors" || true"#
    );
    let output = fixture.runner.run_commands(&command).await;
    serde_json::from_str(&output).unwrap_or_else(|_| panic!("{}", fixture.read_file("errors")))
}

#[tokio::test]
async fn the_page_examples_print_their_documented_output() {
    let (mut runner, _directory) = set_up_workspace().await;
    let page = fs::read_to_string(get_workspace_root().join("docs/delegation.md")).unwrap();
    assert!(
        runner
            .run_markdown(&page)
            .await
            .contains("Tester finished.")
    );
}

#[tokio::test]
async fn a_goal_passes_three_levels_and_a_server_crash_with_a_concurrency_of_1() {
    let mut fixture = create_fixture(
        r#"case $COPSE_BOT_NAME/$COPSE_TURN in
  Chief/1) copse delegate Coder Skip 2> "$TEST_DIR/refusal"; copse delegate Lead Build ;;
  Lead/1) copse delegate Coder Code && copse delegate Tester Test ;;
  */1) until [ -e "$TEST_DIR/restarted" ]; do sleep 0.05; done
       echo work > "$COPSE_BOT_NAME.txt"; echo "$COPSE_BOT_NAME finished" ;;
  Lead/2) grep -o '[A-Za-z]* finished' ;;
  Chief/2) echo $(grep -o '[A-Za-z]* finished') $(ls) ;;
esac"#,
    )
    .await;
    fixture.spawn_host(r#"--exec 'sh "$TEST_DIR/bot.sh"' --concurrency 1"#);
    let command = r#"copse team apply "$TEST_DIR/team.yaml" >/dev/null; copse delegate Chief Goal"#;
    let run_id = fixture.runner.run_commands(command).await;
    wait_until("a leaf starts", async || {
        (fixture.read_file("turns").lines().count() == 3).then_some(())
    })
    .await
    .unwrap();
    fixture.runner.deployment.kill().unwrap();
    fixture.runner.deployment.restart().await.unwrap();
    fixture.write_file("restarted", "");

    let command = format!(
        "copse runs follow {} >/dev/null 2>&1 || true",
        run_id.trim()
    );
    fixture.runner.run_commands(&command).await;
    let run = fixture.api.get_run(run_id.trim()).await;
    assert_eq!(
        run.outputs.get("result").map(String::as_str),
        Some("Coder finished Tester finished Coder.txt Tester.txt"),
        "{run:#?}"
    );
    assert_eq!(run.usage.unwrap().cost_micros, 6000);
    let turns = fixture.read_file("turns");
    let mut turns: Vec<_> = turns.lines().collect();
    turns.sort_unstable();
    assert_eq!(
        turns,
        [
            "Chief/1", "Chief/2", "Coder/1", "Lead/1", "Lead/2", "Tester/1"
        ]
    );
    assert!(
        fixture
            .read_file("refusal")
            .contains("Delegate to your child")
    );
    let usage = fixture.runner.run_commands("copse call GetUsage").await;
    let usage: Value = serde_json::from_str(&usage).unwrap();
    let subtree = &usage["bot"]["subtree"];
    assert_eq!([&subtree["turns"], &subtree["costMicros"]], ["6", "6000"]);
    let runs = fixture.runner.run_commands("copse runs list --json").await;
    let runs: Value = serde_json::from_str(&runs).unwrap();
    assert_eq!(runs["runs"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_retry_has_the_results_and_files_of_a_stopped_child() {
    let mut fixture = create_fixture(
        r#"[ -e "$TEST_DIR/retried" ] && exec cat
case $COPSE_BOT_NAME in
  Chief) copse delegate Lead Build ;;
  Lead) echo plan > plan.txt; copse delegate Coder Code && copse delegate Tester Test ;;
  Coder) echo code > code.txt; echo 'The code is written.' ;;
  Tester) sleep 600 ;;
esac"#,
    )
    .await;
    fixture.spawn_host(r#"--exec 'sh "$TEST_DIR/bot.sh"'"#);
    let command = r#"copse team apply "$TEST_DIR/team.yaml" >/dev/null; copse delegate Chief Goal"#;
    let run_id = fixture.runner.run_commands(command).await;
    let run_id = run_id.trim();
    let command = format!(
        r#"until copse runs show {run_id} > "$TEST_DIR/view" &&
  grep -q 'Coder  *done' "$TEST_DIR/view" && grep -q 'Lead  *waiting  ' "$TEST_DIR/view"; do sleep 0.05; done
copse runs stop {run_id} >/dev/null; touch "$TEST_DIR/retried"
until copse runs show {run_id} | grep -q 'state  *failed'; do sleep 0.05; done
copse runs retry {run_id} --follow 2>&1"#
    );
    let output = fixture.runner.run_commands(&command).await;
    assert!(output.contains("> > The code is written."), "{output}");
    for (prefix, file_name) in [
        ("> Its files were not merged. They are in ", "plan.txt"),
        ("> The files of its child \"Coder\" are in ", "code.txt"),
    ] {
        let (_, suffix) = output.rsplit_once(prefix).expect(&output);
        let directory = suffix.split('"').nth(1).unwrap();
        assert!(fs::exists(format!("{directory}/{file_name}")).unwrap());
    }
}

#[tokio::test]
async fn a_workflow_with_an_assignee_runs_without_a_server_and_logs_each_task() {
    let fixture = create_fixture(
        r#"case $COPSE_BOT_NAME/$COPSE_TURN in
  Lead/1) copse delegate Coder Code && copse delegate Tester Test ;;
  Tester/1) echo draft > draft.txt; exit 1 ;;
  Coder/1) echo done ;;
  *) grep -c 'Its files were not merged' | sed 's/^/Unmerged tasks: /' ;;
esac"#,
    )
    .await;
    fixture.write_file(
        "lead.yaml",
        "{id: lead, nodes: [{id: work, assignee: Lead}]}",
    );
    let command = r#"env -u COPSE_ADDRESS -u COPSE_TOKEN copse run "$TEST_DIR/lead.yaml" Goal --team "$TEST_DIR/team.yaml" --workspace directory --exec 'sh "$TEST_DIR/bot.sh"' 2>&1"#;
    let output = fixture.runner.run_commands(command).await;
    for expected in [
        "Coder finished its task.",
        "Tester failed: ",
        "work started its next turn.",
        "Unmerged tasks: 1",
    ] {
        assert!(output.contains(expected), "{output}");
    }
}

#[tokio::test]
async fn the_tasks_of_a_for_each_item_are_drawn() {
    let fixture = create_fixture(
        r#"case $COPSE_BOT_NAME/$COPSE_TURN in
  Lead/1) copse delegate Coder Code ;;
  Lead/2) echo '{"outputs": {"summary": "done"}}' > "$COPSE_RESULT_FILE" ;;
  Coder/1) echo done ;;
  *) echo '{"outputs": {"items": "[1]"}}' > "$COPSE_RESULT_FILE" ;;
esac"#,
    )
    .await;
    fixture.write_file(
        "each.yaml",
        "id: each
nodes:
  - {id: list, outputs: [items]}
  - {id: work, for_each: {input: items}, assignee: Lead, outputs: [summary]}
edges: [{source: list, target: work}]",
    );
    let command = r#"copse run "$TEST_DIR/each.yaml" Goal --team "$TEST_DIR/team.yaml" --workspace directory --exec 'sh "$TEST_DIR/bot.sh"' 2>&1"#;
    let output = fixture.runner.run_commands(command).await;
    assert!(output.contains("└─ ✓ Coder  done"), "{output}");
}

#[tokio::test]
async fn a_bot_that_always_delegates_is_stopped_by_the_turn_limit() {
    let fixture = create_fixture(
        r#"[ $COPSE_BOT_NAME = Lead ] && exec echo done
copse delegate Lead Again 2>&1; true"#,
    )
    .await;
    let result = ask_goal(&fixture, r#"--team "$TEST_DIR/team.yaml""#).await;
    let answer = result["outputs"]["result"].as_str().unwrap();
    assert!(answer.contains("the last of your 8 turns"), "{result}");
    assert_eq!(fixture.read_file("turns").lines().count(), 15);
}

#[tokio::test]
async fn a_new_root_creates_a_bounded_number_of_bots() {
    let fixture = create_fixture(
        r#"for index in $(seq 60); do
  copse call CreateChild "{\"name\": \"Bot$index\", \"role\": \"topic$index area$index\"}" 2>&1 >/dev/null || break
done; true"#,
    )
    .await;
    let command = "copse settings max_children=60";
    fixture.runner.run_commands(command).await;
    let result = ask_goal(&fixture, "").await;
    let answer = result["outputs"]["result"].as_str().unwrap();
    assert!(answer.contains("would exceed the limit of 50"), "{result}");
}

#[tokio::test]
async fn a_spent_budget_ends_every_process_of_the_goal() {
    let fixture = create_fixture(
        r#"case $COPSE_BOT_NAME in
  Chief) copse delegate Lead Build ;;
  Lead) copse delegate Coder Code && copse delegate Tester Test ;;
  Coder) setsid sleep 600 & echo $! > "$TEST_DIR/pid"; wait ;;
  Tester) until [ -s "$TEST_DIR/pid" ]; do sleep 0.05; done
          echo '{"usage": {"input_tokens": 10, "cost_micros": 9000000}}' > "$COPSE_RESULT_FILE"; echo spent ;;
esac"#,
    )
    .await;
    let result = ask_goal(&fixture, r#"--team "$TEST_DIR/team.yaml" --max-cost 5"#).await;
    assert_eq!(
        result["run"]["failure"]["code"],
        json!("FAILURE_CODE_BUDGET_EXHAUSTED"),
        "{result}"
    );
    let pid = fixture.read_file("pid");
    assert!(!fs::exists(format!("/proc/{}", pid.trim())).unwrap());
}
