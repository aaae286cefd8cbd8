//! Work that continues from a restored backup.

use copse_core::{Timestamp, state::StateMachine};

use super::prelude::*;
use crate::engine::Engine;

/// Restores the current state 30 days later, into a server that has been running meanwhile.
fn restore_backup(fixture: &mut EngineFixture) {
    fixture.store.simulate_outage(30 * DAY);
    fixture.tree.leases.clear();
    fixture.stop_tree();
    fixture.apply_infallible_command(Engine::resume_from_backup);
    assert_eq!(
        fixture.take_steps_as("early"),
        "",
        "a step preceded its lease"
    );
    fixture.start_tree();
    fixture.advance_time(std::time::Duration::ZERO);
    // A running server grants no grace period, so no timeout of a step or a host may be due.
    let timers = &fixture.store.state().indexes().timers;
    let due_timer = timers
        .get_next(Timestamp::EPOCH)
        .filter(|(deadline, _)| *deadline <= fixture.store.now());
    assert_eq!(due_timer, None);
}

#[test]
fn a_held_step_is_repeated_and_its_old_token_is_rejected() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b>d, a>c>d"));
    fixture.complete_steps("a");
    let poll = v1::PollRequest {
        max_steps: 1,
        heartbeat_timeout: MINUTE.try_into().ok(),
        ..build_poll(HOST)
    };
    let old_step = fixture.send_poll(poll).unwrap().steps.remove(0);
    restore_backup(&mut fixture);

    assert!(fixture.tree.leases.contains_key(&fixture.run_id));
    let status = fixture.report_step(&old_step, Kind::Reply(build_reply("late")));
    assert_eq!(status, ReportStatus::HostLost);
    assert_eq!(fixture.run_to_completion(), "b c d");
    assert_eq!(fixture.withdrawals[0].token, old_step.token);
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert!(
        fixture
            .list_event_texts()
            .iter()
            .any(|text| text.contains("restored from a backup"))
    );
}

#[test]
fn an_approval_gets_its_whole_timeout_and_queued_and_paused_runs_stay_so() {
    let workflow = WorkflowBuilder::new("gate>a")
        .with_approval("gate")
        .with_output("gate", "decision");
    let mut fixture = EngineFixture::with_workflow(
        WorkflowBuilder::new("x")
            .with_id("other")
            .with_max_concurrent(1),
    );
    fixture.start_task("other", build_task("paused")).unwrap();
    fixture.pause_run().unwrap();
    let paused_run = fixture.run_id.clone();
    fixture.start_task("other", build_task("queued")).unwrap();
    let queued_run = fixture.run_id.clone();
    fixture.save_workflow(workflow).unwrap();
    fixture.start_run("waiting");
    restore_backup(&mut fixture);

    fixture.advance_time(60 * MINUTE);
    fixture
        .answer_approval("gate", "decision", "approve")
        .unwrap();
    assert_eq!(fixture.run_to_completion(), "a");
    assert_eq!(
        fixture.select_run(&queued_run).get_status(),
        RunStatus::Queued
    );
    fixture.select_run(&paused_run).resume_run().unwrap();
    assert_eq!(fixture.run_to_completion(), "x x");
}

#[test]
fn the_tasks_that_a_held_turn_delegated_continue() {
    let mut fixture = EngineFixture::new();
    fixture.register_bots("lead/dev");
    fixture.delegate_as_owner("lead", "plan");
    let turn = fixture.take_turn("lead");
    let (child, _) = fixture.delegate_in_step(&turn, "dev", "code").unwrap();
    fixture.take_turn("dev");
    restore_backup(&mut fixture);

    fixture.run_to_completion();
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(
        fixture.select_run(&child.id.as_str().into()).get_status(),
        RunStatus::Done
    );
}
