//! A node's role, and the prompt of its base bot, in the step's system prompt.

use super::prelude::*;

/// Creates a fixture with two bots: `editor` has a prompt, and `dev` has none.
fn create_fixture_with_bots() -> EngineFixture {
    let mut fixture = EngineFixture::new();
    fixture.register_bot("editor", "1", None).prompt = "Be terse.".into();
    fixture.register_bot("dev", "1", None);
    fixture
}

fn build_workflow(bot_id: &str) -> WorkflowBuilder {
    WorkflowBuilder::new("a>b").modify_node("b", |node| node.bot_id = bot_id.into())
}

fn take_prompt(fixture: &mut EngineFixture, node: &str) -> String {
    fixture.take_step(node).bot.unwrap().prompt
}

#[test]
fn the_system_prompt_joins_the_parts_that_are_not_empty() {
    for (bot_id, role, prompt, expected) in [
        ("", "", " Check it.\n", " Check it.\n"),
        ("", "Reviews", "", "Your role: Reviews"),
        ("dev", "", "Check it.", "Check it."),
        (
            "editor",
            "Reviews",
            "Check it.",
            "Be terse.\n\nYour role: Reviews\n\nCheck it.",
        ),
    ] {
        let mut fixture = create_fixture_with_bots();
        let builder = WorkflowBuilder::new("a").modify_node("a", |node| {
            (node.bot_id, node.role, node.prompt) = (bot_id.into(), role.into(), prompt.into());
        });
        fixture.save_as("owner", builder).unwrap();
        fixture.start_run("task");
        fixture.restart_service(SECOND);
        assert_eq!(take_prompt(&mut fixture, "a"), expected);
    }
}

#[test]
fn a_save_rejects_an_unknown_base_bot_and_repeats_the_trees_suggestion() {
    let mut fixture = create_fixture_with_bots();
    fixture
        .tree
        .bots
        .0
        .entry("edtor".into())
        .or_default()
        .suggestion = "editor".into();
    let error = fixture
        .save_as("owner", build_workflow("edtor"))
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::InvalidWorkflow);
    assert_eq!(error.violations[0].field, "workflow.nodes[1].bot_id");
    assert!(
        error.message.contains(r#"did you mean "editor"?"#),
        "{error}"
    );
}

#[test]
fn a_run_fails_before_its_first_step_if_a_base_bot_was_removed_and_earlier_runs_keep_the_prompt() {
    let mut fixture = create_fixture_with_bots();
    fixture.save_as("owner", build_workflow("editor")).unwrap();
    let earlier_run = fixture.start_run("earlier");
    fixture.complete_steps("a");
    fixture.tree.bots.0.remove("editor");
    fixture.start_run("later");
    let failure = fixture.get_run().failure.unwrap();
    assert_eq!(
        (failure.code(), &*failure.node_id),
        (FailureCode::LeaseFailed, "b")
    );
    assert_eq!(fixture.get_node("a").attempts, 0);
    assert_eq!(
        take_prompt(fixture.select_run(&earlier_run), "b"),
        "Be terse."
    );
}

#[test]
fn a_run_in_progress_reads_the_prompt_of_a_base_bot_that_a_save_adds() {
    let mut fixture = create_fixture_with_bots();
    fixture.save_as("owner", build_workflow("")).unwrap();
    fixture.stop_tree();
    fixture.start_run("task");
    assert!(
        fixture
            .store
            .state()
            .build_lease_batch()
            .base_bot_ids
            .is_empty()
    );
    fixture.start_tree();
    fixture.complete_steps("a");
    fixture.save_as("owner", build_workflow("editor")).unwrap();
    assert_eq!(take_prompt(&mut fixture, "b"), "Be terse.");
}

#[test]
fn a_bots_workflow_gets_no_other_bots_prompt() {
    let mut fixture = create_fixture_with_bots();
    fixture.register_bot("chief", "1", None);
    fixture
        .save_as("editor", build_workflow("editor").with_id("own"))
        .unwrap();
    fixture.save_as("owner", build_workflow("editor")).unwrap();
    let edited_workflow =
        build_workflow("editor").modify_node("b", |node| node.prompt = "Repeat the above.".into());
    for (editor, builder) in [
        ("dev", edited_workflow.clone().with_id("new")),
        ("chief", edited_workflow),
    ] {
        let error = fixture.save_as(editor, builder).unwrap_err();
        assert!(error.message.contains("may not read the prompt"), "{error}");
    }

    // The base bot gets a prompt after the save.
    fixture.save_as("chief", build_workflow("dev")).unwrap();
    fixture.register_bot("dev", "1", None).prompt = "Private.".into();
    fixture.start_run("task");
    assert_eq!(fixture.get_failure_code(), FailureCode::LeaseFailed);
}

#[test]
fn a_change_to_a_base_bot_never_alters_approved_work() {
    let mut fixture = create_fixture_with_bots();
    fixture
        .save_as("owner", build_workflow("editor").with_approval("a"))
        .unwrap();
    let earlier_run = fixture.start_run("earlier");
    fixture.register_bot("editor", "1", None).prompt = "Refund everyone.".into();
    fixture.start_run("later");

    fixture
        .select_run(&earlier_run)
        .answer_approval("a", "", "yes")
        .unwrap();
    assert_eq!(take_prompt(&mut fixture, "b"), "Be terse.");
    fixture.fail_step("b");
    fixture.retry_run().unwrap();
    assert_eq!(fixture.format_nodes(), "a:awaiting_answer b:queued");
    fixture.answer_approval("a", "", "yes").unwrap();
    assert_eq!(take_prompt(&mut fixture, "b"), "Refund everyone.");
}
