//! Selects and prints the result of a finished run.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, IsTerminal, Write},
};

use anyhow::Result;
use copse_client::{
    pages,
    run_state::{describe_outcome, find_last_bot_steps, list_done_nodes},
};
use copse_proto::v1::{ListAttemptsRequest, Node, Run, Workflow};
use serde::Serialize;
use serde_json::json;
use tonic::Status;

use crate::cli::{
    connection::Clients,
    error::ExitStatus,
    name_resolution,
    output::{self, Page},
    runs::progress,
};

/// The outputs that `--print` selects.
pub enum OutputSelection {
    LastSteps,
    Step(String),
    Output(String, String),
}

impl OutputSelection {
    pub fn parse(argument: Option<&str>, workflow: &Workflow) -> Result<Self> {
        let Some(argument) = argument else {
            return Ok(Self::LastSteps);
        };
        let mut selections = Vec::new();
        for Node { id, outputs, .. } in &workflow.nodes {
            selections.push((id.clone(), Self::Step(id.clone())));
            for name in outputs.iter().map(|port| port.name.clone()) {
                selections.push((format!("{id}.{name}"), Self::Output(id.clone(), name)));
            }
        }
        if let Some(index) = selections.iter().position(|(name, _)| name == argument) {
            return Ok(selections.swap_remove(index).1);
        }
        let message = format!(
            "--print {argument}: {} has no such step or output",
            workflow.name
        );
        let names = selections.iter().map(|(name, _)| name.as_str());
        Err(name_resolution::add_suggestions(
            Status::invalid_argument(message),
            argument,
            names,
        ))
    }
}

/// One output of a step, or the full reply of a step that has no outputs. `step` is empty for an
/// output of the workflow.
#[derive(Serialize)]
struct ResultPart {
    step: String,
    output: String,
    value: String,
}

/// Prints the result of `run` and returns the exit code. Only an accepted result goes to standard
/// output, because a pipeline may ignore the exit code. Any other result goes to standard error, or
/// to `partialResult` in JSON.
pub async fn print_result(
    clients: &Clients,
    run: &Run,
    selection: &OutputSelection,
    directory: Option<&str>,
) -> Result<ExitStatus> {
    let exit_status = ExitStatus::from(run);
    let parts = collect_parts(clients, run, selection).await?;
    let is_accepted = exit_status == ExitStatus::Success;
    if clients.is_json {
        let (outputs, result, partial_result) = if is_accepted {
            (run.outputs.clone(), parts, Vec::new())
        } else {
            (BTreeMap::new(), Vec::new(), parts)
        };
        output::print_json(&json!({
            "outputs": outputs,
            "result": result,
            "partialResult": partial_result,
            "runDir": directory,
            "run": output::to_json(run),
        }))?;
        return Ok(exit_status);
    }
    if !is_accepted && !parts.is_empty() {
        let text = format!(
            "\nPartial result, not accepted:\n\n{}\n",
            join_parts(&parts)
        );
        output::escape_lines(&text).for_each(output::print_stderr);
    }
    if let Some(failure) = &run.failure {
        let location = match failure.node_id.as_str() {
            "" => String::new(),
            node_id => format!(" at {node_id}"),
        };
        let message = format!("error: the run failed{location}: {}", failure.text);
        output::escape_lines(&message).for_each(output::print_stderr);
    }
    if let Some(outcome) = describe_outcome(run, |id| id) {
        output::print_stderr(outcome);
    }
    if !is_accepted {
        return Ok(exit_status);
    }
    for unmet_loop in &run.unmet_loops {
        let source = &unmet_loop.source;
        output::print_stderr(format!(
            "warning: {source} still asked for changes when its loop ran out"
        ));
    }
    if parts.is_empty() {
        output::print_stderr("warning: the run is done, but gave nothing to print");
    }
    let text = join_parts(&parts);
    if io::stdout().is_terminal() {
        Page::default().with_block(&text).print()?
    } else {
        io::stdout().write_all(text.as_bytes())?
    }
    Ok(exit_status)
}

fn join_parts(parts: &[ResultPart]) -> String {
    let format_part = |ResultPart {
                           step,
                           output,
                           value,
                       }: &ResultPart| {
        let terminator = if value.ends_with('\n') { "" } else { "\n" };
        match output.as_str() {
            _ if parts.len() == 1 => format!("{value}{terminator}"),
            _ if step.is_empty() => format!("## {output}\n\n{value}{terminator}"),
            "" => format!("## {step}\n\n{value}{terminator}"),
            _ => format!("## {step}.{output}\n\n{value}{terminator}"),
        }
    };
    parts.iter().map(format_part).collect::<Vec<_>>().join("\n")
}

async fn collect_parts(
    clients: &Clients,
    run: &Run,
    selection: &OutputSelection,
) -> Result<Vec<ResultPart>> {
    let workflow = progress::fetch_run_workflow(clients, run).await?;
    if matches!(selection, OutputSelection::LastSteps)
        && !workflow.outputs.is_empty()
        && !run.outputs.is_empty()
    {
        let to_part = |name: &String| {
            Some(ResultPart {
                step: String::new(),
                output: name.clone(),
                value: run.outputs.get(name)?.clone(),
            })
        };
        return Ok(workflow.outputs.iter().filter_map(to_part).collect());
    }
    let step_ids = match selection {
        OutputSelection::LastSteps => find_last_bot_steps(&workflow, run),
        OutputSelection::Step(id) | OutputSelection::Output(id, _) => HashSet::from([id.as_str()]),
    };

    // The list of a `for_each` that failed is its input, and no part of the result.
    let is_fan_out_list = |output: &str| {
        let mut fan_outs = workflow
            .nodes
            .iter()
            .filter_map(|node| node.for_each.as_ref());
        matches!(selection, OutputSelection::LastSteps)
            && run.failure.is_some()
            && fan_outs.any(|for_each| for_each.input.to_lowercase() == output.to_lowercase())
    };
    let mut parts = Vec::new();
    for node in list_done_nodes(run).filter(|node| step_ids.contains(node.id.as_str())) {
        let mut values: Vec<_> = node.outputs.clone().into_iter().collect();
        match selection {
            OutputSelection::Output(_, selected_name) => {
                values.retain(|(name, _)| name == selected_name)
            }
            _ if values.is_empty() => values.push((
                String::new(),
                fetch_last_reply(clients, run, &node.id).await?,
            )),
            _ => {}
        }
        values.retain(|(name, value)| !value.trim().is_empty() && !is_fan_out_list(name));
        parts.extend(values.into_iter().map(|(output, value)| ResultPart {
            step: node.id.clone(),
            output,
            value,
        }));
    }
    Ok(parts)
}

async fn fetch_last_reply(clients: &Clients, run: &Run, step_id: &str) -> Result<String> {
    let request = ListAttemptsRequest {
        run: run.id.clone(),
        ..Default::default()
    };
    let response = pages!(
        clients.get_workflow_client(),
        list_attempts,
        request,
        attempts
    )
    .await?;
    let attempts = response
        .attempts
        .into_iter()
        .filter(|attempt| attempt.node_id == step_id);
    let last_reply = attempts.filter_map(|attempt| attempt.reply).next_back();
    Ok(last_reply.unwrap_or_default().text)
}
