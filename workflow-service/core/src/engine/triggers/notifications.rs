//! Builds the notifications about runs, and enqueues them in the commit that causes them.

use copse_core::{Result, text};
use copse_proto::v1::{self, FailureCode, NotificationEvent, RunOutcome};
use serde_json::{Value, json};

use crate::{
    engine::{Cx, Engine, state::records::NodeState},
    ids::{EndpointId, RunId, StepId},
};

/// The location of the chain length in a payload. A Copse webhook that receives one reads it.
pub(super) const CHAIN_LENGTH_POINTER: &str = "/data/copse_chain_length";
/// The maximum length of each user-supplied value in a payload.
const MAX_VALUE_CHARS: usize = 300;

/// One event of a run, before it is addressed to an endpoint.
struct RunNotice<'a> {
    event_type: &'static str,
    /// An endpoint that subscribes to any of these receives one notification.
    events: &'a [NotificationEvent],
    run: &'a v1::Run,
    node_id: &'a str,
    /// The predicate of the sentence about the run, such as `failed`.
    predicate: &'a str,
    detail: &'a str,
}

impl Engine {
    pub(crate) fn notify_approval(&mut self, cx: &mut Cx, step: &StepId, spec: &v1::Node) {
        if self.triggers().endpoints.is_empty() {
            return;
        }
        // The items of a `for_each` share one notification, which links to the run that has them.
        let links = self
            .iter_lineage(&step.run)
            .filter_map(|(_, run)| run.parent.as_deref());
        let list_run = links
            .filter(|link| link.is_item)
            .last()
            .map(|link| &link.step.run);
        let is_same_question = |other: StepId| {
            other.run != step.run
                && other.node == step.node
                && self.runs()[&other.run].workflow == self.runs()[&step.run].workflow
                && matches!(self.get_node_state(&other), NodeState::AwaitingAnswer(_))
        };
        if list_run.is_some_and(|run| self.iter_waiting_steps(run).any(is_same_question)) {
            return;
        }
        let notice = RunNotice {
            event_type: "approval.requested",
            events: &[NotificationEvent::ApprovalRequested],
            run: &self.build_run_summary(list_run.unwrap_or(&step.run)),
            node_id: &spec.id,
            predicate: list_run.map_or(
                "waits for an approval",
                |_| "has items that wait for approval",
            ),
            detail: &spec.prompt,
        };
        self.enqueue_for_subscribers(cx, &notice);
    }

    /// Reports the finished `run`. A child's result is reported through its parent's, and a run
    /// that never started was dequeued by a caller.
    pub(crate) fn notify_run_end(&mut self, cx: &mut Cx, run: &v1::Run) {
        use NotificationEvent::{PersonNeeded, RunEnded, RunFailed};
        if self.triggers().endpoints.is_empty()
            || run.started_at.is_none()
            || !run.parent_run_id.is_empty()
        {
            return;
        }
        let is_stopped = |failure: &v1::RunFailure| {
            matches!(
                failure.code(),
                FailureCode::Stopped | FailureCode::Reset | FailureCode::Deleted
            )
        };
        let (event_type, event, predicate) = match (&run.failure, run.outcome()) {
            (Some(failure), _) if is_stopped(failure) => ("run.stopped", RunEnded, "was stopped"),
            (Some(_), _) => ("run.failed", RunFailed, "failed"),
            (None, RunOutcome::NeedsHuman) => ("run.needs_human", PersonNeeded, "needs a person"),
            (None, RunOutcome::Halted) => ("run.halted", PersonNeeded, "halted"),
            (None, RunOutcome::NotNeeded) => ("run.not_needed", RunEnded, "ended early"),
            (None, RunOutcome::Completed | RunOutcome::Unspecified) => {
                ("run.completed", RunEnded, "is done")
            }
        };
        let (node_id, detail) = match (&run.failure, &run.halt) {
            (Some(failure), _) if !is_stopped(failure) => (&*failure.node_id, &*failure.text),
            (None, Some(halt)) => (&*halt.node_id, &*halt.verdict),
            _ => ("", ""),
        };
        let events = &[event, RunEnded];
        self.enqueue_for_subscribers(
            cx,
            &RunNotice {
                event_type,
                events,
                run,
                node_id,
                predicate,
                detail,
            },
        );
    }

    pub fn send_test_notification(
        &mut self,
        cx: &mut Cx,
        id: &EndpointId,
    ) -> Result<v1::NotificationEndpoint> {
        let url = format!("{}/", self.get_endpoint(id)?.console_url);
        let body = build_body(
            cx,
            "test",
            "This is a test notification from Copse.",
            &url,
            json!({}),
        );
        self.enqueue_notification(cx, id, body);
        Ok(self.build_endpoint_view(id))
    }

    fn enqueue_for_subscribers(&mut self, cx: &mut Cx, notice: &RunNotice) {
        let (run, workflow_id) = (notice.run, notice.run.workflow_id.as_str());
        let task = run.task.clone().unwrap_or_default();
        let (title, detail) = (format_line(&task.title), format_line(notice.detail));
        let graph = self.workflows().get(workflow_id);
        let workflow_name = graph.map_or(workflow_id, |graph| &graph.definition.name);
        let mut sentence = match title.as_str() {
            "" => format!("{workflow_name}: run {} {}", run.id, notice.predicate),
            title => format!("{workflow_name}: \"{title}\" {}", notice.predicate),
        };
        for (separator, value) in [(" at ", notice.node_id), (": ", &detail)] {
            if !value.is_empty() {
                sentence.extend([separator, value]);
            }
        }
        let webhook = self.triggers().webhooks.get(workflow_id);
        let data = json!({
            "workflow_id": workflow_id,
            "run_id": run.id,
            "task_id": task.id,
            "title": title,
            "node_id": notice.node_id,
            "detail": detail,
            "copse_chain_length": webhook.map_or(0, |webhook| webhook.chain.count),
        });
        // An endpoint for a workflow also covers the approvals of its runs' descendants.
        let run_id = RunId::new(&run.id);
        let lineage = self
            .iter_lineage(&run_id)
            .map(|(_, run)| run.workflow.clone());
        let workflow_ids: Vec<_> = lineage.chain([workflow_id.into()]).collect();
        for (id, endpoint) in &self.triggers().endpoints.clone() {
            let mut events = notice.events.iter();
            if events.any(|&event| endpoint.events.contains(&event.into()))
                && (endpoint.workflows.is_empty()
                    || workflow_ids
                        .iter()
                        .any(|id| endpoint.workflows.contains(id)))
            {
                let url = format!("{}/run/{}", endpoint.console_url, run.id);
                let body = build_body(cx, notice.event_type, &sentence, &url, data.clone());
                self.enqueue_notification(cx, id, body);
            }
        }
    }
}

/// Returns a Standard Webhooks payload with an additional `text`, which Slack displays.
fn build_body(cx: &Cx, event_type: &str, sentence: &str, url: &str, mut data: Value) -> String {
    // In Slack these three characters form mentions and labelled links.
    let text = format!("{sentence}\n{url}")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    data["url"] = url.into();
    let timestamp = prost_types::Timestamp::from(cx.now()).to_string();
    json!({"type": event_type, "timestamp": timestamp, "text": text, "data": data}).to_string()
}

/// Returns the start of `value` as one line.
fn format_line(value: &str) -> String {
    let excerpt = text::truncate_with_ellipsis(value.trim(), MAX_VALUE_CHARS);
    excerpt.split_whitespace().collect::<Vec<_>>().join(" ")
}
