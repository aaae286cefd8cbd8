//! The stored record of one node in one run.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use copse_core::{Timestamp, state::protobuf, usage::Usage};
use copse_proto::v1;
use serde::{Deserialize, Deserializer, Serialize};

use super::{
    dispatch_constraint::DispatchConstraint,
    log_entry::{ActorName, RunLogEntry},
    text_layout::TextLayout,
    wait::{Deferrals, Wait, WaitCause},
};
use crate::{
    ids::{HostId, NodeId, WorkflowId},
    reply::Outputs,
    requirements::Requirements,
};

/// The state of one node in one run. A node with no row is pending and was never offered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRun {
    #[serde(rename = "state")]
    pub state: NodeState,
    #[serde(default, skip_serializing_if = "DispatchConstraint::is_open")]
    #[serde(rename = "gate")]
    pub constraint: DispatchConstraint,
    /// The run's log entries for this node.
    #[serde(rename = "lines")]
    pub log_entries: Vec<RunLogEntry>,
    /// The number of times that a poll has delivered the step. It makes the node's tokens unique.
    #[serde(rename = "deliveries")]
    pub delivery_count: u32,
    /// The number of times that a host has accepted the step.
    #[serde(rename = "attempts")]
    pub attempt_count: u32,
    /// The number of missed offers since the last attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "misses")]
    pub missed_offer_count: u32,
    /// The number of retries that the node's `RetryPolicy` has made. 0.1.0 stored a boolean.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "spent_fail_once", deserialize_with = "deserialize_count")]
    pub retry_count: u32,
    #[serde(rename = "deferrals", default, skip_serializing_if = "is_default")]
    pub deferrals: Deferrals,
    /// The usage that release 0.1.0 recorded for the node. It is the initial value of `RunUsage`.
    #[serde(
        rename = "usage",
        default,
        skip_serializing_if = "is_default",
        with = "copse_core::usage::protobuf"
    )]
    pub legacy_usage: Usage,
    /// The hosts that may have built the node's bot.
    #[serde(rename = "hosts")]
    pub hosts: Vec<HostId>,
    #[serde(default, skip_serializing_if = "IterationState::is_empty")]
    #[serde(rename = "rework")]
    pub iteration: IterationState,
    /// Who gave the answer that ended the approval's last attempt.
    #[serde(
        rename = "answered_by",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub answered_by: Option<ActorName>,
}

/// Every step writes its row twice, so fields that usually have their default value are omitted.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn deserialize_count<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum StoredCount {
        Number(u32),
        Boolean(bool),
    }
    Ok(match StoredCount::deserialize(deserializer)? {
        StoredCount::Number(number) => number,
        StoredCount::Boolean(is_set) => is_set.into(),
    })
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum NodeState {
    /// Not yet scheduled.
    #[default]
    #[serde(rename = "Pending")]
    Pending,
    /// Waiting for a host. The lowest `sequence_number` is dispatched first.
    #[serde(rename = "Ready")]
    Ready {
        #[serde(rename = "workflow")]
        workflow: WorkflowId,
        /// The other workflows of the run's ancestors. A poll of any of them may take the step.
        #[serde(rename = "callers", default, skip_serializing_if = "Vec::is_empty")]
        callers: Vec<WorkflowId>,
        #[serde(rename = "ticket")]
        sequence_number: u64,
        #[serde(rename = "deadline")]
        deadline: Timestamp,
        #[serde(rename = "requires", default, skip_serializing_if = "Option::is_none")]
        requirements: Option<Arc<Requirements>>,
        /// Whether a live host satisfied `requirements` when `deadline` was set. Always false
        /// without `requirements`.
        #[serde(rename = "had_host", default, skip_serializing_if = "is_default")]
        had_capable_host: bool,
    },
    /// Delivered to a host that has yet to accept it.
    #[serde(rename = "Offered")]
    Offered(Assignment),
    /// Waiting for the backoff after a missed offer.
    #[serde(rename = "BackingOff")]
    BackingOff {
        #[serde(rename = "until")]
        until: Timestamp,
    },
    #[serde(rename = "Handed")]
    Dispatched(Assignment),
    /// An approval that waits for an `AnswerStep` call. `Assignment::host` is empty.
    #[serde(rename = "Asking")]
    AwaitingAnswer(Assignment),
    /// Waiting without a host, and so without a concurrency slot.
    #[serde(rename = "Waiting")]
    Waiting(Arc<Wait>),
    #[serde(rename = "Done")]
    Done(Arc<Outputs>),
    #[serde(rename = "Skipped")]
    Skipped,
    #[serde(rename = "Failed")]
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    #[serde(rename = "host")]
    pub host: HostId,
    #[serde(rename = "attempt")]
    pub attempt: u32,
    /// The step text, stored for the attempt's record because a save could change the rendered
    /// text. It excludes the shared substrings that `layout` inserts.
    #[serde(rename = "text")]
    pub text: Arc<str>,
    #[serde(rename = "layout", default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Arc<TextLayout>>,
    /// The canonical values from `SubmitOutputs`.
    #[serde(rename = "submitted", default, skip_serializing_if = "Option::is_none")]
    pub submitted_outputs: Option<Arc<Outputs>>,
    #[serde(rename = "since")]
    pub started_at: Timestamp,
    #[serde(rename = "deadline")]
    pub deadline: Timestamp,
    /// Whether the poll had a `workspace_root_id`, so that the delivery bound the run.
    #[serde(rename = "has_workspace", default, skip_serializing_if = "is_default")]
    pub has_workspace: bool,
}

