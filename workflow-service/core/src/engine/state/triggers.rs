//! Stores the rows of schedules, webhooks and notifications, and indexes their timers.

use std::{sync::Arc, time::Duration};

use anyhow::bail;
use copse_core::{
    Timestamp,
    state::{
        EncodedRow, Key,
        rows::{decode_row, set_or_remove_entry, store_row},
    },
};
use imbl::OrdMap;

use super::{
    indexes::Timer,
    multimap::OrdMultiMap,
    records::{DeliveryState, Endpoint, Notification, OutboxKey, ScheduleState, WebhookState},
};
use crate::{
    engine::{Cx, Engine},
    ids::{EndpointId, WorkflowId},
};

/// The first part of each key. The second is one of the constants below.
pub(super) const TRIGGER: &str = "trigger";
const SCHEDULE: &str = "schedule";
const WEBHOOK: &str = "webhook";
const ENDPOINT: &str = "endpoint";
const DELIVERY: &str = "delivery";
const OUTBOX: &str = "outbox";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TriggerRows {
    pub schedules: OrdMap<WorkflowId, Arc<ScheduleState>>,
    pub webhooks: OrdMap<WorkflowId, Arc<WebhookState>>,
    pub endpoints: OrdMap<EndpointId, Arc<Endpoint>>,
    pub deliveries: OrdMap<EndpointId, Arc<DeliveryState>>,
    pub outboxes: OrdMultiMap<EndpointId, OutboxKey, Arc<Notification>>,
}

fn get_key(kind: &str, id: impl AsRef<str>) -> Key {
    Key::new(TRIGGER).with_part(kind).with_part(id)
}

impl Engine {
    pub(crate) fn triggers(&self) -> &TriggerRows {
        &self.triggers
    }

    /// Restores the row whose key is [`TRIGGER`] followed by `parts`.
    pub(super) fn restore_trigger_row(
        &mut self,
        parts: &[&str],
        row: Option<EncodedRow>,
    ) -> anyhow::Result<()> {
        match *parts {
            [SCHEDULE, id] => self.index_schedule(&id.into(), decode_row(row)?),
            [WEBHOOK, id] => {
                set_or_remove_entry(&mut self.triggers.webhooks, &id.into(), decode_row(row)?);
            }
            [ENDPOINT, id] => {
                set_or_remove_entry(&mut self.triggers.endpoints, &id.into(), decode_row(row)?);
            }
            [DELIVERY, id] => self.index_delivery(&id.into(), decode_row(row)?),
            [OUTBOX, endpoint, due_millis, id] => {
                let key = (Timestamp::from_millis(due_millis.parse()?), id.into());
                self.triggers
                    .outboxes
                    .set(&endpoint.into(), key, decode_row(row)?);
            }
            _ => bail!("{parts:?} is not a trigger row of the workflow service"),
        }
        Ok(())
    }

    pub(crate) fn put_schedule(
        &mut self,
        cx: &mut Cx,
        id: &WorkflowId,
        new: Option<ScheduleState>,
    ) {
        if new.is_some() || self.triggers.schedules.contains_key(id) {
            self.index_schedule(id, store_row(cx, get_key(SCHEDULE, id), new));
        }
    }

    fn index_schedule(&mut self, id: &WorkflowId, new: Option<Arc<ScheduleState>>) {
        let old = set_or_remove_entry(&mut self.triggers.schedules, id, new.clone());
        let deadlines = [old, new].map(|state| state.map(|state| state.next_run_at));
        self.move_timer(&Timer::Schedule(id.clone()), deadlines);
    }

    pub(crate) fn put_webhook(&mut self, cx: &mut Cx, id: &WorkflowId, new: Option<WebhookState>) {
        if new.is_some() || self.triggers.webhooks.contains_key(id) {
            let row = store_row(cx, get_key(WEBHOOK, id), new);
            set_or_remove_entry(&mut self.triggers.webhooks, id, row);
        }
    }

    pub(crate) fn put_endpoint(&mut self, cx: &mut Cx, id: &EndpointId, new: Option<Endpoint>) {
        let row = store_row(cx, get_key(ENDPOINT, id), new);
        set_or_remove_entry(&mut self.triggers.endpoints, id, row);
    }

    pub(crate) fn put_delivery(
        &mut self,
        cx: &mut Cx,
        id: &EndpointId,
        new: Option<DeliveryState>,
    ) {
        if self.triggers.deliveries.get(id).map(Arc::as_ref) != new.as_ref() {
            self.index_delivery(id, store_row(cx, get_key(DELIVERY, id), new));
        }
    }

    fn index_delivery(&mut self, id: &EndpointId, new: Option<Arc<DeliveryState>>) {
        let old = set_or_remove_entry(&mut self.triggers.deliveries, id, new.clone());
        let deadlines = [old, new].map(|state| state?.deadline);
        self.move_timer(&Timer::Delivery(id.clone()), deadlines);
    }

    pub(crate) fn put_notification(
        &mut self,
        cx: &mut Cx,
        endpoint: &EndpointId,
        key: OutboxKey,
        new: Option<Notification>,
    ) {
        let row_key = get_key(OUTBOX, endpoint).with_part(key.0.as_millis().to_string());
        let row = store_row(cx, row_key.with_part(&key.1), new);
        self.triggers.outboxes.set(endpoint, key, row);
    }

    /// Removes `timer` at the first of `deadlines`, and adds it at the second.
    fn move_timer(&mut self, timer: &Timer, deadlines: [Option<Timestamp>; 2]) {
        for (deadline, is_present) in deadlines.into_iter().zip([false, true]) {
            if let Some(deadline) = deadline {
                let timers = &mut self.indexes.timers;
                timers.set_membership(Duration::ZERO, deadline, timer.clone(), is_present);
            }
        }
    }
}
