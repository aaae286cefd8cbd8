//! The page of one channel: its subtree, and the details of the selected concept.

use axum::extract::{Path, Query};
use copse_client::BotNames;
use copse_proto::v1::{Channel, GetChannelRequest, GetConceptRequest, GetLineageRequest};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    build_channel_url, events, format_goal, get_root_concept, lineage::Lineage, panel,
    render_status_tag,
};
use crate::{Page, RequestContext, Result, Topic, components, format};

/// The maximum number of channels loaded for one page. Further channels are rendered as links.
const MAX_CHANNELS: i32 = 256;

/// The query parameters that select a concept. The default is the channel's root concept.
#[derive(Deserialize)]
pub struct ConceptQuery {
    channel: Option<String>,
    concept: Option<String>,
}

pub async fn serve_page(
    context: RequestContext,
    Path(id): Path<String>,
    query: Query<ConceptQuery>,
) -> Result<Page> {
    let page_channel = load_channel(&context, &id).await?;
    let request = GetLineageRequest {
        channel: id.clone(),
        page_size: MAX_CHANNELS,
        ..Default::default()
    };
    let lineage_response = context
        .get_channel_client()
        .get_lineage(request)
        .await?
        .into_inner();
    let request = GetConceptRequest {
        channel: query.channel.clone().unwrap_or(id),
        concept: query
            .concept
            .clone()
            .unwrap_or_else(|| page_channel.root_concept.clone()),
    };
    let response = context
        .get_channel_client()
        .get_concept(request)
        .await?
        .into_inner();
    let concept = response.concept.unwrap_or_default();
    let parent_channel = load_channel(&context, &concept.channel).await?;
    let child = match concept.expanded_into.as_str() {
        "" => None,
        child => Some(load_channel(&context, child).await?),
    };
    // `work_channel` is the channel that the concept was expanded into, or else `parent_channel`.
    let work_channel = child.as_ref().unwrap_or(&parent_channel);
    let log = events::load_recent_events(&context, work_channel).await?;
    let channels =
        lineage_response
            .channels
            .iter()
            .chain([&page_channel, &parent_channel, work_channel]);
    let names = context
        .fetch_bot_names(BotNames::collect_agent_ids(channels))
        .await;

    let title = get_root_concept(&page_channel)
        .map(format_goal)
        .unwrap_or_default();
    let summary = html! {
        @if let Some(root) = get_root_concept(&page_channel) { (render_status_tag(root)) " " }
        (format::format_count(page_channel.channel_count, "channel")) ", opened " (format::render_time(page_channel.opened_at))
    };
    let log_title = html! { "Log" small.muted { " · " (get_root_concept(work_channel).map(format_goal).unwrap_or_default()) } };
    let lineage = Lineage::new(&page_channel, &lineage_response.channels, &names).render(&concept);
    let body = html! {
        (render_breadcrumbs(&page_channel))
        (components::render_heading(&title, summary, html! {}))
        .split {
            .stack {
                (components::render_card("lineage", "Lineage", lineage))
                (components::render_card("log", log_title, events::render_log(work_channel, &log, &names)))
            }
            #chosen.stack role="group" aria-label="The chosen concept" tabindex="0" {
                (panel::render_concept(&concept, &parent_channel, work_channel, &names))
                (panel::render_channel(work_channel, &names))
            }
        }
    };
    let topic = page_channel.closed_at.is_none().then_some(Topic::Channel {
        id: page_channel.id,
    });
    Ok(Page::new(title, body)
        .with_topic(topic)
        .with_script("scroll_into_view.js"))
}

async fn load_channel(context: &RequestContext, id: &str) -> Result<Channel> {
    let request = GetChannelRequest { channel: id.into() };
    let response = context
        .get_channel_client()
        .get_channel(request)
        .await?
        .into_inner();
    Ok(response.channel.unwrap_or_default())
}

fn render_breadcrumbs(page_channel: &Channel) -> Markup {
    html! {
        nav.crumbs aria-label="Path" {
            a href="/channels" { "Channels" }
            @if let Some(parent) = &page_channel.parent {
                a href=(build_channel_url(&page_channel.root_channel)) { "The whole tree" }
                @if parent.channel != page_channel.root_channel {
                    a href=(build_channel_url(&parent.channel)) { "The channel above" }
                }
            }
        }
    }
}
