//! Traces and metrics. Neither may slow or fail a call.
//!
//! ```text
//!  RPC, commit, SQL ── tracing::Span ──▶ span_layer ──┐
//!  run, channel ────── Span (data), after the commit ─┴─▶ tracer ─▶ bounded queue ─▶ exporter (OTLP)
//!
//!  RPC, state machine ─▶ metrics ◀── scrape of /metrics
//! ```
//!
//! Run and channel spans outlive a process, so they cannot be `tracing` spans.

mod environment;
mod exporter;
pub mod metrics;
mod propagation;
mod request_log;
mod rpc;
mod rpc_span;
mod span_layer;
pub mod tracer;

use tracing_subscriber::{Registry, prelude::*};

pub(crate) use self::propagation::inject_headers;
pub use self::{
    propagation::get_current_call_span,
    request_log::log_http_request,
    rpc::{InstrumentedFuture, InstrumentedRoutes},
};
use crate::logging::{self, LogArgs};

#[derive(clap::Args, Clone, Debug)]
pub struct TelemetryArgs {
    /// Serve Prometheus metrics at /metrics on this address
    #[arg(long, env = "COPSE_METRICS_LISTEN", value_name = "HOST:PORT")]
    metrics_listen: Option<String>,

    /// Put briefs, prompts and replies into spans. OTEL_EXPORTER_OTLP_ENDPOINT says where spans go
    #[arg(long, env = "COPSE_TRACE_CONTENT", value_parser = clap::builder::BoolishValueParser::new())]
    trace_content: bool,

    /// Start a trace for each call that comes without one, except policy checks
    #[arg(long, env = "COPSE_TRACE_CALLS", value_parser = clap::builder::BoolishValueParser::new())]
    trace_calls: bool,
}

/// Starts a server's logs, traces and metrics, as the flags and the `OTEL_*` variables specify.
/// Call it instead of [`logging::init`], before a store opens.
pub async fn start_telemetry(
    log_args: &LogArgs,
    args: &TelemetryArgs,
    service: &str,
) -> anyhow::Result<()> {
    let create_logger = || anyhow::Ok(Registry::default().with(logging::create_layer(log_args)?));
    // The global subscriber depends on the tracer, so a temporary one logs invalid variables.
    tracing::subscriber::with_default(create_logger()?, || tracer::start_tracer(args, service));
    match tracer::get_tracer() {
        Some(tracer) => create_logger()?
            .with(span_layer::create_layer(tracer))
            .init(),
        None => logging::init(log_args)?,
    }
    if let Some(address) = &args.metrics_listen {
        rpc::register_error_series();
        metrics::serve_metrics(address).await?;
    }
    Ok(())
}
