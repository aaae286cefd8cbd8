//! Follows a run until it finishes. Renders a live display of its steps on a terminal, and
//! otherwise prints its log. The steps' transcripts are printed to standard error.
//!
//! Each poll requests the events after `last_event_number`, so a server restart loses no events.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use console::Term;
use copse_client::{format, pages, run_state::describe_wait};
use copse_proto::v1::{
    GetRunRequest, ListRunEventsRequest, NodeStatus, NodeWait, Run, RunEvent, RunEventKind,
    RunNode, WaitRunRequest, Workflow,
};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use prost_types::Timestamp;
use tonic::{Code, Status};

use super::{
    children::{StepWait, find_descendant_waits},
    delegation_tree::DelegationTree,
    descendants::{DescendantTracker, format_step_label},
    transcript::{LabeledEntry, TranscriptFollower},
    view,
};
use crate::cli::{
    connection::Clients,
    output::{self, BOLD, DIM, Page, Text, apply_style},
};

/// The long-poll timeout, which is also the interval between redraws.
const FRAME_INTERVAL: Duration = Duration::from_millis(250);
/// The multiple of `--timeout` for which polling is retried during an outage.
const OUTAGE_TIMEOUT_MULTIPLIER: u32 = 8;
/// The delay before printing the hint to start a host. A running host claims a step within this
/// time.
const HOST_HINT_DELAY: Duration = Duration::from_secs(3);
const SPINNER_FRAMES: [&str; 4] = ["◐", "◓", "◑", "◒"];

/// The stream that progress is written to.
#[derive(Clone, Copy, PartialEq)]
pub enum ProgressOutput {
    /// Standard output. With `--json`, each log line is a `RunEvent`.
    Stdout,
    /// Standard error, for a command that prints its result to standard output. With `--json`,
    /// progress is suppressed.
    Stderr,
}

/// Follows run `id` until it is `DONE` or `FAILED`, and returns it with its outputs.
pub async fn follow_run(clients: &Clients, id: &str, destination: ProgressOutput) -> Result<Run> {
    follow_run_with_prompts(clients, id, destination, async |_, _, _| Ok(false)).await
}

/// Like [`follow_run`], but calls `handle_question` for each question, with the display cleared.
/// The callback returns whether the question is resolved.
pub async fn follow_run_with_prompts(
    clients: &Clients,
    id: &str,
    destination: ProgressOutput,
    mut handle_question: impl AsyncFnMut(&Run, &RunNode, &Workflow) -> Result<bool>,
) -> Result<Run> {
    let mut display = ProgressDisplay::new(destination, clients.is_json);
    let (mut outage_start, mut asked_questions) = (None::<Instant>, Vec::new());
    let mut hint_deadline = Some(Instant::now() + HOST_HINT_DELAY);
    let (mut follower, mut descendants) =
        (TranscriptFollower::default(), DescendantTracker::default());
    loop {
        match poll_run(
            clients,
            id,
            display.last_event_number,
            &mut follower,
            &mut descendants,
        )
        .await
        {
            Ok((run, events, entries)) => {
                outage_start = None;
                display.update_progress(&run, &descendants.delegation_tree, events, &entries)?;
                if run.is_finished() {
                    return Ok(run);
                }
                // After an error, the next poll searches again.
                let waits = find_descendant_waits(clients, &run).await;
                let waits = waits.unwrap_or_default();
                display.print_new_descendant_waits(&waits.step_waits);
                if view::needs_start_host_hint(&run)
                    && hint_deadline
                        .take_if(|deadline| *deadline < Instant::now())
                        .is_some()
                {
                    display.print_message(view::START_HOST_HINT);
                }
                let mut questions = Vec::new();
                for run in [&run].into_iter().chain(&waits.awaiting_runs) {
                    questions.extend(run.iter_awaiting_nodes().map(|node| (run, node)));
                }
                for (run, node) in questions {
                    let question = (run.id.clone(), node.id.clone(), node.attempts);
                    if !asked_questions.contains(&question)
                        && let Ok(workflow) = fetch_run_workflow(clients, run).await
                    {
                        display.progress_bar.finish_and_clear();
                        if !handle_question(run, node, &workflow).await? {
                            let commands = view::format_answer_commands(run, node);
                            display.print_message(&format!(
                                "\n{}\n\n{commands}\n\n",
                                node.question.trim()
                            ));
                        }
                        display.progress_bar.reset();
                        asked_questions.push(question);
                    }
                }
            }
            Err(status) if matches!(status.code(), Code::Unavailable | Code::ResourceExhausted) => {
                let start_time = outage_start.get_or_insert_with(|| {
                    display.print_message("Copse does not answer; trying again.");
                    Instant::now()
                });
                if start_time.elapsed() > clients.timeout * OUTAGE_TIMEOUT_MULTIPLIER {
                    return Err(status.into());
                }
                tokio::time::sleep(FRAME_INTERVAL).await;
            }
            Err(status) => return Err(status.into()),
        }
    }
}

