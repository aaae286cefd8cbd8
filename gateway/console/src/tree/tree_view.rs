//! Renders the bots as a tree, omitting collapsed branches, or as search results.

use copse_client::BotForest;
use copse_proto::v1::Bot;
use maud::{Markup, html};

use super::{bot_components, view_state::ViewState};
use crate::{
    components::{self, StatusColor},
    format,
};

/// The row limit that determines how many complete tree levels are expanded by default.
const MAX_INITIAL_ROWS: usize = 100;

pub fn render_card(bots: &[Bot], archived_bots: &[Bot], view_state: &ViewState) -> Markup {
    let search_text = view_state.get_search_text();
    html! {
        section #outline.card.stack aria-label="Bots" {
            form role="search" action="/" data-patch {
                input type="search" name="q" value=(search_text) aria-label="Search the bots"
                    placeholder="Search by name or role" autocomplete="off";
                (view_state.render_hidden_inputs())
            }
            @if search_text.trim().is_empty() {
                (TreeView::new(bots, view_state).render_tree())
            } @else {
                (render_search_results(bots.iter().chain(archived_bots), view_state))
            }
        }
    }
}

struct TreeView<'a> {
    bot_tree: BotForest<'a>,
    view_state: &'a ViewState,
    expanded_level_count: usize,
}

impl<'a> TreeView<'a> {
    fn new(bots: &'a [Bot], view_state: &'a ViewState) -> Self {
        let bot_tree = BotForest::new(bots, None);
        Self {
            expanded_level_count: bot_tree.count_fitting_levels(MAX_INITIAL_ROWS),
            bot_tree,
            view_state,
        }
    }

    fn render_tree(&self) -> Markup {
        html! { ul #tree.bots { (self.render_level("tops", &self.bot_tree.roots, 1)) } }
    }

    fn render_level(&self, list_name: &str, bots: &[&Bot], level: usize) -> Markup {
        let (visible_bots, show_more_link) = self.view_state.truncate_list(list_name, bots);
        html! { @for bot in visible_bots { (self.render_subtree(bot, level)) } (show_more_link) }
    }

    fn render_subtree(&self, bot: &Bot, level: usize) -> Markup {
        let children = self.bot_tree.get_children(bot);
        let is_leaf = children.is_empty() && bot.remotes.is_empty();
        let is_expanded = !is_leaf
            && self
                .view_state
                .is_expanded(&bot.id, level < self.expanded_level_count);
        let encoded_id = format::encode_component(&bot.id);
        html! {
            li id={"bot-" (encoded_id)} {
                .bot-row {
                    @if is_leaf { span.bot-dot {} } @else {
                        @let verb = if is_expanded { "Collapse" } else { "Expand" };
                        button.bot-toggle.quiet type="button" data-bot=(bot.id)
                            aria-expanded=(is_expanded) aria-label={(verb) " " (bot.name)} {}
                    }
                    (bot_components::render_summary(bot, html! { @if !is_leaf && !is_expanded { (self.render_collapsed_summary(bot)) } }))
                }
                @if is_expanded {
                    ul {
                        (self.render_level(&format!("under-{}", bot.id), children, level + 1))
                        @for remote in &bot.remotes {
                            li.bot-row { span.bot-dot {} (bot_components::render_remote_summary(remote)) }
                        }
                    }
                }
            }
        }
    }

    /// Renders the counts of descendants and stalled descendants of a collapsed branch.
    fn render_collapsed_summary(&self, bot: &Bot) -> Markup {
        let descendant_count = self.bot_tree.count_descendants(bot) + bot.remotes.len();
        let stalled_count = self.count_stalled_descendants(bot);
        html! {
            @if stalled_count > 0 { (components::render_tag(StatusColor::Danger, format!("{stalled_count} stalled below"))) }
            small.muted { (format::format_number(descendant_count)) " below" }
        }
    }

    fn count_stalled_descendants(&self, bot: &Bot) -> usize {
        let children = self.bot_tree.get_children(bot).iter();
        children
            .map(|child| usize::from(child.stalled) + self.count_stalled_descendants(child))
            .sum()
    }
}

fn render_search_results<'a>(
    bots: impl Iterator<Item = &'a Bot>,
    view_state: &ViewState,
) -> Markup {
    let matches = search_bots(bots, view_state.get_search_text());
    let (visible_bots, show_more_link) = view_state.truncate_list("found", &matches);
    html! {
        p.muted role="status" {
            @if matches.is_empty() {
                "No bot has these words in its name, role, label or id."
            } @else {
                "Found " (format::format_count(matches.len(), "bot"))
            }
        }
        ul #found.bots {
            @for bot in visible_bots {
                li.bot-row id={"found-" (format::encode_component(&bot.id))} {
                    span.bot-dot {}
                    (bot_components::render_summary(bot, html! { small.muted.clip { (bot_components::format_ancestors(bot)) } }))
                }
            }
            (show_more_link)
        }
    }
}

/// Returns the bots that match `search_text`, with the best name matches first. It filters locally,
/// because `FindBots` searches only one tree.
fn search_bots<'a>(bots: impl Iterator<Item = &'a Bot>, search_text: &str) -> Vec<&'a Bot> {
    let normalized_search = search_text.trim().to_lowercase();
    let mut matches: Vec<_> = bots
        .filter(|bot| {
            let text = [&*bot.name, &bot.role, &bot.label].join(" ").to_lowercase();
            bot.id.to_lowercase() == normalized_search
                || normalized_search
                    .split_whitespace()
                    .all(|word| text.contains(word))
        })
        .collect();
    matches.sort_by_cached_key(|bot| {
        let name = bot.name.to_lowercase();
        (
            name != normalized_search,
            !name.contains(&normalized_search),
        )
    });
    matches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_bot_is_reported_in_expanded_and_collapsed_branches() {
        let create_bot = |id: &str, parent_id: &str| Bot {
            id: id.into(),
            parent_id: parent_id.into(),
            stalled: id == "c",
            idle: id == "d",
            ..Default::default()
        };
        let bots = [
            create_bot("a", ""),
            create_bot("b", "a"),
            create_bot("c", "b"),
            create_bot("d", "b"),
        ];
        let expanded_html = render_card(&bots, &[], &ViewState::new(Vec::new())).0;
        assert!(
            expanded_html.contains(">stalled<")
                && expanded_html.contains(">idle<")
                && !expanded_html.contains("below")
        );
        let collapsed_html = render_card(
            &bots,
            &[],
            &ViewState::new(vec![("closed".into(), "a".into())]),
        )
        .0;
        assert!(collapsed_html.contains("1 stalled below") && collapsed_html.contains("3 below"));
        assert!(!collapsed_html.contains("bot-b"));
    }

    #[test]
    fn search_matches_all_words_ignoring_case_and_ranks_names_first() {
        let create_bot = |name: &str, role: &str| Bot {
            name: name.into(),
            role: role.into(),
            ..Default::default()
        };
        let bots = [
            create_bot("Critic", "editor of copy"),
            create_bot("Copy Editor 2", ""),
            create_bot("Editor", ""),
            create_bot("Copy Editor", ""),
        ];
        let matches = search_bots(bots.iter(), " copy EDITOR ");
        let names: Vec<_> = matches.iter().map(|bot| &bot.name).collect();
        assert_eq!(names, ["Copy Editor", "Copy Editor 2", "Critic"]);
    }
}
