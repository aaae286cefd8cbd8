//! Approval steps, which wait for a user's `AnswerStep` call.

use std::time::Duration;

use copse_core::{Error, Result, text};
use copse_proto::v1::{self, AttemptEnd, ErrorReason};

use super::{approvers::check_approver, attempt::check_reply};
use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive::{self, StoredMessage},
            records::{Assignment, NodeState},
            step_token::Token,
        },
    },
    graph::{self, Graph, Node},
    ids::StepId,
    reply,
};

/// The output values that an answer's audit event shows. Any other may be a user's text.
const AUDITED_VERDICTS: [&str; 7] = [
    "approve", "approved", "yes", "reject", "rejected", "revise", "no",
];

/// A validated `AnswerStepRequest`.
#[derive(Debug)]
pub struct Answer {
    pub step: StepId,
    attempt: u32,
    reply: v1::StepReply,
}

impl Answer {
    pub fn parse(request: v1::AnswerStepRequest, caller: Option<&str>) -> Result<Self> {
        if caller.is_some() {
            let message = "a bot may not answer an approval; leave it for a person";
            return Err(Error::new(ErrorReason::NotPermitted, message));
        }
        if request.attempt == 0 {
            let description = "must be the number that the run showed with the question, from 1";
            return Err(Error::invalid_field("attempt", description));
        }
        let reply = v1::StepReply {
            text: request.text,
            outputs: request.outputs,
            failed: Some(request.failed),
            usage: None,
        };
        check_reply(&reply).map_err(|description| Error::invalid_field("text", description))?;
        Ok(Self {
            step: StepId {
                run: text::validate_id("run", &request.run)?.into(),
                node: text::validate_id("node", &request.node)?.into(),
            },
            attempt: request.attempt,
            reply,
        })
    }
}

/// Returns the audit detail for an output whose value is one of `AUDITED_VERDICTS`.
fn describe_verdict(value: impl AsRef<str>) -> Option<String> {
    let mut verdicts = AUDITED_VERDICTS.iter();
    let verdict = verdicts.find(|verdict| verdict.eq_ignore_ascii_case(value.as_ref().trim()))?;
    Some(format!("answer={verdict}"))
}

impl Engine {
    pub(super) fn request_approval(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        graph: &Graph,
        node: &Node,
        timeout: Duration,
    ) {
        let inputs = self.collect_inputs(&step.run, graph, node);
        let mut step_text = self.build_step_text(step, graph, node, &inputs);
        step_text.text += &self.describe_changed_nodes(step);
        let (text, layout) = self.share_text(cx, &step.run, &step_text);
        let question = Assignment {
            has_workspace: false,
            host: "".into(),
            attempt: self.get_node_run(&step.run, &step.node).delivery_count + 1,
            text,
            layout,
            submitted_outputs: None,
            started_at: cx.now(),
            deadline: cx.now() + timeout,
        };
        // The attempt and delivery numbers are equal, so that an answer's `attempt` identifies its
        // record.
        self.update_node(cx, step, |node| {
            (node.attempt_count, node.delivery_count) = (question.attempt, question.attempt);
            node.state = NodeState::AwaitingAnswer(question);
            node.iteration.changed_nodes.clear();
            node.answered_by = None;
        });
        self.trace_delivery(cx, step);
        self.notify_approval(cx, step, graph.get_spec(node));
    }

