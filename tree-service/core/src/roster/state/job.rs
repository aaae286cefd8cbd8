//! A job is a tidy or an undo that exceeds the work budget of one commit.
//!
//! Each commit runs one slice and stores the job's state. The job's deadline is always in the past,
//! so any replica continues the job before its next batch. A namespace runs one job at a time.

use std::sync::Arc;

use copse_core::{Result, Timestamp, limit};
use serde::{Deserialize, Serialize};

use super::{
    Roster, RosterTransaction,
    ids::{BotId, JobId, Serial},
    journal::{Reorg, Trigger},
    keys,
    schedule::Epoch,
};
use crate::roles::GroupKey;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    #[serde(rename = "Tidy")]
    Tidy(TidyJob),
    #[serde(rename = "Undo")]
    Undo(UndoJob),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TidyJob {
    /// The job's id. If its journal entry has parts, the entry has the same id.
    #[serde(rename = "id")]
    pub id: JobId,
    #[serde(rename = "started_at")]
    pub started_at: Timestamp,
    #[serde(rename = "trigger")]
    pub trigger: Trigger,
    #[serde(rename = "phase")]
    pub phase: Phase,
    #[serde(rename = "round")]
    pub round: Round,
}

impl TidyJob {
    pub fn is_requested(&self) -> bool {
        self.trigger == Trigger::Tidy
    }
}

/// One pass of merging, archiving, grouping and admitting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Round {
    #[serde(rename = "number")]
    pub number: u32,
    #[serde(rename = "changed_since")]
    pub oldest_unvisited_epoch: Epoch,
    /// The exclusive upper bound of the serials that existed when the round started.
    #[serde(rename = "end_serial")]
    pub end_serial: Serial,
    /// Whether the round changed anything, which may enable further changes.
    #[serde(rename = "has_changes")]
    pub has_changes: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[serde(rename = "Unpin")]
    Unpin,
    #[serde(rename = "RepairPrefixes")]
    RepairPrefixes {
        #[serde(rename = "next")]
        next: Serial,
    },
    /// Precedes archiving, so that an active duplicate can clear the idle mark of its merge target.
    #[serde(rename = "Merge")]
    Merge(MergeCursor),
    #[serde(rename = "Archive")]
    Archive,
    #[serde(rename = "Group")]
    Group(Traversal),
    #[serde(rename = "Admit")]
    Admit {
        #[serde(rename = "next")]
        next: Serial,
    },
    #[serde(rename = "MarkIdle")]
    MarkIdle,
    #[serde(rename = "Finished")]
    Finished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MergeCursor {
    /// The next entry of the change index.
    #[serde(rename = "next")]
    pub next_entry: (Epoch, Serial),
    /// Set if a slice ended between two duplicates of one bot.
    #[serde(rename = "interrupted")]
    pub interrupted_comparison: Option<Comparison>,
}

/// The comparison of one changed bot with each of its duplicates, oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    #[serde(rename = "id")]
    pub id: BotId,
    #[serde(rename = "next_twin")]
    pub next_duplicate: Serial,
    #[serde(rename = "is_deferred")]
    pub is_deferred: bool,
}

/// A depth-first traversal with an explicit stack, so that it can be stored between slices.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traversal {
    #[serde(rename = "next_root")]
    pub next_root: Serial,
    #[serde(rename = "stack")]
    pub stack: Vec<TraversalFrame>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TraversalFrame {
    #[serde(rename = "parent")]
    pub parent: BotId,
    #[serde(rename = "stage")]
    pub stage: Stage,
    #[serde(rename = "descent_count")]
    pub descent_count: u32,
    /// Whether any bot of this branch has moved.
    #[serde(rename = "has_moved")]
    pub has_moved: bool,
    /// Whether any bot of this branch has moved in the current stage.
    #[serde(rename = "has_moved_in_stage")]
    pub has_moved_in_stage: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    #[serde(rename = "Level")]
    Level(LevelCursor),
    #[serde(rename = "Children")]
    Children {
        #[serde(rename = "next")]
        next: Serial,
    },
}

/// The next group key and member serial to process on a wide level. `None` means the first group.
pub type LevelCursor = Option<(GroupKey, Serial)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UndoJob {
    #[serde(rename = "id")]
    pub id: JobId,
    #[serde(rename = "started_at")]
    pub started_at: Timestamp,
    #[serde(rename = "reorg_number")]
    pub reorg_number: u64,
    /// The number of parts still to be undone. Parts are undone in descending index order.
    #[serde(rename = "remaining_parts")]
    pub remaining_part_count: u32,
}

impl Roster {
    pub fn get_job_id(&self) -> Option<&JobId> {
        Some(match self.job.as_deref()? {
            Job::Tidy(job) => &job.id,
            Job::Undo(job) => &job.id,
        })
    }

    pub(crate) fn get_job_deadline(&self) -> Option<Timestamp> {
        Some(match self.job.as_deref()? {
            Job::Tidy(job) => job.started_at,
            Job::Undo(job) => job.started_at,
        })
    }

    pub(crate) fn check_no_job(&self) -> Result<()> {
        match self.job {
            Some(_) => Err(limit::create_overloaded_error(
                "a tidy or an undo is still running",
            )),
            None => Ok(()),
        }
    }

    pub(super) fn is_undoing(&self, reorg: &Reorg) -> bool {
        matches!(self.job.as_deref(), Some(Job::Undo(job)) if job.reorg_number == reorg.number)
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn write_job(&mut self, job: Option<Job>) {
        let job = job.map(Arc::new);
        match &job {
            Some(job) => self.cx.save_row(keys::build_job_key(), job),
            None if self.job.is_some() => self.cx.delete_row(keys::build_job_key()),
            None => {}
        }
        self.roster.job = job;
    }
}
