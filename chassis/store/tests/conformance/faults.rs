//! Panics and failed writes are contained, and the store recovers from them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use copse_core::{Namespace, Timestamp, state::Key};
use copse_proto::v1::ErrorReason;
use copse_store::{
    Call,
    testing::{create_postgres_database, limits::MIN_OUTAGE_DURATION},
};
use serde::{Serialize, Serializer};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Replica, TestDatabase,
    test_state_machine::{WAIT_TIMEOUT, create_call},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

struct Unencodable;

impl Serialize for Unencodable {
    fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        panic!("injected encoding panic")
    }
}

pub async fn the_writer_reloads_after_a_panic(test_database: TestDatabase) {
    let (replica, call) = (test_database.start_replica().await, create_call());
    replica.add_to_counter("n", 1).await;
    let unencodable_write = replica.store.write(&call, |state, cx| {
        cx.save_row(Key::new("invalid"), &Arc::new(Unencodable));
        Ok(state.add(cx, "n", 10))
    });
    assert_eq!(
        unencodable_write.await.unwrap_err().reason,
        ErrorReason::Internal
    );
    assert_eq!(replica.add_to_counter("n", 1).await, 2);

    let is_ready = |_: &_, _| panic!("injected readiness panic");
    let parked_write = replica
        .store
        .write_when(&call, WAIT_TIMEOUT, is_ready, |_, _| Ok(()));
    assert_eq!(
        parked_write.await.unwrap_err().reason,
        ErrorReason::Internal
    );
    assert_eq!(replica.add_to_counter("n", 1).await, 3);
    assert_eq!(
        test_database
            .restart_replica(replica)
            .await
            .read_snapshot()
            .await
            .get("n"),
        3
    );
}

pub async fn a_panic_in_a_waiter_or_an_effect_is_contained(test_database: TestDatabase) {
    let (replica, namespace) = (test_database.start_replica().await, Namespace::default());
    replica.add_to_counter("effect_panics", 1).await;
    // The caller's task evaluates the predicate first, and the namespace's waiter task evaluates it
    // afterwards.
    let was_evaluated = AtomicBool::new(false);
    let panicking_wait = replica
        .store
        .wait_until(&namespace, WAIT_TIMEOUT, move |_| {
            assert!(
                !was_evaluated.swap(true, Ordering::Relaxed),
                "injected waiter panic"
            );
            false
        });
    assert_eq!(
        panicking_wait.await.err().unwrap().reason,
        ErrorReason::Internal
    );

    replica.add_to_counter("outbox", 1).await;
    let state = replica.wait_until(|state| state.get("outbox") == 0).await;
    assert_eq!((state.get("outbox"), state.get("effect_panics")), (0, 0));
}

pub async fn a_panicking_timer_blocks_no_command(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    replica.add_to_counter("timer_panics", 1).await;
    replica.add_to_counter("alarm", 1).await;
    for expected in 1..=20 {
        assert_eq!(replica.add_to_counter("n", 1).await, expected);
    }
    assert_eq!(replica.read_snapshot().await.get("fired"), 0);
    replica.add_to_counter("timer_panics", -1).await;
    let state = replica.wait_until(|state| state.get("fired") > 0).await;
    assert_eq!(state.get("fired"), 1);
}

async fn get_contact_since(replica: &Replica, call: &Call) -> Timestamp {
    let read_future = replica
        .store
        .write(call, |_, cx| Ok(cx.get_contact_since().as_millis()));
    Timestamp::from_millis(read_future.await.unwrap())
}

