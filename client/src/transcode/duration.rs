//! Durations as people and models write them, such as `10s`, `2h` or `1h 30m`.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Parses `text`, which must have a unit. A day is 24 hours. Returns `None` if it is negative.
pub fn parse_duration(text: &str) -> Option<prost_types::Duration> {
    let span: Span = text.trim().to_ascii_lowercase().parse().ok()?;
    let duration = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
    Duration::try_from(duration).ok()?.try_into().ok()
}

/// Formats `duration` in the largest unit of which it is a multiple.
pub fn format_duration(duration: prost_types::Duration) -> String {
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    match units.find(|(seconds, _)| duration.seconds % seconds == 0) {
        Some((seconds, unit)) if duration.seconds > 0 && duration.nanos == 0 => {
            format!("{}{unit}", duration.seconds / seconds)
        }
        _ => duration.to_string(),
    }
}
