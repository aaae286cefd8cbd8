//! The quota on a namespace's resident bytes.

use copse_core::Namespace;
use copse_proto::v1::ErrorReason;
use copse_store::{Call, testing::limits::MAX_SEGMENT_COMMITS};

use super::TestDatabase;

/// The size of one test row: the key `number/<name>/` with a 91-byte name, and a one-byte value.
const ROW_BYTES: usize = 100;

fn get_name(index: usize) -> String {
    format!("{index:0>91}")
}

pub async fn past_the_quota_only_growth_is_rejected(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    for index in 0..12 {
        replica.add_to_counter(&get_name(index), 1).await;
        // Half of the rows are checkpointed to the state table, and the other half are only in the
        // log.
        for _ in 0..if index == 5 {
            MAX_SEGMENT_COMMITS / 2
        } else {
            0
        } {
            replica.add_to_counter("temporary", 1).await;
            replica.add_to_counter("temporary", -1).await;
        }
    }
    replica.stop().await;
    let mut database = test_database.open_database().await.unwrap();
    database.set_namespace_quota(10 * ROW_BYTES);
    let replica = TestDatabase::start_replica_on(database).await;
    let limited_call = Call::new(Namespace::default(), 0);

    let error = replica
        .add_with_call(&limited_call, &get_name(12), 1)
        .await
        .unwrap_err();
    assert_eq!(error.reason, ErrorReason::LimitReached);
    let expected_message =
        "holds 1200 bytes of ledger data, its quota is 1000 bytes, and this call would add 100";
    assert!(error.message.contains(expected_message), "{error}");
    assert_eq!(replica.read_snapshot().await.0.len(), 12);
    for index in [0, 11] {
        assert_eq!(
            replica
                .add_with_call(&limited_call, &get_name(index), 1)
                .await,
            Ok(2)
        );
    }
    let other_call = Call::new(Namespace::new("other"), 0);
    assert_eq!(replica.add_with_call(&other_call, "n", 1).await, Ok(1));

    // An exempt call sets a timer, which adds a row.
    let exempt_call = limited_call.clone().with_quota_exemption();
    replica
        .add_with_call(&exempt_call, "alarm", 1)
        .await
        .unwrap();
    let state = replica.wait_until(|state| state.get("fired") > 0).await;
    assert_eq!(state.get("fired"), 1);

    for index in [1, 2, 9, 10] {
        assert_eq!(
            replica
                .add_with_call(&limited_call, &get_name(index), -1)
                .await,
            Ok(0)
        );
    }
    assert_eq!(
        replica.add_with_call(&limited_call, &get_name(12), 1).await,
        Ok(1)
    );

    replica.add_to_counter("derived_bytes", 10_000).await;
    let error = replica
        .add_with_call(&limited_call, "derived_bytes", 1)
        .await
        .unwrap_err();
    assert!(error.message.contains("would add 1;"), "{error}");
    assert_eq!(
        replica
            .add_with_call(&limited_call, "derived_bytes", -1)
            .await,
        Ok(9999)
    );
}
