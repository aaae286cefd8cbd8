//! The stored record of what a step waits for while it has no host.

use copse_core::Timestamp;
use copse_proto::v1;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    #[serde(rename = "cause")]
    pub cause: WaitCause,
    /// The human-readable cause, for views.
    #[serde(rename = "text")]
    pub text: String,
    /// When the wait ends or times out. `None` if it has no timer.
    #[serde(rename = "until")]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitCause {
    /// A host reported `retry_later`.
    #[serde(rename = "RetryLater")]
    RetryLater,
    /// The backoff of the node's retry policy.
    #[serde(rename = "Retry")]
    Retry,
    #[serde(rename = "Duration")]
    Duration,
    #[serde(rename = "Signal")]
    Signal,
    /// The step's child runs.
    #[serde(rename = "Children")]
    Children,
}

/// The `retry_later` reports for a step in its current pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deferrals {
    #[serde(rename = "count")]
    pub report_count: u32,
    #[serde(rename = "millis")]
    pub total_delay_millis: u32,
}

impl From<&Wait> for v1::NodeWait {
    fn from(wait: &Wait) -> Self {
        let cause = match wait.cause {
            WaitCause::RetryLater => v1::WaitCause::RetryLater,
            WaitCause::Retry => v1::WaitCause::Retry,
            WaitCause::Duration => v1::WaitCause::Duration,
            WaitCause::Signal => v1::WaitCause::Signal,
            WaitCause::Children => v1::WaitCause::Children,
        };
        Self {
            cause: cause.into(),
            text: wait.text.clone(),
            until: wait.until.map(Into::into),
        }
    }
}
