//! Stores the blocks of a backup apart from the namespace, verifies them, and reads their rows.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use copse_core::{Error, Namespace, Result, state::Key};
use copse_proto::v1::ErrorReason;
use copse_runtime::run_blocking;
use prost::Message;
use ring::digest::{self, SHA256, SHA256_OUTPUT_LEN};

use super::{
    NamespaceAdmin,
    format::{Header, MAX_RECORD_BYTES, Row},
};
use crate::{
    error::CURRENT_RELEASE,
    panics::catch_panic,
    sql::{
        self, NamespaceTables, RowTable, StoredRow,
        replacements::{self, Phase, UploadPosition},
    },
};

/// The time after its newest block at which an unused upload is deleted.
const UPLOAD_RETENTION: Duration = Duration::from_hours(1);
/// The time for which a finished replacement's `operation_id` is recognized.
const RECORD_RETENTION: Duration = Duration::from_hours(24);
/// The multiple of the quota that a restored namespace may hold. Work in progress can exceed the
/// quota, so a backup can too.
const QUOTA_FACTOR: usize = 2;
const MAX_REVISION: u64 = 1 << 53;
const MAX_PAGE_ROWS: usize = 1024;
/// The size limit of a page of rows. The page ends with the row that reaches it.
const MAX_PAGE_BYTES: usize = 1 << 20;

/// Reads the stream in one upload's blocks.
pub(super) struct UploadReader<'a> {
    admin: &'a NamespaceAdmin,
    namespace: &'a Namespace,
    operation_id: &'a str,
    pub position: UploadPosition,
    /// The block at `position.block_index`, once it has been fetched.
    block: Option<Bytes>,
    /// The digest of the bytes that have been read, if the reader verifies them.
    digest: Option<digest::Context>,
}

impl<'a> UploadReader<'a> {
    pub fn new(
        admin: &'a NamespaceAdmin,
        namespace: &'a Namespace,
        operation_id: &'a str,
        position: UploadPosition,
    ) -> Self {
        Self {
            admin,
            namespace,
            operation_id,
            position,
            block: None,
            digest: None,
        }
    }

    pub async fn read_header(&mut self) -> Result<Header> {
        let record = self.read_record().await?;
        Header::decode(record).map_err(|cause| self.create_error(cause))
    }

    /// Returns the next rows, and whether they are the last.
    pub async fn read_page(&mut self) -> Result<(Vec<StoredRow>, bool)> {
        let (mut rows, mut page_bytes) = (Vec::new(), 0);
        while rows.len() < MAX_PAGE_ROWS && page_bytes < MAX_PAGE_BYTES {
            let record = self.read_record().await?;
            if record.is_empty() {
                return Ok((rows, true));
            }
            page_bytes += record.len();
            let row = Row::decode(record).map_err(|cause| self.create_error(cause))?;
            rows.push(
                row.into_stored()
                    .map_err(|cause| self.create_error(cause))?,
            );
        }
        Ok((rows, false))
    }

    async fn read_record(&mut self) -> Result<Bytes> {
        let length = self.read_bytes(size_of::<u32>()).await?.get_u32() as usize;
        if length > MAX_RECORD_BYTES {
            return Err(self.create_error(format!(
                "a row has {length} bytes; the limit is {MAX_RECORD_BYTES}"
            )));
        }
        self.read_bytes(length).await
    }

    async fn read_bytes(&mut self, length: usize) -> Result<Bytes> {
        // The buffer grows with the blocks, so a false `length` allocates nothing.
        let mut bytes = BytesMut::new();
        while bytes.len() < length {
            let block = match self.block.take() {
                Some(block) => block,
                None => self.fetch_block().await?,
            };
            let start = self.position.block_offset;
            let end = block.len().min(start + length - bytes.len());
            bytes.extend_from_slice(&block[start..end]);
            if end < block.len() {
                (self.position.block_offset, self.block) = (end, Some(block));
            } else {
                self.position.block_offset = 0;
                self.position.block_index += 1;
            }
        }
        if let Some(digest) = &mut self.digest {
            digest.update(&bytes);
        }
        Ok(bytes.freeze())
    }

    async fn fetch_block(&self) -> Result<Bytes> {
        let (database, block_index) = (&self.admin.database, self.position.block_index);
        let query = async {
            let mut connection = database.acquire_reader().await?;
            let mut tables =
                NamespaceTables::new(self.admin.core_name, self.namespace, &mut connection);
            tables.read_block(self.operation_id, block_index).await
        };
        let block = database.run_with_timeout(query).await?;
        block.ok_or_else(|| self.create_error(format!("block {block_index} was not uploaded")))
    }

    fn create_error(&self, cause: impl std::fmt::Display) -> Error {
        let (core_name, namespace) = (self.admin.core_name, self.namespace);
        let message =
            format!("the {core_name} backup of namespace {namespace} cannot be restored: {cause}");
        Error::new(ErrorReason::InvalidBackup, message)
    }

    async fn verify_header(&mut self) -> Result<()> {
        let header = self.read_header().await?;
        if header.core_name != self.admin.core_name || header.revision > MAX_REVISION {
            return Err(self.create_error("its header is not that of this core"));
        }
        sql::check_oldest_reader(&header.oldest_reader).map_err(|_| {
            self.create_error(format!(
                "its format {} needs Copse {:.32} or later, and this is {CURRENT_RELEASE}",
                header.store_format, header.oldest_reader
            ))
        })
    }

