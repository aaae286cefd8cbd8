//! Reads a namespace's log in pages, and rewrites or deletes its entries.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use copse_core::state::Key;
use sqlx::Row;

use super::queries::{Head, NamespaceTables};
use crate::{error::CorruptionError, log_entry::LogEntry};

const MAX_PAGE_ENTRIES: u64 = 128;
/// The size limit of a page. The page ends with the entry that reaches it.
const MAX_PAGE_BYTES: i64 = 512 << 10;

impl NamespaceTables<'_> {
    /// Returns the first entries in `after_revision + 1..=last_revision`, and the revision at which
    /// the page ends.
    pub async fn read_log_page(
        &mut self,
        after_revision: u64,
        last_revision: u64,
    ) -> Result<(Vec<LogEntry>, u64)> {
        let page_end = last_revision.min(after_revision + MAX_PAGE_ENTRIES);
        let page_end = self
            .find_last_revision_within(after_revision, page_end, MAX_PAGE_BYTES)
            .await?;
        Ok((self.read_entries(after_revision, page_end).await?, page_end))
    }

    /// Returns the last version of each resident row that changed after the checkpoint of `head`.
    /// `None` is a deletion.
    pub async fn read_unsaved_rows(&mut self, head: Head) -> Result<BTreeMap<Key, Option<Bytes>>> {
        let (mut rows, mut revision) = (BTreeMap::new(), head.checkpoint_revision);
        while revision < head.position.revision {
            let (entries, page_end) = self.read_log_page(revision, head.position.revision).await?;
            if entries.len() as u64 != page_end - revision {
                let (table_prefix, namespace) = (self.table_prefix, self.namespace);
                let cause =
                    anyhow!("the {table_prefix} log of namespace {namespace} has lost entries");
                return Err(cause.context(CorruptionError));
            }
            for row in entries.into_iter().flat_map(|entry| entry.rows) {
                rows.insert(Key::from_stored(row.key), row.body);
            }
            revision = page_end;
        }
        Ok(rows)
    }

    /// Returns the revision of the oldest retained entry, if there is one.
    pub async fn find_oldest_revision(&mut self) -> Result<Option<u64>> {
        let select_query = self.create_namespace_query(format!(
            "SELECT revision FROM {}_log WHERE namespace = $1 ORDER BY revision LIMIT 1",
            self.table_prefix
        ));
        let row = select_query.fetch_all(&mut *self.connection).await?.pop();
        let revision = row.map(|row| row.try_get::<i64, _>(0)).transpose()?;
        Ok(revision.map(|revision| revision as u64))
    }

    /// Overwrites the stored entry that has the revision of `entry`.
    pub async fn replace_entry(&mut self, entry: &LogEntry) -> Result<()> {
        let (compressed_entry, size) = entry.compress();
        self.create_namespace_query(format!(
            "UPDATE {}_log SET size = $3, entry = $4 WHERE namespace = $1 AND revision = $2",
            self.table_prefix
        ))
        .bind(entry.revision as i64)
        .bind(size as i64)
        .bind(compressed_entry)
        .execute(&mut *self.connection)
        .await?;
        Ok(())
    }

    /// Deletes the oldest page of the log. Returns `false` if the log is empty.
    pub async fn delete_log_page(&mut self) -> Result<bool> {
        let Some(oldest_revision) = self.find_oldest_revision().await? else {
            return Ok(false);
        };
        let (after_revision, last_revision) =
            (oldest_revision - 1, oldest_revision + MAX_PAGE_ENTRIES);
        let page_end = self
            .find_last_revision_within(after_revision, last_revision, MAX_PAGE_BYTES)
            .await?;
        self.create_namespace_query(format!(
            "DELETE FROM {}_log WHERE namespace = $1 AND revision <= $2",
            self.table_prefix
        ))
        .bind(page_end as i64)
        .execute(&mut *self.connection)
        .await?;
        Ok(true)
    }
}
