//! Agent liveness: timeouts mark agents as presumed dead, which makes their concepts reclaimable.

use copse_core::{Error, Result};
use copse_proto::v1::{ChannelChange, HeartbeatRequest, HeartbeatResponse};

use super::events::PendingEvent;
use crate::channels::{
    Cx,
    actor::Actor,
    ids::{AgentId, ChannelId, ConceptLink},
    state::{AgentLiveness, Channels},
};

/// The maximum number of liveness timeouts processed per commit, so that a large batch does not
/// delay requests. The next commit processes any excess.
const MAX_TIMEOUTS_PER_COMMIT: usize = 256;

impl Channels {
    pub fn handle_heartbeat(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &HeartbeatRequest,
    ) -> Result<HeartbeatResponse> {
        let trees = if !request.channel.is_empty() {
            let channel = &ChannelId::parse(&request.channel)?;
            self.begin_write(cx, actor, channel)?;
            self.require_writer(actor, channel)?;
            self.charge_usage(cx, channel, request.usage);
            vec![channel.get_tree_id()]
        } else if request.usage.is_some() {
            return Err(Error::invalid_field(
                "usage",
                "needs the channel that it counts for",
            ));
        } else {
            let owned_concepts = self
                .index()
                .list_owned_concepts(&actor.agent, ConceptLink::get_lower_bound(&"".into()));
            let mut trees: Vec<_> = owned_concepts
                .map(|link| link.channel.get_tree_id())
                .collect();
            trees.dedup();
            for tree in &trees {
                self.record_contact(cx, tree, &actor.agent);
            }
            trees
        };
        let agents = trees
            .iter()
            .filter_map(|tree| self.get_agent(tree, &actor.agent));
        Ok(HeartbeatResponse {
            open_concepts: agents.map(|agent| agent.open_concept_count).sum(),
            revision: cx.get_revision(),
        })
    }

    fn update_agent(
        &mut self,
        cx: &mut Cx,
        tree: &ChannelId,
        id: &AgentId,
        update_fn: impl FnOnce(&mut AgentLiveness),
    ) {
        if let Some(mut agent) = self.get_agent(tree, id) {
            update_fn(&mut agent);
            self.put_agent(cx, tree, id, Some(agent));
        }
    }

    pub(crate) fn record_contact(&mut self, cx: &mut Cx, tree: &ChannelId, id: &AgentId) {
        let (was_dead, now) = (self.is_dead(tree, id), cx.now());
        self.update_agent(cx, tree, id, |agent| {
            (agent.last_contact_at, agent.is_dead) = (now, false);
        });
        if was_dead {
            cx.log_debug(|| {
                format!(
                    "agent {} is alive again in channel tree {tree}",
                    id.to_quoted()
                )
            });
            self.update_agent_marks(cx, Some(&Actor::new(Some(id.as_key()))), tree, id);
        }
    }

    /// Increments `open_concept_count` for the owner of `link`. Starts the owner's liveness timer
    /// only if it is not running, because assigning work must not extend a dead agent's timeout.
    pub(super) fn acquire_ownership(&mut self, cx: &mut Cx, link: &ConceptLink) {
        let (owner, now) = (self.concepts()[link].owner.clone(), cx.now());
        self.update_agent(cx, &link.channel.get_tree_id(), &owner, |agent| {
            if agent.open_concept_count == 0 {
                agent.last_contact_at = now;
            }
            agent.open_concept_count += 1;
        });
    }

    pub(super) fn release_ownership(&mut self, cx: &mut Cx, link: &ConceptLink) {
        let owner = self.concepts()[link].owner.clone();
        self.update_agent(cx, &link.channel.get_tree_id(), &owner, |agent| {
            agent.open_concept_count -= 1;
            agent.is_dead &= agent.open_concept_count > 0;
        });
    }

