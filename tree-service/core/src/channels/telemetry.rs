//! Exports a channel tree as one trace and one session, with spans nested like the tree.
//!
//! ```text
//!  channel (CHAIN) ─┬─ events, usage (LLM)
//!                   └─ concept (AGENT) ─┬─ its events
//!                                       └─ child channel (CHAIN) ── …
//! ```
//!
//! The span of a channel or concept is exported when it ends. Until then, event spans show
//! progress.

use copse_core::{
    telemetry::{Span, SpanId, SpanKind, SpanStatus, UsageCounters},
    text::format_enum_name,
    usage::Usage,
};
use copse_proto::v1::{ChannelChange, ChannelEvent};

use super::{
    Cx,
    ids::{ChannelId, ConceptLink},
    state::{Channels, ConceptOutcome},
};

pub const CHANNEL_USAGE: UsageCounters = UsageCounters::new("channel");

/// Returns the span id of the concept `link`. A root concept shares the span of its channel.
fn get_span_id(link: &ConceptLink) -> SpanId {
    let tree = link.channel.get_tree_id();
    let root = SpanId::from_root_id(tree.as_str());
    if link.is_root() && link.channel == tree {
        root
    } else {
        root.derive_span_id(&format!("concept/{}/{}", link.channel, link.concept))
    }
}

impl Channels {
    fn create_span(
        &self,
        channel: &ChannelId,
        kind: SpanKind,
        name: impl Into<String>,
        id: SpanId,
    ) -> Span {
        let span = Span::new(kind, name, id).with_attribute("o2r.channel.id", channel.as_str());
        match self.metadata()[channel].session_id.as_str() {
            session if session == channel.get_tree_id().as_str() => span.with_session(session),
            session => span.with_local_session(session),
        }
    }

    pub(super) fn create_event_span(
        &self,
        channel: &ChannelId,
        concept_link: Option<&ConceptLink>,
        event: &ChannelEvent,
    ) -> Span {
        let parent = get_span_id(concept_link.unwrap_or(&channel.get_root_concept()));
        let id = parent.derive_span_id(&format!("event/{channel}/{}", event.number));
        let kind = format_enum_name(event.kind().as_str_name(), "CHANNEL_EVENT_KIND_");
        let change = match event.change() {
            ChannelChange::Unspecified => String::new(),
            change => format_enum_name(change.as_str_name(), "CHANNEL_CHANGE_"),
        };
        let concept = concept_link.map_or("", |link| link.concept.as_str());
        self.create_span(
            channel,
            SpanKind::Chain,
            format!("agent-channel.event.{kind}"),
            id,
        )
        .with_parent(parent)
        .with_attribute("o2r.channel.event.kind", kind.as_str())
        .with_attribute("o2r.channel.event.change", change.as_str())
        .with_attribute("o2r.concept.id", concept)
        .with_attribute("agent.id", event.agent.as_str())
        .with_input(&event.text)
    }

    pub(super) fn trace_outcome(&self, cx: &mut Cx, link: &ConceptLink, outcome: &ConceptOutcome) {
        cx.export_span(|| self.create_concept_span(link, outcome));
        let usage = self.states()[&link.channel].usage;
        if link.is_root() && usage != Usage::default() {
            cx.export_span(|| self.create_usage_span(link, usage));
        }
    }

    fn create_concept_span(&self, link: &ConceptLink, outcome: &ConceptOutcome) -> Span {
        let (channel, concept, id) = (&link.channel, &self.concepts()[link], get_span_id(link));
        let span = if link.is_root() {
            let metadata = &self.metadata()[channel];
            let name = format!("{}'s channel", concept.owner);
            self.create_span(channel, SpanKind::Chain, name, id)
                .with_attribute("o2r.channel.depth", metadata.depth)
                .with_attribute("o2r.intended_role", metadata.intended_role.as_str())
        } else {
            self.create_span(channel, SpanKind::Agent, link.concept.as_str(), id)
        };
        span.with_parent(self.get_parent_concept(link).as_ref().map(get_span_id))
            .with_start(concept.added_at)
            .with_outcome(if outcome.is_done {
                SpanStatus::Ok
            } else {
                SpanStatus::Error("abandoned".into())
            })
            .with_attribute("o2r.concept.id", link.concept.as_str())
            .with_attribute("agent.id", concept.owner.as_str())
            .with_input(&concept.goal)
            .with_output(&outcome.result)
    }

    /// Creates the usage span. `usage` excludes descendant channels, because trace viewers sum over
    /// the subtree.
    fn create_usage_span(&self, root: &ConceptLink, usage: Usage) -> Span {
        let parent = get_span_id(root);
        let id = parent.derive_span_id(&format!("usage/{}", root.channel));
        self.create_span(&root.channel, SpanKind::Llm, "usage", id)
            .with_parent(parent)
            .with_usage("", usage)
    }
}
