//! The Tree view's sidebar: archived bots, the last reorganization, and the `Tidy` controls.

use std::cmp::Reverse;

use copse_core::Timestamp;
use copse_proto::v1::{Bot, ListReorgsResponse, Reorg, Settings};
use maud::{Markup, html};

use super::{bot_components, view_state::ViewState};
use crate::{
    components::{self, StatusColor},
    format,
};

const MAX_ACTIONS_SHOWN: usize = 200;

pub fn render_archive(archived_bots: &[Bot], view_state: &ViewState) -> Markup {
    let mut sorted_bots: Vec<_> = archived_bots.iter().collect();
    sorted_bots.sort_by_key(|bot| {
        let archived_at = bot
            .archival
            .as_ref()
            .and_then(|archival| archival.archived_at);
        Reverse(archived_at.map(Timestamp::from))
    });
    let (visible_bots, show_more_link) = view_state.truncate_list("archived", &sorted_bots);
    html! {
        @if !archived_bots.is_empty() {
            details #archived.card {
                summary { "Archived (" (format::format_number(archived_bots.len())) ")" }
                ul.entries {
                    @for bot in visible_bots {
                        li id={"archived-" (format::encode_component(&bot.id))} {
                            (bot_components::render_link(bot))
                            (components::render_action_button("Restore", "/bot/restore", &[("bot", &bot.id)]))
                            .row { (bot_components::render_tags(bot)) }
                        }
                    }
                    (show_more_link)
                }
            }
        }
    }
}

pub fn render_last_reorganization(journal: &ListReorgsResponse) -> Markup {
    let Some(reorg) = journal
        .reorgs
        .first()
        .filter(|reorg| !reorg.dismissed && !reorg.undone)
    else {
        return html! {};
    };
    let visible_actions = &reorg.actions[..reorg.actions.len().min(MAX_ACTIONS_SHOWN)];
    let omitted_count = (reorg.action_count as usize).saturating_sub(visible_actions.len());
    html! {
        // The element id includes `reorg.id`, so a patch during a click cannot redirect the click
        // to the next reorganization.
        section.card.stack.reorg id={"last-" (reorg.id)} aria-label="Last reorganization" {
            div { h2 { "Last reorganization" } (render_trigger(reorg)) }
            p { (format::to_sentence(&reorg.summary)) }
            @if reorg.action_count > 1 {
                details {
                    summary { "All " (format::format_count(reorg.action_count, "change")) }
                    ul {
                        @for action in visible_actions { li { (action.description) } }
                        @if omitted_count > 0 { li { "and " (format::format_number(omitted_count)) " more" } }
                    }
                }
            }
            .row { (render_undo_button(reorg)) (components::render_action_button("Dismiss", "/tree/dismiss", &[("id", &reorg.id)])) }
        }
    }
}

pub fn render_tidy_card(journal: &ListReorgsResponse, settings: &Settings) -> Markup {
    html! {
        section #upkeep.card.stack {
            .row.spread { h2 { "Upkeep" } (components::render_action_button("Tidy now", "/tree/tidy", &[])) }
            small.muted {
                "A tidy merges duplicates, archives idle bots and groups related ones. \
                 It deletes nothing, and can be undone."
            }
            dl.facts {
                dt { "Next tidy" }
                dd { @if settings.daily_tidy { (format::render_time(journal.next_tidy_at)) } @else { "off" } }
                dt { "Depth" }
                dd { "up to " (format::format_count(settings.max_depth, "level")) }
                dt { "Children" }
                dd { "up to " (format::format_number(settings.max_children)) " each" }
            }
            @if !journal.reorgs.is_empty() { (render_history(&journal.reorgs)) }
        }
    }
}

fn render_history(reorgs: &[Reorg]) -> Markup {
    html! {
        details #history {
            summary { "History" }
            ul.entries {
                @for reorg in reorgs {
                    li id={"reorg-" (reorg.id)} {
                        div { p { (format::to_sentence(&reorg.summary)) } (render_trigger(reorg)) }
                        @if reorg.undone { (components::render_tag(StatusColor::Neutral, "undone")) } @else { (render_undo_button(reorg)) }
                    }
                }
            }
        }
    }
}

fn render_trigger(reorg: &Reorg) -> Markup {
    html! { small.muted { (format::format_variant(reorg.trigger())) " · " (format::render_time(reorg.created_at)) } }
}

fn render_undo_button(reorg: &Reorg) -> Markup {
    components::render_action_button("Undo", "/tree/undo", &[("id", &reorg.id)])
}
