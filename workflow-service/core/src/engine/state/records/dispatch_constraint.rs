//! Which hosts may receive a run's steps: any host, one host, the hosts of one workspace root, or
//! none while the run is paused.

use serde::{Deserialize, Serialize};

use crate::ids::{HostId, WorkspaceRootId};

/// A run's constraint is copied to its active nodes, so that each row alone determines its index
/// entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DispatchConstraint {
    /// If true, no step is offered and no timer is set.
    #[serde(rename = "paused")]
    pub is_paused: bool,
    /// The host to which a reserved run, or a run of a `same_host` workflow, is bound.
    #[serde(rename = "host")]
    pub host: Option<HostId>,
    /// If true, the run was started for `host` and is never bound to another host.
    #[serde(rename = "reserved")]
    pub is_reserved: bool,
    /// The root to which the run is bound, once a poll from another root has found its step. See
    /// `hosts::workspace_binding`.
    #[serde(
        rename = "workspace_root",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub workspace_root_id: Option<WorkspaceRootId>,
}

/// The hosts that may take a ready step, apart from its node's requirements. A poll searches the
/// queues of each binding in `Poll::list_bindings`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    AnyHost,
    Host(HostId),
    WorkspaceRoot(WorkspaceRootId),
}

impl DispatchConstraint {
    pub fn get_binding(&self) -> Binding {
        match (&self.host, &self.workspace_root_id) {
            (Some(host), _) => Binding::Host(host.clone()),
            (None, Some(root_id)) => Binding::WorkspaceRoot(root_id.clone()),
            (None, None) => Binding::AnyHost,
        }
    }

    pub fn is_open(&self) -> bool {
        *self == Self::default()
    }
}
