//! The workflow editor, which shows one workflow as a flowchart.
//!
//! `editor.js` keeps the draft in the browser as the JSON of the entire `Workflow`, so an edit
//! preserves all other fields. The server renders drafts and forwards save requests.

use axum::{Form, extract::Query, response::Html};
use copse_client::transcode;
use copse_core::Error;
use copse_proto::v1::{
    GetWorkflowRequest, GetWorkflowSettingsRequest, SaveWorkflowRequest, Workflow,
};
use copse_workflow_core::graph::list_authors;
use maud::{Markup, html};
use prost::Name;
use prost_reflect::SerializeOptions;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Code;

use super::{build_editor_url, inspector, is_factory, load_templates};
use crate::{
    ActionResponse, Page, RequestContext, Result, Topic,
    components::{self, StatusColor},
    flowchart,
    format::encode_component,
};

/// The size limits of a rendered draft, which bound rendering cost. They exceed the limits of
/// `SaveWorkflow`, so that the service's validation error is reported first.
const MAX_RENDERED_NODES: usize = 320;
const MAX_RENDERED_EDGES: usize = 1280;
/// The maximum number of characters of the original id or name that a copy keeps before its suffix.
const MAX_COPY_PREFIX_CHARS: usize = 52;

#[derive(Deserialize)]
pub struct WorkflowQuery {
    id: String,
}

pub async fn serve_page(
    context: RequestContext,
    Query(query): Query<WorkflowQuery>,
) -> Result<Page> {
    let workflow = load_workflow(&context, &query.id).await?;
    let is_factory = is_factory(&workflow, &load_templates(&context).await?);
    let copy_id_and_name = find_copy_id_and_name(&context, &workflow).await?;
    let (id, title) = (workflow.id.clone(), workflow.name.clone());
    let body =
        flowchart::run_blocking(move || render_editor(&workflow, is_factory, copy_id_and_name))
            .await?;
    let page = Page::new(title, body)
        .with_wide_layout()
        .with_script("editor.js");
    Ok(page.with_topic(Topic::Workflow { id }))
}

async fn load_workflow(context: &RequestContext, id_or_name: &str) -> Result<Workflow> {
    let workflow = id_or_name.into();
    let response = context
        .get_workflow_client()
        .get_workflow(GetWorkflowRequest { workflow })
        .await?;
    Ok(response.into_inner().workflow.unwrap_or_default())
}

/// Returns an unused id and name for a copy of `original_workflow`. The id sorts after the original
/// id, so cards that match both workflows' triggers are still routed to `original_workflow`.
async fn find_copy_id_and_name(
    context: &RequestContext,
    original_workflow: &Workflow,
) -> Result<[String; 2]> {
    let is_available = async |name: &str| match load_workflow(context, name).await {
        Ok(_) => Ok(false),
        Err(error) if error.0.code() == Code::NotFound => Ok(true),
        Err(error) => Err(error),
    };
    let [id, name] = [&original_workflow.id, &original_workflow.name]
        .map(|text| text.chars().take(MAX_COPY_PREFIX_CHARS).collect::<String>());
    let mut candidate_names = [format!("{id}-copy"), format!("{name} copy")];
    for suffix_number in 2.. {
        if is_available(&candidate_names[0]).await? && is_available(&candidate_names[1]).await? {
            break;
        }
        candidate_names = [
            format!("{id}-copy-{suffix_number}"),
            format!("{name} copy {suffix_number}"),
        ];
    }
    Ok(candidate_names)
}

fn render_editor(
    workflow: &Workflow,
    is_factory: bool,
    [copy_id, copy_name]: [String; 2],
) -> Markup {
    let initial_state = json!({
        "workflow": to_json(workflow),
        "isBuiltIn": is_factory,
        "hint": format_save_warning(workflow, is_factory.then_some(&copy_name)),
        "copyDefaults": {"id": copy_id, "name": copy_name},
    });
    let title = html! {
        (workflow.name) @if is_factory { " " (components::render_tag(StatusColor::Neutral, "factory")) }
    };
    let links = html! {
        a.button href={ "/runs?workflow=" (encode_component(&workflow.id)) } { "Past runs" }
        a.button href={ "/stage?workflow=" (encode_component(&workflow.id)) } { "Open on the stage" }
    };
    html! {
        nav.crumbs aria-label="Path" { a href="/workflows" { "Workflows" } }
        (components::render_heading(title, html! { span.workflow-description { (workflow.description) } }, links))
        #stored hidden { (initial_state) }
        #editor.stack data-keep {
            (render_conflict_notice())
            section #validation-errors.note.bad aria-label="Problems" hidden {
                strong { "Not saved. Your changes are still here." }
                ul {}
            }
            .editor-panes {
                section.card.board aria-label="Graph" {
                    (render_toolbar())
                    .viewport { #canvas { (render_chart(workflow)) } p #save-hint.note.warn.editing-only {} }
                    .zoom role="group" aria-label="Zoom" {
                        button.small type="button" name="zoom-out" aria-label="Zoom out" { "−" }
                        button.small type="button" name="zoom-in" aria-label="Zoom in" { "+" }
                        button.small type="button" name="fit" { "Fit" }
                    }
                }
                section #inspector.card aria-label="Inspector" {}
            }
            (inspector::render_templates())
        }
    }
}

