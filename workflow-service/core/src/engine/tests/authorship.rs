//! Authorization of workflow changes, and the connector limits that authors impose on runs.

use copse_core::{Identity, Result};

use super::prelude::*;
use crate::{
    engine::{Editor, SaveCommand},
    graph::{self, list_authors},
};

impl EngineFixture {
    /// Registers `id`, replacing any earlier bot with that id. `chief` is the Main.
    pub fn register_bot(
        &mut self,
        id: &str,
        incarnation: &str,
        parent: Option<&str>,
    ) -> &mut v1::ResolvedBot {
        let parent = parent.map(|parent| self.tree.bots.0[parent].clone());
        let ancestors = parent
            .into_iter()
            .flat_map(|parent| parent.identity.into_iter().chain(parent.ancestors));
        let bot = v1::ResolvedBot {
            identity: Some((&Identity::new(id, incarnation)).into()),
            ancestors: ancestors.collect(),
            main: id == "chief",
            ..Default::default()
        };
        self.tree
            .bots
            .0
            .entry(id.into())
            .insert_entry(bot)
            .into_mut()
    }

    /// Returns the `Editor` for `editor`, which is `owner`, `host` or a registered bot's id.
    fn get_editor(&self, editor: &str) -> Editor {
        match editor {
            "owner" => Editor::Owner,
            "host" => Editor::Host,
            id => Editor::Bot(self.tree.bots.find_bot(id).unwrap().0),
        }
    }

    pub fn save_as(&mut self, editor: &str, builder: WorkflowBuilder) -> Result<v1::Workflow> {
        self.submit_workflow(editor, builder, false)
    }

    pub fn submit_workflow(
        &mut self,
        editor: &str,
        builder: WorkflowBuilder,
        take_over: bool,
    ) -> Result<v1::Workflow> {
        let save_command = SaveCommand {
            workflow: graph::validate_workflow(builder.0)?,
            expected_version: None,
            take_over,
            editor: self.get_editor(editor),
            bots: self.tree.bots.clone(),
        };
        self.apply_command(|engine, cx| engine.submit_workflow(cx, &save_command))
    }

    fn get_limiting_bots(&self) -> &[String] {
        &self.tree.leases[&self.run_id].capped_by
    }
}

/// Creates a fixture with the bot tree `chief{lead{dev}, ops}`.
fn create_fixture_with_bots() -> EngineFixture {
    let mut fixture = EngineFixture::new();
    fixture.register_bot("chief", "1", None);
    fixture.register_bot("lead", "1", Some("chief"));
    fixture.register_bot("dev", "1", Some("lead"));
    fixture.register_bot("ops", "1", Some("chief"));
    fixture
}

fn build_workflow(prompt: &str) -> WorkflowBuilder {
    WorkflowBuilder::new("a>b").modify_node("a", |node| node.prompt = prompt.into())
}

fn get_reason<T>(result: Result<T>) -> Option<ErrorReason> {
    result.err().map(|error| error.reason)
}

#[test]
fn a_bot_changes_only_what_it_or_a_descendant_wrote_and_the_main_changes_anything() {
    let editors = ["owner", "host", "chief", "lead", "dev", "ops"];
    for (author, allowed_editors) in [
        ("owner", "owner host chief"),
        ("chief", "owner host chief"),
        ("lead", "owner host chief lead"),
        ("dev", "owner host chief lead dev"),
    ] {
        for editor in editors {
            let mut fixture = create_fixture_with_bots();
            fixture.save_as(author, build_workflow("old")).unwrap();
            let expected = (!allowed_editors.contains(editor)).then_some(ErrorReason::NotPermitted);
            let engine = fixture.store.state();
            let authorization_result =
                engine.authorize_change("FLOW", &fixture.get_editor(editor), &fixture.tree.bots);
            assert_eq!(
                get_reason(authorization_result),
                expected,
                "{editor} updates {author}'s"
            );
            let save_result = fixture.save_as(editor, build_workflow("new"));
            assert_eq!(
                get_reason(save_result),
                expected,
                "{editor} replaces {author}'s"
            );
        }
    }
}

#[test]
fn a_bot_cannot_replace_a_built_in_workflow_or_reuse_a_case_variant_of_an_id() {
    let mut fixture = create_fixture_with_bots();
    let save_result = fixture.save_as("dev", build_workflow("").with_id("weekly"));
    assert_eq!(get_reason(save_result), Some(ErrorReason::NotPermitted));
    let owner_workflow = build_workflow("")
        .with_id("ship")
        .modify_workflow(|workflow| workflow.name = "Release".into());
    fixture.save_as("owner", owner_workflow).unwrap();
    let same_name_workflow =
        build_workflow("").modify_workflow(|workflow| workflow.name = "SHIP".into());
    for builder in [same_name_workflow, build_workflow("").with_id("Ship")] {
        assert_eq!(
            get_reason(fixture.save_as("dev", builder)),
            Some(ErrorReason::NameTaken)
        );
    }
}

#[test]
fn only_the_owner_or_the_last_author_replaces_an_approval() {
    for (editor, is_allowed) in [
        ("owner", true),
        ("dev", true),
        ("host", false),
        ("chief", false),
        ("lead", false),
    ] {
        let mut fixture = create_fixture_with_bots();
        let approval_workflow = WorkflowBuilder::new("a").modify_node("a", |node| {
            node.prompt = "Ship?".into();
            node.approval = Some(v1::Approval::default());
        });
        fixture.save_as("dev", approval_workflow).unwrap();
        assert_eq!(
            fixture.save_as(editor, build_workflow("")).is_ok(),
            is_allowed,
            "{editor}"
        );
    }
}

