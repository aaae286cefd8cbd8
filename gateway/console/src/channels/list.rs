//! The page that lists root channels and reclaimable concepts.

use axum::extract::Query;
use copse_client::BotNames;
use copse_proto::v1::{
    Channel, Concept, ListChannelsRequest, ListConceptsRequest, ListConceptsResponse,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    build_channel_url, build_concept_url, format_goal, get_root_concept, render_status_tag,
};
use crate::{Page, RequestContext, Result, Topic, components, format, runs::status};

const PAGE_SIZE: i32 = 50;
const MAX_RECLAIMABLE_SHOWN: i32 = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListQuery {
    closed: bool,
    page: String,
}

pub async fn serve_page(
    context: RequestContext,
    Query(ListQuery {
        closed: is_closed,
        page: page_token,
    }): Query<ListQuery>,
) -> Result<Page> {
    let request = ListChannelsRequest {
        closed: is_closed,
        roots_only: true,
        page_size: PAGE_SIZE,
        page_token: page_token.clone(),
    };
    let response = context
        .get_channel_client()
        .list_channels(request)
        .await?
        .into_inner();
    let request = ListConceptsRequest {
        reclaimable: true,
        page_size: MAX_RECLAIMABLE_SHOWN,
        ..Default::default()
    };
    let reclaimable_concepts = context
        .get_channel_client()
        .list_concepts(request)
        .await?
        .into_inner();
    let mut agent_ids = BotNames::collect_agent_ids(&response.channels);
    agent_ids.extend(
        reclaimable_concepts
            .concepts
            .iter()
            .map(|concept| concept.owner.clone()),
    );
    let names = context.fetch_bot_names(agent_ids).await;

    let build_list_url = |closed: bool, page: &str| {
        let closed = if closed { "true" } else { "" };
        format::build_url("/channels", &[("closed", closed), ("page", page)])
    };
    let tabs = html! {
        nav.tabs aria-label="Which trees" {
            @for (label, is_closed_tab) in [("Open", false), ("Closed", true)] {
                a href=(build_list_url(is_closed_tab, "")) data-patch
                    aria-current=[(is_closed_tab == is_closed).then_some("page")] { (label) }
            }
        }
    };
    let next_page_token = &response.next_page_token;
    let body = html! {
        (components::render_heading("Channels", "Goals that agents have split up and handed on", tabs))
        @if !is_closed && !reclaimable_concepts.concepts.is_empty() { (render_reclaimable(&reclaimable_concepts, &names)) }
        section #trees.card {
            @if response.channels.is_empty() {
                (render_empty_state(is_closed))
            } @else {
                (render_table(&response.channels, is_closed, &names))
            }
        }
        (components::render_pagination(
            (!page_token.is_empty()).then(|| ("First page", build_list_url(is_closed, ""))),
            (!next_page_token.is_empty()).then(|| ("Next page", build_list_url(is_closed, next_page_token))),
        ))
    };
    Ok(Page::new("Channels", body).with_topic(Topic::Channel { id: String::new() }))
}

fn render_reclaimable(reclaimable_concepts: &ListConceptsResponse, names: &BotNames) -> Markup {
    // A child channel's root concept duplicates the parent concept that was expanded into it.
    let is_duplicate = |concept: &Concept| {
        let mut parents = reclaimable_concepts.concepts.iter();
        parents.any(|parent| parent.expanded_into == concept.channel && parent.goal == concept.goal)
    };
    html! {
        section #reclaimable.card.reclaimable {
            h2 { "Work that an agent has left" }
            ul {
                @for concept in reclaimable_concepts.concepts.iter().filter(|concept| !is_duplicate(concept)) {
                    li id={"left-" (concept.channel) "/" (concept.id)} {
                        a href=(build_concept_url(&concept.channel, concept)) { (format_goal(concept)) }
                        " " small.muted { "held by " (names.get_name(&concept.owner)) }
                    }
                }
            }
            @if !reclaimable_concepts.next_page_token.is_empty() {
                small.muted { "More will be listed as these are reclaimed or abandoned." }
            }
        }
    }
}

fn render_table(channels: &[Channel], is_closed: bool, names: &BotNames) -> Markup {
    let rows = html! {
        @for (channel, root) in channels.iter().filter_map(|channel| Some((channel, get_root_concept(channel)?))) {
            tr id={"tree-" (channel.id)} {
                th scope="row" {
                    a href=(build_channel_url(&channel.id)) { (format_goal(root)) }
                    @if !root.result.is_empty() { small.muted.clamp { (format::truncate_text(&root.result)) } }
                }
                td { (render_status_tag(root)) }
                td { (names.get_name(&channel.orchestrator)) }
                td.muted { (format::render_time(channel.closed_at.or(channel.opened_at))) }
                td.muted { (format::format_count(channel.channel_count, "channel")) }
                td.muted { (status::format_usage(channel.subtree_usage)) }
            }
        }
    };
    let time_heading = if is_closed { "Closed" } else { "Opened" };
    let columns = [
        "Goal",
        "Status",
        "Orchestrator",
        time_heading,
        "Size",
        "Usage",
    ];
    html! { .listing { (components::render_table("Trees of work", &columns, rows)) } }
}

fn render_empty_state(is_closed: bool) -> Markup {
    if is_closed {
        let hint = html! { p { "A tree stays here for 30 days after its root channel closes." } };
        return components::render_empty_state("No closed trees", hint);
    }
    let hint = html! {
        p { "An agent opens a channel when it has a goal to split up. To try it, open one yourself:" }
        (components::render_text_block("Command", r#"copse call OpenChannel '{"goal": "Write the release notes"}'"#))
    };
    components::render_empty_state("No open channels", hint)
}
