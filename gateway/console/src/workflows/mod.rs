//! The list of workflows, and the editor.

mod editor;
mod inspector;
mod list;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    routing::{get, post},
};
use copse_proto::v1::{ListTemplatesRequest, Workflow};
use copse_runtime::MAX_MESSAGE_BYTES;

use super::{RequestContext, Result, format};

pub fn build_router() -> Router {
    let save_route = post(editor::handle_save).layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES));
    Router::new()
        .route("/workflows", get(list::serve_page))
        .route("/workflows/create", post(list::handle_create))
        .route("/workflows/update", post(list::handle_update))
        .route("/workflows/delete", post(list::handle_delete))
        .route("/workflow", get(editor::serve_page))
        .route("/workflow/chart", post(editor::serve_draft_chart))
        .route("/workflow/save", save_route)
}

/// Returns the URL of the editor for workflow `id`.
pub fn build_editor_url(id: &str) -> String {
    format!("/workflow?id={}", format::encode_component(id))
}

async fn load_templates(context: &RequestContext) -> Result<Vec<Workflow>> {
    let response = context
        .get_workflow_client()
        .list_templates(ListTemplatesRequest {})
        .await?;
    Ok(response.into_inner().templates)
}

/// Returns whether `workflow` has the same `id`, `nodes` and `edges` as one of the factory
/// `templates`.
fn is_factory(workflow: &Workflow, templates: &[Workflow]) -> bool {
    let matches_workflow = |template: &Workflow| {
        template.id == workflow.id
            && template.nodes == workflow.nodes
            && template.edges == workflow.edges
    };
    templates.iter().any(matches_workflow)
}