/// Returns the run, its events after `last_event_number`, and its new transcript entries. They are
/// read in that order, so a finished run includes its final event and entries.
async fn poll_run(
    clients: &Clients,
    id: &str,
    last_event_number: u32,
    follower: &mut TranscriptFollower,
    descendants: &mut DescendantTracker,
) -> Result<(Run, Vec<RunEvent>, Vec<LabeledEntry>), Status> {
    let wait_request = WaitRunRequest {
        run: id.into(),
        wait: FRAME_INTERVAL.try_into().ok(),
    };
    let run = clients
        .get_workflow_client()
        .wait_run(wait_request)
        .await?
        .into_inner()
        .run;
    let request = ListRunEventsRequest {
        run: id.into(),
        after: last_event_number,
        ..Default::default()
    };
    let events = match pages!(
        clients.get_workflow_client(),
        list_run_events,
        request,
        events
    )
    .await
    {
        // A bot's token may read a run, but not its log.
        Err(status) if status.code() == Code::PermissionDenied => Vec::new(),
        result => result?.events,
    };
    let run = run.unwrap_or_default();
    if clients.is_json {
        return Ok((run, events, Vec::new()));
    }
    descendants.follow_steps(clients, &run, follower).await?;
    for event in &events {
        if event.kind() == RunEventKind::StepStarted {
            follower.follow_step(
                id,
                &event.node_id,
                &format_step_label("", &run, &event.node_id),
            );
        }
    }
    let entries = follower.fetch_entries(clients).await?;
    Ok((run, events, entries))
}

/// Returns the workflow version that `run` uses, which an edit may have changed since it started.
pub async fn fetch_run_workflow(clients: &Clients, run: &Run) -> Result<Workflow> {
    let request = GetRunRequest {
        run: run.id.clone(),
        with_workflow: true,
    };
    let response = clients.get_workflow_client().get_run(request).await?;
    Ok(response.into_inner().workflow.unwrap_or_default())
}

struct ProgressDisplay {
    destination: ProgressOutput,
    is_json: bool,
    terminal: Term,
    /// The live progress display. Hidden if the output does not support redrawing.
    progress_bar: ProgressBar,
    frame_index: usize,
    last_event_number: u32,
    /// The start and end time of each step's latest attempt, by node id.
    attempt_times: HashMap<String, (Option<Timestamp>, Option<Timestamp>)>,
    /// The last printed wait of each step, by node id.
    waits: HashMap<String, Option<NodeWait>>,
    /// The last printed state of each delegated task, by run id.
    task_states: HashMap<String, String>,
    /// The `text` of each wait that the last search of the descendants found.
    descendant_wait_texts: Vec<String>,
}

