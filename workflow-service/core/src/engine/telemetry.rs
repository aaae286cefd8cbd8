//! The engine's spans and counters. A run is one trace and one session:
//!
//! ```text
//!  CHAIN  delivery                   when the run's steps have ended
//!  ├─ CHAIN  delivery started        immediately, so that a run in progress is visible
//!  └─ AGENT  code, attempt 2         when the attempt ends
//!     ├─ CHAIN  code sent to a host  immediately
//!     ├─ LLM    the node's model     if the host reported usage
//!     ├─ TOOL   each tool call       when its result is reported
//!     └─ the host's own spans        by the step's `traceparent`
//! ```
//!
//! A step with child runs is a `CHAIN` span that contains each child's spans.

use std::time::Duration;

use copse_core::{
    telemetry::{Metric, Span, SpanId, SpanKind, SpanStatus, UsageCounters},
    text::format_enum_name,
};
use copse_proto::v1::{self, AttemptEnd, FailureCode};

use super::{
    Cx, Engine,
    state::{
        archive::{self, StoredMessage},
        records::{ChildGroup, Failure, NodeState, RunEventKind},
        step_token::Token,
        view,
    },
};
use crate::ids::{RunId, StepId};

const TIMEOUTS: Metric = Metric::new("copse_timeouts_total", "Workflow deadlines that passed");
pub const STEP_TIMEOUTS: Metric = TIMEOUTS.with_label("of", "step");
pub const HOST_TIMEOUTS: Metric = TIMEOUTS.with_label("of", "host");
pub const LEASE_TIMEOUTS: Metric = TIMEOUTS.with_label("of", "lease");

const RUNS_ENDED: Metric = Metric::new("copse_runs_ended_total", "Runs whose work ended");
const RUNS_DONE: Metric = RUNS_ENDED.with_label("status", "done");
const RUNS_FAILED: Metric = RUNS_ENDED.with_label("status", "failed");

const TRIGGERS: Metric = Metric::new(
    "copse_triggers_total",
    "Schedule times and webhook deliveries",
);
pub const SCHEDULES_STARTED: Metric = TRIGGERS.with_label("outcome", "schedule_started");
pub const SCHEDULES_SKIPPED: Metric = TRIGGERS.with_label("outcome", "schedule_skipped");
pub const WEBHOOKS_STARTED: Metric = TRIGGERS.with_label("outcome", "webhook_started");

const NOTIFICATIONS: Metric = Metric::new(
    "copse_notifications_total",
    "Notification attempts and drops",
);
pub const NOTIFICATIONS_DELIVERED: Metric = NOTIFICATIONS.with_label("outcome", "delivered");
pub const NOTIFICATIONS_FAILED: Metric = NOTIFICATIONS.with_label("outcome", "failed");
pub const NOTIFICATIONS_DROPPED: Metric = NOTIFICATIONS.with_label("outcome", "dropped");

pub const STEP_USAGE: UsageCounters = UsageCounters::new("step");

pub const COUNTERS: &[Metric] = &[
    STEP_TIMEOUTS,
    HOST_TIMEOUTS,
    LEASE_TIMEOUTS,
    RUNS_DONE,
    RUNS_FAILED,
    SCHEDULES_STARTED,
    SCHEDULES_SKIPPED,
    WEBHOOKS_STARTED,
    NOTIFICATIONS_DELIVERED,
    NOTIFICATIONS_FAILED,
    NOTIFICATIONS_DROPPED,
    STEP_USAGE.input_tokens,
    STEP_USAGE.output_tokens,
    STEP_USAGE.cached_input_tokens,
    STEP_USAGE.cost_micros,
];

impl Engine {
    pub(super) fn trace_run_start(&self, cx: &mut Cx, run: &RunId) {
        cx.export_span(|| {
            let name = format!("{} started", self.runs()[run].workflow);
            let root_span_id = self.get_run_span_id(run);
            self.build_run_span(
                run,
                SpanKind::Chain,
                name,
                self.derive_span_id(run, "started"),
            )
            .with_parent(root_span_id)
        });
    }

