//! The only code that mutates `Channels`. Each `put_*` method saves a row and then updates memory
//! through the same code as loading.

use std::sync::Arc;

use anyhow::bail;
use copse_core::state::{
    EncodedRow, Key,
    rows::{decode_row, set_or_remove_entry, store_row},
};

use super::{
    Channels,
    records::{AgentLiveness, ChannelMetadata, ChannelState, Concept, Member},
};
use crate::channels::{
    Cx,
    ids::{AgentId, ChannelId, ConceptLink},
};

const METADATA_ROW: &str = "charter";
const STATE_ROW: &str = "tally";
const CONCEPT_ROW: &str = "concept";
const MEMBER_ROW: &str = "member";
const AGENT_ROW: &str = "agent";

impl Channels {
    pub(crate) fn apply_stored_row(
        &mut self,
        key: &Key,
        encoded_row: Option<EncodedRow>,
    ) -> anyhow::Result<()> {
        let parts: Vec<_> = key.iter_parts().collect();
        match parts.iter().map(AsRef::as_ref).collect::<Vec<&str>>()[..] {
            [METADATA_ROW, id] => {
                _ = set_or_remove_entry(&mut self.metadata, &id.into(), decode_row(encoded_row)?)
            }
            [STATE_ROW, id] => {
                _ = set_or_remove_entry(&mut self.states, &id.into(), decode_row(encoded_row)?)
            }
            [CONCEPT_ROW, id, concept] => {
                self.replace_concept(
                    &ConceptLink::new(&id.into(), concept),
                    decode_row(encoded_row)?,
                );
            }
            [MEMBER_ROW, id, agent] => {
                set_or_remove_entry(
                    &mut self.members,
                    &(id.into(), agent.into()),
                    decode_row(encoded_row)?,
                );
            }
            [AGENT_ROW, tree, agent] => {
                self.replace_agent((tree.into(), agent.into()), decode_row(encoded_row)?)
            }
            _ => bail!("{key} is not a row of a channel"),
        }
        Ok(())
    }

    pub(crate) fn put_metadata(
        &mut self,
        cx: &mut Cx,
        id: &ChannelId,
        new_row: Option<ChannelMetadata>,
    ) {
        let new_row = store_row(cx, Key::new(METADATA_ROW).with_part(id), new_row);
        set_or_remove_entry(&mut self.metadata, id, new_row);
    }

    pub(crate) fn put_state(&mut self, cx: &mut Cx, id: &ChannelId, new_row: Option<ChannelState>) {
        let new_row = store_row(cx, Key::new(STATE_ROW).with_part(id), new_row);
        set_or_remove_entry(&mut self.states, id, new_row);
    }

    pub(crate) fn update_state(
        &mut self,
        cx: &mut Cx,
        id: &ChannelId,
        update_fn: impl FnOnce(&mut ChannelState),
    ) {
        let mut state = ChannelState::clone(&self.states[id]);
        update_fn(&mut state);
        self.put_state(cx, id, Some(state));
    }

    pub(crate) fn put_concept(
        &mut self,
        cx: &mut Cx,
        link: &ConceptLink,
        new_row: Option<Concept>,
    ) {
        let key = Key::new(CONCEPT_ROW)
            .with_part(&link.channel)
            .with_part(&link.concept);
        self.replace_concept(link, store_row(cx, key, new_row));
    }

    pub(crate) fn update_concept(
        &mut self,
        cx: &mut Cx,
        link: &ConceptLink,
        update_fn: impl FnOnce(&mut Concept),
    ) {
        let mut concept = Concept::clone(&self.concepts[link]);
        update_fn(&mut concept);
        self.put_concept(cx, link, Some(concept));
    }

    fn replace_concept(&mut self, link: &ConceptLink, new_row: Option<Arc<Concept>>) {
        if let Some(old_row) = set_or_remove_entry(&mut self.concepts, link, new_row.clone()) {
            self.index.index_concept(link, &old_row, false);
        }
        if let Some(new_row) = new_row {
            self.index.index_concept(link, &new_row, true);
        }
    }

    pub(crate) fn put_member(
        &mut self,
        cx: &mut Cx,
        channel: &ChannelId,
        agent: &AgentId,
        new_row: Option<Member>,
    ) {
        let new_row = store_row(
            cx,
            Key::new(MEMBER_ROW)
                .with_part(channel)
                .with_part(agent.as_key()),
            new_row,
        );
        set_or_remove_entry(
            &mut self.members,
            &(channel.clone(), agent.clone()),
            new_row,
        );
    }

    pub(crate) fn put_agent(
        &mut self,
        cx: &mut Cx,
        tree: &ChannelId,
        agent: &AgentId,
        new_row: Option<AgentLiveness>,
    ) {
        let new_row = store_row(
            cx,
            Key::new(AGENT_ROW)
                .with_part(tree)
                .with_part(agent.as_key()),
            new_row,
        );
        self.replace_agent((tree.clone(), agent.clone()), new_row);
    }

    fn replace_agent(
        &mut self,
        agent_key: (ChannelId, AgentId),
        new_row: Option<Arc<AgentLiveness>>,
    ) {
        let old_row = set_or_remove_entry(&mut self.agents, &agent_key, new_row.clone());
        if old_row.is_some() != new_row.is_some() {
            self.index.index_admission(&agent_key, new_row.is_some());
        }
        if let Some(old_row) = old_row {
            self.index.index_agent(&agent_key, &old_row, false);
        }
        if let Some(new_row) = new_row {
            self.index.index_agent(&agent_key, &new_row, true);
        }
    }

    /// Removes the liveness timer of `agent_key` from the index, until its row is next written or
    /// loaded.
    pub(crate) fn disable_liveness_timer(&mut self, agent_key: &(ChannelId, AgentId)) {
        let agent = *self.agents[agent_key];
        self.index.index_agent(agent_key, &agent, false);
    }
}
