//! Outputs with a `schema` or `choices`.

use serde_json::{Value, json};

use super::prelude::*;

fn build_list_schema() -> Value {
    json!({"type": "array", "items": {"type": "string"}})
}

/// Returns the stored value of `out` after `text`, or the reason for the repair attempt.
fn parse_output(builder: &WorkflowBuilder, text: &str) -> Result<String, String> {
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.take_step("a");
    fixture.reply_with_text("a", text);
    let value = fixture.get_node("a").outputs.remove("out");
    value.ok_or_else(|| fixture.list_attempts().remove(0).reason)
}

#[track_caller]
fn assert_outputs(builder: &WorkflowBuilder, cases: &[(&str, Result<&str, &str>)]) {
    let mismatches = cases.iter().filter_map(|&(text, expected)| {
        let actual = parse_output(builder, text);
        let is_match = match (&actual, expected) {
            (Ok(value), Ok(expected_value)) => value == expected_value,
            (Err(reason), Err(expected_reason)) => reason.contains(expected_reason),
            _ => false,
        };
        (!is_match).then(|| format!("{text:?}: {actual:?}, expected {expected:?}"))
    });
    assert_eq!(mismatches.collect::<Vec<_>>(), [""; 0]);
}

fn build_with_schema(schema: &Value) -> WorkflowBuilder {
    WorkflowBuilder::new("a>b").with_schema("a", "out", schema)
}

