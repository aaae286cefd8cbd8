//! `wait` nodes and signals.

use std::time::Duration;

use copse_core::Result;

use super::prelude::*;
use crate::{engine::SignalCommand, graph, ids::RunId};

fn to_proto(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}

impl WorkflowBuilder {
    pub fn with_delay(self, id: &str, duration: Duration) -> Self {
        let wait = v1::Wait {
            duration: to_proto(duration),
            ..v1::Wait::default()
        };
        self.modify_node(id, |node| node.wait = Some(wait))
    }

    /// Makes node `id` wait 10 minutes for the signal `name`.
    pub fn with_signal(self, id: &str, name: &str) -> Self {
        let wait = v1::Wait {
            signal: name.into(),
            timeout: to_proto(10 * MINUTE),
            duration: None,
        };
        self.modify_node(id, |node| node.wait = Some(wait))
    }
}

impl EngineFixture {
    /// Sends the signal `name` to `target`. `outputs` has the form `"a=1 b=2"`.
    pub fn send_signal_to(&mut self, target: &str, name: &str, outputs: &str) -> Result<RunId> {
        let outputs = outputs.split(' ').filter_map(|entry| entry.split_once('='));
        let command = SignalCommand::parse(v1::SignalRunRequest {
            run: target.into(),
            signal: name.into(),
            outputs: outputs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
        })?;
        self.apply_command(|engine, cx| engine.signal_run(cx, &command))
    }

    pub fn send_signal(&mut self, name: &str, outputs: &str) -> Result<RunId> {
        self.send_signal_to(self.run_id.clone().as_str(), name, outputs)
    }
}

fn build_ci_workflow() -> WorkflowBuilder {
    WorkflowBuilder::new("a>ci>b")
        .with_signal("ci", "ci")
        .with_output("ci", "status")
        .with_required_input("b", "status")
}

#[test]
fn a_delay_holds_no_slot_and_survives_a_restart() {
    let builder = WorkflowBuilder::new("a>delay>b").with_delay("delay", 5 * MINUTE);
    let mut fixture = EngineFixture::with_started_run(builder.with_max_concurrent(1));
    let first_run = fixture.run_id.clone();
    fixture.complete_steps("a");
    assert!(fixture.get_run().parked);
    assert_eq!(fixture.tree.leases[&first_run].bots.len(), 2);
    fixture.start_run("second");
    assert_eq!(fixture.format_nodes(), "a:ready delay:queued b:queued");
    fixture.stop_run();

    fixture.select_run(&first_run).restart_service(4 * MINUTE);
    assert_eq!(fixture.format_nodes(), "a:done delay:waiting b:queued");
    fixture.advance_time(MINUTE);
    fixture.complete_steps("b");
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(
        fixture.list_event_texts()[2..4],
        ["delay started to wait.", "delay finished waiting."]
    );
}

#[test]
fn a_signal_supplies_the_outputs_by_run_id_or_task_id() {
    for is_by_task in [false, true] {
        let mut fixture = EngineFixture::with_started_run(build_ci_workflow());
        fixture.complete_steps("a");
        let wait = fixture.get_node("ci").wait.unwrap();
        assert_eq!(wait.cause(), v1::WaitCause::Signal);
        let target = if is_by_task {
            "task".into()
        } else {
            fixture.run_id.to_string()
        };
        let run_id = fixture
            .send_signal_to(&target, "CI", "Status=green")
            .unwrap();
        assert_eq!(run_id, fixture.run_id);
        assert_eq!(fixture.take_step("b").inputs["status"], "green");
    }
}

#[test]
fn an_early_signal_is_stored_even_for_a_queued_run() {
    let mut fixture = EngineFixture::with_started_run(build_ci_workflow().with_max_concurrent(1));
    let first_run = fixture.run_id.clone();
    let second_run = fixture.start_run("second");
    assert_eq!(fixture.get_status(), RunStatus::Queued);
    fixture.send_signal("ci", "status=early").unwrap();
    fixture.restart_service(MINUTE);
    fixture.select_run(&first_run).complete_steps("a");
    assert_eq!(fixture.format_nodes(), "a:done ci:waiting b:queued");
    fixture.select_run(&second_run).complete_steps("a");
    assert_eq!(fixture.take_step("b").inputs["status"], "early");
}

#[test]
fn each_pass_of_a_loop_consumes_one_signal_in_order() {
    let builder = WorkflowBuilder::new("a>ci").with_signal("ci", "ci");
    let mut fixture =
        EngineFixture::with_started_run(builder.with_loop("ci>a", 4).with_until("green"));
    fixture.send_signal("ci", "verdict=red").unwrap();
    fixture.send_signal("ci", "verdict=amber").unwrap();
    assert_eq!(fixture.run_to_completion(), "a a a");
    assert!(fixture.steps[1].text.contains("red") && fixture.steps[2].text.contains("amber"));
    assert_eq!(fixture.format_nodes(), "a:done ci:waiting");
    fixture.send_signal("ci", "verdict=green").unwrap();
    assert_eq!(fixture.get_run().outcome(), v1::RunOutcome::Completed);
}

