//! Limits on tokens and cost, for runs and channels.

use copse_proto::v1;
use serde::{Deserialize, Serialize};

use crate::{Result, limit, usage::Usage};

/// Limits on a [`Usage`]. `None` means no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// The limit on input and output tokens together.
    #[serde(rename = "max_tokens")]
    pub max_tokens: Option<u64>,
    /// In millionths of a US dollar.
    #[serde(rename = "max_cost_micros")]
    pub max_cost_micros: Option<u64>,
}

/// One limit of a [`Budget`], and the amount that counts against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BudgetLimit {
    /// The name of the limit's field in the API.
    pub field: &'static str,
    pub max_amount: u64,
    pub used_amount: u64,
}

impl Budget {
    /// Parses the `budget` field of a request. A limit of 0 is rejected: it would allow no work, and
    /// is easily confused with no limit.
    pub fn parse(budget: Option<v1::Budget>) -> Result<Self> {
        let budget = Self::from(budget);
        limit::check_range("budget.max_tokens", budget.max_tokens, 1..=u64::MAX)?;
        limit::check_range(
            "budget.max_cost_micros",
            budget.max_cost_micros,
            1..=u64::MAX,
        )?;
        Ok(budget)
    }

    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// Returns `self` with each limit that `overrides` sets replaced.
    #[must_use]
    pub fn with_overrides(self, overrides: Self) -> Self {
        Self {
            max_tokens: overrides.max_tokens.or(self.max_tokens),
            max_cost_micros: overrides.max_cost_micros.or(self.max_cost_micros),
        }
    }

    /// Returns the first limit that `usage` has reached.
    pub fn find_reached_limit(self, usage: Usage) -> Option<BudgetLimit> {
        self.iter_limits(usage.get_total_tokens(), usage.cost_micros)
            .find(|limit| limit.used_amount >= limit.max_amount)
    }

    /// Returns the first limit that `usage` exceeds.
    pub fn find_exceeded_limit(self, usage: Usage) -> Option<BudgetLimit> {
        self.find_limit_below(usage.get_total_tokens(), usage.cost_micros)
    }

    /// Returns the first limit that `new_budget` raises or removes.
    pub fn find_raised_limit(self, new_budget: Self) -> Option<BudgetLimit> {
        self.find_limit_below(
            new_budget.max_tokens.unwrap_or(u64::MAX),
            new_budget.max_cost_micros.unwrap_or(u64::MAX),
        )
    }

    fn find_limit_below(self, token_count: u64, cost_micros: u64) -> Option<BudgetLimit> {
        self.iter_limits(token_count, cost_micros)
            .find(|limit| limit.used_amount > limit.max_amount)
    }

    fn iter_limits(self, token_count: u64, cost_micros: u64) -> impl Iterator<Item = BudgetLimit> {
        let limits = [
            ("max_tokens", self.max_tokens, token_count),
            ("max_cost_micros", self.max_cost_micros, cost_micros),
        ];
        limits
            .into_iter()
            .filter_map(|(field, max_amount, used_amount)| {
                Some(BudgetLimit {
                    field,
                    max_amount: max_amount?,
                    used_amount,
                })
            })
    }
}

impl From<Option<v1::Budget>> for Budget {
    fn from(budget: Option<v1::Budget>) -> Self {
        let budget = budget.unwrap_or_default();
        Self {
            max_tokens: budget.max_tokens,
            max_cost_micros: budget.max_cost_micros,
        }
    }
}

impl From<Budget> for Option<v1::Budget> {
    fn from(budget: Budget) -> Self {
        (!budget.is_unlimited()).then_some(v1::Budget {
            max_tokens: budget.max_tokens,
            max_cost_micros: budget.max_cost_micros,
        })
    }
}
