//! Commands that change a channel's members and its handoff holder.

use copse_core::{Error, Result, text, text::format_enum_name};
use copse_proto::v1::{
    ChannelChange, ChannelRole, ErrorReason, HandoffRequest, HandoffResponse, JoinChannelRequest,
    JoinChannelResponse,
};

use super::{MAX_TEXT_CHARS, events::PendingEvent};
use crate::channels::{
    Cx,
    actor::Actor,
    ids::{AgentId, ChannelId},
    state::{AgentLiveness, Channels, Member, MemberRole},
};

impl Channels {
    pub fn join_channel(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &JoinChannelRequest,
    ) -> Result<JoinChannelResponse> {
        let channel = &ChannelId::parse(&request.channel)?;
        let agent = &actor.parse_agent_or_caller("agent", &request.agent)?;
        let role = match request.role.try_into() {
            Ok(ChannelRole::Unspecified | ChannelRole::Worker) => MemberRole::Worker,
            Ok(ChannelRole::Peer) => MemberRole::Peer,
            Ok(ChannelRole::Observer) => MemberRole::Observer,
            _ => {
                return Err(Error::invalid_field(
                    "role",
                    "must be WORKER, PEER or OBSERVER",
                ));
            }
        };
        self.begin_write(cx, actor, channel)?;
        let rule = "only its orchestrator, or one above, admits agents; ask one of them";
        let is_permitted = self.is_orchestrator_in_lineage(&actor.agent, channel);
        self.require_permission(actor, channel, is_permitted, ("change the roster", rule))?;
        // Changing an existing member's role to `Observer` only removes permissions, so it is
        // exempt from `check_send`.
        if role != MemberRole::Observer || self.get_member(channel, agent).is_none() {
            actor.check_send("admit", agent)?;
        }
        if role == MemberRole::Observer && self.has_open_concepts(agent, channel) {
            let message = format!(
                "{} holds open concepts in channel {channel}, so it cannot be an observer; \
                 finish them first",
                agent.to_quoted()
            );
            return Err(Error::new(ErrorReason::WrongConceptState, message));
        }
        if self.upsert_member(cx, channel, agent, role)? {
            self.check_event_capacity(channel)?;
            let role_name =
                format_enum_name(ChannelRole::from(role).as_str_name(), "CHANNEL_ROLE_");
            let event = PendingEvent::from_change(actor, ChannelChange::Joined);
            self.append_event(cx, channel, event.with_subject(agent).with_text(&role_name));
        }
        Ok(JoinChannelResponse {
            member: Some(self.get_member_view(channel, agent)),
            revision: cx.get_revision(),
        })
    }

    /// Adds `agent`, which is being assigned work, to the members of `channel`, and clears its
    /// `is_fenced` flag.
    pub(super) fn admit_agent(
        &mut self,
        cx: &mut Cx,
        channel: &ChannelId,
        (field, agent): (&str, &AgentId),
    ) -> Result<()> {
        let member = self.get_member(channel, agent);
        let role = member.map_or(MemberRole::Worker, |member| member.role);
        if role == MemberRole::Observer {
            let description = format!(
                "{} only observes channel {channel}; admit it with another role first",
                agent.to_quoted()
            );
            return Err(Error::invalid_field(field, description));
        }
        self.upsert_member(cx, channel, agent, role).map(drop)
    }

    /// Inserts or updates `agent` as an unfenced member with `role`. Returns whether the membership
    /// of `channel` changed.
    fn upsert_member(
        &mut self,
        cx: &mut Cx,
        channel: &ChannelId,
        agent: &AgentId,
        role: MemberRole,
    ) -> Result<bool> {
        let is_fenced = false;
        let (old_member, new_member) = (
            self.get_member(channel, agent),
            Some(Member { role, is_fenced }),
        );
        if old_member.is_none() {
            self.check_member_capacity(channel)?;
            self.update_state(cx, channel, |state| state.member_count += 1);
        }
        let tree = channel.get_tree_id();
        if self.get_agent(&tree, agent).is_none() {
            self.check_agent_capacity(&tree)?;
            let liveness = AgentLiveness {
                last_contact_at: cx.now(),
                timeout: self.metadata()[channel].spec.get_liveness_timeout(),
                open_concept_count: 0,
                is_dead: false,
            };
            self.put_agent(cx, &tree, agent, Some(liveness));
        }
        if old_member != new_member {
            self.put_member(cx, channel, agent, new_member);
        }
        Ok(old_member != new_member)
    }

    pub fn handle_handoff(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &HandoffRequest,
    ) -> Result<HandoffResponse> {
        let channel = &ChannelId::parse(&request.channel)?;
        let new_holder = &actor.parse_agent("to", &request.to)?;
        let note = text::check_length("note", &request.note, MAX_TEXT_CHARS)?;
        self.begin_write(cx, actor, channel)?;
        let holder = &self.states()[channel].handoff_holder;
        let rule = format!("only {} or the orchestrator may", holder.to_quoted());
        let is_permitted = [holder, self.get_orchestrator(channel)].contains(&&actor.agent);
        self.require_writer(actor, channel)?;
        self.require_permission(actor, channel, is_permitted, ("pass the handoff", &rule))?;
        actor.check_send("pass the handoff to", new_holder)?;
        if !self.is_writer(new_holder, channel) {
            let description =
                "must be a member of the channel that is no observer, and is not fenced";
            return Err(Error::invalid_field("to", description));
        }
        self.check_event_capacity(channel)?;
        self.pass_handoff(cx, actor, channel, new_holder, note);
        let revision = cx.get_revision();
        Ok(HandoffResponse { revision })
    }

    pub(super) fn pass_handoff(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        channel: &ChannelId,
        new_holder: &AgentId,
        note: &str,
    ) {
        self.update_state(cx, channel, |state| {
            state.handoff_holder = new_holder.clone()
        });
        let event = PendingEvent::from_change(actor, ChannelChange::HandedOff);
        self.append_event(cx, channel, event.with_subject(new_holder).with_text(note));
    }
}
