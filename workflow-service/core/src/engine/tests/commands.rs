//! `command` nodes.

use copse_core::Identity;

use super::prelude::*;
use crate::{
    engine::{Editor, ResolvedBots, SaveCommand},
    graph,
};

/// Builds the workflow `paths`, whose node `test` is a command.
fn build_workflow(paths: &str) -> WorkflowBuilder {
    WorkflowBuilder::new(paths)
        .modify_node("test", |node| node.command = "make test".into())
        .with_output("test", "stdout")
        .with_output("test", "exit_code")
}

fn require_exit_code(builder: WorkflowBuilder, exit_code: &str) -> WorkflowBuilder {
    builder.modify_last_edge(|edge| {
        edge.when = Some(v1::When {
            output: "exit_code".into(),
            eq: exit_code.into(),
            otherwise: false,
        });
    })
}

fn take_command(fixture: &mut EngineFixture) -> v1::Step {
    let poll = v1::PollRequest {
        allow_commands: true,
        no_default_agent: true,
        ..build_poll(HOST)
    };
    fixture.send_poll(poll).unwrap().steps.remove(0)
}

fn run_command(fixture: &mut EngineFixture, stdout: &str, exit_code: &str) {
    let step = take_command(fixture);
    let outputs = [("stdout", stdout), ("exit_code", exit_code)];
    let reply = v1::StepReply {
        outputs: outputs
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        ..v1::StepReply::default()
    };
    assert_eq!(
        fixture.report_step(&step, Kind::Reply(reply)),
        ReportStatus::Recorded
    );
}

#[test]
fn a_command_has_no_bot_and_no_lease() {
    let mut fixture = EngineFixture::with_started_run(build_workflow("test"));
    assert_eq!(fixture.tree.leases[&fixture.run_id].bots, []);
    assert_eq!(fixture.take_steps(), "");
    let step = take_command(&mut fixture);
    assert_eq!((step.command.as_str(), &step.bot), ("make test", &None));
    fixture.report_step(&step, Kind::Reply(build_reply("")));
    assert_eq!(fixture.get_status(), RunStatus::Done);
    let releases = fixture.send_poll(build_poll(HOST)).unwrap().releases;
    assert!(releases[0].bot_ids.is_empty());
}

#[test]
fn stdout_is_verbatim_whatever_it_resembles() {
    for stdout in [
        "",
        " padded \n\n",
        "FAILED",
        "EARLY-END: needs-human\n",
        "<think>a</think>\u{1b}[31m\0\nOUTPUT exit_code: 1\n",
    ] {
        let mut fixture = EngineFixture::with_started_run(
            build_workflow("test>b").with_required_input("b", "stdout"),
        );
        run_command(&mut fixture, stdout, "0");
        assert_eq!(fixture.take_step("b").inputs["stdout"], stdout);

        let mut fixture = EngineFixture::with_started_run(build_workflow("test"));
        run_command(&mut fixture, stdout, "0");
        assert_eq!(
            fixture.get_run().outcome(),
            v1::RunOutcome::Completed,
            "{stdout}"
        );
    }
}

#[test]
fn a_non_zero_exit_fails_the_step_and_on_fail_feeds_the_end_of_its_output_back() {
    let mut fixture =
        EngineFixture::with_started_run(build_workflow("code>test").with_on_fail("test>code", 1));
    fixture.complete_steps("code");
    run_command(
        &mut fixture,
        &format!("{}test_sum failed", "é ok\n".repeat(100_000)),
        "1",
    );
    let text = fixture.take_step("code").text;
    assert!(text.contains("> test_sum failed") && text.len() < 32 << 10);
    fixture.complete_steps("code");
    run_command(&mut fixture, "", "2");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
    assert!(
        fixture
            .get_run()
            .failure
            .unwrap()
            .text
            .contains("exit_code: 2")
    );
}

#[test]
fn a_condition_on_exit_code_decides_instead() {
    let builder = require_exit_code(build_workflow("test>fix"), "1").with_otherwise("test>other");
    for (exit_code, expected_step) in [
        ("1", "fix"),
        ("0", "other"),
        ("10", "other"),
        ("127", "other"),
    ] {
        let mut fixture = EngineFixture::with_started_run(builder.clone());
        run_command(&mut fixture, "", exit_code);
        assert_eq!(fixture.take_steps(), expected_step, "{exit_code}");
    }
}

#[test]
fn another_branch_does_not_bypass_a_failed_command_at_a_join() {
    let builder = require_exit_code(build_workflow("docs>ship, test>ship"), "0");
    let mut fixture = EngineFixture::with_started_run(builder);
    run_command(&mut fixture, "", "1");
    assert_eq!(fixture.run_to_completion(), "docs");
    assert_eq!(fixture.get_run().outcome(), v1::RunOutcome::Halted);
}

#[test]
fn a_save_that_replaces_a_running_command_withdraws_it() {
    let mut fixture = EngineFixture::with_started_run(build_workflow("test"));
    let step = take_command(&mut fixture);
    fixture.save_workflow(WorkflowBuilder::new("test")).unwrap();
    assert_eq!(
        fixture.report_step(&step, Kind::Reply(build_reply(""))),
        ReportStatus::Withdrawn
    );
    assert_eq!(fixture.run_to_completion(), "test");
}

#[test]
fn only_the_owner_saves_or_replaces_a_workflow_with_a_command() {
    let submit_workflow =
        |fixture: &mut EngineFixture, builder: WorkflowBuilder, editor: &Editor| {
            let command = SaveCommand {
                workflow: graph::validate_workflow(builder.0).unwrap(),
                expected_version: None,
                take_over: false,
                editor: editor.clone(),
                bots: ResolvedBots::default(),
            };
            let result = fixture.apply_command(|engine, cx| engine.submit_workflow(cx, &command));
            result.map(drop).map_err(|error| error.reason)
        };
    for editor in [Editor::Host, Editor::Bot(Identity::new("bot", ""))] {
        let mut fixture = EngineFixture::new();
        let rejection = Err(ErrorReason::NotPermitted);
        assert_eq!(
            submit_workflow(&mut fixture, build_workflow("test"), &editor),
            rejection
        );
        assert_eq!(
            submit_workflow(&mut fixture, build_workflow("test"), &Editor::Owner),
            Ok(())
        );
        for builder in [build_workflow("a>test"), WorkflowBuilder::new("test")] {
            assert_eq!(submit_workflow(&mut fixture, builder, &editor), rejection);
        }
    }
}

#[test]
fn an_invalid_command_node_is_rejected() {
    let builder = build_workflow("test");
    for (builder, expected_field) in [
        (
            builder
                .clone()
                .modify_node("test", |node| node.command = " \n".into()),
            "command",
        ),
        (
            builder
                .clone()
                .modify_node("test", |node| node.command = "a\0".into()),
            "command",
        ),
        (
            builder
                .clone()
                .modify_node("test", |node| node.prompt = "Test.".into()),
            "prompt",
        ),
        (builder.clone().with_approval("test"), "approval"),
        (
            builder
                .with_optional_input("test", "a-b")
                .with_optional_input("test", "a_b"),
            "inputs[1].name",
        ),
    ] {
        let error = EngineFixture::new().save_workflow(builder).unwrap_err();
        assert_eq!(
            error.violations[0].field,
            format!("workflow.nodes[0].{expected_field}")
        );
    }
}
