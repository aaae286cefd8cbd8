//! The throughput of durable steps. The server, its database, the host and the clients share two
//! CPUs.

use std::{cell::RefCell, collections::VecDeque};

use anyhow::{Context, Result};
use copse_tests::{Deployment, Server, Token};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};

use crate::{
    context::BenchContext,
    fixtures::chain_workflow::{ChainWorkflow, MAX_CONCURRENT_RUNS, STEP_COUNT, run_with_host},
    measure::{Sample, Samples},
    peers::Engine,
    process_stats::read_peak_memory,
    report::table::{Table, format_count, format_duration, format_megabytes, format_share},
    store::Store,
};

const WORKFLOW_COUNT: usize = 8;
pub const CONCURRENCY: usize = WORKFLOW_COUNT * MAX_CONCURRENT_RUNS;
const MAX_NODE_COUNT: usize = 256;
const CHART_TITLE: &str = "Durable steps each second";

/// Compares each store with the peer that persists steps in the same way.
pub async fn compare_with_peers(context: &BenchContext) -> Result<Table> {
    let mut table = Table::new("Runs of ten chained steps", &StepSamples::HEADINGS);
    for &store in &context.stores {
        let peer = context.with_peers.then_some(match store {
            Store::Sqlite => Engine::Restate,
            Store::Postgres => Engine::Dbos,
        });
        let [mut copse_samples, mut peer_samples] = <[StepSamples; 2]>::default();
        // Each round starts a new server, so that Copse's background work cannot slow the peer, or
        // vice versa.
        for _ in 0..context.round_count {
            let fixture = Fixture::set_up(context, store, STEP_COUNT).await?;
            let run_workflow = async |worker_index: usize| fixture.run_workflow(worker_index).await;
            let round = copse_samples.measure_round(
                context,
                fixture.deployment.get_gateway(),
                run_workflow,
            );
            run_with_host(
                fixture.deployment.create_channel_as(&Token::new_owner()),
                round,
            )
            .await?;
            drop(fixture);
            if let Some(peer) = peer {
                let engine = peer.start_server(context).await?;
                peer_samples
                    .measure_round(context, &engine.server, async |_| engine.run_once().await)
                    .await?;
            }
        }

        let (concurrent_sample, sequential_sample) = (
            copse_samples.concurrent.get_medians(),
            copse_samples.sequential.get_medians(),
        );
        let define_target = |name: String| {
            context
                .targets
                .define_target(store, format!("steps: {name}"))
        };
        table.add_row(copse_samples.format_row(store.to_string()));
        context
            .chart
            .add_copse_bar(CHART_TITLE, store, concurrent_sample.rate);
        if let Some(peer) = peer {
            let (rate, p50) = (
                peer_samples.concurrent.get_medians().rate,
                peer_samples.sequential.get_medians().p50,
            );
            let (min_rate_ratio, max_latency_ratio) = match peer {
                Engine::Restate => (2.0, 0.7),
                Engine::Dbos => (6.0, 1.0),
            };
            table.add_row(peer_samples.format_row(peer.to_string()));
            context
                .chart
                .add_other_bar(CHART_TITLE, &peer.to_string(), rate);
            define_target(format!("rate, to {peer}'s"))
                .check_min_ratio(min_rate_ratio, concurrent_sample.rate / rate);
            define_target(format!("one step, to {peer}'s")).check_max_ratio(
                max_latency_ratio,
                sequential_sample.p50.div_duration_f64(p50),
            );
        }
        if store == Store::Sqlite {
            define_target("memory".into()).check_max_memory(100, sequential_sample.peak_memory);
        }
    }
    Ok(table)
}

/// One system's samples for concurrent runs and for sequential runs.
#[derive(Default)]
struct StepSamples {
    concurrent: Samples,
    sequential: Samples,
}

impl StepSamples {
    const HEADINGS: [&str; 7] = [
        "",
        "steps/s",
        "CPU per step",
        "a run's p50",
        "a run's p99",
        "a step, one run at a time",
        "memory",
    ];

    async fn measure_round(
        &mut self,
        context: &BenchContext,
        server: &Server,
        run_workflow: impl AsyncFn(usize) -> Result<usize>,
    ) -> Result<()> {
        // An extra round lets Node.js's JIT compile the hot paths.
        let mut warm_up_samples = Samples::default();
        warm_up_samples
            .measure_round(server, context.duration, CONCURRENCY, &run_workflow)
            .await?;
        self.concurrent
            .measure_round(server, context.duration, CONCURRENCY, &run_workflow)
            .await?;
        self.sequential
            .measure_round(server, context.duration, 1, &run_workflow)
            .await
    }

    fn format_row(&self, name: String) -> [String; 7] {
        let (concurrent_sample, sequential_sample) =
            (self.concurrent.get_medians(), self.sequential.get_medians());
        [
            name,
            format_count(concurrent_sample.rate),
            format_duration(concurrent_sample.cpu_time),
            format_duration(concurrent_sample.p50),
            format_duration(concurrent_sample.p99),
            format_duration(sequential_sample.p50 / STEP_COUNT as u32),
            format_megabytes(sequential_sample.peak_memory),
        ]
    }
}

