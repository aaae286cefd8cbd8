//! Sampling, and the bounded export queue for all spans.

use std::{
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use copse_core::{
    Namespace, Timestamp,
    telemetry::{AttributeValue, Metric, Span, SpanId, SpanKind, SpanStatus},
};
use opentelemetry::{
    Context, InstrumentationScope, KeyValue,
    trace::{SpanContext, Status, TraceContextExt, TraceFlags, TraceState},
};
use opentelemetry_sdk::{
    Resource,
    resource::EnvResourceDetector,
    trace::{
        BatchSpanProcessor, IdGenerator, RandomIdGenerator, Sampler, SamplingDecision,
        ShouldSample, SpanData, SpanProcessor,
    },
};
use prometheus::IntCounter;

use super::{
    TelemetryArgs,
    environment::{get_variable, read_batch_config, read_sampler},
    exporter::CollectorClient,
    metrics,
    propagation::get_current_call_span,
};

/// The timeout for exporting the queued spans at shutdown.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
const DEFAULT_BATCH_SIZE: usize = 512;
/// The export batch size with `--trace-content`. It keeps a batch under the 4 MiB request limit of
/// collectors.
const BATCH_SIZE_WITH_CONTENT: usize = 128;
const SPANS_ENQUEUED: Metric =
    Metric::new("copse_spans_total", "Spans offered to the export queue");

static TRACER: OnceLock<Tracer> = OnceLock::new();

#[derive(Debug)]
pub(super) struct Tracer {
    queue: BatchSpanProcessor,
    pub sampler: Sampler,
    pub scope: InstrumentationScope,
    enqueued_count: IntCounter,
    includes_content: bool,
    pub starts_traces_for_calls: bool,
}

pub(super) fn start_tracer(args: &TelemetryArgs, service: &str) {
    let version = env!("CARGO_PKG_VERSION");
    let resource = Resource::builder()
        .with_service_name(service.to_owned())
        .with_attribute(KeyValue::new("service.version", version))
        .with_attribute(KeyValue::new("openinference.project.name", "copse"))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(
            get_variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)),
        );
    let collector = match CollectorClient::from_environment(&resource.build()) {
        Ok(Some(collector)) => collector,
        Ok(None) => return,
        Err(cause) => return tracing::warn!("tracing is off: {cause:#}"),
    };
    let default_batch_size = if args.trace_content {
        BATCH_SIZE_WITH_CONTENT
    } else {
        DEFAULT_BATCH_SIZE
    };
    TRACER.get_or_init(|| Tracer {
        queue: BatchSpanProcessor::new(collector, read_batch_config(default_batch_size)),
        sampler: read_sampler(),
        scope: InstrumentationScope::builder("copse")
            .with_version(version)
            .build(),
        enqueued_count: metrics::get_counter(&SPANS_ENQUEUED),
        includes_content: args.trace_content,
        starts_traces_for_calls: args.trace_calls,
    });
}

pub(super) fn get_tracer() -> Option<&'static Tracer> {
    TRACER.get()
}

pub fn is_enabled() -> bool {
    get_tracer().is_some()
}

/// Exports the queued spans, and drops those that remain after `FLUSH_TIMEOUT`.
pub async fn flush() {
    let Some(tracer) = get_tracer() else { return };
    let flush_task =
        tokio::task::spawn_blocking(|| tracer.queue.shutdown_with_timeout(FLUSH_TIMEOUT));
    if !matches!(flush_task.await, Ok(Ok(()))) {
        tracing::warn!("the collector did not take the last spans in time");
    }
}

/// Whether a trace that this process starts is sampled. The result depends only on `id`, so it is
/// the same on all replicas.
pub fn is_sampled(id: SpanId) -> bool {
    get_tracer().is_none_or(|tracer| tracer.should_sample(id, None))
}

/// Exports the `spans` of a commit in `namespace`, with `now` as their end time.
pub fn export_committed_spans(spans: Vec<Span>, namespace: &Namespace, now: Timestamp) {
    let Some(tracer) = get_tracer() else { return };
    // Phoenix lists sibling spans that began in the same millisecond in reverse order of arrival.
    for span in spans.into_iter().rev().filter(|span| is_sampled(span.id)) {
        tracer.export_span(span, namespace, to_system_time(now));
    }
}