    /// Records the span for the delivery of `step` to a host or an approver, and returns its
    /// `traceparent`.
    pub(super) fn trace_delivery(&self, cx: &mut Cx, step: &StepId) -> String {
        if !cx.is_tracing() {
            return String::new();
        }
        let node = self.get_node_run(&step.run, &step.node);
        let recipient = match node.state.get_host_assignment() {
            Some(_) => "a host",
            None => "a person",
        };
        let name = format!("{} sent to {recipient}", step.node);
        let (attempt_span_id, id) = (
            self.get_attempt_span_id(step, ""),
            self.get_attempt_span_id(step, "sent"),
        );
        cx.export_span(|| {
            self.build_step_span(step, SpanKind::Chain, name, id)
                .with_parent(attempt_span_id)
        });
        cx.format_traceparent(attempt_span_id)
    }

    pub(super) fn trace_attempt(&self, cx: &mut Cx, step: &StepId, attempt: &v1::Attempt) {
        let state = &self.get_node_run(&step.run, &step.node).state;
        let Some(assignment) = state.get_attempt().filter(|_| cx.is_tracing()) else {
            return;
        };
        let (id, end) = (self.get_attempt_span_id(step, ""), attempt.end());
        let reply = attempt.reply.as_ref().map(format_reply).unwrap_or_default();
        let turns = self.get_turns(step);
        let name = match attempt.attempt {
            _ if let Some(turns) = turns
                && let Some(bot) = &turns.bot =>
            {
                format!("{}, turn {}", bot.name, turns.ended_count + 1)
            }
            1 => step.node.to_string(),
            number => format!("{}, attempt {number}", step.node),
        };
        let end_name = format_enum_name(end.as_str_name(), "ATTEMPT_END_");
        let span = self
            .build_step_span(step, SpanKind::Agent, name, id)
            .with_parent(self.get_run_span_id(&step.run))
            .with_start(assignment.started_at)
            .with_attribute("copse.attempt.end", end_name.as_str())
            .with_content("copse.attempt.reason", &attempt.reason)
            .with_input(&self.get_sent_text(&step.run, assignment))
            .with_output(&reply)
            .with_outcome(match end {
                AttemptEnd::Done => SpanStatus::Ok,
                AttemptEnd::Withdrawn => SpanStatus::Unset,
                _ => SpanStatus::Error(end_name),
            });
        cx.export_span(|| span);

        let Some(usage) = attempt.usage else {
            return;
        };
        let graph = self.get_run_graph(&step.run);
        let node = graph.get_node(step.node.as_str());
        let model = node.map_or("", |node| &graph.get_spec(node).model);
        let name = if model.is_empty() { "model" } else { model };
        let span = self
            .build_step_span(
                step,
                SpanKind::Llm,
                name,
                self.get_attempt_span_id(step, "llm"),
            )
            .with_parent(id)
            // The offset makes a trace viewer list this span after the delivery span.
            .with_start(assignment.started_at + Duration::from_millis(1))
            .with_usage(model, usage.into());
        cx.export_span(|| span);
    }

    /// Records the span of a `wait` step that is ending, with the outputs in `reply`.
    pub(super) fn trace_wait(
        &self,
        cx: &mut Cx,
        step: &StepId,
        status: SpanStatus,
        reply: Option<&v1::StepReply>,
    ) {
        cx.export_span(|| {
            let attempt = self.get_node_run(&step.run, &step.node).attempt_count;
            let id = self.get_attempt_span_id(step, &format!("wait {attempt}"));
            self.build_run_span(&step.run, SpanKind::Chain, step.node.as_str(), id)
                .with_parent(self.get_run_span_id(&step.run))
                .with_start(self.get_wait_start(step))
                .with_attribute("copse.node.id", step.node.as_str())
                .with_attribute("copse.attempt.number", attempt)
                .with_output(&reply.map(format_reply).unwrap_or_default())
                .with_outcome(status)
        });
    }

