//! Tests of the guarantees of a single replica.

use std::time::Duration;

use copse_core::{Error, Namespace, Result, state::Key};
use copse_proto::v1::ErrorReason;
use copse_runtime::Shutdown;
use copse_store::{
    Call, ScanOrder, Store, WatchUpdate,
    testing::{
        self,
        limits::{MAX_SEGMENT_COMMITS, MAX_SKIPPED_COMMITS, RETAINED_SEGMENT_COUNT},
    },
};
use futures_util::{FutureExt, StreamExt, future::join_all};

use super::{
    TestDatabase,
    test_state_machine::{
        CounterState, TestContext, WAIT_TIMEOUT, create_call, create_idempotent_call,
        receive_commit,
    },
};

pub async fn acknowledged_writes_survive_a_restart_on_either_side_of_a_checkpoint(
    test_database: TestDatabase,
) {
    let mut replica = test_database.start_replica().await;
    let mut random = fastrand::Rng::with_seed(7);
    for commit_count in [5, MAX_SEGMENT_COMMITS - 6, 1, 1, MAX_SEGMENT_COMMITS + 40] {
        for _ in 0..commit_count {
            let name = format!("a/\0{}", random.u8(..80));
            let value = replica.read_snapshot().await.get(&name);
            replica
                .add_to_counter(&name, if value == 0 { 9 } else { -value })
                .await;
        }
        let snapshot_before = replica.read_snapshot().await;
        replica = test_database.restart_replica(replica).await;
        let snapshot_after = replica.read_snapshot().await;
        assert_eq!(snapshot_after.state, snapshot_before.state);
        assert_eq!(snapshot_after.get_cursor(), snapshot_before.get_cursor());
    }
    assert!(
        replica
            .query_count("SELECT count(*) FROM ledger_state")
            .await
            > 0
    );
}

pub async fn waiting_commands_share_a_commit(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let mut values = join_all((0..200).map(|_| replica.add_to_counter("n", 1))).await;
    values.sort();
    assert_eq!(values, (1..=200).collect::<Vec<_>>());
    assert!(replica.read_snapshot().await.get_revision() < 20);
}

pub async fn an_error_a_panic_and_a_dry_run_change_nothing(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let call = create_call();
    let write_and_finish = |finish: fn(&mut TestContext) -> Result<u64>| {
        replica.store.write(&call, move |state, cx| {
            state.add(cx, "lost", 1);
            cx.save_archive_row(Key::new("lost"), &1, None);
            finish(cx)
        })
    };
    let (error_result, panic_result, dry_run_result, committed_value) = tokio::join!(
        write_and_finish(|_| Err(Error::invalid_field("x", "no"))),
        write_and_finish(|_| panic!("injected command panic")),
        write_and_finish(|cx| {
            cx.discard_changes();
            Ok(cx.get_revision())
        }),
        replica.add_to_counter("kept", 1),
    );
    assert_eq!(
        error_result.unwrap_err().reason,
        ErrorReason::InvalidRequest
    );
    assert_eq!(panic_result.unwrap_err().reason, ErrorReason::Internal);
    assert_eq!((dry_run_result, committed_value), (Ok(0), 1));

    let replica = test_database.restart_replica(replica).await;
    assert_eq!(
        replica.read_snapshot().await.0.keys().collect::<Vec<_>>(),
        ["kept"]
    );
    assert_eq!(
        replica
            .query_count("SELECT count(*) FROM ledger_archive")
            .await,
        0
    );
}

pub async fn only_a_write_creates_a_namespace(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    assert_eq!(replica.read_snapshot().await.get_revision(), 0);
    assert_eq!(
        replica.take_job(&create_call(), Duration::ZERO).await,
        Ok(0)
    );
    assert_eq!(
        replica
            .query_count("SELECT count(*) FROM ledger_heads")
            .await,
        0
    );

    let other_call = Call::new_internal(Namespace::new("other"));
    replica.add_with_call(&other_call, "n", 1).await.unwrap();
    assert_eq!(replica.read_snapshot().await.get("n"), 0);
    let future_revision_result = replica.store.read_at_least(&other_call.namespace, 2).await;
    assert_eq!(
        future_revision_result.err().unwrap().reason,
        ErrorReason::RevisionNotReached
    );
}