#[test]
fn a_save_that_keeps_the_graph_keeps_its_author() {
    let changes: [fn(&mut v1::Workflow); 6] = [
        |_| {},
        |workflow| workflow.description = "New".into(),
        |workflow| workflow.name = "New".into(),
        |workflow| workflow.triggers = vec!["new".into()],
        |workflow| workflow.max_concurrent = Some(5),
        |workflow| workflow.nodes[0].position = Some(v1::NodePosition { x: 1.0, y: 2.0 }),
    ];
    for editor in ["owner", "host", "chief", "lead"] {
        for change in changes {
            let mut fixture = create_fixture_with_bots();
            fixture.save_as("dev", build_workflow("text")).unwrap();
            fixture.start_run("task");
            let save_result =
                fixture.save_as(editor, build_workflow("text").modify_workflow(change));
            assert_eq!(save_result.unwrap().authored_by, "dev");
            assert_eq!(fixture.get_limiting_bots(), ["dev"]);
        }
    }
}

#[test]
fn edits_add_authors_until_the_owner_takes_the_workflow_over() {
    let mut fixture = create_fixture_with_bots();
    fixture.save_as("dev", build_workflow("1")).unwrap();
    fixture.start_run("task");
    fixture.save_as("lead", build_workflow("2")).unwrap();
    assert_eq!(fixture.get_limiting_bots(), ["dev", "lead"]);
    fixture
        .submit_workflow("chief", build_workflow("2"), true)
        .unwrap();
    assert_eq!(fixture.get_limiting_bots(), ["dev", "lead", "chief"]);

    assert_eq!(
        fixture
            .save_as("owner", build_workflow("3"))
            .unwrap()
            .authored_by,
        ""
    );
    assert_eq!(fixture.get_limiting_bots(), ["dev", "lead", "chief"]);
    for earlier_author in ["dev", "lead"] {
        let save_result = fixture.save_as(earlier_author, build_workflow("4"));
        assert_eq!(get_reason(save_result), Some(ErrorReason::NotPermitted));
    }
    fixture
        .submit_workflow("owner", build_workflow("3"), true)
        .unwrap();
    assert!(fixture.get_limiting_bots().is_empty());
    assert_eq!(fixture.run_to_completion(), "a b");
}

#[test]
fn only_the_owners_new_workflow_takes_its_authors_from_the_request() {
    let mut fixture = create_fixture_with_bots();
    let original_workflow = fixture.save_as("dev", build_workflow("text")).unwrap();
    let build_copy = |id: &str| {
        WorkflowBuilder(original_workflow.clone())
            .with_id(id)
            .modify_workflow(|workflow| workflow.name.clear())
    };
    assert_eq!(
        fixture
            .save_as("owner", build_copy("owners"))
            .unwrap()
            .authors,
        original_workflow.authors
    );
    let saved_workflow = fixture.save_as("ops", build_copy("bots")).unwrap();
    assert_eq!(list_authors(&saved_workflow), [Identity::new("ops", "1")]);
    let malformed_workflow =
        build_copy("malformed").modify_workflow(|workflow| workflow.authors[0].id.clear());
    assert_eq!(
        get_reason(fixture.save_as("owner", malformed_workflow)),
        Some(ErrorReason::InvalidRequest)
    );
}

#[test]
fn a_new_bot_with_the_authors_id_cannot_change_its_workflow() {
    // Release 0.1.0 stored neither `authors` nor an incarnation.
    for incarnation in ["", "1"] {
        let mut fixture = create_fixture_with_bots();
        fixture.register_bot("dev", incarnation, Some("lead"));
        if incarnation.is_empty() {
            fixture
                .save_workflow(
                    build_workflow("1")
                        .modify_workflow(|workflow| workflow.authored_by = "dev".into()),
                )
                .unwrap();
        } else {
            fixture.save_as("dev", build_workflow("1")).unwrap();
        }
        fixture.clone().save_as("dev", build_workflow("2")).unwrap();

        fixture.register_bot("dev", "2", Some("ops"));
        for editor in ["dev", "ops", "lead"] {
            let save_result = fixture.save_as(editor, build_workflow("2"));
            assert_eq!(
                get_reason(save_result),
                Some(ErrorReason::NotPermitted),
                "{editor}"
            );
        }
        let run_id = fixture.start_run("task");
        assert_eq!(
            fixture.tree.leases[&run_id].capped_by_incarnations,
            [incarnation]
        );
    }
}

#[test]
fn the_owners_retry_keeps_the_first_callers_incarnation() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("a"));
    let task = crate::engine::Task::parse(Some(&build_task("task"))).unwrap();
    let start_result = fixture
        .apply_command(|engine, cx| engine.start_run(cx, "flow", &task, Identity::new("dev", "1")));
    let failed_run_id = start_result.unwrap().run.unwrap().id.as_str().into();
    fixture.select_run(&failed_run_id).stop_run();
    let retry_result = fixture
        .apply_command(|engine, cx| engine.retry_run(cx, &failed_run_id, None, Default::default()));
    let lease = &fixture.tree.leases[retry_result.unwrap().run.unwrap().id.as_str()];
    assert_eq!(lease.capped_by, ["dev"]);
    assert_eq!(lease.capped_by_incarnations, ["1"]);
}
