//! The Runs view, and the run components that it shares with the Stage.

pub mod approval;
mod attempts;
mod children;
pub mod control;
mod history;
pub mod lanes;
pub mod log;
mod page;
pub mod status;

use axum::{
    Router,
    routing::{get, post},
};
use copse_proto::v1::{GetRunRequest, Run, RunEvent, Workflow};
use maud::{Markup, html};

use super::{RequestContext, Result, flowchart, format};

pub fn build_router() -> Router {
    Router::new()
        .route("/runs", get(history::serve_page))
        .route("/runs/steer", post(control::handle_control))
        .route("/runs/answer", post(approval::handle_answer))
        .route("/run/{id}", get(page::serve_page))
}

pub fn build_run_url(run_id: &str) -> String {
    format!("/run/{}", format::encode_component(run_id))
}

/// A run with its full text fields, its workflow and its log.
pub struct RunDetails {
    pub run: Run,
    pub workflow: Workflow,
    pub log: Vec<RunEvent>,
    /// The flowchart with each step's status, in a scrollable container.
    pub chart: Markup,
}

impl RunDetails {
    /// Loads run `id` before its log, so that a finished run's log includes its last event.
    pub async fn load(context: &RequestContext, id: &str) -> Result<Self> {
        let request = GetRunRequest {
            run: id.into(),
            with_workflow: true,
        };
        let response = context
            .get_workflow_client()
            .get_run(request)
            .await?
            .into_inner();
        let run = response.run.unwrap_or_default();
        let workflow = response.workflow.unwrap_or_default();
        let log = log::load_events(context, id).await?;
        let details = flowchart::run_blocking(|| Self {
            chart: render_chart(&workflow, &run),
            run,
            workflow,
            log,
        });
        Ok(details.await?)
    }
}

fn render_chart(workflow: &Workflow, run: &Run) -> Markup {
    html! {
        .chart role="group" aria-label="Steps" tabindex="0" { (flowchart::render_responsive(workflow, run)) }
    }
}
