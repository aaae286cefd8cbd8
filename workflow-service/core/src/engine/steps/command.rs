//! Applies the reply to a `command` node. No model wrote it, so its outputs are taken verbatim: it
//! is not parsed, cannot end the run early, and gets no repair attempt.

use copse_proto::v1::{self, AttemptEnd, FailureCode};

use crate::{
    command::{EXIT_CODE_OUTPUT, STDOUT_OUTPUT},
    engine::{Cx, Engine},
    graph::{self, Graph, Node},
    ids::StepId,
    reply::{self, Outputs, format_excerpt, format_feedback},
};

/// The maximum size of `stdout` in the feedback to a bot. The end of the output is kept.
const MAX_FEEDBACK_STDOUT_BYTES: usize = 16 << 10;

impl Engine {
    pub(super) fn apply_command_reply(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        node: &Node,
        reply: &v1::StepReply,
    ) {
        let full_reply = self.add_submitted_outputs(step, reply);
        let feedback_reply = truncate_stdout(&full_reply);
        match collect_outputs(graph, node, &full_reply) {
            Ok(outputs) => {
                self.record_attempt(cx, step, AttemptEnd::Done, "", Some(reply));
                self.complete_step(cx, step, graph, node, outputs, &feedback_reply);
            }
            Err((code, reason)) => {
                self.record_attempt(cx, step, AttemptEnd::Failed, &reason, Some(reply));
                let feedback = format!("{reason}\n{}", format_feedback(&feedback_reply));
                let feedback = feedback.trim();
                let text = match feedback {
                    "" => "the command was reported as failed, with no text".into(),
                    feedback => format_excerpt(feedback),
                };
                self.fail_step(cx, step, code, text, feedback);
            }
        }
    }
}

/// Returns the outputs that `node` declares, or the failure's code and reason. The reason is empty
/// if `reply` states it.
fn collect_outputs(
    graph: &Graph,
    node: &Node,
    reply: &v1::StepReply,
) -> Result<Outputs, (FailureCode, String)> {
    let get_value = |name: &str| {
        graph::find_output(&reply.outputs, name).or_else(|| {
            [
                (STDOUT_OUTPUT, reply.text.as_str()),
                (EXIT_CODE_OUTPUT, "0"),
            ]
            .into_iter()
            .find_map(|(output, value)| reply::is_same_name(output, name).then_some(value))
        })
    };
    let is_exit_code_read = node.get_compared_values(EXIT_CODE_OUTPUT).next().is_some();
    if reply.failed() || !is_exit_code_read && get_value(EXIT_CODE_OUTPUT) != Some("0") {
        return Err((FailureCode::StepFailed, String::new()));
    }
    let outputs: Outputs = graph
        .get_spec(node)
        .outputs
        .iter()
        .filter_map(|output| Some((output.name.clone(), get_value(&output.name)?.into())))
        .collect();
    let outputs = graph
        .check_outputs(node, &outputs)
        .map_err(|reason| (FailureCode::InvalidOutput, reason))?;
    if let Some(name) = node.find_missing_verdict(&outputs) {
        let reason =
            format!("a condition reads the command's output {name}, which is missing or ambiguous");
        return Err((FailureCode::MissingVerdict, reason));
    }
    Ok(outputs)
}

/// Returns `reply` with at most the last `MAX_FEEDBACK_STDOUT_BYTES` of its `stdout`.
fn truncate_stdout(reply: &v1::StepReply) -> v1::StepReply {
    let mut reply = reply.clone();
    if let Some(stdout) = reply.outputs.get_mut(STDOUT_OUTPUT)
        && stdout.len() > MAX_FEEDBACK_STDOUT_BYTES
    {
        let start = stdout.ceil_char_boundary(stdout.len() - MAX_FEEDBACK_STDOUT_BYTES);
        stdout.replace_range(..start, "…");
    }
    reply
}
