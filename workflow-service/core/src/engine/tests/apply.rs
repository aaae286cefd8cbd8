//! A set of workflows is saved in one commit, and pruning deletes only what nothing depends on.

use copse_core::Result;

use super::prelude::*;
use crate::{
    engine::{ApplyCommand, Editor, ResolvedBots, SaveCommand},
    graph,
};

fn build_workflow(id: &str) -> WorkflowBuilder {
    WorkflowBuilder::new("a").modify_workflow(|workflow| {
        (workflow.id, workflow.name) = (id.into(), id.into());
    })
}

fn build_caller(id: &str, callee: &str) -> WorkflowBuilder {
    build_workflow(id).with_call("a", callee)
}

fn rename_workflow(builder: WorkflowBuilder, name: &str) -> WorkflowBuilder {
    builder.modify_workflow(|workflow| workflow.name = name.into())
}

/// Builds the owner's command to apply `builders` from `source`, with `prune`.
fn build_command(
    source: &str,
    builders: impl IntoIterator<Item = WorkflowBuilder>,
) -> ApplyCommand {
    let build_save = |builder: WorkflowBuilder| {
        Ok(SaveCommand {
            workflow: graph::validate_workflow(builder.0)?,
            expected_version: None,
            take_over: false,
            editor: Editor::Owner,
            bots: ResolvedBots::default(),
        })
    };
    ApplyCommand {
        saves: builders.into_iter().map(build_save).collect(),
        unchanged_ids: Vec::new(),
        source: source.into(),
        prune: true,
        take_over: false,
        editor: Editor::Owner,
    }
}

impl EngineFixture {
    fn submit_apply(&mut self, command: &ApplyCommand) -> Result<v1::ApplyWorkflowsResponse> {
        self.apply_command(|engine, cx| engine.apply_workflows(cx, command))
    }

    /// Applies and prunes, so that `source` has exactly `ids`.
    fn apply_ids(&mut self, source: &str, ids: &[&str]) -> v1::ApplyWorkflowsResponse {
        let command = build_command(source, ids.iter().map(|id| build_workflow(id)));
        self.submit_apply(&command).unwrap()
    }
}

fn format_kept(response: &v1::ApplyWorkflowsResponse) -> Vec<String> {
    let workflows = response.kept.iter();
    workflows
        .map(|kept| format!("{}: {}", kept.id, kept.reason))
        .collect()
}

#[test]
fn new_workflows_may_call_each_other_and_a_repeated_apply_writes_nothing() {
    let mut fixture = EngineFixture::new();
    let command = build_command("dir", [build_caller("x", "y"), build_caller("y", "x")]);
    assert_eq!(fixture.submit_apply(&command).unwrap().changed, ["x", "y"]);

    let revision = fixture.store.revision();
    let response = fixture.submit_apply(&command).unwrap();
    assert_eq!((response.changed.len(), response.retained_count), (0, 2));
    assert_eq!(fixture.store.revision(), revision);
}

#[test]
fn one_violation_prevents_every_save_and_deletion() {
    let mut fixture = EngineFixture::new();
    fixture.apply_ids("dir", &["old"]);
    let initial_state = fixture.store.state().clone();
    for (builders, expected_fields) in [
        (
            vec![build_workflow("x"), build_caller("y", "missing")],
            vec!["saves[1].workflow.nodes[0].workflow"],
        ),
        (
            vec![
                rename_workflow(build_workflow("x"), "weekly"),
                build_workflow("y"),
                build_workflow("z").with_max_concurrent(0),
            ],
            vec!["saves[0].workflow.name", "saves[2].workflow.max_concurrent"],
        ),
        (
            vec![build_workflow("x"), build_workflow("x")],
            vec!["saves"],
        ),
        (Vec::new(), vec!["prune"]),
    ] {
        let error = fixture
            .submit_apply(&build_command("dir", builders))
            .unwrap_err();
        let violations = error.violations.iter();
        let fields: Vec<_> = violations
            .map(|violation| violation.field.as_str())
            .collect();
        assert_eq!(fields, expected_fields);
        assert_eq!(fixture.store.state(), &initial_state);
    }
}

