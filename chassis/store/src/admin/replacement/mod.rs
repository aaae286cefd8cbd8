//! Replaces a namespace's rows with those of an upload, or with none.
//!
//! A replacement spans many transactions, so the namespace is locked meanwhile: no replica loads it.
//! Each transaction also advances the replacement's record with a compare-and-swap, so any replica
//! can continue it, and no step is repeated.
//!
//! The state machines of a namespace form a chain. Each one locks, waits for the rest of the chain to
//! be replaced, and only then deletes its rows. So once one of them has changed, none can reject.

mod rewrite;

use std::time::Duration;

use copse_core::{Error, Namespace, Result};
use copse_proto::v1::{AuditEvent, ErrorReason};
use futures_util::future::BoxFuture;
use prost::Message;

use super::NamespaceAdmin;
use crate::{
    call::Call,
    error::create_locked_error,
    namespace::check_namespace_count,
    sql::{
        StoreTransaction,
        replacements::{self, Phase, Progress, ReplacementRecord},
    },
};

/// The time without progress after which another replica continues a replacement.
const TAKEOVER_DELAY: Duration = Duration::from_secs(5);
/// The delay before a replica that lost a compare-and-swap reads the record again.
const CONFLICT_DELAY: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplacementMode {
    /// Restores the upload, unless the namespace has data.
    RestoreIfEmpty,
    Restore,
    Delete,
}

/// One restore or deletion of one namespace.
#[derive(Clone, Debug)]
pub struct Replacement {
    pub namespace: Namespace,
    pub operation_id: String,
    pub mode: ReplacementMode,
    /// The event to record in the last commit.
    pub audit_event: Option<AuditEvent>,
}

/// The stored form of a `Replacement`, without its key.
#[derive(Message)]
struct StoredRequest {
    #[prost(bool, tag = 1)]
    has_upload: bool,
    #[prost(bool, tag = 2)]
    requires_empty: bool,
    #[prost(message, optional, tag = 3)]
    audit_event: Option<AuditEvent>,
}

impl Replacement {
    /// Creates the replacement that `call` requests, with that call's audit event.
    pub fn from_call(call: &Call, operation_id: String, mode: ReplacementMode) -> Self {
        let actor = call.actor.as_deref().cloned().unwrap_or_default();
        let audit_event = call.audit_describer.as_ref().map(|describer| AuditEvent {
            holder: actor.holder.into(),
            token_kind: actor.token_kind.into(),
            ..describer.describe_call(&[])
        });
        Self {
            namespace: call.namespace.clone(),
            operation_id,
            mode,
            audit_event,
        }
    }

    fn from_record(record: ReplacementRecord) -> anyhow::Result<Self> {
        let request = StoredRequest::decode(&record.encoded_request[..])?;
        Ok(Self {
            namespace: record.namespace,
            operation_id: record.operation_id,
            mode: match (request.has_upload, request.requires_empty) {
                (true, true) => ReplacementMode::RestoreIfEmpty,
                (true, false) => ReplacementMode::Restore,
                (false, _) => ReplacementMode::Delete,
            },
            audit_event: request.audit_event,
        })
    }

    fn encode_request(&self) -> Vec<u8> {
        let request = StoredRequest {
            has_upload: self.mode != ReplacementMode::Delete,
            requires_empty: self.mode == ReplacementMode::RestoreIfEmpty,
            audit_event: self.audit_event.clone(),
        };
        request.encode_to_vec()
    }

    /// Whether `error` is final, and means that the replacement changed no state machine.
    pub fn is_rejection(error: &Error) -> bool {
        use ErrorReason::{InvalidBackup, LimitReached, NamespaceNotEmpty};
        matches!(
            error.reason,
            InvalidBackup | LimitReached | NamespaceNotEmpty
        )
    }
}

