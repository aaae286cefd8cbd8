use copse_proto::v1::{Approval, Condition, Edge, Loop, Node, NodeInput, NodeOutput, NodePosition};
use copse_workflow_core::graph::{DEFAULT_CEILING, template_definitions, validate_with_ceiling};

use super::*;
use crate::transcode::get_descriptor;

const VALID_YAML: &str = "\
id: review
name: Prüfung 审查
nodes:
  - id: write
    prompt: |
      Write it.
      Keep it short.
    outputs: [draft]
  - id: check
    inputs: [{name: draft, required: true}]
    outputs: [verdict]
edges:
  - {source: write, target: check}
  - source: check
    target: write
    loop: {until: {output: verdict, eq: good}, fail_at_max: true}
";

fn parse_file(name: &str, text: &str) -> Result<Workflow, String> {
    let file = WorkflowFile::parse(name.into(), text.into(), DEFAULT_CEILING, |path| {
        Ok(format!("text of {path}"))
    });
    file.map(|file| file.workflow)
        .map_err(|error| error.to_string())
}

fn parse_valid_yaml(text: &str) -> Workflow {
    parse_file("w.yaml", text).unwrap()
}

fn get_diagnostics(text: &str) -> String {
    parse_file("w.yaml", text).unwrap_err()
}

#[test]
fn a_condition_value_keeps_its_literal_text() {
    for literal in [
        "yes", "No", "1", "1.10", "007", "0x1F", "1e3", "true", "null", "~", ".inf", "12:30",
    ] {
        let workflow = parse_valid_yaml(&VALID_YAML.replace("eq: good", &format!("eq: {literal}")));
        let until = workflow.edges[1].r#loop.clone().unwrap().until.unwrap();
        assert_eq!(until.eq, literal);
        assert_eq!(parse_valid_yaml(&export::to_yaml(&workflow)), workflow);
    }
}

#[test]
fn equivalent_syntaxes_parse_to_the_same_workflow() {
    let expected = parse_valid_yaml(VALID_YAML);
    assert_eq!(expected.nodes[0].prompt, "Write it.\nKeep it short.\n");
    for text in [
        VALID_YAML.replace('\n', "\r\n"),
        format!("# Ein Kommentar: 注释\n---\n{VALID_YAML}\n\n...\n"),
        VALID_YAML.replace("[draft]", "[{name: draft}]  # the text"),
        VALID_YAML.replace("fail_at_max: true", "failAtMax: Yes, max: '3'"),
        VALID_YAML.replace(
            "id: review",
            "id: review\nversion: 9\ntriggers:\ndescription:",
        ),
        VALID_YAML
            .replace("- {source", "- &first {source")
            .replace("    target: write", "    <<: *first\n    target: write"),
    ] {
        assert_eq!(parse_valid_yaml(&text), expected, "{text}");
    }
    let json = export::to_json(&expected);
    for text in [
        json.replace("  ", "\t").replace('\n', "\r\n"),
        json.replace("\": ", "\":").replace('\n', ""),
        json.replace('ü', r"\u00fc"),
        json.replacen('{', "// It's a note\n{/* \" */ \"$schema\": \"a//b\",", 1),
    ] {
        assert_eq!(parse_file("w.JSON", &text).unwrap(), expected, "{text}");
    }
    let escaped_json = r#"{"id": "a", "nodes": [{"id": "b", "prompt": "\ud83c\udf33 \/"}]}"#;
    assert_eq!(
        parse_file("w.json", escaped_json).unwrap().nodes[0].prompt,
        "🌳 /"
    );
}

#[test]
fn each_diagnostic_is_reported_once_with_its_line_and_field() {
    let text = VALID_YAML
        .replace("prompt:", "promt:")
        .replace("required: true", "required: maybe")
        .replace(
            "target: check",
            "target: check, when: {output: plan, eq: x}",
        );
    let diagnostics = get_diagnostics(&text);
    let lines: Vec<_> = diagnostics.lines().collect();
    assert_eq!(lines.len(), 3, "{diagnostics}");
    assert_eq!(
        lines[0],
        r#"w.yaml:5:5: nodes[0].promt: unknown field (did you mean "prompt"?)"#
    );
    assert_eq!(
        lines[1],
        r#"w.yaml:10:28: nodes[1].inputs[0].required: is "maybe", and must be true or false"#
    );
    assert!(lines[2].starts_with("w.yaml:13:"), "{diagnostics}");
    assert!(lines[2].contains(" edges[0].when"), "{diagnostics}");
}