/// Exports a zero-duration span outside any commit: as a child of the current call's span, or else
/// as a root.
pub fn export_instant_span(namespace: &Namespace, describe: impl FnOnce(SpanId) -> Span) {
    let Some(tracer) = get_tracer() else { return };
    let call_span = get_current_call_span();
    let id = generate_span_id(call_span);
    if call_span.is_some() || is_sampled(id) {
        tracer.export_span(
            describe(id).with_parent(call_span),
            namespace,
            SystemTime::now(),
        );
    }
}

/// Returns a random id in `parent`'s trace, or in a new trace.
fn generate_span_id(parent: Option<SpanId>) -> SpanId {
    let id_generator = RandomIdGenerator::default();
    let generate_trace_id = || u128::from_be_bytes(id_generator.new_trace_id().to_bytes());
    SpanId {
        trace: parent.map_or_else(generate_trace_id, |parent| parent.trace),
        span: u64::from_be_bytes(id_generator.new_span_id().to_bytes()),
    }
}

impl Tracer {
    /// Whether the span `id` is sampled. `caller` is its remote parent, which another process
    /// sampled.
    pub fn should_sample(&self, id: SpanId, caller: Option<SpanId>) -> bool {
        let caller =
            caller.map(|id| Context::new().with_remote_span_context(build_span_context(id, true)));
        let (trace, kind) = (id.trace.into(), &opentelemetry::trace::SpanKind::Internal);
        let result = self
            .sampler
            .should_sample(caller.as_ref(), trace, "", kind, &[], &[]);
        result.decision == SamplingDecision::RecordAndSample
    }

    /// Adds `span` to the export queue without blocking. If the queue is full, `span` is dropped.
    pub fn enqueue(&self, span: SpanData) {
        self.enqueued_count.inc();
        self.queue.on_end(span);
    }

    fn export_span(&self, span: Span, namespace: &Namespace, commit_time: SystemTime) {
        let end_time = span.end.map_or(commit_time, to_system_time);
        let mut attributes = vec![
            KeyValue::new("openinference.span.kind", get_kind_name(span.kind)),
            KeyValue::new("copse.namespace", namespace.to_string()),
        ];
        attributes.extend(
            span.attributes
                .into_iter()
                .map(|entry| convert_attribute(entry, namespace)),
        );
        if self.includes_content {
            let content = span.content.into_iter();
            attributes.extend(content.map(|(key, text)| KeyValue::new(key, text)));
        }
        self.enqueue(SpanData {
            span_context: build_span_context(span.id, false),
            parent_span_id: span.parent.map_or(0, |parent| parent.span).into(),
            parent_span_is_remote: false,
            span_kind: opentelemetry::trace::SpanKind::Internal,
            name: span.name.into(),
            start_time: span.start.map_or(end_time, to_system_time).min(end_time),
            end_time,
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: match span.outcome {
                SpanStatus::Ok => Status::Ok,
                SpanStatus::Unset => Status::Unset,
                SpanStatus::Error(description) => Status::error(description),
            },
            instrumentation_scope: self.scope.clone(),
        });
    }
}

pub(super) fn build_span_context(id: SpanId, is_remote: bool) -> SpanContext {
    let (trace, span) = (id.trace.into(), id.span.into());
    SpanContext::new(
        trace,
        span,
        TraceFlags::SAMPLED,
        is_remote,
        TraceState::NONE,
    )
}

fn to_system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + time.duration_since(Timestamp::EPOCH)
}

fn convert_attribute(
    (key, value): (&'static str, AttributeValue),
    namespace: &Namespace,
) -> KeyValue {
    match value {
        AttributeValue::Text(text) => KeyValue::new(key, text),
        AttributeValue::LocalId(id) => KeyValue::new(key, format_global_id(id, namespace)),
        AttributeValue::Integer(integer) => KeyValue::new(key, integer),
        AttributeValue::Float(number) => KeyValue::new(key, number),
        AttributeValue::Boolean(flag) => KeyValue::new(key, flag),
    }
}

/// Qualifies `id` with `namespace`. A namespace name cannot contain a slash, so ids from different
/// namespaces never collide.
fn format_global_id(id: String, namespace: &Namespace) -> String {
    if *namespace == Namespace::default() && !id.contains('/') {
        id
    } else {
        format!("{namespace}/{id}")
    }
}

fn get_kind_name(kind: SpanKind) -> &'static str {
    match kind {
        SpanKind::Chain => "CHAIN",
        SpanKind::Agent => "AGENT",
        SpanKind::Llm => "LLM",
        SpanKind::Tool => "TOOL",
        SpanKind::Guardrail => "GUARDRAIL",
    }
}
