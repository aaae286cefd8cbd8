//! Enforces the budgets of runs.
//!
//! A run's budget is that of the workflow version that it follows, with the limits that `StartRun`
//! or `RetryRun` replaced.

use std::iter;

use copse_core::{
    Error, Result,
    budget::{Budget, BudgetLimit},
    usage::{Usage, format_dollars},
};
use copse_proto::v1::{self, AttemptEnd, ErrorReason, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::{
            records::{Failure, Phase, RunUsage},
            step_token::Token,
        },
    },
    ids::{RunId, StepId, WorkflowId},
};

/// The `budget` of a request that starts a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct BudgetRequest {
    pub overrides: Budget,
    /// Whether a bot made the request. A bot may not raise the workflow's limits.
    pub is_from_bot: bool,
}

impl Engine {
    /// Fails if `request` raises a limit of `workflow`, an id or name, without permission.
    pub fn authorize_budget(&self, workflow: &str, request: BudgetRequest) -> Result<()> {
        if !request.is_from_bot {
            return Ok(());
        }
        let budget = self.get_workflow_budget(workflow)?;
        check_not_raised(budget, budget.with_overrides(request.overrides))
    }

    /// Returns the budget of `workflow`, an id or name. Delegated tasks have no shared budget.
    fn get_workflow_budget(&self, workflow: &str) -> Result<Budget> {
        if workflow == crate::graph::DELEGATION_WORKFLOW_ID {
            return Ok(Budget::default());
        }
        Ok(self.get_workflow(workflow)?.definition.budget.into())
    }

    /// Sets the budget of `run`, which the current command has started.
    pub fn set_run_budget(&mut self, cx: &mut Cx, run: &mut v1::Run, overrides: Budget) {
        let record = RunUsage {
            budget_overrides: overrides,
            ..RunUsage::default()
        };
        let id = RunId::new(&run.id);
        self.init_run_usage(cx, &id, record);
        run.budget = self.get_run_budget(&id).into();
    }

    /// Stores the `record` of the new run `id`, unless it is empty.
    pub(crate) fn init_run_usage(&mut self, cx: &mut Cx, id: &RunId, record: RunUsage) {
        if record != RunUsage::default() {
            self.put_run_usage(cx, id, Some(record));
            self.emit_run_change(cx, id);
        }
    }

    /// Fails if the budget of a retry with `record` in `workflow` would already be spent.
    pub(crate) fn check_retry_budget(&self, workflow: &str, record: &RunUsage) -> Result<()> {
        let budget = self.get_workflow_budget(workflow)?;
        let budget = budget.with_overrides(record.budget_overrides);
        match budget.find_reached_limit(record.get_total()) {
            None => Ok(()),
            Some(limit) => Err(Error::new(
                ErrorReason::BudgetExhausted,
                format!(
                    "a retry shares the budget of the earlier runs, and {}",
                    describe_spent_limit(limit, None)
                ),
            )),
        }
    }

    /// Fails each of `runs` whose budget is spent. `runs` lists each run before its ancestors.
    /// Returns whether any run failed.
    pub(crate) fn enforce_budgets(&mut self, cx: &mut Cx, runs: &[RunId]) -> bool {
        let mut is_spent = false;
        for id in runs.iter().rev() {
            if let Some(failure) = self.check_spent_budget(id) {
                self.end_run(cx, id, failure);
                is_spent = true;
            }
        }
        is_spent
    }

    /// Returns the failure of run `id` if its own budget is spent.
    pub(crate) fn check_spent_budget(&self, id: &RunId) -> Option<Failure> {
        self.check_budget(id, Budget::find_reached_limit)
    }

    /// Makes the usage of the failed child `previous_run` count against the budget of the new child
    /// `id`, which retries it.
    pub(crate) fn inherit_child_usage(&mut self, cx: &mut Cx, id: &RunId, previous_run: &v1::Run) {
        let record = RunUsage {
            retried_usage: RunUsage::from(previous_run).get_total(),
            ..RunUsage::default()
        };
        self.init_run_usage(cx, id, record);
        // Late usage follows `retried_by`.
        if !self.get_run_budget(id).is_unlimited() {
            self.update_ended_run(cx, &RunId::new(&previous_run.id), |run| {
                run.retried_by = id.into()
            });
        }
    }

    /// Returns the failure of the children that the ended run `parent` leaves, if its budget or an
    /// ancestor's is spent.
    pub(crate) fn get_inherited_budget_failure(&self, parent: &RunId) -> Option<Failure> {
        let Phase::Releasing(final_state) = &self.runs().get(parent)?.phase else {
            return None;
        };
        let code = final_state.progress.failure.as_ref()?.code();
        let text = || format!("the parent run {parent} ended because a budget is spent");
        (code == FailureCode::BudgetExhausted).then(|| Failure::for_run(code, text()))
    }

