//! Outputs with a `schema` or `choices`, and `submit_outputs`, through the real executables.

use std::fs;

use copse_tests::get_workspace_root;

use crate::workflow_files::set_up_workspace;

#[tokio::test]
async fn the_page_examples_print_their_documented_output() {
    let (mut runner, _directory) = set_up_workspace().await;
    let page = fs::read_to_string(get_workspace_root().join("docs/outputs.md")).unwrap();
    let checked_output = runner.run_markdown(&page).await;
    assert!(
        checked_output.contains("exactly one of"),
        "{checked_output}"
    );
}

#[tokio::test]
#[ignore = "needs curl"]
async fn a_step_submits_json_values_over_both_mcp_transports_without_a_server() {
    let (runner, _directory) = set_up_workspace().await;
    let commands = r#"
        unset COPSE_ADDRESS
        echo '{id: job, nodes: [{id: work, outputs: [{name: a, schema: {type: array}}, b]}]}' >job.yaml
        cat >step.sh <<'END'
format_call() {
  printf '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"submit_outputs","arguments":{"outputs":%s}}}\n' "$1"
}
format_call '{"a": [1, {"n": 2}]}' | curl -s "$COPSE_ADDRESS/mcp" -H "authorization: Bearer $COPSE_TOKEN" \
  -H 'content-type: application/json' -H 'accept: application/json, text/event-stream' -d @- >http.json
{
  echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}'
  echo '{"jsonrpc":"2.0","method":"notifications/initialized"}'
  format_call '{"b": true}'
} | copse mcp >stdio.json
END
        copse run job.yaml task --exec 'sh step.sh' 2>progress
        cat http.json"#;
    let output = runner.run_commands(commands).await;
    for expected in [r#"[1,{"n":2}]"#, "true", r#""missing":["b"]"#] {
        assert!(output.contains(expected), "{expected}: {output}");
    }
}