    async fn verify_checksum(&mut self) -> Result<()> {
        let digest = self.digest.take().expect("the reader verifies").finish();
        if self.read_bytes(SHA256_OUTPUT_LEN).await?[..] != *digest.as_ref() {
            return Err(self.create_error("its checksum does not match its content"));
        }
        Ok(())
    }
}

impl NamespaceAdmin {
    pub async fn upload_block(
        &self,
        namespace: &Namespace,
        operation_id: &str,
        block_index: u32,
        block: Vec<u8>,
    ) -> Result<()> {
        let (mut transaction, now) = (self.begin_writing(namespace), self.database.clock.now());
        let insert_block = async {
            let mut tables = transaction.get_tables().await?;
            tables
                .insert_block(operation_id, block_index, block, now)
                .await?;
            transaction.commit().await
        };
        self.database.run_with_timeout(insert_block).await
    }

    /// Checks everything that could make the upload fail after the old rows have been deleted.
    pub(super) async fn verify_upload(
        &self,
        namespace: &Namespace,
        operation_id: &str,
    ) -> Result<()> {
        let mut reader =
            UploadReader::new(self, namespace, operation_id, UploadPosition::default());
        reader.digest = Some(digest::Context::new(&SHA256));
        reader.verify_header().await?;
        let (mut loader, mut row_bytes) = (self.operations.create_state_loader(), 0);
        let max_bytes = self.database.get_namespace_quota() * QUOTA_FACTOR;
        let mut previous_row: Option<(RowTable, Key)> = None;
        loop {
            let (rows, is_last_page) = reader.read_page().await?;
            let load_rows = || {
                for StoredRow {
                    table, key, body, ..
                } in rows
                {
                    if table == RowTable::State {
                        row_bytes += key.as_str().len() + body.len();
                        let result = loader.load_row(&key, &body);
                        result.map_err(|cause| format!("row {key} is unreadable: {cause:#}"))?;
                    }
                    let current_row = Some((table, key));
                    if current_row <= previous_row {
                        return Err("its rows are not in order".to_owned());
                    }
                    previous_row = current_row;
                }
                if is_last_page {
                    loader.finish_loading();
                }
                Ok(row_bytes + loader.get_derived_size())
            };
            let resident_bytes = run_blocking(|| catch_panic("a backup's verification", load_rows))
                .unwrap_or_else(|_| Err("its rows are inconsistent".to_owned()))
                .map_err(|cause| reader.create_error(cause))?;
            if resident_bytes > max_bytes {
                let message = format!(
                    "the backup of namespace {namespace} has over {max_bytes} bytes of resident {} data, \
                     which is {QUOTA_FACTOR} times the quota; raise the server's --namespace-quota",
                    self.core_name
                );
                return Err(Error::new(ErrorReason::LimitReached, message));
            }
            if is_last_page {
                run_blocking(|| drop(loader));
                return reader.verify_checksum().await;
            }
        }
    }

    /// Deletes the blocks of `operation_id`, unless its replacement is in progress. No replacement
    /// can start with that id afterwards.
    pub async fn discard_upload(&self, namespace: &Namespace, operation_id: &str) -> Result<()> {
        loop {
            let (mut transaction, now) = (self.begin_writing(namespace), self.database.clock.now());
            let delete_blocks = async {
                let mut tables = transaction.get_tables().await?;
                tables
                    .insert_replacement(operation_id, Phase::Rejected, Vec::new(), now)
                    .await?;
                let record = tables.read_replacement(operation_id).await?;
                let phase = record.map(|record| record.progress.phase);
                let has_deleted = matches!(phase, Some(Phase::Done | Phase::Rejected))
                    && tables.delete_blocks(operation_id).await?;
                transaction.commit().await?;
                Ok(has_deleted)
            };
            if !self.database.run_with_timeout(delete_blocks).await? {
                return Ok(());
            }
        }
    }

    /// Discards every upload of `deleted_namespace`, and every upload older than `UPLOAD_RETENTION`.
    pub(super) async fn discard_uploads(
        &self,
        deleted_namespace: Option<&Namespace>,
    ) -> Result<()> {
        let (database, now) = (&self.database, self.database.clock.now());
        let query = async {
            let mut connection = database.acquire_reader().await?;
            replacements::list_uploads(&mut connection, self.core_name).await
        };
        for (namespace, operation_id, uploaded_at) in database.run_with_timeout(query).await? {
            if Some(&namespace) == deleted_namespace || uploaded_at + UPLOAD_RETENTION < now {
                self.discard_upload(&namespace, &operation_id).await?;
            }
        }
        Ok(())
    }

    /// Deletes abandoned uploads, and the old records of finished replacements.
    pub async fn delete_expired_operations(&self) -> Result<()> {
        self.discard_uploads(None).await?;
        let finished_before = self.database.clock.now() - RECORD_RETENTION;
        let delete_records = async {
            let mut transaction = self.database.begin_write().await?;
            replacements::delete_finished_replacements(
                &mut transaction,
                self.core_name,
                finished_before,
            )
            .await?;
            Ok(transaction.commit().await?)
        };
        self.database.run_with_timeout(delete_records).await
    }
}
