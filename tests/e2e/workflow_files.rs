//! The `copse workflow` commands, on files in the encodings that editors produce.

use std::fs;

use copse_runtime::create_http_client;
use copse_tests::get_workspace_root;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::doc_runner::DocRunner;

const GREET_WORKFLOW: &str =
    "id: greet\nname: Grüße 你好\nnodes:\n  - id: a\n    prompt: |\n      Sag\n      «hallo»\n";

/// Returns a runner with a server, whose working directory is an empty temporary directory.
pub async fn set_up_workspace() -> (DocRunner, TempDir) {
    let (mut runner, directory) = (DocRunner::new().await, tempfile::tempdir().unwrap());
    runner.working_directory = directory.path().into();
    runner.export_variable("EXAMPLES", get_workspace_root().join("examples"));
    (runner, directory)
}

/// Runs `commands`, asserts that they exit with `code`, and returns their output.
pub async fn assert_exit_code(runner: &DocRunner, code: i32, commands: &str) -> String {
    let mut shell = runner.spawn_shell(commands);
    assert_eq!(
        shell.wait_for_exit().await.unwrap().code(),
        Some(code),
        "{shell}"
    );
    shell.read_log()
}

#[tokio::test]
async fn the_page_examples_print_their_documented_output() {
    let (mut runner, _directory) = set_up_workspace().await;
    let page = fs::read_to_string(get_workspace_root().join("docs/workflow-files.md")).unwrap();
    let checked_output = runner.run_markdown(&page).await;
    assert!(checked_output.contains("unchanged") && checked_output.contains("post is finished"));
}

#[tokio::test]
async fn applying_an_export_changes_nothing() {
    let (runner, _directory) = set_up_workspace().await;
    let apply_output = runner
        .run_commands("cd $EXAMPLES && copse workflow apply $(grep -l ^nodes: *.yaml)")
        .await;
    assert_eq!(
        apply_output.matches("created, version 1").count(),
        4,
        "{apply_output}"
    );
    for name in [
        "audit",
        "fix-and-review",
        "pipeline",
        "review",
        "delivery",
        "weekly",
    ] {
        for format in ["", "--json"] {
            let round_trip_command =
                format!("copse workflow export {name} {format} | copse workflow apply -");
            let output = runner.run_commands(&round_trip_command).await;
            assert!(output.ends_with("unchanged, version 1\n"), "{output}");
        }
    }
}

#[tokio::test]
async fn a_file_parses_the_same_in_every_supported_encoding() {
    let (runner, directory) = set_up_workspace().await;
    let write_file = |bytes: &[u8]| fs::write(directory.path().join("w.yaml"), bytes).unwrap();
    write_file(GREET_WORKFLOW.as_bytes());
    runner.run_commands("copse workflow apply w.yaml").await;

    let windows_text = format!("\u{feff}# Gruß\n{GREET_WORKFLOW}").replace('\n', "\r\n");
    let utf16: Vec<_> = windows_text
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for bytes in [windows_text.as_bytes(), &utf16] {
        write_file(bytes);
        let output = runner.run_commands("copse workflow apply w.yaml").await;
        assert_eq!(output, "w.yaml: Grüße 你好 unchanged, version 1\n");
    }

    write_file(b"id: greet\nname: Gr\xfc\xdfe\nnodes: [{id: a}]\n");
    let output = assert_exit_code(&runner, 2, "copse workflow apply w.yaml").await;
    assert!(output.contains("not UTF-8"), "{output}");
    let output = assert_exit_code(&runner, 2, "yes | copse workflow validate -").await;
    assert!(output.contains("over the limit"), "{output}");
}

#[tokio::test]
async fn nothing_is_saved_if_any_file_has_a_problem() {
    let (runner, directory) = set_up_workspace().await;
    let write_file = |name, text: &str| fs::write(directory.path().join(name), text).unwrap();
    write_file("good.yaml", GREET_WORKFLOW);
    write_file(
        "taken.yaml",
        "id: b\nname: Weekly report\nnodes: [{id: a}]\n",
    );
    write_file("wide.yaml", "id: c\nmax_concurrent: 9\nnodes: [{id: a}]\n");
    write_file("twin.yaml", GREET_WORKFLOW);

    let output = assert_exit_code(&runner, 2, "copse workflow apply *.yaml").await;
    for expected_error in [
        "taken.yaml:2:1: name: ",
        "wide.yaml:2:1: max_concurrent: is 9",
        "twin.yaml:1:1: id: \"greet\" also names the workflow in good.yaml",
    ] {
        assert!(output.contains(expected_error), "{output}");
    }
    let output = runner
        .run_commands("copse workflow apply --dry-run good.yaml")
        .await;
    assert!(output.contains("would be created"), "{output}");
    let list_output = runner.run_commands("copse workflow list").await;
    assert!(
        list_output.contains("weekly") && !list_output.contains("greet"),
        "{list_output}"
    );
}

#[tokio::test]
async fn a_workflow_is_updated_and_then_deleted_only_when_confirmed() {
    let (runner, directory) = set_up_workspace().await;
    fs::write(directory.path().join("w.yaml"), GREET_WORKFLOW).unwrap();
    let edit_commands =
        "copse workflow apply w.yaml; sed s/hallo/moin/ w.yaml | copse workflow apply -";
    assert!(
        runner
            .run_commands(edit_commands)
            .await
            .contains("updated, version 2")
    );

    let output = assert_exit_code(&runner, 2, "copse workflow delete greet").await;
    assert!(output.contains("--yes"), "{output}");
    assert!(
        runner
            .run_commands("copse workflow export greet")
            .await
            .contains("moin")
    );
    runner
        .run_commands("copse workflow delete greet --yes")
        .await;
    assert_exit_code(&runner, 3, "copse workflow export greet").await;
}

