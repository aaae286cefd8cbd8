//! The limits on one state machine's stored data: the size of a namespace, and the number of
//! namespaces.

use copse_core::{
    Error, Result, limit,
    state::{StateMachine, driver::ChangedRows},
};
use copse_proto::v1::ErrorReason;

use super::resident_rows::{ResidentRows, get_row_size};
use crate::sql::StoreTransaction;

/// The limit on the number of namespaces. Replicas that create namespaces concurrently may exceed
/// it slightly.
pub(super) const MAX_NAMESPACES: usize = 10_000;

/// Rejects a command whose `changed_rows` are larger than their previous versions, if the namespace
/// exceeds `quota_bytes`. `old_bytes` and `new_bytes` are the derived bytes before and after the
/// command, which also count. Within the quota, no row is encoded.
pub(super) fn check_quota<C: StateMachine>(
    rows: &ResidentRows,
    quota_bytes: usize,
    changed_rows: ChangedRows<'_>,
    (mut old_bytes, mut new_bytes): (usize, usize),
) -> Result<()> {
    let total_bytes = rows.get_total_bytes() + old_bytes;
    if total_bytes <= quota_bytes {
        return Ok(());
    }
    for (key, body) in changed_rows.encode_rows() {
        old_bytes += rows.get_size(key);
        new_bytes += get_row_size(key, body.as_deref());
    }
    if new_bytes <= old_bytes {
        return Ok(());
    }
    let message = format!(
        "this namespace holds {total_bytes} bytes of {} data, its quota is {quota_bytes} bytes, and \
         this call would add {}; delete data, let work finish, or raise the server's \
         --namespace-quota",
        C::NAME,
        new_bytes - old_bytes
    );
    Err(Error::new(ErrorReason::LimitReached, message))
}

/// Checks `MAX_NAMESPACES` before a namespace's first commit. The inner error rejects that commit.
pub(crate) async fn check_namespace_count(
    transaction: &mut StoreTransaction,
) -> Result<Result<()>> {
    let database = transaction.database.clone();
    let query = async { transaction.get_tables().await?.count_namespaces().await };
    let namespace_count = database.run_with_timeout(query).await? + 1;
    let hint = "use one that exists, or delete one";
    Ok(limit::check_stored_count(
        "namespaces",
        namespace_count,
        MAX_NAMESPACES,
        hint,
    ))
}
