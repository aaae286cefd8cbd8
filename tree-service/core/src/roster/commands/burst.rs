//! `BatchCreateChildren`: the create requests of one turn. New bots that share their most specific
//! group share one lead, and a rejected request does not roll back the others.

use std::collections::BTreeMap;

use copse_core::Result;

use super::create_child::{Allocation, CallerScope, NewChild};
use crate::{
    roles::{GroupKey, is_same_role},
    roster::{
        caller::Caller,
        state::{BotId, LeadGroup, RosterTransaction, Trigger},
    },
};

#[derive(Debug)]
pub struct Burst {
    /// One result for each request, in request order.
    pub outcomes: Vec<Result<Allocation>>,
    pub new_leads: Vec<BotId>,
}

/// A bot that has been created but not yet placed.
struct UnplacedBot<'a> {
    id: BotId,
    child: &'a NewChild,
    scope: CallerScope,
}

impl RosterTransaction<'_> {
    pub fn create_burst(&mut self, caller: &Caller, children: &[NewChild]) -> Result<Burst> {
        let scope = self.resolve_scope(caller, None)?;
        let mut unplaced_bots = Vec::new();
        let outcomes: Vec<_> = children
            .iter()
            .map(|child| self.allocate_child(caller, child, &mut unplaced_bots))
            .collect();
        let mut groups = self.find_burst_groups(&unplaced_bots);
        let (mut new_leads, mut placements) = (Vec::new(), BTreeMap::new());
        for unplaced_bot in &unplaced_bots {
            let group = groups.extract_if(.., |_, members| members.contains(&unplaced_bot.id));
            if let Some((key, members)) = { group }.next()
                && let Some(lead) = self.ensure_burst_lead(key, &members, &scope, &mut new_leads)?
            {
                for id in members {
                    let outcome = if id == lead {
                        Ok(())
                    } else {
                        self.place_or_discard_bot(&id, &lead)
                    };
                    placements.insert(id, outcome);
                }
            }
            placements
                .entry(unplaced_bot.id.clone())
                .or_insert_with(|| {
                    let parent = self.choose_parent(
                        unplaced_bot.child,
                        &unplaced_bot.id,
                        &unplaced_bot.scope,
                    );
                    self.place_or_discard_bot(&unplaced_bot.id, &parent)
                });
        }
        let merge_placement = |outcome: Result<Allocation>| {
            let allocation = outcome?;
            let placement = placements.get(&allocation.id).cloned().unwrap_or(Ok(()));
            placement.map(|()| allocation)
        };
        Ok(Burst {
            outcomes: outcomes.into_iter().map(merge_placement).collect(),
            new_leads,
        })
    }

    /// Reuses a bot with the role of `child`, possibly one from an earlier request of the batch.
    /// Otherwise creates a bot and appends it to `unplaced_bots`.
    fn allocate_child<'a>(
        &mut self,
        caller: &Caller,
        child: &'a NewChild,
        unplaced_bots: &mut Vec<UnplacedBot<'a>>,
    ) -> Result<Allocation> {
        let scope = self.resolve_scope(caller, child.parent.as_deref())?;
        let role = child.build_role_profile();
        let duplicate = unplaced_bots.iter().find(|earlier_bot| {
            earlier_bot.scope.branch_root == scope.branch_root
                && is_same_role(
                    &role,
                    self.get_role_profile(self.expect_bot(&earlier_bot.id)),
                )
        });
        let existing_id = self.find_reusable_bot(child, &scope.branch_root);
        if let Some(id) = existing_id.or_else(|| Some(duplicate?.id.clone())) {
            return Ok(Allocation {
                id,
                is_reused: true,
            });
        }
        let id = self.create_unplaced_bot(child)?;
        unplaced_bots.push(UnplacedBot {
            id: id.clone(),
            child,
            scope,
        });
        Ok(Allocation {
            id,
            is_reused: false,
        })
    }

    fn find_burst_groups(&self, unplaced_bots: &[UnplacedBot]) -> BTreeMap<GroupKey, Vec<BotId>> {
        let mut groups: BTreeMap<GroupKey, Vec<BotId>> = BTreeMap::new();
        for UnplacedBot { id, child, .. } in unplaced_bots {
            let key = &self.get_role_profile(self.expect_bot(id)).keys()[0];
            let is_group = !matches!(key, GroupKey::Area(_));
            if self.settings().burst_grouping && child.parent.is_none() && is_group {
                groups.entry(key.clone()).or_default().push(id.clone());
            }
        }
        groups.retain(|_, members| members.len() > 1);
        groups
    }

    /// Returns the lead for `key`: an existing lead in `scope`, else one of `members`, else a new
    /// bot. Returns `None` if there is no capacity for a lead with children.
    fn ensure_burst_lead(
        &mut self,
        key: GroupKey,
        members: &[BotId],
        scope: &CallerScope,
        new_leads: &mut Vec<BotId>,
    ) -> Result<Option<BotId>> {
        let (group, branch_root) = (LeadGroup::from(key), self.expect_bot(&scope.branch_root));
        let role = self.get_role_profile(self.expect_bot(&members[0]));
        let marked_leads = self.list_joinable_leads(&group.key, role, branch_root);
        if let Some(lead) =
            marked_leads.min_by_key(|lead| (!self.has_capacity(lead), lead.get_level()))
        {
            return Ok(Some(lead.id.clone()));
        }
        let candidates = self.find_by_group_name(&group);
        let candidates = candidates
            .filter(|bot| self.is_in_branch(bot, &branch_root.id) && self.has_capacity(bot));
        if let Some(lead) = self
            .choose_lead(&group, candidates)
            .map(|bot| bot.id.clone())
        {
            self.record_reorg(Trigger::Team, |transaction| {
                transaction.mark_lead(&lead, &group)
            });
            return Ok(Some(lead));
        }
        if !self.has_capacity_for_group(branch_root) {
            return Ok(None);
        }
        let bots = members.iter().map(|id| self.expect_bot(id));
        let lead = match self.choose_lead(&group, bots) {
            Some(member) => member.id.clone(),
            None => {
                let names = self.list_member_names(members);
                new_leads
                    .push_mut(self.create_lead(&group, &names)?)
                    .clone()
            }
        };
        self.mark_lead(&lead, &group);
        self.move_into_tree(&lead, &scope.branch_root)?;
        Ok(Some(lead))
    }
}