impl NodeState {
    pub fn is_waiting_for_children(&self) -> bool {
        matches!(self, Self::Waiting(wait) if wait.cause == WaitCause::Children)
    }

    /// Returns the attempt in progress, whether it is assigned to a host or awaits an answer.
    pub fn get_attempt(&self) -> Option<&Assignment> {
        match self {
            Self::AwaitingAnswer(question) => Some(question),
            _ => self.get_host_assignment(),
        }
    }

    pub fn get_host_assignment(&self) -> Option<&Assignment> {
        match self {
            Self::Offered(assignment) | Self::Dispatched(assignment) => Some(assignment),
            _ => None,
        }
    }
}

/// The state that a node keeps across loop passes and recoveries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IterationState {
    /// The number of times that each of the node's loops has repeated, by target.
    #[serde(rename = "repeats")]
    pub repeat_counts: BTreeMap<NodeId, u32>,
    /// The number of times that each of the node's `on_fail` edges was followed, by target.
    #[serde(rename = "recoveries")]
    pub recovery_counts: BTreeMap<NodeId, u32>,
    /// The targets of the node's loops that reached their maximum pass count.
    #[serde(rename = "unmet")]
    pub unmet_loops: BTreeSet<NodeId>,
    /// The reply with which the node last caused a restart. Stored once for all restarted nodes.
    #[serde(rename = "feedback")]
    pub feedback: Option<Arc<str>>,
    /// The node that last restarted this node.
    #[serde(rename = "sent_back_by")]
    pub restarted_by: Option<NodeId>,
    /// The node's outputs when it was last done.
    #[serde(rename = "previous")]
    pub previous_outputs: Option<Arc<Outputs>>,
    /// The nodes that a save changed, if this node is an approval that must be requested again.
    #[serde(
        rename = "changed_nodes",
        default,
        skip_serializing_if = "BTreeSet::is_empty"
    )]
    pub changed_nodes: BTreeSet<NodeId>,
    /// The repair state. `Some` from an unusable reply until the end of the repair attempt.
    #[serde(rename = "repair", default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Arc<Repair>>,
    /// `Some` in a pass that a tree bot executes.
    #[serde(rename = "turns", default, skip_serializing_if = "Option::is_none")]
    pub turns: Option<Arc<super::Turns>>,
}

impl IterationState {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The data that a repair attempt needs from the preceding attempt.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    /// The unusable reply.
    #[serde(rename = "reply", with = "protobuf")]
    pub reply: v1::StepReply,
    /// The reason that `reply` is unusable.
    #[serde(rename = "reason")]
    pub reason: String,
    /// The unambiguous outputs of the reply, other than verdicts.
    #[serde(rename = "outputs")]
    pub outputs: Outputs,
}
