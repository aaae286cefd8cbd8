//! Pauses an agent that is rate-limited, or that keeps failing at once.
//!
//! A step that arrives during a pause is returned with `retry_later`. That is also how Copse learns
//! of a pause after failures, so that the other ready steps do not time out during it.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use copse_core::text::truncate_with_ellipsis;
use copse_proto::v1::StepRetryLater;
use copse_workflow_core::engine::MAX_DEFERRAL_TIME;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// The first pause, which doubles with each consecutive one.
const INITIAL_PAUSE: Duration = Duration::from_secs(5);
/// The longest pause for a rate limit whose end is unknown.
const MAX_RATE_LIMIT_PAUSE: Duration = Duration::from_mins(5);
/// The longest pause after failures. Each pause ends with an attempt that may fail another run.
const MAX_FAILURE_PAUSE: Duration = Duration::from_hours(1);
/// An attempt that fails within this time counts as an immediate failure.
const IMMEDIATE_FAILURE_TIME: Duration = Duration::from_secs(10);
/// The number of runs with consecutive immediate failures at which the agent is paused. One run's
/// failures can be caused by its task.
const FAILED_RUN_THRESHOLD: usize = 3;
/// Keeps a reason within the limit of `StepRetryLater.reason`.
const MAX_REASON_CHARS: usize = 900;

#[derive(Default)]
pub struct Throttle {
    agents: Mutex<HashMap<String, AgentState>>,
    change_notifier: Notify,
}

#[derive(Default)]
struct AgentState {
    pause: Option<Pause>,
    /// The number of pauses since the agent last worked.
    pause_count: u32,
    /// The runs with an immediate failure since the agent last worked, up to the threshold.
    failed_run_ids: HashSet<String>,
    /// The start of the last attempt that tested whether a failing agent works again.
    probe_started_at: Option<Instant>,
}

struct Pause {
    until: Instant,
    reason: String,
    /// Whether polls omit the agent. Until then, Copse has not been told of the pause.
    is_excluded: bool,
}

impl AgentState {
    fn get_active_pause(&mut self, now: Instant) -> Option<&mut Pause> {
        self.pause.as_mut().filter(|pause| pause.until > now)
    }

    fn is_failing(&self) -> bool {
        self.failed_run_ids.len() >= FAILED_RUN_THRESHOLD
    }

    fn take_next_backoff(&mut self, max_pause: Duration) -> Duration {
        let factor = 2_u32.saturating_pow(self.pause_count);
        self.pause_count += 1;
        INITIAL_PAUSE.saturating_mul(factor).min(max_pause)
    }
}

impl Throttle {
    /// Returns the agents that a poll must omit.
    pub fn list_excluded_agents(&self, now: Instant) -> Vec<String> {
        let agents = self.lock_agents();
        let is_excluded = |pause: &Pause| pause.is_excluded && pause.until > now;
        agents
            .iter()
            .filter(|(_, state)| state.pause.as_ref().is_some_and(is_excluded))
            .map(|(agent, _)| agent.clone())
            .collect()
    }

    /// Waits until an agent that was excluded at `since` may no longer be. Cancel-safe.
    pub async fn wait_for_change(&self, since: Instant) {
        let next_end = self
            .lock_agents()
            .values()
            .filter_map(|state| Some(state.pause.as_ref()?.until))
            .filter(|until| *until > since)
            .min();
        let notification = self.change_notifier.notified();
        match next_end {
            Some(until) => _ = timeout_at(until, notification).await,
            None => notification.await,
        }
    }

    /// Returns the report that hands a step back if `agent` is paused. Otherwise the step may
    /// start; if the agent is failing, no other step may until this one has shown whether it works.
    pub fn admit_step(&self, agent: &str, now: Instant) -> Result<(), StepRetryLater> {
        let mut agents = self.lock_agents();
        let Some(state) = agents.get_mut(agent) else {
            return Ok(());
        };
        if let Some(pause) = state.get_active_pause(now) {
            // If Copse already knows of the pause, the step is free for other hosts at once.
            let delay = if pause.is_excluded {
                Duration::ZERO
            } else {
                pause.until - now
            };
            pause.is_excluded = true;
            return Err(build_report(delay, &pause.reason));
        }
        if state.is_failing() {
            state.probe_started_at = Some(now);
            state.pause = Some(Pause {
                until: now + IMMEDIATE_FAILURE_TIME,
                reason: "the host is testing an agent or command that kept failing".into(),
                is_excluded: true,
            });
            self.change_notifier.notify_one();
        }
        Ok(())
    }

    /// Pauses `agent`, and returns `report` with the pause as its delay. If `report` has no delay,
    /// consecutive pauses grow exponentially.
    pub fn record_deferral(
        &self,
        agent: &str,
        report: StepRetryLater,
        now: Instant,
    ) -> StepRetryLater {
        let mut agents = self.lock_agents();
        let state = agents.entry(agent.into()).or_default();
        state.failed_run_ids.clear();
        if state.probe_started_at.take().is_some() {
            (state.pause, state.pause_count) = (None, 0);
        }
        let remaining_time = state.get_active_pause(now).map(|pause| pause.until - now);
        let requested_delay = report
            .delay
            .and_then(|delay| Duration::try_from(delay).ok());
        let delay = requested_delay
            .or(remaining_time)
            .unwrap_or_else(|| state.take_next_backoff(MAX_RATE_LIMIT_PAUSE))
            .min(MAX_DEFERRAL_TIME);
        let report = StepRetryLater {
            usage: report.usage,
            ..build_report(delay, &report.reason)
        };
        state.pause = Some(Pause {
            until: now + delay.max(remaining_time.unwrap_or_default()),
            reason: report.reason.clone(),
            is_excluded: true,
        });
        self.change_notifier.notify_one();
        report
    }

