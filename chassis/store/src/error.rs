//! Classifies store errors, so that each error message states the cause and the fix.

use std::fmt;

use copse_core::{
    Error, limit,
    state::driver::{CORRUPT_STORE_MESSAGE, create_corrupt_store_error},
};
use copse_proto::v1::ErrorReason;
use tokio::time::error::Elapsed;

pub(crate) const CURRENT_RELEASE: &str = env!("CARGO_PKG_VERSION");

/// The error for a store whose `oldest_reader` is later than the current release.
#[derive(Debug)]
pub(crate) struct StoreTooNewError {
    pub oldest_reader: String,
}

impl fmt::Display for StoreTooNewError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "this store needs Copse {} or later, and this is {CURRENT_RELEASE}",
            self.oldest_reader
        )
    }
}

/// Error context that marks stored bytes as corrupt.
#[derive(Debug)]
pub(crate) struct CorruptionError;

impl fmt::Display for CorruptionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(CORRUPT_STORE_MESSAGE)
    }
}

const DISK_FULL_MESSAGE: &str = "the database's disk is full; free some space, then retry";
const UNAVAILABLE_MESSAGE: &str = "the database failed; retry";

pub(crate) fn is_lock_timeout(cause: &anyhow::Error) -> bool {
    has_code(cause, &["55P03"])
}

/// Whether `cause` is PostgreSQL's `insufficient_privilege`, or `invalid_schema_name` for a role
/// that may use no schema.
pub(crate) fn is_permission_denied(cause: &anyhow::Error) -> bool {
    has_code(cause, &["42501", "3F000"])
}

fn has_code(cause: &anyhow::Error, codes: &[&str]) -> bool {
    let error = cause
        .downcast_ref()
        .and_then(sqlx::Error::as_database_error);
    let code = error.and_then(|error| error.code());
    code.is_some_and(|code| codes.contains(&&*code))
}

fn classify_error(cause: &anyhow::Error) -> ErrorReason {
    let Some(error) = cause.downcast_ref::<sqlx::Error>() else {
        return match cause {
            _ if cause.is::<CorruptionError>() => ErrorReason::StoreCorrupt,
            _ if cause.is::<StoreTooNewError>() => ErrorReason::StoreTooNew,
            _ if cause.is::<Elapsed>() => ErrorReason::StoreUnavailable,
            _ => ErrorReason::Internal,
        };
    };
    let code = error.as_database_error().and_then(|error| error.code());
    match code.as_deref() {
        // SQLite's FULL and IOERR_SHMSIZE, then PostgreSQL's disk_full.
        Some("13" | "4874" | "53100") => ErrorReason::StoreFull,
        // SQLite's CORRUPT, CORRUPT_INDEX and NOTADB, then PostgreSQL's data_ and index_corrupted.
        Some("11" | "779" | "26" | "XX001" | "XX002") => ErrorReason::StoreCorrupt,
        _ => ErrorReason::StoreUnavailable,
    }
}

/// Logs `cause`, and returns an error that is safe to send to the client.
pub(crate) fn report_error(cause: anyhow::Error) -> Error {
    let reason = classify_error(&cause);
    let add_retry_hint =
        |message| format!("{message}, with the same idempotency-key if this was a write");
    let error = match reason {
        ErrorReason::StoreUnavailable => {
            tracing::warn!(%cause, "the database failed");
            return Error::new(reason, add_retry_hint(UNAVAILABLE_MESSAGE));
        }
        ErrorReason::StoreTooNew => {
            let message = format!(
                "{cause}, so this server has stopped serving; retry on another replica, and \
                 upgrade this one"
            );
            return Error::new(reason, message);
        }
        ErrorReason::StoreFull => Error::new(reason, add_retry_hint(DISK_FULL_MESSAGE)),
        ErrorReason::StoreCorrupt => create_corrupt_store_error(),
        _ => return Error::internal(cause),
    };
    tracing::error!("{:#}", add_operator_hint(cause));
    error
}

/// The error for a write whose task ended without reporting whether it committed.
pub(crate) fn create_unknown_outcome_error() -> Error {
    let message = "the write was interrupted, and may have been committed; retry with the same \
                   idempotency-key";
    Error::new(ErrorReason::StoreUnavailable, message)
}

pub(crate) fn create_locked_error(namespace: &copse_core::Namespace) -> Error {
    let message =
        format!("namespace {namespace} is being restored or deleted; retry after a delay");
    Error::new(ErrorReason::NamespaceLocked, message)
}

/// Returns the `OVERLOADED` error for a call that would exceed the `limit` of `namespace` on
/// `resource`.
pub(crate) fn create_overloaded_error(
    namespace: &copse_core::Namespace,
    resource: &str,
    limit: usize,
) -> Error {
    limit::create_overloaded_error(&format!(
        "namespace {namespace} has too many {resource}; the limit is {limit}"
    ))
}

/// Adds a hint for the operator to `cause` as context.
pub(crate) fn add_operator_hint(cause: anyhow::Error) -> anyhow::Error {
    match classify_error(&cause) {
        ErrorReason::StoreFull => cause.context(DISK_FULL_MESSAGE),
        ErrorReason::StoreCorrupt if !cause.is::<CorruptionError>() => {
            cause.context(CorruptionError)
        }
        _ => cause,
    }
}