/// Returns the warning to show before saving, or an empty string. `copy_name` is set for a factory
/// template.
fn format_save_warning(workflow: &Workflow, copy_name: Option<&String>) -> String {
    if let Some(copy_name) = copy_name {
        return format!(
            "This is a factory template, so your changes are saved as a new workflow, “{copy_name}”."
        );
    }
    let authors = list_authors(workflow);
    let ids: Vec<_> = authors.iter().map(|author| format!("“{author}”")).collect();
    if ids.is_empty() {
        return String::new();
    }
    format!(
        "Written by {}. Its runs reach no connector that an author has switched off, also after you \
         save. To take it over, export it, review it, and run “copse workflow apply --force”.",
        ids.join(", ")
    )
}

fn render_toolbar() -> Markup {
    html! {
        .toolbar {
            label.switch { input #editing type="checkbox" role="switch" autocomplete="off"; "Edit" }
            .row.editing-only {
                button.small type="button" name="add-step" { "Add step" }
                button.small type="button" name="add-approval" { "Add approval" }
                button.small.quiet type="button" name="arrange" title="Lay the steps out by rank" {
                    "Arrange"
                }
            }
            form #save.row method="post" action="/workflow/save" {
                (components::render_hidden_input("request", ""))
                span #state.tag.plain role="status" { "Saved" }
                button.small.quiet type="button" name="discard" hidden { "Discard" }
                button.small.primary hidden { "Save" }
            }
        }
    }
}

fn render_conflict_notice() -> Markup {
    html! {
        section #conflict.note.warn.row aria-label="Conflict" hidden {
            p {
                strong { "This workflow was changed elsewhere while you edited it. " }
                "Nothing was overwritten, and your changes are still here."
            }
            button.small type="button" name="save-copy" { "Save mine as a copy" }
            button.small type="button" name="discard" { "Discard mine, and show theirs" }
        }
    }
}

fn render_chart(workflow: &Workflow) -> Markup {
    html! { (flowchart::render_full_size(workflow)) (flowchart::render_legend(workflow)) }
}

#[derive(Deserialize)]
pub struct DraftForm {
    workflow: String,
}

pub async fn serve_draft_chart(
    context: RequestContext,
    Form(draft): Form<DraftForm>,
) -> Result<Html<String>> {
    // This RPC authenticates the user, because only a service can verify the token.
    let request = GetWorkflowSettingsRequest {};
    context
        .get_workflow_client()
        .get_workflow_settings(request)
        .await?;
    let workflow: Workflow = from_json(&draft.workflow)?;
    if workflow.nodes.len() > MAX_RENDERED_NODES || workflow.edges.len() > MAX_RENDERED_EDGES {
        let description = format!(
            "is too large to draw: over {MAX_RENDERED_NODES} nodes or {MAX_RENDERED_EDGES} edges"
        );
        return Err(Error::invalid_field("workflow", description).into());
    }
    Ok(Html(
        flowchart::run_blocking(move || render_chart(&workflow))
            .await?
            .into_string(),
    ))
}

#[derive(Deserialize)]
pub struct SaveForm {
    request: String,
}

pub async fn handle_save(
    context: RequestContext,
    Form(form): Form<SaveForm>,
) -> Result<ActionResponse> {
    let mut request: SaveWorkflowRequest = from_json(&form.request)?;
    let is_copy = request.expected_version == Some(0);
    if is_copy && let Some(workflow_copy) = &mut request.workflow {
        // `workflow_copy` has the original's prompts, so it inherits their authors' connector
        // limits.
        workflow_copy.authors = list_authors(workflow_copy).iter().map(Into::into).collect();
    }
    let response = context.get_workflow_client().save_workflow(request).await?;
    let workflow = response.into_inner().workflow.unwrap_or_default();
    let action = if is_copy {
        ActionResponse::navigate_to(build_editor_url(&workflow.id))
            .with_notice(format!("Saved as “{}”.", workflow.name))
    } else {
        ActionResponse::refresh_page()
    };
    Ok(action.with_event_detail(to_json(&workflow)))
}

fn from_json<M: Name + Default>(text: &str) -> Result<M> {
    let encoded_message =
        transcode::encode_json(&transcode::get_descriptor::<M>(), text.as_bytes())?;
    Ok(M::decode(&*encoded_message).map_err(Error::internal)?)
}

/// Serializes `workflow` with proto field names, which match the field paths in validation errors.
fn to_json(workflow: &Workflow) -> Value {
    let options = SerializeOptions::new().use_proto_field_name(true);
    transcode::to_json_with_options(&transcode::to_dynamic(workflow), &options)
}