    pub fn answer_step(&mut self, cx: &mut Cx, answer: &Answer) -> Result<()> {
        let (step, actor_name) = (&answer.step, cx.get_actor_name());
        if matches!(self.get_node_state(step), NodeState::AwaitingAnswer(question) if question.attempt == answer.attempt)
        {
            let graph = self.get_run_graph(&step.run);
            let node = graph.get_node(step.node.as_str());
            let node = node.expect("a save that removes an open approval ends its run");
            check_approver(graph.get_spec(node), cx.get_actor())?;
            self.check_outputs(answer, &graph, node)?;
            if let Some(name) = actor_name {
                self.update_node(cx, step, |node| node.answered_by = Some(Box::new(name)));
            }
            let details = &mut cx.get_audit_notes().details;
            details.extend(answer.reply.outputs.values().filter_map(describe_verdict));
            self.apply_reply(cx, step, &answer.reply);
            return Ok(());
        }
        let ended_attempt =
            cx.get_archived(&archive::get_attempt_key(&Token::new(step, answer.attempt)));
        let ended_attempt = ended_attempt.map(|StoredMessage::<v1::Attempt>(attempt)| attempt);
        let reason = match ended_attempt.filter(|attempt| attempt.host_id.is_empty()) {
            Some(v1::Attempt { answered_by, .. })
                if !answered_by.is_empty()
                    && actor_name.as_deref() != Some(answered_by.as_str()) =>
            {
                format!("was answered by {answered_by}, whose answer stands")
            }
            Some(ended_attempt) if ended_attempt.reply.as_ref() == Some(&answer.reply) => {
                return Ok(());
            }
            Some(ended_attempt)
                if matches!(ended_attempt.end(), AttemptEnd::Done | AttemptEnd::Failed) =>
            {
                "has another answer, which stands".into()
            }
            Some(ended_attempt) => format!("is over: {}", ended_attempt.reason),
            None => {
                self.find_run(cx, &step.run)?;
                "is not waiting for a person".into()
            }
        };
        let (attempt, node) = (answer.attempt, text::quote_text(step.node.as_str()));
        let message =
            format!("attempt {attempt} of {node} {reason}; look at the run for what is asked now");
        Err(Error::new(ErrorReason::WrongRunState, message))
    }

    /// Rejects an answer that would cause a repair attempt if it were a bot's reply.
    fn check_outputs(&self, answer: &Answer, graph: &Graph, node: &Node) -> Result<()> {
        let Answer { step, reply, .. } = answer;
        let declared_outputs: Vec<_> = graph
            .get_spec(node)
            .outputs
            .iter()
            .map(|port| &*port.name)
            .collect();
        let is_unknown = |name: &&String| {
            !declared_outputs
                .iter()
                .any(|declared_name| reply::is_same_name(declared_name, name))
        };
        if let Some(name) = reply.outputs.keys().find(is_unknown) {
            let description = format!(
                "has {}, but the node declares {declared_outputs:?}",
                text::quote_text(name)
            );
            return Err(Error::invalid_field("outputs", description));
        }
        if reply.failed() {
            return Ok(());
        }
        for name in declared_outputs {
            let value =
                graph::find_output(&reply.outputs, name).filter(|output| !output.trim().is_empty());
            if let Some(constraint) = node.get_constraint(name) {
                let value = value.ok_or_else(|| constraint.describe_missing_value());
                value
                    .and_then(|value| constraint.check_value(value, true))
                    .map_err(|description| Error::invalid_field("outputs", description))?;
                continue;
            }
            let Some(choices) = graph.get_choices(node, name) else {
                continue;
            };
            let description = match value {
                Some(value) => choices
                    .find_verdict_error(value)
                    .map(|reason| format!("{name} is {}, which {reason}", text::quote_text(value))),
                None => Some(format!("needs {name}; give {}", choices.format_values())),
            };
            if let Some(description) = description {
                return Err(Error::invalid_field("outputs", description));
            }
        }
        match self.parse_reply(step, graph, node, reply) {
            reply::ParsedReply::Unusable(defect, _) => {
                Err(Error::invalid_field("text", defect.to_string()))
            }
            reply::ParsedReply::Done(outputs)
                if let Some(name) = graph.find_ambiguous_decision(node, &outputs) =>
            {
                let value = text::quote_text(&outputs[name]);
                let description = format!(
                    "{name} is {value}, which neither approves nor refuses the next step; give \"approve\" or \"reject\""
                );
                Err(Error::invalid_field("outputs", description))
            }
            _ => Ok(()),
        }
    }
}
