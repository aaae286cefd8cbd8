//! Leases of run bots, which the workflow service holds for one run. A run bot has no name and no
//! position in a tree.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::roster::state::{Context, Lease, Roster, RunId, build_release_key};

/// The retention period of a release tombstone. It only has to exceed the duration of an in-flight
/// `LeaseBots` call.
pub const RELEASE_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);

/// The tombstone of a run's lease.
#[derive(Serialize, Deserialize)]
struct ReleaseTombstone;

impl Roster {
    pub fn grant_lease(&mut self, cx: &mut Context, run_id: &RunId, lease: &Arc<Lease>) {
        let is_current = match self.leases().get(run_id) {
            Some(existing_lease) => existing_lease.version < lease.version,
            None => cx
                .get_archived::<ReleaseTombstone>(&build_release_key(run_id))
                .is_none(),
        };
        let version = lease.version;
        if is_current {
            self.save_lease(cx, run_id, lease);
            cx.log_debug(|| format!("stored lease version {version} of run {run_id}"));
        } else {
            cx.log_debug(|| {
                format!("ignored lease version {version} of run {run_id}: superseded or released")
            });
        }
    }

    pub fn release_lease(&mut self, cx: &mut Context, run_id: &RunId) {
        if self.delete_lease(cx, run_id) {
            cx.log_debug(|| format!("released the lease of run {run_id}"));
        }
        let expiry = cx.now() + RELEASE_RETENTION;
        cx.save_archive_row(build_release_key(run_id), &ReleaseTombstone, Some(expiry));
    }

    #[inline]
    pub(crate) fn is_leased(&self, run_id: &str, node: &str) -> bool {
        self.leases()
            .get(run_id)
            .is_some_and(|lease| lease.find_bot(node).is_some())
    }
}
