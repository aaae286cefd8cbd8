//! The form and handler that submit the result of a pending approval step.

use std::collections::HashMap;

use axum::Form;
use copse_core::Error;
use copse_proto::v1::{AnswerStepRequest, OutputChoices, RunNode};
use maud::{Markup, html};

use super::{RunDetails, status};
use crate::{ActionResponse, RequestContext, Result, components, format};

/// The prefixes of an output's form fields. A selected choice takes precedence over typed text.
const CHOICE_FIELD_PREFIX: &str = "chosen.";
const TEXT_FIELD_PREFIX: &str = "typed.";

/// Renders a form for each pending approval step of `details.run`.
pub fn render_forms(details: &RunDetails, context: &RequestContext) -> Markup {
    html! {
        @for node in details.run.iter_awaiting_nodes() {
            // The id includes the attempt number, so that input does not carry over to the next
            // attempt.
            @let id = format!("answer-{}-{}-{}", details.run.id, node.id, node.attempts);
            section.card.stack.approval id=(id) {
                .row.spread {
                    h2 { (status::get_step_name(&details.workflow, &node.id)) " needs your answer" }
                    @if node.deadline.is_some() {
                        small.muted { "Expires " (format::render_time(node.deadline)) }
                    }
                }
                @if node.attempts > 1 {
                    p.note.warn {
                        "This is question " (node.attempts) " of this step. The work, or what follows "
                        "your answer, may have changed since you last read it."
                    }
                }
                (components::render_text_block("Question", node.question.trim()))
                @if !node.approvers.is_empty() { p.muted { "Approvers: " (node.approvers.join(", ")) } }
                @if context.can_answer_approvals() {
                    (render_form(details, node))
                } @else {
                    p.muted { "Only the owner or an approver may answer." }
                }
            }
        }
    }
}

fn render_form(RunDetails { run, workflow, .. }: &RunDetails, node: &RunNode) -> Markup {
    let specs = workflow.nodes.iter().filter(|spec| spec.id == node.id);
    let comment_input = html! { textarea name="text" rows="2" {} };
    html! {
        form.stack method="post" action="/runs/answer" {
            (components::render_hidden_input("run", &run.id))
            (components::render_hidden_input("node", &node.id))
            (components::render_hidden_input("attempt", node.attempts))
            @for output_spec in specs.flat_map(|spec| &spec.outputs) {
                (render_output_field(&output_spec.name, &node.choices))
            }
            (components::render_field("Comment", "The bots read it if the work goes back to them.", comment_input))
            .row {
                (components::render_primary_button(if node.choices.is_empty() { "Approve" } else { "Send the answer" }))
                button name="failed" value="true" { "Fail the step" }
            }
        }
    }
}

fn render_output_field(name: &str, choices: &[OutputChoices]) -> Markup {
    let (choice_field, text_field) = (
        format!("{CHOICE_FIELD_PREFIX}{name}"),
        format!("{TEXT_FIELD_PREFIX}{name}"),
    );
    let Some(choices) = choices.iter().find(|entry| entry.output == name) else {
        return components::render_field(
            name,
            "",
            html! { textarea name=(text_field) rows="2" {} },
        );
    };
    html! {
        fieldset.choices {
            legend { (name) }
            .row {
                @for value in &choices.values {
                    label.choice { input type="radio" name=(choice_field) value=(value); (value) }
                }
                @if choices.takes_others {
                    label.choice {
                        input.other type="radio" name=(choice_field) value=""; "Something else"
                    }
                    input.if-other name=(text_field) aria-label={"Another value for " (name)};
                }
            }
        }
    }
}

pub async fn handle_answer(
    context: RequestContext,
    Form(fields): Form<HashMap<String, String>>,
) -> Result<ActionResponse> {
    let request = parse_request(&fields)?;
    let notice = if request.failed {
        "You failed the step."
    } else {
        "Your answer was sent."
    };
    context.get_workflow_client().answer_step(request).await?;
    Ok(ActionResponse::refresh_page().with_notice(notice))
}

fn parse_request(fields: &HashMap<String, String>) -> Result<AnswerStepRequest> {
    let get_field = |name| fields.get(name).cloned().unwrap_or_default();
    let get_outputs = |prefix| {
        let non_empty_fields = fields.iter().filter(|(_, value)| !value.is_empty());
        non_empty_fields.filter_map(move |(name, value)| {
            Some((name.strip_prefix(prefix)?.to_owned(), value.clone()))
        })
    };
    let attempt = get_field("attempt").parse();
    Ok(AnswerStepRequest {
        run: get_field("run"),
        node: get_field("node"),
        attempt: attempt.map_err(|_| Error::invalid_field("attempt", "must be a number"))?,
        outputs: get_outputs(TEXT_FIELD_PREFIX)
            .chain(get_outputs(CHOICE_FIELD_PREFIX))
            .collect(),
        text: get_field("text"),
        failed: fields.contains_key("failed"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_form_offers_only_values_that_the_service_accepts() {
        let render_field = |takes_others| {
            let choices = OutputChoices {
                output: "decision".into(),
                values: vec!["approve".into(), "no".into()],
                takes_others,
            };
            render_output_field("decision", &[choices]).into_string()
        };
        assert!(render_field(false).contains(r#"name="chosen.decision" value="no""#));
        assert!(!render_field(false).contains("Something else"));
        assert!(render_field(true).contains("Something else"));
    }

    #[test]
    fn a_selected_choice_overrides_typed_text() {
        let fields = [
            ("attempt", "2"),
            ("chosen.decision", "approve"),
            ("typed.decision", "revise"),
            ("chosen.size", ""),
            ("typed.size", "large"),
            ("typed.note", ""),
        ];
        let fields = fields.map(|(name, value)| (name.into(), value.into()));
        let request = parse_request(&fields.into()).unwrap();
        let outputs: Vec<_> = request
            .outputs
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect();
        assert_eq!(outputs, [("decision", "approve"), ("size", "large")]);
        assert_eq!((request.attempt, request.failed), (2, false));
    }
}
