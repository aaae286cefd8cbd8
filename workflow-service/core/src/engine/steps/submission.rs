//! Handles `SubmitOutputs`, with which a step gives output values before its host replies.

use std::{borrow::Cow, sync::Arc};

use copse_core::{Error, Result};
use copse_proto::v1::{self, ErrorReason};

use super::attempt::MAX_REPLY_CHARS;
use crate::{
    engine::{
        Cx, Engine,
        state::{records::NodeState, step_token::Token},
    },
    graph::find_output,
    ids::StepId,
    reply::Outputs,
};

impl Engine {
    /// Checks `values`, and stores them with the attempt `token`. They replace its earlier values
    /// for the same outputs.
    pub fn submit_outputs(
        &mut self,
        cx: &mut Cx,
        token: &Token,
        values: &Outputs,
    ) -> Result<v1::SubmitOutputsResponse> {
        if !self.is_attempt_in_progress(token) {
            let message = "the attempt has ended, so its outputs cannot change";
            return Err(Error::new(ErrorReason::TokenExpired, message));
        }
        let step = &token.step;
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let node = node.expect("a save that removes a dispatched node ends its run");
        check_size(values)?;
        let new_outputs = graph
            .check_partial_outputs(node, values)
            .map_err(|description| {
                let description =
                    format!("{description}. Nothing was stored; correct this, and submit again");
                Error::invalid_field("outputs", description)
            })?;
        let mut outputs = self
            .get_submitted_outputs(step)
            .cloned()
            .unwrap_or_default();
        outputs.extend(new_outputs);
        check_size(&outputs)?;

        let names = graph.get_spec(node).outputs.iter();
        let (submitted, missing) = names
            .map(|output| output.name.clone())
            .partition(|name| outputs.contains_key(name));
        if self.get_submitted_outputs(step) != Some(&outputs) && !outputs.is_empty() {
            self.update_node(cx, step, |node| {
                if let NodeState::Offered(attempt) | NodeState::Dispatched(attempt) =
                    &mut node.state
                {
                    attempt.submitted_outputs = Some(Arc::new(outputs));
                }
            });
        }
        Ok(v1::SubmitOutputsResponse {
            revision: cx.get_revision(),
            submitted,
            missing,
        })
    }

    /// Returns `reply` with the submitted value of each output that `reply.outputs` lacks.
    pub(super) fn add_submitted_outputs<'a>(
        &self,
        step: &StepId,
        reply: &'a v1::StepReply,
    ) -> Cow<'a, v1::StepReply> {
        let mut reply = Cow::Borrowed(reply);
        for (name, value) in self.get_submitted_outputs(step).into_iter().flatten() {
            if find_output(&reply.outputs, name).is_none() {
                reply.to_mut().outputs.insert(name.clone(), value.clone());
            }
        }
        reply
    }

    fn get_submitted_outputs(&self, step: &StepId) -> Option<&Outputs> {
        let assignment = self.get_node_state(step).get_host_assignment()?;
        assignment.submitted_outputs.as_deref()
    }
}

fn check_size(outputs: &Outputs) -> Result<()> {
    let char_count: usize = outputs.values().map(|value| value.chars().count()).sum();
    if char_count > MAX_REPLY_CHARS {
        let description = format!(
            "the step's values have {char_count} characters; the limit is {MAX_REPLY_CHARS}. Write \
             a large result to a file, and submit its path"
        );
        return Err(Error::invalid_field("outputs", description));
    }
    Ok(())
}