impl NamespaceAdmin {
    /// Starts or continues `request`, and returns once it is complete. `replace_rest` does the same
    /// for the rest of the chain. After an error that is not a [rejection](Replacement::is_rejection),
    /// the namespace may stay locked until a later call completes the replacement.
    pub async fn replace_namespace<'a>(
        &self,
        request: &Replacement,
        replace_rest: &(dyn Fn(Replacement) -> BoxFuture<'a, Result<()>> + Sync),
    ) -> Result<()> {
        let namespace = &request.namespace;
        let _guard = self.locks.get_mutex(namespace).lock_owned().await;
        let mut rejection = None;
        loop {
            let Some((replacement, progress)) = self.read_replacement(request).await? else {
                match self.verify_and_lock(request).await {
                    Err(error) if Replacement::is_rejection(&error) => rejection = Some(error),
                    result => {
                        result?;
                        continue;
                    }
                }
                // Another replica may have accepted the same request, so the record decides.
                self.discard_upload(namespace, &request.operation_id)
                    .await?;
                continue;
            };
            let has_advanced = match progress.phase {
                Phase::Locked => match self.decide_outcome(&replacement, replace_rest).await {
                    Ok(()) => self.detach_rows(&replacement).await?,
                    Err(error) if Replacement::is_rejection(&error) => {
                        rejection = Some(error);
                        self.unlock_namespace(&replacement).await?
                    }
                    Err(error) => return Err(error),
                },
                Phase::Deleting => self.delete_rows(&replacement).await?,
                Phase::Inserting => self.insert_rows(&replacement, progress).await?,
                Phase::Done => {
                    self.clean_up(&replacement).await;
                    return Ok(());
                }
                Phase::Rejected => {
                    self.discard_upload(namespace, &request.operation_id)
                        .await?;
                    let message =
                        "this operation_id was rejected or has expired; start again with a new one";
                    return Err(rejection
                        .unwrap_or_else(|| Error::new(ErrorReason::InvalidBackup, message)));
                }
            };
            if !has_advanced {
                tokio::time::sleep(CONFLICT_DELAY).await;
            }
        }
    }

    /// Returns the unfinished replacements that no replica appears to be running.
    pub async fn list_stalled_replacements(&self) -> Result<Vec<Replacement>> {
        let database = &self.database;
        let query = async {
            let mut connection = database.acquire_reader().await?;
            let updated_by = database.clock.now() - TAKEOVER_DELAY;
            let records = replacements::list_stalled_replacements(
                &mut connection,
                self.core_name,
                updated_by,
            );
            records
                .await?
                .into_iter()
                .map(Replacement::from_record)
                .collect()
        };
        let mut stalled_replacements: Vec<_> = database.run_with_timeout(query).await?;
        stalled_replacements.retain(|replacement| {
            self.locks
                .get_mutex(&replacement.namespace)
                .try_lock()
                .is_ok()
        });
        Ok(stalled_replacements)
    }

    /// Returns the stored replacement that has the operation id of `request`.
    async fn read_replacement(
        &self,
        request: &Replacement,
    ) -> Result<Option<(Replacement, Progress)>> {
        let mut transaction = self.begin_reading(&request.namespace);
        let query = async {
            let mut tables = transaction.get_tables().await?;
            let Some(record) = tables.read_replacement(&request.operation_id).await? else {
                return Ok(None);
            };
            let progress = record.progress;
            Ok(Some((Replacement::from_record(record)?, progress)))
        };
        self.database.run_with_timeout(query).await
    }

