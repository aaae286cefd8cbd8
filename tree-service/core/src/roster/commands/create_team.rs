//! `CreateTeam`: creates a lead with its members, which occupies one child slot of its parent.

use copse_core::{Error, Result, case_fold::fold_case};
use copse_proto::v1::ErrorReason;
use smol_str::SmolStr;

use super::create_child::{Allocation, CallerScope, NewChild};
use crate::{
    roles::GroupKey,
    roster::{
        caller::Caller,
        state::{Bot, BotId, LeadGroup, ParentlessPosition, Roster, RosterTransaction, Trigger},
    },
};

#[derive(Clone, Debug)]
pub struct NewTeam {
    pub name: SmolStr,
    pub members: Vec<NewChild>,
    pub parent: Option<SmolStr>,
}

#[derive(Debug)]
pub struct TeamAllocation {
    /// `None` if no lead existed and a new one would have had no members.
    pub lead: Option<Allocation>,
    pub members: Vec<Result<Allocation>>,
}

/// The existing bots that a new team reuses, and the parent of its lead.
struct TeamPlan {
    group: LeadGroup,
    lead: Option<BotId>,
    /// For each member, the existing bot to reuse, if any.
    reused_ids: Vec<Option<BotId>>,
    /// The lead's parent.
    lead_parent: BotId,
    /// The reused members that are siblings of the lead, and will move under it.
    sibling_members: Vec<BotId>,
}

impl RosterTransaction<'_> {
    pub fn create_team(&mut self, caller: &Caller, team: &NewTeam) -> Result<TeamAllocation> {
        let scope = self.resolve_scope(caller, team.parent.as_deref())?;
        self.check_team_size(team)?;
        let plan = self.plan_team(team, &scope);
        let has_no_new_members =
            plan.sibling_members.is_empty() && plan.reused_ids.iter().all(Option::is_some);
        if has_no_new_members && plan.lead.is_none() {
            let reused_ids = plan.reused_ids.into_iter().flatten();
            let members = reused_ids.map(|id| {
                Ok(Allocation {
                    id,
                    is_reused: true,
                })
            });
            let (lead, members) = (None, members.collect());
            return Ok(TeamAllocation { lead, members });
        }
        self.check_team_names(team, &plan)?;
        let needs_lead_mark = plan
            .lead
            .as_ref()
            .is_some_and(|id| !self.expect_bot(id).is_lead_of(&plan.group.key));
        if !needs_lead_mark && plan.sibling_members.is_empty() {
            return self.apply_team_plan(team, &plan);
        }
        self.record_reorg(Trigger::Team, |transaction| {
            let allocation = transaction.apply_team_plan(team, &plan)?;
            transaction.admit_waiting_bots().map(|()| allocation)
        })
    }

    fn apply_team_plan(&mut self, team: &NewTeam, plan: &TeamPlan) -> Result<TeamAllocation> {
        // `sibling_members` are detached first, so that a new lead can use one of their child
        // slots.
        for id in &plan.sibling_members {
            self.detach_bot(id, ParentlessPosition::Waiting);
        }
        let lead = self.allocate_lead(team, plan)?;
        let mut first_move_error = None;
        for id in &plan.sibling_members {
            if let Err(error) = self.move_into_tree(id, &lead.id) {
                self.move_into_tree(id, &plan.lead_parent)
                    .or(Err(error.clone()))?;
                first_move_error.get_or_insert(error);
            }
        }
        let members = team.members.iter().zip(plan.reused_ids.clone());
        let members: Vec<_> = members
            .map(|(member, reused_id)| self.allocate_member(member, reused_id, &lead.id))
            .collect();
        if !lead.is_reused && self.index().count_children(&lead.id) == 0 {
            let member_error = members.iter().find_map(|member| member.clone().err());
            return Err(member_error
                .or(first_move_error)
                .expect("a new lead without children implies a member or move error"));
        }
        let lead = Some(lead);
        Ok(TeamAllocation { lead, members })
    }

    fn allocate_lead(&mut self, team: &NewTeam, plan: &TeamPlan) -> Result<Allocation> {
        if let Some(id) = plan.lead.clone() {
            self.mark_lead(&id, &plan.group);
            return Ok(Allocation {
                id,
                is_reused: true,
            });
        }
        let members = team.members.iter().zip(&plan.reused_ids);
        let joining_names = members.filter_map(|(member, reused_id)| match reused_id {
            Some(id) => plan
                .sibling_members
                .contains(id)
                .then(|| self.expect_bot(id).get_name().into()),
            None => Some(member.name.clone()),
        });
        let names: Vec<SmolStr> = joining_names.collect();
        let id = self.create_lead(&plan.group, &names)?;
        self.move_into_tree(&id, &plan.lead_parent)?;
        Ok(Allocation {
            id,
            is_reused: false,
        })
    }

    fn allocate_member(
        &mut self,
        member: &NewChild,
        reused_id: Option<BotId>,
        lead: &BotId,
    ) -> Result<Allocation> {
        if let Some(id) = reused_id {
            return Ok(Allocation {
                id,
                is_reused: true,
            });
        }
        let id = self.create_unplaced_bot(member)?;
        self.place_or_discard_bot(&id, lead)?;
        Ok(Allocation {
            id,
            is_reused: false,
        })
    }
}

