//! The page that lists workflows and factory templates, and the handlers that create, update and
//! delete a workflow.

use axum::{Form, extract::Query};
use copse_core::Error;
use copse_proto::v1::{
    DeleteWorkflowRequest, ErrorReason, ListWorkflowsRequest, ListWorkflowsResponse, Node,
    SaveWorkflowRequest, UpdateWorkflowRequest, Workflow,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{build_editor_url, is_factory, load_templates};
use crate::{
    ActionResponse, Page, RequestContext, Result, Topic,
    components::{self, StatusColor},
    flowchart,
    format::{self, encode_component, format_count},
};

const PAGE_SIZE: i32 = 24;

#[derive(Deserialize)]
pub struct ListQuery {
    #[serde(default)]
    page: String,
}

pub async fn serve_page(context: RequestContext, Query(query): Query<ListQuery>) -> Result<Page> {
    let is_first_page = query.page.is_empty();
    let request = ListWorkflowsRequest {
        page_size: PAGE_SIZE,
        page_token: query.page,
    };
    let response = context
        .get_workflow_client()
        .list_workflows(request)
        .await?;
    let (templates, is_owner) = (load_templates(&context).await?, context.is_owner());
    let body = flowchart::run_blocking(move || {
        render_list(response.get_ref(), &templates, is_first_page, is_owner)
    })
    .await?;
    Ok(Page::new("Workflows", body).with_topic(Topic::Workflow { id: String::new() }))
}

fn render_list(
    response: &ListWorkflowsResponse,
    templates: &[Workflow],
    is_first_page: bool,
    is_owner: bool,
) -> Markup {
    let build_page_url = |page_token| format::build_url("/workflows", &[("page", page_token)]);
    let next_page_token = &response.next_page_token;
    let create_button =
        html! { button.primary type="button" data-open="create" { "New workflow" } };
    html! {
        (components::render_heading("Workflows", "The steps that a task goes through, and who takes each.", create_button))
        @if !response.workflows.is_empty() {
            #workflows.grid {
                @for workflow in &response.workflows {
                    (render_workflow_card(workflow, is_factory(workflow, templates), is_owner))
                }
            }
        } @else if is_first_page {
            .card {
                (components::render_empty_state("No workflows", html! {
                    p { "Draw one with New workflow, or start from a template below." }
                }))
            }
        } @else {
            .card { (components::render_empty_state("No more workflows", html! {})) }
        }
        (components::render_pagination(
            (!is_first_page).then(|| ("First page", build_page_url(""))),
            (!next_page_token.is_empty()).then(|| ("Next page", build_page_url(next_page_token))),
        ))
        section #templates.stack {
            div {
                h2 { "Factory templates" }
                p.muted { "They stay as they are, whatever you edit or delete." }
            }
            .grid { @for template in templates { (render_template_card(template)) } }
        }
        (render_create_dialog("create", None))
    }
}

fn render_workflow_card(workflow: &Workflow, is_factory: bool, is_owner: bool) -> Markup {
    let id = format!("workflow-{}", encode_component(&workflow.id));
    let (settings_dialog_id, delete_dialog_id) = (format!("settings-{id}"), format!("delete-{id}"));
    html! {
        article.card.workflow id=(id) {
            .workflow-chart { (flowchart::render_thumbnail(workflow)) }
            .row {
                h2 { a href=(build_editor_url(&workflow.id)) { (workflow.name) } }
                @if is_factory { (components::render_tag(StatusColor::Neutral, "factory")) }
                @if let Some(time) = copse_client::format::format_next_run(workflow) {
                    (components::render_tag(StatusColor::Active, format!("Next run {time}")))
                }
                @if !workflow.schedule_label.is_empty() {
                    (components::render_tag(StatusColor::Neutral, &workflow.schedule_label))
                }
            }
            p.workflow-description { (workflow.description) }
            footer {
                small.muted {
                    (format_count(workflow.nodes.len(), "step")) " · "
                    (format_count(workflow.max_concurrent(), "run")) " at once · "
                    (workflow.step_timeout_minutes()) " min a step"
                    @if !workflow.saved_by.is_empty() { " · saved by " (workflow.saved_by) }
                }
                .row {
                    button.small type="button" data-open=(settings_dialog_id) { "Rename or set limits" }
                    @if is_owner { button.small.quiet type="button" data-open=(delete_dialog_id) { "Delete" } }
                }
            }
            (render_settings_dialog(&settings_dialog_id, workflow))
            @if is_owner { (render_delete_dialog(&delete_dialog_id, workflow)) }
        }
    }
}

fn render_template_card(template: &Workflow) -> Markup {
    let dialog_id = format!("use-{}", encode_component(&template.id));
    html! {
        article.card.workflow.template {
            .workflow-chart { (flowchart::render_thumbnail(template)) }
            h3 { (template.name) }
            p.workflow-description { (template.description) }
            footer { button.small type="button" data-open=(dialog_id) { "Use template" } }
            (render_create_dialog(&dialog_id, Some(template)))
        }
    }
}