    async fn verify_and_lock(&self, request: &Replacement) -> Result<()> {
        let (database, namespace) = (&self.database, &request.namespace);
        if request.mode != ReplacementMode::Delete {
            self.check_empty(request).await?;
            self.check_namespace_limit(namespace).await?;
            self.verify_upload(namespace, &request.operation_id).await?;
        }
        let _suspension = self.operations.suspend_writer(namespace).await?;
        let mut transaction = self.begin_writing(namespace);
        let (_, now) = transaction.lock_namespace().await?;
        let lock_namespace = async {
            let mut tables = transaction.get_tables().await?;
            let (is_locked, _) = tables.read_replacement_status().await?;
            let (operation_id, encoded_request) = (&request.operation_id, request.encode_request());
            if !tables
                .insert_replacement(operation_id, Phase::Locked, encoded_request, now)
                .await?
            {
                return Ok(Ok(()));
            }
            if is_locked {
                return Ok(Err(create_locked_error(namespace)));
            }
            tables.invert_commit_id().await?;
            transaction.commit().await.map(Ok)
        };
        database.run_with_timeout(lock_namespace).await?
    }

    async fn check_empty(&self, request: &Replacement) -> Result<()> {
        let namespace = &request.namespace;
        if request.mode != ReplacementMode::RestoreIfEmpty {
            return Ok(());
        }
        if self.describe_namespace(namespace).await?.has_data {
            let message = format!(
                "namespace {namespace} has data, which a restore would delete; set replace to allow that"
            );
            return Err(Error::new(ErrorReason::NamespaceNotEmpty, message));
        }
        Ok(())
    }

    async fn check_namespace_limit(&self, namespace: &Namespace) -> Result<()> {
        let mut transaction = self.begin_reading(namespace);
        let query = async {
            let mut tables = transaction.get_tables().await?;
            let (_, deleted_revision) = tables.read_replacement_status().await?;
            Ok(tables.read_head().await?.position.revision == deleted_revision)
        };
        if self.database.run_with_timeout(query).await? {
            check_namespace_count(&mut transaction).await??;
        }
        Ok(())
    }

    /// Succeeds if the locked namespace is to be replaced, which the rest of the chain then has been.
    async fn decide_outcome<'a>(
        &self,
        replacement: &Replacement,
        replace_rest: &(dyn Fn(Replacement) -> BoxFuture<'a, Result<()>> + Sync),
    ) -> Result<()> {
        // A write may have preceded the lock.
        self.check_empty(replacement).await?;
        replace_rest(Replacement {
            audit_event: None,
            ..replacement.clone()
        })
        .await
    }

    /// Ends a replacement that has changed no row. Returns `false` if another replica advanced it.
    async fn unlock_namespace(&self, replacement: &Replacement) -> Result<bool> {
        let transition = (Phase::Locked.into(), Phase::Rejected.into());
        let Some(mut transaction) = self.begin_step(replacement, transition).await? else {
            return Ok(false);
        };
        let unlock_namespace = async {
            transaction.get_tables().await?.invert_commit_id().await?;
            transaction.commit().await
        };
        self.database.run_with_timeout(unlock_namespace).await?;
        self.operations.request_reload(&replacement.namespace);
        Ok(true)
    }

    /// Begins a write transaction that makes `transition`. Returns `None` if another replica has
    /// advanced the replacement.
    async fn begin_step(
        &self,
        replacement: &Replacement,
        transition: (Progress, Progress),
    ) -> Result<Option<StoreTransaction>> {
        let mut transaction = self.begin_writing(&replacement.namespace);
        let (_, now) = transaction.lock_namespace().await?;
        let advance_record = async {
            let mut tables = transaction.get_tables().await?;
            tables
                .advance_replacement(&replacement.operation_id, transition, now)
                .await
        };
        let has_advanced = self.database.run_with_timeout(advance_record).await?;
        Ok(has_advanced.then_some(transaction))
    }

    /// Deletes the copies of old and new rows that a completed replacement leaves. A failure is
    /// logged, and `delete_expired_operations` deletes the upload later.
    async fn clean_up(&self, replacement: &Replacement) {
        let namespace = &replacement.namespace;
        let _ = match replacement.mode {
            ReplacementMode::Delete => self.discard_uploads(Some(namespace)).await,
            _ => {
                self.discard_upload(namespace, &replacement.operation_id)
                    .await
            }
        };
        self.database.erase_deleted_content().await;
    }
}
