//! Retries of failed runs.

use super::prelude::*;

#[test]
fn a_retry_keeps_finished_steps_and_starts_at_the_failed_one() {
    let builder = WorkflowBuilder::new("a>b>j, a>c>j")
        .with_output("a", "x")
        .with_required_input("c", "x");
    let mut fixture = EngineFixture::with_started_run(builder);
    fixture.reply_with_text("a", "kept");
    fixture.run_with_replies("c=!");
    let failed_run_id = fixture.run_id.clone();
    let run = fixture.retry_run().unwrap().run.unwrap();
    assert_eq!(run.retry_of, failed_run_id.as_str());
    assert_eq!(run.nodes[0].outputs["x"], "kept");
    assert_eq!(fixture.run_to_completion(), "c j");
    assert_eq!(fixture.take_step("c").inputs["x"], "kept");
    assert_eq!(fixture.get_status(), RunStatus::Done);
    assert_eq!(
        fixture.select_run(&failed_run_id).get_failure_code(),
        FailureCode::StepFailed
    );
}

#[test]
fn a_retry_keeps_the_branch_choice_and_has_fresh_recoveries() {
    let builder = WorkflowBuilder::new("a, l>j, r>j, j>k")
        .with_when("a>l", "left")
        .with_otherwise("a>r");
    let mut fixture = EngineFixture::with_started_run(builder.with_fail_once("k"));
    fixture.run_with_replies("a=left k=! k=!");
    fixture.retry_run().unwrap();
    assert_eq!(fixture.run_with_replies("k=!"), "k k");
    assert_eq!(
        fixture.format_nodes(),
        "a:done l:done j:done r:skipped k:done"
    );
}

#[test]
fn a_retry_uses_the_current_graph_and_keeps_no_stale_step() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a>b>c"));
    fixture.run_with_replies("c=!");
    fixture
        .save_workflow(WorkflowBuilder::new("a>new>b>c"))
        .unwrap();
    fixture.retry_run().unwrap();
    assert_eq!(fixture.run_to_completion(), "new b c");
}

#[test]
fn a_retry_is_queued_and_not_duplicated() {
    let mut fixture =
        EngineFixture::with_started_run(WorkflowBuilder::new("a>b").with_max_concurrent(1));
    fixture.run_with_replies("b=!");
    let failed_run_id = fixture.run_id.clone();
    fixture.start_run("other");
    assert!(
        !fixture
            .select_run(&failed_run_id)
            .retry_run()
            .unwrap()
            .already
    );
    assert!(
        fixture
            .select_run(&failed_run_id)
            .retry_run()
            .unwrap()
            .already
    );
    assert_eq!(fixture.get_status(), RunStatus::Queued);
    assert_eq!(fixture.run_to_completion(), "a b b");
}

#[test]
fn only_a_failed_run_can_be_retried() {
    let mut fixture = EngineFixture::with_started_run(WorkflowBuilder::new("a"));
    for _ in ["running", "done"] {
        assert_eq!(
            fixture.retry_run().unwrap_err().reason,
            ErrorReason::WrongRunState
        );
        fixture.run_to_completion();
    }
    let unknown_run_error = fixture.select_run(&"nope".into()).retry_run().unwrap_err();
    assert_eq!(unknown_run_error.reason, ErrorReason::RunNotFound);
}

#[test]
fn a_queued_retry_reevaluates_a_kept_skip_after_a_save() {
    let mut fixture = EngineFixture::with_started_run(
        WorkflowBuilder::new("a>j>k, b>j")
            .with_when("a>b", "go")
            .with_max_concurrent(1),
    );
    fixture.run_with_replies("a=run k=!");
    let failed_run_id = fixture.run_id.clone();
    fixture.start_run("other");
    let other_run_id = fixture.run_id.clone();
    fixture.select_run(&failed_run_id).retry_run().unwrap();
    let edited_workflow = WorkflowBuilder::new("a>j>k")
        .with_when("a>b", "run")
        .with_max_concurrent(1);
    fixture.save_workflow(edited_workflow).unwrap();
    fixture.select_run(&other_run_id).stop_run();
    assert_eq!(fixture.run_to_completion(), "k b");
}

