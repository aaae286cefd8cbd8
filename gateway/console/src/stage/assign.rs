//! The dialog and handler that assign an open card or a new task to a workflow.

use axum::Form;
use copse_proto::v1::{
    AssignCardRequest, Card, ListCardsRequest, ListCardsResponse, SavedCard, StartRunRequest, Task,
    assign_card_request::Target,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{StageQuery, show_new_run};
use crate::{
    ActionResponse, RequestContext, Result, components, format, runs::lanes::LaneSnapshot,
};

pub const DIALOG_ID: &str = "assign";

#[derive(Deserialize)]
pub struct AssignForm {
    workflow: String,
    /// The card's id, or empty for a new task.
    card: String,
    title: String,
    brief: String,
    /// The id of the workflow that the Stage is filtered to, or empty.
    #[serde(rename = "only")]
    workflow_filter: String,
}

/// Lists a page of open cards for display: each `bot_id` is replaced by its bot's name.
pub async fn list_open_cards(
    context: &RequestContext,
    page_token: &str,
) -> Result<ListCardsResponse> {
    let request = ListCardsRequest {
        page_token: page_token.into(),
        ..Default::default()
    };
    let mut response = context
        .get_workflow_client()
        .list_cards(request)
        .await?
        .into_inner();
    let bot_ids = response
        .cards
        .iter()
        .map(|card| card.bot_id.clone())
        .collect();
    let names = context.fetch_bot_names(bot_ids).await;
    for card in &mut response.cards {
        card.bot_id = names.get_name(&card.bot_id).into();
    }
    Ok(response)
}

pub fn render_dialog_button() -> Markup {
    html! { button #assign-opener.primary type="button" data-open=(DIALOG_ID) { "Assign a task" } }
}

/// Renders the dialog. `stage.js` preselects the first card, because a `checked` attribute would
/// change the selection when a card is added.
pub fn render_dialog(
    lanes: &LaneSnapshot,
    response: &ListCardsResponse,
    stage_query: &StageQuery,
) -> Markup {
    let build_page_url = |page_token: &str| {
        let query = [
            ("workflow", &*stage_query.workflow),
            ("run", &stage_query.run),
            ("cards", page_token),
        ];
        format::build_url("/stage", &query)
    };
    let workflow_select =
        html! { select name="workflow" required { (lanes.render_options("assign-to")) } };
    let fields = html! {
        (components::render_hidden_input("only", &lanes.workflow_filter))
        (components::render_field("Workflow", "", workflow_select))
        @if lanes.all_lanes.is_empty() {
            p #no-workflows.note.warn { "There is no workflow. " a href="/workflows" { "Create one" } " first." }
        }
        fieldset.choices {
            legend { "Task" }
            #open-cards { @for saved_card in &response.cards { (render_card_option(saved_card, lanes)) } }
            @if !stage_query.card_page_token.is_empty() || !response.next_page_token.is_empty() {
                #card-pages.row {
                    @if !stage_query.card_page_token.is_empty() { a href=(build_page_url("")) data-patch { "First cards" } }
                    @if !response.next_page_token.is_empty() {
                        a href=(build_page_url(&response.next_page_token)) data-patch { "More cards" }
                    }
                }
            } @else if response.cards.is_empty() {
                small.muted { "No open cards. Those that a board sends to IngestCard are listed here." }
            }
            label.choice { input.other type="radio" name="card" value="" required; "A new task" }
            #new-task.stack.if-other {
                (components::render_field("Title", "", html! { input name="title" autocomplete="off"; }))
                (components::render_field("Brief", "", html! { textarea name="brief" rows="4" {} }))
            }
        }
    };
    components::render_dialog(
        DIALOG_ID,
        "Assign a task",
        "/stage/assign",
        fields,
        components::render_primary_button("Assign"),
    )
}

fn render_card_option(saved_card: &SavedCard, lanes: &LaneSnapshot) -> Markup {
    let Some(card) = &saved_card.card else {
        return html! {};
    };
    let texts = [&card.title, &card.note].into_iter().chain(&card.criteria);
    let title = texts.flat_map(|text| text.trim().lines().next()).next();
    html! {
        label.choice id={"card-" (card.id)} {
            input type="radio" name="card" value=(card.id) required;
            span {
                span.clamp { (format::truncate_text(title.unwrap_or_default())) }
                small.muted {
                    (card.id)
                    @if !saved_card.workflow_id.is_empty() { " · went to " (lanes.get_workflow_name(&saved_card.workflow_id)) }
                    @if !saved_card.bot_id.is_empty() { " · claimed by " (saved_card.bot_id) }
                }
            }
        }
    }
}

pub async fn handle_assign(
    context: RequestContext,
    Form(form): Form<AssignForm>,
) -> Result<ActionResponse> {
    // Clears `workflow_filter` if it would exclude the new run.
    let workflow_filter = if form.workflow_filter == form.workflow {
        form.workflow_filter
    } else {
        String::new()
    };
    if form.card.is_empty() {
        let request = StartRunRequest {
            workflow: form.workflow,
            task: Some(Task {
                id: String::new(),
                title: form.title,
                brief: form.brief,
                ..Task::default()
            }),
            ..Default::default()
        };
        let start_response = context
            .get_workflow_client()
            .start_run(request)
            .await?
            .into_inner();
        let run = start_response.run.unwrap_or_default();
        return Ok(show_new_run(
            &workflow_filter,
            &run.id,
            start_response.already,
        ));
    }
    let request = AssignCardRequest {
        card: Some(Card {
            id: form.card,
            ..Default::default()
        }),
        target: Some(Target::Workflow(form.workflow)),
    };
    let assign_response = context
        .get_workflow_client()
        .assign_card(request)
        .await?
        .into_inner();
    Ok(show_new_run(
        &workflow_filter,
        &assign_response.run_id,
        assign_response.already,
    ))
}
