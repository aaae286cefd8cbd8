//! A soak test: a steady mixed load that detects unbounded growth of memory or of the store.
//!
//! Copse retains history for days. The test shortens every expiry time directly in the database, so
//! the server must delete expired rows as fast as they are written, and rows without an expiry time
//! accumulate measurably.

use std::{
    cell::Cell,
    convert::Infallible,
    fs,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use copse_tests::Storage;
use futures_util::future::{select_all, try_join_all};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{
    client::Protocol,
    dataset::{Dataset, MIN_BOT_COUNT},
    scenarios::{Kind, list_rpc_scenarios},
};
use crate::{
    context::BenchContext,
    fixtures::{
        chain_workflow::{ChainWorkflow, STEP_COUNT, run_with_host},
        full_tree::FullTree,
    },
    process_stats::read_resident_memory,
    report::table::{Table, format_count, format_megabytes},
    store::Store,
};

const PERIOD_COUNT: u32 = 10;
/// The length of a sampling period, as a multiple of `--seconds`: one minute by default.
const MEASUREMENTS_PER_PERIOD: u32 = 30;
const EXPIRY_UPDATES_PER_PERIOD: u32 = 12;
const RETENTION: Duration = Duration::from_secs(10);
/// The interval between scenario passes. It is short enough that every log reaches its size limit
/// in the first periods, and is trimmed afterwards.
const SCENARIO_INTERVAL: Duration = Duration::from_millis(100);
const PASSES_PER_LARGE_READ: u64 = 50;
const WORKFLOW_COUNT: usize = 8;
const RUN_INTERVAL: Duration = Duration::from_millis(80);
/// The table prefix of each state machine, and the SQLite file that holds its tables.
const STATE_MACHINES: [(&str, &str); 3] = [
    ("roster", "tree.db"),
    ("channel", "tree.db"),
    ("workflow", "workflow.db"),
];

pub async fn run_soak_test(context: &BenchContext) -> Result<Table> {
    context.cpus.use_both_cpus()?;
    let period = context.duration * MEASUREMENTS_PER_PERIOD;
    let mut table = Table::new(
        format!(
            "Every RPC and a stream of runs, in periods of {period:?}, with history kept {RETENTION:?}"
        ),
        &[
            "",
            "period",
            "calls",
            "steps",
            "memory",
            "store",
            "log rows",
            "state rows",
            "archive rows",
        ],
    );
    let tests = context
        .stores
        .iter()
        .map(|&store| soak_store(context, store, period));
    let rows = try_join_all(tests).await?.concat();
    for row in rows {
        table.add_row(row);
    }
    Ok(table)
}

async fn soak_store(
    context: &BenchContext,
    store: Store,
    period: Duration,
) -> Result<Vec<Vec<String>>> {
    let dataset = Dataset::create(
        store,
        context
            .scale_size(FullTree::DEFAULT.bot_count)
            .max(MIN_BOT_COUNT),
    )
    .await?;
    let mut databases = Databases::connect_all(&dataset.deployment.storage).await?;
    let (call_count, step_count) = (&*dataset.client.call_count, Cell::new(0));
    // Resets `call_count` to exclude the calls that created the data set.
    call_count.set(0);
    let sampling = async {
        let mut rows = Vec::new();
        for period_number in 1..=PERIOD_COUNT {
            for _ in 0..EXPIRY_UPDATES_PER_PERIOD {
                sleep(period / EXPIRY_UPDATES_PER_PERIOD).await;
                databases.shorten_retention().await?;
            }
            let mut row = vec![store.to_string(), period_number.to_string()];
            row.extend(
                [call_count, &step_count].map(|counter| format_count(counter.take() as f64)),
            );
            row.push(format_megabytes(read_resident_memory(
                dataset.deployment.get_gateway(),
            )?));
            row.push(format_megabytes(databases.read_size_bytes().await?));
            for kind in ["log", "state", "archive"] {
                row.push(format_count(databases.count_rows(kind).await? as f64));
            }
            eprintln!("{}", row.join(" | "));
            rows.push(row);
        }
        Ok(rows)
    };
    tokio::select! {
        rows = sampling => rows,
        Err(error) = run_scenarios(&dataset) => Err(error),
        Err(error) = run_workflows(&dataset, &step_count) => Err(error),
    }
}

async fn run_scenarios(dataset: &Dataset) -> Result<Infallible> {
    let mut scenarios = list_rpc_scenarios();
    // `History` and `Orphan` scenarios read data that is created once and then expires.
    scenarios.retain(|scenario| !matches!(scenario.kind, Kind::History | Kind::Orphan));
    let pass_count = Cell::new(0_u64);
    repeat_at_interval(SCENARIO_INTERVAL, async || {
        let pass_index = pass_count.replace(pass_count.get() + 1);
        let protocol = if pass_index % 3 == 1 {
            Protocol::Json
        } else {
            Protocol::Grpc
        };
        let client = dataset.client.with_protocol(protocol);
        for scenario in &scenarios {
            if scenario.kind != Kind::LargeRead || pass_index.is_multiple_of(PASSES_PER_LARGE_READ)
            {
                scenario.run(&client, &dataset.sample_inputs()).await?;
            }
        }
        Ok(())
    })
    .await
}

/// Runs workflows continuously. It uses a separate namespace, because the host polls for every step
/// in its namespace.
async fn run_workflows(dataset: &Dataset, step_count: &Cell<usize>) -> Result<Infallible> {
    let channel = dataset
        .client
        .with_namespace("runs")
        .token
        .attach_to(dataset.deployment.create_channel());
    let run_workflow = async |index| {
        let workflow =
            ChainWorkflow::save_new(channel.clone(), format!("lane{index}"), STEP_COUNT).await?;
        let run_once = async || {
            workflow.run_once().await.map(|completed_count| {
                step_count.update(|total_count| total_count + completed_count)
            })
        };
        repeat_at_interval(RUN_INTERVAL, run_once).await
    };
    let loops = select_all((0..WORKFLOW_COUNT).map(|index| Box::pin(run_workflow(index))));
    run_with_host(channel.clone(), async { loops.await.0 }).await
}

async fn repeat_at_interval(
    period: Duration,
    run_iteration: impl AsyncFn() -> Result<()>,
) -> Result<Infallible> {
    let mut ticker = interval(period);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticker.tick().await;
        run_iteration().await?;
    }
}

