//! Backups, restores and deletions of a namespace, and the redaction of its log.

use std::time::Duration;

use copse_core::{Error, Namespace, Result, state::Key};
use copse_proto::v1::ErrorReason;
use copse_store::{Replacement, ReplacementMode, ScanOrder};
use futures_util::{FutureExt, future::ready};
use tokio::{sync::mpsc, time::timeout};

use super::{
    Replica, TestDatabase,
    test_state_machine::{CounterState, TestContext, create_call, receive_commit},
};

/// Larger than a block, and than a SQLite chunk.
const LARGE_ROW_BYTES: usize = 1_200_000;

/// A namespace's resident counters, and the key and size of each archive row.
type Contents = (CounterState, Vec<(String, usize)>);

impl Replica {
    async fn save_text(&self, parts: [&str; 2], byte_count: usize, is_expired: bool) {
        let key = parts
            .iter()
            .filter(|part| !part.is_empty())
            .fold(Key::new("text"), Key::with_part);
        let command = move |_: &mut CounterState, cx: &mut TestContext| {
            cx.save_archive_row(
                key.clone(),
                &"x".repeat(byte_count),
                is_expired.then(|| cx.now()),
            );
            Ok(())
        };
        self.store.write(&create_call(), command).await.unwrap();
    }

    async fn read_contents(&self) -> Result<Contents> {
        let (namespace, prefix) = (Namespace::default(), Key::new("text"));
        let state = self.store.read(&namespace).await?.state.clone();
        let rows: Vec<(Key, String)> = self
            .store
            .scan_archive(&namespace, &prefix, None, ScanOrder::Ascending, 100)
            .await?;
        Ok((
            state,
            rows.into_iter()
                .map(|(key, text)| (key.to_string(), text.len()))
                .collect(),
        ))
    }

    async fn export_blocks(&self) -> Vec<Vec<u8>> {
        let (admin, (sender, mut receiver)) = (self.store.create_admin(), mpsc::channel(16));
        admin
            .export_namespace(&Namespace::default(), &sender)
            .await
            .unwrap();
        std::iter::from_fn(|| Some(receiver.try_recv().ok()?.data)).collect()
    }

    async fn upload_blocks(&self, operation_id: &str, blocks: &[Vec<u8>]) {
        let (admin, namespace) = (self.store.create_admin(), Namespace::default());
        for (index, block) in (0..).zip(blocks) {
            admin
                .upload_block(&namespace, operation_id, index, block.clone())
                .await
                .unwrap();
        }
    }

    /// Runs a replacement, for which the rest of the chain returns `rest_result`.
    async fn replace_rows(
        &self,
        operation_id: &str,
        mode: ReplacementMode,
        rest_result: Result<()>,
    ) -> Result<()> {
        let replacement = Replacement::from_call(&create_call(), operation_id.into(), mode);
        let replace_rest = |_| ready(rest_result.clone()).boxed();
        self.store
            .create_admin()
            .replace_namespace(&replacement, &replace_rest)
            .await
    }

    /// Writes resident rows to the state table and to the log, and archive rows of several sizes.
    async fn write_sample_rows(&self) {
        for name in ["deleted", "saved", "updated"] {
            self.add_to_counter(name, 1).await;
        }
        self.store
            .redact_log(&Namespace::default(), Some)
            .await
            .unwrap();
        for (name, amount) in [("added", 1), ("deleted", -1), ("updated", 1), ("zulu", 1)] {
            self.add_to_counter(name, amount).await;
        }
        for (name, byte_count) in [("a", 8), ("b", LARGE_ROW_BYTES), ("c", 1)] {
            self.save_text([name, ""], byte_count, false).await;
        }
    }
}

pub async fn a_backup_replaces_every_row_and_expires_cursors(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let other_replica = if test_database.is_shared() {
        Some(test_database.start_replica().await)
    } else {
        None
    };
    let reader = other_replica.as_ref().unwrap_or(&replica);
    replica.write_sample_rows().await;
    let expected = reader.read_contents().await.unwrap();
    replica.save_text(["expired", ""], 1, true).await;
    replica.save_text(["expired", "descendant"], 1, false).await;
    let blocks = replica.export_blocks().await;
    assert_eq!(blocks.len(), 2);

    replica.add_to_counter("later", 1).await;
    let snapshot = reader.read_snapshot().await;
    let mut watch = reader.start_watch(&snapshot.get_cursor()).await;
    replica.upload_blocks("restore", &blocks).await;
    replica
        .replace_rows("restore", ReplacementMode::Restore, Ok(()))
        .await
        .unwrap();
    assert_eq!(reader.read_contents().await.unwrap(), expected);
    assert!(reader.read_snapshot().await.get_revision() > snapshot.get_revision());
    assert_eq!(
        receive_commit(&mut watch).await.unwrap_err().reason,
        ErrorReason::CursorExpired
    );

    replica
        .replace_rows("delete", ReplacementMode::Delete, Ok(()))
        .await
        .unwrap();
    assert_eq!(reader.read_contents().await.unwrap(), Contents::default());
    let count_sql = "SELECT (SELECT count(*) FROM ledger_state) + (SELECT count(*) FROM ledger_archive) \
        + (SELECT count(*) FROM ledger_uploads) + (SELECT count(*) FROM ledger_heads WHERE revision > deleted_revision)";
    assert_eq!(replica.query_count(count_sql).await, 0);

    // A repeated operation has no effect.
    reader.add_to_counter("new", 1).await;
    replica
        .replace_rows("delete", ReplacementMode::Delete, Ok(()))
        .await
        .unwrap();
    assert_eq!(replica.read_snapshot().await.get("new"), 1);
}

