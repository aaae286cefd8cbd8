//! The stored records of a host: its heartbeat and its pending notices.

use std::time::Duration;

use copse_core::{Timestamp, state::protobuf};
use copse_proto::v1;
use serde::{Deserialize, Serialize};

use crate::{engine::state::step_token::Token, ids::RunId};

/// The liveness record of a host that set a heartbeat timeout. Other hosts have no row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    #[serde(rename = "timeout")]
    pub timeout: Duration,
    #[serde(rename = "heard_at")]
    pub last_contact_at: Timestamp,
}

/// A message that a host has not yet received or confirmed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    #[serde(rename = "expires_at")]
    pub expires_at: Timestamp,
    #[serde(rename = "told")]
    pub is_delivered: bool,
    #[serde(rename = "news")]
    pub payload: NoticePayload,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum NoticePayload {
    #[serde(rename = "Withdrawal")]
    Withdrawal(#[serde(with = "protobuf")] v1::Withdrawal),
    #[serde(rename = "Release")]
    Release(#[serde(with = "protobuf")] v1::Release),
}

/// The subject of a notice: the token of a withdrawn step, or the id of a released run.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoticeSubject {
    /// Sorts first, so that a host receives a withdrawal no later than its run's release.
    Step(Token),
    Run(RunId),
}
