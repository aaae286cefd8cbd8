//! The span, log lines and metrics of a commit.

use std::sync::LazyLock;

use copse_core::{
    Namespace, Timestamp,
    state::{
        StateMachine,
        driver::{BatchTelemetry, Severity},
    },
};
use copse_runtime::telemetry::{metrics, tracer};
use prometheus::HistogramVec;
use tokio::time::Instant;
use tracing::{Level, Span, field::Empty};

use super::command::BatchEntry;

static COMMIT_DURATIONS: LazyLock<HistogramVec> = LazyLock::new(|| {
    let help = "Time to lock, apply and durably commit one batch";
    metrics::register_duration_histograms("copse_commit_duration_seconds", help, &["core"])
});

/// Whether [`PostCommitTelemetry::publish`] may write debug-level lines.
pub(super) fn is_debug_enabled() -> bool {
    tracing::event_enabled!(Level::DEBUG)
}

/// The span of one batch, and the parent of its SQL statements' spans.
pub(super) struct CommitSpan {
    pub span: Span,
    parent_id: Option<tracing::Id>,
}

impl CommitSpan {
    /// Creates the span. Its parent is the first enabled span in `command_spans`, if any.
    pub fn new<'a, C: StateMachine>(
        namespace: &Namespace,
        mut command_spans: impl Iterator<Item = &'a Span>,
    ) -> Self {
        let parent_id = command_spans.find_map(Span::id);
        let span = tracing::debug_span!(
            target: "copse_store::commit",
            parent: parent_id.clone(),
            "commit",
            otel.kind = "internal",
            copse.core = C::NAME,
            copse.namespace = %namespace,
            copse.revision = Empty,
            copse.command_count = Empty,
        );
        Self { span, parent_id }
    }

    /// Links the span to the commands in `entries`, which commit as `revision`, and returns it.
    ///
    /// A span's parent cannot be set later. If a traced command has joined a batch whose span has
    /// no parent, this returns a new child span of that command, for the remaining statements.
    pub fn link_commands<C: StateMachine>(
        &self,
        namespace: &Namespace,
        revision: u64,
        entries: &[BatchEntry<C>],
    ) -> Span {
        let command_spans = || entries.iter().map(|(command, _)| command.get_span());
        let traced_ids = || command_spans().filter_map(Span::id);
        let replacement_span = (self.parent_id.is_none() && traced_ids().next().is_some())
            .then(|| Self::new::<C>(namespace, command_spans()));
        let Self { span, parent_id } = replacement_span.as_ref().unwrap_or(self);
        span.record("copse.revision", revision as i64);
        span.record("copse.command_count", entries.len() as i64);
        for id in traced_ids().filter(|id| Some(id) != parent_id.as_ref()) {
            span.follows_from(id);
        }
        span.clone()
    }
}

/// The telemetry that is published once a batch has committed.
pub(super) struct PostCommitTelemetry {
    pub started_at: Instant,
    pub now: Timestamp,
    pub row_count: usize,
    pub event_count: usize,
    pub telemetry: BatchTelemetry,
}

impl PostCommitTelemetry {
    pub fn publish<C: StateMachine>(
        self,
        namespace: &Namespace,
        revision: u64,
        command_count: usize,
    ) {
        let duration = self.started_at.elapsed();
        tracing::debug!(
            core = C::NAME,
            %namespace,
            revision,
            commands = command_count,
            rows = self.row_count,
            events = self.event_count,
            ?duration,
            "batch committed"
        );
        if metrics::is_enabled() {
            COMMIT_DURATIONS
                .with_label_values(&[C::NAME])
                .observe(duration.as_secs_f64());
            for (counter, amount) in self.telemetry.counter_increments {
                metrics::get_counter(counter).inc_by(amount);
            }
        }
        tracer::export_committed_spans(self.telemetry.spans, namespace, self.now);
        for (severity, line) in self.telemetry.log_lines {
            match severity {
                Severity::Debug => tracing::debug!(%namespace, "{line}"),
                Severity::Info => tracing::info!(%namespace, "{line}"),
                Severity::Warning => tracing::warn!(%namespace, "{line}"),
            }
        }
    }
}
