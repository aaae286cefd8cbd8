//! The read-only views of the engine: lanes, leases, history and watch events.

use std::collections::BTreeMap;

use v1::{LeaseState, run_change::Change};

use super::prelude::*;
use crate::{
    engine::{ClearMode, state::view},
    ids::RunId,
};

fn list_task_ids(runs: &[v1::Run]) -> Vec<&str> {
    runs.iter()
        .map(|run| run.task.as_ref().unwrap().id.as_str())
        .collect()
}

#[test]
fn a_lane_counts_what_it_lists_and_each_run_has_its_own_status() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let [first_run, ..] = ["1", "2", "3", "4"].map(|task| fixture.start_run(task));
    fixture.select_run(&first_run).pause_run().unwrap();
    let lane = fixture.get_lane();
    assert_eq!(
        (lane.running_count, list_task_ids(&lane.running)),
        (2, vec!["1", "2"])
    );
    assert_eq!(
        (lane.queued_count, list_task_ids(&lane.queued)),
        (2, vec!["3", "4"])
    );
    assert_eq!(
        [lane.running[0].paused, lane.running[1].paused],
        [true, false]
    );
}

#[test]
fn a_failed_run_needs_attention_until_its_task_runs_again() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    fixture.fail_step("a");
    fixture.start_run("other");
    fixture.restart_service(SECOND);
    let lane = fixture.get_lane();
    let failure = lane.last.unwrap().failure.unwrap();
    assert!(lane.last_needs_attention && failure.at.is_some());
    assert_eq!(
        (failure.node_id.as_str(), failure.text.as_str()),
        ("a", "it broke")
    );

    fixture.start_run("task");
    assert!(!fixture.get_lane().last_needs_attention);
    fixture.complete_steps("a");
    let lane = fixture.get_lane();
    assert!(!lane.last_needs_attention);
    assert_eq!(lane.last.unwrap().status(), RunStatus::Done);
}

#[test]
fn without_a_task_id_only_a_retry_hides_a_failure() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let task = v1::Task {
        id: String::new(),
        ..build_task("same")
    };
    fixture.start_task("flow", task.clone()).unwrap();
    fixture.fail_step("a");
    let failed_run_id = fixture.run_id.clone();
    fixture.start_task("flow", task).unwrap();
    assert!(fixture.get_lane().last_needs_attention);
    fixture
        .apply_command(|engine, cx| engine.retry_run(cx, &failed_run_id, None, Default::default()))
        .unwrap();
    assert!(!fixture.get_lane().last_needs_attention);
}

#[test]
fn the_last_run_is_one_that_started_and_can_still_be_read() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a").with_max_concurrent(1));
    fixture.start_run("queued");
    fixture.stop_run();
    assert_eq!(fixture.get_lane().last, None);
    fixture.run_to_completion();
    assert_eq!(
        fixture.get_lane().last.as_ref(),
        fixture.list_history().first()
    );
    fixture.advance_time(30 * DAY);
    assert_eq!(fixture.get_lane().last, None);
}

#[test]
fn a_lease_is_listed_from_its_request_until_its_release() {
    let get_lease = |fixture: &EngineFixture| {
        let lease = fixture.store.state().list_leases(None, None).next()?;
        let bots = lease
            .bots
            .iter()
            .map(|bot| format!("{}{:?}", bot.node_id, bot.host_ids));
        Some((lease.state(), bots.collect::<String>()))
    };
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a>b"));
    fixture.stop_tree();
    fixture.start_run("task");
    assert_eq!(
        get_lease(&fixture),
        Some((LeaseState::Requested, "a[]b[]".into()))
    );
    fixture.start_tree();
    fixture.take_steps();
    let expected_bots = r#"a["host"]b[]"#;
    assert_eq!(
        get_lease(&fixture),
        Some((LeaseState::Held, expected_bots.into()))
    );
    fixture.stop_tree();
    fixture.stop_run();
    assert_eq!(
        get_lease(&fixture),
        Some((LeaseState::Releasing, expected_bots.into()))
    );
    fixture.start_tree();
    assert_eq!(get_lease(&fixture), None);
}

/// Performs one random action of a caller, a host, the tree service or the clock. Errors are
/// ignored.
fn perform_random_action(
    fixture: &mut EngineFixture,
    runs: &mut Vec<RunId>,
    rng: &mut fastrand::Rng,
) {
    fixture.select_run(rng.choice(&*runs).unwrap());
    let host = *rng.choice(&[HOST, "other"]).unwrap();
    match rng.u8(..24) {
        0..3 => runs.push(fixture.start_run(&runs.len().to_string())),
        3..8 => _ = fixture.take_steps_as(host),
        8..16 => {
            let recent_steps = &fixture.steps[fixture.steps.len().saturating_sub(3)..];
            let reply = if rng.u8(..5) == 0 {
                build_failed_reply("no")
            } else {
                build_reply("ok")
            };
            if let Some(step) = rng.choice(recent_steps).cloned() {
                fixture.report_step(&step, Kind::Reply(reply));
            }
        }
        16 => _ = fixture.pause_run(),
        17 => _ = fixture.resume_run(),
        18 if rng.bool() => fixture.stop_run(),
        18 => _ = fixture.clear_lane("flow", ClearMode::Reset),
        19 => _ = fixture.update_workflow(|request| request.same_host = Some(rng.bool())),
        20 => fixture.disconnect_host(host),
        21 => fixture.advance_time(rng.u32(..50) * MINUTE),
        22 => fixture.stop_tree(),
        _ => fixture.start_tree(),
    }
}

#[test]
fn watch_events_match_reads_and_logs_are_append_only() {
    let builder = WorkflowBuilder::new("a>b>j, a>c>j")
        .with_fail_once("b")
        .with_on_fail("c>a", 1);
    let builder = builder
        .with_when("a>gate", "ok")
        .with_approval("gate")
        .with_when("a>never", "no");
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture = EngineFixture::with_started_run(builder.clone());
        let (mut runs, mut watched_runs) = (vec![fixture.run_id.clone()], BTreeMap::new());
        let mut logs = BTreeMap::new();
        for _ in 0..60 {
            perform_random_action(&mut fixture, &mut runs, &mut rng);
            for change in fixture.store.take_events() {
                match change.change.unwrap() {
                    Change::Run(run) => _ = watched_runs.insert(run.id.clone(), run),
                    Change::Node(node) => {
                        let nodes = &mut watched_runs.get_mut(&change.run_id).unwrap().nodes;
                        let mut matching_nodes = nodes
                            .iter_mut()
                            .filter(|watched_node| watched_node.id == node.id);
                        matching_nodes
                            .next()
                            .into_iter()
                            .for_each(|watched_node| *watched_node = node.clone());
                    }
                    Change::Usage(usage) => {
                        watched_runs.get_mut(&change.run_id).unwrap().usage = Some(usage)
                    }
                    Change::WorkflowVersion(_) | Change::WorkflowDeleted(_) => {}
                }
            }
            for run in &runs {
                let expected = match fixture.select_run(run).get_status() {
                    RunStatus::Queued => fixture.store.state().build_run_summary(run),
                    _ => view::summarize_run(fixture.get_run()),
                };
                assert_eq!(watched_runs[run.as_str()], expected, "seed {seed}");
                let (previous_events, current_events) = (
                    logs.entry(run.clone()).or_insert_with(Vec::new),
                    fixture.list_events(),
                );
                assert!(
                    current_events.starts_with(previous_events),
                    "seed {seed}: the log was rewritten"
                );
                *previous_events = current_events;
            }
        }
    }
}
