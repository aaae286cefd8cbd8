//! The names that runs and workflows record, and the `approvers` of an approval.

use std::sync::Arc;

use copse_core::{Actor, Result, budget::Budget};

use super::prelude::*;
use crate::{
    engine::{Answer, ClearMode, Cx, Engine, SignalCommand, Task},
    graph,
};

fn build_actor(holder: &str, groups: &[&str]) -> Actor {
    Actor {
        holder: holder.into(),
        groups: groups.iter().map(|&group| group.into()).collect(),
        ..Actor::default()
    }
}

fn build_gated_workflow(approvers: &[&str]) -> WorkflowBuilder {
    let approval = v1::Approval {
        approvers: approvers.iter().map(|&name| name.into()).collect(),
        ..v1::Approval::default()
    };
    WorkflowBuilder::new("gate>ship").modify_node("gate", |node| node.approval = Some(approval))
}

impl EngineFixture {
    fn apply_as<R>(
        &mut self,
        actor: &Actor,
        command: impl Fn(&mut Engine, &mut Cx) -> Result<R>,
    ) -> Result<R> {
        self.apply_command(|engine, cx| {
            cx.set_actor(Arc::new(actor.clone()));
            command(engine, cx)
        })
    }

    fn approve_as(&mut self, actor: &Actor) -> Result<()> {
        let answer = Answer::parse(self.build_answer("gate", "", "Approved."), None)?;
        self.apply_as(actor, |engine, cx| engine.answer_step(cx, &answer))
    }

    /// Returns `actor: text` for each event that has an actor.
    fn list_attributed_events(&self) -> Vec<String> {
        let events = self.list_events().into_iter();
        events
            .filter(|event| !event.actor.is_empty())
            .map(|event| format!("{}: {}", event.actor, event.text))
            .collect()
    }
}

#[test]
fn each_run_control_records_its_actor() {
    let builder = WorkflowBuilder::new("first>second>work")
        .with_signal("first", "one")
        .with_signal("second", "two");
    let mut fixture = EngineFixture::with_workflow(builder);
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|holder| build_actor(holder, &[]));
    let planner = Actor {
        bot: "planner".into(),
        ..alice.clone()
    };
    let task = Task::parse(Some(&v1::Task {
        title: "Ship".into(),
        ..v1::Task::default()
    }));
    let task = task.unwrap();
    let response = fixture.apply_as(&planner, |engine, cx| {
        engine.start_run(cx, "flow", &task, "")
    });
    let run_id = response.unwrap().run.unwrap().id.as_str().into();
    fixture.select_run(&run_id);

    // The first signal is stored until its step starts, in the command of another actor.
    for (actor, name) in [(&bob, "two"), (&carol, "one")] {
        let command = SignalCommand::parse(v1::SignalRunRequest {
            run: run_id.to_string(),
            signal: name.into(),
            ..Default::default()
        });
        let command = command.unwrap();
        let signal_result = fixture.apply_as(actor, |engine, cx| engine.signal_run(cx, &command));
        signal_result.unwrap();
        fixture.restart_service(std::time::Duration::ZERO);
    }
    let pause_result = fixture.apply_as(&bob, |engine, cx| engine.pause_run(cx, &run_id));
    pause_result.unwrap();
    assert_eq!(fixture.get_run().paused_by, "bob");
    let resume_result = fixture.apply_as(&carol, |engine, cx| engine.resume_run(cx, &run_id));
    resume_result.unwrap();
    assert_eq!(fixture.get_run().paused_by, "");
    let stop_result = fixture.apply_as(&alice, |engine, cx| {
        engine.stop_run(cx, &run_id);
        Ok(())
    });
    stop_result.unwrap();
    assert_eq!(
        fixture.list_attributed_events(),
        [
            "alice (bot planner): flow got a task from alice (bot planner): Ship",
            "carol: first got its signal from carol.",
            "bob: second got its signal from bob.",
            "bob: The run was paused by bob.",
            "carol: The run was resumed by carol.",
            "alice: The run failed: the run was stopped by alice",
        ]
    );

    let retry_result = fixture.apply_as(&bob, |engine, cx| {
        engine.retry_run(cx, &run_id, None, Budget::default())
    });
    fixture.select_run(&retry_result.unwrap().run.unwrap().id.as_str().into());
    let reset_result = fixture.apply_as(&carol, |engine, cx| {
        engine.clear_lane(cx, "flow", ClearMode::Reset)
    });
    reset_result.unwrap();
    let run = fixture.get_run();
    assert_eq!((&*run.requested_by, &*run.stopped_by), ("bob", "carol"));
}

