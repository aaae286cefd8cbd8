//! Handles `retry_later`, with which a host returns a step because of a rate limit or an outage.

use std::{sync::Arc, time::Duration};

use copse_proto::v1::{self, AttemptEnd, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{Failure, NodeState, Wait, WaitCause},
    },
    ids::StepId,
};

const DEFAULT_DELAY: Duration = Duration::from_mins(1);
/// A shorter delay is raised to this, so that a host cannot spin on a step.
const MIN_DELAY: Duration = Duration::from_secs(1);
/// The limit on the sum of a step's delays in one pass.
pub const MAX_DEFERRAL_TIME: Duration = Duration::from_hours(24);
/// The limit on a step's deferrals in one pass. Each adds log entries to the node's row.
pub(crate) const MAX_DEFERRALS: u32 = 1000;

/// Returns the delay of `report`, clamped to its limits.
pub fn parse_delay(report: &v1::StepRetryLater) -> Result<Duration, String> {
    let delay = report.delay.map_or(Ok(DEFAULT_DELAY), Duration::try_from);
    let delay = delay.map_err(|_| "retry_later.delay must not be negative")?;
    Ok(delay.clamp(MIN_DELAY, MAX_DEFERRAL_TIME))
}

impl Engine {
    /// Ends the offer or attempt of `step` without counting it, and offers the step again after
    /// the delay of `report`, which must be valid.
    pub(crate) fn defer_step(&mut self, cx: &mut Cx, step: &StepId, report: &v1::StepRetryLater) {
        let delay = parse_delay(report).expect("the report was validated");
        let reason = match report.reason.trim() {
            "" => "the host reported retry_later",
            reason => reason,
        };
        let node = self.get_node_run(&step.run, &step.node);
        let assignment = node.state.get_host_assignment();
        let assignment = assignment.expect("a host reports only on an assigned step");
        let (host, attempt, deferrals) =
            (assignment.host.clone(), assignment.attempt, node.deferrals);
        self.record_attempt(cx, step, AttemptEnd::Deferred, reason, None);
        let pause_end = cx.now() + delay;
        self.pause_host(cx, &host, pause_end, reason);

        let total_delay = Duration::from_millis(deferrals.total_delay_millis.into());
        let remaining_time = MAX_DEFERRAL_TIME.saturating_sub(total_delay);
        if remaining_time.is_zero() || deferrals.report_count >= MAX_DEFERRALS {
            let text = format!(
                "hosts deferred the step {} times, for {} seconds in total, which reaches the limit of \
                 {MAX_DEFERRALS} times or {} hours; the last reason: {reason}",
                deferrals.report_count,
                total_delay.as_secs(),
                MAX_DEFERRAL_TIME.as_secs() / 3600,
            );
            let failure = Failure::at_node(&step.node, FailureCode::DeferredTooLong, text);
            return self.fail_run_at(cx, step, failure);
        }
        let delay = delay.min(remaining_time);
        self.update_node(cx, step, |node| {
            node.attempt_count = attempt - 1;
            node.deferrals.report_count += 1;
            node.deferrals.total_delay_millis += delay.as_millis() as u32;
        });
        self.delay_step(cx, step, WaitCause::RetryLater, reason.into(), delay);
    }

    /// Makes `step` wait for `delay` before it is rescheduled. The run releases its slot if it has
    /// no other work.
    pub(super) fn delay_step(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        cause: WaitCause,
        text: String,
        delay: Duration,
    ) {
        let until = Some(cx.now() + delay);
        let wait = Arc::new(Wait { cause, text, until });
        self.set_node_state(cx, step, NodeState::Waiting(wait));
        let graph = self.get_run_graph(&step.run);
        self.advance_run(cx, &step.run, &graph, []);
    }
}
