//! Records the usage and transcript entries in a host's reports.
//!
//! A report has its attempt's total usage, and only the increase over the recorded total accrues.
//! So repeated, reordered and late reports count once.

use copse_core::{Timestamp, usage::Usage};
use copse_proto::v1::{self, step_report::Report as Kind};

use super::accrual::ChargedRuns;
use crate::engine::{
    Cx, Engine,
    state::{
        archive::{self, StoredMessage},
        records::{AttemptProgress, TranscriptIndex},
        step_token::Token,
    },
};

impl Engine {
    /// Records `report` for the attempt in progress under `token`. The caller must apply the
    /// report's result, and then pass the returned runs to `enforce_budgets`.
    pub(crate) fn record_progress(
        &mut self,
        cx: &mut Cx,
        token: &Token,
        report: &Kind,
    ) -> ChargedRuns {
        let (reported_usage, entries) = (get_usage(report), get_entries(report));
        if reported_usage.is_none() && entries.is_none() {
            return ChargedRuns::new();
        }
        let old_progress = self
            .get_attempt_progress(token)
            .cloned()
            .unwrap_or_default();
        let mut progress = old_progress.clone();
        let increment = merge_usage(&mut progress.usage, reported_usage);
        if let Some(entries) = entries {
            let assignment = self.get_node_state(&token.step).get_attempt();
            let started_at = assignment.expect("the attempt is in progress").started_at;
            self.append_entries(cx, token, &mut progress.transcript, entries, started_at);
        }
        if progress != old_progress {
            self.put_attempt_progress(cx, token, Some(progress));
        }
        self.accrue_usage(cx, &token.step.run, increment)
    }

    /// Archives the transcript index of the attempt under `token`, which is ending. Returns the
    /// attempt's usage.
    pub(crate) fn archive_progress(&mut self, cx: &mut Cx, token: &Token) -> Option<Usage> {
        let AttemptProgress { usage, transcript } = self.get_attempt_progress(token)?.clone();
        self.put_attempt_progress(cx, token, None);
        if transcript != TranscriptIndex::default() {
            self.archive_transcript_index(cx, token, transcript);
        }
        usage
    }

    /// Records `report` for the ended `attempt`, whose run may have finished too.
    pub(crate) fn record_late_progress(
        &mut self,
        cx: &mut Cx,
        token: &Token,
        mut attempt: v1::Attempt,
        report: &Kind,
    ) {
        if let Some(entries) = get_entries(report) {
            let key = archive::get_transcript_index_key(token);
            let mut index: TranscriptIndex = cx.get_archived(&key).unwrap_or_default();
            let old_end_offset = index.end_offset;
            let started_at = Timestamp::from(attempt.started_at.unwrap_or_default());
            self.append_entries(cx, token, &mut index, entries, started_at);
            if index.end_offset != old_end_offset {
                self.archive_transcript_index(cx, token, index);
            }
        }
        let mut usage = attempt.get_usage().map(Usage::from);
        let increment = merge_usage(&mut usage, get_usage(report));
        if let Some(usage) = usage.filter(|_| increment != Usage::default()) {
            attempt.usage = Some(usage.into());
            cx.save_archive_row(
                archive::get_attempt_key(token),
                &StoredMessage(attempt),
                None,
            );
            self.trace_late_usage(cx, token, usage, increment);
            let charged_runs = self.accrue_usage(cx, &token.step.run, increment);
            self.enforce_budgets(cx, &charged_runs);
        }
    }

    fn archive_transcript_index(&self, cx: &mut Cx, token: &Token, mut index: TranscriptIndex) {
        self.close_tool_calls(cx, token, &mut index);
        cx.save_archive_row(archive::get_transcript_index_key(token), &index, None);
    }
}

fn get_usage(report: &Kind) -> Option<Usage> {
    let usage = match report {
        Kind::Progress(progress) => progress.usage,
        Kind::Reply(reply) => reply.usage,
        Kind::RetryLater(retry_later) => retry_later.usage,
        Kind::Accepted(_) | Kind::Refused(_) => None,
    };
    usage.map(Usage::from)
}

/// Returns `report` if it has transcript entries.
fn get_entries(report: &Kind) -> Option<&v1::StepProgress> {
    match report {
        Kind::Progress(progress) if !progress.transcript.is_empty() => Some(progress),
        _ => None,
    }
}

/// Raises each count of `total` to that of `reported_total`, and returns the increase.
fn merge_usage(total: &mut Option<Usage>, reported_total: Option<Usage>) -> Usage {
    let Some(reported_total) = reported_total else {
        return Usage::default();
    };
    let total = total.get_or_insert_default();
    let increment = reported_total.saturating_sub(*total);
    *total += increment;
    increment
}
