//! The errors for corrupt stored data.

use std::fmt::Display;

use copse_proto::v1::ErrorReason;

use crate::Error;

pub const CORRUPT_STORE_MESSAGE: &str = "the store is corrupt; restore it from a backup";

/// Returns the `STORE_CORRUPT` error for a client. The caller logs the cause.
pub fn create_corrupt_store_error() -> Error {
    let message = format!("{CORRUPT_STORE_MESSAGE}. The server's log has the details");
    Error::new(ErrorReason::StoreCorrupt, message)
}

/// Logs that the stored `row` cannot be decoded, and returns the `STORE_CORRUPT` error.
pub fn create_corrupt_row_error(row: impl Display, cause: impl Into<anyhow::Error>) -> Error {
    let cause = cause.into();
    tracing::error!("{CORRUPT_STORE_MESSAGE}: {row} is unreadable: {cause:#}");
    create_corrupt_store_error()
}
