//! Checks the steps that hosts receive against the reports that they have sent.

use copse_proto::v1::{self, ReportStatus, step_report::Report as Kind};

use super::{
    checker::{Checker, get_result, is_in_progress},
    hosts::CAPABLE_HOST,
};

const MAX_TURNS: u32 = 8;

/// The reports for one node in a chain of retries.
#[derive(Default)]
pub struct StepHistory {
    /// The value of the latest valid reply, and the kind of its step.
    pub result: Option<(String, &'static str)>,
    /// The run that last had a delivery, which the next two fields describe.
    run_id: String,
    failed_reply_count: u32,
    /// The delegated runs of the current turn.
    pending_run_ids: Vec<String>,
    /// The delegated runs whose results each later turn must have.
    reported_run_ids: Vec<String>,
    ended_turn_count: u32,
    is_done: bool,
}

impl Checker {
    fn get_history(&mut self, step: &v1::Step) -> &mut StepHistory {
        let key = self.get_step_key(&step.run_id, &step.node_id);
        self.steps.entry(key).or_default()
    }

    pub fn record_delegation(&mut self, step: &v1::Step, run_id: String) {
        self.get_history(step).pending_run_ids.push(run_id);
    }

    /// Checks that no bound forbids the delivery of `step`, and that it repeats no finished work.
    pub fn check_delivery(&mut self, host: &str, step: &v1::Step) {
        let label = format!("{} (turn {})", step.token, step.turn);
        self.log_trace(|| format!("deliver {label} to {host}"));
        for run in self.iter_lineage(&step.run_id) {
            let usages = [run.usage, run.retried_usage].into_iter().flatten();
            let cost: u64 = usages.map(|usage| usage.cost_micros).sum();
            let max_cost = run.budget.and_then(|budget| budget.max_cost_micros);
            assert!(
                is_in_progress(run) && !run.paused && max_cost.is_none_or(|max| cost < max),
                "{label} was delivered at a cost of {cost} of {max_cost:?} below {}",
                self.format_run(&run.id)
            );
        }
        assert!(!self.runs[&step.run_id].parked, "{label} has no slot");
        assert!(step.turn <= MAX_TURNS, "{label} exceeds the turn limit");
        assert!(step.command.is_empty() || host == CAPABLE_HOST, "{label}");

        let history = self.get_history(step);
        if history.run_id != step.run_id {
            (history.run_id, history.failed_reply_count) = (step.run_id.clone(), 0);
            let run_ids = &mut history.pending_run_ids;
            history.reported_run_ids.append(run_ids);
        }
        let run = &self.runs[&step.run_id];
        if self.can_repeat_steps(run) {
            return;
        }
        let history = &self.steps[&self.get_step_key(&step.run_id, &step.node_id)];
        assert!(!history.is_done, "{label} repeats a finished step");
        let spec = self.get_fixed_spec(run, &step.node_id);
        let max_attempts = spec.map_or(2, |spec| {
            let retry = spec.retry.as_ref();
            retry.map_or(1 + u32::from(spec.fail_once), v1::Retry::max_attempts)
        });
        assert!(
            history.failed_reply_count < max_attempts,
            "{label} exceeds {max_attempts} attempts"
        );
        let needs_label = spec.is_some_and(|spec| !spec.runs_on.is_empty());
        assert!(!needs_label || host == CAPABLE_HOST, "{label} on {host}");
        let has_assignee = spec.is_none_or(|spec| !spec.assignee.is_empty());
        let expected_turn = history.ended_turn_count + u32::from(has_assignee);
        assert_eq!(step.turn, expected_turn, "{label}");

        let result_count = self.check_turn_text(step, &history.reported_run_ids);
        for (event, has_occurred) in [
            ("step with runs_on", needs_label),
            ("turn with several results", result_count > 1),
        ] {
            if has_occurred {
                self.coverage.record_event(event);
            }
        }
    }

    /// Checks that the text of `step` has the result or failure of each of `run_ids`, once and in
    /// order. Returns the number of results.
    fn check_turn_text(&self, step: &v1::Step, run_ids: &[String]) -> usize {
        let (mut offsets, text) = (Vec::new(), &step.text);
        for run in run_ids.iter().map(|id| &self.runs[id]) {
            assert!(!is_in_progress(run), "{} precedes {}", step.token, run.id);
            if let Some(result) = get_result(run) {
                assert_eq!(text.matches(result).count(), 1, "{result} in {text}");
                offsets.push(text.find(result));
            }
        }
        assert!(offsets.is_sorted(), "the results are out of order: {text}");
        let failure_count = text.matches("\nFailure of ").count();
        assert_eq!(offsets.len() + failure_count, run_ids.len(), "{text}");
        offsets.len()
    }

    /// Records the last report of an attempt. `value` is that of a valid reply.
    pub fn check_report(
        &mut self,
        step: &v1::Step,
        kind: &Kind,
        value: Option<String>,
        status: ReportStatus,
    ) {
        use ReportStatus::{HostLost, Recorded, TimedOut, Withdrawn};
        self.log_trace(|| format!("report {} {kind:?}: {status:?}", step.token));
        let history = self.get_history(step);
        let event = match (status, kind) {
            (HostLost | TimedOut | Withdrawn, _) => "late report",
            (Recorded, Kind::RetryLater(_)) => "retry_later",
            (Recorded, Kind::Reply(reply)) if reply.failed() => {
                history.failed_reply_count += 1;
                "failed reply"
            }
            (Recorded, _) => {
                let has_delegated = !history.pending_run_ids.is_empty();
                let run_ids = &mut history.pending_run_ids;
                history.reported_run_ids.append(run_ids);
                history.ended_turn_count += u32::from(has_delegated);
                history.is_done = !has_delegated && value.is_some();
                let source = describe_step(step, history.failed_reply_count > 0);
                history.result = value.map(|value| (value, source));
                "reply"
            }
            _ => panic!("{status:?} for {}", step.token),
        };
        self.coverage.record_event(event);
    }
}

fn describe_step(step: &v1::Step, has_failed: bool) -> &'static str {
    match step.turn {
        _ if has_failed => "retried step",
        0 if !step.command.is_empty() => "command",
        0 if step.outputs.len() > 1 => "schema or choices",
        0 => "agent step",
        _ if step.workflow_id == "@delegation" => "delegated task",
        1 => "assignee in one turn",
        _ => "assignee in several turns",
    }
}
