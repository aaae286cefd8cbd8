//! Commands that end concepts. Abandonment propagates to descendants first, and then results roll
//! up to ancestors.

use copse_core::{Error, Result, SmolStr, state::StoredMessage, text};
use copse_proto::{
    v1,
    v1::{ChannelChange, ConceptStatus, FinishConceptRequest, FinishConceptResponse},
};

use super::{MAX_TEXT_CHARS, events::PendingEvent};
use crate::channels::{
    Cx,
    actor::Actor,
    archive,
    ids::{ChannelId, ConceptLink},
    state::{Channels, ConceptOutcome, ConceptState},
};

#[derive(Clone, Copy, PartialEq)]
enum FinishMode {
    Done,
    WhenSettled,
    Abandon,
}

impl FinishMode {
    fn from_request(request: &FinishConceptRequest, link: &ConceptLink) -> Result<Self> {
        use ConceptStatus::{Abandoned, Done, Unspecified};
        let (field, description) = match (request.status.try_into(), request.when_settled) {
            (Ok(Done), false) => return Ok(Self::Done),
            (Ok(Abandoned), false) => return Ok(Self::Abandon),
            (Ok(Done | Unspecified), true) if link.is_root() => return Ok(Self::WhenSettled),
            (Ok(Done | Unspecified), true) => ("when_settled", "is only for the root concept"),
            (Ok(Abandoned), true) => (
                "when_settled",
                "cannot go with ABANDONED, which acts at once",
            ),
            _ => ("status", "must be DONE or ABANDONED"),
        };
        Err(Error::invalid_field(field, description))
    }
}

impl Channels {
    pub fn finish_concept(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        request: &FinishConceptRequest,
    ) -> Result<FinishConceptResponse> {
        let link = &ConceptLink::parse(&request.channel, &request.concept)?;
        let mode = FinishMode::from_request(request, link)?;
        let result = text::check_length("result", &request.result, MAX_TEXT_CHARS)?;
        self.begin_write(cx, actor, &link.channel)?;
        self.check_finishable(actor, link, mode)?;
        self.charge_usage(cx, &link.channel, request.usage);
        let outcome = ConceptOutcome {
            is_done: mode != FinishMode::Abandon,
            result: result.into(),
            ended_at: cx.now(),
        };
        match mode {
            FinishMode::Done => self.end_concept(cx, actor, link, outcome),
            FinishMode::WhenSettled => self.seal_channel(cx, actor, link, outcome.result)?,
            FinishMode::Abandon => {
                let cause = SmolStr::new(format!("Abandoned with {link}."));
                self.abandon_concept(cx, actor, link, outcome, &cause);
            }
        }
        Ok(FinishConceptResponse {
            concept: self
                .get_concept_view(link)
                .or_else(|| get_archived_concept(cx, link)),
            revision: cx.get_revision(),
        })
    }

    fn check_finishable(&self, actor: &Actor, link: &ConceptLink, mode: FinishMode) -> Result<()> {
        let concept = self.get_concept(link)?;
        let is_permitted = concept.owner == actor.agent
            || mode == FinishMode::Abandon
                && self.is_orchestrator_in_lineage(&actor.agent, &link.channel);
        let rule = "only its owner may, though an orchestrator at or above it may abandon it";
        self.require_permission(
            actor,
            &link.channel,
            is_permitted,
            ("finish this concept", rule),
        )?;
        concept.check_open(link)?;
        let other_open_count = self.states()[&link.channel].open_concept_count - 1;
        match (mode, &concept.expanded_into) {
            (FinishMode::Abandon, _) => Ok(()),
            (_, Some(child)) => Err(link.create_state_error(format!(
                "is expanded, and ends when channel {child} does; wait for that, or abandon it"
            ))),
            (FinishMode::Done, None) if link.is_root() && other_open_count > 0 => Err(link
                .create_state_error(format!(
                    "cannot be done while other concepts are open ({other_open_count}); \
                 wait for them, pass when_settled, or abandon it"
                ))),
            (_, None) => Ok(()),
        }
    }

    fn seal_channel(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        root: &ConceptLink,
        result: SmolStr,
    ) -> Result<()> {
        let previous_result = self.states()[&root.channel].sealed_result.as_ref();
        if previous_result != Some(&result) {
            if previous_result.is_some() {
                self.check_event_capacity(&root.channel)?;
            }
            self.update_state(cx, &root.channel, |state| {
                state.sealed_result = Some(result)
            });
            let event = PendingEvent::from_change(actor, ChannelChange::Sealed);
            self.append_event(cx, &root.channel, event.with_concept(root));
        }
        self.finish_if_settled(cx, actor, &root.channel);
        Ok(())
    }

