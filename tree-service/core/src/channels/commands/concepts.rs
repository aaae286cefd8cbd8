//! Commands that add concepts to a channel and start them.

use copse_core::{Error, Result, SmolStr, text};
use copse_proto::v1::{
    AddConceptRequest, AddConceptResponse, ChannelChange, ErrorReason, StartConceptRequest,
    StartConceptResponse,
};

use super::{events::PendingEvent, require_text};
use crate::channels::{
    Cx, MAX_GOAL_CHARS,
    actor::Actor,
    ids::{AgentId, ChannelId, ConceptLink},
    state::{Channels, Concept, ConceptState},
};

impl Channels {
    pub fn add_concept(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &AddConceptRequest,
    ) -> Result<AddConceptResponse> {
        let channel = &ChannelId::parse(&request.channel)?;
        let link = &match request.id.as_str() {
            "" => ConceptLink::new(channel, &cx.generate_id()),
            id => ConceptLink::new(channel, text::validate_id("id", id)?),
        };
        let goal = require_text("goal", &request.goal, MAX_GOAL_CHARS)?;
        let owner = &actor.parse_agent_or_caller("owner", &request.owner)?;
        self.begin_write(cx, actor, channel)?;
        self.require_writer(actor, channel)?;
        actor.check_send("assign a concept to", owner)?;
        if self.concepts().contains_key(link) {
            let message = format!("there is already a {link}; choose another id");
            return Err(Error::new(ErrorReason::IdTaken, message));
        }
        self.check_can_add_concept(channel)?;
        self.create_concept(cx, link, goal.into(), ("owner", owner))?;
        let event = PendingEvent::from_change(actor, ChannelChange::Added);
        self.append_event(cx, channel, event.with_concept(link).with_text(goal));
        self.update_reclaimable_mark(cx, Some(actor), link);
        Ok(AddConceptResponse {
            concept: Some(self.concepts()[link].to_view(link)),
            revision: cx.get_revision(),
        })
    }

    fn check_can_add_concept(&self, channel: &ChannelId) -> Result<()> {
        let root = channel.get_root_concept();
        if let Some(child) = &self.concepts()[&root].expanded_into {
            return Err(
                root.create_state_error(format!("is expanded; add concepts to {child} instead"))
            );
        }
        if self.states()[channel].sealed_result.is_some() {
            return Err(root.create_state_error(
                "is sealed, so no concept may be added; expand an open one to plan more work",
            ));
        }
        Ok(())
    }

    /// Creates the concept `link`. `owner` is (request field name for error messages, owning
    /// agent).
    pub(super) fn create_concept(
        &mut self,
        cx: &mut Cx,
        link: &ConceptLink,
        goal: SmolStr,
        owner: (&str, &AgentId),
    ) -> Result<()> {
        self.check_concept_capacity(&link.channel)?;
        self.admit_agent(cx, &link.channel, owner)?;
        let concept = Concept {
            creation_index: self.states()[&link.channel].concept_count,
            goal,
            owner: owner.1.clone(),
            state: if link.is_root() {
                ConceptState::InProgress
            } else {
                ConceptState::Proposed
            },
            expanded_into: None,
            is_reclaimable: false,
            added_at: cx.now(),
        };
        self.put_concept(cx, link, Some(concept));
        self.update_state(cx, &link.channel, |state| {
            state.concept_count += 1;
            state.open_concept_count += 1;
        });
        self.acquire_ownership(cx, link);
        Ok(())
    }

    pub fn start_concept(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &StartConceptRequest,
    ) -> Result<StartConceptResponse> {
        let link = &ConceptLink::parse(&request.channel, &request.concept)?;
        self.begin_write(cx, actor, &link.channel)?;
        let concept = self.get_concept(link)?;
        let rule = ("start this concept", "only its owner may");
        self.require_permission(actor, &link.channel, concept.owner == actor.agent, rule)?;
        concept.check_open(link)?;
        if concept.state == ConceptState::Proposed {
            self.update_concept(cx, link, |concept| concept.state = ConceptState::InProgress);
            let event = PendingEvent::from_change(actor, ChannelChange::Started);
            self.append_event(cx, &link.channel, event.with_concept(link));
        }
        Ok(StartConceptResponse {
            concept: Some(self.concepts()[link].to_view(link)),
            revision: cx.get_revision(),
        })
    }
}
