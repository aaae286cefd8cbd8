//! Converts records to API messages.

use copse_proto::{
    v1,
    v1::{ChannelRole, ConceptStatus},
};

use crate::channels::{
    ids::{AgentId, ChannelId, ConceptLink, ROOT_CONCEPT},
    state::{Channels, Concept, ConceptState, MemberRole, iter_agent_rows},
};

/// The maximum total size of the concept texts in one channel view. It keeps a view under gRPC's
/// default 4 MiB limit.
const MAX_TEXT_BYTES: usize = 1 << 20;

impl Channels {
    /// Returns the API message of the open channel `id`, with its concepts and members.
    pub fn get_channel_view(&self, id: &ChannelId) -> Option<v1::Channel> {
        let mut text_bytes = 0;
        let to_view = |(link, concept): (&ConceptLink, &Concept)| {
            text_bytes += concept.goal.len() + concept.get_result().len();
            if text_bytes <= MAX_TEXT_BYTES {
                concept.to_view(link)
            } else {
                concept.to_summary(link)
            }
        };
        let summary = self.get_channel_summary(id)?;
        let members =
            iter_agent_rows(self.members(), id).map(|(agent, _)| self.get_member_view(id, agent));
        Some(v1::Channel {
            concepts: self
                .list_concepts_in_order(id)
                .into_iter()
                .map(to_view)
                .collect(),
            members: members.collect(),
            ..summary
        })
    }

    /// Returns the summary of the open channel `id`: its API message with only the root concept and
    /// no members.
    pub(crate) fn get_channel_summary(&self, id: &ChannelId) -> Option<v1::Channel> {
        let (metadata, state) = (self.metadata().get(id)?, &self.states()[id]);
        let root = self.get_concept_view(&id.get_root_concept())?;
        Some(v1::Channel {
            id: id.into(),
            depth: metadata.depth,
            session_id: metadata.session_id.to_string(),
            root_concept: ROOT_CONCEPT.into(),
            parent: metadata.parent.as_ref().map(|link| v1::ConceptLink {
                channel: (&link.channel).into(),
                concept: (&link.concept).into(),
            }),
            spec: Some((&metadata.spec).into()),
            members: Vec::new(),
            orchestrator: root.owner.clone(),
            handoff_holder: (&state.handoff_holder).into(),
            sealed: state.sealed_result.is_some(),
            usage: Some(state.usage.into()),
            subtree_usage: Some(state.subtree_usage.into()),
            child_count: state.child_count,
            channel_count: state.channel_count,
            event_count: state.event_count,
            opened_at: Some(metadata.opened_at.into()),
            closed_at: root.ended_at,
            root_channel: (&id.get_tree_id()).into(),
            intended_role: metadata.intended_role.to_string(),
            concepts: vec![root],
        })
    }

    /// Returns the API message of the concept `link`, or `None` unless it is in an open channel.
    pub fn get_concept_view(&self, link: &ConceptLink) -> Option<v1::Concept> {
        Some(self.concepts().get(link)?.to_view(link))
    }

    pub(crate) fn list_concepts_in_order(&self, id: &ChannelId) -> Vec<(&ConceptLink, &Concept)> {
        let concepts = self
            .list_channel_concepts(id)
            .map(|(link, row)| (link, &**row));
        let mut concepts: Vec<_> = concepts.collect();
        concepts.sort_unstable_by_key(|(_, concept)| concept.creation_index);
        concepts
    }

    pub(crate) fn get_member_view(&self, channel: &ChannelId, id: &AgentId) -> v1::ChannelMember {
        let member = &self.members()[&(channel.clone(), id.clone())];
        let agent = &self.agents()[&(channel.get_tree_id(), id.clone())];
        let role = if self.get_orchestrator(channel) == id {
            ChannelRole::Orchestrator
        } else {
            member.role.into()
        };
        v1::ChannelMember {
            agent: id.into(),
            role: role.into(),
            heard_at: Some(agent.last_contact_at.into()),
            presumed_dead: agent.is_dead,
            fenced: member.is_fenced,
        }
    }
}

/// Converts the closed `channel` to a summary by removing its members and non-root concepts.
pub fn summarize_channel(mut channel: v1::Channel) -> v1::Channel {
    channel.concepts.truncate(1);
    channel.members.clear();
    channel
}

impl Concept {
    fn get_result(&self) -> &str {
        self.get_outcome().map_or("", |outcome| &outcome.result)
    }

    pub fn to_view(&self, link: &ConceptLink) -> v1::Concept {
        v1::Concept {
            goal: self.goal.to_string(),
            result: self.get_result().into(),
            text_omitted: false,
            ..self.to_summary(link)
        }
    }

    /// Returns the API message without `goal` and `result`.
    pub fn to_summary(&self, link: &ConceptLink) -> v1::Concept {
        let status = match &self.state {
            ConceptState::Proposed => ConceptStatus::Proposed,
            ConceptState::InProgress => ConceptStatus::InProgress,
            ConceptState::Ended(outcome) if outcome.is_done => ConceptStatus::Done,
            ConceptState::Ended(_) => ConceptStatus::Abandoned,
        };
        v1::Concept {
            id: (&link.concept).into(),
            goal: String::new(),
            owner: (&self.owner).into(),
            status: status.into(),
            result: String::new(),
            expanded_into: self
                .expanded_into
                .as_ref()
                .map(String::from)
                .unwrap_or_default(),
            reclaimable: self.is_reclaimable,
            channel: (&link.channel).into(),
            text_omitted: true,
            added_at: Some(self.added_at.into()),
            ended_at: self.get_outcome().map(|outcome| outcome.ended_at.into()),
        }
    }
}

impl From<MemberRole> for ChannelRole {
    fn from(role: MemberRole) -> Self {
        match role {
            MemberRole::Worker => Self::Worker,
            MemberRole::Peer => Self::Peer,
            MemberRole::Observer => Self::Observer,
        }
    }
}
