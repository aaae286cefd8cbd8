//! Budgets limit a run and its retries, and fail it if they cannot be enforced.

use copse_core::{Identity, Result, budget::Budget};

use super::{
    prelude::*,
    usage::{build_usage, build_usage_reply},
};

fn build_cost_budget(max_cost_micros: u64) -> Budget {
    Budget {
        max_tokens: None,
        max_cost_micros: Some(max_cost_micros),
    }
}

const TOKEN_BUDGET: Budget = Budget {
    max_tokens: Some(100),
    max_cost_micros: None,
};

impl WorkflowBuilder {
    fn with_budget(self, budget: Budget) -> Self {
        self.modify_workflow(|workflow| workflow.budget = budget.into())
    }
}

fn start_budgeted_run(paths: &str, max_cost_micros: u64) -> EngineFixture {
    EngineFixture::with_started_run(
        WorkflowBuilder::new(paths).with_budget(build_cost_budget(max_cost_micros)),
    )
}

fn retry_with_budget(
    fixture: &mut EngineFixture,
    caller: Option<&Identity>,
    budget: Budget,
) -> Result<()> {
    let failed_id = fixture.run_id.clone();
    let response =
        fixture.apply_command(|engine, cx| engine.retry_run(cx, &failed_id, caller, budget))?;
    fixture.run_id = response.run.unwrap().id.as_str().into();
    Ok(())
}

#[test]
fn a_spent_budget_withdraws_every_step_and_is_not_retried() {
    for budget in [build_cost_budget(10), TOKEN_BUDGET] {
        let builder = WorkflowBuilder::new("s>a, s>b")
            .with_fail_once("a")
            .with_on_fail("b>s", 3);
        let mut fixture = EngineFixture::with_started_run(builder.with_budget(budget));
        fixture.send_reply("s", build_usage_reply(1));
        let (step_a, step_b) = (fixture.take_step("a"), fixture.take_step("b"));
        assert_eq!(fixture.report_usage(&step_a, 8), ReportStatus::Recorded);
        assert_eq!(fixture.report_usage(&step_b, 1), ReportStatus::Withdrawn);

        assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);
        assert_eq!(
            (fixture.take_steps().as_str(), fixture.withdrawals.len()),
            ("", 2)
        );
        assert_eq!(fixture.get_run().usage, build_usage(10));
        assert_eq!(Budget::from(fixture.get_run().budget), budget);
    }
}

#[test]
fn a_failed_attempt_that_spends_the_budget_gets_no_second_attempt() {
    let builder = WorkflowBuilder::new("a").with_fail_once("a");
    let mut fixture = EngineFixture::with_started_run(builder.with_budget(build_cost_budget(10)));
    let reply = v1::StepReply {
        failed: Some(true),
        ..build_usage_reply(10)
    };
    fixture.send_reply("a", reply);
    assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);
    assert_eq!(fixture.take_steps(), "");
}

#[test]
fn the_last_step_may_reach_the_budget_and_keeps_its_work_if_it_exceeds_it() {
    let mut fixture = start_budgeted_run("a", 10);
    fixture.send_reply("a", build_usage_reply(10));
    assert_eq!(fixture.get_status(), RunStatus::Done);

    fixture.start_run("another task");
    fixture.send_reply("a", build_usage_reply(11));
    assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);
    retry_with_budget(&mut fixture, None, build_cost_budget(12)).unwrap();
    assert_eq!(
        (fixture.get_status(), fixture.take_steps().as_str()),
        (RunStatus::Done, "")
    );
}

#[test]
fn retries_share_the_budget_and_only_the_owner_raises_it() {
    let mut fixture = start_budgeted_run("a>b>c", 10);
    fixture.send_reply("a", build_usage_reply(10));
    assert_eq!(fixture.format_nodes(), "a:done b:failed c:queued");
    let error = fixture.retry_run().unwrap_err();
    assert_eq!(error.reason, ErrorReason::BudgetExhausted);
    assert!(error.message.contains("--max-cost"), "{error}");
    let bot = Identity::new("dev", "1");
    let error = retry_with_budget(&mut fixture, Some(&bot), build_cost_budget(20)).unwrap_err();
    assert_eq!(error.reason, ErrorReason::NotPermitted);

    retry_with_budget(&mut fixture, None, build_cost_budget(20)).unwrap();
    fixture.send_reply("b", build_usage_reply(4));
    fixture.fail_step("c");
    assert_eq!(fixture.get_failure_code(), FailureCode::StepFailed);
    let run = fixture.retry_run().unwrap().run.unwrap();
    assert_eq!(run.retried_usage, build_usage(14));
    assert_eq!(Budget::from(run.budget), build_cost_budget(20));
    let step = fixture.take_step("c");
    assert_eq!(fixture.report_usage(&step, 5), ReportStatus::Recorded);
    assert_eq!(fixture.report_usage(&step, 6), ReportStatus::Withdrawn);
}

