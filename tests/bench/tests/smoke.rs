//! Runs every workload briefly, which verifies its responses. The measured values are ignored.

use std::process::Command;

/// Runs the benchmark with `args` on small inputs, and returns its standard output.
fn run_benchmark(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_bench"))
        .args(["--seconds", "0.05", "--rounds", "1", "--shrink", "500"])
        .args(args)
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout.into_owned()
}

#[test]
#[ignore = "needs PostgreSQL and two cores"]
fn measures_every_workload_on_both_databases() {
    let stdout = run_benchmark(&["--no-peers"]);
    let count_rows = |store| stdout.matches(store).count();
    assert!(count_rows("Copse, SQLite") > 0, "{stdout}");
    assert_eq!(count_rows("Copse, SQLite"), count_rows("Copse, PostgreSQL"));
}

#[test]
#[ignore = "needs PostgreSQL, npm, uv and two cores"]
fn measures_the_peers() {
    let stdout = run_benchmark(&["check", "steps", "sdk-steps"]);
    for peer in ["Cerbos", "Restate", "DBOS", "LangGraph"] {
        assert!(stdout.contains(peer), "{stdout}");
    }
}
