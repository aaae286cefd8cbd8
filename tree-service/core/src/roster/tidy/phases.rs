//! The tidy as a resumable state machine.
//!
//! A step is atomic, does bounded work and leaves every invariant of the tree intact. A slice is as
//! many steps as the work budget allows. Other commands commit between slices, so the state holds
//! only cursors, and each step checks the bots as they are then.

use std::sync::Arc;

use copse_core::Result;

use super::job::JobProgress;
use crate::roster::state::{
    ArchiveReason, Job, MAX_MOVED_BOTS, MergeCursor, Phase, Reorg, ReorgId, RosterTransaction,
    Round, Serial, TidyJob, TimerKind, Traversal, Trigger,
};

/// The maximum number of rounds per tidy. Rounds converge unless concurrent writes keep adding
/// work, and any remaining work is deferred to the next tidy.
const MAX_ROUNDS: u32 = 16;

impl Phase {
    /// Returns the phase's name for logs. The `Debug` form is unsuitable, because a cursor may hold
    /// words of a bot's role.
    fn get_name(&self) -> &'static str {
        match self {
            Self::Unpin => "unpin",
            Self::RepairPrefixes { .. } => "repair_prefixes",
            Self::Merge(_) => "merge",
            Self::Archive => "archive",
            Self::Group(_) => "group",
            Self::Admit { .. } => "admit",
            Self::MarkIdle => "mark_idle",
            Self::Finished => "finished",
        }
    }
}

impl RosterTransaction<'_> {
    pub(crate) fn start_tidy(&mut self, trigger: Trigger) -> JobProgress<Option<Arc<Reorg>>> {
        let job = TidyJob {
            id: self.cx.generate_id().into(),
            started_at: self.cx.now(),
            trigger,
            phase: Phase::Unpin,
            round: Round::default(),
        };
        self.run_tidy_slice(job)
    }

    /// Runs the next slice of the stored tidy. Panics if there is none.
    pub fn continue_tidy(&mut self) -> JobProgress<Option<Arc<Reorg>>> {
        let Some(Job::Tidy(job)) = self.job().cloned() else {
            panic!("no tidy is running");
        };
        self.run_tidy_slice(job)
    }

    pub(super) fn run_tidy_slice(&mut self, mut job: TidyJob) -> JobProgress<Option<Arc<Reorg>>> {
        let outcome: Result<()> = self.record_reorg(job.trigger, |transaction| {
            loop {
                transaction.run_step(&mut job)?;
                if job.phase == Phase::Finished || transaction.work.is_exhausted() {
                    return Ok(());
                }
            }
        });
        if let Err(error) = outcome {
            self.cx
                .log_warning(format!("the tidy stopped early: {error}"));
            self.mark_all_changed();
            job.phase = Phase::Finished;
        }
        let spent_units = self.work.get_spent_units();
        self.cx.log_debug(|| {
            let (id, round, phase) = (&job.id, job.round.number, job.phase.get_name());
            format!(
                "tidy {id} ran a slice of {spent_units} work units; round {round}, phase {phase}"
            )
        });
        let reorg_id = ReorgId::new(&job.id);
        if job.phase == Phase::Finished {
            self.write_job(None);
            return JobProgress::Finished(self.finish_last_part(reorg_id, job.trigger));
        }
        self.finish_part(&reorg_id);
        let id = job.id.clone();
        self.write_job(Some(Job::Tidy(job)));
        JobProgress::Running(id)
    }

    fn run_step(&mut self, job: &mut TidyJob) -> Result<()> {
        self.work.charge(1);
        let round = &mut job.round;
        match &mut job.phase {
            Phase::Unpin => match self.find_expired_timer(TimerKind::Unpin, job.started_at) {
                Some(id) => self.update_bot(&id, |bot| bot.tidy_state.pinned_until = None),
                None => job.phase = Phase::RepairPrefixes { next: 0 },
            },
            Phase::RepairPrefixes { next: next_serial } => {
                match self.repair_next_prefix(*next_serial) {
                    Some(serial) => *next_serial = serial + 1,
                    None => job.phase = self.start_round(round),
                }
            }
            Phase::Merge(cursor) => match self.run_merge_step(cursor) {
                Some(has_merged) => round.has_changes |= has_merged,
                None => job.phase = Phase::Archive,
            },
            Phase::Archive => match self.find_expired_timer(TimerKind::Archive, job.started_at) {
                Some(id) => {
                    self.archive_bot(&id, ArchiveReason::Idle);
                    round.has_changes = true;
                }
                None if self
                    .changes()
                    .has_changes_since(round.oldest_unvisited_epoch) =>
                {
                    job.phase = Phase::Group(Traversal::default());
                }
                None => job.phase = Phase::MarkIdle,
            },
            Phase::Group(traversal) => {
                match self.run_group_step(traversal, round.oldest_unvisited_epoch)? {
                    Some(has_moved) => round.has_changes |= has_moved,
                    None => job.phase = Phase::Admit { next: 0 },
                }
            }
            Phase::Admit { next: next_serial } => {
                match self.retry_next_waiting_bot(*next_serial, round)? {
                    Some(serial) => *next_serial = serial + 1,
                    None if round.has_changes && round.number < MAX_ROUNDS => {
                        job.phase = self.start_round(round);
                    }
                    None => job.phase = Phase::MarkIdle,
                }
            }
            Phase::MarkIdle => match self.find_expired_timer(TimerKind::MarkIdle, job.started_at) {
                Some(id) => {
                    let now = self.cx.now();
                    self.update_bot(&id, |bot| bot.tidy_state.idle_since = Some(now));
                }
                None => {
                    self.update_schedule(|schedule| schedule.has_repaired_prefixes = true);
                    // At the `max_bots` limit, lead creation may have failed on any level, so the
                    // next tidy must visit all levels.
                    if !self.can_create_bot() {
                        self.mark_all_changed();
                    }
                    job.phase = Phase::Finished;
                }
            },
            Phase::Finished => {}
        }
        Ok(())
    }

    fn start_round(&mut self, round: &mut Round) -> Phase {
        *round = Round {
            number: round.number + 1,
            oldest_unvisited_epoch: self.start_epoch(),
            end_serial: self.index().all_bots.get_next_serial(),
            has_changes: false,
        };
        Phase::Merge(MergeCursor::new(round.oldest_unvisited_epoch))
    }

    /// Retries the first waiting branch whose serial is at least `start_serial`, if it or the
    /// team's tree has changed, and returns its serial. Returns `None` if there is no such branch.
    fn retry_next_waiting_bot(
        &mut self,
        start_serial: Serial,
        round: &mut Round,
    ) -> Result<Option<Serial>> {
        let next_id = self.index().waiting_bots.iter_from(start_serial).next();
        let (Some(root), Some(id)) = (self.get_team_root(), next_id.cloned()) else {
            return Ok(None);
        };
        let bot = self.expect_bot(&id);
        let serial = bot.serial;
        if serial >= round.end_serial {
            return Ok(None);
        }
        if bot
            .tidy_state
            .epoch
            .max(self.expect_bot(root).tidy_state.epoch)
            >= round.oldest_unvisited_epoch
            && self.count_branch_bots(&id) <= MAX_MOVED_BOTS
        {
            round.has_changes |= self.place_bot(&id)?;
        }
        Ok(Some(serial))
    }
}