#[test]
fn late_usage_of_a_failed_run_counts_against_its_retry() {
    let mut fixture = start_budgeted_run("a", 10);
    let step = fixture.take_step("a");
    fixture.stop_run();
    fixture.retry_run().unwrap();
    fixture.send_poll(build_poll(HOST)).unwrap();
    fixture.report_usage(&step, 10);
    assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);
    assert_eq!(fixture.get_run().retried_usage, build_usage(10));
}

#[test]
fn a_save_changes_the_budget_of_a_run_in_progress() {
    let mut fixture = start_budgeted_run("a", 10);
    let build_workflow =
        |max_cost_micros| WorkflowBuilder::new("a").with_budget(build_cost_budget(max_cost_micros));
    let step = fixture.take_step("a");
    fixture.save_workflow(build_workflow(20)).unwrap();
    assert_eq!(fixture.report_usage(&step, 15), ReportStatus::Recorded);
    fixture.save_workflow(build_workflow(15)).unwrap();
    assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);

    let error = fixture.save_workflow(build_workflow(0)).unwrap_err();
    assert_eq!(error.violations[0].field, "workflow.budget.max_cost_micros");
}

#[test]
fn a_bot_may_lower_a_saved_budget_but_not_raise_or_remove_it() {
    let mut fixture = EngineFixture::new();
    fixture.register_bot("chief", "1", None);
    let build_workflow = |budget| WorkflowBuilder::new("a").with_budget(budget);
    fixture
        .save_as("owner", build_workflow(build_cost_budget(10)))
        .unwrap();
    for budget in [build_cost_budget(11), TOKEN_BUDGET, Budget::default()] {
        let error = fixture
            .save_as("chief", build_workflow(budget))
            .unwrap_err();
        assert_eq!(error.reason, ErrorReason::NotPermitted);
    }
    fixture
        .save_as("chief", build_workflow(build_cost_budget(9)))
        .unwrap();
}

#[test]
fn a_budget_fails_the_run_if_the_usage_that_it_limits_is_not_reported() {
    let create_usage = |input_tokens, cost_micros| {
        Some(v1::Usage {
            input_tokens,
            cost_micros,
            ..Default::default()
        })
    };
    let cost_budget = build_cost_budget(10);
    for (budget, usage, expected_omission) in [
        (cost_budget, None, Some("no usage")),
        (TOKEN_BUDGET, None, Some("no usage")),
        (cost_budget, create_usage(5, 0), Some("tokens but no cost")),
        (
            TOKEN_BUDGET,
            create_usage(0, 5),
            Some("a cost but no tokens"),
        ),
        (TOKEN_BUDGET, create_usage(5, 0), None),
        (cost_budget, create_usage(0, 5), None),
        (cost_budget, create_usage(0, 0), None),
        (Budget::default(), None, None),
    ] {
        let builder = WorkflowBuilder::new("a").with_fail_once("a");
        let mut fixture = EngineFixture::with_started_run(builder.with_budget(budget));
        fixture.send_reply(
            "a",
            v1::StepReply {
                usage,
                ..build_reply("ok")
            },
        );
        match expected_omission {
            None => assert_eq!(
                fixture.get_status(),
                RunStatus::Done,
                "{budget:?} {usage:?}"
            ),
            Some(omission) => {
                assert_eq!(fixture.get_failure_code(), FailureCode::UsageNotReported);
                assert!(fixture.get_run().failure.unwrap().text.contains(omission));
            }
        }
    }
}

#[test]
fn commands_approvals_and_replies_after_a_usage_report_need_no_usage() {
    let builder = WorkflowBuilder::new("a>gate>test")
        .with_approval("gate")
        .modify_node("test", |node| node.command = "true".into());
    let mut fixture = EngineFixture::with_started_run(builder.with_budget(build_cost_budget(10)));
    let step = fixture.take_step("a");
    fixture.report_usage(&step, 1);
    fixture.complete_steps("a");
    fixture.answer_approval("gate", "", "yes").unwrap();
    let poll = v1::PollRequest {
        allow_commands: true,
        ..build_poll(HOST)
    };
    fixture.send_poll(poll).unwrap();
    fixture.complete_steps("test");
    assert_eq!(fixture.get_status(), RunStatus::Done);
}

