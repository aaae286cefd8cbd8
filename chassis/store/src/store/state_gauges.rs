//! Samples a state machine's gauges over every stored namespace, whether or not it is loaded.
//!
//! A scrape queries the heads, and reads only the namespaces whose head has moved since the
//! previous sample. So every replica reports the same totals, and a commit does no work for them.

use std::{sync::Arc, time::Duration};

use copse_core::{Namespace, Result, Timestamp, state::StateMachine};
use copse_proto::v1::ErrorReason;
use copse_runtime::{run_blocking, telemetry::metrics};
use foldhash::HashMap;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::Store;
use crate::{log_entry::LogPosition, namespace::load_snapshot, sql};

/// The maximum time that a scrape waits for a new sample. It is half of Prometheus's default
/// scrape timeout.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The maximum age of the previous sample that a scrape reports after `SAMPLE_TIMEOUT`.
const MAX_SAMPLE_AGE: Duration = Duration::from_mins(1);

/// The gauges' values for one namespace, or for several.
#[derive(Clone)]
struct GaugeValues {
    /// One value for each of `StateMachine::GAUGES`.
    counts: Vec<usize>,
    /// One value for each of `StateMachine::AGE_GAUGES`.
    start_times: Vec<Option<Timestamp>>,
}

impl GaugeValues {
    fn new<C: StateMachine>() -> Self {
        Self {
            counts: vec![0; C::GAUGES.len()],
            start_times: vec![None; C::AGE_GAUGES.len()],
        }
    }

    fn from_state<C: StateMachine>(state: &C) -> Self {
        Self {
            counts: C::GAUGES.iter().map(|(_, read)| read(state)).collect(),
            start_times: C::AGE_GAUGES.iter().map(|(_, read)| read(state)).collect(),
        }
    }

    fn add_values(&mut self, other: &Self) {
        for (total, count) in self.counts.iter_mut().zip(&other.counts) {
            *total += count;
        }
        for (earliest, start_time) in self.start_times.iter_mut().zip(&other.start_times) {
            *earliest = earliest.iter().chain(start_time).min().copied();
        }
    }

    /// Returns the counts, followed by the ages in seconds at `now`.
    fn to_series_values(&self, now: Timestamp) -> Vec<u64> {
        let get_age = |time: &Option<_>| now.duration_since(time.unwrap_or(now)).as_secs();
        let counts = self.counts.iter().map(|count| *count as u64);
        counts.chain(self.start_times.iter().map(get_age)).collect()
    }
}

struct Sample {
    started_at: Instant,
    /// The totals over all namespaces, or `None` if the database failed.
    totals: Option<GaugeValues>,
}

/// Connects scrapes to the sampling task, so that concurrent scrapes share one sample, and a
/// cancelled scrape does not interrupt it.
#[derive(Default)]
struct SampleChannel {
    request: Notify,
    latest_sample: watch::Sender<Option<Sample>>,
}

impl SampleChannel {
    async fn request_totals(&self) -> Option<GaugeValues> {
        let (requested_at, mut receiver) = (Instant::now(), self.latest_sample.subscribe());
        self.request.notify_one();
        let is_current = |sample: &Option<Sample>| {
            let started_at = sample.as_ref().map(|sample| sample.started_at);
            started_at >= Some(requested_at)
        };
        let _ = timeout(SAMPLE_TIMEOUT, receiver.wait_for(is_current)).await;
        let latest_sample = receiver.borrow();
        let sample = latest_sample.as_ref()?;
        let is_recent = sample.started_at.elapsed() < MAX_SAMPLE_AGE;
        sample.totals.clone().filter(|_| is_recent)
    }
}

/// Each namespace's values, and the position of the snapshot that they were read from.
type NamespaceValues = HashMap<Namespace, (LogPosition, GaugeValues)>;

pub(super) fn register_state_gauges<C: StateMachine>(store: &Store<C>) {
    let channel = Arc::new(SampleChannel::default());
    let task_channel = channel.clone();
    store.spawn_supervised("gauge", move |store| {
        run_sample_loop(store, task_channel.clone())
    });
    let count_metrics = C::GAUGES.iter().map(|(metric, _)| *metric);
    let age_metrics = C::AGE_GAUGES.iter().map(|(metric, _)| *metric);
    let store = store.clone();
    metrics::register_gauges(count_metrics.chain(age_metrics), move || {
        let (store, channel) = (store.clone(), channel.clone());
        async move {
            let totals = channel.request_totals().await?;
            Some(totals.to_series_values(store.now()))
        }
    });
}

async fn run_sample_loop<C: StateMachine>(store: Store<C>, channel: Arc<SampleChannel>) {
    let mut namespace_values = NamespaceValues::default();
    loop {
        channel.request.notified().await;
        let started_at = Instant::now();
        let totals = read_totals(&store, &mut namespace_values).await.ok();
        let sample = Sample { started_at, totals };
        channel.latest_sample.send_replace(Some(sample));
    }
}

/// Updates `namespace_values` to the current heads, and returns their totals.
async fn read_totals<C: StateMachine>(
    store: &Store<C>,
    namespace_values: &mut NamespaceValues,
) -> Result<GaugeValues> {
    let database = store.get_database();
    let query_heads = async {
        let mut connection = database.acquire_reader().await?;
        sql::list_head_positions(&mut connection, C::NAME).await
    };
    let heads = database.run_with_timeout(query_heads).await?;
    let heads: HashMap<Namespace, LogPosition> = heads.into_iter().collect();
    namespace_values.retain(|namespace, _| heads.contains_key(namespace));

    let mut totals = GaugeValues::new::<C>();
    for (namespace, position) in heads {
        let sampled_position = namespace_values.get(&namespace).map(|entry| entry.0);
        if sampled_position != Some(position) {
            let is_active =
                sampled_position.is_some() || store.get_registry().get(&namespace).is_some();
            let entry = match read_namespace(store, &namespace, is_active).await {
                // One corrupt or locked namespace must not hide the others' values.
                Err(error)
                    if matches!(
                        error.reason,
                        ErrorReason::StoreCorrupt | ErrorReason::NamespaceLocked
                    ) =>
                {
                    (position, GaugeValues::new::<C>())
                }
                result => result?,
            };
            namespace_values.insert(namespace.clone(), entry);
        }
        totals.add_values(&namespace_values[&namespace].1);
    }
    Ok(totals)
}

/// Returns the position and the values of the latest snapshot of `namespace`. If `is_active`, the
/// namespace stays loaded, so that the next sample reads only its new commits.
async fn read_namespace<C: StateMachine>(
    store: &Store<C>,
    namespace: &Namespace,
    is_active: bool,
) -> Result<(LogPosition, GaugeValues)> {
    let snapshot = if is_active {
        store.read(namespace).await?
    } else {
        load_snapshot::<C>(store.get_database(), namespace).await?
    };
    // The closure also drops the snapshot, which can be slow.
    Ok(run_blocking(move || {
        let values = GaugeValues::from_state::<C>(&snapshot.state);
        (snapshot.position, values)
    }))
}