pub async fn a_repeated_idempotency_key_returns_the_first_response(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let first_call = create_idempotent_call("ann", "k", "add one");
    let responses =
        join_all([&first_call; 2].map(|call| replica.add_with_call(call, "n", 1))).await;
    assert_eq!(responses, [Ok(1), Ok(1)]);

    let replica = test_database.restart_replica(replica).await;
    assert_eq!(replica.add_with_call(&first_call, "n", 1).await, Ok(1));
    let other_request_result = replica
        .add_with_call(&create_idempotent_call("ann", "k", "add two"), "n", 2)
        .await;
    let reason = other_request_result.unwrap_err().reason;
    assert_eq!(reason, ErrorReason::IdempotencyKeyReused);
    let other_caller_call = create_idempotent_call("bob", "k", "add one");
    assert_eq!(
        replica.add_with_call(&other_caller_call, "n", 1).await,
        Ok(2)
    );

    replica.add_to_counter("jobs", 1).await;
    let poll_call = create_idempotent_call("ann", "poll", "");
    let first_response = replica.take_job(&poll_call, WAIT_TIMEOUT).await;
    assert_eq!(
        replica.take_job(&poll_call, Duration::from_hours(1)).await,
        first_response
    );
}

pub async fn a_lagging_watch_delivers_each_change_once(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    replica.add_to_counter("n", 1).await;
    let mut watch = replica.start_watch("").await;
    for _ in 0..200 {
        replica.add_to_counter("n", 1).await;
    }
    let Some(Ok(WatchUpdate::Snapshot(initial_snapshot))) = watch.next().await else {
        panic!("expected a snapshot");
    };
    assert_eq!(initial_snapshot.get("n"), 1);
    let mut cursors = Vec::new();
    for n in 2..=201 {
        let (events, cursor) = receive_commit(&mut watch).await.unwrap();
        assert_eq!(events, [format!("n={n}")]);
        cursors.push(cursor);
    }
    assert!(watch.next().now_or_never().is_none());

    let replica = test_database.restart_replica(replica).await;
    let mut resumed_watch = replica.start_watch(&cursors[48]).await;
    assert_eq!(
        receive_commit(&mut resumed_watch).await.unwrap().0,
        ["n=51"]
    );
}

pub async fn a_filtered_watch_receives_only_matching_events_and_advances_its_cursor(
    test_database: TestDatabase,
) {
    let replica = test_database.start_replica().await;
    let (call, start_cursor) = (create_call(), replica.read_snapshot().await.get_cursor());
    let open_watch = async || {
        let filter = |event: &String| event.starts_with("mine");
        let watch = replica
            .store
            .watch_filtered(&call.namespace, &start_cursor, filter);
        Box::pin(watch.await.unwrap())
    };
    let check_watch = async || {
        let (mut watch, mut received_events) = (open_watch().await, Vec::new());
        for _ in 0..4 {
            received_events.push(receive_commit(&mut watch).await.unwrap().0.concat());
        }
        assert!(watch.next().now_or_never().is_none());
        assert_eq!(received_events, ["mine=1", "mine=2", "", "mine=3"]);
    };
    let write_future = async {
        for filtered_count in [3, 0, MAX_SKIPPED_COMMITS + 40] {
            for _ in 0..filtered_count {
                replica.add_to_counter("other", 1).await;
            }
            replica.add_to_counter("mine", 1).await;
        }
    };
    // The first `check_watch` receives live updates, and the second reads them from the log.
    tokio::join!(check_watch(), write_future);
    check_watch().await;
}