#[test]
fn one_signal_completes_one_of_several_steps() {
    let builder = WorkflowBuilder::new("a>x, a>y")
        .with_signal("x", "go")
        .with_signal("y", "go");
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.send_signal("go", "").unwrap();
    fixture.complete_steps("a");
    assert_eq!(fixture.format_nodes(), "a:done x:done y:waiting");
    assert!(fixture.get_run().parked);
    fixture.send_signal("go", "").unwrap();
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

#[test]
fn an_invalid_signal_is_rejected_and_changes_nothing() {
    let builder = build_ci_workflow().with_when("ci>c", "pass");
    let mut fixture = EngineFixture::with_started_run(builder);
    for is_waiting in [false, true] {
        if is_waiting {
            fixture.complete_steps("a");
        }
        let state = fixture.store.state().clone();
        for (name, outputs, expected) in [
            ("cd", "", "the signals of flow are [\"ci\"]"),
            (
                "ci",
                "state=1",
                "\"state\" is not an output: the step declares status",
            ),
            ("ci", "status=1", "needs verdict, which a condition reads"),
            (
                "ci",
                "verdict=pass",
                "needs status, which a later step requires",
            ),
            (
                "ci",
                "status=1 verdict=passed",
                "may or may not mean \"pass\"",
            ),
            ("ci", "status=1 Status=2", "status is given twice"),
        ] {
            let message = fixture.send_signal(name, outputs).unwrap_err().message;
            assert!(message.contains(expected), "{message}");
        }
        assert_eq!(fixture.store.state(), &state);
    }
    let error = fixture.send_signal_to("other", "ci", "").unwrap_err();
    assert_eq!(error.reason, ErrorReason::RunNotFound);
    fixture.stop_run();
    assert_eq!(
        fixture.send_signal("ci", "").unwrap_err().reason,
        ErrorReason::WrongRunState
    );
}

#[test]
fn a_task_id_must_select_one_run_that_accepts_the_signal() {
    let mut fixture = EngineFixture::with_started_run(build_ci_workflow());
    let run_id = fixture.run_id.clone();
    fixture.start_task("weekly", build_task("task")).unwrap();
    assert_eq!(fixture.send_signal_to("task", "ci", "status=1"), Ok(run_id));
    fixture
        .save_workflow(build_ci_workflow().with_id("other"))
        .unwrap();
    fixture.start_task("other", build_task("task")).unwrap();
    let error = fixture
        .send_signal_to("task", "ci", "status=1")
        .unwrap_err();
    assert!(error.message.contains("several runs"), "{error}");
}

#[test]
fn pending_signals_are_bounded_and_end_with_their_run() {
    let mut fixture = EngineFixture::with_started_run(build_ci_workflow());
    for _ in 0..100 {
        fixture.send_signal("ci", "status=old").unwrap();
    }
    let error = fixture.send_signal("ci", "status=old").unwrap_err();
    assert_eq!(error.reason, ErrorReason::LimitReached);
    fixture.fail_step("a");
    assert_eq!(fixture.store.state().signals().count(&fixture.run_id), 0);
    fixture.retry_run().unwrap();
    fixture.complete_steps("a");
    assert_eq!(fixture.format_nodes(), "a:done ci:waiting b:queued");
}

#[test]
fn a_timeout_fails_the_step_so_on_fail_and_retries_apply() {
    let mut fixture = EngineFixture::with_started_run(build_ci_workflow().with_on_fail("ci>a", 1));
    fixture.complete_steps("a");
    fixture.advance_time(10 * MINUTE);
    assert!(
        fixture
            .take_step("a")
            .text
            .contains("did not arrive in time")
    );
    fixture.complete_steps("a");
    fixture.advance_time(10 * MINUTE);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);

    fixture.retry_run().unwrap();
    assert_eq!(fixture.format_nodes(), "a:done ci:waiting b:queued");
    fixture
        .send_signal_to("task", "ci", "status=green")
        .unwrap();
    assert_eq!(fixture.run_to_completion(), "b");
}

#[test]
fn a_sender_has_a_minute_after_an_outage() {
    let mut fixture = EngineFixture::with_started_run(build_ci_workflow());
    fixture.complete_steps("a");
    fixture.restart_service(DAY);
    fixture.advance_time(59 * SECOND);
    fixture.send_signal("ci", "status=green").unwrap();
    assert_eq!(fixture.take_steps(), "b");
}

