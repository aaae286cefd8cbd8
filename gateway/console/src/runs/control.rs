//! The buttons and handler that pause, resume, stop or retry a run.

use axum::Form;
use copse_client::run_state::{RunState, describe_existing_run};
use copse_proto::v1::{
    GetRunRequest, PauseRunRequest, ResumeRunRequest, RetryRunRequest, Run, RunStatus,
    StopRunRequest,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::status;
use crate::{ActionResponse, RequestContext, Result, components, format};

#[derive(Deserialize)]
pub struct ControlForm {
    run: String,
    #[serde(rename = "verb")]
    command: RunCommand,
    /// The id of the workflow that the Stage is filtered to, or empty.
    #[serde(rename = "only")]
    workflow_filter: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum RunCommand {
    Pause,
    Resume,
    Stop,
    Retry,
}

/// Renders the buttons that apply to the run's status. They share a `name`, so `patch.js` changes
/// Pause to Resume in place and keyboard focus is preserved.
pub fn render_controls(run: &Run, workflow_filter: &str) -> Markup {
    let labels: &[&str] = match run.status() {
        RunStatus::Running if run.release_pending => &["Stop"],
        RunStatus::Running if run.paused => &["Resume", "Stop"],
        RunStatus::Running => &["Pause", "Stop"],
        RunStatus::Queued => &["Stop"],
        RunStatus::Failed if run.retried_by.is_empty() => &["Retry"],
        // If the retry also failed, the Retry button is rendered for the retry run instead.
        RunStatus::Failed | RunStatus::Done | RunStatus::Unspecified => return html! {},
    };
    render_buttons(run, workflow_filter, labels)
}

/// Like [`render_controls`], but adds Retry for a failed `run` whose retry halted or requires user
/// intervention.
pub async fn load_controls(context: &RequestContext, run: &Run) -> Result<Markup> {
    if run.status() == RunStatus::Failed && !run.retried_by.is_empty() {
        let request = GetRunRequest {
            run: run.retried_by.clone(),
            with_workflow: false,
        };
        let response = context
            .get_workflow_client()
            .get_run(request)
            .await?
            .into_inner();
        let retry_run = response.run.unwrap_or_default();
        if RunState::from_run(&retry_run).is_unresolved() && retry_run.retried_by.is_empty() {
            return Ok(render_buttons(run, "", &["Retry"]));
        }
    }
    Ok(render_controls(run, ""))
}

fn render_buttons(run: &Run, workflow_filter: &str, labels: &[&str]) -> Markup {
    html! {
        form.row.controls method="post" action="/runs/steer" {
            (components::render_hidden_input("run", &run.id))
            (components::render_hidden_input("only", workflow_filter))
            @for label in labels {
                // A unique `id` prevents `patch.js` from turning another button into Stop, where a
                // second click would stop the run.
                @let id = (*label == "Stop").then(|| format!("stop-{}", run.id));
                button.small id=[id] name="verb" value=(label.to_lowercase())
                    aria-label={ (label) ": " (status::format_title(run)) } { (label) }
            }
        }
    }
}

pub async fn handle_control(
    context: RequestContext,
    Form(ControlForm {
        run,
        command,
        workflow_filter,
    }): Form<ControlForm>,
) -> Result<ActionResponse> {
    let mut client = context.get_workflow_client();
    match command {
        RunCommand::Pause => drop(client.pause_run(PauseRunRequest { run }).await?),
        RunCommand::Resume => drop(client.resume_run(ResumeRunRequest { run }).await?),
        RunCommand::Stop => drop(client.stop_run(StopRunRequest { run }).await?),
        RunCommand::Retry => {
            let response = client
                .retry_run(RetryRunRequest { run, budget: None })
                .await?;
            let response = response.into_inner();
            let run = response.run.unwrap_or_default();
            let action =
                ActionResponse::navigate_to(format::build_stage_url(&workflow_filter, &run.id));
            if response.already {
                return Ok(action.with_notice(describe_existing_run(&run)));
            }
            return Ok(action);
        }
    }
    Ok(ActionResponse::refresh_page())
}
