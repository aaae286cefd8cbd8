//! Transcripts and budgets in `copse run` and `copse runs`.

use super::{CliFixture, assert_contains_all};

const APPLY_WORKFLOW_COMMAND: &str = "copse workflow apply - >/dev/null <<'END'
id: audit
nodes:
  - {id: list, prompt: List the files., outputs: [files]}
  - {id: review, for_each: {input: files, max_parallel: 1}, outputs: [note]}
edges: [{source: list, target: review}]
END";

/// A command that costs $1, and writes a coloured line to standard error.
const EXEC_FLAG: &str = r#"--exec 'printf "\033[31mat $COPSE_NODE_ID\033[0m\n" >&2
    echo "{\"usage\": {\"input_tokens\": 10, \"cached_input_tokens\": 4, \"cost_micros\": 1000000}}" >"$COPSE_RESULT_FILE"
    echo "[\"a\", \"b\", \"c\"]"'"#;

#[tokio::test]
async fn a_fan_out_shows_its_transcripts_and_stops_at_its_budget() {
    let cli = CliFixture::new().await;
    cli.run_successfully(APPLY_WORKFLOW_COMMAND).await;
    let output = cli
        .run_commands(&format!("copse run audit Audit --max-cost 3 {EXEC_FLAG}"))
        .await;
    assert_eq!(output.exit_code, 8, "{output:#?}");
    assert_contains_all(
        &output.stderr,
        &[
            "list | at list\n",
            "review[0] | at review\n",
            "review[1] | at review\n",
            "the budget of $3.00 is spent",
        ],
    );
    assert!(!output.stderr.contains("review[2] |"), "{output:#?}");
    assert!(!output.stderr.contains("Partial result"), "{output:#?}");
    for (flags, expected_count) in [("--dry-run", 0), ("", 0), ("--dry-run --max-cost 5", 1)] {
        let response = cli
            .run_json(&format!("copse runs retry --failed {flags}"))
            .await;
        assert_eq!(
            response["runs"].as_array().map_or(0, Vec::len),
            expected_count,
            "{flags}"
        );
    }

    let run_id = cli.run_json("copse runs list audit").await["runs"][0]["id"].clone();
    let step_text = cli
        .run_successfully(&format!("copse runs show {run_id} --step list"))
        .await;
    assert_contains_all(
        &step_text,
        &[
            "10 tokens in (4 cached)",
            "Bot's prompt\n  List the files.",
            "Z  at list\n",
        ],
    );
    let retry_output = cli
        .run_commands(&format!("copse runs retry {run_id}"))
        .await;
    assert_contains_all(&retry_output.stderr, &["$3.00 used", "--max-cost"]);
    let retry_response = cli
        .run_json(&format!("copse runs retry {run_id} --max-cost 5"))
        .await;
    assert_eq!(
        retry_response["run"]["retriedUsage"]["costMicros"],
        "3000000"
    );
}