#[test]
fn a_resume_restarts_a_timeout_but_not_a_delay() {
    let builder = WorkflowBuilder::new("ci, delay, other")
        .with_signal("ci", "ci")
        .with_signal("other", "other")
        .with_delay("delay", MINUTE);
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.pause_run().unwrap();
    fixture.advance_time(DAY);
    fixture.send_signal("other", "").unwrap();
    assert_eq!(
        fixture.format_nodes(),
        "ci:waiting delay:waiting other:done"
    );
    fixture.resume_run().unwrap();
    fixture.advance_time(9 * MINUTE);
    assert_eq!(fixture.format_nodes(), "ci:waiting delay:done other:done");
    fixture.advance_time(MINUTE);
    assert_eq!(fixture.get_failure_code(), FailureCode::StepTimedOut);
}

#[test]
fn a_save_restarts_only_a_wait_that_it_changes() {
    let build_workflow = |duration| WorkflowBuilder::new("delay>b").with_delay("delay", duration);
    let mut fixture = EngineFixture::with_started_run(build_workflow(DAY));
    let wait = fixture.get_node("delay").wait;
    fixture.advance_time(MINUTE);
    fixture
        .save_workflow(build_workflow(DAY).with_output("b", "result"))
        .unwrap();
    assert_eq!(fixture.get_node("delay").wait, wait);
    fixture
        .save_workflow(build_workflow(SECOND).with_output("b", "result"))
        .unwrap();
    fixture.advance_time(SECOND);
    assert_eq!(fixture.format_nodes(), "delay:done b:ready");

    for (paths, expected) in [("delay>b", "delay b"), ("b", "b")] {
        let mut fixture = EngineFixture::with_started_run(build_workflow(DAY));
        fixture.save_workflow(WorkflowBuilder::new(paths)).unwrap();
        assert_eq!(fixture.run_to_completion(), expected);
        assert_eq!(fixture.get_status(), RunStatus::Done);
    }
}

#[test]
fn an_invalid_wait_node_names_each_field() {
    let builder = WorkflowBuilder::new("a, b, c, d")
        .modify_node("a", |node| node.wait = Some(v1::Wait::default()))
        .with_delay("b", 91 * DAY)
        .with_output("b", "result")
        .with_signal("c", "two words")
        .with_signal("d", "go")
        .modify_node("d", |node| node.model = "model".into());
    let violations = graph::validate_workflow(builder.0).unwrap_err().violations;
    let fields: Vec<_> = violations
        .iter()
        .map(|violation| &violation.field[9..])
        .collect();
    assert_eq!(
        fields,
        [
            "nodes[0].wait",
            "nodes[1].wait.duration",
            "nodes[1].outputs",
            "nodes[2].wait.signal",
            "nodes[3].model"
        ]
    );
}

#[test]
fn a_signal_reaches_a_wait_in_a_descendant_whether_it_is_early_or_not() {
    for is_early in [false, true] {
        let mut fixture = EngineFixture::with_workflow(build_ci_workflow().with_id("inner"));
        for (id, callee) in [("middle", "inner"), ("flow", "middle")] {
            let builder = WorkflowBuilder::new("call").with_id(id);
            fixture
                .save_workflow(builder.modify_node("call", |node| node.workflow = callee.into()))
                .unwrap();
        }
        fixture.start_run("task");
        fixture.advance_time(SECOND);
        assert!(
            fixture
                .send_signal("cd", "")
                .unwrap_err()
                .message
                .contains("[\"ci\"]")
        );
        if !is_early {
            assert_eq!(fixture.run_to_completion(), "a");
        }
        fixture
            .send_signal_to("task", "ci", "status=green")
            .unwrap();
        fixture.run_to_completion();
        fixture.advance_time(SECOND);
        assert_eq!(fixture.steps[1].inputs["status"], "green");
        assert_eq!(fixture.get_status(), RunStatus::Done);
    }
}

#[test]
fn each_item_of_a_for_each_consumes_one_signal_in_item_order() {
    let for_each = v1::ForEach {
        input: "list".into(),
        max_parallel: Some(2),
    };
    let builder = WorkflowBuilder::new("a>ci")
        .with_output("a", "list")
        .with_signal("ci", "ci")
        .with_required_input("ci", "list")
        .with_output("ci", "status")
        .modify_node("ci", |node| node.for_each = Some(for_each));
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.reply_with_text("a", "x\ny\nz");
    fixture.advance_time(SECOND);
    for outputs in ["status=one", "status=two", "status=three"] {
        fixture.send_signal("ci", outputs).unwrap();
    }
    fixture.advance_time(SECOND);
    assert_eq!(
        fixture.get_node("ci").outputs["status"],
        r#"["one","two","three"]"#
    );
}
