//! Recognizes a reply that consists only of a model provider's error. Some agents print one as
//! their reply, and exit with 0.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

/// A longer text is a reply that discusses an error.
const MAX_ERROR_BYTES: usize = 4096;
/// The lowercase prefixes with which agents and SDKs introduce a provider's error.
const PROVIDER_PREFIXES: [&str; 5] = [
    "api error:",
    "api error (",
    "[api error:",
    "error code:",
    "error: api error",
];
/// Any program may print these, so they count only with one of `RATE_LIMIT_MARKERS`.
const GENERIC_PREFIXES: [&str; 2] = ["error:", "stream error:"];
const RATE_LIMIT_MARKERS: [&str; 6] = [
    "rate limit",
    "rate_limit",
    "usage limit",
    "too many requests",
    "overloaded_error",
    "resource_exhausted",
];
/// The other markers of a transient error, in a text that is known to be a provider's.
const TRANSIENT_MARKERS: [&str; 14] = [
    "overloaded",
    "quota",
    "429",
    "529",
    "408",
    "500",
    "502",
    "503",
    "504",
    "connection error",
    "unable to connect",
    "timed out",
    "server_error",
    "api_error",
];
const USAGE_LIMIT_PREFIXES: [&str; 6] = [
    "claude ai usage limit reached",
    "claude usage limit reached",
    "you've hit your ",
    "you're out of extra usage",
    "5-hour limit reached",
    "weekly limit reached",
];
const ACCOUNT_ERRORS: [&str; 3] = [
    "invalid api key · ",
    "not logged in · ",
    "credit balance is too low",
];
/// After a status code, these words start a sentence about the error.
const PROSE_VERBS: [&str; 6] = ["is", "was", "means", "indicates", "occurs", "happens"];

#[derive(Debug, PartialEq)]
pub enum ProviderError {
    /// A rate limit, a usage limit or an outage. `delay` is set if the error says when it ends.
    Transient {
        delay: Option<Duration>,
    },
    Permanent,
}

/// Returns the error that is the whole of `text`, if there is one.
pub fn parse_provider_error(text: &str) -> Option<ProviderError> {
    if text.len() > MAX_ERROR_BYTES {
        return None;
    }
    let text = text.trim().to_lowercase().replace('’', "'");
    let is_transient = if text.starts_with('{') {
        return parse_json_error(&serde_json::from_str(&text).ok()?);
    } else if !is_one_message(&text) {
        return None;
    } else if let Some(detail) = strip_any_prefix(&text, &PROVIDER_PREFIXES) {
        let mut words = detail.split_whitespace();
        let first_word = words.next()?;
        let has_status = first_word.len() == 3 && first_word.parse::<u16>().is_ok();
        // `Error code: 7` is not a provider's.
        if words
            .next()
            .is_some_and(|word| has_status && PROSE_VERBS.contains(&word))
            || text.starts_with("error code:") && !(has_status && detail.contains(" - {"))
        {
            return None;
        }
        // The status decides, because the message of a rejected request can contain any marker.
        is_transient_message(if has_status { first_word } else { detail })
    } else if is_usage_limit(&text) {
        return Some(ProviderError::Transient {
            delay: parse_reset_delay(&text),
        });
    } else if strip_any_prefix(&text, &ACCOUNT_ERRORS).is_some() {
        false
    } else {
        let detail = strip_any_prefix(&text, &GENERIC_PREFIXES)?;
        let has_leading_status = matches!(detail.split_whitespace().next(), Some("429" | "529"));
        (has_leading_status || contains_marker(detail, &RATE_LIMIT_MARKERS)).then_some(true)?
    };
    Some(classify_error(is_transient))
}

fn parse_json_error(value: &Value) -> Option<ProviderError> {
    // The result of `claude -p --output-format json`.
    if value["is_error"] == true {
        let status = value["api_error_status"].as_u64();
        let status_error =
            status.map(|status| classify_error(is_transient_message(&status.to_string())));
        return value["result"]
            .as_str()
            .and_then(parse_provider_error)
            .or(status_error);
    }
    let (fields, error) = (value.as_object()?, &value["error"]);
    let is_envelope = fields
        .keys()
        .all(|name| ["type", "error", "request_id"].contains(&name.as_str()));
    let codes = format!("{} {} {}", error["type"], error["code"], error["status"]);
    let is_transient = is_transient_message(&codes);
    (is_envelope && error["message"].is_string() && (is_transient || value["type"] == "error"))
        .then(|| classify_error(is_transient))
}

