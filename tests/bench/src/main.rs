//! The benchmark. It measures real processes, and verifies every response.
//!
//! ```text
//! workloads  one feature in depth: the send check, the tree, steps, the SDKs, channels, isolation
//! coverage   the whole API: every call, contention, start-up and a soak test
//! peers      Cerbos, Restate, DBOS and LangGraph, on the same work
//! fixtures   the data sets that the workloads create
//! measure    the closed-loop load generator
//! report     tables, targets and the chart
//! ```

mod context;
mod coverage;
mod cpu_affinity;
mod fixtures;
mod h2_client;
mod measure;
mod noop_server;
mod peers;
mod process_stats;
mod report;
mod store;
mod workloads;

use std::{fs, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use tokio::runtime;

use crate::{
    context::BenchContext,
    coverage::{calls, contention, soak, startup},
    cpu_affinity::CpuPair,
    report::{chart::Chart, targets::Targets},
    store::Store,
    workloads::{channels, check, check_json, child_runs, isolation, sdk, steps, tree},
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Copse on two cores. Set COPSE_TEST_DATABASE_URL to measure PostgreSQL too.
#[derive(Parser)]
struct Args {
    /// What to measure [default: everything but the soak]
    workloads: Vec<Workload>,

    /// Limits `calls`, `crowds` and `isolation` to the measurements whose name contains TEXT
    #[arg(long, value_name = "TEXT")]
    only: Option<String>,

    /// The duration of each round of a measurement
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,

    /// The number of rounds per measurement; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,

    /// Divides the size of the large inputs, for a quick trial
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    shrink: u32,

    /// Skips Cerbos, Restate, DBOS and LangGraph, which need npm, uv and Linux on x86-64
    #[arg(long)]
    no_peers: bool,

    /// Writes a chart of the headline figures to this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,

    /// Runs the no-op server on this address. The benchmark spawns itself with this flag.
    #[arg(long, hide = true)]
    listen: Option<SocketAddr>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    /// The send check on a full tree, compared with Cerbos and a no-op server
    Check,
    /// The send check as JSON, compared with gRPC
    CheckAsJson,
    /// The send check on 100,000 bots, and during writes
    CheckUnderLoad,
    /// Create, find, move, register and tidy, on 4,681 bots and on ten times that
    Tree,
    /// Runs of ten chained steps, compared with Restate and DBOS
    Steps,
    /// Steps with a long queue and a long history
    StepsUnderLoad,
    /// The send check from the Python and TypeScript SDKs, compared with bare stubs
    SdkChecks,
    /// Runs of ten chained steps on SDK hosts, compared with LangGraph
    SdkSteps,
    /// A for_each of 10,000 items and a delegation tree of 4,681 bots, and a tenth of each
    ChildRuns,
    /// Spawns, rollups and heartbeats, with no other channels and with 50,000
    Channels,
    /// Every RPC, MCP tool, command and console page, on data sets of three sizes
    Calls,
    /// Throughput with many open polls, watches, namespaces, replicas and tidies
    #[value(name = "crowds")]
    Contention,
    /// Check and write latency in one namespace, with heavy loads in another
    Isolation,
    /// Start-up time on empty and large stores, and idle CPU time
    #[value(name = "starts")]
    Startup,
    /// Steady mixed load for 300 times --seconds, with memory and store size
    Soak,
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(address) = args.listen {
        return noop_server::serve_checks(address);
    }
    ensure!(args.seconds > 0.0, "--seconds must be more than 0");
    let context = BenchContext {
        duration: Duration::try_from_secs_f64(args.seconds)?,
        round_count: args.rounds.into(),
        stores: Store::list_available(),
        cpus: CpuPair::select_first_two()?,
        with_peers: !args.no_peers,
        targets: Targets::default(),
        chart: Chart::default(),
        size_divisor: args.shrink as usize,
        name_filter: args.only.unwrap_or_default(),
    };
    if cfg!(debug_assertions) {
        println!("This is a debug build, so the figures mean nothing. Add --release.\n");
    }
    let workloads = match &args.workloads[..] {
        [] => &Workload::value_variants()[..Workload::Soak as usize],
        selected => selected,
    };
    // A single-threaded runtime, so that pinning this thread pins the whole load generator.
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    runtime?.block_on(async {
        for workload in workloads {
            let table = match workload {
                Workload::Check => check::compare_with_peers(&context).await?,
                Workload::CheckAsJson => check_json::compare_with_grpc(&context).await?,
                Workload::CheckUnderLoad => check::measure_under_load(&context).await?,
                Workload::Tree => tree::measure_tree(&context).await?,
                Workload::Steps => steps::compare_with_peers(&context).await?,
                Workload::StepsUnderLoad => steps::measure_under_load(&context).await?,
                Workload::SdkChecks => sdk::compare_checks(&context).await?,
                Workload::SdkSteps => sdk::compare_steps(&context).await?,
                Workload::ChildRuns => child_runs::measure_child_runs(&context).await?,
                Workload::Channels => channels::measure_channels(&context).await?,
                Workload::Calls => calls::measure_calls(&context).await?,
                Workload::Contention => contention::measure_contention(&context).await?,
                Workload::Isolation => isolation::measure_isolation(&context).await?,
                Workload::Startup => startup::measure_startup(&context).await?,
                Workload::Soak => soak::run_soak_test(&context).await?,
            };
            println!("{table}");
        }
        print!("{}", context.targets);
        if let Some(path) = &args.chart {
            fs::write(path, context.chart.to_string())?;
        }
        Ok(())
    })
}