impl ProgressDisplay {
    fn new(destination: ProgressOutput, is_json: bool) -> Self {
        let (terminal, target) = match destination {
            ProgressOutput::Stdout => (Term::stdout(), ProgressDrawTarget::stdout()),
            ProgressOutput::Stderr => {
                console::set_colors_enabled(
                    console::colors_enabled_stderr() && console::colors_enabled(),
                );
                (Term::stderr(), ProgressDrawTarget::stderr())
            }
        };
        let target = if is_json {
            ProgressDrawTarget::hidden()
        } else {
            target
        };
        let style =
            ProgressStyle::with_template("{msg}\n").expect("the progress template is valid");
        Self {
            destination,
            is_json,
            terminal,
            progress_bar: ProgressBar::with_draw_target(None, target).with_style(style),
            frame_index: 0,
            last_event_number: 0,
            attempt_times: HashMap::new(),
            waits: HashMap::new(),
            task_states: HashMap::new(),
            descendant_wait_texts: Vec::new(),
        }
    }

    fn update_progress(
        &mut self,
        run: &Run,
        tree: &DelegationTree,
        events: Vec<RunEvent>,
        mut entries: &[LabeledEntry],
    ) -> Result<()> {
        for event in events {
            let earlier_count = entries.partition_point(|entry| is_before_event(entry, &event));
            self.print_entries(&entries[..earlier_count]);
            entries = &entries[earlier_count..];
            self.last_event_number = event.number;
            let times = self.attempt_times.entry(event.node_id.clone()).or_default();
            match event.kind() {
                RunEventKind::StepStarted | RunEventKind::AnswerNeeded => *times = (event.at, None),
                _ => times.1 = times.1.or(event.at),
            }
            match (self.destination, self.is_json) {
                _ if !self.progress_bar.is_hidden() => {}
                (ProgressOutput::Stdout, true) => output::print_json(&output::to_json(&event))?,
                (ProgressOutput::Stdout, false) => {
                    Page::from_line(format_log_line(&event)).print()?
                }
                (ProgressOutput::Stderr, true) => {}
                (ProgressOutput::Stderr, false) => output::print_stderr(format_log_line(&event)),
            }
        }
        self.print_entries(entries);
        if self.progress_bar.is_hidden() {
            self.print_new_waits(run);
            self.print_task_changes(tree);
        }
        if self.progress_bar.is_hidden() && run.is_finished() && !tree.is_empty() && !self.is_json {
            tree.render_rows(run, "", usize::MAX)
                .into_iter()
                .for_each(output::print_stderr);
        }
        self.frame_index += 1;
        if run.is_finished() {
            self.progress_bar
                .finish_with_message(self.render_frame(run, tree))
        } else {
            self.progress_bar.set_message(self.render_frame(run, tree))
        }
        Ok(())
    }

    /// Prints what each step has started to wait for, which the run's log does not say.
    fn print_new_waits(&mut self, run: &Run) {
        for node in &run.nodes {
            if self
                .waits
                .insert(node.id.clone(), node.wait.clone())
                .flatten()
                != node.wait
                && let Some(text) = describe_wait(node)
            {
                self.print_message(&format!(
                    "{} waits: {text}",
                    format_step_label("", run, &node.id)
                ));
            }
        }
    }

    /// Prints each delegated task that has started or ended, which only its own log says.
    fn print_task_changes(&mut self, tree: &DelegationTree) {
        for run in tree.iter_runs() {
            let (state, time) = match &run.failure {
                Some(failure) => {
                    let cause = failure.text.lines().next().unwrap_or_default();
                    (format!("failed: {cause}"), run.ended_at)
                }
                None if run.is_finished() => ("finished its task.".into(), run.ended_at),
                None => (
                    format!("got a task: {}", view::get_title(run)),
                    run.queued_at,
                ),
            };
            if self.task_states.get(&run.id) != Some(&state) {
                let time = format::format_time_of_day(time);
                self.print_message(&format!("{time}  {} {state}", run.assignee_name));
                self.task_states.insert(run.id.clone(), state);
            }
        }
    }

    fn print_new_descendant_waits(&mut self, waits: &[StepWait]) {
        for wait in waits {
            if !self.descendant_wait_texts.contains(&wait.text) {
                self.print_message(&format!("{} waits: {}", wait.label, wait.description));
            }
        }
        self.descendant_wait_texts = waits.iter().map(|wait| wait.text.clone()).collect();
    }

