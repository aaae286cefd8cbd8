use copse_proto::v1::{ErrorReason, NodePosition};

use super::{test_builder::WorkflowBuilder, validate_workflow};

/// Returns the fields that validation rejects, without the `workflow.` prefix.
fn get_invalid_fields(builder: WorkflowBuilder) -> Vec<String> {
    let Err(error) = validate_workflow(builder.0) else {
        return Vec::new();
    };
    assert_eq!(error.reason, ErrorReason::InvalidWorkflow);
    let fields = error.violations.iter().map(|violation| &violation.field);
    fields.map(|field| field.replace("workflow.", "")).collect()
}

#[test]
fn defaults_are_filled_in_and_names_trimmed() {
    let builder =
        WorkflowBuilder::new("a>b").modify_node("b", |node| node.name = "\u{feff} Bee\r\n".into());
    let workflow = validate_workflow(builder.0).unwrap();
    let names = [
        &workflow.name,
        &workflow.nodes[0].name,
        &workflow.nodes[1].name,
    ];
    assert_eq!(names, ["flow", "a", "Bee"]);
    assert_eq!(workflow.max_concurrent, Some(2));
    assert_eq!(workflow.step_timeout_minutes, Some(45));
}

#[test]
fn every_violation_is_reported_at_once_with_its_field() {
    let builder = WorkflowBuilder::new("a>b>c>b, a>gone, a>b")
        .with_max_concurrent(9)
        .with_required_input("c", "x");
    let builder = builder.modify_node("a", |node| node.bot_id = "@friend".into());
    let builder = builder.modify_workflow(|workflow| workflow.nodes[3].id = "a".into());
    let expected = [
        "max_concurrent",
        "nodes[0].bot_id",
        "nodes[3].id",
        "edges[3].target",
        "edges[4]",
        "edges[2]",
        "nodes[2].inputs[0]",
    ];
    assert_eq!(get_invalid_fields(builder), expected);
}

#[test]
fn a_node_cannot_depend_on_itself() {
    assert_eq!(
        get_invalid_fields(WorkflowBuilder::new("a>a")),
        ["edges[0]"]
    );
}

#[test]
fn an_input_needs_a_provider_upstream_unless_it_reads_the_task() {
    let builder = WorkflowBuilder::new("a>b, c").with_output("c", "x");
    assert!(
        get_invalid_fields(
            builder
                .clone()
                .with_required_input("a", "task")
                .with_required_input("b", "task")
        )
        .is_empty()
    );
    for builder in [
        builder.clone().with_required_input("b", "x"),
        builder.with_optional_input("b", "x"),
    ] {
        assert_eq!(get_invalid_fields(builder), ["nodes[1].inputs[0]"]);
    }
}

#[test]
fn port_names_are_single_words_that_differ_by_more_than_case() {
    let builder = WorkflowBuilder::new("a")
        .with_output("a", "pr_url-2")
        .with_output("a", "结论");
    let builder = builder
        .with_output("a", "two words")
        .with_output("a", "PR_URL-2");
    let expected = ["nodes[0].outputs[2].name", "nodes[0].outputs[3].name"];
    assert_eq!(get_invalid_fields(builder), expected);
}

#[test]
fn limits_are_enforced_at_their_boundaries() {
    let build_chain = |length| {
        let ids: Vec<_> = (0..length).map(|index: u32| index.to_string()).collect();
        WorkflowBuilder::new(&ids.join(">"))
    };
    assert!(get_invalid_fields(build_chain(256)).is_empty());
    assert_eq!(get_invalid_fields(build_chain(257)), ["nodes"]);
    assert_eq!(
        get_invalid_fields(build_chain(1).modify_workflow(|workflow| workflow.nodes.clear())),
        ["nodes"]
    );
    let many_outputs_builder = (0..9).fold(build_chain(1), |builder, index| {
        builder.with_output("0", &index.to_string())
    });
    assert_eq!(
        get_invalid_fields(many_outputs_builder),
        ["nodes[0].outputs"]
    );
    for (minutes, error_count) in [(0, 1), (1, 0), (120, 0), (121, 1)] {
        let timeout_builder = build_chain(1)
            .modify_workflow(|workflow| workflow.step_timeout_minutes = Some(minutes));
        assert_eq!(get_invalid_fields(timeout_builder).len(), error_count);
    }
}

