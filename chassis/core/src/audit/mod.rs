//! The audit log: one archive row, `audit/<event id>`, for each audited command that changes
//! something. `docs/audit.md` is the manual.

mod query;
#[cfg(test)]
mod tests;

use std::{ops::RangeInclusive, time::Duration};

use copse_proto::v1::AuditEvent;

pub use self::query::{AuditQuery, MAX_SCANNED_EVENTS, PageScan, merge_pages};
use crate::{
    Namespace, Result,
    state::{Context, Key, StateMachine, StoredMessage},
    text::truncate_with_ellipsis,
};

/// The first part of the key of every event of a namespace.
pub const ROW_KIND: &str = "audit";
pub const DEFAULT_RETENTION_DAYS: u32 = 365;
pub const RETENTION_DAYS_RANGE: RangeInclusive<u32> = 1..=36_500;
/// The maximum length of a target, and of one value in a summary.
pub const MAX_VALUE_CHARS: usize = 256;
const MAX_SUMMARY_CHARS: usize = 1000;

/// What a command adds to its audit event, beyond the fields that its RPC's rule names.
#[derive(Clone, Debug, Default)]
pub struct AuditNotes {
    /// Replaces the event's target, for a request that may refer to it by name.
    pub target: Option<String>,
    pub target_name: Option<String>,
    /// Appended to the summary.
    pub details: Vec<String>,
    /// The target and the details of each object that the command changes. If there are any, the
    /// command has an event for each.
    pub changes: Vec<(String, String)>,
    /// Whether to record the event although the command changes nothing in the store.
    pub has_external_effect: bool,
    /// For a state that all namespaces share: the namespace whose log lists the event, and its
    /// retention in days.
    pub shared_log: Option<(Namespace, u32)>,
}

/// Returns the prefix of the events of `namespace` in a state that all namespaces share.
pub fn get_shared_events_prefix(namespace: &Namespace) -> Key {
    Key::new("shared-audit").with_part(namespace)
}

pub fn get_events_prefix() -> Key {
    Key::new(ROW_KIND)
}

/// Runs `command`, and records the event that `describe` returns if the command succeeds and has
/// changed something. A dry run is rolled back together with its event.
pub fn run_audited<C: StateMachine, R>(
    state: &mut C,
    cx: &mut Context<C::Event>,
    command: impl FnOnce(&mut C, &mut Context<C::Event>) -> Result<R>,
    describe: impl FnOnce(&R) -> AuditEvent,
) -> Result<R> {
    let previous_retention_days = state.get_audit_retention_days();
    let (result, has_changed) = cx.detect_changes(|cx| command(state, cx));
    let (response, mut notes) = (result?, std::mem::take(cx.get_audit_notes()));
    if has_changed || notes.has_external_effect {
        // The event of a change to a shorter retention must outlive the events that it shortens.
        let retention_days = previous_retention_days.max(state.get_audit_retention_days());
        let (event, changes) = (describe(&response), std::mem::take(&mut notes.changes));
        if changes.is_empty() {
            save_event(cx, event.clone(), notes.clone(), retention_days);
        }
        for (target, details) in changes {
            let mut notes = notes.clone();
            notes.target = Some(target);
            notes.details.push(details);
            save_event(cx, event.clone(), notes, retention_days);
        }
    }
    Ok(response)
}

fn save_event<E: prost::Message>(
    cx: &mut Context<E>,
    event: AuditEvent,
    notes: AuditNotes,
    retention_days: u32,
) {
    let actor = cx.get_actor().cloned().unwrap_or_default();
    let summary = [event.summary, notes.details.join(" ")].join(" ");
    let truncate_value = |value: String| truncate_with_ellipsis(&value, MAX_VALUE_CHARS);
    let event = AuditEvent {
        // The key holds the id.
        id: String::new(),
        at: Some(cx.now().into()),
        actor: actor.format_name().into(),
        holder: actor.holder.into(),
        token_kind: actor.token_kind.into(),
        bot: actor.bot.into(),
        action: event.action,
        target: truncate_value(notes.target.unwrap_or(event.target)),
        target_name: truncate_value(notes.target_name.unwrap_or(event.target_name)),
        summary: truncate_with_ellipsis(summary.trim(), MAX_SUMMARY_CHARS - 1),
    };
    let (prefix, retention_days) = match &notes.shared_log {
        Some((namespace, day_count)) => (get_shared_events_prefix(namespace), *day_count),
        None => (get_events_prefix(), retention_days),
    };
    let key = prefix.with_part(cx.generate_id());
    let expires_at = cx.now() + Duration::from_hours(24) * retention_days;
    cx.save_archive_row(key, &StoredMessage(event), Some(expires_at));
}
