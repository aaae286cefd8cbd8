//! Applies the timeouts that are due. Timeouts are suspended during an outage: see
//! [`copse_core::simulate_outage`].

use std::sync::Arc;

use copse_proto::v1::{AttemptEnd, FailureCode};

use super::{
    Cx, Engine,
    state::records::{Failure, NodeState, Phase, Run},
    telemetry::{HOST_TIMEOUTS, STEP_TIMEOUTS},
};
use crate::{
    engine::state::indexes::Timer,
    ids::{RunId, StepId},
};

/// The maximum number of timers fired in one commit, which bounds its duration. The remaining due
/// timers fire in the next commit. A timer of child runs counts once for each run that it changes.
const MAX_TIMERS_PER_COMMIT: usize = 1024;

impl Engine {
    pub(super) fn fire_timers(&mut self, cx: &mut Cx) {
        let mut work_count = 0;
        while work_count < MAX_TIMERS_PER_COMMIT {
            let next_timer = self.indexes().timers.get_next(cx.get_contact_since());
            let Some((_, timer)) = next_timer.filter(|(time, _)| cx.is_due(*time)) else {
                return;
            };
            let timer = timer.clone();
            work_count += 1;
            if let Timer::Children(step) = &timer {
                work_count += self.estimate_child_work(step);
            }
            let fire_fn = |engine: &mut Self, cx: &mut Cx| engine.fire_timer(cx, &timer);
            let is_resolved = match &timer {
                Timer::Step(StepId { run, .. })
                | Timer::Children(StepId { run, .. })
                | Timer::Lease(run) => self.contain_run_panic(cx, run, fire_fn),
                Timer::Heartbeat(_)
                | Timer::HostProfile(_)
                | Timer::Notice(_)
                | Timer::Schedule(_)
                | Timer::Delivery(_)
                | Timer::Migration(_) => cx
                    .contain_panic(self, fire_fn)
                    .inspect_err(|message| cx.log_warning(format!("{timer:?} panicked: {message}")))
                    .is_ok(),
            };
            if !is_resolved {
                self.disable_timer(cx, &timer);
            }
            // One migration batch uses the whole budget of a commit.
            if let Timer::Migration(_) = timer {
                return;
            }
        }
    }

    fn fire_timer(&mut self, cx: &mut Cx, timer: &Timer) {
        match timer {
            Timer::Heartbeat(host) => {
                cx.log_debug(|| format!("heartbeat timer fired: host={host}"));
                cx.increment_counter(&HOST_TIMEOUTS);
                self.handle_host_loss(cx, host, "missed its heartbeat");
            }
            Timer::HostProfile(host) => self.handle_profile_deadline(cx, host),
            Timer::Step(step) => {
                self.write_debug_event(cx, &step.run, Some(&step.node), || {
                    "step timer fired".into()
                });
                self.handle_step_deadline(cx, step);
            }
            Timer::Children(step) => self.update_children(cx, step),
            Timer::Lease(run) => {
                self.write_debug_event(cx, run, None, || "lease timer fired".into());
                self.handle_lease_timeout(cx, run);
            }
            Timer::Notice(notice) => self.put_notice(cx, &notice.0, notice.1.clone(), None),
            Timer::Schedule(workflow) => self.fire_schedule(cx, workflow),
            Timer::Delivery(endpoint) => self.handle_delivery_deadline(cx, endpoint),
            Timer::Migration(workflow) => self.continue_migration(cx, workflow),
        }
    }

    /// Applies `update_fn` to `run`, or fails the run if that panics. Returns `false`, having
    /// changed nothing, if the run was already ending or failing it panics too.
    pub(super) fn contain_run_panic(
        &mut self,
        cx: &mut Cx,
        run: &RunId,
        update_fn: impl FnOnce(&mut Self, &mut Cx),
    ) -> bool {
        let Err(message) = cx.contain_panic(self, update_fn) else {
            return true;
        };
        cx.log_warning(format!("a timeout of run {run} panicked: {message}"));
        let text =
            "Copse hit an internal error in a timeout of this run; the server's log has the cause";
        let failure = Failure::for_run(FailureCode::Internal, text);
        let is_ending = |run: &Arc<Run>| matches!(run.phase, Phase::Releasing(_));
        !self.runs().get(run).is_none_or(is_ending)
            && cx
                .contain_panic(self, |engine, cx| engine.end_run(cx, run, failure))
                .is_ok()
    }

    fn handle_step_deadline(&mut self, cx: &mut Cx, step: &StepId) {
        match self.get_node_state(step) {
            NodeState::Ready { .. } => self.handle_dispatch_timeout(cx, step),
            NodeState::Offered(_) => {
                self.record_missed_offer(
                    cx,
                    step,
                    AttemptEnd::Lapsed,
                    "the offer was not accepted in time",
                );
            }
            NodeState::Waiting(wait) if wait.is_wait_step() => {
                self.handle_wait_deadline(cx, step, &wait.clone());
            }
            NodeState::BackingOff { .. } | NodeState::Waiting(_) => self.reschedule_step(cx, step),
            NodeState::Dispatched(attempt) => {
                let text = format!("host {} did not answer in time", attempt.host);
                self.withdraw_step(cx, step, AttemptEnd::TimedOut, &text);
                self.time_out_attempt(cx, step, text);
            }
            NodeState::AwaitingAnswer(_) => {
                let text = "nobody answered in time";
                self.withdraw_step(cx, step, AttemptEnd::TimedOut, text);
                self.time_out_attempt(cx, step, text.into());
            }
            NodeState::Pending | NodeState::Done(_) | NodeState::Skipped | NodeState::Failed => {
                unreachable!("only an active node has a timer")
            }
        }
    }

    /// Retries `step`, whose attempt timed out and is already recorded, or else fails its run.
    pub(super) fn time_out_attempt(&mut self, cx: &mut Cx, step: &StepId, text: String) {
        if self.try_retry(cx, step, FailureCode::StepTimedOut, &text) {
            log_timeout(cx, step, &text);
        } else {
            self.fail_with_timeout(cx, step, text);
        }
    }

    /// Fails the run of `step`, whatever the node's retry policy.
    pub(super) fn fail_with_timeout(&mut self, cx: &mut Cx, step: &StepId, text: String) {
        log_timeout(cx, step, &text);
        let failure = Failure::at_node(&step.node, FailureCode::StepTimedOut, text);
        self.fail_run_at(cx, step, failure);
    }
}

fn log_timeout(cx: &mut Cx, step: &StepId, text: &str) {
    cx.increment_counter(&STEP_TIMEOUTS);
    let StepId { run, node } = step;
    cx.log_warning(format!("step {node} of run {run} timed out: {text}"));
}