#[test]
fn a_name_can_move_from_a_pruned_or_renamed_workflow_in_one_apply() {
    let mut fixture = EngineFixture::new();
    let build_named = |id, name| rename_workflow(build_workflow(id), name);
    let command = build_command(
        "dir",
        [build_named("x", "First"), build_named("y", "Second")],
    );
    fixture.submit_apply(&command).unwrap();
    let command = build_command(
        "dir",
        [
            build_named("new-x", "First"),
            build_named("new-y", "Second"),
            build_named("y", "Third"),
            build_caller("caller", "First"),
        ],
    );
    let response = fixture.submit_apply(&command).unwrap();
    assert_eq!(response.deleted, ["x"]);
    assert_eq!(response.changed, ["new-x", "new-y", "y", "caller"]);
}

#[test]
fn pruning_keeps_every_workflow_that_something_else_depends_on() {
    let mut fixture = EngineFixture::new();
    let ids = [
        "stays",
        "weekly",
        "shared",
        "edited",
        "leaf",
        "leaf-of-flow",
    ];
    let callers = [
        ("middle", "leaf"),
        ("flow", "leaf-of-flow"),
        ("x", "y"),
        ("y", "x"),
    ];
    let callers = callers.map(|(id, callee)| build_caller(id, callee));
    let command = build_command("dir", ids.map(build_workflow).into_iter().chain(callers));
    fixture.submit_apply(&command).unwrap();
    fixture.apply_ids("other", &["shared", "foreign"]);
    fixture
        .save_workflow(build_caller("manual", "middle"))
        .unwrap();
    let edited =
        build_workflow("edited").modify_workflow(|workflow| workflow.authored_by = "dev".into());
    fixture.save_workflow(edited).unwrap();
    fixture.start_run("task");
    let parent_id = fixture.run_id.clone();
    fixture.restart_service(SECOND);

    let response = fixture.apply_ids("dir", &["stays"]);
    assert_eq!(response.deleted, ["x", "y"]);
    assert_eq!(
        format_kept(&response),
        [
            r#"edited: the bot "dev" edited it"#,
            "flow: it has unfinished runs",
            r#"leaf: the workflow "middle" calls it"#,
            "leaf-of-flow: it has unfinished runs",
            r#"middle: the workflow "manual" calls it"#,
            r#"shared: it was also applied from "other""#,
            "weekly: it is a built-in workflow",
        ]
    );
    fixture.run_to_completion();
    assert_eq!(
        fixture.select_run(&parent_id).get_run().status(),
        RunStatus::Done
    );
    assert_eq!(
        fixture.apply_ids("dir", &["stays"]).deleted,
        ["flow", "leaf-of-flow"]
    );
    assert_eq!(fixture.apply_ids("other", &["foreign"]).deleted, ["shared"]);
}

#[test]
fn a_workflow_that_reuses_a_pruned_id_has_no_source() {
    let mut fixture = EngineFixture::new();
    fixture.apply_ids("dir", &["stays", "x"]);
    assert_eq!(fixture.apply_ids("dir", &["stays"]).deleted, ["x"]);
    fixture.save_workflow(build_workflow("x")).unwrap();
    assert!(fixture.apply_ids("dir", &["stays"]).deleted.is_empty());
}

#[test]
fn take_over_replaces_the_other_sources() {
    let mut fixture = EngineFixture::new();
    fixture.apply_ids("old", &["stays", "x"]);
    let command = ApplyCommand {
        take_over: true,
        ..build_command("new", ["stays", "x"].map(build_workflow))
    };
    assert_eq!(fixture.submit_apply(&command).unwrap().retained_count, 0);
    assert_eq!(fixture.apply_ids("new", &["stays"]).deleted, ["x"]);
}

#[test]
fn only_the_owner_prunes_or_sets_a_source() {
    let mut fixture = EngineFixture::new();
    fixture.save_workflow(build_workflow("x")).unwrap();
    for editor in [Editor::Host, Editor::Bot("dev".into())] {
        let mut command = ApplyCommand {
            editor,
            unchanged_ids: vec!["x".into()],
            ..build_command("dir", [])
        };
        let error = fixture.submit_apply(&command).unwrap_err();
        assert_eq!(error.reason, ErrorReason::NotPermitted);
        command.prune = false;
        fixture.submit_apply(&command).unwrap();
    }
    assert!(fixture.apply_ids("dir", &["stays"]).deleted.is_empty());
}
