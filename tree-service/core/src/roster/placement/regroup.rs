//! Regrouping: moves the children of one parent that share a group under a lead.

use std::{cmp::Reverse, collections::BTreeMap};

use copse_core::Result;

use super::cluster::MIN_SIMILARITY;
use crate::{
    roles::{Area, GroupKey, is_same_role},
    roster::state::{
        Bot, BotId, EVALUATION_COST, LeadGroup, LevelCursor, MAX_MOVED_BOTS, RosterTransaction,
    },
};

/// The minimum group size for which the tidy creates a lead. When a full level is regrouped, the
/// minimum is 2.
const MIN_TIDY_GROUP_SIZE: usize = 3;

/// The number of bots of a wide level that are evaluated in one batch.
const BATCH_SIZE: usize = 256;

pub enum LevelStep {
    Moved,
    /// A batch of a wide level had no bot to move.
    Skipped,
    Finished,
}

/// A candidate regrouping: bots of one level that could move under one lead.
pub(super) struct Grouping {
    group: LeadGroup,
    /// The existing bot that would lead. If `None`, a lead is created.
    lead: Option<BotId>,
    /// The bots to move, oldest first, except that the bot being placed is last. Excludes `lead`.
    pub members: Vec<BotId>,
    /// Whether the group already has a lead in this branch that cannot accept `members`.
    is_overflow: bool,
}

impl Grouping {
    pub(super) fn new(group: LeadGroup, lead: Option<BotId>, members: Vec<BotId>) -> Self {
        Self {
            group,
            lead,
            members,
            is_overflow: false,
        }
    }

    fn count_bots(&self) -> usize {
        self.members.len() + usize::from(self.lead.is_some())
    }

    /// Returns whether this group has priority among groups of equal breadth. A subdomain is more
    /// informative than a shared word, and grouping `Area::General` avoids moving every domain one
    /// level down.
    fn is_preferred(&self) -> bool {
        self.group.key.is_subdomain() || self.group.key == GroupKey::Area(Area::General)
    }

    fn contains_bot(&self, id: &BotId) -> bool {
        self.lead.as_ref() == Some(id) || self.members.contains(id)
    }
}

