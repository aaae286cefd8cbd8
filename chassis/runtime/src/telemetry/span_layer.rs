//! Exports the `tracing` spans of RPCs, commits and SQL statements through the [`Tracer`]'s queue.

use std::time::Duration;

use opentelemetry::{
    Context, KeyValue,
    trace::{Link, SpanKind, TraceId, TracerProvider},
};
use opentelemetry_sdk::{
    error::OTelSdkResult,
    trace::{
        Sampler, SamplingResult, SdkTracerProvider, ShouldSample, Span, SpanData, SpanProcessor,
    },
};
use tracing::{Level, Metadata, Subscriber, subscriber::Interest};
use tracing_subscriber::{Layer, filter::DynFilterFn, registry::LookupSpan};

use super::tracer::Tracer;
use crate::logging::RPC_SPAN_TARGET;

const STORE_TARGET_PREFIX: &str = "copse_store";

pub(super) fn create_layer<S>(tracer: &'static Tracer) -> impl Layer<S>
where
    S: Subscriber + for<'span> LookupSpan<'span>,
{
    let provider = SdkTracerProvider::builder()
        .with_sampler(RpcRootSampler {
            rpc: tracer.sampler.clone(),
            descendant: Sampler::ParentBased(Box::new(Sampler::AlwaysOff)),
        })
        .with_span_processor(QueueProcessor(tracer))
        .build();
    // The interest is never `always`: a callsite that skips `Filter::enabled` would inherit the
    // per-layer result of a preceding `tracing::enabled!`, and could lose its span.
    let filter = DynFilterFn::new(|metadata, _| is_exportable(metadata))
        .with_callsite_filter(|metadata| {
            if is_exportable(metadata) {
                Interest::sometimes()
            } else {
                Interest::never()
            }
        })
        .with_max_level_hint(Level::DEBUG);
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer_with_scope(tracer.scope.clone()))
        .with_context_activation(false)
        .with_tracked_inactivity(false)
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_filter(filter)
}

/// Excludes log events, which can contain user text, and the spans of libraries.
fn is_exportable(metadata: &Metadata) -> bool {
    let target = metadata.target();
    metadata.is_span()
        && *metadata.level() <= Level::DEBUG
        && (target == RPC_SPAN_TARGET || target.starts_with(STORE_TARGET_PREFIX))
}

/// Applies the configured sampler to server spans. Any other span is sampled only if its parent
/// is, so a commit or an SQL statement never starts a trace.
#[derive(Clone, Debug)]
struct RpcRootSampler {
    rpc: Sampler,
    descendant: Sampler,
}

impl ShouldSample for RpcRootSampler {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace_id: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let sampler = match kind {
            SpanKind::Server => &self.rpc,
            _ => &self.descendant,
        };
        sampler.should_sample(parent, trace_id, name, kind, attributes, links)
    }
}

/// Adds finished spans to the shared queue, which [`super::tracer::flush`] flushes and shuts down.
#[derive(Debug)]
struct QueueProcessor(&'static Tracer);

impl SpanProcessor for QueueProcessor {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        self.0.enqueue(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}
