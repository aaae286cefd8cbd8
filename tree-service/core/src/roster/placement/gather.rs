//! Gathers the bots of one project, which earlier placements put under different leads.

use copse_core::Result;

use super::regroup::Grouping;
use crate::{
    roles::GroupKey,
    roster::state::{Bot, BotId, EVALUATION_COST, LeadGroup, Origin, RosterTransaction},
};

/// The number of placed bots of a project at which the next one gathers them.
const MIN_GATHERED_BOTS: usize = 2;
/// The maximum number of a project's bots that are evaluated.
const MAX_EVALUATED_BOTS: usize = 32;

impl RosterTransaction<'_> {
    /// Gives a project of the bot `id` its first lead, if enough of its bots are in the tree of
    /// `root`, and at least one is under a lead. The lead takes the position of the shallowest.
    pub(super) fn gather_project(&mut self, id: &BotId, root: &BotId) -> Result<()> {
        let projects = self.get_role_profile(self.expect_bot(id)).get_projects();
        let has_lead = |key: &GroupKey| self.list_leads(key).any(|lead| !lead.is_archived());
        if projects.iter().any(has_lead) {
            return Ok(());
        }
        let plan = projects
            .iter()
            .find_map(|key| self.plan_gathering(key, root));
        let Some((grouping, parent)) = plan else {
            return Ok(());
        };
        let former_parents: Vec<BotId> = grouping
            .members
            .iter()
            .filter_map(|id| self.expect_bot(id).get_parent().cloned())
            .collect();
        self.apply_grouping(&grouping, &parent)?;
        for id in former_parents {
            self.archive_emptied_leads(id);
        }
        Ok(())
    }

    /// Returns the grouping of the project `key`, and the parent of its lead.
    fn plan_gathering(&self, key: &GroupKey, root: &BotId) -> Option<(Grouping, BotId)> {
        let group = LeadGroup::from(key.clone());
        let mut bots: Vec<&Bot> = self
            .list_project_bots(key)
            .take(MAX_EVALUATED_BOTS)
            .collect();
        self.work.charge(EVALUATION_COST * bots.len());
        bots.retain(|bot| bot.get_root() == Some(root) && self.is_placed_by_role(bot));
        bots.sort_by_key(|bot| (bot.get_level(), bot.serial));
        let is_flat = bots.iter().all(|bot| bot.get_parent() == Some(root));
        if is_flat
            || bots.len() < MIN_GATHERED_BOTS
            || self.find_by_name(&group.format_name()).is_some()
        {
            return None;
        }
        let lead = self
            .choose_lead(&group, bots.iter().copied())
            .filter(|lead| self.has_capacity(lead));
        let first_bot = lead.unwrap_or(bots[0]);
        let (parent, lead_level) = (first_bot.get_parent()?, first_bot.get_level());
        bots.retain(|bot| {
            self.can_regroup(bot, lead_level)
                && lead.is_none_or(|lead| self.may_lead(lead, bot, key))
        });
        // A new lead takes the slot that its first member frees.
        let has_slot =
            lead.is_some() || (self.can_create_bot() && bots.first()?.id == first_bot.id);
        let members: Vec<BotId> = bots.iter().map(|bot| bot.id.clone()).collect();
        let lead = lead.map(|lead| lead.id.clone());
        (has_slot && !members.is_empty())
            .then(|| (Grouping::new(group, lead, members), parent.clone()))
    }

    /// Returns whether `bot` is a leaf whose position nobody chose, outside every project.
    fn is_placed_by_role(&self, bot: &Bot) -> bool {
        let is_neutral = |ancestor: &Bot| match &ancestor.lead {
            Some(group) => {
                group.is_cluster || matches!(group.key, GroupKey::Domain(_) | GroupKey::Area(_))
            }
            None => ancestor.is_root(),
        };
        bot.origin == Origin::Registered
            && bot.lead.is_none()
            && !self.is_pinned(bot)
            && self.index().count_children(&bot.id) == 0
            && bot.get_parent().is_some()
            && self.iter_self_and_ancestors(bot).skip(1).all(is_neutral)
    }
}
