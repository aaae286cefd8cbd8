//! The latency of checks and writes in a lightly loaded namespace, while a second namespace is
//! under heavy load.

mod loads;
mod probe;

use std::time::Duration;

use anyhow::{Context, Result};

use self::{loads::Load, probe::Probe};
use crate::{
    context::BenchContext,
    report::table::{Table, format_duration},
};

/// The maximum ratio of p99 latency under load to idle p99 latency. A p99 below [`P99_FLOOR`]
/// always passes.
const MAX_SLOWDOWN: u32 = 3;
const P99_FLOOR: Duration = Duration::from_millis(50);

pub async fn measure_isolation(context: &BenchContext) -> Result<Table> {
    let mut table = Table::new(
        "A quiet namespace, beside a heavy load in another",
        &["", "load", "duration", "call", "idle p99", "p99", "maximum"],
    );
    for &store in &context.stores {
        for load in Load::ALL
            .into_iter()
            .filter(|load| context.is_selected(load.get_name()))
        {
            context.cpus.use_both_cpus()?;
            let deployment = store.start_server().await?;
            let probe = Probe::set_up(&deployment).await?;
            let sleep_one_round = async || {
                tokio::time::sleep(context.duration).await;
                Ok(())
            };
            // A warm-up: the first calls open database connections, which would inflate
            // `idle_measurement`.
            probe.measure_during(sleep_one_round()).await?;
            let idle_measurement = probe.measure_during(sleep_one_round()).await?;
            let name = load.get_name();
            let loaded_measurement = load.run_with_probe(context, &deployment, &probe).await;
            let loaded_measurement =
                loaded_measurement.with_context(|| format!("{name}, on {}", store.get_name()))?;
            for (call, (idle, latency)) in probe::CALLS
                .iter()
                .zip(idle_measurement.calls.iter().zip(loaded_measurement.calls))
            {
                let limit = (idle.p99 * MAX_SLOWDOWN).max(P99_FLOOR);
                let target = context
                    .targets
                    .define_target(store, format!("isolation: {call}, beside {name}"));
                target.check_max_duration(limit, latency.p99);
                table.add_row([
                    store.to_string(),
                    name.into(),
                    format_duration(loaded_measurement.duration),
                    (*call).into(),
                    format_duration(idle.p99),
                    format_duration(latency.p99),
                    format_duration(latency.max),
                ]);
            }
        }
    }
    Ok(table)
}