pub async fn a_failing_namespace_suspends_only_its_own_timers(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let (healthy_call, failing_call) =
        (create_call(), Call::new_internal(Namespace::new("failing")));
    replica.add_with_call(&failing_call, "n", 1).await.unwrap();
    // The next commit violates the log's primary key.
    let occupy_revision_sql = "INSERT INTO ledger_log SELECT namespace, 2, segment, size, entry \
                           FROM ledger_log WHERE namespace = 'failing'";
    replica.execute_sql(occupy_revision_sql).await;
    replica.add_to_counter("grace_millis", 3000).await;
    let connected_at = get_contact_since(&replica, &healthy_call).await;
    replica.add_to_counter("alarm", 1).await;

    assert!(replica.add_with_call(&failing_call, "n", 1).await.is_err());
    let outage_at = Instant::now() + MIN_OUTAGE_DURATION;
    assert_eq!(
        get_contact_since(&replica, &failing_call).await,
        connected_at
    );
    while Instant::now() < outage_at + RETRY_INTERVAL * 2 {
        sleep(RETRY_INTERVAL).await;
        assert!(replica.add_with_call(&failing_call, "n", 1).await.is_err());
    }
    assert_eq!(replica.read_snapshot().await.get("fired"), 1);
    assert_eq!(
        get_contact_since(&replica, &healthy_call).await,
        connected_at
    );
    assert!(replica.database.is_serving());

    let repair_sql = "DELETE FROM ledger_log WHERE namespace = 'failing' AND revision = 2";
    replica.execute_sql(repair_sql).await;
    assert_eq!(replica.add_with_call(&failing_call, "n", 1).await, Ok(2));
    assert!(get_contact_since(&replica, &failing_call).await >= connected_at + MIN_OUTAGE_DURATION);
}

async fn wait_for_health(replica: &Replica, expected: bool) {
    let poll_health = async {
        while replica.database.is_serving() != expected {
            sleep(RETRY_INTERVAL).await;
        }
    };
    timeout(WAIT_TIMEOUT, poll_health).await.unwrap();
}

pub async fn health_follows_the_ability_to_write(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    replica.add_to_counter("n", 1).await;
    let (reject_writes_sql, accept_writes_sql) = if test_database.is_shared() {
        (
            "ALTER TABLE ledger_log ADD CONSTRAINT reject CHECK (FALSE) NOT VALID",
            "ALTER TABLE ledger_log DROP CONSTRAINT reject",
        )
    } else {
        (
            "CREATE TRIGGER reject BEFORE INSERT ON ledger_log BEGIN SELECT RAISE(ABORT, 'no'); END",
            "DROP TRIGGER reject",
        )
    };
    replica.execute_sql(reject_writes_sql).await;
    assert!(replica.add_with_call(&create_call(), "n", 1).await.is_err());
    wait_for_health(&replica, false).await;
    assert_eq!(replica.read_snapshot().await.get("n"), 1);

    replica.execute_sql(accept_writes_sql).await;
    wait_for_health(&replica, true).await;
    assert_eq!(replica.add_to_counter("n", 1).await, 2);
    assert_eq!(
        replica.query_count("SELECT count(*) FROM ledger_log").await,
        2
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_idle_replica_detects_a_read_only_primary_and_recovers() {
    let url = create_postgres_database().await;
    let separator = if url.contains('?') { '&' } else { '?' };
    let test_database =
        TestDatabase::Postgres(format!("{url}{separator}target_session_attrs=primary"));
    let replica = test_database.start_replica().await;
    replica.add_to_counter("n", 1).await;
    // The setting applies to new sessions.
    let read_only_sql = "DO $$ BEGIN EXECUTE format(\
        'ALTER DATABASE %I SET default_transaction_read_only = on', current_database()); END $$";
    replica.execute_sql(read_only_sql).await;
    let terminate_sessions_sql = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity \
        WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert!(replica.query_count(terminate_sessions_sql).await > 0);
    wait_for_health(&replica, false).await;
    assert_eq!(replica.read_snapshot().await.get("n"), 1);

    let writable_sql = "SET TRANSACTION READ WRITE; DO $$ BEGIN EXECUTE format(\
        'ALTER DATABASE %I RESET default_transaction_read_only', current_database()); END $$";
    replica.execute_sql(writable_sql).await;
    wait_for_health(&replica, true).await;
    assert_eq!(replica.add_to_counter("n", 1).await, 2);
}