#[test]
fn a_position_is_kept_if_it_is_finite() {
    let build_with_position = |x| {
        WorkflowBuilder::new("a")
            .modify_node("a", |node| node.position = Some(NodePosition { x, y: 2.0 }))
    };
    assert_eq!(
        validate_workflow(build_with_position(-1.5).0)
            .unwrap()
            .nodes[0]
            .position
            .unwrap()
            .x,
        -1.5
    );
    assert_eq!(
        get_invalid_fields(build_with_position(f64::NAN)),
        ["nodes[0].position"]
    );
}

#[test]
fn a_back_edge_targets_an_upstream_node_and_is_bounded() {
    let create_builder = || WorkflowBuilder::new("a>b, a>c");
    assert!(
        get_invalid_fields(
            create_builder()
                .with_loop("b>a", 8)
                .with_on_fail("b>a", 1)
                .with_loop("c>c", 1)
        )
        .is_empty()
    );
    assert_eq!(
        get_invalid_fields(create_builder().with_loop("b>c", 3)),
        ["edges[2].target"]
    );
    assert_eq!(
        get_invalid_fields(create_builder().with_on_fail("a>b", 3)),
        ["edges[2].target"]
    );
    assert_eq!(
        get_invalid_fields(create_builder().with_loop("b>a", 2).with_loop("b>a", 3)),
        ["edges[3]"]
    );
    let out_of_range_builder = create_builder().with_loop("b>a", 0).with_on_fail("b>a", 9);
    assert_eq!(
        get_invalid_fields(out_of_range_builder),
        ["edges[2].loop.max", "edges[3].on_fail.max"]
    );
    let default_max_builder = create_builder()
        .with_loop("b>a", 1)
        .modify_last_edge(|edge| edge.r#loop = Some(Default::default()));
    assert_eq!(
        validate_workflow(default_max_builder.0).unwrap().edges[2]
            .r#loop
            .as_ref()
            .unwrap()
            .max,
        Some(3)
    );
}

#[test]
fn a_condition_reads_a_declared_output_and_has_one_form() {
    let create_builder = || WorkflowBuilder::new("a").with_when("a>b", "go");
    let undeclared_output_builder = create_builder()
        .with_loop("a>a", 2)
        .with_until("ok")
        .modify_node("a", |node| node.outputs.clear());
    assert_eq!(
        get_invalid_fields(undeclared_output_builder),
        ["edges[0].when.output", "edges[1].loop.until.output"]
    );
    assert_eq!(
        get_invalid_fields(create_builder().with_when("a>c", " ")),
        ["edges[1].when.eq"]
    );
    let conflicting_builder =
        create_builder().modify_last_edge(|edge| edge.when.as_mut().unwrap().otherwise = true);
    assert_eq!(get_invalid_fields(conflicting_builder), ["edges[0].when"]);
    let two_kinds_builder = create_builder()
        .with_when("a>a", "x")
        .modify_last_edge(|edge| edge.on_fail = Some(Default::default()));
    assert_eq!(get_invalid_fields(two_kinds_builder), ["edges[1]"]);
}

#[test]
fn loops_that_deadlock_are_rejected() {
    let crossed_loops_builder = WorkflowBuilder::new("a1>a2, b1>b2, a1>b2, b1>a2");
    let crossed_loops_builder = crossed_loops_builder
        .with_loop("a2>a1", 2)
        .with_loop("b2>b1", 2);
    assert_eq!(
        get_invalid_fields(crossed_loops_builder),
        ["edges[4]", "edges[5]"]
    );
}

#[test]
fn fail_at_max_requires_a_loop_exit() {
    let builder = WorkflowBuilder::new("a>b")
        .with_loop("b>a", 2)
        .with_fail_at_max();
    assert_eq!(
        get_invalid_fields(builder.clone()),
        ["edges[1].loop.fail_at_max"]
    );
    assert!(get_invalid_fields(builder.with_until("ok")).is_empty());
}

#[test]
fn an_approval_has_no_bot_and_a_bounded_timeout() {
    let builder = WorkflowBuilder::new("a")
        .with_approval("a")
        .modify_node("a", |node| {
            node.approval.as_mut().unwrap().timeout_days = Some(91);
            node.tools = vec!["github".into()];
        });
    assert_eq!(
        get_invalid_fields(builder),
        ["nodes[0].approval.timeout_days", "nodes[0].tools"]
    );
}
