//! The side panel, which displays the selected concept and its `work_channel`.

use copse_client::BotNames;
use copse_proto::v1::{Channel, ChannelMember, Concept};
use maud::{Markup, html};

use super::{actions, is_open, render_agent, render_status_tag};
use crate::{
    components::{self, StatusColor},
    format,
};

/// `parent_channel` contains `concept`. `work_channel` is the channel that `concept` was expanded
/// into, or else `parent_channel`.
pub fn render_concept(
    concept: &Concept,
    parent_channel: &Channel,
    work_channel: &Channel,
    names: &BotNames,
) -> Markup {
    html! {
        section.card.stack id={"chosen-" (concept.channel) "/" (concept.id)} {
            .row.spread { h2 { "Concept" } (render_status_tag(concept)) }
            p.reason { (concept.goal) }
            dl.facts {
                dt { "Owner" } dd { (render_agent(&concept.owner, parent_channel, names)) }
                dt { "Added" } dd { (format::render_time(concept.added_at)) }
                @if !is_open(concept) { dt { "Ended" } dd { (format::render_time(concept.ended_at)) } }
                dt { "Id" } dd { code { (concept.id) } }
            }
            @if !concept.result.is_empty() {
                .passage { h3 { "Result" } (components::render_text_block("Result", &concept.result)) }
            }
            @if is_open(concept) { (actions::render_actions(concept, work_channel)) }
        }
    }
}

pub fn render_channel(channel: &Channel, names: &BotNames) -> Markup {
    let spec = channel.spec.clone().unwrap_or_default();
    let usage = channel.subtree_usage.unwrap_or_default();
    let token_count = usage.input_tokens.saturating_add(usage.output_tokens);
    let render_count_budget = |name, used_amount: u32, limit: Option<u32>| {
        render_budget(
            name,
            used_amount.into(),
            limit.map(u64::from),
            format::format_number,
        )
    };
    html! {
        section #site.card.stack {
            h2 { "Its channel" }
            @if !spec.mission.is_empty() { p.reason { (spec.mission) } }
            #budgets {
                (render_count_budget("Depth", channel.depth, spec.max_depth))
                (render_count_budget("Children", channel.child_count, spec.max_children))
                (render_count_budget("Channels", channel.channel_count, spec.max_channels))
                (render_budget("Tokens", token_count, spec.max_tokens, format::format_number))
                (render_budget("Cost", usage.cost_micros, spec.max_cost_micros, format::format_dollars))
            }
            .passage {
                h3 { "Members" }
                ul #members { @for member in &channel.members { (render_member(member, channel, names)) } }
            }
            small.muted { code { (channel.id) } }
        }
    }
}

fn render_budget(
    name: &str,
    used_amount: u64,
    limit: Option<u64>,
    format_value: fn(u64) -> String,
) -> Markup {
    html! {
        .budget {
            span.muted { (name) }
            " "
            span { (format_value(used_amount)) @if let Some(limit) = limit { " of " (format_value(limit)) } }
            @if let Some(limit) = limit {
                progress.(if used_amount >= limit { StatusColor::Warning } else { StatusColor::Success }.to_css_class())
                    aria-label=(name) value=(used_amount) max=(limit) {}
            }
        }
    }
}

fn render_member(member: &ChannelMember, channel: &Channel, names: &BotNames) -> Markup {
    html! {
        li {
            (names.get_name(&member.agent))
            @if member.presumed_dead { " " (components::render_tag(StatusColor::Danger, "presumed dead")) }
            @if member.fenced { " " (components::render_tag(StatusColor::Warning, "fenced")) }
            " "
            small.muted {
                (format::format_variant(member.role()))
                @if member.agent == channel.handoff_holder { ", has the handoff" }
                @if member.heard_at.is_some() { " · heard " (format::render_time(member.heard_at)) }
            }
        }
    }
}
