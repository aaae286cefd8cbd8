//! The open channels' records and indexes, and the only code that mutates them.

mod index;
mod lookup;
mod records;
mod spec;
mod storage;

use std::sync::Arc;

use imbl::OrdMap;

use self::index::ChannelIndex;
pub use self::{
    records::{
        AgentLiveness, ChannelMetadata, ChannelState, Concept, ConceptOutcome, ConceptState,
        Member, MemberRole,
    },
    spec::Spec,
};
use super::ids::{AgentId, ChannelId, ConceptLink};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Channels {
    metadata: OrdMap<ChannelId, Arc<ChannelMetadata>>,
    states: OrdMap<ChannelId, Arc<ChannelState>>,
    concepts: OrdMap<ConceptLink, Arc<Concept>>,
    members: OrdMap<(ChannelId, AgentId), Arc<Member>>,
    /// Every agent ever admitted to a tree that is still open, keyed by root channel.
    agents: OrdMap<(ChannelId, AgentId), Arc<AgentLiveness>>,
    index: ChannelIndex,
}

/// Iterates over the per-agent `rows` of one channel or tree.
pub fn iter_agent_rows<'a, T>(
    rows: &'a OrdMap<(ChannelId, AgentId), Arc<T>>,
    channel: &'a ChannelId,
) -> impl Iterator<Item = (&'a AgentId, &'a Arc<T>)> {
    rows.range((channel.clone(), AgentId::new(""))..)
        .take_while(move |((row_channel, _), _)| row_channel == channel)
        .map(|((_, agent), row)| (agent, row))
}

impl Channels {
    pub(super) fn metadata(&self) -> &OrdMap<ChannelId, Arc<ChannelMetadata>> {
        &self.metadata
    }

    pub(super) fn states(&self) -> &OrdMap<ChannelId, Arc<ChannelState>> {
        &self.states
    }

    pub(super) fn concepts(&self) -> &OrdMap<ConceptLink, Arc<Concept>> {
        &self.concepts
    }

    pub(super) fn members(&self) -> &OrdMap<(ChannelId, AgentId), Arc<Member>> {
        &self.members
    }

    pub(super) fn agents(&self) -> &OrdMap<(ChannelId, AgentId), Arc<AgentLiveness>> {
        &self.agents
    }

    pub(super) fn index(&self) -> &ChannelIndex {
        &self.index
    }

    /// Mutable access to `concepts` that bypasses the rows and indexes, so that a test can corrupt
    /// the state.
    #[cfg(test)]
    pub(super) fn concepts_mut(&mut self) -> &mut OrdMap<ConceptLink, Arc<Concept>> {
        &mut self.concepts
    }
}
