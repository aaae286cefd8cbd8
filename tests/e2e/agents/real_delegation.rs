//! Claude Code takes a goal through three levels of the tree.

use copse_proto::v1::{RunStatus, TranscriptEntryKind};
use copse_tests::{Collector, Deployment, OtlpProtocol, Storage, Topology};
use serde_json::{Value, json};

use super::{
    fixture::AgentFixture,
    real_agents::CALL_COST_MICROS,
    real_setup::{ScriptedModel, run_isolated},
};
use crate::{delegation::TEAM, doc_runner::DocRunner};

fn build_delegation(bot: &str, brief: &str) -> Value {
    json!({"mcp": "copse-step/delegate_task", "input": {"bot": bot, "brief": brief}})
}

fn build_rule(bot: &str, prompt: &str, actions: Value) -> Value {
    json!({"system": format!("Name: \"{bot}\""), "prompt": prompt, "actions": actions})
}

/// Each leaf waits for the server's restart, so both are in progress at once.
fn build_leaf_rule(bot: &str) -> Value {
    let command = format!(
        r#"touch "$TEST_DIR/{bot}"; until [ -e "$TEST_DIR/restarted" ]; do sleep 0.2; done; echo work > {bot}.txt"#
    );
    build_rule(
        bot,
        "",
        json!([{"shell": command}, {"text": format!("{bot} finished")}]),
    )
}

#[test]
#[ignore = "needs the agents in tests/agents, Node.js, unshare and ip"]
fn a_goal_passes_three_levels_and_a_server_crash() {
    run_isolated(async {
        let script = json!([
            build_rule(
                "Chief",
                "This is turn 1 ",
                json!([build_delegation("Coder", "Skip a level"), build_delegation("Lead", "Build"), {"text": "Waiting"}])
            ),
            build_rule(
                "Lead",
                "This is turn 1 ",
                json!([build_delegation("Coder", "Code"), build_delegation("Tester", "Test"), {"text": "Waiting"}])
            ),
            build_leaf_rule("Coder"),
            build_leaf_rule("Tester"),
            build_rule(
                "Lead",
                r"> (Coder finished).*> (Tester finished)",
                json!([{"text": "$1, $2"}])
            ),
            build_rule(
                "Chief",
                r"> (Coder finished, Tester finished)",
                json!([{"text": "Answer: $1"}])
            ),
        ]);
        let collector = Collector::start(OtlpProtocol::Grpc).await.unwrap();
        let deployment = Deployment::start_with(
            Topology::OneProcess,
            Storage::create_sqlite().unwrap(),
            |_, spec| collector.configure_export(spec),
        );
        let runner = DocRunner::from_deployment(deployment.await.unwrap());
        let mut fixture = AgentFixture::with_runner(runner, "{id: job, nodes: [{id: work}]}").await;
        let model = ScriptedModel::start(&mut fixture, script);
        fixture.write_file("team.yaml", TEAM);
        fixture.spawn_host("--agent claude --permissions full");
        let command =
            "copse team apply ../team.yaml >/dev/null; copse delegate Chief Goal --max-cost 5";
        let run_id = fixture.runner.run_commands(command).await;
        let run_id = run_id.trim();

        // A span that is not exported before the crash is lost, so this waits for the first turns'.
        let count_turn_spans = || {
            let spans = collector.get_spans();
            spans
                .iter()
                .filter(|span| {
                    !span.get_attribute("copse.attempt.number").is_empty()
                        && span.get_attribute("openinference.span.kind") == "AGENT"
                })
                .count()
        };
        let are_leaves_running = |_: &_| {
            ["Coder", "Tester"]
                .iter()
                .all(|bot| fixture.get_path(bot).exists())
                && count_turn_spans() == 2
        };
        fixture.wait_for_run(run_id, are_leaves_running).await;
        fixture.runner.deployment.kill().unwrap();
        fixture.runner.deployment.restart().await.unwrap();
        fixture.write_file("restarted", "");

        let run = fixture.wait_for_status(run_id, RunStatus::Done).await;
        assert_eq!(
            run.outputs["result"],
            "Answer: Coder finished, Tester finished"
        );
        // Three calls in each first turn of a coordinator, one in each second, and two in each leaf.
        assert_eq!(model.list_requests().len(), 12);
        assert_eq!(run.usage.unwrap().cost_micros, 12 * CALL_COST_MICROS);
        let usage = fixture.runner.run_commands("copse call GetUsage").await;
        let usage: Value = serde_json::from_str(&usage).unwrap();
        assert_eq!(
            usage["bot"]["subtree"]["costMicros"],
            (12 * CALL_COST_MICROS).to_string()
        );
        assert!(
            fixture
                .read_file("requests.jsonl")
                .contains("is not your direct child")
        );
        let messages = fixture
            .list_entries(&run, "task", TranscriptEntryKind::Message)
            .await;
        assert_eq!(messages.last().unwrap().text, run.outputs["result"]);
        let workspace = std::path::PathBuf::from(run.workspace.unwrap().path);
        assert!(workspace.join("Coder.txt").exists() && workspace.join("Tester.txt").exists());

        fixture.runner.deployment.terminate().await.unwrap();
        let spans = collector.get_spans();
        let leaf_turn = spans.iter().find(|span| {
            span.span.name == "Coder, turn 1"
                && span.get_attribute("openinference.span.kind") == "AGENT"
        });
        let lineage = std::iter::successors(leaf_turn, |span| {
            spans
                .iter()
                .find(|parent| parent.span.span_id == span.span.parent_span_id)
        });
        assert_eq!(
            lineage
                .map(|span| span.span.name.as_str())
                .collect::<Vec<_>>(),
            ["Coder, turn 1", "Coder", "task", "Lead", "task", "Chief"]
        );
    });
}
