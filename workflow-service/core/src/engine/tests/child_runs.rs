//! `workflow` nodes, and what a parent run passes to its descendants.

use super::prelude::*;
use crate::{
    engine::{
        ClearMode, Editor,
        children::start::{MAX_CHILD_DEPTH, MAX_DESCENDANTS},
        runs::queue::MAX_PARKED_RUNS,
    },
    ids::RunId,
};

fn build_callee() -> WorkflowBuilder {
    WorkflowBuilder::new("x>y")
        .with_id("callee")
        .with_max_concurrent(1)
        .with_param("plan", None)
        .with_required_input("x", "plan")
        .with_output("y", "change")
}

fn build_caller() -> WorkflowBuilder {
    WorkflowBuilder::new("a>call>z")
        .with_max_concurrent(1)
        .with_output("a", "plan")
        .with_call("call", "callee")
        .with_required_input("call", "plan")
        .with_output("call", "change")
        .with_required_input("z", "change")
}

/// Returns a fixture whose current run waits for a child whose first step is ready.
fn start_call(caller: WorkflowBuilder) -> EngineFixture {
    let mut fixture = EngineFixture::with_workflow(build_callee());
    fixture.submit_as(Editor::Owner, caller).unwrap();
    fixture.start_run("task");
    fixture.reply_with_text("a", "the plan");
    fixture
}

#[test]
fn a_workflow_node_passes_its_inputs_and_takes_the_child_s_outputs() {
    let mut fixture = start_call(build_caller());
    assert_eq!(fixture.format_nodes(), "a:done call:waiting z:queued");
    assert!(fixture.get_run().parked);
    fixture.restart_service(MINUTE);
    let parent = fixture.select_child();
    let (child, step) = (fixture.get_run(), fixture.take_step("x"));
    assert_eq!(
        (&*child.parent_run_id, &*child.parent_node_id),
        (parent.as_str(), "call")
    );
    assert_eq!(
        (&*step.inputs["plan"], &*step.origin_run_id),
        ("the plan", parent.as_str())
    );
    fixture.complete_steps("x");
    fixture.reply_with_text("y", "the change");
    fixture.select_run(&parent);
    assert_eq!(fixture.take_step("z").inputs["change"], "the change");
    fixture.complete_steps("z");
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(fixture.list_children()[0].status(), RunStatus::Done);
    assert_eq!(
        fixture.list_event_texts()[2..4],
        ["call waits for its child runs.", "call finished."]
    );
    fixture.assert_no_runs_remain();
}

#[test]
fn a_call_is_checked_at_save_and_again_when_it_starts() {
    let mut fixture = EngineFixture::new();
    let error = fixture
        .submit_as(Editor::Owner, build_caller())
        .unwrap_err();
    assert_eq!(error.violations[0].field, "workflow.nodes[1].workflow");
    let other_callee = WorkflowBuilder::new("x")
        .with_id("callee")
        .with_param("goal", None);
    fixture.save_workflow(other_callee.clone()).unwrap();
    let error = fixture
        .submit_as(Editor::Owner, build_caller())
        .unwrap_err();
    assert_eq!(error.violations.len(), 3, "{error:?}");

    fixture.save_workflow(build_callee()).unwrap();
    fixture.submit_as(Editor::Owner, build_caller()).unwrap();
    fixture.start_run("task");
    fixture.save_workflow(other_callee).unwrap();
    fixture.complete_steps("a");
    let text = fixture.get_run().failure.unwrap().text;
    assert_eq!(
        text,
        "the workflow callee has no param \"plan\"; it has goal"
    );
}

