//! A channel's event log. Events are written directly to the archive and emitted to watchers.

use copse_core::{Error, Result, state::StoredMessage};
use copse_proto::v1::{
    ChannelChange, ChannelEvent, ChannelEventKind, PostEventRequest, PostEventResponse,
};

use super::{MAX_TEXT_CHARS, require_text};
use crate::channels::{
    Cx,
    actor::Actor,
    archive,
    ids::{AgentId, ChannelId, ConceptLink},
    state::Channels,
};

/// An event that has not been appended to a log yet, and so has no sequence number.
#[derive(Default)]
pub struct PendingEvent<'a> {
    kind: ChannelEventKind,
    change: ChannelChange,
    actor: Option<&'a Actor>,
    concept: Option<&'a ConceptLink>,
    subject: Option<&'a AgentId>,
    text: &'a str,
}

impl<'a> PendingEvent<'a> {
    pub fn from_change(actor: impl Into<Option<&'a Actor>>, change: ChannelChange) -> Self {
        Self {
            kind: match change {
                ChannelChange::Opened => ChannelEventKind::Spec,
                _ => ChannelEventKind::State,
            },
            change,
            actor: actor.into(),
            ..Self::default()
        }
    }

    pub fn with_concept(mut self, concept: &'a ConceptLink) -> Self {
        self.concept = Some(concept);
        self
    }

    pub fn with_subject(mut self, agent: &'a AgentId) -> Self {
        self.subject = Some(agent);
        self
    }

    pub fn with_text(mut self, text: &'a str) -> Self {
        self.text = text;
        self
    }
}

impl Channels {
    pub fn post_event(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &PostEventRequest,
    ) -> Result<PostEventResponse> {
        use ChannelEventKind::{Comms, Log, Status};
        let channel = &ChannelId::parse(&request.channel)?;
        let Ok(kind @ (Status | Comms | Log)) = request.kind.try_into() else {
            return Err(Error::invalid_field("kind", "must be STATUS, COMMS or LOG"));
        };
        let text = require_text("text", &request.text, MAX_TEXT_CHARS)?;
        let recipient = actor.parse_optional_agent("to", &request.to)?;
        let concept_link = (!request.concept.is_empty())
            .then(|| ConceptLink::parse(&request.channel, &request.concept))
            .transpose()?;
        self.begin_write(cx, actor, channel)?;
        self.require_writer(actor, channel)?;
        if let Some(recipient) = &recipient {
            actor.check_send("address a post to", recipient)?;
        }
        if let Some(link) = &concept_link {
            self.get_concept(link)?;
        }
        if recipient
            .iter()
            .any(|agent| self.get_member(channel, agent).is_none())
        {
            return Err(Error::invalid_field(
                "to",
                "must be a member of the channel",
            ));
        }
        self.check_event_capacity(channel)?;
        let event = PendingEvent {
            kind,
            change: ChannelChange::Unspecified,
            actor: Some(actor),
            concept: concept_link.as_ref(),
            subject: recipient.as_ref(),
            text,
        };
        self.append_event(cx, channel, event);
        Ok(PostEventResponse {
            number: self.states()[channel].event_count,
            revision: cx.get_revision(),
        })
    }

    pub(super) fn append_event(&mut self, cx: &mut Cx, channel: &ChannelId, event: PendingEvent) {
        self.update_state(cx, channel, |state| state.event_count += 1);
        let mut ancestors: Vec<_> = self
            .iter_self_and_ancestors(channel)
            .skip(1)
            .map(String::from)
            .collect();
        ancestors.reverse();
        let stored_event = StoredMessage(ChannelEvent {
            channel: channel.into(),
            number: self.states()[channel].event_count,
            at: Some(cx.now().into()),
            kind: event.kind.into(),
            agent: event
                .actor
                .map(|actor| (&actor.agent).into())
                .unwrap_or_default(),
            change: event.change.into(),
            text: event.text.into(),
            concept: event
                .concept
                .map(|link| self.concepts()[link].to_summary(link)),
            subject: event.subject.map(String::from).unwrap_or_default(),
            ancestors,
        });
        cx.save_archive_row(
            archive::get_event_key(channel, stored_event.0.number),
            &stored_event,
            None,
        );
        if event.change != ChannelChange::Unspecified {
            cx.log_debug(|| {
                let (number, change) = (stored_event.0.number, event.change);
                match event.concept {
                    Some(link) => format!(
                        "channel {channel}, event {number}: {change:?}, concept {}",
                        link.concept
                    ),
                    None => format!("channel {channel}, event {number}: {change:?}"),
                }
            });
        }
        cx.export_span(|| self.create_event_span(channel, event.concept, &stored_event.0));
        cx.emit_event(stored_event.0);
    }
}