    /// Counts the run and records its root span. That of a top-level run has no parent,
    /// because Phoenix reads a session's input and output only from such spans.
    pub(super) fn record_run_end(
        &self,
        cx: &mut Cx,
        id: &RunId,
        failure: Option<&Failure>,
        halt: Option<&v1::RunHalt>,
    ) {
        cx.increment_counter(failure.map_or(&RUNS_DONE, |_| &RUNS_FAILED));
        if !cx.is_tracing() {
            return;
        }
        let run = &self.runs()[id];
        let (outcome, output) = match failure {
            None => (
                SpanStatus::Ok,
                self.find_last_reply(cx, id).unwrap_or_default(),
            ),
            // The text may quote a reply, so it is recorded as content and not in the status.
            Some(Failure { code, text, .. }) => (get_failure_outcome(*code), text.clone()),
        };
        let run_outcome = match failure {
            None => view::get_outcome(&run.early_end, halt).as_str_name(),
            Some(_) => "",
        };
        let (title, brief) = (&run.task.title, run.task.brief.as_deref());
        let task = format!("{title}\n\n{}", brief.unwrap_or_default());
        let span = self
            .build_run_span(
                id,
                SpanKind::Chain,
                self.get_run_span_name(id),
                self.get_run_span_id(id),
            )
            .with_parent(
                run.parent
                    .as_ref()
                    .map(|parent| self.get_group_span_id(&parent.step, parent.generation)),
            )
            .with_start(run.queued_at)
            .with_outcome(outcome)
            .with_attribute(
                "copse.run.outcome",
                format_enum_name(run_outcome, "RUN_OUTCOME_").as_str(),
            )
            .with_attribute("copse.run.early_end", run.early_end.as_str())
            .with_attribute("copse.run.retry_of", as_str_or_empty(run.retry_of.as_ref()))
            .with_attribute("copse.task.id", as_str_or_empty(run.task.id.as_ref()))
            .with_input(task.trim())
            .with_output(&output);
        cx.export_span(|| span);
    }

    fn find_last_reply(&self, cx: &mut Cx, run: &RunId) -> Option<String> {
        let token = self
            .collect_log(run)?
            .into_iter()
            .rev()
            .find_map(|entry| match entry {
                (Some(node), _, RunEventKind::AttemptEnded(delivery)) => {
                    let step = StepId::new(run, &node);
                    let is_done = matches!(self.get_node_state(&step), NodeState::Done(_));
                    is_done.then(|| Token::new(&step, delivery))
                }
                _ => None,
            })?;
        let StoredMessage::<v1::Attempt>(attempt) =
            cx.get_archived(&archive::get_attempt_key(&token))?;
        attempt.reply.as_ref().map(format_reply)
    }

    /// Returns the span id of the current attempt or, if `part` is not empty, of one of its child
    /// spans.
    fn get_attempt_span_id(&self, step: &StepId, part: &str) -> SpanId {
        let token = Token::new(step, self.get_delivery_count(step));
        derive_attempt_span_id(self.get_root_run_id(&step.run), &token, part)
    }

    /// Builds the child span `part` of the attempt of `token`, whose run may have finished.
    pub(super) fn build_attempt_child_span(
        &self,
        cx: &mut Cx,
        token: &Token,
        kind: SpanKind,
        name: &str,
        part: &str,
    ) -> Span {
        let StepId { run, node } = &token.step;
        let workflow = match self.runs().get(run) {
            Some(record) => record.workflow.to_string(),
            None => self.find_run(cx, run).unwrap_or_default().workflow_id,
        };
        let root = &self.find_root_run_id(cx, run);
        Span::new(kind, name, derive_attempt_span_id(root, token, part))
            .with_parent(derive_attempt_span_id(root, token, ""))
            .with_session(root.as_str())
            .with_attribute("copse.run.id", run.as_str())
            .with_attribute("copse.workflow.id", workflow.as_str())
            .with_attribute("copse.node.id", node.as_str())
            .with_attribute("agent.id", self.get_bot_id(&token.step).as_str())
    }

    /// Like [`Self::get_root_run_id`], for a run that may have finished.
    fn find_root_run_id(&self, cx: &mut Cx, run: &RunId) -> RunId {
        let mut id = run.clone();
        while !self.is_unfinished(&id) {
            match self
                .find_run(cx, &id)
                .unwrap_or_default()
                .parent_run_id
                .as_str()
            {
                "" => return id,
                parent => id = parent.into(),
            }
        }
        self.get_root_run_id(&id).clone()
    }

