use prost_reflect::{DynamicMessage, ReflectMessage};
use serde_json::{Value, json};

use super::*;

fn parse_arguments(name: &str, arguments: Value) -> Result<DynamicMessage, String> {
    let arguments = serde_json::from_value(arguments).unwrap();
    tool::get_tools()[name]
        .arguments
        .parse_request(arguments)
        .map_err(|status| format_tool_error(&status))
}

#[test]
fn coerced_arguments_equal_their_canonical_form() {
    let workflow = json!({"id": "w", "max_concurrent": 3, "nodes": [
        {"id": "1", "fail_once": true, "tools": ["github"], "outputs": [{"name": "plan"}]},
    ], "edges": [{"source": "1", "target": "2", "when": {"output": "ok", "eq": "true"}}]});
    let noncanonical_workflow = json!({"ID": "w", "maxConcurrent": " 3", "name": null, "step_timeout_minutes": "",
        "nodes": "```json\n[{\"id\": 1, \"failOnce\": \"True\", \"tools\": \"github\", \"outputs\": [\"plan\"]}]\n```",
        "edges": {"source": 1, "target_id": 2, "when": r#"{"output": "ok", "eq": true}"#}});
    let finish_arguments = |status| json!({"channel": "c", "concept": "a", "status": status});
    let wait_arguments = |timeout: Value| json!({"run": "r", "wait": timeout});
    for (name, canonical_arguments, noncanonical_arguments) in [
        ("define_workflow", workflow.clone(), noncanonical_workflow),
        (
            "define_workflow",
            workflow.clone(),
            json!({"workflow": workflow}),
        ),
        (
            "define_workflow",
            workflow.clone(),
            json!({"workflow": workflow.to_string()}),
        ),
        (
            "finish_concept",
            finish_arguments("done"),
            finish_arguments("DONE"),
        ),
        (
            "finish_concept",
            finish_arguments("done"),
            finish_arguments("CONCEPT_STATUS_DONE"),
        ),
        (
            "finish_concept",
            finish_arguments("abandoned"),
            finish_arguments(" Abandoned"),
        ),
        (
            "wait_run",
            wait_arguments(json!("45s")),
            json!({"runId": "r"}),
        ),
        (
            "wait_run",
            wait_arguments(json!("90s")),
            wait_arguments(json!(90)),
        ),
        (
            "wait_run",
            wait_arguments(json!("90s")),
            wait_arguments(json!("1.5 minutes")),
        ),
    ] {
        let expected = parse_arguments(name, canonical_arguments).unwrap();
        assert_eq!(
            parse_arguments(name, noncanonical_arguments.clone()),
            Ok(expected),
            "{noncanonical_arguments}"
        );
    }
}

#[test]
fn flattened_arguments_are_nested_in_their_wrapper_unchanged() {
    let brief = " {\"a\": 1}\r\n";
    let request =
        parse_arguments("run_workflow", json!({"workflow": "w", "brief": brief})).unwrap();
    let expected = json!({"workflow": "w", "task": {"brief": brief}});
    assert_eq!(serde_json::to_value(request).unwrap(), expected);
}

#[test]
fn errors_name_invalid_or_ambiguous_arguments() {
    let team_arguments = |members: Value| json!({"team": "T", "members": members});
    for (name, arguments, expected) in [
        ("move_bot", json!({}), "bot: is required\nThe id or name of"),
        (
            "find_bots",
            json!({"qurey": "a"}),
            r#""qurey": is unknown (did you mean query?)"#,
        ),
        (
            "list_children",
            json!({"caller": "a"}),
            "is unknown (there are parent, page_token)",
        ),
        ("heartbeat", json!({"a": 1}), "takes no arguments"),
        (
            "retry_run",
            json!({"run": "a", "run_id": "b"}),
            "run: is given twice",
        ),
        (
            "create_team",
            team_arguments(json!("A: x, B: y")),
            "expected a list",
        ),
        (
            "create_team",
            team_arguments(json!([{"name": "A"}])),
            "expected a string\nEach is \"Name: role\"",
        ),
        (
            "create_child_bots",
            json!({"requests": [{"name": "A", "role": "r", "id": "x"}]}),
            r#"requests[0]."id": is unknown"#,
        ),
        (
            "get_channel",
            json!({"channel": 1.10}),
            "`1.1`, expected a string",
        ),
        (
            "post_event",
            json!({"channel": "c", "kind": "shout", "text": "t"}),
            "kind: must be one of status, comms, log",
        ),
        (
            "open_channel",
            json!({"goal": "g", "max_depth": -1}),
            "max_depth: must be a whole number from 0",
        ),
        (
            "wait_run",
            json!({"run": "r", "wait": "a while"}),
            "wait: must be a number of seconds",
        ),
    ] {
        let error = parse_arguments(name, arguments).unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert!(!error.contains("spec."), "{error}");
    }
}

#[test]
fn error_length_is_bounded_for_large_invalid_input() {
    let nodes = vec![json!({"é".repeat(1000): 1}); 1000];
    let error = parse_arguments("define_workflow", json!({"id": "w", "nodes": nodes})).unwrap_err();
    assert!(error.len() < 2000, "{error}");
}

#[test]
fn arbitrary_json_is_parsed_or_rejected() {
    fn generate_json(rng: &mut fastrand::Rng, keys: &[String], depth: u8) -> Value {
        let texts = [
            "", "é", "-1e999", "[", "```", "``````", "{}", "[[]]", "1é", "done", "9e99h",
        ];
        match rng.u8(..if depth < 4 { 7 } else { 4 }) {
            0 => json!(rng.choice(texts)),
            1 => json!(rng.i64(..)),
            2 => json!(rng.f64()),
            3 => json!(rng.choice([None, Some(true)])),
            4 => (0..2)
                .map(|_| generate_json(rng, keys, depth + 1))
                .collect(),
            _ => (0..2)
                .map(|_| {
                    (
                        rng.choice(keys).unwrap(),
                        generate_json(rng, keys, depth + 1),
                    )
                })
                .collect(),
        }
    }
    let mut rng = fastrand::Rng::with_seed(7);
    let mut accepted_count = 0;
    for (name, tool) in tool::get_tools() {
        let properties = tool.definition.input_schema["properties"]
            .as_object()
            .unwrap();
        let keys = ["id", "name", "outputs", "when", "loop", "max"].map(String::from);
        for _ in 0..200 {
            let selected_keys: Vec<_> = properties.keys().filter(|_| rng.bool()).collect();
            let arguments = selected_keys
                .into_iter()
                .map(|key| (key, generate_json(&mut rng, &keys, 0)));
            match parse_arguments(name, arguments.collect()) {
                Ok(request) => {
                    assert_eq!(request.descriptor(), tool.method.input());
                    accepted_count += 1;
                }
                Err(error) => assert!(error.contains(": "), "{error}"),
            }
        }
    }
    assert!(accepted_count > 200, "{accepted_count}");
}

#[test]
fn errors_refer_to_argument_and_tool_names() {
    let error = Error::invalid_field("workflow.nodes[0].id", "is empty");
    let rewritten_status = tool::get_tools()["define_workflow"]
        .arguments
        .rewrite_error(&error.into(), None);
    assert_eq!(
        format_tool_error(&rewritten_status),
        "nodes[0].id: is empty"
    );
    let not_found_error = Error::new(
        copse_proto::v1::ErrorReason::WorkflowNotFound,
        "no such workflow",
    );
    assert!(format_tool_error(&not_found_error.into()).contains("list_workflows"));
}

#[test]
fn a_schema_lists_only_values_that_the_tool_accepts() {
    let get_argument_schema =
        |tool, name| tool::get_tools()[tool].definition.input_schema["properties"][name].clone();
    assert_eq!(
        get_argument_schema("finish_concept", "status")["enum"],
        json!(["done", "abandoned"])
    );
    let wait_schema = get_argument_schema("wait_run", "wait");
    assert!(
        wait_schema["default"] == "45s" && !wait_schema.to_string().contains("60"),
        "{wait_schema}"
    );
    let mentions_default = |tool, name| {
        get_argument_schema(tool, name)
            .to_string()
            .contains("Default: the caller")
    };
    assert!(mentions_default("add_concept", "owner") && !mentions_default("join_channel", "agent"));
}

#[test]
fn the_manual_lists_every_tool() {
    let manual = include_str!("../../../../docs/mcp.md");
    for (name, tool) in tool::get_tools() {
        let row = format!("| `{name}` | `{}` |", tool.method.name());
        assert!(manual.contains(&row), "{row}");
    }
}

#[test]
fn submit_outputs_takes_json_values_as_well_as_strings() {
    let outputs = json!({"a": "[1]", "b": [1, {"c": 0.5}], "d": true, "e": null});
    let expected = json!({"outputs": {"a": "[1]", "b": r#"[1,{"c":0.5}]"#, "d": "true"}});
    for outputs in [outputs.to_string().into(), outputs] {
        let request = parse_arguments("submit_outputs", json!({"outputs": outputs})).unwrap();
        assert_eq!(serde_json::to_value(request).unwrap(), expected);
    }
}

#[test]
fn a_workflow_that_is_read_and_defined_again_keeps_every_field() {
    let schema = json!({"type": "array", "maxItems": 3, "items": {"enum": ["a", null]}});
    let workflow = json!({"id": "w", "outputs": ["list"], "budget": {"max_tokens": 5},
        "params": [{"name": "depth", "default": ""}],
        "schedule": {"cron": "0 9 * * *", "task": {"params": {"depth": "3"}}},
        "nodes": [{"id": "a", "permissions": "read_only", "retry": {"initial_delay": "10s"},
            "outputs": [{"name": "list", "schema": schema}, {"name": "b", "choices": ["1"]}]}]});
    let request = parse_arguments("define_workflow", workflow.clone()).unwrap();
    let get_tool = &tool::get_tools()["get_workflow"];
    let mut rpc_response = DynamicMessage::new(get_tool.method.output());
    let saved_workflow = request.get_field_by_name("workflow").unwrap().into_owned();
    rpc_response.set_field_by_name("workflow", saved_workflow);
    let result = response::build_result(&rpc_response, &get_tool.result_fields);
    assert_eq!(result["workflow"], workflow);

    let arguments = &tool::get_tools()["define_workflow"].definition.input_schema["properties"];
    let selected_fields = &get_tool.result_fields[0].subfields;
    for field in selected_fields[0].field.parent_message().fields() {
        if !matches!(
            field.name(),
            "authored_by" | "authors" | "saved_by" | "version"
        ) {
            let is_read = selected_fields
                .iter()
                .any(|selection| selection.field == field);
            assert!(
                is_read && arguments[field.name()].is_object(),
                "{}",
                field.name()
            );
        }
    }
    assert!(arguments["nodes"]["items"]["properties"]["for_each"]["description"].is_string());
}
