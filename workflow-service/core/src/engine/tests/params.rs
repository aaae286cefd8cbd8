//! A workflow's params and outputs.

use super::prelude::*;

fn build_workflow() -> WorkflowBuilder {
    WorkflowBuilder::new("a>b")
        .with_param("repo", None)
        .with_param("depth", Some("quick"))
        .with_required_input("a", "repo")
        .with_required_input("b", "depth")
}

#[test]
fn any_node_reads_a_param_or_its_default() {
    let mut fixture = EngineFixture::with_workflow(build_workflow());
    fixture.start_with_params(&[("Repo", "app")]).unwrap();
    assert_eq!(fixture.take_step("a").inputs["repo"], "app");
    fixture.complete_steps("a");
    assert_eq!(fixture.take_step("b").inputs["depth"], "quick");
    let params = fixture.get_run().task.unwrap().params;
    assert_eq!(
        format!("{params:?}"),
        r#"{"depth": "quick", "repo": "app"}"#
    );
}

#[test]
fn an_ancestor_s_output_overrides_a_param() {
    let mut fixture = EngineFixture::with_workflow(build_workflow().with_output("a", "depth"));
    fixture.start_with_params(&[("repo", "app")]).unwrap();
    fixture.reply_with_text("a", "full");
    assert_eq!(fixture.take_step("b").inputs["depth"], "full");
}

#[test]
fn an_unknown_or_missing_param_is_rejected() {
    let mut fixture = EngineFixture::with_workflow(build_workflow());
    let error = fixture.start_with_params(&[("rep", "app")]).unwrap_err();
    assert_eq!(error.reason, ErrorReason::InvalidRequest);
    let descriptions: Vec<_> = error
        .violations
        .iter()
        .map(|violation| &violation.description)
        .collect();
    assert_eq!(
        descriptions,
        [
            "the workflow flow has no param \"rep\"; it has repo, depth",
            "the workflow flow requires the param \"repo\""
        ]
    );
    fixture.assert_no_runs_remain();
}

#[test]
fn a_retry_keeps_the_params_that_the_workflow_still_has() {
    let mut fixture = EngineFixture::with_workflow(build_workflow());
    fixture.start_with_params(&[("repo", "app")]).unwrap();
    fixture.fail_step("a");
    let edited_workflow = WorkflowBuilder::new("a").with_param("repo", None);
    fixture
        .save_workflow(edited_workflow.with_required_input("a", "repo"))
        .unwrap();
    fixture.retry_run().unwrap();
    assert_eq!(fixture.take_step("a").inputs["repo"], "app");
}

#[test]
fn a_run_s_outputs_are_those_listed_or_else_those_of_its_final_nodes() {
    let workflow = WorkflowBuilder::new("a>b>c")
        .with_output("a", "draft")
        .with_output("b", "draft")
        .with_output("c", "summary");
    for (listed_names, expected) in [
        (vec![], r#"{"summary": "c"}"#),
        (vec!["draft".to_owned()], r#"{"draft": "b"}"#),
    ] {
        let workflow = workflow
            .clone()
            .modify_workflow(|workflow| workflow.outputs = listed_names);
        let mut fixture = EngineFixture::with_started_run(workflow);
        fixture.run_with_bot(|step| build_reply(&step.node_id));
        assert_eq!(format!("{:?}", fixture.get_run().outputs), expected);
        assert!(fixture.list_history()[0].outputs.is_empty());
    }
}

#[test]
fn invalid_params_outputs_and_child_nodes_are_rejected() {
    let workflow = WorkflowBuilder::new("a>b, c, d")
        .with_param("brief", None)
        .with_param("list", None)
        .with_param("LIST", None)
        .modify_workflow(|workflow| workflow.outputs = vec!["nothing".into()])
        .with_for_each("a", 0)
        .with_when("a>e", "yes")
        .with_for_each("c", 1)
        .with_approval("c")
        .with_call("d", "other")
        .modify_node("d", |node| node.prompt = "Do it.".into());
    let error = EngineFixture::new().save_workflow(workflow).unwrap_err();
    let fields: Vec<_> = error
        .violations
        .iter()
        .map(|violation| &violation.field["workflow.".len()..])
        .collect();
    assert_eq!(
        fields,
        [
            "params[2].name",
            "params[0].name",
            "nodes[0].for_each.max_parallel",
            "nodes[2].for_each",
            "nodes[3].prompt",
            "outputs[0]",
            "edges[1]"
        ]
    );
}

#[test]
fn a_card_carries_params() {
    let mut fixture = EngineFixture::with_workflow(build_workflow());
    let mut card = v1::Card {
        id: "card".into(),
        title: "Audit".into(),
        ..v1::Card::default()
    };
    let target = crate::engine::Target::Workflow("flow".into());
    let mut assign_card = |card: &v1::Card| {
        fixture.apply_command(|engine, cx| engine.assign_card(cx, card, &target, &"".into()))
    };
    let error = assign_card(&card).unwrap_err();
    assert!(
        error.message.contains("requires the param \"repo\""),
        "{error:?}"
    );
    card.params.insert("repo".into(), "app".into());
    assign_card(&card).unwrap();
    assert_eq!(fixture.poll_steps()[0].inputs["repo"], "app");
}
