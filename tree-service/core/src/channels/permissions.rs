//! Permission checks. Permissions derive from channel membership, never from a session id.

use copse_core::{Error, Result, state::StoredMessage};
use copse_proto::v1::ErrorReason;

use super::{
    Cx,
    actor::Actor,
    archive,
    ids::{AgentId, ChannelId, ConceptLink},
    state::{Channels, Member, MemberRole},
};

impl Channels {
    /// Checks that `channel` is open and the caller is not fenced, and records contact with the
    /// caller. Every write calls this first.
    pub(super) fn begin_write(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        channel: &ChannelId,
    ) -> Result<()> {
        if !self.is_open(channel) {
            return Err(match cx.get_archived(&archive::get_channel_key(channel)) {
                Some(StoredMessage(closed_channel)) => {
                    archive::create_closed_error(&closed_channel)
                }
                None => archive::create_not_found_error(channel),
            });
        }
        if !actor.is_owner && self.is_fully_fenced(&actor.agent, channel) {
            return Err(create_fenced_error(&actor.agent, channel));
        }
        self.record_contact(cx, &channel.get_tree_id(), &actor.agent);
        Ok(())
    }

    /// Rejects `action` unless `is_permitted` is true or `actor` is the namespace's owner. `rule`
    /// describes the required permission in the error message.
    pub(super) fn require_permission(
        &self,
        actor: &Actor,
        channel: &ChannelId,
        is_permitted: bool,
        (action, rule): (&str, &str),
    ) -> Result<()> {
        match self.get_member(channel, &actor.agent) {
            _ if is_permitted || actor.is_owner => Ok(()),
            Some(Member {
                is_fenced: true, ..
            }) => Err(create_fenced_error(&actor.agent, channel)),
            _ => {
                Err(actor.create_permission_error(&format!("{action} in channel {channel}"), rule))
            }
        }
    }

    pub(super) fn require_writer(&self, actor: &Actor, channel: &ChannelId) -> Result<()> {
        let rule = "that takes a member that is no observer; ask the orchestrator to admit you";
        let is_writer = self.is_writer(&actor.agent, channel);
        self.require_permission(actor, channel, is_writer, ("write", rule))
    }

    pub(super) fn is_writer(&self, agent: &AgentId, channel: &ChannelId) -> bool {
        self.get_member(channel, agent)
            .is_some_and(|member| member.role != MemberRole::Observer)
            && !self.is_fully_fenced(agent, channel)
    }

    /// Returns whether `agent` is fenced and owns no open concept in `channel`. A fenced member may
    /// still work on concepts that were not reclaimed.
    fn is_fully_fenced(&self, agent: &AgentId, channel: &ChannelId) -> bool {
        self.get_member(channel, agent)
            .is_some_and(|member| member.is_fenced)
            && !self.has_open_concepts(agent, channel)
    }

    pub(super) fn has_open_concepts(&self, agent: &AgentId, channel: &ChannelId) -> bool {
        let first_link = self
            .index()
            .list_owned_concepts(agent, ConceptLink::get_lower_bound(channel))
            .next();
        first_link.is_some_and(|link| link.channel == *channel)
    }

    /// Returns whether `agent` orchestrates `channel` or one of its ancestors.
    pub(super) fn is_orchestrator_in_lineage(&self, agent: &AgentId, channel: &ChannelId) -> bool {
        self.iter_self_and_ancestors(channel)
            .any(|channel| self.get_orchestrator(channel) == agent)
    }

    /// Returns whether `actor` may read the open tree that contains `channel`. The archive records
    /// the readers of closed trees.
    pub fn can_read(&self, actor: &Actor, channel: &ChannelId) -> bool {
        actor.is_owner
            || self
                .agents()
                .contains_key(&(channel.get_tree_id(), actor.agent.clone()))
    }
}

fn create_fenced_error(agent: &AgentId, channel: &ChannelId) -> Error {
    let message = format!(
        "{} was presumed dead, and its work in channel {channel} was reclaimed; \
         stop that work, which another agent now owns",
        agent.to_quoted()
    );
    Error::new(ErrorReason::Fenced, message)
}
