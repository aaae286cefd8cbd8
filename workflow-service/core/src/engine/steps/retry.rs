//! Applies a node's [`RetryPolicy`](crate::graph::RetryPolicy) to a failed attempt.

use std::hash::{DefaultHasher, Hash, Hasher};

use copse_proto::v1::FailureCode;

use crate::{
    engine::{Cx, Engine, state::records::WaitCause},
    ids::StepId,
};

impl Engine {
    /// Schedules another attempt of `step`, whose attempt failed with `code` and `text` and is
    /// already recorded. Returns `false`, having changed nothing, if its policy allows none.
    pub(crate) fn try_retry(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        code: FailureCode,
        text: &str,
    ) -> bool {
        let graph = self.get_run_graph(&step.run);
        let retry_count = self.get_node_run(&step.run, &step.node).retry_count;
        let policy = graph
            .get_node(step.node.as_str())
            .and_then(|node| node.retry_policy);
        let Some(policy) = policy.filter(|policy| {
            retry_count < policy.max_retries
                && (policy.covers_timeouts || code != FailureCode::StepTimedOut)
        }) else {
            return false;
        };
        self.update_node(cx, step, |node| {
            node.retry_count += 1;
            node.iteration.repair = None;
        });
        let delay = policy.get_delay(retry_count, derive_jitter(step, retry_count));
        if delay.is_zero() {
            self.reschedule_step(cx, step);
        } else {
            let (attempt, max_attempts) = (retry_count + 1, policy.max_retries + 1);
            let text = format!("attempt {attempt} of {max_attempts} failed: {text}");
            self.delay_step(cx, step, WaitCause::Retry, text, delay);
        }
        true
    }
}

/// Returns a number from 0 to 1 that differs between steps, so that steps which fail together are
/// not retried together. It is a hash, because a core has no source of randomness.
fn derive_jitter(step: &StepId, retry_count: u32) -> f64 {
    let mut hasher = DefaultHasher::new();
    (step.run.as_str(), step.node.as_str(), retry_count).hash(&mut hasher);
    f64::from(hasher.finish() as u32) / f64::from(u32::MAX)
}
