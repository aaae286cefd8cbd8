//! The roster's stored records and derived indexes, and the only code that mutates them.
//!
//! The fields of [`Roster`] are private to this directory. Other modules read them through getters,
//! and change them through the methods of [`RosterTransaction`], which also write the rows.

mod activity;
mod backlog;
mod bot;
mod capacity_check;
mod classification_queue;
mod ids;
mod index;
mod job;
mod journal;
mod journal_parts;
mod keys;
mod lease;
mod lookup;
mod memory;
mod recording;
mod schedule;
mod settings;
mod storage;
mod transaction;
mod tree_ops;
mod work_meter;

use std::{ops::Deref, sync::Arc};

use copse_proto::v1::TreeEvent;
use imbl::{GenericHashMap, shared_ptr::DefaultSharedPtr};

#[cfg(test)]
pub use self::work_meter::SLICE_BUDGET;
use self::{
    activity::ActivityTable,
    backlog::Backlog,
    classification_queue::ClassificationQueue,
    index::{BotIndex, ChangeIndex, RoleIndex, Timers, WideLevels},
    journal::Journal,
    journal_parts::JournalParts,
    recording::Recording,
    transaction::Originals,
    work_meter::WorkMeter,
};
pub use self::{
    activity::{Activity, Turn, TurnUsage},
    backlog::AdmissionCursor,
    bot::{
        ArchiveReason, ArchiveRecord, Bot, BotRef, Declaration, LeadGroup, Origin, Profile, Remote,
        RootKind, TidyState, TreePosition,
    },
    capacity_check::CapacityError,
    classification_queue::{ClassificationState, ClassificationTask},
    ids::{BotId, JobId, ReorgId, RunId, Serial},
    index::{OrderedBotSet, TimerKind},
    job::{
        Comparison, Job, LevelCursor, MergeCursor, Phase, Round, Stage, TidyJob, Traversal,
        TraversalFrame, UndoJob,
    },
    journal::{Action, Change, ExpiredNotice, PartTotals, RecordedPosition, Reorg, Trigger},
    journal_parts::{JournalPart, UndoConflict},
    keys::{build_ended_turns_key, build_job_response_key, build_release_key, classify_rows},
    lease::{Lease, LeasedBot},
    memory::Memory,
    schedule::{DAY, Epoch, Schedule},
    settings::Settings,
    tree_ops::ParentlessPosition,
    work_meter::{EVALUATION_COST, MAX_EXPIRIES_PER_COMMIT, MAX_MOVED_BOTS, WRITE_COST},
};

pub type Context = copse_core::state::Context<TreeEvent>;

/// A hash map that uses `foldhash`. Every policy check hashes two ids, so SipHash would dominate
/// its cost.
type FastMap<K, V> = GenericHashMap<K, V, foldhash::fast::RandomState, DefaultSharedPtr>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    settings: Arc<Settings>,
    bots: FastMap<BotId, Arc<Bot>>,
    leases: FastMap<RunId, Arc<Lease>>,
    journal: Journal,
    parts: JournalParts,
    schedule: Option<Schedule>,
    job: Option<Arc<Job>>,
    backlog: Backlog,
    activities: ActivityTable,
    classification_queue: ClassificationQueue,
    expired_notice: ExpiredNotice,

    // Derived from the records above, and never stored.
    index: BotIndex,
    roles: RoleIndex,
    wide_levels: WideLevels,
    changes: ChangeIndex,
    timers: Timers,
}

/// Mutable access to a roster during one command. A command may move a bot several times; rows and
/// events are written once, at the end, so the store and the watchers see only the net change.
pub struct RosterTransaction<'a> {
    roster: &'a mut Roster,
    pub(crate) cx: &'a mut Context,
    originals: Originals,
    /// The bot that `MoveBot` specified. Every other move is automatic.
    pub(crate) explicitly_moved_bot: Option<BotId>,
    recording: Recording,
    pub(crate) work: WorkMeter,
}

impl Deref for RosterTransaction<'_> {
    type Target = Roster;

    fn deref(&self) -> &Roster {
        self.roster
    }
}

impl Roster {
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    #[inline]
    pub(super) fn bots(&self) -> &FastMap<BotId, Arc<Bot>> {
        &self.bots
    }

    #[inline]
    pub(super) fn leases(&self) -> &FastMap<RunId, Arc<Lease>> {
        &self.leases
    }

    #[inline]
    pub(super) fn journal(&self) -> &Journal {
        &self.journal
    }

    #[inline]
    pub(super) fn parts(&self) -> &JournalParts {
        &self.parts
    }

    #[inline]
    pub(super) fn schedule(&self) -> Option<Schedule> {
        self.schedule
    }

    #[inline]
    pub(super) fn job(&self) -> Option<&Job> {
        self.job.as_deref()
    }

    #[inline]
    pub(super) fn backlog(&self) -> Backlog {
        self.backlog
    }

    #[inline]
    pub(super) fn activities(&self) -> &ActivityTable {
        &self.activities
    }

    #[inline]
    pub(super) fn classification_queue(&self) -> &ClassificationQueue {
        &self.classification_queue
    }

    #[inline]
    pub(super) fn expired_notice(&self) -> ExpiredNotice {
        self.expired_notice
    }

    #[inline]
    pub(super) fn index(&self) -> &BotIndex {
        &self.index
    }

    #[inline]
    pub(super) fn roles(&self) -> &RoleIndex {
        &self.roles
    }

    #[inline]
    pub(super) fn wide_levels(&self) -> &WideLevels {
        &self.wide_levels
    }

    #[inline]
    pub(super) fn changes(&self) -> &ChangeIndex {
        &self.changes
    }
}
