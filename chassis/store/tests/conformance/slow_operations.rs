//! Tests that slow or large operations do not cause other operations to fail.

use std::{sync::mpsc, thread::sleep, time::Duration};

use copse_core::Namespace;
use copse_store::{
    Call,
    testing::limits::{MAX_BATCH_BYTES, MAX_BATCH_DURATION},
};
use futures_util::future::join_all;
use tokio::task::spawn_blocking;

use super::{
    TestDatabase,
    test_state_machine::{WAIT_TIMEOUT, create_call, create_idempotent_call},
};

/// A duration that exceeds `idle_in_transaction_session_timeout`.
const LONG_MILLIS: i64 = 6000;

pub async fn slow_or_large_commands_get_separate_commits_in_order(test_database: TestDatabase) {
    let (replica, call) = (test_database.start_replica().await, create_call());
    let commands = (0..16).map(|index| {
        replica.store.write(&call, move |state, cx| {
            if index % 2 == 0 {
                sleep(MAX_BATCH_DURATION);
            } else {
                cx.emit_event("x".repeat(MAX_BATCH_BYTES));
            }
            state.add(cx, "n", 1);
            Ok(cx.get_revision())
        })
    });
    let expected: Vec<_> = (1..=16).map(Ok).collect();
    assert_eq!(join_all(commands).await, expected);
}

pub async fn a_command_a_timer_and_a_load_may_exceed_the_idle_timeout(test_database: TestDatabase) {
    let (replica, call) = (test_database.start_replica().await, create_call());
    let slow_write = replica.store.write(&call, |state, cx| {
        sleep(Duration::from_millis(LONG_MILLIS as u64));
        state.add(cx, "timer_millis", LONG_MILLIS);
        Ok(state.add(cx, "alarm", 1))
    });
    assert_eq!(
        tokio::join!(slow_write, replica.add_to_counter("n", 1)),
        (Ok(1), 1)
    );
    let state = replica.wait_until(|state| state.get("fired") > 0).await;
    assert_eq!(state.get("fired"), 1);

    // On PostgreSQL the second replica catches up while it holds the head row.
    let second_replica = if test_database.is_shared() {
        let second_replica = test_database.start_replica().await;
        second_replica.read_snapshot().await;
        replica.add_to_counter("restore_millis", LONG_MILLIS).await;
        second_replica
    } else {
        replica.add_to_counter("restore_millis", LONG_MILLIS).await;
        test_database.restart_replica(replica).await
    };
    assert_eq!(second_replica.add_to_counter("n", 1).await, 2);
}

pub async fn a_long_command_blocks_no_other_namespace(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let (started_sender, started_receiver) = mpsc::channel();
    let (finish_sender, finish_receiver) = mpsc::channel();
    let call = create_idempotent_call("caller", "key", "request");
    let long_write = replica.store.write(&call, move |state, cx| {
        started_sender.send(()).unwrap();
        finish_receiver.recv_timeout(WAIT_TIMEOUT).unwrap();
        Ok(state.add(cx, "long", 1))
    });
    let other_write = async {
        let start_signal = spawn_blocking(move || started_receiver.recv());
        start_signal.await.unwrap().unwrap();
        let call = Call::new_internal(Namespace::new("other"));
        let result = replica.add_with_call(&call, "short", 1).await;
        assert_eq!(replica.read_snapshot().await.get("long"), 0);
        finish_sender.send(()).unwrap();
        result
    };
    assert_eq!(tokio::join!(long_write, other_write), (Ok(1), Ok(1)));
}

pub async fn a_timer_that_is_always_due_shares_the_writer(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    replica.add_to_counter("slices", 1_000_000).await;
    replica.add_to_counter("timer_millis", 60).await;
    replica.add_to_counter("alarm", 1).await;
    for expected in 1..=10 {
        assert_eq!(replica.add_to_counter("n", 1).await, expected);
    }
    let shorten_timer = |state: &mut super::CounterState, cx: &mut _| {
        state.add(cx, "timer_millis", -60);
        state.add(cx, "slices", 50 - state.get("slices"));
        Ok(state.get("fired"))
    };
    let slice_count = replica
        .store
        .write(&create_call(), shorten_timer)
        .await
        .unwrap();
    assert!(slice_count > 0);
    let state = replica.wait_until(|state| state.get("alarm") == 0).await;
    assert_eq!(state.get("fired"), slice_count + 51);
}

pub async fn a_timer_yields_to_a_command_that_arrived_before_its_deadline(
    test_database: TestDatabase,
) {
    let (replica, call) = (test_database.start_replica().await, create_call());
    let write_slowly = || {
        replica.store.write(&call, |state, cx| {
            if state.add(cx, "slow", 1) == 1 {
                let deadline = cx.now() + Duration::from_secs(1);
                state.add(cx, "alarm", deadline.as_millis());
            }
            sleep(Duration::from_millis(700));
            Ok(())
        })
    };
    let heartbeat = replica
        .store
        .write(&call, |state, _| Ok(state.get("fired")));
    let (.., fired_count) = tokio::join!(write_slowly(), write_slowly(), write_slowly(), heartbeat);
    assert_eq!(fired_count, Ok(0));
    let state = replica.wait_until(|state| state.get("fired") > 0).await;
    assert_eq!((state.get("fired"), state.get("slow")), (1, 3));
}

pub async fn a_large_checkpoint_is_written_in_slices(test_database: TestDatabase) {
    const ROW_COUNT: i64 = 10_000;
    let get_name = |index: i64| format!("{index:0>250}");
    let mut replica = test_database.start_replica().await;
    let insert_rows = move |state: &mut super::CounterState, cx: &mut _| {
        for index in 0..ROW_COUNT {
            state.add(cx, &get_name(index), 1);
        }
        Ok(())
    };
    replica
        .store
        .write(&create_call(), insert_rows)
        .await
        .unwrap();
    let (mut saved_count, mut slice_count) = (0, 0);
    while replica
        .query_count("SELECT checkpoint FROM ledger_heads")
        .await
        == 0
    {
        // Rows on both sides of the slice's end are deleted, and then changed or created again.
        let edit_rows = move |state: &mut super::CounterState, cx: &mut _| {
            for index in [slice_count, ROW_COUNT - 1 - slice_count] {
                state.add(cx, &get_name(index), -1);
            }
            Ok(state.add(cx, &get_name(0), slice_count))
        };
        replica
            .store
            .write(&create_call(), edit_rows)
            .await
            .unwrap();
        let row_count = replica
            .query_count("SELECT count(*) FROM ledger_state")
            .await;
        assert!(
            (1..4096).contains(&(row_count - saved_count)),
            "{row_count}"
        );
        (saved_count, slice_count) = (row_count, slice_count + 1);

        let snapshot_before = replica.read_snapshot().await;
        replica = test_database.restart_replica(replica).await;
        assert!(replica.read_snapshot().await.state == snapshot_before.state);
    }
    assert!(slice_count >= 3);
    assert_eq!(saved_count as usize, replica.read_snapshot().await.0.len());
}
