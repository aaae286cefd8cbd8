//! `UndoReorg` and `DismissReorg`.
//!
//! An undo checks the limits only against its final state. It first detaches every bot that must
//! move back, so that a lead's slot is free before its members need it, and then reattaches them. A
//! tidy that took several commits is undone one part at a time, in reverse order.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use copse_core::{Error, Result, Timestamp};
use copse_proto::v1::ErrorReason;

use super::job::JobProgress;
use crate::roster::{
    caller::Caller,
    state::{
        Action, ArchiveReason, Bot, BotId, Change, Job, JournalPart, ParentlessPosition,
        RecordedPosition, Reorg, Roster, RosterTransaction, TreePosition, Trigger, UndoConflict,
        UndoJob,
    },
};

/// The maximum length of `UndoResult::kept_actions`. It exceeds the number of actions that fit in a
/// response.
const MAX_KEPT_ACTIONS: usize = 16_384;

pub struct UndoResult {
    pub reorg: Arc<Reorg>,
    /// The actions that could not be reversed, at most [`MAX_KEPT_ACTIONS`].
    pub kept_actions: Vec<(Action, UndoConflict)>,
    pub kept_count: usize,
}

/// The actions of one commit of a reorganization.
struct CommitActions<'a> {
    reorg: &'a Reorg,
    committed_at: Timestamp,
    actions: &'a [Action],
}

/// Keyed by the action's index in its commit.
type UndoConflicts = BTreeMap<usize, UndoConflict>;

impl Roster {
    /// Returns whether a tidy by `caller` would have to wait for the running job.
    pub fn must_tidy_wait(&self, caller: &Caller) -> bool {
        self.job().is_some() && self.check_may_reorganize(caller).is_ok()
    }

    /// Returns whether an undo by `caller` would have to wait for the running job. An undo is a job
    /// only if the reorganization has parts.
    pub fn must_undo_wait(&self, caller: &Caller, id: Option<&str>) -> bool {
        let needs_job = |reorg: &Reorg| reorg.parts.is_some() && !reorg.is_undone;
        self.must_tidy_wait(caller) && self.find_reorg(id).is_ok_and(needs_job)
    }

    /// Returns the reorganization `id`, or the newest one if `id` is `None`.
    fn find_reorg(&self, id: Option<&str>) -> Result<&Reorg> {
        let is_match = |reorg: &&Reorg| id.is_none_or(|id| reorg.id.as_str() == id);
        self.list_reorgs().find(is_match).ok_or_else(|| {
            let message = match id {
                Some(id) => format!("none of the last five reorganizations has the id {id:?}"),
                None => "nothing has been reorganized yet".to_owned(),
            };
            Error::new(ErrorReason::ReorgNotFound, message)
        })
    }
}

