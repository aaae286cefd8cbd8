//! Commands that open channels: root channels directly, and child channels by expanding concepts.

use copse_core::{Result, SmolStr, text, usage::Usage};
use copse_proto::v1::{
    ChannelChange, OpenChannelRequest, OpenChannelResponse, SpawnChannelRequest,
    SpawnChannelResponse,
};

use super::{events::PendingEvent, require_text};
use crate::channels::{
    Cx, MAX_GOAL_CHARS,
    actor::Actor,
    ids::{AgentId, ChannelId, ConceptLink},
    state::{ChannelMetadata, ChannelState, Channels, ConceptState, Spec},
};

/// The maximum number of open channels per namespace. Only `OpenChannel` enforces it, so that work
/// in progress can finish.
const MAX_OPEN_CHANNELS: usize = 1_000_000;

impl Channels {
    pub fn open_channel(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &OpenChannelRequest,
    ) -> Result<OpenChannelResponse> {
        let goal = require_text("goal", &request.goal, MAX_GOAL_CHARS)?;
        let channel_count = self.metadata().len() + 1;
        copse_core::limit::check_stored_count(
            "open channels",
            channel_count,
            MAX_OPEN_CHANNELS,
            "finish some first",
        )?;
        let id = cx.generate_id();
        let metadata = ChannelMetadata {
            parent: None,
            depth: 0,
            session_id: match request.session_id.as_str() {
                "" => id.clone(),
                session => text::validate_id("session_id", session)?.into(),
            },
            intended_role: match request.intended_role.as_str() {
                "" => SmolStr::default(),
                role => text::validate_name("intended_role", role, text::MAX_ID_CHARS)?.into(),
            },
            spec: Spec::from_request(request.spec.as_ref().unwrap_or(&Default::default()))?,
            opened_at: cx.now(),
        };
        let channel = &id.into();
        self.create_channel(cx, actor, channel, metadata, goal.into(), &actor.agent)?;
        Ok(OpenChannelResponse {
            channel: self.get_channel_view(channel),
            revision: cx.get_revision(),
        })
    }

    pub fn spawn_channel(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &SpawnChannelRequest,
    ) -> Result<SpawnChannelResponse> {
        let link = &ConceptLink::parse(&request.channel, &request.concept)?;
        let orchestrator = &actor.parse_agent_or_caller("orchestrator", &request.orchestrator)?;
        self.begin_write(cx, actor, &link.channel)?;
        self.check_expandable(actor, link)?;
        actor.check_send("assign a channel to", orchestrator)?;
        let child = &link
            .channel
            .with_number(self.states()[&link.channel.get_tree_id()].channel_count);
        self.charge_spawn(cx, &link.channel)?;

        let parent = &self.metadata()[&link.channel];
        let (depth, empty_spec) = (parent.depth + 1, Default::default());
        let metadata = ChannelMetadata {
            parent: Some(link.clone()),
            depth,
            session_id: parent.session_id.clone(),
            intended_role: parent.intended_role.clone(),
            spec: parent
                .spec
                .derive_child(request.spec.as_ref().unwrap_or(&empty_spec), depth)?,
            opened_at: cx.now(),
        };
        self.update_concept(cx, link, |concept| {
            concept.state = ConceptState::InProgress;
            concept.expanded_into = Some(child.clone());
        });
        let event = PendingEvent::from_change(actor, ChannelChange::Expanded).with_concept(link);
        self.append_event(cx, &link.channel, event.with_subject(orchestrator));
        let goal = self.concepts()[link].goal.clone();
        self.create_channel(cx, actor, child, metadata, goal, orchestrator)?;
        self.update_ownership_marks(cx, Some(actor), &child.get_root_concept());
        Ok(SpawnChannelResponse {
            channel: self.get_channel_view(child),
            revision: cx.get_revision(),
        })
    }

    fn check_expandable(&self, actor: &Actor, link: &ConceptLink) -> Result<()> {
        let concept = self.get_concept(link)?;
        let is_permitted =
            [&concept.owner, self.get_orchestrator(&link.channel)].contains(&&actor.agent);
        let rule = "only its owner or the channel's orchestrator may";
        self.require_permission(
            actor,
            &link.channel,
            is_permitted,
            ("expand this concept", rule),
        )?;
        concept.check_open(link)?;
        if let Some(child) = &concept.expanded_into {
            return Err(
                link.create_state_error(format!("is already expanded; work in channel {child}"))
            );
        }
        // The child channel would end the root concept, which must not end before the other
        // concepts.
        if link.is_root() && self.states()[&link.channel].open_concept_count > 1 {
            return Err(
                link.create_state_error("has open concepts beneath it; expand one of those")
            );
        }
        Ok(())
    }

    fn create_channel(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        channel: &ChannelId,
        metadata: ChannelMetadata,
        goal: SmolStr,
        orchestrator: &AgentId,
    ) -> Result<()> {
        let state = ChannelState {
            handoff_holder: orchestrator.clone(),
            sealed_result: None,
            event_count: 0,
            concept_count: 0,
            open_concept_count: 0,
            member_count: 0,
            child_count: 0,
            channel_count: 1,
            usage: Usage::default(),
            subtree_usage: Usage::default(),
        };
        self.put_metadata(cx, channel, Some(metadata));
        self.put_state(cx, channel, Some(state));
        let root = &channel.get_root_concept();
        self.create_concept(cx, root, goal.clone(), ("orchestrator", orchestrator))?;
        let event = PendingEvent::from_change(actor, ChannelChange::Opened);
        self.append_event(cx, channel, event.with_concept(root).with_text(&goal));
        Ok(())
    }
}
