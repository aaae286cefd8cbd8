//! The store's limits.

use copse_core::Namespace;
use copse_proto::v1::ErrorReason;
use copse_store::{
    Call,
    testing::{
        self,
        limits::{MAX_PENDING_BYTES, MAX_UNWRITTEN_NAMESPACES, MAX_WAITERS},
    },
};
use futures_util::{FutureExt, future::join_all};

use super::{TestDatabase, test_state_machine::receive_commit};

pub async fn namespaces_that_are_only_read_are_evicted(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let mut watch = replica
        .start_watch(&replica.read_snapshot().await.get_cursor())
        .await;
    for index in 0..MAX_UNWRITTEN_NAMESPACES + 10 {
        let name = Namespace::new(format!("n{index}"));
        replica.store.read(&name).await.unwrap();
    }
    assert!(testing::list_loaded_namespaces(&replica.store).len() < 20);
    replica.add_to_counter("n", 7).await;
    assert_eq!(receive_commit(&mut watch).await.unwrap().0, ["n=7"]);
}

pub async fn the_namespace_limit_rejects_only_new_namespaces(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let insert_sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9999) \
                INSERT INTO ledger_heads (namespace, revision) SELECT 'n' || i, 1 FROM n";
    replica.execute_sql(insert_sql).await;
    replica.add_to_counter("n", 1).await;
    let other_call = Call::new_internal(Namespace::new("other"));
    let error = replica
        .add_with_call(&other_call, "n", 1)
        .await
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::LimitReached);
    assert_eq!(replica.add_to_counter("n", 1).await, 2);
}

pub async fn cancelled_commands_count_toward_the_pending_byte_limit(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let large_call = Call::new(Namespace::default(), MAX_PENDING_BYTES / 2);
    for _ in 0..2 {
        assert_eq!(
            replica.add_with_call(&large_call, "n", 1).now_or_never(),
            None
        );
    }
    let error = replica
        .add_with_call(&large_call, "n", 1)
        .await
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::Overloaded);
    replica.add_to_counter("n", 1).await;
    assert_eq!(replica.add_with_call(&large_call, "n", 1).await, Ok(2));
}

pub async fn a_watch_over_the_limit_is_rejected_until_another_ends(test_database: TestDatabase) {
    let (replica, namespace) = (test_database.start_replica().await, Namespace::default());
    let mut watches = join_all((0..MAX_WAITERS).map(|_| replica.start_watch(""))).await;
    let error = replica.store.watch(&namespace, "").await.err().unwrap();
    assert_eq!(error.reason, ErrorReason::Overloaded);
    watches.pop();
    assert!(replica.store.watch(&namespace, "").await.is_ok());
}
