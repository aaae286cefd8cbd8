//! Loads and renders a run's event log.

use copse_client::pages;
use copse_proto::v1::{ListRunEventsRequest, Run, RunEvent, RunEventKind as Kind};
use maud::{Markup, html};

use super::{RunDetails, status};
use crate::{RequestContext, Result, components::StatusColor, format};

pub async fn load_events(context: &RequestContext, run_id: &str) -> Result<Vec<RunEvent>> {
    let request = ListRunEventsRequest {
        run: run_id.into(),
        ..Default::default()
    };
    let response = pages!(
        context.get_workflow_client(),
        list_run_events,
        request,
        events
    )
    .await?;
    Ok(response.events)
}

/// Renders the log. Each event's time is relative to the run's `queued_at`.
pub fn render_log(RunDetails { run, log, .. }: &RunDetails) -> Markup {
    html! {
        .log id={"log-" (run.id)} role="log" aria-label="Log" tabindex="0" data-follow {
            @for event in log {
                p.(get_event_color(event.kind(), run).to_css_class()) {
                    time datetime=(event.at.unwrap_or_default().to_string()) {
                        (format::format_elapsed(run.queued_at, event.at))
                    }
                    " "
                    span { (event.text) }
                }
            }
        }
    }
}

fn get_event_color(kind: Kind, run: &Run) -> StatusColor {
    match kind {
        Kind::Done => status::get_label_and_color(run).1,
        Kind::StepDone => StatusColor::Success,
        Kind::Failed | Kind::StepFailed => StatusColor::Danger,
        Kind::StepStarted => StatusColor::Active,
        Kind::Paused
        | Kind::AnswerNeeded
        | Kind::StepRestarted
        | Kind::LoopUnmet
        | Kind::OfferMissed
        | Kind::LateReply => StatusColor::Warning,
        _ => StatusColor::Neutral,
    }
}
