//! Turns that a save, a stop or a budget interrupts.

use copse_core::budget::Budget;

use super::{prelude::*, usage::build_usage_reply};

fn build_workflow(assignee: &str) -> WorkflowBuilder {
    WorkflowBuilder::new("a")
        .with_param("list", Some("p\nq"))
        .with_assignee("a", assignee)
        .with_output("a", "out")
        .with_fail_once("a")
}

fn create_fixture() -> EngineFixture {
    let mut fixture = EngineFixture::with_workflow(build_workflow("lead"));
    fixture.register_bots("lead/dev");
    fixture
}

/// Returns a fixture in which `lead` has delegated to `dev`, and the turns of both.
fn start_delegation() -> (EngineFixture, v1::Step, v1::Step) {
    let mut fixture = create_fixture();
    fixture.start_run("task");
    let lead_turn = fixture.take_turn("lead");
    fixture.delegate_in_step(&lead_turn, "dev", "code").unwrap();
    let dev_turn = fixture.take_turn("dev");
    (fixture, lead_turn, dev_turn)
}

#[test]
fn a_retry_of_the_run_does_not_repeat_a_finished_turn() {
    let (mut fixture, lead_turn, _) = start_delegation();
    fixture.reply_to_step(&lead_turn, build_reply("waiting"));
    fixture.stop_run();
    fixture.retry_run().unwrap();
    assert_eq!(fixture.take_turn("lead").turn, 2);
}

#[test]
fn a_turn_does_not_wait_for_delegations_that_a_save_stopped() {
    let (mut fixture, ..) = start_delegation();
    fixture.stop_tree();
    let with_command =
        WorkflowBuilder::new("a, b").modify_node("a", |node| node.command = "make".into());
    fixture.save_workflow(with_command).unwrap();
    fixture.save_workflow(build_workflow("lead")).unwrap();
    fixture.start_tree();
    let step = fixture.take_turn("lead");
    assert!(step.text.contains("Failure of \"DEV\""), "{}", step.text);
    fixture.reply_to_step(&step, build_reply("final"));
    assert_eq!(fixture.get_run().outputs["out"], "final");
}

#[test]
fn a_node_that_becomes_a_for_each_after_delegating_runs_each_item_once() {
    let (mut fixture, lead_turn, _) = start_delegation();
    let workflow = build_workflow("").with_for_each("a", 1);
    fixture.save_workflow(workflow).unwrap();
    fixture.reply_to_step(&lead_turn, build_failed_reply("broken"));
    let node_ids = fixture.run_with_bot(|step| build_reply(&step.inputs["item"]));
    assert_eq!(node_ids, "a a");
    assert_eq!(fixture.get_run().outputs["out"], r#"["p","q"]"#);
}

#[test]
fn a_save_that_removes_a_ready_node_stops_its_delegations() {
    let (mut fixture, lead_turn, _) = start_delegation();
    fixture.reply_to_step(&lead_turn, build_failed_reply("broken"));
    fixture.save_workflow(WorkflowBuilder::new("b")).unwrap();
    assert_eq!(fixture.list_children()[0].status(), RunStatus::Failed);
    assert_eq!(fixture.run_to_completion(), "b");
}

#[test]
fn a_save_gives_a_ready_step_to_its_new_assignee() {
    let mut fixture = create_fixture();
    fixture.start_run("task");
    fixture.save_workflow(build_workflow("dev")).unwrap();
    fixture.take_turn("dev");
}

#[test]
fn a_removed_bot_that_a_save_has_replaced_does_not_fail_the_run() {
    let mut fixture = create_fixture();
    fixture.start_run("task");
    let step = fixture.take_turn("lead");
    fixture.stop_tree();
    fixture.reply_to_step(&step, build_failed_reply("broken"));
    fixture.tree.bots.0.remove("lead");
    fixture.save_workflow(build_workflow("dev")).unwrap();
    fixture.start_tree();
    fixture.take_turn("dev");
}

#[test]
fn the_poll_in_a_report_that_spends_the_budget_gets_no_step_of_a_child() {
    let mut fixture = create_fixture();
    let budget = Budget {
        max_tokens: None,
        max_cost_micros: Some(5),
    };
    let workflow =
        build_workflow("lead").modify_workflow(|workflow| workflow.budget = budget.into());
    fixture.save_workflow(workflow).unwrap();
    fixture.start_run("task");
    let step = fixture.take_turn("lead");
    fixture.delegate_in_step(&step, "dev", "code").unwrap();
    let request = v1::ReportRequest {
        poll: Some(build_poll(HOST)),
        ..build_report(&step, Kind::Reply(build_usage_reply(5)))
    };
    assert_eq!(
        fixture.send_report(request).unwrap().poll.unwrap().steps,
        []
    );
    assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);
}
