//! Ends attempts. Each attempt stores one record in the archive.

use copse_proto::v1::{self, AttemptEnd, FailureCode};

use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive::{self, StoredMessage},
            records::{Failure, NoticePayload, NoticeSubject},
            step_token::Token,
        },
    },
    graph::{Graph, Node},
    ids::StepId,
    node_kind::NodeKind,
    reply::{self, ParsedReply, format_excerpt, format_feedback},
};

pub(super) const MAX_REPLY_CHARS: usize = 1 << 20;

impl Engine {
    /// Applies `reply` to the current attempt of `step`.
    pub(crate) fn apply_reply(&mut self, cx: &mut Cx, step: &StepId, reply: &v1::StepReply) {
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let node = node.expect("a save that removes a dispatched node ends its run");
        if node.kind == NodeKind::Command {
            return self.apply_command_reply(cx, step, &graph, node, reply);
        }
        if self.wait_for_delegations(cx, step, &graph, reply) {
            return;
        }
        // The attempt's record has `reply` as the host sent it, so that a repeated report matches.
        let full_reply = self.add_submitted_outputs(step, reply);
        let parsed_reply = self.parse_reply(step, &graph, node, &full_reply);
        let repair = self.take_repair(cx, step);
        match parsed_reply {
            ParsedReply::Done(mut outputs) => {
                self.record_attempt(cx, step, AttemptEnd::Done, "", Some(reply));
                let merged_reply =
                    repair.map(|repair| repair.merge_reply(&full_reply, &mut outputs));
                let reply = merged_reply.as_ref().unwrap_or(&full_reply);
                self.complete_step(cx, step, &graph, node, outputs, reply);
            }
            ParsedReply::EarlyEnd(end, outputs) => {
                self.record_attempt(cx, step, AttemptEnd::Done, "", Some(reply));
                self.end_early(cx, step, outputs, end.as_str());
            }
            ParsedReply::Unusable(defect, outputs) => match repair {
                None => self.request_repair(cx, step, reply, &defect, outputs),
                Some(repair) => self.fail_repair(cx, step, reply, &defect, &repair),
            },
            ParsedReply::Failed => {
                self.record_attempt(cx, step, AttemptEnd::Failed, "", Some(reply));
                let text = match node.kind {
                    NodeKind::Approval { .. } if reply.text.trim().is_empty() => {
                        let name = cx.get_actor_name();
                        format!(
                            "{} declined the approval",
                            name.as_deref().unwrap_or("a person")
                        )
                    }
                    NodeKind::Approval { .. }
                    | NodeKind::AgentStep
                    | NodeKind::Command
                    | NodeKind::Wait
                    | NodeKind::Workflow
                    | NodeKind::ForEach => format_failure_text(&reply.text),
                };
                self.fail_step(
                    cx,
                    step,
                    FailureCode::StepFailed,
                    text,
                    &format_feedback(reply),
                );
            }
        }
    }

    /// Parses `reply` as the reply to the current attempt of `step`.
    pub(crate) fn parse_reply(
        &self,
        step: &StepId,
        graph: &Graph,
        node: &Node,
        reply: &v1::StepReply,
    ) -> ParsedReply {
        let node_run = self.get_node_run(&step.run, &step.node);
        let repair = node_run.iteration.repair.as_deref();
        let assignment = node_run.state.get_host_assignment();
        let step_text = assignment.map(|assignment| self.get_sent_text(&step.run, assignment));
        let context = reply::Context {
            node: graph.get_spec(node),
            get_allowed_values: &|output| node.list_allowed_values(output),
            step_text: step_text.as_deref().unwrap_or_default(),
            earlier_reply: repair.map(|repair| repair.reply.text.as_str()),
        };
        if graph.is_delegation() {
            return reply::parse_free_reply(reply, &context);
        }
        let earlier_outputs = repair.map(|repair| &repair.outputs);
        node.constrain_reply(reply::parse_reply(reply, &context), reply, earlier_outputs)
    }

