//! Parallel branches and their join nodes.

use super::prelude::*;

/// Completes the run's steps in every order that the graph allows, and returns the orders.
fn list_completion_orders(mut fixture: EngineFixture, prefix: &str) -> Vec<String> {
    fixture.take_steps();
    let is_running = |node: &v1::RunNode| node.status() == v1::NodeStatus::Running;
    let running_nodes: Vec<_> = fixture
        .get_run()
        .nodes
        .into_iter()
        .filter(is_running)
        .collect();
    if running_nodes.is_empty() {
        assert_eq!(fixture.get_status(), RunStatus::Done);
        return vec![prefix.into()];
    }
    let orders = running_nodes.iter().flat_map(|node| {
        let mut fixture = fixture.clone();
        fixture.complete_steps(&node.id);
        list_completion_orders(fixture, &format!("{prefix}{}", node.id))
    });
    orders.collect()
}

#[test]
fn a_join_runs_once_and_last_in_every_completion_order() {
    let fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b>j, a>c>d>j"));
    assert_eq!(
        list_completion_orders(fixture, ""),
        ["abcdj", "acbdj", "acdbj"]
    );
}

#[test]
fn nodes_that_are_ready_together_are_offered_in_edge_order() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("x, y, z, a>z, a>x, a>y"));
    fixture.complete_steps("a");
    assert_eq!(fixture.take_steps(), "z x y");
}

#[test]
fn every_root_starts_and_the_run_waits_for_them_all() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("lone, a>b"));
    assert_eq!(fixture.take_steps(), "a lone");
    fixture.complete_steps("a b");
    assert_eq!(fixture.get_status(), RunStatus::Running);
    fixture.complete_steps("lone");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_failure_withdraws_the_sibling_and_starts_no_successor() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b>j, a>c>j"));
    fixture.complete_steps("a");
    fixture.fail_step("b");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
    assert_eq!(fixture.format_nodes(), "a:done b:failed j:queued c:failed");
    assert_eq!(fixture.take_steps(), "");
    assert_eq!(fixture.withdrawals[0].node_id, "c");
    let failure = fixture.get_run().failure.unwrap();
    assert_eq!([failure.node_id, failure.text], ["b", "it broke"]);
}

#[test]
fn the_built_in_weekly_workflow_runs_to_completion() {
    let mut fixture = EngineFixture::new();
    fixture
        .start_task("Weekly REPORT", build_task("task"))
        .unwrap();
    assert_eq!(fixture.run_to_completion(), "researcher analyst writer");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}
