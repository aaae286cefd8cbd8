//! MCP over HTTP and on standard input, on a server with a key.

use copse_tests::{Deployment, SIGNING_KEY, Storage, Token, Topology, ensure_installation};

use crate::doc_runner::DocRunner;

#[tokio::test]
#[ignore = "needs Python, uv and PyPI"]
async fn the_official_client_completes_every_scenario_as_the_connected_bot() {
    let requirements = "tests/e2e/mcp/requirements.txt";
    let script = format!(
        r#"uv venv --python python3 .venv; uv pip install --python .venv -r "$SOURCE/{requirements}""#
    );
    let installation = ensure_installation("mcp-client", &[requirements], &script).unwrap();
    let (mut deployments, mut connections) = (Vec::new(), Vec::new());
    // "legacy" uses the `initialize` handshake, which "auto" omits if the server does not require
    // it.
    for (transport, mode, topology) in [
        ("http", "auto", Topology::ThreeProcesses),
        ("http", "legacy", Topology::OneProcess),
        ("stdio", "auto", Topology::OneProcess),
        ("stdio", "legacy", Topology::ThreeProcesses),
    ] {
        let deployment = Deployment::start_with_key(topology, Storage::create_sqlite().unwrap());
        let deployment = deployment.await.unwrap();
        let address = deployment.get_gateway().address;
        connections.push(format!("{transport},{mode},{address}"));
        deployments.push(deployment);
    }
    let mut runner = DocRunner::from_deployment(deployments.remove(0));
    runner.export_variable("COPSE_KEY", SIGNING_KEY);
    runner.export_variable("PYTHON", installation.join(".venv/bin/python"));
    let command = format!(
        "\"$PYTHON\" tests/e2e/mcp/client.py {}",
        connections.join(" ")
    );
    let mut client = runner.spawn_shell(&command);
    for connection in connections {
        let marker = format!("passed {connection}");
        client.wait_for_output(&marker).await.unwrap();
    }
    assert!(client.wait_for_exit().await.unwrap().success(), "{client}");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_documented_curl_examples_work() {
    let mut runner = DocRunner::with_key().await;
    let checked_output = runner.run_section("docs/mcp.md", "Try it with curl").await;
    assert!(checked_output.contains("Release Lead") && checked_output.contains("isError"));

    // A client that disconnects during a wait must not be logged as a server error.
    runner.export_variable("COPSE_TOKEN", Token::new_owner().as_str());
    let disconnect_script = r#"run=$(copse runs start weekly Report)
        curl -s -m 2 "$COPSE_ADDRESS/mcp" -H "authorization: Bearer $COPSE_TOKEN" \
          -H 'content-type: application/json' -H 'accept: application/json, text/event-stream' \
          -d '{"jsonrpc": "2.0", "id": 3, "method": "tools/call",
               "params": {"name": "wait_run", "arguments": {"run": "'$run'"}}}' || echo "curl: $?"
        copse runs stop "$run""#;
    assert!(
        runner
            .run_commands(disconnect_script)
            .await
            .contains("curl: 28")
    );
    let log = runner.deployment.get_gateway().process.read_log();
    assert!(!log.contains("rmcp"), "{log}");
}

#[tokio::test]
async fn a_piped_session_gets_responses_and_a_misconfiguration_gets_a_hint() {
    let mut runner = DocRunner::with_key().await;
    let no_token_error = runner.run_failing_commands("copse mcp </dev/null").await;
    assert!(no_token_error.contains("COPSE_TOKEN"), "{no_token_error}");

    runner.export_variable("COPSE_TOKEN", Token::new_owner().as_str());
    let session = r#"printf '%s\r\n' \
        '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"sh","version":"1"}}}' \
        '{"jsonrpc":"2.0","method":"notifications/initialized"}' \
        '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"list_workflows"}}' |
        copse mcp 2>/dev/null"#;
    let output = runner.run_commands(session).await;
    let responses = output
        .lines()
        .map(|line| serde_json::from_str(line).unwrap());
    let responses: Vec<serde_json::Value> = responses.collect();
    let workflows = &responses[1]["result"]["structuredContent"]["workflows"];
    assert_eq!(workflows[0]["id"], "delivery", "{output}");

    let unknown_bot_output = runner.run_commands("copse mcp --as Nobdy </dev/null").await;
    assert!(
        unknown_bot_output.contains("No bot has this id"),
        "{unknown_bot_output}"
    );

    runner.deployment.kill().unwrap();
    let no_server_error = runner.run_failing_commands("copse mcp </dev/null").await;
    assert!(no_server_error.contains("copse serve"), "{no_server_error}");
}
