//! The gauges of approvals, steps and hosts, and the counters of usage.

use std::time::Duration;

use copse_core::state::StateMachine;

use super::{prelude::*, usage::build_usage_reply};
use crate::engine::{Editor, Engine, telemetry::STEP_USAGE};

impl EngineFixture {
    /// Returns the value of the gauge `name`, and asserts that a new replica has the same value.
    fn read_gauge(&self, name: &str) -> usize {
        let mut gauges = Engine::GAUGES.iter();
        let (_, read_value) = gauges.find(|(metric, _)| metric.name == name).unwrap();
        let value = read_value(self.store.state());
        assert_eq!(read_value(&self.store.load_state()), value, "{name}");
        value
    }

    fn poll_with_heartbeat(&mut self, host: &str, labels: &[&str]) -> Vec<v1::Step> {
        let request = v1::PollRequest {
            max_steps: 1,
            heartbeat_timeout: Duration::from_mins(1).try_into().ok(),
            labels: labels.iter().map(|label| (*label).into()).collect(),
            ..build_poll(host)
        };
        self.send_poll(request).unwrap().steps
    }
}

#[test]
fn an_approval_is_counted_with_its_start_time_until_its_run_ends() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a").with_approval("a"));
    let read_start_time = |fixture: &EngineFixture| Engine::AGE_GAUGES[0].1(fixture.store.state());
    let mut approvals = Vec::new();
    for task in ["first", "second"] {
        approvals.push((fixture.start_run(task), fixture.store.now()));
        fixture.advance_time(DAY);
    }
    for (index, (run_id, started_at)) in approvals.iter().enumerate() {
        assert_eq!(fixture.read_gauge("copse_waiting_approvals"), 2 - index);
        assert_eq!(read_start_time(&fixture), Some(*started_at));
        fixture.select_run(run_id).stop_run();
    }
    assert_eq!(fixture.read_gauge("copse_waiting_approvals"), 0);
    assert_eq!(read_start_time(&fixture), None);
}

#[test]
fn a_step_is_deferred_until_its_delay_ends() {
    let builder = WorkflowBuilder::new("a, gate").with_approval("gate");
    let mut fixture = EngineFixture::with_started_run(builder);
    let step = fixture.take_step("a");
    assert_eq!(fixture.read_gauge("copse_deferred_steps"), 0);
    fixture.report_step(&step, Kind::RetryLater(v1::StepRetryLater::default()));
    assert_eq!(fixture.read_gauge("copse_deferred_steps"), 1);
    fixture.advance_time(2 * MINUTE);
    assert_eq!(fixture.read_gauge("copse_deferred_steps"), 0);
}

#[test]
fn each_live_host_is_counted_once() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a, b"));
    assert_eq!(fixture.poll_with_heartbeat("busy", &["gpu"]).len(), 1);
    assert_eq!(fixture.take_steps_as("no-heartbeat").len(), 1);
    assert_eq!(fixture.poll_with_heartbeat("idle", &[]).len(), 0);
    assert_eq!(fixture.read_gauge("copse_live_hosts"), 3);
    fixture.disconnect_host("idle");
    assert_eq!(fixture.read_gauge("copse_live_hosts"), 2);
    fixture.advance_time(2 * MINUTE);
    assert_eq!(fixture.read_gauge("copse_live_hosts"), 0);
}

#[test]
fn a_step_lacks_a_host_unless_a_capable_host_is_live_or_its_run_is_paused() {
    let builder = ["a", "b"]
        .into_iter()
        .fold(WorkflowBuilder::new("a, b"), |builder, id| {
            builder.modify_node(id, |node| node.runs_on = vec!["gpu".into()])
        });
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.poll_with_heartbeat("plain", &[]);
    assert_eq!(fixture.read_gauge("copse_steps_without_host"), 2);
    fixture.pause_run().unwrap();
    assert_eq!(fixture.read_gauge("copse_steps_without_host"), 0);
    fixture.resume_run().unwrap();
    fixture.poll_with_heartbeat("capable", &["gpu"]);
    assert_eq!(fixture.read_gauge("copse_ready_steps"), 1);
    assert_eq!(fixture.read_gauge("copse_steps_without_host"), 0);
}

#[test]
fn a_busy_host_without_a_heartbeat_can_take_a_step_without_requirements() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a, b"));
    assert_eq!(fixture.read_gauge("copse_steps_without_host"), 2);
    let request = v1::PollRequest {
        max_steps: 1,
        ..build_poll(HOST)
    };
    fixture.send_poll(request).unwrap();
    assert_eq!(fixture.read_gauge("copse_ready_steps"), 1);
    assert_eq!(fixture.read_gauge("copse_steps_without_host"), 0);
}

#[test]
fn repeated_and_late_usage_of_a_child_run_is_counted_once() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("x").with_id("callee"));
    let caller = WorkflowBuilder::new("call").with_call("call", "callee");
    fixture.submit_as(Editor::Owner, caller).unwrap();
    fixture.start_run("task");
    let step = fixture.poll_steps().remove(0);
    for cost_micros in [3, 3, 5, 4] {
        fixture.report_usage(&step, cost_micros);
        fixture.restart_service(SECOND);
    }
    fixture.stop_run();
    for _ in 0..2 {
        fixture.report_step(&step, Kind::Reply(build_usage_reply(7)));
    }
    let counters = [
        STEP_USAGE.input_tokens,
        STEP_USAGE.output_tokens,
        STEP_USAGE.cached_input_tokens,
        STEP_USAGE.cost_micros,
    ];
    let values = counters.map(|counter| fixture.store.get_counter_value(&counter));
    assert_eq!(values, [63, 7, 14, 7]);
}

#[test]
fn the_increment_of_one_report_is_limited() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    let step = fixture.take_step("a");
    fixture.report_usage(&step, u64::MAX / 9);
    let cost_micros = fixture.store.get_counter_value(&STEP_USAGE.cost_micros);
    assert_eq!(cost_micros, 1_000_000_000_000);
}
