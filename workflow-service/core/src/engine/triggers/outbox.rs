//! Each endpoint's undelivered notifications. A replica claims an endpoint in one commit, sends
//! outside any transaction, and records the results in another. If it crashes, the claim expires
//! and the notifications are sent again.

use std::{sync::Arc, time::Duration};

use copse_core::{Timestamp, text};

use crate::{
    engine::{
        Cx, Engine,
        state::records::{DeliveryPhase, DeliveryState, Endpoint, Notification, OutboxKey},
        telemetry::{NOTIFICATIONS_DELIVERED, NOTIFICATIONS_DROPPED, NOTIFICATIONS_FAILED},
    },
    ids::EndpointId,
};

/// The time within which a replica must record the results of its claim.
pub const CLAIM_TIMEOUT: Duration = Duration::from_secs(30);
/// The time after which another replica is prompted to claim a ready endpoint.
const READY_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BATCH_SIZE: usize = 32;
pub(crate) const MAX_PENDING_NOTIFICATIONS: usize = 10_000;
/// The delay after a notification's first failure, which doubles with each further one. It is also
/// the minimum delay between a failure and the endpoint's next attempt.
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_hours(1);
/// The age after which a failed notification is dropped.
const MAX_AGE: Duration = Duration::from_hours(72);
const MAX_ERROR_CHARS: usize = 500;

/// The notifications that one replica has claimed, in sending order.
#[derive(Clone, Debug)]
pub struct NotificationBatch {
    pub endpoint_id: EndpointId,
    pub endpoint: Arc<Endpoint>,
    pub notifications: Vec<(OutboxKey, Arc<Notification>)>,
    /// The claim's expiry, which also identifies it.
    expires_at: Timestamp,
}

impl Engine {
    pub fn has_due_notifications(&self) -> bool {
        let mut states = self.triggers().deliveries.values();
        states.any(|state| state.phase == DeliveryPhase::Ready)
    }

    pub(super) fn enqueue_notification(&mut self, cx: &mut Cx, id: &EndpointId, body: String) {
        let mut state = self.clone_delivery_state(id);
        let outboxes = &self.triggers().outboxes;
        if outboxes.count(id) >= MAX_PENDING_NOTIFICATIONS
            && let Some(key) = outboxes.first(id).cloned()
        {
            self.put_notification(cx, id, key, None);
            state.dropped_count += 1;
            cx.increment_counter(&NOTIFICATIONS_DROPPED);
        }
        let key = (cx.now(), cx.generate_id());
        let notification = Notification {
            body,
            created_at: cx.now(),
            failure_count: 0,
        };
        self.put_notification(cx, id, key, Some(notification));
        match state.phase {
            DeliveryPhase::Idle => self.schedule_delivery(cx, id, state),
            DeliveryPhase::Ready | DeliveryPhase::Claimed => self.put_delivery(cx, id, Some(state)),
        }
    }

    pub(crate) fn handle_delivery_deadline(&mut self, cx: &mut Cx, id: &EndpointId) {
        self.schedule_delivery(cx, id, self.clone_delivery_state(id));
    }

    /// Stores `state` with the phase that follows from the outbox. This ends any claim.
    fn schedule_delivery(&mut self, cx: &mut Cx, id: &EndpointId, mut state: DeliveryState) {
        let earliest_time = state.last_failure_at.unwrap_or_default() + MIN_BACKOFF;
        let first_key = self.triggers().outboxes.first(id);
        (state.phase, state.deadline) =
            match first_key.map(|(due_at, _)| earliest_time.max(*due_at)) {
                Some(due_at) if due_at <= cx.now() => {
                    (DeliveryPhase::Ready, Some(cx.now() + READY_TIMEOUT))
                }
                due_at => (DeliveryPhase::Idle, due_at),
            };
        self.put_delivery(cx, id, Some(state));
    }

    /// Claims every ready endpoint, and returns its due notifications.
    pub fn claim_notifications(&mut self, cx: &mut Cx) -> Vec<NotificationBatch> {
        let (rows, now) = (self.triggers().clone(), cx.now());
        let expires_at = now + CLAIM_TIMEOUT;
        let mut batches = Vec::new();
        for (id, state) in &rows.deliveries {
            if state.phase != DeliveryPhase::Ready {
                continue;
            }
            let entries = rows.outboxes.entries(id).take(MAX_BATCH_SIZE);
            let entries = entries.take_while(|((due_at, _), _)| *due_at <= now);
            batches.push(NotificationBatch {
                endpoint_id: id.clone(),
                endpoint: rows.endpoints[id].clone(),
                notifications: entries
                    .map(|(key, row)| (key.clone(), row.clone()))
                    .collect(),
                expires_at,
            });
            let state = DeliveryState {
                phase: DeliveryPhase::Claimed,
                deadline: Some(expires_at),
                ..DeliveryState::clone(state)
            };
            self.put_delivery(cx, id, Some(state));
        }
        batches
    }

    /// Records the `results` of the first notifications of `batch`, and ends its claim. An `Err`
    /// holds the cause, which must not contain the URL.
    pub fn record_deliveries(
        &mut self,
        cx: &mut Cx,
        batch: &NotificationBatch,
        results: &[Result<(), String>],
    ) {
        let id = &batch.endpoint_id;
        if !self.triggers().endpoints.contains_key(id) {
            return;
        }
        let mut state = self.clone_delivery_state(id);
        for ((key, notification), result) in batch.notifications.iter().zip(results) {
            // Another replica may have recorded it after this claim expired.
            if self.triggers().outboxes.get(id, key).is_none() {
                continue;
            }
            self.put_notification(cx, id, key.clone(), None);
            let Err(cause) = result else {
                state.delivered_count += 1;
                state.last_success_at = Some(cx.now());
                cx.increment_counter(&NOTIFICATIONS_DELIVERED);
                continue;
            };
            if state.last_failure_at <= state.last_success_at {
                cx.log_warning(format!(
                    "a notification to the endpoint {id} failed: {cause}"
                ));
            }
            state.last_failure_at = Some(cx.now());
            state.last_error = text::truncate_with_ellipsis(cause, MAX_ERROR_CHARS);
            cx.increment_counter(&NOTIFICATIONS_FAILED);
            if cx.now() >= notification.created_at + MAX_AGE {
                state.dropped_count += 1;
                cx.increment_counter(&NOTIFICATIONS_DROPPED);
                continue;
            }
            let backoff = MIN_BACKOFF * 2_u32.saturating_pow(notification.failure_count);
            let key = (cx.now() + backoff.min(MAX_BACKOFF), key.1.clone());
            let notification = Notification {
                failure_count: notification.failure_count + 1,
                ..Notification::clone(notification)
            };
            self.put_notification(cx, id, key, Some(notification));
        }
        if state.phase == DeliveryPhase::Claimed && state.deadline != Some(batch.expires_at) {
            self.put_delivery(cx, id, Some(state));
        } else {
            self.schedule_delivery(cx, id, state);
        }
    }

    fn clone_delivery_state(&self, id: &EndpointId) -> DeliveryState {
        DeliveryState::clone(&self.triggers().deliveries[id])
    }
}
