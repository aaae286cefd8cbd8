//! The tidy's merge phase: merges a bot into an older bot with the same role.

use crate::{
    roles::is_same_role,
    roster::state::{
        ArchiveReason, Bot, BotId, BotRef, CapacityError, Comparison, DAY, EVALUATION_COST, Epoch,
        MAX_MOVED_BOTS, MergeCursor, Origin, ParentlessPosition, RosterTransaction, Serial,
    },
};

/// The maximum length of `merged_from`, which bounds the record size of a merge target.
const MAX_MERGES_PER_TARGET: usize = 100;

impl MergeCursor {
    pub fn new(oldest_unvisited_epoch: Epoch) -> Self {
        Self {
            next_entry: (oldest_unvisited_epoch, 0),
            interrupted_comparison: None,
        }
    }

    fn take_comparison(&mut self, transaction: &RosterTransaction) -> Option<Comparison> {
        self.interrupted_comparison.take().or_else(|| {
            let (epoch, serial, id) = transaction.changes().find_next_entry(self.next_entry)?;
            self.next_entry = (*epoch, serial + 1);
            Some(Comparison {
                id: id.clone(),
                next_duplicate: 0,
                is_deferred: false,
            })
        })
    }
}

impl RosterTransaction<'_> {
    /// Compares the next changed bot with the bots that have its role. Returns whether any were
    /// merged, or `None` if no changed bot remains.
    pub(super) fn run_merge_step(&mut self, cursor: &mut MergeCursor) -> Option<bool> {
        let mut comparison = cursor.take_comparison(self)?;
        let id = comparison.id.clone();
        let Some(bot) = self.get_bot(id.as_str()) else {
            return Some(false);
        };
        let serial = bot.serial;
        let mut has_merged = false;
        for (candidate_serial, candidate) in
            self.list_merge_candidates(bot, comparison.next_duplicate)
        {
            self.work.charge(EVALUATION_COST);
            let (duplicate, target) = if candidate_serial > serial {
                (&candidate, &id)
            } else {
                (&id, &candidate)
            };
            if self.is_duplicate(self.expect_bot(duplicate), self.expect_bot(target)) {
                if self.must_defer_merge(duplicate) || self.must_defer_merge(target) {
                    comparison.is_deferred = true;
                } else {
                    has_merged |= self.merge_bots(duplicate, target);
                }
            }
            if self.expect_bot(&id).is_archived() {
                comparison.is_deferred = false;
                break;
            }
            if self.work.is_exhausted() {
                comparison.next_duplicate = candidate_serial + 1;
                cursor.interrupted_comparison = Some(comparison);
                return Some(has_merged);
            }
        }
        if self.expect_bot(&id).tidy_state.is_merge_deferred != comparison.is_deferred {
            self.update_bot(&id, |bot| {
                bot.tidy_state.is_merge_deferred = comparison.is_deferred;
            });
        }
        Some(has_merged)
    }

    /// Returns the other bots with the role of `bot` whose serial is at least `start_serial`,
    /// oldest first. The list is empty if `bot` may not be merged.
    fn list_merge_candidates(&self, bot: &Bot, start_serial: Serial) -> Vec<(Serial, BotId)> {
        self.work.charge(EVALUATION_COST);
        if !self.may_merge(bot) {
            return Vec::new();
        }
        let candidates = self.find_duplicates(bot).into_iter();
        candidates
            .filter(|candidate| candidate.serial >= start_serial && candidate.id != bot.id)
            .map(|candidate| (candidate.serial, candidate.id.clone()))
            .collect()
    }

    /// Returns whether `bot` may be the source or target of a merge. A bot with a grant may not: as
    /// the source, its grantees would lose access; as the target, it would expose the source's
    /// memory to them.
    fn may_merge(&self, bot: &Bot) -> bool {
        bot.get_root().is_some() && !bot.is_always_in_use() && !self.is_pinned(bot)
    }

    /// Returns whether `id` is in its grace period or busy. Both conditions end without a write to
    /// the bot's record.
    fn must_defer_merge(&self, id: &BotId) -> bool {
        let bot = self.expect_bot(id);
        self.work.charge(self.index().count_children(id));
        let age = self.cx.now().duration_since(bot.created_at);
        age < DAY * self.settings().merge_grace_days || self.is_busy(bot)
    }

    fn is_duplicate(&self, bot: &Bot, target: &Bot) -> bool {
        let merged_refs = &target.tidy_state.merged_from;
        // `is_same_role` is not transitive: a bot without a role text matches every bot with an
        // equivalent name. `bot` must therefore also match each of `merged_bots`.
        let mut merged_bots = merged_refs
            .iter()
            .inspect(|_| self.work.charge(2))
            .filter_map(|bot_ref| self.bots().get(&bot_ref.id));
        self.may_merge(bot)
            && self.may_merge(target)
            // Generated leads are not merged, because grouping could recreate them in an infinite
            // loop.
            && bot.origin != Origin::Lead
            && merged_refs.len() < MAX_MERGES_PER_TARGET
            && bot.get_root() == target.get_root()
            && bot.lead == target.lead
 && bot.profile.model == target.profile.model
            && bot.profile.connectors == target.profile.connectors
            && merged_bots.all(|merged_bot| is_same_role(self.get_role_profile(merged_bot), self.get_role_profile(bot)))
    }

    /// Merges `duplicate` into `target`. Returns false, and changes nothing, if that is not
    /// possible.
    fn merge_bots(&mut self, duplicate: &BotId, target: &BotId) -> bool {
        let target_id = target.clone();
        if !self.archive_and_reparent(duplicate, target, ArchiveReason::Merged { into: target_id })
        {
            return false;
        }
        let source_bot = self.bots()[duplicate].clone();
        let last_active_at = Some(self.get_inactive_since(&source_bot));
        self.update_bot(target, |target| {
            target
                .profile
                .memory
                .merge_from(&source_bot.id, &source_bot.profile.memory);
            target
                .tidy_state
                .merged_from
                .push(BotRef::from(&*source_bot));
            target.tidy_state.inherited_activity_at =
                target.tidy_state.inherited_activity_at.max(last_active_at);
            if source_bot.tidy_state.idle_since.is_none() {
                target.tidy_state.idle_since = None;
            }
        });
        true
    }

    /// Archives `id` and moves its children under `successor`. Returns false, and changes nothing,
    /// if they cannot all move.
    pub(super) fn archive_and_reparent(
        &mut self,
        id: &BotId,
        successor: &BotId,
        reason: ArchiveReason,
    ) -> bool {
        if self.count_branch_bots(id) > MAX_MOVED_BOTS {
            return false;
        }
        let children: Vec<BotId> = self.index().list_children(id).cloned().collect();
        let is_immovable = |child: &Bot| {
            self.is_pinned(child) || child.get_root() != self.expect_bot(successor).get_root()
        };
        if children
            .iter()
            .any(|child| is_immovable(self.expect_bot(child)))
        {
            return false;
        }
        let result = self.run_with_rollback(|transaction| -> Result<(), CapacityError> {
            // The bot is archived before its children move, because they may need its slot.
            for child in &children {
                transaction.detach_bot(child, ParentlessPosition::Waiting);
            }
            transaction.archive_bot(id, reason);
            children
                .iter()
                .try_for_each(|child| transaction.move_under_parent(child, successor))
        });
        result.is_ok()
    }
}