pub async fn a_rejected_restore_changes_nothing(test_database: TestDatabase) {
    use ErrorReason::{InvalidBackup, NamespaceNotEmpty};
    use ReplacementMode::{Restore, RestoreIfEmpty};
    let replica = test_database.start_replica().await;
    replica.add_to_counter("a", 1).await;
    let block = replica.export_blocks().await.remove(0);
    replica.add_to_counter("a", 1).await;
    let mut watch = replica
        .start_watch(&replica.read_snapshot().await.get_cursor())
        .await;

    let replace_text = |old: &[u8], new: &[u8]| {
        let offset = block
            .windows(old.len())
            .position(|bytes| bytes == old)
            .unwrap();
        [&block[..offset], new, &block[offset + old.len()..]].concat()
    };
    let rest_error = Err(Error::new(NamespaceNotEmpty, "in another core"));
    let cases = [
        (
            block[..block.len() - 1].to_vec(),
            Restore,
            Ok(()),
            InvalidBackup,
            "block 1",
        ),
        (
            replace_text(b"/a/", b"/b/"),
            Restore,
            Ok(()),
            InvalidBackup,
            "checksum",
        ),
        (
            replace_text(b"/a/", b"/a\0"),
            Restore,
            Ok(()),
            InvalidBackup,
            "malformed key",
        ),
        (
            replace_text(b"0.2.0", b"9.2.0"),
            Restore,
            Ok(()),
            InvalidBackup,
            "Copse 9.2.0 or later",
        ),
        (
            block.clone(),
            RestoreIfEmpty,
            Ok(()),
            NamespaceNotEmpty,
            "has data",
        ),
        (
            block.clone(),
            Restore,
            rest_error,
            NamespaceNotEmpty,
            "in another core",
        ),
    ];
    for (index, (block, mode, rest_result, reason, text)) in cases.into_iter().enumerate() {
        let operation_id = index.to_string();
        replica.upload_blocks(&operation_id, &[block]).await;
        let error = replica
            .replace_rows(&operation_id, mode, rest_result)
            .await
            .unwrap_err();
        assert_eq!(error.reason, reason, "{error}");
        assert!(error.message.contains(text), "{error}");
    }
    assert_eq!(replica.add_to_counter("a", 1).await, 3);
    assert_eq!(receive_commit(&mut watch).await.unwrap().0, ["a=3"]);
    assert_eq!(
        replica
            .query_count("SELECT count(*) FROM ledger_uploads")
            .await,
        0
    );
}

pub async fn an_interrupted_replacement_shows_no_partial_state_and_continues(
    test_database: TestDatabase,
) {
    let replica = test_database.start_replica().await;
    replica.write_sample_rows().await;
    let (expected, blocks) = (
        replica.read_contents().await.unwrap(),
        replica.export_blocks().await,
    );
    replica.save_text(["later", ""], 1, false).await;
    replica.upload_blocks("restore", &blocks).await;
    let result = replica.replace_rows(
        "restore",
        ReplacementMode::Restore,
        Err(Error::shutting_down()),
    );
    assert_eq!(result.await.unwrap_err().reason, ErrorReason::ShuttingDown);

    let replica = test_database.restart_replica(replica).await;
    let write_result = replica.add_with_call(&create_call(), "lost", 1).await;
    assert_eq!(
        write_result.unwrap_err().reason,
        ErrorReason::NamespaceLocked
    );
    let other_result = replica
        .replace_rows("delete", ReplacementMode::Delete, Ok(()))
        .await;
    assert_eq!(
        other_result.unwrap_err().reason,
        ErrorReason::NamespaceLocked
    );
    // Each attempt is cancelled later than the previous one.
    let mut duration = Duration::from_millis(1);
    while timeout(
        duration,
        replica.replace_rows("restore", ReplacementMode::Restore, Ok(())),
    )
    .await
    .is_err()
    {
        match replica.read_contents().await {
            Ok(contents) => assert_eq!(contents, expected),
            Err(error) => assert_eq!(error.reason, ErrorReason::NamespaceLocked),
        }
        duration = duration * 3 / 2;
    }
    assert_eq!(replica.read_contents().await.unwrap(), expected);
}

pub async fn a_redacted_log_keeps_its_cursors(test_database: TestDatabase) {
    let replica = test_database.start_replica().await;
    let other_replica = if test_database.is_shared() {
        Some(test_database.start_replica().await)
    } else {
        None
    };
    let reader = other_replica.as_ref().unwrap_or(&replica);
    replica.add_to_counter("first", 1).await;
    let cursor = reader.read_snapshot().await.get_cursor();
    for (name, amount) in [("secret", 1), ("kept", 1), ("secret", -1)] {
        replica.add_to_counter(name, amount).await;
    }
    let redact_event = |event: String| (!event.contains("secret")).then_some(event);
    replica
        .store
        .redact_log(&Namespace::default(), redact_event)
        .await
        .unwrap();
    replica.add_to_counter("last", 1).await;

    assert_eq!(
        reader.read_snapshot().await.state,
        replica.read_snapshot().await.state
    );
    let mut watch = reader.start_watch(&cursor).await;
    for expected in ["kept=1", "last=1"] {
        assert_eq!(receive_commit(&mut watch).await.unwrap().0, [expected]);
    }
    let count_sql = "SELECT count(*) FROM ledger_state WHERE row_path LIKE '%secret%'";
    assert_eq!(replica.query_count(count_sql).await, 0);
}