    /// Returns the failure of a run whose last step exceeded its budget. A run that ended early
    /// keeps its outcome, because a retry would execute the steps that it skipped.
    pub(crate) fn check_final_usage(&self, id: &RunId) -> Option<Failure> {
        self.check_budget(id, Budget::find_exceeded_limit)
            .filter(|_| self.runs()[id].early_end.is_empty())
    }

    fn check_budget(
        &self,
        id: &RunId,
        find_limit: fn(Budget, Usage) -> Option<BudgetLimit>,
    ) -> Option<Failure> {
        let budget = self.is_in_progress(id).then(|| self.get_run_budget(id));
        let budget = budget.filter(|budget| !budget.is_unlimited())?;
        let limit = find_limit(budget, self.get_run_usage(id).get_total())?;
        let run = &self.runs()[id];
        let text = describe_spent_limit(limit, run.parent.as_ref().map(|_| &run.workflow));
        Some(Failure::for_run(FailureCode::BudgetExhausted, text))
    }

    /// Fails the run of `step` if its attempt, which `reply` completes, has not reported the usage
    /// that a budget limits. Returns whether the run failed.
    pub(crate) fn fail_if_usage_is_missing(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        reply: &v1::StepReply,
    ) -> bool {
        let token = Token::new(step, self.get_delivery_count(step));
        let usage = self
            .get_attempt_progress(&token)
            .and_then(|progress| progress.usage);
        // A bot that could not start has no usage to report, and its own error is the useful one.
        if usage.is_none() && reply.failed() {
            return false;
        }
        let outermost_omission = iter::successors(Some(&step.run), |id| self.get_parent_id(id))
            .filter(|id| self.is_in_progress(id))
            .filter_map(|id| {
                Some((
                    describe_missing_usage(self.get_run_budget(id), usage)?,
                    id.clone(),
                ))
            })
            .last();
        let Some((omission, budget_run_id)) = outermost_omission else {
            return false;
        };
        let graph = self.get_run_graph(&step.run);
        if graph
            .get_node(step.node.as_str())
            .is_none_or(|node| !node.kind.has_bot())
        {
            return false;
        }
        let text = format!(
            "the budget cannot be enforced, because the host reported {omission}. Use a host that \
             reports it, such as `copse host --agent`, or a command that writes `usage` to \
             $COPSE_RESULT_FILE; or start the run without that limit"
        );
        self.record_attempt(cx, step, AttemptEnd::Failed, &text, Some(reply));
        let failure = Failure::at_node(&step.node, FailureCode::UsageNotReported, &text);
        self.fail_run_at(cx, step, failure);
        // A parent may tolerate a failed child, so the ancestor with the budget is failed directly.
        if self.is_in_progress(&budget_run_id) {
            let text = format!("step {} of run {}: {text}", step.node, step.run);
            self.end_run(
                cx,
                &budget_run_id,
                Failure::for_run(FailureCode::UsageNotReported, text),
            );
        }
        true
    }
}

/// Fails if `new_budget`, which a bot requests, raises or removes a limit of `budget`.
pub(crate) fn check_not_raised(budget: Budget, new_budget: Budget) -> Result<()> {
    let Some(BudgetLimit {
        field, max_amount, ..
    }) = budget.find_raised_limit(new_budget)
    else {
        return Ok(());
    };
    let message = format!(
        "a bot may not raise or remove the workflow's budget.{field} of {max_amount}; ask the owner"
    );
    Err(Error::new(ErrorReason::NotPermitted, message))
}

/// Describes what `usage` lacks for `budget` to be enforced. Usage that is all zero states that no
/// model was used.
fn describe_missing_usage(budget: Budget, usage: Option<Usage>) -> Option<&'static str> {
    let Some(usage) = usage else {
        return (!budget.is_unlimited()).then_some("no usage");
    };
    match (usage.get_total_tokens(), usage.cost_micros) {
        (1.., 0) if budget.max_cost_micros.is_some() => Some("tokens but no cost"),
        (0, 1..) if budget.max_tokens.is_some() => Some("a cost but no tokens"),
        _ => None,
    }
}

/// Describes the reached `limit` and its remedy. `child_workflow` is the workflow of a child run,
/// whose budget no request can replace.
fn describe_spent_limit(limit: BudgetLimit, child_workflow: Option<&WorkflowId>) -> String {
    let field = limit.field;
    let (flag, format_amount): (_, fn(u64) -> String) = match field {
        "max_tokens" => ("--max-tokens", |count| format!("{count} tokens")),
        _ => ("--max-cost", format_dollars),
    };
    let remedy = match child_workflow {
        None => format!("set a higher budget.{field} ({flag})"),
        Some(workflow) => format!("raise budget.{field} in the workflow {workflow}"),
    };
    format!(
        "the budget of {} is spent: {} used. To allow more, {remedy}",
        format_amount(limit.max_amount),
        format_amount(limit.used_amount),
    )
}
