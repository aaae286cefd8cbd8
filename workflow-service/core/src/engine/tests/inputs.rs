//! The propagation of values from one node's outputs to another's inputs.

use super::prelude::*;

#[test]
fn a_root_reads_the_task_and_its_parts() {
    let root_builder = WorkflowBuilder::new("a")
        .with_required_input("a", "task")
        .with_required_input("a", "title");
    let mut fixture = EngineFixture::with_workflow(root_builder.with_required_input("a", "brief"));
    let task = v1::Task {
        brief: "It leaks.".into(),
        ..build_task("Fix it")
    };
    fixture.start_task("flow", task).unwrap();
    let step = fixture.take_step("a");
    let values: Vec<_> = step.inputs.values().collect();
    assert_eq!(values, ["It leaks.", "Fix it\n\nIt leaks.", "Fix it"]);
}

#[test]
fn a_steps_text_has_the_task_the_inputs_and_the_expected_outputs() {
    let builder = WorkflowBuilder::new("a>b>c")
        .with_output("a", "plan")
        .with_required_input("c", "plan");
    let mut fixture = EngineFixture::with_started_run(builder.with_output("c", "patch"));
    fixture.reply_with_text("a", "Thinking.\nOUTPUT plan: go left");
    fixture.complete_steps("b");
    let text = fixture.take_step("c").text;
    for part in ["Task: task", "Input plan: go left", "OUTPUT patch:"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn the_nearest_producer_with_a_value_provides_the_input() {
    let builder = WorkflowBuilder::new("a>c, a>b>c")
        .with_output("a", "x")
        .with_output("b", "x");
    let builder = builder.with_output("b", "y").with_required_input("c", "x");
    for (reply, value) in [("OUTPUT x: near", "near"), ("OUTPUT y: other", "far")] {
        let mut fixture = EngineFixture::with_started_run(builder.clone());
        fixture.reply_with_text("a", "far");
        fixture.reply_with_text("b", reply);
        assert_eq!(fixture.take_step("c").inputs["x"], value);
    }
}

#[test]
fn a_join_gets_every_value_in_edge_order_whichever_finishes_first() {
    let builder = WorkflowBuilder::new("b, c>j, b>j")
        .with_output("b", "x")
        .with_output("c", "x");
    for order in [["b", "c"], ["c", "b"]] {
        let mut fixture =
            EngineFixture::with_started_run(builder.clone().with_required_input("j", "x"));
        order
            .iter()
            .for_each(|node| fixture.reply_with_text(node, &format!("Value ```{node}```.")));
        assert_eq!(
            fixture.take_step("j").inputs["x"],
            "2 values, one from each of these steps.\n\n\
             From c:\n````\nValue ```c```.\n````\n\n\
             From b:\n````\nValue ```b```.\n````"
        );
    }
}

#[test]
fn a_join_of_thirty_nodes_gets_thirty_labelled_values() {
    let nodes: Vec<_> = (0..30).map(|index| format!("n{index}")).collect();
    let paths: Vec<_> = nodes.iter().map(|node| format!("{node}>join")).collect();
    let builder = WorkflowBuilder::new(&paths.join(",")).with_required_input("join", "findings");
    let builder = nodes.iter().fold(builder, |builder, node| {
        builder.with_output(node, "findings")
    });
    let mut fixture = EngineFixture::with_started_run(builder);
    for node in &nodes {
        fixture.reply_with_text(node, &format!("Finding of {node}."));
    }
    let text = fixture.take_step("join").text;
    for node in &nodes {
        let expected = format!("From {node}:\n```\nFinding of {node}.\n```");
        assert!(text.contains(&expected), "{text}");
    }
}

#[test]
fn a_single_executed_branch_provides_its_value_without_a_label() {
    let builder = WorkflowBuilder::new("pick, l>j, r>j")
        .with_when("pick>l", "left")
        .with_otherwise("pick>r");
    let mut fixture = EngineFixture::with_started_run(
        builder
            .with_output("l", "x")
            .with_output("r", "x")
            .with_required_input("j", "x"),
    );
    fixture.reply_with_text("pick", "left");
    fixture.reply_with_text("l", "The value.");
    assert_eq!(fixture.take_step("j").inputs["x"], "The value.");
}

#[test]
fn any_node_reads_the_task_unless_an_ancestor_declares_that_name() {
    let builder = WorkflowBuilder::new("a>b")
        .with_output("a", "title")
        .with_optional_input("b", "task");
    let mut fixture = EngineFixture::with_started_run(builder.with_required_input("b", "title"));
    fixture.reply_with_text("a", "A better title");
    let inputs = fixture.take_step("b").inputs;
    assert_eq!(
        [&inputs["task"], &inputs["title"]],
        ["task", "A better title"]
    );
}

#[test]
fn an_input_without_a_provider_is_rejected_with_a_suggestion() {
    let builder = WorkflowBuilder::new("code>review>ship, lint").with_output("code", "patch");
    let builder = builder
        .with_output("ship", "url")
        .with_output("lint", "warnings");
    for (input, expected) in [
        ("pacth", "has an output \"pacth\" (did you mean \"patch\"?)"),
        ("breif", "(did you mean \"brief\"?)"),
        ("warnings", "add an edge from \"lint\""),
        ("url", "\"ship\" gives it but runs later"),
        (
            "zzz",
            "no node upstream of \"review\" has an output \"zzz\"",
        ),
    ] {
        let error = EngineFixture::new()
            .save_workflow(builder.clone().with_optional_input("review", input))
            .unwrap_err();
        assert_eq!(error.violations[0].field, "workflow.nodes[1].inputs[0]");
        assert!(error.message.contains(expected), "{error}");
    }
}

#[test]
fn a_stored_workflow_with_an_unprovided_input_still_runs_and_can_be_updated() {
    let mut fixture = EngineFixture::new();
    let mut stored_workflow =
        crate::graph::validate_workflow(WorkflowBuilder::new("a>b").0).unwrap();
    stored_workflow.nodes[1].inputs.push(v1::NodeInput {
        name: "pacth".into(),
        required: false,
    });
    fixture
        .apply_command(|engine, cx| engine.save_workflow(cx, &stored_workflow, None))
        .unwrap();
    fixture
        .update_workflow(|request| request.max_concurrent = Some(4))
        .unwrap();
    fixture.start_run("task");
    assert_eq!(fixture.run_to_completion(), "a b");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn an_input_matches_its_output_case_insensitively() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a>b")
            .with_output("a", "Plan")
            .with_required_input("b", "plan"),
    );
    fixture.reply_with_text("a", "go left");
    assert_eq!(fixture.take_step("b").inputs["plan"], "go left");
}

#[test]
fn a_missing_input_fails_the_run_only_if_it_is_required() {
    let builder = WorkflowBuilder::new("a>b")
        .with_output("a", "x")
        .with_output("a", "y");
    let mut fixture =
        EngineFixture::with_started_run(builder.clone().with_optional_input("b", "y"));
    fixture.reply_with_text("a", "OUTPUT x: 1");
    assert!(fixture.take_step("b").inputs.is_empty());

    let mut fixture =
        EngineFixture::with_started_run(builder.with_required_input("b", "y").with_fail_once("b"));
    fixture.reply_with_text("a", "OUTPUT x: 1");
    assert_eq!(fixture.get_failure_code(), FailureCode::MissingInput);
    assert_eq!(fixture.format_nodes(), "a:done b:failed");
}

#[test]
fn an_empty_reply_fails_a_step_that_declares_an_output() {
    let builder = WorkflowBuilder::new("quiet>a>b")
        .with_output("a", "x")
        .with_required_input("b", "x");
    let mut fixture = EngineFixture::with_started_run(builder.with_fail_once("a"));
    fixture.reply_with_text("quiet", "");
    for text in ["", "\u{feff} \r\n"].repeat(2) {
        fixture.reply_with_text("a", text);
    }
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
    assert_eq!(fixture.format_nodes(), "quiet:done a:failed b:queued");
    let cause = fixture.get_run().failure.unwrap().text;
    assert_eq!(cause, "the reply is empty, so it has no OUTPUT x");
}
