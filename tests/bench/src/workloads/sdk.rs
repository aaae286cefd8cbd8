//! The Python and TypeScript SDKs, as installed packages, on SQLite. The measured programs are in
//! `tests/bench/sdk`.

use std::{fs, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use copse_proto::v1::Verdict;
use copse_tests::{Process, ProcessSpec, Sdk};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{check, steps};
use crate::{
    context::BenchContext,
    fixtures::{chain_workflow::STEP_COUNT, full_tree::FullTree},
    measure::{Samples, get_median},
    peers::langgraph,
    report::table::{Table, format_count, format_duration},
    store::Store,
};

/// The number of distinct checks that a program repeats.
const CHECK_COUNT: usize = 1 << 14;
const MIN_CHECK_RATE_RATIO: f64 = 4.0;
const MAX_CHECK_LATENCY_RATIO: f64 = 1.2;
const MIN_LANGGRAPH_RATIO: f64 = 15.0;

/// Compares each SDK's send check with the generated stub of its gRPC library.
pub async fn compare_checks(context: &BenchContext) -> Result<Table> {
    let tree = FullTree {
        bot_count: context.scale_size(FullTree::DEFAULT.bot_count).max(2),
    };
    let checks_file = write_checks(tree)?;
    context.cpus.use_both_cpus()?;
    for sdk in Sdk::ALL {
        sdk.ensure_project()?;
    }
    let deployment = check::start_seeded_server(context, Store::Sqlite, tree).await?;

    let mut table = Table::new(
        "The send check from the SDKs, on SQLite",
        &["", "checks/s, 64 callers", "p50, one caller", "p99"],
    );
    for sdk in Sdk::ALL {
        let spec = sdk
            .build_program_spec("tests/bench/sdk/check", deployment.get_gateway())?
            .arg(checks_file.path())
            .arg(check::CONCURRENCY.to_string())
            .arg(context.duration.as_secs_f64().to_string());
        let mut rounds = Vec::new();
        for _ in 0..context.round_count {
            rounds.push(run_measurement(&spec).await?);
        }
        let sdk_result = CheckResult::from_rounds(&rounds, "sdk")?;
        let stub_result = CheckResult::from_rounds(&rounds, "stub")?;
        let stub_name = match sdk {
            Sdk::Python => "a bare grpc.aio stub",
            Sdk::TypeScript => "a bare grpc-js stub",
        };
        table.add_row(sdk_result.format_row(format!("{sdk:?} SDK")));
        table.add_row(stub_result.format_row(stub_name.into()));
        let define_target = |measure: &str| {
            let name = format!("{sdk:?} SDK: check {measure}, to the stub's");
            context.targets.define_target(Store::Sqlite, name)
        };
        define_target("rate")
            .check_min_ratio(MIN_CHECK_RATE_RATIO, sdk_result.rate / stub_result.rate);
        define_target("p50").check_max_ratio(
            MAX_CHECK_LATENCY_RATIO,
            sdk_result.p50.div_duration_f64(stub_result.p50),
        );
    }
    Ok(table)
}

/// Writes a JSON array of `[sender, target, is_allowed]`.
fn write_checks(tree: FullTree) -> Result<NamedTempFile> {
    let checks = tree.generate_checks(CHECK_COUNT).into_iter();
    let checks: Value = checks
        .map(|(request, verdict)| {
            json!([request.sender, request.target, verdict == Verdict::Allow])
        })
        .collect();
    let file = NamedTempFile::new()?;
    fs::write(&file, checks.to_string())?;
    Ok(file)
}

/// One client's medians over all rounds.
struct CheckResult {
    rate: f64,
    p50: Duration,
    p99: Duration,
}

impl CheckResult {
    fn from_rounds(rounds: &[Value], client_name: &str) -> Result<Self> {
        let get_field = |name| get_median_at(rounds, &format!("/{client_name}/{name}"));
        Ok(Self {
            rate: get_field("rate")?,
            p50: Duration::try_from_secs_f64(get_field("p50")?)?,
            p99: Duration::try_from_secs_f64(get_field("p99")?)?,
        })
    }

    fn format_row(&self, name: String) -> [String; 4] {
        [
            name,
            format_count(self.rate),
            format_duration(self.p50),
            format_duration(self.p99),
        ]
    }
}

/// Compares a host on each SDK with LangGraph, on runs of ten chained steps.
pub async fn compare_steps(context: &BenchContext) -> Result<Table> {
    let mut host_samples = <[Samples; 2]>::default();
    let mut langgraph_rounds = Vec::new();
    for _ in 0..context.round_count {
        for (sdk, samples) in Sdk::ALL.into_iter().zip(&mut host_samples) {
            measure_host(context, sdk, samples).await?;
        }
        if context.with_peers {
            let spec = langgraph::build_spec(context.duration)?;
            langgraph_rounds.push(run_measurement(&spec).await?);
        }
    }

    let mut table = Table::new(
        "Runs of ten chained steps from the SDKs, on SQLite",
        &["", "steps/s"],
    );
    let [python_rate, typescript_rate] = host_samples.map(|samples| samples.get_medians().rate);
    table.add_row(["a Python SDK host".into(), format_count(python_rate)]);
    table.add_row([
        "a TypeScript SDK host".into(),
        format_count(typescript_rate),
    ]);
    if context.with_peers {
        let mut best_rate = 0.0_f64;
        for setup_name in langgraph::SETUP_NAMES {
            let rate = get_median_at(&langgraph_rounds, &format!("/{setup_name}"))?;
            table.add_row([format!("LangGraph, {setup_name}"), format_count(rate)]);
            best_rate = best_rate.max(rate);
        }
        context
            .targets
            .define_target(Store::Sqlite, "Python SDK: steps, to LangGraph's best")
            .check_min_ratio(MIN_LANGGRAPH_RATIO, python_rate / best_rate);
    }
    Ok(table)
}

/// Adds a round to `samples`, with a new server and a new host.
async fn measure_host(context: &BenchContext, sdk: Sdk, samples: &mut Samples) -> Result<()> {
    let fixture = steps::Fixture::set_up(context, Store::Sqlite, STEP_COUNT).await?;
    let server = fixture.deployment.get_gateway();
    let spec = sdk.build_program_spec("tests/bench/sdk/host", server)?;
    let mut host = Process::spawn(&spec.arg(steps::CONCURRENCY.to_string()))?;
    let run_workflow = async |worker_index: usize| fixture.run_workflow(worker_index).await;
    let mut warm_up_samples = Samples::default();
    // The trial of `--shrink` starts fewer runs.
    let concurrency = context.scale_size(steps::CONCURRENCY);
    for samples in [&mut warm_up_samples, samples] {
        tokio::select! {
            result = samples.measure_round(server, context.duration, concurrency, &run_workflow) => result?,
            Ok(status) = host.wait_for_exit() => bail!("{status} from {host}"),
        }
    }
    Ok(())
}

/// Runs a program that verifies its own responses, and returns the JSON on its last line.
async fn run_measurement(spec: &ProcessSpec) -> Result<Value> {
    let mut process = Process::spawn(spec)?;
    let status = process.wait_for_exit().await?;
    ensure!(status.success(), "{status} from {process}");
    let log = process.read_log();
    serde_json::from_str(log.lines().last().unwrap_or_default())
        .with_context(|| format!("no JSON result from {process}"))
}

/// Returns the median of the numbers at the JSON `pointer` in `rounds`.
fn get_median_at(rounds: &[Value], pointer: &str) -> Result<f64> {
    let read_number = |round: &Value| {
        let number = round.pointer(pointer).and_then(Value::as_f64);
        number.with_context(|| format!("{round} has no number at {pointer}"))
    };
    let numbers: Vec<_> = rounds.iter().map(read_number).collect::<Result<_>>()?;
    Ok(get_median(numbers))
}