#[test]
fn only_a_completed_child_is_a_done_step() {
    for (reply, expected) in [
        (build_failed_reply("it broke"), "failed at y: it broke"),
        (build_reply("OUTPUT change: rejected"), "halted at y"),
        (
            build_reply("EARLY-END: needs-human"),
            "ended early: needs-human",
        ),
    ] {
        let mut fixture = start_call(build_caller());
        let parent = fixture.select_child();
        fixture.complete_steps("x");
        fixture.send_reply("y", reply);
        assert_eq!(
            fixture.select_run(&parent).get_failure_code(),
            FailureCode::StepFailed
        );
        let text = fixture.get_run().failure.unwrap().text;
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_retry_continues_the_failed_child() {
    for is_automatic in [false, true] {
        let caller = build_caller().modify_node("call", |node| node.fail_once = is_automatic);
        let mut fixture = start_call(caller);
        let parent = fixture.select_child();
        fixture.complete_steps("x");
        fixture.fail_step("y");
        assert_eq!(
            fixture.retry_run().unwrap_err().reason,
            ErrorReason::WrongRunState
        );
        fixture.select_run(&parent);
        if !is_automatic {
            fixture.retry_run().unwrap();
        }
        assert_eq!(fixture.run_to_completion(), "y z");
        assert_eq!(
            fixture.steps.last_chunk::<2>().unwrap()[0].origin_run_id,
            parent.as_str()
        );
        assert_eq!(fixture.get_status(), RunStatus::Done);
        fixture.assert_no_runs_remain();
    }
}

#[test]
fn recursion_with_a_cap_of_one_ends_exactly_at_the_depth_limit() {
    let workflow = WorkflowBuilder::new("a>again").with_call("again", "flow");
    let mut fixture = EngineFixture::new();
    fixture
        .submit_as(Editor::Owner, workflow.with_max_concurrent(1))
        .unwrap();
    let runs = [fixture.start_run("first"), fixture.start_run("second")];
    let step_count = fixture.run_to_completion().split(' ').count();
    assert_eq!(step_count, 2 * (MAX_CHILD_DEPTH as usize + 1));
    for run in runs {
        assert_eq!(
            fixture.select_run(&run).get_failure_code(),
            FailureCode::ChildLimitReached
        );
    }
    fixture.assert_no_runs_remain();
}

#[test]
fn the_descendant_limit_is_exact() {
    for (count, status) in [
        (MAX_DESCENDANTS - 1, RunStatus::Done),
        (MAX_DESCENDANTS, RunStatus::Failed),
    ] {
        let mut fixture = EngineFixture::with_workflow(build_callee());
        fixture.save_workflow(build_caller()).unwrap();
        let run = fixture.start_run("task");
        fixture.apply_infallible_command(|engine, cx| {
            engine.put_descendant_count(cx, &run, Some(count))
        });
        fixture.run_to_completion();
        assert_eq!(fixture.get_status(), status);
        assert!(
            fixture
                .get_run()
                .failure
                .is_none_or(|failure| failure.code() == FailureCode::ChildLimitReached)
        );
        fixture.assert_no_runs_remain();
    }
}

#[test]
fn a_lane_that_is_full_of_parked_runs_still_runs_a_child() {
    let callee = WorkflowBuilder::new("ask>x")
        .with_id("callee")
        .with_approval("ask");
    let mut fixture = EngineFixture::with_workflow(callee.with_max_concurrent(1));
    let task = crate::engine::Task::parse(Some(&v1::Task {
        id: String::new(),
        ..build_task("task")
    }))
    .unwrap();
    fixture.apply_infallible_command(|engine, cx| {
        for _ in 0..=MAX_PARKED_RUNS {
            engine.start_run(cx, "callee", &task, "").unwrap();
            let batch = engine.build_lease_batch();
            engine.confirm_lease_batch(cx, &batch);
        }
    });
    assert_eq!(
        fixture
            .store
            .state()
            .indexes()
            .queued
            .count(&"callee".into()),
        1
    );
    fixture
        .save_workflow(WorkflowBuilder::new("call").with_call("call", "callee"))
        .unwrap();
    fixture.start_run("task");
    let parent = fixture.select_child();
    fixture.answer_approval("ask", "", "yes").unwrap();
    fixture.complete_steps("x");
    assert_eq!(fixture.select_run(&parent).get_status(), RunStatus::Done);
}

#[test]
fn stopping_resetting_or_deleting_the_parent_stops_the_child() {
    for mode in [None, Some(ClearMode::Reset), Some(ClearMode::Delete)] {
        let mut fixture = start_call(build_caller());
        let step = fixture.poll_steps().remove(0);
        match mode {
            None => fixture.stop_run(),
            Some(mode) => _ = fixture.clear_lane("flow", mode),
        }
        assert_eq!(fixture.take_steps(), "");
        assert_eq!(fixture.withdrawals[0].token, step.token);
        fixture.select_child();
        assert_eq!(fixture.get_failure_code(), FailureCode::Stopped);
        fixture.assert_no_runs_remain();
    }
}

#[test]
fn stopping_the_child_fails_the_parent_without_a_retry() {
    let mut fixture = start_call(build_caller().with_fail_once("call"));
    let parent = fixture.select_child();
    fixture.stop_run();
    assert_eq!(
        fixture.select_run(&parent).get_failure_code(),
        FailureCode::StepFailed
    );
    fixture.assert_no_runs_remain();
}

#[test]
fn a_pause_reaches_the_child() {
    let mut fixture = start_call(build_caller());
    fixture.pause_run().unwrap();
    fixture.advance_time(DAY);
    assert_eq!(fixture.take_steps(), "");
    let parent = fixture.select_child();
    assert!(fixture.get_run().paused);
    assert_eq!(
        fixture.resume_run().unwrap_err().reason,
        ErrorReason::WrongRunState
    );
    fixture.select_run(&parent).resume_run().unwrap();
    assert_eq!(fixture.run_to_completion(), "x y z");
}

#[test]
fn a_back_edge_stops_the_child_and_the_next_one_gets_the_feedback() {
    let mut fixture = start_call(build_caller().with_on_fail("check>a", 1).modify_workflow(
        |workflow| {
            workflow.edges.push(v1::Edge {
                source: "a".into(),
                target: "check".into(),
                ..v1::Edge::default()
            });
        },
    ));
    fixture.take_steps();
    fixture.fail_step("check");
    assert_eq!(fixture.list_children()[0].status(), RunStatus::Failed);
    fixture.reply_with_text("a", "another plan");
    fixture.select_child();
    let step = fixture.take_step("x");
    assert_eq!(step.inputs["plan"], "another plan");
    assert!(step.text.contains("> it broke"), "{}", step.text);
}

#[test]
fn a_poll_of_the_parent_s_workflow_or_run_takes_the_child_s_steps() {
    for workflow in ["flow", "callee"] {
        let mut fixture = start_call(build_caller());
        let poll = v1::PollRequest {
            workflows: vec![workflow.into()],
            ..build_poll(HOST)
        };
        assert_eq!(
            format_node_ids(&fixture.send_poll(poll).unwrap().steps),
            "x"
        );
    }
    let mut fixture = EngineFixture::with_workflow(build_callee());
    fixture.save_workflow(build_caller()).unwrap();
    let run = fixture.start_run("task");
    let view = fixture.get_run();
    fixture.apply_infallible_command(|engine, cx| {
        engine.reserve_run(cx, &mut view.clone(), &HOST.into())
    });
    fixture.complete_steps("a");
    assert_eq!(fixture.take_steps_as("other"), "");
    let poll = v1::PollRequest {
        run: run.to_string(),
        ..build_poll(HOST)
    };
    assert_eq!(
        format_node_ids(&fixture.send_poll(poll).unwrap().steps),
        "x"
    );
    fixture.disconnect_host(HOST);
    assert_eq!(fixture.get_failure_code(), FailureCode::HostLost);
    fixture.assert_no_runs_remain();
}

#[test]
fn the_caller_s_author_limits_the_connectors_of_another_s_workflow() {
    let mut fixture = EngineFixture::with_workflow(build_callee());
    fixture
        .submit_as(Editor::Bot("scout".into()), build_caller())
        .unwrap();
    fixture.start_run("task");
    fixture.complete_steps("a");
    let child = RunId::new(&fixture.list_children()[0].id);
    assert_eq!(fixture.tree.leases[&child].capped_by, ["scout"]);
}

#[test]
fn the_child_s_spans_are_in_the_parent_s_trace() {
    let mut fixture = EngineFixture::with_workflow(build_callee());
    fixture.store.enable_tracing();
    fixture.save_workflow(build_caller()).unwrap();
    fixture.start_run("task");
    fixture.run_to_completion();
    let spans = fixture.store.spans();
    let find_parent = |span: &&copse_core::telemetry::Span| {
        let mut parents = spans.iter().filter(|other| Some(other.id) == span.parent);
        parents.next().filter(|_| parents.next().is_none())
    };
    let leaf = spans.iter().find(|span| span.name == "y");
    let path: Vec<_> = std::iter::successors(leaf, find_parent)
        .map(|span| &span.name)
        .collect();
    assert_eq!(path, ["y", "callee", "call", "flow"]);
    assert!(spans.iter().all(|span| span.id.trace == spans[0].id.trace));
}

#[test]
fn runs_that_start_runs_end_at_the_chain_limit() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("x").with_id("callee"));
    fixture
        .save_workflow(WorkflowBuilder::new("call").with_call("call", "callee"))
        .unwrap();
    fixture.start_run("first");
    let task = crate::engine::Task::parse(Some(&build_task("next"))).unwrap();
    let mut depths = Vec::new();
    let error = loop {
        // The bot of a child starts the next run, after its own run has finished.
        assert_eq!(fixture.run_to_completion(), "x");
        let bot = fixture.steps.last().unwrap().bot.clone().unwrap().id;
        match fixture.apply_command(|engine, cx| engine.start_run(cx, "flow", &task, bot.as_str()))
        {
            Ok(response) => depths.push(response.run.unwrap().chain_depth),
            Err(error) => break error,
        }
        assert!(depths.len() <= 8);
    };
    assert_eq!(
        (depths, error.reason),
        ((1..=8).collect(), ErrorReason::ChainTooDeep)
    );
}