    /// Records the span that contains the spans of the children in `group`, which is closing.
    pub(super) fn trace_child_group(&self, cx: &mut Cx, step: &StepId, group: &ChildGroup) {
        cx.export_span(|| {
            let id = self.get_group_span_id(step, group.generation);
            self.build_run_span(&step.run, SpanKind::Chain, step.node.as_str(), id)
                .with_parent(self.get_run_span_id(&step.run))
                .with_start(group.opened_at)
                .with_attribute("copse.node.id", step.node.as_str())
                .with_attribute("copse.children.total", group.total_count)
                .with_outcome(match &group.failure {
                    Some(failure) => get_failure_outcome(failure.get_code()),
                    None if group.is_settled() => SpanStatus::Ok,
                    None => SpanStatus::Unset,
                })
        });
    }

    /// Returns the name of a delegated task's bot, and otherwise the id of the run's workflow.
    fn get_run_span_name(&self, id: &RunId) -> String {
        let workflow = &self.runs()[id].workflow;
        if workflow.is_delegation() {
            return self.get_run_graph(id).definition.name.clone();
        }
        workflow.to_string()
    }

    fn get_group_span_id(&self, step: &StepId, generation: u32) -> SpanId {
        self.derive_span_id(&step.run, &format!("children/{generation}/{}", step.node))
    }

    fn get_run_span_id(&self, run: &RunId) -> SpanId {
        match self.runs()[run].parent {
            None => SpanId::from_root_id(run.as_str()),
            Some(_) => self.derive_span_id(run, ""),
        }
    }

    /// Returns the id of the span `name` of `run`, in the trace of its top-level ancestor.
    fn derive_span_id(&self, run: &RunId, name: &str) -> SpanId {
        derive_span_id(self.get_root_run_id(run), run, name)
    }

    fn build_run_span(
        &self,
        run: &RunId,
        kind: SpanKind,
        name: impl Into<String>,
        id: SpanId,
    ) -> Span {
        Span::new(kind, name, id)
            .with_session(self.get_root_run_id(run).as_str())
            .with_attribute("copse.run.id", run.as_str())
            .with_attribute("copse.workflow.id", self.runs()[run].workflow.as_str())
    }

    fn build_step_span(
        &self,
        step: &StepId,
        kind: SpanKind,
        name: impl Into<String>,
        id: SpanId,
    ) -> Span {
        let assignment = self
            .get_node_state(step)
            .get_attempt()
            .expect("the step has an attempt in progress");
        self.build_run_span(&step.run, kind, name, id)
            .with_attribute("copse.node.id", step.node.as_str())
            .with_attribute("copse.attempt.number", assignment.attempt)
            .with_attribute("copse.host.id", assignment.host.as_str())
            .with_attribute("agent.id", self.get_bot_id(step).as_str())
    }
}

fn derive_span_id(root: &RunId, run: &RunId, name: &str) -> SpanId {
    let root_span_id = SpanId::from_root_id(root.as_str());
    if root == run {
        return root_span_id.derive_span_id(name);
    }
    root_span_id.derive_span_id(&format!("{run}:{name}"))
}

fn derive_attempt_span_id(root: &RunId, Token { step, delivery }: &Token, part: &str) -> SpanId {
    derive_span_id(root, &step.run, &format!("{part}/{delivery}/{}", step.node))
}

fn get_failure_outcome(code: FailureCode) -> SpanStatus {
    SpanStatus::Error(format_enum_name(code.as_str_name(), "FAILURE_CODE_"))
}

/// Returns a reply's text, followed by its structured outputs.
fn format_reply(reply: &v1::StepReply) -> String {
    let outputs = reply.outputs.iter();
    let mut lines: Vec<_> = outputs
        .map(|(name, value)| format!("{name}: {value}"))
        .collect();
    lines.sort_unstable();
    format!("{}\n{}", reply.text, lines.join("\n"))
        .trim()
        .into()
}

fn as_str_or_empty(id: Option<&impl AsRef<str>>) -> &str {
    id.map_or("", AsRef::as_ref)
}
