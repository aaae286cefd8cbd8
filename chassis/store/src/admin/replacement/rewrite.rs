//! The phases of a replacement that change rows. Each function returns `false` if another replica has
//! advanced the replacement.

use std::{mem, time::Duration};

use copse_core::{Result, state::RowClass};
use copse_proto::v1::ErrorReason;

use super::{Replacement, ReplacementMode};
use crate::{
    admin::{NamespaceAdmin, get_kind_prefix, upload::UploadReader},
    sql::{
        RangeScan, RowTable,
        chunks::ChunkedValues,
        replacements::{Phase, Progress, UploadPosition},
    },
};

/// The minimum remaining lifetime of a restored archive row. Expiry finds a row's descendants only
/// through it, so it must not expire before they are inserted.
const MIN_ROW_LIFETIME: Duration = Duration::from_mins(10);

impl NamespaceAdmin {
    /// Makes the log obsolete, and enters `Phase::Deleting`.
    pub(super) async fn detach_rows(&self, replacement: &Replacement) -> Result<bool> {
        // Clients may hold revisions up to that of the backup, for `at_least_revision`.
        let min_revision = match replacement.mode {
            ReplacementMode::Delete => 0,
            _ => {
                let header = self
                    .open_upload(replacement, UploadPosition::default())
                    .read_header()
                    .await;
                match header {
                    Err(error) if error.reason == ErrorReason::InvalidBackup => return Ok(false),
                    header => header?.revision,
                }
            }
        };
        let transition = (Phase::Locked.into(), Phase::Deleting.into());
        let Some(mut transaction) = self.begin_step(replacement, transition).await? else {
            return Ok(false);
        };
        let detach_head = async {
            transaction
                .get_tables()
                .await?
                .detach_head(min_revision)
                .await?;
            transaction.commit().await
        };
        self.database.run_with_timeout(detach_head).await?;
        Ok(true)
    }

    /// Deletes the log and every row that is not permanent, one page in each transaction.
    pub(super) async fn delete_rows(&self, replacement: &Replacement) -> Result<bool> {
        let (database, namespace) = (&self.database, &replacement.namespace);
        let mut read_transaction = self.begin_reading(namespace);
        let list_scans = async move {
            let (mut tables, mut scans) = (read_transaction.get_tables().await?, Vec::new());
            for table in [RowTable::State, RowTable::Archive] {
                for kind in tables.list_row_kinds(table).await? {
                    if table == RowTable::State || self.classify_key(&kind) != RowClass::Permanent {
                        scans.push(RangeScan::new(
                            namespace,
                            table,
                            Some(&get_kind_prefix(&kind)),
                        ));
                    }
                }
            }
            Ok(scans)
        };
        let mut scans = database.run_with_timeout(list_scans).await?;
        let progress = Phase::Deleting.into();
        loop {
            let Some(mut transaction) = self.begin_step(replacement, (progress, progress)).await?
            else {
                return Ok(false);
            };
            let delete_page = async {
                let mut tables = transaction.get_tables().await?;
                while let Some(scan) = scans.last_mut()
                    && !tables.delete_page(scan).await?
                {
                    scans.pop();
                }
                let is_finished = scans.is_empty() && !tables.delete_log_page().await?;
                if is_finished {
                    let transition = (progress, Phase::Inserting.into());
                    let now = database.clock.now();
                    tables
                        .advance_replacement(&replacement.operation_id, transition, now)
                        .await?;
                }
                transaction.commit().await?;
                Ok(is_finished)
            };
            if database.run_with_timeout(delete_page).await? {
                return Ok(true);
            }
        }
    }

    /// Inserts the upload's rows from `progress` on, if there is an upload, and unlocks the namespace.
    pub(super) async fn insert_rows(
        &self,
        replacement: &Replacement,
        mut progress: Progress,
    ) -> Result<bool> {
        if replacement.mode != ReplacementMode::Delete {
            match self.insert_pages(replacement, &mut progress).await {
                Ok(true) => {}
                // The upload is verified, so only a replica that has finished can have deleted it.
                Err(error) if error.reason == ErrorReason::InvalidBackup => return Ok(false),
                result => return result,
            }
        }
        self.write_last_commit(replacement, progress).await
    }

    async fn insert_pages(
        &self,
        replacement: &Replacement,
        progress: &mut Progress,
    ) -> Result<bool> {
        let (database, namespace) = (&self.database, &replacement.namespace);
        let mut reader = self.open_upload(replacement, progress.position);
        if progress.position == UploadPosition::default() {
            reader.read_header().await?;
        }
        loop {
            let page_start = reader.position;
            let (mut rows, is_last_page) = reader.read_page().await?;
            let mut chunked_values = ChunkedValues::new(database);
            let min_expiry = database.clock.now() + MIN_ROW_LIFETIME;
            for row in &mut rows {
                row.body = chunked_values.add_row(namespace, &row.key, &row.body);
                row.expires_at = row.expires_at.map(|expires_at| expires_at.max(min_expiry));
            }
            chunked_values
                .write_chunks(database, self.core_name)
                .await?;
            // A replica that continues after the last page inserts it again, which has no effect.
            let position = if is_last_page {
                page_start
            } else {
                reader.position
            };
            let new_progress = Progress {
                position,
                ..*progress
            };
            let Some(mut transaction) = self
                .begin_step(replacement, (*progress, new_progress))
                .await?
            else {
                return Ok(false);
            };
            let insert_page = async {
                transaction
                    .get_tables()
                    .await?
                    .insert_rows(&rows, &chunked_values)
                    .await?;
                transaction.commit().await
            };
            database.run_with_timeout(insert_page).await?;
            *progress = new_progress;
            if is_last_page {
                return Ok(true);
            }
        }
    }

    async fn write_last_commit(
        &self,
        replacement: &Replacement,
        progress: Progress,
    ) -> Result<bool> {
        let (database, namespace) = (&self.database, &replacement.namespace);
        let audit_event = replacement.audit_event.as_ref();
        let mut statements = self
            .operations
            .prepare_last_commit(namespace, audit_event)
            .await?;
        // The chunks are written first, because `prepare_commit` would end the transaction for them.
        let chunked_values =
            mem::replace(&mut statements.chunked_values, ChunkedValues::new(database));
        chunked_values
            .write_chunks(database, self.core_name)
            .await?;
        let Some(mut transaction) = self
            .begin_step(replacement, (progress, Phase::Done.into()))
            .await?
        else {
            return Ok(false);
        };
        let prepare_head = async {
            let mut tables = transaction.get_tables().await?;
            if replacement.mode == ReplacementMode::Delete {
                tables.mark_deleted().await?;
            }
            tables.verify_chunks(&chunked_values).await
        };
        database.run_with_timeout(prepare_head).await?;
        let commit = transaction.prepare_commit(statements).await?;
        database.run_with_timeout(commit).await?;
        self.operations.request_reload(namespace);
        let (core, mode) = (self.core_name, replacement.mode);
        tracing::info!(core, %namespace, ?mode, "replaced the rows of a namespace");
        Ok(true)
    }

    fn open_upload<'a>(
        &'a self,
        replacement: &'a Replacement,
        position: UploadPosition,
    ) -> UploadReader<'a> {
        UploadReader::new(
            self,
            &replacement.namespace,
            &replacement.operation_id,
            position,
        )
    }
}
