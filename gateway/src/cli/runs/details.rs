//! Renders the output of `copse runs list` and `copse runs show`.

use anyhow::{Error, Result};
use copse_client::{
    format,
    run_state::{count_done_steps, describe_outcome, describe_wait, find_last_bot_steps},
};
use copse_core::text::{quote_text, truncate_with_ellipsis};
use copse_proto::v1::*;
use tonic::Status;

use super::{children::DescendantWaits, delegation_tree::DelegationTree, view};
use crate::cli::{
    error::Hint,
    output::{BOLD, DIM, Page, Text, align_columns, apply_style, quote_shell_argument},
};

/// The maximum length of an output in the table of steps. `--step` shows the full output.
const MAX_CELL_CHARS: usize = 200;

pub fn render_table(runs: &[Run]) -> Page {
    let rows = runs.iter().map(|run| {
        let progress_text = format!("{}/{}", count_done_steps(run), run.nodes.len());
        [
            apply_style(&run.id, DIM),
            Text::from(&run.workflow_id),
            view::format_status(run),
            if run.nodes.is_empty() {
                ""
            } else {
                &progress_text
            }
            .into(),
            format::format_age(run.queued_at).into(),
            match (run.parent_node_id.as_str(), run.item_index) {
                _ if !run.assignee_id.is_empty() => {
                    format!("{}: {}", run.assignee_name, view::get_title(run)).into()
                }
                ("", _) => view::get_title(run).into(),
                (node_id, None) => format!("{node_id}: {}", view::get_title(run)).into(),
                (node_id, Some(index)) => format!("{node_id}, item {index}").into(),
            },
        ]
    });
    Page::default().with_table(["ID", "WORKFLOW", "STATE", "STEPS", "ADDED", "TITLE"], rows)
}

pub fn render_details(
    run_response: &GetRunResponse,
    descendants: &DescendantWaits,
    tree: &DelegationTree,
) -> Page {
    let run = &run_response.run.clone().unwrap_or_default();
    let workflow = run_response.workflow.clone().unwrap_or_default();
    let task = run.task.clone().unwrap_or_default();
    let workspace = run.workspace.clone().unwrap_or_default();
    let duration = run
        .started_at
        .map(|_| format::format_elapsed(run.started_at, run.ended_at));
    let unmet_loops = run
        .unmet_loops
        .iter()
        .map(|unmet_loop| format!("{} → {}", unmet_loop.source, unmet_loop.target));
    let params = task
        .params
        .iter()
        .map(|(name, value)| format!("{name}: {}", truncate_with_ellipsis(value, MAX_CELL_CHARS)));
    let step_rows = run.nodes.iter().map(|node| {
        let [name, state, attempt] = view::format_step(run, node, "●");
        let first_output_line = node.outputs.values().flat_map(|value| value.lines()).next();
        [
            name,
            state,
            attempt,
            match node.answered_by.as_str() {
                "" => Text::from(&node.host_id),
                name => format!("by {name}").into(),
            },
            apply_style(
                truncate_with_ellipsis(first_output_line.unwrap_or_default(), MAX_CELL_CHARS),
                DIM,
            ),
        ]
    });
    let mut page = Page::from_line(apply_style(&task.title, BOLD))
        .with_fields([
            ("id", Text::from(&run.id)),
            ("state", view::format_status(run)),
            (
                "workflow",
                format!("{}, version {}", run.workflow_id, run.workflow_version).into(),
            ),
            ("bot", Text::from(&run.assignee_name)),
            ("task id", Text::from(&task.id)),
            ("parent", Text::from(&run.parent_run_id)),
            ("retry of", Text::from(&run.retry_of)),
            ("retried by", Text::from(&run.retried_by)),
            ("workspace", Text::from(&workspace.path)),
            ("branch", Text::from(&workspace.branch)),
            ("started by", Text::from(run.get_starter_name())),
            ("paused by", Text::from(&run.paused_by)),
            ("stopped by", Text::from(&run.stopped_by)),
            ("added", format::format_age(run.queued_at).into()),
            ("time", duration.unwrap_or_default().into()),
            ("used", format::format_usage(run.usage).into()),
            (
                "used earlier",
                format::format_usage(run.retried_usage).into(),
            ),
            ("budget", format::format_budget(run.budget).into()),
            (
                "unmet loops",
                unmet_loops.collect::<Vec<_>>().join(", ").into(),
            ),
        ])
        .with_section("Brief", &task.brief)
        .with_section("Params", &params.collect::<Vec<_>>().join("\n"))
        .with_line("")
        .with_rows(align_columns(step_rows));
    if !tree.is_empty() {
        page = page
            .with_line("")
            .with_rows(tree.render_rows(run, "●", usize::MAX));
    }
    for node in &run.nodes {
        page = page.with_section(
            &format!("Waiting at {}", node.id),
            &describe_wait(node).unwrap_or_default(),
        );
    }
    for wait in &descendants.step_waits {
        page = page.with_section(&format!("Waiting at {}", wait.label), &wait.description);
    }
    for run in [run].into_iter().chain(&descendants.awaiting_runs) {
        for node in run.iter_awaiting_nodes() {
            page = page
                .with_section(&format!("Question at {}", node.id), node.question.trim())
                .with_section("Approvers", &node.approvers.join(", "))
                .with_section("To answer", &view::format_answer_commands(run, node));
        }
    }
    let has_children = run.nodes.iter().any(|node| node.children.is_some());
    let children_hint = format!(
        "\n`copse runs list --parent {}` lists its child runs.",
        run.id
    );
    let queued_hint = "\nIt starts when the workflow has a free slot: see its max_concurrent.";
    append_outcome(page, run, &workflow)
        .with_hint_if(has_children, children_hint)
        .with_hint_if(run.status() == RunStatus::Queued, queued_hint)
        .with_hint_if(
            view::needs_start_host_hint(run) || descendants.needs_start_host_hint(),
            format!("\n{}", view::START_HOST_HINT),
        )
}

