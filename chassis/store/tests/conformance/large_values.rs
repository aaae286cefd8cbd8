//! Rows, archive rows and log entries that exceed a chunk.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use copse_core::{
    Namespace,
    state::{Context, EncodedRow, Key, StateMachine},
};
use copse_runtime::Shutdown;
use copse_store::{
    Call, Database, ScanOrder, Store,
    testing::{self, CHUNK_BYTES},
};

use super::TestDatabase;

/// A state machine with one resident value.
#[derive(Clone, Default)]
struct Register(Bytes);

impl StateMachine for Register {
    const NAME: &'static str = "register";
    type Event = ();

    fn restore_row(&mut self, _: &Key, encoded_row: Option<EncodedRow<'_>>) -> anyhow::Result<()> {
        self.0 = encoded_row
            .map(EncodedRow::decode)
            .transpose()?
            .unwrap_or_default();
        Ok(())
    }
}

struct RegisterReplica {
    store: Store<Register>,
    database: Database,
    shutdown: Shutdown,
}

impl RegisterReplica {
    async fn open(test_database: &TestDatabase) -> Self {
        let (database, shutdown) = (
            test_database.open_database().await.unwrap(),
            Shutdown::default(),
        );
        let store = Store::open(database.clone(), shutdown.clone())
            .await
            .unwrap();
        Self {
            store,
            database,
            shutdown,
        }
    }

    async fn restart(self, test_database: &TestDatabase) -> Self {
        self.shutdown.finish().await;
        self.database.close().await;
        Self::open(test_database).await
    }

    /// Stores `value` as the resident row and as an archive row.
    async fn write_value(&self, value: Bytes) {
        let command = move |register: &mut Register, cx: &mut Context<()>| {
            register.0 = value.clone();
            cx.save_row(Key::new("value"), &Arc::new(value.clone()));
            cx.save_archive_row(Key::new("copy"), &value, None);
            Ok(())
        };
        self.store
            .write(&Call::new_internal(Namespace::default()), command)
            .await
            .unwrap();
    }

    async fn assert_value(&self, expected: &Bytes) {
        let (namespace, key) = (Namespace::default(), Key::new("copy"));
        assert!(self.store.read(&namespace).await.unwrap().0 == expected);
        let archived_value: Option<Bytes> =
            self.store.get_archived(&namespace, &key).await.unwrap();
        assert!(archived_value.as_ref() == Some(expected));
        let rows =
            self.store
                .scan_archive::<Bytes>(&namespace, &key, None, ScanOrder::Ascending, 2);
        assert!(rows.await.unwrap() == [(key.clone(), expected.clone())]);
    }

    async fn count_chunked_values(&self) -> i64 {
        let query = "SELECT count(DISTINCT reference) FROM register_chunks";
        testing::query_count(&self.database, query).await.unwrap()
    }
}

/// Returns incompressible bytes, which include NULs and invalid UTF-8.
fn generate_bytes(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}

pub async fn large_values_survive_restarts_and_chunk_deletion(test_database: TestDatabase) {
    let mut replica = RegisterReplica::open(&test_database).await;
    // 7 bytes encode to the length of a reference. The largest value causes a checkpoint.
    // The first value is large, because a namespace's first commit already has an open transaction.
    for length in [
        CHUNK_BYTES - 4,
        7,
        CHUNK_BYTES - 5,
        9 * CHUNK_BYTES,
        2 * CHUNK_BYTES - 5,
    ] {
        let value = generate_bytes(length);
        replica.write_value(value.clone()).await;
        testing::delete_unreferenced_chunks(&replica.store, Duration::from_hours(1)).await;
        replica = replica.restart(&test_database).await;
        replica.assert_value(&value).await;
    }
    if test_database.is_shared() {
        return;
    }

    // The four large log entries remain, with the current state row and archive row.
    assert_eq!(replica.count_chunked_values().await, 6);
    replica.write_value(generate_bytes(1)).await;
    testing::delete_unreferenced_chunks(&replica.store, Duration::ZERO).await;
    assert_eq!(
        replica.count_chunked_values().await,
        6,
        "recent chunks must be kept"
    );
    testing::delete_unreferenced_chunks(&replica.store, Duration::from_hours(1)).await;
    assert_eq!(replica.count_chunked_values().await, 5);
}