#[test]
fn a_version_records_its_saver_and_ignores_the_requests_value() {
    let mut fixture = EngineFixture::new();
    let mut save_as = |holder: &str, paths: &str| {
        let mut workflow = graph::validate_workflow(WorkflowBuilder::new(paths).0).unwrap();
        workflow.saved_by = "forged".into();
        let result = fixture.apply_as(&build_actor(holder, &[]), |engine, cx| {
            engine.save_workflow(cx, &workflow, None)
        });
        let workflow = result.unwrap();
        format!("{} {}", workflow.version, workflow.saved_by)
    };
    assert_eq!(save_as("alice", "a"), "1 alice");
    assert_eq!(save_as("bob", "a"), "1 alice");
    assert_eq!(save_as("bob", "a>b"), "2 bob");
    assert_eq!(save_as("", "a"), "3 ");
}

#[test]
fn only_a_listed_holder_or_a_member_of_a_listed_group_answers() {
    for (holder, groups, is_permitted) in [
        ("alice", &[][..], true),
        ("corp:bob", &["corp:other", "corp:release"], true),
        ("Alice", &[], false),
        ("alice/ci", &[], false),
        ("mallory/alice", &[], false),
        ("group:corp:release", &[], false),
        ("corp:bob", &["alice", "k8s:release"], false),
        ("", &[], false),
    ] {
        let builder = build_gated_workflow(&["alice", "group: corp:release"]);
        let mut fixture = EngineFixture::with_started_run(builder);
        assert_eq!(
            fixture.get_node("gate").approvers,
            ["alice", "group:corp:release"]
        );
        let result = fixture.approve_as(&build_actor(holder, groups));
        let node = fixture.get_node("gate");
        if is_permitted {
            result.unwrap();
            assert_eq!(node.answered_by, holder);
            assert_eq!(fixture.list_attempts()[0].answered_by, holder);
        } else {
            assert_eq!(result.unwrap_err().reason, ErrorReason::NotPermitted);
            assert_eq!(node.status(), v1::NodeStatus::AwaitingAnswer, "{holder}");
        }
    }
}

#[test]
fn an_answer_keeps_its_actor_when_it_is_repeated_and_when_the_run_is_retried() {
    let mut fixture = EngineFixture::with_started_run(build_gated_workflow(&[]));
    let alice = build_actor("alice", &[]);
    fixture.approve_as(&alice).unwrap();
    fixture.approve_as(&alice).unwrap();
    let error = fixture.approve_as(&build_actor("bob", &[])).unwrap_err();
    assert!(error.message.contains("answered by alice"), "{error:?}");
    fixture.stop_run();
    fixture.retry_run().unwrap();
    assert_eq!(fixture.get_node("gate").answered_by, "alice");
}

#[test]
fn only_the_owner_changes_the_approvers_and_the_question_is_asked_again() {
    let mut fixture = EngineFixture::new();
    fixture.register_bot("dev", "a", None);
    let save_result = fixture.save_as("dev", build_gated_workflow(&["alice"]));
    save_result.unwrap();
    fixture.start_run("task");
    for editor in ["dev", "host"] {
        let save_result = fixture.save_as(editor, build_gated_workflow(&[]));
        assert_eq!(save_result.unwrap_err().reason, ErrorReason::NotPermitted);
    }
    let save_result = fixture.save_as("owner", build_gated_workflow(&["bob"]));
    save_result.unwrap();
    assert_eq!(fixture.get_node("gate").attempts, 2);
    fixture.approve_as(&build_actor("alice", &[])).unwrap_err();
    fixture.approve_as(&build_actor("bob", &[])).unwrap();
}

#[test]
fn an_empty_or_repeated_approver_is_rejected() {
    let builder = build_gated_workflow(&["alice", " ", "group:", " alice "]);
    let error = graph::validate_workflow(builder.0).unwrap_err();
    let fields: Vec<_> = error
        .violations
        .into_iter()
        .map(|violation| violation.field)
        .collect();
    let expected = [1, 2, 3].map(|index| format!("workflow.nodes[0].approval.approvers[{index}]"));
    assert_eq!(fields, expected);
}
