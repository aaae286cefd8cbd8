//! Filters a verified webhook payload, and maps it to a task.

use std::borrow::Cow;

use copse_core::{Error, Result, text};
use copse_proto::v1::{self, WebhookSignature};
use serde_json::Value;

use super::notifications::CHAIN_LENGTH_POINTER;
use crate::engine::Task;

/// Leaves one character of a task's title for the ellipsis.
const MAX_TITLE_CHARS: usize = 499;

/// A delivery whose signature is valid.
pub struct WebhookDelivery {
    /// The sender's id for the delivery, which is the same in each retry.
    pub id: String,
    /// The event type, or an empty string.
    pub event_type: String,
    pub payload: Value,
}

/// A delivery that passed the filters.
pub struct WebhookTask {
    pub(super) delivery_id: String,
    pub(super) task: Task,
    /// If the delivery is a Copse notification, the length of the chain that caused it.
    pub(super) sender_chain_length: u32,
}

impl WebhookDelivery {
    /// Returns the reason for which `webhook` ignores this delivery, if it does.
    pub fn find_mismatch(&self, webhook: &v1::Webhook) -> Option<String> {
        if webhook.signature() == WebhookSignature::Github && self.event_type == "ping" {
            return Some("the delivery is a ping, and its signature is valid".into());
        }
        if !webhook.events.is_empty() && !webhook.events.contains(&self.event_type) {
            let event_type = text::quote_text(&self.event_type);
            return Some(format!(
                "the event type {event_type} is not in webhook.events"
            ));
        }
        let filter = webhook.filters.iter().find(|filter| {
            let actual = self.payload.pointer(&filter.pointer).map(format_value);
            !actual.is_some_and(|actual| filter.values.iter().any(|expected| *expected == actual))
        })?;
        Some(format!(
            "the value at {} is not in webhook.filters",
            filter.pointer
        ))
    }

    pub fn to_task(&self, webhook: &v1::Webhook) -> Result<WebhookTask> {
        let id = match webhook.task_id.as_str() {
            "" => String::new(),
            pointer => self.find_text(pointer).ok_or_else(|| {
                let description = format!("has no value at {pointer}, which webhook.task_id reads");
                Error::invalid_field("body", description)
            })?,
        };
        let title = Some(&webhook.title).filter(|pointer| !pointer.is_empty());
        let title = title.and_then(|pointer| self.find_text(pointer));
        let title = title.unwrap_or_else(|| format!("Webhook {}", self.event_type));
        let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
        let params = webhook.params.iter();
        let params =
            params.filter_map(|(name, pointer)| Some((name.clone(), self.find_text(pointer)?)));
        let task = v1::Task {
            id,
            title: text::truncate_with_ellipsis(&title, MAX_TITLE_CHARS),
            brief: self.find_text(&webhook.brief).unwrap_or_default(),
            params: params.collect(),
        };
        let chain_length = self
            .payload
            .pointer(CHAIN_LENGTH_POINTER)
            .and_then(Value::as_u64);
        Ok(WebhookTask {
            delivery_id: self.id.clone(),
            task: Task::parse(Some(&task))?,
            sender_chain_length: chain_length.unwrap_or(0).try_into().unwrap_or(u32::MAX),
        })
    }

    /// Returns the value at `pointer`, unless it is missing, null or blank.
    fn find_text(&self, pointer: &str) -> Option<String> {
        let value = self
            .payload
            .pointer(pointer)
            .filter(|value| !value.is_null())?;
        Some(format_value(value).into_owned()).filter(|text| !text.trim().is_empty())
    }
}

/// Returns the content of a string, and the JSON text of any other value.
fn format_value(value: &Value) -> Cow<'_, str> {
    value
        .as_str()
        .map_or_else(|| value.to_string().into(), Cow::Borrowed)
}
