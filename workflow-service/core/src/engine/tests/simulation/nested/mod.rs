//! A simulation of nested runs: every kind of node, and delegation, under the faults of hosts,
//! bots and the tree service.
//!
//! ```text
//!  generator ─▶ runner, hosts ─▶ engine
//!                 │ steps, reports and runs, as clients see them
//!                 ▼
//!              checker, step_checker
//! ```
//!
//! Every reply and signal has a unique value, so the checker can trace each output to its source.

mod checker;
mod generator;
mod hosts;
mod runner;
mod step_checker;

use std::ops::Range;

use self::runner::Simulation;
use super::run_seeds;

const DEFAULT_SEEDS: Range<u64> = 0..60;

/// The minimum count of each event per 60 seeds.
const MIN_EVENT_COUNTS: &[(&str, u64)] = &[
    ("RetryRun", 40),
    ("completed child", 100),
    ("completed goal", 15),
    ("completed run", 20),
    ("delegation", 80),
    ("delegation in the last turn", 2),
    ("delegation past the depth limit", 1),
    ("delete", 5),
    ("done: agent step", 20),
    ("done: assignee in one turn", 5),
    ("done: assignee in several turns", 6),
    ("done: command", 25),
    ("done: delegated task", 50),
    ("done: duration", 8),
    ("done: for_each with no item", 20),
    ("done: for_each with several items", 15),
    ("done: kept by a retry", 15),
    ("done: retried step", 10),
    ("done: schema or choices", 20),
    ("done: signal", 5),
    ("done: workflow", 12),
    ("early signal", 3),
    ("edit", 50),
    ("failed: BudgetExhausted", 10),
    ("failed: ChildLimitReached", 50),
    ("failed: HostLost", 3),
    ("failed: LeaseFailed", 15),
    ("failed: NodeRemoved", 1),
    ("failed: StepTimedOut", 10),
    ("failed: Stopped", 50),
    ("failed: removed bot", 10),
    ("late report", 30),
    ("pause", 20),
    ("repeated delegation", 6),
    ("repeated report", 30),
    ("resume", 7),
    ("retry_later", 20),
    ("step with runs_on", 20),
    ("turn with several results", 20),
];

#[test]
fn nested_runs_satisfy_every_invariant() {
    run_seeds(DEFAULT_SEEDS, MIN_EVENT_COUNTS, |seed, is_verbose| {
        Simulation::new(seed, is_verbose).run()
    });
}
