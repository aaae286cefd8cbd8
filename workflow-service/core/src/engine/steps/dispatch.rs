//! Dispatches ready steps to hosts: delivery, acceptance and missed offers.

use std::time::Duration;

use copse_core::{Error, Result, pagination::INCOMPLETE_TOKEN_PREFIX, text};
use copse_proto::v1::{self, AttemptEnd, ErrorReason, FailureCode};
use prost::Message;

use crate::{
    engine::{
        Cx, Engine,
        state::{
            indexes::CONFIRM_TIMEOUT,
            records::{Assignment, Failure, NodeRun, NodeState},
            step_token::Token,
        },
    },
    graph::{Graph, Node},
    ids::{HostId, StepId, WorkspaceRootId},
};

/// The backoff after each missed offer. A further miss after the last backoff fails the run.
const BACKOFFS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

impl Engine {
    /// Delivers a ready step to `host`, unless it is larger than `max_bytes`. With
    /// `needs_confirmation`, the step is only offered until the host accepts it.
    pub(crate) fn deliver_step(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        host: &HostId,
        workspace_root_id: Option<&WorkspaceRootId>,
        needs_confirmation: bool,
        max_bytes: usize,
    ) -> Option<v1::Step> {
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let node = node.expect("a node that a save removed is not ready");
        let node_run = self.get_node_run(&step.run, &step.node);
        let inputs = self.collect_inputs(&step.run, &graph, node);
        let step_text = self.build_step_text(step, &graph, node, &inputs);
        let deadline = cx.now() + graph.step_timeout();
        let mut delivery = v1::Step {
            token: Token::new(step, node_run.delivery_count + 1).to_string(),
            attempt: node_run.attempt_count + 1,
            inputs,
            deadline: Some(deadline.into()),
            ..self.build_base_step(step, &graph, node)
        };
        if delivery.encoded_len() + step_text.text.len() > max_bytes {
            return None;
        }
        let (text, layout) = self.share_text(cx, &step.run, &step_text);
        delivery.text = step_text.text;

        let offer = Assignment {
            host: host.clone(),
            attempt: delivery.attempt,
            text,
            layout,
            submitted_outputs: None,
            started_at: cx.now(),
            deadline: cx.now() + CONFIRM_TIMEOUT,
            has_workspace: workspace_root_id.is_some(),
        };
        self.update_node(cx, step, |node| {
            node.delivery_count += 1;
            if !node.hosts.contains(host) {
                node.hosts.push(host.clone());
            }
            if needs_confirmation {
                node.state = NodeState::Offered(offer);
            } else {
                node.start_attempt(Assignment { deadline, ..offer });
            }
        });
        self.record_turn_event(cx, step, None);
        delivery.traceparent = self.trace_delivery(cx, step);
        self.bind_run(cx, &step.run, &graph, host);
        if let Some(root_id) = workspace_root_id {
            self.bind_workspace(cx, &step.run, host, root_id);
        }
        self.mark_served(cx, &graph.id);
        Some(delivery)
    }

