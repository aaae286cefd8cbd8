//! Tests of the guarantees between replicas that share one database.

use copse_core::{Namespace, state::Key};
use copse_proto::v1::ErrorReason;
use copse_store::{
    ScanOrder,
    testing::{self, RawTransaction, limits::MAX_SEGMENT_COMMITS},
};
use futures_util::future::join_all;

use super::{
    TestDatabase,
    test_state_machine::{WAIT_TIMEOUT, create_call, create_idempotent_call, receive_commit},
};

pub async fn replicas_can_start_concurrently(test_database: TestDatabase) {
    let replicas = join_all((0..4).map(|_| test_database.start_replica())).await;
    join_all(
        replicas
            .iter()
            .map(|replica| replica.add_to_counter("n", 1)),
    )
    .await;
    assert_eq!(replicas[0].read_snapshot().await.get("n"), 4);
}

pub async fn a_read_on_one_replica_sees_a_write_on_another(test_database: TestDatabase) {
    let replicas = [
        test_database.start_replica().await,
        test_database.start_replica().await,
    ];
    for round in 0..MAX_SEGMENT_COMMITS as usize + 100 {
        let written_value = replicas[round / 7 % 2].add_to_counter("n", 1).await;
        let other_replica = &replicas[(round / 7 + 1) % 2];
        assert_eq!(other_replica.read_snapshot().await.get("n"), written_value);
    }
    let (namespace, revision) = (
        Namespace::default(),
        replicas[0].add_to_counter("n", 1).await as u64,
    );
    let snapshot = replicas[1].store.read_at_least(&namespace, revision).await;
    assert_eq!(snapshot.unwrap().get_revision(), revision);
}

pub async fn concurrent_writers_lose_no_update(test_database: TestDatabase) {
    let replicas = [
        test_database.start_replica().await,
        test_database.start_replica().await,
    ];
    let run_writer = async |index: usize| {
        for round in 0..400 {
            let amount = if round % 3 == 2 { -2 } else { 1 };
            replicas[index % 2]
                .add_to_counter(&format!("w{index}"), amount)
                .await;
            replicas[index % 2].add_to_counter("all", 1).await;
        }
    };
    join_all((0..4).map(run_writer)).await;
    let loaded_snapshot = test_database.start_replica().await.read_snapshot().await;
    assert_eq!(loaded_snapshot.get("all"), 1600);
    assert!(loaded_snapshot.get_revision() > MAX_SEGMENT_COMMITS);
    for replica in &replicas {
        assert_eq!(replica.read_snapshot().await.state, loaded_snapshot.state);
    }
}

pub async fn an_idempotency_key_applies_across_replicas(test_database: TestDatabase) {
    let replicas = [
        test_database.start_replica().await,
        test_database.start_replica().await,
    ];
    let call = create_idempotent_call("ann", "k", "add one");
    let responses = join_all(
        replicas
            .iter()
            .map(|replica| replica.add_with_call(&call, "n", 1)),
    )
    .await;
    assert_eq!(responses, [Ok(1), Ok(1)]);
}

pub async fn a_watch_and_a_parked_command_detect_a_commit_on_another_replica(
    test_database: TestDatabase,
) {
    let (first_replica, second_replica) = (
        test_database.start_replica().await,
        test_database.start_replica().await,
    );
    let mut watch = first_replica
        .start_watch(&first_replica.read_snapshot().await.get_cursor())
        .await;
    let call = create_call();
    let long_timeout = WAIT_TIMEOUT * 100;
    let (taken_revision, _) = tokio::join!(
        first_replica.take_job(&call, long_timeout),
        second_replica.add_to_counter("jobs", 1)
    );
    assert_eq!(taken_revision, Ok(2));
    assert_eq!(receive_commit(&mut watch).await.unwrap().0, ["jobs=1"]);
    assert_eq!(receive_commit(&mut watch).await.unwrap().0, ["jobs=0"]);
}

pub async fn a_restored_database_reloads_the_cache_and_expires_cursors(
    test_database: TestDatabase,
) {
    let (first_replica, second_replica) = (
        test_database.start_replica().await,
        test_database.start_replica().await,
    );
    first_replica.add_to_counter("kept", 1).await;
    first_replica
        .execute_sql("CREATE TABLE backup AS SELECT * FROM ledger_heads")
        .await;
    let restore_sql = "DELETE FROM ledger_heads; INSERT INTO ledger_heads SELECT * FROM backup; \
                   DELETE FROM ledger_log WHERE revision > 1";

    first_replica.add_to_counter("lost", 1).await;
    first_replica.execute_sql(restore_sql).await;
    assert_eq!(first_replica.read_snapshot().await.get("lost"), 0);

    // After this restore, a different history reaches the same revision before `first_replica`
    // queries the head.
    first_replica.add_to_counter("lost", 1).await;
    let cursor = first_replica.read_snapshot().await.get_cursor();
    first_replica.execute_sql(restore_sql).await;
    second_replica.add_to_counter("new", 1).await;
    let state = first_replica.read_snapshot().await;
    assert_eq!(state.0.keys().collect::<Vec<_>>(), ["kept", "new"]);
    let expired_cursor_result = receive_commit(&mut first_replica.start_watch(&cursor).await).await;
    assert_eq!(
        expired_cursor_result.unwrap_err().reason,
        ErrorReason::CursorExpired
    );
}

