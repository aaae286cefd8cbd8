//! The counters of tokens and cost, which every state machine that records usage shares.

use super::Metric;
use crate::{state::Context, usage::Usage};

/// The maximum amount that one report adds to a counter. Usage is untrusted input, and Prometheus
/// stores a counter as an `f64`, in which a value above 2^53 would hide later increments.
const MAX_USAGE_INCREMENT: u64 = 1_000_000_000_000;

const TOKENS: Metric = Metric::new("copse_tokens_total", "Tokens that hosts reported");
const CACHED_TOKENS: Metric = Metric::new(
    "copse_cached_tokens_total",
    "Input tokens that were read from a provider's cache",
);
const COST: Metric = Metric::new(
    "copse_cost_micros_total",
    "Cost that hosts reported, in millionths of a US dollar",
);

/// The series of one value of the `source` label. No usage is counted under two sources.
pub struct UsageCounters {
    pub input_tokens: Metric,
    pub output_tokens: Metric,
    pub cached_input_tokens: Metric,
    pub cost_micros: Metric,
}

impl UsageCounters {
    pub const fn new(source: &'static str) -> Self {
        let tokens = TOKENS.with_label("source", source);
        Self {
            input_tokens: tokens.with_label("type", "input"),
            output_tokens: tokens.with_label("type", "output"),
            cached_input_tokens: CACHED_TOKENS.with_label("source", source),
            cost_micros: COST.with_label("source", source),
        }
    }

    /// Adds `increment` to the counters, once the batch of `cx` has committed.
    pub fn add_usage<E: prost::Message>(&'static self, cx: &mut Context<E>, increment: Usage) {
        for (counter, amount) in [
            (&self.input_tokens, increment.input_tokens),
            (&self.output_tokens, increment.output_tokens),
            (&self.cached_input_tokens, increment.cached_input_tokens),
            (&self.cost_micros, increment.cost_micros),
        ] {
            if amount > 0 {
                cx.add_to_counter(counter, amount.min(MAX_USAGE_INCREMENT));
            }
        }
    }
}
