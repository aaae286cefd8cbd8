//! Prompts on standard input for the results of a run's approval steps.

use std::{
    fs,
    io::{self, IsTerminal, Write},
    os::unix::fs::FileTypeExt,
    thread,
    time::Duration,
};

use anyhow::{Error, Result};
use copse_proto::v1::{AnswerStepRequest, GetRunRequest, Run, RunNode, Workflow};
use tokio::{sync::mpsc, time::sleep};
use tonic::{Code, Status};

use crate::cli::{
    connection::Clients,
    error::Hint,
    output::{self, Text},
};

/// The polling interval for detecting an `AnswerStep` call by another client.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The maximum number of prompt attempts. A pipe such as `yes` can supply invalid input
/// indefinitely.
const MAX_PROMPT_ATTEMPTS: usize = 10;

pub struct ApprovalPrompt {
    /// Whether standard input is still open for reading answers.
    is_input_open: bool,
    /// Whether the run is on a shared server, where other clients can answer with `copse runs`.
    is_shared: bool,
    /// Whether the displayed question was withdrawn, replaced or answered by another client. The
    /// next input line may be intended for that question.
    is_input_stale: bool,
    /// Lines from standard input. The reader starts at the first question, so a run without
    /// questions does not read standard input.
    lines: Option<mpsc::Receiver<String>>,
}

impl ApprovalPrompt {
    pub fn new(is_input_used: bool, is_shared: bool) -> Self {
        let is_device =
            fs::metadata("/dev/stdin").is_ok_and(|metadata| metadata.file_type().is_char_device());
        let is_null = is_device && !io::stdin().is_terminal();
        Self {
            is_input_open: !is_input_used && !is_null,
            is_shared,
            is_input_stale: false,
            lines: None,
        }
    }

    /// Rejects `workflow` if it has an approval step that neither standard input nor another client
    /// can answer.
    pub fn check_workflow(&self, workflow: &Workflow) -> Result<()> {
        match workflow.nodes.iter().find(|node| node.approval.is_some()) {
            Some(node) if !self.is_input_open && !self.is_shared => {
                Err(create_no_answer_error(&node.id))
            }
            _ => Ok(()),
        }
    }

    /// Prompts for the result of approval step `node`, and returns whether the step is resolved. If
    /// not, it stays pending for `copse runs answer`.
    pub async fn ask_question(
        &mut self,
        clients: &Clients,
        run: &Run,
        node: &RunNode,
        workflow: &Workflow,
    ) -> Result<bool> {
        if self.is_input_stale && self.is_input_open && !io::stdin().is_terminal() {
            output::print_stderr(
                "Standard input is no longer read: its answers may be for an earlier question.",
            );
            self.is_input_open = false;
        }
        let is_resolved = self.is_input_open
            && self
                .read_and_submit_answer(clients, run, node, workflow)
                .await?;
        if is_resolved || self.is_shared {
            Ok(is_resolved)
        } else {
            Err(create_no_answer_error(&node.id))
        }
    }

    async fn read_and_submit_answer(
        &mut self,
        clients: &Clients,
        run: &Run,
        node: &RunNode,
        workflow: &Workflow,
    ) -> Result<bool> {
        if self.is_input_stale {
            // This prompt consumes any partially typed line that was intended for the previous
            // question.
            let prompt_future = self.read_line("Press Enter to read the next question.");
            if read_while_open(prompt_future, clients, run, node)
                .await
                .is_none()
            {
                return Ok(true);
            }
            self.is_input_stale = false;
        }
        if let Some(lines) = self.lines.as_mut().filter(|_| io::stdin().is_terminal()) {
            // Discards input that was typed before the question was shown.
            while lines.try_recv().is_ok() {}
        }
        output::escape_lines(&format!("\n{}\n\n", node.question.trim()))
            .for_each(output::print_stderr);
        for _ in 0..MAX_PROMPT_ATTEMPTS {
            let answer_future = self.read_answer(node, workflow);
            let Some(answer) = read_while_open(answer_future, clients, run, node).await else {
                self.is_input_stale = true;
                return Ok(true);
            };
            let Some(answer) = answer else {
                break;
            };
            let request = AnswerStepRequest {
                run: run.id.clone(),
                node: node.id.clone(),
                attempt: node.attempts,
                ..answer
            };
            let Err(status) = clients.get_workflow_client().answer_step(request).await else {
                return Ok(true);
            };
            output::print_stderr(format!("That was not taken: {}", status.message()));
            match status.code() {
                Code::FailedPrecondition => {
                    self.is_input_stale = true;
                    return Ok(true);
                }
                Code::PermissionDenied => break,
                _ => {}
            }
        }
        self.is_input_open = false;
        Ok(false)
    }

