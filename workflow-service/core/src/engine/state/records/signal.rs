//! The stored record of a signal that no step has consumed yet.

use serde::{Deserialize, Serialize};

use super::ActorName;
use crate::reply::Outputs;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    #[serde(rename = "name")]
    pub name: String,
    /// The output values, by the names that the sender used.
    #[serde(rename = "outputs")]
    pub outputs: Outputs,
    #[serde(rename = "sent_by", default, skip_serializing_if = "Option::is_none")]
    pub sent_by: Option<ActorName>,
}
