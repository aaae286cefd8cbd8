//! The stored record of which steps a live host can take.

use std::sync::Arc;

use copse_core::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{ids::WorkspaceRootId, requirements::Capabilities};

/// The row is written only when it changes, not for each poll. A host that has neither a heartbeat
/// nor non-default capabilities has no row until it reports `retry_later`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostProfile {
    #[serde(rename = "filter")]
    pub filter: Arc<StepFilter>,
    /// Set if the host has no heartbeat. Otherwise the row is deleted with the heartbeat.
    #[serde(rename = "expires_at")]
    pub expires_at: Option<Timestamp>,
    /// The end of the longest `retry_later` delay that the host has reported.
    #[serde(rename = "paused_until")]
    pub paused_until: Option<Timestamp>,
    /// The reason for that delay. `None` once `paused_until` has passed.
    #[serde(rename = "pause_reason")]
    pub pause_reason: Option<String>,
}

/// The fields of a poll that select steps. The hosts of a fleet have equal filters.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StepFilter {
    /// The first field, so that the filters of one root are adjacent in an index.
    #[serde(rename = "workspace_root", default)]
    pub workspace_root_id: Option<WorkspaceRootId>,
    #[serde(rename = "capabilities")]
    pub capabilities: Capabilities,
    /// The ids or names of the polled workflows. Empty means all.
    #[serde(rename = "workflows")]
    pub workflows: Vec<String>,
    /// Whether the host polls only for a run that is reserved for it.
    #[serde(rename = "reserved_only")]
    pub is_reserved_only: bool,
}

impl HostProfile {
    /// Returns when the pause ends or the row expires, whichever is next.
    pub fn get_next_deadline(&self) -> Option<Timestamp> {
        let pause_end = self.paused_until.filter(|_| self.pause_reason.is_some());
        pause_end.or(self.expires_at)
    }
}
