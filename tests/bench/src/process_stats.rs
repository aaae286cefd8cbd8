//! A server's CPU time and memory use, read from `/proc`.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use copse_tests::Server;

/// Returns the user and system CPU time of the whole process, with a resolution of one clock tick.
pub fn read_process_cpu_time(server: &Server) -> Result<Duration> {
    let path = format!("/proc/{}/stat", server.process.get_pid());
    let stat = fs::read_to_string(&path)?;
    let (_, fields) = stat
        .rsplit_once(')')
        .with_context(|| format!("{path} has no command name"))?;
    let user_and_system = fields.split_whitespace().skip(11).take(2);
    let ticks: Result<u64, _> = user_and_system.map(str::parse::<u64>).sum();
    Ok(Duration::from_secs(ticks?).div_f64(rustix::param::clock_ticks_per_second() as f64))
}

/// Returns the CPU time of the live threads of the process `pid`. Its resolution is one nanosecond,
/// so it can measure a single call.
pub fn read_thread_cpu_time(pid: u32) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        // The thread may have exited since the directory was listed.
        if let Ok(stat) = fs::read_to_string(thread?.path().join("schedstat")) {
            let (nanoseconds, _) = stat.split_once(' ').context("schedstat is empty")?;
            total += Duration::from_nanos(nanoseconds.parse()?);
        }
    }
    Ok(total)
}

/// Returns the peak resident set size in bytes.
pub fn read_peak_memory(server: &Server) -> Result<u64> {
    read_status_bytes(server, "VmHWM:")
}

/// Returns the current resident set size in bytes.
pub fn read_resident_memory(server: &Server) -> Result<u64> {
    read_status_bytes(server, "VmRSS:")
}

fn read_status_bytes(server: &Server, field: &str) -> Result<u64> {
    let path = format!("/proc/{}/status", server.process.get_pid());
    let status = fs::read_to_string(&path)?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().next())
        .with_context(|| format!("{path} has no field {field}"))?;
    Ok(kibibytes.parse::<u64>()? * 1024)
}
