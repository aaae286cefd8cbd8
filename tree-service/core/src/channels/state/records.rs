//! The records kept in memory. Frequently updated fields are stored separately from long text.

use std::time::Duration;

use copse_core::{Result, SmolStr, Timestamp, usage::Usage};
use serde::{Deserialize, Serialize};

use super::spec::Spec;
use crate::channels::ids::{AgentId, ChannelId, ConceptLink};

/// The immutable fields of a channel, set when it opens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelMetadata {
    #[serde(rename = "parent")]
    pub parent: Option<ConceptLink>,
    #[serde(rename = "depth")]
    pub depth: u32,
    #[serde(rename = "session")]
    pub session_id: SmolStr,
    #[serde(rename = "intended_role")]
    pub intended_role: SmolStr,
    #[serde(rename = "spec")]
    pub spec: Spec,
    #[serde(rename = "opened_at")]
    pub opened_at: Timestamp,
}

/// The mutable fields of an open channel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChannelState {
    #[serde(rename = "handoff")]
    pub handoff_holder: AgentId,
    /// The result supplied for the root concept. It is `Some` once the channel is sealed.
    #[serde(rename = "seal")]
    pub sealed_result: Option<SmolStr>,
    #[serde(rename = "events")]
    pub event_count: u64,
    #[serde(rename = "concepts")]
    pub concept_count: u32,
    #[serde(rename = "open_concepts")]
    pub open_concept_count: u32,
    #[serde(rename = "members")]
    pub member_count: u32,
    #[serde(rename = "children")]
    pub child_count: u32,
    /// The number of channels ever opened in the subtree, including this one.
    #[serde(rename = "channels")]
    pub channel_count: u32,
    #[serde(rename = "usage")]
    pub usage: Usage,
    #[serde(rename = "subtree_usage")]
    pub subtree_usage: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Concept {
    /// The concept's index in its channel, in creation order. The root concept is 0.
    #[serde(rename = "serial")]
    pub creation_index: u32,
    #[serde(rename = "goal")]
    pub goal: SmolStr,
    #[serde(rename = "owner")]
    pub owner: AgentId,
    #[serde(rename = "state")]
    pub state: ConceptState,
    #[serde(rename = "expanded_into")]
    pub expanded_into: Option<ChannelId>,
    #[serde(rename = "reclaimable")]
    pub is_reclaimable: bool,
    #[serde(rename = "added_at")]
    pub added_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConceptState {
    #[serde(rename = "Proposed")]
    Proposed,
    #[serde(rename = "InProgress")]
    InProgress,
    #[serde(rename = "Ended")]
    Ended(ConceptOutcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConceptOutcome {
    /// Whether the concept is done. `false` means abandoned.
    #[serde(rename = "is_done")]
    pub is_done: bool,
    #[serde(rename = "result")]
    pub result: SmolStr,
    #[serde(rename = "at")]
    pub ended_at: Timestamp,
}

impl Concept {
    pub fn get_outcome(&self) -> Option<&ConceptOutcome> {
        match &self.state {
            ConceptState::Ended(outcome) => Some(outcome),
            ConceptState::Proposed | ConceptState::InProgress => None,
        }
    }

    pub fn is_open(&self) -> bool {
        self.get_outcome().is_none()
    }

    pub fn check_open(&self, link: &ConceptLink) -> Result<()> {
        self.get_outcome().map_or(Ok(()), |outcome| {
            let status = outcome.get_status_name();
            Err(link.create_state_error(format!("is already {status}, and that is final")))
        })
    }
}

impl ConceptOutcome {
    pub fn get_status_name(&self) -> &'static str {
        if self.is_done { "done" } else { "abandoned" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    #[serde(rename = "role")]
    pub role: MemberRole,
    /// Whether a concept that the member owned in this channel was reclaimed.
    #[serde(rename = "fenced")]
    pub is_fenced: bool,
}

/// A member's role. There is no orchestrator variant: the orchestrator is the root concept's owner.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MemberRole {
    #[serde(rename = "Worker")]
    Worker,
    #[serde(rename = "Peer")]
    Peer,
    #[serde(rename = "Observer")]
    Observer,
}

/// One agent's liveness in one tree.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentLiveness {
    #[serde(rename = "heard_at")]
    pub last_contact_at: Timestamp,
    /// The time without contact after which the agent is presumed dead.
    #[serde(rename = "patience")]
    pub timeout: Duration,
    /// The number of open concepts that the agent owns. At 0, the agent has no liveness timer.
    #[serde(rename = "holdings")]
    pub open_concept_count: u32,
    #[serde(rename = "is_dead")]
    pub is_dead: bool,
}
