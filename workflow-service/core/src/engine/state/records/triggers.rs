//! The stored records of schedules, webhooks and notifications.

use std::{collections::BTreeSet, fmt};

use copse_core::{SmolStr, Timestamp};
use serde::{Deserialize, Serialize};

use crate::ids::WorkflowId;

/// A stored secret. Its `Debug` output is redacted.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredSecret(pub String);

impl fmt::Debug for StoredSecret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("(secret)")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleState {
    #[serde(rename = "next_run_at")]
    pub next_run_at: Timestamp,
    /// The number of times that started no run, since the last time that did.
    #[serde(rename = "skipped")]
    pub skipped_count: u32,
}

/// The state of a webhook that has a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WebhookState {
    #[serde(rename = "secret")]
    pub secret: StoredSecret,
    /// The runs that were started in the current window of the rate limit.
    #[serde(rename = "rate")]
    pub rate: TimedCount,
    /// An upper bound on the length of the current chain of runs.
    #[serde(rename = "chain")]
    pub chain: TimedCount,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimedCount {
    #[serde(rename = "count")]
    pub count: u32,
    #[serde(rename = "since")]
    pub since: Timestamp,
}

/// A receiver of notifications.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    #[serde(rename = "url")]
    pub url: StoredSecret,
    #[serde(rename = "origin")]
    pub origin: String,
    #[serde(rename = "secret")]
    pub secret: StoredSecret,
    /// `v1::NotificationEvent` values.
    #[serde(rename = "events")]
    pub events: BTreeSet<i32>,
    /// Empty means all workflows.
    #[serde(rename = "workflows")]
    pub workflows: BTreeSet<WorkflowId>,
    /// The console's URL for this namespace, without a final slash.
    #[serde(rename = "console_url")]
    pub console_url: String,
}

/// The delivery state of an endpoint. It is a separate row, because every delivery rewrites it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeliveryState {
    #[serde(rename = "phase")]
    pub phase: DeliveryPhase,
    /// When `phase` is evaluated again. It is set unless the outbox is empty, so that some replica
    /// loads the namespace.
    #[serde(rename = "deadline")]
    pub deadline: Option<Timestamp>,
    #[serde(rename = "delivered")]
    pub delivered_count: u64,
    #[serde(rename = "dropped")]
    pub dropped_count: u64,
    #[serde(rename = "last_success_at")]
    pub last_success_at: Option<Timestamp>,
    #[serde(rename = "last_failure_at")]
    pub last_failure_at: Option<Timestamp>,
    #[serde(rename = "last_error")]
    pub last_error: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum DeliveryPhase {
    /// No notification is due.
    #[default]
    #[serde(rename = "Idle")]
    Idle,
    /// A notification is due, and any replica may claim the endpoint.
    #[serde(rename = "Ready")]
    Ready,
    /// One replica is sending. The claim expires at `deadline`.
    #[serde(rename = "Claimed")]
    Claimed,
}

/// The position of a notification in an outbox: when its next attempt is due, and its id.
pub type OutboxKey = (Timestamp, SmolStr);

/// A notification that its endpoint has not accepted yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// The JSON payload.
    #[serde(rename = "body")]
    pub body: String,
    #[serde(rename = "created_at")]
    pub created_at: Timestamp,
    #[serde(rename = "failures")]
    pub failure_count: u32,
}