    /// Abandons `link` and its descendants. Descendants get the short `cause` as their result, so
    /// that a long `outcome` is not copied across the tree.
    fn abandon_concept(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        link: &ConceptLink,
        outcome: ConceptOutcome,
        cause: &SmolStr,
    ) {
        if let Some(child) = &self.concepts()[link].expanded_into {
            return self.abandon_concept(cx, actor, &child.get_root_concept(), outcome, cause);
        }
        if link.is_root() {
            // Clear `sealed_result`. Otherwise, ending the last non-root concept would end the root
            // with that result.
            self.update_state(cx, &link.channel, |state| state.sealed_result = None);
        }
        for child_link in self.list_child_concepts(link) {
            let result = cause.clone();
            self.abandon_concept(
                cx,
                actor,
                &child_link,
                ConceptOutcome { result, ..outcome },
                cause,
            );
        }
        self.end_concept(cx, actor, link, outcome);
    }

    /// Ends the concept `link`, which must have no open descendants. No other function ends a
    /// concept.
    fn end_concept(
        &mut self,
        cx: &mut Cx,
        actor: &Actor,
        link: &ConceptLink,
        outcome: ConceptOutcome,
    ) {
        let channel = &link.channel;
        self.release_ownership(cx, link);
        self.update_concept(cx, link, |concept| {
            concept.state = ConceptState::Ended(outcome.clone());
            concept.is_reclaimable = false;
        });
        self.update_state(cx, channel, |state| state.open_concept_count -= 1);
        let change = match self.concepts()[link].expanded_into {
            Some(_) => ChannelChange::RolledUp,
            None => ChannelChange::Finished,
        };
        let event = PendingEvent::from_change(actor, change).with_concept(link);
        self.append_event(cx, channel, event.with_text(&outcome.result));
        self.trace_outcome(cx, link, &outcome);
        if !link.is_root() {
            return self.finish_if_settled(cx, actor, channel);
        }
        let parent = self.get_parent_concept(link);
        self.append_event(
            cx,
            channel,
            PendingEvent::from_change(actor, ChannelChange::Closed),
        );
        self.archive_channel(cx, channel);
        if let Some(parent) = parent {
            self.end_concept(cx, actor, &parent, outcome);
        }
    }

    /// Ends the root concept of `channel` if the channel is sealed and no other concept is open.
    fn finish_if_settled(&mut self, cx: &mut Cx, actor: &Actor, channel: &ChannelId) {
        let state = &self.states()[channel];
        let (Some(sealed_result), 1) = (&state.sealed_result, state.open_concept_count) else {
            return;
        };
        let concepts = self.list_concepts_in_order(channel);
        let outcomes: Vec<_> = concepts
            .iter()
            .filter_map(|(link, concept)| Some((*link, concept.get_outcome()?)))
            .collect();
        let outcome = ConceptOutcome {
            is_done: outcomes.iter().all(|(_, outcome)| outcome.is_done),
            result: if sealed_result.is_empty() {
                summarize_outcomes(&outcomes).into()
            } else {
                sealed_result.clone()
            },
            ended_at: cx.now(),
        };
        self.end_concept(cx, actor, &channel.get_root_concept(), outcome);
    }
}

/// Formats one line per entry of `outcomes`. Results are included only if the total length is
/// within `MAX_TEXT_CHARS`.
fn summarize_outcomes(outcomes: &[(&ConceptLink, &ConceptOutcome)]) -> String {
    let format_list = |includes_results: bool| {
        let format_entry =
            |(link, outcome): &(&ConceptLink, &ConceptOutcome)| match outcome.result.as_str() {
                result if includes_results && !result.is_empty() => {
                    format!("{} ({}): {result}", link.concept, outcome.get_status_name())
                }
                _ => format!("{} ({})", link.concept, outcome.get_status_name()),
            };
        outcomes
            .iter()
            .map(format_entry)
            .collect::<Vec<_>>()
            .join("\n")
    };
    let full_text = Some(format_list(true)).filter(|text| text.chars().count() <= MAX_TEXT_CHARS);
    full_text.unwrap_or_else(|| format_list(false))
}

fn get_archived_concept(cx: &mut Cx, link: &ConceptLink) -> Option<v1::Concept> {
    let StoredMessage(channel) = cx.get_archived(&archive::get_channel_key(&link.channel))?;
    match archive::find_concept(channel, link)? {
        concept if concept.text_omitted => cx
            .get_archived(&archive::get_concept_key(link))
            .map(StoredMessage::into_inner),
        concept => Some(concept),
    }
}