    /// Prompts for the outputs of `node`. Returns `None` when standard input supplies no valid
    /// answer.
    async fn read_answer(
        &mut self,
        node: &RunNode,
        workflow: &Workflow,
    ) -> Option<AnswerStepRequest> {
        let mut answer = AnswerStepRequest::default();
        // If no edge condition reads the step's outputs, `failed` is the only way to reject the
        // step.
        let mut edges = workflow.edges.iter().filter(|edge| edge.source == node.id);
        let has_condition = edges.any(|edge| {
            edge.when.as_ref().is_some_and(|when| !when.otherwise)
                || edge
                    .r#loop
                    .as_ref()
                    .is_some_and(|spec| spec.until.is_some())
        });
        if !has_condition {
            answer.failed = !self.read_confirmation().await?;
        }
        let node_definitions = workflow
            .nodes
            .iter()
            .filter(|definition| definition.id == node.id && !answer.failed);
        for port in node_definitions
            .flat_map(|definition| &definition.outputs)
            .collect::<Vec<_>>()
        {
            let value = self.read_line(&format!("{}:", port.name)).await?;
            answer.outputs.insert(port.name.clone(), value);
        }
        if io::stdin().is_terminal() {
            answer.text = self.read_line("Comment, if any:").await.unwrap_or_default();
        }
        Some(answer)
    }

    async fn read_confirmation(&mut self) -> Option<bool> {
        for _ in 0..MAX_PROMPT_ATTEMPTS {
            match self
                .read_line("Go on? [y/n]")
                .await?
                .to_lowercase()
                .as_str()
            {
                "y" | "yes" => return Some(true),
                "n" | "no" => return Some(false),
                _ => {}
            }
        }
        None
    }

    async fn read_line(&mut self, prompt: &str) -> Option<String> {
        let _ = write!(io::stderr(), "{} ", Text::from(prompt));
        let line = self
            .lines
            .get_or_insert_with(spawn_stdin_reader)
            .recv()
            .await;
        if line.is_none() || !io::stdin().is_terminal() {
            output::print_stderr(line.as_deref().unwrap_or_default());
        }
        Some(line?.trim_start_matches('\u{feff}').trim().to_owned())
    }
}

/// Reads standard input on a detached thread, because a blocking read cannot be cancelled.
fn spawn_stdin_reader() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(MAX_PROMPT_ATTEMPTS);
    thread::spawn(move || {
        io::stdin()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|line| sender.blocking_send(line))
    });
    receiver
}

/// Awaits `read_future`, or returns `None` once the attempt of `node` no longer waits for an
/// answer.
async fn read_while_open<T>(
    read_future: impl Future<Output = T>,
    clients: &Clients,
    run: &Run,
    node: &RunNode,
) -> Option<T> {
    tokio::select! {
        input = read_future => Some(input),
        () = wait_until_resolved(clients, run, node) => {
            output::print_stderr("");
            output::print_stderr("The question was changed, withdrawn or answered elsewhere.");
            None
        }
    }
}

async fn wait_until_resolved(clients: &Clients, run: &Run, node: &RunNode) {
    let request = GetRunRequest {
        run: run.id.clone(),
        with_workflow: false,
    };
    let is_same_attempt =
        |other_node: &RunNode| other_node.id == node.id && other_node.attempts == node.attempts;
    loop {
        sleep(POLL_INTERVAL).await;
        if let Ok(response) = clients.get_workflow_client().get_run(request.clone()).await
            && !response
                .into_inner()
                .run
                .unwrap_or_default()
                .iter_awaiting_nodes()
                .any(is_same_attempt)
        {
            return;
        }
    }
}

fn create_no_answer_error(node_id: &str) -> Error {
    let message = format!("the step {node_id} asks a person, and standard input has no answer");
    let hint = "Run this at a terminal, or pipe the answers in, one to a line.\n\
                  On a server (--address), the run waits for `copse runs answer` instead.";
    Error::new(Status::invalid_argument(message)).context(Hint(hint.into()))
}
