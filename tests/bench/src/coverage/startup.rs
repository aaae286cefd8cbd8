//! The time from a restart to the first responses, and the CPU time of an idle server.

use std::time::{Duration, Instant};

use anyhow::Result;
use copse_tests::Deployment;
use serde_json::json;
use tokio::time::sleep;

use super::{
    client::Client,
    dataset::{Dataset, MIN_BOT_COUNT},
};
use crate::{
    context::BenchContext,
    fixtures::full_tree::FullTree,
    measure::get_median,
    process_stats::{read_peak_memory, read_thread_cpu_time},
    report::table::{Table, format_count, format_duration, format_megabytes},
    store::Store,
};

pub async fn measure_startup(context: &BenchContext) -> Result<Table> {
    let mut table = Table::new(
        "A start after kill -9, and then nothing to do",
        &[
            "",
            "bots",
            "listening",
            "first roster read",
            "first workflow read",
            "first channel read",
            "memory",
            "CPU each idle second",
        ],
    );
    for &store in &context.stores {
        context.cpus.use_both_cpus()?;
        table.add_row(measure_restarts(context, store, 0, store.start_server().await?).await?);
        for factor in [1, 10] {
            let bot_count = context
                .scale_size(factor * FullTree::DEFAULT.bot_count)
                .max(MIN_BOT_COUNT);
            let dataset = Dataset::create(store, bot_count).await?;
            table.add_row(measure_restarts(context, store, bot_count, dataset.deployment).await?);
        }
    }
    Ok(table)
}

async fn measure_restarts(
    context: &BenchContext,
    store: Store,
    bot_count: usize,
    mut deployment: Deployment,
) -> Result<Vec<String>> {
    // `phases` holds the time until the server listens, then the latency of each first call.
    let mut phases: [Vec<Duration>; 4] = Default::default();
    for _ in 0..context.round_count {
        deployment.kill()?;
        let start = Instant::now();
        deployment.restart().await?;
        phases[0].push(start.elapsed());
        let server = deployment.get_gateway();
        let timings = Client::new(server)
            .record_timings(server, load_state_machines)
            .await?;
        for (phase, timing) in phases[1..].iter_mut().zip(timings) {
            phase.push(timing.latency);
        }
    }
    let medians = phases.map(get_median);
    if bot_count == 0 {
        context
            .targets
            .define_target(store, "start: ready, when empty")
            .check_max_duration(Duration::from_millis(200), medians.iter().sum());
    }

    let server = deployment.get_gateway();
    let idle_duration = context.get_total_duration();
    sleep(context.duration).await;
    let cpu_time_before = read_thread_cpu_time(server.process.get_pid())?;
    sleep(idle_duration).await;
    let cpu_time = read_thread_cpu_time(server.process.get_pid())?.saturating_sub(cpu_time_before);

    let mut row = vec![store.to_string(), format_count(bot_count as f64)];
    row.extend(medians.map(format_duration));
    row.push(format_megabytes(read_peak_memory(server)?));
    row.push(format_duration(
        cpu_time.div_f64(idle_duration.as_secs_f64()),
    ));
    Ok(row)
}

/// Makes the server load the roster, the workflow engine and the channels, with one call each.
async fn load_state_machines(client: &Client) -> Result<()> {
    for (method, request, expected) in [
        ("GetSettings", json!({}), json!({"settings": {}})),
        ("GetWorkflowSettings", json!({}), json!({"settings": {}})),
        ("ListChannels", json!({"pageSize": 1}), json!({})),
    ] {
        client.call_rpc(method, request, expected).await?;
    }
    Ok(())
}
