//! Chooses the parent of a bot when the request specifies none: a bot with the same role, else the
//! lead of one of its groups or of a cluster of similar bots, else the team's root. If none has
//! capacity, the bot waits outside the tree and is retried.

mod cluster;
mod gather;
mod join_cluster;
mod leads;
mod regroup;
mod root;

use copse_core::Result;

pub use self::regroup::LevelStep;
use super::state::{
    AdmissionCursor, Bot, BotId, CapacityError, EVALUATION_COST, LeadGroup, Roster,
    RosterTransaction, TreePosition, Trigger,
};
use crate::roles::GroupKey;

/// The number of failed placements after which a pass stops regrouping for the remaining waiting
/// branches. It bounds the latency of a write.
const MAX_FAILURES_PER_PASS: usize = 8;

/// The maximum number of leads to try before falling back to the root.
const MAX_CANDIDATE_LEADS: usize = 16;

impl RosterTransaction<'_> {
    /// Tries to move the waiting branch `id` into the team's tree. Returns whether it is now in the
    /// tree.
    pub(super) fn place_bot(&mut self, id: &BotId) -> Result<bool> {
        let Some(root) = self.ensure_auto_root()? else {
            return Ok(false);
        };
        // Creating a root has already placed the waiting bots, and this bot may have become that
        // root.
        if self.expect_bot(id).position != TreePosition::Waiting {
            return Ok(true);
        }
        let is_placed =
            self.record_reorg(Trigger::Placement, |transaction| {
                if let Some(duplicate) =
                    transaction.find_duplicate_in_tree(transaction.expect_bot(id), &root)
                    && transaction.move_under_parent(id, &duplicate).is_ok()
                {
                    return Ok(true);
                }
                transaction.gather_project(id, &root)?;
                let bot = transaction.expect_bot(id);
                let leads = transaction.list_candidate_leads(bot, &root);
                // A similar cluster takes precedence only over a lead that the bot's name does not imply.
                let is_lead_implied = leads.first().is_some_and(|(_, group)| match group.key {
                    GroupKey::Domain(_) => transaction.get_role_profile(bot).is_domain_in_name(),
                    GroupKey::Area(_) => false,
                    GroupKey::Project(_) | GroupKey::Word(_) => true,
                });
                if !is_lead_implied && transaction.join_similar_cluster(id, &root)? {
                    return Ok(true);
                }
                for (lead, group) in leads {
                    let was_marked = transaction.expect_bot(&lead).lead.is_some();
                    // The lead is marked first, so that regrouping its children excludes the group that
                    // they all share.
                    transaction.mark_lead(&lead, &group);
                    if transaction.join_group(id, &lead, &group)? {
                        return Ok(true);
                    }
                    if !was_marked {
                        transaction.update_bot(&lead, |bot| bot.lead = None);
                    }
                }
                Ok(transaction.join_level(id, &root)?
                    || transaction.join_related_cluster(id, &root)?)
            })?;
        let parent = self.expect_bot(id).get_parent().cloned();
        self.cx.log_debug(|| match parent {
            Some(parent) => format!("placed bot {id} under {parent}"),
            None => format!("found no parent with capacity for bot {id}"),
        });
        Ok(is_placed)
    }

    /// Retries the placement of the waiting branches, oldest first. Every command that may free
    /// capacity calls this last.
    pub(super) fn admit_waiting_bots(&mut self) -> Result<()> {
        if self.backlog().admission_cursor.is_none() {
            return self.admit_bots_from(AdmissionCursor::default());
        }
        // An admission pass is in the backlog. Restart it there, to limit this command's latency.
        if !self.index().waiting_bots.is_empty() {
            self.ensure_auto_root()?;
        }
        self.schedule_admission();
        Ok(())
    }

    /// Schedules a full pass over the waiting branches in the backlog.
    pub(super) fn schedule_admission(&mut self) {
        if !self.index().waiting_bots.is_empty() {
            self.update_backlog(|backlog| {
                backlog.admission_cursor = Some(AdmissionCursor::default())
            });
        }
    }

    /// Places the waiting branches from `cursor` on. Stops after [`MAX_FAILURES_PER_PASS`] failures,
    /// unless the root still has capacity. Defers the branches beyond the work budget to the
    /// backlog.
    pub(super) fn admit_bots_from(&mut self, mut cursor: AdmissionCursor) -> Result<()> {
        let mut resume_cursor = None;
        let spent_before = self.work.get_spent_units();
        // If this creates a root, it also admits the waiting branches.
        if !self.index().waiting_bots.is_empty() && self.get_team_root().is_none() {
            self.update_backlog(|backlog| backlog.admission_cursor = None);
            return self.ensure_auto_root().map(drop);
        }
        for id in self
            .index()
            .waiting_bots
            .clone()
            .iter_from(cursor.next_serial)
        {
            let root_has_capacity = self
                .get_team_root()
                .is_some_and(|root| self.has_capacity(self.expect_bot(root)));
            if cursor.failure_count >= MAX_FAILURES_PER_PASS && !root_has_capacity {
                break;
            }
            if self.work.is_exhausted_since(spent_before) {
                cursor.next_serial = self.expect_bot(id).serial;
                resume_cursor = Some(cursor);
                self.cx
                    .log_debug(|| format!("deferred the placement of waiting bots from {id} on"));
                break;
            }
            cursor.failure_count += usize::from(!self.place_bot(id)?);
        }
        self.update_backlog(|backlog| backlog.admission_cursor = resume_cursor);
        Ok(())
    }

    /// Moves `id` under `parent`, or under one of its children if the level has to be regrouped.
    /// Returns whether it succeeded.
    pub(super) fn join_level(&mut self, id: &BotId, parent: &BotId) -> Result<bool> {
        match self.move_under_parent(id, parent) {
            Err(CapacityError::LevelFull) => self.regroup_and_place(id, parent),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// Returns a descendant of `root` that has the same role as `bot`.
    fn find_duplicate_in_tree(&self, bot: &Bot, root: &BotId) -> Option<BotId> {
        let mut duplicates = self.find_duplicates(bot).into_iter();
        let duplicate =
            duplicates.find(|duplicate| duplicate.get_root() == Some(root) && !duplicate.is_root());
        duplicate.map(|duplicate| duplicate.id.clone())
    }

    /// Returns the leads among the descendants of `branch_root_id` that `bot` may join, best first.
    fn list_candidate_leads(&self, bot: &Bot, branch_root_id: &BotId) -> Vec<(BotId, LeadGroup)> {
        let groups = self.list_groups(bot);
        let mut candidates = Vec::new();
        for key in groups.iter().filter(|key| !bot.is_lead_of(key)) {
            let group = LeadGroup::from(key.clone());
            let unmarked_lead = self
                .find_by_name(&group.format_name())
                .filter(|bot| bot.lead.is_none());
            let mut leads: Vec<&Bot> = self.list_leads(&group.key).chain(unmarked_lead).collect();
            self.work.charge(EVALUATION_COST * (1 + leads.len()));
            leads.retain(|lead| {
                !lead.is_cluster_lead()
                    && self.is_reachable(lead, key, &groups, branch_root_id)
                    && !self.outranks_lead(bot, lead, key)
            });
            leads.sort_by_key(|lead| (lead.get_level(), lead.serial));
            candidates.extend(leads.into_iter().map(|lead| (lead, group.clone())));
        }
        // A lead ranks after its descendant leads: a tester joins the Test Lead under Dev Lead, not
        // Dev Lead.
        let mut ranked_leads = Vec::new();
        while !candidates.is_empty() {
            self.work.charge(2 * candidates.len());
            let mut best_index = 0;
            for (index, (lead, _)) in candidates.iter().enumerate().skip(1) {
                if self.is_in_branch(lead, &candidates[best_index].0.id) {
                    best_index = index;
                }
            }
            let (lead, group) = candidates.remove(best_index);
            ranked_leads.push((lead.id.clone(), group));
            if ranked_leads.len() == MAX_CANDIDATE_LEADS {
                break;
            }
        }
        ranked_leads
    }
}

impl Roster {
    /// Returns whether `lead` is a descendant of `branch_root_id`, and every intermediate lead's
    /// group is in `groups` or satisfies `key.is_shared_outside`.
    pub(super) fn is_reachable(
        &self,
        lead: &Bot,
        key: &GroupKey,
        groups: &[GroupKey],
        branch_root_id: &BotId,
    ) -> bool {
        let is_blocking = |ancestor_key: GroupKey| {
            !key.is_shared_outside(&ancestor_key) && !groups.contains(&ancestor_key)
        };
        let ancestors = self
            .iter_self_and_ancestors(lead)
            .skip(1)
            .take_while(|bot| bot.id != *branch_root_id);
        // `is_blocking` rejects most leads at their parent, so it is evaluated before
        // `is_in_branch`.
        lead.id != *branch_root_id
            && !ancestors
                .filter_map(|bot| self.get_led_group(bot))
                .any(is_blocking)
            && self.is_in_branch(lead, branch_root_id)
    }
}
