//! Limits the bots that the steps of one run and its descendants create.

use std::time::Duration;

use copse_core::{Error, Result, state::Key};
use copse_proto::v1::ErrorReason;

use crate::roster::state::{Context, Roster, RosterTransaction};

const MAX_BOTS_PER_RUN: usize = 50;
/// How long a run's count is kept after its last creation.
const COUNT_RETENTION: Duration = Duration::from_hours(90 * 24);

impl Roster {
    /// Like `run_transaction`, but counts the bots that `create_fn` adds against `root_run_id`, the
    /// top-level run of the calling step, if there is one.
    pub fn run_creation<T>(
        &mut self,
        cx: &mut Context,
        root_run_id: Option<&str>,
        create_fn: impl FnOnce(&mut RosterTransaction) -> Result<T>,
    ) -> Result<T> {
        let old_count = self.bots().len();
        let result = self.run_transaction(cx, create_fn)?;
        let added_count = self.bots().len().saturating_sub(old_count);
        let Some(run_id) = root_run_id.filter(|_| added_count > 0) else {
            return Ok(result);
        };
        let key = Key::new("created_bots").with_part(run_id);
        let earlier_count: usize = cx.get_archived(&key).unwrap_or_default();
        if earlier_count + added_count > MAX_BOTS_PER_RUN {
            let message = format!(
                "This task has created {earlier_count} bots, and {added_count} more would exceed \
                 the limit of {MAX_BOTS_PER_RUN}. Reuse a bot from `find_bots`, or do the work \
                 yourself."
            );
            return Err(Error::new(ErrorReason::LimitReached, message));
        }
        let expiry = Some(cx.now() + COUNT_RETENTION);
        cx.save_archive_row(key, &(earlier_count + added_count), expiry);
        Ok(result)
    }
}