    fn render_frame(&self, run: &Run, tree: &DelegationTree) -> String {
        let spinner = SPINNER_FRAMES[self.frame_index % SPINNER_FRAMES.len()];
        let format_row = |node: &RunNode| {
            let [name, state, attempt] = view::format_step(run, node, spinner);
            let has_started = !matches!(
                node.status(),
                NodeStatus::Queued | NodeStatus::Ready | NodeStatus::Skipped
            );
            let times = self.attempt_times.get(&node.id).filter(|_| has_started);
            let elapsed_text = times.map(|&(start, end)| format::format_elapsed(start, end));
            let first_output_line = node.outputs.values().flat_map(|value| value.lines()).next();
            let wait_text = describe_wait(node);
            let output_cell = apply_style(
                wait_text
                    .as_deref()
                    .or(first_output_line)
                    .unwrap_or_default(),
                DIM,
            );
            [
                name,
                state,
                elapsed_text.unwrap_or_default().into(),
                attempt,
                output_cell,
            ]
        };
        let elapsed_text = apply_style(format::format_elapsed(run.queued_at, run.ended_at), DIM);
        let heading = apply_style(view::get_title(run), BOLD)
            + "  "
            + view::format_status(run)
            + "  "
            + elapsed_text
            + "  "
            + apply_style(format::format_usage(run.usage), DIM);
        // Three lines are reserved for the heading, `hidden_summary` and the cursor.
        let max_rows = usize::from(self.terminal.size().0).saturating_sub(3);
        // The one step of a delegated task is the root of `tree`.
        let nodes = if run.assignee_id.is_empty() {
            &run.nodes[..]
        } else {
            &[]
        };
        let visible_nodes = view::select_visible_nodes(nodes, max_rows);
        let hidden_count = nodes.len() - visible_nodes.len();
        let tree_rows = match max_rows - visible_nodes.len().min(max_rows) {
            0 => Vec::new(),
            row_count => tree.render_rows(run, spinner, row_count),
        };
        let hidden_summary = (hidden_count > 0)
            .then(|| apply_style(format::format_count(hidden_count, "more step"), DIM));
        let step_rows = output::align_columns(visible_nodes.into_iter().map(format_row));
        let rows = [heading]
            .into_iter()
            .chain(step_rows)
            .chain(hidden_summary)
            .chain(tree_rows);

        rows.map(|row| row.truncate_to_terminal(&self.terminal).to_string())
            .collect::<Vec<_>>()
            .join("\n")
    }

    /// Prints `entries` to standard error, above the progress display.
    fn print_entries(&self, entries: &[LabeledEntry]) {
        if !entries.is_empty() {
            let lines = entries.iter().flat_map(LabeledEntry::format_lines);
            self.progress_bar
                .suspend(|| lines.for_each(output::print_stderr));
        }
    }

    /// Prints `text` above the progress display.
    fn print_message(&self, text: &str) {
        let write_lines = || output::escape_lines(text).for_each(output::print_stderr);
        if !self.is_json {
            self.progress_bar.suspend(write_lines);
        }
    }
}

impl Drop for ProgressDisplay {
    /// Does not clear the display. An echoed `^C` has moved the cursor by an unknown offset, so
    /// clearing or redrawing would be off by a line.
    fn drop(&mut self) {
        if !self.progress_bar.is_hidden() && !self.progress_bar.is_finished() {
            self.progress_bar
                .set_draw_target(ProgressDrawTarget::hidden());
            let _ = self.terminal.write_line("");
        }
    }
}

/// Whether `entry` is printed before `event`. Within one millisecond, it follows a step's start.
fn is_before_event(entry: &LabeledEntry, event: &RunEvent) -> bool {
    let [entry_time, event_time] =
        [entry.entry.at, event.at].map(|time| time.map(copse_core::Timestamp::from));
    match event.kind() {
        RunEventKind::Received | RunEventKind::Started | RunEventKind::StepStarted => {
            entry_time < event_time
        }
        _ => entry_time <= event_time,
    }
}

pub fn format_log_line(event: &RunEvent) -> Text {
    apply_style(format::format_time_of_day(event.at), DIM) + "  " + &event.text
}
