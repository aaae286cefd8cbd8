//! The stored record of an unfinished run.

use std::{collections::BTreeMap, sync::Arc};

use copse_core::{Identity, SmolStr, Timestamp, state::protobuf};
use copse_proto::v1;
use serde::{Deserialize, Serialize};

use super::{
    children::ParentLink, dispatch_constraint::DispatchConstraint, log_entry::RunLogEntry,
    node::is_default,
};
use crate::ids::{DerivedGraphId, HostId, NodeId, RunId, TaskId, WorkflowId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    #[serde(rename = "workflow")]
    pub workflow: WorkflowId,
    #[serde(rename = "task")]
    pub task: Task,
    /// The bot that started the run. Empty if the owner started it.
    #[serde(rename = "started_by")]
    pub started_by: Identity,
    /// The name of the actor whose call created the run.
    #[serde(
        rename = "requested_by",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub requested_by: Option<SmolStr>,
    /// The number of runs that started one another to start this run, or its top-level ancestor.
    #[serde(rename = "chain", default, skip_serializing_if = "is_default")]
    pub chain_depth: u32,
    /// The connectors that were disabled for this run when the tree service last confirmed the
    /// lease.
    #[serde(rename = "withheld")]
    pub withheld_connectors: Vec<SmolStr>,
    #[serde(rename = "queued_at")]
    pub queued_at: Timestamp,
    #[serde(rename = "started_at")]
    pub started_at: Option<Timestamp>,
    #[serde(rename = "phase")]
    pub phase: Phase,
    #[serde(rename = "seat")]
    pub slot: SlotState,
    #[serde(rename = "retry_of")]
    pub retry_of: Option<RunId>,
    /// In a retry, the first run of its chain of retries. In a child run, its parent's origin.
    #[serde(rename = "origin", default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<RunId>,
    /// In a retry, the workflow version on which its kept steps ran.
    #[serde(
        rename = "kept_version",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub kept_version: Option<u64>,
    /// The reason for which a step ended the run early, or an empty string.
    #[serde(rename = "early_end")]
    pub early_end: SmolStr,
    #[serde(default, skip_serializing_if = "DispatchConstraint::is_open")]
    #[serde(rename = "gate")]
    pub constraint: DispatchConstraint,
    /// The log entries that belong to no node.
    #[serde(rename = "lines")]
    pub log_entries: Vec<RunLogEntry>,
    #[serde(rename = "parent", default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Arc<ParentLink>>,
    /// The graph that the run follows in place of its workflow's. Saves do not migrate such a run,
    /// and it is in no lane.
    #[serde(rename = "graph", default, skip_serializing_if = "Option::is_none")]
    pub derived_graph: Option<DerivedGraphId>,
}

impl Run {
    /// Returns a top-level run that has not started.
    pub fn new(
        workflow: WorkflowId,
        task: Task,
        started_by: Identity,
        phase: Phase,
        queued_at: Timestamp,
    ) -> Self {
        Self {
            workflow,
            task,
            started_by,
            requested_by: None,
            chain_depth: 0,
            withheld_connectors: Vec::new(),
            queued_at,
            started_at: None,
            phase,
            slot: SlotState::Held,
            retry_of: None,
            origin: None,
            kept_version: None,
            early_end: SmolStr::default(),
            constraint: DispatchConstraint::default(),
            log_entries: Vec::new(),
            parent: None,
            derived_graph: None,
        }
    }
}

/// A lane's most recently finished run, excluding runs that never started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    #[serde(rename = "ended_at")]
    pub ended_at: Timestamp,
    #[serde(rename = "summary", with = "protobuf")]
    pub summary: v1::Run,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    #[serde(rename = "id")]
    pub id: Option<TaskId>,
    #[serde(rename = "title")]
    pub title: SmolStr,
    /// The task's brief. `None` while the run is queued and the brief is stored in the archive.
    #[serde(rename = "brief")]
    pub brief: Option<SmolStr>,
    /// The values of the workflow's params.
    #[serde(rename = "params", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub params: BTreeMap<String, String>,
}

/// The lifecycle phase of a run. After `Queued`, a run holds a slot of its lane unless it is
/// parked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// The lowest `sequence_number` starts first. Run ids cannot define the order, because two
    /// replicas may generate ids at the same instant.
    #[serde(rename = "Queued")]
    Queued {
        #[serde(rename = "ticket")]
        sequence_number: u64,
    },
    /// The tree service has not yet confirmed the lease for this workflow version, so no step is
    /// offered.
    #[serde(rename = "Leasing")]
    Leasing {
        #[serde(rename = "version")]
        version: u64,
        /// The deadline for the lease confirmation. `None` while no step waits for the lease.
        #[serde(rename = "deadline")]
        deadline: Option<Timestamp>,
    },
    #[serde(rename = "Running")]
    Running,
    /// The run's steps have ended, and the tree service has not yet confirmed that its bots are
    /// revoked.
    #[serde(rename = "Releasing")]
    Releasing(Box<FinalRunState>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinalRunState {
    #[serde(rename = "at")]
    pub ended_at: Timestamp,
    /// The version, nodes, usage and failure at `ended_at`. Later saves do not change them.
    #[serde(rename = "progress", with = "protobuf")]
    pub progress: v1::Run,
    /// The nodes that had a bot.
    #[serde(rename = "leased")]
    pub leased_nodes: Vec<NodeId>,
    /// The ids of the bots that were sent to each host.
    #[serde(rename = "bots")]
    pub bots_by_host: BTreeMap<HostId, Vec<String>>,
}

/// Whether a run that has left the queue counts against `max_concurrent`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum SlotState {
    #[default]
    #[serde(rename = "Held")]
    Held,
    #[serde(rename = "GivenUp")]
    Released,
    /// The parked run has a step for a bot and waits for a slot. Slots are granted in
    /// `sequence_number` order, before any queued run starts.
    #[serde(rename = "Wanted")]
    Requested {
        #[serde(rename = "ticket")]
        sequence_number: u64,
    },
}

/// The prompts of one run's base bots, keyed by the `bot_id` value in its nodes.
pub type BasePrompts = BTreeMap<String, String>;
