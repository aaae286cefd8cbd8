//! Adds up the tokens and cost of one attempt.

use agent_client_protocol_schema::v1::{Cost, Usage as AgentUsage};
use copse_proto::v1::Usage;
use serde_json::Value;

#[derive(Default)]
pub struct UsageMeter {
    /// The tokens of the finished model calls.
    tokens: Usage,
    /// The tokens of the model call that Claude Code is streaming.
    streaming_tokens: Usage,
    /// The tokens in the response to the prompt.
    turn_tokens: Usage,
    /// The context size after the latest model call, for `add_context_size`.
    last_context_size: u64,
    /// The session's cost as last reported. Agents report a total that includes earlier attempts.
    session_cost_micros: u64,
    cost_micros: u64,
}

impl UsageMeter {
    pub fn new(session_cost_micros: u64) -> Self {
        Self {
            session_cost_micros,
            ..Self::default()
        }
    }

    pub fn session_cost_micros(&self) -> u64 {
        self.session_cost_micros
    }

    pub fn get_total(&self) -> Usage {
        // Both sources count the same calls, and either can be missing or partial.
        let live_tokens = combine_tokens(&self.tokens, &self.streaming_tokens, u64::saturating_add);
        Usage {
            cost_micros: self.cost_micros,
            ..combine_tokens(&live_tokens, &self.turn_tokens, u64::max)
        }
    }

    pub fn add_model_call(&mut self, usage: &AgentUsage) {
        self.tokens = combine_tokens(&self.tokens, &convert_tokens(usage), u64::saturating_add);
    }

    /// Records the context size after a model call. The next call's input is at least that large,
    /// so the count stays below the total that the turn's end reports.
    pub fn add_context_size(&mut self, size: u64) {
        let input_tokens = std::mem::replace(&mut self.last_context_size, size).min(size);
        self.tokens.input_tokens = self.tokens.input_tokens.saturating_add(input_tokens);
    }

    pub fn set_turn_tokens(&mut self, usage: &AgentUsage) {
        self.turn_tokens = convert_tokens(usage);
    }

    /// Records an event of Anthropic's streaming API. Its counts are totals for the message.
    pub fn record_stream_event(&mut self, event: &Value) {
        let usage = match event["type"].as_str() {
            Some("message_start") => {
                let previous_call = std::mem::take(&mut self.streaming_tokens);
                self.tokens = combine_tokens(&self.tokens, &previous_call, u64::saturating_add);
                &event["message"]["usage"]
            }
            Some("message_delta") => &event["usage"],
            _ => return,
        };
        let get_count = |key: &str| usage[key].as_u64().unwrap_or_default();
        let cached_input_tokens = get_count("cache_read_input_tokens");
        let tokens = Usage {
            input_tokens: get_count("input_tokens")
                .saturating_add(get_count("cache_creation_input_tokens"))
                .saturating_add(cached_input_tokens),
            output_tokens: get_count("output_tokens"),
            cached_input_tokens,
            cost_micros: 0,
        };
        self.streaming_tokens = combine_tokens(&self.streaming_tokens, &tokens, u64::max);
    }

    pub fn set_session_cost(&mut self, cost: &Cost) {
        let micros = (cost.amount * 1e6).round() as u64;
        if !cost.currency.eq_ignore_ascii_case("USD") || micros == 0 {
            return;
        }
        // A lower total means that the agent restarted its count.
        let increment = micros
            .checked_sub(self.session_cost_micros)
            .unwrap_or(micros);
        self.cost_micros = self.cost_micros.saturating_add(increment);
        self.session_cost_micros = micros;
    }
}

/// Agents differ in whether `input_tokens` includes cached tokens, which the total reveals.
fn convert_tokens(usage: &AgentUsage) -> Usage {
    let output_tokens = usage.output_tokens.unwrap_or_default();
    let cached_input_tokens = usage.cached_read_tokens.unwrap_or_default();
    let input_tokens = match usage.input_tokens {
        Some(input_tokens) => input_tokens
            .saturating_add(cached_input_tokens)
            .saturating_add(usage.cached_write_tokens.unwrap_or_default()),
        None => u64::MAX,
    }
    .min(usage.total_tokens.saturating_sub(output_tokens));
    Usage {
        input_tokens,
        output_tokens: usage.total_tokens - input_tokens,
        cached_input_tokens: cached_input_tokens.min(input_tokens),
        cost_micros: 0,
    }
}

fn combine_tokens(left: &Usage, right: &Usage, combine: fn(u64, u64) -> u64) -> Usage {
    Usage {
        input_tokens: combine(left.input_tokens, right.input_tokens),
        output_tokens: combine(left.output_tokens, right.output_tokens),
        cached_input_tokens: combine(left.cached_input_tokens, right.cached_input_tokens),
        cost_micros: 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn streamed_tokens_are_counted_at_once_and_not_again_when_the_turn_ends() {
        let mut meter = UsageMeter::default();
        let usage =
            json!({"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 1});
        for _ in 0..2 {
            meter.record_stream_event(
                &json!({"type": "message_start", "message": {"usage": usage}}),
            );
            meter.record_stream_event(
                &json!({"type": "message_delta", "usage": {"output_tokens": 50}}),
            );
        }
        let expected = Usage {
            input_tokens: 2000,
            output_tokens: 100,
            cached_input_tokens: 800,
            cost_micros: 0,
        };
        assert_eq!(meter.get_total(), expected);
        for input_tokens in [1200, 2000] {
            let usage = json!({"inputTokens": input_tokens, "cachedReadTokens": 800, "outputTokens": 100, "totalTokens": 2100});
            let usage = from_value(usage).unwrap();
            assert_eq!(convert_tokens(&usage), expected);
            meter.set_turn_tokens(&usage);
            assert_eq!(meter.get_total(), expected);
        }
    }

    #[test]
    fn the_cost_of_earlier_attempts_is_not_counted_again() {
        for (amounts, expected_micros) in [([0.6, 0.7], 200_000), ([0.1, 0.3], 300_000)] {
            let mut meter = UsageMeter::new(500_000);
            for amount in amounts {
                let cost = from_value(json!({"amount": amount, "currency": "USD"})).unwrap();
                meter.set_session_cost(&cost);
            }
            assert_eq!(meter.get_total().cost_micros, expected_micros);
        }
    }
}
