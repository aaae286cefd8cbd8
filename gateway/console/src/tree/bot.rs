//! The detail page of one bot.

use std::{collections::HashMap, iter};

use axum::extract::Query;
use copse_proto::v1::{
    Bot, BotOrigin, BotPlace, BotUsage, GetBotRequest, GetPromptRequest, GetUsageRequest,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{bot_components, list_all_bots, send_permissions};
use crate::{
    Page, RequestContext, Result, Topic,
    components::{self, StatusColor},
    format,
};

const MAX_CHILDREN_SHOWN: usize = 100;

#[derive(Deserialize)]
pub struct BotQuery {
    id: String,
    /// The second bot of the send permission check, which runs in both directions.
    #[serde(default)]
    #[serde(rename = "with")]
    other_bot: String,
}

type BotsById<'a> = HashMap<&'a str, &'a Bot>;

pub async fn serve_page(context: RequestContext, Query(query): Query<BotQuery>) -> Result<Page> {
    let bot_result = context
        .get_tree_client()
        .get_bot(GetBotRequest { bot: query.id })
        .await;
    let fetched_bot = bot_result?.into_inner().bot.unwrap_or_default();
    let usage_request = GetUsageRequest {
        bot: fetched_bot.id.clone(),
        page_size: 1,
        ..Default::default()
    };
    let prompt_request = GetPromptRequest {
        bot: fetched_bot.id.clone(),
    };
    let (mut usage_client, mut prompt_client) =
        (context.get_tree_client(), context.get_tree_client());
    let (list_response, usage_response, prompt_response) = tokio::try_join!(
        list_all_bots(&context, false),
        usage_client.get_usage(usage_request),
        prompt_client.get_prompt(prompt_request),
    )?;
    let bots_by_id: BotsById = list_response
        .bots
        .iter()
        .map(|bot| (&*bot.id, bot))
        .collect();
    // Only `ListBots` reports a bot's load, but it excludes archived bots, so `fetched_bot` is the
    // fallback.
    let bot = bots_by_id
        .get(&*fetched_bot.id)
        .copied()
        .unwrap_or(&fetched_bot);
    let permissions_card =
        send_permissions::render_card(&context, bot, &list_response.bots, &query.other_bot).await?;
    let body = html! {
        (render_breadcrumbs(bot, &bots_by_id))
        (render_heading(bot, context.is_owner()))
        .split {
            .stack {
                (render_children(bot, &list_response.bots))
                (permissions_card)
                (render_prompts(bot, &prompt_response.get_ref().prompt))
            }
            .stack {
                (components::render_card("about", "About", render_properties(bot)))
                (components::render_card("usage", "Usage", render_usage(usage_response.into_inner().bot.unwrap_or_default())))
                (components::render_card("connectors", "Connectors", render_connectors(bot)))
            }
        }
        (render_dialogs(bot))
        (bot_components::render_suggestions(&list_response.bots))
    };
    Ok(Page::new(&bot.name, body).with_topic(Topic::Tree))
}

fn render_breadcrumbs(bot: &Bot, bots_by_id: &BotsById) -> Markup {
    let get_parent = |bot: &Bot| bots_by_id.get(&*bot.parent_id).copied();
    // `take` bounds `ancestors`, because pages fetched before and after a move could form a cycle.
    let ancestors = iter::successors(get_parent(bot), |bot| get_parent(bot)).take(bot.path.len());
    html! {
        nav.crumbs aria-label="Path" {
            a href="/" { "Tree" }
            @for ancestor in ancestors.collect::<Vec<_>>().iter().rev() { (bot_components::render_link(ancestor)) }
        }
    }
}

fn render_heading(bot: &Bot, can_remove: bool) -> Markup {
    let title = html! { span.row { bdi { (bot.name) } (bot_components::render_tags(bot)) } };
    let actions = html! {
        (components::render_dialog_button("rename", "Rename"))
        @if !bot.archived && bot.place() != BotPlace::Root { (components::render_dialog_button("move", "Move")) }
        @if can_remove { (components::render_dialog_button("remove", "Remove")) }
        @if bot.archived { button.primary type="button" data-open="restore" { "Restore" } }
        @if bot.depth > 0 { button.primary type="button" data-open="create" { "New child" } }
    };
    components::render_heading(title, &bot.role, actions)
}

fn render_children(bot: &Bot, all_bots: &[Bot]) -> Markup {
    let children: Vec<_> = all_bots
        .iter()
        .filter(|other_bot| other_bot.parent_id == bot.id)
        .collect();
    let child_count = children.len() + bot.remotes.len();
    let list = html! {
        ul.bots {
            @for child in children.iter().take(MAX_CHILDREN_SHOWN) {
                li.bot-row id={"bot-" (format::encode_component(&child.id))} {
                    span.bot-dot {}
                    (bot_components::render_summary(child, html! {}))
                }
            }
            @for remote in &bot.remotes { li.bot-row { span.bot-dot {} (bot_components::render_remote_summary(remote)) } }
            @if children.len() > MAX_CHILDREN_SHOWN {
                li.more { a href="/" { "The tree has the rest" } }
            }
        }
    };
    let title = format!("Children ({})", format::format_number(child_count));
    html! { @if child_count > 0 { (components::render_card("children", title, list)) } }
}

fn render_prompts(bot: &Bot, generated_prompt: &str) -> Markup {
    html! {
        section #prompt.card.stack {
            h2 { "Prompt" }
            @if !bot.prompt.is_empty() {
                h3 { "Its own instructions" }
                (components::render_text_block("Its own instructions", &bot.prompt))
            }
            @if generated_prompt.is_empty() {
                p.muted { "Copse adds nothing, since this bot is in no tree." }
            } @else {
                h3 { "What Copse tells it" }
                (components::render_text_block("What Copse tells it", generated_prompt))
            }
            @if !bot.memory.is_empty() {
                details #memory {
                    summary { "Memory (" (bot.memory.len()) ")" }
                    ul.entries {
                        @for entry in &bot.memory {
                            li { p { (entry.text) } @if entry.merged { (components::render_tag(StatusColor::Neutral, "merged")) } }
                        }
                    }
                }
            }
        }
    }
}

