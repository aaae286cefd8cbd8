//! On SQLite a batch is applied before the previous one is durable.

use std::sync::{
    atomic::{AtomicI64, Ordering::Relaxed},
    mpsc,
};

use copse_core::{Error, Namespace, state::Key};
use copse_runtime::run_blocking;
use copse_store::Call;
use futures_util::future::join_all;
use tokio::task::spawn_blocking;

use super::{
    TestDatabase,
    test_state_machine::{CounterState, TestContext, create_call, create_idempotent_call},
};

/// A deferred constraint is checked by `COMMIT` itself, after every statement has succeeded.
const FAIL_SOME_COMMITS: &str = "
    CREATE TABLE absent (id PRIMARY KEY);
    CREATE TABLE dangling (id REFERENCES absent DEFERRABLE INITIALLY DEFERRED);
    CREATE TRIGGER spoil AFTER INSERT ON ledger_log WHEN random() % 4 = 0
    BEGIN INSERT INTO dangling VALUES (1); END";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_response_depends_on_a_failed_commit() {
    let test_database = TestDatabase::create_sqlite();
    let replica = test_database.start_replica().await;
    replica.execute_sql(FAIL_SOME_COMMITS).await;
    let call = create_call();
    // The resident state and the archive each hold a counter, and the two must be equal.
    let increment_count = |state: &mut CounterState, cx: &mut TestContext| {
        let archived_count = cx.get_archived::<i64>(&Key::new("count")).unwrap_or(0) + 1;
        cx.save_archive_row(Key::new("count"), &archived_count, None);
        match state.add(cx, "count", 1) {
            resident_count if resident_count == archived_count => Ok(resident_count),
            _ => Err(Error::invalid_field("count", "differs in the archive")),
        }
    };
    let removal_count = AtomicI64::new(0);
    let run_client = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut counts, mut failure_count) = (Vec::new(), 0);
        for _ in 0..100 {
            // A random delay makes this command arrive while another client's commit is pending.
            for _ in 0..random.u8(..50) {
                tokio::task::yield_now().await;
            }
            if random.bool() {
                let read_future = replica
                    .store
                    .write(&call, |state, _| Ok(state.get("count")));
                let observed_count = read_future.await.unwrap_or(0);
                assert!(observed_count <= replica.read_snapshot().await.get("count"));
            }
            // Deleting an archive row needs an explicit transaction, whereas other commits are one
            // query.
            let removal = replica.store.write(&call, |state, cx| {
                cx.delete_archive_subtree(Key::new("absent"));
                Ok(state.add(cx, "removals", 1))
            });
            removal_count.fetch_add(removal.await.map_or(0, |_| 1), Relaxed);
            match replica.store.write(&call, increment_count).await {
                Ok(count) => counts.push(count),
                Err(error) => {
                    assert!(error.to_string().contains("the database failed"), "{error}");
                    failure_count += 1;
                }
            }
        }
        assert!(failure_count > 0 && !counts.is_empty());
        counts
    };
    let mut counts = join_all((0..8).map(run_client)).await.concat();
    counts.sort_unstable();
    let total_count = counts.len() as i64;
    assert_eq!(counts, (1..=total_count).collect::<Vec<_>>());
    let reloaded_snapshot = test_database
        .restart_replica(replica)
        .await
        .read_snapshot()
        .await;
    assert_eq!(reloaded_snapshot.get("count"), total_count);
    assert_eq!(
        reloaded_snapshot.get("removals"),
        removal_count.into_inner()
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_long_command_that_read_the_archive_blocks_no_other_namespace() {
    let test_database = TestDatabase::create_sqlite();
    let replica = test_database.start_replica().await;
    let (started_sender, started_receiver) = mpsc::channel();
    let (finish_sender, finish_receiver) = mpsc::channel();
    let idempotent_call = create_idempotent_call("caller", "key", "request");
    let long_write = replica.store.write(&idempotent_call, move |state, cx| {
        started_sender.send(()).unwrap();
        run_blocking(|| finish_receiver.recv()).unwrap();
        Ok(state.add(cx, "long", 1))
    });
    let other_write = async {
        spawn_blocking(move || started_receiver.recv())
            .await
            .unwrap()
            .unwrap();
        let call = Call::new_internal(Namespace::new("other"));
        let add_result = replica.add_with_call(&call, "short", 1).await;
        finish_sender.send(()).unwrap();
        add_result
    };
    assert_eq!(tokio::join!(long_write, other_write), (Ok(1), Ok(1)));
}