    /// Handles a failed attempt with a retry or an `on_fail` edge, and otherwise fails the run.
    /// Steps that a recovery restarts receive `feedback`.
    pub(crate) fn fail_step(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        code: FailureCode,
        text: String,
        feedback: &str,
    ) {
        self.take_repair(cx, step);
        if !self.try_retry(cx, step, code, &text) && !self.try_recover(cx, step, feedback) {
            self.fail_run_at(cx, step, Failure::at_node(&step.node, code, text));
        }
    }

    /// Ends the attempt of `step`, if there is one, and notifies its host. The caller sets the
    /// node's next state. `AttemptEnd::Withdrawn` also stops the step's child runs.
    pub(crate) fn withdraw_step(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        end: AttemptEnd,
        reason: &str,
    ) {
        if end == AttemptEnd::Withdrawn {
            self.close_child_group(cx, step);
        }
        self.cancel_offer_binding(cx, step);
        if self.get_node_state(step).get_attempt().is_some() {
            self.record_attempt(cx, step, end, reason, None);
        }
        let node = self.get_node_run(&step.run, &step.node);
        let Some(assignment) = node.state.get_host_assignment() else {
            return;
        };
        let (host, token) = (
            assignment.host.clone(),
            Token::new(step, node.delivery_count),
        );
        let withdrawal = v1::Withdrawal {
            token: token.to_string(),
            run_id: step.run.as_str().into(),
            node_id: step.node.as_str().into(),
            bot_id: self.get_bot_id(step),
            reason: reason.into(),
        };
        self.enqueue_notice(
            cx,
            &host,
            NoticeSubject::Step(token),
            NoticePayload::Withdrawal(withdrawal),
        );
    }

    pub(crate) fn record_attempt(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        end: AttemptEnd,
        reason: &str,
        reply: Option<&v1::StepReply>,
    ) {
        let token = Token::new(step, self.get_delivery_count(step));
        let usage = self.archive_progress(cx, &token);
        self.record_turn_event(cx, step, Some(usage.unwrap_or_default()));
        self.archive_turn_prompt(cx, &token);
        let node = self.get_node_run(&step.run, &step.node);
        let assignment = node
            .state
            .get_attempt()
            .expect("the step has an attempt in progress");
        let attempt = v1::Attempt {
            node_id: step.node.as_str().into(),
            attempt: assignment.attempt,
            host_id: assignment.host.as_str().into(),
            text: assignment.text.as_ref().into(),
            end: end.into(),
            reply: reply.cloned(),
            submitted_outputs: assignment
                .submitted_outputs
                .as_deref()
                .cloned()
                .unwrap_or_default(),
            reason: reason.into(),
            started_at: Some(assignment.started_at.into()),
            ended_at: Some(cx.now().into()),
            usage: usage.map(Into::into),
            answered_by: node
                .answered_by
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
            ..v1::Attempt::default()
        };
        self.trace_attempt(cx, step, &attempt);
        self.write_debug_event(cx, &step.run, Some(&step.node), || {
            let verb = if reply.is_some() { "reported" } else { "ended" };
            format!(
                "attempt {} {verb} with {}",
                attempt.attempt,
                end.as_str_name()
            )
        });
        cx.save_archive_row(
            archive::get_attempt_key(&token),
            &StoredMessage(attempt),
            None,
        );
        if let Some(layout) = &assignment.layout {
            cx.save_archive_row(archive::get_splices_key(&token), &layout.splices, None);
        }
    }
}

pub fn check_reply(reply: &v1::StepReply) -> Result<(), String> {
    let outputs = reply.outputs.iter().flat_map(|(name, value)| [name, value]);
    let char_count: usize = outputs
        .chain([&reply.text])
        .map(|text| text.chars().count())
        .sum();
    if char_count > MAX_REPLY_CHARS {
        return Err(format!(
            "a reply's text and outputs may have at most {MAX_REPLY_CHARS} characters; send a shorter one"
        ));
    }
    Ok(())
}

fn format_failure_text(reply: &str) -> String {
    match reply.trim() {
        "" => "the step was reported as failed, with no text".into(),
        reply => format_excerpt(reply),
    }
}
