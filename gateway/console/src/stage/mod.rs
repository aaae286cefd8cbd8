//! The Stage view, which lists the running runs and displays the details of the selected run.

mod assign;
mod reset;
mod run_list;

use std::collections::{BTreeSet, HashMap};

use axum::{
    Router,
    extract::Query,
    routing::{get, post},
};
use copse_proto::v1::{GetWorkflowRequest, Run, Workflow};
use futures_util::future::try_join_all;
use maud::{Markup, html};
use serde::Deserialize;
use tonic::Code;

use self::run_list::RunList;
use super::{
    ActionResponse, Page, RequestContext, Result, Topic, components, format,
    runs::{self, RunDetails, approval, lanes::LaneSnapshot, log, status},
    workflows,
};

pub fn build_router() -> Router {
    Router::new()
        .route("/stage", get(serve_page))
        .route("/stage/assign", post(assign::handle_assign))
        .route("/stage/reset", post(reset::handle_reset))
}

/// Navigates to `run_id` on the Stage. If `is_existing` is true, the task already had this run, and
/// no new run was started.
fn show_new_run(workflow: &str, run_id: &str, is_existing: bool) -> ActionResponse {
    let action = ActionResponse::navigate_to(format::build_stage_url(workflow, run_id));
    if is_existing {
        action.with_notice("This task has a run already, so no other was started.")
    } else {
        action
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StageQuery {
    workflow: String,
    run: String,
    /// The page token of the card list in the Assign dialog.
    #[serde(rename = "cards")]
    card_page_token: String,
}

async fn serve_page(context: RequestContext, Query(query): Query<StageQuery>) -> Result<Page> {
    let (lanes, cards_response) = tokio::try_join!(
        LaneSnapshot::load(&context, &query.workflow),
        assign::list_open_cards(&context, &query.card_page_token),
    )?;
    let run_list = RunList::from_lanes(&lanes);
    let focused_id = match query.run.as_str() {
        "" => run_list.get_default_run().map(|run| run.id.as_str()),
        selected_id => Some(selected_id),
    };
    let details_future = async {
        match focused_id {
            Some(run_id) => RunDetails::load(&context, run_id).await.map(Some),
            None => Ok(None),
        }
    };
    let (details, workflows_by_id) = tokio::try_join!(
        details_future,
        load_workflows(&context, run_list.iter_runs())
    )?;

    let actions = html! {
        form.filters action="/stage" data-patch { (lanes.render_workflow_filter()) }
        (reset::render_dialog_button(&lanes, &context))
        (assign::render_dialog_button())
    };
    let body = html! {
        .stage {
            (components::render_heading("Stage", lanes.render_counts(), actions))
            @if let Some(details) = &details {
                #scene {
                    (run_list.render(&workflows_by_id, &details.run.id))
                    (render_focused_run(details, &lanes, &context))
                }
            } @else {
                #no-runs.card { (render_empty_state()) }
            }
            (assign::render_dialog(&lanes, &cards_response, &query))
            (reset::render_dialog(&lanes))
        }
    };
    let page = Page::new("Stage", body).with_topic(Topic::Lane {
        id: lanes.workflow_filter,
    });
    Ok(page
        .with_script("stage.js")
        .with_script("scroll_into_view.js")
        .with_wide_layout())
}

/// Loads the workflows of `runs`, keyed by id. They provide the step names.
async fn load_workflows(
    context: &RequestContext,
    runs: impl Iterator<Item = &Run>,
) -> Result<HashMap<String, Workflow>> {
    let ids: BTreeSet<_> = runs.map(|run| run.workflow_id.clone()).collect();
    let workflows = try_join_all(ids.into_iter().map(|workflow| async move {
        let request = GetWorkflowRequest { workflow };
        match context.get_workflow_client().get_workflow(request).await {
            // The workflow was deleted after its lane was read.
            Err(status) if status.code() == Code::NotFound => Ok(None),
            response => response.map(|response| response.into_inner().workflow),
        }
    }));
    let workflows = workflows.await?.into_iter().flatten();
    Ok(workflows
        .map(|workflow| (workflow.id.clone(), workflow))
        .collect())
}

fn render_focused_run(
    details: &RunDetails,
    lanes: &LaneSnapshot,
    context: &RequestContext,
) -> Markup {
    let RunDetails { run, workflow, .. } = details;
    let usage = status::format_usage(run.usage);
    html! {
        #focus.stack data-run=(run.id) {
            (approval::render_forms(details, context))
            section.card.stack.close-up id={"focus-" (run.id)} aria-label="The run in focus" {
                header {
                    div {
                        h2 { (status::format_title(run)) " " (status::render_tag(run)) }
                        p.muted {
                            (lanes.get_workflow_name(&run.workflow_id)) " · "
                            (status::format_done_steps(run)) " steps"
                            @if !usage.is_empty() { " · " (usage) }
                        }
                    }
                    .row {
                        a.button.small.quiet href=(workflows::build_editor_url(&run.workflow_id)) { "Edit workflow" }
                        a.button.small href=(runs::build_run_url(&run.id)) { "Details" }
                    }
                }
                (status::render_notices(run, workflow))
                (details.chart)
            }
            (components::render_card("log", "Log", log::render_log(details)))
        }
    }
}

fn render_empty_state() -> Markup {
    let hint = html! {
        p {
            "Assign a task to a workflow, and watch it go from step to step. A host carries the "
            "steps out: start one with " code { "copse host --exec COMMAND" } "."
        }
        (components::render_dialog_button(assign::DIALOG_ID, "Assign the first task"))
    };
    components::render_empty_state("Nothing is running", hint)
}
