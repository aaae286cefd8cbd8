//! Spans and metrics as plain data, so that state machines need no tracer or registry.

mod metric_descriptor;
mod span;
mod usage_counters;

pub use self::{
    metric_descriptor::Metric,
    span::{AttributeValue, Span, SpanId, SpanKind, SpanStatus},
    usage_counters::UsageCounters,
};
