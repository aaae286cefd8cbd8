//! The Channels view, which renders the trees of concepts that agents delegate.

mod actions;
mod events;
mod lineage;
mod list;
mod page;
mod panel;

use axum::{
    Router,
    routing::{get, post},
};
use copse_client::BotNames;
use copse_proto::v1::{Channel, Concept, ConceptStatus};
use maud::{Markup, html};

use super::{
    components::{self, StatusColor},
    format,
};

pub fn build_router() -> Router {
    Router::new()
        .route("/channels", get(list::serve_page))
        .route("/channels/reclaim", post(actions::handle_reclaim))
        .route("/channels/abandon", post(actions::handle_abandon))
        .route("/channel/{id}", get(page::serve_page))
}

fn build_channel_url(channel_id: &str) -> String {
    format!("/channel/{}", format::encode_component(channel_id))
}

/// Returns the URL of the page of channel `page_channel_id`, with `concept` selected.
fn build_concept_url(page_channel_id: &str, concept: &Concept) -> String {
    let query = [("channel", &*concept.channel), ("concept", &concept.id)];
    format::build_url(&build_channel_url(page_channel_id), &query)
}

/// Returns the root concept, which represents the entire channel.
fn get_root_concept(channel: &Channel) -> Option<&Concept> {
    channel.concepts.first()
}

/// Returns an excerpt of the goal, or the concept's id if the response omitted its text.
fn format_goal(concept: &Concept) -> String {
    if concept.text_omitted {
        concept.id.clone()
    } else {
        format::truncate_text(&concept.goal)
    }
}

fn is_open(concept: &Concept) -> bool {
    concept.ended_at.is_none()
}

fn get_label_and_color(concept: &Concept) -> (&'static str, StatusColor) {
    match concept.status() {
        _ if concept.reclaimable => ("Reclaimable", StatusColor::Danger),
        ConceptStatus::Done => ("Done", StatusColor::Success),
        ConceptStatus::InProgress => ("In progress", StatusColor::Active),
        ConceptStatus::Abandoned => ("Abandoned", StatusColor::Warning),
        ConceptStatus::Proposed | ConceptStatus::Unspecified => ("Proposed", StatusColor::Neutral),
    }
}

fn render_status_tag(concept: &Concept) -> Markup {
    let (label, color) = get_label_and_color(concept);
    components::render_tag(color, label)
}

/// Renders an agent's name, with a warning if it is presumed dead in `channel`.
fn render_agent(id: &str, channel: &Channel, names: &BotNames) -> Markup {
    let is_dead = channel
        .members
        .iter()
        .any(|member| member.agent == id && member.presumed_dead);
    html! { (names.get_name(id)) @if is_dead { " " span.bad.toned { "(presumed dead)" } } }
}
