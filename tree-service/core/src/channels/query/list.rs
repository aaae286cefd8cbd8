//! Lists open channels and concepts.

use std::ops::Bound;

use copse_proto::v1;

use crate::channels::{
    actor::Actor,
    ids::{AgentId, ChannelId, ConceptLink},
    state::Channels,
};

impl Channels {
    /// Returns the ids of the open channels that sort after `cursor`.
    pub fn list_ids_after(&self, cursor: &ChannelId) -> impl Iterator<Item = &ChannelId> + use<'_> {
        let bounds = (Bound::Excluded(cursor.clone()), Bound::Unbounded);
        self.metadata()
            .range::<_, ChannelId>(bounds)
            .map(|(id, _)| id)
    }

    pub fn list_channels<'a>(
        &'a self,
        reader: &'a Actor,
        is_roots_only: bool,
        cursor: &ChannelId,
    ) -> impl Iterator<Item = v1::Channel> + use<'a> {
        let cursor = cursor.clone();
        self.list_readable_ids(reader, &cursor)
            .filter(move |id| **id != cursor && (!is_roots_only || **id == id.get_tree_id()))
            .filter_map(|id| self.get_channel_summary(id))
    }

    /// Returns the ids of the open channels that `reader` may read, in order, from `start`
    /// inclusive.
    fn list_readable_ids<'a>(
        &'a self,
        reader: &'a Actor,
        start: &ChannelId,
    ) -> Box<dyn Iterator<Item = &'a ChannelId> + Send + 'a> {
        let list_ids_from =
            |first_id: ChannelId| self.metadata().range(first_id..).map(|(id, _)| id);
        if reader.is_owner {
            return Box::new(list_ids_from(start.clone()));
        }
        let (trees, start) = (
            self.index()
                .list_agent_trees(&reader.agent, start.get_tree_id()),
            start.clone(),
        );
        Box::new(trees.flat_map(move |tree| {
            list_ids_from(tree.max(&start).clone()).take_while(move |id| id.get_tree_id() == *tree)
        }))
    }

    pub fn list_concepts<'a>(
        &'a self,
        reader: &'a Actor,
        owner: Option<&AgentId>,
        is_reclaimable_only: bool,
        cursor: ConceptLink,
    ) -> impl Iterator<Item = v1::Concept> + use<'a> {
        let start = cursor.clone();
        let links: Box<dyn Iterator<Item = &ConceptLink> + Send> = match owner {
            Some(owner) => Box::new(self.index().list_owned_concepts(owner, start)),
            None if is_reclaimable_only => {
                Box::new(self.index().reclaimable_concepts.range(start..))
            }
            None => {
                let channels = self.list_readable_ids(reader, &start.channel);
                Box::new(
                    channels.flat_map(|id| self.list_channel_concepts(id).map(|(link, _)| link)),
                )
            }
        };
        links
            .filter(move |link| **link > cursor && self.can_read(reader, &link.channel))
            .map(|link| (link, &self.concepts()[link]))
            .filter(move |(_, row)| row.is_open() && (row.is_reclaimable || !is_reclaimable_only))
            .map(|(link, concept)| concept.to_view(link))
    }

    /// Returns whether the open `channel` is `subtree_root` or one of its descendants.
    pub fn is_in_subtree(&self, channel: &ChannelId, subtree_root: &ChannelId) -> bool {
        self.iter_self_and_ancestors(channel)
            .any(|ancestor| ancestor == subtree_root)
    }
}
