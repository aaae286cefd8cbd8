//! The roster's metrics and trace spans.

use copse_core::{
    state::Gauge,
    telemetry::{Metric, Span, SpanId, SpanKind, UsageCounters},
};

use super::state::{Context, Reorg, Roster};

/// Limits the spans of one reorganization. A tidy may move thousands of bots, which would fill the
/// export queue.
pub const MAX_TRACED_ACTIONS: usize = 100;

const REORGS: Metric = Metric::new("copse_reorganizations_total", "Reorganizations of a tree");
const BOTS: Metric = Metric::new("copse_bots", "Registered bots, archived ones included");
const LEASES: Metric = Metric::new("copse_leases", "Runs that hold a lease on bots");

pub const TURN_USAGE: UsageCounters = UsageCounters::new("turn");

pub const COUNTERS: &[Metric] = &[
    REORGS,
    TURN_USAGE.input_tokens,
    TURN_USAGE.output_tokens,
    TURN_USAGE.cached_input_tokens,
    TURN_USAGE.cost_micros,
];
pub const GAUGES: &[Gauge<Roster>] = &[
    (BOTS, |roster| roster.bots().len()),
    (LEASES, |roster| roster.leases().len()),
];

pub fn record_reorg_telemetry(cx: &mut Context, reorg: &Reorg) {
    cx.increment_counter(&REORGS);
    if !cx.is_tracing() {
        return;
    }
    let root_span_id = SpanId::from_root_id(reorg.id.as_str());
    cx.export_span(|| {
        let trigger = reorg.trigger.to_string();
        Span::new(
            SpanKind::Chain,
            format!("reorganize: {trigger}"),
            root_span_id,
        )
        .with_attribute("copse.reorg.id", reorg.id.as_str())
        .with_attribute("copse.reorg.trigger", trigger.as_str())
        .with_attribute("copse.reorg.actions", reorg.count_actions() as u64)
    });
    for (index, action) in reorg.actions.iter().enumerate().take(MAX_TRACED_ACTIONS) {
        let span_id = root_span_id.derive_span_id(&index.to_string());
        let span = Span::new(SpanKind::Tool, action.to_string(), span_id).with_parent(root_span_id);
        cx.export_span(|| span.with_attribute("agent.id", action.bot.id.as_str()));
    }
}
