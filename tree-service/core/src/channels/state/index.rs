//! Indexes derived from the rows, so that commands and timers need no scans.

use copse_core::{Timestamp, set::set_membership, timer_queue::TimerQueue};
use imbl::{OrdMap, OrdSet};

use super::records::{AgentLiveness, Concept};
use crate::channels::ids::{AgentId, ChannelId, ConceptLink};

/// The key of an agent's liveness row: the tree's root channel id and the agent id.
type AgentKey = (ChannelId, AgentId);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChannelIndex {
    /// Open concepts, by owner.
    pub concepts_by_owner: OrdSet<(AgentId, ConceptLink)>,
    pub reclaimable_concepts: OrdSet<ConceptLink>,
    /// The liveness timers of live agents that own open concepts. An agent's full timeout restarts
    /// after an outage.
    liveness_timers: TimerQueue<AgentKey>,
    /// The open trees that each agent was admitted to.
    trees_by_agent: OrdSet<(AgentId, ChannelId)>,
    tree_sizes: OrdMap<ChannelId, TreeSize>,
}

/// The in-memory record counts of one tree, which the capacity checks limit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TreeSize {
    pub open_concept_count: u32,
    pub agent_count: u32,
}

impl ChannelIndex {
    pub fn index_concept(&mut self, link: &ConceptLink, concept: &Concept, is_present: bool) {
        if concept.is_open() {
            let entry = (concept.owner.clone(), link.clone());
            set_membership(&mut self.concepts_by_owner, entry, is_present);
            self.update_count(
                link.channel.get_tree_id(),
                |size| &mut size.open_concept_count,
                is_present,
            );
        }
        if concept.is_reclaimable {
            set_membership(&mut self.reclaimable_concepts, link.clone(), is_present);
        }
    }

    pub fn index_agent(&mut self, agent_key: &AgentKey, agent: &AgentLiveness, is_present: bool) {
        if agent.open_concept_count > 0 && !agent.is_dead {
            let deadline = agent.last_contact_at + agent.timeout;
            self.liveness_timers.set_membership(
                agent.timeout,
                deadline,
                agent_key.clone(),
                is_present,
            );
        }
    }

    pub fn index_admission(&mut self, (tree, agent): &AgentKey, is_present: bool) {
        set_membership(
            &mut self.trees_by_agent,
            (agent.clone(), tree.clone()),
            is_present,
        );
        self.update_count(tree.clone(), |size| &mut size.agent_count, is_present);
    }

    /// Returns the open trees of `agent`, in order, from `start` inclusive.
    pub fn list_agent_trees<'a>(
        &'a self,
        agent: &'a AgentId,
        start: ChannelId,
    ) -> impl Iterator<Item = &'a ChannelId> {
        self.trees_by_agent
            .range((agent.clone(), start)..)
            .take_while(move |(entry_agent, _)| entry_agent == agent)
            .map(|(_, tree)| tree)
    }

    fn update_count(
        &mut self,
        tree: ChannelId,
        select_counter: fn(&mut TreeSize) -> &mut u32,
        is_present: bool,
    ) {
        let size = self.tree_sizes.entry(tree.clone()).or_default();
        if is_present {
            *select_counter(size) += 1
        } else {
            *select_counter(size) -= 1
        }
        if *size == TreeSize::default() {
            self.tree_sizes.remove(&tree);
        }
    }

    pub fn get_tree_size(&self, tree: &ChannelId) -> TreeSize {
        self.tree_sizes.get(tree).copied().unwrap_or_default()
    }

    /// Returns the open concepts that `agent` owns, in order, from `start` inclusive.
    pub fn list_owned_concepts(
        &self,
        agent: &AgentId,
        start: ConceptLink,
    ) -> impl Iterator<Item = &ConceptLink> + use<'_> {
        let agent = agent.clone();
        self.concepts_by_owner
            .range((agent.clone(), start)..)
            .take_while(move |(owner, _)| *owner == agent)
            .map(|(_, link)| link)
    }

    /// Returns the deadline and agent of the next liveness timer.
    pub fn get_next_timeout(&self, contact_since: Timestamp) -> Option<(Timestamp, &AgentKey)> {
        self.liveness_timers.get_next(contact_since)
    }
}
