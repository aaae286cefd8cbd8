//! Measures the cost of every call on every interface, sequentially, on data sets of three sizes.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use copse_runtime::auth::get_tools;

use super::{
    client::{METHODS, Protocol, Timing, get_method_name},
    dataset::{Dataset, MIN_BOT_COUNT, ORPHAN_COUNT},
    scenarios::{Kind, Scenario, list_interface_scenarios, list_rpc_scenarios},
};
use crate::{
    context::BenchContext,
    fixtures::full_tree::FullTree,
    measure::get_median,
    report::table::{Table, format_count, format_duration},
    store::Store,
};

/// Each scenario runs for the measurement duration divided by this value, because there are many
/// scenarios.
const DURATION_DIVISOR: u32 = 20;
/// A call is listed first in the report if its CPU time grows by this factor on a data set ten
/// times as large.
const GROWTH_THRESHOLD: f64 = 3.0;
/// The maximum runs of a `Kind::Orphan` scenario per interface. gRPC, JSON and MCP share
/// `ORPHAN_COUNT` channels.
const MAX_ORPHAN_RUNS: usize = ORPHAN_COUNT / 3;

/// The timings of one call on the small, default and large data sets.
#[derive(Default)]
struct CallTimings {
    grpc: [Vec<Timing>; 3],
    json: [Vec<Timing>; 3],
}

pub async fn measure_calls(context: &BenchContext) -> Result<Table> {
    let scenarios = select_scenarios(context).await?;
    let [default_size, large_size] = [1, 10].map(|factor| {
        context
            .scale_size(factor * FullTree::DEFAULT.bot_count)
            .max(MIN_BOT_COUNT)
    });
    let headings = [
        "",
        "call",
        &format!("{MIN_BOT_COUNT} bots"),
        &format_count(default_size as f64),
        &format_count(large_size as f64),
        "CPU, usual",
        "CPU, largest",
        "growth",
        "CPU as JSON, usual",
    ];
    let title = "One call at a time: those that grow with the data set first, then the costliest";
    let mut table = Table::new(title, &headings);
    for &store in &context.stores {
        context.cpus.use_both_cpus()?;
        let datasets: [Dataset; 3] = tokio::try_join!(
            Dataset::create(store, MIN_BOT_COUNT),
            Dataset::create(store, default_size),
            Dataset::create(store, large_size),
        )?
        .into();
        let mut calls: HashMap<String, CallTimings> = HashMap::new();
        for (scenario, protocols) in &scenarios {
            for (size_index, dataset) in datasets.iter().enumerate() {
                for &protocol in *protocols {
                    for timing in repeat_scenario(context, scenario, dataset, protocol).await? {
                        let call_timings = calls.entry(timing.label.clone()).or_default();
                        match protocol {
                            Protocol::Grpc => call_timings.grpc[size_index].push(timing),
                            Protocol::Json => call_timings.json[size_index].push(timing),
                        }
                    }
                }
            }
        }
        add_ranked_rows(&mut table, store, calls);
    }
    Ok(table)
}

/// Returns the scenarios that `--only` selects, each with the protocols to measure it on.
///
/// Runs every scenario once to collect its labels, and fails if an RPC or MCP tool is not timed by
/// any scenario.
async fn select_scenarios(context: &BenchContext) -> Result<Vec<(Scenario, &'static [Protocol])>> {
    let dataset = Dataset::create(Store::Sqlite, MIN_BOT_COUNT).await?;
    let groups: [(_, &'static [Protocol]); 2] = [
        (list_interface_scenarios(), &[Protocol::Grpc]),
        (list_rpc_scenarios(), &[Protocol::Grpc, Protocol::Json]),
    ];
    let mut timed_names = HashSet::new();
    let mut selected_scenarios = Vec::new();
    for (scenarios, protocols) in groups {
        for scenario in scenarios {
            let timings = run_scenario(&scenario, &dataset, Protocol::Grpc).await?;
            let mut labels = timings.iter().map(|timing| timing.label.as_str());
            timed_names.extend(labels.clone().map(get_method_name).map(String::from));
            if labels.any(|label| context.is_selected(label)) {
                selected_scenarios.push((scenario, protocols));
            }
        }
    }
    let tool_labels = get_tools()
        .iter()
        .map(|(_, tool)| format!("tool {}", tool.name));
    for name in METHODS.keys().cloned().chain(tool_labels) {
        ensure!(
            timed_names.contains(&name),
            "no scenario times {name}: add a call in tests/bench/src/coverage/scenarios"
        );
    }
    Ok(selected_scenarios)
}

async fn repeat_scenario(
    context: &BenchContext,
    scenario: &Scenario,
    dataset: &Dataset,
    protocol: Protocol,
) -> Result<Vec<Timing>> {
    let deadline = Instant::now() + context.get_total_duration() / DURATION_DIVISOR;
    let mut timings = Vec::new();
    for run_count in 1.. {
        timings.extend(run_scenario(scenario, dataset, protocol).await?);
        let is_out_of_orphans = scenario.kind == Kind::Orphan && run_count == MAX_ORPHAN_RUNS;
        if is_out_of_orphans || (run_count >= context.round_count && Instant::now() >= deadline) {
            break;
        }
    }
    Ok(timings)
}

async fn run_scenario(
    scenario: &Scenario,
    dataset: &Dataset,
    protocol: Protocol,
) -> Result<Vec<Timing>> {
    let inputs = if scenario.kind == Kind::Orphan {
        dataset.sample_inputs_with_orphan().await?
    } else {
        dataset.sample_inputs()
    };
    let server = dataset.deployment.get_gateway();
    dataset
        .client
        .with_protocol(protocol)
        .record_timings(server, async |client| scenario.run(client, &inputs).await)
        .await
}

fn add_ranked_rows(table: &mut Table, store: Store, calls: HashMap<String, CallTimings>) {
    let get_latency =
        |timings: &Vec<Timing>| get_median(timings.iter().map(|timing| timing.latency));
    let get_cpu_time =
        |timings: &Vec<Timing>| get_median(timings.iter().map(|timing| timing.cpu_time));
    let mut rows: Vec<((bool, Duration), Vec<String>)> = Vec::new();
    for (label, call_timings) in calls {
        let [_, default_cpu_time, large_cpu_time] = call_timings.grpc.each_ref().map(get_cpu_time);
        let growth = large_cpu_time.div_duration_f64(default_cpu_time);
        let mut cells = vec![store.to_string(), label];
        cells.extend(
            call_timings
                .grpc
                .iter()
                .map(get_latency)
                .map(format_duration),
        );
        cells.extend([default_cpu_time, large_cpu_time].map(format_duration));
        cells.push(format!("{growth:.1}×"));
        let [_, json_timings, _] = &call_timings.json;
        cells.push(if json_timings.is_empty() {
            String::new()
        } else {
            format_duration(get_cpu_time(json_timings))
        });
        rows.push(((growth >= GROWTH_THRESHOLD, large_cpu_time), cells));
    }
    rows.sort_unstable();
    for (_, cells) in rows.into_iter().rev() {
        table.add_row(cells);
    }
}
