//! An answer authorizes only the work that the workflow defined when the approval was requested.

use super::prelude::*;

fn build_refund(amount: &str) -> WorkflowBuilder {
    let builder = WorkflowBuilder::new("draft>gate, refund>notify").with_approval("gate");
    let builder = builder.with_when("gate>refund", "yes");
    builder.modify_node("refund", |node| node.prompt = format!("Refund {amount}."))
}

fn start_run_until_approval() -> EngineFixture {
    let mut fixture = EngineFixture::with_started_run(build_refund("10"));
    fixture.complete_steps("draft");
    fixture
}

#[test]
fn a_save_that_changes_a_later_step_asks_an_open_approval_again() {
    let mut fixture = start_run_until_approval();
    let stale_answer = fixture.build_answer("gate", "verdict", "yes");
    fixture.save_workflow(build_refund("10,000")).unwrap();

    let error = fixture.send_answer(stale_answer).unwrap_err();
    assert_eq!(error.reason, ErrorReason::WrongRunState);
    assert!(error.message.contains("a save changed"), "{error}");
    let gate = fixture.get_node("gate");
    assert_eq!(gate.attempts, 2);
    assert!(gate.question.contains("\"refund\" may have changed"));
    assert_eq!(fixture.take_steps(), "");

    fixture.answer_approval("gate", "verdict", "yes").unwrap();
    assert_eq!(fixture.run_to_completion(), "refund notify");
}

#[test]
fn any_change_at_or_after_the_approval_asks_again() {
    let edited_workflows = [
        build_refund("10").modify_node("gate", |node| node.prompt = "Refund all?".into()),
        build_refund("10").modify_node("notify", |node| node.tools = vec!["bank".into()]),
        build_refund("10").modify_node("notify", |node| node.model = "other".into()),
        build_refund("10").with_otherwise("gate>notify"),
        build_refund("10").with_loop("notify>refund", 8),
        build_refund("10").modify_workflow(|workflow| {
            workflow.nodes.retain(|node| node.id != "notify");
            workflow.edges.retain(|edge| edge.target != "notify");
        }),
    ];
    for edited_workflow in edited_workflows {
        let mut fixture = start_run_until_approval();
        fixture.save_workflow(edited_workflow).unwrap();
        assert_eq!(
            fixture.format_nodes().split(' ').nth(1),
            Some("gate:awaiting_answer")
        );
        assert_eq!(fixture.get_node("gate").attempts, 2);
    }
}

#[test]
fn a_save_that_changes_nothing_after_the_approval_leaves_it_open() {
    let mut fixture = start_run_until_approval();
    let edited_workflow = build_refund("10")
        .with_max_concurrent(5)
        .modify_workflow(|workflow| workflow.description = "New text.".into())
        .modify_workflow(|workflow| workflow.edges.reverse())
        .modify_node("draft", |node| node.prompt = "New prompt.".into())
        .modify_node("refund", |node| {
            node.position = Some(v1::NodePosition { x: 1.0, y: 2.0 })
        });
    fixture.save_workflow(edited_workflow).unwrap();
    assert_eq!(fixture.get_node("gate").attempts, 1);
}

#[test]
fn an_answer_that_no_step_has_acted_on_is_asked_again() {
    let mut fixture = start_run_until_approval();
    fixture.answer_approval("gate", "verdict", "yes").unwrap();
    let mut started_fixture = fixture.clone();
    let offer = fixture.offer_step_to(HOST);
    fixture.save_workflow(build_refund("10,000")).unwrap();
    assert_eq!(
        fixture.format_nodes(),
        "draft:done gate:awaiting_answer refund:queued notify:queued"
    );
    let accept_report = Kind::Accepted(v1::StepAccepted {});
    assert_eq!(
        fixture.report_step(&offer, accept_report),
        ReportStatus::Withdrawn
    );

    started_fixture.take_steps();
    started_fixture
        .save_workflow(build_refund("10,000"))
        .unwrap();
    assert_eq!(
        started_fixture.format_nodes(),
        "draft:done gate:done refund:running notify:queued"
    );
}

#[test]
fn a_retry_does_not_keep_an_approval_of_other_work() {
    let mut fixture = EngineFixture::with_started_run(build_refund("10").with_max_concurrent(1));
    fixture.complete_steps("draft");
    fixture.answer_approval("gate", "verdict", "yes").unwrap();
    fixture.fail_step("refund");
    let failed_run_id = fixture.run_id.clone();

    let mut unchanged_fixture = fixture.clone();
    unchanged_fixture.retry_run().unwrap();
    assert_eq!(unchanged_fixture.run_to_completion(), "refund notify");

    let mut queued_fixture = fixture.clone();
    let other_run_id = queued_fixture.start_run("other");
    queued_fixture
        .select_run(&failed_run_id)
        .retry_run()
        .unwrap();
    let retry_id = queued_fixture.run_id.clone();
    queued_fixture
        .save_workflow(build_refund("10,000").with_max_concurrent(1))
        .unwrap();
    queued_fixture.select_run(&other_run_id).stop_run();
    queued_fixture.select_run(&retry_id);

    fixture
        .save_workflow(build_refund("10,000").with_max_concurrent(1))
        .unwrap();
    fixture.retry_run().unwrap();
    for fixture in [fixture, queued_fixture] {
        assert_eq!(
            fixture.format_nodes(),
            "draft:done gate:awaiting_answer refund:queued notify:queued"
        );
    }
}