/// Starts a run that calls a workflow, which fans out over three items, two at a time.
fn start_nested_run(budget: Budget, callee_budget: Budget) -> EngineFixture {
    let callee = WorkflowBuilder::new("list>each")
        .with_id("callee")
        .with_output("list", "list")
        .with_for_each("each", 2);
    let mut fixture = EngineFixture::with_workflow(callee.with_budget(callee_budget));
    let caller = WorkflowBuilder::new("call")
        .with_call("call", "callee")
        .with_fail_once("call");
    fixture.save_workflow(caller.with_budget(budget)).unwrap();
    fixture.start_run("task");
    let step = fixture.poll_steps().remove(0);
    let reply = v1::StepReply {
        text: r#"["p", "q", "r"]"#.into(),
        ..build_usage_reply(1)
    };
    fixture.reply_to_step(&step, reply);
    fixture
}

#[test]
fn usage_adds_up_to_every_ancestor_whose_budget_ends_all_descendants() {
    let mut fixture = start_nested_run(build_cost_budget(10), Budget::default());
    let steps = fixture.poll_steps();
    fixture.report_usage(&steps[0], 3);
    assert_eq!(fixture.get_run().usage, build_usage(4));
    assert_eq!(fixture.report_usage(&steps[1], 6), ReportStatus::Withdrawn);
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);
    assert_eq!(
        (fixture.poll_steps().len(), fixture.withdrawals.len()),
        (0, 2)
    );

    fixture.report_usage(&steps[0], 5);
    assert_eq!(fixture.get_run().usage, build_usage(12));
    assert_eq!(fixture.list_children()[0].usage, build_usage(12));
    fixture.select_child();
    let items = fixture.list_children().into_iter();
    let results: Vec<_> = items
        .map(|run| (run.usage, run.failure.unwrap().code()))
        .collect();
    assert_eq!(
        results,
        [5, 6].map(|cost_micros| (build_usage(cost_micros), FailureCode::BudgetExhausted))
    );
    fixture.assert_no_runs_remain();
}

#[test]
fn a_child_keeps_its_spent_budget_when_its_parent_is_retried() {
    let mut fixture = start_nested_run(Budget::default(), build_cost_budget(10));
    let steps = fixture.poll_steps();
    fixture.report_usage(&steps[0], 9);
    for _ in 0..2 {
        fixture.advance_time(SECOND);
        assert_eq!(fixture.get_failure_code(), FailureCode::BudgetExhausted);
        assert!(
            fixture
                .get_run()
                .failure
                .unwrap()
                .text
                .contains("in the workflow callee")
        );
        assert_eq!(fixture.list_children().len(), 1);
        fixture.retry_run().unwrap();
        assert_eq!(fixture.poll_steps(), []);
    }
}

#[test]
fn a_descendant_that_reports_no_usage_fails_the_run_with_the_budget() {
    let mut fixture = start_nested_run(build_cost_budget(10), Budget::default());
    let steps = fixture.poll_steps();
    fixture.reply_to_step(&steps[0], build_reply("ok"));
    fixture.advance_time(SECOND);
    assert_eq!(fixture.get_failure_code(), FailureCode::UsageNotReported);
    fixture.assert_no_runs_remain();
}

#[test]
fn a_run_bot_under_a_budget_cannot_start_a_separate_run() {
    let mut fixture = EngineFixture::with_workflow(WorkflowBuilder::new("x").with_id("callee"));
    let caller = WorkflowBuilder::new("a, call").with_call("call", "callee");
    fixture
        .save_workflow(caller.with_budget(TOKEN_BUDGET))
        .unwrap();
    fixture.start_run("task");
    let steps = fixture.poll_steps();
    assert_eq!(steps.len(), 2);
    let task = crate::engine::Task::parse(Some(&build_task("next"))).unwrap();
    let start_as_bot = |fixture: &mut EngineFixture, step: &v1::Step| {
        let bot_id = step.bot.as_ref().unwrap().id.as_str();
        fixture.apply_command(|engine, cx| engine.start_run(cx, "callee", &task, bot_id))
    };
    // The second pass is a call that arrives after the run has ended.
    for _ in 0..2 {
        for step in &steps {
            let error = start_as_bot(&mut fixture, step).unwrap_err();
            assert_eq!(error.reason, ErrorReason::NotPermitted, "{error}");
        }
        fixture.stop_run();
    }

    fixture
        .start_task("callee", build_task("unlimited"))
        .unwrap();
    let step = fixture.take_step("x");
    start_as_bot(&mut fixture, &step).unwrap();
}
