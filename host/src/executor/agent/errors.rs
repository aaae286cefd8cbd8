//! Distinguishes the errors that end with time, such as rate limits, from failures of a step.

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::Deserialize;
use serde_json::Value;

const AUTH_REQUIRED_CODE: i64 = -32000;
const QUOTA_EXCEEDED_CODE: i64 = -32003;
const OVERLOADED_CODE: i64 = -32004;

const MIN_RETRY_DELAY: Duration = Duration::from_secs(10);
/// The longest delay for a known reset time, so that a limit that is lifted early is noticed.
const MAX_RESET_DELAY: Duration = Duration::from_secs(60 * 60);

/// A JSON-RPC error from an agent.
#[derive(Debug, Deserialize)]
pub struct AgentError {
    pub code: i64,
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    pub data: Value,
}

/// The cause of an error after which the step is offered again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    RateLimit,
    UsageLimit,
    Unavailable,
    Login,
}

impl AgentError {
    /// The protocol has codes for only some of these, so each agent's own fields are read too.
    pub fn get_outage(&self) -> Option<Outage> {
        let codex_info = &self.data["codexErrorInfo"];
        let codex_details = codex_info.as_object().and_then(|info| info.iter().next());
        let code = codex_details
            .and_then(|(_, details)| details["httpStatusCode"].as_i64())
            .unwrap_or(self.code);
        match code {
            AUTH_REQUIRED_CODE | 401 => return Some(Outage::Login),
            QUOTA_EXCEEDED_CODE => return Some(Outage::UsageLimit),
            429 => return Some(Outage::RateLimit),
            // Gemini CLI uses 500 for every error that has no status.
            OVERLOADED_CODE | 501..=599 => return Some(Outage::Unavailable),
            500 if codex_details.is_some() => return Some(Outage::Unavailable),
            400..=499 => return None,
            _ => {}
        }
        let kind = self.data["errorKind"]
            .as_str()
            .or(codex_info.as_str())
            .or(codex_details.map(|(name, _)| name.as_str()));
        match kind {
            Some("rate_limit" | "rateLimitExceeded") => Some(Outage::RateLimit),
            Some("billing_error") => Some(Outage::UsageLimit),
            Some("authentication_failed" | "cloud_credential_error") => Some(Outage::Login),
            Some(
                "overloaded"
                | "server_error"
                | "serverOverloaded"
                | "internalServerError"
                | "httpConnectionFailed"
                | "responseStreamConnectionFailed"
                | "responseStreamDisconnected",
            ) => Some(Outage::Unavailable),
            None | Some("unknown" | "other") => find_outage_in_text(&self.to_string()),
            Some(_) => None,
        }
    }

    /// Returns the time until the provider's limit resets, if the error has it.
    pub fn get_reset_delay(&self, now: SystemTime) -> Option<Duration> {
        let seconds = match self.data["resetsAt"].as_str() {
            Some(text) => text.parse::<jiff::Timestamp>().ok()?.as_second(),
            None => self.data["rateLimit"]["resetsAt"].as_i64()?,
        };
        Duration::from_secs(seconds.try_into().ok()?)
            .checked_sub(now.duration_since(UNIX_EPOCH).ok()?)
    }
}

fn find_outage_in_text(message: &str) -> Option<Outage> {
    let message = message.to_lowercase().replace('_', " ");
    [
        ("rate limit", Outage::RateLimit),
        ("too many requests", Outage::RateLimit),
        ("usage limit", Outage::UsageLimit),
        ("quota", Outage::UsageLimit),
        ("overloaded", Outage::Unavailable),
        ("service unavailable", Outage::Unavailable),
        ("connection error", Outage::Unavailable),
        ("unable to connect", Outage::Unavailable),
        ("fetch failed", Outage::Unavailable),
    ]
    .into_iter()
    .find_map(|(phrase, outage)| message.contains(phrase).then_some(outage))
}

impl fmt::Display for AgentError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        match self.data["details"].as_str().or(self.data.as_str()) {
            Some(details) => write!(f, ": {details}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for AgentError {}

pub fn clamp_reset_delay(delay: Duration) -> Duration {
    delay.clamp(MIN_RETRY_DELAY, MAX_RESET_DELAY)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Outage::*, *};

    fn create_error(code: i64, message: &str, data: Value) -> AgentError {
        let message = message.into();
        AgentError {
            code,
            message,
            data,
        }
    }

    #[test]
    fn each_agents_limits_are_recognized_and_other_errors_are_not() {
        let with_status = |status: u32| json!({"codexErrorInfo": {"responseTooManyFailedAttempts": {"httpStatusCode": status}}});
        for (code, message, data, expected) in [
            (
                -32603,
                "",
                json!({"errorKind": "rate_limit"}),
                Some(RateLimit),
            ),
            (
                -32603,
                "",
                json!({"errorKind": "overloaded"}),
                Some(Unavailable),
            ),
            (
                -32603,
                "rate limit",
                json!({"errorKind": "invalid_request"}),
                None,
            ),
            (-32603, "", with_status(429), Some(RateLimit)),
            (-32603, "", with_status(500), Some(Unavailable)),
            (-32603, "", with_status(404), None),
            (
                -32603,
                "",
                json!({"codexErrorInfo": "serverOverloaded"}),
                Some(Unavailable),
            ),
            (
                -32603,
                "",
                json!({"codexErrorInfo": "contextWindowExceeded"}),
                None,
            ),
            (-32003, "", Value::Null, Some(UsageLimit)),
            (-32000, "", Value::Null, Some(Login)),
            (429, "", Value::Null, Some(RateLimit)),
            (500, "Unknown stream execution error.", Value::Null, None),
            (
                -32603,
                "Internal error: Overloaded",
                json!({"errorName": "APIError"}),
                Some(Unavailable),
            ),
        ] {
            let error = create_error(code, message, data);
            assert_eq!(error.get_outage(), expected, "{error:?}");
        }
    }

    #[test]
    fn the_reset_time_is_read_in_either_format() {
        for data in [
            json!({"resetsAt": "1970-01-01T00:15:00Z"}),
            json!({"rateLimit": {"resetsAt": 900}}),
        ] {
            let reset_delay = create_error(-32003, "", data).get_reset_delay(UNIX_EPOCH);
            assert_eq!(clamp_reset_delay(reset_delay.unwrap()).as_secs(), 900);
        }
    }
}
