//! Reassigns the concepts of agents that are presumed dead.

use std::iter;

use copse_core::{Error, Result, pagination};
use copse_proto::v1::{ChannelChange, ErrorReason, ReclaimRequest, ReclaimResponse};

use super::events::PendingEvent;
use crate::channels::{
    Cx,
    actor::Actor,
    ids::{AgentId, ConceptLink},
    state::{Channels, Member},
};

impl Channels {
    pub fn reclaim_concepts(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &ReclaimRequest,
    ) -> Result<ReclaimResponse> {
        let requested_link = &ConceptLink::parse(&request.channel, &request.concept)?;
        let new_owner = &actor.parse_agent_or_caller("new_owner", &request.new_owner)?;
        self.begin_write(cx, actor, &requested_link.channel)?;
        let orphaned_link = self.find_orphaned_ancestor(requested_link)?;
        let is_permitted = self
            .iter_self_and_ancestors(&orphaned_link.channel)
            .any(|ancestor| self.is_writer(&actor.agent, ancestor));
        let rule = "that takes a member of it, or of a channel above, that is no observer";
        self.require_permission(
            actor,
            &orphaned_link.channel,
            is_permitted,
            ("reclaim work", rule),
        )?;
        actor.check_send("assign reclaimed work to", new_owner)?;
        if self.is_dead(&orphaned_link.channel.get_tree_id(), new_owner) {
            let description = format!(
                "{} is presumed dead; name a live agent",
                new_owner.to_quoted()
            );
            return Err(Error::invalid_field("new_owner", description));
        }

        let reclaimed_links = self.find_dead_owner_concepts(self.find_reclaim_root(orphaned_link));
        for link in &reclaimed_links {
            self.transfer_concept(cx, actor, link, new_owner)?;
        }
        for link in &reclaimed_links {
            self.update_ownership_marks(cx, Some(actor), link);
        }
        let first_page = reclaimed_links.iter().take(pagination::MAX_PAGE_SIZE);
        Ok(ReclaimResponse {
            concepts: first_page
                .map(|link| self.concepts()[link].to_summary(link))
                .collect(),
            revision: cx.get_revision(),
        })
    }

    /// Returns the nearest orphaned concept among `link` and its ancestors.
    fn find_orphaned_ancestor(&self, link: &ConceptLink) -> Result<ConceptLink> {
        let concept = self.get_concept(link)?;
        let ancestors = iter::successors(Some(link.clone()), |link| self.get_parent_concept(link));
        let mut marked_ancestors =
            ancestors.take_while(|link| self.concepts()[link].is_reclaimable);
        marked_ancestors
            .find(|link| self.is_orphaned(link))
            .ok_or_else(|| {
                let reason = match concept.get_outcome() {
                    Some(outcome) => format!("it is {}", outcome.get_status_name()),
                    None => format!("its owner, {}, is alive", concept.owner.to_quoted()),
                };
                let message = format!("{link} is not reclaimable: {reason}; leave it be");
                Error::new(ErrorReason::NotReclaimable, message)
            })
    }

    /// Returns the highest ancestor of `link` reached through root concepts with the same dead
    /// owner. If an agent expanded its own concept and orchestrates the child channel, reclaiming
    /// only the child would leave both concepts marked as reclaimable.
    fn find_reclaim_root(&self, mut link: ConceptLink) -> ConceptLink {
        let (tree, owner) = (link.channel.get_tree_id(), &self.concepts()[&link].owner);
        while link.is_root()
            && self.is_dead(&tree, owner)
            && let Some(parent) = self.get_parent_concept(&link)
            && self.concepts()[&parent].owner == *owner
        {
            link = parent;
        }
        link
    }

    /// Returns the open concepts in the subtree of `root` whose owners are presumed dead, parents
    /// first.
    fn find_dead_owner_concepts(&self, root: ConceptLink) -> Vec<ConceptLink> {
        let tree = root.channel.get_tree_id();
        let (mut stack, mut links) = (vec![root], Vec::new());
        while let Some(link) = stack.pop() {
            stack.extend(self.list_child_concepts(&link));
            if self.is_dead(&tree, &self.concepts()[&link].owner) {
                links.push(link);
            }
        }
        links
    }

    fn transfer_concept(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        link: &ConceptLink,
        new_owner: &AgentId,
    ) -> Result<()> {
        let (channel, previous_owner) = (&link.channel, &self.concepts()[link].owner.clone());
        self.admit_agent(cx, channel, ("new_owner", new_owner))?;
        self.release_ownership(cx, link);
        self.update_concept(cx, link, |concept| concept.owner = new_owner.clone());
        self.acquire_ownership(cx, link);
        let fence_member = |member| Member {
            is_fenced: true,
            ..member
        };
        self.put_member(
            cx,
            channel,
            previous_owner,
            self.get_member(channel, previous_owner).map(fence_member),
        );
        let event = PendingEvent::from_change(actor, ChannelChange::Reclaimed);
        self.append_event(
            cx,
            channel,
            event.with_concept(link).with_subject(previous_owner),
        );
        if self.states()[channel].handoff_holder == *previous_owner {
            self.pass_handoff(cx, actor, channel, new_owner, "");
        }
        Ok(())
    }
}