pub async fn a_suspended_replica_loses_its_lock(test_database: TestDatabase) {
    let (suspended_replica, live_replica) = (
        test_database.start_replica().await,
        test_database.start_replica().await,
    );
    suspended_replica.add_to_counter("n", 1).await;
    let mut transaction = RawTransaction::begin(&suspended_replica.database)
        .await
        .unwrap();
    let lock_head_sql = "SELECT 1 FROM ledger_heads WHERE namespace = 'default' FOR UPDATE";
    transaction.execute_sql(lock_head_sql).await.unwrap();

    assert_eq!(live_replica.read_snapshot().await.get("n"), 1);
    assert_eq!(live_replica.add_to_counter("n", 1).await, 2);
    assert!(transaction.commit().await.is_err());
}

const RAISE_OLDEST_READER: &str = "UPDATE copse_formats SET oldest_reader = '99.0.0'";

/// Each read uses a separate replica, because once a replica detects a newer format, all its calls
/// fail.
pub async fn every_read_detects_a_newer_format(test_database: TestDatabase) {
    let replicas = join_all((0..4).map(|_| test_database.start_replica())).await;
    join_all(
        replicas
            .iter()
            .map(|replica| replica.add_to_counter("n", 1)),
    )
    .await;
    replicas[0].execute_sql(RAISE_OLDEST_READER).await;

    let (namespace, key) = (Namespace::default(), Key::new("absent"));
    let [read_store, unloaded_store, get_store, scan_store] =
        [0, 1, 2, 3].map(|index| &replicas[index].store);
    let errors = [
        read_store.read(&namespace).await.err(),
        unloaded_store.read(&Namespace::new("empty")).await.err(),
        get_store.get_archived::<i64>(&namespace, &key).await.err(),
        scan_store
            .scan_archive::<i64>(&namespace, &key, None, ScanOrder::Ascending, 1)
            .await
            .err(),
        read_store.read_at_least(&namespace, 1).await.err(),
    ];
    let reasons = errors.map(|error| error.map(|error| error.reason));
    assert_eq!(reasons, [Some(ErrorReason::StoreTooNew); 5]);
}

pub async fn a_commit_that_waited_for_a_newer_migration_fails(test_database: TestDatabase) {
    let (older_replica, newer_replica) = (
        test_database.start_replica().await,
        test_database.start_replica().await,
    );
    // The statement that locks the head is now prepared, as in any busy replica.
    for _ in 0..10 {
        older_replica.add_to_counter("n", 1).await;
    }
    older_replica
        .execute_sql("INSERT INTO ledger_archive VALUES ('default/expired/', 1, '')")
        .await;
    let mut migration = RawTransaction::begin(&newer_replica.database)
        .await
        .unwrap();
    for statement in [
        "SET LOCAL idle_in_transaction_session_timeout = 0",
        "LOCK TABLE ledger_heads IN EXCLUSIVE MODE",
        RAISE_OLDEST_READER,
    ] {
        migration.execute_sql(statement).await.unwrap();
    }
    let commit_migration = async {
        let waiting_count_sql = "SELECT count(*) FROM pg_locks JOIN pg_database ON database = oid \
            WHERE NOT granted AND datname = current_database()";
        let wait_for_blocked_sessions =
            async { while newer_replica.query_count(waiting_count_sql).await < 2 {} };
        tokio::time::timeout(WAIT_TIMEOUT, wait_for_blocked_sessions)
            .await
            .unwrap();
        migration.commit().await.unwrap();
    };
    let call = create_call();
    let (write_result, (), ()) = tokio::join!(
        older_replica.add_with_call(&call, "n", 1),
        testing::delete_expired_rows(&older_replica.store),
        commit_migration
    );
    assert_eq!(write_result.unwrap_err().reason, ErrorReason::StoreTooNew);
    assert_eq!(
        newer_replica
            .query_count("SELECT revision FROM ledger_heads")
            .await,
        10
    );
    assert_eq!(
        newer_replica
            .query_count("SELECT count(*) FROM ledger_archive")
            .await,
        1
    );
}
