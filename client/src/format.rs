//! Formats counts, costs and times as text for the CLI and the console.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

pub use copse_core::usage::format_dollars;
use copse_proto::v1::{Budget, Edge, Usage, Workflow};
use prost_types::Timestamp;

/// Formats an enum variant as lowercase words: `RunStatus::InProgress` becomes `in progress`.
pub fn format_variant(value: impl fmt::Debug) -> String {
    let mut words = String::new();
    for c in format!("{value:?}").chars() {
        if c.is_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(c.to_ascii_lowercase());
    }
    words
}

/// Formats `number` with thousands separators, as in `4,681`.
pub fn format_number(number: impl TryInto<u64>) -> String {
    let mut digits = number.try_into().unwrap_or_default().to_string();
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    digits
}

/// Formats `quantity` with a pluralized `noun`, as in `1 bot` or `4,681 bots`.
pub fn format_count(quantity: impl TryInto<u64>, noun: &str) -> String {
    match quantity.try_into().unwrap_or_default() {
        1 => format!("1 {noun}"),
        quantity => format!("{} {noun}s", format_number(quantity)),
    }
}

/// Formats the tokens and cost of `usage`. Returns an empty string if all are 0.
pub fn format_usage(usage: Option<Usage>) -> String {
    let Some(usage) = usage.filter(|usage| *usage != Usage::default()) else {
        return String::new();
    };
    let cached_text = match usage.cached_input_tokens {
        0 => String::new(),
        token_count => format!(" ({} cached)", format_number(token_count)),
    };
    format!(
        "{} in{cached_text}, {} out, {}",
        format_count(usage.input_tokens, "token"),
        format_number(usage.output_tokens),
        format_dollars(usage.cost_micros)
    )
}

/// Formats the limits of `budget`, as in `1,000 tokens, $5.00`.
pub fn format_budget(budget: Option<Budget>) -> String {
    let budget = budget.unwrap_or_default();
    let limits = [
        budget
            .max_tokens
            .map(|token_count| format_count(token_count, "token")),
        budget.max_cost_micros.map(format_dollars),
    ];
    limits.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Returns the action that a run takes if the loop on `edge` reaches `max` iterations with `until`
/// unmet, or `None` if the loop has no `until` condition.
pub fn get_action_at_max(workflow: &Workflow, edge: &Edge) -> Option<&'static str> {
    if workflow.fails_at_max(edge) {
        return Some("fail");
    }
    edge.r#loop.as_ref()?.until.as_ref().map(|_| "continue")
}

/// Formats `duration` in its two largest units, as in `3m05s`.
pub fn format_duration(duration: Duration) -> String {
    match duration.as_secs() {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s @ ..86_400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86_400, s / 3600 % 24),
    }
}

/// Formats the duration from `start` to `end`. `None` means the current time.
pub fn format_elapsed(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    let to_system_time = |timestamp: Option<Timestamp>| {
        timestamp
            .and_then(|timestamp| timestamp.try_into().ok())
            .unwrap_or_else(SystemTime::now)
    };
    format_duration(
        to_system_time(end)
            .duration_since(to_system_time(start))
            .unwrap_or_default(),
    )
}

/// Formats the time since `timestamp`, as in `5s ago`. Returns an empty string for `None`.
pub fn format_age(timestamp: Option<Timestamp>) -> String {
    timestamp.map_or_else(String::new, |_| {
        format!("{} ago", format_elapsed(timestamp, None))
    })
}

/// Formats when the schedule of `workflow` next starts a run, in the schedule's time zone.
pub fn format_next_run(workflow: &Workflow) -> Option<String> {
    let schedule = workflow.schedule.as_ref()?;
    let recurrence = copse_workflow_core::graph::Recurrence::parse(schedule).ok()?;
    recurrence.format_time(schedule.next_run_at?.into())
}

/// Formats `timestamp` as `HH:MM:SSZ`, in UTC.
pub fn format_time_of_day(timestamp: Option<Timestamp>) -> String {
    let seconds = timestamp.unwrap_or_default().seconds;
    let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    format!("{hour:02}:{minute:02}:{second:02}Z")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_in_thousands() {
        let numbers = [0, 999, 1000, 100_000, 1_234_567].map(format_number);
        assert_eq!(numbers, ["0", "999", "1,000", "100,000", "1,234,567"]);
        assert_eq!(
            [0, 30, 1200, 1_500_000].map(format_dollars),
            ["$0.00", "$0.000030", "$0.0012", "$1.50"]
        );
    }
}
