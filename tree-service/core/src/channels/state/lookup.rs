//! Finds records by id, and by position in a channel tree.

use std::{iter, sync::Arc};

use copse_core::Result;

use super::{
    Channels,
    records::{AgentLiveness, Concept, Member},
};
use crate::channels::ids::{AgentId, ChannelId, ConceptLink};

impl Channels {
    pub fn is_open(&self, channel: &ChannelId) -> bool {
        self.metadata.contains_key(channel)
    }

    pub(crate) fn get_concept(&self, link: &ConceptLink) -> Result<&Arc<Concept>> {
        self.concepts
            .get(link)
            .ok_or_else(|| link.create_not_found_error())
    }

    pub(crate) fn list_channel_concepts(
        &self,
        channel: &ChannelId,
    ) -> impl Iterator<Item = (&ConceptLink, &Arc<Concept>)> {
        let concepts = self.concepts.range(ConceptLink::get_lower_bound(channel)..);
        concepts.take_while(move |(link, _)| link.channel == *channel)
    }

    pub(crate) fn get_orchestrator(&self, channel: &ChannelId) -> &AgentId {
        &self.concepts[&channel.get_root_concept()].owner
    }

    /// Iterates over the open `channel` and then its ancestors, ending at the root.
    pub(crate) fn iter_self_and_ancestors<'a>(
        &'a self,
        channel: &'a ChannelId,
    ) -> impl Iterator<Item = &'a ChannelId> {
        iter::successors(Some(channel), |channel| {
            Some(&self.metadata[*channel].parent.as_ref()?.channel)
        })
    }

    /// Returns the parent of `link` in the concept tree. A parent cannot end before its child.
    pub(crate) fn get_parent_concept(&self, link: &ConceptLink) -> Option<ConceptLink> {
        if link.is_root() {
            self.metadata[&link.channel].parent.clone()
        } else {
            Some(link.channel.get_root_concept())
        }
    }

    /// Returns the open children of the open concept `link` in the concept tree.
    pub(crate) fn list_child_concepts(&self, link: &ConceptLink) -> Vec<ConceptLink> {
        match &self.concepts[link].expanded_into {
            Some(child) => vec![child.get_root_concept()],
            None if link.is_root() => self
                .list_channel_concepts(&link.channel)
                .filter(|(child_link, concept)| !child_link.is_root() && concept.is_open())
                .map(|(child_link, _)| child_link.clone())
                .collect(),
            None => Vec::new(),
        }
    }

    pub(crate) fn get_agent(&self, tree: &ChannelId, agent: &AgentId) -> Option<AgentLiveness> {
        let liveness = self.agents.get(&(tree.clone(), agent.clone()));
        liveness.map(|row| **row)
    }

    pub(crate) fn is_dead(&self, tree: &ChannelId, agent: &AgentId) -> bool {
        self.get_agent(tree, agent)
            .is_some_and(|agent| agent.is_dead)
    }

    pub(crate) fn get_member(&self, channel: &ChannelId, agent: &AgentId) -> Option<Member> {
        let member = self.members.get(&(channel.clone(), agent.clone()));
        member.map(|member| **member)
    }
}
