//! Archived rows, which are stored but not kept in memory. No row expires while its tree is open.
//!
//! | key | record |
//! |---|---|
//! | `tree/<root>` | empty; expires with its key prefix [`RETENTION`] after the tree closes |
//! | `tree/<root>/channel/<channel>` | a closed `Channel` |
//! | `tree/<root>/concept/<channel>/<concept>` | a `Concept` whose text the `Channel` omits |
//! | `tree/<root>/event/<channel>/<number>` | a `ChannelEvent` |
//! | `history/all/<root>`, `history/agent/<agent>/<root>` | empty; grants read access |

use std::time::Duration;

use copse_core::{
    Error,
    state::{Key, StoredMessage},
    text,
};
use copse_proto::{
    v1,
    v1::{ConceptStatus, ErrorReason},
};

use super::{
    Cx,
    actor::Actor,
    ids::{AgentId, ChannelId, ConceptLink},
    state::{Channels, iter_agent_rows},
};

const RETENTION_DAYS: u64 = 30;
pub const RETENTION: Duration = Duration::from_hours(RETENTION_DAYS * 24);

fn get_tree_key(id: &ChannelId) -> Key {
    Key::new("tree").with_part(id.get_tree_id())
}

pub fn get_channel_key(id: &ChannelId) -> Key {
    get_tree_key(id).with_part("channel").with_part(id)
}

pub fn get_concept_key(link: &ConceptLink) -> Key {
    let prefix = get_tree_key(&link.channel)
        .with_part("concept")
        .with_part(&link.channel);
    prefix.with_part(&link.concept)
}

pub fn get_events_prefix(id: &ChannelId) -> Key {
    get_tree_key(id).with_part("event").with_part(id)
}

pub fn get_event_key(id: &ChannelId, event_number: u64) -> Key {
    get_events_prefix(id).with_number(event_number)
}

/// Returns the key prefix that has one row for each closed tree that `reader` may read.
pub fn get_history_prefix(reader: &Actor) -> Key {
    if reader.is_owner {
        Key::new("history").with_part("all")
    } else {
        get_agent_history_prefix(&reader.agent)
    }
}

fn get_agent_history_prefix(agent: &AgentId) -> Key {
    Key::new("history")
        .with_part("agent")
        .with_part(agent.as_key())
}

pub fn find_concept(channel: v1::Channel, link: &ConceptLink) -> Option<v1::Concept> {
    channel
        .concepts
        .into_iter()
        .find(|concept| concept.id == link.concept.as_str())
}

pub fn create_not_found_error(id: &ChannelId) -> Error {
    let message = format!(
        "no channel has the id {}; a closed tree is kept for {RETENTION_DAYS} days",
        text::quote_text(id.as_str())
    );
    Error::new(ErrorReason::ChannelNotFound, message)
}

pub fn create_closed_error(channel: &v1::Channel) -> Error {
    let status = match channel.concepts[0].status() {
        ConceptStatus::Done => "done",
        _ => "abandoned",
    };
    let message = format!(
        "channel {} is closed: its work is {status}, so stop",
        channel.id
    );
    Error::new(ErrorReason::ChannelClosed, message)
}

impl Channels {
    /// Moves the channel `id` from memory to the archive. All of its concepts must have ended.
    pub(super) fn archive_channel(&mut self, cx: &mut Cx, id: &ChannelId) {
        let view = self.get_channel_view(id).expect("the channel is in memory");
        for concept_view in &view.concepts {
            let link = ConceptLink::new(id, &concept_view.id);
            if concept_view.text_omitted {
                let full_concept = StoredMessage(self.concepts()[&link].to_view(&link));
                cx.save_archive_row(get_concept_key(&link), &full_concept, None);
            }
            self.put_concept(cx, &link, None);
        }
        for (agent, _) in iter_agent_rows(&self.members().clone(), id) {
            self.put_member(cx, id, agent, None);
        }
        self.put_metadata(cx, id, None);
        self.put_state(cx, id, None);
        if view.parent.is_none() {
            self.archive_tree(cx, id);
        }
        cx.save_archive_row(get_channel_key(id), &StoredMessage(view), None);
    }

    fn archive_tree(&mut self, cx: &mut Cx, root: &ChannelId) {
        let expires_at = Some(cx.now() + RETENTION);
        cx.save_archive_row(get_tree_key(root), &(), expires_at);
        cx.save_archive_row(
            get_history_prefix(&Actor::new(None)).with_part(root),
            &(),
            expires_at,
        );
        for (agent, _) in iter_agent_rows(&self.agents().clone(), root) {
            cx.save_archive_row(
                get_agent_history_prefix(agent).with_part(root),
                &(),
                expires_at,
            );
            self.put_agent(cx, root, agent, None);
        }
    }
}
