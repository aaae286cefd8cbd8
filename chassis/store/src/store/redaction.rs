//! Removes deleted data from the copies that the store keeps: the log, and the stored responses of
//! idempotency keys.

use bytes::Bytes;
use copse_core::{
    Namespace, Result,
    state::{Context, EncodedRow, Key, StateMachine},
};
use prost::Message;

use super::Store;
use crate::{
    call::Call,
    idempotency::{self, StoredResponse},
    log_entry::LogEntry,
    sql::{NamespaceTables, RangeScan, RowTable, StoreTransaction, StoredRow},
};

impl<C: StateMachine> Store<C> {
    /// Clears each stored response whose encoding `is_deleted` accepts. A repeat of its call fails
    /// with `RESPONSE_DELETED`.
    pub async fn redact_responses(
        &self,
        namespace: &Namespace,
        is_deleted: impl Fn(&[u8]) -> bool + Sync,
    ) -> Result<()> {
        let (database, call) = (self.get_database(), Call::new_internal(namespace.clone()));
        let mut scan = RangeScan::new(
            namespace,
            RowTable::Archive,
            Some(&Key::new(idempotency::ROW_KIND)),
        );
        loop {
            let read_page = async {
                let mut connection = database.acquire_reader().await?;
                NamespaceTables::new(C::NAME, namespace, &mut connection)
                    .read_page(&mut scan)
                    .await
            };
            let Some(rows) = database.run_with_timeout(read_page).await? else {
                return Ok(());
            };
            let redact_row = |row: StoredRow| {
                let response: StoredResponse = EncodedRow(&row.body).decode().ok()?;
                is_deleted(&response.reply)
                    .then(|| (row.key, response.to_redacted(), row.expires_at))
            };
            let redacted_rows: Vec<_> = rows.into_iter().filter_map(redact_row).collect();
            if redacted_rows.is_empty() {
                continue;
            }
            let save_rows = move |_: &mut C, cx: &mut Context<C::Event>| {
                for (key, response, expires_at) in &redacted_rows {
                    cx.save_archive_row(key.clone(), response, *expires_at);
                }
                Ok(())
            };
            self.write(&call, save_rows).await?;
        }
    }

    /// Removes every earlier version of a resident row from the database, and replaces each logged
    /// event with the result of `redact_event`. Watch cursors stay valid.
    pub async fn redact_log(
        &self,
        namespace: &Namespace,
        redact_event: impl Fn(C::Event) -> Option<C::Event> + Sync,
    ) -> Result<()> {
        let redact_encoded_event = |event: &Bytes| {
            let event = redact_event(C::Event::decode(event.clone()).ok()?)?;
            Some(Bytes::from(event.encode_to_vec()))
        };
        let (database, last_revision) = (
            self.get_database(),
            self.write_checkpoint(namespace).await? - 1,
        );
        let mut revision = 0;
        while revision < last_revision {
            let mut transaction =
                StoreTransaction::for_writing(database.clone(), C::NAME, namespace.clone());
            // The lock prevents a concurrent redaction from restoring what this one removes.
            transaction.lock_namespace().await?;
            let redact_page = async {
                let mut tables = transaction.get_tables().await?;
                let oldest_revision = tables.find_oldest_revision().await?.unwrap_or(u64::MAX);
                let after_revision = revision.max(oldest_revision - 1).min(last_revision);
                let (entries, page_end) =
                    tables.read_log_page(after_revision, last_revision).await?;
                for entry in entries {
                    if let Some(entry) = redact_entry(entry, &redact_encoded_event) {
                        tables.replace_entry(&entry).await?;
                    }
                }
                transaction.commit().await?;
                Ok(page_end)
            };
            revision = database.run_with_timeout(redact_page).await?;
        }
        Ok(())
    }

    /// Removes deleted content from SQLite's write-ahead log. Call it after the last deletion.
    pub async fn erase_deleted_content(&self) {
        self.get_database().erase_deleted_content().await;
    }

    /// Commits until the state table includes a new revision, which it returns.
    async fn write_checkpoint(&self, namespace: &Namespace) -> Result<u64> {
        let (database, call) = (self.get_database(), Call::new_internal(namespace.clone()));
        let request_slice = |_: &mut C, cx: &mut Context<C::Event>| {
            cx.request_checkpoint();
            Ok(cx.get_revision())
        };
        let revision = self.write(&call, request_slice).await?;
        loop {
            let read_head = async {
                let mut connection = database.acquire_reader().await?;
                NamespaceTables::new(C::NAME, namespace, &mut connection)
                    .read_head()
                    .await
            };
            if database
                .run_with_timeout(read_head)
                .await?
                .checkpoint_revision
                >= revision
            {
                return Ok(revision);
            }
            self.write(&call, request_slice).await?;
        }
    }
}

/// Returns `entry` without its rows and with redacted events, or `None` if that changes nothing.
fn redact_entry(
    entry: LogEntry,
    redact_event: &impl Fn(&Bytes) -> Option<Bytes>,
) -> Option<LogEntry> {
    let events: Vec<_> = entry.events.iter().filter_map(redact_event).collect();
    (events != entry.events || !entry.rows.is_empty()).then(|| LogEntry {
        has_redacted_rows: entry.has_redacted_rows || !entry.rows.is_empty(),
        rows: Vec::new(),
        events,
        ..entry
    })
}
