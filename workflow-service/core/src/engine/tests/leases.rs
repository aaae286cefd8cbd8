//! The lease and release of a run's bots, at the tree service and the hosts.

use super::prelude::*;

#[test]
fn no_step_is_offered_until_the_lease_is_confirmed() {
    let mut fixture = EngineFixture::with_workflow(
        WorkflowBuilder::new("a>b").modify_node("b", |b| b.tools = vec!["github".into()]),
    );
    fixture.stop_tree();
    let run_id = fixture.start_run("task");
    assert_eq!(fixture.take_steps(), "");
    fixture.start_tree();
    assert_eq!(fixture.tree.leases[&run_id].bots[1].connectors, ["github"]);
    assert_eq!(
        fixture.take_step("a").bot.unwrap().id,
        format!("run:{run_id}:a")
    );
    fixture.complete_steps("a b");
    assert!(fixture.tree.leases.is_empty() && fixture.tree.released_run_ids.contains(&run_id));
}

#[test]
fn the_wait_for_a_lease_is_bounded_and_a_late_one_is_still_released() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    fixture.stop_tree();
    let run_id = fixture.start_run("task");
    let delayed_batch = fixture.store.state().build_lease_batch();
    fixture.advance_time(MINUTE);
    fixture.apply_infallible_command(|engine, cx| engine.confirm_lease_batch(cx, &delayed_batch));
    assert_eq!(fixture.take_steps(), "");
    fixture.start_tree();
    assert_eq!(fixture.get_failure_code(), FailureCode::LeaseFailed);
    assert!(fixture.tree.released_run_ids.contains(&run_id));
}

#[test]
fn a_stopped_run_is_pending_until_the_tree_confirms() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.stop_tree();
    fixture.stop_run();
    let run = fixture.get_run();
    assert!(run.paused && run.release_pending && run.status() == RunStatus::Running);
    fixture.start_tree();
    assert_eq!(fixture.get_failure_code(), FailureCode::Stopped);
    assert!(!fixture.get_run().paused && !fixture.get_run().release_pending);
}

#[test]
fn a_host_is_notified_of_a_release_until_it_confirms_or_a_day_passes() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b"));
    fixture.complete_steps("a");
    fixture.stop_run();
    let poll_releases =
        |fixture: &mut EngineFixture, host| fixture.send_poll(build_poll(host)).unwrap().releases;
    assert_eq!(poll_releases(&mut fixture, "other"), []);
    for _ in 0..2 {
        let bots = poll_releases(&mut fixture, HOST).remove(0).bot_ids;
        assert_eq!(bots, [format!("run:{}:a", fixture.run_id)]);
    }
    let mut unconfirmed_fixture = fixture.clone();
    unconfirmed_fixture.advance_time(DAY);
    assert_eq!(poll_releases(&mut unconfirmed_fixture, HOST), []);
    let confirmation = v1::ReportRequest {
        host_id: HOST.into(),
        released_run_ids: vec![fixture.run_id.to_string()],
        ..Default::default()
    };
    fixture.send_report(confirmation).unwrap();
    assert_eq!(poll_releases(&mut fixture, HOST), []);
}

/// Starts a run, then changes the tools of `ship` during a tree outage, so the run needs a new
/// lease and cannot get it.
fn save_while_tree_is_down(builder: WorkflowBuilder) -> EngineFixture {
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.take_steps();
    fixture.stop_tree();
    fixture
        .save_workflow(builder.modify_node("ship", |node| node.tools = vec!["github".into()]))
        .unwrap();
    fixture
}

#[test]
fn a_run_that_waits_only_for_approvals_survives_a_tree_outage() {
    let builder = WorkflowBuilder::new("first>second>ship")
        .with_approval("first")
        .with_approval("second");
    let mut fixture = save_while_tree_is_down(builder);
    for approval in ["first", "second"] {
        fixture.advance_time(10 * MINUTE);
        fixture.answer_approval(approval, "", "yes").unwrap();
    }
    assert_eq!(
        fixture.take_steps(),
        "",
        "no step is offered before its lease"
    );

    let mut outage_fixture = fixture.clone();
    outage_fixture.advance_time(59 * SECOND);
    assert_eq!(outage_fixture.get_status(), RunStatus::Running);
    outage_fixture.advance_time(2 * SECOND);
    assert_eq!(
        outage_fixture.get_run().failure.unwrap().code(),
        FailureCode::LeaseFailed
    );

    fixture.start_tree();
    assert_eq!(fixture.take_step("ship").bot.unwrap().tools, ["github"]);
    fixture.complete_steps("ship");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn a_running_step_survives_a_tree_outage() {
    let mut fixture = save_while_tree_is_down(WorkflowBuilder::new("code>ship"));
    fixture.advance_time(10 * MINUTE);
    fixture.start_tree();
    fixture.complete_steps("code ship");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}
