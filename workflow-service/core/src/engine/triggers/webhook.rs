//! Stores webhook secrets, and starts the runs of verified deliveries.

use std::time::Duration;

use copse_core::{Error, Identity, Result, limit};
use copse_proto::v1;

use super::webhook_payload::WebhookTask;
use crate::{
    engine::{
        Cx, Engine,
        state::{
            archive::RETENTION,
            records::{StoredSecret, TimedCount, WebhookState},
        },
        telemetry::WEBHOOKS_STARTED,
    },
    ids::{RunId, WorkflowId},
};

const RATE_WINDOW: Duration = Duration::from_mins(1);
/// The maximum number of deliveries that one webhook accepts in a `RATE_WINDOW`.
const MAX_DELIVERIES_PER_WINDOW: u32 = 1000;

impl Engine {
    /// Returns the id and the `webhook` of the workflow with this id or name.
    pub fn get_webhook_spec(&self, workflow: &str) -> Result<(&WorkflowId, &v1::Webhook)> {
        let graph = self.get_workflow(workflow)?;
        let webhook = graph.definition.webhook.as_ref().ok_or_else(|| {
            let description = format!("{} has no webhook; save it with one first", graph.id);
            Error::invalid_field("workflow", description)
        })?;
        Ok((&graph.id, webhook))
    }

    /// Returns the `webhook` and the secret of the workflow `id`, if it has both.
    pub fn find_enabled_webhook(&self, id: &str) -> Option<(&v1::Webhook, &str)> {
        let webhook = self.workflows().get(id)?.definition.webhook.as_ref()?;
        Some((webhook, &self.triggers().webhooks.get(id)?.secret.0))
    }

    /// Sets the secret of the workflow `id`, or deletes it if `secret` is `None`.
    pub fn set_webhook_secret(&mut self, cx: &mut Cx, id: &WorkflowId, secret: Option<&str>) {
        let state = secret.map(|secret| WebhookState {
            secret: StoredSecret(secret.into()),
            rate: TimedCount::default(),
            chain: TimedCount::default(),
        });
        self.put_webhook(cx, id, state);
    }

    /// Starts the run of `delivery`, unless it is a repetition. The webhook of `id` must be enabled.
    pub fn accept_delivery(
        &mut self,
        cx: &mut Cx,
        id: &WorkflowId,
        delivery: &WebhookTask,
    ) -> Result<v1::DeliverWebhookResponse> {
        let key = self.get_delivery_key(id, &delivery.delivery_id);
        if let Some(run_id) = cx.get_archived::<RunId>(&key) {
            return Ok(v1::DeliverWebhookResponse {
                started: false,
                run_id: run_id.to_string(),
                reason: "the delivery was already accepted".into(),
            });
        }
        let mut state = WebhookState::clone(&self.triggers().webhooks[id]);
        if cx.now() >= state.rate.since + RATE_WINDOW {
            state.rate = TimedCount {
                count: 0,
                since: cx.now(),
            };
        }
        state.rate.count += 1;
        if state.rate.count > MAX_DELIVERIES_PER_WINDOW {
            return Err(limit::create_overloaded_error(&format!(
                "the webhook of {id} accepted {MAX_DELIVERIES_PER_WINDOW} deliveries in a minute"
            )));
        }
        let task_id = delivery.task.id.as_ref();
        if task_id.is_none_or(|task_id| self.find_task_run(id, task_id).is_none()) {
            state.chain = self.extend_chain(cx.now(), id, delivery.sender_chain_length)?;
            cx.increment_counter(&WEBHOOKS_STARTED);
        }
        self.put_webhook(cx, id, Some(state));
        let response = self.start_run(cx, id.as_str(), &delivery.task, Identity::default())?;
        let run_id = response.run.unwrap_or_default().id;
        cx.save_archive_row(key, &run_id, Some(cx.now() + RETENTION));
        let reason = if response.already {
            "the task has an unfinished run"
        } else {
            ""
        };
        Ok(v1::DeliverWebhookResponse {
            started: !response.already,
            run_id,
            reason: reason.into(),
        })
    }
}