pub async fn the_log_is_trimmed_and_old_cursors_expire(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let oldest_cursor = replica.read_snapshot().await.get_cursor();
    let fill_segment = |_: &mut CounterState, cx: &mut TestContext| {
        cx.emit_event("x".repeat(4 << 20));
        Ok(())
    };
    let mut cursors = Vec::new();
    for _ in 0..=RETAINED_SEGMENT_COUNT {
        replica
            .store
            .write(&create_call(), fill_segment)
            .await
            .unwrap();
        cursors.push(replica.read_snapshot().await.get_cursor());
        replica.add_to_counter("n", 1).await;
    }
    let entry_count = replica.query_count("SELECT count(*) FROM ledger_log").await;
    assert_eq!(entry_count as u64, 2 * RETAINED_SEGMENT_COUNT);
    let expired_cursor_result =
        receive_commit(&mut replica.start_watch(&oldest_cursor).await).await;
    assert_eq!(
        expired_cursor_result.unwrap_err().reason,
        ErrorReason::CursorExpired
    );
    let retained_cursor_result = receive_commit(&mut replica.start_watch(&cursors[1]).await).await;
    assert_eq!(retained_cursor_result.unwrap().0, ["n=2"]);
}

pub async fn a_parked_command_joins_the_commit_that_makes_it_ready(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let call = create_call();
    let (taken_revision, _) = tokio::join!(replica.take_job(&call, WAIT_TIMEOUT), async {
        replica.add_to_counter("other", 1).await;
        replica.add_to_counter("jobs", 1).await
    });
    let state = replica.read_snapshot().await;
    assert_eq!((taken_revision, state.get_revision()), (Ok(2), 2));
    assert_eq!(state.get("jobs"), 0);
}

pub async fn a_cancelled_parked_command_is_not_applied(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let call = create_call();
    tokio::select! {
        biased;
        _ = replica.take_job(&call, WAIT_TIMEOUT) => panic!("there is no job"),
        _ = replica.add_to_counter("other", 1) => {}
    }
    replica.add_to_counter("jobs", 1).await;
    assert_eq!(replica.read_snapshot().await.get("jobs"), 1);
}

pub async fn draining_ends_waits_and_watches(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let mut watch = replica
        .start_watch(&replica.read_snapshot().await.get_cursor())
        .await;
    let (call, long_timeout) = (create_call(), Duration::from_hours(1));
    let (parked_result, wait_result, watch_result, ()) = tokio::join!(
        replica.take_job(&call, long_timeout),
        replica
            .store
            .wait_until(&call.namespace, long_timeout, |_| false),
        receive_commit(&mut watch),
        async { replica.shutdown.begin() },
    );
    assert_eq!(
        (parked_result, wait_result.unwrap().get_revision()),
        (Ok(0), 0)
    );
    assert_eq!(watch_result.unwrap_err().reason, ErrorReason::ShuttingDown);
    assert_eq!(replica.add_to_counter("n", 1).await, 1);
}