impl RosterTransaction<'_> {
    pub fn dismiss_reorg(&mut self, caller: &Caller, id: Option<&str>) -> Result<Arc<Reorg>> {
        self.check_may_reorganize(caller)?;
        let reorg = Arc::new(Reorg {
            is_dismissed: true,
            ..self.find_reorg(id)?.clone()
        });
        self.write_reorg(reorg.clone());
        Ok(reorg)
    }

    pub fn undo_reorg(
        &mut self,
        caller: &Caller,
        id: Option<&str>,
    ) -> Result<JobProgress<UndoResult>> {
        self.check_may_reorganize(caller)?;
        let reorg = self.find_reorg(id)?;
        if reorg.is_undone {
            return Err(Error::new(
                ErrorReason::AlreadyUndone,
                "that reorganization is already undone; give the id of an earlier one to undo that",
            ));
        }
        if reorg.parts.is_some() {
            self.check_no_job()?;
        }
        let reorg = Arc::new(Reorg {
            is_undone: true,
            ..reorg.clone()
        });
        self.write_reorg(reorg.clone());

        if let Some(parts) = reorg.parts {
            let job = UndoJob {
                id: self.cx.generate_id().into(),
                started_at: self.cx.now(),
                reorg_number: reorg.number,
                remaining_part_count: parts.part_count,
            };
            return Ok(self.run_undo_slice(job));
        }
        let conflicts = self.undo_commit(&CommitActions {
            reorg: &reorg,
            committed_at: reorg.created_at,
            actions: &reorg.actions,
        });
        self.admit_waiting_bots()?;
        let kept_actions = conflicts.iter().take(MAX_KEPT_ACTIONS);
        let kept_actions =
            kept_actions.map(|(index, conflict)| (reorg.actions[*index].clone(), *conflict));
        Ok(self.finish_undo(UndoResult {
            kept_actions: kept_actions.collect(),
            kept_count: conflicts.len(),
            reorg,
        }))
    }

    /// Undoes one part, which holds the actions of one slice of the tidy.
    pub(super) fn run_undo_slice(&mut self, mut job: UndoJob) -> JobProgress<UndoResult> {
        let reorg = self.journal()[&job.reorg_number].clone();
        job.remaining_part_count -= 1;
        self.cx.log_debug(|| {
            let (id, part_index) = (&reorg.id, job.remaining_part_count);
            format!("undid part {part_index} of reorganization {id}")
        });
        let part = self.parts()[&(reorg.id.clone(), job.remaining_part_count)].clone();
        let conflicts = self.undo_commit(&CommitActions {
            reorg: &reorg,
            committed_at: part.created_at,
            actions: &part.actions,
        });
        if !conflicts.is_empty() {
            let part = JournalPart {
                kept_actions: conflicts.into_iter().collect(),
                ..JournalPart::clone(&part)
            };
            self.write_part(&reorg.id, job.remaining_part_count, part);
        }
        if job.remaining_part_count > 0 {
            let id = job.id.clone();
            self.write_job(Some(Job::Undo(job)));
            return JobProgress::Running(id);
        }
        let kept_actions = self.list_parts(&reorg.id).flat_map(|part| {
            let kept_actions = part.kept_actions.iter();
            kept_actions.map(|(index, conflict)| (part.actions[*index].clone(), *conflict))
        });
        let undo_result = UndoResult {
            kept_actions: kept_actions.take(MAX_KEPT_ACTIONS).collect(),
            kept_count: self
                .list_parts(&reorg.id)
                .map(|part| part.kept_actions.len())
                .sum(),
            reorg,
        };
        self.write_job(None);
        self.schedule_admission();
        self.finish_undo(undo_result)
    }

    fn finish_undo(&mut self, undo_result: UndoResult) -> JobProgress<UndoResult> {
        let (kept_count, summary) = (undo_result.kept_count, undo_result.reorg.format_summary());
        let line = format!("undid a reorganization, keeping {kept_count}: {summary}");
        self.cx.log_info(line);
        JobProgress::Finished(undo_result)
    }

    /// Reverses the actions of `commit`, and returns an `UndoConflict` for each action that could
    /// not be reversed.
    fn undo_commit(&mut self, commit: &CommitActions) -> UndoConflicts {
        let mut conflicts = self.undo_attribute_changes(commit);
        // Each failed attempt excludes at least one more action, so the loop terminates.
        loop {
            match self.run_with_rollback(|transaction| transaction.undo_moves(commit, &conflicts)) {
                Ok(lead_conflicts) => break conflicts.extend(lead_conflicts),
                Err(new_conflicts) => conflicts.extend(new_conflicts),
            }
        }
        for (&index, conflict) in &mut conflicts {
            let Action { bot, change } = &commit.actions[index];
            let is_position_conflict = matches!(
                conflict,
                UndoConflict::ParentNotInTree | UndoConflict::NoCapacity
            );
            if change.is_archival()
                && is_position_conflict
                && self.unarchive_and_place(&bot.id).is_err()
            {
                *conflict = UndoConflict::NameTaken;
            }
        }
        conflicts
    }

    /// Reverses the actions that moved no bot, and returns the conflicts of the actions that later
    /// changes have superseded.
    fn undo_attribute_changes(&mut self, commit: &CommitActions) -> UndoConflicts {
        let actions = commit.actions.iter().enumerate();
        let outcomes = actions.map(|(index, action)| {
            Some((index, self.undo_attribute_change(commit, action).err()?))
        });
        outcomes.flatten().collect()
    }

    fn undo_attribute_change(
        &mut self,
        commit: &CommitActions,
        action: &Action,
    ) -> Result<(), UndoConflict> {
        if !commit.reorg.is_reversible() {
            return Err(UndoConflict::RootIsMain);
        }
        let id = &action.bot.id;
        let bot = self
            .get_bot_as_of(id, commit.committed_at)
            .ok_or(UndoConflict::Removed)?;
        match &action.change {
            Change::CreatedLead { .. } => {}
            Change::MarkedLead { .. } => {
                self.update_bot(id, |bot| bot.lead = None);
                self.mark_levels_changed(id);
            }
            Change::MarkedIdle if bot.is_archived() => return Err(UndoConflict::ChangedSince),
            Change::MarkedIdle => self.pin_bot(id),
            Change::Renamed { .. } if bot.get_name() != action.bot.name => {
                return Err(UndoConflict::ChangedSince);
            }
            Change::Renamed { from } => {
                self.check_name(id, from)
                    .map_err(|_| UndoConflict::NameTaken)?;
                self.update_bot(id, |bot| bot.profile.name = from.clone());
                self.pin_bot(id);
            }
            Change::Merged { .. } | Change::Archived { .. } => {
                if bot
                    .get_archive_record()
                    .is_none_or(|archive_record| archive_record.archived_at != commit.committed_at)
                {
                    return Err(UndoConflict::ChangedSince);
                }
            }
            Change::Moved { from, to } => match (from, to) {
                (RecordedPosition::Root, _) | (_, RecordedPosition::Root) => {
                    return Err(UndoConflict::RootIsMain);
                }
                _ if !to.matches_bot(bot) => return Err(UndoConflict::ChangedSince),
                // If the bot were restored to `Waiting`, the next command would admit it again.
                (RecordedPosition::Waiting, _) if commit.reorg.trigger != Trigger::Move => {
                    return Err(UndoConflict::WasWaiting);
                }
                _ => {}
            },
        }
        Ok(())
    }

    /// Moves back every bot whose action is not in `excluded_actions`, and returns the conflicts of
    /// the created leads that must remain. Fails with the conflicts of the bots that cannot move
    /// back.
    fn undo_moves(
        &mut self,
        commit: &CommitActions,
        excluded_actions: &UndoConflicts,
    ) -> Result<UndoConflicts, UndoConflicts> {
        let list_included_actions = || {
            commit
                .actions
                .iter()
                .enumerate()
                .filter(|(index, _)| !excluded_actions.contains_key(index))
        };
        let list_moves = || {
            list_included_actions().filter_map(|(index, action)| {
                Some((index, &action.bot.id, action.change.get_former_position()?))
            })
        };
        let mut new_conflicts = UndoConflicts::new();
        for (index, id, _) in list_moves() {
            if !self.expect_bot(id).is_archived() {
                self.detach_bot(id, ParentlessPosition::Waiting);
                self.pin_bot(id);
            } else if self.unarchive_bot(id).is_err() {
                new_conflicts.insert(index, UndoConflict::NameTaken);
            }
        }
        if !new_conflicts.is_empty() {
            return Err(new_conflicts);
        }

        let leads = list_included_actions()
            .filter(|(_, action)| matches!(action.change, Change::CreatedLead { .. }));
        let leads = self.archive_empty_leads(
            leads
                .map(|(index, action)| (index, &action.bot.id))
                .collect(),
        );

        for (index, id, position) in list_moves() {
            new_conflicts.extend(
                self.restore_position(id, position, commit)
                    .err()
                    .map(|conflict| (index, conflict)),
            );
        }
        if new_conflicts.is_empty() {
            // A bot must not be moved back under a former parent that is now outside the bot's
            // tree.
            let orphaned_moves = list_moves().filter(|(_, id, position)| {
                matches!(position, RecordedPosition::Under(_))
                    && self.expect_bot(id).get_root().is_none()
            });
            new_conflicts
                .extend(orphaned_moves.map(|(index, ..)| (index, UndoConflict::ParentNotInTree)));
        }
        if new_conflicts.is_empty() {
            Ok(leads)
        } else {
            Err(new_conflicts)
        }
    }

    /// Archives each of `leads` that has no children and is not in use, deepest first because leads
    /// may be nested. Returns a `HasChildren` or `InUse` conflict for each other lead.
    fn archive_empty_leads(&mut self, mut leads: Vec<(usize, &BotId)>) -> UndoConflicts {
        leads.sort_by_key(|(_, id)| Reverse(self.expect_bot(id).get_level()));
        let mut conflicts = UndoConflicts::new();
        for (index, id) in leads {
            let lead = self.expect_bot(id);
            if self.index().count_children(id) > 0 {
                conflicts.insert(index, UndoConflict::HasChildren);
            } else if self.is_in_use(lead) {
                conflicts.insert(index, UndoConflict::InUse);
            } else if !lead.is_archived() {
                self.archive_bot(id, ArchiveReason::Undone);
            }
        }
        conflicts
    }

    fn restore_position(
        &mut self,
        id: &BotId,
        position: &RecordedPosition,
        commit: &CommitActions,
    ) -> Result<(), UndoConflict> {
        match position {
            RecordedPosition::Under(parent)
                if self
                    .get_bot_as_of(&parent.id, commit.committed_at)
                    .is_none_or(Bot::is_archived) =>
            {
                Err(UndoConflict::ParentNotInTree)
            }
            RecordedPosition::Under(parent) => self
                .move_under_parent(id, &parent.id)
                .or(Err(UndoConflict::NoCapacity)),
            RecordedPosition::Standalone if self.count_used_slots(self.expect_bot(id)) > 0 => {
                Err(UndoConflict::ChangedSince)
            }
            RecordedPosition::Standalone => {
                self.update_bot(id, |bot| bot.position = TreePosition::Standalone);
                Ok(())
            }
            RecordedPosition::Waiting | RecordedPosition::Root => Ok(()),
        }
    }
}
