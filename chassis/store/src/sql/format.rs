//! Checks that this release may use a store, by the `oldest_reader` in `copse_formats`.
//!
//! On PostgreSQL a newer release can migrate the store while this one runs. So each query that a
//! response or a commit depends on also selects `oldest_reader`, in the same statement.

use anyhow::{Context, Result, ensure};

use crate::error::{CURRENT_RELEASE, CorruptionError, StoreTooNewError};

/// Fails with [`StoreTooNewError`] if `oldest_reader` is later than `CURRENT_RELEASE`.
pub(crate) fn check_oldest_reader(oldest_reader: &str) -> Result<()> {
    ensure!(
        parse_release(oldest_reader).context(CorruptionError)? <= parse_release(CURRENT_RELEASE)?,
        StoreTooNewError {
            oldest_reader: oldest_reader.into()
        }
    );
    Ok(())
}

fn parse_release(version: &str) -> Result<Vec<u32>> {
    let numbers = version.split(['.', '-']).take(3).map(str::parse);
    numbers
        .collect::<Result<_, _>>()
        .with_context(|| format!("{version:?} is not a release"))
}