/// Appends the failure of `run` to `page`, or else its outcome and the outputs of its last steps.
pub fn append_outcome(mut page: Page, run: &Run, workflow: &Workflow) -> Page {
    if let Some(failure) = &run.failure {
        let (id, step) = (&run.id, quote_shell_argument(&failure.node_id));
        let show_hint = format!("`copse runs show {id} --step {step}` shows its attempts.");
        let retry_hint = match run.retried_by.as_str() {
            _ if !run.parent_run_id.is_empty() => {
                format!(
                    "\n`copse runs show {}` shows its parent.",
                    run.parent_run_id
                )
            }
            "" => format!("\n`copse runs retry {id}` tries again, and keeps the finished steps."),
            retry_id => format!("\nIt was retried: `copse runs show {retry_id}` shows that run."),
        };
        let mut nodes = run.nodes.iter();
        let has_attempts = nodes.any(|node| node.id == failure.node_id && node.children.is_none());
        return page
            .with_section("Failure", &failure.text)
            .with_hint(retry_hint)
            .with_hint_if(has_attempts, show_hint);
    }
    if !run.is_finished() {
        return page;
    }
    page = page.with_section(
        "Outcome",
        &describe_outcome(run, |id| id).unwrap_or_default(),
    );
    if !workflow.outputs.is_empty() {
        let outputs = run.outputs.iter();
        return outputs.fold(page, |page, (name, value)| page.with_section(name, value));
    }
    let last_step_ids = find_last_bot_steps(workflow, run);
    for node in run
        .nodes
        .iter()
        .filter(|node| last_step_ids.contains(&*node.id))
    {
        for (name, value) in &node.outputs {
            page = page.with_section(&format!("{name}, from {}", node.id), value);
        }
        let (id, step) = (&run.id, quote_shell_argument(&node.id));
        let show_hint = format!("`copse runs show {id} --step {step}` shows that step's reply.");
        page = page.with_hint_if(node.outputs.is_empty(), show_hint);
    }
    page
}

/// Returns the node whose id is `query`, or else the node whose id or name matches `query`
/// case-insensitively.
pub fn find_step<'a>(run_response: &'a GetRunResponse, query: &str) -> Result<&'a Node> {
    let nodes = run_response
        .workflow
        .as_ref()
        .map_or(&[][..], |workflow| &workflow.nodes);
    let normalized_query = query.to_lowercase();
    let is_match = |node: &&Node| {
        [&node.id, &node.name]
            .iter()
            .any(|name| name.to_lowercase() == normalized_query)
    };
    let status = match (
        nodes.iter().find(|node| node.id == query),
        &nodes.iter().filter(is_match).collect::<Vec<_>>()[..],
    ) {
        (Some(node), _) | (None, &[node]) => return Ok(node),
        (None, []) => Status::not_found(format!("the run has no step {}", quote_text(query))),
        (None, _) => {
            Status::invalid_argument(format!("several steps are named {}", quote_text(query)))
        }
    };
    let ids: Vec<_> = nodes.iter().map(|node| node.id.as_str()).collect();
    Err(Error::new(status).context(Hint(format!("Its steps are {}.", ids.join(", ")))))
}