#[tokio::test]
async fn top_level_extension_keys_are_ignored_and_hold_anchors() {
    let (runner, directory) = set_up_workspace().await;
    let write_file = |name, text: &str| fs::write(directory.path().join(name), text).unwrap();
    let yaml = "x-defaults: &defaults {model: small, prompt: Work.}\nx-notes: [1, {any: thing}]\n\
                id: a\nnodes: [{<<: *defaults, id: b}]\n";
    let json = r#"{"x-notes": null, "id": "a", "nodes": [{"id": "b", "model": "small", "prompt": "Work."}]}"#;
    write_file("a.yaml", yaml);
    write_file("a.json", json);
    for name in ["a.yaml", "a.json"] {
        let export_output = runner
            .run_commands(&format!("copse workflow export {name}"))
            .await;
        assert_eq!(
            export_output,
            "id: a\nnodes:\n  - id: b\n    model: small\n    prompt: Work.\n"
        );
    }

    for (text, field) in [
        (yaml.replace("x-notes", "xnotes"), " xnotes"),
        (yaml.replace("id: b", "id: b, x-note: 1"), "nodes[0].x-note"),
        (yaml.replace("model", "modle"), "nodes[0].modle"),
    ] {
        write_file("a.yaml", &text);
        let output = assert_exit_code(&runner, 2, "copse workflow validate a.yaml").await;
        assert!(
            output.contains(&format!("{field}: unknown field")),
            "{output}"
        );
    }

    for node in ["{<<: *d, id: b}", "*d"] {
        write_file(
            "a.yaml",
            &format!("x-d: &d\n  id:\u{a0}b\nid: a\nnodes: [{node}]\n"),
        );
        let output = assert_exit_code(&runner, 2, "copse workflow validate a.yaml").await;
        assert!(output.contains("no-break space"), "{output}");
    }

    let schema = runner.run_commands("copse workflow schema").await;
    let schema: Value = serde_json::from_str(&schema).unwrap();
    let get_patterns = |name| &schema["$defs"][name]["patternProperties"];
    assert_eq!(get_patterns("copse.v1.Workflow"), &json!({"^x-": {}}));
    assert!(get_patterns("copse.v1.Node").is_null());
}

#[tokio::test]
async fn fail_at_max_keeps_its_three_values_and_is_drawn_with_its_effective_value() {
    let (runner, directory) = set_up_workspace().await;
    let when_clause = ", when: {output: v, eq: good}";
    for (field, condition, expected_stored_value, expected_label) in [
        ("", "", Value::Null, "fail"),
        (", fail_at_max: false", "", json!(false), "continue"),
        ("", when_clause, Value::Null, "continue"),
        (", fail_at_max: true", when_clause, json!(true), "fail"),
    ] {
        let text = format!(
            "id: w\nnodes: [{{id: a, outputs: [v]}}, {{id: b}}]\nedges:\n\
             - {{source: a, target: a, loop: {{until: {{output: v, eq: good}}{field}}}}}\n\
             - {{source: a, target: b{condition}}}\n"
        );
        fs::write(directory.path().join("w.yaml"), text).unwrap();
        let apply_output = runner.run_commands("copse workflow apply w.yaml").await;
        assert!(!apply_output.contains("unchanged"), "{apply_output}");

        let export_output = runner.run_commands("copse workflow export w --json").await;
        let export_output: Value = serde_json::from_str(&export_output).unwrap();
        assert_eq!(
            export_output["edges"][0]["loop"]["fail_at_max"],
            expected_stored_value
        );
        for format in ["", "--json"] {
            let round_trip_command =
                format!("copse workflow export w {format} | copse workflow apply -");
            assert!(
                runner
                    .run_commands(&round_trip_command)
                    .await
                    .contains("unchanged")
            );
        }
        let draw_output = runner.run_commands("copse workflow draw w").await;
        assert!(
            draw_output.contains(&format!("max 3, then {expected_label}\n")),
            "{draw_output}"
        );
    }
}

#[tokio::test]
async fn an_explicit_fail_at_max_of_false_survives_mcp() {
    let (runner, _directory) = set_up_workspace().await;
    runner
        .run_commands("copse bot register Chief --main --id chief")
        .await;
    let call_tool = async |name: &str, arguments: Value| {
        let url = format!("{}/mcp", runner.deployment.get_gateway().get_url())
            .parse()
            .unwrap();
        let params = json!({"name": name, "arguments": arguments});
        let tool_call =
            json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        let request = create_http_client(&url)
            .unwrap()
            .post(url)
            .header("copse-caller", "chief")
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        let response = request.body(tool_call.to_string()).send().await.unwrap();
        let mut body: Value = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap();
        assert!(body["result"]["structuredContent"].is_object(), "{body}");
        body["result"]["structuredContent"].take()
    };
    let spec = json!({"max": 2, "until": {"output": "v", "eq": "good"}, "fail_at_max": false});
    let workflow = json!({
        "id": "w",
        "nodes": [{"id": "a", "outputs": [{"name": "v"}]}],
        "edges": [{"source": "a", "target": "a", "loop": spec}],
    });
    call_tool("define_workflow", json!({"workflow": workflow})).await;

    let response = call_tool("get_workflow", json!({"workflow": "w"})).await;
    assert_eq!(response["workflow"]["edges"][0]["loop"], spec);
}
