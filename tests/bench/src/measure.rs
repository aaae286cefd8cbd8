//! A closed-loop load generator, which measures throughput, latency and the server's resource use.

use std::{
    cell::RefCell,
    time::{Duration, Instant},
};

use anyhow::Result;
use copse_tests::Server;
use futures_util::{TryStreamExt, stream::FuturesUnordered};

use crate::{
    context::BenchContext,
    process_stats::{read_peak_memory, read_process_cpu_time},
};

/// The result of one round.
#[derive(Clone, Copy, Default)]
pub struct Sample {
    /// Units of work per second.
    pub rate: f64,
    /// The median latency of one call.
    pub p50: Duration,
    pub p99: Duration,
    /// The server's CPU time per unit of work.
    pub cpu_time: Duration,
    /// The server's peak resident set size since it started, in bytes.
    pub peak_memory: u64,
}

/// The rounds of one measurement.
#[derive(Default)]
pub struct Samples(Vec<Sample>);

impl Samples {
    /// Measures all rounds consecutively, and returns their medians.
    pub async fn measure_rounds(
        context: &BenchContext,
        server: &Server,
        concurrency: usize,
        call: impl AsyncFn(usize) -> Result<usize>,
    ) -> Result<Sample> {
        let mut samples = Self::default();
        for _ in 0..context.round_count {
            samples
                .measure_round(server, context.duration, concurrency, &call)
                .await?;
        }
        Ok(samples.get_medians())
    }

    /// Adds a round in which `concurrency` workers each repeat `call` for `duration`, after a warm-up.
    /// `call` takes the worker's index, and returns the number of units of work that it did.
    pub async fn measure_round(
        &mut self,
        server: &Server,
        duration: Duration,
        concurrency: usize,
        call: impl AsyncFn(usize) -> Result<usize>,
    ) -> Result<()> {
        run_workers(duration / 8, concurrency, &call).await?;
        let start_time = Instant::now();
        let cpu_time_before = read_process_cpu_time(server)?;
        let (unit_count, mut latencies) = run_workers(duration, concurrency, &call).await?;
        let elapsed = start_time.elapsed();
        let cpu_time = read_process_cpu_time(server)? - cpu_time_before;
        latencies.sort_unstable();
        self.0.push(Sample {
            rate: unit_count as f64 / elapsed.as_secs_f64(),
            p50: latencies[latencies.len() / 2],
            p99: latencies[latencies.len() * 99 / 100],
            cpu_time: cpu_time.div_f64(unit_count as f64),
            peak_memory: read_peak_memory(server)?,
        });
        Ok(())
    }

    /// Returns the median of each field over all rounds.
    pub fn get_medians(&self) -> Sample {
        Sample {
            rate: get_median(self.0.iter().map(|sample| sample.rate)),
            p50: get_median(self.0.iter().map(|sample| sample.p50)),
            p99: get_median(self.0.iter().map(|sample| sample.p99)),
            cpu_time: get_median(self.0.iter().map(|sample| sample.cpu_time)),
            peak_memory: get_median(self.0.iter().map(|sample| sample.peak_memory)),
        }
    }
}

/// Returns the median of `values`. Panics if `values` is empty or contains a NaN.
pub fn get_median<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>) -> T {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(|left, right| left.partial_cmp(right).expect("no value is NaN"));
    values[values.len() / 2]
}

/// Repeats `call` on `concurrency` workers for `duration`, at least once per worker. Returns the
/// total units of work and the latency of each call.
async fn run_workers(
    duration: Duration,
    concurrency: usize,
    call: &impl AsyncFn(usize) -> Result<usize>,
) -> Result<(usize, Vec<Duration>)> {
    let deadline = Instant::now() + duration;
    let results = RefCell::new((0, Vec::new()));
    let run_worker = async |worker_index| -> Result<()> {
        let mut start_time = Instant::now();
        loop {
            let unit_count = call(worker_index).await?;
            let now = Instant::now();
            let (total_units, latencies) = &mut *results.borrow_mut();
            *total_units += unit_count;
            latencies.push(now - start_time);
            if now >= deadline {
                return Ok(());
            }
            start_time = now;
        }
    };
    let workers: FuturesUnordered<_> = (0..concurrency).map(run_worker).collect();
    workers.try_collect::<()>().await?;
    Ok(results.into_inner())
}
