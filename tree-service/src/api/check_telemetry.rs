//! Metrics and sampled traces of policy checks. A check that is not traced costs one increment.

use std::{
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use copse_core::{
    Namespace,
    telemetry::{Span, SpanId, SpanKind, SpanStatus},
};
use copse_proto::v1::{
    CheckSendRequest, CheckSendResponse, CheckToolRequest, CheckToolResponse, SendReason, Verdict,
};
use copse_runtime::telemetry::{get_current_call_span, metrics, tracer};
use prometheus::{IntCounter, IntCounterVec};

const MAX_TRACED_DENIALS_PER_SECOND: u32 = 10;
/// `VERDICT_COUNT` and `REASON_COUNT` are array sizes, so each must exceed the highest value of its
/// enum.
const VERDICT_COUNT: usize = 4;
const REASON_COUNT: usize = 16;

static CHECK_COUNTERS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let labels = ["check", "verdict", "reason"];
    metrics::register_counter_family("copse_checks_total", "Policy checks answered", &labels)
});
static SEND_COUNTERS: [[OnceLock<IntCounter>; REASON_COUNT]; VERDICT_COUNT] =
    [const { [const { OnceLock::new() }; REASON_COUNT] }; VERDICT_COUNT];
static DENIAL_TRACE_BUDGET: AtomicU32 = AtomicU32::new(MAX_TRACED_DENIALS_PER_SECOND);

/// Accumulates counts for a batch of send checks, and adds them to the shared counters on drop.
pub struct SendCheckRecorder<'a> {
    namespace: &'a Namespace,
    is_tracing_all: bool,
    counts: [[u32; REASON_COUNT]; VERDICT_COUNT],
}

impl<'a> SendCheckRecorder<'a> {
    /// Creates a recorder for a call with a single check, which is traced if the call is.
    pub fn for_single_check(namespace: &'a Namespace) -> Self {
        let mut recorder = Self::for_batch(namespace);
        recorder.is_tracing_all = get_current_call_span().is_some();
        recorder
    }

    pub fn for_batch(namespace: &'a Namespace) -> Self {
        Self {
            namespace,
            is_tracing_all: false,
            counts: Default::default(),
        }
    }

    pub fn record_check(&mut self, check: &CheckSendRequest, response: &CheckSendResponse) {
        self.counts[response.verdict as usize][response.reason as usize] += 1;
        if self.is_tracing_all || is_traced_denial(response.verdict) {
            tracer::export_instant_span(self.namespace, |id| {
                let reason = response.reason().as_str_name();
                create_span(
                    id,
                    "send",
                    response.verdict(),
                    reason,
                    &response.explanation,
                )
                .with_attribute("agent.id", check.sender.as_str())
                .with_attribute("copse.check.target", check.target.as_str())
            });
        }
    }
}

impl Drop for SendCheckRecorder<'_> {
    fn drop(&mut self) {
        if !metrics::is_enabled() {
            return;
        }
        for (verdict, counts) in self.counts.iter().enumerate() {
            for (reason, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
                let init_counter = || {
                    let reason = SendReason::try_from(reason as i32).unwrap_or_default();
                    let verdict = Verdict::try_from(verdict as i32).unwrap_or_default();
                    get_counter("send", verdict, reason.as_str_name())
                };
                SEND_COUNTERS[verdict][reason]
                    .get_or_init(init_counter)
                    .inc_by(count.into());
            }
        }
    }
}

pub fn record_tool_check(
    namespace: &Namespace,
    check: &CheckToolRequest,
    response: &CheckToolResponse,
) {
    let reason = response.reason().as_str_name();
    if metrics::is_enabled() {
        static TOOL_COUNTERS: [[OnceLock<IntCounter>; REASON_COUNT]; VERDICT_COUNT] =
            [const { [const { OnceLock::new() }; REASON_COUNT] }; VERDICT_COUNT];
        let series = &TOOL_COUNTERS[response.verdict as usize][response.reason as usize];
        series
            .get_or_init(|| get_counter("tool", response.verdict(), reason))
            .inc();
    }
    if get_current_call_span().is_some() || is_traced_denial(response.verdict) {
        tracer::export_instant_span(namespace, |id| {
            create_span(
                id,
                "tool",
                response.verdict(),
                reason,
                &response.explanation,
            )
            .with_attribute("agent.id", check.bot.as_str())
            .with_attribute("tool.name", check.tool.as_str())
        });
    }
}

/// Returns whether `verdict` is a denial within the trace budget. The first denial starts the timer
/// that refills the budget, so no check reads a clock.
fn is_traced_denial(verdict: i32) -> bool {
    // `verdict` is tested last, because it is the only branch that the CPU cannot predict.
    if DENIAL_TRACE_BUDGET.load(Relaxed) == 0
        || !tracer::is_enabled()
        || verdict != Verdict::Deny as i32
    {
        return false;
    }
    let previous_budget =
        DENIAL_TRACE_BUDGET.try_update(Relaxed, Relaxed, |count| count.checked_sub(1));
    if previous_budget == Ok(MAX_TRACED_DENIALS_PER_SECOND) {
        tokio::spawn(async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            DENIAL_TRACE_BUDGET.store(MAX_TRACED_DENIALS_PER_SECOND, Relaxed);
        });
    }
    previous_budget.is_ok()
}

fn create_span(id: SpanId, check: &str, verdict: Verdict, reason: &str, explanation: &str) -> Span {
    let (verdict, reason) = format_labels(verdict, reason);
    Span::new(SpanKind::Guardrail, format!("{check} check: {verdict}"), id)
        .with_outcome(SpanStatus::Unset)
        .with_attribute("copse.check.verdict", verdict.as_str())
        .with_attribute("copse.check.reason", reason.as_str())
        .with_attribute("copse.check.explanation", explanation)
}

fn get_counter(check: &str, verdict: Verdict, reason: &str) -> IntCounter {
    let (verdict, reason) = format_labels(verdict, reason);
    CHECK_COUNTERS.with_label_values(&[check, &verdict, &reason])
}

/// Returns the enum value names in lowercase, without their prefixes.
fn format_labels(verdict: Verdict, reason: &str) -> (String, String) {
    let to_label = |name: &str, prefix| name.rsplit(prefix).next().unwrap_or(name).to_lowercase();
    let verdict = to_label(verdict.as_str_name(), "VERDICT_");
    (verdict, to_label(reason, "_REASON_"))
}

#[cfg(test)]
mod tests {
    use copse_proto::v1::ToolReason;

    use super::*;

    #[test]
    fn every_verdict_and_reason_has_a_counter() {
        for enum_value in 0..1000 {
            let is_reason = SendReason::try_from(enum_value).is_ok()
                || ToolReason::try_from(enum_value).is_ok();
            assert!(!is_reason || enum_value < REASON_COUNT as i32);
            assert!(Verdict::try_from(enum_value).is_err() || enum_value < VERDICT_COUNT as i32);
        }
    }
}
