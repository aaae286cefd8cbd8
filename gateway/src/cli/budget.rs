//! The flags that set a run's budget.

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use copse_proto::v1::Budget;

/// The number of decimal places in an amount of millionths of a dollar.
const MICRO_DIGITS: usize = 6;

#[derive(Args, Clone, Copy)]
pub struct BudgetArgs {
    /// Fail the run when it has cost this many US dollars, with its child runs and retries [default:
    /// the workflow's budget]
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars)]
    max_cost: Option<u64>,

    /// Fail the run when it has used this many input and output tokens, with its child runs and
    /// retries [default: the workflow's budget]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    max_tokens: Option<u64>,
}

impl BudgetArgs {
    pub fn to_budget(self) -> Option<Budget> {
        let budget = Budget {
            max_tokens: self.max_tokens,
            max_cost_micros: self.max_cost,
        };
        (budget != Budget::default()).then_some(budget)
    }
}

/// Parses a decimal amount such as `5`, `0.25` or `$5` exactly, as millionths of a dollar.
fn parse_dollars(text: &str) -> Result<u64> {
    let amount = text.strip_prefix('$').unwrap_or(text);
    let (whole_digits, fraction_digits) = amount.split_once('.').unwrap_or((amount, ""));
    let digits = format!("{whole_digits}{fraction_digits:0<MICRO_DIGITS$}");
    ensure!(
        fraction_digits.len() <= MICRO_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit()),
        "expected US dollars with at most {MICRO_DIGITS} decimal places, such as 5 or 0.25"
    );
    let micros = digits.parse().ok().context("the amount is too large")?;
    ensure!(micros > 0, "expected an amount above 0, such as 5 or 0.25");
    Ok(micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollars_are_parsed_exactly_or_rejected() {
        assert_eq!(
            ["5", "$5", "0.29", ".5", "0.000001"].map(|text| parse_dollars(text).unwrap()),
            [5_000_000, 5_000_000, 290_000, 500_000, 1]
        );
        for text in [
            "",
            "0",
            "-1",
            "+1",
            "1,5",
            "1e3",
            "0.0000001",
            "NaN",
            "99999999999999999",
        ] {
            assert!(parse_dollars(text).is_err(), "{text}");
        }
    }
}
