//! The stored entries of a run's event log.

use copse_core::{SmolStr, Timestamp};
use serde::{Deserialize, Serialize};

use crate::ids::NodeId;

/// The name of an actor, boxed to keep the records of every step small.
pub type ActorName = Box<SmolStr>;

/// One event of a run: its index in the run's log, its time and its kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunLogEntry(pub u32, pub Timestamp, pub RunEventKind);

/// The stored names are short because every step writes them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RunEventKind {
    /// Holds the attempt number.
    #[serde(rename = "h")]
    Dispatched(u32),
    /// Holds the delivery number, which identifies the attempt record.
    #[serde(rename = "o")]
    AttemptEnded(u32),
    #[serde(rename = "Asked")]
    ApprovalRequested,
    #[serde(rename = "WaitStarted")]
    WaitStarted,
    #[serde(rename = "WaitEnded")]
    WaitEnded,
    #[serde(rename = "WaitTimedOut")]
    WaitTimedOut,
    #[serde(rename = "ChildrenStarted")]
    ChildrenStarted,
    #[serde(rename = "ChildrenDone")]
    ChildrenDone,
    #[serde(rename = "ChildrenFailed")]
    ChildrenFailed,
    #[serde(rename = "Skipped")]
    Skipped,
    #[serde(rename = "Restarted")]
    Restarted,
    #[serde(rename = "LoopUnmet")]
    LoopUnmet,
    #[serde(rename = "LateReply")]
    LateReply,
    #[serde(rename = "Paused")]
    Paused,
    #[serde(rename = "Resumed")]
    Resumed,
    #[serde(rename = "Ended")]
    Ended,
    /// Replaces `Paused` if the call's actor has a name.
    #[serde(rename = "PausedBy")]
    PausedBy(ActorName),
    #[serde(rename = "ResumedBy")]
    ResumedBy(ActorName),
    /// Replaces `WaitEnded` if the sender of the signal has a name.
    #[serde(rename = "SignalledBy")]
    SignalledBy(ActorName),
}

/// A run's log entries in order, each with its node if it has one.
pub type RunLog = Vec<(Option<NodeId>, Timestamp, RunEventKind)>;