impl Roster {
    fn plan_team(&self, team: &NewTeam, scope: &CallerScope) -> TeamPlan {
        let group = LeadGroup {
            key: GroupKey::from_team_name(&team.name),
            label: team.name.clone(),
            is_cluster: false,
        };
        let lead = self.find_team_lead(&group, scope);
        let members = team.members.iter();
        let reused_ids: Vec<_> = members
            .map(|member| self.find_reusable_bot(member, &scope.branch_root))
            .collect();
        let lead_parent = lead.and_then(Bot::get_parent).unwrap_or(&scope.parent);
        let mut sibling_members = Vec::new();
        for id in reused_ids.iter().flatten() {
            let is_lead = lead.is_some_and(|lead| lead.id == *id);
            if self.expect_bot(id).get_parent() == Some(lead_parent)
                && !is_lead
                && !self.expect_bot(id).is_declared()
                && !sibling_members.contains(id)
            {
                sibling_members.push(id.clone());
            }
        }
        TeamPlan {
            group,
            lead: lead.map(|lead| lead.id.clone()),
            reused_ids,
            lead_parent: lead_parent.clone(),
            sibling_members,
        }
    }

    /// Returns an existing bot in `scope` that can lead `group`. A team such as "FlyBot Web" is a
    /// subset of the FlyBot group, so only a lead whose label is `group.label` qualifies.
    fn find_team_lead(&self, group: &LeadGroup, scope: &CallerScope) -> Option<&Bot> {
        let covers_entire_group = group.key.matches_name(&group.label);
        let has_team_label = |lead: &LeadGroup| {
            fold_case(&lead.label) == fold_case(&group.label)
                || (covers_entire_group && group.key.matches_name(&lead.label))
        };
        let siblings = self
            .index()
            .list_children(&scope.parent)
            .map(|id| self.expect_bot(id));
        let coordinators =
            siblings.filter(|bot| covers_entire_group && self.index().count_children(&bot.id) > 0);
        let candidates = self
            .list_leads(&group.key)
            .chain(self.find_by_group_name(group))
            .chain(coordinators)
            .filter(|bot| self.is_in_branch(bot, &scope.branch_root))
            .filter(|bot| bot.lead.as_ref().is_none_or(has_team_label));
        self.choose_lead(group, candidates)
    }

    fn check_team_size(&self, team: &NewTeam) -> Result<()> {
        let (member_count, max_children) = (team.members.len(), self.settings().max_children);
        if member_count <= max_children as usize {
            return Ok(());
        }
        let message = format!(
            "limit reached, the team has {member_count} members and max_children is {max_children}; split it in two"
        );
        Err(Error::new(ErrorReason::LevelFull, message))
    }

    /// Fails if a bot to be created for `team` has a name that is in use. The error lists every
    /// conflict, so that the caller needs only one retry.
    fn check_team_names(&self, team: &NewTeam, plan: &TeamPlan) -> Result<()> {
        let members = team.members.iter().zip(&plan.reused_ids);
        let new_members = members.filter(|(_, reused_id)| reused_id.is_none());
        let lead_name = plan.lead.is_none().then(|| plan.group.format_name());
        let names = lead_name
            .into_iter()
            .chain(new_members.map(|(member, _)| member.name.clone()));
        let conflicts: Vec<String> = names
            .filter_map(|name| {
                let existing_path = self.format_path(self.find_by_name(&name)?);
                Some(format!("{name:?} is taken by {existing_path}"))
            })
            .collect();
        if conflicts.is_empty() {
            return Ok(());
        }
        let conflicts = conflicts.join("; ");
        let message = format!("the team was not created: {conflicts}. Choose other names");
        Err(Error::new(ErrorReason::NameTaken, message))
    }
}