    /// Gives every agent that is not presumed dead its whole timeout, from now.
    pub(crate) fn restart_liveness_timers(&mut self, cx: &mut Cx) {
        for ((tree, id), agent) in self.agents().clone() {
            if agent.open_concept_count > 0 && !agent.is_dead {
                self.record_contact(cx, &tree, &id);
            }
        }
    }

    pub(crate) fn fire_liveness_timers(&mut self, cx: &mut Cx) {
        for _ in 0..MAX_TIMEOUTS_PER_COMMIT {
            let next_timeout = self.index().get_next_timeout(cx.get_contact_since());
            let Some((_, agent_key)) = next_timeout.filter(|(deadline, _)| cx.is_due(*deadline))
            else {
                return;
            };
            let agent_key = agent_key.clone();
            let (tree, id) = &agent_key;
            let result = cx.contain_panic(self, |channels, cx| {
                channels.update_agent(cx, tree, id, |agent| agent.is_dead = true);
                channels.update_agent_marks(cx, None, tree, id);
            });
            let agent_name = id.to_quoted();
            match result {
                Ok(()) => cx.log_info(format!(
                    "{agent_name} is presumed dead in channel tree {tree}"
                )),
                Err(message) => {
                    cx.log_warning(format!(
                        "the liveness timer of {agent_name} in channel tree {tree} panicked, and is \
                         disabled until the agent's next write or the next load: {message}"
                    ));
                    self.disable_liveness_timer(&agent_key);
                }
            }
        }
    }

    fn update_agent_marks(
        &mut self,
        cx: &mut Cx,
        actor: Option<&Actor>,
        tree: &ChannelId,
        id: &AgentId,
    ) {
        let owned_concepts = self
            .index()
            .list_owned_concepts(id, ConceptLink::get_lower_bound(tree));
        let tree_concepts = owned_concepts.take_while(|link| link.channel.get_tree_id() == *tree);
        for link in tree_concepts.cloned().collect::<Vec<_>>() {
            self.update_ownership_marks(cx, actor, &link);
        }
    }

    /// Recomputes every `reclaimable` mark that depends on the owner of the concept at `link`.
    pub(super) fn update_ownership_marks(
        &mut self,
        cx: &mut Cx,
        actor: Option<&Actor>,
        link: &ConceptLink,
    ) {
        if let Some(parent) = self.get_parent_concept(link).filter(|_| link.is_root()) {
            self.update_reclaimable_mark(cx, actor, &parent);
        }
        self.update_reclaimable_mark(cx, actor, link);
    }

    /// Recomputes `reclaimable` for the open concept `link` and, if it changed, for its
    /// descendants.
    pub(super) fn update_reclaimable_mark(
        &mut self,
        cx: &mut Cx,
        actor: Option<&Actor>,
        link: &ConceptLink,
    ) {
        let is_inherited = |parent: ConceptLink| self.concepts()[&parent].is_reclaimable;
        let is_reclaimable =
            self.is_orphaned(link) || self.get_parent_concept(link).is_some_and(is_inherited);
        if is_reclaimable == self.concepts()[link].is_reclaimable {
            return;
        }
        self.update_concept(cx, link, |concept| concept.is_reclaimable = is_reclaimable);
        let change = if is_reclaimable {
            ChannelChange::Marked
        } else {
            ChannelChange::Cleared
        };
        self.append_event(
            cx,
            &link.channel,
            PendingEvent::from_change(actor, change).with_concept(link),
        );
        for child in self.list_child_concepts(link) {
            self.update_reclaimable_mark(cx, actor, &child);
        }
    }

    /// Returns whether the owner of `link`, or the orchestrator of its child channel, is presumed
    /// dead.
    pub(super) fn is_orphaned(&self, link: &ConceptLink) -> bool {
        let (concept, tree) = (&self.concepts()[link], link.channel.get_tree_id());
        let child_orchestrator = concept
            .expanded_into
            .iter()
            .map(|child| self.get_orchestrator(child));
        child_orchestrator
            .chain([&concept.owner])
            .any(|agent| self.is_dead(&tree, agent))
    }
}
