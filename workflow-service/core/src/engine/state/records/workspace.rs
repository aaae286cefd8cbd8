//! The stored record of where a run's files are.

use std::collections::BTreeSet;

use copse_core::Timestamp;
use copse_proto::v1;
use serde::{Deserialize, Serialize};

use crate::ids::{HostId, WorkspaceRootId};

/// The workspace of a run that does not share its parent's. The record of a top-level run also
/// binds that run and all its descendants. A run with a default record has no row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunWorkspace {
    /// `Some` while `has_work` or `unreported_count` is set.
    #[serde(rename = "root")]
    pub root_id: Option<WorkspaceRootId>,
    #[serde(rename = "path")]
    pub path: String,
    #[serde(rename = "branch")]
    pub branch: String,
    /// Whether a host has reported work. It is never reset, because the reports of concurrent steps
    /// can arrive in any order.
    #[serde(rename = "has_work")]
    pub has_work: bool,
    /// In a top-level run without `has_work`: the number of steps, including its descendants', that
    /// were delivered and are not known to have left no work. It includes the attempts in progress,
    /// and permanently those that ended without a report.
    #[serde(rename = "unreported")]
    pub unreported_count: u32,
    /// When a host with `root_id` last left or missed its heartbeat.
    #[serde(rename = "host_lost_at")]
    pub host_lost_at: Option<Timestamp>,
    /// The hosts that received a step of a descendant that shares this workspace. They get this
    /// run's release.
    #[serde(rename = "child_hosts")]
    pub child_hosts: BTreeSet<HostId>,
}

impl RunWorkspace {
    pub fn build_view(&self) -> Option<v1::Workspace> {
        Some(v1::Workspace {
            root_id: self.root_id.as_ref()?.to_string(),
            path: self.path.clone(),
            branch: self.branch.clone(),
            has_work: true,
        })
    }

    /// Returns the workspace's location, for messages.
    pub fn format_location(&self) -> String {
        let root_id = self.root_id.as_ref().map_or("", WorkspaceRootId::as_str);
        match self.path.as_str() {
            "" => format!("workspace root {root_id}"),
            path => format!("{path} (workspace root {root_id})"),
        }
    }
}
