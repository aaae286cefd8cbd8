//! Renders concepts as a tree. A concept and the channel that it was expanded into share one row.

use std::collections::HashMap;

use copse_client::BotNames;
use copse_proto::v1::{Channel, Concept};
use maud::{Markup, html};

use super::{
    build_channel_url, build_concept_url, format_goal, get_label_and_color, get_root_concept,
    render_agent, render_status_tag,
};
use crate::{format, runs::status};

/// The maximum number of rendered concepts. A channel that would exceed it is rendered as a link to
/// its page.
const MAX_ROWS: usize = 1000;

pub struct Lineage<'a> {
    page_channel: &'a Channel,
    /// `page_channel` and its rendered descendants, keyed by id.
    visible_channels: HashMap<&'a str, &'a Channel>,
    names: &'a BotNames,
}

impl<'a> Lineage<'a> {
    /// `tree` must list parents before their children.
    pub fn new(page_channel: &'a Channel, tree: &'a [Channel], names: &'a BotNames) -> Self {
        let mut visible_channels = HashMap::from([(page_channel.id.as_str(), page_channel)]);
        let mut row_count = page_channel.concepts.len();
        for channel in tree {
            let parent_id = channel.parent.as_ref().map_or("", |link| &link.channel);
            if visible_channels.contains_key(parent_id)
                && row_count + channel.concepts.len() <= MAX_ROWS
            {
                row_count += channel.concepts.len();
                visible_channels.insert(&channel.id, channel);
            }
        }
        Self {
            page_channel,
            visible_channels,
            names,
        }
    }

    pub fn render(&self, selected_concept: &Concept) -> Markup {
        html! {
            .lineage {
                @if let Some(root) = get_root_concept(self.page_channel) { (self.render_row(root, self.page_channel, selected_concept)) }
                (self.render_subtree(self.page_channel, selected_concept))
            }
        }
    }

    fn render_subtree(&self, channel: &Channel, selected_concept: &Concept) -> Markup {
        // The root concept is represented by the parent row, so it is listed only if its
        // `expanded_into` is set.
        let is_listed = |concept: &&Concept| {
            concept.id != channel.root_concept || !concept.expanded_into.is_empty()
        };
        let concepts: Vec<_> = channel.concepts.iter().filter(is_listed).collect();
        let is_expanded = channel.closed_at.is_none() || channel.id == self.page_channel.id;
        html! {
            details id={"channel-" (channel.id)} open[is_expanded] {
                summary { (render_summary(channel, concepts.len())) }
                ul {
                    @for concept in concepts {
                        li id={"concept-" (channel.id) "/" (concept.id)} {
                            (self.render_row(concept, channel, selected_concept))
                            @if let Some(child) = self.visible_channels.get(concept.expanded_into.as_str()) {
                                (self.render_subtree(child, selected_concept))
                            } @else if !concept.expanded_into.is_empty() {
                                a.further href=(build_channel_url(&concept.expanded_into)) { "Open its channel" }
                            }
                        }
                    }
                }
            }
        }
    }

    fn render_row(
        &self,
        concept: &Concept,
        channel: &Channel,
        selected_concept: &Concept,
    ) -> Markup {
        let is_selected =
            (&concept.channel, &concept.id) == (&selected_concept.channel, &selected_concept.id);
        let child = self.visible_channels.get(concept.expanded_into.as_str());
        html! {
            a.concept.(get_label_and_color(concept).1.to_css_class()) href=(build_concept_url(&self.page_channel.id, concept))
                data-patch data-reveal="chosen" aria-current=[is_selected.then_some("true")] {
                span {
                    strong.clamp { (format_goal(concept)) }
                    " "
                    small.muted.clamp {
                        (render_agent(&concept.owner, channel, self.names))
                        @if let Some(child) = child.filter(|child| child.orchestrator != concept.owner) {
                            " → " (render_agent(&child.orchestrator, child, self.names))
                        }
                        @if !concept.result.is_empty() { ": " (format::truncate_text(&concept.result)) }
                    }
                }
                " "
                (render_status_tag(concept))
            }
        }
    }
}

fn render_summary(channel: &Channel, concept_count: usize) -> Markup {
    let max_depth = channel.spec.as_ref().map_or(0, |spec| spec.max_depth());
    let usage = status::format_usage(channel.subtree_usage);
    html! {
        (format::format_count(concept_count, "concept")) " · depth " (channel.depth) " of " (max_depth)
        @if !usage.is_empty() { " · " (usage) }
        @if channel.sealed && channel.closed_at.is_none() { " · sealed" }
    }
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::ConceptLink;

    use super::*;

    fn create_channel(id: &str, parent: &str, concept_count: usize) -> Channel {
        Channel {
            id: id.into(),
            parent: (!parent.is_empty()).then(|| ConceptLink {
                channel: parent.into(),
                ..Default::default()
            }),
            concepts: vec![Concept::default(); concept_count],
            ..Default::default()
        }
    }

    #[test]
    fn only_descendants_within_the_row_limit_are_rendered() {
        let tree = [
            create_channel("root", "", 3),
            create_channel("top", "root", 3),
            create_channel("sibling", "root", 1),
            create_channel("large", "top", MAX_ROWS),
            create_channel("under-large", "large", 1),
            create_channel("small", "top", 2),
        ];
        let names = BotNames::default();
        let mut visible_ids: Vec<_> = Lineage::new(&tree[1], &tree, &names)
            .visible_channels
            .into_keys()
            .collect();
        visible_ids.sort_unstable();
        assert_eq!(visible_ids, ["small", "top"]);
    }
}
