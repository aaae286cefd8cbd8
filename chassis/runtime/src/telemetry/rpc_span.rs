//! An RPC's `tracing` span. It adds the trace id and the request id to the log lines that are
//! written within the call, and is exported if the call is sampled.

use copse_core::telemetry::SpanId;
use http::HeaderMap;
use opentelemetry::{
    Context, KeyValue,
    trace::{Status, TraceContextExt},
};
use tonic::Code;
use tracing::{Instrument, Span, error_span, field};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    propagation::{CallIds, RequestId},
    request_log, tracer,
};
use crate::{logging::RPC_SPAN_TARGET, routes::ResponseFuture};

pub(super) struct RpcSpan {
    span: Span,
    ids: CallIds,
}

impl RpcSpan {
    /// Returns `None`, without allocating, if the span would be neither exported nor logged.
    /// `remote_parent` is the parsed `traceparent` of `headers`.
    pub fn start(
        method: &'static str,
        is_check: bool,
        remote_parent: Option<(SpanId, bool)>,
        headers: &HeaderMap,
    ) -> Option<Box<Self>> {
        let may_export = tracer::get_tracer().is_some_and(|tracer| match remote_parent {
            Some((parent, is_sampled)) => is_sampled && tracer.should_sample(parent, Some(parent)),
            None => tracer.starts_traces_for_calls && !is_check,
        });
        let request_id = request_log::is_enabled().then(|| RequestId::inherit_or_generate(headers));
        // A policy check logs only at debug level, so it does not otherwise need the trace id.
        let logs_trace_id = remote_parent.is_some() && !is_check;
        if !may_export && !logs_trace_id && request_id.is_none() {
            return None;
        }
        // The level is `ERROR` so that `--log warn` keeps the ids. Without `otel.kind` the sampler
        // drops the span.
        let span = error_span!(
            target: RPC_SPAN_TARGET,
            parent: None,
            "rpc",
            otel.kind = may_export.then_some("server"),
            rpc.method = method,
            request_id = request_id.map(field::display),
            trace_id = field::Empty,
        );
        let mut ids = CallIds {
            remote_parent,
            exported_span: None,
            request_id,
        };
        if may_export {
            ids.exported_span = start_export(&span, method, remote_parent);
        }
        if let Some((id, _)) = ids.get_traceparent() {
            span.record("trace_id", format_args!("{:032x}", id.trace));
        }
        Some(Box::new(Self { span, ids }))
    }

    /// Runs `call`, and then the future that it returns, within the span.
    pub fn instrument(&self, call: impl FnOnce() -> ResponseFuture) -> ResponseFuture {
        let response = self.span.in_scope(call).instrument(self.span.clone());
        Box::pin(self.ids.scope(response))
    }

    pub fn in_scope(&self, work: impl FnOnce()) {
        self.span.in_scope(work);
    }

    /// Records the call's status and ends the exported span, even if a child span is still open.
    pub fn end(&self, code: Code, code_name: &'static str) {
        if self.ids.exported_span.is_none() {
            return;
        }
        let context = self.span.context();
        let span = context.span();
        span.set_attribute(KeyValue::new("rpc.system.name", "grpc"));
        span.set_attribute(KeyValue::new("rpc.response.status_code", code_name));
        if is_server_error(code) {
            span.set_attribute(KeyValue::new("error.type", code_name));
            span.set_status(Status::error(code_name));
        }
        span.end();
    }
}

/// Starts the OpenTelemetry span of `span`, and returns its id if the sampler keeps it.
fn start_export(
    span: &Span,
    method: &'static str,
    remote_parent: Option<(SpanId, bool)>,
) -> Option<SpanId> {
    if let Some((parent, _)) = remote_parent {
        let parent =
            Context::new().with_remote_span_context(tracer::build_span_context(parent, true));
        span.set_parent(parent).ok()?;
    }
    let context = span.context();
    let span = context.span();
    span.update_name(method);
    let ids = span.span_context();
    ids.is_sampled().then(|| SpanId {
        trace: u128::from_be_bytes(ids.trace_id().to_bytes()),
        span: u64::from_be_bytes(ids.span_id().to_bytes()),
    })
}

/// Whether OpenTelemetry's gRPC conventions count `code` as a server error.
fn is_server_error(code: Code) -> bool {
    use Code::{DataLoss, DeadlineExceeded, Internal, Unavailable, Unimplemented, Unknown};
    matches!(
        code,
        Unknown | DeadlineExceeded | Unimplemented | Internal | Unavailable | DataLoss
    )
}
