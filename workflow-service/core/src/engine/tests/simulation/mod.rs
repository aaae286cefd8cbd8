//! A simulation of random workflows with unreliable hosts, approvers and tree service, on a fake
//! clock.
//!
//! ```text
//!  generator ─▶ runner, actors ─▶ engine
//!                 │ steps, runs and lease calls, as clients see them
//!                 ▼
//!              checker ─▶ run_checker ─▶ run_model ─▶ graph_model
//! ```
//!
//! The checker shares no code with the engine: it is a naive implementation of the manual's rules.
//! [`nested`] is a second simulation, of child runs and delegation.
//!
//! `COPSE_SEEDS=17` replays one seed and prints its trace. `COPSE_SEEDS=0..100000` runs a range.

mod actors;
mod checker;
mod generator;
mod graph_model;
mod nested;
mod run_checker;
mod run_model;
mod runner;

use std::{
    collections::BTreeMap,
    env,
    ops::Range,
    panic,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use self::runner::Simulation;

const DEFAULT_SEEDS: Range<u64> = 0..1000;
const THREAD_COUNT: usize = 2;
/// The number of failed seeds after which no more are started.
const MAX_FAILED_SEEDS: usize = 20;

/// The minimum count of each event per 1,000 seeds. A lower count means that coverage is too low.
const MIN_EVENT_COUNTS: &[(&str, u64)] = &[
    ("loop iteration", 700),
    ("approval", 600),
    ("approval asked again", 150),
    ("done", 600),
    ("edit", 700),
    ("ended early", 60),
    ("fail_once", 100),
    ("failed: DispatchFailed", 2),
    ("failed: HostLost", 30),
    ("failed: LeaseFailed", 30),
    ("failed: LoopExhausted", 60),
    ("failed: MissingInput", 25),
    ("failed: MissingVerdict", 15),
    ("failed: NodeRemoved", 15),
    ("failed: Reset", 150),
    ("failed: StepFailed", 200),
    ("failed: StepTimedOut", 100),
    ("failed: Stopped", 80),
    ("graph", 2000),
    ("halted by a rejection", 30),
    ("halted by conditions", 60),
    ("inner loop count reset", 50),
    ("input", 2000),
    ("joined input", 25),
    ("late reply", 200),
    ("pause", 200),
    ("recovery", 60),
    ("rejected offer", 300),
    ("release at a host", 2000),
    ("release at the tree", 2000),
    ("repair attempt", 100),
    ("reply", 4000),
    ("resume", 100),
    ("skip", 250),
    ("slot reacquired", 150),
    ("slot taken from the queue", 250),
    ("step kept by a retry", 100),
    ("step of a lost host", 50),
    ("step withdrawn by a restart", 10),
    ("unmet until allowed by the graph", 40),
    ("until met", 200),
];

/// The number of occurrences of each event.
#[derive(Debug, Default)]
struct Coverage(BTreeMap<String, u64>);

impl Coverage {
    fn record_event(&mut self, event: &str) {
        *self.0.entry(event.into()).or_default() += 1;
    }

    fn merge(mut self, other: Self) -> Self {
        for (event, count) in other.0 {
            *self.0.entry(event).or_default() += count;
        }
        self
    }
}

#[test]
fn random_runs_satisfy_every_invariant() {
    run_seeds(DEFAULT_SEEDS, MIN_EVENT_COUNTS, |seed, is_verbose| {
        Simulation::new(seed, is_verbose).run()
    });
}

/// Calls `simulate` with each seed, and with whether to print a trace. `min_event_counts` applies
/// to each multiple of the number of `default_seeds`.
fn run_seeds(
    default_seeds: Range<u64>,
    min_event_counts: &[(&str, u64)],
    simulate: fn(u64, bool) -> Coverage,
) {
    let default_count = default_seeds.end - default_seeds.start;
    let seeds = env::var("COPSE_SEEDS").map_or(default_seeds, |text| parse_seeds(&text));
    let seed_count = seeds.end - seeds.start;
    let failure_count = &AtomicUsize::new(0);
    let run_seed = move |seed| {
        panic::catch_unwind(|| simulate(seed, seed_count == 1)).unwrap_or_else(|_| {
            println!("seed {seed} failed; replay it with COPSE_SEEDS={seed}");
            failure_count.fetch_add(1, Relaxed);
            Coverage::default()
        })
    };
    let coverage = thread::scope(|scope| {
        let workers = (0..THREAD_COUNT).map(|worker_index| {
            let worker_seeds = seeds.clone().skip(worker_index).step_by(THREAD_COUNT);
            let results = worker_seeds
                .take_while(move |_| failure_count.load(Relaxed) < MAX_FAILED_SEEDS)
                .map(run_seed);
            scope.spawn(|| results.fold(Coverage::default(), Coverage::merge))
        });
        let workers = workers.collect::<Vec<_>>().into_iter();
        let results = workers.map(|worker| worker.join().expect("panics are caught"));
        results.fold(Coverage::default(), Coverage::merge)
    });
    println!("{coverage:#?}");
    assert_eq!(failure_count.load(Relaxed), 0, "the number of failed seeds");
    for (event, min_count) in min_event_counts {
        let count = coverage.0.get(*event).copied().unwrap_or_default();
        assert!(
            count >= min_count * (seed_count / default_count),
            "event {event:?} occurred {count} times; expected {min_count} per {default_count} seeds"
        );
    }
}

fn parse_seeds(text: &str) -> Range<u64> {
    let parse_number = |text: &str| text.parse().expect("COPSE_SEEDS is like 17 or 0..5000");
    match text.split_once("..") {
        Some((start, end)) => parse_number(start)..parse_number(end),
        None => parse_number(text)..parse_number(text) + 1,
    }
}