    /// Records a reply of `agent` in run `run_id`, to an attempt that started at `started_at`.
    /// `failure_text` is set if the attempt failed.
    pub fn record_reply(
        &self,
        agent: &str,
        run_id: &str,
        failure_text: Option<&str>,
        started_at: Instant,
        now: Instant,
    ) {
        let mut agents = self.lock_agents();
        let state = agents.entry(agent.into()).or_default();
        let Some(failure_text) = failure_text.filter(|_| now - started_at < IMMEDIATE_FAILURE_TIME)
        else {
            // A pause for a rate limit lasts until its end.
            if state.is_failing() || state.get_active_pause(now).is_none() {
                *state = AgentState::default();
                self.change_notifier.notify_one();
            }
            return;
        };
        // An attempt that started before the current pause does not lengthen it.
        if state.probe_started_at != Some(started_at) && state.get_active_pause(now).is_some() {
            return;
        }
        if !state.is_failing() {
            state.failed_run_ids.insert(run_id.into());
            if !state.is_failing() {
                return;
            }
            state.pause_count = 0;
        }
        let delay = state.take_next_backoff(MAX_FAILURE_PAUSE);
        tracing::warn!(
            "steps keep failing at once; pausing for {} seconds",
            delay.as_secs()
        );
        state.pause = Some(Pause {
            until: now + delay,
            reason: format!("the host's steps keep failing at once; the last: {failure_text}"),
            is_excluded: false,
        });
        self.change_notifier.notify_one();
    }

    /// Returns whether any agent keeps failing, in which case a poll takes one step at a time.
    pub fn has_failing_agent(&self) -> bool {
        self.lock_agents().values().any(AgentState::is_failing)
    }

    fn lock_agents(&self) -> MutexGuard<'_, HashMap<String, AgentState>> {
        self.agents.lock().expect("no holder panics")
    }
}

pub fn truncate_reason(reason: &str) -> String {
    truncate_with_ellipsis(reason, MAX_REASON_CHARS)
}

fn build_report(delay: Duration, reason: &str) -> StepRetryLater {
    StepRetryLater {
        delay: delay.try_into().ok(),
        reason: truncate_reason(reason),
        usage: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn get_delay(report: &StepRetryLater) -> Duration {
        report.delay.unwrap().try_into().unwrap()
    }

    #[test]
    fn a_rate_limit_pauses_only_its_agent_and_backs_off_until_it_works() {
        let (throttle, mut now) = (Throttle::default(), Instant::now());
        let defer_step =
            |now| get_delay(&throttle.record_deferral("claude", StepRetryLater::default(), now));
        for expected_seconds in [5, 10, 20, 40, 80, 160, 300, 300] {
            assert!(throttle.admit_step("claude", now).is_ok());
            let delay = defer_step(now);
            assert_eq!(delay, SECOND * expected_seconds);
            // Concurrent attempts share the pause, and a late success does not end it.
            assert_eq!(defer_step(now), delay);
            throttle.record_reply("claude", "run", None, now, now);
            assert_eq!(throttle.list_excluded_agents(now), ["claude"]);
            assert!(throttle.admit_step("claude", now).is_err());
            assert!(throttle.admit_step("codex", now).is_ok());
            now += delay;
        }
        throttle.record_reply("claude", "run", None, now, now);
        assert_eq!(defer_step(now), INITIAL_PAUSE);
    }

    #[test]
    fn a_requested_delay_is_bounded_and_never_shortens_a_pause() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        let report = throttle.record_deferral(
            "",
            build_report(MAX_DEFERRAL_TIME * 9, &"é".repeat(5000)),
            now,
        );
        assert_eq!(get_delay(&report), MAX_DEFERRAL_TIME);
        assert!(report.reason.chars().count() <= 1000);
        throttle.record_deferral("", build_report(SECOND, ""), now);
        assert!(throttle.admit_step("", now + SECOND * 60).is_err());
    }

    #[test]
    fn a_broken_command_fails_few_runs_in_an_hour_and_a_success_ends_the_pauses() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        let (mut now, mut failed_count) = (start, 0);
        while now < start + SECOND * 3600 {
            match throttle.admit_step("", now) {
                Ok(()) => {
                    failed_count += 1;
                    throttle.record_reply("", &failed_count.to_string(), Some("broken"), now, now);
                }
                Err(report) => {
                    assert!(report.reason.ends_with("broken"));
                    now += get_delay(&report);
                }
            }
        }
        assert_eq!(failed_count, 12);
        assert!(throttle.admit_step("", now).is_ok());
        assert!(throttle.admit_step("", now).is_err());
        throttle.record_reply("", "run", None, now, now);
        assert!(throttle.admit_step("", now).is_ok() && !throttle.has_failing_agent());
    }

    #[test]
    fn slow_failures_and_the_failures_of_one_run_cause_no_pause() {
        let (throttle, now) = (Throttle::default(), Instant::now());
        for index in 0..10 {
            throttle.record_reply("a", "run", Some("broken"), now, now);
            throttle.record_reply(
                "b",
                &index.to_string(),
                Some("broken"),
                now,
                now + IMMEDIATE_FAILURE_TIME,
            );
        }
        assert!(!throttle.has_failing_agent());
    }
}