fn render_properties(bot: &Bot) -> Markup {
    let origin = match bot.origin() {
        BotOrigin::AutoRoot => "by Copse, as a root",
        BotOrigin::Lead => "by Copse, as a lead",
        BotOrigin::Registered => "by a host",
        _ => "as a child",
    };
    let open_duration = bot.open_for.and_then(|duration| duration.try_into().ok());
    html! {
        dl.facts {
            dt { "Id" } dd { code { (bot.id) } }
            dt { "Place" }
            dd {
                @match bot.place() {
                    BotPlace::Waiting => "Outside, until there is room",
                    BotPlace::Standalone => "Outside, as its host asked",
                    BotPlace::Archived => "In the archive",
                    _ => { "Level " (bot.depth) }
                }
            }
            @if !bot.label.is_empty() { dt { "Label" } dd { (bot.label) } }
            @if !bot.model.is_empty() { dt { "Model" } dd { (bot.model) } }
            @if bot.declared { dt { "Declared" } dd { "In a team file" } }
            @if let Some(lead) = &bot.lead { dt { "Leads" } dd { (lead.label) } }
            dt { "Grant" }
            dd { @if bot.granted { "Shared with others" } @else { "Not shared" } }
            dt { "Added" } dd { (format::render_time(bot.created_at)) ", " (origin) }
            @if let Some(age) = open_duration { dt { "Oldest turn" } dd { "open for " (format::format_duration(age)) } }
            @if bot.idle { dt { "Marked idle" } dd { (format::render_time(bot.idle_since)) } }
            @if bot.pinned_until.is_some() { dt { "Pin ends" } dd { (format::render_time(bot.pinned_until)) } }
            @if let Some(archival) = &bot.archival {
                dt { "Archived" }
                dd { (format::render_time(archival.archived_at)) " (" (format::format_variant(archival.reason())) ")" }
            }
        }
    }
}

fn render_usage(usage: BotUsage) -> Markup {
    let totals = [usage.own, usage.subtree].map(Option::unwrap_or_default);
    let rows = [
        (
            "Turns",
            totals.map(|total| format::format_number(total.turns)),
        ),
        (
            "Tokens in",
            totals.map(|total| format::format_number(total.input_tokens)),
        ),
        (
            "Of those, cached",
            totals.map(|total| format::format_number(total.cached_input_tokens)),
        ),
        (
            "Tokens out",
            totals.map(|total| format::format_number(total.output_tokens)),
        ),
        (
            "Cost",
            totals.map(|total| format::format_dollars(total.cost_micros)),
        ),
    ];
    let rows = html! {
        @for (name, [own_total, subtree_total]) in rows { tr { td.muted { (name) } td { (own_total) } td { (subtree_total) } } }
    };
    components::render_table("Usage", &["Total", "Itself", "Its branch"], rows)
}

fn render_connectors(bot: &Bot) -> Markup {
    html! {
        @if bot.connectors.is_empty() { p.muted { "None is switched on or off." } }
        .row {
            @for (name, is_enabled) in &bot.connectors {
                @let (color, state) = if *is_enabled { (StatusColor::Success, "on") } else { (StatusColor::Neutral, "off") };
                (components::render_tag(color, html! { (name) " · " (state) }))
            }
        }
    }
}

fn render_dialogs(bot: &Bot) -> Markup {
    let render_dialog =
        |id: &str, verb: &str, fields: Markup, render_submit: fn(&str) -> Markup| {
            let fields = html! { (components::render_hidden_input("bot", &bot.id)) (fields) };
            let title = html! { (verb) " " bdi { (bot.name) } };
            components::render_dialog(
                id,
                title,
                &format!("/bot/{id}"),
                fields,
                render_submit(verb),
            )
        };
    let render_name_field = |hint| {
        let control = html! { input name="name" value=(bot.name) required autocomplete="off"; };
        components::render_field("Name", hint, control)
    };
    let parent_field = components::render_field(
        "New parent",
        "Everything below the bot goes with it, and the tidy leaves it there for a while.",
        html! { input name="parent" list="bot-names" required autocomplete="off"; },
    );
    let warning = html! {
        p { "This deletes the bot for good. Its children, if it has any, get a new parent." }
    };
    html! {
        (bot_components::render_create_dialog(Some(bot)))
        (render_dialog("rename", "Rename", render_name_field(""), components::render_primary_button))
        (render_dialog("move", "Move", parent_field, components::render_primary_button))
        (render_dialog("remove", "Remove", warning, components::render_danger_button))
        (render_dialog("restore", "Restore", render_name_field("Change it if another bot has taken it."), components::render_primary_button))
    }
}
