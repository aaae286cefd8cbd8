//! Tests PostgreSQL connection faults: an unresponsive server, a slow statement, a server that is
//! no longer the primary, and a role with few privileges.

use copse_proto::v1::ErrorReason;
use copse_tests::{
    Binary, PgBouncer, Postgres, Process, ProcessSpec, Server, TcpProxy, wait_until,
};
use futures_util::future::join_all;

use super::{
    PGBOUNCER_SETTING,
    failover::TERMINATE_SESSIONS,
    stores::{
        assert_bots_exist, assert_error, build_serve_spec, get_restart_error, read_bot,
        register_bot,
    },
};

async fn start_server(database_url: &str) -> Server {
    let spec = build_serve_spec(["--database-url", database_url]);
    Server::start(spec).await.unwrap()
}

/// Waits until `bot-{bot_index}` is readable on `server`. Until then each read must fail with
/// `UNAVAILABLE`, never with `NOT_FOUND`.
async fn wait_for_fresh_read(server: &Server, bot_index: u64) {
    let try_read = async || {
        let read_result = read_bot(server, bot_index).await;
        if let Err(status) = &read_result {
            assert_error(status, ErrorReason::StoreUnavailable, "retry");
        }
        read_result.ok()
    };
    wait_until("a read", try_read).await.unwrap();
}

async fn wait_for_write(server: &Server, bot_index: u64) {
    let try_write = async || register_bot(server, bot_index).await.ok();
    wait_until("a write", try_write).await.unwrap();
}