pub async fn a_deadline_fires_in_an_unloaded_namespace(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let deadline = replica.store.now() + Duration::from_millis(400);
    replica.add_to_counter("alarm", deadline.as_millis()).await;
    let replica = test_database.restart_replica(replica).await;
    let due_count_sql = "SELECT count(*) FROM ledger_heads WHERE due_at IS NOT NULL";
    let wait_for_timer = async {
        while replica.query_count(due_count_sql).await > 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(WAIT_TIMEOUT, wait_for_timer)
        .await
        .unwrap();
    // A commit is visible in the table shortly before its writer publishes it.
    let state = replica.wait_until(|state| state.get("fired") > 0).await;
    assert_eq!(state.get("fired"), 1);
}

pub async fn effects_are_retried_until_they_are_recorded(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    replica.add_to_counter("outbox", 5).await;
    let state = replica.wait_until(|state| state.get("outbox") == 0).await;
    assert_eq!((state.get("outbox"), state.get("tries")), (0, 3));
}

pub async fn archive_rows_are_scanned_in_order_and_expire_with_their_descendants(
    test_database: TestDatabase,
) {
    let replica = test_database.start_replica().await;
    let (store, call) = (&replica.store, create_call());
    let get_run_key = |id: &str| Key::new("run").with_part(id);
    let insert_rows = move |_: &mut CounterState, cx: &mut TestContext| {
        for (id, ttl_seconds) in [("a", 0), ("a-", 1000), ("b", 1000), ("c", 1000)] {
            cx.save_archive_row(
                get_run_key(id),
                &id,
                Some(cx.now() + Duration::from_secs(ttl_seconds)),
            );
            for step in 0..40 {
                cx.save_archive_row(
                    get_run_key(id).with_number(step),
                    &format!("{id}{step}"),
                    None,
                );
            }
        }
        Ok(())
    };
    store.write(&call, insert_rows).await.unwrap();
    let read_and_remove = move |_: &mut CounterState, cx: &mut TestContext| {
        let archived_text = cx.get_archived::<String>(&get_run_key("b").with_number(3));
        cx.delete_archive_subtree(get_run_key("b"));
        assert_eq!(
            cx.get_archived::<String>(&get_run_key("b").with_number(3)),
            None
        );
        Ok(archived_text.unwrap_or_default())
    };
    assert_eq!(store.write(&call, read_and_remove).await.unwrap(), "b3");
    testing::delete_expired_rows(store).await;

    let scan_rows = async |after_key: Option<Key>, order, limit| {
        let prefix = Key::new("run");
        let rows = store.scan_archive::<String>(
            &call.namespace,
            &prefix,
            after_key.as_ref(),
            order,
            limit,
        );
        let rows = rows.await.unwrap().into_iter();
        rows.map(|(_, text)| text).collect::<Vec<_>>()
    };
    assert_eq!(scan_rows(None, ScanOrder::Ascending, 1000).await.len(), 82);
    assert_eq!(
        scan_rows(Some(get_run_key("a-")), ScanOrder::Ascending, 2).await,
        ["a-0", "a-1"]
    );
    assert_eq!(
        scan_rows(Some(get_run_key("c")), ScanOrder::Descending, 2).await,
        ["a-39", "a-38"]
    );
}

pub async fn an_unused_namespace_is_evicted_and_a_watched_one_is_not(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let other_call = Call::new_internal(Namespace::new("other"));
    replica.add_with_call(&other_call, "n", 1).await.unwrap();
    let mut watch = replica
        .start_watch(&replica.read_snapshot().await.get_cursor())
        .await;
    testing::evict_unused_namespaces(&replica.store);
    testing::evict_unused_namespaces(&replica.store);
    let loaded_namespaces = testing::list_loaded_namespaces(&replica.store);
    assert_eq!(loaded_namespaces, [Namespace::default()]);

    assert_eq!(replica.add_with_call(&other_call, "n", 1).await, Ok(2));
    replica.add_to_counter("n", 7).await;
    assert_eq!(receive_commit(&mut watch).await.unwrap().0, ["n=7"]);
}

pub async fn a_failed_commit_is_unavailable_and_the_store_recovers(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    replica.add_to_counter("n", 1).await;
    replica
        .execute_sql("ALTER TABLE ledger_log RENAME TO away")
        .await;
    let write_result = replica.add_with_call(&create_call(), "n", 10).await;
    assert_eq!(
        write_result.unwrap_err().reason,
        ErrorReason::StoreUnavailable
    );
    replica
        .execute_sql("ALTER TABLE away RENAME TO ledger_log")
        .await;
    assert_eq!(replica.read_snapshot().await.get("n"), 1);
    assert_eq!(replica.add_to_counter("n", 1).await, 2);
}

pub async fn a_newer_store_is_rejected_and_not_modified(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    replica.add_to_counter("n", 1).await;
    let reopen_store =
        || Store::<CounterState>::open(replica.database.clone(), Shutdown::default());
    replica
        .execute_sql("UPDATE copse_formats SET version = 9")
        .await;
    assert!(
        reopen_store().await.is_ok(),
        "an older release may still read it"
    );

    replica
        .execute_sql("UPDATE copse_formats SET oldest_reader = '10.0.0'")
        .await;
    let message = format!("{:#}", reopen_store().await.err().unwrap());
    assert!(message.contains("needs Copse 10.0.0 or later"), "{message}");
    assert_eq!(
        replica
            .query_count("SELECT version FROM copse_formats")
            .await,
        9
    );
}
