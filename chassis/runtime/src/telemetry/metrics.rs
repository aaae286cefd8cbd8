//! The process's Prometheus registry, and the listener that serves it.

use std::sync::{
    Arc, LazyLock, Mutex, MutexGuard,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Context;
use axum::{Router, routing::get};
use copse_core::telemetry::Metric;
use foldhash::HashMap;
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use http::header::CONTENT_TYPE;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGaugeVec, Opts, TEXT_FORMAT,
    TextEncoder, core::Collector,
};
use tokio::net::TcpListener;

/// Histogram buckets in seconds, from a policy check (microseconds) to a long poll (one minute).
const DURATION_BUCKETS: &[f64] = &[
    25e-6, 1e-4, 25e-5, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 60.0,
];

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

type GaugeUpdater = Box<dyn Fn() -> BoxFuture<'static, ()> + Send>;

pub fn is_enabled() -> bool {
    IS_ENABLED.load(Ordering::Relaxed)
}

/// Registers a family of counters. A hot path should look up its series once and cache them.
pub fn register_counter_family(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_metric(IntCounterVec::new(Opts::new(name, help), labels))
}

pub fn register_duration_histograms(name: &str, help: &str, labels: &[&str]) -> HistogramVec {
    let options = HistogramOpts::new(name, help).buckets(DURATION_BUCKETS.into());
    register_metric(HistogramVec::new(options, labels))
}

pub fn get_counter(metric: &Metric) -> IntCounter {
    static COUNTERS: LazyLock<Mutex<HashMap<Metric, IntCounter>>> = LazyLock::new(Mutex::default);
    let mut counters = COUNTERS.lock().expect("the COUNTERS mutex is not poisoned");
    let register_counter = || register_metric(IntCounter::with_opts(build_options(metric)));
    counters
        .entry(*metric)
        .or_insert_with(register_counter)
        .clone()
}

/// Registers `metrics` as gauges. Each scrape awaits `read_values`, which returns their values in
/// the same order. If it returns `None`, the scrape omits the gauges.
pub fn register_gauges<F: Future<Output = Option<Vec<u64>>> + Send + 'static>(
    metrics: impl IntoIterator<Item = Metric>,
    read_values: impl Fn() -> F + Send + 'static,
) {
    // Unlike an `IntGauge`, a family without variable labels can remove its one series.
    let register_family = |metric| register_metric(IntGaugeVec::new(build_options(&metric), &[]));
    let families: Arc<[IntGaugeVec]> = metrics.into_iter().map(register_family).collect();
    let start_update = move || {
        let families = families.clone();
        let set_values = move |values: Option<Vec<u64>>| match values {
            Some(values) => {
                for (family, value) in families.iter().zip(values) {
                    family.with_label_values::<&str>(&[]).set(value as i64);
                }
            }
            None => families.iter().for_each(IntGaugeVec::reset),
        };
        read_values().map(set_values).boxed()
    };
    lock_gauge_updaters().push(Box::new(start_update));
}

fn lock_gauge_updaters() -> MutexGuard<'static, Vec<GaugeUpdater>> {
    static GAUGE_UPDATERS: Mutex<Vec<GaugeUpdater>> = Mutex::new(Vec::new());
    GAUGE_UPDATERS.lock().expect("gauges do not panic")
}

fn build_options(metric: &Metric) -> Opts {
    let labels = metric.labels.into_iter().flatten();
    labels.fold(
        Opts::new(metric.name, metric.help),
        |options, (label, value)| options.const_label(label, value),
    )
}

fn register_metric<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a metric's names are valid");
    prometheus::register(Box::new(metric.clone())).expect("a metric is registered once");
    metric
}

/// Serves `/metrics` until the process exits, so that a drain can be monitored.
pub(super) async fn serve_metrics(address: &str) -> anyhow::Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve on --metrics-listen {address}"))?;
    tracing::info!("metrics at http://{}/metrics", listener.local_addr()?);
    IS_ENABLED.store(true, Ordering::Relaxed);
    let handler = get(async || ([(CONTENT_TYPE, TEXT_FORMAT)], encode_metrics().await));
    tokio::spawn(axum::serve(listener, Router::new().route("/metrics", handler)).into_future());
    Ok(())
}

async fn encode_metrics() -> String {
    let updates: Vec<_> = lock_gauge_updaters()
        .iter()
        .map(|update| update())
        .collect();
    join_all(updates).await;
    let text = TextEncoder::new().encode_to_string(&prometheus::gather());
    text.expect("gathered families are not empty")
}