fn render_create_dialog(id: &str, template: Option<&Workflow>) -> Markup {
    let (title, hint) = match template {
        Some(template) => (
            format!("New workflow from {}", template.name),
            "It gets the template's steps, but not the words that route cards to it.",
        ),
        None => ("New workflow".into(), "It starts with one step."),
    };
    let fields = html! {
        (components::render_hidden_input("template", template.map_or("", |template| &template.id)))
        (components::render_field("Name", hint, html! { input name="name" required autofocus autocomplete="off"; }))
    };
    let submit_button = components::render_primary_button("Create");
    components::render_dialog(id, title, "/workflows/create", fields, submit_button)
}

fn render_settings_dialog(id: &str, workflow: &Workflow) -> Markup {
    let render_number_input = |name: &str, value: u32| {
        html! { input type="number" name=(name) value=(value) min="1" required; }
    };
    let name_input = html! { input name="name" value=(workflow.name) required autocomplete="off"; };
    let concurrency_input = render_number_input("max_concurrent", workflow.max_concurrent());
    let timeout_input =
        render_number_input("step_timeout_minutes", workflow.step_timeout_minutes());
    let fields = html! {
        (components::render_hidden_input("workflow", &workflow.id))
        (components::render_hidden_input("version", workflow.version))
        (components::render_field("Name", "", name_input))
        (components::render_field("Runs at once", "More wait in the queue. Lowering it stops no run.", concurrency_input))
        (components::render_field("Step timeout, in minutes", "It applies from the next attempt.", timeout_input))
    };
    let submit_button = components::render_primary_button("Save");
    components::render_dialog(
        id,
        &workflow.name,
        "/workflows/update",
        fields,
        submit_button,
    )
}

fn render_delete_dialog(id: &str, workflow: &Workflow) -> Markup {
    let fields = html! {
        (components::render_hidden_input("workflow", &workflow.id))
        p { "Its queued and running runs are stopped, and its history goes with it. This cannot be undone." }
    };
    let (title, submit_button) = (
        format!("Delete {}?", workflow.name),
        components::render_danger_button("Delete"),
    );
    components::render_dialog(id, title, "/workflows/delete", fields, submit_button)
}

#[derive(Deserialize)]
pub struct CreateForm {
    name: String,
    template: String,
}

pub async fn handle_create(
    context: RequestContext,
    Form(form): Form<CreateForm>,
) -> Result<ActionResponse> {
    let base_workflow = match form.template.as_str() {
        "" => Workflow {
            nodes: vec![Node {
                id: "step-1".into(),
                name: "Step 1".into(),
                ..Node::default()
            }],
            ..Workflow::default()
        },
        id => load_templates(&context)
            .await?
            .into_iter()
            .find(|template| template.id == id)
            .ok_or_else(|| Error::invalid_field("template", "is not a factory template"))?,
    };
    let build_request = |id| SaveWorkflowRequest {
        workflow: Some(Workflow {
            id,
            name: form.name.clone(),
            triggers: Vec::new(),
            ..base_workflow.clone()
        }),
        expected_version: Some(0),
        ..SaveWorkflowRequest::default()
    };
    let mut client = context.get_workflow_client();
    let save_result = match client
        .save_workflow(build_request(to_slug(&form.name)))
        .await
    {
        // The id is already in use. With an empty id, the service generates a unique id.
        Err(status) if Error::get_reason(&status) == Some(ErrorReason::VersionConflict) => {
            client.save_workflow(build_request(String::new())).await
        }
        result => result,
    };
    let workflow = save_result?.into_inner().workflow.unwrap_or_default();
    Ok(ActionResponse::navigate_to(
        build_editor_url(&workflow.id) + "#edit",
    ))
}

/// Derives an id from `name`: `Release notes` becomes `release-notes`.
fn to_slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    words.join("-").to_ascii_lowercase()
}

#[derive(Deserialize)]
pub struct UpdateForm {
    workflow: String,
    version: u64,
    name: String,
    max_concurrent: u32,
    step_timeout_minutes: u32,
}

pub async fn handle_update(
    context: RequestContext,
    Form(form): Form<UpdateForm>,
) -> Result<ActionResponse> {
    let request = UpdateWorkflowRequest {
        workflow: form.workflow,
        name: Some(form.name),
        max_concurrent: Some(form.max_concurrent),
        step_timeout_minutes: Some(form.step_timeout_minutes),
        expected_version: Some(form.version),
        ..UpdateWorkflowRequest::default()
    };
    context
        .get_workflow_client()
        .update_workflow(request)
        .await?;
    Ok(ActionResponse::refresh_page().with_notice("Saved."))
}

#[derive(Deserialize)]
pub struct DeleteForm {
    workflow: String,
}

pub async fn handle_delete(
    context: RequestContext,
    Form(DeleteForm { workflow }): Form<DeleteForm>,
) -> Result<ActionResponse> {
    let request = DeleteWorkflowRequest { workflow };
    context
        .get_workflow_client()
        .delete_workflow(request)
        .await?;
    Ok(ActionResponse::refresh_page().with_notice("Deleted."))
}