#[test]
fn ambiguous_or_invalid_input_is_rejected_with_its_cause() {
    let build_yaml = |line: &str| format!("id: a\nnodes:\n  - id: b\n    {line}\n");
    for (text, expected) in [
        ("# nothing\n".into(), "w.yaml: is empty"),
        ("- a".into(), "is a list, and must be a map"),
        (build_yaml("approval:"), "4:5: nodes[0].approval: is empty"),
        (build_yaml("model: ~"), "could be text or nothing"),
        (
            VALID_YAML.replace("eq: good", "eq: "),
            "edges[1].loop.until.eq",
        ),
        (
            VALID_YAML.replace("id: review", "id:\u{a0}review"),
            "no-break space",
        ),
        (build_yaml("model: null"), "could be text or nothing"),
        (build_yaml("id: c"), "is given twice; it is also on line 3"),
        (build_yaml("prompt: Say: hello"), "put quotes around text"),
        (build_yaml("prompt: [Draft]"), "put quotes around text"),
        (build_yaml("prompt: !important"), "is a YAML tag"),
        ("nodes:\n\t- id: b".into(), "spaces, not tabs"),
        (
            format!("```yaml\n{VALID_YAML}```"),
            "remove the Markdown fence",
        ),
        (
            format!("{VALID_YAML}---\n{VALID_YAML}"),
            "18:1: a second document",
        ),
    ] {
        let diagnostics = get_diagnostics(&text);
        assert!(diagnostics.contains(expected), "{text}\n{diagnostics}");
    }
}

#[test]
fn nesting_aliases_and_diagnostics_are_bounded() {
    let keys: String = (0..5000).map(|index| format!("k{index}: 1\n")).collect();
    assert_eq!(get_diagnostics(&keys).lines().count(), MAX_DIAGNOSTICS + 1);

    let nested_yaml: String = (0..40)
        .map(|depth| format!("{}a:\n", " ".repeat(depth)))
        .collect();
    assert!(get_diagnostics(&nested_yaml).contains("nests more than 32 deep"));
    assert!(get_diagnostics(&"[".repeat(1 << 20)).starts_with("w.yaml:1:"));

    let mut exponential_yaml = String::from("a0: &a0 [x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        let aliases = format!("*a{}, ", level - 1).repeat(8);
        exponential_yaml += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    assert!(get_diagnostics(&exponential_yaml).contains("more than 200000 keys and values"));

    let oversized_yaml = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a, ".repeat(999));
    assert!(get_diagnostics(&oversized_yaml).contains("MiB of text"));
    assert!(parse_file("w.yaml", "nodes: &a [*a]").is_err());
}

pub(super) fn generate_text(rng: &mut fastrand::Rng, is_single_line: bool) -> String {
    const PRINTABLE_FRAGMENTS: &str = "word|some more words to fold| |  |: |:| #|#|- |? |,|[|]|{|}|'|\"|\\|&a|*a|!|\
        %|@|`|>|---|...|<<|null|~|yes|1.10|//|/*|é|审|🌳|\u{a0}";
    const CONTROL_FRAGMENTS: &str =
        "\n|\n|\n\n|\n  |\t|\r\n|\0|\x1b|\x7f|\u{85}|\u{2028}|\u{202e}|\u{feff}|\u{ffff}";
    let mut fragments: Vec<_> = PRINTABLE_FRAGMENTS.split('|').chain(["|"]).collect();
    if !is_single_line {
        fragments.extend(CONTROL_FRAGMENTS.split('|').take(rng.usize(..16)));
    }
    let max_fragment_count = if is_single_line || rng.bool() { 3 } else { 90 };
    let fragments = (0..rng.usize(1..max_fragment_count)).map(|_| *rng.choice(&fragments).unwrap());
    fragments.collect()
}

fn generate_workflow(rng: &mut fastrand::Rng) -> Workflow {
    let port = rng.choice(["no", "1", "null", "-", "审"]).unwrap();
    let first_node = Node {
        id: "a".into(),
        name: generate_text(rng, true),
        prompt: generate_text(rng, false),
        role: generate_text(rng, false),
        tools: vec![port.into()],
        early_end_guidance: rng.bool().then(|| rng.bool()),
        position: rng.bool().then(|| NodePosition {
            x: 0.0,
            y: (rng.f64() - 0.5) * 10f64.powi(rng.i32(-20..20)),
        }),
        outputs: vec![NodeOutput {
            name: port.into(),
            ..NodeOutput::default()
        }],
        ..Default::default()
    };
    let second_node = Node {
        id: "b".into(),
        approval: Some(Approval::default()),
        inputs: vec![NodeInput {
            name: port.into(),
            required: rng.bool(),
        }],
        ..Default::default()
    };
    let create_edge = |target: &str, r#loop| Edge {
        source: "a".into(),
        target: target.into(),
        r#loop,
        ..Default::default()
    };
    let loop_spec = Loop {
        until: Some(Condition {
            output: port.into(),
            eq: generate_text(rng, true),
        }),
        ..Default::default()
    };
    Workflow {
        id: "w".into(),
        description: generate_text(rng, false),
        triggers: vec![generate_text(rng, true)],
        nodes: vec![first_node, second_node],
        edges: vec![create_edge("b", None), create_edge("a", Some(loop_spec))],
        ..Default::default()
    }
}

