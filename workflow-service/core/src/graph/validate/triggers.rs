//! Validation of a workflow's `schedule` and `webhook`.

use copse_core::{Timestamp, text};
use copse_proto::v1::{self, WebhookSignature};

use super::{MAX_LABEL_LENGTH, Validator};
use crate::{engine::Task, graph::Recurrence, reply};

const MAX_WEBHOOK_ENTRIES: usize = 64;
const MAX_FILTER_VALUES: usize = 256;
const MAX_POINTER_LENGTH: usize = 1000;
const MAX_CHAIN_LENGTH: u32 = 1_000_000;

/// Clears the fields that Copse sets in a response, which are not part of the definition.
pub(super) fn clear_trigger_status(workflow: &mut v1::Workflow) {
    if let Some(schedule) = &mut workflow.schedule {
        (schedule.next_run_at, schedule.skipped_count) = (None, 0);
    }
    if let Some(webhook) = &mut workflow.webhook {
        webhook.enabled = false;
    }
}

impl Validator {
    pub(super) fn check_triggers(&mut self, workflow: &mut v1::Workflow) {
        clear_trigger_status(workflow);
        if let Some(schedule) = &workflow.schedule {
            self.check_schedule(schedule, &workflow.params);
        }
        if let Some(webhook) = &mut workflow.webhook {
            self.check_webhook(webhook, &workflow.params);
        }
    }

    fn check_schedule(&mut self, schedule: &v1::Schedule, params: &[v1::Param]) {
        if let Some(recurrence) = self.record_result(Recurrence::parse(schedule))
            && recurrence.find_next_time(Timestamp::EPOCH).is_none()
        {
            self.add_violation("schedule.cron", "matches no date");
        }
        if let Err(error) = Task::parse(schedule.task.as_ref()) {
            for violation in error.violations {
                self.add_violation(
                    &format!("schedule.{}", violation.field),
                    violation.description,
                );
            }
        }
        let names = schedule.task.iter().flat_map(|task| task.params.keys());
        self.check_param_names("schedule.task.params", &names.collect::<Vec<_>>(), params);
    }

    fn check_webhook(&mut self, webhook: &mut v1::Webhook, params: &[v1::Param]) {
        if webhook.signature() == WebhookSignature::Unspecified {
            self.add_violation("webhook.signature", "must be github or standard");
        }
        if let Some(length) = webhook.max_chain_length {
            self.check_range("webhook.max_chain_length", length, 1..=MAX_CHAIN_LENGTH);
        }
        self.check_count("webhook.events", webhook.events.len(), MAX_WEBHOOK_ENTRIES);
        for (index, event) in webhook
            .events
            .iter_mut()
            .enumerate()
            .take(MAX_WEBHOOK_ENTRIES)
        {
            self.check_line(&format!("webhook.events[{index}]"), event, MAX_LABEL_LENGTH);
        }
        self.check_count(
            "webhook.filters",
            webhook.filters.len(),
            MAX_WEBHOOK_ENTRIES,
        );
        for (index, filter) in webhook.filters.iter().enumerate().take(MAX_WEBHOOK_ENTRIES) {
            let path = format!("webhook.filters[{index}]");
            if filter.pointer.is_empty() {
                self.add_violation(&format!("{path}.pointer"), "must not be empty");
            }
            self.check_pointer(&format!("{path}.pointer"), &filter.pointer);
            if filter.values.is_empty() {
                self.add_violation(&format!("{path}.values"), "needs at least one value");
            }
            self.check_count(
                &format!("{path}.values"),
                filter.values.len(),
                MAX_FILTER_VALUES,
            );
        }
        self.check_pointer("webhook.task_id", &webhook.task_id);
        self.check_pointer("webhook.title", &webhook.title);
        self.check_pointer("webhook.brief", &webhook.brief);
        for pointer in webhook.params.values().take(MAX_WEBHOOK_ENTRIES) {
            self.check_pointer("webhook.params", pointer);
        }
        self.check_param_names(
            "webhook.params",
            &webhook.params.keys().collect::<Vec<_>>(),
            params,
        );
    }

    /// Checks that `pointer` has the syntax of RFC 6901.
    fn check_pointer(&mut self, field: &str, pointer: &str) {
        self.record_result(text::check_length(field, pointer, MAX_POINTER_LENGTH));
        let mut escapes = pointer.split('~').skip(1);
        if !(pointer.is_empty() || pointer.starts_with('/'))
            || escapes.any(|rest| !rest.starts_with(['0', '1']))
        {
            let pointer = text::quote_text(pointer);
            self.add_violation(
                field,
                format!("{pointer} is not a JSON Pointer, such as /issue/title"),
            );
        }
    }

    /// Checks that `names` are declared in `params`, and include every required param.
    fn check_param_names(&mut self, field: &str, names: &[&String], params: &[v1::Param]) {
        self.check_count(field, names.len(), MAX_WEBHOOK_ENTRIES);
        let names = &names[..names.len().min(MAX_WEBHOOK_ENTRIES)];
        for (index, name) in names.iter().enumerate() {
            if names[..index]
                .iter()
                .any(|other| reply::is_same_name(other, name))
            {
                self.add_violation(field, format!("has {} twice", text::quote_text(name)));
            }
            if !params
                .iter()
                .any(|param| reply::is_same_name(&param.name, name))
            {
                let name = text::quote_text(name);
                self.add_violation(field, format!("has {name}, which is not in params"));
            }
        }
        for param in params.iter().filter(|param| param.required) {
            if !names
                .iter()
                .any(|name| reply::is_same_name(&param.name, name))
            {
                let name = text::quote_text(&param.name);
                self.add_violation(field, format!("lacks the required param {name}"));
            }
        }
    }
}
