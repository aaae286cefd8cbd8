//! The templates of the inspector's panels, which `inspector.js` populates from the draft.
//!
//! A control's `name` is the path of its field, and `data-as` is the field's type unless it is text
//! or a checkbox. An element with `data-for` is shown only for the listed kinds of node or edge.

use maud::{Markup, html};

use crate::components;

const FAIL_AT_MAX_HINT: &str = "By default an unmet output fails the run, unless a condition on \
    another edge from the same step reads that output.";

pub fn render_templates() -> Markup {
    html! {
        template #workflow-panel { (render_workflow_panel()) }
        template #node-panel { (render_node_panel()) }
        template #edge-panel { (render_edge_panel()) }
        template #inputs-row { (render_port_row("Input", true)) }
        template #outputs-row { (render_port_row("Output", false)) }
    }
}

fn render_workflow_panel() -> Markup {
    html! {
        header { h2 { "Workflow" } }
        p.muted {
            "Select a step or an edge to see it. "
            span.editing-only { "Drag a step, or use the arrow keys, to move it. Drag from its dot to connect it." }
        }
        (render_text_field("Name", "name", ""))
        (render_textarea_field("Description", "description", 3))
        .pair {
            (render_number_field("Runs at once", "max_concurrent"))
            (render_number_field("Step timeout (min)", "step_timeout_minutes"))
        }
        (components::render_field("Triggers", "Words that route a card here, one to a line.", html! {
            textarea name="triggers" data-as="lines" rows="2" {}
        }))
        (render_text_field("Schedule label", "schedule_label", "For display. It schedules nothing."))
        (render_checkbox("Keep each run on one host", "same_host"))
        (render_json_field("Params", "params"))
        (render_words_field("Run outputs", "outputs", "Default: those of the final steps."))
        .pair {
            (render_number_field("Token budget", "budget.max_tokens"))
            (render_number_field("Cost budget (µ$)", "budget.max_cost_micros"))
        }
        (render_json_field("Schedule", "schedule"))
        (render_json_field("Webhook", "webhook"))
    }
}

fn render_node_panel() -> Markup {
    html! {
        (render_header("Step", "Remove step"))
        .pair { (render_text_field("Name", "name", "")) (render_text_field("Id", "id", "")) }
        (components::render_field("Taken by", "", html! {
            select name="approval" data-as="presence" {
                option value="" { "A bot" }
                option value="yes" { "A person, who approves" }
            }
        }))
        (render_textarea_field("Role", "role", 1))
        (render_textarea_field("Prompt", "prompt", 6))
        .stack data-for="approval" {
            (render_number_field("Days to answer", "approval.timeout_days"))
            (components::render_field("Approvers", "A holder or group:ISSUER:GROUP on each line. If empty, any owner or approver may answer.", html! {
                textarea name="approval.approvers" data-as="lines" rows="2" spellcheck="false" {}
            }))
        }
        (render_port_list("Inputs", "inputs", "Add input"))
        (render_port_list("Outputs", "outputs", "Add output"))
        fieldset {
            legend { "Edges" }
            ul.edges {}
            .connect.editing-only {
                select data-nodes aria-label="Connect to" {}
                button.small type="button" name="add-edge" { "Add edge" }
            }
        }
        .stack data-for="bot" {
            (render_text_field("Model", "model", "Empty leaves it to the host."))
            (render_words_field("Tools", "tools", "Connectors that it may call, such as github."))
            (render_text_field("Modelled on bot", "bot_id", "The id or name of a local bot. Its prompt precedes this one."))
            (render_text_field("Agent", "agent", "Such as codex. Empty leaves it to the host."))
            (components::render_field("Permissions", "They can only narrow the host's.", html! {
                select name="permissions" {
                    option value="" { "The host's" }
                    option value="PERMISSIONS_READ_ONLY" { "Read-only" }
                    option value="PERMISSIONS_WORKSPACE" { "Workspace" }
                    option value="PERMISSIONS_FULL" { "Full" }
                }
            }))
            (render_text_field("Assignee", "assignee", "A tree bot that takes the step, and may delegate."))
            (render_textarea_field("Shell command", "command", 1))
            (render_text_field("Called workflow", "workflow", ""))
            .pair {
                (render_text_field("Wait for signal", "wait.signal", ""))
                (render_text_field("Signal timeout", "wait.timeout", ""))
            }
            (render_text_field("Wait for duration", "wait.duration", "In seconds, such as 600s."))
            .pair {
                (render_text_field("For each item of", "for_each.input", ""))
                (render_number_field("Items at once", "for_each.max_parallel"))
            }
            (render_words_field("Host labels", "runs_on", ""))
            (render_number_field("Most attempts", "retry.max_attempts"))
            .pair {
                (render_text_field("First retry delay", "retry.initial_delay", ""))
                (render_text_field("Longest retry delay", "retry.max_delay", ""))
            }
        }
        (render_checkbox("Try once more after a failure", "fail_once"))
        (components::render_field("Early ends", "Whether it is told how to end the run early.", html! {
            select name="early_end_guidance" data-as="maybe" {
                option value="" { "By its name" }
                option value="true" { "On" }
                option value="false" { "Off" }
            }
        }))
        .pair {
            @for (label, name) in [("Position x", "position.x"), ("Position y", "position.y")] {
                (components::render_field(label, "", html! {
                    input name=(name) data-as="number" placeholder="Automatic" autocomplete="off";
                }))
            }
        }
    }
}

