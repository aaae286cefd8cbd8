//! Durations, enums, string maps, large integers and output schemas in workflow files.

use copse_proto::v1::{Permissions, Workflow};
use copse_workflow_core::json_struct::{convert_to_json, convert_to_struct};
use serde_json::json;

use super::{decode, export, tests::generate_text};
use crate::transcode::{encode_json, get_descriptor};

const YAML: &str = r#"
x-base: &base {type: object, title: Base}
id: audit
params: [repo, {name: depth, default: 3}]
budget: {max_cost_micros: 5000000000}
schedule: {cron: "0 9 * * FRI", task: {title: Audit, params: {depth: 3, deep: yes, v: 1.10}}}
nodes:
  - id: review
    permissions: read-only
    retry: {initial_delay: 10s, max_delay: 1h 30m}
    outputs:
      - {name: verdict, choices: [yes, no, 1]}
      - name: findings
        schema:
          <<: *base
          title: "1"
          maxProperties: 3
          properties: {type: {type: [string, null], enum: [yes, 007, 0.5, true, "true", ~]}}
  - {id: ci, wait: {signal: ci, timeout: 2d}}
"#;

/// Decodes `text` without validating the workflow.
fn decode_yaml(text: &str) -> Result<Workflow, String> {
    let root = super::parse_file("w.yaml", text, &super::WORKFLOW_FILE)
        .map_err(|error| error.to_string())?;
    let decoder = decode::decode_workflow(&root);
    if decoder.diagnostics.is_empty() {
        return Ok(decoder.workflow);
    }
    Err(super::FileDiagnostics::new("w.yaml", decoder.diagnostics).to_string())
}

#[track_caller]
fn assert_round_trip(workflow: &Workflow) {
    let json = export::to_json(workflow);
    for text in [&export::to_yaml(workflow), &json] {
        assert_eq!(decode_yaml(text).as_ref(), Ok(workflow), "{text}");
    }
    let encoded = encode_json(&get_descriptor::<Workflow>(), json.as_bytes()).unwrap();
    assert_eq!(
        &<Workflow as prost::Message>::decode(&*encoded).unwrap(),
        workflow
    );
}

#[test]
fn each_value_gets_the_type_of_its_field_and_is_exported_unchanged() {
    let workflow = decode_yaml(YAML).unwrap();
    let params = workflow.schedule.clone().unwrap().task.unwrap().params;
    assert_eq!(
        json!(params),
        json!({"deep": "yes", "depth": "3", "v": "1.10"})
    );
    let node = &workflow.nodes[0];
    assert_eq!(node.permissions(), Permissions::ReadOnly);
    assert_eq!(node.retry.unwrap().max_delay.unwrap().seconds, 5400);
    assert_eq!(node.outputs[0].choices, ["yes", "no", "1"]);
    let property =
        json!({"type": ["string", "null"], "enum": ["yes", "007", 0.5, true, "true", null]});
    assert_eq!(
        convert_to_json(node.outputs[1].schema.as_ref().unwrap()).unwrap(),
        json!({"type": "object", "title": "1", "maxProperties": 3, "properties": {"type": property}})
    );
    assert_round_trip(&workflow);
    let yaml = export::to_yaml(&workflow);
    for expected in [
        "maxProperties: 3,",
        "timeout: 2d",
        "max_delay: 90m",
        "permissions: read-only",
    ] {
        assert!(yaml.contains(expected), "{expected}: {yaml}");
    }
}

#[test]
fn an_invalid_value_is_reported_with_its_field() {
    for (valid_text, invalid_text, expected) in [
        (
            "10s",
            "10",
            "initial_delay: is \"10\", and must be a duration with a unit",
        ),
        ("10s", "-10s", "must be a duration"),
        ("2d", "2mo", "must be a duration"),
        (
            "read-only",
            "readonly2",
            "one of read-only, workspace, full",
        ),
        ("deep: yes", "depth: 4", "has the key \"depth\" twice"),
        ("deep: yes", "deep: [a]", "params[\"deep\"]: is a list"),
        (
            "choices: [yes, no, 1]",
            "schema: array",
            "must be a map, such as {type: array}",
        ),
    ] {
        let diagnostics = decode_yaml(&YAML.replace(valid_text, invalid_text)).unwrap_err();
        assert!(diagnostics.contains(expected), "{diagnostics}");
    }
}

#[test]
fn any_text_in_a_schema_or_a_map_is_exported_unchanged() {
    for seed in 0..500 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut workflow = decode_yaml(YAML).unwrap();
        let number = f64::from(rng.i32(..)) / 4.0;
        let word = rng.choice(["null", "Null", "TRUE", "false", "e", "inf", ""]);
        let schema =
            json!({generate_text(rng, true): [generate_text(rng, false), word, number, {}, []]});
        workflow.nodes[0].outputs[1].schema = schema.as_object().map(convert_to_struct);
        let task = workflow.schedule.as_mut().unwrap().task.as_mut().unwrap();
        task.brief = generate_text(rng, false);
        task.params = [(generate_text(rng, true), generate_text(rng, false))].into();
        assert_round_trip(&workflow);
    }
}
