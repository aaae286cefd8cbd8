//! Token counts and cost, as hosts report them for a step, a turn or a channel.

use std::ops::{Add, AddAssign};

use copse_proto::v1;
use serde::{Deserialize, Serialize};

/// Token counts and cost. Addition saturates, because the values are untrusted input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    #[serde(rename = "input_tokens")]
    pub input_tokens: u64,
    #[serde(rename = "output_tokens")]
    pub output_tokens: u64,
    /// The cost in millionths of a US dollar.
    #[serde(rename = "cost_micros")]
    pub cost_micros: u64,
    /// The part of `input_tokens` that was read from the provider's cache.
    #[serde(rename = "cached_input_tokens", default)]
    pub cached_input_tokens: u64,
}

impl Usage {
    pub fn get_total_tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Returns the amount by which each count of `self` exceeds that of `other`.
    #[must_use]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_sub(other.input_tokens),
            output_tokens: self.output_tokens.saturating_sub(other.output_tokens),
            cost_micros: self.cost_micros.saturating_sub(other.cost_micros),
            cached_input_tokens: self
                .cached_input_tokens
                .saturating_sub(other.cached_input_tokens),
        }
    }
}

/// Formats `cost_micros` as dollars with 2 decimal places, or 4 or 6 if it is less than one cent.
pub fn format_dollars(cost_micros: u64) -> String {
    let precision = match cost_micros {
        1..100 => 6,
        100..10_000 => 4,
        _ => 2,
    };
    format!("${:.precision$}", cost_micros as f64 / 1e6)
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            cost_micros: self.cost_micros.saturating_add(other.cost_micros),
            cached_input_tokens: self
                .cached_input_tokens
                .saturating_add(other.cached_input_tokens),
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl From<v1::Usage> for Usage {
    fn from(usage: v1::Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cost_micros: usage.cost_micros,
            cached_input_tokens: usage.cached_input_tokens,
        }
    }
}

impl From<Usage> for v1::Usage {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            output_tokens: usage.output_tokens,
            cost_micros: usage.cost_micros,
            cached_input_tokens: usage.cached_input_tokens,
        }
    }
}

/// Stores a [`Usage`] as its protobuf message: `#[serde(with = "copse_core::usage::protobuf")]`.
pub mod protobuf {
    use copse_proto::v1;
    use serde::{Deserializer, Serializer};

    use super::Usage;
    use crate::state::protobuf;

    pub fn serialize<S: Serializer>(usage: &Usage, serializer: S) -> Result<S::Ok, S::Error> {
        protobuf::serialize(&v1::Usage::from(*usage), serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Usage, D::Error> {
        protobuf::deserialize::<v1::Usage, D>(deserializer).map(Usage::from)
    }
}