/// Returns whether `text` is one line, or continues only with the JSON that its first line opens.
fn is_one_message(text: &str) -> bool {
    let Some((first_line, _)) = text.split_once('\n') else {
        return true;
    };
    first_line.find('{').is_some_and(|start| {
        serde_json::from_str::<Value>(text[start..].trim_end_matches(']')).is_ok()
    })
}

fn is_usage_limit(text: &str) -> bool {
    let Some(detail) = strip_any_prefix(text, &USAGE_LIMIT_PREFIXES) else {
        return false;
    };
    !text.starts_with("you've hit your ")
        || detail.starts_with("usage limit")
        || detail.contains("limit · ")
}

/// Returns the time until the Unix time at the end of `usage limit reached|1767225600`.
fn parse_reset_delay(text: &str) -> Option<Duration> {
    let reset_time = Duration::from_secs(text.rsplit_once('|')?.1.parse().ok()?);
    reset_time.checked_sub(UNIX_EPOCH.elapsed().ok()?)
}

fn classify_error(is_transient: bool) -> ProviderError {
    if is_transient {
        ProviderError::Transient { delay: None }
    } else {
        ProviderError::Permanent
    }
}

fn is_transient_message(text: &str) -> bool {
    contains_marker(text, &RATE_LIMIT_MARKERS) || contains_marker(text, &TRANSIENT_MARKERS)
}

/// Returns whether `text` contains one of `markers`, other than as a part of a longer number.
fn contains_marker(text: &str, markers: &[&str]) -> bool {
    let is_digit = |character: char| character.is_ascii_digit();
    markers.iter().any(|marker| {
        text.match_indices(marker).any(|(start, _)| {
            !text[..start].ends_with(is_digit)
                && !text[start + marker.len()..].starts_with(is_digit)
        })
    })
}

fn strip_any_prefix<'a>(text: &'a str, prefixes: &[&str]) -> Option<&'a str> {
    prefixes.iter().find_map(|prefix| text.strip_prefix(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rate_limits_usage_limits_and_outages_are_transient() {
        for text in [
            r#"API Error: 429 {"type":"error","error":{"type":"rate_limit_error","message":"Slow down"}}"#,
            "API Error: Request rejected (429) · Slow down\r\n",
            "API Error: 529 {\n  \"type\": \"error\"\n}",
            "API Error: Repeated 529 Overloaded errors",
            "API Error: 500 Internal server error",
            "API Error: Connection error.",
            "[API Error: You have exhausted your daily quota on this model.]",
            "Error code: 429 - {'error': {'message': 'Slow down'}}",
            "ERROR: exceeded retry limit, last status: 429 Too Many Requests",
            "ERROR: You’ve hit your usage limit. Try again later.",
            "You've hit your session limit · resets 3pm (UTC)",
            "Claude AI usage limit reached|1",
            r#"{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}"#,
            r#"{"error":{"code":429,"message":"Slow down","status":"RESOURCE_EXHAUSTED"}}"#,
            r#"{"type":"result","subtype":"success","is_error":true,"api_error_status":429,"result":"Slow down"}"#,
        ] {
            assert_eq!(
                parse_provider_error(text),
                Some(ProviderError::Transient { delay: None }),
                "{text}"
            );
        }
        let reset_time = UNIX_EPOCH.elapsed().unwrap().as_secs() + 7200;
        let error = parse_provider_error(&format!("Claude AI usage limit reached|{reset_time}"));
        assert!(
            matches!(error, Some(ProviderError::Transient { delay: Some(delay) }) if delay.as_secs() > 3600)
        );
    }

    #[test]
    fn other_provider_errors_are_permanent() {
        for text in [
            "API Error: 400 max_tokens must be at most 500",
            "API Error: 401 Invalid bearer token",
            "Invalid API key · Please run /login",
            "Credit balance is too low",
            r#"{"type":"error","error":{"type":"invalid_request_error","message":"429"}}"#,
        ] {
            assert_eq!(
                parse_provider_error(text),
                Some(ProviderError::Permanent),
                "{text}"
            );
        }
    }

    #[test]
    fn a_reply_that_mentions_an_error_is_work() {
        for text in [
            "",
            "429",
            "429 Too Many Requests",
            "The client now retries on API Error: 429.",
            "API Error: 429 means that the client sent too many requests.",
            "API Error: 429\n\nI added a backoff for this error.",
            "Error: expected 4290 rows",
            "error: mismatched types at src/lib.rs:429:5",
            "Error: disk quota exceeded",
            "Error code: 404",
            "You've hit your stride, and there is no limit.",
            r#"{"error":{"message":"name is required"}}"#,
            r#"{"verdict":"pass","error":{"code":429,"message":"handled"}}"#,
        ] {
            assert_eq!(parse_provider_error(text), None, "{text}");
        }
    }
}
