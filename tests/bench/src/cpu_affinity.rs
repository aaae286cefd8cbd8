//! Pins the server and the load generator to CPUs. A process inherits the affinity of the thread
//! that spawns it.

use anyhow::{Result, bail};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub struct CpuPair {
    server_cpu: usize,
    load_cpu: usize,
}

impl CpuPair {
    /// Selects the first two CPUs that this process may use.
    pub fn select_first_two() -> Result<Self> {
        let allowed_cpus = sched_getaffinity(None)?;
        let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed_cpus.is_set(cpu));
        let (Some(server_cpu), Some(load_cpu)) = (cpus.next(), cpus.next()) else {
            bail!("the benchmark needs two cores");
        };
        Ok(Self {
            server_cpu,
            load_cpu,
        })
    }

    /// Awaits `start_future` so that the server that it spawns is pinned to `server_cpu`, then pins
    /// this thread to `load_cpu`.
    pub async fn start_pinned<T>(
        &self,
        start_future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        set_affinity(&[self.server_cpu])?;
        let result = start_future.await;
        set_affinity(&[self.load_cpu])?;
        result
    }

    /// Lets this thread, and the processes that it spawns, use both CPUs.
    pub fn use_both_cpus(&self) -> Result<()> {
        set_affinity(&[self.server_cpu, self.load_cpu])
    }
}

fn set_affinity(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu);
    }
    Ok(sched_setaffinity(None, &set)?)
}
