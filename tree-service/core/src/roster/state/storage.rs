//! How a roster is stored.
//!
//! | key | record | retention |
//! |---|---|---|
//! | `settings` | `Settings` | in memory |
//! | `bot/<id>` | `Bot` | in memory |
//! | `activity/<id>` | `Activity` | in memory |
//! | `ended/<id>/<turn>` | when the turn ended | in the archive, for a day |
//! | `forgotten` | `ExpiredNotice` | in memory |
//! | `lease/<run>` | `Lease` | in memory |
//! | `question/<id>` | `ClassificationTask` | in memory |
//! | `reorg/<number>` | `Reorg` | in memory, the last five |
//! | `part/<reorg id>/<index>` | `JournalPart` | in memory, as long as its reorganization |
//! | `job` | `Job` | in memory, while it runs |
//! | `response/<job id>` | the encoded response of a finished job | in the archive, for 25 hours |
//! | `backlog` | `Backlog` | in memory, unless it is empty |
//! | `tidy` | `Schedule` | in memory |
//! | `released/<run>` | a tombstone | in the archive, until it expires |

use anyhow::{Context as _, bail};
use copse_core::state::{EncodedRow, Key};

use super::{
    Roster,
    ids::ReorgId,
    keys::{
        ACTIVITY, BACKLOG, BOT, CLASSIFICATION_TASK, EXPIRED_NOTICE, JOB, LEASE, PART, REORG,
        SETTINGS, TIDY,
    },
};

impl Roster {
    pub(crate) fn restore_row(
        &mut self,
        key: &Key,
        row: Option<EncodedRow<'_>>,
    ) -> anyhow::Result<()> {
        let mut parts = key.iter_parts();
        match (parts.next().as_deref(), parts.next().as_deref(), row) {
            (Some(SETTINGS), None, Some(row)) => self.settings = row.decode()?,
            (Some(BOT), Some(id), row) => {
                self.put_bot(&id.into(), row.map(EncodedRow::decode).transpose()?);
            }
            (Some(ACTIVITY), Some(id), row) => {
                let activity = row.map(EncodedRow::decode).transpose()?;
                self.put_activity(&id.into(), activity);
            }
            (Some(EXPIRED_NOTICE), None, Some(row)) => self.expired_notice = row.decode()?,
            (Some(LEASE), Some(run_id), Some(row)) => {
                self.leases.insert(run_id.into(), row.decode()?);
            }
            (Some(LEASE), Some(run_id), None) => {
                self.leases.remove(run_id);
            }
            (Some(CLASSIFICATION_TASK), Some(id), row) => {
                let task = row.map(EncodedRow::decode).transpose()?;
                self.classification_queue.put(&id.into(), task);
            }
            (Some(REORG), Some(number), Some(row)) => {
                self.journal.insert(number.parse()?, row.decode()?);
            }
            (Some(REORG), Some(number), None) => {
                self.journal.remove(&number.parse::<u64>()?);
            }
            (Some(PART), Some(id), row) => {
                let index = parts.next().context("the key has no part index")?.parse()?;
                match row {
                    Some(row) => self.parts.insert((id.into(), index), row.decode()?),
                    None => self.parts.remove(&(ReorgId::new(id), index)),
                };
            }
            (Some(JOB), None, row) => self.job = row.map(EncodedRow::decode).transpose()?,
            (Some(BACKLOG), None, row) => {
                self.backlog = row.map(EncodedRow::decode).transpose()?.unwrap_or_default();
            }
            (Some(TIDY), None, Some(row)) => self.schedule = Some(row.decode()?),
            _ => bail!("{key} is not a row of the roster"),
        }
        Ok(())
    }
}
