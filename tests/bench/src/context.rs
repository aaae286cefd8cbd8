//! The settings of one run of the benchmark, and the results that its workloads share.

use std::time::Duration;

use crate::{
    cpu_affinity::CpuPair,
    report::{chart::Chart, targets::Targets},
    store::Store,
};

pub struct BenchContext {
    /// The duration of one round of a measurement.
    pub duration: Duration,
    pub round_count: usize,
    /// The value of `--shrink`.
    pub size_divisor: usize,
    /// The value of `--only`, or an empty string.
    pub name_filter: String,
    pub with_peers: bool,
    pub stores: Vec<Store>,
    pub cpus: CpuPair,
    pub targets: Targets,
    pub chart: Chart,
}

impl BenchContext {
    /// Returns the duration of all rounds of a measurement.
    pub fn get_total_duration(&self) -> Duration {
        self.duration * self.round_count as u32
    }

    /// Returns `size` divided by `size_divisor`, and at least 1.
    pub fn scale_size(&self, size: usize) -> usize {
        (size / self.size_divisor).max(1)
    }

    pub fn is_selected(&self, name: &str) -> bool {
        name.contains(&self.name_filter)
    }
}