    /// Returns the step that is assigned under `token`, with the text and inputs that were sent.
    pub fn get_assigned_step(&self, token: &str) -> Result<v1::Step> {
        let build_error = || {
            let message = format!(
                "no host holds a step with step_token {}: the attempt is over, or the token is \
                 not from Poll; do not run the step",
                text::quote_text(token)
            );
            Error::new(ErrorReason::WrongRunState, message)
        };
        let token = token.strip_prefix(INCOMPLETE_TOKEN_PREFIX).unwrap_or(token);
        let token = Token::parse(token).ok_or_else(build_error)?;
        let step = &token.step;
        let node_run = self.get_node_run(&step.run, &step.node);
        let assignment = node_run.state.get_host_assignment();
        let assignment = assignment.filter(|_| node_run.delivery_count == token.delivery);
        let assignment = assignment.ok_or_else(build_error)?;
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str()).ok_or_else(build_error)?;
        let text = self.get_sent_text(&step.run, assignment).into_owned();
        let inputs = match &assignment.layout {
            Some(layout) => layout
                .inputs
                .iter()
                .map(|(name, range)| (name.clone(), text[range.clone()].into()))
                .collect(),
            None => self.collect_inputs(&step.run, &graph, node),
        };
        let deadline = match node_run.state {
            NodeState::Offered(_) => assignment.started_at + graph.step_timeout(),
            _ => assignment.deadline,
        };
        Ok(v1::Step {
            token: token.to_string(),
            attempt: assignment.attempt,
            text,
            inputs,
            deadline: Some(deadline.into()),
            ..self.build_base_step(step, &graph, node)
        })
    }

    /// Returns the fields of a step that are the same in each attempt.
    fn build_base_step(&self, step: &StepId, graph: &Graph, node: &Node) -> v1::Step {
        let spec = graph.get_spec(node);
        let mut base_step = v1::Step {
            workflow_id: graph.definition.id.clone(),
            run_id: step.run.as_str().into(),
            origin_run_id: self.runs()[&step.run]
                .origin
                .as_ref()
                .unwrap_or(&step.run)
                .into(),
            workspace_run_id: Some(self.get_workspace_owner(&step.run))
                .filter(|owner| **owner != step.run)
                .map(String::from)
                .unwrap_or_default(),
            node_id: spec.id.clone(),
            outputs: spec.outputs.iter().map(|port| port.name.clone()).collect(),
            command: spec.command.clone(),
            bot: node.kind.has_bot().then(|| v1::StepBot {
                id: step.bot_id(),
                name: spec.name.clone(),
                prompt: self.build_system_prompt(&step.run, spec),
                model: spec.model.clone(),
                role: spec.role.clone(),
                tools: self.list_connectors(&step.run, &step.node),
                ordinary_file_and_shell_rights: true,
                cannot_ask_for_approval: true,
                based_on: spec.bot_id.clone(),
                incarnation: String::new(),
                agent: spec.agent.clone(),
                permissions: spec.permissions,
            }),
            ..v1::Step::default()
        };
        self.describe_turn(step, graph, &mut base_step);
        base_step
    }

    /// Accepts an offered step, and starts its full step timeout. Returns whether there was an
    /// offer.
    pub(crate) fn accept_offer(&mut self, cx: &mut Cx, step: &StepId) -> bool {
        let NodeState::Offered(offer) = self.get_node_state(step) else {
            return false;
        };
        let attempt = Assignment {
            started_at: cx.now(),
            deadline: cx.now() + self.get_run_graph(&step.run).step_timeout(),
            ..offer.clone()
        };
        self.update_node(cx, step, |node| node.start_attempt(attempt));
        self.record_turn_event(cx, step, None);
        true
    }

    /// Ends the rejected or expired offer of `step`, and starts a backoff or fails the run.
    pub(crate) fn record_missed_offer(
        &mut self,
        cx: &mut Cx,
        step: &StepId,
        end: AttemptEnd,
        reason: &str,
    ) {
        self.record_attempt(cx, step, end, reason, None);
        self.cancel_offer_binding(cx, step);
        let missed_offer_count = self.get_node_run(&step.run, &step.node).missed_offer_count;
        let Some(&backoff) = BACKOFFS.get(missed_offer_count as usize) else {
            let text = format!(
                "{} offers of the step missed; the last: {reason}",
                missed_offer_count + 1
            );
            let failure = Failure::at_node(&step.node, FailureCode::DispatchFailed, text);
            return self.fail_run_at(cx, step, failure);
        };
        let until = cx.now() + backoff;
        self.update_node(cx, step, |node| {
            node.missed_offer_count += 1;
            node.state = NodeState::BackingOff { until };
        });
        self.unbind_if_never_dispatched(cx, &step.run);
    }
}

impl NodeRun {
    fn start_attempt(&mut self, attempt: Assignment) {
        self.attempt_count = attempt.attempt;
        self.missed_offer_count = 0;
        self.state = NodeState::Dispatched(attempt);
    }
}
