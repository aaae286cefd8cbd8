//! Formats URLs, text and times for display.

use std::time::{Duration, SystemTime};

pub use copse_client::format::{
    format_count, format_dollars, format_duration, format_elapsed, format_number, format_variant,
};
use maud::{Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost_types::Timestamp;

/// Percent-encodes `text` for use as a path segment or a query value.
pub fn encode_component(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Returns `path` with the parameters in `query` whose values are not empty.
pub fn build_url(path: &str, query: &[(&str, &str)]) -> String {
    let parameters = query.iter().filter(|(_, value)| !value.is_empty());
    parameters
        .enumerate()
        .fold(path.into(), |url, (index, (name, value))| {
            let separator = if index == 0 { '?' } else { '&' };
            format!("{url}{separator}{name}={}", encode_component(value))
        })
}

/// Returns the URL of the Stage with `run_id` selected. An empty `workflow` selects all workflows,
/// and an empty `run_id` selects the default run.
pub fn build_stage_url(workflow: &str, run_id: &str) -> String {
    build_url("/stage", &[("workflow", workflow), ("run", run_id)])
}

/// Truncates `text` to the maximum length for list entries.
pub fn truncate_text(text: &str) -> String {
    const MAX_CHARACTERS: usize = 300;
    copse_core::text::truncate_with_ellipsis(text, MAX_CHARACTERS)
}

/// Returns `message` with final punctuation, and capitalized unless it starts with an API
/// identifier.
pub fn to_sentence(message: &str) -> String {
    let first_word = message.split(' ').next().unwrap_or_default();
    let mut text = message.to_owned();
    if let Some(initial) = text.get_mut(..1)
        && !first_word.contains(['.', '_'])
    {
        initial.make_ascii_uppercase();
    }
    let punctuation = if message.ends_with(['.', '?', '!']) {
        ""
    } else {
        "."
    };
    text + punctuation
}

/// Renders a relative time such as `5 min ago` or `in 3 days`, with the local time on hover.
/// Renders nothing for `None`.
pub fn render_time(timestamp: Option<Timestamp>) -> Markup {
    let Some((timestamp, Ok(time_point))) =
        timestamp.map(|timestamp| (timestamp, SystemTime::try_from(timestamp)))
    else {
        return html! {};
    };
    let truncated_timestamp = Timestamp {
        nanos: 0,
        ..timestamp
    };
    html! { time datetime=(truncated_timestamp.to_string()) { (format_relative_time(time_point, SystemTime::now())) } }
}

fn format_relative_time(time_point: SystemTime, now: SystemTime) -> String {
    match now
        .duration_since(time_point)
        .map_err(|remaining| remaining.duration())
    {
        Ok(elapsed) if elapsed.as_secs() < 60 => "just now".into(),
        // Tolerate clock skew between a service and the gateway.
        Err(remaining) if remaining.as_secs() < 5 => "just now".into(),
        Err(remaining) if remaining.as_secs() < 60 => "in under a minute".into(),
        Ok(elapsed) => format!("{} ago", format_approximate_duration(elapsed)),
        Err(remaining) => format!("in {}", format_approximate_duration(remaining)),
    }
}

fn format_approximate_duration(duration: Duration) -> String {
    match duration.as_secs() / 60 {
        minutes @ ..60 => format!("{minutes} min"),
        minutes @ ..2880 => format_count(minutes / 60, "hour"),
        minutes => format_count((minutes + 720) / 1440, "day"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn to_sentence_does_not_capitalize_api_identifiers() {
        let sentences = ["no such bot", "copse.v1.TreeService is down.", "周报"].map(to_sentence);
        assert_eq!(
            sentences,
            ["No such bot.", "copse.v1.TreeService is down.", "周报."]
        );
    }

    #[test]
    fn times_are_formatted_relative_to_now() {
        let create_time = |minutes: u64| SystemTime::UNIX_EPOCH + Duration::from_secs(60 * minutes);
        assert_eq!(
            format_relative_time(create_time(5), create_time(5)),
            "just now"
        );
        let near_future = create_time(5) + Duration::from_secs(40);
        assert_eq!(
            format_relative_time(near_future, create_time(5)),
            "in under a minute"
        );
        assert_eq!(
            format_relative_time(create_time(0), create_time(5)),
            "5 min ago"
        );
        assert_eq!(
            format_relative_time(create_time(0), create_time(61)),
            "1 hour ago"
        );
        assert_eq!(
            format_relative_time(create_time(14 * 1440), create_time(1)),
            "in 14 days"
        );
    }
}