impl RosterTransaction<'_> {
    /// Frees capacity under the full `parent` by regrouping its best group, then places `new_bot`.
    /// Returns false and changes nothing if there is no group.
    pub(super) fn regroup_and_place(&mut self, new_bot: &BotId, parent: &BotId) -> Result<bool> {
        let parent_bot = self.expect_bot(parent);
        // If `max_children` is 1, a new lead would occupy the only slot that it frees.
        if self.settings().max_children < 2
            || !self.fits_under_level(new_bot, parent_bot.get_level())
        {
            return Ok(false);
        }
        let mut level_bots = self.sample_level(parent, self.expect_bot(new_bot));
        level_bots.push(self.expect_bot(new_bot));
        // Under a lead, a group of all children plus `new_bot` would add a level without
        // partitioning anything.
        let is_under_lead = parent_bot.lead.is_some() && !parent_bot.is_root();
        let max_size = level_bots.len() - usize::from(is_under_lead);
        let level_ids: Vec<BotId> = level_bots.iter().map(|bot| bot.id.clone()).collect();
        // One shared word is too weak to justify a new lead. Clustering weighs all the words.
        let groupings = self
            .list_groupings(parent_bot, level_bots, |_| true, max_size)
            .into_iter()
            .filter(|grouping| {
                grouping.lead.is_some() || !matches!(grouping.group.key, GroupKey::Word(_))
            });
        let best_grouping = groupings.min_by_key(|grouping| {
            (
                grouping.is_overflow,
                grouping.group.key.get_breadth(),
                !grouping.is_preferred(),
                !grouping.contains_bot(new_bot),
                grouping.lead.is_none(),
                Reverse(grouping.count_bots()),
                grouping.group.label.to_lowercase(),
            )
        });
        let Some(best_grouping) = best_grouping else {
            return self.cluster_and_place(&level_ids, parent, 0.0);
        };
        let is_broad =
            best_grouping.is_overflow || matches!(best_grouping.group.key, GroupKey::Area(_));
        if is_broad && self.cluster_and_place(&level_ids, parent, MIN_SIMILARITY)? {
            return Ok(true);
        }
        let lead = self.apply_grouping(&best_grouping, parent)?;
        self.cx.log_debug(|| {
            format!("regrouped the full level of {parent} under lead {lead} for bot {new_bot}")
        });
        let is_placed = |transaction: &Self| transaction.expect_bot(new_bot).get_parent().is_some();
        if !is_placed(self) && best_grouping.members.contains(new_bot) {
            self.join_group(new_bot, &lead, &best_grouping.group)?;
        }
        Ok(is_placed(self) || self.move_under_parent(new_bot, parent).is_ok())
    }

    /// Returns the children of `parent`, oldest first. For a wide level, returns a sample: the
    /// oldest children, the newest, and children that share a project or a domain with `new_bot`.
    fn sample_level(&self, parent: &BotId, new_bot: &Bot) -> Vec<&Bot> {
        let (Some(children), Some(wide_level)) = (
            self.index().get_child_set(parent),
            self.wide_levels().get(parent),
        ) else {
            return self.iter_children(parent).collect();
        };
        let keys = self.list_groups(new_bot);
        let related_ids = keys.iter().flat_map(|key| wide_level.list_members(key, 0));
        let oldest_ids = children.iter_ids().take(BATCH_SIZE / 2);
        let newest_ids = children.iter_ids().rev().take(BATCH_SIZE / 2);
        let ids = oldest_ids
            .chain(newest_ids)
            .chain(related_ids.take(BATCH_SIZE / 2));
        let mut sample: Vec<&Bot> = ids.map(|id| self.expect_bot(id)).collect();
        sample.sort_unstable_by_key(|bot| bot.serial);
        sample.dedup_by_key(|bot| bot.serial);
        sample
    }

    /// Runs one step of the tidy's grouping of a level. A narrow level regroups its best group. A
    /// wide level processes its groups in key order, one batch of members at a time.
    pub(crate) fn run_level_step(
        &mut self,
        parent: &BotId,
        cursor: &mut LevelCursor,
    ) -> Result<LevelStep> {
        let Some(wide_level) = self.wide_levels().get(parent) else {
            let level_bots = self.iter_children(parent).collect();
            let best_grouping = (self.index().count_children(parent) > 1)
                .then(|| self.choose_grouping(parent, level_bots, GroupKey::is_specific, 0));
            let Some(best_grouping) = best_grouping.flatten() else {
                return Ok(LevelStep::Finished);
            };
            return self
                .apply_grouping(&best_grouping, parent)
                .map(|_| LevelStep::Moved);
        };
        let Some((key, start_serial)) = wide_level.find_next_member(cursor.as_ref()) else {
            return Ok(LevelStep::Finished);
        };
        let ids = wide_level.list_members(&key, start_serial).take(BATCH_SIZE);
        let batch: Vec<&Bot> = ids.map(|id| self.expect_bot(id)).collect();
        let end_serial = batch.last().map_or(start_serial, |bot| bot.serial) + 1;
        let omitted_count = wide_level.count_members(&key) - batch.len();
        let best_grouping =
            self.choose_grouping(parent, batch, |other_key| *other_key == key, omitted_count);
        let Some(best_grouping) = best_grouping else {
            *cursor = Some((key, end_serial));
            return Ok(LevelStep::Skipped);
        };
        self.apply_grouping(&best_grouping, parent)?;
        let mut members = best_grouping.members.iter().map(|id| self.expect_bot(id));
        let unmoved_member = members.find(|bot| bot.get_parent() == Some(parent));
        *cursor = Some((key, unmoved_member.map_or(end_serial, |bot| bot.serial)));
        Ok(LevelStep::Moved)
    }

    /// Returns the best grouping of the unpinned `candidates`. A grouping without an existing lead
    /// needs `MIN_TIDY_GROUP_SIZE` bots, and must not contain every child of `parent`.
    /// `omitted_count` is the number of group members that are not in `candidates`.
    fn choose_grouping(
        &self,
        parent: &BotId,
        mut candidates: Vec<&Bot>,
        is_included: impl Fn(&GroupKey) -> bool,
        omitted_count: usize,
    ) -> Option<Grouping> {
        self.work.charge(candidates.len());
        candidates.retain(|bot| !self.is_pinned(bot));
        let lead_sizes = MIN_TIDY_GROUP_SIZE..self.index().count_children(parent) - omitted_count;
        let is_eligible = |grouping: &Grouping| {
            !grouping.is_overflow
                && (grouping.lead.is_some() || lead_sizes.contains(&grouping.count_bots()))
        };
        let groupings =
            self.list_groupings(self.expect_bot(parent), candidates, is_included, usize::MAX);
        let eligible_groupings = groupings.into_iter().filter(is_eligible);
        eligible_groupings.min_by_key(|grouping| {
            (
                grouping.group.key.get_breadth(),
                grouping.lead.is_none(),
                Reverse(grouping.count_bots()),
                grouping.group.label.to_lowercase(),
            )
        })
    }

    /// Moves `grouping.members` under the lead, up to its capacity, and returns the lead's id.
    /// After the second member, stops once [`MAX_MOVED_BOTS`] bots have moved. A parentless lead
    /// uses the child slot that the first member frees.
    pub(super) fn apply_grouping(&mut self, grouping: &Grouping, parent: &BotId) -> Result<BotId> {
        let lead = match &grouping.lead {
            Some(lead) => lead.clone(),
            None => {
                self.create_lead(&grouping.group, &self.list_member_names(&grouping.members))?
            }
        };
        self.mark_lead(&lead, &grouping.group);
        let mut moved_count = 0;
        for (index, member) in grouping.members.iter().enumerate() {
            if index >= 2 && moved_count >= MAX_MOVED_BOTS
                || self.move_under_parent(member, &lead).is_err()
            {
                break;
            }
            moved_count += self.count_branch_bots(member);
            if self.expect_bot(&lead).get_parent().is_none() {
                let result = self.move_under_parent(&lead, parent);
                result
                    .expect("a member freed a child slot, and every member fits one level deeper");
            }
        }
        Ok(lead)
    }

    /// Returns every group that passes `is_included`, has at most `max_size` bots of `level_bots`,
    /// and has a member that can move under a lead.
    fn list_groupings(
        &self,
        parent: &Bot,
        level_bots: Vec<&Bot>,
        is_included: impl Fn(&GroupKey) -> bool,
        max_size: usize,
    ) -> Vec<Grouping> {
        // Members under a lead would exceed `max_depth`.
        if parent.get_level() + 2 > self.settings().max_depth {
            return Vec::new();
        }
        let ancestor_groups: Vec<&LeadGroup> = self
            .iter_self_and_ancestors(parent)
            .filter(|bot| !bot.is_root())
            .filter_map(|bot| bot.lead.as_ref())
            .collect();
        // All bots of this level belong to the groups of their ancestor leads, so those groups and
        // the broader areas cannot partition the level.
        let is_distinguishing = |key: &GroupKey| {
            let is_area = matches!(key, GroupKey::Area(_));
            let covers_key = |ancestor: &&LeadGroup| {
                let is_broader_than_cluster =
                    ancestor.is_cluster && matches!(key, GroupKey::Domain(_));
                is_area
                    || is_broader_than_cluster
                    || ancestor.key == *key
                    || ancestor.label == key.get_label()
            };
            !ancestor_groups.iter().any(covers_key)
        };
        let mut groups = BTreeMap::<GroupKey, Vec<&Bot>>::new();
        for bot in level_bots {
            self.work.charge(EVALUATION_COST / 2);
            let keys = self.list_groups(bot).into_iter().filter(&is_included);
            for key in keys.filter(is_distinguishing) {
                groups.entry(key).or_default().push(bot);
            }
        }
        groups
            .into_iter()
            .filter(|(_, bots)| bots.len() <= max_size)
            .filter_map(|(key, bots)| self.build_grouping(parent, key.into(), bots))
            .collect()
    }

    /// Returns whether regrouping may move the branch of `bot` under a lead at `lead_level`.
    pub(super) fn can_regroup(&self, bot: &Bot, lead_level: u32) -> bool {
        !bot.is_declared()
            && !self.get_role_profile(bot).is_executive()
            && self.count_branch_bots(&bot.id) <= MAX_MOVED_BOTS
            && self.fits_under_level(&bot.id, lead_level)
    }

    /// Returns whether `bot` may move under `lead`, as a member of the group `key`.
    pub(super) fn may_lead(&self, lead: &Bot, bot: &Bot, key: &GroupKey) -> bool {
        // `lead` must not be a duplicate of `bot`, because they could then never be merged.
        !self.is_in_branch(lead, &bot.id)
            && !self.outranks_lead(bot, lead, key)
            && !is_same_role(self.get_role_profile(lead), self.get_role_profile(bot))
    }

    fn build_grouping(&self, parent: &Bot, group: LeadGroup, bots: Vec<&Bot>) -> Option<Grouping> {
        self.work.charge(EVALUATION_COST * (1 + bots.len()));
        // A lead may be a deeper descendant, if it has since been moved into a broader group.
        let descendant_leads = self.find_descendant_leads(&group.key, &parent.id);
        let named_siblings = self
            .find_by_group_name(&group)
            .filter(|bot| bot.get_parent() == Some(&parent.id));
        let candidates: Vec<&Bot> = bots
            .iter()
            .copied()
            .chain(descendant_leads)
            .chain(named_siblings.filter(|bot| !bot.is_cluster_lead()))
            .collect();
        if candidates.iter().all(|bot| bot.id == candidates[0].id) {
            return None;
        }
        let has_lead = candidates.iter().any(|bot| bot.is_lead_of(&group.key));
        let candidates_with_capacity = candidates.into_iter().filter(|bot| self.has_capacity(bot));
        let lead = self.choose_lead(&group, candidates_with_capacity);
        if lead.is_none() && !self.can_create_bot() {
            return None;
        }

        let level = lead.map_or(0, Bot::get_level).max(parent.get_level() + 1);
        let can_move = |bot: &&Bot| {
            !bot.is_lead_of(&group.key)
                && lead.is_none_or(|lead| self.may_lead(lead, bot, &group.key))
                && self.can_regroup(bot, level)
        };
        let members: Vec<BotId> = bots
            .into_iter()
            .filter(can_move)
            .map(|bot| bot.id.clone())
            .collect();
        let grouping = Grouping {
            lead: lead.map(|lead| lead.id.clone()),
            is_overflow: has_lead && lead.is_none(),
            group,
            members,
        };
        (grouping.count_bots() >= 2).then_some(grouping)
    }
}
