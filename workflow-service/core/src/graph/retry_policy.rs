//! When a node's failed attempt is retried. `retry` and `fail_once` both compile to a policy.

use std::time::Duration;

use copse_proto::v1;

const DEFAULT_MAX_ATTEMPTS: u32 = 3;
const DEFAULT_INITIAL_DELAY: Duration = Duration::from_secs(10);
const DEFAULT_MAX_DELAY: Duration = Duration::from_mins(10);
/// The maximum jitter, as a fraction of the delay.
const JITTER_FRACTION: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryPolicy {
    pub max_retries: u32,
    initial_delay: Duration,
    max_delay: Duration,
    pub covers_timeouts: bool,
    /// Whether each loop pass or recovery has `max_retries` of its own. Otherwise the run has.
    pub is_per_pass: bool,
}

impl RetryPolicy {
    const FAIL_ONCE: Self = Self {
        max_retries: 1,
        initial_delay: Duration::ZERO,
        max_delay: Duration::ZERO,
        covers_timeouts: false,
        is_per_pass: false,
    };

    pub fn from_node(node: &v1::Node) -> Option<Self> {
        let Some(retry) = &node.retry else {
            return node.fail_once.then_some(Self::FAIL_ONCE);
        };
        let [initial_delay, max_delay] = [retry.initial_delay, retry.max_delay]
            .map(|delay| delay.and_then(|delay| Duration::try_from(delay).ok()));
        let initial_delay = initial_delay.unwrap_or(DEFAULT_INITIAL_DELAY);
        Some(Self {
            max_retries: retry
                .max_attempts
                .unwrap_or(DEFAULT_MAX_ATTEMPTS)
                .saturating_sub(1),
            initial_delay,
            max_delay: max_delay.unwrap_or(DEFAULT_MAX_DELAY.max(initial_delay)),
            covers_timeouts: true,
            is_per_pass: true,
        })
    }

    /// Returns the delay after `retry_count` earlier retries. `jitter` is from 0 to 1. It lengthens
    /// the delay, or shortens it where that would exceed `max_delay`.
    pub fn get_delay(&self, retry_count: u32, jitter: f64) -> Duration {
        let base_delay = self
            .initial_delay
            .saturating_mul(2_u32.saturating_pow(retry_count));
        let longest_delay = base_delay
            .min(self.max_delay)
            .mul_f64(1.0 + JITTER_FRACTION)
            .min(self.max_delay);
        let shortest_delay = longest_delay
            .div_f64(1.0 + JITTER_FRACTION)
            .max(self.initial_delay)
            .min(longest_delay);
        shortest_delay + (longest_delay - shortest_delay).mul_f64(jitter)
    }
}