/// One connection for each of [`STATE_MACHINES`], separate from the server's connections.
struct Databases<'a> {
    storage: &'a Storage,
    connections: Vec<(&'static str, AnyConnection)>,
}

impl<'a> Databases<'a> {
    async fn connect_all(storage: &'a Storage) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let connect_database = async |(prefix, file)| -> Result<_> {
            let url = match storage {
                Storage::Sqlite(directory) => {
                    format!("sqlite:{}/{file}", directory.path().display())
                }
                Storage::Postgres(url) => url.clone(),
            };
            Ok((prefix, AnyConnection::connect(&url).await?))
        };
        let connections = try_join_all(STATE_MACHINES.map(connect_database)).await?;
        Ok(Self {
            storage,
            connections,
        })
    }

    async fn shorten_retention(&mut self) -> Result<()> {
        let max_expiry = (SystemTime::UNIX_EPOCH.elapsed()? + RETENTION).as_millis() as i64;
        for (prefix, connection) in &mut self.connections {
            let sql = format!("UPDATE {prefix}_archive SET expires_at = $1 WHERE expires_at > $1");
            let update_query = sqlx::query(AssertSqlSafe(sql)).bind(max_expiry);
            update_query.execute(connection).await?;
        }
        Ok(())
    }

    async fn count_rows(&mut self, kind: &str) -> Result<i64> {
        let mut total_count = 0;
        for (prefix, connection) in &mut self.connections {
            total_count +=
                query_integer(format!("SELECT count(*) FROM {prefix}_{kind}"), connection).await?;
        }
        Ok(total_count)
    }

    async fn read_size_bytes(&mut self) -> Result<u64> {
        match self.storage {
            Storage::Sqlite(directory) => fs::read_dir(directory)?
                .map(|file| Ok(file?.metadata()?.len()))
                .sum(),
            Storage::Postgres(_) => {
                let sql = "SELECT pg_database_size(current_database())";
                Ok(query_integer(sql.into(), &mut self.connections[0].1).await? as u64)
            }
        }
    }
}

async fn query_integer(sql: String, connection: &mut AnyConnection) -> Result<i64> {
    let query = sqlx::query_scalar(AssertSqlSafe(sql));
    Ok(query.fetch_one(connection).await?)
}