pub async fn measure_under_load(context: &BenchContext) -> Result<Table> {
    let backlog_size = context.scale_size(100_000);
    let backlog_heading = format!(
        "{0} queued, {0} finished",
        format_count(backlog_size as f64)
    );
    let mut table = Table::new(
        "Steps each second, under load",
        &["", "10 nodes", "256 nodes", &backlog_heading, "its memory"],
    );
    for &store in &context.stores {
        let measure_rate = async |step_count| -> Result<f64> {
            let fixture = Fixture::set_up(context, store, step_count).await?;
            Ok(fixture.measure_runs(context, CONCURRENCY).await?.rate)
        };
        let (baseline_rate, long_chain_rate) = (
            measure_rate(STEP_COUNT).await?,
            measure_rate(MAX_NODE_COUNT).await?,
        );
        let fixture = Fixture::set_up(context, store, STEP_COUNT).await?;
        fixture.seed_history(backlog_size).await?;
        let backlog_sample = fixture.measure_with_backlog(context, backlog_size).await?;
        let target = context
            .targets
            .define_target(store, "steps: rate behind a backlog");
        target.check_min_ratio(0.8, backlog_sample.rate / baseline_rate);
        table.add_row([
            store.to_string(),
            format_count(baseline_rate),
            format_share(long_chain_rate, baseline_rate),
            format_share(backlog_sample.rate, baseline_rate),
            format_megabytes(read_peak_memory(fixture.deployment.get_gateway())?),
        ]);
    }
    Ok(table)
}

/// A server with its saved workflows.
pub struct Fixture {
    pub deployment: Deployment,
    workflows: Vec<ChainWorkflow>,
}

impl Fixture {
    pub async fn set_up(context: &BenchContext, store: Store, step_count: usize) -> Result<Self> {
        context.cpus.use_both_cpus()?;
        let deployment = store.start_server().await?;
        let workflows = save_workflows(&deployment, "lane", step_count).await?;
        Ok(Self {
            deployment,
            workflows,
        })
    }

    /// Completes one run of the worker's workflow, and returns the number of steps.
    pub async fn run_workflow(&self, worker_index: usize) -> Result<usize> {
        let workflow = &self.workflows[worker_index % WORKFLOW_COUNT];
        workflow.run_once().await
    }

    async fn measure_runs(&self, context: &BenchContext, concurrency: usize) -> Result<Sample> {
        let run_workflow = async |worker_index: usize| self.run_workflow(worker_index).await;
        self.measure_with_host(context, concurrency, run_workflow)
            .await
    }

    /// Completes `run_count` runs. Each run has only one step, to keep the set-up short.
    async fn seed_history(&self, run_count: usize) -> Result<()> {
        let workflows = save_workflows(&self.deployment, "past", 1).await?;
        let runs = stream::iter(0..run_count)
            .map(async |index| workflows[index % WORKFLOW_COUNT].run_once().await.map(drop));
        let calls = runs.buffer_unordered(4 * CONCURRENCY).try_collect();
        run_with_host(
            self.deployment.create_channel_as(&Token::new_owner()),
            calls,
        )
        .await
    }

    /// Queues `run_count` runs. Each worker then appends a run to its workflow's queue, and waits
    /// for the oldest run in that queue.
    async fn measure_with_backlog(
        &self,
        context: &BenchContext,
        run_count: usize,
    ) -> Result<Sample> {
        let fill_queue = async |workflow: &ChainWorkflow| -> Result<_> {
            let start_calls =
                stream::iter(0..(run_count / WORKFLOW_COUNT + MAX_CONCURRENT_RUNS) as u64)
                    .map(|number| workflow.start_run(number));
            let queue: VecDeque<_> = start_calls
                .buffered(MAX_CONCURRENT_RUNS)
                .try_collect()
                .await?;
            Ok(RefCell::new(queue))
        };
        let queues = try_join_all(self.workflows.iter().map(fill_queue)).await?;
        let advance_queue = async |worker_index: usize| {
            let (workflow, queue) = (
                &self.workflows[worker_index % WORKFLOW_COUNT],
                &queues[worker_index % WORKFLOW_COUNT],
            );
            let newest_run_id = workflow.start_run(0).await?;
            queue.borrow_mut().push_back(newest_run_id);
            let oldest_run_id = queue.borrow_mut().pop_front();
            workflow
                .wait_for_run(oldest_run_id.context("the queue is empty")?)
                .await
        };
        self.measure_with_host(context, CONCURRENCY, advance_queue)
            .await
    }

    async fn measure_with_host(
        &self,
        context: &BenchContext,
        concurrency: usize,
        call: impl AsyncFn(usize) -> Result<usize>,
    ) -> Result<Sample> {
        let rounds =
            Samples::measure_rounds(context, self.deployment.get_gateway(), concurrency, call);
        run_with_host(
            self.deployment.create_channel_as(&Token::new_owner()),
            rounds,
        )
        .await
    }
}

async fn save_workflows(
    deployment: &Deployment,
    prefix: &str,
    step_count: usize,
) -> Result<Vec<ChainWorkflow>> {
    let channel = deployment.create_channel_as(&Token::new_owner());
    let save_workflow =
        |index| ChainWorkflow::save_new(channel.clone(), format!("{prefix}{index}"), step_count);
    try_join_all((0..WORKFLOW_COUNT).map(save_workflow)).await
}