#[test]
fn json_is_found_in_fences_and_prose_and_stored_compactly() {
    let list = Ok(r#"["a b","c \" d"]"#);
    assert_outputs(
        &build_with_schema(&build_list_schema()),
        &[
            (r#"[ "a b", "c \" d" ]"#, list),
            (
                "OUTPUT out:\n```json\n[\n  \"a b\",\r\n  \"c \\\" d\"\n]\n```",
                list,
            ),
            (
                "Two [see below]:\n\n```json\n[\"a b\", \"c \\\" d\"]\n```\nHope that helps [1]!",
                list,
            ),
            (r#"**OUTPUT out:** `["a b", "c \" d"]`"#, list),
            (r#"Here they are: ["a b", "c \" d"]."#, list),
            (r#"{"out": ["a b", "c \" d"]}"#, list),
            (
                "Result:\n```\n{\"out\": [\"a b\", \"c \\\" d\"]}\n```\nDone.",
                list,
            ),
            ("<think>[\"x\"]</think>\n[]", Ok("[]")),
            (
                "{\"type\": \"array\", \"items\": {\"type\": \"string\"}}\nMine:\n[]",
                Ok("[]"),
            ),
            ("- [ ] add a test\n- [x] fix it", Err("out is not JSON")),
            ("The default `[]` is mutable.", Err("out is not JSON")),
            ("[\n[\"a\"]\n,", Err("out is not valid JSON")),
            ("['a', 'b']", Err("out is not valid JSON")),
            (
                "Before:\n[]\nAfter:\n[\"a\"]",
                Err("2 different JSON values"),
            ),
            (
                r#"["a", 2]"#,
                Err(r#"at /1, value is not of type "string""#),
            ),
        ],
    );
}

#[test]
fn scalars_and_text_are_read_by_the_schemas_type() {
    assert_outputs(
        &build_with_schema(&json!({"type": "number"})),
        &[
            ("**8**", Ok("8")),
            ("OUTPUT out: 1.10\n\nIt is the version.", Ok("1.10")),
            ("12345678901234567890123", Ok("12345678901234567890123")),
            ("1\n2", Err("is not JSON")),
            ("8/10", Err("is not JSON")),
        ],
    );
    assert_outputs(
        &build_with_schema(&json!({"type": "boolean"})),
        &[("True.", Ok("true"))],
    );
    assert_outputs(
        &build_with_schema(&json!({"type": "string", "pattern": "^[0-9a-f]{4}$"})),
        &[
            ("1234", Ok("1234")),
            ("\"12ab\"", Ok("12ab")),
            ("12abc", Err("does not match")),
        ],
    );
    assert_outputs(
        &build_with_schema(&json!({"required": ["id"]})),
        &[
            ("It is:\n{\"id\": 1}", Ok(r#"{"id":1}"#)),
            ("There is no id.", Err("is not JSON")),
        ],
    );
    assert_outputs(
        &build_with_schema(&json!({"enum": ["Low", "High"]})),
        &[("**high**", Ok("High"))],
    );
}

#[test]
fn a_choice_is_stored_as_it_is_declared() {
    let choices = ["Ship", "ship_later", "C++", "1", "-1"];
    assert_outputs(
        &WorkflowBuilder::new("a>b").with_choices("a", "out", &choices),
        &[
            ("ship", Ok("Ship")),
            ("I checked it.\n\nOUTPUT out: **SHIP**.", Ok("Ship")),
            ("Out: `ship` — the tests are green", Ok("Ship")),
            ("{\"out\": \"Ship later\"}", Ok("ship_later")),
            ("OUTPUT out:\n```\nc++\n```", Ok("C++")),
            ("{\"out\": -1}", Ok("-1")),
            (
                "OUTPUT out: shipped",
                Err(r#"out is "shipped", and must be exactly one of "Ship", "#),
            ),
            (
                "OUTPUT out: hold",
                Err(r#"out is "hold", and must be exactly one of"#),
            ),
            (
                "OUTPUT out: ship, if the tests pass",
                Err("must be exactly one of"),
            ),
            ("I would rather not say.", Err("out is missing")),
        ],
    );
}

#[test]
fn a_choice_that_resembles_a_conditions_value_takes_the_otherwise_edge() {
    let builder = WorkflowBuilder::new("a")
        .with_when("a>b", "pass")
        .with_otherwise("a>c")
        .with_choices("a", "verdict", &["pass", "pass_with_nits"]);
    let mut fixture = EngineFixture::with_started_run(builder);
    assert!(
        fixture
            .take_step("a")
            .text
            .contains(r#"exactly one of "pass", "pass_with_nits""#)
    );
    fixture.reply_with_text("a", "OUTPUT verdict: Pass with nits");
    assert_eq!(fixture.take_steps(), "c");
}

#[test]
fn a_violation_gets_one_repair_attempt_and_then_fails_as_invalid_output() {
    let builder = build_with_schema(&build_list_schema()).with_schema(
        "a",
        "count",
        &json!({"type": "integer"}),
    );
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    assert!(
        fixture
            .take_step("a")
            .text
            .contains(r#"{"items":{"type":"string"},"type":"array"}"#)
    );
    fixture.reply_with_text("a", "OUTPUT out: [1]\nOUTPUT count: 1");
    assert!(
        fixture
            .take_step("a")
            .text
            .contains("out violates its schema: at /0")
    );
    fixture.reply_with_text("a", "OUTPUT out: [\"1\"]");
    assert_eq!(fixture.take_steps(), "b");
    assert_eq!(fixture.get_node("a").outputs["count"], "1");

    let mut structured_reply = build_reply("");
    structured_reply.outputs = [("out".into(), "{}".into()), ("count".into(), "1".into())].into();
    for reply in [build_reply("OUTPUT count: 1"), structured_reply] {
        let mut fixture = EngineFixture::with_started_run(builder.clone());
        assert_eq!(fixture.run_with_bot(|_| reply.clone()), "a a");
        assert_eq!(fixture.get_failure_code(), FailureCode::InvalidOutput);
    }
}

#[test]
fn an_approval_offers_its_choices_and_accepts_only_them() {
    let builder = WorkflowBuilder::new("gate>b")
        .with_approval("gate")
        .with_choices("gate", "region", &["EU", "US"]);
    let mut fixture = EngineFixture::with_started_run(builder);
    let gate = fixture.get_node("gate");
    assert_eq!(gate.choices[0].values, ["EU", "US"]);
    assert!(gate.question.contains(r#"exactly one of "EU", "US""#));
    for value in ["Asia", ""] {
        let error = fixture
            .answer_approval("gate", "region", value)
            .unwrap_err();
        assert!(
            error.message.contains(r#"exactly one of "EU", "US""#),
            "{error}"
        );
    }
    fixture.answer_approval("gate", "region", "eu").unwrap();
    assert_eq!(fixture.get_node("gate").outputs["region"], "EU");
}

#[test]
fn a_save_rejects_an_invalid_or_costly_declaration() {
    let nest = |depth| (0..depth).fold(json!({}), |schema, _| json!({"items": schema}));
    let mut definitions = json!({"d0": {}});
    for level in 1..12 {
        let reference = json!({"$ref": format!("#/$defs/d{}", level - 1)});
        definitions[format!("d{level}")] = json!({"allOf": [reference, reference]});
    }
    let patterns: Value = (0..129)
        .map(|index| json!({"pattern": format!("a{index}")}))
        .collect();
    let branch = |operand| WorkflowBuilder::new("a").with_when("a>b", operand);
    let schema_cases = [
        (
            json!({"type": "list"}),
            "is not a valid JSON Schema: at /type",
        ),
        (
            json!({"items": {"tpye": "string"}}),
            r#""tpye" at "/items" (did you mean type?)"#,
        ),
        (json!({"severity": "string"}), "go under `properties`"),
        (
            json!({"$ref": "http://127.0.0.1:1/a.json"}),
            "remote references are not supported",
        ),
        (
            json!({"$schema": "http://127.0.0.1:1/a.json"}),
            "is not a valid JSON Schema",
        ),
        (json!({"items": {"$ref": "#"}}), "is recursive"),
        (json!({"$defs": definitions}), "more than 2048 subschemas"),
        (nest(24), "nests 25 deep"),
        (json!({"title": "x".repeat(20_000)}), "the limit is 16384"),
        (json!({"pattern": "(?=a)b"}), "no lookaround"),
        (json!({"pattern": "(a{1000}){1000}"}), "large repetition"),
        (json!({"anyOf": patterns}), "limit of 128 patterns"),
    ];
    let schema_cases =
        schema_cases.map(|(schema, expected)| (build_with_schema(&schema), expected));
    let other_cases = [
        (
            branch("yes").with_choices("a", "verdict", &["yes", "Yes."]),
            "choices[1]: \"Yes.\" is listed twice",
        ),
        (
            branch("yes").with_choices("a", "verdict", &["yes", " "]),
            "choices[1]: ",
        ),
        (
            branch("passed").with_choices("a", "verdict", &["pass"]),
            "when.eq: \"passed\" can never match",
        ),
        (
            branch("yes").with_schema("a", "verdict", &json!({"type": "boolean"})),
            "can never match",
        ),
        (
            WorkflowBuilder::new("a>b").with_approval("a").with_choices(
                "a",
                "decision",
                &["yes", "later"],
            ),
            "\"later\" neither approves nor rejects",
        ),
    ];
    let mut fixture = EngineFixture::new();
    for (builder, expected) in schema_cases.into_iter().chain(other_cases) {
        let error = fixture.save_workflow(builder).expect_err(expected);
        assert!(error.message.contains(expected), "{expected}: {error}");
    }
    for schema in [
        nest(23),
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"minimum": 1}]}),
        json!({"$defs": {"a": {"pattern": "^.{1,200}$"}}, "properties": {"$ref": {"$ref": "#/$defs/a"}}}),
    ] {
        fixture.save_workflow(build_with_schema(&schema)).unwrap();
    }
    let builder = branch("True").with_schema("a", "verdict", &json!({"type": "boolean"}));
    fixture.save_workflow(builder).unwrap();
}

#[test]
fn every_stored_value_satisfies_its_schema_and_is_stable() {
    let schema = json!({"type": ["array", "object", "integer"], "maxItems": 1});
    let validator = jsonschema::validator_for(&schema).unwrap();
    let builder = build_with_schema(&schema);
    let parts = [
        "[", "]", "{", "}", "\"é\"", "\"", "\\", ":", ",", "1", "\n", " ", "```", "out", "[]", "{}",
    ];
    let (mut rng, mut stored_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..300 {
        let text: String = (0..rng.usize(1..7))
            .map(|_| parts[rng.usize(..parts.len())])
            .collect();
        if let Ok(value) = parse_output(&builder, &text) {
            assert!(
                validator.is_valid(&serde_json::from_str(&value).unwrap()),
                "{text:?}"
            );
            assert_eq!(parse_output(&builder, &value), Ok(value));
            stored_count += 1;
        }
    }
    assert!(stored_count > 5, "{stored_count}");
}

#[test]
fn a_commands_output_is_checked_with_no_repair_attempt() {
    let builder = WorkflowBuilder::new("a>b")
        .modify_node("a", |node| node.command = "list".into())
        .with_schema("a", "stdout", &build_list_schema());
    for (stdout, expected) in [("[ \"a\" ]\n", Some(r#"["a"]"#)), ("[1]", None)] {
        let mut fixture = EngineFixture::with_started_run(builder.clone());
        let poll = v1::PollRequest {
            allow_commands: true,
            ..build_poll(HOST)
        };
        fixture.send_poll(poll).unwrap();
        fixture.reply_with_text("a", stdout);
        match expected {
            Some(value) => assert_eq!(fixture.get_node("a").outputs["stdout"], value),
            None => assert_eq!(fixture.get_failure_code(), FailureCode::InvalidOutput),
        }
    }
}

#[test]
fn a_signal_is_rejected_until_its_value_is_a_choice() {
    let builder = WorkflowBuilder::new("ci>b")
        .with_signal("ci", "ci")
        .with_choices("ci", "status", &["green", "amber"]);
    let mut fixture = EngineFixture::with_started_run(builder);
    let run_id = fixture.run_id.to_string();
    for outputs in ["", "status=blue"] {
        let error = fixture.send_signal_to(&run_id, "ci", outputs).unwrap_err();
        assert!(error.message.contains("exactly one of"), "{error}");
    }
    fixture
        .send_signal_to(&run_id, "ci", "status=GREEN")
        .unwrap();
    assert_eq!(fixture.get_node("ci").outputs["status"], "green");
}
