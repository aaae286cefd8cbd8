//! The forms and handlers that reclaim or abandon a concept.

use axum::Form;
use copse_proto::v1::{Channel, Concept, ConceptStatus, FinishConceptRequest, ReclaimRequest};
use maud::{Markup, html};
use serde::Deserialize;

use super::format_goal;
use crate::{ActionResponse, RequestContext, Result, components};

#[derive(Deserialize)]
pub struct ReclaimForm {
    channel: String,
    concept: String,
    new_owner: String,
}

#[derive(Deserialize)]
pub struct AbandonForm {
    channel: String,
    concept: String,
    result: String,
}

/// Renders the actions for an open `concept`. The live members of `work_channel` are suggested as
/// its new owner.
pub fn render_actions(concept: &Concept, work_channel: &Channel) -> Markup {
    let common_fields = html! {
        (components::render_hidden_input("channel", &concept.channel))
        (components::render_hidden_input("concept", &concept.id))
        p { strong { (format_goal(concept)) } }
    };
    let owner_input =
        html! { input name="new_owner" list="live-agents" required autocomplete="off"; };
    let reclaim_fields = html! {
        (common_fields)
        p.muted {
            "The new owner gets all that dead agents hold at and beneath it, and they are fenced off. "
            "Live agents keep their work."
        }
        (components::render_field("New owner", "Any agent's id.", owner_input))
        datalist #live-agents {
            @for member in work_channel.members.iter().filter(|member| !member.presumed_dead && !member.fenced) {
                option value=(member.agent) {}
            }
        }
    };
    let abandon_fields = html! {
        (common_fields)
        p.muted { "This ends it and everything beneath it, for good." }
        (components::render_field("Reason", "It becomes the result.", html! { textarea name="result" rows="3" {} }))
    };
    html! {
        .row {
            @if concept.reclaimable {
                button #reclaim-opener.primary type="button" data-open="reclaim" { "Reclaim" }
            }
            (components::render_dialog_button("abandon", "Abandon"))
        }
        (components::render_dialog("reclaim", "Reclaim this work", "/channels/reclaim", reclaim_fields, components::render_primary_button("Reclaim")))
        (components::render_dialog("abandon", "Abandon this work?", "/channels/abandon", abandon_fields, components::render_danger_button("Abandon")))
    }
}

pub async fn handle_reclaim(
    context: RequestContext,
    Form(form): Form<ReclaimForm>,
) -> Result<ActionResponse> {
    let request = ReclaimRequest {
        channel: form.channel,
        concept: form.concept,
        new_owner: form.new_owner.trim().into(),
    };
    let response = context
        .get_channel_client()
        .reclaim(request)
        .await?
        .into_inner();
    let owner = response
        .concepts
        .first()
        .map_or("", |concept| &concept.owner);
    Ok(ActionResponse::refresh_page().with_notice(format!("{owner} has the work now.")))
}

pub async fn handle_abandon(
    context: RequestContext,
    Form(form): Form<AbandonForm>,
) -> Result<ActionResponse> {
    let request = FinishConceptRequest {
        channel: form.channel,
        concept: form.concept,
        status: ConceptStatus::Abandoned.into(),
        result: form.result,
        ..Default::default()
    };
    context.get_channel_client().finish_concept(request).await?;
    Ok(ActionResponse::refresh_page().with_notice("The work was abandoned."))
}
