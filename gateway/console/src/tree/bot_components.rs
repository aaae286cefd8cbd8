//! Markup components shared by the Tree view and the bot page.

use copse_proto::v1::{ArchiveReason, Bot, BotPlace, RemoteLink};
use maud::{Markup, html};

use crate::{
    components::{self, StatusColor},
    format,
};

/// The maximum number of names that a bot input suggests. The input accepts any name.
const MAX_SUGGESTIONS: usize = 600;

/// Returns the URL of the bot's page. `id` is a query parameter, because `..` is a valid id but not
/// a usable path segment.
pub fn build_bot_url(id: &str) -> String {
    format!("/bot?id={}", format::encode_component(id))
}

pub fn render_link(bot: &Bot) -> Markup {
    html! { a href=(build_bot_url(&bot.id)) { bdi { (bot.name) } } }
}

pub fn is_outside_tree(bot: &Bot) -> bool {
    matches!(bot.place(), BotPlace::Waiting | BotPlace::Standalone)
}

/// Returns the names of the bot's ancestors, starting at the root.
pub fn format_ancestors(bot: &Bot) -> String {
    bot.path
        .split_last()
        .map_or_else(String::new, |(_, ancestors)| ancestors.join(" › "))
}

/// Renders a one-line summary of `bot`, followed by `trailing_content`.
pub fn render_summary(bot: &Bot, trailing_content: Markup) -> Markup {
    html! {
        .bot-line {
            (render_link(bot))
            (render_tags(bot))
            span.bot-role.clip { (bot.role) }
            (trailing_content)
        }
    }
}

pub fn render_remote_summary(remote: &RemoteLink) -> Markup {
    html! {
        .bot-line {
            bdi { (remote.name) }
            (components::render_tag(StatusColor::Neutral, html! { "remote · " (remote.handle) }))
            span.bot-role.clip { (remote.role) }
        }
    }
}

pub fn render_tags(bot: &Bot) -> Markup {
    let tags = [
        (bot.main, StatusColor::Success, "main"),
        (bot.place() == BotPlace::Root, StatusColor::Success, "root"),
        (bot.lead.is_some(), StatusColor::Success, "lead"),
        (bot.granted, StatusColor::Neutral, "granted"),
        (bot.idle, StatusColor::Neutral, "idle"),
        (
            is_outside_tree(bot),
            StatusColor::Warning,
            "outside the tree",
        ),
        (bot.stalled, StatusColor::Danger, "stalled"),
    ];
    html! {
        @for (is_applicable, color, text) in tags { @if is_applicable { (components::render_tag(color, text)) } }
        @if bot.load > 0 { (components::render_tag(StatusColor::Active, format::format_count(bot.load, "open turn"))) }
        @if let Some(archival) = &bot.archival {
            (components::render_tag(StatusColor::Neutral, html! {
                "archived"
                @if archival.reason() == ArchiveReason::Merged && !archival.merged_into_name.is_empty() {
                    " · merged into " (archival.merged_into_name)
                }
            }))
        }
    }
}

/// Renders the `datalist` for every `input list="bot-names"`. Bots with the lowest depth come
/// first, because users select them most often.
pub fn render_suggestions(bots: &[Bot]) -> Markup {
    let mut bots: Vec<_> = bots.iter().collect();
    bots.sort_by_key(|bot| bot.depth);
    html! {
        datalist #bot-names { @for bot in bots.iter().take(MAX_SUGGESTIONS) { option value=(bot.name) {} } }
    }
}

pub fn render_create_dialog(parent: Option<&Bot>) -> Markup {
    let fields = html! {
        (components::render_field("Name", "", html! { input name="name" required autocomplete="off"; }))
        (components::render_field(
            "Role",
            "What it is for. If a bot has this role already, that one is reused.",
            html! { textarea name="role" rows="3" required {} },
        ))
        @if let Some(parent) = parent { (components::render_hidden_input("parent", &parent.id)) } @else {
            (components::render_field(
                "Parent",
                "Leave it empty, and Copse chooses one by the role.",
                html! { input name="parent" list="bot-names" autocomplete="off"; },
            ))
        }
    };
    let title = html! { "New bot" @if let Some(parent) = parent { " under " (parent.name) } };
    components::render_dialog(
        "create",
        title,
        "/bot/create",
        fields,
        components::render_primary_button("Create"),
    )
}
