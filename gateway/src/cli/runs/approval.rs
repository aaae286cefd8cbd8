//! `copse runs approve`, `reject` and `answer`: submit the result of a pending approval step.

use anyhow::{Error, Result};
use clap::Args;
use copse_proto::v1::{AnswerStepRequest, GetRunResponse, OutputChoices, Run, RunNode};
use tonic::Status;

use super::{RunSelector, children::find_descendant_waits, details, format_summary, view};
use crate::cli::{connection::Clients, error::Hint, output::Page};

#[derive(Args)]
pub struct ApprovalArgs {
    #[command(flatten)]
    run: RunSelector,

    /// The step [default: the one that waits]
    #[arg(long)]
    step: Option<String>,

    /// The attempt that you read. Needed once a step has asked more than once
    #[arg(long, value_name = "NUMBER")]
    attempt: Option<u32>,

    /// A comment, which the bots read if the work goes back to them
    #[arg(long, short, value_name = "TEXT", allow_hyphen_values = true)]
    message: Option<String>,
}

pub enum Answer {
    Approve,
    Reject,
    Outputs(Vec<(String, String)>),
}

pub fn parse_output(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument
        .split_once('=')
        .ok_or("write OUTPUT=VALUE, such as decision=approve")?;
    Ok((name.into(), value.into()))
}

impl ApprovalArgs {
    pub async fn submit_answer(self, answer: Answer, clients: &Clients) -> Result<()> {
        let run_response = self.run.fetch_run(clients).await?;
        let run = run_response.run.clone().unwrap_or_default();
        if run.iter_awaiting_nodes().next().is_none()
            && let Some(descendant) = find_descendant_waits(clients, &run)
                .await?
                .awaiting_runs
                .first()
        {
            let message = format!("the question is in the child run {}", descendant.id);
            let hint = format!(
                "`copse runs show {}` shows it, and how to answer it.",
                run.id
            );
            return Err(Error::new(Status::failed_precondition(message)).context(Hint(hint)));
        }
        let node = self.resolve_target_node(&run_response, &run)?;
        let create_error = |message: String| {
            let commands = view::format_answer_commands(&run, node);
            let hint = format!(
                "Read it with `copse runs show {}`, then use one of:\n{commands}",
                run.id
            );
            Error::new(Status::invalid_argument(message)).context(Hint(hint))
        };
        // Without `--attempt`, a user who reviewed attempt 1 could approve attempt 2 without
        // reviewing it.
        if self.attempt.is_none() && node.attempts > 1 {
            return Err(create_error(format!(
                "step {} has asked {} times, so say which you read with --attempt",
                node.id, node.attempts
            )));
        }

        let (verb, outputs, is_failed) = match answer {
            Answer::Outputs(outputs) => ("Answered", outputs, false),
            Answer::Approve => match select_verdicts(node, find_approval_value) {
                Some(outputs) => ("Approved", outputs, false),
                None => {
                    return Err(create_error(format!(
                        "step {} asks for a choice, and `approve` is not among its answers",
                        node.id
                    )));
                }
            },
            Answer::Reject => {
                let outputs = select_verdicts(node, find_rejection_value).unwrap_or_default();
                let has_no_rejection_value = outputs.is_empty();
                ("Rejected", outputs, has_no_rejection_value)
            }
        };
        let request = AnswerStepRequest {
            run: run.id.clone(),
            node: node.id.clone(),
            attempt: self.attempt.unwrap_or(node.attempts),
            outputs: outputs.into_iter().collect(),
            text: self
                .message
                .or(is_failed.then(|| "Rejected by a person.".into()))
                .unwrap_or_default(),
            failed: is_failed,
        };
        let response = clients.get_workflow_client().answer_step(request).await?;
        clients.print_response(response.get_ref(), |response| {
            Page::from_line(format!("{verb} step {}", node.id))
                .with_line(format_summary(&response.run))
        })
    }

    fn resolve_target_node<'a>(
        &self,
        run_response: &GetRunResponse,
        run: &'a Run,
    ) -> Result<&'a RunNode> {
        let nodes = match &self.step {
            Some(argument) => {
                let id = &details::find_step(run_response, argument)?.id;
                run.nodes
                    .iter()
                    .filter(|node| node.id == *id)
                    .collect::<Vec<_>>()
            }
            None => run.iter_awaiting_nodes().collect(),
        };
        match nodes[..] {
            [node] => Ok(node),
            [] => {
                let (id, (state, _)) = (&run.id, view::describe_state(run));
                let message =
                    format!("no step of run {id} waits for an answer; the run is {state}");
                Err(Status::failed_precondition(message).into())
            }
            _ => {
                let ids = nodes
                    .iter()
                    .map(|node| node.id.as_str())
                    .collect::<Vec<_>>()
                    .join(", ");
                let message = format!("several steps wait for an answer; give --step one of {ids}");
                Err(Status::invalid_argument(message).into())
            }
        }
    }
}

/// Applies `select_value` to each output in `node.choices`. Returns `None` if any call returns
/// `None`: the meaning of the other values is unknown, so the user must specify one explicitly.
fn select_verdicts(
    node: &RunNode,
    select_value: fn(&OutputChoices) -> Option<&String>,
) -> Option<Vec<(String, String)>> {
    let select_verdict =
        |choices: &OutputChoices| Some((choices.output.clone(), select_value(choices)?.clone()));
    node.choices.iter().map(select_verdict).collect()
}

fn find_approval_value(choices: &OutputChoices) -> Option<&String> {
    find_choice(choices, &["approve", "approved"])
}

/// Returns the value in `choices` that rejects the step. `no` qualifies only if `approve` is also a
/// choice, because otherwise it may answer a question such as "Any objections?".
fn find_rejection_value(choices: &OutputChoices) -> Option<&String> {
    let find_negative_choice = || find_approval_value(choices).and(find_choice(choices, &["no"]));
    find_choice(choices, &["reject", "rejected"]).or_else(find_negative_choice)
}

fn find_choice<'a>(choices: &'a OutputChoices, words: &[&str]) -> Option<&'a String> {
    let is_match = |value: &&String| words.iter().any(|word| value.eq_ignore_ascii_case(word));
    choices.values.iter().find(is_match)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_is_a_rejection_only_if_approve_is_also_a_choice() {
        for (values, expected) in [
            (&["Approve", "no"][..], Some("no")),
            (&["approve", "no", "Rejected"], Some("Rejected")),
            (&["no", "yes"], None),
            (&["revise", "no"], None),
        ] {
            let choices = OutputChoices {
                values: values.iter().map(|&value| value.into()).collect(),
                ..Default::default()
            };
            assert_eq!(find_rejection_value(&choices).map(String::as_str), expected);
        }
    }
}
