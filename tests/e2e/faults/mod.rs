//! Fault injection tests, which check the clients' history against `docs/guarantees.md`.
//!
//! ```text
//! schedule ── injects faults ──▶ cluster ◀── retrying_client ── load ──▶ history ──▶ checker
//! ```

mod checker;
mod cluster;
mod connections;
mod data_directory;
mod failover;
mod history;
mod load;
mod retrying_client;
mod schedule;
mod stores;

use std::env;

use copse_tests::{Binary, PgBouncer, Postgres, Process, ProcessSpec};

use self::{
    cluster::{Cluster, EntryPoint},
    failover::Replication,
    history::History,
    load::Load,
    schedule::{ALL_WORK_KINDS, Fault},
};

const PGBOUNCER_SETTING: &str = "ignore_startup_parameters = extra_float_digits";

/// Returns how many times each test repeats its faults: `COPSE_FAULT_ROUNDS`, by default 1.
fn get_round_count() -> usize {
    let rounds = env::var("COPSE_FAULT_ROUNDS");
    rounds.map_or(1, |rounds| {
        rounds
            .parse()
            .expect("COPSE_FAULT_ROUNDS must be an integer")
    })
}

/// Runs the load while injecting `faults`, waits for it to finish, and checks its history.
async fn run_with_faults(mut cluster: Cluster, faults: &[Fault]) -> History {
    let load = Load::prepare(cluster.create_clients()).await;
    let inject_faults = async {
        load.wait_for_progress(ALL_WORK_KINDS).await;
        for round in 0..get_round_count() {
            for fault in faults {
                fault.inject(&mut cluster, round, &load).await;
            }
        }
        load.request_stop();
    };
    tokio::join!(load.run(), inject_faults);
    let history = load.into_history();
    println!("{history}");
    checker::check_history(&history);
    history
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn nothing_is_lost_to_kills_freezes_and_outages() {
    let postgres = Postgres::start().await.unwrap();
    let cluster = Cluster::start(postgres.get_url(), postgres, EntryPoint::Replicas).await;
    run_with_faults(cluster, &Fault::PROCESS_FAULTS).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn nothing_is_lost_to_failovers_and_stalls() {
    let postgres = Postgres::start().await.unwrap();
    let replication = Replication::start(&postgres).await;
    let url = replication.get_database_url();
    let mut cluster = Cluster::start(url, postgres, EntryPoint::Replicas).await;
    cluster.replication = Some(replication);
    let history = run_with_faults(cluster, &Fault::DATABASE_FAULTS).await;
    assert_eq!(
        history.recoveries.len(),
        get_round_count() * Fault::DATABASE_FAULTS.len()
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs and PgBouncer"]
async fn nothing_is_lost_through_pgbouncer() {
    let postgres = Postgres::start().await.unwrap();
    // `default_pool_size` is less than the replicas' connection count, so that connections share
    // sessions.
    let settings = [
        PGBOUNCER_SETTING,
        "default_pool_size = 12",
        "server_login_retry = 1",
    ];
    let pooler = PgBouncer::start(&postgres, &settings).await.unwrap();
    let cluster = Cluster::start(pooler.get_url(), postgres, EntryPoint::Replicas).await;
    run_with_faults(cluster, &Fault::PROCESS_FAULTS).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs and PgBouncer"]
async fn the_startup_error_names_the_missing_pgbouncer_setting() {
    let postgres = Postgres::start().await.unwrap();
    let pooler = PgBouncer::start(&postgres, &[]).await.unwrap();
    let spec = ProcessSpec::from_binary(Binary::Tree).unwrap();
    let spec = spec.args([
        "--listen",
        "127.0.0.1:0",
        "--database-url",
        &pooler.get_url(),
    ]);
    let mut tree_process = Process::spawn(&spec).unwrap();
    assert!(!tree_process.wait_for_exit().await.unwrap().success());
    assert!(
        tree_process.read_log().contains(PGBOUNCER_SETTING),
        "{tree_process}"
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn a_rolling_restart_fails_no_run() {
    let postgres = Postgres::start().await.unwrap();
    let cluster = Cluster::start(postgres.get_url(), postgres, EntryPoint::Gateways).await;
    let history = run_with_faults(cluster, &[Fault::RollingRestart]).await;
    assert_eq!(history.count_failed_runs(), 0);
}