#[tokio::test]
async fn startup_with_an_unresponsive_database_logs_times_out_and_handles_sigterm() {
    let unresponsive_proxy = TcpProxy::start(None).await.unwrap();
    let url = format!(
        "postgres://copse:s3cret@{}/copse",
        unresponsive_proxy.address
    );
    let address = format!("127.0.0.1 port {}", unresponsive_proxy.address.port());
    let check_binary = async |binary| {
        let spec = ProcessSpec::from_binary(binary)
            .unwrap()
            .args(matches!(binary, Binary::Copse).then_some("serve"))
            .args(["--listen", "127.0.0.1:0"])
            .env("COPSE_DATABASE_URL", &url);
        let mut timeout_process = Process::spawn(&spec).unwrap();
        let mut signalled_process = Process::spawn(&spec).unwrap();

        let logged_address = signalled_process
            .wait_for_output("connecting to PostgreSQL at ")
            .await;
        assert_eq!(logged_address.unwrap(), address);
        assert!(
            signalled_process.terminate().await.unwrap().success(),
            "{signalled_process}"
        );
        assert!(
            signalled_process.read_log().contains("stopped by a signal"),
            "{signalled_process}"
        );

        assert!(!timeout_process.wait_for_exit().await.unwrap().success());
        let expected = format!("--database-url: {address}: no response within the connect_timeout");
        assert!(
            timeout_process.read_log().contains(&expected),
            "{timeout_process}"
        );
        assert!(
            !timeout_process.read_log().contains("s3cret"),
            "{timeout_process}"
        );
    };
    join_all(Binary::ALL.map(check_binary)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs and PgBouncer"]
async fn a_slow_statement_is_not_treated_as_a_stalled_connection() {
    let postgres = Postgres::start().await.unwrap();
    let pooler = PgBouncer::start(&postgres, &[PGBOUNCER_SETTING]).await;
    let pooler = pooler.unwrap();
    let direct_server = start_server(&postgres.get_url()).await;
    let pooled_server = start_server(&pooler.get_url()).await;
    register_bot(&direct_server, 0).await.unwrap();

    // `pg_sleep(12)` exceeds the timeout for a stalled connection.
    let lock_future = postgres.execute_sql("LOCK TABLE roster_heads; SELECT pg_sleep(12)");
    let read_future = async {
        let lock_condition = "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep')";
        postgres.wait_until_true(lock_condition).await.unwrap();
        tokio::join!(
            assert_bots_exist(&direct_server, 1),
            assert_bots_exist(&pooled_server, 1)
        );
    };
    tokio::join!(lock_future, read_future).0.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn a_primary_that_was_made_read_only_serves_no_read() {
    let old_primary = Postgres::start().await.unwrap();
    let new_primary = old_primary.start_synchronous_standby().await.unwrap();
    let (old_address, new_address) = (old_primary.get_address(), new_primary.get_address());
    let url = format!("postgres://postgres@{old_address},{new_address}/postgres");
    let server = start_server(&url).await;
    register_bot(&server, 0).await.unwrap();

    let error = Server::start(build_serve_spec(["--database-url", &new_primary.get_url()])).await;
    let error = format!("{:#}", error.unwrap_err());
    assert!(error.contains("needs a writable primary"), "{error}");

    // The server's open connections survive this switchover.
    new_primary.promote().await.unwrap();
    let other_server = start_server(&new_primary.get_url()).await;
    register_bot(&other_server, 1).await.unwrap();
    let demotion = old_primary.set_parameter("default_transaction_read_only", "on");
    demotion.await.unwrap();

    wait_for_fresh_read(&server, 1).await;
    wait_for_write(&server, 2).await;
    assert_bots_exist(&other_server, 3).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs and PgBouncer"]
async fn a_pooler_that_moves_to_a_standby_serves_no_read() {
    let primary = Postgres::start().await.unwrap();
    let proxy = TcpProxy::start(Some(primary.get_address())).await.unwrap();
    let pooler = PgBouncer::start_for_port(proxy.address.port(), &[PGBOUNCER_SETTING]).await;
    let pooler = pooler.unwrap();
    let mut server = start_server(&pooler.get_url()).await;
    register_bot(&server, 0).await.unwrap();

    let standby = primary.start_standby().await.unwrap();
    let pause_future = standby.execute_sql("SELECT pg_wal_replay_pause()");
    pause_future.await.unwrap();
    register_bot(&server, 1).await.unwrap();
    proxy.set_target(Some(standby.get_address()));
    primary.execute_sql(TERMINATE_SESSIONS).await.unwrap();

    let status = read_bot(&server, 1).await.unwrap_err();
    assert_error(&status, ErrorReason::StoreUnavailable, "retry");
    let log_result = server
        .process
        .wait_for_output("needs a writable primary")
        .await;
    log_result.unwrap();

    proxy.set_target(Some(primary.get_address()));
    standby.execute_sql(TERMINATE_SESSIONS).await.unwrap();
    wait_for_fresh_read(&server, 1).await;
    wait_for_write(&server, 2).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's programs"]
async fn a_role_with_only_data_privileges_opens_a_migrated_store() {
    let postgres = Postgres::start().await.unwrap();
    let create_role_sql = "CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC";
    postgres.execute_sql(create_role_sql).await.unwrap();
    let url = postgres.get_url().replace("postgres@", "app@");
    let get_start_error = async || {
        let error = Server::start(build_serve_spec(["--database-url", &url])).await;
        format!("{:#}", error.unwrap_err())
    };
    let error = get_start_error().await;
    assert!(error.contains("need a migration from format 0"), "{error}");

    drop(start_server(&postgres.get_url()).await);
    let error = get_start_error().await;
    assert!(error.contains("needs SELECT, INSERT, UPDATE"), "{error}");

    let grant_sql = "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app";
    postgres.execute_sql(grant_sql).await.unwrap();
    let mut server = start_server(&url).await;
    register_bot(&server, 0).await.unwrap();
    assert_bots_exist(&server, 1).await;

    let downgrade_future = postgres.execute_sql("UPDATE copse_formats SET version = 1");
    downgrade_future.await.unwrap();
    let error = get_restart_error(&mut server).await;
    assert!(error.contains("need a migration from format 1"), "{error}");
}