#[test]
fn a_retry_reruns_the_step_that_omitted_an_output() {
    let builder = WorkflowBuilder::new("start>a>b")
        .with_output("a", "x")
        .with_output("a", "y");
    let mut fixture = EngineFixture::with_started_run(builder.with_required_input("b", "y"));
    fixture.complete_steps("start");
    fixture.reply_with_text("a", "OUTPUT x: 1");
    assert_eq!(fixture.get_failure_code(), FailureCode::MissingInput);
    fixture.retry_run().unwrap();
    assert_eq!(fixture.run_with_bot(|_| build_reply("OUTPUT y: 2")), "a b");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

/// Creates a failed run whose task has no id, so that only `retried_by` can prevent a duplicate
/// retry.
fn fail_untracked_task(builder: WorkflowBuilder, script: &str) -> EngineFixture {
    let mut fixture = EngineFixture::with_workflow(builder);
    let task = v1::Task {
        id: String::new(),
        ..build_task("task")
    };
    fixture.start_task("flow", task).unwrap();
    fixture.run_with_replies(script);
    assert_eq!(fixture.get_status(), RunStatus::Failed);
    fixture
}

#[test]
fn a_run_has_one_live_or_successful_retry_and_links_to_it() {
    let mut fixture = fail_untracked_task(WorkflowBuilder::new("a>b"), "b=!");
    let failed_run_id = fixture.run_id.clone();
    assert!(!fixture.retry_run().unwrap().already);
    let retry_id = fixture.run_id.clone();
    assert_eq!(
        fixture.select_run(&failed_run_id).get_run().retried_by,
        retry_id.as_str()
    );
    assert_eq!(fixture.list_history()[0].retried_by, retry_id.as_str());
    assert_eq!(
        fixture.get_lane().last.unwrap().retried_by,
        retry_id.as_str()
    );

    for expected_status in [RunStatus::Running, RunStatus::Done] {
        assert!(
            fixture
                .select_run(&failed_run_id)
                .retry_run()
                .unwrap()
                .already
        );
        assert_eq!(
            (&fixture.run_id, fixture.get_status()),
            (&retry_id, expected_status)
        );
        fixture.run_to_completion();
    }
    assert_eq!(fixture.list_history().len(), 2);
}

#[test]
fn a_retry_of_any_run_in_a_chain_continues_its_newest_failure() {
    let mut fixture = fail_untracked_task(WorkflowBuilder::new("a>b>c"), "b=!");
    let first_run_id = fixture.run_id.clone();
    fixture.retry_run().unwrap();
    let second_run_id = fixture.run_id.clone();
    assert_eq!(fixture.run_with_replies("c=!"), "b c");

    let third_run = fixture
        .select_run(&first_run_id)
        .retry_run()
        .unwrap()
        .run
        .unwrap();
    assert_eq!(third_run.retry_of, second_run_id.as_str());
    for earlier_run_id in [&first_run_id, &second_run_id] {
        let response = fixture.select_run(earlier_run_id).retry_run().unwrap();
        assert!(response.already);
        assert_eq!(response.run.unwrap().id, third_run.id);
    }
    assert_eq!(fixture.run_to_completion(), "c");
    assert!(
        fixture
            .steps
            .iter()
            .all(|step| step.origin_run_id == first_run_id.as_str())
    );
}

#[test]
fn a_halted_retry_is_not_a_successful_one() {
    let mut fixture = fail_untracked_task(WorkflowBuilder::new("a").with_when("a>b", "go"), "a=!");
    let failed_run_id = fixture.run_id.clone();
    fixture.retry_run().unwrap();
    fixture.run_with_replies("a=wait");
    assert!(
        !fixture
            .select_run(&failed_run_id)
            .retry_run()
            .unwrap()
            .already
    );
    assert!(
        fixture
            .select_run(&failed_run_id)
            .retry_run()
            .unwrap()
            .already
    );
    assert_eq!(fixture.run_with_replies("a=go"), "a b");
}

#[test]
fn after_loop_exhausted_a_retry_starts_at_the_target_with_the_last_feedback() {
    let builder = WorkflowBuilder::new("plan>code>review>ship").with_output("code", "patch");
    let mut fixture =
        EngineFixture::with_started_run(builder.with_loop("review>code", 2).with_until("ok"));
    fixture.complete_steps("plan");
    for iteration in ["first", "second"] {
        fixture.reply_with_text("code", &format!("The {iteration} patch."));
        fixture.reply_with_text(
            "review",
            &format!("The {iteration} finding.\nOUTPUT verdict: revise"),
        );
    }
    assert_eq!(fixture.get_failure_code(), FailureCode::LoopExhausted);

    // The feedback also survives a retry that fails before using it.
    for _ in 0..2 {
        fixture.retry_run().unwrap();
        assert_eq!(
            fixture.format_nodes(),
            "plan:done code:ready review:queued ship:queued"
        );
        let text = fixture.take_step("code").text;
        for expected in ["previous patch: The second patch.", "> The second finding."] {
            assert!(text.contains(expected), "{text}");
        }
        fixture.fail_step("code");
    }
    fixture.retry_run().unwrap();
    assert_eq!(
        fixture.run_with_replies("review=revise"),
        "code review code review ship"
    );
}

#[test]
fn a_run_of_a_deleted_workflow_is_not_retried_in_a_new_one_with_its_id() {
    let builder = WorkflowBuilder::new("check").with_when("check>ship", "approve");
    let mut fixture = EngineFixture::with_started_run(builder.clone());
    fixture.run_with_replies("check=approve ship=!");
    fixture.clear_lane("flow", crate::engine::ClearMode::Delete);
    fixture.save_workflow(builder).unwrap();
    assert_eq!(
        fixture.retry_run().unwrap_err().reason,
        ErrorReason::WorkflowNotFound
    );
}