#[test]
fn yaml_and_json_exports_round_trip() {
    let generated_workflows =
        (0..1500).map(|seed| generate_workflow(&mut fastrand::Rng::with_seed(seed)));
    let workflows = template_definitions()
        .into_iter()
        .chain(generated_workflows);
    let valid_workflows: Vec<_> = workflows
        .filter_map(|workflow| validate_with_ceiling(workflow, DEFAULT_CEILING).ok())
        .collect();
    assert!(
        valid_workflows.len() > 500,
        "only {} workflows are valid, expected more than 500",
        valid_workflows.len()
    );
    for mut workflow in valid_workflows {
        workflow.version = 0;
        for (name, text) in [
            ("w.yaml", export::to_yaml(&workflow)),
            ("w.json", export::to_json(&workflow)),
        ] {
            assert_eq!(parse_file(name, &text).as_ref(), Ok(&workflow), "{text}");
        }
    }
}

#[test]
fn the_api_accepts_a_json_export() {
    let json = export::to_json(&parse_valid_yaml(VALID_YAML));
    let encoded =
        crate::transcode::encode_json(&get_descriptor::<Workflow>(), json.as_bytes()).unwrap();
    let decoded_workflow = <Workflow as prost::Message>::decode(&*encoded).unwrap();
    assert_eq!(
        validate_with_ceiling(decoded_workflow, DEFAULT_CEILING).unwrap(),
        parse_valid_yaml(VALID_YAML)
    );
}

#[test]
fn mermaid_syntax_in_a_node_name_is_escaped() {
    let workflow = parse_valid_yaml("id: a\nnodes: [{id: end, name: 'x\"] --> <b>%%{y}'}]");
    assert_eq!(
        render::render_mermaid(&workflow),
        "flowchart TD\n  n0[\"x#34;#93; #45;#45;#62; #60;b#62;#37;#37;#123;y#125;\"]\n"
    );
}

#[test]
fn the_schema_has_both_names_of_every_field_and_no_additional_properties() {
    let schema: serde_json::Value = serde_json::from_str(&schema::build_document()).unwrap();
    let definitions = schema["$defs"].as_object().unwrap();
    assert!(definitions.contains_key("copse.v1.Condition"));
    for (name, definition) in definitions {
        assert_eq!(definition["additionalProperties"], false, "{name}");
        let message = copse_proto::get_descriptor_pool().get_message_by_name(name);
        for field in message.unwrap().fields() {
            for field_name in [field.name(), field.json_name()] {
                assert!(
                    definition["properties"][field_name].is_object(),
                    "{field_name}"
                );
            }
        }
    }
}

#[test]
fn permissions_are_read_in_each_spelling_and_exported() {
    let with_permissions = |text: &str| format!("id: a\nnodes: [{{id: b, permissions: {text}}}]");
    for spelling in [
        "read-only",
        "read_only",
        "ReadOnly",
        "PERMISSIONS_READ_ONLY",
    ] {
        let workflow = parse_valid_yaml(&with_permissions(spelling));
        assert_eq!(
            workflow.nodes[0].permissions(),
            copse_proto::v1::Permissions::ReadOnly
        );
        let yaml = export::to_yaml(&workflow);
        assert!(yaml.contains("permissions: read-only"), "{yaml}");
        assert_eq!(parse_valid_yaml(&yaml), workflow);
    }
    let diagnostics = get_diagnostics(&with_permissions("none"));
    assert!(
        diagnostics.contains("one of read-only, workspace, full"),
        "{diagnostics}"
    );
}

#[test]
fn prompt_file_and_prompt_are_one_field() {
    let workflow = parse_valid_yaml(
        "x-a: &file {prompt_file: a.md}\nx-b: &text {prompt: b}\nid: w\nnodes:\n\
         - {<<: *file, id: a}\n- {<<: *file, id: b, prompt: b.md}\n\
         - {<<: *text, id: c, promptFile: c.md}\n",
    );
    let prompts: Vec<_> = workflow.nodes.iter().map(|node| &node.prompt).collect();
    assert_eq!(prompts, ["text of a.md", "b.md", "text of c.md"]);
    for fields in ["prompt: a, prompt_file: b", "prompt_file: b, prompt: a"] {
        let diagnostics = get_diagnostics(&format!("id: w\nnodes: [{{id: a, {fields}}}]"));
        assert!(
            diagnostics.contains("either prompt or prompt_file"),
            "{diagnostics}"
        );
    }
    let schema: serde_json::Value = serde_json::from_str(&schema::build_document()).unwrap();
    assert!(schema["$defs"]["copse.v1.Node"]["properties"]["prompt_file"].is_object());
}