fn render_edge_panel() -> Markup {
    html! {
        (render_header("Edge", "Remove edge"))
        .pair {
            @for (label, name) in [("From", "source"), ("To", "target")] {
                (components::render_field(label, "", html! { select name=(name) data-as="node" data-nodes {} }))
            }
        }
        (components::render_field("Taken", "", html! {
            select name="kind" data-as="kind" {
                option value="plain" { "Always" }
                option value="when" { "On a condition" }
                option value="otherwise" { "Otherwise" }
                option value="loop" { "As a loop" }
                option value="on_fail" { "To recover from a failure" }
            }
        }))
        p.muted data-for="plain" { "The second step waits until the first is done." }
        p.muted data-for="otherwise" { "Taken if none of the first step's conditions holds." }
        .stack data-for="when" {
            (render_condition_fields("If output", "when"))
            p.muted { "A step that no taken edge reaches is skipped." }
        }
        .stack data-for="loop" {
            (render_condition_fields("Until output", "loop.until"))
            (render_number_field("Most passes", "loop.max"))
            (components::render_field("If still unmet then", FAIL_AT_MAX_HINT, html! {
                select name="loop.fail_at_max" data-as="maybe" {
                    option value="" { "Default" }
                    option value="true" { "Fail the run" }
                    option value="false" { "Continue" }
                }
            }))
            p.muted { "It leads back to an earlier step. With no output named, it makes every pass." }
        }
        .stack data-for="on_fail" {
            (render_number_field("Most recoveries", "on_fail.max"))
            p.muted { "When the first step fails, the run goes back to the second." }
        }
        datalist #outputs {}
    }
}

fn render_header(title: &str, remove_label: &str) -> Markup {
    html! {
        header {
            h2 tabindex="-1" { (title) }
            button.small.quiet.editing-only type="button" name="remove" { (remove_label) }
            button.small.quiet type="button" name="close" aria-label="Back to the workflow" { "✕" }
        }
    }
}

fn render_text_field(label: &str, name: &str, hint: &str) -> Markup {
    components::render_field(label, hint, html! { input name=(name) autocomplete="off"; })
}

fn render_textarea_field(label: &str, name: &str, row_count: u8) -> Markup {
    components::render_field(
        label,
        "",
        html! { textarea name=(name) rows=(row_count) {} },
    )
}

fn render_words_field(label: &str, name: &str, hint: &str) -> Markup {
    let control =
        html! { input name=(name) data-as="words" autocomplete="off" spellcheck="false"; };
    components::render_field(label, hint, control)
}

fn render_json_field(label: &str, name: &str) -> Markup {
    let control = html! { textarea name=(name) data-as="json" rows="2" spellcheck="false" {} };
    components::render_field(label, "As JSON.", control)
}

fn render_number_field(label: &str, name: &str) -> Markup {
    let control = html! {
        input name=(name) data-as="count" inputmode="numeric" placeholder="Default" autocomplete="off";
    };
    components::render_field(label, "", control)
}

fn render_checkbox(label: &str, name: &str) -> Markup {
    html! { label.check { input type="checkbox" name=(name); (label) } }
}

fn render_condition_fields(label: &str, path: &str) -> Markup {
    let output_input = html! { input name={ (path) ".output" } list="outputs" autocomplete="off"; };
    html! { .pair { (components::render_field(label, "", output_input)) (render_text_field("Equals", &format!("{path}.eq"), "")) } }
}

fn render_port_list(title: &str, field_name: &str, add_label: &str) -> Markup {
    html! {
        fieldset {
            legend { (title) }
            ul.ports data-list=(field_name) {}
            button.small.editing-only type="button" name="add-port" value=(field_name) { (add_label) }
        }
    }
}

/// Renders the row of one input or output. `inspector.js` prefixes each `name` with the row's field
/// path.
fn render_port_row(kind: &str, has_required_checkbox: bool) -> Markup {
    html! {
        li.port {
            input name="name" aria-label={ (kind) " name" } autocomplete="off" spellcheck="false";
            @if has_required_checkbox { (render_checkbox("Required", "required")) }
            button.small.quiet.editing-only type="button" name="remove-port"
                aria-label={ "Remove " (kind.to_lowercase()) } { "✕" }
        }
    }
}

#[cfg(test)]
mod tests {
    use copse_proto::get_descriptor_pool;

    use super::*;

    #[test]
    fn every_user_editable_field_has_a_control() {
        let server_set_fields = ["id", "version", "authored_by", "authors", "saved_by"];
        let panels = [
            ("Workflow", render_workflow_panel(), &server_set_fields[..]),
            ("Node", render_node_panel(), &[]),
            ("Edge", render_edge_panel(), &[]),
        ];
        for (message, panel, exempt_fields) in panels {
            let message = get_descriptor_pool().get_message_by_name(&format!("copse.v1.{message}"));
            for field in message.unwrap().fields() {
                let name = field.name();
                let patterns = [("name", "\""), ("name", "."), ("data-list", "\"")];
                let has_control = |(attribute, terminator)| {
                    panel
                        .0
                        .contains(&format!("{attribute}=\"{name}{terminator}"))
                };
                let is_on_canvas = ["nodes", "edges"].contains(&name);
                assert!(
                    patterns.into_iter().any(has_control)
                        || is_on_canvas
                        || exempt_fields.contains(&name),
                    "{name}"
                );
            }
        }
    }
}
