//! Streams one namespace's rows from a single read transaction, which blocks no writer.

use std::time::Duration;

use bytes::Bytes;
use copse_core::{
    Error, Namespace, Result, limit,
    state::{Key, RowClass},
};
use copse_proto::v1::{BackUpNamespaceResponse, ErrorReason};
use tokio::{sync::mpsc, time::timeout};

use super::{
    NamespaceAdmin,
    format::{Header, MAX_BLOCK_BYTES, Row, StreamEncoder},
};
use crate::{
    error::create_locked_error,
    sql::{self, RangeScan, RowTable, StoredRow},
};

/// The maximum wait for a backup permit, and for the client to accept a page. It is below
/// PostgreSQL's idle timeout for read transactions.
const STALL_TIMEOUT: Duration = Duration::from_secs(25);

/// Encodes rows, and sends each full block.
struct BlockSender<'a> {
    admin: &'a NamespaceAdmin,
    encoder: StreamEncoder,
    sender: &'a mpsc::Sender<BackUpNamespaceResponse>,
}

impl BlockSender<'_> {
    async fn send_row(&mut self, row: StoredRow) -> Result<()> {
        if self.admin.classify_key(row.key.as_str()) != RowClass::Derived {
            self.encoder.append_record(&Row::from(row));
        }
        self.send_blocks(MAX_BLOCK_BYTES).await
    }

    /// Sends a resident row from the log, unless `body` is `None`.
    async fn send_unsaved_row(&mut self, (key, body): (Key, Option<Bytes>)) -> Result<()> {
        let Some(body) = body else {
            return Ok(());
        };
        let (table, expires_at) = (RowTable::State, None);
        self.send_row(StoredRow {
            table,
            key,
            body,
            expires_at,
        })
        .await
    }

    async fn send_blocks(&mut self, min_bytes: usize) -> Result<()> {
        while let Some(block) = self.encoder.take_block(min_bytes) {
            let (core, data) = (self.admin.core_name.into(), block.into());
            let response = BackUpNamespaceResponse { core, data };
            if self
                .sender
                .send_timeout(response, STALL_TIMEOUT)
                .await
                .is_err()
            {
                let message =
                    format!("the client read nothing of the backup for {STALL_TIMEOUT:?}");
                return Err(Error::new(ErrorReason::TimedOut, message));
            }
        }
        Ok(())
    }
}

impl NamespaceAdmin {
    /// Sends the blocks of a snapshot of `namespace` to `sender`.
    pub async fn export_namespace(
        &self,
        namespace: &Namespace,
        sender: &mpsc::Sender<BackUpNamespaceResponse>,
    ) -> Result<()> {
        let database = &self.database;
        let _permit = timeout(STALL_TIMEOUT, database.backup_permits.acquire())
            .await
            .map_err(|_| limit::create_overloaded_error("too many backups are running"))?;
        let mut transaction = self.begin_reading(namespace);
        let mut tables = database.run_with_timeout(transaction.get_tables()).await?;
        let head = database.run_with_timeout(tables.read_head()).await?;
        let (is_locked, _) = database
            .run_with_timeout(tables.read_replacement_status())
            .await?;
        if is_locked {
            return Err(create_locked_error(namespace));
        }
        let (store_format, oldest_reader) = sql::get_current_format();
        let encoder = StreamEncoder::new(&Header {
            core_name: self.core_name.into(),
            store_format,
            oldest_reader: oldest_reader.into(),
            revision: head.position.revision,
        });
        let mut blocks = BlockSender {
            admin: self,
            encoder,
            sender,
        };

        // The resident rows are the state table, overlaid with the log since its checkpoint.
        let mut unsaved_rows = database
            .run_with_timeout(tables.read_unsaved_rows(head))
            .await?;
        let mut scan = RangeScan::new(namespace, RowTable::State, None);
        while let Some(rows) = database
            .run_with_timeout(tables.read_page(&mut scan))
            .await?
        {
            for row in rows {
                let is_current = !unsaved_rows.contains_key(&row.key);
                while unsaved_rows
                    .first_key_value()
                    .is_some_and(|(key, _)| *key <= row.key)
                    && let Some(unsaved_row) = unsaved_rows.pop_first()
                {
                    blocks.send_unsaved_row(unsaved_row).await?;
                }
                if is_current {
                    blocks.send_row(row).await?;
                }
            }
        }
        for unsaved_row in unsaved_rows {
            blocks.send_unsaved_row(unsaved_row).await?;
        }

        let (now, mut expired_key) = (database.clock.now(), None::<Key>);
        let mut scan = RangeScan::new(namespace, RowTable::Archive, None);
        while let Some(rows) = database
            .run_with_timeout(tables.read_page(&mut scan))
            .await?
        {
            for row in rows {
                if expired_key
                    .as_ref()
                    .is_some_and(|key| row.key.is_within(key))
                {
                    continue;
                }
                if row.expires_at.is_some_and(|expires_at| expires_at <= now) {
                    expired_key = Some(row.key);
                } else {
                    blocks.send_row(row).await?;
                }
            }
        }
        drop(transaction);
        blocks.encoder.append_trailer();
        blocks.send_blocks(1).await
    }
}
